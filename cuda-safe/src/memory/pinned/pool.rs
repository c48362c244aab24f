//! Dropped pinned memory, kept for reuse.

use super::Pages;
use crate::context::{Current, Extension, Presence};
use crate::driver::retry_once;
use crate::driver::scope::report;
use crate::order::{Freeing, Kind, Resource, Storage, Timeline, Tracked, Uses};
use crate::sync::{Mutex, lock, poll_until};
use crate::{Context, Error, Result};
use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;
use std::{mem, ptr, thread};

const DEFAULT_LIMIT: usize = 1 << 30;
const PAGE: usize = 4096;

/// Below this, sizes are rounded up by at most an eighth, so that similar requests share blocks.
const ROUNDED: usize = 64 << 20;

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

/// The size of a block, and a number that rises with each.
type Key = (usize, u64);

#[derive(Default)]
struct Kept(Mutex<State>);

#[derive(Default)]
struct State {
    blocks: BTreeMap<Key, Block>,
    bytes: usize,
    counter: u64,
    limit: Option<usize>,
    /// While the background thread runs, an errand in each context that it may visit, by address.
    errands: HashMap<usize, Box<dyn Send>>,
}

impl Context {
    /// Returns where this context keeps dropped pinned memory.
    pub fn pinned_pool(&self) -> PinnedPool<'_> {
        PinnedPool { context: self }
    }

    fn kept(&self) -> &Arc<Kept> {
        self.extension()
    }
}

impl PinnedPool<'_> {
    /// Returns how many bytes it holds.
    pub fn kept(self) -> usize {
        self.state(|state| state.bytes)
    }

    /// Returns how many bytes it may hold: by default 1 GiB.
    pub fn limit(self) -> usize {
        self.state(State::limit)
    }

    /// Sets the [`limit`](Self::limit). With 0, all dropped memory is given back in the background.
    pub fn set_limit(self, bytes: usize) -> Result<()> {
        self.context.check()?;
        (self.context.kept()).change(self.context, None, Some(bytes));
        Ok(())
    }

    /// Waits for the last uses of all that it holds, and gives it back to the system. This also happens
    /// when an allocation of pinned memory would fail.
    ///
    /// # Errors
    /// [`Error::Capture`] during a capture of ours in the context.
    #[doc(alias = "cuMemHostUnregister")]
    pub fn trim(self) -> Result<()> {
        let (current, kept) = (self.context.enter()?, self.context.kept());
        drop(self.context.may_synchronize()?);
        let uses = |state: &State| {
            Vec::from_iter(state.blocks.values().flat_map(|block| block.uses.clone()))
        };
        wait_for(&self.state(uses))?;
        let quiet = self.context.may_synchronize()?;
        while let Some(pages) = kept.take_idle(0..=usize::MAX, None) {
            // SAFETY: no work uses them, and they are of this context.
            unsafe { pages.unpin(Some(&current)) }?;
        }
        drop(quiet);
        // The background thread may have the last block. It goes on only for what is dropped meanwhile.
        poll_until(|| self.state(|state| state.errands.is_empty() || state.bytes > state.limit()));
        Ok(())
    }

    fn state<R: Default>(self, read: impl FnOnce(&State) -> R) -> R {
        let state = crate::sync::lock_unless_forked(&self.context.kept().0);
        state.map_or_else(R::default, |state| read(&state))
    }
}

fn wait_for(uses: &[(Arc<Timeline>, u64)]) -> Result<()> {
    (uses.iter()).try_for_each(|(timeline, seq)| timeline.wait_until_over(*seq))
}

/// Returns zeroed memory of at least one byte.
pub(super) fn allocate(
    context: &Context,
    bytes: usize,
    current: &Current,
) -> Result<Arc<Resource>> {
    let step = if bytes < ROUNDED {
        bytes.next_power_of_two() / 16
    } else {
        0
    };
    let size = bytes.next_multiple_of(step.max(PAGE));
    let pages = match context
        .kept()
        .take_idle(size..=size.saturating_mul(2), None)
    {
        Some(pages) => {
            let first = ptr::with_exposed_provenance_mut::<u8>(pages.address() as usize);
            // SAFETY: the pages have this many bytes, and nothing uses them any more.
            unsafe { first.write_bytes(0, bytes) };
            pages
        }
        None => Arc::new(pin(context, size, current)?),
    };
    let address = pages.address();
    Ok(Resource::track(context, Pinned(pages), address, bytes))
}

fn pin(context: &Context, bytes: usize, current: &Current) -> Result<Pages> {
    let first = Pages::new(bytes, current);
    if !matches!(first, Err(Error::OutOfMemory { .. })) {
        return first;
    }
    for sibling in context.siblings() {
        if let Err(error) = sibling.pinned_pool().trim() {
            report!(
                Debug,
                "could not trim the pinned memory of {sibling:?}: {error}"
            );
        }
    }
    Pages::new(bytes, current)
}

impl State {
    fn limit(&self) -> usize {
        self.limit.unwrap_or(DEFAULT_LIMIT)
    }
}

