//! One stream as both crates see it, and the workspace of the libraries on it.

use cuda_safe::{Context, ContextRegionMut, Device, Error, Result, SharedBuffer, Stream};
use cudarc::driver::{CudaContext, CudaStream};
use std::ffi::c_void;
use std::mem::{self, ManuallyDrop};
use std::sync::{Arc, OnceLock};

/// What NVIDIA advises for cuBLAS from compute capability 9.0 on. Older GPUs need less.
const WORKSPACE_BYTES: usize = 32 << 20;

/// A stream that both crates have, through which memory is lent to cudarc's libraries.
///
/// Drop the libraries' handles first, so in a struct list them before it. They may still name the stream and the
/// workspace, so a bridge that is dropped before them leaks both.
///
/// # A handle on another stream
///
/// Its work cannot race. Outside a capture, its stream is made to wait for this one, and this one for it. If either is
/// being captured, or the driver fails to order them, the library's call is stopped before it queues anything:
/// [`lend`](Self::lend) returns an error. A [`Loan`](crate::Loan) panics instead, since cudarc's traits cannot fail, and so
/// does `lend` in a program that cannot unwind.
#[derive(Debug)]
pub struct Bridge {
    stream: Stream,
    workspace: OnceLock<SharedBuffer<u8>>,
    /// It is made for this bridge alone, so its count shows whether a handle is left.
    cuda_stream: ManuallyDrop<Arc<CudaStream>>,
    /// Keeps a stream of cudarc's alive, and so comes after all that uses it.
    owner: Option<Arc<CudaStream>>,
}

impl Bridge {
    /// Gives cudarc a stream of ours.
    ///
    /// It gets a `CudaContext` of its own, which tracks no events and so disturbs no capture. That also leaves a `CudaSlice`
    /// of another stream unordered against this one. While a program still has such slices, use
    /// [`from_cudarc`](Self::from_cudarc).
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless the stream is in its GPU's primary context.
    pub fn new(stream: &Stream) -> Result<Self> {
        let ours = stream.context();
        // cudarc replaces the current context, which must not be one of the caller's.
        let _current = ours.make_current()?;
        let theirs = CudaContext::new(ours.device().ordinal()).map_err(Error::other)?;
        check_same(ours, &theirs)?;
        Ok(Self::join(stream.clone(), &theirs, None))
    }

    /// Borrows a stream of cudarc's, with its context. The handles that were made from it need no change.
    ///
    /// If that context tracks events, its `CudaSlice`s cannot be used in a capture, and cuBLASLt has one.
    ///
    /// # Safety
    /// Every clone of [`stream`](Self::stream) must be dropped while the bridge or `theirs` is alive.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub unsafe fn from_cudarc(theirs: &Arc<CudaStream>) -> Result<Self> {
        let context = theirs.context();
        let ours = Device::get(context.ordinal())?.primary_context()?;
        check_same(&ours, context)?;
        // SAFETY: `owner` keeps the stream alive for this handle, and the caller does for its clones.
        let stream = unsafe { Stream::from_raw(&ours, theirs.cu_stream().cast()) }?;
        Ok(Self::join(stream, context, Some(theirs.clone())))
    }

    fn join(stream: Stream, context: &Arc<CudaContext>, owner: Option<Arc<CudaStream>>) -> Self {
        // SAFETY: the contexts are the same, and the drop keeps the stream for as long as the wrapper is in use. Our
        // memory reaches cudarc only through a loan, which orders it.
        let wrapper = unsafe { context.wrap_borrowed_stream(stream.as_raw().cast()) };
        Self {
            cuda_stream: ManuallyDrop::new(wrapper),
            stream,
            workspace: OnceLock::new(),
            owner,
        }
    }

    /// Returns the stream as `cuda-safe` has it.
    #[inline]
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Returns the stream as cudarc has it, for making a library's handle.
    #[inline]
    pub fn cuda_stream(&self) -> &Arc<CudaStream> {
        &self.cuda_stream
    }

    /// Returns the address and the size of 32 MiB for libraries to work in, which the first call allocates.
    ///
    /// From then on, every loan of this bridge counts as writing it. So a graph keeps it alive, and the graph's replays take
    /// turns with the other calls. While one thread has a guard, other threads cannot lend. Give it only to handles on
    /// this stream.
    ///
    /// # Errors
    /// [`Error::Capture`] if the first call is made during a capture.
    pub fn workspace(&self) -> Result<(*mut c_void, usize)> {
        let memory = match self.workspace.get() {
            Some(known) => known,
            None if self.stream.is_capturing()? => {
                return Err(Error::Capture(
                    "a workspace cannot be allocated during a capture; make the library's handle before it",
                ));
            }
            None => {
                let new = self.stream.zeroed(WORKSPACE_BYTES)?.into_shared();
                self.workspace.get_or_init(|| new)
            }
        };
        Ok((memory.as_raw() as _, WORKSPACE_BYTES))
    }

    #[inline]
    pub(crate) fn workspace_region(&self) -> Result<Option<ContextRegionMut<'_, u8>>> {
        (self.workspace.get().map(|all| all.region_mut(..))).transpose()
    }

    /// Creates a cuBLAS handle on this stream, with the [workspace](Self::workspace). Without one, cuBLAS may allocate
    /// during a capture, which the body of a loop forbids. The handle's `set_stream` takes it away again. Only the
    /// loans of this bridge order the workspace, so make all the handle's calls in those.
    ///
    /// Like `CudaBlas::new`, it makes the context current.
    ///
    /// # Errors
    /// Those of [`workspace`](Self::workspace), and [`Error::Other`] with cuBLAS's, or if cudarc cannot load it.
    #[cfg(feature = "cublas")]
    #[doc(alias = "cublasSetWorkspace")]
    pub fn new_cublas(&self) -> Result<cudarc::cublas::CudaBlas> {
        use cudarc::cublas::{CudaBlas, sys::cublasSetWorkspace_v2};

        let (workspace, bytes) = self.workspace()?;
        // cudarc's only way to say that the library is missing is a panic.
        let new = std::panic::AssertUnwindSafe(|| CudaBlas::new(self.cuda_stream().clone()));
        let missing = |_| {
            Error::other(
                "cudarc could not load cuBLAS; install it, or add its folder to the library path",
            )
        };
        let blas = std::panic::catch_unwind(new)
            .map_err(missing)?
            .map_err(Error::other)?;
        // SAFETY: the handle holds `cuda_stream`, so the drop keeps the workspace for it.
        let status = unsafe { cublasSetWorkspace_v2(*blas.handle(), workspace, bytes) };
        status.result().map(|()| blas).map_err(Error::other)
    }
}

fn check_same(ours: &Context, theirs: &CudaContext) -> Result<()> {
    match ours.as_raw().addr() == theirs.cu_ctx().addr() {
        true => Ok(()),
        false => Err(Error::InvalidArgument(
            "the two crates can share only a GPU's primary context, of one driver; \
             use Device::primary_context or CudaContext::new"
                .into(),
        )),
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        // The drop of a `CudaContext` replaces the current context too.
        let _current = self.stream.context().make_current();
        // SAFETY: the field is not used again.
        if Arc::into_inner(unsafe { ManuallyDrop::take(&mut self.cuda_stream) }).is_none() {
            log::warn!(
                "a Bridge was dropped before a handle on its stream, so stream {} and its workspace are leaked",
                self.stream.id()
            );
            let stream = (self.stream.clone(), self.owner.take());
            mem::forget((stream, self.workspace.take()));
        }
    }
}
