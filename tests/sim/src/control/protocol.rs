//! What passes between a test program and the simulator's shared library.
//!
//! Each side has its own allocator and its own panic runtime, so only borrowed data crosses.

use std::ffi::CStr;

/// The symbol that a shim exports next to the driver's, of type [`Connect`].
pub(crate) const CONNECT: &CStr = c"cudaSimConnect";

/// Identifies this file and the compiler, which together fix the layout of the traits below.
pub(crate) const VERSION: u64 = include!(concat!(env!("OUT_DIR"), "/protocol.in"));

/// Stores the simulator in its second argument, if the first is its own [`VERSION`].
pub(crate) type Connect = extern "C" fn(u64, &mut Option<&'static dyn Control>);

/// A kernel written as a host function.
pub(crate) type Kernel = &'static (dyn Fn(&mut dyn Running) -> Result<(), BadAccess> + Sync);

/// A kernel touched memory that it cannot reach. Returning it faults the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadAccess;

/// A launch in progress.
pub(crate) trait Running {
    fn grid(&self) -> [u32; 3];
    fn block(&self) -> [u32; 3];
    fn argument(&self, index: usize) -> Option<&[u8]>;
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), BadAccess>;
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), BadAccess>;
}

/// The simulator's side of `Sim`, which documents each method.
pub(crate) trait Control: Sync {
    fn release(&self) -> u32;
    fn is_at_least(&self, first: u32) -> bool;
    fn counts(&self, each: &mut dyn FnMut(&'static str, u64));
    fn log(&self, each: &mut dyn FnMut(&'static str));
    fn blocking_calls(&self) -> u64;
    fn reset_calls(&self);
    /// Returns false if there is no such function. An `nth` of zero disarms.
    fn fail(&self, function: Option<&str>, nth: u64, code: u32) -> bool;
    fn failed(&self) -> Option<&'static str>;
    fn faults(&self, clear: bool, each: &mut dyn FnMut(&str));
    fn leaks(&self, each: &mut dyn FnMut(&'static str));
    fn drain(&self);
    fn pending(&self) -> usize;
    fn set_paused(&self, paused: bool);
    fn ignore_waits(&self, ignore: bool);
    /// Gives the clock of the stream's last operation, if the stream is alive.
    fn mark(&self, stream: u64, found: &mut dyn FnMut(&[u64]));
    fn host_access(&self, address: u64, bytes: u64, write: bool);
    fn register_kernel(&self, name: &str, kernel: Kernel);
}
