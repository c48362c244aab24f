//! NVTX ranges, which show the names of our operations and streams in NVIDIA's profilers.

use super::{Activity, Lane, Watching};
use std::sync::OnceLock;

static PROFILER: OnceLock<Watching> = OnceLock::new();

/// Without a profiler nobody would see the ranges, so operations keep their short path.
pub(super) fn look_for_profiler() {
    if cfg!(feature = "nvtx") && std::env::var_os("NVTX_INJECTION64_PATH").is_some() {
        PROFILER.get_or_init(Watching::begin);
    }
}

/// Spans the driver's calls for one operation, until it is dropped.
pub struct Range(());

impl Range {
    #[inline]
    pub fn begin(_activity: &Activity, _lane: &Lane) -> Option<Self> {
        PROFILER.get()?;
        #[cfg(feature = "nvtx")]
        {
            use crate::show::printable;
            let stream =
                (_lane.name.get()).map_or(format!("stream {}", _lane.id), |it| printable(&it));
            nvtx::range_push!("{} on {stream}", printable(&_activity.name()));
        }
        Some(Self(()))
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        #[cfg(feature = "nvtx")]
        nvtx::range_pop!();
    }
}
