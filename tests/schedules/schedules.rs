//! Threads run random operations on shared memory and streams, while driver calls fail at random.
//!
//! Shuttle switches threads at every lock and atomic of the library, and reports a deadlock. The
//! simulator reports a race, a use after a free, and a leak. Shuttle's threads share one thread of the
//! system, and so one current context.

use cuda_safe_sim::Sim;
use scheduled::sys::{self, CUresult};
use scheduled::{
    Context, ContextRegionMut, Device, DeviceBuffer, Error, Graph, LaunchConfig, PinnedBuffer,
    PinnedRead, Result, SharedBuffer, Stream,
};
use shuttle::rand::{Rng, thread_rng};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, Runner, thread};
use std::sync::atomic::{AtomicU32, Ordering};

const PTX: &str = include_str!("../kernels/common.ptx");
const LEN: usize = 4;
const THREADS: usize = 3;
const STEPS: usize = 6;

/// What the threads share.
struct World {
    sim: Sim,
    context: Context,
    /// One fewer than there are threads.
    streams: [Stream; THREADS - 1],
    /// Each adds one to all of `counts`. The second also copies that into `pinned`.
    graphs: [Graph; 2],
    counts: DeviceBuffer<u32>,
    pinned: PinnedBuffer<u32>,
    /// Pinned, and always written whole.
    shared: SharedBuffer<u32>,
    replays: AtomicU32,
}

impl World {
    fn new(context: &Context) -> Result<Self> {
        let streams = [context.new_stream()?, context.new_stream()?];
        let saxpy = context.load_ptx(PTX)?.function("saxpy_u32")?;
        let (ones, mut counts) = (streams[0].upload(&[1u32; LEN])?, streams[1].zeroed(LEN)?);
        let mut pinned = context.zeroed_pinned(LEN)?;
        let mut capture = |copies| {
            let stream = &streams[0];
            stream.capture(|_| {
                let args = (&mut counts, &ones, 1u32, LEN as u64, 0u64);
                // SAFETY: both buffers have `LEN` elements.
                unsafe { stream.launch(&saxpy, LaunchConfig::new(1, 1), args) }?;
                if copies {
                    stream.copy(&mut pinned, &counts)
                } else {
                    Ok(())
                }
            })
        };
        Ok(Self {
            sim: Sim::attach().expect("this runs on the simulator"),
            context: context.clone(),
            graphs: [capture(false)?.0, capture(true)?.0],
            streams,
            counts,
            pinned,
            shared: context.zeroed_pinned(LEN)?.into_shared(),
            replays: AtomicU32::new(0),
        })
    }

    /// Runs one random operation. `own` is this thread's part of a buffer.
    fn step(&self, own: &mut ContextRegionMut<'_, u32>) -> Result<()> {
        let pick = |count| thread_rng().gen_range(0..count);
        let (stream, other) = (&self.streams[pick(2)], &self.streams[pick(2)]);
        let assert_whole = |counts: &[u32]| assert_eq!(counts, [counts[0]; LEN]);
        let check_guard = |guard: PinnedRead<'_, u32>| {
            thread::yield_now();
            self.sim.host_read(&guard);
            assert_whole(&guard);
        };
        match pick(20) {
            0..=2 => stream.replay(&self.graphs[pick(2)]).map(|()| {
                self.replays.fetch_add(1, Ordering::Relaxed);
            }),
            3 => stream.copy(own, &self.counts),
            4 => stream
                .download(&self.counts)
                .map(|counts| assert_whole(&counts)),
            5 => stream.lend((own, &self.counts), |(dst, src)| {
                thread::yield_now();
                // SAFETY: both have `LEN` elements, and are lent on this stream.
                let _ = unsafe {
                    sys::cuMemcpyDtoDAsync_v2(dst as u64, src as u64, 4 * LEN, stream.as_raw())
                };
                thread::yield_now();
            }),
            6 => self.pinned.read().map(check_guard),
            7 => other.copy(own, &stream.upload(&self.counts)?),
            8 => self.context.new_stream()?.copy(own, &self.pinned),
            9 => stream.fill(own, 7),
            // It names the two buffers in the other order.
            10 => stream.lend((&self.counts, own), drop),
            11 => stream.copy(self.shared.region_mut(..)?, &self.counts),
            12 => self.shared.region_mut(..)?.copy_from(&[9; LEN]),
            13 => self.shared.region(..)?.read().map(check_guard),
            14 => (self.shared.region(..)?.try_read()).map(|guard| guard.map_or((), check_guard)),
            15 => self.shared.region_mut(..)?.write().map(|mut guard| {
                guard[0] = 5;
                thread::yield_now();
                self.sim.host_write(&guard);
                guard.fill(5);
            }),
            16 => stream.loan((own, &self.shared)).map(|loan| {
                let (dst, src) = *loan.raw();
                thread::yield_now();
                // SAFETY: both have `LEN` elements, and are lent on this stream.
                let _ =
                    unsafe { sys::cuMemcpyAsync(dst as u64, src as u64, 4 * LEN, stream.as_raw()) };
            }),
            17 => {
                let mut reused = self.context.zeroed_pinned::<u32>(LEN)?;
                self.sim.host_write(&reused.write()?);
                stream.copy(&mut reused, &self.counts)
            }
            18 => {
                let loan = stream.ordered_loan((self.shared.region_mut(..)?, &*own))?;
                let (dst, src) = *loan.raw();
                stream.fill(self.shared.region_mut(..)?, 3)?;
                thread::yield_now();
                // SAFETY: both have `LEN` elements, and are lent on this stream.
                let _ =
                    unsafe { sys::cuMemcpyAsync(dst as u64, src as u64, 4 * LEN, stream.as_raw()) };
                Ok(())
            }
            _ => stream.synchronize(),
        }
    }
}

