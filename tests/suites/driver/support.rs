//! Short ways to make the objects that the tests need.

use std::ffi::{CStr, CString, c_void};
use std::ptr::{self, null_mut};
use std::slice;

use cuda_safe_tests::{TestResult, is_simulated, sim, skip};
use cuda_sys::*;

pub const PTX: &str = include_str!("../../kernels/common.ptx");

/// A context, current from its creation. What a test makes in it, but for pool memory, goes away with it.
pub struct Gpu {
    pub context: CUcontext,
    pub module: CUmodule,
}

impl Gpu {
    pub fn new() -> TestResult<Self> {
        Self::on(0)
    }

    pub fn on(device: CUdevice) -> TestResult<Self> {
        call!(cuInit(0));
        let context = get!(cuCtxCreate_v2(0, device));
        let module = load_module()?;
        Ok(Gpu { context, module })
    }

    pub fn enter(&self) -> TestResult {
        call!(cuCtxSetCurrent(self.context));
        Ok(())
    }

    pub fn function(&self, name: &CStr) -> TestResult<CUfunction> {
        Ok(get!(cuModuleGetFunction(self.module, name.as_ptr())))
    }

    /// Launches one warp. A narrower parameter takes the low bytes of its argument.
    pub fn launch(&self, name: &CStr, stream: CUstream, arguments: &[u64]) -> TestResult {
        let (function, mut pointers) = (self.function(name)?, pointers(arguments));
        call!(cuLaunchKernel(
            function,
            1,
            1,
            1,
            32,
            1,
            1,
            0,
            stream,
            pointers.as_mut_ptr(),
            null_mut()
        ));
        Ok(())
    }

    /// Starts a kernel that outlasts the next few calls, and returns an event for its end.
    pub fn occupy(&self, stream: CUstream) -> TestResult<CUevent> {
        let nanoseconds = if is_simulated() { 0 } else { 1_000_000_000 };
        self.launch(c"spin", stream, &[nanoseconds])?;
        record(stream)
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // SAFETY: `self` owns the context. If this fails, the simulator reports the leak.
        let _ = unsafe { cuCtxDestroy_v2(self.context) };
    }
}

pub fn load_module() -> TestResult<CUmodule> {
    load(PTX)
}

fn load(ptx: &str) -> TestResult<CUmodule> {
    let text = CString::new(ptx)?;
    Ok(get!(cuModuleLoadData(text.as_ptr().cast())))
}

/// Loads a kernel into the current context.
pub fn kernel(ptx: &str, name: &CStr) -> TestResult<CUfunction> {
    let module = load(ptx)?;
    Ok(get!(cuModuleGetFunction(module, name.as_ptr())))
}

/// Launches one thread, with the attributes whose value is a number.
pub fn launch_with(
    function: CUfunction,
    stream: CUstream,
    attributes: &[(CUlaunchAttributeID, i32)],
    arguments: &[u64],
) -> TestResult {
    let mut attributes = Vec::from_iter(attributes.iter().map(|&(id, number)| {
        let mut attribute = CUlaunchAttribute {
            id,
            ..Default::default()
        };
        // All such members share their place.
        attribute.value.priority = number;
        attribute
    }));
    let config = CUlaunchConfig {
        gridDimX: 1,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: 1,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: 0,
        hStream: stream,
        attrs: attributes.as_mut_ptr(),
        numAttrs: attributes.len() as u32,
    };
    call!(cuLaunchKernelEx(
        &config,
        function,
        pointers(arguments).as_mut_ptr(),
        null_mut()
    ));
    Ok(())
}

pub fn pointers(arguments: &[u64]) -> Vec<*mut c_void> {
    let each = arguments.iter();
    each.map(|argument| ptr::from_ref(argument).cast_mut().cast())
        .collect()
}

pub fn need(symbol: &Symbol) -> TestResult {
    if !symbol.is_available() {
        skip!("{} needs CUDA {}", symbol.name(), symbol.since());
    }
    Ok(())
}

/// A non-blocking stream of the current context.
pub fn stream() -> TestResult<CUstream> {
    Ok(get!(cuStreamCreate(1)))
}

pub fn record(stream: CUstream) -> TestResult<CUevent> {
    let event = get!(cuEventCreate(0));
    call!(cuEventRecord(event, stream));
    Ok(event)
}

/// Makes `then` wait for the work so far on `first`, which is of the current context.
pub fn order(first: CUstream, then: CUstream) -> TestResult {
    let event = record(first)?;
    call!(cuStreamWaitEvent(then, event, 0));
    Ok(())
}

