//! Graphs that are written on one stream, against the chain that the driver makes of the same calls.

pub mod decoder;
mod program;
pub mod programs;
pub mod rounds;

use anyhow::{Result, ensure};
use cuda_safe::{Function, Graph, LaunchConfig, Stream};

use crate::contest::{Contest, Rounds, Times, settled};
use crate::dataflow::Kernels;
use crate::rig::Rig;

/// A `cuda_safe::Span`, as the driver takes it: its address and its length.
type RawSpan = [u64; 2];

/// The kernels, and the stream of both sides.
pub struct Bench {
    /// Where both graphs are captured and replayed.
    pub stream: Stream,
    /// Those of `dataflow.cu`.
    pub kernels: Kernels,
}

impl Bench {
    /// Loads the kernels.
    pub fn new(rig: &Rig) -> Result<Self> {
        Ok(Self {
            stream: rig.context.new_stream()?,
            // SAFETY: the kernels index only their spans and views, and `relax` compares its shapes first.
            kernels: unsafe { Kernels::load(&rig.context) }?,
        })
    }

    /// Returns a kernel for the driver's side.
    fn function(&self, name: &str) -> Result<Function> {
        // SAFETY: the module has no variable.
        Ok(unsafe { self.kernels.module() }.function(name)?)
    }

    /// Replays our graph to its end.
    fn run(&self, graph: &Graph) -> Result<()> {
        self.stream.replay(graph)?;
        Ok(self.stream.synchronize()?)
    }
}

/// Times two ways to do the same work. First each must give the same `result` after a `reset`.
fn race<R: PartialEq>(
    ours: impl Fn() -> Result<()>,
    theirs: impl Fn() -> Result<()>,
    rounds: Rounds,
    reset: impl Fn() -> Result<()>,
    result: impl Fn() -> Result<R>,
) -> Result<Times> {
    reset()?;
    let before = result()?;
    theirs()?;
    let expected = result()?;
    ensure!(expected != before, "nothing was computed");
    reset()?;
    ours()?;
    ensure!(result()? == expected, "the contenders' results differ");

    let mut nothing = ();
    let mut contest = Contest::new(&mut nothing);
    contest.add("ours", |()| settled(&ours));
    contest.add("driver", |()| settled(&theirs));
    contest.run(rounds)
}

/// Returns the launch of at least so many threads, which both sides use.
fn threads(count: usize) -> LaunchConfig {
    LaunchConfig::new(count.div_ceil(256), 256)
}
