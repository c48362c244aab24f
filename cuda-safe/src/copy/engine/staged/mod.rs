//! Large copies of ordinary host memory, through pinned buffers on a few threads.
//!
//! The driver does the same on one thread, and that thread's `memcpy` is what limits it. Here the caller
//! makes every driver call, and helper threads share the copying with it.

mod buffers;
mod copy_threads;

pub(in crate::copy) use buffers::{count, state};

use super::bounce::Bounce;
use super::driver;
use crate::Result;
use crate::copy::plan::{Chunks, End};
use crate::copy::transfer::Transfer;
use crate::driver::scope::report;
use crate::layout::Geometry;
use crate::order::Queue;
use crate::view::Memory;
use buffers::{BUFFER_BYTES, Staging};
use copy_threads::CopyJob;

/// A chunk below this size spends more on its driver calls than on its bytes.
const SMALLEST_CHUNK: usize = 256 << 10;

/// A download of this size would push itself out of the cache.
const PAST_CACHE: usize = 16 << 20;

/// A buffer, and the chunk that is passing through it.
struct Slot<'a> {
    /// Before the buffer, which it may be using until it is dropped.
    job: CopyJob<'a>,
    buffer: &'a mut Bounce,
    /// The leg out of the buffer, until that is started.
    outward: Option<Transfer<'a>>,
}

/// Runs copies that do not depend on each other to their end. `None` means that they could not start.
pub(in crate::copy) fn copy(queue: &Queue<'_>, transfers: &[&Transfer<'_>]) -> Option<Result<()>> {
    // With no other work ahead, no buffer stays away from other threads for long.
    if let failed @ Err(_) = queue.synchronize() {
        return Some(failed);
    }
    let (context, bytes) = (
        queue.context(),
        transfers.iter().map(|each| each.geometry.bytes()).sum(),
    );
    let staging = context.extension::<Staging>();
    let mut lent_buffers = staging.lend(queue, bytes)?;
    report!(Trace, "staging {} copies together", transfers.len());
    let slots = lent_buffers.buffers.iter_mut().map(|buffer| Slot {
        job: staging
            .copy_threads
            .job(staging.threads(), bytes >= PAST_CACHE),
        buffer,
        outward: None,
    });
    let moved = pass_through(queue, transfers, bytes, &mut Vec::from_iter(slots));
    let drained = queue.drain();
    lent_buffers.are_idle = drained.is_ok();
    Some(moved.and(drained))
}

/// Keeps half of the slots filling and the other half emptying.
fn pass_through<'a>(
    queue: &Queue<'_>,
    transfers: &[&Transfer<'a>],
    bytes: usize,
    slots: &mut [Slot<'a>],
) -> Result<()> {
    let (count, mut started) = (slots.len(), 0);
    let limit = (bytes / 4)
        .next_multiple_of(4096)
        .clamp(SMALLEST_CHUNK, BUFFER_BYTES);
    for transfer in transfers {
        let gpu = if matches!(transfer.src, Memory::Host) {
            End::Dst
        } else {
            End::Src
        };
        let chunks = Chunks::new(&transfer.geometry, limit, gpu);
        for index in 0..chunks.count() {
            let slot = &mut slots[started % count];
            slot.wait(queue)?;
            let (inward, outward) = chunks.legs(index, slot.buffer.pages.address());
            // To the driver, the buffer is host memory like the slice that it stands in for.
            let leg = |geometry: Geometry| Transfer {
                geometry,
                ..**transfer
            };
            slot.outward = Some(leg(outward));
            slot.start(queue, &leg(inward), gpu == End::Src)?;
            started += 1;
            slots[(started + count / 2) % count].turn(queue)?;
        }
    }
    (0..count).try_for_each(|next| slots[(started + next) % count].turn(queue))
}

impl Slot<'_> {
    fn start(&mut self, queue: &Queue<'_>, leg: &Transfer<'_>, is_by_driver: bool) -> Result<()> {
        if !is_by_driver {
            // SAFETY: the buffer is idle, the host side is borrowed until the job has been dropped, and no
            // other chunk has this part of a destination.
            unsafe {
                self.job
                    .start(&leg.geometry, matches!(leg.dst, Memory::Host))
            };
            return Ok(());
        }
        let queued = driver::copy(queue.context(), queue.raw(), leg);
        // SAFETY: the queue's stream is alive, and the buffer is from its context.
        queued.and(unsafe { self.buffer.used_on(queue.raw(), queue.current()) })
    }

    fn wait(&mut self, queue: &Queue<'_>) -> Result<()> {
        self.job.finish();
        self.buffer.wait(queue.current())
    }

    /// Starts to empty the buffer, once it has been filled.
    fn turn(&mut self, queue: &Queue<'_>) -> Result<()> {
        let Some(leg) = self.outward.take() else {
            return Ok(());
        };
        self.wait(queue)?;
        self.start(queue, &leg, matches!(leg.src, Memory::Host))
    }
}
