//! Where a kernel is faster than the driver's own copy.
//!
//! The figures come from a sweep on an H200 with driver 580. A ratio is the kernel's time over the
//! driver's, from the call to the end of a synchronize. A tie goes to the driver, as the first
//! kernel in a context has to be compiled.

use super::kernel::{Outer, unit_bits};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// A shorter flat copy within a GPU is always the driver's.
pub const LONG_ROW: usize = 16 * MIB;

/// Where one side of a copy lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Residence {
    /// The memory of the device that runs the kernel.
    Device,
    /// Pinned host memory that is mapped into the device.
    Pinned,
}

/// Returns whether to use a kernel for a geometry that the driver can copy in one call.
#[inline]
pub fn beats_driver(
    dst: u64,
    src: u64,
    width: usize,
    axes: &[Outer],
    dst_side: Residence,
    src_side: Residence,
) -> bool {
    let rows: usize = axes.iter().map(|axis| axis.0).product();
    match (dst_side, src_side) {
        // A flat copy is a tie, unless it is large and its sides are out of step: 0.7 to 0.8.
        (Residence::Device, Residence::Device) if axes.is_empty() => {
            width >= LONG_ROW && (dst ^ src) & 3 != 0
        }
        // The driver pays for each row: 0.8 at 4,096 narrow rows, and down to 0.01 beyond. Wide
        // rows give 0.8 to 1.0 at 2 MiB, and 0.4 to 0.85 from 16 MiB.
        (Residence::Device, Residence::Device) => rows >= 4096 || rows * width >= 2 * MIB,
        (Residence::Pinned, Residence::Device) => {
            pays_over_bus(dst, src, width, axes, rows, |axis| axis.1)
        }
        (Residence::Device, Residence::Pinned) => {
            pays_over_bus(src, dst, width, axes, rows, |axis| axis.2)
        }
        // The bytes would cross the bus twice.
        (Residence::Pinned, Residence::Pinned) => false,
    }
}

/// Returns whether a tie goes to a kernel that is loaded already. A small box finishes as soon either
/// way, and the driver's 3D call takes the host 1.4 times as long as a launch, which shows in a halo.
#[inline]
pub(super) fn queues_faster(axes: &[Outer], dst_side: Residence, src_side: Residence) -> bool {
    axes.len() >= 2 && (dst_side, src_side) == (Residence::Device, Residence::Device)
}

/// Over the bus a kernel starts 3 to 4 µs behind the copy engines and stays 4% slower. It gains only
/// by joining many short rows into long transfers, which needs a host side without gaps.
fn pays_over_bus(
    host: u64,
    device: u64,
    width: usize,
    axes: &[Outer],
    rows: usize,
    host_stride: fn(&Outer) -> isize,
) -> bool {
    let mut run = width;
    for axis in axes {
        if host_stride(axis) != run as isize && run < 4 * KIB {
            return false;
        }
        run *= axis.0;
    }
    let bits = unit_bits(host, device, width, axes);
    // At most 0.9 at 8,192 rows, and 0.5 to 0.01 beyond. Single bytes cross at less than half speed.
    let narrow = width <= 32 && width >> bits <= 16 && rows >= 8192;
    // 0.6 to 0.95 at 64 and 100 bytes and a tie at 128, which leaves no room for poor alignment.
    let short = width <= 100 && bits >= 2 && host.is_multiple_of(128) && rows >= 32768;
    // A slice costs the driver as much as several rows: 0.1 to 0.7 for many small ones.
    let small_slices = matches!(axes, [inner, outer] if inner.0 * width <= 256 && outer.0 >= 2048);
    narrow || short || small_slices
}

/// Returns whether to use a kernel for `count` flat copies, counted before they are cut into pieces.
pub fn batch_beats_driver(
    count: usize,
    total_bytes: usize,
    dst_side: Residence,
    src_side: Residence,
) -> bool {
    let mean = total_bytes / count.max(1);
    let many_small = count >= 16 && mean <= 4 * KIB;
    match (dst_side, src_side) {
        // The driver takes 4 to 5 µs an entry: 0.65 to 0.8 at three. Entries of 32 MiB are a tie.
        (Residence::Device, Residence::Device) => count >= 3 && mean <= 8 * MIB,
        // Its entries over the bus are cheaper: 1.2 at eight small ones and 0.5 to 0.9 at 16.
        (Residence::Pinned, Residence::Pinned) => many_small,
        // 0.5 to 0.9 at 64 entries of 32 KiB. Those of 256 KiB are a tie.
        _ => many_small || (count >= 64 && mean <= 32 * KIB),
    }
}

/// Returns how many bytes a batch's kernel may have on their way. What the bus cannot take at once
/// queues up inside the GPU, and holds up the memory accesses of every other kernel. On an H100, a stand-alone
/// kernel of this form that swaps
/// 128 MiB each way beside 3 ms of kernels takes 4.1 ms at this limit, 5.4 at half of it, and 8.0 with none.
pub fn bytes_in_flight(dst_side: Residence, src_side: Residence) -> Option<usize> {
    ((dst_side, src_side) != (Residence::Device, Residence::Device)).then_some(128 * KIB)
}
