//! The driver's description of a graph, from which the executable one is made or updated.

use crate::driver::{Handle, call, fetch, retry_once};
use crate::memory::Object;
use crate::order::Resource;
use crate::sync::{Mutex, lock};
use crate::{Context, Error, Result};
use cuda_sys::{
    CUgraph_st, CUgraphExec, CUgraphExec_st, CUgraphExecUpdateResult, CUgraphInstantiate_flags,
    CUresult,
};
use std::ffi::CString;
use std::path::Path;
use std::sync::Arc;

pub(super) struct Template {
    /// The driver's calls on one graph are not thread-safe.
    raw: Mutex<Handle<CUgraph_st>>,
    /// Destroys it.
    pub(super) resource: Arc<Resource>,
    /// Every context that its nodes can name. It is replayed in the first.
    pub(super) contexts: Vec<Context>,
    /// Its streams differ in priority. Otherwise that of the stream which replays it counts.
    has_priorities: bool,
}

/// Returns a resource that runs `destroy` at its end. A graph's nodes are stale once any of their
/// contexts is, and it then goes with its own context instead.
fn track<T: 'static>(
    contexts: &[Context],
    raw: Handle<T>,
    destroy: unsafe fn(*mut T) -> Result<()>,
) -> Arc<Resource> {
    let (named, address) = (contexts.to_vec(), raw.0.expose_provenance());
    Object::track(&contexts[0], move |_| {
        (named.iter()).try_for_each(|context| retry_once(|| context.check()))?;
        // SAFETY: the graph is ours, its last replay has finished, and its contexts are alive.
        unsafe { destroy(std::ptr::with_exposed_provenance_mut(address)) }
    })
}

impl Template {
    pub(super) fn new(
        raw: Handle<CUgraph_st>,
        contexts: Vec<Context>,
        has_priorities: bool,
    ) -> Self {
        Self {
            // SAFETY: `track` passes the graph, once.
            resource: track(&contexts, raw, |raw| unsafe { call!(cuGraphDestroy(raw)) }),
            raw: Mutex::new(raw),
            contexts,
            has_priorities,
        }
    }

    /// Returns an executable graph, and the resource that destroys it.
    pub(super) fn instantiate(&self) -> Result<(Handle<CUgraphExec_st>, Arc<Resource>)> {
        let by_node = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
        let (context, flags) = (
            &self.resource.context,
            by_node.0 * u32::from(self.has_priorities),
        );
        let exec = Handle(context.with_room(None, || {
            let _current = context.enter()?;
            // SAFETY: the contexts that it names have been checked since its capture.
            unsafe {
                fetch!(|out| cuGraphInstantiateWithFlags(out, lock(&self.raw).0, flags.into()))
            }
        })?);
        // SAFETY: `track` passes the graph, once.
        let destroy = |raw| unsafe { call!(cuGraphExecDestroy(raw)) };
        Ok((exec, track(&self.contexts, exec, destroy)))
    }

    fn nodes(&self) -> Result<usize> {
        // SAFETY: the graph is alive, and with no list the call only counts.
        unsafe { fetch!(|out| cuGraphGetNodes(lock(&self.raw).0, std::ptr::null_mut(), out)) }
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
        let (raw, mut why) = (lock(&self.raw).0, R::CU_GRAPH_EXEC_UPDATE_ERROR);
        // SAFETY: the caller vouches for `exec`, and the pointers are valid for the call.
        match unsafe {
            call!(cuGraphExecUpdate(
                exec,
                raw,
                &mut std::ptr::null_mut(),
                &mut why
            ))
        } {
            Err(error) if error.is(CUresult::CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE) => {
                Ok(Some(match why {
                    // The driver does not always give that as its reason.
                    _ if matches!((self.nodes(), old.nodes()), (Ok(new), Ok(old)) if new != old) => {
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

    pub(super) fn write_dot(&self, path: &Path) -> Result<()> {
        self.contexts.iter().try_for_each(Context::check)?;
        let failed = |cause| Error::Io {
            what: format!("write {}", crate::error::brief(&path.to_string_lossy())),
            cause,
        };
        // The driver would not say what is wrong with the path.
        std::fs::File::create(path).map_err(failed)?;
        let name =
            CString::new(path.as_os_str().as_encoded_bytes()).map_err(|nul| failed(nul.into()))?;
        let _current = self.resource.context.enter()?;
        // SAFETY: the graph and its contexts are alive, and the name ends in a NUL.
        unsafe { call!(cuGraphDebugDotPrint(lock(&self.raw).0, name.as_ptr(), 0)) }
    }
}
