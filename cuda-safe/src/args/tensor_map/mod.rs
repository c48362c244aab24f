//! Views as the tensor memory accelerator (TMA) takes them.

mod tiling;

use super::{Describe, Fields};
use crate::Result;
use crate::driver::{self, call};
use crate::error::invalid;
use crate::view::{Memory, Operand, View, ViewCell, ViewMut};
use bytemuck::Pod;
use cuda_sys::{CUresult, CUtensorMap, CUtensorMapInterleave, Version};
use std::{fmt, ptr};
use tiling::Tiling;

/// On compute capability 10 to 12, this bit of a map's second word lets the GPU touch [`LARGE_WINDOW`] bytes from
/// the map's address on. Drivers to 13.3 at least set it also where fewer are mapped, and kernels then fault at times.
const HAS_LARGE_WINDOW: u64 = 1 << 21;
const LARGE_WINDOW: u64 = 128 << 10;

/// How a [`TensorMap`] moves its tiles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct TensorMapOptions {
    swizzle: usize,
    l2_promotion: usize,
    fills_nan: bool,
}

impl TensorMapOptions {
    /// Returns the defaults: a tile is in C order in shared memory, with zeros outside the view.
    pub fn new() -> Self {
        Self::default()
    }

    /// Shuffles a tile's pieces of 16 bytes within spans of 32, 64 or 128 bytes in shared memory, against
    /// bank conflicts. A row of the tile must fit in the span.
    pub fn swizzle(mut self, bytes: usize) -> Self {
        self.swizzle = bytes;
        self
    }

    /// Has the L2 cache fetch 64, 128 or 256 bytes at a time.
    pub fn l2_promotion(mut self, bytes: usize) -> Self {
        self.l2_promotion = bytes;
        self
    }

    /// Makes elements outside the view read as NaN. They must be floats.
    pub fn fill_nan(mut self) -> Self {
        self.fills_nan = true;
        self
    }
}

/// A view for `cp.async.bulk.tensor`, which copies whole tiles to and from shared memory.
///
/// A kernel takes it as `const __grid_constant__ CUtensorMap`, and gives coordinates with the view's last
/// axis first. A launch is ordered as with the view itself: `&map` reads it, and `&mut map` also writes
/// it, if the view is mutable. As a member of a [described](Describe) struct it is aligned to 128 bytes.
///
/// ```
/// use cuda_safe::{DeviceBuffer, Function, LaunchConfig, Result, Stream, TensorMapOptions};
///
/// fn blur(stream: &Stream, kernel: &Function, out: &mut DeviceBuffer<f32>, image: &DeviceBuffer<f32>) -> Result<()> {
///     let (shape, tile, options) = ([1024, 1024], [32, 32], TensorMapOptions::new());
///     let from = image.view(shape)?.tensor_map(tile, options)?;
///     let mut to = out.view_mut(shape)?.tensor_map(tile, options)?;
///     // SAFETY: the kernel loads tiles through its second map, and each block stores one through the first.
///     unsafe { stream.launch(kernel, LaunchConfig::new([32, 32], 128), (&mut to, &from)) }
/// }
/// ```
#[doc(alias("CUtensorMap", "TMA"))]
#[derive(Clone)]
pub struct TensorMap<V> {
    view: V,
    encoded: [u64; 16],
}

impl<V> TensorMap<V> {
    /// Returns the view that it was made from.
    pub fn view(&self) -> &V {
        &self.view
    }
}

macro_rules! mapped {
    ($($view:ident: $is_writable:literal),*) => {$(
        impl<T: Pod, const N: usize> $view<'_, T, N> {
            /// Returns a map of this view, for tiles of the shape `tile`. It queues no work.
            ///
            /// # Errors
            /// [`Error::Unsupported`](crate::Error::Unsupported) before CUDA 12.0.
            /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) below compute capability 9.0, for
            /// ordinary host memory, and unless all these hold:
            /// - The view has 1 to 5 axes of 1 to 2³¹ elements, which have 1, 2, 4 or 8 bytes.
            /// - Its last axis is contiguous. Its address and its other strides are multiples of 16 bytes.
            /// - A tile has 1 to 256 elements along each axis, and its rows are multiples of 16 bytes.
            /// - If the view can be written, its rows are multiples of 16 bytes too. A store writes whole pieces of that size.
            #[doc(alias = "cuTensorMapEncodeTiled")]
            pub fn tensor_map(self, tile: [usize; N], options: TensorMapOptions) -> Result<TensorMap<Self>> {
                let tiling = Tiling::new::<T>(&self.shape(), &self.strides(), &tile, options)?;
                if $is_writable {
                    tiling.check_stores::<T>()?;
                }
                encode(&self.operand(), &tiling).map(|encoded| TensorMap { view: self, encoded })
            }
        }
    )*};
}
mapped!(View: false, ViewMut: true, ViewCell: true);

fn encode(operand: &Operand<'_>, tiling: &Tiling) -> Result<[u64; 16]> {
    let Memory::Linear(resource) = operand.memory else {
        return Err(invalid!(
            "the GPU cannot use a tensor map of ordinary host memory; use a PinnedBuffer"
        ));
    };
    let address = operand.for_kernel();
    tiling::check_address(address)?;
    let _current = resource.context.enter()?;
    if !cuda_sys::symbol::cuTensorMapEncodeTiled.is_available() {
        return Err(driver::too_old(
            "a tensor map",
            Version::new(12, 0),
            "pass the view itself",
        ));
    }
    let (major, minor) = resource.context.device().compute_capability()?;
    if major < 9 {
        return Err(invalid!(
            "a tensor map needs compute capability 9.0 and this GPU has {major}.{minor}; pass the view itself"
        ));
    }
    let mut map = CUtensorMap::default();
    // SAFETY: the map has its alignment, each list has room for the rank, and the address is not read.
    let encoded = unsafe {
        call!(cuTensorMapEncodeTiled(
            &mut map,
            tiling.element,
            tiling.rank,
            ptr::without_provenance_mut(address as usize),
            tiling.shape.as_ptr(),
            tiling.strides[1..].as_ptr(),
            tiling.tile.as_ptr(),
            [1; tiling::MAX_RANK].as_ptr(),
            CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
            tiling.swizzle,
            tiling.l2_promotion,
            tiling.fill
        ))
    };
    if (10..=12).contains(&major) && tiling.span() < LARGE_WINDOW {
        map.opaque[1] &= !HAS_LARGE_WINDOW;
    }
    match encoded {
        Err(error) if error.is(CUresult::CUDA_ERROR_INVALID_VALUE) => Err(invalid!(
            "the driver refuses this tensor map; a tile must fit in shared memory ({error})"
        )),
        encoded => encoded.map(|()| map.opaque),
    }
}

impl<V: Describe> Describe for TensorMap<V> {
    fn describe<'a>(&'a self, fields: &mut Fields<'a>) -> Result<()> {
        // So that the view counts as being at the map's offset.
        fields.put(&[], 128);
        fields.without_bytes(&self.view)?;
        fields.put(bytemuck::bytes_of(&self.encoded), 128);
        Ok(())
    }
}
crate::kernel_arg!([V: Describe] TensorMap<V>);

impl<V: fmt::Debug> fmt::Debug for TensorMap<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TensorMap")
            .field("view", &self.view)
            .finish_non_exhaustive()
    }
}
