//! Runs a launch: each block in turn, and within it each thread until it ends or waits.

mod image;
mod thread;

use self::thread::{Block, Thread, Wait};
use crate::code::Initial;
use crate::{Fault, Kernel, Launch, Memory};

/// More shared memory for a block, or local memory for a thread, than any GPU has.
const MAX_ON_CHIP_BYTES: usize = 1 << 19;
const MAX_BLOCK_THREADS: u32 = 1024;
/// What shared and local memory start as, so that a kernel cannot come to rely on zeros.
const POISON: u8 = 0xcd;

/// Runs every thread of a launch.
pub fn launch(kernel: &Kernel, launch: &Launch<'_>, memory: &mut dyn Memory) -> Result<(), Fault> {
    validate(kernel, launch).map_err(Fault::InvalidLaunch)?;
    let registers = kernel.code.registers.iter().map(|&initial| match initial {
        Initial::Value(value) => Ok(value),
        Initial::Param(offset, ty) => Ok(ty.read(&launch.params[offset..])),
        Initial::DynamicShared => Ok(kernel.shared_bytes as u64),
        Initial::Global(index) => {
            let missing = || Fault::InvalidLaunch(format!("no address for global {index}"));
            launch.globals.get(index).copied().ok_or_else(missing)
        }
    });
    let fresh = Thread::new(
        registers.collect::<Result<_, _>>()?,
        vec![POISON; kernel.local_bytes],
    );
    let shared = vec![POISON; kernel.shared_bytes + launch.dynamic_shared_bytes];
    let mut block = Block {
        ops: &kernel.code.ops,
        launch,
        memory,
        shared,
        id: [0; 3],
    };

    // A thread that ends hands its registers on as they are, so starting the next costs almost nothing.
    let mut current = fresh.clone();
    let (mut waiting, mut spare) = (Vec::new(), Vec::new());
    each_position(launch.grid, |id| {
        block.id = id;
        let mut rank = 0;
        each_position(launch.block, |id| {
            current.restart(id, rank);
            rank += 1;
            if let Some(wait) = current.run(&mut block)? {
                let next = spare.pop().unwrap_or_else(|| fresh.clone());
                waiting.push((std::mem::replace(&mut current, next), Some(wait)));
            }
            Ok(())
        })?;
        while !waiting.is_empty() {
            resume(&mut waiting, &mut block)?;
            spare.extend(
                waiting
                    .extract_if(.., |(_, wait)| wait.is_none())
                    .map(|(thread, _)| thread),
            );
        }
        Ok(())
    })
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

fn each_position(
    size: [u32; 3],
    mut visit: impl FnMut([u32; 3]) -> Result<(), Fault>,
) -> Result<(), Fault> {
    for z in 0..size[2] {
        for y in 0..size[1] {
            for x in 0..size[0] {
                visit([x, y, z])?;
            }
        }
    }
    Ok(())
}

/// Opens the barriers at which all have arrived, and runs those threads on. One that ends has no wait.
///
/// `waiting` has every thread of the block that has not ended, by rank.
fn resume(waiting: &mut [(Thread, Option<Wait>)], block: &mut Block<'_>) -> Result<(), Fault> {
    if waiting.iter().all(|(_, wait)| *wait == Some(Wait::Block)) {
        for (thread, wait) in waiting {
            *wait = thread.run(block)?;
        }
        return Ok(());
    }
    let mut progressed = false;
    for warp in waiting.chunk_by_mut(|a, b| a.0.rank / 32 == b.0.rank / 32) {
        let inside = |mask: u32, thread: &Thread| (mask >> (thread.rank % 32)) & 1 == 1;
        let complete = warp.iter().find_map(|(thread, wait)| {
            let Some(Wait::Warp { mask }) = *wait else {
                return None;
            };
            let arrived = warp
                .iter()
                .all(|other| !inside(mask, &other.0) || other.1 == *wait);
            (arrived && inside(mask, thread)).then_some(mask)
        });
        let Some(mask) = complete else { continue };
        progressed = true;
        let mut lanes = [0; 32];
        for (thread, _) in warp.iter().filter(|(thread, _)| inside(mask, thread)) {
            lanes[thread.rank as usize % 32] = thread.offered;
        }
        for (thread, wait) in warp.iter_mut().filter(|(thread, _)| inside(mask, thread)) {
            thread.lanes = lanes;
            *wait = thread.run(block)?;
        }
    }
    if progressed {
        Ok(())
    } else {
        Err(Fault::InvalidLaunch(
            "the threads of a block wait for each other at different barriers".into(),
        ))
    }
}
