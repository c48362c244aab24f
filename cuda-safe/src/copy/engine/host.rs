//! Copies by the CPU.

use crate::layout::Geometry;
use std::ptr::{self, with_exposed_provenance, with_exposed_provenance_mut};

/// # Safety
/// Both sides must be host memory that share no byte. Nothing else may be writing the source, or
/// using the destination.
pub(in crate::copy) unsafe fn copy(geometry: &Geometry) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the caller's promise is the same.
    if unsafe { super::host_tiles::transpose(geometry) } {
        return;
    }
    // A length that is known here lets a narrow run compile to one load and one store.
    macro_rules! by_width {
        ($($width:literal)*) => {
            match geometry.width {
                // SAFETY: each run is part of the sides that the caller vouches for.
                $($width => for_each_run::<$width>(geometry, |dst, src| unsafe { ptr::copy_nonoverlapping(src, dst, $width) }),)*
                // SAFETY: likewise.
                width => for_each_run::<0>(geometry, |dst, src| unsafe { ptr::copy_nonoverlapping(src, dst, width) }),
            }
        };
    }
    by_width!(1 2 3 4 6 8 12 16);
}

/// Like `copy`, for a destination that this core will not read soon: long runs are written past it, which
/// saves reading each line before it is overwritten.
///
/// # Safety
/// As for `copy`.
pub(in crate::copy) unsafe fn copy_past_cache(geometry: &Geometry) {
    #[cfg(target_arch = "x86_64")]
    if geometry.width >= 1024 {
        use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
        const LINE: usize = 64;
        for_each_run::<0>(geometry, |dst, src| {
            let head = dst.addr().wrapping_neg() % LINE;
            let tail = head + (geometry.width - head) / LINE * LINE;
            // SAFETY: every offset is within the run, and the streaming stores are aligned.
            unsafe {
                ptr::copy_nonoverlapping(src, dst, head);
                for offset in (head..tail).step_by(size_of::<__m128i>()) {
                    _mm_stream_si128(
                        dst.add(offset).cast(),
                        _mm_loadu_si128(src.add(offset).cast()),
                    );
                }
                ptr::copy_nonoverlapping(src.add(tail), dst.add(tail), geometry.width - tail);
            }
        });
        // SAFETY: every x86-64 processor has it. It orders the streaming stores like ordinary ones.
        return unsafe { _mm_sfence() };
    }
    // SAFETY: the caller's promise is the same.
    unsafe { copy(geometry) }
}

/// `WIDTH` is the geometry's, or 0. The usual strides are constants too, so that their loops are vectorized.
#[inline(always)]
fn for_each_run<const WIDTH: isize>(geometry: &Geometry, run: impl Fn(*mut u8, *const u8)) {
    let axis = |at: usize| geometry.axes.get(at).copied().unwrap_or((1, 0, 0));
    let (mut inner, mut middle) = (axis(0), axis(1));
    if inner.0 < 8 && middle.0 > inner.0 && geometry.bytes() <= 256 << 10 {
        (inner, middle) = (middle, inner);
    }
    let line = |dst: *mut u8, src: *const u8, [to, from]: [isize; 2]| {
        for index in 0..inner.0 as isize {
            run(
                dst.wrapping_offset(index * to),
                src.wrapping_offset(index * from),
            );
        }
    };
    for (dst, src) in geometry.starts(geometry.axes.get(2..).unwrap_or_default()) {
        for index in 0..middle.0 as isize {
            let dst =
                with_exposed_provenance_mut::<u8>(dst as usize).wrapping_offset(index * middle.1);
            let src = with_exposed_provenance::<u8>(src as usize).wrapping_offset(index * middle.2);
            match [inner.1, inner.2] {
                strides if WIDTH == 0 => line(dst, src, strides),
                strides if strides == [WIDTH, -WIDTH] => line(dst, src, [WIDTH, -WIDTH]),
                strides if strides == [WIDTH, 2 * WIDTH] => line(dst, src, [WIDTH, 2 * WIDTH]),
                strides if strides == [2 * WIDTH, WIDTH] => line(dst, src, [2 * WIDTH, WIDTH]),
                strides if strides == [WIDTH, 0] => line(dst, src, [WIDTH, 0]),
                strides => line(dst, src, strides),
            }
        }
    }
}
