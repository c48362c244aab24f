//! Reduces bindgen's output to an [`Api`].
//!
//! Whatever is not understood is an error, so that a build falls back to the snapshot where it
//! would otherwise get code that is wrong or does not compile.

use super::api::{Api, Constant, Enum, Function, Record, SymbolName, Typed};
use super::header::Header;
use anyhow::{Context, Result, bail, ensure};
use quote::ToTokens;
use syn::{Fields, FnArg, ForeignItem, ImplItem, Item, ReturnType, Type, UseTree};

pub fn api(header: &Header, rust: &str) -> Result<Api> {
    let mut api = Api {
        release: header.release,
        constants: Vec::new(),
        aliases: Vec::new(),
        enums: Vec::new(),
        records: Vec::new(),
        functions: Vec::new(),
    };
    for item in syn::parse_file(rust)?.items {
        add_item(&mut api, &item).with_context(|| {
            let start: String = item
                .to_token_stream()
                .to_string()
                .chars()
                .take(200)
                .collect();
            format!("cannot bind `{start}`")
        })?;
    }
    name_enums_by_typedef(&mut api);
    add_typed_macros(&mut api, header);
    date_functions(&mut api.functions, header);
    api.functions.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(api)
}

fn add_item(api: &mut Api, item: &Item) -> Result<()> {
    match item {
        Item::Const(item) => {
            let name = item.ident.to_string();
            // The other macros are the header's own helpers, and no declaration depends on one.
            if let (true, Ok(value)) = (name.starts_with("CU"), integer(&item.expr)) {
                let (ty, value) = (type_text(&item.ty)?, value.to_string());
                api.constants.push(Constant { name, ty, value });
            }
        }
        Item::Type(item) => api.aliases.push(typed(&item.ident, &item.ty)?),
        Item::Use(item) => api.aliases.push(renaming(&item.tree)?),
        Item::Struct(item) => match &item.fields {
            Fields::Named(fields) => {
                api.records
                    .push(record(&item.ident, &item.attrs, fields, false)?)
            }
            // The newtype of an enum, whose values came before it.
            fields => {
                for field in fields {
                    let width = type_text(&field.ty)?;
                    ensure!(
                        width == "c_uint" || width == "c_int",
                        "the enum is not 32 bits wide"
                    );
                }
            }
        },
        Item::Union(item) => {
            api.records
                .push(record(&item.ident, &item.attrs, &item.fields, true)?)
        }
        Item::Impl(item) => {
            let name = type_text(&item.self_ty)?;
            let values = item
                .items
                .iter()
                .map(enum_value)
                .collect::<Result<Vec<_>>>()?;
            match api.enums.last_mut().filter(|last| last.name == name) {
                Some(last) => last.values.extend(values),
                None => api.enums.push(Enum { name, values }),
            }
        }
        Item::ForeignMod(block) => {
            for item in &block.items {
                let ForeignItem::Fn(item) = item else {
                    bail!("it is not a function")
                };
                api.functions.push(Function {
                    name: item.sig.ident.to_string(),
                    parameters: parameters(&item.sig)?,
                    since: api.release,
                });
            }
        }
        _ => bail!("this kind of item is not supported"),
    }
    Ok(())
}

fn typed(name: &impl ToTokens, ty: &Type) -> Result<Typed> {
    Ok(Typed {
        name: name.to_token_stream().to_string(),
        ty: type_text(ty)?,
    })
}

fn renaming(tree: &UseTree) -> Result<Typed> {
    match tree {
        UseTree::Path(path) => renaming(&path.tree),
        UseTree::Rename(item) => Ok(Typed {
            name: item.rename.to_string(),
            ty: item.ident.to_string(),
        }),
        _ => bail!("it is not a typedef"),
    }
}

fn record(
    name: &syn::Ident,
    attributes: &[syn::Attribute],
    fields: &syn::FieldsNamed,
    is_union: bool,
) -> Result<Record> {
    let mut align = None;
    for attribute in attributes.iter().filter(|it| it.path().is_ident("repr")) {
        attribute.parse_nested_meta(|meta| {
            if meta.path.is_ident("align") {
                let argument;
                syn::parenthesized!(argument in meta.input);
                align = Some(argument.parse::<syn::LitInt>()?.base10_parse()?);
            } else if !meta.path.is_ident("C") {
                return Err(meta.error("only the plain C layout is supported"));
            }
            Ok(())
        })?;
    }
    let fields = fields
        .named
        .iter()
        // The one private field is the filler of a struct that is only declared.
        .filter(|field| matches!(field.vis, syn::Visibility::Public(_)))
        .map(|field| typed(&field.ident, &field.ty))
        .collect::<Result<_>>()?;
    Ok(Record {
        name: name.to_string(),
        is_union,
        align,
        fields,
    })
}

fn enum_value(item: &ImplItem) -> Result<(String, u32)> {
    let ImplItem::Const(item) = item else {
        bail!("bit fields are not supported")
    };
    let syn::Expr::Call(call) = &item.expr else {
        bail!("it is not an enum's value")
    };
    // A negative value keeps its bits.
    Ok((item.ident.to_string(), integer(&call.args)? as u32))
}

