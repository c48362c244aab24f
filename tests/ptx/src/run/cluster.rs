//! Runs the blocks of a cluster, and opens their barriers. Without clusters, each block is one.

use super::spaces::{Shared, Spaces};
use super::thread::{Thread, Wait};
use super::warp::{self, Progress};
use super::{Grid, POISON, positions};
use crate::Fault;

/// After this many rounds in which threads polled, the cluster may be waiting for another.
const PATIENCE: u32 = 16;

/// The blocks that share memory and a barrier.
pub struct Cluster {
    blocks: Vec<Block>,
    shared: Vec<Shared>,
}

#[derive(Default)]
struct Block {
    id: [u32; 3],
    /// Those that have not ended, by rank.
    threads: Vec<Thread>,
    barriers: [Barrier; 16],
    /// For each warp, how long some of its lanes have polled while others had to wait.
    unfair: [u32; 32],
}

#[derive(Clone, Copy, Default)]
struct Barrier {
    /// In threads, of which each warp counts as 32.
    arrived: u32,
    /// Zero for the whole block.
    wanted: u32,
    votes: u64,
}

impl Cluster {
    pub fn new(grid: &Grid<'_>) -> Self {
        let bytes = grid.kernel.shared_bytes + grid.launch.dynamic_shared_bytes;
        let blank = |_| {
            (
                Block::default(),
                Shared {
                    declared: vec![POISON; bytes],
                    reserved: Vec::new(),
                },
            )
        };
        let (blocks, shared) = positions(grid.launch.cluster).map(blank).unzip();
        Self { blocks, shared }
    }

    /// The number of unfinished threads.
    pub fn threads(&self) -> usize {
        self.blocks.iter().map(|block| block.threads.len()).sum()
    }

    /// Becomes the cluster `id`, and runs each of its threads until it ends or first waits.
    pub fn start(
        &mut self,
        id: [u32; 3],
        grid: &mut Grid<'_>,
        spare: &mut Vec<Thread>,
    ) -> Result<(), Fault> {
        let (size, block_size) = (grid.launch.cluster, grid.launch.block);
        let mut current = spare.pop().unwrap_or_else(|| Thread::new(grid));
        for (rank, (block, inside)) in self.blocks.iter_mut().zip(positions(size)).enumerate() {
            block.id = std::array::from_fn(|axis| id[axis] * size[axis] + inside[axis]);
            (block.barriers, block.unfair) = Default::default();
            self.shared[rank].reserved.clear();
            let spaces = &mut Spaces::new(grid, &mut self.shared, block.id, rank);
            for (rank, id) in (0..).zip(positions(block_size)) {
                current.restart(id, rank, spaces.grid.kernel.local_bytes);
                current.run(spaces)?;
                if current.wait != Wait::Ended {
                    let next = spare.pop().unwrap_or_else(|| Thread::new(spaces.grid));
                    block.threads.push(std::mem::replace(&mut current, next));
                }
            }
        }
        spare.push(current);
        Ok(())
    }

    /// Runs to the end, which gives `true`, or until it is time for another cluster.
    pub fn run(&mut self, grid: &mut Grid<'_>, spare: &mut Vec<Thread>) -> Result<bool, Fault> {
        let mut polls = 0;
        while self.threads() > 0 {
            let threads = self.blocks.iter().flat_map(|block| &block.threads);
            let phase = threads
                .map(|thread| thread.cluster_arrivals)
                .min()
                .unwrap_or(0);
            let mut progress = Progress::None;
            for (rank, block) in self.blocks.iter_mut().enumerate() {
                let spaces = &mut Spaces::new(grid, &mut self.shared, block.id, rank);
                progress = progress.max(block.step(phase, spaces)?);
                spare.extend(
                    block
                        .threads
                        .extract_if(.., |thread| thread.wait == Wait::Ended),
                );
            }
            polls += u32::from(progress == Progress::Polled);
            if progress == Progress::None {
                let message = "the threads of a block wait for each other at different barriers";
                return Err(Fault::InvalidLaunch(message.into()));
            } else if polls == PATIENCE {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Block {
    /// Gives each warp a turn. All threads of the cluster have arrived at its barrier `phase` times.
    fn step(&mut self, phase: u32, spaces: &mut Spaces<'_, '_>) -> Result<Progress, Fault> {
        let (mut progress, mut warps) = (Progress::None, 0);
        for lanes in self.threads.chunk_by_mut(|a, b| a.rank / 32 == b.rank / 32) {
            warps += 1;
            let unfair = &mut self.unfair[lanes[0].rank as usize / 32];
            progress = progress.max(match arrive(lanes, &mut self.barriers, spaces)? {
                true => Progress::Ran,
                false => warp::step(lanes, unfair, spaces)?,
            });
        }
        let mut opened = [None; 16];
        for (barrier, opened) in self.barriers.iter_mut().zip(&mut opened) {
            let wanted = if barrier.wanted == 0 {
                32 * warps
            } else {
                barrier.wanted
            };
            if barrier.arrived >= wanted {
                *opened = Some(std::mem::take(barrier).votes);
            }
        }
        for thread in &mut self.threads {
            let result = match thread.wait {
                Wait::Arrived { id } => opened[id],
                Wait::Cluster => (thread.cluster_arrivals <= phase).then_some(0),
                _ => None,
            };
            if let Some(result) = result {
                thread.resume(result, spaces)?;
                progress = progress.max(Progress::Ran);
            }
        }
        Ok(progress)
    }
}

/// Counts a warp at a barrier if all its lanes are there, and returns whether they were.
fn arrive(
    lanes: &mut [Thread],
    barriers: &mut [Barrier; 16],
    spaces: &mut Spaces<'_, '_>,
) -> Result<bool, Fault> {
    let wait @ Wait::Barrier { id, threads, waits } = lanes[0].wait else {
        return Ok(false);
    };
    if lanes.iter().any(|lane| lane.wait != wait) {
        return Ok(false);
    }
    let barrier = &mut barriers[id];
    (barrier.arrived, barrier.wanted) = (barrier.arrived + 32, threads);
    for lane in lanes {
        barrier.votes += if lane.offered == 0 { 1 << 32 } else { 1 };
        lane.wait = Wait::Arrived { id };
        if !waits {
            lane.resume(0, spaces)?;
        }
    }
    Ok(true)
}
