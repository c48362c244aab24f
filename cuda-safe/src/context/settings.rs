//! A context's settings. Those of a primary context hold for every library in the process.

use super::Context;
use crate::Result;
use crate::driver::{call, fetch};
use cuda_sys::{CUctx_flags, CUfunc_cache, CUlimit};

/// Memory that a context sets aside for its kernels. See [`Context::set_limit`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Limit {
    /// Each thread's stack. The driver raises it for a kernel that is known to need more, but cannot know
    /// that of recursion.
    Stack,
    /// The heap of `malloc` and `new` in kernels. It is fixed once a kernel that has them has been launched.
    Heap,
    /// The buffer of `printf` in kernels. It is fixed once a kernel that prints has been launched.
    Printf,
}

/// How a multiprocessor should divide its fast memory. The driver may choose otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CachePreference {
    /// As the driver likes.
    #[default]
    None,
    /// More shared memory.
    Shared,
    /// More L1 cache.
    L1,
    /// The same for both.
    Equal,
}

/// What a thread does while the driver makes it wait for the GPU. See [`Context::set_waiting`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Waiting {
    /// It spins, unless the process has more contexts than cores.
    #[default]
    Auto,
    /// It keeps its core, and so goes on soonest.
    Spin,
    /// It lets other threads have its core.
    Yield,
    /// It sleeps until the GPU wakes it.
    Sleep,
}

impl Limit {
    fn raw(self) -> CUlimit {
        match self {
            Self::Stack => CUlimit::CU_LIMIT_STACK_SIZE,
            Self::Heap => CUlimit::CU_LIMIT_MALLOC_HEAP_SIZE,
            Self::Printf => CUlimit::CU_LIMIT_PRINTF_FIFO_SIZE,
        }
    }
}

impl CachePreference {
    fn raw(self) -> CUfunc_cache {
        match self {
            Self::None => CUfunc_cache::CU_FUNC_CACHE_PREFER_NONE,
            Self::Shared => CUfunc_cache::CU_FUNC_CACHE_PREFER_SHARED,
            Self::L1 => CUfunc_cache::CU_FUNC_CACHE_PREFER_L1,
            Self::Equal => CUfunc_cache::CU_FUNC_CACHE_PREFER_EQUAL,
        }
    }
}

impl Waiting {
    const MASK: u32 = CUctx_flags::CU_CTX_SCHED_MASK.0;

    fn raw(self) -> u32 {
        match self {
            Self::Auto => CUctx_flags::CU_CTX_SCHED_AUTO.0,
            Self::Spin => CUctx_flags::CU_CTX_SCHED_SPIN.0,
            Self::Yield => CUctx_flags::CU_CTX_SCHED_YIELD.0,
            Self::Sleep => CUctx_flags::CU_CTX_SCHED_BLOCKING_SYNC.0,
        }
    }
}

impl Context {
    /// Returns a limit, in bytes.
    #[doc(alias = "cuCtxGetLimit")]
    pub fn limit(&self, limit: Limit) -> Result<usize> {
        let _current = self.enter()?;
        // SAFETY: the context is current.
        unsafe { fetch!(|out| cuCtxGetLimit(out, limit.raw())) }
    }

    /// Sets a limit, which the driver may round. It may wait for all work in the context.
    ///
    /// # Errors
    /// [`Error::Capture`](crate::Error::Capture) during a capture of ours in the context.
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory), or [`Error::Driver`](crate::Error::Driver) if the size
    /// is too large or the [limit](Limit) is fixed already.
    #[doc(alias = "cuCtxSetLimit")]
    pub fn set_limit(&self, limit: Limit, bytes: usize) -> Result<()> {
        let (_current, _no_capture) = (self.enter()?, self.may_synchronize()?);
        // SAFETY: the context is current, and the driver checks the size.
        self.with_room(None, || unsafe { call!(cuCtxSetLimit(limit.raw(), bytes)) })
    }

    /// Returns the preference that holds for kernels without one of their own.
    #[doc(alias = "cuCtxGetCacheConfig")]
    pub fn cache_preference(&self) -> Result<CachePreference> {
        use CachePreference::{Equal, L1, Shared};
        let _current = self.enter()?;
        // SAFETY: the context is current.
        let raw: CUfunc_cache = unsafe { fetch!(|out| cuCtxGetCacheConfig(out)) }?;
        let found = [Shared, L1, Equal].into_iter().find(|it| it.raw() == raw);
        Ok(found.unwrap_or_default())
    }

    /// Sets the [`cache_preference`](Self::cache_preference) of later launches.
    #[doc(alias = "cuCtxSetCacheConfig")]
    pub fn set_cache_preference(&self, preference: CachePreference) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the context is current.
        unsafe { call!(cuCtxSetCacheConfig(preference.raw())) }
    }

    /// Returns how threads wait for the context and its streams.
    #[doc(alias = "cuCtxGetFlags")]
    pub fn waiting(&self) -> Result<Waiting> {
        use Waiting::{Sleep, Spin, Yield};
        let _current = self.enter()?;
        // SAFETY: the context is current.
        let flags: u32 = unsafe { fetch!(|out| cuCtxGetFlags(out)) }?;
        let found = ([Spin, Yield, Sleep].into_iter()).find(|it| it.raw() == flags & Waiting::MASK);
        Ok(found.unwrap_or_default())
    }

    /// Sets how threads wait in `synchronize` of the context or of a stream. [`Event::synchronize`](crate::Event::synchronize)
    /// and futures always sleep.
    ///
    /// # Errors
    /// [`Error::Unsupported`](crate::Error::Unsupported) on a driver before 12.1.
    #[doc(alias = "cuCtxSetFlags")]
    pub fn set_waiting(&self, waiting: Waiting) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the context is current.
        let flags: u32 = unsafe { fetch!(|out| cuCtxGetFlags(out)) }?;
        // `MAP_HOST` may be reported, and `cuda.h` does not list it among what can be set.
        let others = flags & !(Waiting::MASK | CUctx_flags::CU_CTX_MAP_HOST.0);
        // SAFETY: as above.
        unsafe { call!(cuCtxSetFlags(others | waiting.raw())) }
    }
}
