//! Many scattered pages, moved as one batch.

use anyhow::{Result, ensure};
use cuda_safe::{CopyBatch, DeviceBuffer, Stream};

use super::Outcome;
use crate::contest::{Contest, settled};
use crate::raw;
use crate::rig::{Rig, mix};

/// The words in a page of 4 KiB.
const PAGE: usize = 512;

/// Moves 4,096 random pages of one buffer of 64 MiB to random pages of another.
pub fn run(rig: &Rig, _: &str) -> Result<Outcome> {
    let (stream, count) = (&rig.stream, rig.size(4096, 8));
    let len = 4 * count * PAGE;
    let shuffled = |seed: u64| {
        let mut starts: Vec<usize> = (0..len).step_by(PAGE).collect();
        starts.sort_by_key(|&start| mix(seed + start as u64));
        starts
    };
    let moves: Vec<_> = shuffled(1)
        .into_iter()
        .zip(shuffled(2))
        .take(count)
        .collect();
    let pages: Vec<u64> = (0..len as u64).map(mix).collect();
    let mut expected = vec![0; len];
    for &(to, from) in &moves {
        expected[to..to + PAGE].copy_from_slice(&pages[from..from + PAGE]);
    }
    let (mut dst, src) = (stream.zeroed::<u64>(len)?, stream.upload(&pages)?);

    let mut contest = Contest::new(&mut dst);
    contest.add("ours", |dst| {
        settled(|| {
            let (cells, mut batch) = (dst.view_mut([len])?.into_cell()?, CopyBatch::new());
            for &(to, from) in &moves {
                batch.push(cells.slice(to..to + PAGE)?, src.region(from..from + PAGE)?)?;
            }
            stream.copy_batch(&batch)?;
            Ok(stream.synchronize()?)
        })
    });
    contest.add("driver", |dst| {
        // SAFETY: the pages lie within both buffers, and no destination is named twice.
        settled(|| unsafe { driver(stream, dst, &src, &moves) })
    });
    contest.check(
        |dst| Ok(stream.fill(dst, 0)?),
        |dst| {
            ensure!(stream.download(&*dst)? == expected, "the result is wrong");
            Ok(())
        },
    )?;
    Ok(contest.run(rig.rounds(2.0, 51))?.into())
}

/// Builds the lists, makes the driver's batch call, and waits.
///
/// # Safety
/// `moves` must be the starts of pages in bounds, with distinct destinations, and no other stream
/// may use the buffers.
unsafe fn driver(
    stream: &Stream,
    dst: &mut DeviceBuffer<u64>,
    src: &DeviceBuffer<u64>,
    moves: &[(usize, usize)],
) -> Result<()> {
    let addresses = |&(to, from): &(usize, usize)| {
        (dst.as_raw() + 8 * to as u64, src.as_raw() + 8 * from as u64)
    };
    let (dsts, srcs) = moves.iter().map(addresses).unzip();
    // SAFETY: the caller vouches for the pages.
    unsafe { raw::copy_batch(stream, dsts, srcs, 8 * PAGE, 0) }?;
    raw::synchronize(stream)
}
