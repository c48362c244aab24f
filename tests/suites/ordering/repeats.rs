//! Loops that repeat a launch or a copy, and whatever interrupts them.

use super::support::{LEN, Rig, host_read, host_write};
use crate::common::{Gpu, assert_refused, graph_of};
use cuda_safe::{Device, DeviceBuffer, Error, LaunchConfig, Result, Stream};
use cuda_safe_tests::{TestResult, count, driver_is_at_least, skip, tests};
use std::thread;

tests![
    another_stream_is_ordered_against_a_loop_and_the_loop_against_it.sim_only(),
    a_guard_waits_for_the_last_round.sim_only(),
    a_drop_waits_for_the_last_round.sim_only(),
    a_global_is_ordered_against_a_loop_of_its_kernels.sim_only(),
    a_loop_is_stale_after_a_reset.sim_only(),
    a_loop_still_checks_sizes.sim_only(),
    a_loop_still_checks_shapes_and_contexts.sim_only(),
    a_loop_never_races_with_replays_and_launches_on_other_threads.sim_only(),
];

/// More than the 64 uses that get an event after memory has changed hands.
const ROUNDS: usize = 70;

type Buffer = DeviceBuffer<u32>;
type Transfer = fn(&Rig, &Stream, &mut Buffer, &Buffer) -> Result<()>;

/// A launch, a flat copy, and a copy that needs a plan.
const TRANSFERS: [Transfer; 3] = [
    |rig, stream, dst, src| rig.slow_copy(stream, dst, src),
    |_, stream, dst, src| stream.copy(dst, src),
    |_, stream, dst, src| {
        let shape = [2, LEN / 2];
        stream.copy(
            dst.view_mut(shape)?.slice((.., ..4))?,
            src.view(shape)?.slice((.., ..4))?,
        )
    },
];

/// Runs a loop, and leaves only its last round unfinished: nothing else can order what follows.
fn repeat(stream: &Stream, mut round: impl FnMut() -> Result<()>) -> Result<()> {
    (0..ROUNDS).try_for_each(|_| round())?;
    stream.synchronize()?;
    round()
}

fn another_stream_is_ordered_against_a_loop_and_the_loop_against_it() -> TestResult {
    let rig = Rig::primary()?;
    let [a, near] = rig.streams()?;
    for b in [&near, &Rig::second()?.gpu.stream] {
        for transfer in TRANSFERS {
            for writes_source in [false, true] {
                let (mut dst, mut src) = (a.zeroed(LEN)?, a.upload(&[1; LEN])?);
                let mut seen = b.zeroed::<u32>(LEN)?;
                repeat(&a, || transfer(&rig, &a, &mut dst, &src))?;
                match writes_source {
                    true => b.copy(&mut src, &seen)?,
                    false => b.copy(&mut seen, &dst)?,
                }
                transfer(&rig, &a, &mut dst, &src)?;
                let expected = u32::from(!writes_source);
                assert_eq!([a.download(&dst)?[0], b.download(&seen)?[0]], [expected; 2]);
            }
        }
    }
    Ok(())
}

fn a_guard_waits_for_the_last_round() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, mut value) = (&rig.gpu.stream, 0);
    let (mut pinned, mut data) = (
        rig.context().zeroed_pinned(LEN)?,
        stream.zeroed::<u32>(LEN)?,
    );
    repeat(stream, || {
        value += 1;
        rig.slow_fill(stream, &mut pinned, value)
    })?;
    assert_eq!(host_read(&pinned.read()?), [value; LEN]);

    let mut source = rig.context().zeroed_pinned::<u32>(LEN)?;
    repeat(stream, || stream.copy(&mut data, &source))?;
    host_write(&mut source.write()?).fill(9);
    assert_eq!(stream.download(&data)?, [0; LEN]);
    Ok(())
}

fn a_drop_waits_for_the_last_round() -> TestResult {
    for transfer in TRANSFERS {
        // Each round ends by unloading the module and dropping the stream, too.
        let rig = Rig::primary()?;
        let [stream] = rig.streams()?;
        let (mut dst, src) = (stream.zeroed(LEN)?, stream.zeroed_plain(LEN)?);
        let mut pinned = rig.context().zeroed_pinned::<u32>(LEN)?;
        repeat(&stream, || transfer(&rig, &stream, &mut dst, &src))?;
        src.close()?;
        repeat(&stream, || stream.copy(&mut pinned, &dst))?;
        pinned.close()?;
        repeat(&stream, || rig.slow_fill(&stream, &mut dst, 1))?;
        drop(stream);
        dst.close()?;
    }
    Ok(())
}

fn a_global_is_ordered_against_a_loop_of_its_kernels() -> TestResult {
    let rig = Rig::primary()?;
    let ([a, b], add) = (rig.streams()?, rig.gpu.kernel("count")?);
    let mut counter = rig.gpu.module.global::<u32>("counter")?;
    // SAFETY: the kernel takes a count and a delay, and only this stream runs it.
    let round = || unsafe { a.launch(&add, LaunchConfig::new(1, 1), (1u64, 0u64)) };
    repeat(&a, round)?;
    assert_eq!(b.download(&counter)?, [ROUNDS as u32 + 1]);
    repeat(&a, round)?;
    b.fill(&mut counter, 0)?;
    round()?;
    assert_eq!(b.download(&counter)?, [1]);
    Ok(())
}

