//! Planning a copy for a stream, ordering it, and handing it to its engine.

use super::options::Attributes;
use super::plan::{Distance, Engine, Route, Side, Wish};
use super::transfer::Transfer;
use super::{CopyOptions, SourceOrder, attributes, builtin, direct, host, staging};
use crate::driver::{self, call};
use crate::error::invalid;
use crate::memory::Memory;
use crate::order::{Origin, Place, Purpose};
use crate::stream::{Kind, Queue};
use crate::{Context, Error, Result, Stream};
use cuda_sys::{CUpointer_attribute, Version};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Manner {
    Queued,
    /// Queued, and the destination is new.
    Initialize,
    /// Finished when the call returns.
    Blocking,
}

#[derive(Clone, Copy)]
pub(super) struct Plan {
    pub(super) route: Route,
    pub(super) engine: Engine,
    pub(super) attributes: Option<Attributes>,
}

/// The largest pageable source that the driver is known to read during the call when it is asked
/// to. From 1 MiB on it is known not to.
const READ_DURING_CALL: usize = 64 << 10;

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
    match resource.place {
        Place::Pinned { .. } => Side::Pinned,
        Place::Opaque => Side::Array(distance),
        Place::Device(origin) => {
            // Foreign memory may be from a pool that nobody has opened to this GPU.
            let reachable = context.reaches(resource)
                && (origin != Origin::Foreign || distance != Distance::OtherGpu);
            Side::Device {
                distance,
                reachable,
                plain: matches!(origin, Origin::Plain | Origin::Module),
            }
        }
    }
}

#[inline(always)]
pub(super) fn route(queue: &Queue<'_>, dst: Memory<'_>, src: Memory<'_>) -> Route {
    let context = queue.stream().context();
    Route {
        dst: side(context, dst),
        src: side(context, src),
        capturing: queue.is_capturing(),
    }
}

/// Chooses the engine, or refuses the copy.
#[inline(always)]
pub(super) fn plan(
    queue: &Queue<'_>,
    transfer: &Transfer<'_>,
    options: Option<CopyOptions>,
) -> Result<Plan> {
    let route = route(queue, transfer.dst, transfer.src);
    let attributes = options.and_then(|options| options.attributes);
    let wish = match (options, attributes) {
        (None, _) => Wish::Fastest,
        (_, None) => Wish::PlainCalls,
        (_, Some(attributes)) => admit(queue, attributes)?,
    };
    if transfer.has_host_slice() {
        queue.refuse_in_capture("a borrowed host slice cannot be captured, as a replay would outlive it; use a PinnedBuffer")?;
        queue.check_may_block()?;
    }
    if route.capturing && (route.dst.needs_peer_call() || route.src.needs_peer_call()) {
        return Err(Error::Capture(
            "pool memory on another GPU cannot be captured without peer access; enable it, or use Stream::zeroed_plain",
        ));
    }
    let context = queue.stream().context();
    let calls = || direct::pieces(context, transfer).count();
    let engine = route.choose(&transfer.geometry, wish, calls, || {
        context.staging_threads()
    });
    Ok(Plan {
        route,
        engine,
        attributes,
    })
}

/// Refuses the same things on every driver, so that a program does not break on a newer one.
fn admit(queue: &Queue<'_>, attributes: Attributes) -> Result<Wish> {
    queue.refuse_in_capture("a copy with options cannot be captured; use Stream::copy")?;
    if queue.stream().timeline().kind() == Kind::Legacy {
        return Err(invalid!(
            "a copy with options cannot go on the legacy default stream; use Context::new_stream"
        ));
    }
    match (attributes::available(), attributes.order) {
        (false, SourceOrder::DuringCall) => Err(driver::too_old(
            "source order DuringCall",
            Version::new(12, 8),
            "use SourceOrder::Stream",
        )),
        (false, _) => Ok(Wish::PlainCalls),
        (true, SourceOrder::DuringCall) => queue.check_may_block().map(|()| Wish::AttributeCalls),
        (true, _) => Ok(Wish::AttributeCalls),
    }
}

