//! Many columns of a matrix, moved as one batch.

use anyhow::{Result, ensure};
use cuda_safe::{CopyBatch, DeviceBuffer};

use super::Outcome;
use crate::block::{Block, Window};
use crate::contest::{Contest, settled};
use crate::memory::{DriverCall, Route};
use crate::raw;
use crate::rig::{Rig, mix};

/// Shuffles the 5,000 columns of a matrix of 256 rows into another. `tenths` does that in ten batches.
pub fn run(rig: &Rig, _: &str) -> Result<Outcome> {
    let (stream, shape @ [rows, columns]) = (&rig.stream, rig.size([256, 5000], [4, 40]));
    let mut order = Vec::from_iter(0..columns);
    order.sort_by_key(|&column| mix(column as u64));
    let moves = Vec::from_iter(order.iter().copied().enumerate());
    let data = Vec::from_iter((0..rows * columns).map(|index| mix(index as u64) as u32));
    let expected = Vec::from_iter(
        data.chunks(columns)
            .flat_map(|row| order.iter().map(|&from| row[from])),
    );
    let (mut dst, src) = (stream.zeroed::<u32>(data.len())?, stream.upload(&data)?);

    let in_batches = |dst: &mut DeviceBuffer<u32>, batches: usize| {
        let (cells, matrix) = (dst.view_mut(shape)?.into_cell()?, src.view(shape)?);
        for moves in moves.chunks(columns / batches) {
            let mut batch = CopyBatch::new();
            for &(to, from) in moves {
                batch.push(
                    cells.slice((.., to..=to))?,
                    matrix.slice((.., from..=from))?,
                )?;
            }
            stream.copy_batch(&batch)?;
            stream.synchronize()?;
        }
        Ok(())
    };
    let mut contest = Contest::new(&mut dst);
    contest.add("ours", |dst| settled(|| in_batches(dst, 1)));
    contest.add("tenths", |dst| settled(|| in_batches(dst, 10)));
    contest.add("driver", |dst| {
        settled(|| {
            for &(to, from) in &moves {
                let [to, from] = [to, from].map(|column| Window::new(column, rows, columns));
                let block = Block {
                    shape: [1, rows, 1],
                    dst: to,
                    src: from,
                };
                let call =
                    DriverCall::new::<u32>(Route::Device, &block, dst.as_raw(), src.as_raw());
                // SAFETY: both columns are within their matrices, which only this stream uses.
                unsafe { call.queue(stream) }?;
            }
            raw::synchronize(stream)
        })
    });
    contest.check(
        |dst| Ok(stream.fill(dst, 0)?),
        |dst| {
            ensure!(stream.download(&*dst)? == expected, "the result is wrong");
            Ok(())
        },
    )?;
    Ok(contest.run(rig.rounds(0.5, 7))?.into())
}
