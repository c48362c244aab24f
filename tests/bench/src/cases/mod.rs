//! The cases, and their targets.

mod add;
mod awaiting;
mod batch;
mod calls;
mod columns;
mod dataflow;
mod fields;
mod first_use;
mod framework;
mod gemm;
mod graphs;
mod grow;
mod halo;
mod host_views;
mod indexing;
mod layouts;
mod looking;
mod loops;
mod pageable;
mod pipeline;
mod serve;
mod strided;
mod sweep;
mod tensors;
mod torch_op;

pub use first_use::time_one as time_first_use;

use std::fmt;

use anyhow::{Error, Result};
use serde_json::Value;

use crate::contest::Times;
use crate::rig::Rig;
use Goal::{Faster, Share, Under, Within};
use dataflow::{decoder, programs, rounds};

/// What is asked of our time, against another contender's.
#[derive(Clone, Copy)]
pub enum Goal {
    /// Theirs is at least this many times ours.
    Faster(f64),
    /// Ours is at most this many times theirs.
    Within(f64),
    /// Our speed is at least this share of theirs.
    Share(f64),
    /// Ours is at most so many milliseconds.
    Under(f64),
}

impl Goal {
    /// Returns the figure that counts, and whether it meets the goal.
    pub fn judge(self, ours: f64, theirs: f64) -> (String, bool) {
        let (speed, time) = (theirs / ours, ours / theirs);
        match self {
            Faster(least) => (format!("{speed:.2}× faster"), speed >= least),
            Within(most) => (format!("{time:.3}× the time"), time <= most),
            Share(least) => (format!("{speed:.3} of the speed"), speed >= least),
            Under(most) => (String::new(), ours <= most * 1e6),
        }
    }
}

/// Whom a row is judged against, and how.
pub type Targets = &'static [(&'static str, Goal)];

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Faster(least) => write!(f, "{least}× faster"),
            Within(most) => write!(f, "at most {most:.2}× the time"),
            Share(least) => write!(f, "at least {least:.2} of the speed"),
            Under(most) => write!(f, "at most {most} ms"),
        }
    }
}

