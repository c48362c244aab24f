//! What a capture has touched and allocated.

use super::links::Footprints;
use super::temporaries::{Fit, Temporaries, Wanted};
use super::tracker::Tracker;
use super::{Claim, Hold, Mode, Phase, Replays, Resource};
use crate::driver::retry_once;
use crate::layout::Footprint;
use crate::sync::{Mutex, lock};
use crate::{Context, Error, Result};
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

struct Touched {
    resource: Arc<Resource>,
    /// Stands in for the resource's own during the capture.
    tracker: Option<Arc<Tracker>>,
    accesses: Footprints,
    hold: Option<Hold>,
}

/// Memory that a graph keeps from being freed, and from shrinking.
pub(crate) type Kept = Vec<(Arc<Resource>, Option<Hold>)>;

pub(crate) struct Recording {
    id: u64,
    /// It has a second stream, or an open access. Until then its one stream orders everything.
    needs_trackers: AtomicBool,
    /// Its streams may be in another capture by now.
    is_over: Arc<AtomicBool>,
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
    /// The memory behind its buffers, which is allocated outside the capture.
    allocations: Vec<Weak<Resource>>,
}

impl State {
    /// Returns the entry that a claim is ordered by: for a temporary, that of the memory it is cut from.
    #[inline]
    fn note(&mut self, capture: u64, claim: &Claim<'_>) -> Result<&mut Touched> {
        let segment = claim.resource.segment_in(capture)?;
        let resource = segment.unwrap_or(claim.resource);
        if let Some(first) = segment.and_then(|segment| segment.kind.first_of_family()) {
            self.note(capture, &Claim::whole(first, Mode::Write))?;
        }
        let next = self.touched.len();
        let place = *self
            .places
            .entry(Arc::as_ptr(resource).addr())
            .or_insert(next);
        if place == next {
            self.touched.push(Touched {
                resource: resource.clone(),
                tracker: None,
                accesses: Footprints::new(),
                hold: resource.kind.holds().map(|holds| holds.up_to(0)),
            });
            if segment.is_some() {
                self.allocations.push(Arc::downgrade(resource));
                (self.touched[place].accesses).push((Mode::Write, Footprint::everything()));
            }
        }
        let touched = &mut self.touched[place];
        if let Some(hold) = &mut touched.hold {
            hold.extend(claim.footprint.hull().end);
        }
        let is_known =
            |(mode, bytes): &(Mode, Footprint)| *mode == claim.mode && *bytes == claim.footprint;
        if segment.is_none() && !touched.accesses.last().is_some_and(is_known) {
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
            state: Mutex::default(),
        })
    }

    /// Refuses the calls that are still on their way. It must come before its timelines end.
    pub(crate) fn end(&self) {
        self.is_over.store(true, Ordering::Release);
    }

    #[cold]
    pub(super) fn check_open(&self) -> Result<()> {
        match self.is_over.load(Ordering::Acquire) {
            true => Phase::Ended.check(),
            false => Ok(()),
        }
    }

    /// Orders the operations from now on. A new stream must wait for all that came before.
    pub(crate) fn use_trackers(&self) {
        self.needs_trackers.store(true, Ordering::Relaxed);
    }

    pub(super) fn needs_trackers(&self) -> bool {
        self.needs_trackers.load(Ordering::Relaxed)
    }

    /// Keeps the resources alive for the graph.
    pub(super) fn note<'a>(&self, mut claims: impl Iterator<Item = &'a Claim<'a>>) -> Result<()> {
        let mut state = lock(&self.state);
        claims.try_for_each(|claim| state.note(self.id, claim).map(drop))
    }

    /// Like `note`, and returns the tracker to order each claim by.
    pub(super) fn stand_ins<'a>(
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
        context: &Context,
        bytes: usize,
        allocate: impl FnOnce(&Wanted) -> Result<Arc<Resource>>,
    ) -> Result<Arc<Resource>> {
        let mut state = lock(&self.state);
        state.temporaries.admit(&self.is_over)?;
        let buffer = match state.temporaries.take(context, bytes, self.id, Fit::Close) {
            Ok(buffer) => buffer,
            Err(wanted) => {
                let from = state.temporaries.clone();
                drop(state);
                let segment = allocate(&wanted).inspect(|segment| self.note_allocation(segment));
                let buffer = match segment.inspect_err(|_| from.give_up(&wanted)) {
                    Ok(segment) => from.add(&wanted, segment, bytes, self.id),
                    Err(error @ Error::OutOfMemory { .. }) => from
                        .take(context, bytes, self.id, Fit::Any)
                        .or(Err(error))?,
                    Err(error) => return Err(error),
                };
                state = lock(&self.state);
                buffer
            }
        };
        if state.buffers.len() == state.buffers.capacity() {
            state.buffers.retain(|buffer| buffer.strong_count() > 0);
            let room = state.buffers.len();
            state.buffers.reserve(room);
        }
        state.buffers.push(Arc::downgrade(&buffer));
        Ok(buffer)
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

    /// Returns the buffers that are still alive. Each replay writes them, if only through what had
    /// their place before.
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
            hold: None,
        }));
        outputs
    }

    /// Lets go of all memory, which a forgotten capture would otherwise keep.
    pub(crate) fn clear(&self) {
        let state = std::mem::take(&mut *lock(&self.state));
        drop(state);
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
    pub(crate) fn give_to(&self, replays: &mut Replays, graph: &Arc<Resource>) -> Kept {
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
            let claims = super::gather(accesses.drain(..).map(claim).collect());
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
