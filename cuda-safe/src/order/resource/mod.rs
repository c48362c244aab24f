//! Something on the GPU that work uses, and that is freed only after its last use.

pub(super) mod free;
pub(super) mod holds;
pub(super) mod links;
pub(super) mod outgoing;
pub(super) mod tracker;

pub(super) use cuda_safe_plan::{accesses, movement};

use super::capture::temporaries::Temporary;
use super::{Claim, Holds, Mode, Operation, Point};
use crate::background::JobKind;
use crate::context::{Current, Owned};
use crate::driver::scope;
use crate::error::invalid;
use crate::layout::Footprint;
use crate::{Context, Result};
use cuda_safe_trace::record::Name;
use cuda_sys::CUstream;
use smallvec::SmallVec;
use std::any::Any;
use std::ops::Range;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering, fence};
use tracker::Tracker;

/// Operations that use a resource, and may be unfinished.
pub(crate) type Uses = SmallVec<[Point; 1]>;

/// One kind of memory or handle. Dropping it must free nothing: that is how it is leaked when its
/// work may still be running.
pub(crate) trait Kind: Any + Send + Sync + UnwindSafe + RefUnwindSafe {
    /// Returns where the bytes are.
    fn storage(&self) -> Storage;

    /// Returns whether the kernels of `other`, which is not its own context, can use it.
    fn is_reachable(&self, resource: &Tracked, other: &Context) -> bool;

    fn freeing(&self) -> Freeing;

    /// Takes it over after a drop, where its [`Freeing`] says so.
    fn keep(&self, _resource: &Tracked, _uses: Uses) {}

    /// Counts its memory as on its way out, where a drop cannot free it at once.
    fn count_as_outgoing(&self) {}

    /// Returns whether it is another's memory, which a second resource may name too.
    fn is_foreign(&self) -> bool {
        false
    }

    fn as_temporary(&self) -> Option<&Temporary> {
        None
    }

    /// For pages of a graph's virtual memory, returns the offsets of their mappings in the segment.
    fn mappings(&self) -> Vec<Range<usize>> {
        Vec::new()
    }

    /// For the same, returns a resource that keeps only some of those mappings, if there are any.
    fn part(&self, _mappings: &[Range<usize>]) -> Option<Arc<Resource>> {
        None
    }

    /// Returns what keeps it from shrinking, if it can shrink.
    fn holds(&self) -> Option<&Holds> {
        None
    }

    /// Frees it now. `current` is its context, or `None` if that was destroyed.
    ///
    /// # Safety
    /// Its last use must have finished, and this must be its only free.
    unsafe fn free(&self, resource: &Tracked, current: Option<&Current>) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Storage {
    /// `plain` if it is known not to be from a pool, whose memory only peer calls copy between GPUs.
    Device { plain: bool },
    /// Pinned host memory. Kernels see it `shift` bytes (wrapping) from where the host does.
    Pinned { shift: u64 },
    /// An array, a texture or a graph: something without an address.
    Opaque,
}

/// Queues the free of an address and its bytes, on a live stream of the context that comes after all
/// their uses.
pub(super) type FreeInStream = unsafe fn(&Context, u64, usize, CUstream) -> Result<()>;

#[derive(Clone, Copy)]
pub(crate) enum Freeing {
    InStream(FreeInStream),
    /// The host waits for the last use, and the free disturbs no capture.
    Quietly,
    /// The driver may synchronize the context for it, which would end a capture.
    OutsideCaptures,
    /// A drop leaves the free to a thread of ours, but in a borrowed context, which may be destroyed as soon as
    /// the drop returns. There, and when it is closed, a quick one is `Quietly` and any other `OutsideCaptures`.
    Later(JobKind),
    /// A drop gives it to `Kind::keep`. Closing it is `OutsideCaptures`.
    Kept,
    /// A drop gives it to `Kind::keep` without asking whether its uses are over. Closing it is `Quietly`.
    ByOwner,
    /// It is a part of another resource, to which `Kind::keep` passes its uses on.
    WithItsWhole,
}

pub(crate) type Resource = Owned<Tracked>;

/// In the order in which an operation reads the fields.
#[repr(C)]
pub(crate) struct Tracked {
    pub(crate) context: Context,
    /// What `kind` has answered.
    pub(crate) storage: Storage,
    /// Where its bytes start, and how many there are. Both are 0 for what has no one address.
    pub(crate) base: u64,
    pub(crate) bytes: usize,
    pub(super) tracker: Tracker,
    /// No kernel may write it.
    read_only: AtomicBool,
    /// The two forms of the opt-out.
    pub(super) unordered: AtomicBool,
    pub(super) unordered_scopes: AtomicUsize,
    pub(super) kind: Box<dyn Kind>,
    pub(crate) name: Name,
}

impl Resource {
    pub(crate) fn track(context: &Context, kind: impl Kind, base: u64, bytes: usize) -> Arc<Self> {
        Arc::new(Self::unshared(context, kind, base, bytes))
    }

