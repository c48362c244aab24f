//! Resolves operands to registers.

use super::instruction::{Lowered, Reject};
use super::{Builder, Symbol};
use crate::code::{FRAME, Function, Initial, Op, RESERVED_SHARED, Reg, Space, Special, Type};
use crate::parse::tokens::Operand;

/// How the names of the special registers that the interpreter lacks begin.
const OTHER_SPECIALS: &str =
    "%gridid %pm %envreg %is_explicit_cluster %aggr_smem_size %reserved_smem_ %current_graph_exec";

impl<'a> Builder<'_, 'a> {
    /// Looks a name up, and gives it its register if this is its first use.
    pub(super) fn symbol(&mut self, name: &'a str) -> Option<Symbol> {
        let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let number = name[prefix.len()..].parse::<u32>().ok();
        let depth = self.scopes.iter().rposition(|scope| {
            scope.symbols.contains_key(name)
                || number
                    .zip(scope.families.get(prefix))
                    .is_some_and(|(n, &count)| n < count)
        });
        let Some(depth) = depth else {
            return self.linker.names.get(name).copied();
        };
        if let Some(&symbol) = self.scopes[depth].symbols.get(name) {
            return Some(symbol);
        }
        let symbol = Symbol::Register(self.temporary());
        self.scopes[depth].symbols.insert(name, symbol);
        Some(symbol)
    }

    pub(super) fn is_predicate(&self, name: &str) -> bool {
        let family = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let mut declared = self.scopes.iter().flat_map(|scope| &scope.predicates);
        declared.any(|&predicate| predicate == name || predicate == family)
    }

    /// The register of this name. `_` discards what is written to it.
    pub(super) fn register(&mut self, name: &'a str) -> Lowered<Reg> {
        match self.symbol(name) {
            Some(Symbol::Register(register)) => Ok(register),
            None if name == "_" => Ok(self.temporary()),
            Some(_) => Err(Reject::Malformed(format!("'{name}' is not a register"))),
            None => Err(self.unknown(name)),
        }
    }

    pub(super) fn destination(&mut self, operand: &Operand<'a>) -> Lowered<Reg> {
        match operand {
            Operand::Name(name, 0) => self.register(name),
            Operand::Pair(..) => Err(Reject::Unsupported),
            _ => Err(Reject::Malformed("the result must go to a register".into())),
        }
    }

    pub(super) fn destinations(&mut self, operand: &Operand<'a>) -> Lowered<Vec<Reg>> {
        elements(operand)
            .iter()
            .map(|element| self.destination(element))
            .collect()
    }

    /// A register that holds the operand's value, or its address if it is a variable.
    pub(super) fn source(&mut self, operand: &Operand<'a>, ty: Type) -> Lowered<Reg> {
        match *operand {
            Operand::Literal(literal) => Ok(self.constant(literal.bits(Some(ty)))),
            Operand::Name(name, 0) => Ok(self.value(name)?.0),
            Operand::Name(name, offset) => {
                let sources = [self.value(name)?.0, self.constant(offset as u64)];
                Ok(self.compute(|a, b, _| a.wrapping_add(b), &sources))
            }
            Operand::Not(name) => {
                let predicate = self.register(name)?;
                Ok(self.compute(|a, _, _| a ^ 1, &[predicate]))
            }
            _ => Err(Reject::Malformed("expected a register or a number".into())),
        }
    }

    pub(super) fn sources(&mut self, operands: &[Operand<'a>], ty: Type) -> Lowered<Vec<Reg>> {
        operands
            .iter()
            .map(|operand| self.source(operand, ty))
            .collect()
    }

    /// A register with the value of a name, and for a variable the space that the value points into.
    pub(super) fn value(&mut self, name: &'a str) -> Lowered<(Reg, Option<Space>)> {
        let (initial, space) = match self.symbol(name) {
            Some(Symbol::Register(register)) => return Ok((register, None)),
            Some(Symbol::Global(index)) => (Initial::Global(index), Space::Global),
            Some(Symbol::Shared(index)) => (Initial::Shared(index), Space::Shared),
            Some(Symbol::Routine(index)) => {
                self.linker.pointed_to.insert(index);
                (Initial::Routine(index), Space::Code)
            }
            Some(Symbol::Local(place)) => {
                let offset = self.constant(place.offset as u64);
                let address = self.compute(|frame, offset, _| frame + offset, &[FRAME, offset]);
                return Ok((address, Some(Space::Local)));
            }
            Some(Symbol::Param(offset)) => (Initial::Value(offset as u64), Space::Param),
            Some(Symbol::Label(_)) => return Err(Reject::Unsupported),
            None => return Ok((self.special_register(name)?, None)),
        };
        Ok((self.preset(initial), Some(space)))
    }

    fn special_register(&mut self, name: &'a str) -> Lowered<Reg> {
        let (which, function): (_, Function) = match name {
            "WARP_SZ" => return Ok(self.constant(32)),
            // Every block runs on the first multiprocessor.
            "%smid" => return Ok(self.constant(0)),
            "%nsmid" => return Ok(self.constant(1)),
            "%reserved_smem_offset_1" => return Ok(self.constant(RESERVED_SHARED as u64)),
            "%nwarpid" => return Ok(self.constant(64)),
            "%lanemask_eq" => (Special::Lane, |lane, _, _| 1 << lane),
            "%lanemask_lt" => (Special::Lane, |lane, _, _| (1 << lane) - 1),
            "%lanemask_le" => (Special::Lane, |lane, _, _| (2 << lane) - 1),
            "%lanemask_ge" => (Special::Lane, |lane, _, _| u64::MAX << lane),
            "%lanemask_gt" => (Special::Lane, |lane, _, _| u64::MAX << lane << 1),
            "%clock_hi" | "%globaltimer_hi" => (Special::Clock, |time, _, _| time >> 32),
            // This is where cooperative groups look for the counter of a grid's barrier.
            "%envreg1" => (Special::Workspace, |address, _, _| address >> 32),
            "%envreg2" => (Special::Workspace, |address, _, _| address),
            _ => {
                let (which, axis) = special(name).ok_or_else(|| self.unknown(name))?;
                return Ok(self.read_special(which, axis));
            }
        };
        let value = self.read_special(which, 0);
        Ok(self.compute(function, &[value]))
    }

    pub(super) fn read_special(&mut self, which: Special, axis: usize) -> Reg {
        let dst = self.temporary();
        self.emit(Op::Special { dst, which, axis });
        dst
    }

    /// The registers of `d|p`, or of `d` and a predicate that is discarded.
    pub(super) fn destination_pair(&mut self, operand: &Operand<'a>) -> Lowered<[Reg; 2]> {
        Ok(match *operand {
            Operand::Pair(first, second) => [self.register(first)?, self.register(second)?],
            _ => [self.destination(operand)?, self.temporary()],
        })
    }

    /// The complaint about a name that is not declared.
    fn unknown(&mut self, name: &'a str) -> Reject {
        let is_lane = name
            .split_once('.')
            .is_some_and(|(vector, _)| self.symbol(vector).is_some());
        if is_lane || is_other_special(name) {
            Reject::Unsupported
        } else {
            Reject::Malformed(format!("unknown symbol '{name}'"))
        }
    }
}

