//! Sharing a batch's copies out among the engines.

use super::{BatchedCopy, CopyBatch, FlatCopy};
use crate::Result;
use crate::copy::CopyOptions;
use crate::copy::engine::kernel::{self, Kernels};
use crate::copy::engine::{Scratch, attributes, driver, staged};
use crate::copy::plan::kernel::{Kernel, SmallBox};
use crate::copy::plan::{self, Engine, Residence, STAGED_IN_BATCH};
use crate::copy::route::{self, Plan};
use crate::copy::submit::Blocks;
use crate::order::{OrderFlags, Queue, StreamKind};
use std::borrow::Cow;

/// From this many boxes on, one kernel is quicker than a call for each.
const FEWEST_BOXES: usize = 3;

type Planned<'a> = (Cow<'a, BatchedCopy<'a>>, Plan);

/// The copies of a batch that are not empty, ready to be queued.
pub(super) struct Work<'a> {
    /// With the kernels that take them, and a limit on the bytes in flight.
    flats: Option<(&'a [FlatCopy], &'a Kernels, Option<usize>)>,
    boxes: Vec<(SmallBox, Planned<'a>)>,
    staged: Vec<Planned<'a>>,
    others: Vec<Planned<'a>>,
}

impl BatchedCopy<'_> {
    /// Returns its bytes if it is worth staging among others, and otherwise 0.
    fn bytes_to_stage(&self) -> usize {
        let may =
            self.transfer.has_host_slice() && self.options.is_none_or(CopyOptions::is_fastest);
        match self.transfer.geometry.bytes() {
            bytes @ STAGED_IN_BATCH.. if may => bytes,
            _ => 0,
        }
    }

    /// Returns it as an entry of the kernel's list of boxes, if it may be one.
    fn as_box(&self, plan: &Plan) -> Option<SmallBox> {
        let sides = [plan.route.dst, plan.route.src].map(|side| side.for_kernel());
        // A replay would need the list for as long as the graph lives.
        if sides != [Some(Residence::Device); 2] || plan.route.capturing || self.options.is_some() {
            return None;
        }
        let geometry = &self.transfer.geometry;
        SmallBox::for_list(geometry.dst, geometry.src, geometry.width, &geometry.axes)
    }
}

impl<'a> Work<'a> {
    /// Plans every copy, or refuses one. It may load kernels.
    pub(super) fn new(queue: &Queue<'a>, batch: &'a CopyBatch<'a>) -> Result<Self> {
        let flats = batch.kernels_for_flats(queue);
        let mut this = Self {
            flats: flats.map(|(kernels, in_flight)| (&batch.flats[..], kernels, in_flight)),
            boxes: Vec::new(),
            staged: Vec::new(),
            others: Vec::new(),
        };
        let together = batch.others.iter().map(BatchedCopy::bytes_to_stage).sum();
        let flats = flats
            .is_none()
            .then(|| batch.flat_entries().map(Cow::Owned));
        for entry in (batch.others.iter().map(Cow::Borrowed)).chain(flats.into_iter().flatten()) {
            let together = if entry.bytes_to_stage() > 0 {
                together
            } else {
                0
            };
            let plan = route::plan(queue, &entry.transfer, entry.options, together)?;
            if entry.transfer.is_empty() {
                route::check_contexts(queue, &entry.transfer)?;
            } else if let Some(part) = entry.as_box(&plan) {
                this.boxes.push((part, (entry, plan)));
            } else if plan.choice.engine == Engine::Staged && plan.choice.relay.is_none() {
                this.staged.push((entry, plan));
            } else {
                this.others.push((entry, plan));
            }
        }
        if this.boxes.len() < FEWEST_BOXES
            || kernel::load(queue.context(), Kernel::BatchBoxes).is_none()
            || !kernel::has_list(queue)
        {
            this.others
                .extend(this.boxes.drain(..).map(|(_, planned)| planned));
        }
        (this.others.iter_mut()).for_each(|(entry, plan)| plan.prepare(queue, &entry.transfer));
        staged::count(queue.context(), together);
        Ok(this)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.flats.is_none() && self.boxes.is_empty() && self.plans().next().is_none()
    }

