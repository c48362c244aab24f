//! One side of a random case: where it lives, its layout, and the bytes that it names.

use super::operands::Element;
use cuda_safe_tests::Rng;
use std::ops::Range;

/// The size of each reused allocation of flat memory.
pub const ARENA: usize = 1 << 20;
pub const LEVELS: usize = 3;
const GUARD: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Host,
    Pinned,
    Pool,
    Plain,
    Pitched,
    Array,
    Layered,
    Mipmap,
}

impl Place {
    pub fn is_array(self) -> bool {
        matches!(self, Self::Array | Self::Layered | Self::Mipmap)
    }

    /// Returns whether the allocation has a type and a shape of its own.
    pub fn is_shaped(self) -> bool {
        self == Self::Pitched || self.is_array()
    }
}

/// The shape of the reused arrays and pitched buffers of a rank.
pub fn allocated_shape(rank: usize) -> &'static [usize] {
    [&[301][..], &[23, 70], &[9, 13, 21]][rank - 1]
}

pub fn level_shape(rank: usize, level: usize) -> Vec<usize> {
    let halve = |len: &usize| len >> level;
    allocated_shape(rank).iter().map(halve).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Flat,
    View,
    Ndarray,
    /// Both sides are cut from one view.
    Cell,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    C,
    Fortran,
    Pitched(usize),
    Strided,
}

/// A view of `whole`, which is sliced, stepped, permuted and flipped, in that order.
#[derive(Clone, Debug)]
pub struct Side {
    pub place: Place,
    pub context: usize,
    pub form: Form,
    pub level: usize,
    /// The bytes that are compared, and those of them that `whole` reaches over.
    pub image: usize,
    pub bytes: Range<usize>,
    pub whole: Vec<usize>,
    pub order: Order,
    pub strides: Vec<usize>,
    pub ranges: Vec<Range<usize>>,
    pub steps: Vec<usize>,
    pub axes: Vec<usize>,
    pub flips: Vec<bool>,
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Returns the strides of axes that are nested as `inner_first` says, each `gap()` longer than needed.
fn nest(whole: &[usize], inner_first: &[usize], mut gap: impl FnMut() -> usize) -> Vec<usize> {
    let (mut strides, mut next) = (vec![0; whole.len()], 1);
    for &axis in inner_first {
        strides[axis] = next + gap();
        next = strides[axis] * whole[axis];
    }
    strides
}

impl Side {
    /// Returns all of a C-order box.
    pub fn dense(place: Place, context: usize, whole: Vec<usize>) -> Self {
        let rank = whole.len();
        Self {
            place,
            context,
            form: Form::View,
            level: 0,
            image: 0,
            bytes: 0..0,
            order: Order::C,
            strides: nest(&whole, &Vec::from_iter((0..rank).rev()), || 0),
            ranges: whole.iter().map(|&len| 0..len).collect(),
            steps: vec![1; rank],
            axes: (0..rank).collect(),
            flips: vec![false; rank],
            whole,
        }
    }

    /// Returns a box of an array or of a pitched buffer. A mipmap's image holds all its levels.
    pub fn shaped(
        rng: &mut Rng,
        place: Place,
        context: usize,
        shape: &[usize],
        size: usize,
    ) -> Self {
        let levels = if place == Place::Mipmap { LEVELS } else { 1 };
        let fits = |&level: &usize| {
            let whole = level_shape(shape.len(), level);
            shape.iter().zip(whole).all(|(&len, most)| len <= most)
        };
        let level = rng.usize(..(0..levels).take_while(fits).count());
        let before = |level| -> usize {
            let len = |level| level_shape(shape.len(), level).iter().product::<usize>();
            (0..level).map(len).sum::<usize>() * size
        };
        let mut side = Self::dense(place, context, level_shape(shape.len(), level));
        (side.level, side.image) = (level, before(levels));
        side.bytes = before(level)..before(level + 1);
        side.ranges = shape.iter().map(|&len| 0..len).collect();
        side.shift(rng);
        side
    }

