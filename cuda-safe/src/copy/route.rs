//! Finding where the sides of a copy are, seen from a stream, and what that stream refuses.

use super::engine::kernel::Kernels;
use super::engine::{attributes, driver, kernel, staged};
use super::options::Attributes;
use super::plan::Engines;
use super::plan::kernel::{Kernel, Launch, SmallBox, small_box};
use super::plan::{Choice, Distance, Grid, LONG_ROW, PlanInputs, Request, Route, Side, Staging};
use super::submit::Blocks;
use super::transfer::Transfer;
use super::{CopyOptions, SourceOrder};
use crate::driver::too_old;
use crate::error::invalid;
use crate::layout::Geometry;
use crate::order::{Queue, Resource, Storage, StreamKind};
use crate::view::Memory;
use crate::{Context, Error, Result};
use cuda_sys::Version;
use std::sync::Arc;

#[derive(Clone, Copy)]
pub(super) struct Plan {
    pub(super) route: Route,
    pub(super) choice: Choice,
    pub(super) attributes: Option<Attributes>,
}

#[inline(always)]
fn side(context: &Context, memory: Memory<'_>) -> Side {
    let Some(resource) = memory.resource() else {
        return Side::Pageable;
    };
    let distance = match &resource.context {
        owner if owner == context => Distance::Own,
        owner if owner.device() == context.device() => Distance::SameGpu,
        _ => Distance::OtherGpu,
    };
    match resource.storage {
        Storage::Pinned { .. } => Side::Pinned,
        Storage::Opaque => Side::Array(distance),
        Storage::Device { plain } => Side::Device {
            distance,
            reachable: distance == Distance::Own || resource.is_reachable_from(context),
            plain,
        },
    }
}

#[inline(always)]
pub(super) fn route(queue: &Queue<'_>, dst: Memory<'_>, src: Memory<'_>) -> Route {
    let context = queue.context();
    Route {
        dst: side(context, dst),
        src: side(context, src),
        capturing: queue.is_capturing(),
        batches_host_memory: context.limits().uses_host_pointers,
        // A capture must choose as it did last time, or it could not update its graph.
        has_kernels: queue.is_capturing() || kernel::if_loaded(context, Kernel::SmallBox).is_some(),
    }
}

/// Returns the two sides, if both are device memory of `context`. Some such copies are too quick to plan.
#[inline(always)]
fn own_sides<'a>(context: &Context, transfer: &Transfer<'a>) -> Option<[&'a Arc<Resource>; 2]> {
    let own = |memory| match memory {
        Memory::Linear(resource)
            if matches!(resource.storage, Storage::Device { .. })
                && resource.context == *context =>
        {
            Some(resource)
        }
        _ => None,
    };
    Some([own(transfer.dst)?, own(transfer.src)?])
}

/// Returns the sides of a copy that the planner would give to the driver's flat call, and that cannot fail
/// a check. The benchmark `small_copy` rests on skipping the planner for those.
#[inline(always)]
pub(super) fn quick_row<'a>(
    context: &Context,
    transfer: &Transfer<'a>,
) -> Option<[&'a Arc<Resource>; 2]> {
    let row = &transfer.geometry;
    let is_short_row = row.axes.is_empty() && (1..LONG_ROW).contains(&row.width);
    let is_apart = row.dst.abs_diff(row.src) >= row.width as u64;
    (is_short_row && is_apart).then(|| own_sides(context, transfer))?
}

/// Returns the launch of a copy that the planner would give to the kernel for small boxes. The benchmark
/// `fields` rests on skipping the planner for those.
#[inline(always)]
pub(super) fn quick_box<'c>(
    context: &'c Context,
    transfer: &Transfer<'_>,
) -> Option<(&'c Kernels, Launch<SmallBox>)> {
    let Geometry {
        dst,
        src,
        width,
        axes,
    } = &transfer.geometry;
    own_sides(context, transfer).filter(|_| !axes.is_empty())?;
    let launch = small_box(*dst, *src, *width, axes)?;
    Some((kernel::if_loaded(context, launch.kernel)?, launch))
}

/// What the planner may ask about a copy.
struct Facts<'a> {
    context: &'a Context,
    transfer: &'a Transfer<'a>,
    together: usize,
}

impl PlanInputs for Facts<'_> {
    #[inline(always)]
    fn grids(&self) -> [Grid; 2] {
        driver::grids(self.context, self.transfer)
    }

    fn staging(&self) -> Staging {
        staged::state(self.context, self.together)
    }
}

