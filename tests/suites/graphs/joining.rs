//! Work of ours inside another library's capture.

use super::bypassing::assert_bypasses;
use crate::common::{Gpu, assert_refused, eventually};
use crate::rig::{LEN, Lender, Rig, succeeds};
use cuda_safe::{Context, Device, Error, GraphPool, Result, Stream};
use cuda_safe_tests::{TestResult, driver_is_at_least, skip, tests};
use cuda_sys::{CUgraphExec, CUstreamCaptureMode};
use std::ptr::null_mut;

// A capture in the global mode restricts every thread of the process.
tests![
    their_graph_replays_our_work_and_keeps_its_memory_and_kernels.isolated(),
    operations_share_a_pool_and_a_failed_one_still_keeps_its_memory.isolated(),
    nothing_moves_in_their_capture.isolated(),
    their_capture_takes_no_loop.isolated(),
    constants_have_arrived_before_their_first_replay.isolated(),
    without_a_capture_of_theirs_the_work_just_runs_or_is_ours,
    other_threads_and_later_calls_are_still_refused.isolated(),
    work_that_bypasses_their_capture_cannot_conflict_with_it.isolated(),
];

/// Another library's executable graph.
struct Theirs(Context, CUgraphExec);

impl Theirs {
    /// Captures as PyTorch does: in the global mode, and keeping only the executable graph.
    fn capture<R>(stream: &Stream, work: impl FnOnce() -> Result<R>) -> Result<(Self, R)> {
        let (_current, mut graph, mut exec) =
            (stream.context().make_current()?, null_mut(), null_mut());
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
        // SAFETY: the stream is alive, and the graph is that of this capture.
        unsafe {
            succeeds(cuda_sys::cuStreamBeginCapture_v2(stream.as_raw(), mode));
            let result = work();
            succeeds(cuda_sys::cuStreamEndCapture(stream.as_raw(), &mut graph));
            succeeds(cuda_sys::cuGraphInstantiateWithFlags(&mut exec, graph, 0));
            succeeds(cuda_sys::cuGraphDestroy(graph));
            Ok((Self(stream.context().clone(), exec), result?))
        }
    }

    /// Replays it between two synchronizations, which orders it against everything.
    fn replay(&self, stream: &Stream) -> Result<()> {
        let _current = self.0.make_current()?;
        self.0.synchronize()?;
        // SAFETY: the graph and the stream are alive.
        succeeds(unsafe { cuda_sys::cuGraphLaunch(self.1, stream.as_raw()) });
        self.0.synchronize()
    }
}

impl Drop for Theirs {
    fn drop(&mut self) {
        let _current = self.0.make_current();
        // SAFETY: the graph is ours.
        succeeds(unsafe { cuda_sys::cuGraphExecDestroy(self.1) });
    }
}

fn join<R>(
    stream: &Stream,
    pool: Option<&GraphPool>,
    work: impl FnOnce() -> Result<R>,
) -> Result<R> {
    // SAFETY: `Theirs::replay` orders each replay against everything.
    unsafe { stream.join_capture(pool, work) }
}

/// Waits until the graph's end has freed all memory, and the context has no other owner.
fn assert_all_is_freed(context: Context) -> TestResult {
    eventually(|| {
        context.synchronize().is_ok() && context.pool().usage().is_ok_and(|usage| usage.used() == 0)
    });
    eventually(|| crate::common::threads_named("cuda-safe-drop") == 0);
    Ok(context.close()?)
}

fn their_graph_replays_our_work_and_keeps_its_memory_and_kernels() -> TestResult {
    let context = Device::get(0)?.create_context()?;
    let (stream, lender) = Lender::lend(&context)?;
    let (rig, input) = (
        Rig::new(Gpu::new(context.clone())?)?,
        stream.upload(&Vec::from_iter(0..LEN as u32))?,
    );
    let (theirs, output) = Theirs::capture(&stream, || {
        join(&stream, None, || {
            let mut scratch = stream.zeroed::<u32>(LEN)?;
            rig.slow_copy(&stream, &mut scratch, &input)?;
            // This one loads the built-in kernels.
            stream.upload(scratch.view([2, LEN / 2])?.permute([1, 0])?)
        })
    })?;
    drop((rig, input));
    assert_eq!(stream.download(&output)?, [0; LEN]);
    let successors = [stream.zeroed::<u32>(LEN)?, stream.zeroed(2 * LEN)?];
    for _ in 0..2 {
        theirs.replay(&stream)?;
        assert_eq!(stream.download(output.region(..4)?)?, [0, 32, 1, 33]);
    }
    drop((successors, output, stream, lender));
    context.synchronize()?;
    assert!(context.pool().usage()?.used() >= 3 * 4 * LEN);
    drop(theirs);
    assert_all_is_freed(context)
}

