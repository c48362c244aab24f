//! Arithmetic and conversions that round in a given direction, which the host's own floats cannot do.

use rustc_apfloat::ieee::{Double, Quad, Single};
use rustc_apfloat::{Float, FloatConvert, Round};

use crate::code::{Function, Type};

/// The modifiers that choose a direction. A function takes a direction as its index here.
pub const DIRECTIONS: [&str; 4] = ["rn", "rz", "rm", "rp"];

const fn round(direction: u64) -> Round {
    match direction {
        0 => Round::NearestTiesToEven,
        1 => Round::TowardZero,
        2 => Round::TowardNegative,
        _ => Round::TowardPositive,
    }
}

/// The float in the low bits of a register.
pub fn read<F: Float>(bits: u64) -> F {
    F::from_bits(u128::from(bits) & ((1 << F::BITS) - 1))
}

/// Converts a float. A NaN becomes the one that a GPU gives, except in an `f64`.
pub fn convert<F: FloatConvert<T>, T: Float>(value: u64, direction: u64, _: u64) -> u64 {
    let value = read::<F>(value);
    if value.is_nan() && T::BITS < 64 {
        return (1 << (T::BITS - 1)) - 1;
    }
    value
        .convert_r(round(direction), &mut false)
        .value
        .to_bits() as u64
}

/// Converts an integer that is extended to 64 bits.
pub fn from_integer<T: Float>(value: u64, direction: u64, is_signed: u64) -> u64 {
    let value = if is_signed == 0 {
        value.into()
    } else {
        (value as i64).into()
    };
    T::from_i128_r(value, round(direction)).value.to_bits() as u64
}

/// The function of an opcode that rounds other than to nearest, and how many operands it reads.
pub fn lookup(opcode: &str, mode: &str, ty: Type) -> Option<(Function, usize)> {
    match (ty, mode) {
        (Type::F32, "rz") => directed::<Single, 1>(opcode),
        (Type::F32, "rm") => directed::<Single, 2>(opcode),
        (Type::F32, "rp") => directed::<Single, 3>(opcode),
        (Type::F64, "rz") => directed::<Double, 1>(opcode),
        (Type::F64, "rm") => directed::<Double, 2>(opcode),
        (Type::F64, "rp") => directed::<Double, 3>(opcode),
        _ => None,
    }
}

fn directed<F, const D: u64>(opcode: &str) -> Option<(Function, usize)>
where
    F: FloatConvert<Quad> + FloatConvert<Double>,
    Double: FloatConvert<F>,
{
    Some(match opcode {
        "add" => (
            |a, b, _| read::<F>(a).add_r(read(b), round(D)).value.to_bits() as u64,
            2,
        ),
        "sub" => (
            |a, b, _| read::<F>(a).sub_r(read(b), round(D)).value.to_bits() as u64,
            2,
        ),
        "mul" => (
            |a, b, _| read::<F>(a).mul_r(read(b), round(D)).value.to_bits() as u64,
            2,
        ),
        "div" => (
            |a, b, _| read::<F>(a).div_r(read(b), round(D)).value.to_bits() as u64,
            2,
        ),
        "rcp" => (
            |a, _, _| {
                F::from_u128(1)
                    .value
                    .div_r(read(a), round(D))
                    .value
                    .to_bits() as u64
            },
            1,
        ),
        "fma" | "mad" => (fused::<F, D>, 3),
        "sqrt" => (square_root::<F, D>, 1),
        _ => return None,
    })
}

/// `a * b + c`, rounded once in the direction `D`.
pub fn fused<F: Float, const D: u64>(a: u64, b: u64, c: u64) -> u64 {
    read::<F>(a)
        .mul_add_r(read(b), read(c), round(D))
        .value
        .to_bits() as u64
}

fn square_root<F, const D: u64>(a: u64, _: u64, _: u64) -> u64
where
    F: FloatConvert<Quad> + FloatConvert<Double>,
    Double: FloatConvert<F>,
{
    let nearest = f64::from_bits(convert::<F, Double>(a, 0, 0)).sqrt();
    let nearest = convert::<Double, F>(nearest.to_bits(), 0, 0);
    // The square is exact, so it shows on which side of the root `nearest` lies.
    let exact = |bits| -> Quad { read::<F>(bits).convert(&mut false).value };
    let (square, a) = ((exact(nearest) * exact(nearest)).value, exact(a));
    match round(D) {
        Round::TowardPositive => nearest + u64::from(square < a),
        _ => nearest - u64::from(square > a),
    }
}
