//! Seeded random programs, each of which must give the bytes that it gives when run in sequence.

mod choose;
mod op;
mod part;
mod plan;
mod program;

mod mix {
    include!("../generated/mix.rs");
}

use super::support::Rig;
use anyhow::{Context as _, ensure};
use cuda_safe::Stream;
use cuda_safe_tests::{TestResult, child, count, is_simulated, rng, seed, sim, tests};
use program::Program;
use std::ops::RangeInclusive;

tests![
    programs_on_few_streams_match_the_sequence,
    programs_on_many_streams_match_the_sequence,
    programs_on_few_streams_of_two_contexts_match_the_sequence,
    programs_on_many_streams_of_two_contexts_match_the_sequence,
    programs_with_graphs_on_few_streams_match_the_sequence,
    programs_with_graphs_on_many_streams_match_the_sequence,
    programs_with_graphs_over_two_contexts_match_the_sequence,
    programs_fail_without_their_waits.sim_only(),
    programs_without_waits.scenario(),
];

fn programs_on_few_streams_match_the_sequence() -> TestResult {
    check(1, 1..=3, false)
}

fn programs_on_many_streams_match_the_sequence() -> TestResult {
    check(1, 4..=8, false)
}

fn programs_on_few_streams_of_two_contexts_match_the_sequence() -> TestResult {
    check(2, 2..=3, false)
}

fn programs_on_many_streams_of_two_contexts_match_the_sequence() -> TestResult {
    check(2, 4..=8, false)
}

fn programs_with_graphs_on_few_streams_match_the_sequence() -> TestResult {
    check(1, 1..=3, true)
}

fn programs_with_graphs_on_many_streams_match_the_sequence() -> TestResult {
    check(1, 4..=8, true)
}

fn programs_with_graphs_over_two_contexts_match_the_sequence() -> TestResult {
    check(2, 2..=8, true)
}

/// A context with its kernels.
pub struct Site {
    rig: Rig,
    generated: mix::Kernels,
}

fn sites(contexts: usize) -> cuda_safe::Result<Vec<Site>> {
    let site = |rig: Rig| {
        // SAFETY: the kernel only indexes its views.
        unsafe { mix::Kernels::load(rig.context()) }.map(|generated| Site { rig, generated })
    };
    let rigs = [Rig::primary, Rig::second].into_iter().take(contexts);
    rigs.map(|rig| site(rig()?)).collect()
}

fn site_of<'a>(sites: &'a [Site], stream: &Stream) -> &'a Site {
    let found = sites.iter().find(|it| it.rig.context() == stream.context());
    found.expect("every stream is in one of the contexts")
}

fn check(contexts: usize, streams: RangeInclusive<usize>, graphs: bool) -> TestResult {
    let (sites, mut rng) = (sites(contexts)?, rng());
    for streams in streams.cycle().take(count(15, 15)) {
        let seed = rng.u64(..);
        let name = || format!("program {seed} on {streams} streams");
        let wrong = Program::run(seed, &sites, streams, graphs).with_context(name)?;
        let faults = if is_simulated() {
            sim().take_faults()
        } else {
            Vec::new()
        };
        ensure!(
            faults.is_empty(),
            "{}: {:#?}",
            name(),
            &faults[..faults.len().min(5)]
        );
        ensure!(
            wrong.is_empty(),
            "{} read wrong values from {wrong:?}",
            name()
        );
    }
    Ok(())
}

fn programs_fail_without_their_waits() -> TestResult {
    // A process for each, as a use after free faults the device for good.
    let mut reports = String::new();
    for (index, seed) in (seed()..seed() + 60).enumerate() {
        if index >= 6 && reports.contains("race on") {
            break;
        }
        let mut command = child(programs_without_waits);
        command.env("CUDA_SAFE_TEST_SEED", seed.to_string());
        let output = command
            .env("CUDA_SAFE_TEST_COUNT", "1")
            .env("RUST_BACKTRACE", "0")
            .output()?;
        let report = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success(), "seed {seed} passed");
        assert!(
            report.contains("race on") || report.contains("dead address"),
            "{report}"
        );
        reports += &report;
    }
    assert!(reports.contains("race on"), "{reports}");
    Ok(())
}

fn programs_without_waits() -> TestResult {
    sim().ignore_waits(true);
    check(2, 4..=8, true)
}
