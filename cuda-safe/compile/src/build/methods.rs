//! Which method each kernel gets, and whether it is safe. Pure.

use super::inspect::Inspected;
use super::mapping::{Mapper, Parameter};
use super::{KernelFile, names};
use crate::Result;
use crate::error::invalid;
use crate::message::brief;
use crate::signature::{Kind, Signature, Type};
use std::collections::{BTreeMap, HashSet};

/// The methods that every module has.
const OWN_METHODS: [&str; 2] = ["load", "module"];
/// What a parameter of a method must not be called.
const OWN_NAMES: [&str; 6] = ["stream", "grid", "None", "Some", "Ok", "Err"];

#[derive(Default)]
pub(super) struct Methods<'a> {
    /// In the order of their names.
    pub(super) all: Vec<Method<'a>>,
    /// Why each of the other kernels has none.
    pub(super) missing: Vec<String>,
}

pub(super) struct Method<'a> {
    pub(super) name: String,
    pub(super) symbol: &'a str,
    pub(super) signature: &'a Signature,
    pub(super) parameters: Vec<(String, Parameter)>,
    pub(super) block: Option<([u32; 3], u32)>,
    /// Why it is `unsafe`. A safe one has none.
    pub(super) dangers: Vec<String>,
}

pub(super) fn of<'a>(file: &KernelFile, inspected: &'a Inspected) -> Result<Methods<'a>> {
    let (mut methods, mut kernels) = (Methods::default(), Vec::new());
    for (symbol, signature) in &inspected.interface.kernels {
        match signature {
            Some(signature) => kernels.push((&**symbol, signature)),
            None => methods.missing.push(format!(
                "the kernel `{}` has no method, since its type cannot be named; \
                 if it is extern \"C\", declare it outside any namespace",
                brief(symbol)
            )),
        }
    }
    let named = by_method_name(kernels);
    let unknown = file
        .blocks
        .keys()
        .chain(&file.marked_unsafe)
        .find(|name| !named.contains_key(*name));
    if let Some(name) = unknown {
        let known = Vec::from_iter(named.keys().map(String::as_str)).join(", ");
        let path = file.path.display();
        return Err(invalid!(
            "{path} has no method {:?}; it has: {}",
            brief(name),
            brief(&known)
        ));
    }
    for (name, kernels) in &named {
        for &(symbol, signature) in kernels {
            let made = match kernels.len() {
                1 => method(name, symbol, signature, file, inspected),
                _ => Err(format!(
                    "another would also be called `{}`; rename one",
                    brief(name)
                )),
            };
            match made {
                Ok(method) => methods.all.push(method),
                Err(why) => methods.missing.push(format!(
                    "the kernel `{}` has no method: {why}",
                    brief(&signature.name)
                )),
            }
        }
    }
    if inspected.interface.kernels.is_empty() {
        methods
            .missing
            .push("it has no kernel; a template needs KernelFile::instantiate".into());
    }
    Ok(methods)
}

type Kernel<'a> = (&'a str, &'a Signature);

/// Overloads are told apart by the types in which they differ.
fn by_method_name(kernels: Vec<Kernel<'_>>) -> BTreeMap<String, Vec<Kernel<'_>>> {
    let (mut plain, mut named) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    for kernel in kernels {
        let name = kernel.1.name.replace("(anonymous namespace)", "");
        // Otherwise `shift<-1>` would get the name of `shift<1>`.
        let name = name.replace('-', " minus ");
        // Nor should `sum<__half>` become `sum___half`.
        let name = names::joined(&name.replace("<__", "<").replace(" __", " "));
        plain.entry(name).or_default().push(kernel);
    }
    for (name, overloads) in plain {
        let (first, mut differing) = (&overloads[0].1.parameters, HashSet::new());
        for (_, other) in &overloads {
            let places = 0..first.len().max(other.parameters.len());
            differing.extend(places.filter(|&at| first.get(at) != other.parameters.get(at)));
        }
        for &kernel in &overloads {
            let types = kernel
                .1
                .parameters
                .iter()
                .enumerate()
                .filter(|(at, _)| differing.contains(at));
            let types = String::from_iter(
                types.map(|(_, of)| format!(" {}", of.element().unwrap_or(of).name)),
            );
            let types = types.replace(" __", " ");
            let name = names::escaped(&names::joined(&format!("{name}{types}")), &OWN_METHODS);
            named
                .entry(name.replace("r#", ""))
                .or_default()
                .push(kernel);
        }
    }
    named
}

fn method<'a>(
    name: &str,
    symbol: &'a str,
    signature: &'a Signature,
    file: &KernelFile,
    inspected: &Inspected,
) -> Result<Method<'a>, String> {
    if !names::is_identifier(name) {
        return Err("its name makes no identifier; rename it".into());
    }
    let (types, mapper) = (
        &signature.parameters,
        Mapper {
            file,
            interface: &inspected.interface,
        },
    );
    let declared = inspected.declarations.get(&signature.name, types.len());
    let (mut parameters, mut dangers, mut taken) = (Vec::new(), Vec::new(), HashSet::new());
    for (index, of) in types.iter().enumerate() {
        let declared = declared.map(|all| all[index].clone()).unwrap_or_default();
        let mut name = names::escaped(&declared.name.unwrap_or(format!("arg{index}")), &OWN_NAMES);
        while !taken.insert(name.clone()) {
            name.push('_');
        }
        let parameter = (mapper.parameter(of, declared.is_size))
            .map_err(|why| format!("it takes `{} {name}`, and {}", brief(&of.to_string()), why))?;
        dangers.extend(
            parameter
                .value
                .danger
                .map(|danger| format!("`{name}` {danger}.")),
        );
        parameters.push((name, parameter));
    }

    let block = file.blocks.get(name).copied();
    if block.is_none() && inspected.use_shared_memory.contains(symbol) {
        dangers.push("It uses shared memory, and has no `KernelFile::block`.".into());
    }
    let is_wrapped = |of: &Type| matches!(of.kind, Kind::Texture | Kind::Surface);
    let may_be_handle = |of: &Type| {
        let of = of.element().unwrap_or(of);
        of.name == "unsigned long long" || of.kind == Kind::Named
    };
    if inspected.use_images.contains(symbol)
        && (types.iter().any(may_be_handle) || !types.iter().any(is_wrapped))
    {
        dangers.push("It may take a texture or a surface as a number, and not as the type of `cuda_safe.cuh`.".into());
    }
    if file.marked_unsafe.contains(name) {
        dangers.push("Its author has marked it.".into());
    }
    let name = names::escaped(name, &[]);
    Ok(Method {
        name,
        symbol,
        signature,
        parameters,
        block,
        dangers,
    })
}
