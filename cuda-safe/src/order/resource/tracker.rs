//! All that is known about the users of one resource, behind one lock.
//!
//! No driver call, log message or drop of a handle may happen while a tracker is locked.

use super::accesses::{Accesses, Intervals};
use super::links::{Link, Links};
use super::movement::Movement;
use crate::layout::Footprint;
use crate::order::{Mode, Timeline, Tracked};
use crate::sync::{BriefGuard, BriefLock, Signal, ThreadId, this_thread};
use crate::{Error, Result};
use smallvec::SmallVec;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

pub(in crate::order) const RESERVED: &str = "this buffer was allocated in a capture, and only that capture can use it \
    until it has ended; bring this stream in with Capture::add_stream, or if the buffer is cut from a GraphPool, \
    which it can never leave, keep its contents with Stream::keep_output";

#[derive(Default)]
pub(in crate::order) struct Tracker(BriefLock<State>);

#[derive(Default)]
pub(in crate::order) struct State {
    pub(in crate::order) accesses: Accesses<Timeline>,
    pub(in crate::order) movement: Movement,
    /// It was allocated in a capture, and only that capture may use it so far.
    pub(in crate::order) is_reserved: bool,
    /// Most memory never has any, and a small tracker is quicker to make and to read.
    special: Option<Box<Special>>,
}

/// What few resources have: accesses without a number, and parts that are not ordered.
#[derive(Default)]
struct Special {
    /// The graphs that use it. Their accesses have the number of their last replay.
    graphs: Links,
    /// By mode.
    open: [Intervals<Open>; 3],
    /// The parts whose ordering is off for a scope.
    unordered: Intervals<Vec<Footprint>>,
}

/// The accesses of one call or guard, in one mode and with one hull, that have begun and have no number yet.
struct Open {
    id: OpenId,
    footprints: SmallVec<[Footprint; 1]>,
    /// Made by the first who waits for it.
    closed: OnceLock<Arc<Signal>>,
}

/// Names the open accesses of one call or guard.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::order) enum OpenId {
    /// A call that is sure to end, so others wait for it.
    Call(u64),
    /// A guard of the host, which may have been forgotten, so nobody waits for it.
    Guard(u64),
    /// A loan in the form of a guard. Nobody waits for it either. The other library's work has no number until
    /// it closes.
    Loan(u64),
    /// Such a loan to a library that queues its work at once, with its timeline's id and its thread. What that thread
    /// queues there is ordered by the stream, and may pass.
    OrderedLoan(u64, u64, ThreadId),
}

impl OpenId {
    pub(in crate::order) fn new(kind: impl FnOnce(u64) -> Self) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        kind(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    fn number(self) -> u64 {
        let (Self::Call(it) | Self::Guard(it) | Self::Loan(it) | Self::OrderedLoan(it, ..)) = self;
        it
    }
}

impl Tracker {
    #[inline]
    pub(in crate::order) fn lock(&self) -> BriefGuard<'_, State> {
        self.0.lock()
    }

    #[inline(always)]
    pub(in crate::order) fn try_lock(&self) -> Option<BriefGuard<'_, State>> {
        self.0.try_lock()
    }

    #[inline]
    pub(in crate::order) fn get_mut(&mut self) -> &mut State {
        self.0.get_mut()
    }

    /// For drops. `None` means that this is a forked child, where the lock's holder no longer exists.
    pub(in crate::order) fn lock_unless_forked(&self) -> Option<BriefGuard<'_, State>> {
        (self.0.try_lock()).or_else(|| (!crate::sync::forked()).then(|| self.lock()))
    }
}

impl Special {
    #[inline(never)]
    fn may_conflict(&self, mode: Mode) -> bool {
        (mode.conflicting()).any(|it| self.graphs.has(it) || !self.open[it as usize].is_empty())
    }

