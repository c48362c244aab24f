//! What a call costs the host.

use std::borrow::Borrow;
use std::hint::black_box;

use anyhow::{Result, ensure};
use cuda_safe::{DeviceBuffer, Function, LaunchConfig, Source, Stream};
use cudarc::driver::PushKernelArg;

use super::Outcome;
use crate::contest::{Contest, wall};
use crate::raw::{self, cu, parameter};
use crate::rig::{PTX, Rig, mix};

/// Calls in a row. With cudarc's events they are still far from filling the launch queue.
pub const BURST: u32 = 64;

/// The destination of a launch or a copy.
pub type Words = DeviceBuffer<u32>;

/// Returns `len` random words.
pub fn words(seed: u64, len: u32) -> Vec<u32> {
    (0..len)
        .map(|index| mix(seed << 32 | u64::from(index)) as u32)
        .collect()
}

/// Fails unless `found` holds `expected`.
pub fn verify(stream: &Stream, found: impl Source<u32>, expected: &[u32]) -> Result<()> {
    ensure!(stream.download(found)? == expected, "the result is wrong");
    Ok(())
}

/// Returns the time of each call in a burst, and then waits for `stream`.
pub fn burst(stream: &Stream, call: impl FnMut() -> Result<()>) -> Result<f64> {
    let time = wall(BURST, call)?;
    stream.synchronize()?;
    Ok(time)
}

/// Enters `ours`, with the context current and with none, and `driver`, and checks them.
fn contest<'a>(
    rig: &'a Rig,
    dst: &'a mut Words,
    expected: &[u32],
    ours: impl Fn(&mut Words) -> Result<()> + Copy + 'a,
    driver: impl Fn(&mut Words) -> Result<()> + 'a,
) -> Result<Contest<'a, Words>> {
    let stream = &rig.stream;
    let mut contest = Contest::new(dst);
    contest.add("ours", move |dst| burst(stream, || ours(dst)));
    contest.add("driver", move |dst| burst(stream, || driver(dst)));
    contest.add("ours_not_current", move |dst| {
        raw::set_current(None)?;
        let time = burst(stream, || ours(dst));
        raw::set_current(Some(&rig.context)).and(time)
    });
    contest.check(
        |dst| Ok(stream.fill(dst, 0)?),
        |dst| verify(stream, &*dst, expected),
    )?;
    Ok(contest)
}

/// A kernel with three buffers, while a second stream exists.
pub fn launch(rig: &Rig, _: &str) -> Result<Outcome> {
    launch_of(rig, &rig.module.function("add")?, true)
}

/// Like [`launch`], where we ask the module for the kernel each time, and the driver keeps it.
pub fn launch_by_name(rig: &Rig, _: &str) -> Result<Outcome> {
    let find = || rig.module.function(black_box("add"));
    launch_with(rig, &find()?, find, false)
}

/// Like [`launch`] in a trace. That is soon long enough for our time to include reading the earlier launches' events.
pub fn launch_traced(rig: &Rig, _: &str) -> Result<Outcome> {
    let add = rig.module.function("add")?;
    // With the usual limit, a quick host would fill the trace, and its last launches would cost less.
    let (trace, outcome) =
        cuda_safe::trace::record_up_to(usize::MAX, || launch_of(rig, &add, false));
    let is_whole = trace.operations().len() >= BURST as usize && trace.untimed() == 0;
    ensure!(
        is_whole || outcome.is_err(),
        "the trace lacks launches: {trace}"
    );
    outcome
}

/// Like [`launch`], with the kernel `add` of any module.
pub fn launch_of(rig: &Rig, add: &Function, with_cudarc: bool) -> Result<Outcome> {
    launch_with(rig, add, || Ok(add), with_cudarc)
}

