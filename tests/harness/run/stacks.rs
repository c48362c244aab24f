//! Says where a worker has crashed or hangs. A rare failure inside the driver may not come back for a debugger.

use std::ptr::null_mut;
use std::time::Duration;

use libc::{SIGBUS, SIGQUIT, SIGSEGV, c_int};

/// Makes a thread print its stack when it is asked to, and before a bad access ends the process.
pub(super) fn install() {
    // SAFETY: there is room for the one frame, and all zeros are a valid action with an empty mask.
    let mut action: libc::sigaction = unsafe {
        // The first call loads a library, which a handler must not do.
        libc::backtrace(&mut null_mut(), 1);
        std::mem::zeroed()
    };
    action.sa_sigaction = print_stack as extern "C" fn(c_int) as usize;
    let once = libc::SA_ONSTACK | libc::SA_RESETHAND;
    for (signal, flags) in [(SIGSEGV, once), (SIGBUS, once), (SIGQUIT, libc::SA_RESTART)] {
        action.sa_flags = flags;
        // SAFETY: the handler does not allocate.
        unsafe { libc::sigaction(signal, &action, null_mut()) };
    }
}

/// Asks each thread of a worker for its stack, one at a time so that their lines do not mix.
pub(super) fn ask(worker: &std::process::Child) {
    let threads = std::fs::read_dir(format!("/proc/{}/task", worker.id()));
    let number = |entry: std::fs::DirEntry| entry.file_name().to_str()?.parse::<u32>().ok();
    for thread in threads.into_iter().flatten().flatten().filter_map(number) {
        // SAFETY: the call takes only numbers, and signals no thread outside that process.
        unsafe { libc::syscall(libc::SYS_tgkill, worker.id(), thread, SIGQUIT) };
        std::thread::sleep(Duration::from_millis(50));
    }
}

extern "C" fn print_stack(signal: c_int) {
    let heading = match signal {
        SIGQUIT => "the stack of one thread:\n",
        _ => "the stack of the thread that crashed:\n",
    };
    let mut frames = [null_mut(); 64];
    // SAFETY: each pointer comes with its length.
    unsafe {
        libc::write(libc::STDERR_FILENO, heading.as_ptr().cast(), heading.len());
        let count = libc::backtrace(frames.as_mut_ptr(), frames.len() as c_int);
        libc::backtrace_symbols_fd(frames.as_ptr(), count, libc::STDERR_FILENO);
        if signal != SIGQUIT {
            libc::raise(signal);
        }
    }
}
