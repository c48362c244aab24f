//! Fixtures, and the part of another library.

use std::ptr::null_mut;
use std::thread;

use cuda_safe::{Context, Device, Error, Result};
use cuda_safe_tests::{TestResult, sim, skip};
use cuda_sys::CUcontext;

use crate::common::Gpu;
pub use crate::common::block_on;

/// Calls the driver as another library would, and panics unless that succeeds.
macro_rules! raw {
    ($function:ident($($argument:expr),*)) => {
        assert_eq!(cuda_sys::$function($($argument),*), Ok(cuda_sys::CUresult::CUDA_SUCCESS))
    };
}
pub(super) use raw;

/// The kernels of `tests/kernels/contexts.cu`.
pub const PTX: &str = include_str!("../../kernels/contexts.ptx");

/// A stream in `context`, and this suite's kernels.
pub fn site(context: Context) -> Result<Gpu> {
    Ok(Gpu {
        stream: context.new_stream()?,
        module: context.load_ptx(PTX)?,
        context,
    })
}

/// A site in the primary context as it is now, which nothing else holds on to.
pub fn primary_site(ordinal: usize) -> Result<Gpu> {
    site(Device::get(ordinal)?.primary_context()?)
}

/// Sites in the two contexts that the tests of a process share.
pub fn shared_sites() -> Result<[Gpu; 2]> {
    Ok([
        site(Gpu::primary()?.context)?,
        site(Gpu::second()?.context)?,
    ])
}

/// What the driver says is current on this thread.
pub fn current() -> CUcontext {
    let mut context = null_mut();
    // SAFETY: the pointer is valid for the call.
    unsafe { raw!(cuCtxGetCurrent(&mut context)) };
    context
}

/// A context that another library made, or its retain on a primary one.
pub struct Foreign {
    pub raw: CUcontext,
    retained: Option<Device>,
}

impl Foreign {
    pub fn create(device: Device) -> Self {
        let mut raw = null_mut();
        // SAFETY: the pointers are valid for the calls, and the pop undoes the creation's push.
        unsafe {
            raw!(cuCtxCreate_v2(&mut raw, 0, device.as_raw()));
            raw!(cuCtxPopCurrent_v2(&mut null_mut()));
        }
        Self {
            raw,
            retained: None,
        }
    }

    pub fn retain(device: Device) -> Self {
        let mut raw = null_mut();
        // SAFETY: the pointer is valid for the call.
        unsafe { raw!(cuDevicePrimaryCtxRetain(&mut raw, device.as_raw())) };
        Self {
            raw,
            retained: Some(device),
        }
    }

    /// Runs `scope` with this context current, and checks that it still is afterwards.
    pub fn within<R>(&self, scope: impl FnOnce() -> R) -> R {
        // SAFETY: `self` holds the context.
        unsafe { raw!(cuCtxPushCurrent_v2(self.raw)) };
        let result = scope();
        let mut popped = null_mut();
        // SAFETY: the pointer is valid for the call.
        unsafe { raw!(cuCtxPopCurrent_v2(&mut popped)) };
        assert_eq!(popped, self.raw);
        result
    }
}

impl Drop for Foreign {
    fn drop(&mut self) {
        // SAFETY: `self` has this hold, and gives it up once.
        unsafe {
            match self.retained {
                Some(device) => raw!(cuDevicePrimaryCtxRelease_v2(device.as_raw())),
                None => raw!(cuCtxDestroy_v2(self.raw)),
            }
        }
    }
}

pub fn can_reset() -> bool {
    cuda_sys::symbol::cuCtxGetId.is_available()
}

pub fn skip_without_reset() -> TestResult {
    if !can_reset() {
        skip!("a reset needs CUDA 12.0");
    }
    Ok(())
}

#[track_caller]
pub fn assert_stale<T>(what: &str, outcome: Result<T>) {
    let error = outcome.err();
    assert!(
        matches!(error, Some(Error::ContextDestroyed)),
        "{what}: {error:?}"
    );
}

/// Checks that the simulator has seen no misuse, and has no live object.
#[track_caller]
pub fn assert_nothing_is_left(what: &str) {
    let (faults, leaks) = (sim().take_faults(), sim().leaks());
    assert!(
        faults.is_empty() && leaks.is_empty(),
        "{what}: {faults:?}, {leaks:?}"
    );
}

/// Runs `work` on a new thread, on which it must leave no context current.
pub fn on_new_thread<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    let checked = || {
        let result = work();
        assert!(current().is_null());
        result
    };
    thread::scope(|scope| scope.spawn(checked).join()).expect("the thread does not panic")
}
