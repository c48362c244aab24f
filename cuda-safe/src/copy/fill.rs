//! Setting every element to one value, and the arrays that start as zeros.

use super::engine::{host, kernel};
use super::plan::kernel::{Kernel, VALUE_BYTES};
use super::plan::{Chunks, End};
use super::submit::{Blocks, Stage, submit};
use super::transfer::Transfer;
use super::{Purpose, route};
use crate::args::Read;
use crate::driver::call;
use crate::layout::Geometry;
use crate::memory::zeroed_vec;
use crate::order::{Mode, OrderFlags, Queue};
use crate::view::{ArrayKind, Operand};
use crate::{Array, Destination, MipmappedArray, Result, Stream, Texel};
use bytemuck::Pod;
use cuda_safe_trace::record::Activity;

/// The most memory that a fill by copying takes for its pattern.
const PATTERN_BYTES: usize = 16 << 20;

impl Stream {
    /// Sets every element of `dst` to `value`, ordered like a [`copy`](Self::copy).
    ///
    /// # Errors
    /// [`Error::Capture`](crate::Error::Capture) during a capture, for ordinary host memory, an
    /// array, another context's global, or another GPU's memory without peer access.
    #[doc(alias("memset", "cuMemsetD8Async", "cuMemsetD32Async"))]
    #[track_caller]
    pub fn fill<T: Pod>(&self, dst: impl Destination<T>, value: T) -> Result<()> {
        fill(self, &dst.into_destination(), value, Purpose::Queue)
    }

    /// Allocates a zeroed [`Array`] of one, two or three axes.
    ///
    /// # Errors
    /// Those of [`zeroed`](Self::zeroed), [`Error::Capture`](crate::Error::Capture) during a capture, and [`Error::InvalidArgument`](crate::Error::InvalidArgument)
    /// for a shape that is empty or beyond the GPU's limits.
    #[doc(alias("cuArrayCreate", "cuArray3DCreate"))]
    #[track_caller]
    pub fn zeroed_array<T: Texel, const N: usize>(&self, shape: [usize; N]) -> Result<Array<T, N>> {
        self.zeroed_array_of(shape, ArrayKind::Plain)
    }

    /// Like [`zeroed_array`](Self::zeroed_array), where the first of two or three axes counts layers.
    #[track_caller]
    pub fn zeroed_layered_array<T: Texel, const N: usize>(
        &self,
        shape: [usize; N],
    ) -> Result<Array<T, N>> {
        const {
            assert!(
                N >= 2,
                "a layered array has its layers and at least one more axis"
            )
        };
        self.zeroed_array_of(shape, ArrayKind::Layered)
    }

    /// Like [`zeroed_array`](Self::zeroed_array), with `levels` levels that each halve every axis,
    /// down to a length of 1.
    #[doc(alias = "cuMipmappedArrayCreate")]
    #[track_caller]
    pub fn zeroed_mipmap<T: Texel, const N: usize>(
        &self,
        shape: [usize; N],
        levels: usize,
    ) -> Result<MipmappedArray<T, N>> {
        let mut mipmap = MipmappedArray::allocate(self, shape, levels)?;
        for level in mipmap.levels_mut() {
            fill(self, &level.operand(), T::zeroed(), Purpose::Initialize)?;
        }
        Ok(mipmap)
    }

    #[track_caller]
    fn zeroed_array_of<T: Texel, const N: usize>(
        &self,
        shape: [usize; N],
        kind: ArrayKind,
    ) -> Result<Array<T, N>> {
        let array = Array::allocate(self, shape, kind)?;
        fill(self, &array.operand(), T::zeroed(), Purpose::Initialize).map(|()| array)
    }
}

/// Describes runs of `width` bytes at each element of `dst`, which is not empty. The source's
/// strides are the destination's times `src_scale`.
fn geometry(dst: &Operand<'_>, address: u64, width: usize, src_scale: isize) -> Geometry {
    let mut flat = (0, 0);
    let axes = dst.axes(&mut flat);
    Geometry::collapse(
        address,
        address,
        width,
        axes.iter()
            .map(|&(len, stride)| (len, stride, stride.wrapping_mul(src_scale))),
    )
}

/// Fills a host slice.
pub(super) fn on_host<T: Pod>(dst: &Operand<'_>, value: &T) {
    if dst.dims.len() > 0 {
        let src = std::ptr::from_ref(value).expose_provenance() as u64;
        // SAFETY: the destination is borrowed exclusively, and every run reads the one value.
        unsafe {
            host::copy(&Geometry {
                src,
                ..geometry(dst, dst.address, dst.element, 0)
            })
        };
    }
}

