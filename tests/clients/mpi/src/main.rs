//! The `halo` example across MPI ranks. It fails unless it gives exactly the result of one process.

#[path = "../../../../cuda-safe/examples/halo/cpu.rs"]
mod cpu;
mod slab;

use anyhow::{Context as _, Result, ensure};
use cuda_safe::{Device, View};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};
use slab::Slab;

/// How many columns each rank computes.
const COLUMNS: usize = 5;
/// Enough for a rank's cells to affect those of its neighbour's neighbour.
const STEPS: usize = 8;

fn main() -> Result<()> {
    let universe = mpi::initialize().context("MPI is already initialized")?;
    let world = universe.world();
    if let Err(error) = run(&world) {
        // Returning would leave the other ranks waiting for this one.
        eprintln!("rank {}: {error:#}", world.rank());
        world.abort(1);
    }
    Ok(())
}

fn run(world: &SimpleCommunicator) -> Result<()> {
    let (rank, ranks) = (world.rank() as usize, world.size() as usize);
    let context = Device::get(rank % Device::all()?.len().max(1))?.primary_context()?;
    let shape = [6, 7, ranks * COLUMNS + 2];
    let initial = cpu::initial(shape);
    let solve = |among: &SimpleCommunicator| -> Result<Vec<f64>> {
        let mut slab = Slab::new(&context, View::from_slice(&initial, shape)?, among)?;
        (0..STEPS).try_for_each(|_| slab.step())?;
        slab.columns()
    };

    let mine = solve(world)?;
    let mut joined = vec![0.0; ranks * mine.len()];
    world.all_gather_into(&mine[..], &mut joined[..]);
    ensure!(
        joined == solve(&SimpleCommunicator::self_comm())?,
        "the result differs from one process's"
    );

    let on_cpu = cpu::diffuse(&initial, shape, STEPS);
    let on_cpu = slab::inner_columns(&context.new_stream()?, View::from_slice(&on_cpu, shape)?)?;
    let error = cpu::max_error(&joined, &on_cpu);
    ensure!(
        error <= cpu::TOLERANCE,
        "the result differs from the CPU's by {error:.1e}"
    );
    if rank == 0 {
        println!(
            "{STEPS} steps of {shape:?} on {ranks} ranks: equal to one process's, largest error {error:.1e}"
        );
    }
    Ok(())
}
