//! The copies of the sweep, in bytes. Neighbouring figures straddle a threshold of the planner.

use std::fmt;

use crate::block::{Block, Window};
use crate::memory::Route;

/// A kibibyte.
const K: usize = 1 << 10;
/// A mebibyte.
const M: usize = 1 << 20;

/// The lengths of aligned flat copies.
#[rustfmt::skip]
const FLAT: &[usize] = &[
    8, 64, 512, 4 * K, 32 * K, 64 * K, 256 * K, M, 2 * M, 2 * M + K, 4 * M - K, 4 * M, 8 * M, 16 * M,
    32 * M, 64 * M, 256 * M, 1024 * M,
];

/// The length, and the offsets of the destination and the source, of misaligned flat copies.
#[rustfmt::skip]
const MISALIGNED: &[[usize; 3]] = &[
    [1001, 1, 3], [M + 1, 0, 1], [16 * M - 1, 1, 3], [16 * M, 1, 3], [16 * M, 4, 8], [16 * M, 5, 1], [64 * M, 2, 0],
];

/// Shapes that are packed from padded rows on the device, or unpacked into them.
#[rustfmt::skip]
const PACKED: &[[usize; 3]] = &[
    [1, 2, 4], [1, 64, 8], [1, 4095, 8], [1, 4096, 8], [1, 8191, 8], [1, 8192, 8], [1, 64 * K, 8],
    [1, 4096, 1], [1, 8192, 1], [1, 8192, 15], [1, 8192, 17], [1, 8191, 32], [1, 8192, 32], [1, 8192, 36],
    [1, 32767, 64], [1, 32768, 64], [1, 32768, 98], [1, 32767, 100], [1, 32768, 100], [1, 32768, 104],
    [1, 32768, 128], [1, 4096, 256], [1, 2047, K], [1, 2048, K], [1, 16, 4 * K], [1, 2048, 4 * K],
    [1, 4096, 4 * K], [1, 16 * K, 4080], [1, 31, 64 * K], [1, 32, 64 * K], [1, 2, M], [1, 64, M],
    [8, 8, 8], [64, 64, 8], [64, 64, 64], [2047, 2, 128], [2048, 2, 128], [2048, 2, 132], [30, 30, 4080],
    [256, 256, 256], [510, 510, 4080],
];

/// Shapes that are also copied with an odd pitch on both sides.
#[rustfmt::skip]
const ODD: &[[usize; 3]] = &[
    [1, 33, 7], [1, 4096, 8], [1, 8192, 8], [1, 2048, 1025], [1, 4096, 4097], [1, 32, 64 * K], [5, 7, 9], [64, 64, 63],
];

/// Shapes that are also packed with the dense side 4 bytes off its alignment.
const SHIFTED: &[[usize; 3]] = &[[1, 8192, 8], [1, 8192, 32], [1, 32768, 100]];

/// Shapes that are also packed into dense planes with a gap after each.
const GAPPED: &[[usize; 3]] = &[[64, 511, 8], [64, 512, 8]];

/// One copy.
#[derive(Clone, Copy)]
pub struct Point {
    /// Its direction.
    pub route: Route,
    /// Its geometry.
    pub block: Block,
}

impl Point {
    /// Returns how much it moves.
    pub fn bytes(&self) -> usize {
        self.block.shape.iter().product()
    }

    /// Returns whether both sides lie within `room` bytes.
    pub fn fits(&self, room: usize) -> bool {
        self.block
            .checked_len()
            .max(self.block.src.end(self.block.shape))
            <= room
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Block { shape, dst, src } = self.block;
        write!(f, "{:?} {shape:?}", self.route)?;
        for (name, Window { offset, strides }) in [("to", dst), ("from", src)] {
            write!(f, " {name} +{offset}")?;
            if !self.block.is_flat() {
                write!(f, " ({} rows of {})", strides[0] / strides[1], strides[1])?;
            }
        }
        Ok(())
    }
}

/// Returns every geometry in every direction. No box could be described with fewer axes, so the
/// driver's call for it is the best one.
pub fn all() -> Vec<Point> {
    use Route::{Device, FromPageable, FromPinned, ToPageable, ToPinned};
    let mut points = Vec::new();
    for route in [Device, FromPinned, ToPinned, FromPageable, ToPageable] {
        let pack = |shape: [usize; 3], offset: usize, gap: usize| {
            let [_, rows, width] = shape;
            let dense = Window::new(offset, rows + gap, width);
            let padded = Window::new(0, rows + 2, (width + 1).next_multiple_of(64));
            let (dst, src) = match route {
                FromPinned | FromPageable => (padded, dense),
                Device | ToPinned | ToPageable => (dense, padded),
            };
            Block { shape, dst, src }
        };
        let odd = |&shape: &[usize; 3]| Block {
            shape,
            dst: Window::new(1, shape[1] + 1, (shape[2] + 2) | 1),
            src: Window::new(3, shape[1] + 2, (shape[2] + 6) | 1),
        };
        let blocks = (FLAT.iter().map(|&len| Block::flat(len, 0, 0)))
            .chain(
                MISALIGNED
                    .iter()
                    .map(|&[len, dst, src]| Block::flat(len, dst, src)),
            )
            .chain(PACKED.iter().map(|&shape| pack(shape, 0, 0)))
            .chain(ODD.iter().map(odd))
            .chain(SHIFTED.iter().map(|&shape| pack(shape, 4, 0)))
            .chain(GAPPED.iter().map(|&shape| pack(shape, 0, 16)));
        points.extend(blocks.map(|block| Point { route, block }));
    }
    points
}

#[cfg(test)]
mod tests {
    use super::{K, M, Point, all};

    #[test]
    fn a_full_sweep_has_200_points_from_8_bytes_to_1_gib() {
        let points = all();
        assert!(points.len() >= 200);
        assert_eq!(points.iter().map(Point::bytes).min(), Some(8));
        assert_eq!(points.iter().map(Point::bytes).max(), Some(1024 * M));
        for point in points {
            assert!(point.fits(1024 * M + 4 * K), "{point}");
            assert!(point.block.as_one_plane().is_none(), "{point}");
        }
    }
}
