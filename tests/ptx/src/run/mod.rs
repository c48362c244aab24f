//! Runs a launch: one cluster after another, and several in turn when they seem to wait for each other.

mod cluster;
mod copies;
mod image;
mod print;
mod service;
mod spaces;
mod thread;
mod warp;

use std::collections::VecDeque;

use self::cluster::Cluster;
use self::thread::Thread;
use crate::code::{Initial, routine_address};
use crate::{Fault, Kernel, Launch, Memory};

/// More shared memory for a block, or local memory for a thread, than any GPU has.
const MAX_ON_CHIP_BYTES: usize = 1 << 19;
const MAX_BLOCK_THREADS: u32 = 1024;
/// What shared and local memory start as, so that a kernel cannot come to rely on zeros.
const POISON: u8 = 0xcd;

/// No further cluster starts while this many threads are unfinished, unless the launch is cooperative.
const MAX_RESIDENT_THREADS: usize = 1 << 16;

/// What all threads of a launch have in common.
pub struct Grid<'a> {
    kernel: &'a Kernel,
    launch: &'a Launch<'a>,
    memory: &'a mut dyn Memory,
    /// The registers with which each routine begins. They are missing for one that the kernel cannot reach.
    registers: Vec<Vec<u64>>,
    /// Empty unless the launch is cooperative.
    workspace: Vec<u8>,
}

/// Runs every thread of a launch.
pub fn launch(
    kernel: &Kernel,
    launch: &Launch<'_>,
    cooperative: bool,
    memory: &mut dyn Memory,
) -> Result<(), Fault> {
    validate(kernel, launch).map_err(Fault::InvalidLaunch)?;
    let grid = &mut Grid {
        kernel,
        launch,
        memory,
        registers: registers(kernel, launch)?,
        workspace: vec![0; if cooperative { 8 } else { 0 }],
    };
    // A thread that ends hands its registers on as they are, so starting the next costs almost nothing.
    let mut spare = Vec::<Thread>::new();
    let mut unstarted = positions(std::array::from_fn(|axis| {
        launch.grid[axis] / launch.cluster[axis]
    }));
    let (mut resident, mut finished) = (VecDeque::<Cluster>::new(), None);
    let mut threads = 0;
    loop {
        let has_room = cooperative || threads < MAX_RESIDENT_THREADS;
        let mut cluster = if let Some(id) = has_room.then(|| unstarted.next()).flatten() {
            let mut cluster = finished.take().unwrap_or_else(|| Cluster::new(grid));
            cluster.start(id, grid, &mut spare)?;
            cluster
        } else if let Some(cluster) = resident.pop_front() {
            threads -= cluster.threads();
            cluster
        } else {
            return Ok(());
        };
        if cluster.run(grid, &mut spare)? {
            finished = Some(cluster);
        } else {
            threads += cluster.threads();
            resident.push_back(cluster);
        }
    }
}

fn registers(kernel: &Kernel, launch: &Launch<'_>) -> Result<Vec<Vec<u64>>, Fault> {
    let value = |&initial: &Initial| match initial {
        Initial::Value(value) => Ok(value),
        Initial::Param(offset, ty) => Ok(ty.read(&launch.params[offset..])),
        // The dynamic part follows the static variables.
        Initial::Shared(index) => {
            Ok(*kernel.shared.get(&index).unwrap_or(&kernel.shared_bytes) as u64)
        }
        Initial::Routine(index) => Ok(routine_address(index)),
        Initial::Global(index) => {
            let missing = || Fault::InvalidLaunch(format!("no address for global {index}"));
            launch.globals.get(index).copied().ok_or_else(missing)
        }
    };
    let mut registers = vec![Vec::new(); kernel.routines.len()];
    for &index in &kernel.reachable {
        registers[index] = kernel.routines[index]
            .registers
            .iter()
            .map(value)
            .collect::<Result<_, _>>()?;
    }
    Ok(registers)
}

fn validate(kernel: &Kernel, launch: &Launch<'_>) -> Result<(), String> {
    let Launch {
        grid,
        block,
        cluster,
        ..
    } = *launch;
    let shared = kernel
        .shared_bytes
        .saturating_add(launch.dynamic_shared_bytes);
    if [grid, block, cluster].as_flattened().contains(&0) {
        Err(format!(
            "grid {grid:?}, block {block:?} or cluster {cluster:?} is empty"
        ))
    } else if block.into_iter().fold(1, u32::saturating_mul) > MAX_BLOCK_THREADS {
        Err(format!(
            "block {block:?} has more than {MAX_BLOCK_THREADS} threads"
        ))
    } else if (0..3).any(|axis| !grid[axis].is_multiple_of(cluster[axis])) {
        Err(format!(
            "grid {grid:?} is not a multiple of cluster {cluster:?}"
        ))
    } else if launch.params.len() < kernel.param_bytes() {
        Err(format!(
            "{} takes {} bytes of parameters, not {}",
            kernel.name,
            kernel.param_bytes(),
            launch.params.len()
        ))
    } else if shared.max(kernel.local_bytes) > MAX_ON_CHIP_BYTES {
        Err(format!(
            "{shared} bytes of shared or {} of local memory are too many",
            kernel.local_bytes
        ))
    } else {
        Ok(())
    }
}

/// Every position in a box, with x the fastest axis.
fn positions([width, height, depth]: [u32; 3]) -> impl Iterator<Item = [u32; 3]> {
    (0..depth).flat_map(move |z| (0..height).flat_map(move |y| (0..width).map(move |x| [x, y, z])))
}
