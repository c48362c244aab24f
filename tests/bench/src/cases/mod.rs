//! The cases, and their targets.

mod add;
mod awaiting;
mod batch;
mod calls;
mod fields;
mod graphs;
mod halo;
mod loops;
mod pageable;
mod pipeline;
mod serve;
mod strided;
mod sweep;

use std::fmt;

use anyhow::{Error, Result};
use serde_json::Value;

use crate::contest::Times;
use crate::rig::Rig;
use Goal::{Faster, Within};

/// What is asked of our time, against another contender's.
#[derive(Clone, Copy)]
pub enum Goal {
    /// Theirs is at least this many times ours.
    Faster(f64),
    /// Ours is at most this many times theirs.
    Within(f64),
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Faster(least) => write!(f, "{least}× faster"),
            Within(most) => write!(f, "at most {most:.2}× the time"),
        }
    }
}

/// What a case found.
#[derive(Default)]
pub struct Outcome {
    /// Its figures.
    pub times: Times,
    /// Every point, if it is the sweep.
    pub sweep: Vec<Value>,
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
    pub targets: &'static [(&'static str, Goal)],
}

/// Every case, in the order in which they run.
#[rustfmt::skip]
pub const CASES: &[Case] = &[
    Case { name: "launch",             run: calls::launch,          targets: &[("driver", Within(1.06))] },
    Case { name: "launch_chain",       run: loops::chain,           targets: &[("driver", Within(1.08))] },
    Case { name: "launch_arena",       run: loops::arena,           targets: &[("driver", Within(1.08))] },
    Case { name: "launch_temporaries", run: loops::temporaries,     targets: &[("driver", Within(1.12))] },
    Case { name: "launch_threads",     run: loops::threads,         targets: &[("driver", Within(1.25))] },
    Case { name: "replay",             run: graphs::replay,         targets: &[("driver", Within(1.5))] },
    Case { name: "graph_forward",      run: graphs::forward,        targets: &[("driver", Within(1.03))] },
    Case { name: "graph_update",       run: graphs::update,         targets: &[("driver", Within(1.3))] },
    Case { name: "small_copy",         run: calls::small_copy,      targets: &[("driver", Within(1.06))] },
    Case { name: "alloc_cycle",        run: calls::alloc_cycle,     targets: &[("cudarc", Faster(30.0))] },
    Case { name: "pack_x",             run: strided::pack_x,        targets: &[("driver", Faster(12.0)), ("torch", Within(1.02))] },
    Case { name: "unpack_x",           run: strided::unpack_x,      targets: &[("driver", Faster(7.0)), ("torch", Within(1.02))] },
    Case { name: "pack_x_pinned",      run: strided::pack_x_pinned, targets: &[("driver", Faster(6.0))] },
    Case { name: "interior",           run: strided::interior,      targets: &[("driver", Faster(2.3)), ("torch", Within(1.02))] },
    Case { name: "transpose",          run: strided::transpose,     targets: &[("torch", Within(1.0))] },
    Case { name: "batch",              run: batch::run,             targets: &[("driver", Faster(100.0))] },
    Case { name: "upload",             run: pageable::upload,       targets: &[("driver", Faster(4.0))] },
    Case { name: "download",           run: pageable::download,     targets: &[("driver", Faster(3.0))] },
    Case { name: "halo",               run: halo::run,              targets: &[("driver", Within(1.05))] },
    Case { name: "fields",             run: fields::run,            targets: &[("driver", Within(1.15))] },
    Case { name: "serve_small",        run: serve::small,           targets: &[("driver", Within(1.05))] },
    Case { name: "serve_large",        run: serve::large,           targets: &[("driver", Within(1.05))] },
    Case { name: "await",              run: awaiting::run,          targets: &[("driver", Within(1.10))] },
    Case { name: "pipeline",           run: pipeline::run,          targets: &[("driver", Within(1.03))] },
    Case { name: "sweep_worst",        run: sweep::run,             targets: &[("driver", Within(1.10))] },
    // Last: once a thousand streams have existed, the driver's pools stay slower for everyone.
    Case { name: "launch_idle",        run: loops::idle,            targets: &[("driver", Within(1.08))] },
];