/// Whether this is a special register that the interpreter may lack.
pub fn is_other_special(name: &str) -> bool {
    OTHER_SPECIALS
        .split(' ')
        .any(|start| name.starts_with(start))
}

/// The elements of a vector, or a scalar alone.
pub fn elements<'i, 'a>(operand: &'i Operand<'a>) -> &'i [Operand<'a>] {
    match operand {
        Operand::Vector(elements) => elements,
        scalar => std::slice::from_ref(scalar),
    }
}

/// A special register and its axis.
fn special(name: &str) -> Option<(Special, usize)> {
    let (name, axis) = name.split_once('.').unwrap_or((name, "x"));
    let which = match name {
        "%tid" => Special::Thread,
        "%ntid" => Special::BlockSize,
        "%ctaid" => Special::Block,
        "%nctaid" => Special::GridSize,
        "%laneid" => Special::Lane,
        "%warpid" => Special::Warp,
        "%clusterid" => Special::Cluster,
        "%nclusterid" => Special::Clusters,
        "%cluster_ctaid" => Special::BlockInCluster,
        "%cluster_nctaid" => Special::ClusterSize,
        "%cluster_ctarank" => Special::RankInCluster,
        "%cluster_nctarank" => Special::BlocksInCluster,
        "%dynamic_smem_size" => Special::DynamicSharedBytes,
        "%total_smem_size" => Special::SharedBytes,
        "%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo" => Special::Clock,
        _ => return None,
    };
    Some((
        which,
        ["x", "y", "z"].iter().position(|&name| name == axis)?,
    ))
}
