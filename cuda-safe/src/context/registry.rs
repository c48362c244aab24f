//! Every way to obtain a context. Only these consult the registry, so that all handles to one
//! context share its state.

use super::marker::Marker;
use super::shared::{Identity, Ownership, Shared};
use super::{Context, Current, Extension, Liveness, MemorySide, Owned, WeakContext};
use crate::driver::scope::{self, report};
use crate::driver::{self, call, fetch, retry_once};
use crate::sync::{Mutex, lock};
use crate::{Device, Error, Result};
use cuda_sys::{CUcontext, Version};
use std::sync::Arc;

#[derive(Clone)]
struct Registered {
    device: Device,
    kind: Ownership,
    context: WeakContext,
}

static REGISTRY: Mutex<Vec<Registered>> = Mutex::new(Vec::new());

fn find(entries: &[Registered], identity: &Identity) -> Option<Context> {
    entries
        .iter()
        .filter(|entry| entry.context.identity().matches(identity))
        .find_map(|entry| entry.context.upgrade())
}

/// Returns the handle that we have already to a context that was just read from the driver.
fn known(identity: &Identity) -> Result<Option<Context>> {
    let found = find(&lock(&REGISTRY), identity);
    // Without ids, it may be from before a reset. The check also keeps such a one from being found again.
    match (found.as_ref().filter(|_| identity.id.is_none())).map(Context::check) {
        Some(Err(Error::ContextDestroyed)) => Ok(None),
        Some(Err(error)) if !error.is_fatal() => Err(error),
        _ => Ok(found),
    }
}

fn on_device(device: Device) -> Vec<Registered> {
    let entries = lock(&REGISTRY);
    let chosen = entries.iter().filter(|entry| entry.device == device);
    chosen.cloned().collect()
}

/// Wraps a hold on a context. The hold is given up if that fails, or if the context is known.
///
/// # Safety
/// The caller must have a hold of this kind on `raw`, and passes it on.
unsafe fn register(device: Device, raw: CUcontext, kind: Ownership) -> Result<Context> {
    let build = || {
        // SAFETY: the hold moves into the same struct as the identity.
        let mut identity = unsafe { Identity::of(raw) }?;
        if let Some(known) = known(&identity)? {
            return Ok((known, false));
        }
        let limits = device.limits()?;
        let _deferring = scope::Deferring::begin();
        let mut entries = lock(&REGISTRY);
        // Another thread may have been faster.
        if let Some(known) = find(&entries, &identity) {
            return Ok((known, false));
        }
        if kind == Ownership::Primary && identity.id.is_none() {
            identity.marker = Some(Marker::allocate(&identity.enter()?)?);
        }
        let shared = Shared {
            liveness: Liveness::new(identity.clone()),
            identity,
            device,
            kind,
            limits,
            extensions: Default::default(),
            given_away: Mutex::default(),
        };
        let context = Context {
            shared: Arc::new(Owned::new(shared)),
        };
        entries.retain(|entry| !entry.context.has_ended());
        entries.push(Registered {
            device,
            kind,
            context: context.downgrade(),
        });
        Ok((context, true))
    };
    let built = build();
    if matches!(built, Ok((_, true))) {
        return built.map(|(context, _)| context);
    }
    // SAFETY: nothing took the hold. A known context has its own.
    let given_up = unsafe { kind.give_up(device, raw) };
    built.and_then(|(context, _)| given_up.map(|()| context))
}

/// Returns the device of a context, and the primary context if that is what it is.
fn classify(identity: Identity) -> Result<(Device, Option<Context>)> {
    let device = {
        let _current = identity.enter()?;
        // SAFETY: a context is current.
        Device::from_raw(unsafe { fetch!(|out| cuCtxGetDevice(out)) }?)?
    };
    // Retaining an inactive primary context would create it, only to find that it is another one.
    let primary = device
        .has_active_primary()?
        .then(|| device.primary_context())
        .transpose()?;
    Ok((
        device,
        primary.filter(|primary| primary.shared.identity.matches(&identity)),
    ))
}

impl Device {
    /// Returns the context that the CUDA runtime and most libraries share on this GPU. Use this one
    /// unless you need isolation.
    #[doc(alias = "cuDevicePrimaryCtxRetain")]
    pub fn primary_context(self) -> Result<Context> {
        // SAFETY: the driver checks the device.
        let raw = self.start_context(|| unsafe {
            fetch!(|out| cuDevicePrimaryCtxRetain(out, self.as_raw()))
        })?;
        // SAFETY: the retain is ours.
        unsafe { register(self, raw, Ownership::Primary) }
    }

    /// Returns every context of ours on this GPU, but no borrowed one other than `own`. Its lender may destroy it
    /// as soon as the caller's handles are gone, so we must not make one more.
    pub(super) fn contexts(self, own: Option<&Context>) -> Vec<Context> {
        let is_own = |entry: &Registered| own.is_some_and(|own| entry.context.is(own));
        let all = on_device(self).into_iter();
        let held = all.filter(|entry| entry.kind != Ownership::Borrowed || is_own(entry));
        held.filter_map(|entry| entry.context.upgrade()).collect()
    }

    /// Runs a call that starts a context, which takes hundreds of MiB.
    fn start_context(self, start: impl Fn() -> Result<CUcontext>) -> Result<CUcontext> {
        match start() {
            Err(Error::OutOfMemory { .. }) => self.make_room(MemorySide::Gpu, None),
            other => return other,
        }
        start()
    }

    fn has_active_primary(self) -> Result<bool> {
        // SAFETY: the driver checks the device, and both pointers are valid for the call.
        unsafe { fetch!(|out| cuDevicePrimaryCtxGetState(self.as_raw(), &mut 0, out)) }
            .map(|active: i32| active != 0)
    }