fn a_loop_is_stale_after_a_reset() -> TestResult {
    if !cuda_sys::symbol::cuCtxGetId.is_available() {
        skip!("a reset needs CUDA 12.0");
    }
    for transfer in TRANSFERS {
        let (device, rig) = (Device::get(0)?, Rig::primary()?);
        let stream = &rig.gpu.stream;
        let (mut dst, src) = (stream.zeroed(LEN)?, stream.zeroed(LEN)?);
        // With the context current, a call asks the driver the least.
        let _current = rig.context().make_current()?;
        repeat(stream, || transfer(&rig, stream, &mut dst, &src))?;
        // SAFETY: the test is alone in its process, on one thread, with one context.
        unsafe { device.reset() }?;
        let successor = device.primary_context()?.new_stream()?;
        for stream in [stream, &successor] {
            let outcome = transfer(&rig, stream, &mut dst, &src);
            assert!(
                matches!(outcome, Err(Error::ContextDestroyed)),
                "{outcome:?}"
            );
        }
    }
    Ok(())
}

fn a_loop_still_checks_sizes() -> TestResult {
    if !driver_is_at_least(12, 4) {
        skip!("the sizes of parameters need CUDA 12.4");
    }
    let rig = Rig::primary()?;
    let (stream, fill) = (&rig.gpu.stream, rig.gpu.kernel("fill_u32")?);
    let (mut data, one) = (stream.zeroed::<u32>(LEN)?, LaunchConfig::new(1, 1));
    repeat(stream, || rig.slow_fill(stream, &mut data, 1))?;
    // SAFETY: both launches are refused.
    let (wide, few) = unsafe {
        (
            stream.launch(&fill, one, (&mut data, 2u64, 1u64, 0u64)),
            stream.launch(&fill, one, (&mut data, 2u32)),
        )
    };
    assert_refused(wide, &["argument 1", "has 8 bytes"]);
    assert_refused(few, &["takes 4 arguments and got 2"]);
    assert_eq!(stream.download(&data)?, [1; LEN]);
    Ok(())
}

fn a_loop_still_checks_shapes_and_contexts() -> TestResult {
    let rig = Rig::primary()?;
    let other = Rig::new(Gpu::new(Device::get(1)?.primary_context()?)?)?;
    let (here, there) = (&rig.gpu.stream, &other.gpu.stream);
    let (mut ours, mut theirs) = (here.zeroed::<u32>(LEN)?, there.zeroed::<u32>(LEN)?);
    repeat(here, || rig.slow_fill(here, &mut ours, 1))?;
    repeat(there, || other.slow_fill(there, &mut theirs, 1))?;
    assert_refused(rig.slow_fill(there, &mut theirs, 2), &["load it there too"]);
    assert_refused(other.slow_fill(here, &mut ours, 2), &["load it there too"]);
    assert_refused(
        rig.slow_fill(here, &mut theirs, 2),
        &["out of the kernel's reach"],
    );
    let fill = rig.gpu.kernel("fill_u32")?;
    // SAFETY: the arguments match, and the kernel stays within the first element.
    let mut launch = |config| unsafe { here.launch(&fill, config, (&mut ours, 2u32, 1u64, 0u64)) };
    assert_refused(launch(LaunchConfig::new(1, 2048)), &["a block of"]);
    launch(LaunchConfig::new(0, 1))?;
    assert_eq!(
        [here.download(&ours)?, here.download(&theirs)?],
        [[1; LEN]; 2]
    );
    Ok(())
}

fn a_loop_never_races_with_replays_and_launches_on_other_threads() -> TestResult {
    let rig = Rig::primary()?;
    let [looping, replaying] = rig.streams()?;
    let (add, one) = (rig.gpu.kernel("saxpy_u32")?, looping.upload(&[1u32])?);
    let increment = |stream: &Stream, total: &mut Buffer| {
        let args = (total, &one, 1u32, 1u64, 0u64);
        // SAFETY: both buffers have the one element.
        unsafe { stream.launch(&add, LaunchConfig::new(1, 1), args) }
    };
    for _ in 0..count(100, 100) {
        // New memory each time: once it has changed hands, it takes long to settle again.
        let (mut total, mut aside) = (looping.zeroed(1)?, looping.zeroed(1)?);
        let graph = graph_of(&replaying, |stream| increment(stream, &mut total))?;
        increment(&looping, &mut total)?;
        let rounds = thread::scope(|scope| -> Result<u32> {
            let replay = scope.spawn(|| replaying.replay(&graph));
            let launch = scope.spawn(|| increment(&looping, &mut aside));
            let mut rounds = 1;
            while !replay.is_finished() {
                // The launch in progress is then all that the replay has to wait for.
                looping.synchronize()?;
                increment(&looping, &mut total)?;
                rounds += 1;
            }
            replay
                .join()
                .unwrap()
                .and(launch.join().unwrap())
                .map(|()| rounds)
        })?;
        assert_eq!(
            [looping.download(&total)?, looping.download(&aside)?],
            [[rounds + 1], [1]]
        );
    }
    Ok(())
}
