//! Making a [`Trace`] of what was recorded: one clock for all, and indices in place of the numbers of operations.

use crate::record::{Activity, Entry, Lane, Place, Point, Step, Times};
use crate::{Cause, Kind, Operation, StreamName, Trace, Wait, Waiter};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::thread::{Thread, ThreadId};
use std::time::{Duration, Instant};

/// The contexts of a trace, and how their clocks stand to the host's. The driver compares no events of two contexts.
pub(crate) struct Contexts {
    began: Instant,
    /// A stream of each, and the nanoseconds to add to its times.
    all: Vec<(Arc<Lane>, f64)>,
}

impl Contexts {
    pub(crate) fn new(began: Instant) -> Self {
        let all = Vec::new();
        Self { began, all }
    }

    pub(crate) fn index(&mut self, lane: &Arc<Lane>) -> usize {
        let found = (self.all.iter()).position(|(known, _)| known.clock.ptr_eq(&lane.clock));
        found.unwrap_or_else(|| {
            self.all.push((lane.clone(), f64::NEG_INFINITY));
            self.all.len() - 1
        })
    }

    pub(crate) fn lanes(&self) -> Vec<Arc<Lane>> {
        self.all.iter().map(|(lane, _)| lane.clone()).collect()
    }

    /// Nothing starts before it is queued, and on an idle stream it starts within microseconds.
    pub(crate) fn align(&mut self, lane: &Arc<Lane>, times: &Times) {
        if let Some(&Some([start, _])) = times.on_gpu.get() {
            let queued = times.queued.saturating_duration_since(self.began);
            let index = self.index(lane);
            let offset = &mut self.all[index].1;
            *offset = offset.max(queued.as_nanos() as f64 - start);
        }
    }

    /// Nor does anything start before what it waits for has ended. Each of `bounds` has the context that waits, the
    /// other, and how far the first one's offset must exceed the second's.
    fn respect(&mut self, bounds: &BTreeMap<[usize; 2], f64>) {
        for _ in 1..self.all.len() {
            for (&[later, earlier], gap) in bounds {
                self.all[later].1 = self.all[later].1.max(self.all[earlier].1 + gap);
            }
        }
    }

    fn place(&self, context: usize, times: [f64; 2]) -> [Duration; 2] {
        let [start, end] = times.map(|time| (time + self.all[context].1).round() as u64);
        [start, end.max(start)].map(Duration::from_nanos)
    }
}

struct Assembly {
    trace: Trace,
    contexts: Contexts,
    /// By the id of a stream and a number there.
    numbered: BTreeMap<(u64, u64), usize>,
    /// The waits of each stream that its next operation is held up by.
    held_up: HashMap<u64, Vec<usize>>,
    /// The times of the operations and the waits on their contexts' clocks. Edges and the host's waits have none.
    of_operations: Vec<[f64; 2]>,
    of_waits: Vec<Option<[f64; 2]>>,
    names: HashMap<(Kind, String), Arc<str>>,
    threads: HashMap<ThreadId, Arc<str>>,
}

pub(crate) fn assemble(entries: &[(Thread, Entry)], contexts: Contexts) -> Trace {
    let mut this = Assembly {
        trace: Trace::default(),
        contexts,
        numbered: BTreeMap::new(),
        held_up: HashMap::new(),
        of_operations: Vec::new(),
        of_waits: Vec::new(),
        names: HashMap::new(),
        threads: HashMap::new(),
    };
    entries.iter().for_each(|(by, entry)| this.add(by, entry));
    this.set_times();
    this.trace
}

/// A method that is passed by its name, as in `for_each(Stream::synchronize)`, is called by the standard library.
fn known(place: Place) -> Option<Place> {
    (!std::path::Path::new(place.file()).ends_with("core/src/ops/function.rs")).then_some(place)
}

