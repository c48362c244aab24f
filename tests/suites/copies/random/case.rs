//! A random copy or fill, as plain data.

use super::operands::{ELEMENTS, Element};
use super::side::{ARENA, Form, LEVELS, Place, Side, level_shape, pick};
use cuda_safe::{CopyOptions, Device, Location, SourceOrder};
use cuda_safe_tests::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    Stream,
    Blocking,
    Batch,
    Captured,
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
    let mut options = pick(rng, &[CopyOptions::new(), CopyOptions::driver_only()])
        .source_order(pick(rng, &orders));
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
                (2, _) if place != Host && !blocks && !is_source && !is_fill => Form::Cell,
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
