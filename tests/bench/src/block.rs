//! The geometry of one copy, and the check of its result.

use std::thread;

use bytemuck::{Pod, cast_slice};

/// The byte that a destination is filled with before a checked copy.
pub const POISON: u8 = 0xff;

/// Where a side's elements are.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// The index of the first.
    pub offset: usize,
    /// The distance between planes, rows and elements.
    pub strides: [usize; 3],
}

impl Window {
    /// Returns rows that are `pitch` apart, `rows` to a plane.
    pub fn new(offset: usize, rows: usize, pitch: usize) -> Self {
        Self {
            offset,
            strides: [rows * pitch, pitch, 1],
        }
    }

    /// Returns the index after the last element of `shape`.
    pub fn end(&self, shape: [usize; 3]) -> usize {
        let last: usize = (0..3)
            .map(|axis| (shape[axis] - 1) * self.strides[axis])
            .sum();
        self.offset + last + 1
    }
}

/// A copy of a box. Its destination is in C order, with or without gaps.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    /// Planes, rows and elements.
    pub shape: [usize; 3],
    /// The destination.
    pub dst: Window,
    /// The source.
    pub src: Window,
}

impl Block {
    /// Returns a copy of one row.
    pub fn flat(len: usize, dst: usize, src: usize) -> Self {
        Self {
            shape: [1, 1, len],
            dst: Window::new(dst, 1, len),
            src: Window::new(src, 1, len),
        }
    }

    /// Returns whether it is one row.
    pub fn is_flat(&self) -> bool {
        self.shape[..2] == [1, 1]
    }

    /// Returns the same copy as one plane, if it has several and their rows are evenly spaced.
    pub fn as_one_plane(&self) -> Option<Self> {
        let [planes, rows, width] = self.shape;
        let join = |Window { offset, strides }| {
            (planes > 1 && strides[0] == rows * strides[1])
                .then(|| Window::new(offset, planes * rows, strides[1]))
        };
        Some(Self {
            shape: [1, planes * rows, width],
            dst: join(self.dst)?,
            src: join(self.src)?,
        })
    }

    /// Returns how much of the destination is checked: the box, and a guard after it.
    pub fn checked_len(&self) -> usize {
        self.dst.end(self.shape) + 64
    }

    /// Returns whether `dst` holds the box of `src`, and poison everywhere else.
    pub fn arrived<T: Pod + Sync>(&self, dst: &[T], src: &[T]) -> bool {
        let (body, guard) = dst.split_at(self.dst.end(self.shape));
        let (before, body) = body.split_at(self.dst.offset);
        let planes: Vec<_> = body.chunks(self.dst.strides[0]).enumerate().collect();
        let threads = (body.len() >> 22).clamp(1, 16);
        let right = thread::scope(|scope| {
            let shares = planes.chunks(planes.len().div_ceil(threads));
            let check = |&(z, plane): &(usize, &[T])| self.plane_arrived(z, plane, src);
            let spawned: Vec<_> = shares
                .map(|share| scope.spawn(move || share.iter().all(check)))
                .collect();
            spawned
                .into_iter()
                .all(|thread| thread.join().unwrap_or(false))
        });
        right && is_poison(before) && is_poison(guard)
    }

    /// Checks plane `z`, with the gap after it.
    fn plane_arrived<T: Pod>(&self, z: usize, plane: &[T], src: &[T]) -> bool {
        let ([_, rows, width], [dz, dy, dx]) = (self.shape, self.src.strides);
        plane
            .chunks(self.dst.strides[1])
            .enumerate()
            .all(|(y, row)| {
                if y >= rows {
                    return is_poison(row);
                }
                let src = &src[self.src.offset + z * dz + y * dy..];
                let right = match dx {
                    1 => same(&row[..width], &src[..width]),
                    _ => (0..width).all(|x| same(&row[x..=x], &src[x * dx..][..1])),
                };
                right && is_poison(&row[width..])
            })
    }
}

/// Compares bytes.
pub fn same<T: Pod>(a: &[T], b: &[T]) -> bool {
    cast_slice::<T, u8>(a) == cast_slice::<T, u8>(b)
}

/// Returns whether no byte has been written.
fn is_poison<T: Pod>(elements: &[T]) -> bool {
    let bytes = cast_slice::<T, u8>(elements);
    bytes.iter().fold(POISON, |all, byte| all & byte) == POISON
}

#[cfg(test)]
mod tests {
    use super::{Block, POISON, Window};

    #[test]
    fn any_wrong_byte_fails_the_check() {
        let block = Block {
            shape: [2, 2, 2],
            dst: Window::new(1, 3, 3),
            src: Window::new(0, 2, 2),
        };
        let src = [0u8, 1, 2, 3, 4, 5, 6, 7];
        let mut dst = vec![POISON; block.checked_len()];
        for (index, byte) in [1, 2, 4, 5, 10, 11, 13, 14].into_iter().zip(src) {
            dst[index] = byte;
        }
        assert!(block.arrived(&dst, &src));
        for index in 0..dst.len() {
            let mut wrong = dst.clone();
            wrong[index] ^= 1;
            assert!(!block.arrived(&wrong, &src), "byte {index}");
        }
    }
}
