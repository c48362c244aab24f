//! A capture in progress: taking streams in, and giving them back whatever happens.

mod bodies;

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
use cuda_sys::{CUctx_st, CUgraph, CUgraph_st, CUstreamCaptureMode, CUstreamCaptureStatus};
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

/// One of its streams. It does not keep the stream alive, whose end aborts the capture instead.
struct Member {
    context: Context,
    real: Arc<Timeline>,
    recorded: Arc<Timeline>,
    state: Arc<CaptureState>,
    /// The driver's context of the stream, which in a partition is the partition's.
    site: Handle<CUctx_st>,
    priority: i32,
    _counted: CaptureGuard,
}

#[derive(Default)]
struct Streams {
    /// The first is where it began. There are none once it has ended.
    members: Vec<Member>,
    /// The member on which the driver's capture was begun, while that is open.
    origin: Option<usize>,
    /// The whole graph, while it is ours and not the driver's: in a body, and on the way there and back.
    outermost: Option<Handle<CUgraph_st>>,
}

pub(super) struct Session {
    pub(super) recording: Arc<Recording>,
    /// Another library has begun the capture, and will end it.
    pub(super) is_joined: bool,
    streams: Mutex<Streams>,
}

/// We refuse what a capture cannot hold, and the stricter modes would also fail harmless drops.
const RELAXED: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;

const ABORTED: &str =
    "the capture has been aborted, by Stream::abort_capture or by the drop of one of its streams";