pub fn alloc(words: usize) -> TestResult<CUdeviceptr> {
    Ok(get!(cuMemAlloc_v2(4 * words)))
}

/// Pool memory that is ready on every stream.
pub fn pooled(words: usize) -> TestResult<CUdeviceptr> {
    let address = get!(cuMemAllocAsync(4 * words, null_mut()));
    call!(cuCtxSynchronize());
    Ok(address)
}

/// Writes words, and waits until they have arrived.
pub fn write(address: CUdeviceptr, words: &[u32]) -> TestResult<CUdeviceptr> {
    call!(cuMemcpyHtoD_v2(
        address,
        words.as_ptr().cast(),
        size_of_val(words)
    ));
    call!(cuStreamSynchronize(null_mut()));
    Ok(address)
}

pub fn upload(words: &[u32]) -> TestResult<CUdeviceptr> {
    write(alloc(words.len())?, words)
}

/// Reads words after the work on `stream`.
pub fn read(address: CUdeviceptr, count: usize, stream: CUstream) -> TestResult<Vec<u32>> {
    let mut words = vec![0; count];
    call!(cuMemcpyDtoHAsync_v2(
        words.as_mut_ptr().cast(),
        address,
        4 * count,
        stream
    ));
    call!(cuStreamSynchronize(stream));
    Ok(words)
}

pub fn fill(address: CUdeviceptr, value: u32, count: usize, stream: CUstream) -> TestResult {
    call!(cuMemsetD32Async(address, value, count, stream));
    Ok(())
}

pub fn copy(to: CUdeviceptr, from: CUdeviceptr, count: usize, stream: CUstream) -> TestResult {
    call!(cuMemcpyAsync(to, from, 4 * count, stream));
    Ok(())
}

/// Pinned words, which live as long as the current context.
pub fn pinned<'a>(words: &[u32]) -> TestResult<&'a mut [u32]> {
    let start: *mut c_void = get!(cuMemAllocHost_v2(size_of_val(words)));
    // SAFETY: the driver has just allocated this many bytes, and the copy initializes them.
    unsafe {
        start.cast::<u32>().copy_from(words.as_ptr(), words.len());
        Ok(slice::from_raw_parts_mut(start.cast(), words.len()))
    }
}

pub fn address_of(words: &[u32]) -> CUdeviceptr {
    words.as_ptr() as CUdeviceptr
}

/// One side of a 3D copy: its address, the bytes in a row, and the rows in a slice.
pub type Pitched = (CUdeviceptr, usize, usize);

/// Fills the fields that `CUDA_MEMCPY3D` and `CUDA_MEMCPY3D_PEER` share.
macro_rules! describe {
    ($descriptor:ident, $to:expr, $from:expr, $extent:expr) => {
        $descriptor {
            dstMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
            dstDevice: $to.0,
            dstPitch: $to.1,
            dstHeight: $to.2,
            srcMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
            srcDevice: $from.0,
            srcPitch: $from.1,
            srcHeight: $from.2,
            WidthInBytes: $extent[0],
            Height: $extent[1],
            Depth: $extent[2],
            ..Default::default()
        }
    };
}

pub fn boxed(to: Pitched, from: Pitched, extent: [usize; 3]) -> CUDA_MEMCPY3D {
    describe!(CUDA_MEMCPY3D, to, from, extent)
}

/// A `Peer` copy of rows of one word between dense buffers.
pub fn peer_rows(
    to: (CUdeviceptr, &Gpu),
    from: (CUdeviceptr, &Gpu),
    rows: usize,
) -> CUDA_MEMCPY3D_PEER {
    CUDA_MEMCPY3D_PEER {
        dstContext: to.1.context,
        srcContext: from.1.context,
        ..describe!(
            CUDA_MEMCPY3D_PEER,
            (to.0, 4, rows),
            (from.0, 4, rows),
            [4, rows, 1]
        )
    }
}

/// A member of a 3D batch that copies one row.
pub fn row(
    to: CUdeviceptr,
    from: CUdeviceptr,
    words: usize,
    order: CUmemcpySrcAccessOrder,
) -> CUDA_MEMCPY3D_BATCH_OP {
    let mut copy = CUDA_MEMCPY3D_BATCH_OP::default();
    for (operand, address) in [(&mut copy.dst, to), (&mut copy.src, from)] {
        operand.type_ = CUmemcpy3DOperandType::CU_MEMCPY_OPERAND_TYPE_POINTER;
        operand.op.ptr.ptr = address;
    }
    (copy.extent.width, copy.extent.height, copy.extent.depth) = (4 * words, 1, 1);
    copy.srcAccessOrder = order;
    copy
}