    fn open_conflicts(&self, mode: Mode, bytes: &Footprint) -> impl Iterator<Item = &Open> {
        let near = |theirs: Mode| self.open[theirs as usize].overlapping(bytes.hull());
        (mode.conflicting().flat_map(near).map(|(_, open)| open))
            .filter(|open| open.footprints.iter().any(|theirs| bytes.overlaps(theirs)))
    }
}

impl State {
    /// Returns whether `accesses` is all that a new access in `mode` has to look at.
    #[inline]
    pub(in crate::order) fn is_plain(&self, mode: Mode) -> bool {
        !self.is_reserved && (self.special.as_ref()).is_none_or(|all| !all.may_conflict(mode))
    }

    fn special(&mut self) -> &mut Special {
        self.special.get_or_insert_default()
    }

    pub(in crate::order) fn link(&mut self, link: &Arc<Link>) {
        self.special().graphs.add(link);
        // This replay has passed a loan, and the next, which may be on another stream, must find that too.
        if (link.footprints.iter()).any(|(mode, bytes)| self.has_open_conflict(*mode, bytes)) {
            self.unlink(link);
        }
    }

    pub(in crate::order) fn unlink(&mut self, link: &Link) {
        if let Some(special) = &mut self.special {
            special.graphs.remove(link, &mut self.accesses);
        }
    }

    /// Turns the links that conflict with an access in `mode` into ordinary accesses.
    pub(in crate::order) fn tell_graphs(&mut self, mode: Mode) {
        if let Some(special) = &mut self.special {
            special.graphs.remove_conflicting(mode, &mut self.accesses);
        }
    }

    /// Switches the ordering off for a part, until `end_unordered` is called for it as often.
    pub(in crate::order) fn begin_unordered(&mut self, part: &Footprint) {
        let all = &mut self.special().unordered;
        (all.get_or_insert(part.hull(), 0, Vec::new)).push(part.clone());
    }

    pub(in crate::order) fn end_unordered(&mut self, part: &Footprint) {
        let all = &mut self.special().unordered;
        let same_hull = all.get_or_insert(part.hull(), 0, Vec::new);
        (same_hull.iter().position(|known| known == part)).map(|at| same_hull.swap_remove(at));
        if same_hull.is_empty() {
            all.remove(part.hull(), 0);
        }
    }

    /// Returns whether an access to `bytes` of `resource`, whose state this is, gets its waits.
    #[inline]
    pub(in crate::order) fn orders(&self, resource: &Tracked, bytes: &Footprint) -> bool {
        let parts = self.special.as_ref().map(|all| &all.unordered);
        resource.is_ordered() && parts.is_none_or(|all| all.is_empty() || !has_part(all, bytes))
    }

    pub(in crate::order) fn add_open(&mut self, id: OpenId, mode: Mode, footprint: &Footprint) {
        let new = || Open {
            id,
            footprints: SmallVec::new(),
            closed: OnceLock::new(),
        };
        let all = &mut self.special().open[mode as usize];
        let open = all.get_or_insert(footprint.hull(), id.number(), new);
        open.footprints.push(footprint.clone());
    }

    /// Undoes `add_open`, if that was called.
    pub(in crate::order) fn close(&mut self, id: OpenId, mode: Mode, footprint: &Footprint) {
        let all = &mut self.special().open[mode as usize];
        if let Some(open) = all.remove(footprint.hull(), id.number()) {
            open.closed.get().inspect(|closed| closed.raise());
        }
    }

    #[inline]
    pub(in crate::order) fn has_open_conflict(&self, mode: Mode, bytes: &Footprint) -> bool {
        let special = (self.special.as_ref()).filter(|it| !it.open.iter().all(Intervals::is_empty));
        special.is_some_and(|it| it.open_conflicts(mode, bytes).next().is_some())
    }

