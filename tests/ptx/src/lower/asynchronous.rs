//! Lowers asynchronous copies: small ones into shared memory, bulk ones, and tiles of a tensor map.

use super::access::{brackets, space};
use super::instruction::{Instruction, Lowered, Reject};
use super::operands::elements;
use super::{Builder, barriers};
use crate::code::{Reg, Service, Space, Type};
use crate::parse::tokens::Operand;

impl<'a> Builder<'_, 'a> {
    pub(super) fn copy_async(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        instruction.drop_cache_policy();
        instruction.ignore(&["async", "ca", "cg", "L2"]);
        if instruction.has("bulk") {
            return self.copy_bulk(instruction);
        }
        let name = instruction.name;
        let kind = instruction.one_of(&["commit_group", "wait_group", "wait_all", "mbarrier"]);
        let (service, operands) = match (kind, instruction.operands) {
            (Some("commit_group"), []) => (Service::CommitCopies, Vec::new()),
            (Some("wait_group"), [left]) => {
                (Service::AwaitGroups, vec![self.source(left, Type::U32)?])
            }
            (Some("wait_all"), []) => (Service::AwaitCopies, Vec::new()),
            (Some("mbarrier"), [at]) => {
                instruction.ignore(&["arrive", "b64"]);
                let at = self.address(at, space(instruction))?;
                // The copies finish now. Without `noinc`, their arrival cancels the one that they add.
                self.service(Service::AwaitCopies, &[], name);
                if instruction.has("noinc") {
                    let (one, zero) = (self.constant(1), self.constant(0));
                    self.change_barrier(at, barriers::arrive, one, zero);
                }
                return Ok(());
            }
            (None, [dst, src, size, limit @ ..]) => {
                let (to, from) = (space(instruction), space(instruction));
                instruction.finish()?;
                let (dst, src) = (self.pointer(dst, to)?, self.pointer(src, from)?);
                let size = self.source(size, Type::U32)?;
                let read = match limit {
                    [] => size,
                    [skip @ Operand::Name(name, 0)] if self.is_predicate(name) => {
                        let skip = self.source(skip, Type::Pred)?;
                        self.compute(
                            |size, skip, _| if skip == 0 { size } else { 0 },
                            &[size, skip],
                        )
                    }
                    [read, ..] => self.source(read, Type::U32)?,
                };
                (Service::CopyAsync, vec![dst, src, size, read])
            }
            _ => return Err(Reject::Unsupported),
        };
        self.service(service, &operands, name);
        Ok(())
    }

    /// A bulk copy is done when it is issued, so nothing needs waiting for.
    fn copy_bulk(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        if instruction
            .one_of(&["commit_group", "wait_group", "prefetch"])
            .is_some()
        {
            instruction.ignore_all();
            return Ok(());
        }
        let (to, from) = (space(instruction), space(instruction));
        let signals = instruction.has("mbarrier::complete_tx::bytes");
        let is_tile = instruction.has("tensor");
        instruction.ignore(&["bulk_group", "tile", "1d", "2d", "3d", "4d", "5d"]);
        instruction.finish()?;
        let (operands, barrier) = match instruction.operands {
            [operands @ .., barrier] if signals => {
                (operands, Some(self.address(barrier, Space::Shared)?))
            }
            operands => (operands, None),
        };
        let (service, operands) = match (is_tile, operands) {
            (false, [dst, src, size]) => {
                let (dst, src) = (self.pointer(dst, to)?, self.pointer(src, from)?);
                (
                    Service::CopyBulk,
                    vec![dst, src, self.source(size, Type::U32)?],
                )
            }
            (true, [dst, src]) => {
                let store = to == Space::Global;
                let (tile, tensor) = if store { (src, dst) } else { (dst, src) };
                let [map, coordinates] = brackets(tensor)? else {
                    return Err(Reject::Malformed(
                        "expected a tensor map and coordinates".into(),
                    ));
                };
                let mut operands = vec![
                    self.pointer(tile, Space::Shared)?,
                    self.source(map, Type::U64)?,
                ];
                operands.extend(self.sources(elements(coordinates), Type::S32)?);
                (Service::CopyTile { store }, operands)
            }
            _ => {
                return Err(
                    instruction.wrong_count(3 - usize::from(is_tile) + usize::from(signals))
                );
            }
        };
        let bytes = self.service(service, &operands, instruction.name);
        if let Some(at) = barrier {
            self.change_barrier(at, barriers::complete, bytes, bytes);
        }
        Ok(())
    }

    fn pointer(&mut self, operand: &Operand<'a>, space: Space) -> Lowered<Reg> {
        let at = self.address(operand, space)?;
        Ok(self.generic(at))
    }
}