fn operations_share_a_pool_and_a_failed_one_still_keeps_its_memory() -> TestResult {
    let context = Device::get(0)?.create_context()?;
    let (stream, pool) = (context.new_stream()?, GraphPool::new());
    let mut results = stream.zeroed::<u32>(3)?;
    let (theirs, ()) = Theirs::capture(&stream, || {
        for index in 0..3 {
            let joined = join(&stream, Some(&pool), || {
                let mut scratch = stream.zeroed::<u32>(1 << 10)?;
                stream.fill(&mut scratch, index as u32 + 1)?;
                stream.copy(results.region_mut(index..=index)?, scratch.region(..1)?)?;
                if index == 2 {
                    Err(Error::other("mine"))
                } else {
                    Ok(())
                }
            });
            assert_eq!(joined.is_err(), index == 2);
        }
        Ok(())
    })?;
    assert_eq!(pool.size(), 4 << 10);
    drop(pool);
    theirs.replay(&stream)?;
    assert_eq!(stream.download(&results)?, [1, 2, 3]);
    drop((theirs, results, stream));
    assert_all_is_freed(context)
}

fn nothing_moves_in_their_capture() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let mut data = stream.zeroed::<u32>(2)?;
    let (_theirs, ends) = Theirs::capture(&stream, || {
        join(&stream, None, || {
            (0..2).try_for_each(|at| stream.fill(data.region_mut(at..=at)?, 1))
        })?;
        let (mut status, mut nodes, mut ends) = (Default::default(), std::ptr::null(), 0);
        let (raw, id, graph) = (stream.as_raw(), null_mut(), null_mut());
        // SAFETY: the stream is alive, and the pointers that are not null are valid for the call.
        succeeds(unsafe {
            cuda_sys::cuStreamGetCaptureInfo_v2(raw, &mut status, id, graph, &mut nodes, &mut ends)
        });
        Ok(ends)
    })?;
    assert_eq!(ends, 1);
    Ok(())
}

fn their_capture_takes_no_loop() -> TestResult {
    if !driver_is_at_least(12, 4) {
        skip!("loops and branches need CUDA 12.4");
    }
    let stream = Gpu::primary()?.stream;
    let mut flag = stream.zeroed::<u32>(1)?;
    Theirs::capture(&stream, || {
        join(&stream, None, || {
            let refused = stream.repeat_while(&flag, 1).body(|| Ok(()));
            assert_refused(refused, &["Stream::capture or begin_capture"]);
            stream.fill(&mut flag, 1)
        })
    })?;
    Ok(())
}

fn constants_have_arrived_before_their_first_replay() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let mut data = stream.zeroed::<u32>(2)?;
    // With a pool that is ready, the constants are all that there is to wait for.
    let pool = GraphPool::new();
    stream.capture(|capture| {
        capture.share_temporaries(&pool);
        stream.zeroed::<u32>(2).map(drop)
    })?;
    stream.context().synchronize()?;
    let (theirs, ()) = Theirs::capture(&stream, || {
        join(&stream, Some(&pool), || {
            stream.copy(&mut data, &stream.upload(&[1, 2])?)
        })
    })?;
    let _current = stream.context().make_current()?;
    // SAFETY: the graph is alive, and all else that uses `data` is on this stream.
    succeeds(unsafe { cuda_sys::cuGraphLaunch(theirs.1, stream.as_raw()) });
    assert_eq!(stream.download(&data)?, [1, 2]);
    Ok(())
}

fn without_a_capture_of_theirs_the_work_just_runs_or_is_ours() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, mut data) = (&rig.gpu.stream, rig.gpu.stream.zeroed::<u32>(1)?);
    assert_eq!(
        join(stream, None, || stream
            .fill(&mut data, 1)
            .and_then(|()| stream.download(&data)))?,
        [1]
    );
    let (graph, ()) = stream.capture(|_| join(stream, None, || stream.fill(&mut data, 2)))?;
    assert_eq!(stream.download(&data)?, [1]);
    stream.replay(&graph)?;
    assert_eq!(stream.download(&data)?, [2]);
    Ok(())
}

fn other_threads_and_later_calls_are_still_refused() -> TestResult {
    let context = Device::get(0)?.create_context()?;
    let (stream, lender) = Lender::lend(&context)?;
    let data = stream.zeroed::<u32>(2)?.into_shared();
    let stray = || stream.fill(data.region_mut(1..)?, 9);
    let (theirs, ()) = Theirs::capture(&stream, || {
        assert!(stream.is_capturing()?);
        assert_refused(stream.begin_capture(), &["another library", "join_capture"]);
        join(&stream, None, || {
            assert_refused(
                std::thread::scope(|scope| scope.spawn(stray).join().unwrap()),
                &["another thread"],
            );
            assert_refused(stream.synchronize(), &["blocking"]);
            join(&stream, None, || stream.fill(data.region_mut(..1)?, 1))
        })?;
        assert_refused(stray(), &["another library"]);
        Ok(())
    })?;
    theirs.replay(&stream)?;
    assert_eq!(stream.download(&data)?, [1, 0]);
    drop((theirs, data, stream, lender));
    assert_all_is_freed(context)
}

fn work_that_bypasses_their_capture_cannot_conflict_with_it() -> TestResult {
    let context = Device::get(0)?.create_context()?;
    let ((stream, lender), outside) = (Lender::lend(&context)?, context.new_stream()?);
    let mut data = stream.zeroed::<u32>(1)?;
    let (graph, ()) = Theirs::capture(&stream, || {
        join(&stream, None, || {
            stream.fill(&mut data, 7)?;
            assert_bypasses(|| outside.download(&data));
            Ok::<_, Error>(())
        })
    })?;
    graph.replay(&stream)?;
    assert_eq!(outside.download(&data)?, [7]);
    drop((graph, data, stream, outside, lender));
    assert_all_is_freed(context)
}
