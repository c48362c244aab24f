//! Many threads on the same handles.

use std::ptr::null_mut;
use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::channel;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context as _;
use cuda_safe::{Context, Device, Error, Result, Stream};
use cuda_safe_tests::{Rng, TestResult, count, is_sanitized, is_simulated, seed, tests};

use super::kinds::{GRAPH, KINDS, filled_on, holds};
use super::support::{current, raw, shared_sites, site};
use crate::common::Gpu;

tests![
    sixteen_threads_share_handles_of_every_type
        .isolated()
        .timeout(600),
    threads_pass_memory_from_blocking_streams_to_another_context.isolated(),
    captures_survive_what_other_threads_do_in_their_context.isolated(),
    threads_race_to_start_and_end_the_primary_context.sim_only(),
];

/// Runs `work` on each of `threads` threads, and returns the first failure.
///
/// compute-sanitizer can deadlock when a thread that has a per-thread stream ends while another calls the driver.
/// So under it they end one by one, after all the work.
fn together(threads: u64, work: impl Fn(u64, Rng) -> TestResult + Sync) -> TestResult {
    let (work, (working, all_done)) = (&work, channel::<()>());
    thread::scope(|scope| {
        let running = Vec::from_iter((0..threads).map(|index| {
            let (working, (held_back, released)) = (working.clone(), channel::<()>());
            let thread = scope.spawn(move || {
                let outcome = work(index, Rng::with_seed(seed() << 8 | index));
                drop(working);
                let _ = released.recv();
                outcome
            });
            (is_sanitized().then_some(held_back), thread)
        }));
        drop(working);
        let _ = all_done.recv();
        running.into_iter().try_for_each(|(held_back, thread)| {
            drop(held_back);
            thread.join().expect("no thread panics")
        })
    })
}

/// Returns new sites in the same two contexts.
fn beside([first, second]: &[Gpu; 2]) -> Result<[Gpu; 2]> {
    Ok([site(first.context.clone())?, site(second.context.clone())?])
}

fn sixteen_threads_share_handles_of_every_type() -> TestResult {
    let shared = shared_sites()?;
    let mut slots = Vec::new();
    for (home, site) in shared.iter().enumerate() {
        for &kind in KINDS.iter() {
            slots.push((home, kind, RwLock::new(kind.make(site, 1)?)));
        }
    }
    // Steps for each thread on the simulator, and seconds on a GPU.
    let (length, start) = (count(150, 60), Instant::now());
    let goes_on = |&step: &usize| match is_simulated() {
        true => step < length,
        false => start.elapsed() < Duration::from_secs(length as u64),
    };
    together(16, |_, mut rng| {
        let own = beside(&shared)?;
        for step in (0..).take_while(goes_on) {
            // The threads move through the list together, so that they meet.
            let (home, kind, slot) = &slots[(step / 3 + rng.usize(..4)) % slots.len()];
            let roams = slot.read().unwrap().roams();
            let sites = if rng.bool() { &own } else { &shared };
            let site = &sites[if roams { rng.usize(..2) } else { *home }];
            let guard = rng
                .bool()
                .then(|| shared[rng.usize(..2)].context.make_current())
                .transpose()?;
            let before = current();
            match rng.u8(..16) {
                0 if kind.name() != GRAPH => {
                    kind.make(&sites[*home], rng.u32(..)).and_then(|new| {
                        let old = std::mem::replace(&mut *slot.write().unwrap(), new);
                        old.close()
                    })
                }
                0..6 => slot.write().unwrap().queue(site, rng.u32(..)),
                _ => slot.read().unwrap().check(site),
            }
            .with_context(|| format!("step {step}, {}", kind.name()))?;
            assert_eq!(current(), before);
            drop(guard);
        }
        Ok(())
    })
}

/// Driver 13.0 crashes here if a stream waits directly for another context's per-thread stream.
fn threads_pass_memory_from_blocking_streams_to_another_context() -> TestResult {
    let sites = shared_sites()?;
    let mut streams = Vec::new();
    for Gpu { context, .. } in &sites {
        let (_guard, mut raw) = (context.make_current()?, null_mut());
        // SAFETY: the pointer is valid for the call, and the stream is destroyed after its handle.
        let blocking = unsafe {
            raw!(cuStreamCreate(&mut raw, 0));
            Stream::from_raw(context, raw)?
        };
        streams.push([
            blocking,
            context.legacy_stream()?,
            context.per_thread_stream()?,
        ]);
    }
    together(16, |_, mut rng| {
        let own = beside(&sites)?;
        for _ in 0..count(6, 400) {
            let (home, stamp) = (rng.usize(..2), rng.u32(..));
            let (stream, other) = (&streams[home][rng.usize(..3)], &own[1 - home]);
            // A drop makes a stream of the buffer's context wait too.
            let filled = filled_on(stream, other, stamp)?;
            assert!(rng.u8(..4) > 0 || holds(&other.stream, &filled, stamp)?);
        }
        Ok(())
    })?;
    for [blocking, ..] in streams {
        let raw = blocking.as_raw();
        blocking.close()?;
        // SAFETY: the stream is this test's, and its handle is gone.
        unsafe { raw!(cuStreamDestroy_v2(raw)) };
    }
    Ok(())
}

fn captures_survive_what_other_threads_do_in_their_context() -> TestResult {
    let context = Device::get(0)?.primary_context()?;
    let graph = KINDS
        .iter()
        .find(|kind| kind.name() == GRAPH)
        .expect("it is listed");
    let done = AtomicBool::new(false);
    together(4, |index, mut rng| {
        let site = site(context.clone())?;
        if index == 0 {
            let captured =
                (0..count(100, 100)).try_for_each(|_| graph.make(&site, 1)?.check(&site));
            done.store(true, Ordering::Relaxed);
            return captured.context("a capture");
        }
        while !done.load(Ordering::Relaxed) {
            let kind = KINDS[rng.usize(..KINDS.len())];
            kind.make(&site, 1)
                .and_then(|handle| handle.check(&site))
                .context(kind.name())?;
            match context.synchronize() {
                Err(Error::Capture(_)) => {}
                other => other.context("synchronizing")?,
            }
        }
        Ok(())
    })
}

fn threads_race_to_start_and_end_the_primary_context() -> TestResult {
    let device = Device::get(0)?;
    together(8, |_, mut rng| {
        for _ in 0..count(100, 100) {
            let context = device.primary_context()?;
            let guard = context.make_current()?;
            assert_eq!(Context::current()?.as_ref(), Some(&context));
            let (stream, value) = (context.new_stream()?, rng.u32(..));
            assert_eq!(stream.download(&stream.upload(&[value])?)?, [value]);
            drop((stream, guard, context));
            thread::yield_now();
        }
        Ok(())
    })
}
