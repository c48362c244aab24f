//! All that is known of a kernel, and checking a launch against that.

mod fit;
mod given;
#[cfg(test)]
mod tests;

pub use given::{Given, Pattern};

use super::flow::{Access, Class, Trace, Traced};
use crate::message::brief;
use crate::signature::{Kind, Scalar, Signature, Type};
use given::Form;
use std::collections::BTreeMap;

/// What a kernel says of itself, through its signature and its PTX. It comes from [`Symbols::kernel`](super::Symbols::kernel).
#[derive(Clone, Debug)]
pub struct Kernel {
    parameters: Option<Vec<Parameter>>,
    globals: BTreeMap<Box<str>, Access>,
    has_hidden_effects: bool,
}

/// What is known of one of a kernel's parameters.
#[derive(Clone, Debug)]
pub struct Parameter {
    traced: Traced,
    declared: Option<Type>,
}

impl Kernel {
    pub(super) fn new(
        trace: Option<Trace>,
        signature: Option<Signature>,
        sizes: Option<Vec<usize>>,
    ) -> Self {
        let has_hidden_effects = trace.as_ref().is_some_and(|it| it.has_hidden_effects);
        let (traced, globals) = trace.map(|it| (it.parameters, it.globals)).unzip();
        let traced = match (traced, sizes) {
            (Some(traced), Some(sizes)) if traced.iter().map(|it| &it.size).eq(&sizes) => {
                Some(traced)
            }
            (traced, None) => traced,
            (_, Some(sizes)) => {
                let unseen = |size| Traced {
                    size,
                    indexed: Access::Unknown,
                    ..Traced::default()
                };
                Some(sizes.into_iter().map(unseen).collect())
            }
        };
        let parameters = traced.map(|traced| {
            let types = signature
                .map(|it| it.parameters)
                .filter(|all| all.len() == traced.len());
            let mut types = types.into_iter().flatten();
            let parameter = |traced: Traced| Parameter {
                declared: types.next().map(|it| checked(it, traced.size)),
                traced,
            };
            traced.into_iter().map(parameter).collect()
        });
        Self {
            parameters,
            globals: globals.unwrap_or_default(),
            has_hidden_effects,
        }
    }

    /// Returns its parameters, unless there is neither PTX nor a driver that tells their sizes.
    pub fn parameters(&self) -> Option<&[Parameter]> {
        self.parameters.as_deref()
    }

    /// Returns the symbol of each variable that it uses and that a kernel could write. There are none without PTX.
    pub fn globals(&self) -> impl Iterator<Item = (&str, Access)> {
        self.globals.iter().map(|(name, &access)| (&**name, access))
    }

    /// Returns whether its PTX shows that it may print or use the GPU's heap, also through a function pointer.
    pub fn has_hidden_effects(&self) -> bool {
        self.has_hidden_effects
    }

    /// Says why arguments are surely wrong for the kernel, which is called `name`.
    pub fn refusal(
        &self,
        name: &str,
        arguments: impl Iterator<Item = Given> + Clone,
    ) -> Option<String> {
        let parameters = self.parameters()?;
        let (takes, given) = (parameters.len(), arguments.clone().count());
        if takes != given {
            let fault = if given < takes {
                "missing"
            } else {
                "one too many"
            };
            let (name, index) = (brief(name), given.min(takes));
            return Some(format!(
                "{name} takes {takes} arguments and got {given}: argument {index}, counting from 0, is {fault}"
            ));
        }
        let mut pairs = parameters.iter().zip(arguments).enumerate();
        let (index, (parameter, given)) =
            pairs.find(|(_, (parameter, given))| !parameter.accepts(*given))?;
        Some(format!(
            "argument {index} of {}, counting from 0, {}",
            brief(name),
            parameter.fault(given)
        ))
    }
}

/// A type that has one of our names and not its size is the user's own.
fn checked(mut declared: Type, size: usize) -> Type {
    let fits = match declared.kind {
        Kind::View(_, rank) => Form::of_memory(size) == Some(Form::View(rank)),
        Kind::DynView(_) => Form::of_memory(size) == Some(Form::DynView),
        Kind::Texture | Kind::Surface => size == 8,
        _ => declared.layout.is_none_or(|layout| layout.size == size),
    };
    if !fits {
        declared.kind = Kind::Named;
    }
    declared
}

