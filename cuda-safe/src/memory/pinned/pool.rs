//! Dropped pinned memory, kept for reuse.

use super::Pages;
use crate::background::JobKind;
use crate::context::{Current, Extension, Holder, Liveness, MemorySide, Release};
use crate::driver::retry_once;
use crate::order::{Dropped, Freeing, Kind, Owner, Resource, Storage, Tracked, Uses};
use crate::sync::{Mutex, lock, lock_unless_forked};
use crate::{Context, Error, Result};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::ptr;
use std::sync::Arc;

const DEFAULT_LIMIT: usize = 1 << 30;
const PAGE: usize = 4096;

/// How many busy blocks an allocation asks about in vain: if it has found an idle one, and if not. So it costs the
/// same however far the GPU is behind.
const LOOKS: [usize; 2] = [1, 8];

/// The pinned memory that a context keeps after it has been dropped.
///
/// Giving pinned memory back makes the driver wait for every running kernel, and stop the launches of
/// all threads meanwhile. So a drop leaves it here, and [`Context::zeroed_pinned`] reuses it once its
/// last use has finished. Above the [`limit`](Self::limit), a background thread gives the oldest back,
/// which causes that stall.
///
/// ```
/// # cuda_safe_sim::install();
/// let context = cuda_safe::Device::get(0)?.create_context()?;
/// drop(context.zeroed_pinned::<u8>(1 << 20)?);
/// assert_eq!(context.pinned_pool().kept(), 1 << 20);
///
/// context.pinned_pool().trim()?; // at a time when a stall does no harm
/// assert_eq!(context.pinned_pool().kept(), 0);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct PinnedPool<'a> {
    context: &'a Context,
}

/// The pages of a buffer. They are shared only between `keep` and the buffer's end.
struct Pinned(Arc<Pages>);

struct Block {
    pages: Arc<Pages>,
    uses: Uses,
}

#[derive(Default)]
struct Blocks(Mutex<State>);

#[derive(Default)]
struct State {
    /// By their age, a number that rises with each.
    blocks: BTreeMap<u64, Block>,
    /// The size and the age of those that have no use left.
    idle: BTreeSet<(usize, u64)>,
    /// The ages of the others, in the order in which they are to be asked about. Some may be gone.
    busy: VecDeque<u64>,
    bytes: usize,
    counter: u64,
    limit: Option<usize>,
}

impl Context {
    /// Returns where this context keeps dropped pinned memory.
    pub fn pinned_pool(&self) -> PinnedPool<'_> {
        PinnedPool { context: self }
    }

    fn blocks(&self) -> &Blocks {
        self.extension()
    }
}

impl PinnedPool<'_> {
    /// Returns how many bytes it holds, with those that it is about to give back.
    pub fn kept(self) -> usize {
        self.context.ledger().bytes(Holder::PinnedIdle)
    }

    /// Returns how many bytes it may hold: by default 1 GiB.
    pub fn limit(self) -> usize {
        lock_unless_forked(&self.context.blocks().0).map_or(0, |state| state.limit())
    }

    /// Sets the [`limit`](Self::limit). With 0, all dropped memory is given back in the background.
    pub fn set_limit(self, bytes: usize) -> Result<()> {
        self.context.check()?;
        lock(&self.context.blocks().0).limit = Some(bytes);
        self.shed();
        Ok(())
    }

    /// Waits for the last uses of all dropped pinned memory, and gives it back to the system, with the buffers
    /// that our own copies keep. This also happens when an allocation of pinned memory would fail.
    ///
    /// # Errors
    /// [`Error::Capture`] during a capture of ours in the context.
    #[doc(alias = "cuMemHostUnregister")]
    pub fn trim(self) -> Result<()> {
        self.context.check()?;
        drop(self.context.may_synchronize()?);
        self.context.give_back(MemorySide::Host)
    }

    /// Has a thread of ours give back the oldest blocks, down to the limit.
    fn shed(self) {
        let take_oldest = || {
            let mut state = lock(&self.context.blocks().0);
            (state.bytes > state.limit()).then(|| state.remove_oldest())?
        };
        std::iter::from_fn(take_oldest).for_each(|block| self.unpin_later(block));
    }

    fn unpin_later(self, Block { pages, uses }: Block) {
        let liveness = self.context.liveness().clone();
        // SAFETY: the uses have finished by then, and the pages are of that context.
        let unpin = move || Tracked::log(unsafe { unpin_in(&liveness, &pages) });
        self.context.free_later(Dropped {
            uses,
            owner: Owner::calling(unpin),
            kind: JobKind::Unpin,
            side: MemorySide::Host,
            bytes: 0,
        });
    }
}

/// # Safety
/// That of `Pages::unpin`, for the context of `liveness`.
unsafe fn unpin_in(liveness: &Liveness, pages: &Pages) -> Result<()> {
    let alive = liveness.keep_alive().ok_or(Error::ContextDestroyed)?;
    let current = match retry_once(|| alive.enter()) {
        Err(Error::ContextDestroyed) => None,
        entered => Some(entered?),
    };
    // SAFETY: the caller's promise is the same.
    unsafe { pages.unpin(current.as_ref()) }
}

