//! What a trace holds.

use crate::show::quoted;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

/// The operations and the waits of a stretch of a program, with their times on the GPU.
///
/// It prints as a short summary, and [`save`](Self::save) writes it for Perfetto or as a picture. All times count from the
/// beginning of the trace.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub(crate) operations: Vec<Operation>,
    pub(crate) waits: Vec<Wait>,
    pub(crate) limit: usize,
    pub(crate) dropped: usize,
    pub(crate) untimed: usize,
}

impl Trace {
    /// Returns the operations, in the order in which they were queued.
    pub fn operations(&self) -> &[Operation] {
        &self.operations
    }

    /// Returns the waits of streams and of threads, and the edges of replayed graphs.
    pub fn waits(&self) -> &[Wait] {
        &self.waits
    }

    /// Returns how many operations and waits are missing because the trace was full.
    pub fn dropped(&self) -> usize {
        self.dropped
    }

    /// Returns how many are missing because the driver gave no time for them, as after a fault.
    pub fn untimed(&self) -> usize {
        self.untimed
    }
}

/// One launch, copy or other piece of work on a stream.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Operation {
    /// What it is.
    pub kind: Kind,
    /// The name of the kernel or the graph, or else what it does, such as `copy to the host`.
    pub name: Arc<str>,
    /// What moved the bytes of a copy or a fill: the name of an `Engine`, or `Batch`.
    pub engine: Option<&'static str>,
    /// How many bytes a copy or a fill wrote.
    pub bytes: Option<u64>,
    /// Its stream. Inside a graph, that is the stream on which it was captured.
    pub stream: StreamName,
    /// The thread that queued it.
    pub thread: Arc<str>,
    /// Where in the source it was queued or captured. That is unknown for another library's node in a graph, and for a
    /// method that was passed by its name.
    pub place: Option<&'static Location<'static>>,
    /// Inside a graph, the index of its replay among [`Trace::operations`].
    pub replay: Option<usize>,
    /// When its waits were over, and it could start.
    pub start: Duration,
    /// When it had finished.
    pub end: Duration,
}

impl Operation {
    /// Returns its own time, without its waits.
    pub fn duration(&self) -> Duration {
        self.end - self.start
    }
}

/// What an [`Operation`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Kind {
    /// A launch.
    Kernel,
    /// A copy, or a batch of them.
    Copy,
    /// A fill, or the zeros of a new buffer.
    Fill,
    /// All that another library queued during a loan.
    Loan,
    /// A host callback.
    Callback,
    /// A whole replay of a graph.
    Replay,
    /// A loop in a graph, with all its rounds.
    Loop,
    /// A branch in a graph.
    Branch,
    /// A node of a graph that is none of these, such as another library's, or an event of `Stream::time`.
    Other,
}

/// A stream. It prints as its name, or else its number.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub struct StreamName {
    /// Its context. A trace counts them from 0, as they appear.
    pub context: usize,
    /// What `Stream::id` returns.
    pub id: u64,
    /// What was given to `Stream::set_name`.
    pub name: Option<Arc<str>>,
}

impl fmt::Display for StreamName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => f.write_str(&quoted(name)),
            None => write!(f, "stream {}", self.id),
        }
    }
}

/// A time in which a stream or a thread stood still. [`Trace::explain`] puts it into words.
///
/// The indices are those of [`Trace::operations`], and are missing for work that is not in the trace.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Wait {
    /// Who waited.
    pub waiter: Waiter,
    /// Why.
    pub cause: Cause,
    /// The stream that it waited for, if that is one and known.
    pub on: Option<StreamName>,
    /// The operation that it had to wait for.
    pub awaited: Option<usize>,
    /// A later one on the same stream that it waited for too, because no event lay between the two.
    pub until: Option<usize>,
    /// The operation that was held up.
    pub delayed: Option<usize>,
    /// Where in the source the call was made that waited.
    pub place: Option<&'static Location<'static>>,
    /// When the waiter had nothing else left to wait for.
    pub start: Duration,
    /// When it could go on.
    pub end: Duration,
}

impl Wait {
    /// Returns how long it took.
    pub fn duration(&self) -> Duration {
        self.end - self.start
    }
}

/// Who waited.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Waiter {
    /// A stream, on the GPU.
    Stream(StreamName),
    /// A thread of the host, by its name or its number.
    Thread(Arc<str>),
}

/// The reason for a [`Wait`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// Both touch the same bytes, and at least one writes.
    Conflict {
        /// What the awaited operation did.
        earlier: Access,
        /// What the waiter was about to do.
        later: Access,
    },
    /// The program has asked to wait for an event.
    Event,
    /// The replays of one graph take turns.
    EarlierReplay,
    /// An edge of a graph between two operations that share no memory, as far as is known.
    Edge,
    /// The host waited for a whole stream or context, in `synchronize` or in a call that blocks.
    Synchronize,
}

/// A read or a write of a part of a buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Access {
    /// Whether it is a write.
    pub writes: bool,
    /// The part, in words: in elements if the buffer has a name, and else in bytes.
    pub part: Arc<str>,
    /// Its size, unless it stands for all of the buffer.
    pub bytes: Option<u64>,
}
