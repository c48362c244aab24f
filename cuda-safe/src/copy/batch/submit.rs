//! Checking and ordering a batch.

use super::run::Work;
use super::{BatchedCopy, CopyBatch};
use crate::copy::engine::Scratch;
use crate::copy::plan::races::{self, Touch};
use crate::copy::route;
use crate::copy::submit::{Stage, submit};
use crate::layout::Footprint;
use crate::order::{self, Claim, Mode};
use crate::{Error, Result, Stream};
use cuda_safe_trace::Kind;
use cuda_safe_trace::record::Activity;
use std::borrow::Cow;

impl Stream {
    /// Queues all copies of a batch as one operation, in no order among themselves.
    ///
    /// Many small copies go to one kernel, and large ones of ordinary host memory are staged together.
    /// What is left to the driver goes in one call from 12.8 on, and one by one before that, in a capture,
    /// on the legacy stream and between GPUs.
    ///
    /// # Errors
    /// [`Error::Overlap`] if one copy writes what another reads or writes, and whatever
    /// [`copy_with`](Self::copy_with) would refuse one of them for. Nothing is queued then.
    #[doc(alias("cuMemcpyBatchAsync", "cuMemcpy3DBatchAsync"))]
    #[track_caller]
    pub fn copy_batch(&self, batch: &CopyBatch<'_>) -> Result<()> {
        let queue = self.enter()?;
        if let Err(race) = batch.check_races() {
            // Memory from before a reset may share its address with newer memory.
            return batch
                .entries()
                .try_for_each(|entry| route::check_contexts(&queue, &entry.transfer))
                .and(Err(race));
        }
        let work = Work::new(&queue, batch)?;
        if work.is_empty() {
            return Ok(());
        }
        let mut scratch = Scratch::default();
        let run = |may_read_ahead| {
            work.run(&queue, may_read_ahead, &mut scratch)
                .map(|()| Stage::Queued)
        };
        let bytes = || {
            batch
                .entries()
                .map(|it| it.transfer.geometry.bytes() as u64)
                .sum()
        };
        let describe = || {
            Some(Activity::Bytes(
                Kind::Copy,
                "batch of copies",
                "Batch",
                bytes(),
            ))
        };
        submit(
            &queue,
            &batch.claims(),
            work.flags(),
            work.blocks(),
            &describe,
            run,
        )
    }
}

impl<'a> CopyBatch<'a> {
    fn entries(&self) -> impl Iterator<Item = Cow<'_, BatchedCopy<'a>>> {
        let others = self
            .others
            .iter()
            .filter(|entry| !entry.transfer.is_empty());
        others
            .map(Cow::Borrowed)
            .chain(self.flat_entries().map(Cow::Owned))
    }

    fn check_races(&self) -> Result<()> {
        if self.others.is_empty() && races::pages_are_apart(&self.flats) {
            return Ok(());
        }
        let mut touches = Vec::with_capacity(2 * self.len());
        for entry in self.entries() {
            let (copy, transfer) = (entry.index, &entry.transfer);
            touches.push(Touch {
                copy,
                writes: true,
                space: transfer.dst.space(),
                footprint: transfer.geometry.dst_footprint(),
            });
            touches.push(Touch {
                copy,
                writes: false,
                space: transfer.src.space(),
                footprint: transfer.geometry.src_footprint(),
            });
        }
        let Some((first, second)) = races::find(&mut touches) else {
            return Ok(());
        };
        let describe = |touch: &Touch| {
            let entry = self.entries().find(|entry| entry.index == touch.copy);
            let memory = entry.map(|entry| {
                if touch.writes {
                    entry.transfer.dst
                } else {
                    entry.transfer.src
                }
            });
            let base = memory
                .and_then(|memory| memory.resource())
                .map_or(first.footprint.hull().start, |resource| resource.base);
            format!(
                "copy {} {} {}",
                touch.copy,
                if touch.writes { "writes" } else { "reads" },
                touch.footprint.from(base)
            )
        };
        Err(Error::Overlap(format!(
            "two copies of the batch would race: {}, and {}",
            describe(first),
            describe(second)
        )))
    }

    fn claims(&self) -> Vec<Claim<'a>> {
        let others = self
            .others
            .iter()
            .filter(|entry| !entry.transfer.is_empty());
        let mut claims: Vec<_> = others
            .flat_map(|entry| entry.transfer.with_claims(<[_]>::to_vec))
            .collect();
        for run in &self.runs {
            for (side, memory, mode) in [(0, run.dst, Mode::Write), (1, run.src, Mode::Read)] {
                let ranges = self.flats[run.flats.clone()]
                    .iter()
                    .map(|copy| copy[side]..copy[side] + copy[2]);
                let all = Footprint::list(ranges.collect());
                claims.extend(all.and_then(|all| memory.claim(mode, || all)));
            }
        }
        order::gather(claims)
    }
}
