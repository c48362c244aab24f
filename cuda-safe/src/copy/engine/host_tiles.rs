//! Transposing on the CPU, in square tiles whose rows are vectors. That takes a fifth to two thirds of the
//! time of one element after another.

use crate::layout::{Axis, Geometry};
use std::arch::x86_64::*;
use std::array::from_fn;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

/// Copies a geometry whose sides are contiguous along different axes, and returns whether it was one.
///
/// # Safety
/// That of [`copy`](super::host::copy).
pub(super) unsafe fn transpose(geometry: &Geometry) -> bool {
    // SAFETY: the caller's promise is the same.
    unsafe {
        match geometry.width {
            1 => in_tiles::<16>(geometry),
            2 => in_tiles::<8>(geometry),
            4 => in_tiles::<4>(geometry),
            _ => None,
        }
    }
    .is_some()
}

/// # Safety
/// That of `transpose`. `N` runs must fill a vector.
unsafe fn in_tiles<const N: usize>(geometry: &Geometry) -> Option<()> {
    let width = geometry.width as isize;
    let (&(columns, step, src_pitch), rest) = geometry.axes.split_first()?;
    let is_across = |axis: &Axis| axis.2 == width && axis.0 >= N;
    let across = (rest.iter().position(is_across)).filter(|_| step == width && columns >= N)?;
    let mut outer = smallvec::SmallVec::<[Axis; 4]>::from_slice(rest);
    let (rows, dst_pitch, _) = outer.remove(across);
    // The last tile overlaps the one before it.
    let corners = |len: usize| (0..len.div_ceil(N)).map(move |at| (at * N).min(len - N) as isize);
    for (dst, src) in geometry.starts(&outer) {
        let dst = with_exposed_provenance_mut::<u8>(dst as usize);
        let src = with_exposed_provenance::<u8>(src as usize);
        for row in corners(rows) {
            for column in corners(columns) {
                let from = |at| src.wrapping_offset((column + at) * src_pitch + row * width);
                let to = |at| dst.wrapping_offset((row + at) * dst_pitch + column * width);
                // SAFETY: each vector is `N` runs of the geometry, and every x86-64 processor has SSE2.
                unsafe {
                    let tile: [_; N] = from_fn(|at| _mm_loadu_si128(from(at as isize).cast()));
                    for (at, vector) in (0..).zip(turn(tile)) {
                        _mm_storeu_si128(to(at).cast(), vector);
                    }
                }
            }
        }
    }
    Some(())
}

/// Each round interleaves the upper half of the rows with the lower.
///
/// # Safety
/// The processor must have SSE2.
#[inline]
#[target_feature(enable = "sse2")]
fn turn<const N: usize>(mut tile: [__m128i; N]) -> [__m128i; N] {
    for _ in 0..N.ilog2() {
        tile = from_fn(|at| {
            let (upper, lower) = (tile[at / 2], tile[at / 2 + N / 2]);
            match (N, at % 2) {
                (4, 0) => _mm_unpacklo_epi32(upper, lower),
                (4, _) => _mm_unpackhi_epi32(upper, lower),
                (8, 0) => _mm_unpacklo_epi16(upper, lower),
                (8, _) => _mm_unpackhi_epi16(upper, lower),
                (_, 0) => _mm_unpacklo_epi8(upper, lower),
                (_, _) => _mm_unpackhi_epi8(upper, lower),
            }
        });
    }
    tile
}

#[cfg(test)]
mod tests {
    use super::{Geometry, transpose};

    #[test]
    fn a_destination_with_gaps_between_its_runs_is_not_tiled() {
        let (mut dst, src) = ([0u32; 32], [1u32; 16]);
        let (to, from) = (
            dst.as_mut_ptr().expose_provenance(),
            src.as_ptr().expose_provenance(),
        );
        let geometry = Geometry::collapse(to as u64, from as u64, 4, [(4, 8, 16), (4, 32, 4)]);
        // SAFETY: both sides lie within their arrays.
        assert!(!unsafe { transpose(&geometry) });
        assert_eq!(dst, [0; 32]);
    }

    #[test]
    fn tiles_equal_a_copy_of_each_run_and_leave_the_gaps_alone() {
        let src = Vec::from_iter((0..1 << 16).map(|at: u32| (at * 7 + at / 251) as u8));
        for width in [1, 2, 4] {
            for [columns, rows] in [[16, 16], [17, 35], [33, 19], [3, 40], [40, 3]] {
                let (mut dst, mut expected) = (vec![0u8; 1 << 16], vec![0u8; 1 << 16]);
                let (unit, from) = (width as isize, src.as_ptr().expose_provenance() as u64);
                // The source's columns go backwards, and another axis lies between the two that are turned.
                let axes = [(columns, unit, -403), (2, 171, 201), (rows, 345, unit)];
                let to = dst.as_mut_ptr().expose_provenance() as u64 + 1;
                let geometry = Geometry::collapse(to, from + (1 << 15), width, axes);
                // SAFETY: both sides lie within their vectors.
                let is_tiled = unsafe { transpose(&geometry) };
                assert_eq!(is_tiled, columns.min(rows) > 3);
                for (to, at) in geometry.starts(&geometry.axes).filter(|_| is_tiled) {
                    let (to, at) = ((to - geometry.dst + 1) as usize, (at - from) as usize);
                    expected[to..to + width].copy_from_slice(&src[at..at + width]);
                }
                assert!(dst == expected, "{geometry:?}");
            }
        }
    }
}