/// Returns zeroed memory of at least one byte.
pub(super) fn allocate(
    context: &Context,
    bytes: usize,
    current: &Current,
) -> Result<Arc<Resource>> {
    // What may be kept is rounded up by at most an eighth, so that similar requests share blocks.
    let rounded = bytes.next_multiple_of(PAGE.max(bytes.next_power_of_two() / 16));
    let is_kept = rounded <= context.pinned_pool().limit();
    let size = if is_kept {
        rounded
    } else {
        bytes.next_multiple_of(PAGE)
    };
    let pages = match context.blocks().take_idle(size..=size.saturating_mul(2)) {
        Some(pages) => {
            let first = ptr::with_exposed_provenance_mut::<u8>(pages.address() as usize);
            // SAFETY: the pages have this many bytes, and nothing uses them any more.
            unsafe { first.write_bytes(0, bytes) };
            pages.charge.move_to(Holder::Pinned);
            pages
        }
        None => Arc::new(context.with_pinned_room(size, || Pages::new(context, size, current))?),
    };
    let address = pages.address();
    Ok(Resource::track(context, Pinned(pages), address, bytes))
}

impl State {
    fn limit(&self) -> usize {
        self.limit.unwrap_or(DEFAULT_LIMIT)
    }

    fn insert(&mut self, block: Block) {
        self.counter += 1;
        let (size, age) = (block.pages.bytes, self.counter);
        match block.uses.is_empty() {
            true => drop(self.idle.insert((size, age))),
            false => self.busy.push_back(age),
        }
        self.bytes += size;
        self.blocks.insert(age, block);
    }

    fn remove(&mut self, age: u64) -> Option<Block> {
        let block = self.blocks.remove(&age)?;
        self.idle.remove(&(block.pages.bytes, age));
        self.bytes -= block.pages.bytes;
        Some(block)
    }

    fn remove_oldest(&mut self) -> Option<Block> {
        self.remove(*self.blocks.keys().next()?)
    }
}

impl Blocks {
    /// Takes out the smallest block with one of `sizes` whose uses have finished.
    fn take_idle(&self, sizes: RangeInclusive<usize>) -> Option<Arc<Pages>> {
        let take = || {
            let mut state = lock(&self.0);
            let keys = (*sizes.start(), 0)..=(*sizes.end(), u64::MAX);
            let &(_, age) = state.idle.range(keys).next()?;
            Some(state.remove(age)?.pages)
        };
        let found = take();
        // Also with one at hand, or a stalled stream's blocks would all be asked about when the next is needed.
        self.find_idle(LOOKS[usize::from(found.is_none())]);
        found.or_else(take)
    }

    /// Asks about the busy blocks in turn, until so many have been found to be busy still.
    fn find_idle(&self, misses: usize) {
        // A context that has faulted runs nothing more.
        let is_over = |answer| matches!(answer, Ok(true) | Err(Error::Fault { .. }));
        let (mut missed, mut state) = (Vec::new(), lock(&self.0));
        while missed.len() < misses
            && let Some(age) = state.busy.pop_front()
        {
            let Some(Block { pages, uses }) = state.blocks.get(&age) else {
                continue;
            };
            let (size, uses) = (pages.bytes, uses.clone());
            drop(state);
            let is_idle = uses.iter().all(|(on, seq)| is_over(on.is_done(*seq)));
            state = lock(&self.0);
            match state.blocks.get_mut(&age) {
                Some(block) if is_idle => {
                    block.uses.clear();
                    state.idle.insert((size, age));
                }
                _ => missed.push(age),
            }
        }
        state.busy.extend(missed);
    }

    /// # Safety
    /// `current` must be their context, and `None` only if that was destroyed.
    unsafe fn unpin_all(&self, current: Option<&Current>) -> Result<()> {
        // Counted first, since other threads may go on dropping.
        let count = lock(&self.0).blocks.len();
        let all = (0..count).map_while(|_| lock(&self.0).remove_oldest());
        let unpin = |block: Block| {
            match (block.uses.iter()).try_for_each(|(on, seq)| on.wait_until_over(*seq)) {
                // SAFETY: no work uses the pages, and the caller vouches for the rest.
                Ok(()) => unsafe { block.pages.unpin(current) },
                failed => failed.inspect_err(|_| lock(&self.0).insert(block)),
            }
        };
        all.map(unpin).fold(Ok(()), Result::and)
    }
}

impl Extension for Blocks {
    fn trim(&self, side: MemorySide, _context: &Context, current: &Current) -> Result<()> {
        match side {
            // SAFETY: it is their context.
            MemorySide::Host => unsafe { self.unpin_all(Some(current)) },
            MemorySide::Gpu => Ok(()),
        }
    }

    unsafe fn release(&mut self, current: Option<&Current>) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.unpin_all(current) }
    }
}

impl Kind for Pinned {
    fn storage(&self) -> Storage {
        Storage::Pinned {
            shift: self.0.shift(),
        }
    }

    fn is_reachable(&self, _: &Tracked, _: &Context) -> bool {
        true
    }

    fn freeing(&self) -> Freeing {
        Freeing::Kept
    }

    fn keep(&self, resource: &Tracked, uses: Uses) {
        let (pool, pages) = (resource.context.pinned_pool(), self.0.clone());
        pages.charge.move_to(Holder::PinnedIdle);
        if pages.bytes > pool.limit() {
            return pool.unpin_later(Block { pages, uses });
        }
        lock(&resource.context.blocks().0).insert(Block { pages, uses });
        pool.shed();
    }

    unsafe fn free(&self, _: &Tracked, current: Option<&Current>) -> Result<()> {
        // SAFETY: the last use has finished, and a resource is freed in the context that made it.
        unsafe { self.0.unpin(current) }
    }
}
