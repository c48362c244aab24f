//! The driver API as plain data. Types are held as Rust source text.

use std::fmt;

/// A CUDA release in the form of `CUDA_VERSION`: 13020 is 13.2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub u32);

impl Release {
    pub fn major(self) -> u32 {
        self.0 / 1000
    }

    pub fn minor(self) -> u32 {
        self.0 % 1000 / 10
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major(), self.minor())
    }
}

/// All that one header declares. It displays as the source of the bindings.
pub struct Api {
    pub release: Release,
    pub constants: Vec<Constant>,
    pub aliases: Vec<Typed>,
    pub enums: Vec<Enum>,
    pub records: Vec<Record>,
    pub functions: Vec<Function>,
}

/// A field, a parameter or a type alias.
pub struct Typed {
    pub name: String,
    pub ty: String,
}

/// A macro that stands for a value.
pub struct Constant {
    pub name: String,
    pub ty: String,
    pub value: String,
}

pub struct Enum {
    pub name: String,
    pub values: Vec<(String, u32)>,
}

/// A struct or a union. One that is only declared, as behind a handle, has no fields.
pub struct Record {
    pub name: String,
    pub is_union: bool,
    pub align: Option<u32>,
    pub fields: Vec<Typed>,
}

/// One exported symbol. Each returns `CUresult`.
pub struct Function {
    pub name: String,
    pub parameters: Vec<Typed>,
    pub since: Release,
}

/// The parts of an exported name such as `cuMemcpyHtoDAsync_v2_ptsz`, or of a typedef's name,
/// where the number is a release.
pub struct SymbolName<'a> {
    pub base: &'a str,
    pub number: u32,
    /// `_ptsz` or `_ptds` for the forms whose null stream is the per-thread one, or else empty.
    pub suffix: &'a str,
}

impl<'a> SymbolName<'a> {
    pub fn split(name: &'a str) -> Self {
        let stem = ["_ptsz", "_ptds"]
            .iter()
            .find_map(|suffix| name.strip_suffix(suffix))
            .unwrap_or(name);
        let (base, number) = stem
            .rsplit_once("_v")
            .and_then(|(base, number)| Some((base, number.parse().ok()?)))
            .unwrap_or((stem, 1));
        let suffix = &name[stem.len()..];
        Self {
            base,
            number,
            suffix,
        }
    }

    /// Whether both are forms of one function, for one meaning of the null stream.
    pub fn is_form_of(&self, other: &SymbolName<'_>) -> bool {
        self.base == other.base && self.suffix == other.suffix
    }
}
