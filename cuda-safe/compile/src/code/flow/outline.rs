//! Where a module's functions are, and which variables it has.

use super::tokens::Tokens;
use super::{Access, declarations};
use crate::code::Ptx;
use std::collections::{BTreeMap, HashMap};
use std::sync::OnceLock;

/// Where a function's header starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Start {
    pub(super) unit: usize,
    pub(super) at: usize,
}

/// A variable in global or constant memory. Those of one name in several units count as one.
#[derive(Debug, Default)]
pub(super) struct Global {
    pub(super) is_writable: bool,
    /// The names whose addresses it starts with.
    pub(super) mentions: Vec<Box<str>>,
}

/// How compilers start the names of their own constants: strings, `__func__`, the tables of the mathematical
/// functions, and those of virtual ones. PTX has no `const` for global memory.
const CONSTANTS: [&str; 4] = ["$str", "__unnamed_", "__cudart_", "_ZTV"];

#[derive(Debug, Default)]
pub(crate) struct Outline {
    pub(super) kernels: HashMap<Box<str>, Start>,
    /// By their unit, and under `None` if other units can call them.
    pub(super) functions: HashMap<Option<usize>, HashMap<Box<str>, Start>>,
    pub(super) globals: HashMap<Box<str>, Global>,
    /// What all the functions together do to globals. A call through a pointer may reach any of them.
    pub(super) of_any_function: OnceLock<BTreeMap<Box<str>, Access>>,
}

impl Outline {
    pub(crate) fn new(units: &[Ptx]) -> Self {
        let mut outline = Self::default();
        for (unit, ptx) in units.iter().enumerate() {
            outline.add(unit, Tokens::new(&ptx.text, 0));
        }
        outline
    }

    fn add(&mut self, unit: usize, mut tokens: Tokens<'_>) {
        let mut last = "";
        while let Some(token) = tokens.next() {
            match token {
                ".entry" | ".func" => {
                    let start = Start {
                        unit,
                        at: tokens.at,
                    };
                    let header = declarations::header(&mut tokens);
                    if header.has_body {
                        tokens.skip_block();
                        self.add_function(header.name, start, [last, token]);
                    }
                }
                ".global" | ".const" => {
                    for (name, mentions) in declarations::variables(&mut tokens) {
                        let global = self.globals.entry(name.into()).or_default();
                        let is_constant = CONSTANTS.iter().any(|start| name.starts_with(start));
                        global.is_writable |= token == ".global" && !is_constant;
                        global.mentions.extend(mentions.into_iter().map(Box::from));
                    }
                }
                "{" => tokens.skip_block(),
                _ => {}
            }
            last = token;
        }
        self.globals
            .retain(|_, global| global.is_writable || !global.mentions.is_empty());
    }

    fn add_function(&mut self, name: &str, start: Start, [linkage, kind]: [&str; 2]) {
        if kind == ".entry" {
            self.kernels.entry(name.into()).or_insert(start);
            return;
        }
        let mut add = |scope| {
            self.functions
                .entry(scope)
                .or_default()
                .insert(name.into(), start)
        };
        match linkage {
            ".visible" => drop(add(None)),
            // The linker takes another unit's if that is not weak.
            ".weak" => drop(
                self.functions
                    .entry(None)
                    .or_default()
                    .entry(name.into())
                    .or_insert(start),
            ),
            _ => drop(add(Some(start.unit))),
        }
    }

    /// Returns the function that a name means in a unit.
    pub(super) fn function(&self, unit: usize, name: &str) -> Option<Start> {
        let in_scope = |scope| self.functions.get(&scope)?.get(name).copied();
        in_scope(Some(unit)).or_else(|| in_scope(None))
    }
}
