//! Stream capture.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::State;
use super::context::thread_id;
use super::failure::{Outcome, ensure, valid};
use super::graph::{Content, Graph};
use super::queue::Work;
use super::stream::{Branch, Role, Target};
use super::table::{Handle, ticket};
use crate::sys::CUresult;

pub(crate) const GLOBAL: u32 = 0;
pub(crate) const RELAXED: u32 = 2;

pub(crate) const UNSUPPORTED: CUresult = CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
pub(crate) const INVALIDATED: CUresult = CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;

/// A point in a capture.
#[derive(Clone)]
pub(crate) struct Place {
    pub capture: u64,
    /// The indices of the nodes that the next one depends on.
    pub nodes: Vec<usize>,
}

impl Place {
    pub fn add(&mut self, nodes: &[usize]) {
        let mut known = BTreeSet::from_iter(self.nodes.iter().copied());
        (self.nodes).extend(nodes.iter().filter(|&&node| known.insert(node)));
    }
}

pub(crate) struct Capture {
    pub mode: u32,
    pub thread: u64,
    pub spoiled: bool,
    pub graph: Handle,
    streams: Vec<Handle>,
    /// The nodes that it has added, unless a later one depends on them or the program has set them aside.
    pub loose_ends: BTreeSet<usize>,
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

    /// The branch of a capturing stream and its capture, unless that is spoiled.
    pub fn branch(&mut self, stream: Target) -> Outcome<(&mut Branch, &mut Capture)> {
        let branch = self.streams.get_mut(stream.handle)?.capture.as_mut();
        let branch = branch.ok_or(INVALIDATED)?;
        let capture = self.captures.get_mut(&branch.end.capture);
        let capture = capture.filter(|capture| !capture.spoiled);
        Ok((branch, capture.ok_or(INVALIDATED)?))
    }

    /// Begins a capture into `given`, behind its `nodes`, or else into a new graph.
    pub fn begin_capture(
        &mut self,
        stream: Target,
        mode: u32,
        given: Option<Handle>,
        nodes: Vec<usize>,
    ) -> Outcome {
        valid(mode <= RELAXED)?;
        ensure(stream.role != Role::Legacy, UNSUPPORTED)?;
        let is_free =
            stream.capture.is_none() && !given.is_some_and(|it| self.is_being_captured(it));
        ensure(is_free, CUresult::CUDA_ERROR_ILLEGAL_STATE)?;
        let begun = Capture {
            mode,
            thread: thread_id(),
            spoiled: false,
            graph: given
                .unwrap_or_else(|| self.graphs.insert(stream.site.context, Graph::default())),
            streams: Vec::new(),
            loose_ends: BTreeSet::new(),
        };
        let capture = ticket();
        self.captures.insert(capture, begun);
        self.join_capture(stream, Place { capture, nodes })
    }

    /// Makes a stream a new branch of a capture, starting at `end`.
    pub fn join_capture(&mut self, stream: Target, end: Place) -> Outcome {
        let capture = self.captures.get_mut(&end.capture);
        let streams = &mut capture.ok_or(CUresult::CUDA_ERROR_CAPTURED_EVENT)?.streams;
        let branch = Branch {
            is_origin: streams.is_empty(),
            end,
            shown: Vec::new(),
        };
        streams.push(stream.handle);
        self.streams.get_mut(stream.handle)?.capture = Some(branch);
        Ok(())
    }

    pub fn capture_work(&mut self, stream: Target, work: Arc<Work>) -> Outcome {
        let (branch, capture) = self.branch(stream)?;
        let (after, graph) = (std::mem::take(&mut branch.end.nodes), capture.graph);
        for node in &after {
            capture.loose_ends.remove(node);
        }
        let index = self.add_node(graph, after, Content::Work(work))?;
        let (branch, capture) = self.branch(stream)?;
        branch.end.nodes.push(index);
        capture.loose_ends.insert(index);
        Ok(())
    }

    /// Takes every stream out of a capture.
    pub fn close_capture(&mut self, id: u64) -> Outcome<Capture> {
        let capture = self.captures.remove(&id).ok_or(INVALIDATED)?;
        for &handle in &capture.streams {
            if let Ok(stream) = self.streams.get_mut(handle) {
                stream.capture.take_if(|branch| branch.end.capture == id);
            }
        }
        Ok(capture)
    }
}
