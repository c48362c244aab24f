//! What a capture has touched and allocated.

use super::dataflow::Dataflow;
use super::guests::Guests;
use super::temporaries::{Request, Segment, SegmentPlan, Temporaries};
use crate::driver::{retry_once, scope};
use crate::layout::Footprint;
use crate::order::resource::accesses::{Accesses, NeverRuns};
use crate::order::resource::links::Footprints;
use crate::order::resource::tracker::Tracker;
use crate::order::{Claim, Hold, Mode, Notes, Phase, Replays, Resource};
use crate::sync::{Mutex, lock};
use crate::{Context, Error, Result};
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

struct Touched {
    resource: Arc<Resource>,
    /// Orders the captured work on it, in place of the resource's own tracker.
    tracker: Option<Arc<Tracker>>,
    accesses: Footprints,
    /// The graph counts as writing all of it.
    is_temporary: bool,
    /// Made when work outside the capture first asks about the resource.
    index: Option<Box<Index>>,
    hold: Option<Hold>,
}

/// The first `len` accesses to a resource, in a form that can be searched.
#[derive(Default)]
struct Index {
    accesses: Accesses<NeverRuns>,
    timeline: Arc<NeverRuns>,
    len: usize,
}

impl Index {
    fn conflicts(&mut self, all: &Footprints, mode: Mode, bytes: &Footprint) -> bool {
        for (mode, footprint) in &all[self.len..] {
            self.len += 1;
            (self.accesses).record(&self.timeline, self.len as u64, *mode, footprint);
        }
        let mut is_found = false;
        (self.accesses).conflicts(mode, bytes, |_| 0, |_| is_found = true);
        is_found
    }
}

/// Memory that a graph keeps from being freed, and from shrinking.
pub(crate) type GraphMemory = Vec<(Arc<Resource>, Option<Hold>)>;

pub(crate) struct Recording {
    pub(super) id: u64,
    /// It has a second stream, a second thread, or an open access. Until then its one stream orders everything.
    needs_trackers: AtomicBool,
    /// It has ended, and its streams may be in another capture by now.
    is_over: Arc<AtomicBool>,
    pub(in crate::order) guests: Mutex<Guests>,
    pub(super) dataflow: Mutex<Dataflow>,
    pub(in crate::order) notes: Mutex<Notes>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    touched: Vec<Touched>,
    /// The place in `touched` of each resource's address.
    places: FxHashMap<usize, usize>,
    temporaries: Arc<Temporaries>,
    /// The buffers that it has allocated, of which some have been dropped.
    buffers: Vec<Weak<Resource>>,
    /// For each loop or branch that is open, those from outside it.
    outer_buffers: Vec<Vec<Weak<Resource>>>,
    /// The memory behind its buffers, which is allocated outside the capture.
    allocations: Vec<Weak<Resource>>,
}

impl State {
    #[inline]
    fn place(&mut self, resource: &Arc<Resource>) -> usize {
        let place = self.places.entry(Arc::as_ptr(resource).addr());
        *place.or_insert_with(|| {
            self.touched.push(Touched {
                resource: resource.clone(),
                tracker: None,
                accesses: Footprints::new(),
                is_temporary: false,
                index: None,
                hold: resource.kind.holds().map(|holds| holds.up_to(0)),
            });
            self.touched.len() - 1
        })
    }

    /// Counts the graph as writing all of some memory behind its buffers.
    #[inline]
    fn note_temporary(&mut self, memory: &Arc<Resource>) -> &mut Touched {
        let place = self.place(memory);
        let touched = &mut self.touched[place];
        if !touched.is_temporary {
            self.allocations.push(Arc::downgrade(memory));
            touched.accesses = Footprints::from_buf([(Mode::Write, Footprint::everything())]);
            touched.is_temporary = true;
        }
        touched
    }

    /// Returns the entry that a claim is ordered by: for a temporary, that of the memory it is cut from.
    #[inline]
    fn note(&mut self, capture: u64, claim: &Claim<'_>) -> Result<&mut Touched> {
        if let Some(segment) = claim.resource.segment_in(capture)? {
            return Ok(self.note_temporary(segment));
        }
        let place = self.place(claim.resource);
        let touched = &mut self.touched[place];
        if let Some(hold) = touched.hold.as_mut().filter(|_| !claim.is_growth()) {
            hold.extend(claim.footprint.hull().end);
        }
        let is_known =
            |(mode, bytes): &(Mode, Footprint)| *mode == claim.mode && *bytes == claim.footprint;
        if !touched.is_temporary && !touched.accesses.last().is_some_and(is_known) {
            touched.accesses.push((claim.mode, claim.footprint.clone()));
        }
        Ok(touched)
    }
}

