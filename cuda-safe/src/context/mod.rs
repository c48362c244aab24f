//! Contexts: identity, lifetime, and making them current.

mod captures;
mod current;
mod device;
mod extensions;
mod ledger;
mod liveness;
mod marker;
mod owned;
mod registry;
mod room;
mod settings;
mod shared;

pub(crate) use captures::CaptureGuard;
pub use current::ContextGuard;
pub(crate) use current::Current;
pub use device::Device;
pub(crate) use extensions::Extension;
pub(crate) use ledger::{Charge, Holder};
pub(crate) use liveness::{KeptAlive, Liveness, ResetDelay, WeakContext};
pub(crate) use owned::{Owned, Release};
pub(crate) use room::MemorySide;
pub use settings::{CachePreference, Limit, Waiting};

use crate::Result;
use crate::driver::fetch;
use cuda_sys::CUcontext;
use device::Limits;
use shared::Shared;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// A CUDA context: the owner of memory, streams and code on one GPU.
///
/// A clone is cheap. Two handles are equal when they name the same context, however they were
/// obtained, and a new context at an old one's address is a different context. Everything made from
/// a context keeps it alive. No call needs it to be current, and every call leaves the thread's
/// current context as it found it.
///
/// ```
/// # cuda_safe_sim::install();
/// use cuda_safe::{Context, Device};
///
/// let device = Device::get(0)?;
/// let context = device.primary_context()?;
/// assert_ne!(context, device.create_context()?);
///
/// let _guard = context.make_current()?;
/// assert_eq!(Context::current()?, Some(context));
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone)]
pub struct Context {
    shared: Arc<Owned<Shared>>,
}

impl Context {
    /// Returns the GPU.
    #[inline]
    pub fn device(&self) -> Device {
        self.shared.device
    }

    /// Returns the id that no other context of this process has or will have, or `None` on a driver
    /// before 12.0.
    #[doc(alias = "cuCtxGetId")]
    pub fn id(&self) -> Option<u64> {
        self.shared.identity.id
    }

    /// Returns the driver's handle, which stays valid while `self` lives.
    #[inline]
    pub fn as_raw(&self) -> CUcontext {
        self.shared.identity.raw.0
    }

    /// Returns whether the context can still run work. [`check`](Self::check) says why not.
    pub fn is_alive(&self) -> bool {
        !self.check().is_err_and(|error| error.is_fatal())
    }

    /// Asks the driver whether this is still the same, working context.
    ///
    /// # Errors
    /// [`Error::ContextDestroyed`](crate::Error::ContextDestroyed) after a reset, also by another library. [`Error::Fault`](crate::Error::Fault) after a
    /// kernel faulted. [`Error::Forked`](crate::Error::Forked) in a forked child.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.enter().map(drop)
    }

    /// Returns how many bytes of the GPU's memory no process is using. Idle memory in a
    /// [`Pool`](crate::Pool) counts as used.
    #[doc(alias = "cuMemGetInfo")]
    pub fn free_memory(&self) -> Result<usize> {
        let _current = self.enter()?;
        // SAFETY: the context is current, and both pointers are valid for the call.
        unsafe { fetch!(|out| cuMemGetInfo_v2(out, &mut 0)) }
    }

    /// Drops this handle, and returns any failure that a drop would only log. The context itself
    /// ends with its last clone and its last resource.
    pub fn close(self) -> Result<()> {
        Owned::close_shared(self.shared)
    }

    /// Checks the context, and makes it current until the result is dropped.
    #[inline]
    pub(crate) fn enter(&self) -> Result<Current> {
        self.shared.identity.enter()
    }

    #[inline]
    pub(crate) fn limits(&self) -> &Limits {
        &self.shared.limits
    }

    pub(crate) fn is_primary(&self) -> bool {
        self.shared.kind == shared::Ownership::Primary
    }

    pub(crate) fn is_borrowed(&self) -> bool {
        self.shared.kind == shared::Ownership::Borrowed
    }

    /// Returns what an upper layer keeps for this context.
    #[inline]
    pub(crate) fn extension<E: Extension + Default>(&self) -> &E {
        self.shared.extensions.get()
    }

    #[inline]
    pub(crate) fn liveness(&self) -> &Arc<Liveness> {
        &self.shared.liveness
    }
}

impl PartialEq for Context {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        // The registry gives all handles to one context the same state.
        Arc::ptr_eq(&self.shared, &other.shared)
    }
}

impl Eq for Context {}

impl Hash for Context {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.shared.identity.key().hash(state);
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("id", &self.id())
            .field("device", &self.device().ordinal())
            .field("kind", &self.shared.kind)
            .finish()
    }
}