/// Runs a 3D batch through the newest call that the driver has.
pub fn batch(copies: &mut [CUDA_MEMCPY3D_BATCH_OP], stream: CUstream) -> TestResult<CUresult> {
    need(&symbol::cuMemcpy3DBatchAsync)?;
    let (count, copies) = (copies.len(), copies.as_mut_ptr());
    Ok(match symbol::cuMemcpy3DBatchAsync_v2.is_available() {
        true => status!(cuMemcpy3DBatchAsync_v2(count, copies, 0, stream)),
        false => status!(cuMemcpy3DBatchAsync(count, copies, &mut 0, 0, stream)),
    })
}

pub const IN_STREAM_ORDER: CUmemcpySrcAccessOrder =
    CUmemcpySrcAccessOrder::CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
pub const GLOBAL: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
/// The mode for tests that share a process with others.
pub const LOCAL: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;

pub fn end_capture(stream: CUstream) -> TestResult<CUgraph> {
    let mut graph = null_mut();
    call!(cuStreamEndCapture(stream, &mut graph));
    Ok(graph)
}

pub fn capture(stream: CUstream, work: impl FnOnce() -> TestResult) -> TestResult<CUgraph> {
    call!(cuStreamBeginCapture_v2(stream, LOCAL));
    work()?;
    end_capture(stream)
}

/// Returns the graph that a stream captures into, and the nodes that its next one will depend on.
pub fn capture_info(stream: CUstream) -> TestResult<(CUgraph, Vec<CUgraphNode>)> {
    let (mut graph, mut first, mut count) = (null_mut(), ptr::null(), 0);
    call!(cuStreamGetCaptureInfo_v2(
        stream,
        &mut Default::default(),
        null_mut(),
        &mut graph,
        &mut first,
        &mut count
    ));
    // SAFETY: the driver's list has that many nodes, and lasts until the next call on the stream.
    Ok((
        graph,
        (0..count)
            .map(|index| unsafe { *first.add(index) })
            .collect(),
    ))
}

pub fn dependencies(stream: CUstream) -> TestResult<Vec<CUgraphNode>> {
    Ok(capture_info(stream)?.1)
}

pub fn set_dependencies(stream: CUstream, nodes: &[CUgraphNode]) -> TestResult {
    let set = CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES.0;
    call!(cuStreamUpdateCaptureDependencies(
        stream,
        nodes.to_vec().as_mut_ptr(),
        nodes.len(),
        set
    ));
    Ok(())
}

/// Captures one node that depends on `after` alone, and returns it.
pub fn node_after(
    stream: CUstream,
    after: &[CUgraphNode],
    work: impl FnOnce() -> TestResult,
) -> TestResult<CUgraphNode> {
    set_dependencies(stream, after)?;
    work()?;
    Ok(dependencies(stream)?[0])
}

/// Updates an executable graph, and returns the driver's reason if it refuses.
pub fn update(
    executable: CUgraphExec,
    graph: CUgraph,
) -> TestResult<Option<CUgraphExecUpdateResult>> {
    let mut why = CUgraphExecUpdateResult::CU_GRAPH_EXEC_UPDATE_ERROR;
    let status = status!(cuGraphExecUpdate(
        executable,
        graph,
        &mut null_mut(),
        &mut why
    ));
    call!(cuGraphDestroy(graph));
    if status == CUresult::CUDA_SUCCESS {
        return Ok(None);
    }
    assert_eq!(
        status,
        CUresult::CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE,
        "{why:?}"
    );
    Ok(Some(why))
}

/// Ends a capture, and launches what it holds once.
pub fn replay_once(stream: CUstream) -> TestResult {
    let graph = end_capture(stream)?;
    let executable = get!(cuGraphInstantiateWithFlags(graph, 0));
    call!(cuGraphDestroy(graph));
    call!(cuGraphLaunch(executable, stream));
    call!(cuGraphExecDestroy(executable));
    Ok(())
}

/// Asserts that the simulator has seen one fault, which mentions `text`, and forgets it.
#[track_caller]
pub fn expect_fault(text: &str) {
    let faults = sim().take_faults();
    assert!(
        matches!(&faults[..], [only] if only.contains(text)),
        "expected `{text}` in {faults:#?}"
    );
}

#[track_caller]
pub fn expect_no_fault() {
    assert_eq!(sim().faults(), [""; 0]);
}
