//! The one place where a `CUresult` becomes an [`Error`].

pub(crate) mod capture_mode;
mod log;
pub(crate) mod scope;

use crate::error::invalid;
use crate::sync::{forked, note_process};
use crate::{Error, Result};
use capture_mode::Relaxed;
use cuda_sys::{CUresult, Unavailable, Version};
use std::ffi::CStr;

/// Calls a driver function, unless this thread is in a closure that forbids it.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        match $crate::driver::permit(const { $crate::driver::capture_mode::matters_to(stringify!($function)) }) {
            Ok(_mode) => $crate::driver::check(stringify!($function), cuda_sys::$function($($argument),*)),
            Err(refused) => Err(refused),
        }
    };
}

/// Calls a driver function whose argument `out` is a pointer to its result, and returns the result.
macro_rules! fetch {
    (|$out:ident| $function:ident($($argument:expr),* $(,)?)) => {{
        let mut value = Default::default();
        let $out = &raw mut value;
        $crate::driver::call!($function($($argument),*)).map(|()| value)
    }};
}
pub(crate) use {call, fetch};

#[inline(always)]
pub(crate) fn permit(relaxed: bool) -> Result<Relaxed> {
    scope::check_may_call()?;
    Relaxed::enter_if(relaxed)
}

#[inline]
pub(crate) fn check(call: &'static str, outcome: Result<CUresult, Unavailable>) -> Result<()> {
    match outcome {
        Ok(CUresult::CUDA_SUCCESS) => Ok(()),
        failure => Err(classify(call, failure)),
    }
}

impl Error {
    /// Turns the result of a call through [`sys`](crate::sys) into one of ours. `call` is its name, for the message.
    ///
    /// ```
    /// # cuda_safe_sim::install();
    /// use cuda_safe::{Error, sys};
    ///
    /// let _current = cuda_safe::Device::get(0)?.primary_context()?.make_current()?;
    /// // SAFETY: a context is current.
    /// Error::check("cuCtxSynchronize", unsafe { sys::cuCtxSynchronize() })?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// What a call of ours would give for the same outcome, such as [`Unsupported`](Self::Unsupported) for a
    /// function that the driver lacks.
    // A conversion with `From` would stop the compiler from inferring this type at a `?` in callers' closures.
    pub fn check(call: &'static str, outcome: Result<CUresult, Unavailable>) -> Result<()> {
        check(call, outcome)
    }
}

/// The codes after which `cuda.h` says that the context cannot be used.
const FATAL: [CUresult; 15] = [
    CUresult::CUDA_ERROR_ECC_UNCORRECTABLE,
    CUresult::CUDA_ERROR_NVLINK_UNCORRECTABLE,
    CUresult::CUDA_ERROR_CONTAINED,
    CUresult::CUDA_ERROR_ILLEGAL_ADDRESS,
    CUresult::CUDA_ERROR_LAUNCH_TIMEOUT,
    CUresult::CUDA_ERROR_ASSERT,
    CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR,
    CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION,
    CUresult::CUDA_ERROR_MISALIGNED_ADDRESS,
    CUresult::CUDA_ERROR_INVALID_ADDRESS_SPACE,
    CUresult::CUDA_ERROR_INVALID_PC,
    CUresult::CUDA_ERROR_LAUNCH_FAILED,
    CUresult::CUDA_ERROR_TENSOR_MEMORY_LEAK,
    CUresult::CUDA_ERROR_MPS_CLIENT_TERMINATED,
    CUresult::CUDA_ERROR_EXTERNAL_DEVICE,
];

