//! What the files of this suite share.

use crate::common::Gpu;
use cuda_safe::{Function, KernelArgs, LaunchConfig, Result, Stream};
use cuda_safe_tests::{TestResult, skip};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, fs, process};

/// A kernel's delay in nanoseconds: long enough for unordered work to overtake it.
pub const SLOW: u64 = 5_000_000;
/// No delay.
pub const FAST: u64 = 0;

/// The kernel `fixed`, which runs only in blocks of 128 threads.
pub const FIXED_BLOCK: &str = ".version 7.0\n.target sm_52\n.address_size 64\n.visible .entry fixed() .reqntid 128 { ret; }\n";

/// Calls the driver as another library would, and expects success.
macro_rules! foreign {
    ($function:ident($($argument:expr),* $(,)?)) => {
        assert_eq!(cuda_sys::$function($($argument),*), Ok(cuda_sys::CUresult::CUDA_SUCCESS))
    };
}
pub(super) use foreign;

impl Gpu {
    /// Launches one of the shared kernels in one small block.
    ///
    /// # Safety
    /// That of `Stream::launch`.
    pub(super) unsafe fn run(
        &self,
        stream: &Stream,
        name: &str,
        args: impl KernelArgs,
    ) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { stream.launch(&self.kernel(name)?, LaunchConfig::new(1, 32), args) }
    }

    /// Returns a kernel of `tests/kernels/kernels.cu`.
    pub(super) fn own_kernel(&self, name: &str) -> TestResult<Function> {
        if self.context.device().compute_capability()? < (9, 0) {
            skip!("needs compute capability 9.0");
        }
        let module = self
            .context
            .load_ptx(include_str!("../../kernels/kernels.ptx"))?;
        Ok(module.function(name)?)
    }
}

/// A folder that is removed with this value.
pub struct Scratch(pub PathBuf);

impl Scratch {
    pub fn new() -> TestResult<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let folder = env::temp_dir().join(format!("cuda safe {} {number}", process::id()));
        fs::create_dir_all(&folder)?;
        Ok(Self(folder))
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> TestResult<PathBuf> {
        let file = self.0.join(name);
        fs::create_dir_all(file.parent().unwrap())?;
        fs::write(&file, contents)?;
        Ok(file)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir_all(&self.0) {
            eprintln!("cannot remove {}: {error}", self.0.display());
        }
    }
}
