//! The driver's own explanation of a failure, from CUDA 12.9 on.

use cuda_sys::CUresult;

unsafe extern "system" {
    /// The number by which the driver's log names a thread.
    #[cfg_attr(unix, link_name = "pthread_self")]
    #[cfg_attr(windows, link_name = "GetCurrentThreadId")]
    safe fn thread_number() -> std::ffi::c_ulong;
}

/// Returns what the driver has logged for the call that has just failed on this thread.
pub(super) fn explanation(call: &str, code: CUresult) -> Option<String> {
    // It is no failure, but the answer to a query that is made all the time.
    if code == CUresult::CUDA_ERROR_NOT_READY {
        return None;
    }
    // The driver writes past the end of a buffer that is too small for its whole log, which has at most 25,600 bytes.
    let mut buffer = vec![0u8; 32 << 10];
    let (all, mut len) = (std::ptr::null_mut(), buffer.len());
    // SAFETY: the buffer has `len` bytes, which is enough. Without an iterator the call takes nothing away from other readers.
    let _ = unsafe { cuda_sys::cuLogsDumpToMemory(all, buffer.as_mut_ptr().cast(), &mut len, 0) };
    cuda_safe_trace::record::driver_explanation(
        &super::text(&buffer),
        thread_number() as usize,
        call,
        code.0,
    )
}
