//! Streams, the default ones among them, and events.

use super::State;
use super::capture::Place;
use super::context::{Site, thread_id};
use super::failure::Outcome;
use super::lock::Call;
use super::queue::{Action, Point, Surroundings, Work};
use super::table::{Handle, ticket};
use crate::sys::CUresult;

pub(crate) const LEGACY: Handle = 1;
pub(crate) const PER_THREAD: Handle = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Legacy,
    PerThread,
    Blocking,
    NonBlocking,
}

pub(crate) struct Stream {
    pub id: u64,
    pub lane: usize,
    pub role: Role,
    pub priority: i32,
    pub partition: Option<Handle>,
    pub capture: Option<Branch>,
    /// Queries since the last new work.
    pub asked: u32,
}

/// A stream's part in a capture.
pub(crate) struct Branch {
    /// Whether the capture began on it.
    pub is_origin: bool,
    pub end: Place,
    /// The list of dependencies that the program was last given.
    pub shown: Vec<Handle>,
}

#[derive(Default)]
pub(crate) struct Event {
    /// For one that other processes may record too.
    pub shared: Option<std::sync::Arc<super::shared::SharedFile>>,
    pub timed: bool,
    pub record: Option<Record>,
    /// The last record was on a per-thread stream, or on one that synchronizes with such a stream.
    pub follows_per_thread: bool,
    /// Queries since the last record.
    pub asked: u32,
}

#[derive(Clone)]
pub(crate) enum Record {
    Queued(Point),
    Captured(Place),
}

/// A live stream. The handle is the real one, also for a default stream.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub handle: Handle,
    pub site: Site,
    pub lane: usize,
    pub role: Role,
    pub partition: Option<Handle>,
    pub capture: Option<u64>,
}

impl State {
    pub fn create_stream(&mut self, context: Handle, role: Role, priority: i32) -> Handle {
        let stream = Stream {
            id: ticket(),
            lane: self.queue.open_lane(),
            role,
            priority,
            partition: None,
            capture: None,
            asked: 0,
        };
        self.streams.insert(context, stream)
    }

    pub fn destroy_stream(&mut self, handle: Handle) -> Outcome {
        let stream = self.streams.remove(handle)?;
        self.queue.close_lane(stream.lane);
        if let Some(branch) = stream.capture.filter(|branch| branch.is_origin) {
            let capture = self.close_capture(branch.end.capture)?;
            self.discard(capture.graph)?;
        }
        Ok(())
    }

    /// `thread` is zero for the legacy stream.
    fn default_stream(&mut self, context: Handle, thread: u64, role: Role) -> Outcome<Handle> {
        if let Some(&stream) = self.contexts.get(context)?.default_streams.get(&thread) {
            return Ok(stream);
        }
        let stream = self.create_stream(context, role, 0);
        let streams = &mut self.contexts.get_mut(context)?.default_streams;
        streams.insert(thread, stream);
        Ok(stream)
    }

    pub fn legacy_stream(&mut self, context: Handle) -> Outcome<Target> {
        let handle = self.default_stream(context, 0, Role::Legacy)?;
        self.target(handle)
    }

    /// Finds the stream that a caller means by `handle`.
    pub fn target(&mut self, handle: Handle) -> Outcome<Target> {
        let handle = match handle {
            0 | LEGACY => return self.legacy_stream(self.current()?.context),
            PER_THREAD => {
                self.default_stream(self.current()?.context, thread_id(), Role::PerThread)?
            }
            created => created,
        };
        let slot = self.streams.slot(handle)?;
        Ok(Target {
            handle,
            site: self.site(slot.owner)?,
            lane: slot.value.lane,
            role: slot.value.role,
            partition: slot.value.partition,
            capture: slot.value.capture.as_ref().map(|branch| branch.end.capture),
        })
    }

    /// Like [`State::target`], for the calls that also need some current context.
    pub fn work_target(&mut self, handle: Handle) -> Outcome<Target> {
        self.current()?;
        self.target(handle)
    }

    /// Adds the order that the legacy stream implies, before a use of a stream outside a capture.
    pub fn open(&mut self, stream: Target) -> Outcome {
        let context = self.contexts.get(stream.site.context)?;
        let implied = match (stream.role, context.default_streams.get(&0)) {
            (Role::Legacy, _) => {
                let blocking_work = context.blocking_work.clone();
                let captures = self.captures_in(stream.site.context, true);
                self.spoil(&captures, CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)?;
                blocking_work
            }
            (Role::NonBlocking, _) | (_, None) => return Ok(()),
            (_, Some(&legacy)) => self.queue.lanes[self.streams.get(legacy)?.lane].end.clone(),
        };
        self.queue.follow(stream.lane, &implied);
        Ok(())
    }

    /// Makes a stream's new end known to its context.
    pub fn publish(&mut self, stream: Target) -> Outcome {
        self.streams.get_mut(stream.handle)?.asked = 0;
        let end = &self.queue.lanes[stream.lane].end;
        let context = self.contexts.get_mut(stream.site.context)?;
        context.all_work.join(end);
        if stream.partition.is_none() {
            context.own_work.join(end);
        }
        if stream.role != Role::NonBlocking {
            context.blocking_work.join(end);
        }
        Ok(())
    }

    /// The point that a stream's next work would follow. Asking for it spoils a capture on the stream.
    pub fn end_of(&mut self, stream: Target) -> Outcome<Point> {
        self.forbid_capture(stream)?;
        self.open(stream)?;
        self.queue.follow_host(stream.lane);
        Ok(self.queue.lanes[stream.lane].end.clone())
    }

    pub fn wait_for(&mut self, stream: Target, point: &Point) -> Outcome {
        self.open(stream)?;
        self.queue.follow(stream.lane, point);
        self.publish(stream)
    }
}

impl Call {
    /// Queues an action on a stream, or adds it to the stream's capture.
    pub fn submit(&mut self, stream: Target, action: Action) -> Outcome {
        let name = match &action {
            Action::Launch(launch) => launch.name,
            _ => self.name,
        };
        let work = Work::new(name, stream.site, action);
        if stream.capture.is_some() {
            return self.capture_work(stream, work);
        }
        self.open(stream)?;
        let surroundings = Surroundings {
            start: (work.action.is_dependent()).then(|| self.queue.dependent_start(stream.lane)),
            ..Surroundings::default()
        };
        self.enqueue(stream.lane, stream.handle, work, surroundings);
        self.publish(stream)?;
        let waiting = &self.queue.lanes[stream.lane].operations;
        if waiting.len() > self.settings.queue_depth {
            let oldest = waiting[0].clock.clone();
            self.calls.blocking += 1;
            // Another thread's call must not take these while this one sleeps.
            let possible = self.gaps.possible.take();
            self.run_until(&oldest);
            self.gaps.possible = possible;
        }
        Ok(())
    }

    pub fn synchronize_stream(&mut self, stream: Target) -> Outcome {
        let end = self.end_of(stream)?;
        self.synchronize(&end);
        self.tell_gap(&end.clock)?;
        self.healthy(stream.site.device)
    }
}
