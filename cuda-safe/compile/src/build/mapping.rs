//! Which Rust type stands for a C++ type, and whether safe code may choose its value. Pure.

use super::KernelFile;
use super::inspect::{Field, Interface};
use crate::signature::{Kind, Scalar, Type};

/// The path of the module that generated code calls.
pub(super) const RUNTIME: &str = "::cuda_safe::typed";

/// A plain value, or an element in memory.
pub(super) struct Value {
    pub(super) rust: String,
    /// Why not every value of the Rust type will do.
    pub(super) danger: Option<&'static str>,
}

/// How a method hands a parameter to the launch.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Passing {
    AsItIs,
    Bool,
    /// With the alignment of its elements, if that may be above Rust's.
    Memory(Option<usize>),
}

pub(super) struct Parameter {
    pub(super) value: Value,
    pub(super) passing: Passing,
}

/// The error of each method says what to do.
#[derive(Clone, Copy)]
pub(super) struct Mapper<'a> {
    pub(super) file: &'a KernelFile,
    pub(super) interface: &'a Interface,
}

impl Mapper<'_> {
    /// With `is_size`, an integer of 64 bits becomes a `usize` or an `isize`.
    pub(super) fn parameter(self, of: &Type, is_size: bool) -> Result<Parameter, String> {
        let plain = |rust: &str, danger, passing| Parameter {
            value: Value {
                rust: rust.into(),
                danger,
            },
            passing,
        };
        let (form, rank, element) = match &of.kind {
            Kind::Scalar(Scalar::Bool) | Kind::Enum(Scalar::Bool) => {
                return Ok(plain("bool", None, Passing::Bool));
            }
            Kind::Texture => return Ok(plain("&::cuda_safe::Texture", None, Passing::AsItIs)),
            Kind::Surface => return Ok(plain("&mut ::cuda_safe::Surface", None, Passing::AsItIs)),
            Kind::TensorMap => {
                let danger = Some(
                    "is a tensor map, whose tile must suit the kernel, and must be `&mut` to be written",
                );
                return Ok(plain(
                    &format!("impl {RUNTIME}::TensorMapArg"),
                    danger,
                    Passing::AsItIs,
                ));
            }
            Kind::Pointer(to) => ("PointerTo", String::new(), to),
            Kind::Span(_) | Kind::View(..) | Kind::DynView(_) if !self.interface.has_our_header => {
                return Err(
                    "it is not the one of <cuda_safe.cuh>; include that in place of your own"
                        .into(),
                );
            }
            Kind::Span(of) => ("SpanOf", String::new(), of),
            Kind::View(of, rank) => ("ViewOf", format!(", {rank}"), of),
            Kind::DynView(of) => ("DynViewOf", String::new(), of),
            _ => {
                return Ok(Parameter {
                    value: self.value(of, is_size)?,
                    passing: Passing::AsItIs,
                });
            }
        };
        let Value { rust, danger } = match element.kind {
            Kind::Void => Value {
                rust: "u8".into(),
                danger: None,
            },
            Kind::Pointer(_) => Value {
                rust: "u64".into(),
                danger: Some("holds addresses"),
            },
            _ => self.value(element, is_size)?,
        };
        let access = if element.is_const { "Reads" } else { "Writes" };
        let danger = match of.kind {
            Kind::Pointer(_) => Some("is a pointer, which has no length"),
            _ if !self.interface.checks_indices => {
                Some("is not checked, since CUDA_SAFE_UNCHECKED is defined")
            }
            _ => danger,
        };
        let is_compound = matches!(element.kind, Kind::Vector(..) | Kind::Named);
        let layout = element.layout.or_else(|| {
            self.struct_of(element)
                .and_then(|index| self.interface.structs[index].itself.layout)
        });
        let align = layout.filter(|_| is_compound).map(|layout| layout.align);
        let passing = Passing::Memory(align);
        Ok(plain(
            &format!("impl {RUNTIME}::{access}<{RUNTIME}::{form}<{rust}{rank}>>"),
            danger,
            passing,
        ))
    }

    fn struct_of(self, of: &Type) -> Option<usize> {
        (self.interface.structs.iter()).position(|mapped| mapped.itself.name == of.name)
    }

    fn value(self, of: &Type, is_size: bool) -> Result<Value, String> {
        if let Some(index) = self.struct_of(of) {
            let (mapping, mut danger) = (&self.file.structs[index], None);
            for (name, field) in mapping
                .fields
                .iter()
                .zip(&self.interface.structs[index].fields)
            {
                let value = self
                    .field(field)
                    .map_err(|why| format!("in its field `{name}`, {why}"))?;
                danger = danger.or(value.danger);
            }
            return Ok(Value {
                rust: mapping.rust.clone(),
                danger,
            });
        }
        let (scalar, rust) = match of.kind {
            Kind::Scalar(Scalar::U64) if is_size => (Scalar::U64, "usize".into()),
            Kind::Scalar(Scalar::I64) if is_size => (Scalar::I64, "isize".into()),
            Kind::Scalar(it) | Kind::Enum(it) => (it, scalar(it)),
            Kind::Vector(it, len) => (it, format!("[{}; {len}]", scalar(it))),
            Kind::Named => {
                return Err(format!(
                    "`{}` has no Rust type; give it one with KernelFile::map_struct if it is a plain struct, \
                     and else pass its members one by one",
                    of.name
                ));
            }
            _ => {
                return Err(format!(
                    "`{}` is not plain data; make it a parameter of its own, or launch the kernel with Stream::launch",
                    of.name
                ));
            }
        };
        let danger =
            (scalar == Scalar::Bool).then_some("holds `bool`s, whose bytes must be 0 or 1");
        Ok(Value { rust, danger })
    }

    pub(super) fn field(self, field: &Field) -> Result<Value, String> {
        let mut value = self.value(&field.of, false)?;
        value.rust = field
            .lens
            .iter()
            .rfold(value.rust, |of, len| format!("[{of}; {len}]"));
        Ok(value)
    }
}

fn scalar(scalar: Scalar) -> String {
    match scalar {
        Scalar::Bool => "u8".into(),
        Scalar::F16 => format!("{RUNTIME}::f16"),
        Scalar::Bf16 => format!("{RUNTIME}::bf16"),
        number => format!("{number:?}").to_lowercase(),
    }
}
