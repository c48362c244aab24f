//! Keeping our calls from ending another library's capture.
//!
//! While any thread captures in the driver's global mode, as PyTorch does, most calls of all other
//! threads fail and destroy that capture, unless their thread is in the relaxed mode.

use super::check;
use super::scope::report;
use crate::Result;
use cuda_sys::{CUresult, CUstreamCaptureMode};

const RELAXED: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;

/// How the names start of the calls that the mode does not matter to, and that are worth sparing the
/// 26 ns of switching it. Every other call is relaxed, so a new one is safe by default.
const INDIFFERENT: [&str; 13] = [
    "cuInit",
    "cuDeviceGet",
    "cuCtxGet",
    "cuCtxPush",
    "cuPointerGet",
    "cuLaunch",
    "cuMemcpy",
    "cuMemset",
    "cuEventRecord",
    "cuStreamWaitEvent",
    "cuStreamIsCapturing",
    "cuStreamGetCaptureInfo",
    "cuGraphLaunch",
];

pub(crate) const fn matters_to(function: &str) -> bool {
    let mut index = 0;
    while index < INDIFFERENT.len() {
        let (name, start) = (function.as_bytes(), INDIFFERENT[index].as_bytes());
        let mut same = 0;
        while same < name.len() && same < start.len() && name[same] == start[same] {
            same += 1;
        }
        if same == start.len() {
            return false;
        }
        index += 1;
    }
    true
}

/// Holds the mode that the thread gets back when this is dropped.
pub(crate) struct Relaxed(CUstreamCaptureMode);

/// Returns the mode that the thread had.
#[inline(always)]
fn exchange(mut mode: CUstreamCaptureMode) -> Option<CUstreamCaptureMode> {
    // SAFETY: the pointer is valid for the call, and the mode is one of the driver's.
    let outcome = unsafe { cuda_sys::cuThreadExchangeStreamCaptureMode(&mut mode) };
    matches!(outcome, Ok(CUresult::CUDA_SUCCESS)).then_some(mode)
}

/// A fatal error is not one here. The call itself then says what is wrong, or is a release that still works.
#[cold]
fn exchange_again(mut mode: CUstreamCaptureMode) -> Result<CUstreamCaptureMode> {
    // SAFETY: as in `exchange`.
    let outcome = unsafe { cuda_sys::cuThreadExchangeStreamCaptureMode(&mut mode) };
    match check("cuThreadExchangeStreamCaptureMode", outcome) {
        Err(error) if error.is_fatal() => Ok(RELAXED),
        other => other.map(|()| mode),
    }
}

impl Relaxed {
    #[inline(always)]
    pub(crate) fn enter_if(needed: bool) -> Result<Self> {
        if !needed {
            return Ok(Self(RELAXED));
        }
        match exchange(RELAXED) {
            Some(previous) => Ok(Self(previous)),
            None => exchange_again(RELAXED).map(Self),
        }
    }
}

impl Drop for Relaxed {
    #[inline(always)]
    fn drop(&mut self) {
        if self.0 != RELAXED && exchange(self.0).is_none() {
            restore_again(self.0);
        }
    }
}

#[cold]
fn restore_again(mode: CUstreamCaptureMode) {
    if let Err(error) = exchange_again(mode) {
        report!(Warn, "could not restore the thread's capture mode: {error}");
    }
}
