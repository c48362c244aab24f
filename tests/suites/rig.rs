//! What the tests of ordering, of graphs and of the bridge share.

// Each of these suites can be built alone, and none uses all of this.
#![allow(dead_code, unused_imports)]

use crate::common::Gpu;
pub use crate::common::{eventually, host_read, host_write};
use cuda_safe::{Context, Function, KernelArg, LaunchConfig, Result, Stream};
use cuda_safe_tests::sim;
use cuda_sys::{CUresult, CUstream, CUstream_flags};
use std::time::Duration;

/// Long enough for a real GPU to run unordered work first.
pub const SLOW: Duration = Duration::from_millis(5);

/// The elements of a flat buffer.
pub const LEN: usize = 64;

/// A context with kernels that wait before they touch memory.
pub struct Rig {
    pub gpu: Gpu,
    fill: Function,
    copy: Function,
    affine: Function,
}

impl Rig {
    pub fn new(gpu: Gpu) -> Result<Self> {
        Ok(Self {
            fill: gpu.kernel("fill_u32")?,
            copy: gpu.kernel("copy_u32")?,
            affine: gpu.kernel("affine")?,
            gpu,
        })
    }

    pub fn primary() -> Result<Self> {
        Self::new(Gpu::primary()?)
    }

    pub fn second() -> Result<Self> {
        Self::new(Gpu::second()?)
    }

    pub fn context(&self) -> &Context {
        &self.gpu.context
    }

    pub fn streams<const N: usize>(&self) -> Result<[Stream; N]> {
        let streams: Result<Vec<_>> = (0..N).map(|_| self.context().new_stream()).collect();
        Ok(streams?.try_into().expect("there are N"))
    }

    /// Fills `dst`, a mutable buffer or region of [`LEN`] elements, after [`SLOW`].
    pub fn slow_fill(&self, stream: &Stream, dst: impl KernelArg, value: u32) -> Result<()> {
        let args = (dst, value, LEN as u64, nanos(SLOW));
        // SAFETY: the callers pass `LEN` elements.
        unsafe { stream.launch(&self.fill, LaunchConfig::new(1, 32), args) }
    }

    /// Copies between buffers or regions of [`LEN`] elements, after [`SLOW`].
    pub fn slow_copy(
        &self,
        stream: &Stream,
        dst: impl KernelArg,
        src: impl KernelArg,
    ) -> Result<()> {
        let args = (dst, src, LEN as u64, nanos(SLOW));
        // SAFETY: the callers pass `LEN` elements on each side.
        unsafe { stream.launch(&self.copy, LaunchConfig::new(1, 32), args) }
    }

    /// Sets `dst = a * dst + src + b` on two 3D views of one shape, after `delay`.
    pub fn affine(
        &self,
        stream: &Stream,
        (dst, src): (impl KernelArg, impl KernelArg),
        [a, b]: [u32; 2],
        delay: Duration,
    ) -> Result<()> {
        let args = (dst, src, a, b, nanos(delay));
        // SAFETY: the callers pass views of one shape, and the kernel stays within them.
        unsafe { stream.launch(&self.affine, LaunchConfig::new(1, 32), args) }
    }
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}

/// Another library's stream, which it destroys when dropped.
pub struct Lender(Context, CUstream);

impl Lender {
    /// Returns the stream, borrowed, and its owner, which must be dropped later.
    pub fn lend(context: &Context) -> Result<(Stream, Self)> {
        let _current = context.make_current()?;
        let mut raw = std::ptr::null_mut();
        // SAFETY: a context is current.
        succeeds(unsafe {
            cuda_sys::cuStreamCreate(&mut raw, CUstream_flags::CU_STREAM_NON_BLOCKING.0)
        });
        // SAFETY: the callers drop the stream before its lender.
        Ok((
            unsafe { Stream::from_raw(context, raw) }?,
            Self(context.clone(), raw),
        ))
    }
}

impl Drop for Lender {
    fn drop(&mut self) {
        if let Ok(_current) = self.0.make_current() {
            // SAFETY: the stream is ours, and no longer borrowed.
            succeeds(unsafe { cuda_sys::cuStreamDestroy_v2(self.1) });
        }
    }
}

#[track_caller]
pub fn succeeds(status: Result<CUresult, cuda_sys::Unavailable>) {
    assert_eq!(status.ok(), Some(CUresult::CUDA_SUCCESS));
}

/// What some work cost on the simulator.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub records: u64,
    pub waits: u64,
    /// Calls that would make the host wait for the GPU.
    pub blocks: u64,
}

pub fn cost(work: impl FnOnce() -> Result<()>) -> Result<Cost> {
    sim().reset_calls();
    work()?;
    Ok(Cost {
        records: sim().count("cuEventRecord"),
        waits: sim().count("cuStreamWaitEvent"),
        blocks: sim().blocking_calls(),
    })
}

/// Returns whether the last operation of `later` cannot start before that of `earlier` ends.
pub fn follows(later: &Stream, earlier: &Stream) -> bool {
    let [later, earlier] = [later, earlier].map(|stream| sim().mark(stream.as_raw()));
    earlier.happens_before(&later)
}
