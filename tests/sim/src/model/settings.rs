//! The release being played, and the machine that the environment describes.

use std::env;
use std::sync::atomic::{AtomicU32, Ordering};

use super::failure::{INVALID_VALUE, Outcome, misuse};

static RELEASE: AtomicU32 = AtomicU32::new(0);

/// The release as `cuDriverGetVersion` gives it.
pub(crate) fn release() -> u32 {
    RELEASE.load(Ordering::Relaxed)
}

pub(crate) fn play(release: u32) {
    RELEASE.store(release, Ordering::Relaxed);
}

pub(crate) fn is_hidden(symbol: &str) -> bool {
    env::var("CUDA_SIM_HIDE").is_ok_and(|list| list.split(',').any(|name| name.trim() == symbol))
}

#[derive(Default)]
pub(crate) struct Settings {
    pub devices: usize,
    pub peer_access: bool,
    pub pools: bool,
    /// Bytes on each device.
    pub memory: u64,
}

impl Settings {
    pub fn from_environment() -> Outcome<Self> {
        let count = |text: &str| text.parse().ok().filter(|&count| count <= 16);
        Ok(Settings {
            devices: read("CUDA_SIM_DEVICES", "0 to 16", count)?.unwrap_or(2),
            peer_access: read("CUDA_SIM_PEER", "1 or 0", switch)?.unwrap_or(true),
            pools: read("CUDA_SIM_POOLS", "1 or 0", switch)?.unwrap_or(true),
            memory: read("CUDA_SIM_MEMORY", "a size such as 64M, up to 256G", size)?
                .unwrap_or(16 << 30),
        })
    }
}

fn read<T>(name: &str, expected: &str, parse: fn(&str) -> Option<T>) -> Outcome<Option<T>> {
    let Ok(text) = env::var(name) else {
        return Ok(None);
    };
    let wrong = || misuse(INVALID_VALUE, format!("{name} is {text:?}; use {expected}"));
    parse(&text).map(Some).ok_or_else(wrong)
}

fn switch(text: &str) -> Option<bool> {
    match text {
        "1" | "yes" => Some(true),
        "0" | "no" => Some(false),
        _ => None,
    }
}

fn size(text: &str) -> Option<u64> {
    let (digits, unit) = [('K', 1 << 10), ('M', 1 << 20), ('G', 1 << 30)]
        .into_iter()
        .find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))
        .unwrap_or((text, 1));
    let bytes = digits.parse::<u64>().ok()?.checked_mul(unit)?;
    (bytes <= 256 << 30).then_some(bytes)
}
