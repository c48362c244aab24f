//! Queued work, and the order among it.
//!
//! A lane is a sequence of operations: a stream, a chain of a graph's nodes, or the host. An operation's vector clock is
//! fixed when it is queued, and serves both as its list of dependencies and for finding races.

use std::collections::VecDeque;
use std::sync::Arc;

use super::State;
use super::conditional::{Conditional, Conditions};
use super::context::Site;
use super::kernel::Launch;
use super::table::{Handle, ticket};
use super::transfer::Transfer;
use crate::race::{Clock, Stamp};
use crate::sys::CUresult;

/// All host threads share one lane, since the order that a program's own locks give them cannot be seen.
pub(crate) const HOST: usize = 0;

/// Past this many closed lanes with work that the host has not waited for, a new lane continues the oldest.
/// That keeps clocks short. It can hide a race, and cannot invent one.
const CLOSED_LIMIT: usize = 64;

/// A place in the order of work.
#[derive(Clone, Default)]
pub(crate) struct Point {
    pub clock: Clock,
    /// Simulated nanoseconds.
    pub time: u64,
}

impl Point {
    pub fn join(&mut self, other: &Point) {
        self.clock.join(&other.clock);
        self.time = self.time.max(other.time);
    }
}

pub(crate) enum Action {
    /// Copies or fills, unordered among themselves.
    Transfer(Vec<Transfer>),
    Launch(Launch),
    Conditional(Conditional),
    Allocate {
        base: u64,
        size: u64,
    },
    Free {
        base: u64,
    },
    /// A node of a graph, with its event.
    Record(Handle),
    /// Gets the status of the device.
    Callback(Box<dyn Fn(CUresult) + Send + Sync>),
}

impl Action {
    fn nanoseconds(&self) -> u64 {
        match self {
            Action::Transfer(all) => 2_000 + all.iter().map(Transfer::bytes).sum::<u64>() / 100,
            Action::Launch(launch) => 5_000 + launch.threads().min(1 << 40) / 10,
            Action::Record(_) => 0,
            _ => 1_000,
        }
    }

    pub fn is_dependent(&self) -> bool {
        matches!(self, Action::Launch(launch) if launch.dependent)
    }

    /// Whether it has an instruction that is not simulated.
    fn may_stop(&self) -> bool {
        match self {
            Action::Launch(launch) => launch.may_stop(),
            Action::Conditional(node) => node.body.steps.iter().any(|it| it.work.action.may_stop()),
            _ => false,
        }
    }

    /// The bytes of source data that it holds until it runs.
    pub fn held_bytes(&self) -> usize {
        match self {
            Action::Transfer(all) => all.iter().map(Transfer::held_bytes).sum(),
            _ => 0,
        }
    }
}

/// What one call asked for. A graph queues the same work many times.
pub(crate) struct Work {
    pub name: &'static str,
    pub site: Site,
    pub ticket: u64,
    pub action: Action,
}

impl Work {
    pub fn new(name: &'static str, site: Site, action: Action) -> Arc<Self> {
        let ticket = ticket();
        Arc::new(Work {
            name,
            site,
            ticket,
            action,
        })
    }
}

/// What an operation has from the place where it was queued.
#[derive(Clone, Default)]
pub(crate) struct Surroundings {
    /// For a dependent launch, what it follows before its threads have waited.
    pub start: Option<Clock>,
    pub conditions: Conditions,
}

#[derive(Clone)]
pub(crate) struct Operation {
    pub stamp: Stamp,
    /// Counts the operation itself.
    pub clock: Clock,
    pub work: Arc<Work>,
    pub surroundings: Surroundings,
}

#[derive(Default)]
pub(crate) struct Lane {
    /// What the next operation will follow.
    pub end: Point,
    /// The clock of the last operation.
    pub last: Clock,
    /// How many of its operations have ended before a dependent launch on it starts.
    settled: u64,
    pub operations: VecDeque<Operation>,
    /// Host functions that have not finished. While there are any, a thread serves the lane.
    pub callbacks: usize,
}

pub(crate) struct Queue {
    pub lanes: Vec<Lane>,
    closed: VecDeque<usize>,
    /// What has run. The host knows only of what is in its own lane's clock.
    pub finished: Clock,
    /// What a synchronization has waited for, or a closed lane has had. Pools give back only what is freed in here.
    pub synchronized: Clock,
    pub pending: usize,
    pub held_bytes: usize,
    /// Goes up whenever the host knows that all work has finished, after which no earlier access can race.
    pub epoch: u64,
    pub paused: bool,
    pub is_in_host_function: bool,
    /// Threads that wait for work to finish.
    pub blocked: usize,
    /// Whether sleeping threads should look again.
    pub changed: bool,
}

