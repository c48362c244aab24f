//! Runs queued work, only when something needs it and only as much as that needs.

use std::thread;
use std::time::{Duration, Instant};

use super::State;
use super::conditional::Conditions;
use super::context::Site;
use super::failure::{Outcome, ensure};
use super::lock::Call;
use super::queue::{Action, HOST, Operation, Point, Work};
use crate::race::{Access, Clock};
use crate::sys::CUresult;

const PENDING_LIMIT: usize = 2048;
const HELD_BYTES_LIMIT: usize = 128 << 20;
/// Which query of unfinished work is the first to run it.
const DECISIVE_QUERY: u32 = 3;
/// How long a host function is left alone, in case the program goes on to do something that races with it.
const CALLBACK_GRACE: Duration = Duration::from_millis(2);
const PAUSE_LIMIT: Duration = Duration::from_secs(5);

impl Operation {
    fn is_callback(&self) -> bool {
        matches!(self.work.action, Action::Callback(_))
    }

    /// Returns whether it is the program's own callback, and not the record of an IPC event or a wait for one.
    fn is_host_function(&self) -> bool {
        self.is_callback() && !matches!(self.work.name, "cuEventRecord" | "cuStreamWaitEvent")
    }

    fn can_start(&self, finished: &Clock) -> bool {
        let mut entries = self.clock.entries();
        entries.all(|(lane, count)| lane == self.stamp.lane || finished.get(lane) >= count)
    }
}

impl State {
    /// Runs the work before `target`. Returns false if a pause or a host function is in the way.
    pub fn advance(&mut self, target: &Clock) -> bool {
        while !self.queue.paused {
            let queue = &self.queue;
            // Of what may run, the latest goes first: a missing wait then also gives the wrong bytes.
            let firsts = queue
                .lanes
                .iter()
                .rev()
                .filter_map(|lane| lane.operations.front());
            let mut next = None::<&Operation>;
            for first in firsts {
                if next.is_none_or(|next| first.work.ticket > next.work.ticket)
                    && first.stamp.number <= target.get(first.stamp.lane)
                    && !first.is_callback()
                    && first.can_start(&queue.finished)
                {
                    next = Some(first);
                }
            }
            let next = next.map(|first| first.stamp.lane);
            let Some(operation) = next.and_then(|lane| self.finish_first(lane)) else {
                break;
            };
            self.execute(&operation);
        }
        self.queue.finished.covers(target)
    }

    /// A real driver may run all host functions on one thread, so that one stream's holds up another's.
    fn is_turn_of(&self, next: &Operation) -> bool {
        let is_ahead = |first: &Operation| {
            first.is_host_function()
                && first.work.ticket < next.work.ticket
                && first.can_start(&self.queue.finished)
        };
        let mut firsts = self
            .queue
            .lanes
            .iter()
            .filter_map(|lane| lane.operations.front());
        !next.is_host_function() || !(self.queue.is_in_host_function || firsts.any(is_ahead))
    }

    fn finish_first(&mut self, lane: usize) -> Option<Operation> {
        let queue = &mut self.queue;
        let operation = queue.lanes[lane].operations.pop_front()?;
        queue.finished.raise(lane, operation.stamp.number);
        queue.pending -= 1;
        queue.held_bytes -= operation.work.action.held_bytes();
        queue.changed = true;
        Some(operation)
    }

    fn execute(&mut self, operation: &Operation) {
        let Operation {
            stamp,
            clock,
            work,
            surroundings,
        } = operation;
        // It overlaps nothing if all that it follows, but itself, has ended by its start.
        let overlaps = |start: &&Clock| {
            let mut entries = clock.entries();
            entries.any(|(lane, count)| start.get(lane) < count - u64::from(lane == stamp.lane))
        };
        let start = surroundings.start.as_ref().filter(overlaps);
        let start = start.map(|start| Access::new(*stamp, start));
        self.perform(
            work,
            Access::new(*stamp, clock),
            start,
            &surroundings.conditions,
        );
    }

    /// Runs work, and reports its misuse. `start` is as for [`State::run_kernel`].
    pub(super) fn perform(
        &mut self,
        work: &Work,
        access: Access<'_>,
        start: Option<Access<'_>>,
        conditions: &Conditions,
    ) {
        let healthy = self.healthy(work.site.device).is_ok();
        let outcome = match &work.action {
            Action::Transfer(all) if healthy => self.run_transfers(all, work, access),
            Action::Launch(launch) if healthy => {
                self.run_kernel(launch, work, access, start, conditions)
            }
            Action::Conditional(node) => self.run_conditional(node, work, access, conditions),
            &Action::Allocate { base, size } => self.run_allocate(base, size, work.ticket, access),
            &Action::Free { base } => self.run_free(base, access),
            _ => Ok(()),
        };
        if let Some(misuse) = outcome.err().and_then(|failure| failure.misuse) {
            self.faults.report(format!("{}: {misuse}", access.stamp));
        }
    }

