//! Adding a quarter to a large buffer.

use anyhow::{Result, ensure};
use cuda_safe::{DeviceBuffer, GrowableBuffer};

use super::Outcome;
use crate::contest::{Contest, wall};
use crate::rig::Rig;

/// Adds 512 MiB to 2 GiB. `copying` allocates anew, copies and zeroes the rest. Its pool has nothing idle,
/// as a cache that grows has not had its new size before. That of `copying_pooled` has.
pub fn run(rig: &Rig, _: &str) -> Result<Outcome> {
    let (stream, old) = (&rig.stream, rig.size(2 << 30, 8 << 20));
    let (context, new) = (stream.context(), old + old / 4);
    let mut buffers = (
        stream.zeroed_growable::<u8>(old, new)?,
        stream.zeroed::<u8>(old)?,
    );
    stream.fill(&mut buffers.0, 7)?;
    stream.fill(&mut buffers.1, 7)?;
    let check = |seam: Vec<u8>| {
        ensure!(seam == [7, 0], "the result is wrong");
        Ok(())
    };

    let copy_anew = |buffer: &DeviceBuffer<u8>| {
        let mut larger = None;
        let time = wall(1, || {
            // SAFETY: the copy and the fill write all of it.
            let larger = larger.insert(unsafe { stream.uninit::<u8>(new) }?);
            stream.copy(larger.region_mut(..old)?, buffer)?;
            stream.fill(larger.region_mut(old..)?, 0)?;
            Ok(stream.synchronize()?)
        })?;
        if let Some(larger) = larger {
            check(stream.download(larger.region(old - 1..=old)?)?)?;
        }
        anyhow::Ok(stream.synchronize().map(|()| time)?)
    };

    let mut contest = Contest::<(GrowableBuffer<u8>, DeviceBuffer<u8>)>::new(&mut buffers);
    contest.add("ours", |(buffer, _)| {
        buffer.shrink(old)?;
        stream.synchronize()?;
        let free = context.free_memory()?;
        let time = wall(1, || {
            buffer.grow(stream, new)?;
            Ok(stream.synchronize()?)
        })?;
        // The driver's page tables take a little too.
        let taken = free.saturating_sub(context.free_memory()?);
        ensure!(taken <= new - old + (4 << 20), "growing took {taken} bytes");
        check(stream.download(buffer.region(old - 1..=old)?)?).map(|()| time)
    });
    for (name, runs) in [("copying", 1), ("copying_pooled", 2)] {
        contest.add(name, move |(_, buffer)| {
            let time = (0..runs).try_fold(0.0, |_, _| copy_anew(buffer))?;
            Ok(context.pool().trim().map(|()| time)?)
        });
    }
    context.pool().trim()?;
    Ok(contest.run(rig.rounds(0.5, 7))?.into())
}
