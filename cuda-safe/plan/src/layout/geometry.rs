//! The two sides of a copy, reduced to as few axes as possible.

use super::Footprint;
use smallvec::SmallVec;

/// An axis of a copy: its length, and the destination's and the source's stride in bytes.
pub type Axis = (usize, isize, isize);

/// Runs of `width` bytes, repeated along `axes`. Never empty.
///
/// The axes come innermost first, by ascending destination stride. That stride is positive, and no
/// axis has length 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub dst: u64,
    pub src: u64,
    pub width: usize,
    pub axes: SmallVec<[Axis; 4]>,
}

impl Geometry {
    #[inline]
    pub fn flat(dst: u64, src: u64, bytes: usize) -> Self {
        Self {
            dst,
            src,
            width: bytes,
            axes: SmallVec::new(),
        }
    }

    /// Orders `axes`, given in any order, and joins those that continue each other on both sides.
    #[inline]
    pub fn collapse(
        dst: u64,
        src: u64,
        width: usize,
        axes: impl IntoIterator<Item = Axis, IntoIter: Clone>,
    ) -> Self {
        let mut this = Self::flat(dst, src, width);
        this.repeat(axes);
        this
    }

    /// Does the work of `collapse` in place, on a flat one. Moving a geometry costs as much as making it.
    #[inline]
    pub fn repeat(&mut self, axes: impl IntoIterator<Item = Axis, IntoIter: Clone>) {
        let (width, mut last) = (self.width, 0);
        let axes = axes.into_iter().filter(|axis| axis.0 > 1);
        // They nearly always come in order.
        for axis in axes.clone() {
            if axis.1 < std::mem::replace(&mut last, axis.1) {
                *self = Self::flat(self.dst, self.src, width);
                return self.sort_and_join(axes.collect());
            }
            self.join(axis);
        }
    }

    #[inline(never)]
    fn sort_and_join(&mut self, mut axes: SmallVec<[Axis; 6]>) {
        for axis in axes.iter_mut().filter(|axis| axis.1 < 0) {
            self.advance(*axis, axis.0 - 1);
            (axis.1, axis.2) = (-axis.1, -axis.2);
        }
        axes.sort_unstable_by_key(|axis| axis.1);
        axes.into_iter().for_each(|axis| self.join(axis));
    }

    /// Adds an axis outside the others.
    #[inline(always)]
    fn join(&mut self, (len, dst, src): Axis) {
        let continues = |&(inner, inner_dst, inner_src): &Axis| {
            inner_dst.checked_mul(inner as isize) == Some(dst)
                && inner_src.checked_mul(inner as isize) == Some(src)
        };
        match self.axes.last_mut() {
            None if continues(&(self.width, 1, 1)) => self.width *= len,
            Some(inner) if continues(inner) => inner.0 *= len,
            _ => self.axes.push((len, dst, src)),
        }
    }

    /// Moves both sides `steps` along `axis`.
    pub fn advance(&mut self, (_, dst, src): Axis, steps: usize) {
        self.dst = self.dst.wrapping_add_signed(dst as i64 * steps as i64);
        self.src = self.src.wrapping_add_signed(src as i64 * steps as i64);
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.axes
            .iter()
            .fold(self.width, |bytes, axis| bytes * axis.0)
    }

    /// Returns the part that reads each of the source's runs once, by leaving out the axes of stride 0.
    pub fn without_repeats(&self) -> Self {
        let axes = self.axes.iter().filter(|axis| axis.2 != 0);
        Self {
            axes: axes.copied().collect(),
            ..*self
        }
    }

    #[inline(always)]
    pub fn dst_footprint(&self) -> Footprint {
        Footprint::new(
            self.dst,
            self.width,
            self.axes.iter().map(|axis| (axis.0, axis.1)),
        )
    }

    #[inline(always)]
    pub fn src_footprint(&self) -> Footprint {
        Footprint::new(
            self.src,
            self.width,
            self.axes.iter().map(|axis| (axis.0, axis.2)),
        )
    }

    /// Returns the destination's and the source's address at every index of the `outer` axes.
    pub fn starts<'a>(&self, outer: &'a [Axis]) -> impl Iterator<Item = (u64, u64)> + use<'a> {
        let mut index = SmallVec::<[usize; 4]>::from_elem(0, outer.len());
        let mut next = Some((self.dst, self.src));
        std::iter::from_fn(move || {
            let current = next.take()?;
            let (mut dst, mut src) = current;
            for (at, &(len, dst_stride, src_stride)) in index.iter_mut().zip(outer) {
                let carries = *at + 1 == len;
                let steps = if carries { -(*at as i64) } else { 1 };
                dst = dst.wrapping_add_signed(dst_stride as i64 * steps);
                src = src.wrapping_add_signed(src_stride as i64 * steps);
                *at = if carries { 0 } else { *at + 1 };
                if !carries {
                    next = Some((dst, src));
                    break;
                }
            }
            Some(current)
        })
    }
}
