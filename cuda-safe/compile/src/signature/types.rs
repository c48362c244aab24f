//! The types that a kernel can take.

use std::fmt;

/// A C++ type. It displays as C++ spells it, without its typedefs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Type {
    /// What it is.
    pub kind: Kind,
    /// Whether it is `const`, which only an [element](Self::element) can be.
    pub is_const: bool,
    /// It is known for numbers, vectors and pointers. A probe also gives that of each parameter and of its
    /// element, if that is a complete type.
    pub layout: Option<Layout>,
    /// Its name without the `const`, such as `unsigned long`, `geometry::Point` or `View<const float, 2>`.
    pub name: String,
}

/// The size and the alignment of a type, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// What `sizeof` gives.
    pub size: usize,
    /// What `alignof` gives.
    pub align: usize,
}

/// What a [`Type`] is. Those of `cuda_safe.cuh` are known by their names.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// What a `void*` points to.
    Void,
    /// A number or a `bool`. `cudaTextureObject_t` is one too.
    Scalar(Scalar),
    /// A vector of this many numbers, such as `float4` or `__half2`.
    Vector(Scalar, usize),
    /// An enum, with its integer. Without a probe it is [`Named`](Self::Named).
    Enum(Scalar),
    /// A pointer to this.
    Pointer(Box<Type>),
    /// A `Span` of this.
    Span(Box<Type>),
    /// A `View` of this, with its rank.
    View(Box<Type>, usize),
    /// A `DynView` of this.
    DynView(Box<Type>),
    /// A `Texture`.
    Texture,
    /// A `Surface`.
    Surface,
    /// A `CUtensorMap`.
    TensorMap,
    /// A struct or a union. Without a probe it may also be an enum, or a template's typedef for anything.
    Named,
    /// An array, a function, a reference, or a pointer to one of the first two.
    Other,
}

/// A number or a `bool`, by its name in Rust. `char` is `I8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[expect(missing_docs)]
pub enum Scalar {
    Bool,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    I128,
    U128,
    F16,
    Bf16,
    F32,
    F64,
}

impl Scalar {
    /// Returns its size in bytes.
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
            Self::I128 | Self::U128 => 16,
        }
    }

    /// Returns whether it is a floating-point number.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }
}

impl Type {
    /// Returns what a pointer, a span or a view leads to.
    pub fn element(&self) -> Option<&Type> {
        match &self.kind {
            Kind::Pointer(to) | Kind::Span(to) | Kind::View(to, _) | Kind::DynView(to) => Some(to),
            _ => None,
        }
    }

    /// Takes what a probe says of it: its layout, and its integer if it is an enum.
    pub(super) fn measure(&mut self, layout: Layout, integer: Option<Scalar>) {
        self.layout = Some(layout);
        match (&mut self.kind, integer) {
            (kind, Some(integer)) => *kind = Kind::Enum(integer),
            // The size of `long` depends on the system that compiled the code.
            (Kind::Scalar(scalar), _) if scalar.size() != layout.size => {
                *scalar = match scalar {
                    Scalar::I64 => Scalar::I32,
                    Scalar::U64 => Scalar::U32,
                    Scalar::I32 => Scalar::I64,
                    Scalar::U32 => Scalar::U64,
                    _ => *scalar,
                }
            }
            _ => {}
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.is_const, &self.kind) {
            (false, _) => write!(f, "{}", self.name),
            (true, Kind::Pointer(_)) => write!(f, "{} const", self.name),
            (true, _) => write!(f, "const {}", self.name),
        }
    }
}
