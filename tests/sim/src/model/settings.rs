//! The machine that the environment describes.

use std::env;

use super::failure::{INVALID_VALUE, Outcome, misuse};
use crate::sys::CUresult;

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
    /// The compute capability, as 90 for 9.0.
    pub capability: u32,
    /// Each device takes one context at a time.
    pub exclusive: bool,
    /// The address space that one pool may take.
    pub pool_space: u64,
    /// What registering host memory fails with.
    pub registration_error: Option<CUresult>,
    /// Devices see registered memory at the host's address.
    pub host_pointers: bool,
    pub lost_peer_writes: LostWrites,
    /// How many operations a stream holds before the next one blocks the host.
    pub queue_depth: usize,
}

/// When another device's writes to a pool vanish.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum LostWrites {
    #[default]
    Never,
    WhileOpen,
    OnceOpened,
}

impl Settings {
    pub fn from_environment() -> Outcome<Self> {
        let count = |text: &str| text.parse().ok().filter(|&count| count <= 16);
        let depth = |text: &str| text.parse().ok().filter(|&depth| depth > 0);
        Ok(Settings {
            devices: read("CUDA_SIM_DEVICES", "0 to 16", count)?.unwrap_or(2),
            peer_access: read("CUDA_SIM_PEER", "1 or 0", switch)?.unwrap_or(true),
            pools: read("CUDA_SIM_POOLS", "1 or 0", switch)?.unwrap_or(true),
            memory: read("CUDA_SIM_MEMORY", "a size such as 64M, up to 256G", size)?
                .unwrap_or(16 << 30),
            capability: read("CUDA_SIM_CAPABILITY", "5.0 to 12.9", capability)?.unwrap_or(90),
            exclusive: read("CUDA_SIM_EXCLUSIVE", "1 or 0", switch)?.unwrap_or(false),
            pool_space: read("CUDA_SIM_POOL_SPACE", "a size such as 2G", size)?.unwrap_or(u64::MAX),
            registration_error: read("CUDA_SIM_REGISTER", "1, 0 or external", registration)?
                .flatten(),
            host_pointers: read("CUDA_SIM_HOST_POINTERS", "1 or 0", switch)?.unwrap_or(true),
            lost_peer_writes: read(
                "CUDA_SIM_LOSE_PEER_WRITES",
                "0, open or opened",
                lost_writes,
            )?
            .unwrap_or_default(),
            queue_depth: read("CUDA_SIM_QUEUE_DEPTH", "a number from 1", depth)?
                .unwrap_or(usize::MAX),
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

fn capability(text: &str) -> Option<u32> {
    let (major, minor) = text.split_once('.')?;
    let (major, minor): (u32, u32) = (major.parse().ok()?, minor.parse().ok()?);
    ((5..=12).contains(&major) && minor < 10).then(|| major * 10 + minor)
}

fn registration(text: &str) -> Option<Option<CUresult>> {
    match text {
        "external" => Some(Some(CUresult::CUDA_ERROR_EXTERNAL_DEVICE)),
        _ => switch(text).map(|on| (!on).then_some(CUresult::CUDA_ERROR_NOT_SUPPORTED)),
    }
}

fn lost_writes(text: &str) -> Option<LostWrites> {
    match text {
        "0" => Some(LostWrites::Never),
        "open" => Some(LostWrites::WhileOpen),
        "opened" => Some(LostWrites::OnceOpened),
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
