//! What the cases share.

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cuda_safe::{Context, Device, Module, Stream};
use cudarc::driver::{CudaContext, CudaStream};

use crate::contest::Rounds;
use crate::raw;
use crate::torch::Torch;

/// The benchmarks' own kernels.
pub const PTX: &str = include_str!("kernels.ptx");

/// Nothing starts after this, so that a run ends within four minutes.
const TIME_LIMIT: Duration = Duration::from_secs(225);

/// Elements beyond the field, for offsets and guards.
const SLACK: usize = 512;

/// The GPU, the data and the other contenders.
pub struct Rig {
    /// Whether the sizes are those for the simulator.
    pub small: bool,
    /// When the run began.
    pub started: Instant,
    /// Whether [`TIME_LIMIT`] holds.
    pub has_time_limit: bool,
    /// The primary context of device 0.
    pub context: Context,
    /// The stream of the raw calls, and of ours where the same clock must time both.
    pub stream: Stream,
    /// [`PTX`], loaded.
    pub module: Module,
    /// Pageable memory of the length of [`random`](Self::random), to be written.
    pub scratch: RefCell<Vec<f64>>,
    /// The PyTorch script.
    pub torch: Torch,
    /// See [`random`](Self::random).
    random: OnceCell<Vec<f64>>,
}

impl Rig {
    /// Opens device 0.
    pub fn new(small: bool) -> Result<Self> {
        let started = Instant::now();
        let context = Device::get(0)?.primary_context()?;
        Ok(Self {
            small,
            started,
            has_time_limit: true,
            stream: context.new_stream()?,
            module: context.load_ptx(PTX)?,
            context,
            scratch: RefCell::default(),
            torch: Torch::default(),
            random: OnceCell::new(),
        })
    }

    /// Starts a case with the context current and idle, however the last one ended.
    pub fn prepare(&self) -> Result<()> {
        self.check_time()?;
        raw::set_current(Some(&self.context))?;
        Ok(self.context.synchronize()?)
    }

    /// Fails once the run has used up its time.
    pub fn check_time(&self) -> Result<()> {
        ensure!(
            !self.has_time_limit || self.started.elapsed() < TIME_LIMIT,
            "the run has taken {TIME_LIMIT:?}; run the rest with --only, or all with --all"
        );
        Ok(())
    }

    /// Returns the real size, or the one for the simulator.
    pub fn size<T>(&self, real: T, small: T) -> T {
        if self.small { small } else { real }
    }

    /// Returns the length of each of the field's axes.
    pub fn side(&self) -> usize {
        self.size(512, 24)
    }

    /// Returns the rule "for this many seconds, and at least this often".
    pub fn rounds(&self, seconds: f64, least: usize) -> Rounds {
        Rounds {
            least: self.size(least, 1),
            time: Duration::from_secs_f64(self.size(seconds, 0.0)),
        }
    }

    /// Returns pageable memory, a little more than a field, of random bits that are never NaN.
    pub fn random(&self) -> &[f64] {
        self.random.get_or_init(|| {
            let value = |index| f64::from_bits(mix(index as u64) & !(1 << 62));
            (0..self.side().pow(3) + SLACK).map(value).collect()
        })
    }

    /// Returns a new cudarc stream in our context, with cudarc's default tracking.
    pub fn cudarc(&self) -> Result<Arc<CudaStream>> {
        // SAFETY: this only tries to open the driver, whose initializers have no preconditions.
        let found = unsafe { cudarc::driver::sys::is_culib_present() };
        ensure!(found, "it finds no driver");
        let context = CudaContext::new(0)?;
        ensure!(
            context.cu_ctx().addr() == self.context.as_raw().addr(),
            "it has loaded another driver"
        );
        Ok(context.new_stream()?)
    }
}

/// Returns random bits that depend on `index` alone: SplitMix64.
pub fn mix(index: u64) -> u64 {
    let x = (index + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}
