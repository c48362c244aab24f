//! The driver's description of a graph, from which the executable one is made or updated.

use super::executable::Executable;
use crate::driver::{Handle, call, fetch, retry_once};
use crate::memory::Object;
use crate::order::{Node, Notes, Resource};
use crate::{Context, Error, Result};
use cuda_safe_trace::record::Name;
use cuda_sys::{
    CUgraph, CUgraph_st, CUgraphExec, CUgraphExecUpdateResult, CUgraphInstantiate_flags, CUresult,
};
use rustc_hash::FxHashMap;
use std::ffi::CString;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::Path;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering;

pub(super) struct Template {
    /// The driver's calls on one graph are not thread-safe, so a graph that is shared makes them under its lock.
    raw: Handle<CUgraph_st>,
    /// Destroys it.
    pub(super) resource: Arc<Resource>,
    /// Every context that its nodes can name. It is replayed in the first.
    pub(super) contexts: Vec<Context>,
    /// Its streams differ in priority. Otherwise that of the stream which replays it counts.
    has_priorities: bool,
    pub(super) notes: Notes,
}

/// Returns a resource that runs `destroy` at its end. A graph's nodes are stale once any of their
/// contexts is, and it then goes with its own context instead.
fn track(
    contexts: &[Context],
    destroy: impl Fn() -> Result<()> + Send + Sync + UnwindSafe + RefUnwindSafe + 'static,
) -> Arc<Resource> {
    let named = contexts.to_vec();
    Object::track(&contexts[0], move |_| {
        (named.iter()).try_for_each(|context| retry_once(|| context.check()))?;
        destroy()
    })
}

impl Template {
    pub(super) fn new(
        raw: Handle<CUgraph_st>,
        contexts: Vec<Context>,
        has_priorities: bool,
        notes: Notes,
    ) -> Self {
        Self {
            // SAFETY: the graph is ours, and `track` destroys it once, while its contexts are alive.
            resource: track(&contexts, move || unsafe {
                call!(cuGraphDestroy({ raw }.0))
            }),
            raw,
            contexts,
            has_priorities,
            notes,
        }
    }

    pub(super) fn raw(&self) -> CUgraph {
        self.raw.0
    }

    /// Returns an executable graph, and the resource that destroys it.
    pub(super) fn instantiate(&self) -> Result<(Arc<Executable>, Arc<Resource>)> {
        let raw = (self.resource.context).with_room(None, || self.new_exec())?;
        let exec = Arc::<Executable>::default();
        exec.plain.store(raw, Ordering::Relaxed);
        let ours = exec.clone();
        // SAFETY: `track` destroys it once, after its last replay, while its contexts are alive.
        Ok((
            exec,
            track(&self.contexts, move || unsafe { ours.destroy() }),
        ))
    }

    pub(super) fn new_exec(&self) -> Result<CUgraphExec> {
        let by_node = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
        let flags = by_node.0 * u32::from(self.has_priorities);
        let _current = self.resource.context.enter()?;
        // SAFETY: the contexts that it names have been checked since its capture.
        unsafe { fetch!(|out| cuGraphInstantiateWithFlags(out, self.raw(), flags.into())) }
    }

    /// Returns the nodes of the outermost graph, in the order of their capture.
    pub(super) fn nodes(&self) -> Result<Vec<Node>> {
        // SAFETY: the graph is alive. With no list the call only counts, and the list has room for that count.
        unsafe {
            let mut len = fetch!(|out| cuGraphGetNodes(self.raw(), null_mut(), out))?;
            let mut nodes = vec![Node(null_mut()); len];
            if len > 0 {
                call!(cuGraphGetNodes(
                    self.raw(),
                    nodes.as_mut_ptr().cast(),
                    &mut len
                ))?;
            }
            Ok(nodes)
        }
    }

