//! Stream capture, and the replay of what was captured.

use std::sync::Arc;

use super::State;
use super::context::thread_id;
use super::failure::{Outcome, ensure};
use super::queue::{Point, Work};
use super::stream::{Branch, Role, Target};
use super::table::Handle;
use crate::race::Clock;
use crate::sys::CUresult;

pub(crate) const GLOBAL: u32 = 0;
pub(crate) const RELAXED: u32 = 2;

pub(crate) const UNSUPPORTED: CUresult = CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
pub(crate) const INVALIDATED: CUresult = CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;

/// A point in a capture. The lanes of its clock are the capture's branches, one for each stream.
#[derive(Clone)]
pub(crate) struct Place {
    pub capture: u64,
    pub clock: Clock,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub branch: usize,
    /// The nodes that this one follows.
    pub after: Clock,
    pub work: Arc<Work>,
}

#[derive(Clone, Default)]
pub(crate) struct Graph {
    pub nodes: Vec<Node>,
    pub objects: Vec<Arc<UserObject>>,
    /// The stream of each branch. The capture began on the first.
    pub streams: Vec<Handle>,
    /// The number of nodes in each branch.
    pub lengths: Clock,
}

/// Calls its destructor when its last reference goes: later, and on another thread.
pub(crate) struct UserObject(pub Option<Box<dyn FnOnce() + Send + Sync>>);

impl Drop for UserObject {
    fn drop(&mut self) {
        self.0.take().map(std::thread::spawn);
    }
}

pub(crate) struct Capture {
    pub mode: u32,
    pub thread: u64,
    pub spoiled: bool,
    /// Its entry among the graphs, which has only the user objects until the capture ends.
    pub handle: Handle,
    pub graph: Graph,
}

pub(crate) struct Executable {
    pub graph: Arc<Graph>,
    /// The lane of each branch.
    lanes: Vec<usize>,
    /// The end of the last replay, which the next one follows.
    pub end: Point,
}

impl State {
    /// Invalidates `captures` and fails with `code`, unless there are none.
    pub fn spoil(&mut self, captures: &[u64], code: CUresult) -> Outcome {
        for id in captures {
            if let Some(capture) = self.captures.get_mut(id) {
                capture.spoiled = true;
            }
        }
        ensure(captures.is_empty(), code)
    }

    pub fn forbid_capture(&mut self, stream: Target) -> Outcome {
        self.spoil(stream.capture.as_slice(), UNSUPPORTED)
    }

    /// Refuses a call that a capture cannot see, such as an allocation, where the capture modes say so.
    pub fn forbid_unseen_call(&mut self) -> Outcome {
        let mode = self.thread().map_or(GLOBAL, |thread| thread.capture_mode);
        let objects = |capture: &Capture| match capture.thread == thread_id() {
            true => mode != RELAXED && capture.mode != RELAXED,
            false => mode == GLOBAL && capture.mode == GLOBAL,
        };
        let captures = self.captures.iter().filter(|(_, capture)| objects(capture));
        let ids: Vec<u64> = captures.map(|(&id, _)| id).collect();
        self.spoil(&ids, UNSUPPORTED)
    }

    /// The captures that hold a stream of `context`, or only those that hold a blocking one.
    pub fn captures_in(&self, context: Handle, only_blocking: bool) -> Vec<u64> {
        if self.captures.is_empty() {
            return Vec::new();
        }
        (self.streams.iter())
            .filter(|(_, slot)| slot.owner == context)
            .filter(|(_, slot)| !only_blocking || slot.value.role != Role::NonBlocking)
            .filter_map(|(_, slot)| Some(slot.value.capture.as_ref()?.end.capture))
            .collect()
    }

    /// The branch of a capturing stream and its graph, unless the capture is spoiled.
    pub fn branch(&mut self, stream: Target) -> Outcome<(&mut Branch, &mut Graph)> {
        let branch = self.streams.get_mut(stream.handle)?.capture.as_mut();
        let branch = branch.ok_or(INVALIDATED)?;
        let capture = self.captures.get_mut(&branch.end.capture);
        let capture = capture.filter(|capture| !capture.spoiled);
        Ok((branch, &mut capture.ok_or(INVALIDATED)?.graph))
    }

    /// Makes a stream a new branch of a capture, starting at `end`.
    pub fn join_capture(&mut self, stream: Target, end: Place) -> Outcome {
        let capture = self.captures.get_mut(&end.capture);
        let graph = &mut capture.ok_or(CUresult::CUDA_ERROR_CAPTURED_EVENT)?.graph;
        let index = graph.streams.len();
        graph.streams.push(stream.handle);
        self.streams.get_mut(stream.handle)?.capture = Some(Branch { index, end });
        Ok(())
    }

    pub fn add_node(&mut self, stream: Target, work: Arc<Work>) -> Outcome {
        let (branch, graph) = self.branch(stream)?;
        graph.nodes.push(Node {
            branch: branch.index,
            after: branch.end.clock.clone(),
            work,
        });
        graph.lengths.tick(branch.index);
        branch.end.clock.tick(branch.index);
        Ok(())
    }

    /// Takes every stream out of a capture, and its graph out of the table.
    pub fn close_capture(&mut self, id: u64) -> Outcome<Capture> {
        let mut capture = self.captures.remove(&id).ok_or(INVALIDATED)?;
        let entry = self.graphs.remove(capture.handle);
        capture.graph.objects = entry.map(|graph| graph.objects).unwrap_or_default();
        for &handle in &capture.graph.streams {
            if let Ok(stream) = self.streams.get_mut(handle) {
                stream.capture.take_if(|branch| branch.end.capture == id);
            }
        }
        Ok(capture)
    }

    pub fn instantiate(&mut self, graph: Graph) -> Executable {
        Executable {
            lanes: graph
                .streams
                .iter()
                .map(|_| self.queue.open_lane())
                .collect(),
            graph: Arc::new(graph),
            end: Point::default(),
        }
    }

    pub fn destroy_executable(&mut self, handle: Handle) -> Outcome {
        for lane in self.executables.remove(handle)?.lanes {
            self.queue.close_lane(lane);
        }
        Ok(())
    }

    pub fn replay(&mut self, handle: Handle, stream: Target) -> Outcome {
        let mut start = self.end_of(stream)?;
        let executable = self.executables.get(handle)?;
        start.join(&executable.end);
        let (graph, lanes) = (executable.graph.clone(), executable.lanes.clone());

        // For each branch, the point after each number of its nodes.
        let mut points = vec![vec![start.clone()]; lanes.len()];
        let mut end = start;
        for node in &graph.nodes {
            let lane = lanes[node.branch];
            for (branch, points) in points.iter().enumerate() {
                let before = &points[node.after.get(branch) as usize];
                self.queue.lanes[lane].end.join(before);
            }
            self.enqueue(lane, stream.handle, node.work.clone());
            let after = self.queue.lanes[lane].end.clone();
            end.join(&after);
            points[node.branch].push(after);
        }
        self.wait_for(stream, &end)?;
        self.queue.lanes[stream.lane].last.join(&end.clock);
        self.executables.get_mut(handle)?.end = end;
        Ok(())
    }
}
