//! Loading a model's weights from a mapped file.

use std::fs::File;
use std::io::Write;

use anyhow::{Result, ensure};
use bytemuck::{cast_slice, cast_slice_mut};
use cuda_safe::{CopyBatch, DeviceBuffer};
use memmap2::Mmap;

use super::{Goal, Outcome};
use crate::contest::{Contest, wall};
use crate::raw::{self, cu};
use crate::rig::Rig;

/// Times `load` on a new mapping, whose pages are in the system's cache but not yet in our page tables.
fn timed(file: &File, mut load: impl FnMut(&[u8]) -> Result<()>) -> Result<f64> {
    // SAFETY: the file has no name, and we do not write it any more.
    let map = unsafe { Mmap::map(file) }?;
    wall(1, || load(&map))
}

/// Uploads 2 GiB as tensors of 3 MiB, each into a buffer of its own: as a batch, and one by one.
pub fn run(rig: &Rig, _: &str) -> Result<Outcome> {
    let (stream, size) = (rig.context.new_stream()?, rig.size(3 << 20, 3 << 10));
    let half = &cast_slice::<_, u8>(rig.random())[..8 * rig.side().pow(3)];
    let (mut file, count) = (tempfile::tempfile()?, half.len() / size);
    let parts = [&half[..count * size], &half[half.len() - count * size..]];
    parts.iter().try_for_each(|part| file.write_all(part))?;
    let tensors = (0..2 * count).map(|_| stream.zeroed::<u8>(size));
    let mut tensors = tensors.collect::<Result<Vec<DeviceBuffer<u8>>, _>>()?;

    let mut contest = Contest::new(&mut tensors);
    contest.add("ours", |tensors| {
        timed(&file, |map| {
            let mut batch = CopyBatch::new();
            (tensors.iter_mut().zip(map.chunks(size)))
                .try_for_each(|(dst, src)| batch.push(dst, src))?;
            Ok(stream
                .copy_batch(&batch)
                .and_then(|()| stream.synchronize())?)
        })
    });
    contest.add("each", |tensors| {
        timed(&file, |map| {
            (tensors.iter_mut().zip(map.chunks(size)))
                .try_for_each(|(dst, src)| stream.copy(dst, src))?;
            Ok(stream.synchronize()?)
        })
    });
    contest.add("driver", |tensors| {
        timed(&file, |map| {
            for (dst, src) in tensors.iter().zip(map.chunks(size)) {
                let from = src.as_ptr().cast();
                // SAFETY: both have this size, the buffer is idle, and the mapping outlives the synchronize.
                unsafe {
                    cu!(cuMemcpyHtoDAsync_v2(
                        dst.as_raw(),
                        from,
                        size,
                        rig.stream.as_raw()
                    ))
                }?;
            }
            raw::synchronize(&rig.stream)
        })
    });
    contest.check(
        |tensors| {
            tensors
                .iter_mut()
                .try_for_each(|tensor| stream.fill(tensor, 0))?;
            Ok(stream.synchronize()?)
        },
        |tensors| {
            let mut found = vec![0u64; size / 8];
            for (tensor, expected) in tensors
                .iter()
                .zip(parts.iter().flat_map(|part| part.chunks(size)))
            {
                stream.copy(cast_slice_mut::<_, u8>(&mut found), tensor)?;
                ensure!(
                    cast_slice::<_, u8>(&found) == expected,
                    "the result is wrong"
                );
            }
            Ok(())
        },
    )?;
    let mut times = contest.run(rig.rounds(0.0, 3))?;
    let each = [
        ("ours", times.remove("each").unwrap_or(f64::NAN)),
        ("driver", times["driver"]),
    ];
    Ok(Outcome {
        more: vec![("each", each.into(), &[("driver", Goal::Faster(2.0))])],
        ..times.into()
    })
}