/// `find` gives us the kernel for each launch.
fn launch_with<F: Borrow<Function>>(
    rig: &Rig,
    add: &Function,
    find: impl Fn() -> cuda_safe::Result<F> + Copy,
    with_cudarc: bool,
) -> Result<Outcome> {
    let (stream, _second) = (&rig.stream, rig.context.new_stream()?);
    let len = 32;
    let config = LaunchConfig::new(1, len);
    let (left, right) = (words(1, len), words(2, len));
    let expected: Vec<_> = left
        .iter()
        .zip(&right)
        .map(|(a, b)| a.wrapping_add(*b))
        .collect();
    let (a, b) = (stream.upload(&left)?, stream.upload(&right)?);
    let mut sum = stream.zeroed(expected.len())?;
    let addresses = [sum.as_raw(), a.as_raw(), b.as_raw()];

    // SAFETY: each thread has its own element of the three buffers.
    let ours =
        |sum: &mut Words| Ok(unsafe { stream.launch(find()?.borrow(), config, (sum, &a, &b)) }?);
    // SAFETY: the same, and only this stream uses the buffers.
    let driver = |_: &mut Words| unsafe {
        raw::launch(stream, add, config, addresses.each_ref().map(parameter))
    };
    let mut contest = contest(rig, &mut sum, &expected, ours, driver)?;
    if !with_cudarc {
        return Ok(contest.run(rig.rounds(2.0, 101))?.into());
    }
    contest.invite("cudarc", |_| {
        let stream = rig.cudarc()?;
        let second = stream.context().new_stream()?;
        let add = stream
            .context()
            .load_module(PTX.into())?
            .load_function("add")?;
        let (a, b) = (stream.clone_htod(&left)?, stream.clone_htod(&right)?);
        let mut sum = stream.alloc_zeros::<u32>(expected.len())?;
        let config = cudarc::driver::LaunchConfig {
            grid_dim: (1, 1, 1),
            block_dim: (len, 1, 1),
            shared_mem_bytes: 0,
        };
        let on = stream.clone();
        let launch = move |sum: &mut cudarc::driver::CudaSlice<u32>| {
            // SAFETY: each thread has its own element of the three buffers.
            unsafe {
                on.launch_builder(&add)
                    .arg(sum)
                    .arg(&a)
                    .arg(&b)
                    .launch(config)
            }?;
            Ok(())
        };
        launch(&mut sum)?;
        let result = stream.clone_dtoh(&sum)?;
        stream.synchronize()?;
        ensure!(result == expected, "its result is wrong");
        Ok(move |_: &mut Words| {
            let _alive = &second;
            let time = wall(BURST, || launch(&mut sum))?;
            stream.synchronize()?;
            Ok(time)
        })
    });
    Ok(contest.run(rig.rounds(2.0, 101))?.into())
}

/// A copy of 4 KiB on the device.
pub fn small_copy(rig: &Rig, _: &str) -> Result<Outcome> {
    let (stream, expected) = (&rig.stream, words(3, 1024));
    let (mut dst, src) = (stream.zeroed(expected.len())?, stream.upload(&expected)?);
    let (to, from, on) = (dst.as_raw(), src.as_raw(), stream.as_raw());

    let ours = |dst: &mut Words| Ok(stream.copy(dst, &src)?);
    // SAFETY: both buffers have 4 KiB, and only this stream uses them.
    let driver = |_: &mut Words| unsafe { cu!(cuMemcpyDtoDAsync_v2(to, from, 4096, on)) };
    let contest = contest(rig, &mut dst, &expected, ours, driver)?;
    Ok(contest.run(rig.rounds(1.5, 101))?.into())
}

/// Allocating 64 MiB uninitialized, dropping it and synchronizing.
pub fn alloc_cycle(rig: &Rig, _: &str) -> Result<Outcome> {
    /// Cycles in a row.
    const CYCLES: u32 = 16;
    let (stream, bytes) = (&rig.stream, rig.size(64 << 20, 4096));
    let mut nothing = ();
    let mut contest = Contest::new(&mut nothing);
    contest.add("ours", |()| {
        wall(CYCLES, || {
            // SAFETY: nothing reads the buffer.
            drop(black_box(unsafe { stream.uninit::<u8>(bytes) }?));
            Ok(stream.synchronize()?)
        })
    });
    contest.add("driver", |()| {
        wall(CYCLES, || {
            let mut address = 0;
            // SAFETY: the stream is alive, and what is freed is what was just allocated.
            unsafe {
                cu!(cuMemAllocAsync(&mut address, bytes, stream.as_raw()))?;
                cu!(cuMemFreeAsync(address, stream.as_raw()))?;
            }
            raw::synchronize(stream)
        })
    });
    contest.invite("cudarc", |()| {
        let stream = rig.cudarc()?;
        let cycle = move || {
            // SAFETY: nothing reads the buffer.
            drop(black_box(unsafe { stream.alloc::<u8>(bytes) }?));
            Ok(stream.synchronize()?)
        };
        cycle()?;
        Ok(move |(): &mut ()| wall(CYCLES, &cycle))
    });
    Ok(contest.run(rig.rounds(1.5, 31))?.into())
}
