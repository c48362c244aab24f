//! Many scattered pages, moved as one batch.

use anyhow::{Result, ensure};
use cuda_safe::sys::{CUmemcpyAttributes, CUmemcpySrcAccessOrder, symbol};
use cuda_safe::{CopyBatch, DeviceBuffer, Stream};

use super::Outcome;
use crate::contest::{Contest, settled};
use crate::raw::{self, cu};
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
            let (cells, mut batch) = (dst.view_mut([len])?.into_cell(), CopyBatch::new());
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
    let (mut dsts, mut srcs): (Vec<_>, Vec<_>) = moves.iter().map(addresses).unzip();
    let mut sizes = vec![8 * PAGE; moves.len()];
    let attributes = &mut CUmemcpyAttributes {
        srcAccessOrder: CUmemcpySrcAccessOrder::CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
        ..Default::default()
    };
    let (dsts, srcs, sizes) = (dsts.as_mut_ptr(), srcs.as_mut_ptr(), sizes.as_mut_ptr());
    let (count, on) = (moves.len(), stream.as_raw());
    // SAFETY: each list has `count` entries, which the caller vouches for.
    unsafe {
        if symbol::cuMemcpyBatchAsync_v2.is_available() {
            cu!(cuMemcpyBatchAsync_v2(
                dsts, srcs, sizes, count, attributes, &mut 0, 1, on
            ))
        } else {
            cu!(cuMemcpyBatchAsync(
                dsts, srcs, sizes, count, attributes, &mut 0, 1, &mut 0, on
            ))
        }
    }?;
    raw::synchronize(stream)
}
