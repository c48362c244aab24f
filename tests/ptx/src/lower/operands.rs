//! Resolves operands to registers.

use super::instruction::{Lowered, Reject};
use super::{Builder, Symbol, allocate};
use crate::code::{Initial, Op, Reg, Space, Special, Type};
use crate::parse::tokens::Operand;

/// How the names of the special registers that the interpreter lacks begin.
const OTHER_SPECIALS: &str = "%smid %nsmid %nwarpid %gridid %lanemask_ %clock_hi %globaltimer_hi %pm %envreg \
    %is_explicit_cluster %total_smem_size %aggr_smem_size %reserved_smem_ %current_graph_exec";

impl<'a> Builder<'a> {
    /// Looks a name up, and gives it its register or its shared memory if this is its first use.
    pub(super) fn symbol(&mut self, name: &'a str) -> Option<Symbol> {
        let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let number = name[prefix.len()..].parse::<u32>().ok();
        let depth = self.scopes.iter().rposition(|scope| {
            scope.symbols.contains_key(name)
                || number
                    .zip(scope.families.get(prefix))
                    .is_some_and(|(n, &count)| n < count)
        })?;
        let symbol = match self.scopes[depth].symbols.get(name) {
            None => Symbol::Register(self.temporary()),
            Some(&Symbol::Shared {
                size: Some(size),
                align,
            }) => Symbol::PlacedShared(allocate(&mut self.kernel.shared_bytes, size, align)),
            Some(&symbol) => return Some(symbol),
        };
        self.scopes[depth].symbols.insert(name, symbol);
        Some(symbol)
    }

    /// The register of this name. `_` discards what is written to it.
    pub(super) fn register(&mut self, name: &'a str) -> Lowered<Reg> {
        match self.symbol(name) {
            Some(Symbol::Register(register)) => Ok(register),
            None if name == "_" => Ok(self.temporary()),
            Some(Symbol::Opaque | Symbol::Param(_)) => Err(Reject::Unsupported),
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
            Some(Symbol::Shared { align, .. }) => {
                self.dynamic_shared_align = self.dynamic_shared_align.max(align);
                (Initial::DynamicShared, Space::Shared)
            }
            Some(Symbol::PlacedShared(offset)) => (Initial::Value(offset as u64), Space::Shared),
            Some(Symbol::Local(offset)) => (Initial::Value(offset as u64), Space::Local),
            Some(Symbol::Param(offset)) => (Initial::Value(offset as u64), Space::Param),
            Some(Symbol::Label(_) | Symbol::Opaque) => return Err(Reject::Unsupported),
            None if name == "WARP_SZ" => return Ok((self.constant(32), None)),
            None => {
                let (which, axis) = special(name).ok_or_else(|| self.unknown(name))?;
                let dst = self.temporary();
                self.emit(Op::Special { dst, which, axis });
                return Ok((dst, None));
            }
        };
        Ok((self.preset(initial), Some(space)))
    }

    /// The complaint about a name that is not declared.
    fn unknown(&mut self, name: &'a str) -> Reject {
        let is_lane = name
            .split_once('.')
            .is_some_and(|(vector, _)| self.symbol(vector).is_some());
        if is_lane
            || OTHER_SPECIALS
                .split(' ')
                .any(|start| name.starts_with(start))
        {
            Reject::Unsupported
        } else {
            Reject::Malformed(format!("unknown symbol '{name}'"))
        }
    }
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
        "%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo" => Special::Clock,
        _ => return None,
    };
    Some((
        which,
        ["x", "y", "z"].iter().position(|&name| name == axis)?,
    ))
}
