//! Something on the GPU that work uses, and that is freed only after its last use.

use super::biased::Biased;
use crate::context::{Current, Life, Owned, Release};
use crate::driver::{call, lock, persist};
use crate::{Context, Error, Result};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

/// Who made a piece of device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// Our pool.
    Pool,
    /// `cuMemAlloc`.
    Plain,
    /// The globals of a module.
    Module,
    /// Another library, from a pool or not.
    Foreign,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Device(Origin),
    /// Pinned host memory. Kernels see it `shift` bytes (wrapping) from where the host does.
    Pinned {
        shift: u64,
    },
    /// An array, a texture or a graph: something without an address.
    Opaque,
}

/// Frees a resource whose last use has finished. It gets `None` if the context was destroyed.
type Destroy = Box<dyn FnOnce(Option<&Current>) -> Result<()> + Send>;

pub(crate) type Resource = Owned<Tracked>;

pub(crate) struct Tracked {
    pub(crate) context: Context,
    pub(crate) place: Place,
    /// The address that footprints are printed relative to.
    pub(crate) base: u64,
    pub(super) tracker: Biased,
    /// The guards that the host holds. They go up under the tracker's lock, and down without it.
    pub(super) host_readers: AtomicUsize,
    pub(super) host_writers: AtomicUsize,
    /// The two forms of the opt-out.
    pub(super) unordered: AtomicBool,
    pub(super) unordered_scopes: AtomicUsize,
    destroy: Mutex<Option<Destroy>>,
}

impl Resource {
    /// Takes charge of something that `destroy` frees. If its work may still be running, it is
    /// leaked instead: `destroy` is then dropped, and must free nothing that way.
    pub(crate) fn track(
        context: &Context,
        place: Place,
        base: u64,
        destroy: impl FnOnce(Option<&Current>) -> Result<()> + Send + 'static,
    ) -> Arc<Self> {
        Self::with(context, place, base, Some(Box::new(destroy)))
    }

    /// Returns the stand-in for an allocation of no bytes.
    pub(crate) fn empty(context: &Context, place: Place) -> Arc<Self> {
        Self::with(context, place, 0, None)
    }

    fn with(context: &Context, place: Place, base: u64, destroy: Option<Destroy>) -> Arc<Self> {
        Arc::new(Self::new(Tracked {
            context: context.clone(),
            place,
            base,
            tracker: Biased::default(),
            host_readers: AtomicUsize::new(0),
            host_writers: AtomicUsize::new(0),
            unordered: AtomicBool::new(false),
            unordered_scopes: AtomicUsize::new(0),
            destroy: Mutex::new(destroy),
        }))
    }
}

impl Tracked {
    #[inline]
    pub(super) fn is_ordered(&self) -> bool {
        !self.unordered.load(Ordering::Relaxed)
            && self.unordered_scopes.load(Ordering::Relaxed) == 0
    }

    /// Queues the free of pool memory behind its last uses. `None` means that nothing was queued.
    fn free_in_stream(&self, current: &Current) -> Option<Result<()>> {
        let tracker = self.tracker.lock();
        // SAFETY: the memory is ours, and each stream given to this waits for all its uses.
        let free = |stream| unsafe { call!(cuMemFreeAsync(self.base, stream)) };
        let home = tracker.home().filter(|home| {
            tracker
                .unfinished()
                .all(|access| Arc::ptr_eq(&access.lane, home))
        });
        // With several users, freeing on one would hold its later work up behind the others.
        home.and_then(|home| home.try_queue(&self.context, free))
            .or_else(|| {
                let reaper = self.context.reaper(current).ok()?;
                for access in tracker.unfinished().rev() {
                    reaper.wait_for(&access.lane, access.seq, current).ok()?;
                }
                reaper.try_queue(&self.context, free)
            })
    }

    /// Puts the release off: the driver may synchronize the context for it, which would end a capture.
    fn after_captures(self, destroy: Destroy) -> Result<()> {
        *lock(&self.destroy) = Some(destroy);
        self.context
            .clone()
            .after_captures(Box::new(|| self.release_and_log()));
        Ok(())
    }

    fn wait_for_last_use(&self) -> Result<()> {
        self.tracker
            .lock()
            .unfinished()
            .rev()
            .try_for_each(|access| {
                match persist(|| access.lane.wait_on_host(access.seq)) {
                    // A context that has faulted runs nothing more.
                    Err(Error::Fault { .. }) => Ok(()),
                    other => other,
                }
            })
    }
}

impl Release for Tracked {
    const NAME: &str = "GPU resource";

    fn life(&self) -> &Arc<Life> {
        self.context.life()
    }

    fn release(self) -> Result<()> {
        let context = self.context.clone();
        let current = match persist(|| context.enter()) {
            Err(Error::ContextDestroyed) => None,
            other => Some(other?),
        };
        let Some(destroy) = lock(&self.destroy).take() else {
            return Ok(());
        };
        if let (Some(current), Place::Device(Origin::Pool)) = (&current, self.place)
            && let Some(queued) = self.free_in_stream(current)
        {
            return queued;
        }
        // These free nothing that could synchronize, and a lender may free as soon as this returns.
        let harmless = current.is_none()
            || matches!(self.place, Place::Device(Origin::Pool | Origin::Foreign));
        if !harmless && context.exclude_captures().is_none() {
            return self.after_captures(destroy);
        }
        self.wait_for_last_use()?;
        match context.exclude_captures() {
            None if !harmless => self.after_captures(destroy),
            _quiet => destroy(current.as_ref()),
        }
    }
}