/// Chooses the engine, or refuses the copy. In a batch, `together` counts the bytes that it could be
/// staged with.
#[inline(always)]
pub(super) fn plan(
    queue: &Queue<'_>,
    transfer: &Transfer<'_>,
    options: Option<CopyOptions>,
    together: usize,
) -> Result<Plan> {
    let route = route(queue, transfer.dst, transfer.src);
    let attributes = options.and_then(|options| options.attributes);
    let request = Request {
        engines: options.map_or(Engines::Fastest, |options| options.engines),
        has_attributes: attributes.map_or(Ok(false), |attributes| admit(queue, attributes))?,
    };
    if transfer.has_host_slice() {
        queue.refuse_in_capture("a borrowed host slice cannot be captured, as a replay would outlive it; use a PinnedBuffer, or Stream::upload for constants")?;
        queue.check_may_block()?;
    }
    if route.capturing && (route.dst.needs_peer_call() || route.src.needs_peer_call()) {
        return Err(Error::Capture(
            "pool memory on another GPU cannot be captured without peer access; enable it, or use Stream::zeroed_plain",
        ));
    }
    if matches!(
        (route.dst, route.src),
        (Side::Array(_), _) | (_, Side::Array(_))
    ) {
        queue.refuse_in_body(
            "a loop or a branch cannot copy an array; use a texture or a surface there",
        )?;
    }
    if route.distance() == Distance::OtherGpu {
        check_write_arrives(queue.context(), transfer)?;
    }
    let inputs = Facts {
        context: queue.context(),
        transfer,
        together,
    };
    let mut choice = route.choose(&transfer.geometry, request, &inputs);
    // A relay's buffer is from the pool.
    if route.src.distance() == Distance::OtherGpu
        && queue.context().check_peer_writes_arrive().is_err()
    {
        choice.relay = None;
    }
    Ok(Plan {
        route,
        choice,
        attributes,
    })
}

/// Refuses the same things on every driver, so that a program does not break on a newer one.
/// Returns whether this one takes attributes.
fn admit(queue: &Queue<'_>, attributes: Attributes) -> Result<bool> {
    queue.refuse_in_capture("a copy with options cannot be captured; use Stream::copy")?;
    if queue.timeline().kind() == StreamKind::Legacy {
        return Err(invalid!(
            "a copy with options cannot go on the legacy default stream; use Context::new_stream"
        ));
    }
    match (attributes::available(), attributes.order) {
        (false, SourceOrder::DuringCall) => Err(too_old(
            "source order DuringCall",
            Version::new(12, 8),
            "use SourceOrder::Stream",
        )),
        (false, _) => Ok(false),
        (true, SourceOrder::DuringCall) => queue.check_may_block().map(|()| true),
        (true, _) => Ok(true),
    }
}

#[cold]
fn check_write_arrives(context: &Context, transfer: &Transfer<'_>) -> Result<()> {
    let is_pooled = transfer
        .dst
        .resource()
        .is_some_and(|dst| dst.storage == Storage::Device { plain: false });
    let writers = [Some(context), transfer.src.gpu_context()];
    let is_elsewhere = |owner: &&Context| {
        writers
            .iter()
            .flatten()
            .any(|writer| writer.device() != owner.device())
    };
    let owner = transfer
        .dst
        .gpu_context()
        .filter(|owner| is_pooled && is_elsewhere(owner));
    owner.map_or(Ok(()), Context::check_peer_writes_arrive)
}

pub(super) fn check_contexts(queue: &Queue<'_>, transfer: &Transfer<'_>) -> Result<()> {
    [transfer.dst, transfer.src]
        .into_iter()
        .filter_map(Memory::resource)
        .try_for_each(|resource| queue.check_context_of(resource))
}

impl Plan {
    #[inline]
    pub(super) fn reads_ahead(&self) -> bool {
        self.attributes
            .is_some_and(|attributes| attributes.order != SourceOrder::Stream)
    }

    #[inline]
    pub(super) fn blocks(&self) -> Blocks {
        let during_call = self
            .attributes
            .is_some_and(|attributes| attributes.order == SourceOrder::DuringCall);
        if self.route.pageable_end().is_some() || during_call {
            Blocks::UntilReleased
        } else if self.route.is_host_to_host() || self.choice.relay.is_some() {
            Blocks::InTheDriver
        } else {
            Blocks::Never
        }
    }

    /// Returns the attributes to give the driver. Only stream order follows an unfinished writer.
    pub(super) fn effective(&self, may_read_ahead: bool) -> Attributes {
        let mut attributes = self.attributes.unwrap_or_default();
        if !may_read_ahead && self.route.src != Side::Pageable {
            attributes.order = SourceOrder::Stream;
        }
        attributes
    }
}