    /// Runs the older half of each lane once too much is queued.
    pub fn limit_backlog(&mut self) {
        if self.queue.pending < PENDING_LIMIT && self.queue.held_bytes < HELD_BYTES_LIMIT {
            return;
        }
        let mut target = Clock::default();
        for lane in &self.queue.lanes {
            if let Some(middle) = lane.operations.get(lane.operations.len() / 2) {
                target.join(&middle.clock);
            }
        }
        self.advance(&target);
    }

    /// Tells the host that the work before `point` has finished.
    pub(super) fn observe(&mut self, point: &Point) {
        let queue = &mut self.queue;
        queue.lanes[HOST].end.join(point);
        if queue.pending == 0 && queue.host().clock.covers(&queue.everything()) {
            queue.epoch += 1;
        }
    }

    /// Answers the query of `point` that is the `asked`th in a row.
    pub fn query(&mut self, site: Site, point: &Point, asked: u32) -> Outcome {
        let done = self.queue.finished.covers(&point.clock)
            || (asked >= DECISIVE_QUERY && self.advance(&point.clock));
        if done {
            self.observe(point);
            self.tell_gap(&point.clock)?;
        }
        self.healthy(site.device)?;
        ensure(done, CUresult::CUDA_ERROR_NOT_READY)
    }
}

impl Call {
    /// Returns once the work before `target` has run, without telling the host.
    pub fn run_until(&mut self, target: &Clock) {
        let mut running_at = Instant::now();
        self.queue.blocked += 1;
        self.queue.changed = true;
        while !self.forked && !self.advance(target) {
            if !self.queue.paused {
                running_at = Instant::now();
            } else if running_at.elapsed() >= PAUSE_LIMIT {
                let line = format!(
                    "{}: the host blocked while the devices were paused",
                    self.name
                );
                self.faults.report(line);
                self.queue.set_paused(false);
                continue;
            }
            self.sleep(PAUSE_LIMIT / 10);
        }
        self.queue.blocked -= 1;
    }

    /// Blocks the host until `point`.
    pub fn synchronize(&mut self, point: &Point) {
        self.calls.blocking += 1;
        self.run_until(&point.clock);
        self.observe(point);
        self.queue.synchronized.join(&point.clock);
        self.shrink_pools();
    }
}

/// Starts the thread that runs a lane's host functions, and the work before them, until none is left.
pub(super) fn serve_callbacks(lane: usize) {
    thread::spawn(move || {
        let mut call = Call::new("a host function");
        if call.queue.blocked == 0 {
            call.sleep(CALLBACK_GRACE);
        }
        while call.queue.lanes[lane].callbacks > 0 {
            let mut operations = call.queue.lanes[lane].operations.iter();
            let Some(next) = operations.find(|each| each.is_callback()).cloned() else {
                break;
            };
            call.advance(&next.clock);
            let queue = &call.queue;
            let is_first = queue.finished.get(lane) + 1 == next.stamp.number;
            if is_first
                && next.can_start(&queue.finished)
                && !queue.paused
                && call.is_turn_of(&next)
            {
                let takes_the_turn = next.is_host_function();
                call.queue.is_in_host_function |= takes_the_turn;
                call = run_callback(call, next);
                call.queue.is_in_host_function &= !takes_the_turn;
                call.finish_first(lane);
                call.queue.lanes[lane].callbacks -= 1;
            } else {
                call.sleep(PAUSE_LIMIT);
            }
        }
    });
}

/// Runs a host function without the lock, since it may wait for a thread that is calling the driver.
fn run_callback(
    mut call: Call,
    Operation {
        stamp, clock, work, ..
    }: Operation,
) -> Call {
    let name = call.name;
    let status = call.devices[work.site.device].fault;
    // The function can tell any thread that it was reached, so the host now knows of the work before it.
    let mut before = Point::default();
    for (lane, count) in clock.entries() {
        before
            .clock
            .raise(lane, count - u64::from(lane == stamp.lane));
    }
    call.observe(&before);
    call.change_thread(|thread| thread.callback = Some((stamp, clock)));
    drop(call);
    if let Action::Callback(function) = &work.action {
        function(status.unwrap_or(CUresult::CUDA_SUCCESS));
    }
    let mut call = Call::new(name);
    call.change_thread(|thread| thread.callback = None);
    call
}