    #[inline(always)]
    pub(crate) fn unshared(context: &Context, kind: impl Kind, base: u64, bytes: usize) -> Self {
        Self::new(Tracked {
            context: context.clone(),
            storage: kind.storage(),
            base,
            bytes,
            tracker: Tracker::default(),
            read_only: AtomicBool::new(false),
            unordered: AtomicBool::new(false),
            unordered_scopes: AtomicUsize::new(0),
            kind: Box::new(kind),
            name: Name::default(),
        })
    }

    /// Records that `operation` allocates it, which is a write that nothing comes before.
    #[inline(always)]
    pub(crate) fn allocated_by(self, operation: &mut Operation<'_>) -> Arc<Self> {
        let all = Footprint::range(self.base..self.base + self.bytes as u64);
        // Filling it in first would cost several moves.
        let this = Arc::new(self);
        let (seq, mut state) = (operation.number(), this.tracker.lock());
        state.movement.note(operation.timeline.id(), Mode::Write);
        (state.accesses).record(operation.timeline, seq, Mode::Write, &all);
        drop(state);
        this
    }

    /// Refuses memory that is to leave this crate while anything else of ours has it.
    pub(crate) fn check_sole(self: &Arc<Self>) -> Result<()> {
        Claim::whole(self, Mode::Write).check_not_captured()?;
        if Arc::strong_count(self) > 1 {
            return Err(invalid!(
                "the memory cannot be given away while a graph, an export or a loan holds it; drop those first"
            ));
        }
        // The uses of those who have let go.
        fence(Ordering::Acquire);
        Ok(())
    }

    /// Ends it with no free, and returns its address. `check_sole` must have passed.
    pub(crate) fn abandon(mut self: Arc<Self>) -> u64 {
        loop {
            match Arc::try_unwrap(self) {
                Ok(this) => return this.into_inner().base,
                // A weak reference is being looked at.
                Err(this) => self = this,
            }
            std::thread::yield_now();
        }
    }
}

impl Tracked {
    #[inline]
    pub(super) fn is_ordered(&self) -> bool {
        !self.unordered.load(Ordering::Relaxed)
            && self.unordered_scopes.load(Ordering::Relaxed) == 0
    }

    /// Is called before anyone else has it.
    pub(crate) fn set_read_only(&self, is_read_only: bool) {
        self.read_only.store(is_read_only, Ordering::Relaxed);
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.read_only.load(Ordering::Relaxed)
    }

    pub(crate) fn last_uses(&self) -> Uses {
        let state = self.tracker.lock();
        let uses = state.accesses.last_uses().into_iter();
        uses.map(|(on, seq)| (on.clone(), seq)).collect()
    }

    /// Lets it be freed without waiting for the work so far.
    ///
    /// # Safety
    /// The driver must allow that.
    pub(crate) unsafe fn forget_uses(&self) {
        let uses = std::mem::take(&mut self.tracker.lock().accesses);
        drop(uses);
    }

    /// Blocks until the work so far is done with it.
    pub(crate) fn wait_until_unused(&self) -> Result<()> {
        scope::check_may_block()?;
        self.tracker.lock().tell_graphs(Mode::Write);
        (self.last_uses().into_iter()).try_for_each(|(on, seq)| on.wait_until_over(seq))
    }

    pub(crate) fn set_kind(&mut self, kind: impl Kind) {
        (self.storage, self.kind) = (kind.storage(), Box::new(kind));
    }

    pub(crate) fn kind<K: Kind>(&self) -> Option<&K> {
        (&*self.kind as &dyn Any).downcast_ref()
    }

    /// Returns whether the kernels of `context` can use it.
    #[inline]
    pub(crate) fn is_reachable_from(&self, context: &Context) -> bool {
        self.context == *context || self.kind.is_reachable(self, context)
    }
}
