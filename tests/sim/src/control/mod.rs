//! The test program's side of the simulator.

mod launch;
pub(crate) mod protocol;

use std::collections::BTreeMap;
use std::ffi::{CString, c_void};
use std::os::unix::ffi::OsStringExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{env, fmt, mem};

pub use launch::{Launch, Scalar};
pub use protocol::BadAccess;
use protocol::{Connect, Control, Running};

/// Controls the simulator that this process uses as its driver.
///
/// There is one simulator in a process, so counts, failures and pauses are shared by all threads.
#[derive(Clone, Copy)]
pub struct Sim(&'static dyn Control);

/// The last operation that had been queued on a stream when [`Sim::mark`] was called.
#[derive(Clone, Debug)]
pub struct Mark {
    clock: Vec<u64>,
}

impl Mark {
    /// Returns whether `later` cannot start until this operation has finished, because of stream order, an event
    /// or a wait on the host. Two operations can overlap if this is false both ways.
    pub fn happens_before(&self, later: &Mark) -> bool {
        // A replay runs on lanes of its own, so the stream's lane alone would not show it.
        let is_passed = |(lane, count)| later.clock.get(lane).unwrap_or(&0) >= count;
        self.clock.iter().enumerate().all(is_passed)
    }
}

impl Sim {
    /// Returns the handle if `CUDA_SYS_DRIVER` names a simulator. Makes no driver call.
    ///
    /// # Panics
    /// If that simulator comes from another build than this program.
    pub fn attach() -> Option<Sim> {
        let file = CString::new(env::var_os(crate::library::DRIVER)?.into_vec()).ok()?;
        // SAFETY: `file` is a C string, and names the library that this process is to load as its driver anyway.
        let library = unsafe { libc::dlopen(file.as_ptr(), libc::RTLD_NOW) };
        if library.is_null() {
            return None;
        }
        // SAFETY: `library` is open, and is never closed.
        let symbol = unsafe { libc::dlsym(library, protocol::CONNECT.as_ptr()) };
        // SAFETY: only the simulator exports this name, with this type; null becomes `None`.
        let connect = unsafe { mem::transmute::<*mut c_void, Option<Connect>>(symbol) }?;
        let mut control = None;
        connect(protocol::VERSION, &mut control);
        Some(Sim(control.expect(
            "the simulator comes from another build; rebuild this program",
        )))
    }

    /// Returns the release being played, as major and minor.
    pub fn release(&self) -> (u32, u32) {
        let version = self.0.release();
        (version / 1000, version % 1000 / 10)
    }

    /// Returns whether the release being played is `major.minor` or a later one.
    pub fn is_at_least(&self, major: u32, minor: u32) -> bool {
        self.0.is_at_least(major * 1000 + minor * 10)
    }

    /// Returns how often each function was called since [`Sim::reset_calls`], by exported symbol.
    pub fn counts(&self) -> BTreeMap<&'static str, u64> {
        let mut counts = BTreeMap::new();
        self.0.counts(&mut |name, count| {
            counts.insert(name, count);
        });
        counts
    }

    /// Returns how often one function, such as `cuMemAlloc_v2`, was called since [`Sim::reset_calls`].
    pub fn count(&self, function: &str) -> u64 {
        self.counts().get(function).copied().unwrap_or(0)
    }

    /// Returns the number of all calls since [`Sim::reset_calls`].
    pub fn total_calls(&self) -> u64 {
        self.counts().values().sum()
    }

    /// Returns the calls since [`Sim::reset_calls`] in order, up to the latest 65,536.
    pub fn log(&self) -> Vec<&'static str> {
        let mut log = Vec::new();
        self.0.log(&mut |name| log.push(name));
        log
    }

    /// Returns how many calls since [`Sim::reset_calls`] would make the host wait for a busy device.
    pub fn blocking_calls(&self) -> u64 {
        self.0.blocking_calls()
    }

    /// Clears the counts and the log.
    pub fn reset_calls(&self) {
        self.0.reset_calls();
    }

    /// Makes the `nth` call from now (1 is the next) return `code` and do nothing. Replaces an earlier request.
    ///
    /// What a failed call should have destroyed, freed or released is left out of [`Sim::leaks`].
    pub fn fail_nth(&self, nth: u64, code: u32) {
        self.0.fail(None, nth, code);
    }

    /// Like [`Sim::fail_nth`], counting only the calls of `function`.
    ///
    /// # Panics
    /// If no release has that function.
    pub fn fail_nth_of(&self, function: &str, nth: u64, code: u32) {
        let known = self.0.fail(Some(function), nth, code);
        assert!(known, "the simulator has no function {function}");
    }

    /// Returns the function that the latest request made fail, if it has fired.
    pub fn failed(&self) -> Option<&'static str> {
        self.0.failed()
    }

    /// Withdraws the request to fail, and returns what [`Sim::failed`] would have.
    pub fn disarm(&self) -> Option<&'static str> {
        let failed = self.failed();
        self.0.fail(None, 0, 0);
        failed
    }

    /// Returns a line for each race and misuse so far. Unless paused, it first runs the queued work.
    pub fn faults(&self) -> Vec<String> {
        self.list_faults(false)
    }

    /// Like [`Sim::faults`], and forgets them, so that they do not fail the process at exit.
    pub fn take_faults(&self) -> Vec<String> {
        self.list_faults(true)
    }

    fn list_faults(&self, clear: bool) -> Vec<String> {
        let mut faults = Vec::new();
        self.0.faults(clear, &mut |line| faults.push(line.into()));
        faults
    }

    /// Returns the number of live objects of each kind that has any, such as `"stream"` or `"primary retain"`.
    pub fn leaks(&self) -> BTreeMap<&'static str, usize> {
        let mut leaks = BTreeMap::new();
        self.0
            .leaks(&mut |kind| *leaks.entry(kind).or_insert(0) += 1);
        leaks
    }

    /// Resumes, and runs all queued work. This orders nothing, so it hides no race.
    pub fn drain(&self) {
        self.0.drain();
    }

    /// Returns the number of queued operations that have not run.
    pub fn pending(&self) -> usize {
        self.0.pending()
    }

    /// Stops all progress, as a long kernel on every stream would.
    ///
    /// Queries of queued work say "not ready". A call that has to wait does so until another thread calls
    /// [`Sim::resume`]; after five seconds it reports a fault and resumes by itself.
    pub fn pause(&self) {
        self.0.set_paused(true);
    }

    /// Ends a [`Sim::pause`].
    pub fn resume(&self) {
        self.0.set_paused(false);
    }

    /// Makes `cuStreamWaitEvent` succeed without ordering anything, to show that a test needs its waits.
    pub fn ignore_waits(&self, ignore: bool) {
        self.0.ignore_waits(ignore);
    }

    /// Marks the last operation queued on `stream`, a `CUstream`, for [`Mark::happens_before`].
    ///
    /// # Panics
    /// If the stream is not alive.
    pub fn mark<T>(&self, stream: *mut T) -> Mark {
        let mut mark = None;
        self.0.mark(stream.addr() as u64, &mut |clock| {
            let clock = clock.to_vec();
            mark = Some(Mark { clock });
        });
        mark.expect("only a live stream can be marked")
    }

    /// Declares that the host reads `data` now. If it is pinned, an unordered write by a device is a race.
    pub fn host_read<T>(&self, data: &[T]) {
        self.host_access(data, false);
    }

    /// Declares that the host writes `data` now. If it is pinned, any unordered access by a device is a race.
    pub fn host_write<T>(&self, data: &[T]) {
        self.host_access(data, true);
    }

    fn host_access<T>(&self, data: &[T], write: bool) {
        let (address, bytes) = (data.as_ptr().addr() as u64, size_of_val(data) as u64);
        self.0.host_access(address, bytes, write);
    }

    /// Runs `kernel` in place of the body of every PTX entry called `name`, in launches queued from now on.
    ///
    /// The entry still gives the parameters. The kernel must call neither the driver nor `Sim`. If it fails or
    /// panics, the device faults.
    pub fn register_kernel(
        &self,
        name: &str,
        kernel: impl Fn(&mut Launch<'_>) -> Result<(), BadAccess> + Send + Sync + 'static,
    ) {
        let guarded = move |running: &mut dyn Running| {
            catch_unwind(AssertUnwindSafe(|| kernel(&mut Launch(running))))
                .unwrap_or(Err(BadAccess))
        };
        self.0.register_kernel(name, Box::leak(Box::new(guarded)));
    }
}

impl fmt::Debug for Sim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (major, minor) = self.release();
        write!(f, "Sim({major}.{minor})")
    }
}
