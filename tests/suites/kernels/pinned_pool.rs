//! Dropped pinned memory: kept, reused, and given back.

use super::support::SLOW;
use crate::common::{Gate, Gpu, assert_refused, drops_are_over, eventually, graph_of, host_read};
use cuda_safe::{Context, Device, PinnedBuffer, Result, Stream};
use cuda_safe_tests::{TestResult, is_simulated, sim, tests};
use cuda_sys::CUresult;

tests![
    a_drop_does_not_wait_and_busy_memory_is_not_reused.isolated(),
    reused_memory_is_zero_again,
    requests_of_similar_sizes_pin_nothing_new.sim_only(),
    closing_waits_and_gives_the_memory_back,
    a_trim_waits_for_the_last_use,
    above_the_limit_a_thread_gives_back_what_is_idle.isolated(),
    nothing_is_given_back_during_a_capture.sim_only(),
    a_shortage_empties_the_pool_first.sim_only(),
    after_a_trim_the_thread_makes_no_call.sim_only(),
    the_end_of_a_context_waits_for_other_contexts_uses,
    a_reset_leaves_kept_memory_harmless.isolated(),
];

const LEN: usize = 1024;

fn own_context() -> Result<(Context, Stream)> {
    let context = Device::get(0)?.create_context()?;
    context.new_stream().map(|stream| (context, stream))
}

/// Returns a buffer that a copy of sevens is queued into.
fn busy(stream: &Stream, sevens: &cuda_safe::DeviceBuffer<u32>) -> Result<PinnedBuffer<u32>> {
    let mut pinned = stream.context().zeroed_pinned(LEN)?;
    stream.copy(&mut pinned, sevens).map(|()| pinned)
}

/// Queues a slow kernel that writes the first `LEN` elements.
fn slow_fill(gpu: &Gpu, pinned: &mut PinnedBuffer<u32>) -> Result<()> {
    let args = (pinned.region_mut(..LEN)?, 1u32, LEN as u64, SLOW);
    // SAFETY: the region has `LEN` elements.
    unsafe { gpu.run(&gpu.stream, "fill_u32", args) }
}

fn a_drop_does_not_wait_and_busy_memory_is_not_reused() -> TestResult {
    let (context, slow) = own_context()?;
    let (quick, sevens) = (context.new_stream()?, slow.upload(&[7; LEN])?);
    slow.synchronize()?;
    let gate = Gate::on(&slow)?;
    let (stuck, done) = (busy(&slow, &sevens)?, busy(&quick, &sevens)?);
    let addresses = [stuck.as_raw(), done.as_raw()];
    drop((stuck, done));
    quick.synchronize()?;
    let (first, second) = (
        context.zeroed_pinned::<u32>(LEN)?,
        context.zeroed_pinned::<u32>(LEN)?,
    );
    assert_eq!(first.as_raw(), addresses[1], "the slow stream held it up");
    assert!(!addresses.contains(&second.as_raw()));
    drop(gate);
    slow.synchronize()?;
    assert_eq!(context.zeroed_pinned::<u32>(LEN)?.as_raw(), addresses[0]);
    assert_eq!(host_read(&second.read()?), [0; LEN]);
    Ok(())
}

fn reused_memory_is_zero_again() -> TestResult {
    let (context, stream) = own_context()?;
    let mut pinned = context.zeroed_pinned::<u8>(8000)?;
    pinned.write()?.fill(1);
    let address = pinned.as_raw();
    drop(pinned);
    for len in [5000, 8192] {
        let mut pinned = context.zeroed_pinned::<u8>(len)?;
        assert_eq!(
            (pinned.as_raw(), stream.download(&pinned)?),
            (address, vec![0; len])
        );
        pinned.write()?.fill(2);
    }
    assert_ne!(context.zeroed_pinned::<u8>(8193)?.as_raw(), address);
    Ok(())
}

fn requests_of_similar_sizes_pin_nothing_new() -> TestResult {
    let (context, _) = own_context()?;
    for len in (100_000..200_000).step_by(97) {
        context.zeroed_pinned::<u8>(len)?;
    }
    assert!(sim().count("cuMemHostRegister_v2") <= 10);
    assert_eq!(sim().count("cuMemHostUnregister"), 0);
    Ok(())
}

fn closing_waits_and_gives_the_memory_back() -> TestResult {
    let gpu = Gpu::new(own_context()?.0)?;
    let mut pinned = gpu.context.zeroed_pinned::<u32>(LEN)?;
    slow_fill(&gpu, &mut pinned)?;
    pinned.close()?;
    assert!(gpu.stream.is_done()?);
    assert_eq!(gpu.context.pinned_pool().kept(), 0);
    assert!(!is_simulated() || sim().count("cuMemHostUnregister") == 1);
    Ok(())
}

