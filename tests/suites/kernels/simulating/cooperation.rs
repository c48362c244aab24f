//! Threads that work together: in a warp, a block, a cluster and a grid, and with asynchronous copies.

use super::{check, load};
use cuda_safe::{CompileOptions, LaunchConfig};
use cuda_safe_tests::{TestResult, driver_is_at_least, skip, tests};

tests![
    lanes_exchange_values_and_run_in_step,
    cooperative_groups_meet_and_copy,
    bulk_copies_go_both_ways,
];

/// The threads in the warp of `thread`.
fn warp(thread: u32) -> impl Iterator<Item = u32> + Clone {
    thread / 32 * 32..thread / 32 * 32 + 32
}

/// The mask of those of them that are `chosen`.
fn mask(thread: u32, chosen: impl Fn(u32) -> bool) -> u32 {
    warp(thread)
        .filter(|&t| chosen(t))
        .map(|t| 1 << (t % 32))
        .sum()
}

fn lanes_exchange_values_and_run_in_step() -> TestResult {
    let module = load(include_str!("warps.cuh"), &CompileOptions::new())?;
    let block =
        |name, expected: fn(u32) -> u32| check(&module, name, LaunchConfig::new(1, 64), expected);
    block("reductions", |t| {
        let half = warp(t).filter(|other| other % 2 == t % 2);
        let (least, most) = if t < 32 { (-40, -9) } else { (-8, -1) };
        let bits = half.clone().fold(31, |all, t| all ^ (t * t));
        (half.sum::<u32>() + bits).wrapping_add_signed(1000 * least + most)
    })?;
    block("matches", |t| {
        mask(t, |other| other % 5 == t % 5) + 1 + 4 * u32::from(t < 32)
    })?;
    block("masks", |t| {
        32 + if t % 3 == 0 {
            mask(t, |t| t % 3 == 0)
        } else {
            0
        }
    })?;
    block("rounds", |t| {
        (0..=t % 4)
            .map(|round| (32 - 8 * round) << (8 * round))
            .sum()
    })?;
    block("volatile_sum", |_| (0..64).sum())?;
    block("volatile_spread", |t| t + 1)?;
    block("counting", |_| 22 + 100 + 400)?;
    block("named_barriers", |t| if t < 32 { 5 * (t + 32) } else { t })?;
    block("lock", |_| (0..64).sum())?;
    check(&module, "relay", LaunchConfig::new(4, 32), |t| 3 - t / 32)
}

fn cooperative_groups_meet_and_copy() -> TestResult {
    // The wide tiles of CUDA 11 have functions that are not marked as device code.
    let options = CompileOptions::new().option("-default-device");
    let module = load(include_str!("groups.cuh"), &options)?;
    let block =
        |name, expected: fn(u32) -> u32| check(&module, name, LaunchConfig::new(1, 64), expected);
    block("tiles", |t| {
        let first = t / 8 * 8;
        (8 * first + 28) * 1000 + 2 * (t % 8 + 1) + (first + 3) * 1_000_000
    })?;
    block("coalesced", |t| {
        let group = warp(t).filter(|t| t % 5 < 2);
        let last = group.clone().filter(|other| other % 5 == t % 5).max();
        let (rank, size) = (
            group.clone().filter(|&other| other < t).count(),
            group.count(),
        );
        last.map_or(t, |last| (rank + 100 * size) as u32 + 10_000 * last)
    })?;
    check(&module, "wide_tiles", LaunchConfig::new(2, 128), |t| {
        (t / 64 * 64..).take(64).sum()
    })?;
    block("pipeline", |t| 163 - t + 1002 + 4 * t)?;
    block("group_copy", |t| 512 + 255 - 4 * t)?;
    block("phases", |t| 256 * 6 + 3 * (63 - t))?;
    check(
        &module,
        "grid",
        LaunchConfig::new(4, 64).cooperative(),
        |t| (t + 210) % 256 + 3000,
    )?;
    check(
        &module,
        "cluster",
        LaunchConfig::new(8, 64).cluster(4),
        |t| {
            let next = (t + 64) % 256;
            t / 256 * 256 + next + next / 64 * 1_000_000 + if t % 256 < 64 { 256_000 } else { 0 }
        },
    )
}

/// Brings words 1024 to 1055 to shared memory, and from there to the start of the buffer.
const BULK: &str = ".version 8.0
.target sm_90
.address_size 64
.visible .entry bulk(.param .u64 out) {
    .shared .align 16 .b8 words[128];
    .shared .align 8 .b64 barrier;
    .reg .b64 %out, %state;
    .reg .pred %leads, %done;
    ld.param.u64 %out, [out];
    elect.sync _|%leads, -1;
    @%leads mbarrier.init.shared.b64 [barrier], 1;
    fence.proxy.async;
    bar.sync 0;
    @%leads mbarrier.arrive.expect_tx.shared.b64 %state, [barrier], 128;
    @%leads cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [words], [%out+4096], 128, [barrier];
wait:
    mbarrier.try_wait.parity.shared.b64 %done, [barrier], 0;
    @!%done bra wait;
    @%leads cp.async.bulk.global.shared::cta.bulk_group [%out], [words], 128;
    cp.async.bulk.commit_group;
    cp.async.bulk.wait_group 0;
    ret;
}";

fn bulk_copies_go_both_ways() -> TestResult {
    let context = cuda_safe::Device::get(0)?.primary_context()?;
    if !driver_is_at_least(12, 0) || context.device().compute_capability()? < (9, 0) {
        skip!("needs CUDA 12.0 and compute capability 9.0");
    }
    check(
        &context.load_ptx(BULK)?,
        "bulk",
        LaunchConfig::new(1, 32),
        |t| 1024 + t,
    )
}
