//! Checking, ordering and queueing a batch.

use super::races::{self, Touch};
use super::{CopyBatch, Entry};
use crate::copy::engine::kernel::{self, Kernels};
use crate::copy::engine::{attributes, driver};
use crate::copy::plan::{self, Engine, Residence};
use crate::copy::route::{self, Plan};
use crate::copy::submit::{Blocks, Stage, submit};
use crate::layout::Footprint;
use crate::order::{self, Claim, Mode, Needs, Queue, StreamKind};
use crate::{Error, Result, Stream};
use std::borrow::Cow;

impl Stream {
    /// Queues all copies of a batch as one operation, in no order among themselves.
    ///
    /// Many small flat copies go to one kernel. What is left to the driver goes in one call from
    /// 12.8 on, and one by one before that, in a capture, on the legacy stream and between GPUs.
    ///
    /// # Errors
    /// [`Error::Overlap`] if one copy writes what another reads or writes, and whatever
    /// [`copy_with`](Self::copy_with) would refuse one of them for. Nothing is queued then.
    #[doc(alias("cuMemcpyBatchAsync", "cuMemcpy3DBatchAsync"))]
    pub fn copy_batch(&self, batch: &CopyBatch<'_>) -> Result<()> {
        let queue = self.enter()?;
        if let Err(race) = batch.check_races() {
            // Memory from before a reset may share its address with newer memory.
            return batch
                .entries()
                .try_for_each(|entry| route::check_contexts(&queue, &entry.transfer))
                .and(Err(race));
        }
        let kernels = batch.kernels_for_flats(&queue);
        let flats = kernels
            .is_none()
            .then(|| batch.flat_entries().map(Cow::Owned));
        let mut planned = Vec::new();
        for entry in batch
            .others
            .iter()
            .map(Cow::Borrowed)
            .chain(flats.into_iter().flatten())
        {
            let mut plan = route::plan(&queue, &entry.transfer, entry.options)?;
            match entry.transfer.is_empty() {
                true => route::check_contexts(&queue, &entry.transfer)?,
                false => {
                    plan.prepare(&queue);
                    planned.push((entry, plan));
                }
            }
        }
        if kernels.is_none() && planned.is_empty() {
            return Ok(());
        }

        let needs = Needs {
            reads_ahead: planned.iter().any(|(_, plan)| plan.reads_ahead()),
            ..Needs::default()
        };
        let blocks = planned.iter().map(|(_, plan)| plan.blocks()).max();
        submit(
            &queue,
            &batch.claims(),
            needs,
            blocks.unwrap_or(Blocks::Never),
            |may_read_ahead| {
                if planned
                    .iter()
                    .any(|(entry, plan)| plan.waits_in_driver(&queue, &entry.transfer))
                {
                    queue.synchronize()?;
                }
                kernels.map_or(Ok(()), |(kernels, in_flight)| {
                    kernels.batch(&queue, &batch.flats, in_flight)
                })?;
                send(&queue, &planned, may_read_ahead).map(|()| Stage::Queued)
            },
        )
    }
}

fn send(
    queue: &Queue<'_>,
    planned: &[(Cow<'_, Entry<'_>>, Plan)],
    may_read_ahead: bool,
) -> Result<()> {
    let has_call = attributes::available()
        && !queue.is_capturing()
        && queue.timeline().kind() != StreamKind::Legacy;
    let joins = |plan: &Plan| {
        let by_driver = matches!(
            plan.engine,
            Engine::Driver | Engine::Peer | Engine::Attributes
        );
        has_call && by_driver && plan.route.suits_batch_calls()
    };
    let is_row = |entry: &Entry<'_>| {
        entry.transfer.geometry.axes.is_empty() && driver::is_linear(&entry.transfer)
    };
    let as_boxes = planned
        .iter()
        .any(|(entry, plan)| joins(plan) && !is_row(entry));
    let mut list = attributes::List::default();
    for (entry, plan) in planned {
        match joins(plan) {
            true => list.push(
                queue,
                &entry.transfer,
                plan.effective(may_read_ahead),
                as_boxes,
            )?,
            false => drop(plan.execute(queue, &entry.transfer, may_read_ahead)?),
        }
    }
    list.send(queue, false)
}

impl<'a> CopyBatch<'a> {
    fn entries(&self) -> impl Iterator<Item = Cow<'_, Entry<'a>>> {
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

    /// Returns the kernels, if they should take the flat copies, and a limit on the bytes in flight.
    fn kernels_for_flats<'q>(&self, queue: &Queue<'q>) -> Option<(&'q Kernels, Option<usize>)> {
        // A replay would need the list for as long as the graph lives.
        if self.flats.is_empty() || queue.is_capturing() {
            return None;
        }
        let mut sides = [Residence::Device; 2];
        for run in &self.runs {
            let route = route::route(queue, run.dst, run.src);
            for (slowest, (side, memory)) in sides
                .iter_mut()
                .zip([(route.dst, run.dst), (route.src, run.src)])
            {
                // The list holds the addresses that the host sees.
                if side.for_kernel().filter(|_| memory.for_kernel(0) == 0)? == Residence::Pinned {
                    *slowest = Residence::Pinned;
                }
            }
        }
        let bytes = self.flats.iter().map(|copy| copy[2] as usize).sum();
        let pays = plan::batch_beats_driver(self.flats.len(), bytes, sides[0], sides[1]);
        let kernels = pays.then(|| kernel::load(queue)).flatten()?;
        Some((kernels, plan::bytes_in_flight(sides[0], sides[1])))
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
