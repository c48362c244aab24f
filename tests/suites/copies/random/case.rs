//! A random copy or fill as plain data, and what the CPU makes of it.

use super::operands::{ELEMENTS, Element};
use cuda_safe::{CopyOptions, Device, Location, SourceOrder};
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

fn level_shape(rank: usize, level: usize) -> Vec<usize> {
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    Stream,
    Blocking,
    Batch,
    Captured,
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

#[derive(Debug)]
pub struct Case {
    pub element: &'static Element,
    pub shape: Vec<usize>,
    pub manner: Manner,
    pub options: Option<CopyOptions>,
    /// The context of the stream.
    pub context: usize,
    pub dst: Side,
    /// A fill has none.
    pub src: Option<Side>,
    pub value: [u8; 16],
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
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
    fn dense(place: Place, context: usize, whole: Vec<usize>) -> Self {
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
    fn shaped(rng: &mut Rng, place: Place, context: usize, shape: &[usize], size: usize) -> Self {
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
    fn shift(&mut self, rng: &mut Rng) {
        for (range, whole) in self.ranges.iter_mut().zip(&self.whole) {
            let start = rng.usize(..=whole - range.len());
            *range = start..start + range.len();
        }
    }

    fn linear(rng: &mut Rng, mut side: Self, element: &Element, may_repeat: bool) -> Self {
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

/// Returns a shape of about `elements`, within `limits` if there are any.
fn shape(rng: &mut Rng, rank: usize, elements: usize, limits: Option<Vec<usize>>) -> Vec<usize> {
    let mut shape = vec![1; rank];
    while shape.iter().product::<usize>() < elements {
        let axis = if rng.u8(..4) == 0 {
            rank - 1
        } else {
            rng.usize(..rank)
        };
        shape[axis] += rng.usize(1..=shape[axis].div_ceil(2));
    }
    for (len, limit) in shape.iter_mut().zip(limits.into_iter().flatten()) {
        *len = if rng.u8(..8) == 0 {
            limit
        } else {
            limit.min(*len)
        };
    }
    if rng.u8(..50) == 0 {
        shape[rng.usize(..rank)] = 0;
    }
    shape
}

fn options(rng: &mut Rng, device: Device) -> CopyOptions {
    let orders = [
        SourceOrder::Stream,
        SourceOrder::DuringCall,
        SourceOrder::Any,
    ];
    let hints = [
        Location::Device(device),
        Location::Host,
        Location::HostNuma(0),
    ];
    let mut options = CopyOptions::new().source_order(pick(rng, &orders));
    if rng.u8(..3) == 0 {
        options = options.overlap_with_compute();
    }
    if rng.u8(..4) == 0 {
        options = options.source_hint(pick(rng, &hints));
    }
    if rng.u8(..4) == 0 {
        options = options.destination_hint(pick(rng, &hints));
    }
    options
}

impl Case {
    /// Returns a case over that many contexts, which fits the reused memory.
    pub fn new(rng: &mut Rng, is_fill: bool, contexts: usize, device: Device) -> Self {
        loop {
            let case = Self::draw(rng, is_fill, contexts, device);
            if case.sides().all(|side| side.image <= ARENA) {
                return case;
            }
        }
    }

    pub fn sides(&self) -> impl Iterator<Item = &Side> {
        [&self.dst].into_iter().chain(&self.src)
    }

    fn draw(rng: &mut Rng, is_fill: bool, contexts: usize, device: Device) -> Self {
        use {Manner::*, Place::*};
        let element = &ELEMENTS[rng.usize(..ELEMENTS.len())];
        let (rank, size) = (element.rank, element.size);
        let manner = pick(
            rng,
            &[Stream, Stream, Stream, Stream, Blocking, Batch, Captured],
        );
        let manner = if is_fill && manner == Batch {
            Stream
        } else {
            manner
        };
        let options = match (manner, rng.u8(..6)) {
            _ if is_fill => None,
            (Stream | Batch, 0 | 1) => Some(options(rng, device)),
            (Stream | Batch | Captured, 2) => Some(CopyOptions::driver_only()),
            _ => None,
        };
        // Large enough for staging, which also keeps the number of driver calls small.
        let large = size >= 8 && manner == Stream && options.is_none() && rng.u8(..8) == 0;

        let mut places = vec![Pinned, Pool, Pool, Plain];
        places.extend([Host, Host].into_iter().filter(|_| manner != Captured));
        places.extend((!large && matches!(rank, 2 | 3)).then_some(Pitched));
        if !large && element.is_texel {
            places.extend(
                [Array, Mipmap]
                    .into_iter()
                    .chain((rank > 1).then_some(Layered)),
            );
        }
        let mut places = [(); 2].map(|()| pick(rng, &places));
        if large {
            places = pick(
                rng,
                &[[Host, Pool], [Plain, Host], [Pool, Plain], [Pinned, Pool]],
            );
        }
        let limits = places.iter().any(|place| place.is_shaped());
        let limits = limits.then(|| level_shape(rank, rng.usize(..LEVELS)));
        let elements = if large {
            (64 << 10) / size
        } else {
            1 << rng.u32(..9)
        };
        let shape = shape(rng, rank, elements, limits);

        let context = rng.usize(..contexts);
        let side = |rng: &mut Rng, place: Place, is_source: bool| {
            let context = if rng.bool() {
                context
            } else {
                rng.usize(..contexts)
            };
            if place.is_shaped() {
                return Side::shaped(rng, place, context, &shape, size);
            }
            // Only regions and views have the blocking methods.
            let blocks = manner == Blocking && !is_source;
            let form = match (rng.u8(..10), place) {
                (0..2, Host) if blocks => Form::View,
                (0..2, _) => Form::Flat,
                (2, _) if !blocks && !is_source && !is_fill => Form::Cell,
                (3..7, Host) if !blocks => Form::Ndarray,
                _ => Form::View,
            };
            let dense = Side::dense(place, context, shape.clone());
            Side::linear(rng, Side { form, ..dense }, element, is_source)
        };
        let dst = side(rng, places[0], false);
        let src = match dst.form {
            _ if is_fill => None,
            Form::Cell => {
                let mut twin = dst.clone();
                twin.shift(rng);
                Some(twin)
            }
            _ => Some(side(rng, places[1], true)),
        };
        // A value whose bytes repeat can be set by a memset.
        let (bytes, period) = (rng.u128(..).to_ne_bytes(), pick(rng, &[1, 2, 4, 16, 16]));
        let value = std::array::from_fn(|index| bytes[index % period]);
        Self {
            element,
            shape,
            manner,
            options,
            context,
            dst,
            src,
            value,
        }
    }
}
