//! Loops and branches that the GPU decides.

use super::session::Session;
use crate::copy::{CONDITIONS_SINCE, decide_kernel};
use crate::driver::{call, too_old};
use crate::error::invalid;
use crate::memory::{Reserved, scratch};
use crate::order::{Claim, Hold, OrderFlags, Resource, TrackedClaim};
use crate::sync::this_thread;
use crate::view::{Memory, Operand};
use crate::{Error, Result, Source, Stream};
use cuda_safe_trace::Kind;
use cuda_safe_trace::record::Activity;
use cuda_sys::{CUgraphConditionalHandle, CUgraphConditionalNodeType as NodeType};
use std::any::Any;
use std::sync::Arc;
use std::{fmt, ptr};

/// A loop or a branch that lacks its [`body`](Self::body), from [`Stream::repeat_while`] or [`Stream::run_if`].
///
/// It does not borrow its flag, so the body can write that. Like a graph, it keeps the flag's memory.
#[must_use = "it records nothing until it is given a body"]
pub struct Conditional<'s> {
    stream: &'s Stream,
    flag: Result<Flag>,
    most_rounds: u32,
    node_type: NodeType,
}

struct Flag {
    memory: Arc<Resource>,
    address: u64,
    /// It is not borrowed, so nothing else keeps a growable buffer from shrinking before the body is given.
    _hold: Option<Hold>,
}

impl Stream {
    /// In a capture, repeats a body while `flag` is not zero, at most `most_rounds` times. The host takes no part.
    ///
    /// The flag is one element, which is tested before each round. The body's kernels write it like any other memory.
    ///
    /// ```
    /// # cuda_safe_sim::install();
    /// let stream = cuda_safe::Device::get(0)?.primary_context()?.new_stream()?;
    /// let mut queue = stream.upload(&[1u32, 2, 3, 0, 5])?;
    ///
    /// // Moves the elements forward until the first is zero.
    /// let (graph, ()) = stream.capture(|_| {
    ///     stream.repeat_while(queue.region(..1)?, 100).body(|| {
    ///         let rest = stream.upload(queue.region(1..)?)?;
    ///         stream.copy(queue.region_mut(..4)?, &rest)
    ///     })
    /// })?;
    /// stream.replay(&graph)?;
    /// assert_eq!(stream.download(&queue)?, [0, 5, 5, 5, 5]);
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    #[doc(alias("cuGraphConditionalHandleCreate", "CU_GRAPH_COND_TYPE_WHILE"))]
    pub fn repeat_while(&self, flag: impl Source<u32>, most_rounds: u32) -> Conditional<'_> {
        Conditional {
            stream: self,
            flag: Flag::new(&flag.into_source(), self),
            most_rounds,
            node_type: NodeType::CU_GRAPH_COND_TYPE_WHILE,
        }
    }

    /// In a capture, runs a body only if `flag`, which is one element, is not zero when a replay gets there.
    #[doc(alias = "CU_GRAPH_COND_TYPE_IF")]
    pub fn run_if(&self, flag: impl Source<u32>) -> Conditional<'_> {
        Conditional {
            node_type: NodeType::CU_GRAPH_COND_TYPE_IF,
            ..self.repeat_while(flag, 1)
        }
    }
}

impl Flag {
    fn new(flag: &Operand<'_>, stream: &Stream) -> Result<Self> {
        match (flag.memory, flag.dims.len()) {
            (Memory::Linear(memory), 1) if memory.is_reachable_from(stream.context()) => {
                let end = flag.address + size_of::<u32>() as u64;
                Ok(Self {
                    memory: memory.clone(),
                    address: flag.address,
                    _hold: memory.kind().map(|it: &Reserved| it.holds.up_to(end)),
                })
            }
            (_, 1) => Err(invalid!(
                "the flag of a loop or a branch must be in device or pinned memory that the stream's kernels can reach"
            )),
            (_, len) => Err(invalid!(
                "the flag of a loop or a branch is one element, not {len}; pass a region"
            )),
        }
    }

    fn claim(&self) -> Claim<'_> {
        Claim::reading(&self.memory, self.address, size_of::<u32>())
    }
}

/// Ends a capture's recording unless it is forgotten, since the graph would have a part of a body.
struct Unfinished<'a>(&'a Session);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.0.fail();
    }
}

