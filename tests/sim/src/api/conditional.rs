//! Conditional nodes and their handles.

use std::collections::BTreeSet;

use super::prelude::*;
use crate::model::context::Site;
use crate::model::graph::{Condition, Content, Graph};
use crate::model::table::ticket;

/// Keeps conditional handles apart from addresses and from other handles.
const FIRST_HANDLE: u64 = 0x180 << 36;

/// Finds a context, which may be a green one.
fn locate(call: &Call, context: Handle) -> Outcome<(Site, Option<Handle>)> {
    valid(context != 0)?;
    match call.partitions.get(context) {
        Ok(green) => Ok((
            call.site(call.devices[green.device].primary)?,
            Some(context),
        )),
        Err(_) => Ok((call.site(context)?, None)),
    }
}

/// Since 12.3.
pub(super) fn cuGraphConditionalHandleCreate(
    call: &mut Call,
    created: Out<u64>,
    graph: Handle,
    context: Handle,
    default: u32,
    flags: u32,
) -> Outcome {
    let (site, partition) = locate(call, context)?;
    valid(flags <= CU_GRAPH_COND_ASSIGN_DEFAULT)?;
    let condition = Condition {
        handle: FIRST_HANDLE + ticket(),
        context: site.context,
        partition,
        default: (flags != 0).then_some(default),
        has_node: false,
    };
    call.graphs.get_mut(graph)?.conditions.push(condition);
    created.set(condition.handle)
}

/// Gives a handle to its one node, which is in the handle's graph or in a body within that.
fn assign(call: &mut Call, mut graph: Handle, handle: u64, context: Handle) -> Outcome {
    loop {
        let home = call.graphs.get_mut(graph)?;
        if let Some(found) = home.conditions.iter_mut().rfind(|it| it.handle == handle) {
            valid(!found.has_node && found.partition.unwrap_or(found.context) == context)?;
            found.has_node = true;
            return Ok(());
        }
        graph = home.parent.ok_or(INVALID_VALUE)?;
    }
}

/// Since 12.2.
pub(super) fn cuGraphAddNode(
    call: &mut Call,
    node: Out<Handle>,
    graph: Handle,
    dependencies: List<Handle>,
    count: usize,
    parameters: &mut CUgraphNodeParams,
) -> Outcome {
    let is_conditional = parameters.type_ == CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL;
    simulated(is_conditional, "adding a node that is not conditional")?;
    let union = &mut parameters.__bindgen_anon_1;
    // SAFETY: the type says that this is the member in use, and the caller must have zeroed the bytes behind it.
    let (given, bytes) = unsafe { (union.conditional, union.asBytes) };
    valid(bytes[size_of_val(&given)..].iter().all(|&byte| byte == 0))?;
    valid(parameters.reserved0 == [0; 3] && parameters.reserved2 == 0)?;
    let is_loop = given.type_ == CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_WHILE;
    valid(given.type_.0 <= 2 && given.size > 0 && !(is_loop && given.size > 1))?;
    simulated(
        given.type_.0 < 2 && given.size == 1,
        "a node with several bodies",
    )?;

    let (site, partition) = locate(call, given.ctx as Handle)?;
    let after = call.indices_in(graph, dependencies.take(count)?)?;
    valid(BTreeSet::from_iter(&after).len() == count)?;
    call.check_unbroken(graph)?;
    assign(call, graph, given.handle, given.ctx as Handle)?;
    let body = Graph {
        parent: Some(graph),
        ..Graph::default()
    };
    let owner = call.graphs.slot(graph)?.owner;
    let body = call.graphs.insert(owner, body);
    let content = Content::Conditional {
        condition: given.handle,
        is_loop,
        body: Box::new(body),
        site,
        partition,
    };
    let index = call.add_node(graph, after, content)?;
    let added = &call.graphs.get(graph)?.nodes[index];
    if let Content::Conditional { body, .. } = &added.content {
        union.conditional.phGraph_out = std::ptr::from_ref(&**body).cast_mut().cast();
    }
    node.set(added.handle)
}
