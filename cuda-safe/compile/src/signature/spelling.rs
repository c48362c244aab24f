//! Reading types as a demangler spells them.

use super::{Kind, Layout, Scalar, Type};
use cpp_demangle::{DemangleOptions, Symbol};
use std::fmt;

/// A symbol can refer back to its own parts, and so spell a text of any length.
const MAX_SPELLED: usize = 256 << 10;

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0 += text;
        (self.0.len() <= MAX_SPELLED)
            .then_some(())
            .ok_or(fmt::Error)
    }
}

pub(super) fn demangle(symbol: &str) -> Option<String> {
    // The demangler would also take a name such as `f` for a type.
    let symbol = Some(symbol).filter(|it| it.starts_with("_Z") && it.len() <= MAX_SPELLED)?;
    let options = DemangleOptions::new()
        .no_return_type()
        .hide_expression_literal_types();
    let mut text = Bounded(String::new());
    (Symbol::new(symbol)
        .ok()?
        .structured_demangle(&mut text, &options))
    .ok()?;
    Some(text.0)
}

/// Returns each byte that is outside all brackets, with its place. An opening bracket still is.
fn outermost(text: &str) -> impl Iterator<Item = (usize, u8)> {
    let mut depth = 0usize;
    text.bytes().enumerate().filter(move |(_, byte)| {
        let is_outside = depth == 0;
        match byte {
            b'(' | b'<' | b'[' | b'{' => depth += 1,
            b')' | b'>' | b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        is_outside
    })
}

/// Splits a list at its commas.
pub(super) fn split(list: &str) -> impl Iterator<Item = &str> {
    let commas = outermost(list).filter_map(|(at, byte)| (byte == b',').then_some(at));
    let mut start = 0;
    let items = commas.chain([list.len()]).map(move |end| {
        let item = &list[start..end];
        start = end + 1;
        item.trim()
    });
    items.filter(|item| !item.is_empty())
}

/// Splits a text that ends in brackets into what is before them and what is in them.
fn bracketed(text: &str, [open, close]: [u8; 2]) -> Option<(&str, &str)> {
    let (at, _) = outermost(text).last().filter(|&(_, byte)| byte == open)?;
    Some((&text[..at], text[at + 1..].strip_suffix(char::from(close))?))
}

/// Returns the name of a function, and the list of its parameters.
pub(super) fn function(text: &str) -> Option<(&str, &str)> {
    bracketed(text, *b"()")
}

/// Returns the name of a template, and its arguments.
fn template(text: &str) -> Option<(&str, Vec<&str>)> {
    bracketed(text, *b"<>").map(|(name, list)| (name, split(list).collect()))
}

/// Reads the parameters out of a probe, as `probe.cuh` lists them.
pub(super) fn probed(probe: &str) -> Option<Vec<Type>> {
    let measure = |of: &mut Type, layout| {
        let [size, align, integer] = template(layout)?.1[..] else {
            return None;
        };
        let (size, align) = (size.parse().ok()?, align.parse().ok()?);
        of.measure(Layout { size, align }, scalar(integer));
        Some(())
    };
    let parameter = |listed| {
        let [spelled, own, of_element] = template(listed)?.1[..] else {
            return None;
        };
        let mut parameter = parse(spelled);
        measure(&mut parameter, own);
        if let Kind::Pointer(to) | Kind::Span(to) | Kind::View(to, _) | Kind::DynView(to) =
            &mut parameter.kind
        {
            measure(to, of_element);
        }
        Some(parameter)
    };
    let list = template(template(probe)?.1.first()?)?.1;
    list.into_iter().map(parameter).collect()
}

pub(super) fn parse(mut text: &str) -> Type {
    let mut is_const = false;
    while let Some((rest, word @ ("const" | "volatile" | "restrict"))) = text.rsplit_once(' ') {
        (text, is_const) = (rest, is_const || word == "const");
    }
    let kind = kind(text);
    let (name, sizes) = match &kind {
        Kind::Pointer(to) => (format!("{to}*"), Some((8, 8))),
        Kind::Span(of) => (format!("Span<{of}>"), None),
        Kind::View(of, rank) => (format!("View<{of}, {rank}>"), None),
        Kind::DynView(of) => (format!("DynView<{of}>"), None),
        Kind::Scalar(it) => (text.into(), Some((it.size(), it.size()))),
        Kind::Vector(it, 3) => (text.into(), Some((3 * it.size(), it.size()))),
        Kind::Vector(it, len) => {
            let most = if text.ends_with("_32a") { 32 } else { 16 };
            (
                text.into(),
                Some((len * it.size(), (len * it.size()).min(most))),
            )
        }
        _ => (text.into(), None),
    };
    let layout = sizes.map(|(size, align)| Layout { size, align });
    Type {
        kind,
        is_const,
        layout,
        name,
    }
}

fn kind(text: &str) -> Kind {
    if let Some(to) = text.strip_suffix('*') {
        return Kind::Pointer(parse(to.trim_end()).into());
    }
    if let Some(kind) = scalar(text).map(Kind::Scalar).or_else(|| vector(text)) {
        return kind;
    }
    let (name, arguments) = template(text).unwrap_or((text, Vec::new()));
    match (name, &*arguments) {
        ("void", []) => Kind::Void,
        ("cuda_safe::Span", [of]) => Kind::Span(parse(of).into()),
        ("View", [of, rank]) => rank
            .parse()
            .map_or(Kind::Named, |rank| Kind::View(parse(of).into(), rank)),
        ("DynView", [of]) => Kind::DynView(parse(of).into()),
        ("cuda_safe::Texture", []) => Kind::Texture,
        ("cuda_safe::Surface", []) => Kind::Surface,
        ("CUtensorMap" | "CUtensorMap_st", []) => Kind::TensorMap,
        _ if text.ends_with([')', ']', '&']) => Kind::Other,
        _ => Kind::Named,
    }
}

fn scalar(name: &str) -> Option<Scalar> {
    Some(match name {
        "bool" => Scalar::Bool,
        "char" | "signed char" => Scalar::I8,
        "unsigned char" | "char8_t" => Scalar::U8,
        "short" => Scalar::I16,
        "unsigned short" | "char16_t" => Scalar::U16,
        "long" if cfg!(windows) => Scalar::I32,
        "unsigned long" if cfg!(windows) => Scalar::U32,
        "int" => Scalar::I32,
        "unsigned int" | "char32_t" => Scalar::U32,
        "long" | "long long" => Scalar::I64,
        "unsigned long" | "unsigned long long" => Scalar::U64,
        "__int128" => Scalar::I128,
        "unsigned __int128" => Scalar::U128,
        "__half" => Scalar::F16,
        "__nv_bfloat16" => Scalar::Bf16,
        "float" => Scalar::F32,
        "double" => Scalar::F64,
        _ => return None,
    })
}

fn vector(name: &str) -> Option<Kind> {
    let name = (name.strip_suffix("_16a").or(name.strip_suffix("_32a"))).unwrap_or(name);
    let (of, len) = name.split_at_checked(name.len().checked_sub(1)?)?;
    let of = match of {
        "uchar" => "unsigned char",
        "ushort" => "unsigned short",
        "uint" | "dim" => "unsigned int",
        "ulong" => "unsigned long",
        "longlong" => "long long",
        "ulonglong" => "unsigned long long",
        "char" | "short" | "int" | "long" | "float" | "double" | "__half" | "__nv_bfloat16" => of,
        _ => return None,
    };
    let len = len.parse().ok().filter(|len| (1..=4).contains(len))?;
    Some(Kind::Vector(scalar(of)?, len))
}
