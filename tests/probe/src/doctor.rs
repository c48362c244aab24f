//! The driver's part of the doctor's report.

use anyhow::Result;
use cuda_sys::{Symbol, Version, symbol};

use crate::{devices, kind};

/// The oldest driver that `cuda-safe` runs on.
const OLDEST: Version = Version::new(11, 8);

/// The copy calls that decide what `cuda-safe` can do, each with what happens without it.
static COPY_CALLS: [(&[&Symbol], &str); 6] = [
    (&[&symbol::cuMemcpyPeerAsync], "no copies between contexts"),
    (
        &[&symbol::cuMemcpy3DPeerAsync],
        "no strided copies between contexts",
    ),
    (
        &[&symbol::cuMemcpyBatchAsync, &symbol::cuMemcpyBatchAsync_v2],
        "a batch takes a call for each copy, and source order DuringCall is refused",
    ),
    (
        &[
            &symbol::cuMemcpy3DBatchAsync,
            &symbol::cuMemcpy3DBatchAsync_v2,
        ],
        "likewise for strided copies",
    ),
    (
        &[&symbol::cuMemcpyWithAttributesAsync],
        "a copy with options is a batch of one, or else a plain copy",
    ),
    (
        &[&symbol::cuMemcpy3DWithAttributesAsync],
        "likewise for strided copies",
    ),
];

/// Prints all that can be found out. What is missing is a line of the report, and no error.
pub fn print() {
    line("bindings", cuda_sys::SOURCE);
    let driver = match cuda_sys::load() {
        Ok(driver) => driver,
        Err(error) => {
            line("driver", format_args!("none: {error}"));
            return line(
                "",
                "without a GPU, `cargo xtask sim -- COMMAND` uses the simulator",
            );
        }
    };
    let (version, file) = (driver.version(), driver.path().display());
    line("driver", format_args!("{file} ({} CUDA {version})", kind()));
    if version < OLDEST {
        line(
            "",
            format_args!("too old: update it to CUDA {OLDEST} or later"),
        );
    }
    if let Err(error) = print_devices() {
        line("devices", format_args!("{error:#}"));
    }
    for (index, (forms, without)) in COPY_CALLS.iter().enumerate() {
        let heading = if index == 0 { "copy calls" } else { "" };
        let (name, since) = (forms[0].name(), forms[0].since());
        match forms.iter().rfind(|form| form.is_available()) {
            Some(form) => line(heading, format_args!("yes  {}", form.name())),
            None => line(
                heading,
                format_args!("no   {name} (update to CUDA {since}): {without}"),
            ),
        }
    }
}

/// Prints each device, and which can reach which.
fn print_devices() -> Result<()> {
    let all = devices::all()?;
    for (ordinal, &device) in all.iter().enumerate() {
        line(&format!("device {ordinal}"), devices::describe(device)?);
    }
    if all.len() == 1 {
        line("peer access", "does not apply to one device");
    }
    for (from, &device) in all.iter().enumerate() {
        for (to, &peer) in all.iter().enumerate().filter(|&(to, _)| to != from) {
            let answer = match devices::can_access(device, peer)? {
                true => "yes",
                false => "no; copies still work, through the host (see `nvidia-smi topo -m`)",
            };
            line("peer access", format_args!("{from} to {to}: {answer}"));
        }
    }
    Ok(())
}

/// Prints one line of the report.
fn line(heading: &str, text: impl std::fmt::Display) {
    println!("{heading:<13}{text}");
}
