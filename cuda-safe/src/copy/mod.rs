//! Copies and fills. The path is: validate and collapse (`transfer`), see where the sides are (`route`),
//! choose (`plan`), order (`submit`), and run on an `engine`.

mod batch;
mod blocking;
mod engine;
mod fill;
mod options;
mod peer_access;
mod route;
mod submit;
mod transfer;

pub use batch::CopyBatch;
pub(crate) use engine::kernel::{CONDITIONS_SINCE, decide_kernel};
pub use options::{CopyOptions, Location, SourceOrder};
#[doc(inline)]
pub use plan::Engine;

use crate::layout::Geometry;
use crate::memory::{empty_vec, give_to_graph};
use crate::order::{Claim, Freedom, OrderFlags, Queue, Resource, TrackedClaim};
use crate::view::{Memory, Operand};
use crate::{Destination, DeviceBuffer, Result, Source, Stream};
use bytemuck::Pod;
use cuda_safe_plan::copy as plan;
use cuda_safe_trace::Kind;
use cuda_safe_trace::record::Activity;
use std::sync::Arc;
use submit::{Blocks, submit};
use transfer::Transfer;

/// What a call does with its copy or fill.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Queue,
    /// Queues it, into new memory.
    Initialize,
    /// Returns once it has finished.
    Finish,
}

