//! The elements of DLPack's tensors for which Rust has no type, or none that any bytes are valid for.
//!
//! They only carry their bits. To compute with them, [`cast`](crate::ContextRegion::cast) a region to the type of a
//! crate such as `num-complex`.

use bytemuck::{Pod, Zeroable};
use dlpark::DlpackElement;
use dlpark::ffi::{DLDataType, DLDataTypeCode};

macro_rules! elements {
    ($($(#[$doc:meta])* $name:ident($bits:ty) = $code:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default)]
        #[repr(transparent)]
        pub struct $name(pub $bits);

        // SAFETY: it has the layout of its one field, which is `Pod`.
        unsafe impl Zeroable for $name {}
        // SAFETY: likewise.
        unsafe impl Pod for $name {}
        // SAFETY: any bits are valid, and the size is its own.
        unsafe impl DlpackElement for $name {
            const DTYPE: DLDataType = DLDataType::scalar(DLDataTypeCode::$code, 8 * size_of::<Self>() as u8);
        }
    )*};
}

elements! {
    /// A `bool`. A tensor may hold any byte for one, and all but 0 mean true.
    Bool(u8) = BOOL;
    /// A `complex64`: the real part, and then the imaginary one.
    Complex64([f32; 2]) = COMPLEX;
    /// A `complex128`: the real part, and then the imaginary one.
    Complex128([f64; 2]) = COMPLEX;
    /// A `float8_e3m4`.
    F8E3M4(u8) = FLOAT8_E3M4;
    /// A `float8_e4m3`, which has infinities.
    F8E4M3(u8) = FLOAT8_E4M3;
    /// A `float8_e4m3b11fnuz`.
    F8E4M3B11Fnuz(u8) = FLOAT8_E4M3B11FNUZ;
    /// A `float8_e4m3fn`, which is CUDA's `__nv_fp8_e4m3`.
    F8E4M3Fn(u8) = FLOAT8_E4M3FN;
    /// A `float8_e4m3fnuz`.
    F8E4M3Fnuz(u8) = FLOAT8_E4M3FNUZ;
    /// A `float8_e5m2`, which is CUDA's `__nv_fp8_e5m2`.
    F8E5M2(u8) = FLOAT8_E5M2;
    /// A `float8_e5m2fnuz`.
    F8E5M2Fnuz(u8) = FLOAT8_E5M2FNUZ;
    /// A `float8_e8m0fnu`, which is CUDA's `__nv_fp8_e8m0`.
    F8E8M0Fnu(u8) = FLOAT8_E8M0FNU;
}

#[cfg(feature = "half")]
elements! {
    /// A `complex32`: the real part, and then the imaginary one.
    Complex32([half::f16; 2]) = COMPLEX;
}

impl From<bool> for Bool {
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl From<Bool> for bool {
    fn from(value: Bool) -> Self {
        value.0 != 0
    }
}

/// Returns the name that NumPy and PyTorch have for a type.
pub(super) fn name(DLDataType { code, bits, lanes }: DLDataType) -> String {
    // In the order of their codes, each with a `#` for its bits.
    const NAMES: &str = "int# uint# float# handle# bfloat# complex# bool# float#_e3m4 float#_e4m3 float#_e4m3b11fnuz \
        float#_e4m3fn float#_e4m3fnuz float#_e5m2 float#_e5m2fnuz float#_e8m0fnu float#_e2m3fn float#_e3m2fn float#_e2m1fn";
    let scalar = match NAMES.split(' ').nth(code.0.into()) {
        Some("bool#") if bits == 8 => "bool".into(),
        Some(name) => name.replace('#', &bits.to_string()),
        None => format!("DLPack's type {} of {bits} bits", code.0),
    };
    match lanes {
        1 => scalar,
        _ => format!("{scalar}x{lanes}"),
    }
}
