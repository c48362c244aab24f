//! Updating an executable graph, describing a graph, and the user objects that graphs keep.

use std::fmt::Write;
use std::sync::Arc;

use super::prelude::*;
use crate::model::capture::{Graph, Node, UserObject};
use crate::model::queue::Action;
use crate::model::transfer::{Source, Transfer};

type Why = CUgraphExecUpdateResult;

impl Call {
    /// A destructor runs only after the last replay. Here the call waits for that.
    pub(super) fn wait_if_it_has_objects(&mut self, executable: Handle) -> Outcome {
        let executable = self.executables.get(executable)?;
        if !executable.graph.objects.is_empty() {
            let end = executable.end.clone();
            self.synchronize(&end);
        }
        Ok(())
    }

    /// Returns what an update cannot change about a copy or a fill.
    fn fixed_parts(&self, transfer: &Transfer) -> impl PartialEq + use<> {
        let place = |address| {
            let block = self.memory.get(address).ok();
            block.map(|block| (block.is_host(), block.site.device))
        };
        let from = match &transfer.from {
            Source::Memory(side) => place(side.layout.address),
            _ => None,
        };
        let is_row = transfer.extent[1..] == [1, 1];
        (
            place(transfer.to.layout.address),
            from,
            (!is_row).then_some(transfer.extent),
            match &transfer.from {
                Source::Memory(side) if !is_row => {
                    Some([side, &transfer.to].map(|side| side.layout.address))
                }
                _ => None,
            },
        )
    }

    fn difference(&self, old: &Graph, new: &Graph) -> Option<Why> {
        let pairs = || old.nodes.iter().zip(&new.nodes);
        let is_in_place = |(a, b): (&Node, &Node)| {
            a.branch == b.branch && a.after.covers(&b.after) && b.after.covers(&a.after)
        };
        if old.nodes.len() != new.nodes.len() || !pairs().all(is_in_place) {
            return Some(Why::CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED);
        }
        let is_fill =
            |all: &[Transfer]| all.iter().any(|one| matches!(one.from, Source::Pattern(_)));
        pairs().find_map(|(a, b)| match (&a.work.action, &b.work.action) {
            (Action::Launch(_), Action::Launch(_))
                if a.work.site.context != b.work.site.context =>
            {
                Some(Why::CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED)
            }
            (Action::Launch(_), Action::Launch(_)) => {
                let is_cooperative = |node: &Node| node.work.name == "cuLaunchCooperativeKernel";
                (is_cooperative(a) != is_cooperative(b))
                    .then_some(Why::CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED)
            }
            (Action::Transfer(old), Action::Transfer(new)) if is_fill(old) == is_fill(new) => {
                let is_same = |(a, b)| self.fixed_parts(a) == self.fixed_parts(b);
                (!old.iter().zip(new).all(is_same))
                    .then_some(Why::CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED)
            }
            (Action::Callback(_), Action::Callback(_)) => None,
            _ => Some(Why::CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED),
        })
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
    let mut new = call.graphs.get(graph)?.clone();
    let old = call.executables.get(executable)?.graph.clone();
    let difference = call.difference(&old, &new);
    node.set(0)?;
    why.set(difference.unwrap_or(Why::CU_GRAPH_EXEC_UPDATE_SUCCESS))?;
    ensure(
        difference.is_none(),
        CUresult::CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE,
    )?;
    call.wait_if_it_has_objects(executable)?;
    new.streams.clone_from(&old.streams);
    call.executables.get_mut(executable)?.graph = Arc::new(new);
    Ok(())
}

/// Only counts them, since nodes have no handles here.
pub(super) fn cuGraphGetNodes(
    call: &mut Call,
    graph: Handle,
    nodes: List<Handle>,
    count: Out<usize>,
) -> Outcome {
    simulated(nodes.is_null(), "listing a graph's nodes")?;
    count.set(call.graphs.get(graph)?.nodes.len())
}

pub(super) fn cuGraphDebugDotPrint(
    call: &mut Call,
    graph: Handle,
    path: Text,
    _flags: u32,
) -> Outcome {
    let nodes = &call.graphs.get(graph)?.nodes;
    let mut text = String::from("digraph dot {\n");
    let mut lengths = crate::race::Clock::default();
    for Node {
        branch,
        after,
        work,
    } in nodes
    {
        let label = match &work.action {
            Action::Launch(launch) => launch.name,
            _ => work.name,
        };
        let name = format!("n{branch}_{}", lengths.tick(*branch));
        let _ = writeln!(text, "{name} [label=\"{label}\"];");
        for other in
            (0..call.graphs.get(graph)?.streams.len()).filter(|&other| after.get(other) > 0)
        {
            let _ = writeln!(text, "n{other}_{} -> {name};", after.get(other));
        }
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
