//! Copies by the CPU.

use crate::layout::Geometry;
use std::ptr::{self, with_exposed_provenance, with_exposed_provenance_mut};

/// # Safety
/// Both sides must be host memory that share no byte. Nothing else may be writing the source, or
/// using the destination.
pub(in crate::copy) unsafe fn copy(geometry: &Geometry) {
    // A length that is known here lets a narrow run compile to one load and one store.
    macro_rules! by_width {
        ($($width:literal)*) => {
            match geometry.width {
                // SAFETY: each run is part of the sides that the caller vouches for.
                $($width => for_each_run(geometry, |dst, src| unsafe { ptr::copy_nonoverlapping(src, dst, $width) }),)*
                // SAFETY: likewise.
                width => for_each_run(geometry, |dst, src| unsafe { ptr::copy_nonoverlapping(src, dst, width) }),
            }
        };
    }
    by_width!(1 2 4 8 16);
}

/// Like `copy`, for a destination much larger than the cache: long runs are written past it, which
/// saves reading each line before it is overwritten.
///
/// # Safety
/// As for `copy`.
pub(in crate::copy) unsafe fn copy_past_cache(geometry: &Geometry) {
    #[cfg(target_arch = "x86_64")]
    if geometry.width >= 1024 {
        use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
        const LINE: usize = 64;
        for_each_run(geometry, |dst, src| {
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

#[inline]
fn for_each_run(geometry: &Geometry, run: impl Fn(*mut u8, *const u8)) {
    let (&(len, dst_stride, src_stride), outer) =
        geometry.axes.split_first().unwrap_or((&(1, 0, 0), &[]));
    for (dst, src) in geometry.starts(outer) {
        let (dst, src) = (
            with_exposed_provenance_mut::<u8>(dst as usize),
            with_exposed_provenance::<u8>(src as usize),
        );
        (0..len as isize).for_each(|index| {
            run(
                dst.wrapping_offset(index * dst_stride),
                src.wrapping_offset(index * src_stride),
            )
        });
    }
}