    fn plans(&self) -> impl Iterator<Item = &Plan> {
        self.staged.iter().chain(&self.others).map(|(_, plan)| plan)
    }

    pub(super) fn flags(&self) -> OrderFlags {
        OrderFlags {
            reads_ahead: self.plans().any(Plan::reads_ahead),
            ..OrderFlags::default()
        }
    }

    pub(super) fn blocks(&self) -> Blocks {
        self.plans()
            .map(Plan::blocks)
            .max()
            .unwrap_or(Blocks::Never)
    }

    pub(super) fn run(
        &self,
        queue: &Queue<'_>,
        may_read_ahead: bool,
        scratch: &mut Scratch,
    ) -> Result<()> {
        // These wait for the stream, so they go before the rest.
        if !self.staged.is_empty() {
            let transfers = Vec::from_iter(self.staged.iter().map(|(entry, _)| &entry.transfer));
            staged::copy(queue, &transfers)
                .unwrap_or_else(|| send(queue, &self.staged, false, scratch))?;
        }
        send(queue, &self.others, may_read_ahead, scratch)?;
        if let Some((flats, kernels, in_flight)) = self.flats {
            kernels.batch(queue, flats, in_flight)?;
        }
        let Some(kernels) = kernel::if_loaded(queue.context(), Kernel::BatchBoxes) else {
            return Ok(());
        };
        let pieces = self.boxes.iter().flat_map(|(part, _)| part.pieces());
        kernels.batch_boxes(queue, pieces).unwrap_or_else(|| {
            let mut transfers = self.boxes.iter().map(|(_, (entry, _))| &entry.transfer);
            transfers.try_for_each(|transfer| driver::copy(queue.context(), queue.raw(), transfer))
        })
    }
}

/// Queues in one call what the driver can take so, and the rest one by one.
fn send(
    queue: &Queue<'_>,
    planned: &[Planned<'_>],
    may_read_ahead: bool,
    scratch: &mut Scratch,
) -> Result<()> {
    if planned.is_empty() {
        return Ok(());
    }
    let has_call = attributes::available()
        && !queue.is_capturing()
        && queue.timeline().kind() != StreamKind::Legacy;
    let joins = |(_, Plan { choice, route, .. }): &&Planned<'_>| {
        let by_driver = matches!(
            choice.engine,
            Engine::Driver | Engine::Peer | Engine::Attributes
        );
        let is_direct = !choice.packs && choice.relay.is_none_or(|relay| relay.is_optional);
        has_call && by_driver && is_direct && route.suits_batch_calls()
    };
    let is_row = |entry: &BatchedCopy<'_>| {
        entry.transfer.geometry.axes.is_empty() && driver::is_linear(&entry.transfer)
    };
    let joined = planned.iter().filter(joins);
    if (joined.clone()).any(|(entry, plan)| plan.waits_in_driver(queue, &entry.transfer)) {
        queue.synchronize()?;
    }
    let (as_boxes, mut list) = (
        joined.clone().any(|(entry, _)| !is_row(entry)),
        attributes::List::default(),
    );
    for (entry, plan) in joined {
        list.push(
            queue,
            &entry.transfer,
            plan.effective(may_read_ahead),
            as_boxes,
        )?;
    }
    list.send(queue, false)?;
    for (entry, plan) in planned.iter().filter(|planned| !joins(planned)) {
        plan.execute(queue, &entry.transfer, may_read_ahead, scratch)?;
    }
    Ok(())
}

impl CopyBatch<'_> {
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
        let kernels = pays
            .then(|| kernel::load(queue.context(), Kernel::Batch))
            .flatten()?;
        Some((kernels, plan::bytes_in_flight(sides[0], sides[1])))
    }
}