pub(super) fn copy(
    stream: &Stream,
    transfer: &Transfer<'_>,
    options: Option<CopyOptions>,
    manner: Manner,
) -> Result<()> {
    let queue = stream.enter()?;
    let plan = plan(&queue, transfer, options)?;
    if transfer.is_empty() {
        return check_contexts(&queue, transfer);
    }
    // These block anyway. Waiting first keeps other threads' use of the memory from waiting too.
    if matches!(plan.engine, Engine::Staged | Engine::Host) {
        queue.drain()?;
    }
    let purpose = match manner {
        Manner::Initialize => Purpose::Initialize,
        _ if plan.reads_ahead() => Purpose::ReadAhead,
        _ => Purpose::Plain,
    };
    let mut started = false;
    let mut work = |may_read_ahead| {
        started = true;
        plan.execute(&queue, transfer, may_read_ahead, manner)
    };
    let holds_caller = plan.holds_caller(transfer);
    let _on_unwind = holds_caller.then(|| queue.drain_on_unwind());
    let queued = match (purpose, manner, plan.engine) {
        (Purpose::Plain, Manner::Queued, Engine::Driver | Engine::Kernel) if !holds_caller => {
            queue.ordered_briefly(&transfer.claims(), || work(false))
        }
        _ => queue.ordered(&transfer.claims(), purpose, work),
    };
    let done_with_source = matches!(queued, Ok(true));
    if started && (manner == Manner::Blocking || (holds_caller && !done_with_source)) {
        return queued.and(queue.drain());
    }
    queued.map(drop)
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

    /// Returns whether the call may not return while the copy can still touch the caller's memory.
    #[inline]
    pub(super) fn holds_caller(&self, transfer: &Transfer<'_>) -> bool {
        transfer.has_host_slice()
            || self
                .attributes
                .is_some_and(|attributes| attributes.order == SourceOrder::DuringCall)
    }

    /// Returns the attributes to give the driver. Only stream order follows an unfinished writer.
    pub(super) fn effective(&self, may_read_ahead: bool) -> Attributes {
        let mut attributes = self.attributes.unwrap_or_default();
        if !may_read_ahead && self.route.src != Side::Pageable {
            attributes.order = SourceOrder::Stream;
        }
        attributes
    }

    /// Queues the copy, inside `Queue::ordered`. Returns `true` only if it has already let go of
    /// the caller's memory: otherwise a caller that `holds_caller` must drain the stream.
    #[inline]
    pub(super) fn execute(
        &self,
        queue: &Queue<'_>,
        transfer: &Transfer<'_>,
        may_read_ahead: bool,
        manner: Manner,
    ) -> Result<bool> {
        let one_pageable_row = self.route.src == Side::Pageable
            && transfer.geometry.axes.is_empty()
            && matches!(transfer.dst, Memory::Linear(_));
        match self.engine {
            Engine::Host => {
                queue.drain()?;
                // SAFETY: the stream has passed its waits, and the trackers are still locked.
                unsafe { host::copy(&transfer.geometry) };
                return Ok(true);
            }
            Engine::Attributes => {
                let attributes = self.effective(may_read_ahead);
                attributes::copy(queue, transfer, attributes)?;
                let small = transfer.geometry.width <= READ_DURING_CALL;
                return Ok(one_pageable_row
                    && small
                    && attributes.order == SourceOrder::DuringCall);
            }
            Engine::Kernel => {
                if let Some(kernels) = builtin::kernels(queue.stream().context(), queue.current()) {
                    return kernels.copy(queue.raw(), transfer).map(|()| false);
                }
            }
            Engine::Staged => {
                if let Some(outcome) = staging::copy(queue, transfer) {
                    return outcome.map(|()| true);
                }
            }
            Engine::Driver | Engine::Peer => {}
        }
        let context = queue.stream().context();
        match self.route.driver_engine() {
            Engine::Peer if manner == Manner::Blocking => {
                direct::peer_blocking(queue, transfer).map(|()| false)
            }
            Engine::Peer => direct::peer(queue, transfer).map(|()| false),
            _ => {
                direct::plain(context, queue.raw(), transfer)?;
                Ok(one_pageable_row && driver_has_copied(context, transfer.geometry.src))
            }
        }
    }
}

/// Returns whether a flat upload from `address` went through the driver's own bounce buffer. It
/// reads the memory later instead if that is pinned, or if the GPU can reach any host memory.
fn driver_has_copied(context: &Context, address: u64) -> bool {
    let (mut attribute, mut kind) = (
        CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        u32::MAX,
    );
    let mut place = (&raw mut kind).cast();
    // SAFETY: there is one attribute and one place of its size. An unknown address gives 0.
    let mut ask = || unsafe {
        call!(cuPointerGetAttributes(
            1,
            &mut attribute,
            &mut place,
            address
        ))
    };
    !context.limits().reads_pageable && ask().is_ok() && kind == 0
}
