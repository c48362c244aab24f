//! Allocating device memory.

use super::kinds::{Empty, Mapped, Plain};
use super::{DeviceBuffer, pool};
use crate::context::Holder;
use crate::driver::call;
use crate::driver::scope;
use crate::layout::byte_len;
use crate::order::{
    Claim, Freedom, Mode, Operation, OrderFlags, Queue, Recording, Request, Resource, Segment,
    SegmentPlan, Storage, TrackedClaim, gather,
};
use crate::{Error, Result, Stream};
use bytemuck::Pod;
use cuda_safe_trace::record::Activity;
use std::sync::Arc;

pub(crate) const ALLOCATES_IN_CAPTURE: &str =
    "an array or plain memory cannot be allocated during a capture; allocate it before";

pub(crate) const OUTLIVES_BODY: &str = "a buffer that is allocated in a loop or a branch cannot outlive it, since that \
    may never run; allocate it before, and copy into it";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Allocation {
    Zeroed,
    ZeroedPlain,
    ZeroedOutput,
    /// Like `ZeroedOutput`, but a replay does not set it to zero.
    Output,
    Uninit,
}

impl Stream {
    /// Allocates `len` elements and sets them to zero, in stream order, without blocking the host.
    ///
    /// The memory comes from the context's [`Pool`](crate::Pool) where the GPU has pools.
    ///
    /// During a capture, each replay sets it to zero again. Once it has been dropped, the graph reuses
    /// its place. If it outlives the capture, it is an ordinary buffer from then on.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`]; [`Error::InvalidArgument`] if the size overflows.
    #[doc(alias("cuMemAllocAsync", "cuMemAllocFromPoolAsync", "alloc_zeros"))]
    #[track_caller]
    pub fn zeroed<T: Pod>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        self.allocate(len, Allocation::Zeroed)
    }

    /// Like [`zeroed`](Self::zeroed), with plain `cuMemAlloc` memory, which CUDA-aware MPI and IPC
    /// need. Allocating it is slow, and dropping it blocks until the context is idle. It is refused
    /// during a capture.
    #[doc(alias = "cuMemAlloc")]
    #[track_caller]
    pub fn zeroed_plain<T: Pod>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        self.allocate(len, Allocation::ZeroedPlain)
    }

    /// Like [`zeroed`](Self::zeroed), for a buffer that is to outlive a capture. It is an allocation of its
    /// own, which it has to be if the capture [shares its temporaries](crate::Capture::share_temporaries).
    ///
    /// # Errors
    /// Also [`Error::Capture`] in the body of a loop or a branch.
    #[track_caller]
    pub fn zeroed_output<T: Pod>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        self.allocate(len, Allocation::ZeroedOutput)
    }

    /// Like `zeroed_output`, for a buffer that each replay writes whole.
    pub(crate) fn output<T: Pod>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        self.allocate(len, Allocation::Output)
    }

    /// Like [`zeroed`](Self::zeroed), without the zeroing.
    ///
    /// # Safety
    /// No element may be read, by a copy or by a kernel, before it has been written.
    pub unsafe fn uninit<T: Pod>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        self.allocate(len, Allocation::Uninit)
    }

    #[track_caller]
    fn allocate<T: Pod>(&self, len: usize, allocation: Allocation) -> Result<DeviceBuffer<T>> {
        let bytes = byte_len::<T>(len)?;
        Ok(DeviceBuffer::new(
            allocate(&self.enter()?, bytes, allocation)?,
            len,
        ))
    }
}

/// Allocates memory that one of our own calls writes before it reads it.
pub(crate) fn scratch(queue: &Queue<'_>, bytes: usize) -> Result<Arc<Resource>> {
    allocate(queue, bytes, Allocation::Uninit)
}

#[inline(always)]
fn allocate(queue: &Queue<'_>, bytes: usize, allocation: Allocation) -> Result<Arc<Resource>> {
    let context = queue.context();
    if bytes == 0 {
        let empty = Empty(Storage::Device { plain: true });
        return Ok(Resource::track(context, empty, 0, 0));
    }
    if let Some(recording) = queue.recording() {
        return in_capture(queue, recording, bytes, allocation);
    }
    let initialize = |resource: Arc<Resource>, operation: &mut Operation<'_>| {
        if allocation != Allocation::Uninit {
            // So that the first use elsewhere does not wait for later work too.
            operation.wants_event = true;
            // SAFETY: these are the bytes that were just allocated, in this stream's order.
            let zero = || unsafe { call!(cuMemsetD8Async(resource.base, 0, bytes, queue.raw())) };
            queue.watch(
                || Some(Activity::fill("Driver", bytes)),
                [].into_iter(),
                zero,
            )?;
        }
        Ok(resource)
    };
    context.with_room(Some(bytes), || {
        if allocation != Allocation::ZeroedPlain
            && let Some(pooled) = pool::allocate(queue, bytes, initialize)?
        {
            return Ok(pooled);
        }
        let plain = Plain::allocate(context, bytes, queue.current())?;
        queue.in_operation(|operation| initialize(plain.allocated_by(operation), operation))
    })
}

