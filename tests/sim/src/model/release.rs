//! The release being played, and the record of how much a program has relied on it.
//!
//! A program would do the same on any older release that has all that it relied on.

use std::env;
use std::fs::File;
use std::io::Write;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

static RELEASE: AtomicU32 = AtomicU32::new(0);

/// Gets a line for each release that the program relies on, if it is newer than those before.
static RECORD: LazyLock<Option<File>> = LazyLock::new(|| {
    let file = File::options()
        .append(true)
        .open(env::var_os("CUDA_SIM_RECORD")?);
    Some(file.expect("CUDA_SIM_RECORD names a file that can be written"))
});

pub(crate) fn play(release: u32) {
    RELEASE.store(release, Ordering::Relaxed);
    // Later, a test may have used up its descriptors.
    LazyLock::force(&RECORD);
}

/// Whether the release is `first` or a later one. Prefer this to [`release`], which ties the program to one.
pub(crate) fn is_at_least(first: u32) -> bool {
    static NEWEST: AtomicU32 = AtomicU32::new(0);
    let is_so = RELEASE.load(Ordering::Relaxed) >= first;
    if is_so
        && NEWEST.fetch_max(first, Ordering::Relaxed) < first
        && let Some(mut file) = RECORD.as_ref()
    {
        let line = format!("{}.{}\n", first / 1000, first % 1000 / 10);
        // One write keeps the line whole beside those of other processes.
        let written = file.write_all(line.as_bytes());
        written.expect("the file in CUDA_SIM_RECORD can be written");
    }
    is_so
}

/// Whether the release has a function that came with `first`. The log only adds to the text of a failure, so reading it is
/// not relying on it.
pub(crate) fn has(function: &str, first: u32) -> bool {
    match function {
        "cuLogsDumpToMemory" => RELEASE.load(Ordering::Relaxed) >= first,
        _ => is_at_least(first),
    }
}

/// The release, as `cuDriverGetVersion` gives it.
pub(crate) fn release() -> u32 {
    let release = RELEASE.load(Ordering::Relaxed);
    is_at_least(release);
    release
}

/// The answer to `cuDriverGetVersion`. The first to ask is the loader, which every program has.
pub(crate) fn driver_version() -> u32 {
    static WAS_ASKED: AtomicBool = AtomicBool::new(false);
    match WAS_ASKED.swap(true, Ordering::Relaxed) {
        true => release(),
        false => RELEASE.load(Ordering::Relaxed),
    }
}
