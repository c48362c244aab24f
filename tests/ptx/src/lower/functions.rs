//! What the arithmetic instructions compute, for each type.

use super::rounding;
use crate::code::{Function, Type};

/// The function for an integer type, in whose body `T` is that type and `W` the one twice as wide.
macro_rules! integer {
    ($ty:expr, |$($arg:ident),+| $body:expr) => {
        match $ty {
            Type::U16 => integer!(@ u16, u32, $($arg),+ => $body),
            Type::U32 => integer!(@ u32, u64, $($arg),+ => $body),
            Type::U64 => integer!(@ u64, u128, $($arg),+ => $body),
            Type::S16 => integer!(@ i16, i32, $($arg),+ => $body),
            Type::S32 => integer!(@ i32, i64, $($arg),+ => $body),
            Type::S64 => integer!(@ i64, i128, $($arg),+ => $body),
            _ => return None,
        }
    };
    (@ $t:ty, $w:ty, $($arg:ident),+ => $body:expr) => {{
        type T = $t;
        #[allow(dead_code, reason = "few bodies need it")]
        type W = $w;
        let function: Function = |a, b, c| {
            let [$($arg),+, ..] = [a, b, c];
            ($body) as u64
        };
        (function, [$(stringify!($arg)),+].len())
    }};
}

/// The function for a float type. `$wrap` turns the body's value into a register's.
macro_rules! float {
    ($ty:expr, |$($arg:ident),+| $body:expr) => { float!($ty, Bits::bits, |$($arg),+| $body) };
    ($ty:expr, $wrap:path, |$($arg:ident),+| $body:expr) => {
        match $ty {
            Type::F32 => float!(@ single, $wrap, $($arg),+ => $body),
            Type::F64 => float!(@ f64::from_bits, $wrap, $($arg),+ => $body),
            _ => return None,
        }
    };
    (@ $read:path, $wrap:path, $($arg:ident),+ => $body:expr) => {{
        let function: Function = |a, b, c| {
            let [$($arg),+, ..] = [$read(a), $read(b), $read(c)];
            $wrap($body)
        };
        (function, [$(stringify!($arg)),+].len())
    }};
}

/// A float as it lies in a register.
pub trait Bits {
    fn bits(self) -> u64;
}

impl Bits for f32 {
    fn bits(self) -> u64 {
        self.to_bits().into()
    }
}

impl Bits for f64 {
    fn bits(self) -> u64 {
        self.to_bits()
    }
}

