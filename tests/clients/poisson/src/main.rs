//! Solves Poisson's equation in a box by conjugate gradients, on two subdomains, and checks the answer against the CPU.
//!
//! The solver is sequential code on one stream. Its graph runs the two subdomains side by side, and tests for convergence
//! on the device. The host only writes checkpoints, while the GPU goes on.

#![deny(unsafe_code)]

mod cg {
    include!("generated/cg.rs");
}
mod cpu;
mod field;
mod problem;
mod solver;
mod state;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use clap::Parser;
use cuda_safe::{Context, Device};

use problem::Problem;
use state::State;

/// Solves Poisson's equation in a box, and checks the answer against the CPU.
#[derive(Parser)]
struct Args {
    /// Uses a grid that suits the simulator.
    #[arg(long)]
    small: bool,
    /// Keeps the checkpoints in this folder [default: a temporary one].
    #[arg(long, value_name = "DIR")]
    checkpoints: Option<PathBuf>,
    /// Starts from this checkpoint.
    #[arg(long, value_name = "FILE")]
    resume: Option<PathBuf>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let problem = Problem::new(args.small);
    let start = match &args.resume {
        Some(file) => State::load(file, problem.shape)?,
        None => problem.start(),
    };
    let temporary = tempfile::tempdir()?;
    let folder = args.checkpoints.as_deref().unwrap_or(temporary.path());
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let context = Device::get(0)?.primary_context()?;

    let (answer, checkpoints) = run(&context, &problem, &start, folder)?;
    cpu::check(&problem, &answer)?;
    println!("The CPU gets the same answer.");

    let halfway = State::load(&checkpoints[(checkpoints.len() - 1) / 2], problem.shape)?;
    let (resumed, _) = run(&context, &problem, &halfway, folder)?;
    ensure!(resumed == answer, "the resumed run has another answer");
    println!("So does a run that resumes from a checkpoint, in every digit.");
    Ok(())
}

/// Solves the problem from `start` on, and returns the last state and the file of each checkpoint.
fn run(
    context: &Context,
    problem: &Problem,
    start: &State,
    folder: &Path,
) -> Result<(State, Vec<PathBuf>)> {
    let (shape, began, mut files) = (problem.shape, Instant::now(), Vec::new());
    println!("{shape:?} cells, from iteration {}", start.iterations);
    let answer = solver::solve(context, problem, start, |state| {
        let (iterations, residual) = (state.iterations, state.r_dot_r.sqrt());
        println!("  iteration {iterations:4}: residual {residual:.3e}");
        let file = folder.join(format!("iteration-{iterations:05}.safetensors"));
        state.save(&file, shape).map(|()| files.push(file))
    })?;
    println!("  converged in {:.2?}", began.elapsed());
    Ok((answer, files))
}