    /// Moves the box to anywhere within `whole`.
    pub fn shift(&mut self, rng: &mut Rng) {
        for (range, whole) in self.ranges.iter_mut().zip(&self.whole) {
            let start = rng.usize(..=whole - range.len());
            *range = start..start + range.len();
        }
    }

    pub fn linear(rng: &mut Rng, mut side: Self, element: &Element, may_repeat: bool) -> Self {
        let (shape, rank) = (side.whole.clone(), element.rank);
        if side.form != Form::Flat {
            let (stepped, padded) = (rng.u8(..4) == 0, rng.u8(..3) > 0);
            if rng.u8(..4) == 0 {
                rng.shuffle(&mut side.axes);
            }
            let roomy = (side.form == Form::Cell).then(|| rng.usize(..rank));
            for (&axis, len) in side.axes.iter().zip(shape) {
                let step = if stepped { pick(rng, &[1, 1, 2, 3]) } else { 1 };
                let reach = (len * step).saturating_sub(rng.usize(..step));
                let pad = if padded { pick(rng, &[0, 0, 1, 3]) } else { 0 };
                let room = if roomy == Some(axis) { 3 * reach } else { 0 };
                (side.steps[axis], side.ranges[axis]) = (step, 0..reach);
                side.whole[axis] = (reach + pad + room).max(1);
            }
            side.shift(rng);
            side.lay_out(rng, may_repeat);
        }
        if side.form == Form::Ndarray {
            side.flips.fill_with(|| rng.u8(..3) == 0);
        }
        let reach = |(len, stride): (&usize, &usize)| (len - 1) * stride;
        let span = match side.whole.contains(&0) {
            true => 0,
            false => {
                1 + side
                    .whole
                    .iter()
                    .zip(&side.strides)
                    .map(reach)
                    .sum::<usize>()
            }
        };
        let start = GUARD + usize::from(rng.bool()) * rng.usize(..32) * element.align;
        side.bytes = start..start + span * element.size;
        side.image = side.bytes.end + GUARD;
        side
    }

    fn lay_out(&mut self, rng: &mut Rng, may_repeat: bool) {
        let (mut whole, last) = (self.whole.clone(), self.whole.len() - 1);
        let mut inner_first = Vec::from_iter((0..=last).rev());
        let pitched = Order::Pitched(whole[last] + rng.usize(..9));
        let orders = [
            Order::C,
            Order::C,
            Order::C,
            pitched,
            Order::Fortran,
            Order::Strided,
        ];
        self.order = pick(rng, &orders);
        match self.order {
            Order::C => {}
            Order::Pitched(pitch) => whole[last] = pitch,
            Order::Fortran => inner_first.reverse(),
            Order::Strided => rng.shuffle(&mut inner_first[usize::from(rng.clone().bool())..]),
        }
        let gaps: &[_] = if self.order == Order::Strided {
            &[0, 0, 1, 5]
        } else {
            &[0]
        };
        self.strides = nest(&whole, &inner_first, || pick(rng, gaps));
        if self.order == Order::Strided && may_repeat && rng.bool() {
            self.strides[rng.usize(..=last)] = pick(rng, &[0, 0, 1, 2]);
        }
    }

    /// Returns where in the image each element starts, in C order of `shape`.
    pub fn offsets(&self, shape: &[usize], size: usize) -> Vec<usize> {
        let mut offsets = vec![self.bytes.start];
        for ((&len, &axis), &flip) in shape.iter().zip(&self.axes).zip(&self.flips) {
            let mut longer = Vec::with_capacity(offsets.len() * len);
            for outer in offsets {
                for index in 0..len {
                    let index = if flip { len - 1 - index } else { index };
                    let at = self.ranges[axis].start + index * self.steps[axis];
                    longer.push(outer + at * self.strides[axis] * size);
                }
            }
            offsets = longer;
        }
        offsets
    }
}