/// The `f32` in a register.
pub fn single(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

/// The function of an opcode in one of its modes, and how many operands it reads.
pub fn lookup(opcode: &str, mode: &str, ty: Type) -> Option<(Function, usize)> {
    Some(match (opcode, mode) {
        ("selp", "") => (|a, b, c| if c == 0 { b } else { a }, 3),
        ("and", "") => (|a, b, _| a & b, 2),
        ("or", "") => (|a, b, _| a | b, 2),
        ("xor", "") => (|a, b, _| a ^ b, 2),
        ("not", "") if ty == Type::Pred => (|a, _, _| a ^ 1, 1),
        ("not", "") => (|a, _, _| !a, 1),
        _ if ty.is_float() => return of_floats(opcode, mode, ty),
        _ => return of_integers(opcode, mode, ty).or_else(|| of_bits(opcode, mode, ty)),
    })
}

fn of_integers(opcode: &str, mode: &str, ty: Type) -> Option<(Function, usize)> {
    Some(match (opcode, mode) {
        // The low bits of these depend neither on the sign nor on the higher bits.
        ("add", "") => (|a, b, _| a.wrapping_add(b), 2),
        ("sub", "") => (|a, b, _| a.wrapping_sub(b), 2),
        ("neg", "") => (|a, _, _| a.wrapping_neg(), 1),
        ("mul", "lo") => (|a, b, _| a.wrapping_mul(b), 2),
        ("mad", "lo") => (|a, b, c| a.wrapping_mul(b).wrapping_add(c), 3),
        ("mul", "wide") => integer!(ty, |a, b| a as T as W * b as T as W),
        ("mad", "wide") => integer!(ty, |a, b, c| (a as T as W * b as T as W)
            .wrapping_add(c as W)),
        ("mul", "hi") => integer!(ty, |a, b| (a as T as W * b as T as W) >> T::BITS),
        ("mad", "hi") => integer!(ty, |a, b, c| ((a as T as W * b as T as W) >> T::BITS)
            .wrapping_add(c as W)),
        // Division by zero is no fault on a GPU, and its result is unspecified.
        ("div", "") => integer!(ty, |a, b| if b as T == 0 {
            !0
        } else {
            (a as T).wrapping_div(b as T)
        }),
        ("rem", "") => integer!(ty, |a, b| if b as T == 0 {
            !0
        } else {
            (a as T).wrapping_rem(b as T)
        }),
        ("abs", "") => integer!(ty, |a| (a as T).abs_diff(0)),
        ("min", "") => integer!(ty, |a, b| (a as T).min(b as T)),
        ("max", "") => integer!(ty, |a, b| (a as T).max(b as T)),
        ("min", "relu") => integer!(ty, |a, b| (a as T).min(b as T).max(Default::default())),
        ("max", "relu") => integer!(ty, |a, b| (a as T).max(b as T).max(Default::default())),
        ("add", "sat") => integer!(ty, |a, b| (a as T).saturating_add(b as T)),
        ("sub", "sat") => integer!(ty, |a, b| (a as T).saturating_sub(b as T)),
        ("sad", "") => integer!(ty, |a, b, c| ((a as T).abs_diff(b as T) as T)
            .wrapping_add(c as T)),
        ("mul24", "lo") => integer!(ty, |a, b| ((a as T) << 8 >> 8) as W
            * ((b as T) << 8 >> 8) as W),
        ("mul24", "hi") => integer!(ty, |a, b| (((a as T) << 8 >> 8) as W
            * ((b as T) << 8 >> 8) as W)
            >> 16),
        ("mad24", "lo") => integer!(ty, |a, b, c| (((a as T) << 8 >> 8) as W
            * ((b as T) << 8 >> 8) as W)
            .wrapping_add(c as W)),
        _ => return None,
    })
}

/// For operands and a carry, the result and the new carry.
pub fn carrying(opcode: &str, ty: Type) -> Option<[Function; 2]> {
    let carry: Function = match (opcode, ty.bytes()) {
        ("add" | "mad", 4) => |a, b, c| (u64::from(a as u32) + u64::from(b as u32) + c) >> 32,
        ("add" | "mad", 8) => {
            |a, b, c| ((u128::from(a) + u128::from(b) + u128::from(c)) >> 64) as u64
        }
        ("sub", 4) => |a, b, c| (u64::from(a as u32) < u64::from(b as u32) + c).into(),
        ("sub", 8) => |a, b, c| (u128::from(a) < u128::from(b) + u128::from(c)).into(),
        _ => return None,
    };
    let result: Function = match opcode {
        "sub" => |a, b, c| a.wrapping_sub(b).wrapping_sub(c),
        _ => |a, b, c| a.wrapping_add(b).wrapping_add(c),
    };
    Some([result, carry])
}

fn of_bits(opcode: &str, mode: &str, ty: Type) -> Option<(Function, usize)> {
    Some(match (opcode, mode) {
        ("shl", "") => (|a, b, _| a.unbounded_shl(b as u32), 2),
        ("shr", "") => integer!(ty, |a, b| (a as T).unbounded_shr(b as u32)),
        ("shf", "l.wrap") => (|a, b, c| join(a, b) << (c & 31) >> 32, 3),
        ("shf", "l.clamp") => (|a, b, c| join(a, b) << (c as u32).min(32) >> 32, 3),
        ("shf", "r.wrap") => (|a, b, c| join(a, b) >> (c & 31), 3),
        ("shf", "r.clamp") => (|a, b, c| join(a, b) >> (c as u32).min(32), 3),
        ("cnot", "") => integer!(ty, |a| a as T == 0),
        ("popc", "") => integer!(ty, |a| (a as T).count_ones()),
        ("clz", "") => integer!(ty, |a| (a as T).leading_zeros()),
        ("brev", "") => integer!(ty, |a| (a as T).reverse_bits()),
        ("bfind", "") => integer!(ty, |a| highest_bit(a as T as i128).unwrap_or(!0)),
        ("bfind", "shiftamt") => integer!(ty, |a| highest_bit(a as T as i128)
            .map_or(!0, |bit| T::BITS - 1 - bit)),
        ("bmsk", "wrap") => (|a, b, _| ((1 << (b & 31)) - 1) << (a & 31), 2),
        ("bmsk", "clamp") => (
            |a, b, _| ((1 << (b as u32).min(32)) - 1) << (a as u32).min(32),
            2,
        ),
        ("szext", "wrap") => integer!(ty, |a, b| {
            let above = 32 - (b as u32 & 31);
            (a as T).unbounded_shl(above).unbounded_shr(above)
        }),
        ("szext", "clamp") => integer!(ty, |a, b| {
            let above = 32_u32.saturating_sub(b as u32);
            (a as T).unbounded_shl(above).unbounded_shr(above)
        }),
        ("fns", "") => (nth_set_bit, 3),
        ("bfe", "") => integer!(ty, |a, position, length| {
            let above = T::BITS.saturating_sub(length as u8 as u32);
            (a as T)
                .unbounded_shr(position as u8 as u32)
                .unbounded_shl(above)
                .unbounded_shr(above)
        }),
        ("prmt", "") => (permute, 3),
        ("prmt", "f4e") => (|a, b, c| permute(a, b, 0x3210 + 0x1111 * (c & 3)), 3),
        ("prmt", "b4e") => (
            |a, b, c| permute(a, b, (0x5670 + 0x1111 * (c & 3)) & 0x7777),
            3,
        ),
        ("prmt", "rc8") => (|a, b, c| permute(a, b, 0x1111 * (c & 3)), 3),
        ("prmt", "ecl") => (
            |a, b, c| permute(a, b, [0x3210, 0x3211, 0x3222, 0x3333][c as usize & 3]),
            3,
        ),
        ("prmt", "ecr") => (
            |a, b, c| permute(a, b, [0x0000, 0x1110, 0x2210, 0x3210][c as usize & 3]),
            3,
        ),
        ("prmt", "rc16") => (|a, b, c| permute(a, b, 0x1010 + 0x2222 * (c & 1)), 3),
        _ => return None,
    })
}

fn of_floats(opcode: &str, mode: &str, ty: Type) -> Option<(Function, usize)> {
    Some(match (opcode, mode) {
        ("add", "") => float!(ty, |a, b| a + b),
        ("sub", "") => float!(ty, |a, b| a - b),
        ("mul", "") => float!(ty, |a, b| a * b),
        ("div", "") => float!(ty, |a, b| a / b),
        ("fma" | "mad", "") => float!(ty, |a, b, c| a.mul_add(b, c)),
        ("neg", "") => float!(ty, |a| -a),
        ("abs", "") => float!(ty, |a| a.abs()),
        // Of two zeros, the negative one is less.
        ("min", "") => float!(
            ty,
            |a, b| if a == b && a.is_sign_negative() || a < b || b.is_nan() {
                a
            } else {
                b
            }
        ),
        ("max", "") => float!(
            ty,
            |a, b| if a == b && a.is_sign_positive() || a > b || b.is_nan() {
                a
            } else {
                b
            }
        ),
        ("min", "NaN") => float!(
            ty,
            |a, b| if a == b && a.is_sign_negative() || a < b || a.is_nan() {
                a
            } else {
                b
            }
        ),
        ("max", "NaN") => float!(
            ty,
            |a, b| if a == b && a.is_sign_positive() || a > b || a.is_nan() {
                a
            } else {
                b
            }
        ),
        ("copysign", "") => float!(ty, |a, b| b.copysign(a)),
        ("rcp", "") => float!(ty, |a| a.recip()),
        ("sqrt", "") => float!(ty, |a| a.sqrt()),
        ("rsqrt", "") => float!(ty, |a| a.sqrt().recip()),
        ("ex2", "") => float!(ty, |a| a.exp2()),
        ("lg2", "") => float!(ty, |a| a.log2()),
        ("sin", "") => float!(ty, |a| a.sin()),
        ("cos", "") => float!(ty, |a| a.cos()),
        ("tanh", "") => float!(ty, |a| a.tanh()),
        ("testp", "finite") => float!(ty, u64::from, |a| a.is_finite()),
        ("testp", "infinite") => float!(ty, u64::from, |a| a.is_infinite()),
        ("testp", "number") => float!(ty, u64::from, |a| !a.is_nan()),
        ("testp", "notanumber") => float!(ty, u64::from, |a| a.is_nan()),
        ("testp", "normal") => float!(ty, u64::from, |a| a.is_normal() || a == 0.0),
        ("testp", "subnormal") => float!(ty, u64::from, |a| a.is_subnormal()),
        _ => return rounding::lookup(opcode, mode, ty),
    })
}

/// What the modifiers of floats do to a value: flush it, saturate it, or round it to a whole number.
pub fn adjustment(modifier: &str, ty: Type) -> Option<Function> {
    let (function, _) = match modifier {
        "ftz" => float!(ty, |a| if a.is_subnormal() { a * 0.0 } else { a }),
        "sat" => float!(ty, |a| if a > 0.0 { a.min(1.0) } else { 0.0 }),
        "relu" => float!(ty, |a| if a <= 0.0 { 0.0 } else { a }),
        "rni" => float!(ty, |a| a.round_ties_even()),
        "rzi" => float!(ty, |a| a.trunc()),
        "rmi" => float!(ty, |a| a.floor()),
        "rpi" => float!(ty, |a| a.ceil()),
        _ => return None,
    };
    Some(function)
}

/// Compares two operands. The third has a bit for each outcome that gives true: less, equal, greater, unordered.
pub fn comparison(ty: Type) -> Option<Function> {
    fn test<T: PartialOrd>(a: T, b: T, outcomes: u64) -> u64 {
        (outcomes >> a.partial_cmp(&b).map_or(3, |order| order as i8 + 1)) & 1
    }
    Some(match ty {
        Type::F32 => |a, b, c| test(single(a), single(b), c),
        Type::F64 => |a, b, c| test(f64::from_bits(a), f64::from_bits(b), c),
        _ => integer!(ty, |a, b, c| test(a as T, b as T, c)).0,
    })
}

/// Two 32-bit registers as one number.
fn join(low: u64, high: u64) -> u64 {
    u64::from(low as u32) | (high << 32)
}

/// Each nibble of `selectors` picks a byte, and its top bit asks for that byte's sign instead.
fn permute(low: u64, high: u64, selectors: u64) -> u64 {
    let bytes = join(low, high).to_le_bytes();
    let picked = [0, 4, 8, 12].map(|shift| {
        let selector = (selectors >> shift) as usize;
        let byte = bytes[selector & 7];
        if selector & 8 == 0 {
            byte
        } else {
            (byte as i8 >> 7) as u8
        }
    });
    u32::from_le_bytes(picked).into()
}

/// The highest bit that differs from the sign.
fn highest_bit(value: i128) -> Option<u32> {
    value.max(!value).checked_ilog2()
}

/// The set bit of `mask` that is number `offset` from the bit `base` on, upwards or downwards.
fn nth_set_bit(mask: u64, base: u64, offset: u64) -> u64 {
    let (base, offset) = (base & 31, offset as i32);
    let is_set = |bit: &u64| mask >> bit & 1 == 1;
    let found = match offset.unsigned_abs() as usize {
        0 => Some(base).filter(is_set),
        count if offset > 0 => (base..32).filter(is_set).nth(count - 1),
        count => (0..=base).rev().filter(is_set).nth(count - 1),
    };
    found.unwrap_or(u64::MAX)
}