#[inline(never)]
fn in_capture(
    queue: &Queue<'_>,
    recording: &Recording,
    bytes: usize,
    allocation: Allocation,
) -> Result<Arc<Resource>> {
    let context = queue.context();
    let now = |bytes, allocation| {
        Ok(context
            .outside_capture(|stream| stream.allocate::<u8>(bytes, allocation))?
            .resource)
    };
    let resource = match allocation {
        Allocation::ZeroedPlain => return Err(Error::Capture(ALLOCATES_IN_CAPTURE)),
        Allocation::ZeroedOutput | Allocation::Output => {
            queue.refuse_in_body(OUTLIVES_BODY)?;
            now(bytes, Allocation::Zeroed).inspect(|output| recording.note_allocation(output))
        }
        Allocation::Zeroed | Allocation::Uninit => {
            // Peer access would not open virtual memory.
            let can_remap = context.limits().has_virtual_memory && !context.is_reached_by_a_peer();
            let request = Request {
                context,
                bytes,
                can_remap,
                avoids_recent: false,
                depth: 0,
            };
            recording.temporary(request, |segment| match segment.is_virtual {
                true => virtual_segment(queue, segment),
                false => now(segment.bytes, Allocation::Uninit).map(|mut addresses| {
                    count_as_graph(&mut addresses);
                    Segment {
                        addresses,
                        pages: None,
                    }
                }),
            })
        }
    }?;
    if matches!(allocation, Allocation::Zeroed | Allocation::ZeroedOutput) {
        set_to_zero(queue, &resource, resource.base, resource.bytes)?;
    }
    Ok(resource)
}

/// Makes the memory report show a new, ordinary allocation under graphs.
fn count_as_graph(new: &mut Arc<Resource>) {
    if let Some(plain) = new.kind::<Plain>() {
        plain.charge.move_to(Holder::Graphs);
    } else if let Some(pooled) = Arc::get_mut(new).filter(|it| it.bytes > 0) {
        let charge = pooled.context.charge(Holder::GraphsInPool, pooled.bytes);
        pooled.set_kind(pool::Pooled(charge));
    }
}

/// Makes a new, ordinary allocation part of the memory of the graph that `queue` records.
pub(crate) fn give_to_graph(queue: &Queue<'_>, new: &mut Arc<Resource>) {
    count_as_graph(new);
    (queue.recording()).inspect(|recording| recording.note_allocation(new));
}

fn virtual_segment(queue: &Queue<'_>, plan: &SegmentPlan) -> Result<Segment> {
    let context = queue.context();
    let allocate = || Mapped::allocate(context, plan, queue.current());
    let segment = scope::ignoring_captures(|| context.with_room(Some(plan.bytes), allocate))?;
    if !plan.reused.is_empty() {
        // On every stream, its users come after those of the same memory at the old addresses.
        let old = (plan.reused.iter()).map(|(old, mapping)| {
            Claim::writing(old, old.base + mapping.start as u64, mapping.len())
        });
        let claims = gather(
            old.chain([Claim::whole(&segment.addresses, Mode::Write)])
                .collect(),
        );
        queue.order(
            &mut Vec::from_iter(claims.iter().map(TrackedClaim::new)),
            OrderFlags::default(),
            &|| None,
            &mut |_| Ok(()),
        )?;
    }
    Ok(segment)
}

/// Queues zeros for some bytes of `whole`, which is in the stream's context.
pub(crate) fn set_to_zero(
    queue: &Queue<'_>,
    whole: &Arc<Resource>,
    address: u64,
    bytes: usize,
) -> Result<()> {
    let claim = Claim::writing(whole, address, bytes);
    let flags = OrderFlags {
        initializes: true,
        freedom: Freedom::Copy,
        ..OrderFlags::default()
    };
    let describe = || Some(Activity::fill("Driver", bytes));
    queue.order(
        &mut [TrackedClaim::new(&claim)],
        flags,
        &describe,
        &mut |_| {
            // SAFETY: these are the bytes that are claimed.
            unsafe { call!(cuMemsetD8Async(address, 0, bytes, queue.raw())) }
        },
    )
}

/// Allocates on the host, with an error where that fails.
pub(crate) fn zeroed_vec<T: Pod>(len: usize) -> Result<Vec<T>> {
    let bytes = byte_len::<T>(len)?;
    bytemuck::try_zeroed_vec(len).map_err(|()| Error::no_host_memory(bytes))
}

/// Like `zeroed_vec`, with room for `len` elements and none in it.
pub(crate) fn empty_vec<T: Pod>(len: usize) -> Result<Vec<T>> {
    let (bytes, mut elements) = (byte_len::<T>(len)?, Vec::new());
    match elements.try_reserve_exact(len) {
        Ok(()) => Ok(elements),
        Err(_) => Err(Error::no_host_memory(bytes)),
    }
}
