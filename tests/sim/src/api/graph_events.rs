//! Nodes that record events, and the edits of a graph that put them in and take them out.

use super::prelude::*;
use crate::model::graph::Content;
use crate::model::queue::{Action, Work};
use crate::model::transfer::Source;

pub(super) fn cuGraphAddEventRecordNode(
    call: &mut Call,
    node: Out<Handle>,
    graph: Handle,
    dependencies: List<Handle>,
    count: usize,
    event: Handle,
) -> Outcome {
    let after = call.indices_in(graph, dependencies.take(count)?)?;
    let site = call.site(call.events.slot(event)?.owner)?;
    let work = Work::new(call.name, site, Action::Record(event));
    let index = call.add_node(graph, after, Content::Work(work))?;
    node.set(call.graphs.get(graph)?.nodes[index].handle)
}

pub(super) fn cuGraphExecEventRecordNodeSetEvent(
    call: &mut Call,
    executable: Handle,
    node: Handle,
    event: Handle,
) -> Outcome {
    let &(graph, index) = call.nodes.get(node)?;
    let (slot, context) = (call.graphs.slot(graph)?, call.events.slot(event)?.owner);
    valid(slot.born == call.executables.get(executable)?.source)?;
    let Content::Work(work) = &slot.value.nodes[index].content else {
        return Err(INVALID_VALUE.into());
    };
    valid(matches!(work.action, Action::Record(_)) && work.site.context == context)?;
    let ticket = work.ticket;
    (call.executables.get_mut(executable)?.events).insert(ticket, event);
    Ok(())
}

pub(super) fn cuGraphAddDependencies(
    call: &mut Call,
    graph: Handle,
    from: List<Handle>,
    to: List<Handle>,
    count: usize,
) -> Outcome {
    let from = call.indices_in(graph, from.take(count)?)?;
    let to = call.indices_in(graph, to.take(count)?)?;
    for (from, to) in from.into_iter().zip(to) {
        let after = &mut call.graphs.get_mut(graph)?.nodes[to].after;
        valid(from != to && !after.contains(&from))?;
        after.push(from);
    }
    Ok(())
}

pub(super) fn cuGraphDestroyNode(call: &mut Call, node: Handle) -> Outcome {
    let &(graph, index) = call.nodes.get(node)?;
    let nodes = &mut call.graphs.get_mut(graph)?.nodes;
    let is_work = matches!(nodes[index].content, Content::Work(_));
    simulated(is_work, "destroying a conditional node")?;
    nodes.remove(index);
    for each in nodes.iter_mut() {
        each.after.retain(|&it| it != index);
        (each.after.iter_mut()).for_each(|it| *it -= usize::from(*it > index));
    }
    for moved in Vec::from_iter(nodes[index..].iter().map(|it| it.handle)) {
        call.nodes.get_mut(moved)?.1 -= 1;
    }
    call.nodes.remove(node).map(drop)
}

pub(super) fn cuGraphNodeGetType(
    call: &mut Call,
    node: Handle,
    found: Out<CUgraphNodeType>,
) -> Outcome {
    use CUgraphNodeType as Type;
    let &(graph, index) = call.nodes.get(node)?;
    let Content::Work(work) = &call.graphs.get(graph)?.nodes[index].content else {
        return found.set(Type::CU_GRAPH_NODE_TYPE_CONDITIONAL);
    };
    found.set(match &work.action {
        Action::Launch(_) => Type::CU_GRAPH_NODE_TYPE_KERNEL,
        Action::Transfer(all) if all.iter().any(|it| matches!(it.from, Source::Pattern(_))) => {
            Type::CU_GRAPH_NODE_TYPE_MEMSET
        }
        Action::Transfer(_) => Type::CU_GRAPH_NODE_TYPE_MEMCPY,
        Action::Conditional(_) => Type::CU_GRAPH_NODE_TYPE_CONDITIONAL,
        Action::Allocate { .. } => Type::CU_GRAPH_NODE_TYPE_MEM_ALLOC,
        Action::Free { .. } => Type::CU_GRAPH_NODE_TYPE_MEM_FREE,
        Action::Callback(_) => Type::CU_GRAPH_NODE_TYPE_HOST,
        Action::Record(_) => Type::CU_GRAPH_NODE_TYPE_EVENT_RECORD,
    })
}
