//! The first copy that needs a built-in kernel, in a new process that has no cache of compiled code.

use std::env;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cuda_safe::{Device, Engine, Layout};

use super::Outcome;
use crate::contest::{Times, wall};
use crate::rig::Rig;

/// Each copy's name, and its source in bytes. These need the three modules that take longest.
const COPIES: [(&str, [usize; 3], [usize; 3]); 3] = [
    ("face", [64, 64, 8], [16384, 256, 1]),
    ("turned_bytes", [128, 256, 1], [1, 128, 1]),
    ("turned_words", [64, 128, 4], [4, 256, 1]),
];

/// The slowest of the copies counts.
pub fn run(_: &Rig, _: &str) -> Result<Outcome> {
    let mut times = Times::new();
    for (index, (name, ..)) in COPIES.into_iter().enumerate() {
        let mut command = Command::new(env::current_exe()?);
        command.arg(format!("--first-use={index}"));
        let output = command.env("CUDA_CACHE_DISABLE", "1").output()?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        times.insert(name, String::from_utf8(output.stdout)?.trim().parse()?);
    }
    times.insert("ours", times.values().copied().fold(0.0, f64::max));
    Ok(times.into())
}

/// Returns the nanoseconds that one of the copies takes, as the first of this process.
pub fn time_one(index: usize) -> Result<f64> {
    let &(_, shape, strides) = COPIES.get(index).context("there is no such copy")?;
    let stream = Device::get(0)?.primary_context()?.new_stream()?;
    let data = Vec::from_iter((0..1 << 20).map(|index: usize| (index % 251) as u8));
    let (src, mut dst) = (
        stream.upload(&data)?,
        stream.zeroed(shape.iter().product())?,
    );
    let view = src.view(Layout::strided(shape, strides))?;
    ensure!(
        stream.copy_engine(&mut dst, view, None)? == Engine::Kernel,
        "it needs no kernel"
    );
    stream.synchronize()?;
    let time = wall(1, || {
        Ok(stream
            .copy(&mut dst, view)
            .and_then(|()| stream.synchronize())?)
    })?;
    let last = (0..3)
        .map(|axis| (shape[axis] - 1) * strides[axis])
        .sum::<usize>();
    ensure!(
        stream.download(&dst)?.last() == Some(&data[last]),
        "the result is wrong"
    );
    Ok(time)
}
