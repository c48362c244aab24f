//! The built-in kernels, for what the copy engines do slowly.
//!
//! The methods of [`Kernels`] need all memory within reach of the stream, and their kernel loaded.

mod lists;
mod load;
mod recent;

pub(in crate::copy) use lists::has_list;
pub(crate) use load::{CONDITIONS_SINCE, decide_kernel};
pub(in crate::copy) use load::{Kernels, if_loaded, load};

use super::driver;
use crate::Result;
use crate::copy::plan::kernel::{self as select, Kernel, Launch, MAX_RANK, VALUE_BYTES};
use crate::copy::transfer::Transfer;
use crate::driver::call;
use crate::driver::scope::report;
use crate::layout::Geometry;
use crate::order::Queue;
use cuda_sys::CUstream;
use recent::Recent;
use std::ptr;

/// Returns the destination's and the source's address, as kernels see them.
pub(in crate::copy) fn addresses(transfer: &Transfer<'_>) -> (u64, u64) {
    let Geometry { dst, src, .. } = transfer.geometry;
    (transfer.dst.for_kernel(dst), transfer.src.for_kernel(src))
}

/// Returns the kernel that must be loaded for a copy.
pub(in crate::copy) fn needed(transfer: &Transfer<'_>) -> Kernel {
    let (dst, src) = addresses(transfer);
    select::choose(dst, src, transfer.geometry.width, &transfer.geometry.axes)
}

/// Queues a copy whose `needed` kernel is loaded.
pub(in crate::copy) fn copy(queue: &Queue<'_>, transfer: &Transfer<'_>) -> Result<()> {
    let ((dst, src), Geometry { width, axes, .. }) = (addresses(transfer), &transfer.geometry);
    let (kernels, kernel) = (queue.context().extension::<Kernels>(), needed(transfer));
    let (stream, sms) = (queue.raw(), kernels.multiprocessors());
    if !kernel.has_tiles() {
        trace(kernel);
        return kernels.launch(stream, select::copy(kernel, dst, src, *width, axes, sms));
    }
    let geometry = Geometry {
        dst,
        src,
        ..transfer.geometry.clone()
    };
    match queue.context().extension::<Recent>().plan(geometry, sms) {
        Some(launch) => {
            trace(launch.kernel);
            report!(
                Trace,
                "the tiles of {:?} have {:?}",
                launch.kernel.name(),
                Vec::from_iter(launch.params.paths())
            );
            kernels.launch(stream, launch)
        }
        None => driver::copy(queue.context(), stream, transfer),
    }
}

fn trace(kernel: Kernel) {
    report!(Trace, "copying with the kernel {:?}", kernel.name());
}

impl Kernels {
    #[inline]
    pub(in crate::copy) fn launch<P>(&self, stream: CUstream, launch: Launch<P>) -> Result<()> {
        self.launch_with(stream, launch, ptr::null())
    }

    /// `value` is the second argument of the one kernel that has one.
    #[inline]
    fn launch_with<P>(
        &self,
        stream: CUstream,
        mut launch: Launch<P>,
        value: *const [u8; VALUE_BYTES],
    ) -> Result<()> {
        let (function, [columns, rows]) = (self.function(launch.kernel), launch.grid);
        let mut arguments = [(&raw mut launch.params).cast(), value.cast_mut().cast()];
        // SAFETY: the kernel takes these arguments, and touches only the claimed memory that it describes.
        unsafe {
            call!(cuLaunchKernel(
                function,
                columns,
                rows,
                1,
                launch.threads,
                1,
                1,
                launch.shared_bytes,
                stream,
                arguments.as_mut_ptr(),
                ptr::null_mut()
            ))
        }
    }

    /// Fills the destination of `geometry`, whose address is the one that kernels see. The pattern's
    /// period must divide the address, the width and every stride.
    pub(in crate::copy) fn fill(
        &self,
        stream: CUstream,
        geometry: &Geometry,
        pattern: [u8; 16],
    ) -> Result<()> {
        let (inner, outer) = geometry.axes.split_at(geometry.axes.len().min(MAX_RANK));
        let fill = |(dst, _)| {
            self.launch(
                stream,
                select::fill(dst, geometry.width, inner, pattern, self.multiprocessors()),
            )
        };
        geometry.starts(outer).try_for_each(fill)
    }

    /// Sets each run of `geometry` to `value`, which has its width and at most [`VALUE_BYTES`]. The
    /// source's strides must be 0.
    pub(in crate::copy) fn repeat(
        &self,
        stream: CUstream,
        geometry: &Geometry,
        value: &[u8],
    ) -> Result<()> {
        let mut padded = [0; VALUE_BYTES];
        padded[..value.len()].copy_from_slice(value);
        let (inner, outer) = geometry.axes.split_at(geometry.axes.len().min(MAX_RANK));
        geometry.starts(outer).try_for_each(|(dst, _)| {
            let launch = select::repeat(dst, geometry.width, inner, self.multiprocessors());
            self.launch_with(stream, launch, &padded)
        })
    }
}