    /// Creates a context of its own on this GPU.
    ///
    /// # Errors
    /// [`Error::Driver`] for a second context on a GPU in exclusive-process mode.
    #[doc(alias = "cuCtxCreate")]
    pub fn create_context(self) -> Result<Context> {
        // SAFETY: the driver checks the device, and 0 asks for the default flags.
        let raw =
            self.start_context(|| unsafe { fetch!(|out| cuCtxCreate_v2(out, 0, self.as_raw())) })?;
        // SAFETY: creation has pushed the context on this thread's stack.
        drop(unsafe { Current::pushed() });
        // SAFETY: the context is ours.
        unsafe { register(self, raw, Ownership::Created) }
    }

    /// Destroys the primary context's state: every allocation, stream and module in it.
    ///
    /// Afterwards the old handles return [`Error::ContextDestroyed`] and drop harmlessly, and
    /// [`primary_context`](Self::primary_context) gives a new context. Created contexts are untouched.
    /// It first waits until the [owners](crate::DeviceBuffer::from_owner) of dropped buffers are gone, so hold
    /// no lock that their drops take.
    ///
    /// # Safety
    /// - While this runs, no other thread may use or drop anything that belongs to the primary
    ///   context, or any memory that one of its streams has used. A pending host callback that owns
    ///   such a handle counts, and so does the end of a thread that has used its per-thread stream.
    /// - No unfinished work of another context may use the primary context's memory, pinned memory
    ///   included.
    /// - Other libraries must never again use what they made in the primary context.
    /// - If this fails, the primary context's mipmapped arrays and their textures and surfaces must
    ///   only be dropped, and so must its partitions with their streams and graphs.
    ///
    /// # Errors
    /// [`Error::Unsupported`] before 12.0, where contexts have no ids.
    /// [`Error::Capture`] inside a capture, or while dropped memory waits for one. [`Error::Driver`] while another
    /// library has a partition of the GPU.
    #[doc(alias = "cuDevicePrimaryCtxReset")]
    pub unsafe fn reset(self) -> Result<()> {
        driver::init()?;
        scope::check_may_block()?;
        if !cuda_sys::symbol::cuCtxGetId.is_available() {
            let remedy = "use Device::create_context, and drop that context instead";
            return Err(driver::too_old("a reset", Version::new(12, 0), remedy));
        }
        // The caller cannot see our own threads, so cannot promise that they are done.
        (on_device(self).iter()).for_each(|entry| entry.context.wait_for_reset_delays());
        let (_deferring, mut contexts) = (scope::Deferring::begin(), self.contexts(None));
        contexts.retain(|context| context.shared.kind == Ownership::Primary);
        let _no_trims =
            Vec::from_iter(contexts.iter().map(|it| lock(&it.liveness().reset_or_trim)));
        for context in &contexts {
            let current = match retry_once(|| context.enter()) {
                Err(error) if error.is_fatal() => continue,
                other => other?,
            };
            if context.has_jobs_behind_captures() {
                return Err(Error::Capture(
                    "dropped memory is waiting for an open capture, and must be freed before a reset; end the capture first",
                ));
            }
            // SAFETY: the reset comes next.
            let prepare = |kept: &dyn Extension| unsafe { kept.before_reset(context, &current) };
            match context.shared.extensions.iter().try_for_each(prepare) {
                Err(error) if !error.is_fatal() => {
                    report!(Warn, "could not prepare {context:?} for its reset: {error}")
                }
                _ => {}
            }
        }
        // SAFETY: the caller's promise covers work in progress, and ids protect what comes later.
        retry_once(|| unsafe { call!(cuDevicePrimaryCtxReset_v2(self.as_raw())) })
    }
}

impl Context {
    /// Returns this thread's current context, if it has one.
    ///
    /// # Errors
    /// [`Error::ForeignContext`] unless it is a primary context or one from
    /// [`Device::create_context`]: nothing could keep any other alive.
    #[doc(alias = "cuCtxGetCurrent")]
    pub fn current() -> Result<Option<Self>> {
        if Device::all()?.is_empty() {
            return Ok(None);
        }
        // SAFETY: the only argument is the result's place.
        let raw: CUcontext = unsafe { fetch!(|out| cuCtxGetCurrent(out)) }?;
        if raw.is_null() {
            return Ok(None);
        }
        // SAFETY: null names the current context, whose destruction the driver reports as an error.
        let mut identity = unsafe { Identity::of(std::ptr::null_mut()) }?;
        identity.raw.0 = raw;
        let context = match known(&identity)? {
            Some(known) => Some(known).filter(|known| known.shared.kind != Ownership::Borrowed),
            None => classify(identity)?.1,
        };
        context.map(Some).ok_or(Error::ForeignContext)
    }

    /// Borrows a context that another library made. It is never destroyed by this crate.
    ///
    /// # Safety
    /// `raw` must be a live context. Unless it is a primary context or one of ours, which the result
    /// keeps alive by itself, it must not be destroyed before the result, its clones and everything
    /// made from them have been dropped. A drop inside a host callback takes effect later, and does not
    /// count.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for null, and for any other number that cannot be a pointer.
    pub unsafe fn from_raw(raw: CUcontext) -> Result<Self> {
        driver::init()?;
        driver::check_handle("context", raw)?;
        // SAFETY: the caller keeps the context alive.
        let identity = unsafe { Identity::of(raw) }?;
        if let Some(known) = known(&identity)? {
            return Ok(known);
        }
        match classify(identity)? {
            (_, Some(primary)) => Ok(primary),
            // SAFETY: the caller's promise is the hold.
            (device, None) => unsafe { register(device, raw, Ownership::Borrowed) },
        }
    }
}
