//! Noting operations and waits for a trace. What needs no driver is in the crate `cuda-safe-trace`.
//!
//! A trace changes no result, so a failure in here costs it an entry and is not the caller's.

pub(super) mod clock;
pub(super) mod notes;
pub(super) mod timer;

use super::{Claim, Mode, Queue, Recording, Timeline};
use crate::Result;
use crate::context::Current;
use crate::layout::Footprint;
use clock::Stopwatch;
use cuda_safe_trace::record::{self, Activity, Entry, Name, Part, Place, Range};
use cuda_safe_trace::{Access, Cause};
use std::sync::Arc;
use std::time::Instant;
use timer::Marks;

/// Says what an operation does, if it queues any work of its own. It is called only where someone watches.
pub(crate) type Describe<'a> = &'a dyn Fn() -> Option<Activity>;

/// The time from the end of an operation's waits to the end of its work.
pub(super) struct Span {
    activity: Activity,
    place: Place,
    stopwatch: Option<Stopwatch>,
    marks: Marks,
}

impl Queue<'_> {
    /// Runs `work`, which queues all of an operation under the stream's lock.
    #[inline(always)]
    pub(crate) fn watch<'a>(
        &self,
        activity: impl FnOnce() -> Option<Activity>,
        claims: impl Iterator<Item = &'a Claim<'a>>,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let Some(activity) = self.is_watched.then(activity).flatten() else {
            return work();
        };
        let _range = Range::begin(&activity, &self.timeline().lane);
        let (span, done) = (self.begin_span(activity)?, work());
        let seq = done.is_ok().then(|| self.timeline().handed_over() + 1);
        done.and(span.end(self.timeline(), self.recording(), seq, claims))
    }

    pub(super) fn begin_span(&self, activity: Activity) -> Result<Span> {
        let marks = Marks::new(self)?;
        let stopwatch = Stopwatch::start(self.timeline(), self.current());
        marks.record(0, self.timeline())?;
        Ok(Span {
            activity,
            place: self.place,
            stopwatch,
            marks,
        })
    }
}

impl Span {
    /// The stream must still be able to take work, and its context be current. `seq` is `None` if the work has failed.
    pub(super) fn end<'a>(
        self,
        timeline: &Arc<Timeline>,
        recording: Option<&Arc<Recording>>,
        seq: Option<u64>,
        claims: impl Iterator<Item = &'a Claim<'a>>,
    ) -> Result<()> {
        let (activity, place) = (self.activity, self.place);
        if let Some(recording) = recording {
            let noted = seq.map(|_| recording.note_operation(timeline, activity, place, claims));
            return (noted.unwrap_or(Ok(()))).and(self.marks.record(1, timeline));
        }
        let marked = self.marks.record(1, timeline);
        if let Some((times, seq)) = (self.stopwatch.and_then(|it| it.stop(timeline))).zip(seq) {
            let point = (timeline.lane.clone(), seq);
            record::add(Entry::Operation(point, times, activity, place));
        }
        marked
    }
}

/// The operation of the other stream that a wait is for, and the reason.
pub(crate) type Why<'a> = &'a dyn Fn() -> (u64, Cause);

/// Runs `wait`, which makes a stream wait for an event that comes `after` some operation.
#[cold]
pub(super) fn stream_wait(
    timeline: &Timeline,
    current: &Current,
    after: Option<(&Arc<Timeline>, u64)>,
    why: Why<'_>,
    wait: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (stopwatch, waited) = (Stopwatch::start(timeline, current), wait());
    if let Some(times) = (stopwatch.and_then(|it| it.stop(timeline))).filter(|_| waited.is_ok()) {
        let ((seq, cause), lane) = (why(), timeline.lane.clone());
        let (on, until) = (after.map(|(other, until)| ((other.lane.clone(), seq), until))).unzip();
        record::add(Entry::Wait(lane, times, cause, on, until.unwrap_or(0)));
    }
    waited
}

/// Runs `wait`, which blocks this thread until some operation has finished.
#[inline]
pub(crate) fn host_wait<R>(
    place: Place,
    on: Option<(&Timeline, u64)>,
    cause: impl FnOnce() -> Cause,
    wait: impl FnOnce() -> R,
) -> R {
    let (start, outcome) = (record::is_on().then(Instant::now), wait());
    if let Some(start) = start {
        let (times, on) = (
            [start, Instant::now()],
            on.map(|(it, seq)| (it.lane.clone(), seq)),
        );
        record::add(Entry::HostWait(times, cause(), on, place));
    }
    outcome
}

/// Describes an access to the buffer with this name and address.
fn access(name: &Name, base: u64, mode: Mode, bytes: &Footprint) -> Access {
    let (hull, (run, repeats)) = (bytes.hull(), bytes.repeats());
    let part = (base != 0 && bytes.as_list().is_none()).then(|| Part {
        offset: hull.start.wrapping_sub(base),
        run,
        repeats: repeats.collect(),
    });
    let size = (hull.end != u64::MAX).then(|| bytes.bytes());
    name.access(base, mode == Mode::Write, size, part, bytes.from(base))
}

/// Describes a conflict between two accesses to a resource.
pub(super) fn conflict(resource: &super::Tracked, both: [(Mode, &Footprint); 2]) -> Cause {
    let [earlier, later] = both.map(|(mode, it)| access(&resource.name, resource.base, mode, it));
    Cause::Conflict { earlier, later }
}
