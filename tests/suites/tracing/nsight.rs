//! Holding traced times against Nsight Compute's.

use super::support::{Bench, traced};
use anyhow::Context;
use cuda_safe::Result;
use cuda_safe_tests::{TestResult, child, skip, tests};
use std::process::Command;
use std::time::Duration;

tests![
    kernels_over_100_microseconds_take_what_nsight_compute_says_within_a_tenth
        .real_only()
        .not_sanitized("Nsight Compute cannot attach too")
        .exclusive()
        .timeout(120),
    launches.scenario(),
];

const KERNELS: [&str; 3] = ["a spin of 120 µs", "a spin of 1 ms", "a sum of 512 MiB"];
/// Launches of each, of which the median counts.
const TIMES: usize = 7;

/// Returns what launches the kernels. The sum is far larger than the cache, so it does not matter what that holds.
fn prepare() -> Result<impl FnOnce() -> Result<()>> {
    let Bench {
        gpu,
        compute,
        kernels,
        ..
    } = Bench::new()?;
    let len = 128 << 20;
    let (mut sum, term) = (compute.zeroed::<u32>(len)?, compute.zeroed::<u32>(len)?);
    Ok(move || {
        for micros in [120, 1000] {
            (0..TIMES).try_for_each(|_| gpu.spin(&compute, Duration::from_micros(micros)))?;
        }
        (0..TIMES).try_for_each(|_| kernels.add(&compute, len, &mut sum, &term))?;
        compute.synchronize()
    })
}

fn launches() -> TestResult {
    Ok(prepare()?()?)
}

/// Takes the microseconds of all launches, of which the last count.
fn medians(mut all: Vec<f64>) -> Vec<f64> {
    let skipped = all.len().saturating_sub(KERNELS.len() * TIMES);
    let median = |times: &mut [f64]| *times.select_nth_unstable_by(TIMES / 2, f64::total_cmp).1;
    all[skipped..].chunks_exact_mut(TIMES).map(median).collect()
}

fn kernels_over_100_microseconds_take_what_nsight_compute_says_within_a_tenth() -> TestResult {
    let (program, mut ncu) = (child(launches), Command::new("ncu"));
    // By default it would fix the GPU's clocks and empty its caches, which a trace does not.
    ncu.args([
        "--clock-control",
        "none",
        "--cache-control",
        "none",
        "--csv",
        "--print-units",
        "base",
    ]);
    ncu.args(["--metrics", "gpu__time_duration.sum"]);
    let Ok(output) = ncu
        .arg(program.get_program())
        .args(program.get_args())
        .output()
    else {
        skip!("needs Nsight Compute's ncu on the PATH");
    };
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let nanos = text
        .lines()
        .filter_map(|line| line.split_once(r#""gpu__time_duration.sum","ns","#));
    let micros = nanos.map(|(_, it)| Ok(it.replace(['"', ','], "").trim().parse::<f64>()? / 1e3));
    let theirs = medians(
        micros
            .collect::<anyhow::Result<_>>()
            .context(text.clone())?,
    );
    if let (Some(error), []) = (
        text.lines().find(|it| it.starts_with("==ERROR==")),
        &theirs[..],
    ) && !error.contains("The application returned")
    {
        skip!("ncu cannot profile here: {error}");
    }
    assert_eq!(theirs.len(), KERNELS.len(), "{text}");

    let trace = traced(prepare()?)?;
    let ours = medians(Vec::from_iter(
        trace
            .operations()
            .iter()
            .map(|it| it.duration().as_secs_f64() * 1e6),
    ));
    let both = || ours.iter().zip(&theirs);
    let line = |(name, (ours, theirs))| {
        format!("{name}: {ours:.1} µs in the trace, and {theirs:.1} µs in Nsight Compute\n")
    };
    let table = String::from_iter(KERNELS.iter().zip(both()).map(line));
    print!("{table}");
    assert!(
        both().all(|(ours, theirs)| *theirs > 100.0 && (ours / theirs - 1.0).abs() <= 0.1),
        "{table}"
    );
    Ok(())
}
