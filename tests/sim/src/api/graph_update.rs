//! Updating an executable graph.

use std::collections::BTreeSet;

use std::sync::Arc;

use super::prelude::*;
use crate::model::plan::{Instance, Plan, Step};
use crate::model::queue::{Action, Work};
use crate::model::transfer::{Side, Source, Transfer};

type Why = CUgraphExecUpdateResult;

const TOPOLOGY: Why = Why::CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
const PARAMETERS: Why = Why::CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED;
const ATTRIBUTES: Why = Why::CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED;

struct Comparison<'a> {
    call: &'a Call,
    /// The old and the new.
    instances: [&'a Instance; 2],
    uses_priorities: bool,
}

impl Comparison<'_> {
    /// Returns what an update cannot change about a copy or a fill.
    fn fixed_parts(&self, transfer: &Transfer) -> impl PartialEq {
        let place = |side: &Side| {
            let block = self.call.memory.get(side.layout.address).ok();
            block.map(|block| (block.is_host(), block.site.device, side.is_array))
        };
        let from = match &transfer.from {
            Source::Memory(side) => Some(side),
            _ => None,
        };
        let addresses = from.map(|from| [from, &transfer.to].map(|side| side.layout.address));
        let is_row = transfer.extent[1..] == [1, 1];
        (
            place(&transfer.to),
            from.and_then(place),
            (!is_row).then_some((transfer.extent, transfer.to.layout.pitch, addresses)),
        )
    }

    fn plans(&self, old: &Plan, new: &Plan) -> Option<Why> {
        let pairs = || old.steps.iter().zip(&new.steps);
        let has_same_edges = |(a, b): (&Step, &Step)| {
            BTreeSet::from_iter(&a.after) == BTreeSet::from_iter(&b.after)
                && (a.after.iter()).all(|&it| old.overlaps(a, it) == new.overlaps(b, it))
        };
        if old.steps.len() != new.steps.len() || !pairs().all(has_same_edges) {
            return Some(TOPOLOGY);
        }
        pairs().find_map(|(a, b)| self.nodes(&a.work, &b.work))
    }

    fn nodes(&self, old: &Work, new: &Work) -> Option<Why> {
        let is_fill =
            |all: &[Transfer]| all.iter().any(|one| matches!(one.from, Source::Pattern(_)));
        let has_moved = old.site.context != new.site.context;
        match (&old.action, &new.action) {
            (Action::Launch(_), Action::Launch(_)) if has_moved => Some(PARAMETERS),
            (Action::Launch(a), Action::Launch(b)) => {
                let is_same = (a.cooperative, a.cluster) == (b.cooperative, b.cluster)
                    && (a.priority == b.priority || !self.uses_priorities);
                (!is_same).then_some(ATTRIBUTES)
            }
            (Action::Transfer(a), Action::Transfer(b)) if is_fill(a) == is_fill(b) => {
                let is_same = |(a, b)| self.fixed_parts(a) == self.fixed_parts(b);
                (!a.iter().zip(b).all(is_same)).then_some(PARAMETERS)
            }
            (Action::Conditional(a), Action::Conditional(b)) => {
                // Handles are paired in the order of their creation.
                let rank = |side: usize, handle| {
                    (self.instances[side].conditions).binary_search_by_key(&handle, |it| it.handle)
                };
                let is_same =
                    a.is_loop == b.is_loop && rank(0, a.condition) == rank(1, b.condition);
                match is_same && !has_moved {
                    true => self.plans(&a.body, &b.body),
                    false => Some(PARAMETERS),
                }
            }
            (Action::Callback(_), Action::Callback(_)) | (Action::Record(_), Action::Record(_)) => {
                None
            }
            _ => Some(Why::CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED),
        }
    }
}

pub(super) fn cuGraphExecUpdate(
    call: &mut Call,
    executable: Handle,
    graph: Handle,
    node: Out<Handle>,
    why: Out<CUgraphExecUpdateResult>,
) -> Outcome {
    call.current()?;
    node.set(0)?;
    why.set(Why::CU_GRAPH_EXEC_UPDATE_ERROR)?;
    let (old, new) = (call.executables.get(executable)?, call.instance_of(graph)?);
    let flag = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
    let comparison = Comparison {
        call,
        instances: [&old.instance, &new],
        uses_priorities: old.flags & u64::from(flag.0) != 0,
    };
    let difference = comparison.plans(&old.instance.plan, &new.plan);
    why.set(difference.unwrap_or(Why::CU_GRAPH_EXEC_UPDATE_SUCCESS))?;
    ensure(
        difference.is_none(),
        CUresult::CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE,
    )?;
    call.wait_if_it_has_objects(executable)?;
    call.executables.get_mut(executable)?.instance = Arc::new(new);
    Ok(())
}
