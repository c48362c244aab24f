//! What the program's own checks cannot see.

use anyhow::{Context as _, Result};
use cuda_safe::Device;
use cuda_safe_sim::Sim;

use crate::problem::Problem;
use crate::solver::solve;
use crate::state::State;

cuda_safe_sim::simulate!();

#[test]
fn the_next_interval_is_still_on_the_device_while_a_checkpoint_is_written() -> Result<()> {
    let context = Device::get(0)?.primary_context()?;
    let sim = Sim::attach().context("this test needs the simulator")?;
    let (mut problem, mut seen) = (Problem::new(true), Vec::new());
    (problem.interval, problem.limit) = (2, 6);
    let outcome = solve(&context, &problem, &problem.start(), |state| {
        seen.push((state.iterations, sim.pending() > 0));
        Ok(())
    });
    assert_eq!(seen, [(2, true), (4, true)]);
    // The host has launched nothing for each iteration.
    assert_eq!(sim.count("cuGraphLaunch"), 3);
    let error = outcome.err().context("it has ignored its limit")?;
    assert!(error.to_string().ends_with("after 6 iterations"), "{error}");
    Ok(())
}

#[test]
fn a_checkpoint_of_another_grid_or_a_cut_one_is_refused() -> Result<()> {
    let (problem, folder) = (Problem::new(true), tempfile::tempdir()?);
    let file = folder.path().join("start.safetensors");
    problem.start().save(&file, problem.shape)?;
    assert!(State::load(&file, problem.shape)? == problem.start());

    let error = State::load(&file, [6, 4, 5]).err().context("it was read")?;
    assert_eq!(
        error.root_cause().to_string(),
        "its `u` is F64 of shape [5, 4, 6], and this run needs F64 of shape [6, 4, 5]"
    );
    let bytes = std::fs::read(&file)?;
    std::fs::write(&file, &bytes[..bytes.len() - 1])?;
    assert!(State::load(&file, problem.shape).is_err());
    Ok(())
}
