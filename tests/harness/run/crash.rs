//! Says where a worker has crashed. A rare crash inside the driver may not come back for a debugger.

use std::ptr::null_mut;

use libc::c_int;

/// Makes a bad access print its thread's stack before it ends the process.
pub(super) fn trace_crashes() {
    // SAFETY: there is room for the one frame, and all zeros are a valid action with an empty mask.
    let mut action: libc::sigaction = unsafe {
        // The first call loads a library, which a handler must not do.
        libc::backtrace(&mut null_mut(), 1);
        std::mem::zeroed()
    };
    action.sa_sigaction = print_stack as extern "C" fn(c_int) as usize;
    action.sa_flags = libc::SA_ONSTACK | libc::SA_RESETHAND;
    for signal in [libc::SIGSEGV, libc::SIGBUS] {
        // SAFETY: the handler does not allocate, and ends the process.
        unsafe { libc::sigaction(signal, &action, null_mut()) };
    }
}

extern "C" fn print_stack(signal: c_int) {
    const HEADING: &str = "the stack of the thread that crashed:\n";
    let mut frames = [null_mut(); 64];
    // SAFETY: each pointer comes with its length.
    unsafe {
        libc::write(libc::STDERR_FILENO, HEADING.as_ptr().cast(), HEADING.len());
        let count = libc::backtrace(frames.as_mut_ptr(), frames.len() as c_int);
        libc::backtrace_symbols_fd(frames.as_ptr(), count, libc::STDERR_FILENO);
        libc::raise(signal);
    }
}
