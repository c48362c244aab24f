//! Graphs, as a program builds them.

use std::sync::Arc;

use super::State;
use super::context::Site;
use super::failure::{INVALID_VALUE, Outcome, misuse, valid};
use super::queue::Work;
use super::table::Handle;

#[derive(Clone)]
pub(crate) enum Content {
    Work(Arc<Work>),
    Conditional {
        condition: u64,
        is_loop: bool,
        /// Boxed, since the program gets a pointer to it.
        body: Box<Handle>,
        site: Site,
        partition: Option<Handle>,
    },
}

#[derive(Clone)]
pub(crate) struct Node {
    pub handle: Handle,
    /// The indices of the nodes that it depends on, in the order of its edges.
    pub after: Vec<usize>,
    pub content: Content,
}

/// What a conditional handle stands for.
#[derive(Clone, Copy)]
pub(crate) struct Condition {
    pub handle: u64,
    pub context: Handle,
    pub partition: Option<Handle>,
    /// Its value at the start of each replay.
    pub default: Option<u32>,
    pub has_node: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Graph {
    pub nodes: Vec<Node>,
    pub objects: Vec<Arc<UserObject>>,
    pub conditions: Vec<Condition>,
    /// For a body, the graph of its conditional node.
    pub parent: Option<Handle>,
    /// Whether it is or has a body whose capture failed. The driver has freed that body, and still points to it.
    pub is_broken: bool,
}

impl Graph {
    pub fn bodies(&self) -> impl Iterator<Item = Handle> {
        self.nodes.iter().filter_map(|node| match &node.content {
            Content::Conditional { body, .. } => Some(**body),
            Content::Work(_) => None,
        })
    }
}

/// Calls its destructor when its last reference goes: later, and on another thread.
pub(crate) struct UserObject(pub Option<Box<dyn FnOnce() + Send + Sync>>);

impl Drop for UserObject {
    fn drop(&mut self) {
        self.0.take().map(std::thread::spawn);
    }
}

impl State {
    /// Returns the new node's index.
    pub fn add_node(
        &mut self,
        graph: Handle,
        after: Vec<usize>,
        content: Content,
    ) -> Outcome<usize> {
        let slot = self.graphs.slot(graph)?;
        let index = slot.value.nodes.len();
        let handle = self.nodes.insert(slot.owner, (graph, index));
        self.graphs.get_mut(graph)?.nodes.push(Node {
            handle,
            after,
            content,
        });
        Ok(index)
    }

    /// Finds dependencies, which must be nodes of `graph`.
    pub fn indices_in(&self, graph: Handle, nodes: &[Handle]) -> Outcome<Vec<usize>> {
        let index = |&node| {
            let &(home, index) = self.nodes.get(node)?;
            valid(home == graph).map(|()| index)
        };
        nodes.iter().map(index).collect()
    }

    /// Returns a graph and the bodies in it, at every depth.
    pub fn with_bodies(&self, graph: Handle) -> Outcome<Vec<Handle>> {
        let (mut all, mut at) = (vec![graph], 0);
        while let Some(&next) = all.get(at) {
            all.extend(self.graphs.get(next)?.bodies());
            at += 1;
        }
        Ok(all)
    }

    pub fn is_being_captured(&self, graph: Handle) -> bool {
        self.captures.values().any(|capture| capture.graph == graph)
    }

    pub fn check_unbroken(&self, graph: Handle) -> Outcome {
        if !self.graphs.get(graph)?.is_broken {
            return Ok(());
        }
        let line = format!(
            "use of the graph {graph:#x} after a body's capture failed, which crashes the driver"
        );
        Err(misuse(INVALID_VALUE, line))
    }

    /// Destroys the graph of a capture that has failed, whoever made it.
    pub fn discard(&mut self, graph: Handle) -> Outcome {
        if self.graphs.get(graph)?.parent.is_none() {
            return self.destroy_graph(graph);
        }
        self.check_unbroken(graph)?;
        let mut next = Some(graph);
        while let Some(each) = next {
            let each = self.graphs.get_mut(each)?;
            (each.is_broken, next) = (true, each.parent);
        }
        Ok(())
    }

    pub fn destroy_graph(&mut self, graph: Handle) -> Outcome {
        self.check_unbroken(graph)?;
        for each in self.with_bodies(graph)? {
            for node in self.graphs.remove(each)?.nodes {
                self.nodes.remove(node.handle)?;
            }
        }
        Ok(())
    }
}