impl Conditional<'_> {
    /// Records what `record` queues on the capture's streams as the body, and returns what it has returned.
    ///
    /// The closure runs once, now. So what it does on the host, such as swapping two buffers, is not repeated. The body
    /// comes after all that has been captured so far, and before all that follows. It may have loops and branches of its
    /// own, and allocate buffers, which it must drop. Other threads have no part in it, unless it
    /// [allows](crate::Capture::allow_other_threads) them again.
    ///
    /// # Errors
    /// [`Error::Unsupported`] before CUDA 12.4, [`Error::InvalidArgument`] for a bad flag, and [`Error::Capture`] outside
    /// a capture of this thread or with an open loan. The capture goes on after those.
    ///
    /// The closure's, and [`Error::Capture`] if a buffer or a loan outlives it. The capture then takes no more work, and
    /// gives no graph.
    #[track_caller]
    pub fn body<R, E: From<Error>>(self, record: impl FnOnce() -> Result<R, E>) -> Result<R, E> {
        let (stream, flag) = (self.stream, self.flag?);
        let (session, rounds) = prepare(stream, &flag)?;
        let steer = |handle, is_first| {
            let values = [self.most_rounds, u32::from(is_first)];
            decide(stream, handle, &flag, &rounds, values)
        };
        let had_guests = session.recording.dismiss_guests();
        let unfinished = Unfinished(&session);
        let body = session.begin_body(stream, self.node_type, |handle| steer(handle, true))?;
        let result = record()?;
        let has_guests = session.recording.dismiss_guests();
        let is_loop = self.node_type == NodeType::CU_GRAPH_COND_TYPE_WHILE;
        session.end_body(body, |handle| match is_loop {
            true => steer(handle, false),
            false => Ok(()),
        })?;
        let kind = if is_loop { Kind::Loop } else { Kind::Branch };
        let (queue, read) = (
            stream.enter()?,
            Claim::reading(&flag.memory, flag.address, size_of::<u32>()),
        );
        (session.recording).note_operation(
            queue.timeline(),
            Activity::Other(kind),
            queue.place,
            [&read].into_iter(),
        )?;
        std::mem::forget(unfinished);
        if had_guests || has_guests {
            session.recording.allow_guests();
        }
        Ok(result)
    }
}

/// Does all that leaves the capture as it is if it fails. Returns the capture, and memory for counting the rounds.
fn prepare(stream: &Stream, flag: &Flag) -> Result<(Arc<Session>, Arc<Resource>)> {
    let queue = stream.enter()?;
    if crate::driver_version()? < CONDITIONS_SINCE {
        return Err(too_old(
            "a loop or a branch in a graph",
            CONDITIONS_SINCE,
            "replay the body as a graph of its own, and look at the flag in between",
        ));
    }
    let session = (stream.capture_state().capture())
        .filter(|(_, owner)| *owner == this_thread())
        .and_then(|(capture, _)| (capture as Arc<dyn Any + Send + Sync>).downcast::<Session>().ok())
        .filter(|session| !session.is_joined)
        .ok_or(Error::Capture(
            "a loop or a branch needs a capture that this thread has begun with Stream::capture or begin_capture",
        ))?;
    session.check_no_loans()?;
    decide_kernel(queue.context())?;
    let claim = flag.claim();
    let claims = &mut [TrackedClaim::new(&claim)];
    queue.order(claims, OrderFlags::default(), &|| None, &mut |_| Ok(()))?;
    Ok((session, scratch(&queue, size_of::<u32>())?))
}

/// Queues the kernel that tells the driver whether the body runs. `values` are its last two arguments.
fn decide(
    stream: &Stream,
    handle: CUgraphConditionalHandle,
    flag: &Flag,
    rounds: &Arc<Resource>,
    mut values: [u32; 2],
) -> Result<()> {
    let queue = stream.enter()?;
    let (kernel, raw) = (decide_kernel(queue.context())?, queue.raw());
    let claims = [
        flag.claim(),
        Claim::writing(rounds, rounds.base, rounds.bytes),
    ];
    let mut words = [
        handle,
        Memory::Linear(&flag.memory).for_kernel(flag.address),
        rounds.base,
    ];
    let ([a, b, c], [d, e]) = (
        words.each_mut().map(ptr::from_mut),
        values.each_mut().map(ptr::from_mut),
    );
    let mut arguments = [a.cast(), b.cast(), c.cast(), d.cast(), e.cast()];
    let (arguments, none) = (arguments.as_mut_ptr(), ptr::null_mut());
    let claims = &mut claims.each_ref().map(TrackedClaim::new);
    // SAFETY: the kernel takes these arguments, and touches only what is claimed.
    queue.order(claims, OrderFlags::default(), &|| None, &mut |_| unsafe {
        call!(cuLaunchKernel(
            kernel, 1, 1, 1, 1, 1, 1, 0, raw, arguments, none
        ))
    })
}

impl fmt::Debug for Conditional<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Conditional")
            .field("most_rounds", &self.most_rounds)
            .finish_non_exhaustive()
    }
}