/// What a case found.
#[derive(Default)]
pub struct Outcome {
    /// Its figures.
    pub times: Times,
    /// Further rows of the table: what each adds to the case's name, its figures and its targets.
    pub more: Vec<(&'static str, Times, Targets)>,
    /// Every point of a case that has many, and their key in the JSON.
    pub points: Option<(&'static str, Vec<Value>)>,
    /// Why the figures are incomplete.
    pub failure: Option<Error>,
}

impl From<Times> for Outcome {
    fn from(times: Times) -> Self {
        Self {
            times,
            ..Self::default()
        }
    }
}

/// One benchmark.
pub struct Case {
    /// Its key in the JSON.
    pub name: &'static str,
    /// Measures it, given its name.
    pub run: fn(&Rig, &str) -> Result<Outcome>,
    /// Whom it is judged against, and how.
    pub targets: Targets,
}

/// The cases that take so long that they run only when they are named, or with `--all`.
pub const ON_REQUEST: [&str; 1] = ["layouts_compiled"];

/// Every case, in the order in which they run.
#[rustfmt::skip]
pub const CASES: &[Case] = &[
    Case { name: "launch",             run: calls::launch,          targets: &[("driver", Within(1.06))] },
    Case { name: "launch_by_name",     run: calls::launch_by_name,  targets: &[("driver", Within(1.12))] },
    Case { name: "launch_traced",      run: calls::launch_traced,   targets: &[("driver", Within(2.2))] },
    Case { name: "launch_chain",       run: loops::chain,           targets: &[("driver", Within(1.08))] },
    Case { name: "launch_typed",       run: loops::typed,           targets: &[("driver", Within(1.08))] },
    Case { name: "launch_arena",       run: loops::arena,           targets: &[("driver", Within(1.08))] },
    Case { name: "launch_temporaries", run: loops::temporaries,     targets: &[("driver", Within(1.12))] },
    Case { name: "launch_tensors",     run: framework::run,         targets: &[("driver", Within(1.18)), ("cudarc", Faster(1.0))] },
    Case { name: "launch_threads",     run: loops::threads,         targets: &[("driver", Within(1.25))] },
    Case { name: "checked_indexing",   run: indexing::run,          targets: &[("unchecked", Within(1.03))] },
    Case { name: "replay",             run: graphs::replay,         targets: &[("driver", Within(1.5))] },
    Case { name: "graph_forward",      run: graphs::forward,        targets: &[("driver", Within(1.03))] },
    Case { name: "graph_update",       run: graphs::update,         targets: &[("driver_nodes", Within(1.0))] },
    Case { name: "graph_decoder_small", run: decoder::small,          targets: &[("driver", Within(0.83))] },
    Case { name: "graph_decoder",      run: decoder::large,          targets: &[("driver", Within(0.88))] },
    Case { name: "graph_pieces",       run: programs::pieces,        targets: &[("driver", Within(0.50))] },
    Case { name: "graph_chains",       run: programs::chains,        targets: &[("driver", Within(0.45))] },
    Case { name: "graph_worst",        run: programs::worst,         targets: &[("driver", Within(1.03))] },
    Case { name: "graph_loop",         run: rounds::run,            targets: &[("driver", Within(0.72))] },
    Case { name: "small_copy",         run: calls::small_copy,      targets: &[("driver", Within(1.06))] },
    Case { name: "torch_op",           run: torch_op::run,          targets: &[("driver", Within(1.5))] },
    Case { name: "gemm",               run: gemm::run,              targets: &[("driver", Within(1.08))] },
    Case { name: "alloc_cycle",        run: calls::alloc_cycle,     targets: &[("cudarc", Faster(30.0))] },
    Case { name: "grow",               run: grow::run,              targets: &[("copying", Faster(3.0))] },
    Case { name: "pack_x",             run: strided::pack_x,        targets: &[("driver", Faster(3.0)), ("torch", Within(1.02))] },
    Case { name: "unpack_x",           run: strided::unpack_x,      targets: &[("driver", Faster(2.5)), ("torch", Within(1.02))] },
    Case { name: "pack_x_pinned",      run: strided::pack_x_pinned, targets: &[("driver", Faster(6.0))] },
    Case { name: "interior",           run: strided::interior,      targets: &[("flat", Share(0.93)), ("torch", Within(1.02))] },
    Case { name: "transpose",          run: strided::transpose,     targets: &[("torch", Within(1.0))] },
    Case { name: "layouts",            run: layouts::run,           targets: &[("flat", Share(0.72))] },
    Case { name: "layouts_compiled",   run: layouts::compiled,      targets: &[("compiled", Within(1.10))] },
    Case { name: "high_rank",          run: layouts::high_rank,     targets: &[("flat", Within(3.0))] },
    Case { name: "first_use",          run: first_use::run,         targets: &[("ours", Under(150.0))] },
    Case { name: "first_function",     run: looking::run,           targets: &[("driver", Within(0.1))] },
    Case { name: "batch_strided",      run: columns::run,           targets: &[("driver", Within(1.0)), ("tenths", Within(1.5))] },
    Case { name: "batch",              run: batch::run,             targets: &[("driver", Faster(100.0))] },
    Case { name: "upload",             run: pageable::upload,       targets: &[("driver", Faster(4.0))] },
    Case { name: "download",           run: pageable::download,     targets: &[("driver", Faster(3.0))] },
    Case { name: "upload_tensors",     run: tensors::run,           targets: &[("driver", Faster(3.5))] },
    Case { name: "download_vec",       run: pageable::download_vec, targets: &[("driver", Within(1.10))] },
    Case { name: "host_views",         run: host_views::run,        targets: &[("packed", Within(1.15))] },
    Case { name: "halo",               run: halo::run,              targets: &[("driver", Within(1.05))] },
    Case { name: "fields",             run: fields::run,            targets: &[("driver", Within(1.15))] },
    Case { name: "fields_graph",       run: fields::graph,           targets: &[("driver", Within(1.00))] },
    Case { name: "serve_small",        run: serve::small,           targets: &[("driver", Within(1.05))] },
    Case { name: "serve_large",        run: serve::large,           targets: &[("driver", Within(1.05))] },
    Case { name: "await",              run: awaiting::run,          targets: &[("driver", Within(1.10))] },
    Case { name: "pipeline",           run: pipeline::run,          targets: &[("driver", Within(1.03))] },
    Case { name: "sweep_worst",        run: sweep::run,             targets: &[("driver", Within(1.10))] },
    // Last: once a thousand streams have existed, the driver's pools stay slower for everyone.
    Case { name: "launch_idle",        run: loops::idle,            targets: &[("driver", Within(1.08))] },
];
