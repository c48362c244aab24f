//! Seeded random layouts, operands, contexts and options against a plain CPU copy.

mod case;
mod operands;
mod rig;
mod side;
mod stores;
mod tiles;

use super::support::{has_attributes, other_gpu};
use crate::common::Gpu;
use anyhow::{bail, ensure};
use case::Case;
use cuda_safe::{Context, Engine, Result};
use cuda_safe_tests::{Rng, TestResult, count, seed, tests};
use rig::Rig;
use std::collections::BTreeMap;
use std::fmt::Write;

tests![
    copies_match_the_cpu_1,
    copies_match_the_cpu_2,
    copies_match_the_cpu_3,
    copies_match_the_cpu_4,
    permutations_match_the_cpu_on_every_path_of_the_tile_kernels
        .isolated()
        .any_release(),
    fills_match_the_cpu,
    two_gpus_match_the_cpu_before_peer_access_is_enabled,
    two_gpus_match_the_cpu_with_peer_access.sim_only(),
    two_gpus_match_the_cpu_without_peer_access_or_pools
        .sim_only()
        .env("CUDA_SIM_PEER", "0")
        .env("CUDA_SIM_POOLS", "0"),
];

/// How many kinds of failure are printed with their case.
const REPORTED: usize = 16;

/// Runs cases until `wanted` have been carried out and each of `engines` has had one.
fn compare(
    contexts: &[Context],
    salt: u64,
    is_fill: bool,
    wanted: usize,
    engines: &[Engine],
) -> TestResult {
    let (mut rig, mut rng) = (Rig::new(contexts)?, Rng::with_seed(seed() ^ salt << 32));
    let (mut done, mut failures) = (0, BTreeMap::<String, (usize, String)>::new());
    for index in 0..2 * wanted + 2_000 {
        if done >= wanted && engines.iter().all(|engine| rig.engines.contains(engine)) {
            break;
        }
        let case = Case::new(&mut rng, is_fill, contexts.len(), contexts[0].device());
        let outcome = rig.run(&mut rng, &case);
        done += usize::from(!matches!(outcome, Ok(false)));
        if let Err(error) = outcome {
            let example = format!("case {index}: {error}\n{case:?}");
            let entry = failures.entry(kind(&case, &error.to_string()));
            entry.or_insert((0, example)).0 += 1;
            if !contexts.iter().all(|context| context.check().is_ok()) {
                break;
            }
        }
    }
    if !failures.is_empty() {
        bail!(report(done, &failures)?);
    }
    ensure!(
        done >= wanted,
        "only {done} of {wanted} cases were accepted"
    );
    for engine in engines {
        ensure!(rig.engines.contains(engine), "no case ran on {engine:?}");
    }
    Ok(())
}

/// Names what failures with one cause are likely to share.
fn kind(case: &Case, error: &str) -> String {
    let cause = error.split([';', '[', '(']).next().unwrap_or(error);
    let side = |side: &side::Side| {
        let owner = if side.context == case.context {
            "own"
        } else {
            "other"
        };
        format!("{owner} {:?}", side.place)
    };
    let sides = Vec::from_iter(case.sides().map(side)).join(" <- ");
    let options = if case.options.is_some() {
        " with options"
    } else {
        ""
    };
    format!("{cause}: {:?}{options}, {sides}", case.manner)
}

/// Lists every kind of failure, and prints a spread of them in full.
fn report(done: usize, failures: &BTreeMap<String, (usize, String)>) -> TestResult<String> {
    let mut text = format!("{} kinds of failure in {done} cases:\n", failures.len());
    for (kind, (count, _)) in failures {
        writeln!(text, "{count} x {kind}")?;
    }
    for (_, example) in failures.values().step_by(failures.len().div_ceil(REPORTED)) {
        writeln!(text, "\n{example}")?;
    }
    Ok(text)
}

fn three_contexts() -> Result<[Context; 3]> {
    let primary = Gpu::primary()?.context;
    let third = primary.device().create_context()?;
    Ok([primary, Gpu::second()?.context, third])
}

/// A quarter of the cases, so that the four can run at once.
fn quarter(salt: u64) -> TestResult {
    use Engine::*;
    let mut engines = vec![Driver, Peer, Kernel, Staged, Host];
    engines.extend(has_attributes().then_some(Attributes));
    compare(&three_contexts()?, salt, false, count(500, 5_000), &engines)
}

fn copies_match_the_cpu_1() -> TestResult {
    quarter(1)
}

fn copies_match_the_cpu_2() -> TestResult {
    quarter(2)
}

fn copies_match_the_cpu_3() -> TestResult {
    quarter(3)
}

fn copies_match_the_cpu_4() -> TestResult {
    quarter(4)
}

fn permutations_match_the_cpu_on_every_path_of_the_tile_kernels() -> TestResult {
    tiles::take_every_path()
}

fn fills_match_the_cpu() -> TestResult {
    let contexts = [Gpu::primary()?.context, Gpu::second()?.context];
    compare(&contexts, 5, true, count(300, 3_000), &[])
}

fn two_gpus(salt: u64, enable: bool) -> TestResult {
    let contexts = [Gpu::primary()?.context, other_gpu()?];
    if enable {
        contexts[0].enable_peer_access(&contexts[1])?;
    }
    compare(&contexts, salt, false, count(250, 2_500), &[Engine::Peer])?;
    compare(&contexts, salt, true, count(50, 500), &[])
}

fn two_gpus_match_the_cpu_before_peer_access_is_enabled() -> TestResult {
    two_gpus(6, false)
}

/// Access goes one way, so that the cases meet both.
fn two_gpus_match_the_cpu_with_peer_access() -> TestResult {
    two_gpus(7, true)
}

fn two_gpus_match_the_cpu_without_peer_access_or_pools() -> TestResult {
    two_gpus(8, false)
}
