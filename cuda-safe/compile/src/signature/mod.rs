//! The types of a kernel's parameters, read from the compiler's own symbols.
//!
//! A mangled name spells its kernel's parameters. An `extern "C"` name does not, and no name gives the layout of
//! a struct. For both there are [`probes`]: C++ that goes after a source, and leaves a variable in the code whose
//! symbol says it all.
//!
//! ```
//! use cuda_safe_compile::code::Ptx;
//! use cuda_safe_compile::signature::{Kind, Scalar, Signatures};
//!
//! let ptx = Ptx::new(".entry _Z5scalePKff(.param .u64 x, .param .f32 a) { ret; }")?;
//! let scale = Signatures::of_ptx(&ptx).get("_Z5scalePKff").unwrap();
//! assert_eq!(scale.name, "scale");
//! assert_eq!(scale.parameters[0].to_string(), "const float*");
//! assert!(scale.parameters[0].element().unwrap().is_const);
//! assert_eq!(scale.parameters[1].kind, Kind::Scalar(Scalar::F32));
//! # Ok::<(), cuda_safe_compile::Error>(())
//! ```

#![forbid(unsafe_code)]

mod spelling;
#[cfg(test)]
mod tests;
mod types;

pub use types::{Kind, Layout, Scalar, Type};

use crate::code::Ptx;
use std::collections::HashMap;

/// How the symbol of each probe starts.
const PROBE: &str = "_ZN15cuda_safe_probe";

/// A kernel's name and parameters.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Signature {
    /// Its name in C++, with its namespace and its template's arguments, such as `image::blur<float, 3>`.
    pub name: String,
    /// Their types. C++ leaves the names out of a symbol, and also `__restrict__`.
    pub parameters: Vec<Type>,
}

/// The probes of some code. The default has none, and still reads mangled names.
#[derive(Clone, Debug, Default)]
pub struct Signatures {
    /// The symbol of each probe, by that of its kernel.
    probes: HashMap<Box<str>, Box<str>>,
}

impl Signatures {
    /// Finds the probes in PTX.
    pub fn of_ptx(ptx: &Ptx) -> Self {
        let mut signatures = Self::default();
        signatures.add(ptx.as_bytes_with_nul());
        signatures
    }

    /// Adds the probes that are anywhere in PTX or in a cubin.
    pub(crate) fn add(&mut self, code: &[u8]) {
        let found = probes_in(code).map(|(kernel, probe)| (kernel.into(), probe.into()));
        self.probes.extend(found);
    }

    /// Returns the signature of the kernel with this symbol, from its probe, or else from the symbol itself.
    ///
    /// Without a probe there is none for an `extern "C"` kernel or a variadic template, and a type that is
    /// [named](Kind::Named) has no layout.
    pub fn get(&self, symbol: &str) -> Option<Signature> {
        let demangled = spelling::demangle(symbol);
        let function = demangled.as_deref().and_then(spelling::function);
        let parameters = match self.probes.get(symbol) {
            Some(probe) => spelling::probed(&spelling::demangle(probe)?)?,
            None => Vec::from_iter(spelled(symbol, function?.1)?.map(spelling::parse)),
        };
        let name = function.map_or(symbol, |(name, _)| name).into();
        Some(Signature { name, parameters })
    }
}

/// Returns each parameter in the demangled `list` of a kernel.
fn spelled<'a>(symbol: &str, list: &'a str) -> Option<impl Iterator<Item = &'a str>> {
    // The demangler applies what surrounds a pack, such as a `*`, to its last type alone.
    let has_pack = ["DpT", "DpP", "DpK", "DpN", "DpS", "DpR", "DpO"]
        .into_iter()
        .any(|code| symbol.contains(code))
        || symbol
            .split("Dp")
            .skip(1)
            .any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    (!has_pack).then(|| spelling::split(list))
}

/// Returns the symbol of each probed kernel, with that of its probe.
pub(crate) fn probes_in(mut code: &[u8]) -> impl Iterator<Item = (&str, &str)> {
    let symbols = std::iter::from_fn(move || {
        let rest = &code[memchr::memmem::find(code, PROBE.as_bytes())?..];
        let is_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_$".contains(byte);
        let symbol;
        (symbol, code) = rest.split_at(rest.iter().take_while(is_word).count());
        str::from_utf8(symbol).ok()
    });
    symbols.filter_map(|symbol| {
        let rest = &symbol[PROBE.len()..];
        let (len, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
        let (name, arguments) = rest.split_at_checked(len.parse().ok()?)?;
        // The argument is `void` for a name that turned out to be no kernel.
        (!arguments.starts_with("Iv")).then_some((name.strip_prefix("of_")?, symbol))
    })
}

/// Returns C++ that goes after a source, for NVRTC or nvcc, and makes the code tell [`Signatures`] all about
/// the kernels with these symbols. It needs C++14.
///
/// An `extern "C"` name that the global namespace lacks is passed over. A mangled one fails to compile if its
/// types cannot be named from there, as that of a lambda cannot.
pub fn probes<'a>(symbols: impl IntoIterator<Item = &'a str>) -> String {
    let mut text = format!("\n\n#line 1 \"{FILE}\"\n{}", include_str!("probe.cuh"));
    for symbol in symbols {
        let demangled = spelling::demangle(symbol);
        text += &format!("#ifndef {symbol}\n");
        let function = match demangled.as_deref().and_then(spelling::function) {
            Some((name, list)) => match spelled(symbol, list) {
                Some(_) => format!("void({list})"),
                None => format!("decltype({name})"),
            },
            // `::name` looks in that namespace only if the global one has no such name.
            None => {
                text += &format!("namespace cuda_safe_absent {{ enum {{ {symbol} }}; }}\n");
                format!("decltype(::{symbol})")
            }
        };
        let function = function.replace("(anonymous namespace)::", "");
        text += &format!(
            "using cuda_safe_type_of_{symbol} = {function};\n\
             namespace cuda_safe_probe {{\n\
             template <class> __device__ char of_{symbol};\n\
             template __device__ char of_{symbol}<_Parameters<cuda_safe_type_of_{symbol}>::_Is>;\n\
             }}\n#endif\n"
        );
    }
    text
}

/// The name under which a compiler's log reports the probes.
pub(crate) const FILE: &str = "cuda_safe_probes";