impl Parameter {
    /// Returns its size in bytes.
    pub fn size(&self) -> usize {
        self.traced.size
    }

    /// Returns its type, if the kernel has a [signature](crate::signature).
    pub fn declared(&self) -> Option<&Type> {
        self.declared.as_ref()
    }

    /// Returns what the kernel does through the address at `offset`, which is 0 but in a struct. Short of a sure write,
    /// a `const` is believed.
    pub fn access(&self, offset: usize) -> Access {
        let direct = self
            .traced
            .addresses
            .get(&offset)
            .copied()
            .unwrap_or_default();
        let is_const = self
            .declared()
            .and_then(Type::element)
            .is_some_and(|it| it.is_const);
        match direct.max(self.traced.indexed.min(Access::Unknown)) {
            Access::Unknown | Access::MayWrite if is_const => Access::Read,
            access => access,
        }
    }

    /// Returns whether the kernel writes through one of the addresses in it, which it picks by an index.
    pub fn writes_by_index(&self) -> bool {
        self.traced.indexed >= Access::MayWrite
            && self.declared().is_none_or(|it| it.element().is_none())
    }

    /// Returns the quick test for its arguments.
    pub fn pattern(&self) -> Pattern {
        let element = self.declared().and_then(|it| match &it.kind {
            Kind::View(of, _) | Kind::DynView(of) => Some(of.layout?.size),
            _ => None,
        });
        let direct = self.traced.addresses.keys().copied();
        let direct = direct.filter(|&offset| self.access(offset) >= Access::MayWrite);
        let any = (0..self.size().min(64))
            .step_by(8)
            .filter(|_| self.writes_by_index());
        Pattern::new(
            self.size(),
            element,
            |given| self.accepts(given),
            direct.chain(any),
        )
    }

    fn accepts(&self, given: Given) -> bool {
        given.size() == self.size()
            && match self.declared() {
                // A template's typedef may be for a number, which the PTX then shows.
                Some(declared) if declared.kind != Kind::Named => fit::suits_type(given, declared),
                _ => fit::suits_class(given, self.traced.class),
            }
    }

    fn fault(&self, given: Given) -> String {
        let (size, kind) = (self.size(), self.declared().map(|it| &it.kind));
        let wanted = match (self.declared(), self.traced.class) {
            (Some(declared), _) => brief(&declared.to_string()).into_owned(),
            (None, Class::Float) => (if size == 4 { "float" } else { "double" }).into(),
            (None, Class::Integer) if size == 8 => "a pointer or an integer of 64 bits".into(),
            (None, Class::Integer) => "an integer of 32 bits".into(),
            (None, Class::Bits) => "not known by its type".into(),
        };
        // Without a signature, only the size suggests a view.
        let like = Form::of_memory(size).filter(|_| {
            kind.is_none_or(|it| matches!(it, Kind::View(..) | Kind::DynView(_) | Kind::Pointer(_)))
        });
        let hint = match (given.form(), like) {
            (Form::View(rank), Some(Form::View(right))) if rank != right => {
                let wanted = if kind.is_some() {
                    format!("is {wanted}, of")
                } else {
                    "has the size of a view of".into()
                };
                return format!(
                    "has the wrong rank: it is {given}, and the parameter {wanted} rank {right}"
                );
            }
            (Form::Pointer, _) if matches!(kind, Some(Kind::Span(_))) => {
                "; pass Arg((buffer, len))"
            }
            (Form::Pointer, Some(Form::View(_))) => "; if it is a View, pass buffer.view(shape)",
            (Form::View(_) | Form::DynView, Some(Form::Pointer)) => {
                "; for a pointer, pass a buffer or a region, not a view"
            }
            (form, Some(like)) if form == like && kind.is_some() => {
                "; convert the elements, or `cast` them if their bits are meant"
            }
            (Form::Value, _) if matches!(given.number(), Some(Scalar::I32 | Scalar::F64)) => {
                "; a literal without a suffix is an i32 or an f64"
            }
            _ => "",
        };
        let types = format!("is {given} and the parameter is {wanted}{hint}");
        match given.size() {
            same if same == size => types,
            other => format!("has {other} bytes and the parameter has {size}: it {types}"),
        }
    }
}