impl Recording {
    pub(crate) fn new() -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Arc::new(Self {
            id: NEXT.fetch_add(1, Ordering::Relaxed),
            needs_trackers: AtomicBool::new(false),
            is_over: Arc::default(),
            guests: Mutex::default(),
            dataflow: Mutex::default(),
            notes: Mutex::default(),
            state: Mutex::default(),
        })
    }

    /// Refuses this thread's other work from now on: all of it if `is_exclusive`, or else what conflicts.
    pub(crate) fn enter(self: &Arc<Self>, is_exclusive: bool) {
        scope::enter_capture(Arc::downgrade(self) as _, &self.is_over, is_exclusive);
    }

    /// Returns whether a claim conflicts with the work so far. Temporaries do not count, since other graphs may take
    /// turns with their memory.
    pub(in crate::order) fn conflicts_with(&self, claim: &Claim<'_>) -> bool {
        let State {
            touched, places, ..
        } = &mut *lock(&self.state);
        (places.get(&Arc::as_ptr(claim.resource).addr())).is_some_and(|&place| {
            let Touched {
                accesses,
                index,
                is_temporary,
                ..
            } = &mut touched[place];
            !*is_temporary
                && index
                    .get_or_insert_default()
                    .conflicts(accesses, claim.mode, &claim.footprint)
        })
    }

    /// Refuses the calls that are still on their way. It must come before its timelines end.
    pub(crate) fn end(&self) {
        self.is_over.store(true, Ordering::Release);
    }

    #[cold]
    pub(crate) fn check_open(&self) -> Result<()> {
        match self.is_over.load(Ordering::Acquire) {
            true => Phase::Ended.check(),
            false => Ok(()),
        }
    }

    /// Orders the operations from now on. A new stream must wait for all that came before.
    pub(crate) fn use_trackers(&self) {
        self.needs_trackers.store(true, Ordering::Relaxed);
    }

    pub(in crate::order) fn needs_trackers(&self) -> bool {
        self.needs_trackers.load(Ordering::Relaxed)
    }

    /// Keeps the resources alive for the graph.
    pub(in crate::order) fn note<'a>(
        &self,
        mut claims: impl Iterator<Item = &'a Claim<'a>>,
    ) -> Result<()> {
        let mut state = lock(&self.state);
        claims.try_for_each(|claim| state.note(self.id, claim).map(drop))
    }

    /// Like `note`, and returns the tracker to order each claim by.
    pub(in crate::order) fn capture_trackers<'a>(
        &self,
        claims: impl Iterator<Item = &'a Claim<'a>>,
    ) -> Result<Vec<Arc<Tracker>>> {
        let mut state = lock(&self.state);
        let note = |claim| {
            Ok(state
                .note(self.id, claim)?
                .tracker
                .get_or_insert_default()
                .clone())
        };
        claims.map(note).collect()
    }

    /// Makes later temporaries come from `shared`.
    pub(crate) fn share_temporaries(&self, shared: Arc<Temporaries>) {
        let earlier = std::mem::replace(&mut lock(&self.state).temporaries, shared);
        drop(earlier);
    }

    /// Returns a temporary. `allocate` gives a new segment, outside the capture.
    pub(crate) fn temporary(
        &self,
        request: Request<'_>,
        allocate: impl FnOnce(&SegmentPlan) -> Result<Segment>,
    ) -> Result<Arc<Resource>> {
        let (avoids_recent, mut state) = (self.is_in_section(), lock(&self.state));
        let request = Request {
            avoids_recent,
            depth: state.outer_buffers.len(),
            ..request
        };
        state.temporaries.admit(&self.is_over)?;
        let (buffer, written) = match state.temporaries.take(request, self.id, false) {
            Ok(taken) => taken,
            Err(plan) => {
                for (old, _) in &plan.reused {
                    state.note_temporary(old);
                }
                let from = state.temporaries.clone();
                drop(state);
                let taken = match allocate(&plan).inspect_err(|_| from.give_up(&plan)) {
                    Ok(segment) => from.add(&plan, segment, request.bytes, self.id),
                    Err(error @ Error::OutOfMemory { .. }) => {
                        from.take(request, self.id, true).or(Err(error))?
                    }
                    Err(error) => return Err(error),
                };
                state = lock(&self.state);
                taken
            }
        };
        for memory in written.iter().flatten() {
            state.note_temporary(memory);
        }
        if state.buffers.len() == state.buffers.capacity() {
            state.buffers.retain(|buffer| buffer.strong_count() > 0);
            let room = state.buffers.len();
            state.buffers.reserve(room);
        }
        state.buffers.push(Arc::downgrade(&buffer));
        Ok(buffer)
    }

    pub(crate) fn begin_body(&self) {
        let mut state = lock(&self.state);
        let outer = std::mem::take(&mut state.buffers);
        state.outer_buffers.push(outer);
    }

    /// Ends the innermost loop or branch, and returns whether a buffer from it is still alive. `None` means that there
    /// is none.
    pub(crate) fn end_body(&self) -> Option<bool> {
        let mut state = lock(&self.state);
        let outer = state.outer_buffers.pop()?;
        let mut inner = std::mem::replace(&mut state.buffers, outer);
        inner.retain(|it| it.strong_count() > 0);
        let is_outlived = !inner.is_empty();
        state.buffers.extend(inner);
        Some(is_outlived)
    }

    pub(crate) fn is_in_body(&self) -> bool {
        !lock(&self.state).outer_buffers.is_empty()
    }

    pub(crate) fn note_allocation(&self, resource: &Arc<Resource>) {
        lock(&self.state).allocations.push(Arc::downgrade(resource));
    }

    /// Blocks until its new memory exists and is zeroed, for a graph whose replays will not wait for that.
    pub(crate) fn wait_for_allocations(&self) -> Result<()> {
        let all = std::mem::take(&mut lock(&self.state).allocations);
        let uses = (all.iter().filter_map(Weak::upgrade)).flat_map(|resource| resource.last_uses());
        uses.into_iter()
            .try_for_each(|(timeline, seq)| retry_once(|| timeline.wait_on_host(seq)))
    }

    /// Returns the buffers that are still alive. Each replay counts as writing them, since at least an earlier
    /// temporary in the same place may be written.
    pub(crate) fn take_outputs(&self) -> Vec<Arc<Resource>> {
        let mut state = lock(&self.state);
        let outputs = Vec::from_iter(
            state
                .buffers
                .drain(..)
                .filter_map(|buffer| buffer.upgrade()),
        );
        state.touched.extend(outputs.iter().map(|output| Touched {
            resource: output.clone(),
            tracker: None,
            accesses: Footprints::from_buf([(Mode::Write, Footprint::everything())]),
            is_temporary: false,
            index: None,
            hold: None,
        }));
        outputs
    }

    /// Lets go of all memory, which a forgotten capture would otherwise keep.
    pub(crate) fn clear(&self) {
        let state = std::mem::take(&mut *lock(&self.state));
        drop((state, self.take_notes()));
    }

    /// Adds the contexts of its memory to a list.
    pub(crate) fn add_contexts(&self, contexts: &mut Vec<Context>) {
        for Touched { resource, .. } in &lock(&self.state).touched {
            if !contexts.contains(&resource.context) {
                contexts.push(resource.context.clone());
            }
        }
    }

    /// Gives its accesses to the `replays` of a graph, whose own resource is `graph`, and returns its memory.
    pub(crate) fn give_to(&self, replays: &mut Replays, graph: &Arc<Resource>) -> GraphMemory {
        let mut state = lock(&self.state);
        let mut touched = std::mem::take(&mut state.touched);
        state.places.clear();
        drop(state);
        for Touched {
            resource, accesses, ..
        } in touched.iter_mut().filter(|each| each.accesses.len() > 1)
        {
            let claim = |(mode, footprint)| Claim {
                resource,
                mode,
                footprint,
            };
            let claims = crate::order::gather(accesses.drain(..).map(claim).collect());
            accesses.extend(
                claims
                    .into_iter()
                    .map(|claim| (claim.mode, claim.footprint)),
            );
        }
        let own = Footprints::from_buf([(Mode::Use, Footprint::everything())]);
        let all = touched.iter().map(|each| (&each.resource, &each.accesses));
        replays.update(all.chain([(graph, &own)]).collect());
        Vec::from_iter(touched.into_iter().map(|each| (each.resource, each.hold)))
    }
}

#[cfg(test)]
mod tests {
    use super::{Footprint, Footprints, Index, Mode};
    use crate::order::resource::accesses::LOOKS;

    #[test]
    fn work_beside_a_capture_does_not_look_at_all_that_it_has_recorded() {
        let (mut index, mut all) = (Index::default(), Footprints::new());
        let byte = |at: u64| Footprint::range(at..at + 1);
        LOOKS.set(0);
        for at in (0..20_000).step_by(2) {
            all.push((Mode::Write, byte(at)));
            assert_eq!(
                index.conflicts(&all, Mode::Read, &byte(at / 2)),
                at % 4 == 0
            );
        }
        assert!(LOOKS.get() / all.len() < 20, "{}", LOOKS.get());
    }
}
