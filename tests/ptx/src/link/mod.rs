//! Gathers the routines and variables of all units, and works out what each kernel needs of them.

mod places;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use crate::code::{Extent, Initial, Op, Routine};
use crate::lower::{Symbol, Symbols};
use crate::parse::tokens::Parsed;
use crate::{Global, Kernel, Module, ParseError};

/// Who can use a name of a module's scope.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Linkage {
    Private,
    /// Every unit. Just one may define it.
    Public,
    /// Every unit. Any number may define it.
    Weak,
}

/// What a name of a module's scope stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Routine,
    Global,
}

/// A module in the making.
#[derive(Default)]
pub struct Linker<'a> {
    pub module: Module,
    pub routines: Vec<Routine>,
    /// Every shared variable. One of no size is the dynamic part.
    pub shared: Vec<Extent>,
    /// The routines whose address is taken, which a call through a pointer may reach.
    pub pointed_to: BTreeSet<usize>,
    /// The names of the unit that is being read.
    pub names: Symbols<'a>,
    public: Symbols<'a>,
    /// What has no definition yet, with its name and the line that declared it.
    declared: HashMap<Symbol, (&'a str, u32)>,
    weak: HashSet<Symbol>,
}

impl<'a> Linker<'a> {
    /// The symbol of a routine or a global, which is new unless the name was declared before.
    pub fn declare(
        &mut self,
        name: &'a str,
        kind: Kind,
        linkage: Linkage,
        line: u32,
    ) -> Parsed<Symbol> {
        let is_public = linkage != Linkage::Private;
        let known = (self.names.get(name)).or(self.public.get(name).filter(|_| is_public));
        let symbol = match (known, kind) {
            (Some(&symbol @ Symbol::Routine(_)), Kind::Routine)
            | (Some(&symbol @ Symbol::Global(_)), Kind::Global) => symbol,
            (Some(_), _) => return Err(ParseError::defined_twice(name, line)),
            (None, _) => {
                let symbol = self.reserve(name, kind);
                self.declared.insert(symbol, (name, line));
                symbol
            }
        };
        self.names.insert(name, symbol);
        if is_public {
            self.public.insert(name, symbol);
        }
        Ok(symbol)
    }

    fn reserve(&mut self, name: &str, kind: Kind) -> Symbol {
        if kind == Kind::Routine {
            self.routines.push(Routine::default());
            return Symbol::Routine(self.routines.len() - 1);
        }
        self.module.globals.push(Global {
            name: name.to_owned(),
            size: 0,
            align: 1,
            initial: Vec::new(),
        });
        Symbol::Global(self.module.globals.len() - 1)
    }

    /// Notes a definition of a declared name, and returns whether it is the one that counts.
    pub fn define(&mut self, name: &'a str, linkage: Linkage, line: u32) -> Parsed<bool> {
        let symbol = self.names[name];
        let is_first = self.declared.remove(&symbol).is_some();
        if linkage == Linkage::Weak {
            if is_first {
                self.weak.insert(symbol);
            }
            Ok(is_first)
        } else if is_first || self.weak.remove(&symbol) {
            Ok(true)
        } else {
            Err(ParseError::defined_twice(name, line))
        }
    }

    pub fn finish(mut self) -> Parsed<Module> {
        let mut kernels = std::mem::take(&mut self.module.kernels);
        for kernel in &mut kernels {
            self.complete(kernel);
        }
        self.resolve(&kernels)?;
        let in_step = kernels.iter().filter(|kernel| kernel.in_step);
        for &index in in_step.flat_map(|kernel| &kernel.reachable) {
            if self.routines[index].places.is_empty() {
                places::assign(&mut self.routines[index]);
            }
        }
        let routines = Arc::<[Routine]>::from(self.routines);
        for kernel in &mut kernels {
            kernel.routines = routines.clone();
        }
        Ok(Module {
            kernels,
            ..self.module
        })
    }

    /// Fails for the first variable, or function in use, that no unit defines.
    fn resolve(&self, kernels: &[Kernel]) -> Parsed<()> {
        let is_used = |index| {
            let reachable = kernels.iter().flat_map(|kernel| &kernel.reachable);
            (reachable.map(|&user| &self.routines[user]))
                .any(|user| user.registers.contains(&Initial::Routine(index)))
        };
        let unresolved = self.declared.iter().filter_map(|(&symbol, &(name, line))| {
            let what = match symbol {
                // The functions of the runtime get a body when they are declared.
                Symbol::Routine(index) if !self.routines[index].ops.is_empty() => return None,
                Symbol::Routine(index) => is_used(index).then_some("function")?,
                _ => "variable",
            };
            Some((line, format!("unresolved external {what} '{name}'")))
        });
        match unresolved.min() {
            Some((line, message)) => Err(ParseError { line, message }),
            None => Ok(()),
        }
    }

    /// Finds what a kernel can call, and lays out the shared memory of all that.
    fn complete(&self, kernel: &mut Kernel) {
        let (mut shared, mut dynamic_align) = (Extent::default(), 1);
        let mut seen = HashSet::from([kernel.entry]);
        kernel.reachable = vec![kernel.entry];
        let mut next = 0;
        while let Some(&index) = kernel.reachable.get(next) {
            next += 1;
            let routine = &self.routines[index];
            let mut callees = Vec::new();
            for &initial in &routine.registers {
                match initial {
                    Initial::Routine(callee) => callees.push(callee),
                    Initial::Shared(variable) => match self.shared[variable] {
                        Extent { size: 0, align } => dynamic_align = dynamic_align.max(align),
                        extent => {
                            let placed = kernel.shared.entry(variable);
                            placed.or_insert_with(|| shared.append(extent).offset);
                        }
                    },
                    _ => {}
                }
            }
            let is_named =
                |target| matches!(routine.registers[target as usize], Initial::Routine(_));
            for op in &routine.ops {
                match *op {
                    Op::Call { target, .. } if !is_named(target) => {
                        callees.extend(&self.pointed_to)
                    }
                    Op::Converge { .. } => kernel.in_step = true,
                    _ => {}
                }
            }
            // The address of a kernel is good for launching it, and not for calling it.
            callees.retain(|&callee| !self.routines[callee].is_kernel && seen.insert(callee));
            kernel.reachable.extend(callees);
        }
        kernel.shared_bytes = shared.size.next_multiple_of(dynamic_align);
        kernel.local_bytes = self.routines[kernel.entry].frame.size;
    }
}