impl Queue {
    pub fn new() -> Self {
        let mut finished = Clock::default();
        finished.raise(HOST, u64::MAX);
        Queue {
            lanes: vec![Lane::default()],
            closed: VecDeque::new(),
            synchronized: finished.clone(),
            finished,
            pending: 0,
            held_bytes: 0,
            epoch: 0,
            paused: false,
            is_in_host_function: false,
            blocked: 0,
            changed: false,
        }
    }

    pub fn host(&self) -> &Point {
        &self.lanes[HOST].end
    }

    pub fn open_lane(&mut self) -> usize {
        let settled = |&lane: &usize| self.host().clock.covers(&self.lanes[lane].end.clock);
        let oldest = (self.closed.len() >= CLOSED_LIMIT).then_some(0);
        let reusable = self.closed.iter().position(settled).or(oldest);
        let reused = reusable.and_then(|at| self.closed.remove(at));
        reused.unwrap_or_else(|| {
            self.lanes.push(Lane::default());
            self.lanes.len() - 1
        })
    }

    /// The lane's work still runs.
    pub fn close_lane(&mut self, lane: usize) {
        self.synchronized.join(&self.lanes[lane].end.clock);
        self.closed.push_back(lane);
    }

    /// Orders the next operation of `lane` after all that the host has done and seen.
    pub fn follow_host(&mut self, lane: usize) {
        if let Ok([host, lane]) = self.lanes.get_disjoint_mut([HOST, lane]) {
            host.end.time += 500;
            lane.end.join(&host.end);
        }
    }

    /// Orders the next operation of a lane after `point`.
    pub fn follow(&mut self, index: usize, point: &Point) {
        let lane = &mut self.lanes[index];
        lane.end.join(point);
        lane.settled = lane.settled.max(point.clock.get(index));
    }

    /// Returns what a dependent launch on a lane follows from its very start.
    pub fn dependent_start(&self, index: usize) -> Clock {
        let (lane, mut clock) = (&self.lanes[index], self.host().clock.clone());
        for (other, count) in lane.end.clock.entries() {
            clock.raise(other, if other == index { lane.settled } else { count });
        }
        clock
    }

    /// The end of all the work on every lane.
    pub fn everything(&self) -> Clock {
        let mut clock = Clock::default();
        for (index, lane) in self.lanes.iter().enumerate() {
            clock.raise(index, lane.end.clock.get(index));
        }
        clock
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
        self.changed = true;
    }
}

impl State {
    /// Adds work at the end of a lane. `stream` names it in reports.
    pub fn enqueue(
        &mut self,
        index: usize,
        stream: Handle,
        work: Arc<Work>,
        surroundings: Surroundings,
    ) {
        self.queue.follow_host(index);
        self.queue.pending += 1;
        self.queue.held_bytes += work.action.held_bytes();

        let lane = &mut self.queue.lanes[index];
        let stamp = Stamp {
            lane: index,
            number: lane.end.clock.tick(index),
            inner: (0, 0),
            member: 0,
            name: work.name,
            stream,
        };
        lane.settled = match &work.action {
            Action::Launch(launch) if !launch.dependent => stamp.number - 1,
            // A pool's calls give the GPU nothing to do, so the kernels around them still overlap.
            Action::Launch(_) | Action::Allocate { .. } | Action::Free { .. } => lane.settled,
            _ => stamp.number,
        };
        lane.end.time += work.action.nanoseconds();
        lane.last.join(&lane.end.clock);
        if let Ok(context) = self.contexts.get_mut(work.site.context) {
            context.all_work.join(&lane.end);
        }
        if matches!(work.action, Action::Callback(_)) {
            lane.callbacks += 1;
            if lane.callbacks == 1 {
                super::progress::serve_callbacks(index);
            }
        }
        if work.action.may_stop() {
            self.gaps.possible.get_or_insert_default().join(&lane.end);
        }
        let clock = lane.end.clock.clone();
        lane.operations.push_back(Operation {
            stamp,
            clock,
            work,
            surroundings,
        });
        self.limit_backlog();
    }
}
