//! Many tasks, each of which launches a short kernel and awaits it, again and again.

use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use anyhow::{Result, ensure};
use cuda_safe::sys::CUevent_flags;
use cuda_safe::{Function, LaunchConfig, SharedBuffer, Stream};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::Outcome;
use crate::contest::{Contest, wall};
use crate::raw::{self, Event, parameter};
use crate::rig::Rig;

/// The streams that the tasks share.
const STREAMS: usize = 4;

/// The kernels that each task awaits in a turn.
const STEPS: u32 = 4;

/// The length of a kernel.
const NANOSECONDS: u64 = 50_000;

/// What a task hands to a hand-written waiter.
type Awaited = (Arc<Event>, oneshot::Sender<Result<()>>);

/// What the tasks share.
struct Shared {
    /// The kernel.
    tick: Function,
    /// A count for each task.
    counts: SharedBuffer<u32>,
    /// Each stream, with the way to its hand-written waiter. The lock keeps the events in order.
    lanes: Vec<(Stream, Mutex<mpsc::Sender<Awaited>>)>,
}

impl Shared {
    /// A task, through the library, or with an event of its own by hand.
    async fn task(self: Arc<Self>, index: usize, event: Option<Arc<Event>>) -> Result<()> {
        let ((stream, waiter), config) = (&self.lanes[index % STREAMS], LaunchConfig::new(1, 1));
        for _ in 0..STEPS {
            let Some(event) = &event else {
                let count = self.counts.region_mut(index..=index)?;
                // SAFETY: the kernel adds to its one element.
                unsafe { stream.launch(&self.tick, config, (count, NANOSECONDS)) }?;
                stream.completion().await?;
                continue;
            };
            let (args, (done, awaited)) = (
                [self.counts.as_raw() + 4 * index as u64, NANOSECONDS],
                oneshot::channel(),
            );
            // SAFETY: the same, and only this task uses that element.
            unsafe { raw::launch(stream, &self.tick, config, args.each_ref().map(parameter)) }?;
            {
                let waiter = waiter.lock().unwrap();
                event.record(stream)?;
                waiter.send((event.clone(), done))?;
            }
            awaited.await??;
        }
        Ok(())
    }
}

/// Times each awaited kernel, with all tasks running.
pub fn run(rig: &Rig, _: &str) -> Result<Outcome> {
    let (context, tasks) = (&rig.context, rig.size(1024, 8));
    let own = context.clone();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(4)
        .on_thread_start(move || drop(raw::set_current(Some(&own))))
        .build()?;
    let (mut lanes, mut waiters) = (Vec::new(), Vec::new());
    for _ in 0..STREAMS {
        let ((sender, events), context) = (mpsc::channel::<Awaited>(), context.clone());
        lanes.push((context.new_stream()?, Mutex::new(sender)));
        waiters.push(thread::spawn(move || {
            let _current = context.make_current();
            (events.into_iter()).for_each(|(event, done)| drop(done.send(event.synchronize())));
        }));
    }
    let counts = rig.stream.zeroed::<u32>(tasks)?.into_shared();
    let shared = Arc::new(Shared {
        tick: rig.module.function("tick")?,
        counts: counts.clone(),
        lanes,
    });

    let (mut nothing, runtime) = ((), &runtime);
    let mut contest = Contest::new(&mut nothing);
    let [spins, sleeps] = [0, CUevent_flags::CU_EVENT_BLOCKING_SYNC.0];
    for (name, flag) in [
        ("ours", None),
        ("driver_spin", Some(spins)),
        ("driver_sleep", Some(sleeps)),
    ] {
        let event = |flag| {
            let flags = CUevent_flags(flag | CUevent_flags::CU_EVENT_DISABLE_TIMING.0);
            Event::with_flags(context, flags).map(Arc::new)
        };
        let events = (0..tasks).map(|_| flag.map(event).transpose());
        let (events, shared) = (events.collect::<Result<Vec<_>>>()?, shared.clone());
        contest.add(name, move |()| {
            let all = || async {
                let task = |(index, event)| shared.clone().task(index, event);
                let running = JoinSet::from_iter(events.iter().cloned().enumerate().map(task));
                running.join_all().await.into_iter().collect()
            };
            Ok(wall(1, || runtime.block_on(all()))? / (tasks as f64 * f64::from(STEPS)))
        });
    }
    contest.check(
        |()| Ok(counts.region_mut(..)?.fill(0)?),
        |()| {
            ensure!(
                rig.stream.download(&counts)? == vec![STEPS; tasks],
                "the result is wrong"
            );
            Ok(())
        },
    )?;
    let mut times = contest.run(rig.rounds(2.0, 7))?;
    drop(shared);
    ensure!(
        waiters.into_iter().all(|waiter| waiter.join().is_ok()),
        "a thread panicked"
    );
    times.insert("driver", times["driver_spin"].min(times["driver_sleep"]));
    Ok(times.into())
}