impl Stream {
    /// Copies `src` into `dst`, after earlier work on this stream and after any work elsewhere that
    /// conflicts with it.
    ///
    /// Each side may be host, pinned, device or array memory, of any context on any GPU: see
    /// [`Source`] and [`Destination`]. The shapes must be equal, except that a side with one axis,
    /// such as a slice or a buffer, takes the other side's shape in C order.
    ///
    /// The call returns at once, unless a side is ordinary host memory: it is then done with that
    /// memory when it returns, also when it fails. The driver may also block between two pinned sides.
    ///
    /// ```
    /// # cuda_safe_sim::install();
    /// let device = cuda_safe::Device::get(0)?;
    /// let (here, there) = (device.primary_context()?.new_stream()?, device.create_context()?.new_stream()?);
    /// let field = here.upload(&[0, 1, 2, 3, 4, 5, 6, 7])?;
    /// let mut ghost = there.zeroed::<i32>(4)?;
    ///
    /// there.copy(&mut ghost, field.view([2, 2, 2])?.slice((.., .., 1..))?)?;
    /// assert_eq!(there.download(&ghost)?, [1, 3, 5, 7]);
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::ShapeMismatch`](crate::Error::ShapeMismatch). [`Error::Overlap`](crate::Error::Overlap) if the sides may share an element.
    /// [`Error::Capture`](crate::Error::Capture) for ordinary host memory during a capture.
    #[doc(alias(
        "memcpy",
        "cuMemcpyAsync",
        "cuMemcpy2DAsync",
        "cuMemcpy3DAsync",
        "cuMemcpyPeerAsync",
        "cuMemcpy3DPeerAsync"
    ))]
    #[inline]
    #[track_caller]
    pub fn copy<T>(&self, dst: impl Destination<T>, src: impl Source<T>) -> Result<()> {
        let (dst, src) = (dst.into_destination(), src.into_source());
        let mut transfer = Transfer::of_first_elements(&dst, &src);
        transfer.extend(&dst, &src)?;
        let Geometry {
            dst, src, width, ..
        } = transfer.geometry;
        match route::quick_row(self.context(), &transfer) {
            Some([to, from]) => self.copy_row((to, dst), (from, src), width),
            None => self.run(&transfer, None, Purpose::Queue),
        }
    }

    /// Like [`copy`](Self::copy), with the driver's attributes or a choice of engines.
    ///
    /// # Errors
    /// Also, unless the options are just [`CopyOptions::driver_only`] or [`CopyOptions::new`]: [`Error::Capture`](crate::Error::Capture) during a
    /// capture, [`Error::InvalidArgument`](crate::Error::InvalidArgument) on the legacy default stream, and [`Error::Unsupported`](crate::Error::Unsupported)
    /// for [`SourceOrder::DuringCall`] before 12.8.
    #[doc(alias("cuMemcpyWithAttributesAsync", "cuMemcpy3DWithAttributesAsync"))]
    #[track_caller]
    pub fn copy_with<T>(
        &self,
        dst: impl Destination<T>,
        src: impl Source<T>,
        options: CopyOptions,
    ) -> Result<()> {
        let transfer = Transfer::new(dst.into_destination(), src.into_source())?;
        self.run(&transfer, Some(options), Purpose::Queue)
    }

    /// Returns the engine that [`copy`](Self::copy), or with options [`copy_with`](Self::copy_with),
    /// would choose, and copies nothing. An engine that then cannot start leaves the copy to the driver.
    ///
    /// # Errors
    /// Those that the copy would be refused with.
    pub fn copy_engine<T>(
        &self,
        dst: impl Destination<T>,
        src: impl Source<T>,
        options: Option<CopyOptions>,
    ) -> Result<Engine> {
        let transfer = Transfer::checked(dst.into_destination(), src.into_source())?;
        let queue = self.enter()?;
        route::check_contexts(&queue, &transfer)?;
        Ok(route::plan(&queue, &transfer, options, 0)?.choice.engine)
    }

    /// Allocates a buffer in this stream's context and copies `src` into it, in C order. The source
    /// may be anywhere, so this also clones a buffer or packs a view.
    ///
    /// During a capture, each replay copies it again. A host slice is read at once, and the graph keeps its bytes.
    ///
    /// # Errors
    /// Those of [`zeroed`](Self::zeroed) and of [`copy`](Self::copy).
    #[doc(alias("clone_htod", "cuMemcpyHtoDAsync"))]
    #[track_caller]
    pub fn upload<T: Pod>(&self, src: impl Source<T>) -> Result<DeviceBuffer<T>> {
        let src = src.into_source();
        if src.memory.resource().is_none() && self.is_in_our_capture() {
            return self.upload_constants(src);
        }
        // SAFETY: the copy writes every element, and the buffer is dropped if that fails.
        self.copy_into_new(src, |stream, len| unsafe { stream.uninit(len) })
    }

    #[cold]
    #[track_caller]
    fn upload_constants<T: Pod>(&self, src: Operand<'_>) -> Result<DeviceBuffer<T>> {
        // SAFETY: as in `upload`.
        let new = |stream: &Self, len| unsafe { stream.uninit::<T>(len) };
        let (queue, context) = (self.enter()?, self.context());
        let mut kept = context.outside_capture(|stream| stream.copy_into_new(src, new))?;
        give_to_graph(&queue, &mut kept.resource);
        self.copy_into_new(kept.operand(), new)
    }

    /// Copies a result into a buffer that can outlive a capture which [shares its temporaries](crate::Capture::share_temporaries).
    ///
    /// It is for code that cannot know which of its allocations will be its result. Drop `result` before the capture
    /// ends. It cannot stay where it is, since the other graphs use that place.
    ///
    /// ```
    /// # cuda_safe_sim::install();
    /// let stream = cuda_safe::Device::get(0)?.primary_context()?.new_stream()?;
    /// let forward = || stream.upload(&[1, 2, 3]);
    ///
    /// let pool = cuda_safe::GraphPool::new();
    /// let (graph, output) = stream.capture(|capture| {
    ///     capture.share_temporaries(&pool);
    ///     stream.keep_output(&forward()?)
    /// })?;
    /// stream.replay(&graph)?;
    /// assert_eq!(stream.download(&output)?, [1, 2, 3]);
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    ///
    /// # Errors
    /// Those of [`zeroed_output`](Self::zeroed_output) and of [`copy`](Self::copy).
    #[track_caller]
    pub fn keep_output<T: Pod>(&self, result: impl Source<T>) -> Result<DeviceBuffer<T>> {
        self.copy_into_new(result.into_source(), Self::output)
    }

    #[inline]
    #[track_caller]
    fn copy_into_new<T: Pod>(
        &self,
        src: Operand<'_>,
        allocate: impl FnOnce(&Self, usize) -> Result<DeviceBuffer<T>>,
    ) -> Result<DeviceBuffer<T>> {
        (src.memory.resource()).map_or(Ok(()), |resource| resource.context.check())?;
        let buffer = allocate(self, src.dims.len())?;
        let transfer = Transfer::new(buffer.operand(), src)?;
        self.run(&transfer, None, Purpose::Initialize)?;
        Ok(buffer)
    }

