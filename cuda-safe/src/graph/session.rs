//! A capture in progress: taking streams in, and giving them back whatever happens.

use super::Template;
use crate::context::CaptureGuard;
use crate::driver::scope::{Deferring, ignoring_captures, report};
use crate::driver::{Handle, call, fetch, retry_once};
use crate::memory::{Mapped, set_to_zero};
use crate::order::{
    CAPTURED_ELSEWHERE, CapturedCall, Phase, Queue, Recording, Resource, StreamKind, Timeline,
};
use crate::stream::{Abort, CaptureState};
use crate::sync::{Mutex, MutexGuard, lock, lock_unless_forked};
use crate::{Context, Error, Result, Stream};
use cuda_sys::{CUgraph, CUstreamCaptureMode, CUstreamCaptureStatus};
use std::sync::Arc;

/// One of its streams. It does not keep the stream alive, whose end aborts the capture instead.
struct Member {
    context: Context,
    real: Arc<Timeline>,
    recorded: Arc<Timeline>,
    state: Arc<CaptureState>,
    _counted: CaptureGuard,
}

pub(super) struct Session {
    pub(super) recording: Arc<Recording>,
    /// Another library has begun the capture, and will end it.
    is_joined: bool,
    /// The first is where it began. There are none once it has ended.
    members: Mutex<Vec<Member>>,
}

const ABORTED: &str =
    "the capture has been aborted, by Stream::abort_capture or by the drop of one of its streams";

impl Member {
    fn queue(&self, recording: &Arc<Recording>) -> Result<Queue<'_>> {
        let call = Some(CapturedCall::by_owner(recording));
        // SAFETY: the stream's drop waits for the lock on the members.
        unsafe { Queue::new(&self.context, &self.recorded, call, false) }
    }

    /// Ends the driver's capture on all its streams. `is_open` is cleared if that has happened, as it
    /// has after most failures too.
    fn end_capture(&self, is_open: &mut bool) -> Result<CUgraph> {
        let _current = retry_once(|| self.context.enter())?;
        // SAFETY: the stream is alive, and we began its capture.
        let template = unsafe { fetch!(|out| cuStreamEndCapture(self.real.raw(), out)) };
        // SAFETY: the stream is alive.
        let status = || unsafe { fetch!(|out| cuStreamIsCapturing(self.real.raw(), out)) };
        *is_open = template.is_err()
            && !matches!(
                status(),
                Ok(CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
            );
        template
    }

    fn give_back(&self, is_joined: bool, is_open: bool) {
        if self.recorded.is_exposed() {
            self.real.expose();
        }
        self.state.clear();
        if !is_joined && !is_open {
            self.real.resume();
        }
    }
}

impl Session {
    /// Begins a capture, or if it `is_joined` a part in one.
    pub(super) fn begin(
        origin: &Stream,
        recording: Arc<Recording>,
        is_joined: bool,
    ) -> Result<Arc<Self>> {
        let (_deferring, _current) = (Deferring::begin(), origin.context().enter()?);
        let this = Arc::new(Self {
            recording,
            is_joined,
            members: Mutex::default(),
        });
        let member = this.take(origin)?;
        // We refuse what a capture cannot hold, and the stricter modes would also fail harmless drops.
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        if !is_joined
            // SAFETY: the stream is alive, and its phase keeps other threads and handles away.
            && let Err(error) = unsafe { call!(cuStreamBeginCapture_v2(member.real.raw(), mode)) }
        {
            member.give_back(false, false);
            return Err(error);
        }
        member.state.publish();
        lock(&this.members).push(member);
        this.recording.enter(false);
        Ok(this)
    }

    /// Takes a stream away from everyone else.
    fn take(self: &Arc<Self>, stream: &Stream) -> Result<Member> {
        if stream.recorded().has_loans() {
            return Err(Error::Capture(
                "this stream has an open loan, so it cannot be captured now",
            ));
        }
        if !self.is_joined {
            let queue = stream.enter()?;
            queue.refuse_in_capture("this stream is being captured already")?;
            if matches!(
                stream.timeline().kind(),
                StreamKind::Legacy | StreamKind::PerThread
            ) {
                return Err(Error::Capture(
                    "a default stream cannot be captured; use Context::new_stream",
                ));
            }
            // Another library may be capturing a stream of ours.
            queue.check_may_block()?;
            queue.begin()?.suspend(Phase::Captured)?;
        }
        let member = Member {
            context: stream.context().clone(),
            real: stream.timeline().clone(),
            recorded: stream.recorded().clone(),
            state: stream.capture_state().clone(),
            _counted: stream.context().count_capture(),
        };
        if !member.state.set(self.clone(), self.recording.clone()) {
            if !self.is_joined {
                member.real.resume();
            }
            return Err(Error::Capture(CAPTURED_ELSEWHERE));
        }
        member.recorded.resume();
        Ok(member)
    }