fn run_threads(injects_failures: bool) -> Result<()> {
    let context = Device::get(0)?.primary_context()?;
    let _current = context.make_current()?;
    let world = World::new(&context)?;
    let mut arena = world.streams[0].zeroed::<u32>(THREADS * LEN)?;
    let (first, rest) = arena.region_mut(..)?.split_at(LEN)?;
    let (second, third) = rest.split_at(LEN)?;
    thread::scope(|scope| {
        for (index, mut own) in [first, second, third].into_iter().enumerate() {
            let world = &world;
            scope.spawn(move || {
                for step in 0..STEPS {
                    if injects_failures && (index, step % 3) == (0, 0) {
                        world.sim.fail_nth(
                            thread_rng().gen_range(1..40),
                            CUresult::CUDA_ERROR_UNKNOWN.0,
                        );
                    }
                    match world.step(&mut own) {
                        Ok(()) | Err(Error::HostGuard | Error::Lent) => {}
                        Err(Error::Driver { .. }) if injects_failures => {}
                        Err(error) => panic!("{error}"),
                    }
                }
            });
        }
    });
    world.sim.disarm();
    let replays = world.replays.load(Ordering::Relaxed);
    assert_eq!(world.streams[0].download(&world.counts)?, [replays; LEN]);
    world.streams[1].download(&arena).map(drop)
}

/// Two threads add to a count through a capture, while its own thread adds a stream to it and ends it. Each call must be
/// recorded whole, be refused, or run.
fn end_a_capture_under_other_threads() -> Result<()> {
    let context = Device::get(0)?.primary_context()?;
    let _current = context.make_current()?;
    let streams = [context.new_stream()?, context.new_stream()?];
    let saxpy = context.load_ptx(PTX)?.function("saxpy_u32")?;
    let (one, counts) = (
        streams[0].upload(&[1u32])?,
        streams[0].zeroed::<u32>(2)?.into_shared(),
    );
    let feed = |at: usize| {
        let (stream, mut added) = (&streams[at], 0);
        for _ in 0..3 {
            let args = (counts.region_mut(at..=at)?, &one, 1u32, 1u64, 0u64);
            // SAFETY: both have one element.
            match unsafe { stream.launch(&saxpy, LaunchConfig::new(1, 1), args) } {
                Err(Error::Capture(_)) => {}
                launched => added += launched.map(|()| 1)?,
            }
        }
        Ok::<_, Error>(added)
    };
    let capture = streams[0].begin_capture()?;
    capture.allow_other_threads();
    let (graph, added) = thread::scope(|scope| {
        let feeders = [0, 1].map(|at| scope.spawn(move || feed(at)));
        let graph = capture.add_stream(&streams[1]).and_then(|()| capture.end());
        (graph, feeders.map(|feeder| feeder.join().unwrap().unwrap()))
    });
    streams[0].replay(&graph?)?;
    assert_eq!(streams[1].download(&counts)?, added);
    Ok(())
}

fn check(run: impl FnOnce() -> Result<()>) {
    run().unwrap();
    let sim = Sim::attach().expect("this runs on the simulator");
    assert_eq!(sim.take_faults(), [""; 0]);
    assert_eq!(sim.leaks(), Default::default());
}

/// One test, since all runs share the simulator.
#[test]
fn no_schedule_races_or_deadlocks_whatever_fails() {
    cuda_safe_sim::install();
    let seed =
        std::env::var("CUDA_SAFE_TEST_SEED").map_or(1, |seed| seed.parse().expect("a number"));
    let mut config = Config::new();
    config.stack_size = 1 << 20;
    for injects_failures in [false, true] {
        let run = move || check(|| run_threads(injects_failures));
        Runner::new(RandomScheduler::new_from_seed(seed, 500), config.clone()).run(run);
        Runner::new(PctScheduler::new_from_seed(seed, 5, 500), config.clone()).run(run);
    }
    let run = || check(end_a_capture_under_other_threads);
    Runner::new(RandomScheduler::new_from_seed(seed, 150), config.clone()).run(run);
    Runner::new(PctScheduler::new_from_seed(seed, 3, 150), config).run(run);
}
