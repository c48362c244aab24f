//! The simulator's side of the control handle, and what a shim calls.

use std::ffi::{CStr, c_char};
use std::io::{self, Write};
use std::{mem, ptr};

use crate::api::{self, NAMES, SINCE};
use crate::control::protocol::{CONNECT, Connect, Control, Kernel, VERSION};
use crate::model::calls::Request;
use crate::model::lock::Call;
use crate::model::{release, settings};
use crate::sys::CUresult;

/// The status of a process that ends with faults.
const FAULT_STATUS: i32 = 70;

/// Returns the function called `name`, or null, for the shim of `release`.
///
/// # Safety
/// `name` must be a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuda_safe_sim_lookup(release: u32, name: *const c_char) -> *const () {
    // SAFETY: the caller passes a C string.
    let name = unsafe { CStr::from_ptr(name) };
    release::play(release);
    if name == CONNECT {
        return connect as Connect as *const ();
    }
    match &*name.to_string_lossy() {
        "cudaSimExit" => at_exit as *const (),
        "cudaSimLacks" => lacks as *const (),
        // This tells a shim which of several libraries it was built with.
        env!("OUT_DIR") => at_exit as *const (),
        name if settings::is_hidden(name) => ptr::null(),
        name => match NAMES.binary_search(&name) {
            Ok(index) if release::has(NAMES[index], SINCE[index]) => api::address(index),
            _ => ptr::null(),
        },
    }
}

extern "C" fn connect(version: u64, control: &mut Option<&'static dyn Control>) {
    if version == VERSION {
        *control = Some(&Remote);
    }
}

/// Whether the driver function with this name is one that no simulated release has. `cuda-sys` asks.
///
/// # Safety
/// `name` must point to `length` bytes.
unsafe extern "C" fn lacks(name: *const u8, length: usize) -> bool {
    // SAFETY: the caller promises that.
    let name = unsafe { std::slice::from_raw_parts(name, length) };
    NAMES.iter().all(|known| known.as_bytes() != name)
}

extern "C" fn at_exit() {
    let mut call = Call::new("exit");
    let everything = call.queue.everything();
    call.advance(&everything);
    for (stamp, what) in mem::take(&mut call.gaps.untold) {
        call.faults
            .report(format!("{stamp}: not simulated: {what}"));
    }
    if call.faults.0.is_empty() {
        return;
    }
    for fault in &call.faults.0 {
        // The status still tells, if stderr is closed.
        let _ = writeln!(io::stderr(), "simulated CUDA driver: {fault}");
    }
    // SAFETY: null asks for every stream to be flushed, and the process is already exiting.
    unsafe {
        libc::fflush(ptr::null_mut());
        libc::_exit(FAULT_STATUS);
    }
}

struct Remote;

fn lock() -> Call {
    Call::new("Sim")
}

impl Control for Remote {
    fn release(&self) -> u32 {
        release::release()
    }

    fn is_at_least(&self, first: u32) -> bool {
        release::is_at_least(first)
    }

    fn counts(&self, each: &mut dyn FnMut(&'static str, u64)) {
        for (&function, &count) in &lock().calls.counts {
            each(NAMES[function], count);
        }
    }

    fn log(&self, each: &mut dyn FnMut(&'static str)) {
        for &function in &lock().calls.log {
            each(NAMES[function]);
        }
    }

    fn blocking_calls(&self) -> u64 {
        lock().calls.blocking
    }

    fn reset_calls(&self) {
        let calls = &mut lock().calls;
        calls.counts.clear();
        calls.log.clear();
        calls.blocking = 0;
    }

    fn fail(&self, function: Option<&str>, nth: u64, code: u32) -> bool {
        let Ok(function) = function.map(|name| NAMES.binary_search(&name)).transpose() else {
            return false;
        };
        let calls = &mut lock().calls;
        calls.failed = None;
        calls.request = (nth > 0).then_some(Request {
            function,
            countdown: nth,
            code: CUresult(code),
        });
        true
    }

    fn failed(&self) -> Option<&'static str> {
        lock().calls.failed.map(|function| NAMES[function])
    }

    fn faults(&self, clear: bool, each: &mut dyn FnMut(&str)) {
        let mut call = lock();
        // A host function may be waiting for the caller, so the work behind one is left for later.
        let everything = call.queue.everything();
        call.advance(&everything);
        call.faults.0.iter().for_each(|line| each(line));
        if clear {
            call.faults.0.clear();
        }
    }

    fn leaks(&self, each: &mut dyn FnMut(&'static str)) {
        lock().leaks(each);
    }

    fn drain(&self) {
        self.set_paused(false);
        let mut call = lock();
        let everything = call.queue.everything();
        call.run_until(&everything);
    }

    fn pending(&self) -> usize {
        lock().queue.pending
    }

    fn set_paused(&self, paused: bool) {
        let mut call = lock();
        let paused = paused || call.forked;
        call.queue.set_paused(paused);
    }

    fn ignore_waits(&self, ignore: bool) {
        lock().ignore_waits = ignore;
    }

    fn mark(&self, stream: u64, found: &mut dyn FnMut(&[u64])) {
        let mut call = lock();
        if let Ok(stream) = call.target(stream) {
            found(call.queue.lanes[stream.lane].last.counts());
        }
    }

    fn host_access(&self, address: u64, bytes: u64, write: bool) {
        lock().host_access("a declared access", address, bytes, write);
    }

    fn register_kernel(&self, name: &str, kernel: Kernel) {
        lock().host_kernels.insert(name.into(), kernel);
    }
}
