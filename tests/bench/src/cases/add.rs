//! The small kernel that loops and graphs are made of.

use anyhow::Result;
use cuda_safe::{Function, LaunchConfig, Stream};

use crate::raw::{self, parameter};

/// The words that each launch adds.
pub const LEN: usize = 32;

/// The kernel `add`, on both sides of a contest.
pub struct Add(pub Function);

impl Add {
    /// A thread for each word.
    pub fn config() -> LaunchConfig {
        LaunchConfig::new(1, LEN as u32)
    }

    /// Launches it through the library. Each argument has [`LEN`] words.
    #[inline]
    pub fn ours(&self, stream: &Stream, args: impl cuda_safe::KernelArgs) -> Result<()> {
        // SAFETY: each thread has its own element of the three arguments.
        Ok(unsafe { stream.launch(&self.0, Self::config(), args) }?)
    }

    /// Launches it through the driver.
    ///
    /// # Safety
    /// Each address must have [`LEN`] words, and no other stream may write them or use the first.
    #[inline]
    pub unsafe fn raw(&self, stream: &Stream, addresses: [u64; 3]) -> Result<()> {
        let parameters = addresses.each_ref().map(parameter);
        // SAFETY: the caller vouches for the memory.
        unsafe { raw::launch(stream, &self.0, Self::config(), parameters) }
    }
}
