//! The driver with nothing in between.

use std::ffi::c_void;
use std::ptr;

use anyhow::Result;
use cuda_safe::sys::{
    CUevent, CUevent_flags, CUgraph, CUgraphExec, CUgraphExecUpdateResult, CUmemcpyAttributes,
    CUmemcpySrcAccessOrder, CUresult, CUstreamCaptureMode, Unavailable, symbol,
};
use cuda_safe::{Context, Function, LaunchConfig, Stream};

/// Makes one driver call, and returns its failure as an error.
macro_rules! cu {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::raw::check(stringify!($function), cuda_safe::sys::$function($($argument),*))
    };
}
pub(crate) use cu;

/// The second half of [`cu`].
#[inline]
pub fn check(function: &str, result: Result<CUresult, Unavailable>) -> Result<()> {
    match result? {
        CUresult::CUDA_SUCCESS => Ok(()),
        code => anyhow::bail!("{function} returned {code}"),
    }
}

/// Replaces this thread's current context.
pub fn set_current(context: Option<&Context>) -> Result<()> {
    // SAFETY: the context is alive, and nothing here destroys one while it is current.
    unsafe {
        cu!(cuCtxSetCurrent(
            context.map_or(ptr::null_mut(), Context::as_raw)
        ))
    }
}

/// Waits for a stream.
pub fn synchronize(stream: &Stream) -> Result<()> {
    // SAFETY: the stream is alive.
    unsafe { cu!(cuStreamSynchronize(stream.as_raw())) }
}

/// Returns `value` as an element of a kernel's parameter list.
pub fn parameter<T>(value: &T) -> *mut c_void {
    ptr::from_ref(value).cast_mut().cast()
}

/// Launches a kernel of the current context.
///
/// # Safety
/// The parameters must be the kernel's, and the caller must order its accesses.
#[inline]
pub unsafe fn launch(
    stream: &Stream,
    kernel: &Function,
    config: LaunchConfig,
    mut parameters: impl AsMut<[*mut c_void]>,
) -> Result<()> {
    let ([gx, gy, gz], [bx, by, bz]) = (config.grid(), config.block());
    let (kernel, stream, list) = (
        kernel.as_raw(),
        stream.as_raw(),
        parameters.as_mut().as_mut_ptr(),
    );
    // SAFETY: both handles are alive, and the caller vouches for the parameters.
    unsafe {
        cu!(cuLaunchKernel(
            kernel,
            gx,
            gy,
            gz,
            bx,
            by,
            bz,
            0,
            stream,
            list,
            ptr::null_mut()
        ))
    }
}

/// Queues copies of `bytes` each with the driver's batch call, and its `flags`.
///
/// # Safety
/// The lists must have one length, and name copies that do not depend on each other. The caller must
/// order them.
pub unsafe fn copy_batch(
    stream: &Stream,
    mut dsts: Vec<u64>,
    mut srcs: Vec<u64>,
    bytes: usize,
    flags: u32,
) -> Result<()> {
    let mut sizes = vec![bytes; dsts.len()];
    let attributes = &mut CUmemcpyAttributes {
        srcAccessOrder: CUmemcpySrcAccessOrder::CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
        flags,
        ..Default::default()
    };
    let (count, on) = (sizes.len(), stream.as_raw());
    let (dsts, srcs, sizes) = (dsts.as_mut_ptr(), srcs.as_mut_ptr(), sizes.as_mut_ptr());
    // SAFETY: each list has `count` entries, which the caller vouches for.
    unsafe {
        if symbol::cuMemcpyBatchAsync_v2.is_available() {
            cu!(cuMemcpyBatchAsync_v2(
                dsts, srcs, sizes, count, attributes, &mut 0, 1, on
            ))
        } else {
            cu!(cuMemcpyBatchAsync(
                dsts, srcs, sizes, count, attributes, &mut 0, 1, &mut 0, on
            ))
        }
    }
}

/// An event that is made once and recorded many times.
pub struct Event {
    /// The driver's handle.
    raw: CUevent,
    /// Keeps the handle valid.
    _context: Context,
}

impl Event {
    /// Returns an event for ordering.
    pub fn new(context: &Context) -> Result<Self> {
        Self::with_flags(context, CUevent_flags::CU_EVENT_DISABLE_TIMING)
    }

    /// Returns an event that takes the time.
    pub fn timing(context: &Context) -> Result<Self> {
        Self::with_flags(context, CUevent_flags::CU_EVENT_DEFAULT)
    }

    /// Creates the event.
    pub fn with_flags(context: &Context, flags: CUevent_flags) -> Result<Self> {
        let _current = context.make_current()?;
        let mut raw = ptr::null_mut();
        // SAFETY: the context is current, and `raw` is valid for the call.
        unsafe { cu!(cuEventCreate(&mut raw, flags.0)) }?;
        Ok(Self {
            raw,
            _context: context.clone(),
        })
    }