    /// Returns the edges, between indices of `nodes`.
    pub(super) fn edges(&self, nodes: &[Node]) -> Result<Vec<[usize; 2]>> {
        // SAFETY: the graph is alive, and the lists are null or have room for `len`. Only the newer call gives the edges
        // of dependent launches.
        let list = |from, to, data, len: &mut usize| unsafe {
            match cuda_sys::symbol::cuGraphGetEdges_v2.is_available() {
                true => call!(cuGraphGetEdges_v2(self.raw(), from, to, data, len)),
                false => call!(cuGraphGetEdges(self.raw(), from, to, len)),
            }
        };
        let mut len = 0;
        list(null_mut(), null_mut(), null_mut(), &mut len)?;
        let (mut from, mut to, mut data) = (
            vec![null_mut(); len],
            vec![null_mut(); len],
            vec![Default::default(); len],
        );
        if len > 0 {
            list(
                from.as_mut_ptr(),
                to.as_mut_ptr(),
                data.as_mut_ptr(),
                &mut len,
            )?;
        }
        let indices = FxHashMap::from_iter(nodes.iter().map(|it| it.0).zip(0..));
        let edge = |(from, to)| Some([*indices.get(from)?, *indices.get(to)?]);
        Ok(from.iter().zip(&to).filter_map(edge).collect())
    }

    /// Makes `exec` run this, or returns why the driver cannot, and leaves it as it was.
    ///
    /// # Safety
    /// `exec` must be alive and made from `old`, and their contexts alive. No other thread may be using any of
    /// the three.
    pub(super) unsafe fn update(
        &self,
        exec: CUgraphExec,
        old: &Self,
    ) -> Result<Option<&'static str>> {
        use CUgraphExecUpdateResult as R;
        if self.has_priorities != old.has_priorities {
            return Ok(Some("its streams have other priorities"));
        }
        let _current = self.resource.context.enter()?;
        let (raw, mut why) = (self.raw(), R::CU_GRAPH_EXEC_UPDATE_ERROR);
        // SAFETY: the caller vouches for `exec`, and the pointers are valid for the call.
        match unsafe { call!(cuGraphExecUpdate(exec, raw, &mut null_mut(), &mut why)) } {
            Err(error) if error.is(CUresult::CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE) => {
                Ok(Some(match why {
                    // The driver does not always give that as its reason.
                    _ if matches!((self.nodes(), old.nodes()), (Ok(new), Ok(old)) if new.len() != old.len()) => {
                        "it has another number of operations"
                    }
                    R::CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED => {
                        "its operations wait for each other in another way"
                    }
                    R::CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED => {
                        "a launch, a copy or a fill has become another of these"
                    }
                    R::CU_GRAPH_EXEC_UPDATE_ERROR_FUNCTION_CHANGED
                    | R::CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE => {
                        "a launch has a kernel that cannot take the place of the old one"
                    }
                    R::CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED => {
                        "a copy or a fill has another shape or another kind of memory, a strided copy by the driver another address, or an operation another context"
                    }
                    R::CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED => {
                        "a launch has other attributes, such as being cooperative"
                    }
                    _ => "the driver cannot update one of its operations",
                }))
            }
            other => other.map(|()| None),
        }
    }

    pub(super) fn write_dot(&self, path: &Path, graph: &Name) -> Result<()> {
        let failed = |cause| Error::Io {
            what: format!("write {}", crate::error::brief(&path.to_string_lossy())),
            cause,
        };
        // The driver would not say what is wrong with the path.
        std::fs::File::create(path).map_err(failed)?;
        let name =
            CString::new(path.as_os_str().as_encoded_bytes()).map_err(|nul| failed(nul.into()))?;
        // SAFETY: the graph and its contexts are alive, and the name ends in a NUL.
        unsafe { call!(cuGraphDebugDotPrint(self.raw(), name.as_ptr(), 0)) }?;
        // A pipe or a terminal cannot be read back.
        if !path.is_file() {
            return Ok(());
        }
        let dot = std::fs::read_to_string(path).map_err(failed)?;
        std::fs::write(path, self.notes.label_dot(&dot, graph, &self.nodes()?)).map_err(failed)
    }
}