#[track_caller]
pub(super) fn fill<T: Pod>(
    stream: &Stream,
    dst: &Operand<'_>,
    value: T,
    purpose: Purpose,
) -> Result<()> {
    let queue = stream.enter()?;
    let Some(resource) = dst.memory.resource() else {
        return queue
            .refuse_in_capture(crate::driver::scope::BLOCKS_IN_CAPTURE)
            .map(|()| on_host(dst, &value));
    };
    queue.check_context_of(resource)?;
    if dst.dims.len() == 0 {
        return Ok(());
    }
    let in_reach = route::route(&queue, dst.memory, dst.memory)
        .dst
        .for_kernel()
        .is_some();
    if in_reach && let Some(queued) = in_place(&queue, dst, bytemuck::bytes_of(&value), purpose) {
        return queued;
    }
    queue.refuse_in_capture("this memory is filled from a temporary buffer, so that cannot be captured; copy from a buffer")?;
    drop(queue);

    // Anything can be copied to. The pattern comes from the host where the kernels did not load.
    let len = dst.dims.len().min((PATTERN_BYTES / dst.element).max(1));
    if in_reach {
        let mut pattern = zeroed_vec(len)?;
        pattern.fill(value);
        by_copies(stream, dst, &(&pattern).into_source(), purpose)
    } else {
        // SAFETY: the fill writes every element before the copies read it.
        let mut pattern = unsafe { stream.uninit(len) }?;
        stream.fill(&mut pattern, value)?;
        by_copies(stream, dst, &pattern.operand(), purpose)
    }
}

#[track_caller]
fn by_copies(
    stream: &Stream,
    dst: &Operand<'_>,
    pattern: &Operand<'_>,
    purpose: Purpose,
) -> Result<()> {
    let element = dst.element;
    let chunks = Chunks::new(
        &geometry(dst, dst.address, element, 1),
        pattern.dims.len() * element,
        End::Dst,
    );
    for index in 0..chunks.count() {
        let geometry = chunks.legs(index, pattern.address).1;
        stream.run(
            &Transfer {
                dst: dst.memory,
                src: pattern.memory,
                geometry,
                element,
            },
            None,
            purpose,
        )?;
    }
    Ok(())
}

/// Fills by a memset or a kernel. `None` means that neither can do it.
fn in_place(
    queue: &Queue<'_>,
    dst: &Operand<'_>,
    value: &[u8],
    purpose: Purpose,
) -> Option<Result<()>> {
    let (context, stream) = (queue.context(), queue.raw());
    let address = dst.memory.for_kernel(dst.address);
    // The widest unit, up to 16 bytes, at which every element starts and ends.
    let unit = 1 << (address | value.len() as u64 | 16).trailing_zeros();
    let repeats =
        |&period: &usize| period <= unit && value.iter().zip(&value[period..]).all(|(a, b)| a == b);
    let period = [1, 2, 4, 8, 16].into_iter().find(repeats);
    let pattern =
        |bytes: &[u8]| std::array::from_fn::<u8, 16, _>(|index| bytes[index % bytes.len()]);
    let whole = geometry(dst, address, value.len(), 1);
    let claim = [dst.claim(Mode::Write)?];
    let blocks = if purpose == Purpose::Finish {
        Blocks::UntilFinished
    } else {
        Blocks::Never
    };
    let run = |engine, work: &dyn Fn() -> Result<()>| {
        let describe = || Some(Activity::fill(engine, whole.bytes()));
        Some(submit(
            queue,
            &claim,
            OrderFlags::default(),
            blocks,
            &describe,
            |_| work().map(|()| Stage::Queued),
        ))
    };

    if let Some(period @ ..=4) = period
        && whole.axes.is_empty()
        && dst.memory.gpu_context() == Some(context)
    {
        let ([a, b, c, d, ..], count) = (pattern(&value[..period]), whole.width / period);
        // SAFETY: the range is the claimed destination, and is aligned to the period.
        return run("Driver", &|| unsafe {
            match period {
                1 => call!(cuMemsetD8Async(whole.dst, a, count, stream)),
                2 => call!(cuMemsetD16Async(
                    whole.dst,
                    u16::from_ne_bytes([a, b]),
                    count,
                    stream
                )),
                _ => call!(cuMemsetD32Async(
                    whole.dst,
                    u32::from_ne_bytes([a, b, c, d]),
                    count,
                    stream
                )),
            }
        });
    }
    let kernels = kernel::load(context, Kernel::Fill)?;
    run("Kernel", &|| match period {
        Some(period) => kernels.fill(stream, &whole, pattern(&value[..period])),
        // One pass for as much of the element as a kernel's parameters hold.
        None => (value
            .chunks(VALUE_BYTES)
            .zip((address..).step_by(VALUE_BYTES)))
        .try_for_each(|(part, address)| {
            kernels.repeat(stream, &geometry(dst, address, part.len(), 0), part)
        }),
    })
}
