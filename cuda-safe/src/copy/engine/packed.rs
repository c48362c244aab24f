//! Host views that the CPU packs into ordinary memory, or unpacks from it, for one call of the driver.

use super::host;
use crate::Result;
use crate::copy::plan::{BUFFERED_UPLOAD, Chunks, End};
use crate::copy::route::Plan;
use crate::copy::submit::Stage;
use crate::copy::transfer::Transfer;
use crate::driver::scope::report;
use crate::memory::empty_vec;
use crate::order::Queue;

/// `host` is the side that is ordinary host memory.
pub(super) fn copy(
    plan: Plan,
    queue: &Queue<'_>,
    transfer: &Transfer<'_>,
    host: End,
) -> Result<Stage> {
    report!(Trace, "packing a host view on the CPU");
    let chunks = Chunks::new(&transfer.geometry, BUFFERED_UPLOAD, host.other());
    let mut buffer = empty_vec::<u8>(transfer.geometry.bytes().min(BUFFERED_UPLOAD))?;
    let via = buffer.as_mut_ptr().expose_provenance() as u64;
    // Returns once the driver is done with the buffer, also after a failure.
    let send = |geometry| match plan.execute_as_it_is(
        queue,
        &Transfer {
            geometry,
            ..*transfer
        },
        false,
    ) {
        Ok(Stage::Released) => Ok(()),
        other => other.and(queue.drain()),
    };
    for (inward, outward) in (0..chunks.count()).map(|index| chunks.legs(index, via)) {
        if host == End::Src {
            // SAFETY: the source is borrowed for the call, and the buffer is ours and has room for a chunk.
            unsafe { host::copy(&inward) };
            send(outward)?;
        } else {
            send(inward)?;
            // SAFETY: the driver has filled the buffer, and the destination is borrowed exclusively.
            unsafe { host::copy(&outward) };
        }
    }
    Ok(host.pick(Stage::Finished, Stage::Released))
}
