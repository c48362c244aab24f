//! Lowers arithmetic on floats of 16 bits, alone or in pairs.
//!
//! Each value is widened to an `f64`, computed with there, and narrowed again. An `f64` is so much wider that
//! rounding twice gives what rounding once would, except in `fma`.

use rustc_apfloat::ieee::{BFloat, Double, Float8E4M3FN, Float8E5M2, Half};
use rustc_apfloat::{Float, FloatConvert};

use super::instruction::{Instruction, Lowered, Reject};
use super::rounding::{self, convert, from_integer, read};
use super::{Builder, functions};
use crate::code::{Function, Op, Reg, Type};

/// A type of one or two floats that are narrower than an `f32`.
#[derive(Clone, Copy)]
pub struct Small {
    pub lanes: u64,
    pub bits: u64,
    /// To an `f64`.
    pub widen: Function,
    /// From an `f64` and a direction.
    pub narrow: Function,
    /// As [`from_integer`].
    pub from_integer: Function,
    /// The bits of the largest finite value.
    pub largest: u64,
    flush: Function,
    fma: Function,
    /// What an atomic `add`, `min` and `max` store.
    updates: [Function; 3],
}

impl Small {
    /// Reads a name such as `f16x2`.
    pub fn named(name: &str) -> Option<Self> {
        let (name, lanes) = name.strip_suffix("x2").map_or((name, 1), |name| (name, 2));
        Some(match name {
            "f16" => Self::of::<Half>(lanes),
            "bf16" => Self::of::<BFloat>(lanes),
            "e4m3" => Self::of::<Float8E4M3FN>(lanes),
            "e5m2" => Self::of::<Float8E5M2>(lanes),
            _ => return None,
        })
    }

    fn of<F: FloatConvert<Double>>(lanes: u64) -> Self
    where
        Double: FloatConvert<F>,
    {
        Self {
            lanes,
            bits: F::BITS as u64,
            widen: convert::<F, Double>,
            narrow: convert::<Double, F>,
            from_integer: from_integer::<F>,
            largest: F::largest().to_bits() as u64,
            flush: |a, _, _| {
                if read::<F>(a).is_denormal() {
                    a & 1 << (F::BITS - 1)
                } else {
                    a
                }
            },
            fma: rounding::fused::<F, 0>,
            updates: [
                |a, b, _| in_both::<F>(a, b, |a, b| (a + b).value),
                |a, b, _| in_both::<F>(a, b, Float::min),
                |a, b, _| in_both::<F>(a, b, Float::max),
            ],
        }
    }

    /// The type in memory and the function of an atomic operation.
    pub fn update(self, name: &str) -> Option<(Type, Function)> {
        let index = ["add", "min", "max"]
            .iter()
            .position(|&known| known == name)?;
        Some((
            if self.lanes == 1 {
                Type::U16
            } else {
                Type::U32
            },
            self.updates[index],
        ))
    }
}

fn in_both<F: Float>(a: u64, b: u64, function: fn(F, F) -> F) -> u64 {
    let lane =
        |shift: u32| (function(read(a >> shift), read(b >> shift)).to_bits() as u64) << shift;
    lane(0) | lane(16)
}

impl<'a> Builder<'_, 'a> {
    pub(super) fn small_arithmetic(
        &mut self,
        instruction: &mut Instruction<'_, 'a>,
        small: Small,
        mode: &str,
    ) -> Lowered {
        let (function, count) =
            functions::lookup(instruction.opcode, mode, Type::F64).ok_or(Reject::Unsupported)?;
        let (flush, limit) = (instruction.has("ftz"), instruction.one_of(&["sat", "relu"]));
        let (dst, sources) = self.operands_of(instruction, count, Type::U32)?;
        let mut results = Vec::new();
        for lane in 0..small.lanes {
            let mut values: Vec<_> = sources
                .iter()
                .map(|&src| self.lane(small, src, lane, flush))
                .collect();
            let wide = if instruction.opcode == "fma" {
                let result = self.compute(small.fma, &values);
                self.widen(small, result)
            } else {
                values
                    .iter_mut()
                    .for_each(|value| *value = self.widen(small, *value));
                self.compute(function, &values)
            };
            if let Some(limit) = limit {
                self.adjust(wide, wide, limit, Type::F64)?;
            }
            let nearest = self.constant(0);
            let result = self.compute(small.narrow, &[wide, nearest]);
            results.push(self.lane(small, result, 0, flush));
        }
        self.join_lanes(dst, small.bits, &results);
        Ok(())
    }

    /// A register with one lane of `src` in its low bits, and if `flush` with zero for a subnormal.
    pub(super) fn lane(&mut self, small: Small, mut src: Reg, lane: u64, flush: bool) -> Reg {
        if lane > 0 {
            let shift = self.constant(lane * small.bits);
            src = self.compute(|a, shift, _| a >> shift, &[src, shift]);
        }
        if flush {
            self.compute(small.flush, &[src])
        } else {
            src
        }
    }

    pub(super) fn widen(&mut self, small: Small, src: Reg) -> Reg {
        self.compute(small.widen, &[src])
    }

    /// Packs values of `bits` bits into `dst`, the first one lowest.
    pub(super) fn join_lanes(&mut self, dst: Reg, bits: u64, lanes: &[Reg]) {
        let (bits, mut src) = (self.constant(bits), self.constant(0));
        for &lane in lanes.iter().rev() {
            let append: Function = |high, low, bits| {
                high.unbounded_shl(bits as u32) | (low & (u64::MAX >> (64 - bits)))
            };
            src = self.compute(append, &[src, lane, bits]);
        }
        self.emit(Op::Move { dst, src });
    }
}