    /// Adds a stream, whose work comes after all that has been recorded so far on the first.
    pub(super) fn add(self: &Arc<Self>, stream: &Stream) -> Result<()> {
        let _deferring = Deferring::begin();
        stream.context().check()?;
        let mut members = lock(&self.members);
        let origin = members.first().ok_or(Error::Capture(ABORTED))?;
        if members
            .iter()
            .any(|member| Arc::ptr_eq(&member.real, stream.timeline()))
        {
            return Ok(());
        }
        let member = ignoring_captures(|| self.take(stream))?;
        self.recording.use_trackers();
        let fork = || {
            member
                .queue(&self.recording)?
                .follow(&origin.queue(&self.recording)?)
        };
        if let Err(error) = fork() {
            member.give_back(self.is_joined, false);
            return Err(error);
        }
        member.state.publish();
        members.push(member);
        Ok(())
    }

    /// Waits for the calls of other threads, which would otherwise be recorded in part, or behind the last join.
    fn lock_to_end(&self) -> Result<MutexGuard<'_, Vec<Member>>> {
        self.recording.dismiss_guests();
        lock_unless_forked(&self.members).ok_or(Error::Forked)
    }

    /// Ends the capture, also if that fails.
    pub(super) fn end(&self) -> Result<Template> {
        crate::driver::scope::check_may_call()?;
        let _deferring = Deferring::begin();
        let mut members = self.lock_to_end()?;
        let contexts = self.join_streams(&members);
        let (raw, outputs) = self.stop(&mut members);
        drop(members);
        let template = match (raw, contexts) {
            (Ok(Some((_, raw))), Ok(contexts)) => Template::new(Handle(raw), contexts),
            (raw, contexts) => {
                let failure = contexts.and(raw.map(discard));
                return Err(failure.err().unwrap_or(Error::Capture(ABORTED)));
            }
        };
        outputs.map(|()| template)
    }

    /// Makes the first stream wait for the others. Returns every context that the nodes can name, with the
    /// first stream's first.
    fn join_streams(&self, members: &[Member]) -> Result<Vec<Context>> {
        let (origin, others) = members.split_first().ok_or(Error::Capture(ABORTED))?;
        if members.iter().any(|member| member.recorded.has_loans()) {
            return Err(Error::Capture(
                "a loan that began in a capture must be dropped before that ends",
            ));
        }
        let mut contexts = vec![origin.context.clone()];
        for other in others {
            origin
                .queue(&self.recording)?
                .follow(&other.queue(&self.recording)?)?;
            contexts.extend((!contexts.contains(&other.context)).then(|| other.context.clone()));
        }
        self.recording.add_contexts(&mut contexts);
        contexts
            .iter()
            .try_for_each(Context::check)
            .map(|()| contexts)
    }

    /// Gives the streams back. Returns the driver's graph, and the outcome of `release_outputs`.
    fn stop(&self, members: &mut Vec<Member>) -> (Result<Option<(Context, CUgraph)>>, Result<()>) {
        self.recording.end();
        members
            .iter()
            .for_each(|member| member.recorded.end_recording());
        let mut is_open = !self.is_joined;
        let ended = members.first().filter(|_| is_open).map(|origin| {
            let first = origin.end_capture(&mut is_open);
            let raw = first.or_else(|error| {
                if is_open {
                    origin.end_capture(&mut is_open)
                } else {
                    Err(error)
                }
            });
            raw.map(|raw| (origin.context.clone(), raw))
        });
        members
            .drain(..)
            .for_each(|member| member.give_back(self.is_joined, is_open));
        (ended.transpose(), self.release_outputs())
    }

    /// Makes ordinary, zeroed buffers of those that outlive the capture.
    fn release_outputs(&self) -> Result<()> {
        let outputs = self.recording.take_outputs();
        // This changes mappings that several of them may lie in, so it comes before any is used.
        let pages = outputs.iter().map(|output| Mapped::around(output));
        let pages = pages.collect::<Result<Vec<_>>>()?;
        let release = |(output, pages): (&Arc<Resource>, _)| {
            let zero = |segment: &_| {
                let work = |stream: &Stream| {
                    set_to_zero(&stream.enter()?, segment, output.base, output.bytes)
                };
                retry_once(|| output.context.outside_capture(work))
            };
            output.leave_capture(pages, zero)
        };
        (outputs.iter().zip(pages).map(release)).fold(Ok(()), Result::and)
    }

    /// Ends it with no graph, and returns the outcome of `release_outputs`.
    pub(super) fn leave(&self) -> Result<()> {
        let _deferring = Deferring::begin();
        let mut members = self.lock_to_end()?;
        let (raw, outputs) = self.stop(&mut members);
        // Streams that were left unjoined fail the driver's call, and are given back all the same.
        discard(raw.unwrap_or(None));
        if !self.is_joined {
            self.recording.clear();
        }
        outputs
    }
}

fn discard(graph: Option<(Context, CUgraph)>) {
    let destroy = |(context, raw): (Context, CUgraph)| {
        let _current = retry_once(|| context.enter())?;
        // SAFETY: the graph is ours, and nothing else has seen it.
        unsafe { call!(cuGraphDestroy(raw)) }
    };
    if let Some(Err(error)) = graph
        .map(destroy)
        .filter(|done| !done.as_ref().is_err_and(Error::is_fatal))
    {
        report!(Warn, "could not release an abandoned capture: {error}");
    }
}

impl Abort for Session {
    fn abort(&self) {
        // After a failure the buffers stay reserved, so each use of one gives an error.
        let _ = self.leave();
    }
}