impl Assembly {
    fn add(&mut self, by: &Thread, entry: &Entry) {
        match entry {
            Entry::Operation((lane, seq), times, activity, place) => {
                let index = self.operation(by, lane, times, activity, known(place));
                let held_up = self.held_up.remove(&lane.id).unwrap_or_default();
                if let Some(&first) = held_up.first() {
                    self.blame(index, first, times.queued);
                }
                for wait in held_up {
                    let wait = &mut self.trace.waits[wait];
                    (wait.delayed, wait.place) = (index, known(place));
                }
                (self.numbered).extend(index.filter(|_| *seq > 0).map(|it| ((lane.id, *seq), it)));
            }
            Entry::Steps(replay, steps, times) => self.steps(by, replay, steps, times),
            Entry::Wait(lane, times, cause, on, until) => {
                let Some(&Some(times)) = times.on_gpu.get() else {
                    return self.trace.untimed += 1;
                };
                let waiter = Waiter::Stream(self.stream(lane));
                let mut wait = self.wait(waiter, cause, on.as_ref());
                let last = on.as_ref().and_then(|(on, _)| self.last_until(on, *until));
                wait.until = last.filter(|_| last > wait.awaited);
                (self.held_up.entry(lane.id).or_default()).push(self.trace.waits.len());
                self.push(wait, Some(times));
            }
            Entry::HostWait(times, cause, on, place) => {
                let waiter = Waiter::Thread(self.thread(by));
                let mut wait = self.wait(waiter, cause, on.as_ref());
                [wait.start, wait.end] =
                    times.map(|it| it.saturating_duration_since(self.contexts.began));
                wait.place = known(place);
                self.push(wait, None);
            }
        }
    }

    /// A copy that blocks is noted after its thread's waits. If it was held up by another stream, those were not for the
    /// earlier work of its own. They come after `first_wait`.
    fn blame(&mut self, index: Option<usize>, first_wait: usize, queued: Instant) {
        let Some(copy) = index.map(|it| &self.trace.operations[it]) else {
            return;
        };
        let queued = queued.saturating_duration_since(self.contexts.began);
        for wait in &mut self.trace.waits[first_wait..] {
            if matches!(&wait.waiter, Waiter::Thread(it) if *it == copy.thread)
                && wait.on.as_ref() == Some(&copy.stream)
                && wait.start >= queued
            {
                wait.awaited = index;
            }
        }
    }

    fn stream(&mut self, lane: &Arc<Lane>) -> StreamName {
        StreamName {
            context: self.contexts.index(lane),
            id: lane.id,
            name: lane.name.get(),
        }
    }

    /// Threads may share a name, and each needs a lane of its own.
    fn thread(&mut self, thread: &Thread) -> Arc<str> {
        if let Some(known) = self.threads.get(&thread.id()) {
            return known.clone();
        }
        let number = self.threads.len() + 1;
        let name = match thread.name() {
            Some(name) if self.threads.values().all(|it| **it != *name) => name.into(),
            Some(name) => format!("{name} #{number}").into(),
            None => Arc::<str>::from(format!("#{number}")),
        };
        self.threads.entry(thread.id()).or_insert(name).clone()
    }

    fn operation(
        &mut self,
        by: &Thread,
        lane: &Arc<Lane>,
        times: &Times,
        activity: &Activity,
        place: Option<Place>,
    ) -> Option<usize> {
        let Some(&Some(times)) = times.on_gpu.get() else {
            self.trace.untimed += 1;
            return None;
        };
        let (engine, bytes) = match *activity {
            Activity::Bytes(_, _, engine, bytes) => (Some(engine), Some(bytes)),
            _ => (None, None),
        };
        let name = self
            .names
            .entry((activity.kind(), activity.symbol().into()));
        let operation = Operation {
            kind: activity.kind(),
            name: name.or_insert_with(|| activity.name().into()).clone(),
            engine,
            bytes,
            stream: self.stream(lane),
            thread: self.thread(by),
            place,
            replay: None,
            start: Duration::ZERO,
            end: Duration::ZERO,
        };
        self.trace.operations.push(operation);
        self.of_operations.push(times);
        Some(self.of_operations.len() - 1)
    }

