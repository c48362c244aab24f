//! The kernels and variables of some code.

use super::flow::{self, Outline};
use super::required_block::{self, RequiredBlocks};
use super::{Kernel, Ptx, binary, undefined};
use crate::Result;
use crate::error::invalid;
use crate::message::brief;
use crate::signature::Signatures;
use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

/// How many names a message lists.
const SHOWN: usize = 5;

/// What the driver cannot tell about the kernels and variables of a module.
///
/// A *symbol* is a name as the code has it. A *name* is a symbol, or the C++ name of something that was
/// instantiated, such as `add<float>`.
#[derive(Clone, Debug)]
pub struct Symbols {
    instances: Vec<Instance>,
    required_blocks: RequiredBlocks,
    /// What only another unit could define.
    undefined: BTreeSet<String>,
    signatures: Signatures,
    /// It is empty for a cubin or a fatbin.
    units: Vec<Ptx>,
    outline: OnceLock<Arc<Outline>>,
}

/// A kernel or a variable that was asked for by its name in C++.
#[derive(Clone, Debug)]
pub(crate) struct Instance {
    pub(crate) name: String,
    pub(crate) mangled: String,
}

/// Returns what counts in a name: blanks and a leading `&` do not.
fn essence(name: &str) -> impl Iterator<Item = char> {
    let characters = name.chars().filter(|c| !c.is_whitespace());
    characters.skip_while(|&c| c == '&')
}

/// Returns the mangled name of an instance.
pub(crate) fn mangled<'a>(instances: &'a [Instance], name: &str) -> Option<&'a str> {
    let found = (instances.iter()).find(|instance| essence(&instance.name).eq(essence(name)));
    found.map(|instance| &*instance.mangled)
}

/// Refuses a name that would lead to only one of two kernels or variables.
fn check_unambiguous<'a>(instances: &'a [Instance]) -> Result<()> {
    let mut first = HashMap::<String, &str>::new();
    let is_hidden = |each: &&'a Instance| {
        *first
            .entry(essence(&each.name).collect())
            .or_insert(&each.mangled)
            != each.mangled
    };
    match instances.iter().find(is_hidden) {
        None => Ok(()),
        Some(second) => Err(invalid!(
            "{:?} means different things in two units; instantiate it under names that differ",
            brief(&second.name)
        )),
    }
}

impl Symbols {
    /// Reads the units that make up one module.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if two units have instantiated different
    /// things under one name.
    pub fn of_ptx(units: &[Ptx]) -> Result<Self> {
        let instances = Vec::from_iter(units.iter().flat_map(|unit| unit.instances.clone()));
        check_unambiguous(&instances)?;
        let texts = units.iter().map(|unit| unit.text.as_str());
        let mut signatures = Signatures::default();
        texts
            .clone()
            .for_each(|text| signatures.add(text.as_bytes()));
        Ok(Self {
            instances,
            // Several units have been through the linker.
            undefined: match units {
                [only] => undefined::in_ptx(&only.text).map(String::from).collect(),
                _ => BTreeSet::new(),
            },
            required_blocks: texts.flat_map(required_block::in_ptx).collect(),
            signatures,
            units: units.into(),
            outline: OnceLock::new(),
        })
    }

    /// Reads a cubin, or those in a fatbin that are not compressed.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if the image is shorter than its headers
    /// say, of another format, or over 4 GiB.
    pub fn of_binary(image: &[u8]) -> Result<Self> {
        binary::check_binary(image)?;
        let mut signatures = Signatures::default();
        for table in binary::sections(image).filter(|section| section.name == b".strtab") {
            signatures.add(table.bytes);
        }
        Ok(Self {
            instances: Vec::new(),
            undefined: undefined::in_binary(image).map(String::from).collect(),
            required_blocks: required_block::in_binary(image),
            signatures,
            units: Vec::new(),
            outline: OnceLock::new(),
        })
    }

    /// Looks at the named kernel and at the functions that it calls, in a time that is linear in their size.
    /// `sizes` has those of its parameters, where a driver tells them.
    pub fn kernel(&self, name: &str, sizes: Option<Vec<usize>>) -> Kernel {
        let symbol = self.symbol(name);
        let outline = self
            .outline
            .get_or_init(|| Outline::new(&self.units).into());
        Kernel::new(
            flow::trace(&self.units, outline, symbol),
            self.signatures.get(symbol),
            sizes,
        )
    }

    /// Returns the symbol for a name.
    pub fn symbol<'a>(&'a self, name: &'a str) -> &'a str {
        mangled(&self.instances, name).unwrap_or(name)
    }

    /// Returns the name for each symbol, sorted and without repeats.
    pub fn names(&self, mut symbols: Vec<String>) -> Vec<String> {
        let instances = self.instances.iter().rev();
        let names = HashMap::<_, _>::from_iter(instances.map(|each| (&each.mangled, &each.name)));
        for symbol in &mut symbols {
            if let Some(&name) = names.get(symbol) {
                symbol.clone_from(name);
            }
        }
        symbols.sort();
        symbols.dedup();
        symbols
    }

    /// Returns the only block in which the named kernel runs, if it has a `.reqntid`.
    pub fn required_block(&self, name: &str) -> Option<[u32; 3]> {
        self.required_blocks.get(self.symbol(name)).copied()
    }

    /// Says why a driver has not found `name`. `kind` is a word such as "kernel", and `listed` has the
    /// symbols of that kind, where they are known.
    pub fn explain_missing(&self, kind: &str, name: &str, listed: Option<Vec<String>>) -> String {
        let (symbol, name) = (self.symbol(name), brief(name));
        // A driver loads a kernel when it is first asked for, and only then misses what it needs.
        let is_listed = listed
            .as_ref()
            .map(|all| all.iter().any(|one| one == symbol));
        if is_listed.unwrap_or(!self.undefined.is_empty()) {
            let some = Vec::from_iter(self.undefined.iter().take(SHOWN).map(|name| brief(name)));
            let lacks = if some.is_empty() {
                "a function or a variable".into()
            } else {
                some.join(", ")
            };
            return format!(
                "the {kind} {name:?} cannot be loaded, and the module uses but does not define {lacks}; \
                 link it to the unit that does, with Context::link_compiled or Context::link_ptx"
            );
        }
        let known = listed.map_or_else(String::new, |all| suggest(&name, self.names(all)));
        format!(
            "the module has no {kind} named {name:?}{known}; C++ names are mangled unless declared \
             extern \"C\" or given to CompileOptions::instantiate"
        )
    }
}

/// Lists the kernels whose names are nearest to `wanted`, the nearest first.
fn suggest(wanted: &str, kernels: Vec<String>) -> String {
    // Of `ns::add<float>`, the mangled name has `3add`.
    let plain = wanted.split('<').next().unwrap_or(wanted);
    let plain = plain.rsplit(':').next().unwrap_or(plain).trim();
    let encoded = format!("{}{plain}", plain.len());
    let mut names = Vec::from_iter(kernels.iter().map(|name| brief(name)));
    names.sort_by_cached_key(|name| {
        let is_same = name.split('<').next() == Some(plain)
            || (name.starts_with("_Z") && name.contains(&encoded));
        (
            !is_same,
            strsim::osa_distance(&wanted.to_lowercase(), &name.to_lowercase()),
        )
    });
    match names.len() {
        0 => ", nor any other".into(),
        1..=SHOWN => format!("; it has {}", names.join(", ")),
        count => format!(
            "; the nearest of its {count} are {}",
            names[..SHOWN].join(", ")
        ),
    }
}