fn integer(tokens: &impl ToTokens) -> Result<i128> {
    let text = tokens.to_token_stream().to_string().replace(' ', "");
    text.parse()
        .with_context(|| format!("{text} is not an integer"))
}

fn parameters(signature: &syn::Signature) -> Result<Vec<Typed>> {
    ensure!(signature.variadic.is_none(), "it is variadic");
    ensure!(
        return_text(&signature.output)? == " -> CUresult",
        "it does not return CUresult"
    );
    let parameter = |input: &FnArg| match input {
        FnArg::Typed(input) => typed(&input.pat, &input.ty),
        FnArg::Receiver(_) => bail!("it is a method"),
    };
    signature.inputs.iter().map(parameter).collect()
}

fn return_text(output: &ReturnType) -> Result<String> {
    Ok(match output {
        ReturnType::Default => String::new(),
        ReturnType::Type(_, ty) => format!(" -> {}", type_text(ty)?),
    })
}

/// Writes a type without its module path, and a callback without its parameters' names.
fn type_text(ty: &Type) -> Result<String> {
    Ok(match ty {
        Type::Ptr(pointer) => {
            let access = pointer.mutability.to_token_stream();
            format!("*{access} {}", type_text(&pointer.elem)?)
        }
        Type::Array(array) => {
            let length = array.len.to_token_stream().to_string();
            format!(
                "[{}; {}]",
                type_text(&array.elem)?,
                length.trim_end_matches("usize")
            )
        }
        Type::FnPtr(callback) if callback.variadic.is_none() => {
            let inputs = callback.inputs.iter().map(|input| type_text(&input.ty));
            let inputs = inputs.collect::<Result<Vec<_>>>()?.join(", ");
            format!(
                "unsafe extern \"C\" fn({inputs}){}",
                return_text(&callback.output)?
            )
        }
        Type::Path(path) => {
            let last = path.path.segments.last().context("a type has no name")?;
            match &last.arguments {
                syn::PathArguments::None => last.ident.to_string(),
                syn::PathArguments::AngleBracketed(generics) if last.ident == "Option" => {
                    let inner = generics.args.first().to_token_stream();
                    format!("Option<{}>", type_text(&syn::parse2(inner)?)?)
                }
                _ => bail!("the type {} is not supported", last.ident),
            }
        }
        _ => bail!("the type {} is not supported", ty.to_token_stream()),
    })
}

/// Makes `CUresult` the type and `cudaError_enum` its alias, as that is the name users know.
fn name_enums_by_typedef(api: &mut Api) {
    for item in &mut api.enums {
        if let Some(alias) = api.aliases.iter_mut().find(|alias| alias.ty == item.name) {
            std::mem::swap(&mut alias.name, &mut alias.ty);
            item.name.clone_from(&alias.ty);
        }
    }
}

/// Adds the macros that bindgen drops or gives the wrong type.
fn add_typed_macros(api: &mut Api, header: &Header) {
    for (name, text) in header.macros() {
        if !name.starts_with("CU") || name.contains('(') {
            continue;
        }
        if let Some((ty, value)) = typed_macro(api, text) {
            api.constants.retain(|constant| constant.name != name);
            api.constants.push(Constant {
                name: name.into(),
                ty,
                value,
            });
        }
    }
}

/// The type and value of a cast such as `((CUstream)0x1)`, of an enum's value, or of `(~0u)`.
fn typed_macro(api: &Api, text: &str) -> Option<(String, String)> {
    if text == "(~0u)" {
        return Some(("u32".into(), u32::MAX.to_string()));
    }
    let has_value = |item: &&Enum| item.values.iter().any(|(name, _)| name == text);
    if let Some(item) = api.enums.iter().find(has_value) {
        return Some((item.name.clone(), format!("{}::{text}", item.name)));
    }
    let (ty, operand) = text
        .strip_prefix("((")?
        .strip_suffix(')')?
        .split_once(')')?;
    let named = api
        .constants
        .iter()
        .find(|constant| constant.name == operand);
    let operand = named.map_or(operand, |constant| &constant.value);
    let number = match operand.strip_prefix("0x") {
        Some(digits) => i32::from_str_radix(digits, 16).ok()?,
        None => operand.parse().ok()?,
    };
    let is_handle = |alias: &Typed| alias.name == ty && alias.ty.starts_with("*mut");
    let address = || {
        Some(format!(
            "without_provenance_mut({})",
            u32::try_from(number).ok()?
        ))
    };
    match ty {
        "CUdevice" => Some((ty.into(), number.to_string())),
        "void*" => Some(("*mut c_void".into(), address()?)),
        _ if api.aliases.iter().any(is_handle) => Some((ty.into(), address()?)),
        _ => None,
    }
}

/// A function that `cudaTypedefs.h` does not list keeps the header's own release.
fn date_functions(functions: &mut [Function], header: &Header) {
    let names: Vec<String> = functions
        .iter()
        .map(|function| function.name.clone())
        .collect();
    let names: Vec<_> = names.iter().map(|name| SymbolName::split(name)).collect();
    for (function, name) in functions.iter_mut().zip(&names) {
        let is_older =
            |other: &&SymbolName<'_>| other.is_form_of(name) && other.number < name.number;
        let rank = names.iter().filter(is_older).count();
        if let Some(&release) = header.releases_of(name).get(rank) {
            function.since = release;
        }
    }
}