fn a_trim_waits_for_the_last_use() -> TestResult {
    let gpu = Gpu::new(own_context()?.0)?;
    let (pool, mut pinned) = (
        gpu.context.pinned_pool(),
        gpu.context.zeroed_pinned::<u32>(LEN)?,
    );
    slow_fill(&gpu, &mut pinned)?;
    drop(pinned);
    assert_eq!((pool.kept(), pool.limit()), (4 * LEN, 1 << 30));
    pool.trim()?;
    assert!(pool.kept() == 0 && gpu.stream.is_done()?);
    Ok(())
}

fn above_the_limit_a_thread_gives_back_what_is_idle() -> TestResult {
    let (context, stream) = own_context()?;
    let (pool, sevens) = (context.pinned_pool(), stream.upload(&[7; LEN])?);
    pool.set_limit(8 * LEN)?;
    let all = (0..5)
        .map(|_| busy(&stream, &sevens))
        .collect::<Result<Vec<_>>>()?;
    let newest = all[4].as_raw();
    stream.synchronize()?;
    drop(all);
    eventually(|| pool.kept() == 8 * LEN && drops_are_over());
    let reused = [
        context.zeroed_pinned::<u32>(LEN)?,
        context.zeroed_pinned(LEN)?,
    ];
    assert_eq!(reused[1].as_raw(), newest);

    let gate = Gate::on(&stream)?;
    pool.set_limit(0)?;
    drop(busy(&stream, &sevens)?);
    std::thread::sleep(std::time::Duration::from_millis(20));
    assert_eq!(pool.kept(), 4 * LEN);
    drop(gate);
    eventually(|| pool.kept() == 0 && drops_are_over());
    Ok(())
}

fn nothing_is_given_back_during_a_capture() -> TestResult {
    let (context, stream) = own_context()?;
    let (pool, pinned) = (context.pinned_pool(), context.zeroed_pinned::<u32>(LEN)?);
    pool.set_limit(0)?;
    graph_of(&stream, |_| {
        drop(pinned);
        assert_refused(pool.trim(), &["during a capture"]);
        std::thread::sleep(std::time::Duration::from_millis(20));
        assert_eq!(sim().count("cuMemHostUnregister"), 0);
        Ok(())
    })?;
    eventually(|| sim().count("cuMemHostUnregister") == 1);
    Ok(())
}

fn after_a_trim_the_thread_makes_no_call() -> TestResult {
    let (context, _) = own_context()?;
    context.pinned_pool().set_limit(0)?;
    for _ in 0..50 {
        drop(
            (0..8)
                .map(|_| context.zeroed_pinned::<u8>(1))
                .collect::<Result<Vec<_>>>()?,
        );
        context.pinned_pool().trim()?;
        // A thread sets its capture mode as it starts, which involves no context.
        let calls = || {
            let mut counts = sim().counts();
            counts.remove("cuThreadExchangeStreamCaptureMode");
            counts
        };
        let before = calls();
        eventually(drops_are_over);
        assert_eq!(calls(), before);
    }
    Ok(())
}

fn a_shortage_empties_the_pool_first() -> TestResult {
    let (context, _) = own_context()?;
    context.zeroed_pinned::<u8>(1)?;
    sim().fail_nth_of(
        "cuMemHostRegister_v2",
        1,
        CUresult::CUDA_ERROR_OUT_OF_MEMORY.0,
    );
    let _large = context.zeroed_pinned::<u8>(1 << 20)?;
    assert_eq!(context.pinned_pool().kept(), 0);
    Ok(())
}

fn the_end_of_a_context_waits_for_other_contexts_uses() -> TestResult {
    let (gpu, (context, _)) = (Gpu::primary()?, own_context()?);
    let mut pinned = context.zeroed_pinned::<u32>(LEN)?;
    slow_fill(&gpu, &mut pinned)?;
    drop(pinned);
    context.close()?;
    assert!(gpu.stream.is_done()?);
    Ok(())
}

fn a_reset_leaves_kept_memory_harmless() -> TestResult {
    if !cuda_sys::symbol::cuCtxGetId.is_available() {
        cuda_safe_tests::skip!("a reset needs CUDA 12.0");
    }
    let device = Device::get(0)?;
    let old = device.primary_context()?;
    old.pinned_pool().set_limit(40 << 10)?;
    drop(
        (0..30)
            .map(|_| old.zeroed_pinned::<u8>(1))
            .collect::<Result<Vec<_>>>()?,
    );
    // SAFETY: no other thread of the caller's exists.
    unsafe { device.reset() }?;
    let new = device.primary_context()?;
    let (stream, mut pinned) = (new.new_stream()?, new.zeroed_pinned::<u8>(1)?);
    assert_refused(old.zeroed_pinned::<u8>(1), &["reset"]);
    old.close()?;
    stream.fill(&mut pinned, 1)?;
    assert_eq!(*pinned.read()?, [1]);
    Ok(())
}