    /// Records the event on a stream of its context.
    pub fn record(&self, stream: &Stream) -> Result<()> {
        // SAFETY: both handles are alive.
        unsafe { cu!(cuEventRecord(self.raw, stream.as_raw())) }
    }

    /// Makes `stream` wait for the latest record, if there is one.
    pub fn hold(&self, stream: &Stream) -> Result<()> {
        // SAFETY: both handles are alive.
        unsafe { cu!(cuStreamWaitEvent(stream.as_raw(), self.raw, 0)) }
    }

    /// Waits for the latest record.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is alive.
        unsafe { cu!(cuEventSynchronize(self.raw)) }
    }

    /// Waits for the event, and returns the nanoseconds from `start` to it.
    pub fn since(&self, start: &Self) -> Result<f64> {
        let mut milliseconds = 0.0;
        // SAFETY: both events are alive, and the pointer is valid for the call.
        unsafe {
            cu!(cuEventSynchronize(self.raw))?;
            cu!(cuEventElapsedTime(&mut milliseconds, start.raw, self.raw))?;
        }
        Ok(f64::from(milliseconds) * 1e6)
    }
}

// SAFETY: the driver takes an event on any thread.
unsafe impl Send for Event {}
// SAFETY: as for `Send`.
unsafe impl Sync for Event {}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and its context is alive.
        if let Err(error) = unsafe { cu!(cuEventDestroy_v2(self.raw)) } {
            eprintln!("{error}");
        }
    }
}

/// A stream of another library's.
pub struct ForeignStream(pub cuda_safe::sys::CUstream);

impl ForeignStream {
    /// Creates it in the current context, which must outlive it.
    pub fn new() -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the pointer is valid for the call.
        unsafe {
            cu!(cuStreamCreate(
                &mut raw,
                cuda_safe::sys::CUstream_flags::CU_STREAM_NON_BLOCKING.0
            ))
        }?;
        Ok(Self(raw))
    }
}

impl Drop for ForeignStream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours.
        if let Err(error) = unsafe { cu!(cuStreamDestroy_v2(self.0)) } {
            eprintln!("{error}");
        }
    }
}

/// Returns the graph of the driver calls that `work` makes on the stream.
pub fn capture(stream: &Stream, work: impl FnOnce() -> Result<()>) -> Result<CUgraph> {
    let (on, mut graph) = (stream.as_raw(), ptr::null_mut());
    let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: the stream is alive, and the pointer is valid for the call.
    unsafe {
        cu!(cuStreamBeginCapture_v2(on, mode))?;
        work().and(cu!(cuStreamEndCapture(on, &mut graph)))?;
    }
    Ok(graph)
}

/// An executable graph that the driver alone has made.
pub struct RawGraph(CUgraphExec);

impl RawGraph {
    /// Instantiates `graph`, and destroys it.
    ///
    /// # Safety
    /// It must be the caller's, and its memory must outlive the result.
    pub unsafe fn new(graph: CUgraph) -> Result<Self> {
        let mut exec = ptr::null_mut();
        // SAFETY: the caller vouches for the graph.
        unsafe {
            cu!(cuGraphInstantiateWithFlags(&mut exec, graph, 0)).and(cu!(cuGraphDestroy(graph)))
        }?;
        Ok(Self(exec))
    }

    /// Captures the driver calls of `work`, and instantiates them.
    ///
    /// # Safety
    /// Their memory must outlive the result.
    pub unsafe fn capture(stream: &Stream, work: impl FnOnce() -> Result<()>) -> Result<Self> {
        // SAFETY: the graph is new, and the caller vouches for its memory.
        unsafe { Self::new(capture(stream, work)?) }
    }

    /// Takes the parameters of `graph`, and destroys it.
    ///
    /// # Safety
    /// As for `new`.
    pub unsafe fn update(&self, graph: CUgraph) -> Result<()> {
        let (mut node, mut why) = (ptr::null_mut(), CUgraphExecUpdateResult(0));
        // SAFETY: the caller vouches for the graph.
        unsafe {
            cu!(cuGraphExecUpdate(self.0, graph, &mut node, &mut why))
                .and(cu!(cuGraphDestroy(graph)))
        }
    }

    /// Queues a replay.
    pub fn launch(&self, stream: &Stream) -> Result<()> {
        // SAFETY: its memory is alive, and only this stream uses that.
        unsafe { cu!(cuGraphLaunch(self.0, stream.as_raw())) }
    }

    /// Replays it to its end.
    pub fn run(&self, stream: &Stream) -> Result<()> {
        self.launch(stream)?;
        synchronize(stream)
    }
}

impl Drop for RawGraph {
    fn drop(&mut self) {
        // SAFETY: it is ours.
        if let Err(error) = unsafe { cu!(cuGraphExecDestroy(self.0)) } {
            eprintln!("{error}");
        }
    }
}