#[cold]
fn classify(call: &'static str, failure: Result<CUresult, Unavailable>) -> Error {
    let plain = |code| Error::Driver {
        call,
        code,
        log: log::explanation(call, code),
    };
    match failure {
        Err(missing) => Error::unavailable(missing),
        Ok(_) if forked() => Error::Forked,
        // The driver is deinitialized while the process exits, and takes every context with it.
        Ok(CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED | CUresult::CUDA_ERROR_DEINITIALIZED) => {
            Error::ContextDestroyed
        }
        Ok(CUresult::CUDA_ERROR_OUT_OF_MEMORY) => Error::out_of_memory(call),
        // From this call it means that the memory belongs to another device, such as a camera.
        Ok(code @ CUresult::CUDA_ERROR_EXTERNAL_DEVICE) if call == "cuMemHostRegister_v2" => {
            plain(code)
        }
        Ok(code @ CUresult::CUDA_ERROR_NOT_SUPPORTED) => {
            let gap = simulators_text(code, "not simulated: ");
            gap.map_or_else(|| plain(code), |gap| Error::NotSimulated(gap.into()))
        }
        Ok(code) if FATAL.contains(&code) => Error::Fault {
            call,
            code,
            cause: simulators_text(code, "simulated kernel "),
        },
        Ok(code) => plain(code),
    }
}

/// Returns what follows `start` in the text for a code. Only the simulator has more to say there.
fn simulators_text(code: CUresult, start: &str) -> Option<&'static str> {
    let mut text = std::ptr::null();
    // SAFETY: the call writes one pointer, and may be made at any time.
    let _ = unsafe { cuda_sys::cuGetErrorString(code, &raw mut text) };
    // SAFETY: unless it is null, it points to a C string that the driver never frees.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })?;
    text.to_str().ok()?.strip_prefix(start)
}

/// Loads and initializes the driver.
pub(crate) fn init() -> Result<()> {
    // SAFETY: `cuInit` may be called any number of times, and 0 is its only flag.
    unsafe { call!(cuInit(0)) }?;
    note_process();
    cuda_safe_trace::record::trace_program(forked)
        .map_err(|(what, cause)| Error::Io { what, cause })
}

/// Returns the CUDA release that the driver implements, such as 13.2.
///
/// # Errors
/// [`Error::NoDriver`] if there is none.
#[doc(alias = "cuDriverGetVersion")]
pub fn driver_version() -> Result<Version> {
    cuda_sys::load()
        .map(cuda_sys::Driver::version)
        .map_err(Error::NoDriver)
}

/// Describes something that this driver is too old for.
pub(crate) fn too_old(what: &'static str, needs: Version, remedy: &'static str) -> Error {
    match driver_version() {
        Ok(found) => Error::Unsupported {
            what,
            needs,
            found,
            remedy,
        },
        Err(error) => error,
    }
}

/// Turns the outcome of a query into "has it finished?".
pub(crate) fn ready(outcome: Result<()>) -> Result<bool> {
    match outcome {
        Err(error) if error.is(CUresult::CUDA_ERROR_NOT_READY) => Ok(false),
        other => other.map(|()| true),
    }
}

/// Runs a repeatable clean-up step, and once more if it fails: a drop has no caller to try again.
#[inline(always)]
pub(crate) fn retry_once<T>(mut step: impl FnMut() -> Result<T>) -> Result<T> {
    #[cold]
    fn again<T>(error: Error, step: &mut dyn FnMut() -> Result<T>) -> Result<T> {
        if error.is_fatal() { Err(error) } else { step() }
    }
    step().or_else(|error| again(error, &mut step))
}

/// A driver handle that may be kept in a type which crosses threads.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Handle<T>(pub(crate) *mut T);

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

// SAFETY: the pointer is never dereferenced here, and the driver takes handles on any thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as for `Send`. Graphs, whose handles are not thread-safe, are only used under a lock.
unsafe impl<T> Sync for Handle<T> {}

/// Returns whether a pointer can have this value. The first page and the upper half are never a program's.
#[inline]
pub(crate) fn is_address(address: u64) -> bool {
    (4096..=i64::MAX as u64).contains(&address)
}

/// Refuses a number that the driver would follow as a pointer, and that cannot be one, such as Python's -1.
pub(crate) fn check_handle<T>(what: &str, raw: *mut T) -> Result<()> {
    match raw.addr() {
        0 => Err(invalid!("the {what} handle is null")),
        address if is_address(address as u64) && address.is_multiple_of(4) => Ok(()),
        number => Err(invalid!(
            "{} is no {what} handle, since it cannot be a pointer",
            number as isize
        )),
    }
}

/// Reads the text that the driver wrote into a buffer.
pub(crate) fn text(buffer: &[u8]) -> String {
    let written = buffer.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(written).trim_end().to_owned()
}
