//! Where a kernel is faster than the driver's own copy.

use super::Outer;

/// Where one side of a copy lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    /// The memory of the device that runs the kernel.
    Device,
    /// Pinned host memory that is mapped into the device.
    Pinned,
}

/// Returns whether to use a kernel for a geometry that the driver can copy in one call.
pub(crate) fn beats_driver(
    dst: u64,
    src: u64,
    width: usize,
    axes: &[Outer],
    dst_side: Side,
    src_side: Side,
) -> bool {
    let rows: usize = axes.iter().map(|axis| axis.0).product();
    let any_device = dst_side == Side::Device || src_side == Side::Device;
    any_device && width >> super::unit_bits(dst, src, width, axes) <= 16 && rows >= 4096
}

/// Returns whether to use a kernel for `count` flat copies, counted before they are cut into pieces.
pub(crate) fn batch_beats_driver(
    count: usize,
    total_bytes: usize,
    dst_side: Side,
    src_side: Side,
) -> bool {
    (dst_side, src_side) == (Side::Device, Side::Device)
        && count >= 4
        && total_bytes / count <= 1 << 20
}