impl Member {
    fn queue(&self, recording: &Arc<Recording>) -> Result<Queue<'_>> {
        let call = Some(CapturedCall::by_owner(recording));
        // SAFETY: the stream's drop waits for the lock on the members.
        unsafe {
            Queue::new(
                &self.context,
                &self.recorded,
                call,
                false,
                std::panic::Location::caller(),
            )
        }
    }

    /// Makes it wait for all that `other` has recorded.
    fn follow(&self, other: &Self, recording: &Arc<Recording>) -> Result<()> {
        self.queue(recording)?.follow(&other.queue(recording)?)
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

impl Streams {
    fn origin(&self) -> Result<usize> {
        self.origin.ok_or(Error::Capture(ABORTED))
    }

    /// A body has one context.
    fn can_take_part(&self, member: &Member) -> bool {
        let origin = self.origin.filter(|_| self.outermost.is_some());
        origin.is_none_or(|origin| self.members[origin].site.0 == member.site.0)
    }

    fn taking_part(&self) -> impl Iterator<Item = &Member> {
        (self.members.iter()).filter(|member| self.can_take_part(member))
    }

    /// Makes one member wait for the others.
    fn join(&self, at: usize, recording: &Arc<Recording>) -> Result<()> {
        let last = &self.members[at];
        (self
            .taking_part()
            .filter(|other| !std::ptr::eq(*other, last)))
        .try_for_each(|other| last.follow(other, recording))
    }

    /// Ends the driver's capture, and returns the graph or the body that it has filled.
    fn end_capture(&mut self) -> Result<CUgraph> {
        let (origin, mut is_open) = (&self.members[self.origin()?], true);
        let mut ended = origin.end_capture(&mut is_open);
        if is_open {
            ended = origin.end_capture(&mut is_open);
        }
        self.origin.take_if(|_| !is_open);
        // The driver has destroyed the body, and would crash when it destroys the graph around that.
        if ended.is_err() && !is_open && self.outermost.take().is_some() {
            report!(
                Warn,
                "a capture has failed inside a loop or a branch, so its graph is leaked"
            );
        }
        ended
    }

    fn position(&self, stream: &Stream) -> Option<usize> {
        (self.members.iter()).position(|member| Arc::ptr_eq(&member.real, stream.timeline()))
    }

    fn check_no_loans(&self) -> Result<()> {
        match self.members.iter().any(|it| it.recorded.has_loans()) {
            true => Err(Error::Capture(
                "a loan must be dropped before its capture ends, and before a loop or a branch begins or ends",
            )),
            false => Ok(()),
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
            streams: Mutex::default(),
        });
        let member = this.take(origin)?;
        if !is_joined
            // SAFETY: the stream is alive, and its phase keeps other threads and handles away.
            && let Err(error) = unsafe { call!(cuStreamBeginCapture_v2(member.real.raw(), RELAXED)) }
        {
            member.give_back(false, false);
            return Err(error);
        }
        member.state.publish();
        *lock(&this.streams) = Streams {
            members: vec![member],
            origin: Some(0),
            outermost: None,
        };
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
        let (mut site, mut priority) = (Handle(std::ptr::null_mut()), 0);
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
            // SAFETY: the stream is alive, and its context current.
            site = Handle(unsafe { fetch!(|out| cuStreamGetCtx(queue.raw(), out)) }?);
            priority = stream.priority()?;
            queue.begin()?.suspend(Phase::Captured)?;
        }
        let member = Member {
            context: stream.context().clone(),
            real: stream.timeline().clone(),
            recorded: stream.recorded().clone(),
            state: stream.capture_state().clone(),
            site,
            priority,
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
        let streams = &mut *lock(&self.streams);
        let origin = &streams.members[streams.origin()?];
        if streams.position(stream).is_some() {
            return Ok(());
        }
        let member = ignoring_captures(|| self.take(stream))?;
        self.recording.use_trackers();
        let forked = match streams.can_take_part(&member) {
            true => member.follow(origin, &self.recording),
            false => Phase::Excluded.check(),
        };
        if let Err(error) = forked {
            member.give_back(self.is_joined, false);
            return Err(error);
        }
        member.state.publish();
        streams.members.push(member);
        Ok(())
    }

    pub(super) fn check_no_loans(&self) -> Result<()> {
        lock(&self.streams).check_no_loans()
    }

    /// Waits for the calls of other threads, which would otherwise be recorded in part, or behind the last join.
    fn lock_to_end(&self) -> Result<MutexGuard<'_, Streams>> {
        self.recording.dismiss_guests();
        lock_unless_forked(&self.streams).ok_or(Error::Forked)
    }

    /// Ends the capture, also if that fails.
    pub(super) fn end(&self) -> Result<Template> {
        crate::driver::scope::check_may_call()?;
        let _deferring = Deferring::begin();
        let mut streams = self.lock_to_end()?;
        let contexts = self.join_streams(&streams);
        let has_priorities =
            (streams.members.windows(2)).any(|two| two[0].priority != two[1].priority);
        let (raw, outputs) = self.stop(&mut streams);
        drop(streams);
        let template = match (raw, contexts) {
            (Ok(Some((_, raw))), Ok(contexts)) => Template::new(
                Handle(raw),
                contexts,
                has_priorities,
                self.recording.take_notes(),
            ),
            (raw, contexts) => {
                let failure = contexts.and(raw.map(discard));
                return Err(failure.err().unwrap_or(Error::Capture(ABORTED)));
            }
        };
        outputs.map(|()| template)
    }

    /// Makes the first stream wait for the others. Returns every context that the nodes can name, with the
    /// first stream's first.
    fn join_streams(&self, streams: &Streams) -> Result<Vec<Context>> {
        let origin = streams.origin()?;
        self.recording.check_open()?;
        streams.join(origin, &self.recording)?;
        streams.check_no_loans()?;
        if self.recording.is_in_body() {
            return Err(Error::Capture(
                "a capture cannot end inside one of its loops or branches",
            ));
        }
        let mut contexts = Vec::new();
        for Member { context, .. } in &streams.members {
            contexts.extend((!contexts.contains(context)).then(|| context.clone()));
        }
        self.recording.add_contexts(&mut contexts);
        contexts
            .iter()
            .try_for_each(Context::check)
            .map(|()| contexts)
    }

    /// Gives the streams back. Returns the driver's graph, and the outcome of `release_outputs`.
    fn stop(&self, streams: &mut Streams) -> (Result<Option<(Context, CUgraph)>>, Result<()>) {
        streams.join_body(&self.recording);
        self.recording.end();
        (streams.members.iter()).for_each(|member| member.recorded.end_recording(Phase::Ended));
        streams.origin.take_if(|_| self.is_joined);
        let ended = streams.origin.map(|_| streams.end_capture()).transpose();
        let Streams {
            members,
            origin,
            outermost,
        } = std::mem::take(streams);
        let context = members.first().map(|first| first.context.clone());
        (members.into_iter()).for_each(|member| member.give_back(self.is_joined, origin.is_some()));
        while self.recording.end_body().is_some() {}
        let whole = |ended: Option<_>| context.zip(outermost.map(|it| it.0).or(ended));
        (ended.map(whole), self.release_outputs())
    }

    /// Makes ordinary, zeroed buffers of those that outlive the capture.
    fn release_outputs(&self) -> Result<()> {
        let outputs = self.recording.take_outputs();
        // This changes mappings that several of them may lie in, so it comes before any is used.
        let pages = outputs.iter().map(|output| Mapped::around(output));
        let pages = pages.collect::<Result<Vec<_>>>()?;
        // A spare stream's return is put off here, so each output would otherwise get a new one.
        let mut spares = FxHashMap::<_, Stream>::default();
        let release = |(output, pages): (&Arc<Resource>, _)| {
            let mut work = |segment: &_| {
                let stream = match spares.entry(output.context.as_raw()) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(place) => place.insert(output.context.spare_stream()?),
                };
                set_to_zero(&stream.enter()?, segment, output.base, output.bytes)
            };
            let zero = |segment: &_| retry_once(|| ignoring_captures(|| work(segment)));
            output.leave_capture(pages, zero)
        };
        (outputs.iter().zip(pages).map(release)).fold(Ok(()), Result::and)
    }

    /// Ends it with no graph, and returns the outcome of `release_outputs`.
    pub(super) fn leave(&self) -> Result<()> {
        let _deferring = Deferring::begin();
        let mut streams = self.lock_to_end()?;
        let (raw, outputs) = self.stop(&mut streams);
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