    fn steps(&mut self, by: &Thread, (lane, seq): &Point, steps: &[Step], times: &[Arc<Times>]) {
        let replay = self.numbered.get(&(lane.id, *seq)).copied();
        let add = |(step, times): (&Step, &Arc<Times>)| {
            let index = match &step.note {
                Some((_, it)) => self.operation(by, &it.lane, times, &it.activity, known(it.place)),
                None => self.operation(by, lane, times, &Activity::Other(Kind::Other), None),
            };
            index.inspect(|&index| self.trace.operations[index].replay = replay)
        };
        let indices = Vec::from_iter(steps.iter().zip(times).map(add));
        for (step, &delayed) in steps.iter().zip(&indices) {
            for (earlier, cause) in &step.after {
                let Some((earlier, later)) = indices[*earlier].zip(delayed) else {
                    self.trace.untimed += 1;
                    continue;
                };
                let waiter = Waiter::Stream(self.trace.operations[later].stream.clone());
                let wait = Wait {
                    on: Some(self.trace.operations[earlier].stream.clone()),
                    awaited: Some(earlier),
                    delayed,
                    place: self.trace.operations[later].place,
                    ..self.wait(waiter, cause, None)
                };
                self.push(wait, None);
            }
        }
    }

    fn last_until(&self, lane: &Lane, seq: u64) -> Option<usize> {
        let last = self
            .numbered
            .range((lane.id, 0)..=(lane.id, seq))
            .next_back();
        last.map(|(_, &index)| index)
    }

    fn wait(&mut self, waiter: Waiter, cause: &Cause, on: Option<&Point>) -> Wait {
        let awaited = on.and_then(|(lane, seq)| match cause {
            Cause::Event | Cause::Synchronize => self.last_until(lane, *seq),
            _ => self.numbered.get(&(lane.id, *seq)).copied(),
        });
        Wait {
            waiter,
            cause: cause.clone(),
            on: on.map(|(lane, _)| self.stream(lane)),
            awaited,
            until: None,
            delayed: None,
            place: None,
            start: Duration::ZERO,
            end: Duration::ZERO,
        }
    }

    fn push(&mut self, wait: Wait, times: Option<[f64; 2]>) {
        self.trace.waits.push(wait);
        self.of_waits.push(times);
    }

    fn set_times(&mut self) {
        let Trace {
            operations, waits, ..
        } = &mut self.trace;
        let mut bounds = BTreeMap::new();
        for (wait, own) in waits.iter().zip(&self.of_waits) {
            let goes_on =
                (own.map(|it| it[1])).or(wait.delayed.map(|it| self.of_operations[it][0]));
            if let (Waiter::Stream(stream), Some(goes_on), Some(awaited)) =
                (&wait.waiter, goes_on, wait.until.or(wait.awaited))
                && stream.context != operations[awaited].stream.context
            {
                let gap = self.of_operations[awaited][1] - goes_on;
                let known = bounds.entry([stream.context, operations[awaited].stream.context]);
                known.and_modify(|it| *it = gap.max(*it)).or_insert(gap);
            }
        }
        self.contexts.respect(&bounds);
        for (it, times) in operations.iter_mut().zip(&self.of_operations) {
            [it.start, it.end] = self.contexts.place(it.stream.context, *times);
        }
        let mut edges = BTreeMap::<_, Vec<_>>::new();
        for (wait, own) in waits.iter_mut().zip(&self.of_waits) {
            match (&wait.waiter, own, wait.awaited.zip(wait.delayed)) {
                (Waiter::Stream(stream), Some(times), _) => {
                    [wait.start, wait.end] = self.contexts.place(stream.context, *times)
                }
                (_, None, Some((earlier, later))) => {
                    (edges.entry(later).or_default()).push((&operations[earlier], wait))
                }
                _ => {}
            }
        }
        for (later, edges) in edges {
            let later = &operations[later];
            let began = later.replay.map_or(later.start, |it| operations[it].start);
            time_edges(later, began, edges);
        }
    }
}

/// An operation waits on each of its edges from when those that ended earlier have let it go. A stream that is still
/// running its own work is not waiting for another.
fn time_edges(later: &Operation, replay_began: Duration, mut edges: Vec<(&Operation, &mut Wait)>) {
    edges.sort_by_key(|(earlier, _)| earlier.end);
    let mut own = (edges.iter().filter(|it| it.0.stream == later.stream)).map(|it| it.0.end);
    let from = match own.clone().count() == edges.len() {
        true => own.next(),
        false => own.next_back(),
    };
    let mut from = from.unwrap_or(replay_began);
    for (earlier, wait) in edges {
        (wait.start, wait.end) = (from, from.max(earlier.end));
        from = wait.end;
    }
}
