//! The `halo` example across MPI ranks. It fails unless it gives exactly the result of one process.

#[path = "../../slab.rs"]
mod slab;

use anyhow::{Context as _, Result};
use cuda_safe::Device;
use mpi::point_to_point::send_receive_into;
use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;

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
    let face = || context.zeroed_pinned::<f64>(slab::FACE_LEN);
    let sides = slab::sides(rank, ranks)
        .into_iter()
        .map(|side| Ok((side, face()?, face()?)));
    let mut sides = sides.collect::<Result<Vec<_>>>()?;

    slab::solve_and_check(&context, rank, ranks, |slab| {
        for (side, outgoing, _) in &mut sides {
            slab.pack(*side, outgoing)?;
        }
        for (side, outgoing, incoming) in &mut sides {
            let neighbour = world.process_at_rank(side.neighbour as i32);
            // The guards wait for this step's pack and the last one's unpack, and not for the interior.
            send_receive_into(
                &outgoing.read()?[..],
                &neighbour,
                &mut incoming.write()?[..],
                &neighbour,
            );
            slab.unpack(*side, &*incoming)?;
        }
        Ok(())
    })
}