impl Kept {
    /// Takes out a block whose uses have finished: the smallest, or with a `limit` the one to give up first.
    fn take_idle(&self, sizes: RangeInclusive<usize>, limit: Option<usize>) -> Option<Arc<Pages>> {
        let keys = (*sizes.start(), 0)..=(*sizes.end(), u64::MAX);
        let is_over = |(timeline, seq): &(Arc<Timeline>, u64)| timeline.has_finished(*seq);
        loop {
            let mut state = lock(&self.0);
            let all = state.blocks.range(keys.clone());
            let mut idle = (all.clone())
                .filter_map(|(key, block)| block.uses.iter().all(is_over).then_some(*key));
            let found = match limit {
                None => idle.next(),
                Some(limit) => idle.min_by_key(|&(size, age)| (size <= limit, age)),
            };
            if let Some(key) = found {
                state.bytes -= key.0;
                return state.blocks.remove(&key).map(|block| block.pages);
            }
            // Each stream's work finishes in order, so only its earliest is worth asking about.
            let mut earliest = Vec::from_iter(
                all.flat_map(|(_, block)| &block.uses)
                    .filter(|one| !is_over(one))
                    .cloned(),
            );
            drop(state);
            earliest.sort_unstable_by_key(|(timeline, seq)| (timeline.id(), *seq));
            earliest.dedup_by_key(|(timeline, _)| timeline.id());
            let has_finished = |(timeline, seq): &(Arc<Timeline>, u64)| match timeline.is_done(*seq)
            {
                // A context that has faulted runs nothing more.
                Err(Error::Fault { .. }) => {
                    let forget =
                        |block: &mut Block| block.uses.retain(|(on, _)| !Arc::ptr_eq(on, timeline));
                    lock(&self.0).blocks.values_mut().for_each(forget);
                    true
                }
                other => other.unwrap_or(false),
            };
            if !earliest.iter().any(has_finished) {
                return None;
            }
        }
    }

    /// Adds a block or sets the limit, and has a thread give back what is then too much.
    fn change(self: &Arc<Self>, context: &Context, block: Option<Block>, limit: Option<usize>) {
        let state = &mut *lock(&self.0);
        state.limit = limit.or(state.limit);
        state.counter += 1;
        let key = (
            block.as_ref().map_or(0, |block| block.pages.bytes),
            state.counter,
        );
        state.bytes += key.0;
        state.blocks.extend(block.map(|block| (key, block)));
        let has_thread = !state.errands.is_empty();
        if !has_thread && state.bytes <= state.limit() {
            return;
        }
        let new = state.blocks.range(if has_thread {
            key..=key
        } else {
            (0, 0)..=(usize::MAX, 0)
        });
        let users = new
            .flat_map(|(_, block)| &block.uses)
            .map(|(on, _)| on.presence());
        for presence in users.chain([context.presence()]) {
            let errand = state.errands.entry(Arc::as_ptr(presence).addr());
            errand.or_insert_with(|| Box::new(presence.errand()));
        }
        let (this, presence) = (self.clone(), context.presence().clone());
        let builder = thread::Builder::new().name("cuda-safe-unpin".into());
        // If it cannot start, the next drop tries again.
        if !has_thread && builder.spawn(move || this.shed(&presence)).is_err() {
            state.errands.clear();
        }
    }

    fn shed(&self, presence: &Presence) {
        let mut is_possible = true;
        loop {
            let mut state = lock(&self.0);
            let limit = state.limit();
            if !is_possible || state.bytes <= limit {
                return state.errands.clear();
            }
            drop(state);
            match self.shed_one(presence, limit) {
                Ok(true) => {}
                Ok(false) => thread::sleep(Duration::from_millis(2)),
                Err(error) if error.is_fatal() => is_possible = false,
                Err(error) => {
                    is_possible = false;
                    report!(Warn, "could not give pinned memory back: {error}");
                }
            }
        }
    }

    /// Returns whether it has given a block back.
    fn shed_one(&self, presence: &Presence, limit: usize) -> Result<bool> {
        let visit = presence.visit().ok_or(Error::ContextDestroyed)?;
        let current = retry_once(|| visit.enter())?;
        let Some(_quiet) = presence.exclude_captures() else {
            return Ok(false);
        };
        // SAFETY: no work uses the pages, and they are of this context.
        let unpin = |pages: Arc<Pages>| unsafe { pages.unpin(Some(&current)) }.map(|()| true);
        (self.take_idle(0..=usize::MAX, Some(limit))).map_or(Ok(false), unpin)
    }
}

impl Extension for Arc<Kept> {
    unsafe fn release(&mut self, current: Option<&Current>) -> Result<()> {
        let blocks = mem::take(&mut lock(&self.0).blocks);
        let unpin = |block: Block| {
            wait_for(&block.uses)?;
            // SAFETY: the work of other contexts has now finished too, and the caller vouches for the rest.
            unsafe { block.pages.unpin(current) }
        };
        blocks.into_values().map(unpin).fold(Ok(()), Result::and)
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
        let (context, pages) = (&resource.context, self.0.clone());
        (context.kept()).change(context, Some(Block { pages, uses }), None);
    }

    unsafe fn free(&self, _: &Tracked, current: Option<&Current>) -> Result<()> {
        // SAFETY: the last use has finished, and a resource is freed in the context that made it.
        unsafe { self.0.unpin(current) }
    }
}
