//! What `cuda-safe` calls to record a trace. It is no part of the API.
#![allow(missing_docs)]

mod dot;
mod driver_log;
mod graph;
mod names;
mod program;
mod ranges;
mod session;

pub use dot::label_dot;
pub use driver_log::driver_explanation;
pub use graph::{Note, Step, steps};
pub use names::{Name, Part};
pub use program::trace_program;
pub use ranges::Range;
pub use session::{Session, Watching, add, has_room, is_on, note_untimed, watchers};

use crate::{Cause, Kind};
use std::panic::{Location, RefUnwindSafe};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

pub type Place = &'static Location<'static>;

/// What an operation does.
#[derive(Clone)]
pub enum Activity {
    Kernel(Arc<str>),
    /// A copy or a fill, with its name, its engine and its bytes.
    Bytes(Kind, &'static str, &'static str, u64),
    Replay(Option<Arc<str>>),
    Other(Kind),
}

impl Activity {
    pub fn fill(engine: &'static str, bytes: usize) -> Self {
        Self::Bytes(Kind::Fill, "fill", engine, bytes as u64)
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Kernel(_) => Kind::Kernel,
            Self::Replay(_) => Kind::Replay,
            Self::Bytes(kind, ..) | Self::Other(kind) => *kind,
        }
    }

    /// Returns its name before demangling.
    pub(crate) fn symbol(&self) -> &str {
        match self {
            Self::Kernel(name) | Self::Replay(Some(name)) => name,
            Self::Bytes(_, name, ..) => name,
            Self::Replay(None) => "replay",
            Self::Other(Kind::Loan) => "loan",
            Self::Other(Kind::Callback) => "callback",
            Self::Other(Kind::Loop) => "loop",
            Self::Other(Kind::Branch) => "branch",
            Self::Other(_) => "other node",
        }
    }

    pub(crate) fn name(&self) -> String {
        let (symbol, options) = (self.symbol(), cpp_demangle::DemangleOptions::new());
        let demangled = || {
            let mangled = cpp_demangle::Symbol::new(symbol).ok()?;
            (mangled.demangle_with_options(&options.no_params().no_return_type())).ok()
        };
        let is_mangled = self.kind() == Kind::Kernel && symbol.starts_with("_Z");
        (is_mangled.then(demangled).flatten()).unwrap_or_else(|| symbol.into())
    }
}

/// Reads the times of one context's events.
pub trait Clock: Send + Sync + RefUnwindSafe {
    /// Fills in the times of what has finished. Returns `false` if the context cannot be asked.
    fn read(&self) -> bool;

    /// Times nothing on an idle stream, which shows what the GPU's clock says now.
    fn probe(&self) -> Option<Arc<Times>>;
}

/// A stream, as far as a trace needs it.
pub struct Lane {
    pub id: u64,
    pub name: Name,
    pub clock: Weak<dyn Clock>,
}

pub struct Times {
    /// Just before the driver was given the first event. Nothing starts earlier, which ties the two clocks together.
    pub queued: Instant,
    /// The start and the end in nanoseconds of the context's clock, once they have been read.
    pub on_gpu: OnceLock<Option<[f64; 2]>>,
}

impl Times {
    pub fn now() -> Arc<Self> {
        Arc::new(Self {
            queued: Instant::now(),
            on_gpu: OnceLock::new(),
        })
    }
}

/// An operation, by its stream and its number there.
pub type Point = (Arc<Lane>, u64);

#[derive(Clone)]
pub enum Entry {
    /// Number 0 is for one that had finished before its call returned.
    Operation(Point, Arc<Times>, Activity, Place),
    /// The inside of a replay, with the times of each step.
    Steps(Point, Arc<[Step]>, Vec<Arc<Times>>),
    /// The wait of a stream, and the number up to which it waits on the other.
    Wait(Arc<Lane>, Arc<Times>, Cause, Option<Point>, u64),
    HostWait([Instant; 2], Cause, Option<Point>, Place),
}

impl Entry {
    /// Returns how many operations and waits it stands for.
    fn size(&self) -> usize {
        match self {
            Self::Steps(_, steps, _) => Step::size(steps),
            _ => 1,
        }
    }

    /// Returns its times on the GPU, each with its stream.
    pub(crate) fn times(&self) -> impl Iterator<Item = (&Arc<Lane>, &Arc<Times>)> {
        let (one, many) = match self {
            Self::Operation((lane, _), times, ..) | Self::Wait(lane, times, ..) => {
                (Some((lane, times)), None)
            }
            Self::Steps((replay, _), steps, times) => {
                let lanes = steps.iter().map(move |step| step.lane().unwrap_or(replay));
                (None, Some(lanes.zip(times)))
            }
            Self::HostWait(..) => (None, None),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }
}
