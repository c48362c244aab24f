//! Describing a graph, and the user objects that graphs keep.

use std::fmt::Write;
use std::sync::Arc;

use super::prelude::*;
use crate::model::graph::{Content, Node, UserObject};
use crate::model::kernel::Launch;
use crate::model::queue::Action;

impl Call {
    /// A destructor runs only after the last replay. Here the call waits for that.
    pub(super) fn wait_if_it_has_objects(&mut self, executable: Handle) -> Outcome {
        let executable = self.executables.get(executable)?;
        if !executable.instance.objects.is_empty() {
            let end = executable.end.clone();
            self.synchronize(&end);
        }
        Ok(())
    }
}

fn launch_of(node: &Node) -> Option<&Launch> {
    match &node.content {
        Content::Work(work) => match &work.action {
            Action::Launch(launch) => Some(launch),
            _ => None,
        },
        Content::Conditional { .. } => None,
    }
}

/// Fills a list with room for `room` handles, with nulls at the end, and returns how many it got.
fn fill(mut list: List<Handle>, room: usize, all: &[Handle]) -> Outcome<usize> {
    if list.is_null() {
        return Ok(all.len());
    }
    (0..room).try_for_each(|index| list.put(index, all.get(index).copied().unwrap_or(0)))?;
    Ok(room.min(all.len()))
}

pub(super) fn cuGraphGetNodes(
    call: &mut Call,
    graph: Handle,
    nodes: List<Handle>,
    count: &mut usize,
) -> Outcome {
    let all = Vec::from_iter(call.graphs.get(graph)?.nodes.iter().map(|node| node.handle));
    *count = fill(nodes, *count, &all)?;
    Ok(())
}

pub(super) fn cuGraphGetEdges(
    call: &mut Call,
    graph: Handle,
    from: List<Handle>,
    to: List<Handle>,
    count: &mut usize,
) -> Outcome {
    cuGraphGetEdges_v2(call, graph, from, to, List::at(0), count)
}

/// Since 12.3.
pub(super) fn cuGraphGetEdges_v2(
    call: &mut Call,
    graph: Handle,
    from: List<Handle>,
    to: List<Handle>,
    mut data: List<CUgraphEdgeData>,
    count: &mut usize,
) -> Outcome {
    valid(from.is_null() == to.is_null() && (data.is_null() || !from.is_null()))?;
    let (nodes, mut tails, mut heads) = (&call.graphs.get(graph)?.nodes, Vec::new(), Vec::new());
    for node in nodes {
        for before in node.after.iter().map(|&index| &nodes[index]) {
            let has_data =
                launch_of(node).is_some_and(|it| it.dependent) && launch_of(before).is_some();
            ensure(
                !has_data || from.is_null() || !data.is_null(),
                CUresult::CUDA_ERROR_LOSSY_QUERY,
            )?;
            if !data.is_null() && tails.len() < *count {
                let (from_port, type_) = (has_data.into(), has_data.into());
                data.put(
                    tails.len(),
                    CUgraphEdgeData {
                        from_port,
                        type_,
                        ..Default::default()
                    },
                )?;
            }
            tails.push(before.handle);
            heads.push(node.handle);
        }
    }
    fill(from, *count, &tails)?;
    *count = fill(to, *count, &heads)?;
    Ok(())
}

pub(super) fn cuGraphKernelNodeGetAttribute(
    call: &mut Call,
    node: Handle,
    attribute: CUlaunchAttributeID,
    value: &mut CUlaunchAttributeValue,
) -> Outcome {
    let &(graph, index) = call.nodes.get(node)?;
    let launch = launch_of(&call.graphs.get(graph)?.nodes[index]).ok_or(INVALID_VALUE)?;
    match attribute {
        CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PRIORITY => value.priority = launch.priority,
        CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE => {
            value.cooperative = launch.cooperative.into()
        }
        id => return Err(not_simulated(&format!("the node attribute {id:?}"))),
    }
    Ok(())
}

pub(super) fn cuGraphDebugDotPrint(
    call: &mut Call,
    graph: Handle,
    path: Text,
    _flags: u32,
) -> Outcome {
    let mut text = String::from("digraph dot {\n");
    for (number, each) in (1..).zip(call.with_bodies(graph)?) {
        let nodes = &call.graphs.get(each)?.nodes;
        let name = |index| format!("\"graph_{number}_node_{index}\"");
        let _ = writeln!(
            text,
            "subgraph cluster_{number} {{\nlabel=\"graph_{number}\";"
        );
        for (index, node) in nodes.iter().enumerate() {
            let label = match &node.content {
                Content::Work(work) => work.name,
                Content::Conditional { is_loop: true, .. } => "WHILE",
                Content::Conditional { .. } => "IF",
            };
            let _ = writeln!(text, "{}[label=\"{index}\\n{label}\"];", name(index));
        }
        for (index, node) in nodes.iter().enumerate() {
            for &before in &node.after {
                let _ = writeln!(text, "{} -> {};", name(before), name(index));
            }
        }
        text += "}\n";
    }
    let written = std::fs::write(&*String::from_utf8_lossy(path.bytes()?), text + "}\n");
    ensure(written.is_ok(), CUresult::CUDA_ERROR_OPERATING_SYSTEM)
}

pub(super) fn cuUserObjectCreate(
    call: &mut Call,
    object: Out<Handle>,
    data: *mut c_void,
    destroy: CUhostFn,
    references: u32,
    flags: u32,
) -> Outcome {
    call.current()?;
    valid((1..=i32::MAX as u32).contains(&references) && flags == 1)?;
    let (destroy, data) = (destroy.ok_or(INVALID_VALUE)?, data.expose_provenance());
    // SAFETY: the caller has given the function this argument.
    let destructor = move || unsafe { destroy(std::ptr::with_exposed_provenance_mut(data)) };
    let made = Arc::new(UserObject(Some(Box::new(destructor))));
    object.set(call.user_objects.insert(0, vec![made; references as usize]))
}

pub(super) fn cuUserObjectRelease(call: &mut Call, object: Handle, count: u32) -> Outcome {
    let references = call.user_objects.get_mut(object)?;
    let left = references.len().checked_sub(count as usize);
    references.truncate(left.filter(|_| count > 0).ok_or(INVALID_VALUE)?);
    if references.is_empty() {
        call.user_objects.remove(object)?;
    }
    Ok(())
}

pub(super) fn cuGraphRetainUserObject(
    call: &mut Call,
    graph: Handle,
    object: Handle,
    count: u32,
    flags: u32,
) -> Outcome {
    valid(count > 0 && flags <= 1)?;
    let reference = call.user_objects.get(object)?[0].clone();
    call.graphs.get_mut(graph)?.objects.push(reference);
    match flags {
        1 => cuUserObjectRelease(call, object, count),
        _ => Ok(()),
    }
}
