//! What a graph remembers of its operations, so that a trace that begins later can show them.

use super::clock::Clock;
use super::timer::Timer;
use crate::Result;
use crate::context::Owned;
use crate::layout::Footprint;
use crate::order::{Claim, Mode, Node, Recording, Timeline, dependencies};
use crate::sync::lock;
use cuda_safe_trace::record::{self, Activity, Name, Note, Place, Step};
use cuda_safe_trace::{Access, Cause};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;

#[derive(Default)]
pub(crate) struct Notes {
    /// Each with its last node, the clock of its context, and the length of `touches` after it.
    operations: Vec<(Note, Node, Arc<Clock>, usize)>,
    touches: Vec<Touch>,
    timers: Vec<Arc<Owned<Timer>>>,
}

/// A claim that does not hold its resource, which would keep a temporary from giving its place away.
struct Touch {
    resource: usize,
    name: Name,
    base: u64,
    mode: Mode,
    bytes: Footprint,
}

impl Touch {
    fn describe(&self) -> Access {
        super::access(&self.name, self.base, self.mode, &self.bytes)
    }

    fn conflicts(&self, other: &Self) -> bool {
        // Two temporaries may have had one place.
        let has_address = |it: &Self| it.base != 0 && it.bytes.hull().end != u64::MAX;
        (self.resource == other.resource || (has_address(self) && has_address(other)))
            && [self.mode, other.mode].contains(&Mode::Write)
            && self.bytes.overlaps(&other.bytes)
    }
}

impl Recording {
    /// Notes the operation that has just been captured on `timeline`, whose stream is locked.
    pub(crate) fn note_operation<'a>(
        &self,
        timeline: &Timeline,
        activity: Activity,
        place: Place,
        claims: impl Iterator<Item = &'a Claim<'a>>,
    ) -> Result<()> {
        // SAFETY: the stream is alive, and its lock keeps other threads away.
        let ends = unsafe { dependencies(timeline.raw()) }?;
        let notes = &mut *lock(&self.notes);
        let claims = claims.filter(|it| it.mode != Mode::Use && !it.is_growth());
        notes.touches.extend(claims.map(|claim| Touch {
            resource: Arc::as_ptr(claim.resource).addr(),
            name: claim.resource.name.clone(),
            base: claim.resource.base,
            mode: claim.mode,
            bytes: claim.footprint.clone(),
        }));
        if let Some(&[node]) = ends.as_ref().map(|(_, nodes)| &nodes[..]) {
            let (lane, clock) = (timeline.lane.clone(), timeline.clock.clone());
            let note = Note {
                activity,
                place,
                lane,
            };
            (notes.operations).push((note, node, clock, notes.touches.len()));
        }
        Ok(())
    }

    pub(super) fn keep_timer(&self, timer: &Arc<Owned<Timer>>) {
        lock(&self.notes).timers.push(timer.clone());
    }

    pub(crate) fn take_notes(&self) -> Notes {
        std::mem::take(&mut *lock(&self.notes))
    }
}

/// A note of the outermost graph: its node's index, itself, its clock and its touches.
type Found<'a> = (usize, &'a Note, &'a Arc<Clock>, Range<usize>);

impl Notes {
    /// A loop gets the touches of its body, whose nodes are not among `nodes`. A loan that has queued nothing has
    /// the node of the operation before it, and is left out.
    fn find(&self, nodes: &[Node]) -> Vec<Found<'_>> {
        let mut indices = FxHashMap::from_iter(nodes.iter().map(|it| it.0).zip(0..));
        let mut start = 0;
        let found = self
            .operations
            .iter()
            .filter_map(|(note, node, clock, end)| {
                let index = indices.remove(&node.0)?;
                Some((
                    index,
                    note,
                    clock,
                    std::mem::replace(&mut start, *end)..*end,
                ))
            });
        found.collect()
    }

    /// Returns the steps of a graph, and for each the clock of its context, if that is known.
    pub(crate) fn steps(
        &self,
        nodes: &[Node],
        edges: &[[usize; 2]],
    ) -> (Vec<Step>, Vec<Option<Arc<Clock>>>) {
        let found = self.find(nodes);
        let touches = |note: usize| self.touches[found[note].3.clone()].iter();
        let cause = |earlier, later| {
            let mut pairs = touches(earlier).flat_map(|a| touches(later).map(move |b| [a, b]));
            let [earlier, later] = pairs.find(|[a, b]| a.conflicts(b))?.map(Touch::describe);
            Some(Cause::Conflict { earlier, later })
        };
        let notes = Vec::from_iter(found.iter().map(|it| (it.0, it.1)));
        let steps = record::steps(nodes.len(), edges, &notes, cause);
        let clock = |step: &Step| Some(found[step.note.as_ref()?.0].2.clone());
        let clocks = steps.iter().map(clock).collect();
        (steps, clocks)
    }

    /// Puts the names into the driver's drawing of the graph.
    pub(crate) fn label_dot(&self, dot: &str, graph: &Name, nodes: &[Node]) -> String {
        let accesses =
            |range: Range<usize>| self.touches[range].iter().map(Touch::describe).collect();
        let all = self.find(nodes).into_iter();
        record::label_dot(dot, graph, all.map(|it| (it.0, it.1, accesses(it.3))))
    }
}