    /// Copies `src` into a new vector, in C order, and blocks until it is there.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory) if the host has no room, and [`Error::Capture`](crate::Error::Capture) during a capture.
    #[doc(alias("clone_dtoh", "cuMemcpyDtoHAsync"))]
    #[track_caller]
    pub fn download<T: Pod>(&self, src: impl Source<T>) -> Result<Vec<T>> {
        let src = src.into_source();
        let len = src.dims.len();
        let mut elements = empty_vec::<T>(len)?;
        let address = elements.as_mut_ptr().expose_provenance() as u64;
        let transfer = Transfer::new(Operand::flat::<T>(Memory::Host, address, len), src)?;
        self.run(&transfer, None, Purpose::Queue)?;
        // SAFETY: there is room for them, and the copy has written them all.
        unsafe { elements.set_len(len) };
        Ok(elements)
    }

    #[track_caller]
    fn run(
        &self,
        transfer: &Transfer<'_>,
        options: Option<CopyOptions>,
        purpose: Purpose,
    ) -> Result<()> {
        let place = std::panic::Location::caller();
        transfer.with_claims(
            #[inline(always)]
            |claims| {
                transfer.check_apart(claims)?;
                let queue = self.enter_from(place)?;
                let is_plain = options.is_none() && purpose == Purpose::Queue;
                let quick = route::quick_box(self.context(), transfer).filter(|_| is_plain);
                let (Some((kernels, launch)), [dst, src]) = (quick, claims) else {
                    return Self::plan_and_run(&queue, transfer, claims, options, purpose);
                };
                let claims = &mut [TrackedClaim::new(dst), TrackedClaim::new(src)];
                queue.order_inline(
                    claims,
                    OrderFlags::CHECKED,
                    || (Freedom::Copy, Some(transfer.activity(Engine::Kernel))),
                    |_| kernels.launch(queue.raw(), launch),
                )
            },
        )
    }

    /// Queues a copy that `route::quick_row` has picked. Each side is its memory and an address in that.
    #[inline(never)]
    #[track_caller]
    fn copy_row(
        &self,
        dst: (&Arc<Resource>, u64),
        src: (&Arc<Resource>, u64),
        bytes: usize,
    ) -> Result<()> {
        let queue = self.enter()?;
        let (write, read) = (
            Claim::writing(dst.0, dst.1, bytes),
            Claim::reading(src.0, src.1, bytes),
        );
        let claims = &mut [TrackedClaim::new(&write), TrackedClaim::new(&read)];
        queue.order_inline(
            claims,
            OrderFlags::CHECKED,
            || {
                (
                    Freedom::Copy,
                    Some(Activity::Bytes(
                        Kind::Copy,
                        transfer::ON_THE_GPU,
                        "Driver",
                        bytes as u64,
                    )),
                )
            },
            #[inline(always)]
            |_| engine::driver::copy_device_row(queue.raw(), dst.1, src.1, bytes),
        )
    }

    #[inline(never)]
    fn plan_and_run(
        queue: &Queue<'_>,
        transfer: &Transfer<'_>,
        claims: &[Claim<'_>],
        options: Option<CopyOptions>,
        purpose: Purpose,
    ) -> Result<()> {
        let mut plan = route::plan(queue, transfer, options, 0)?;
        if transfer.is_empty() {
            return route::check_contexts(queue, transfer);
        }
        plan.prepare(queue, transfer);
        // These block anyway. Waiting first keeps other threads' use of the memory from waiting too.
        if matches!(plan.choice.engine, Engine::Staged | Engine::Host) {
            queue.synchronize()?;
        }
        if plan.route.pageable_end().is_some() && options.is_none_or(CopyOptions::is_fastest) {
            engine::staged::count(queue.context(), transfer.geometry.bytes());
        }
        let flags = OrderFlags {
            reads_ahead: plan.reads_ahead(),
            initializes: purpose == Purpose::Initialize,
            ..OrderFlags::default()
        };
        let blocks = match purpose {
            Purpose::Finish => Blocks::UntilFinished,
            Purpose::Queue | Purpose::Initialize => plan.blocks(),
        };
        let mut scratch = engine::Scratch::default();
        let work = |may_read_ahead| plan.execute(queue, transfer, may_read_ahead, &mut scratch);
        let describe = || Some(transfer.activity(plan.choice.engine));
        submit(queue, claims, flags, blocks, &describe, work)
    }
}