    /// Refuses an access that conflicts with an open one which may never close. Otherwise it returns the end of a call
    /// that is in the way. Without `ordered`, only guards count. `on` is the id of the access's timeline, or `HOST`.
    pub(in crate::order) fn obstacle(
        &self,
        mode: Mode,
        footprint: &Footprint,
        ordered: bool,
        on: u64,
    ) -> Result<Option<Arc<Signal>>> {
        if self.is_reserved {
            return Err(Error::Capture(RESERVED));
        }
        let Some(special) = self.special.as_deref().filter(|all| all.may_conflict(mode)) else {
            return Ok(None);
        };
        let mut call = None;
        for open in special.open_conflicts(mode, footprint) {
            match open.id {
                OpenId::Guard(_) => return Err(Error::HostGuard),
                _ if !ordered => {}
                OpenId::OrderedLoan(_, stream, by) if (stream, by) == (on, this_thread()) => {}
                OpenId::Loan(_) | OpenId::OrderedLoan(..) => return Err(Error::Lent),
                OpenId::Call(_) => call = Some(open.closed.get_or_init(Arc::default).clone()),
            }
        }
        Ok(call)
    }

    /// Returns the end of a call in progress that an access conflicts with.
    pub(in crate::order) fn open_call(
        &self,
        mode: Mode,
        footprint: &Footprint,
    ) -> Option<Arc<Signal>> {
        let mut all = self.special.as_ref()?.open_conflicts(mode, footprint);
        let call = all.find(|open| matches!(open.id, OpenId::Call(_)))?;
        Some(call.closed.get_or_init(Arc::default).clone())
    }
}

/// Returns whether one of the `parts` has all of `bytes`.
#[cold]
fn has_part(parts: &Intervals<Vec<Footprint>>, bytes: &Footprint) -> bool {
    let hull = bytes.hull();
    let near = parts.overlapping(hull.start..hull.start + 1);
    (near.flat_map(|(_, same_hull)| same_hull)).any(|part| part.covers(&hull) || part == bytes)
}

#[cfg(test)]
mod tests {
    use super::super::accesses::LOOKS;
    use super::{Footprint, Link, Mode, OpenId, State, has_part};
    use crate::sync::{Mutex, lock};
    use std::sync::Arc;

    const MANY: u64 = 4000;

    fn page(index: u64) -> Footprint {
        Footprint::range(index << 12..(index + 1) << 12)
    }

    #[test]
    fn idle_graphs_leave_an_access_that_does_not_conflict_on_the_short_path() {
        for mode in [Mode::Read, Mode::Use] {
            let (mut state, record) = (State::default(), Arc::<Mutex<_>>::default());
            let new = |_| Link::new(&record, [(mode, page(0))].into());
            let links = Vec::from_iter((0..MANY).map(new));
            (links.iter().chain(&links)).for_each(|link| state.link(link));
            assert!(state.is_plain(mode) && !state.is_plain(Mode::Write));

            links.iter().step_by(2).for_each(|link| state.unlink(link));
            state.tell_graphs(mode);
            assert_eq!(lock(&record).touched.len(), links.len() / 2);
            state.tell_graphs(Mode::Write);
            links.iter().for_each(|link| state.unlink(link));
            assert_eq!(lock(&record).touched.len(), links.len());
            assert!(state.is_plain(Mode::Write));
        }
    }

    #[test]
    fn an_access_does_not_look_at_the_open_accesses_or_the_unordered_parts_of_other_bytes() {
        let mut state = State::default();
        let calls = Vec::from_iter((0..MANY).map(|at| (OpenId::new(OpenId::Call), page(2 * at))));
        for (id, bytes) in &calls {
            state.add_open(*id, Mode::Write, bytes);
            state.begin_unordered(bytes);
        }
        LOOKS.set(0);
        for (index, is_taken) in [(MANY, true), (MANY + 1, false)] {
            assert_eq!(
                state.open_call(Mode::Read, &page(index)).is_some(),
                is_taken
            );
            assert_eq!(has_part(&state.special().unordered, &page(index)), is_taken);
        }
        assert!(LOOKS.get() < 10, "{}", LOOKS.get());
        for (id, bytes) in &calls {
            state.close(*id, Mode::Write, bytes);
            state.end_unordered(bytes);
        }
        assert!(state.is_plain(Mode::Write) && state.special().unordered.is_empty());
    }
}
