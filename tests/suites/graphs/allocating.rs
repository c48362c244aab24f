//! Memory that is allocated during a capture.

use crate::common::{Gpu, assert_refused, graph_of, graph_over};
use crate::rig::{LEN, Rig};
use cuda_safe::{Context, Device, Error, GraphPool, Result};
use cuda_safe_tests::{TestResult, count, sim, tests};

tests![
    a_dropped_temporary_is_reused_and_zeroed_at_each_replay,
    memory_stays_flat_over_many_replays_and_goes_with_the_graph,
    an_output_is_an_ordinary_buffer_before_between_and_after_replays,
    an_output_of_an_aborted_capture_is_zero,
    a_reused_place_waits_for_its_last_user_on_another_stream,
    a_buffer_of_an_open_capture_is_refused_everywhere_else,
    graphs_share_their_temporaries_and_take_turns,
    a_shared_temporary_that_leaves_is_an_error,
    temporaries_are_in_the_context_of_their_stream,
    a_failed_allocation_leaves_the_capture_intact,
    a_small_temporary_takes_a_large_place_when_memory_is_short.sim_only(),
    the_built_in_kernels_load_only_when_a_capture_uses_them.sim_only(),
];

fn own_rig() -> Result<Rig> {
    Rig::new(Gpu::new(Device::get(0)?.create_context()?)?)
}

fn used(context: &Context) -> Result<usize> {
    context.synchronize()?;
    Ok(context.pool().usage()?.used())
}

fn a_dropped_temporary_is_reused_and_zeroed_at_each_replay() -> TestResult {
    let rig = Rig::primary()?;
    let ([stream], mut seen) = (rig.streams()?, rig.gpu.stream.upload(&[9u32; LEN])?);
    let graph = graph_of(&stream, |stream| {
        let mut first = stream.zeroed::<u32>(LEN)?;
        stream.fill(&mut first, 1)?;
        let address = first.as_raw();
        first.close()?;
        // Nothing can run beside the users of its place any more.
        stream.record_event()?;
        let mut second = stream.zeroed_pitched::<u32, 2>([2, LEN / 2])?;
        assert_eq!(second.as_raw(), address);
        assert!(stream.zeroed::<u8>(0)?.is_empty());
        stream.copy(&mut seen, &second)?;
        stream.fill(&mut second, 2)
    })?;
    for _ in 0..2 {
        stream.replay(&graph)?;
        assert_eq!(stream.download(&seen)?, [0; LEN]);
    }
    Ok(())
}

fn memory_stays_flat_over_many_replays_and_goes_with_the_graph() -> TestResult {
    let rig = own_rig()?;
    let (stream, before) = (&rig.gpu.stream, used(rig.context())?);
    let (graph, ()) = stream.capture(|_| stream.upload(&stream.zeroed::<u32>(LEN)?).map(drop))?;
    let held = used(rig.context())?;
    (0..count(1000, 1000)).try_for_each(|_| stream.replay(&graph))?;
    assert!(held > before && used(rig.context())? == held);
    drop(graph);
    assert_eq!(used(rig.context())?, before);
    Ok(())
}

fn an_output_is_an_ordinary_buffer_before_between_and_after_replays() -> TestResult {
    let rig = Rig::primary()?;
    let ([stream, other], input) = (rig.streams()?, rig.gpu.stream.upload(&[3u32; LEN])?);
    // The pool's next memory is not zero.
    drop(stream.upload(&[7u32; 2 * LEN])?);
    stream.synchronize()?;
    let (graph, [mut output, mut unwritten]) = stream.capture(|_| {
        let mut scratch = stream.zeroed::<u32>(LEN)?;
        rig.slow_fill(&stream, &mut scratch, 5)?;
        drop(scratch);
        // SAFETY: the copy writes all of the first, and the second is written before it is read.
        let [unwritten, mut output] = unsafe { [stream.uninit::<u32>(LEN)?, stream.uninit(LEN)?] };
        rig.slow_copy(&stream, &mut output, &input)
            .map(|()| [output, unwritten])
    })?;
    assert_eq!(other.download(&output)?, [0; LEN]);
    rig.slow_fill(&other, &mut output, 1)?;
    stream.replay(&graph)?;
    // The replay writes it too, as the temporary that had its place.
    assert!(graph.uses(&unwritten));
    other.fill(&mut unwritten, 2)?;
    assert_eq!(other.download(&output)?, [3; LEN]);
    assert_eq!(other.download(&unwritten)?, [2; LEN]);

    stream.replay(&graph)?;
    drop((graph, unwritten));
    let mut copy = other.zeroed::<u32>(LEN)?;
    rig.slow_copy(&other, &mut copy, &output)?;
    drop(output);
    let _successors = [stream.zeroed::<u32>(LEN)?, stream.zeroed(2 * LEN)?];
    assert_eq!(other.download(&copy)?, [3; LEN]);
    Ok(())
}

fn an_output_of_an_aborted_capture_is_zero() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, input) = (&rig.gpu.stream, rig.gpu.stream.upload(&[3u32; LEN])?);
    let capture = stream.begin_capture()?;
    let outputs = [stream.upload(&input)?, stream.zeroed_output(LEN)?];
    drop(capture);
    for output in outputs {
        assert_eq!(stream.download(&output)?, [0; LEN]);
    }
    Ok(())
}

fn a_reused_place_waits_for_its_last_user_on_another_stream() -> TestResult {
    let rig = Rig::primary()?;
    let ([first, second], mut seen) = (rig.streams()?, rig.gpu.stream.zeroed::<u32>(LEN)?);
    let (graph, ()) = first.capture(|capture| {
        let mut early = first.zeroed::<u32>(LEN)?;
        rig.slow_fill(&first, &mut early, 1)?;
        capture.add_stream(&second)?;
        rig.slow_copy(&second, &mut seen, &early)?;
        let address = early.as_raw();
        drop(early);
        assert_eq!(first.zeroed::<u32>(LEN)?.as_raw(), address);
        anyhow::Ok(())
    })?;
    second.replay(&graph)?;
    assert_eq!(first.download(&seen)?, [1; LEN]);
    Ok(())
}

fn a_buffer_of_an_open_capture_is_refused_everywhere_else() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, outside, third] = rig.streams()?;
    let (capture, elsewhere) = (stream.begin_capture()?, third.begin_capture()?);
    // SAFETY: nothing that touches it is accepted.
    let mut data = unsafe { stream.zeroed::<u32>(LEN)?.without_ordering() };
    for other in [&outside, &third] {
        assert_refused(
            other.fill(&mut data, 1),
            &["only that capture can use it", "add_stream"],
        );
        assert_refused(other.loan(&data), &["only that capture can use it"]);
    }
    assert_refused(
        data.region_mut(..)?.fill(1),
        &["only that capture can use it"],
    );
    let graph = capture.end()?;
    let mut data = data.with_ordering();
    third.fill(&mut data, 4)?;
    let later = elsewhere.end()?;
    stream.replay(&graph)?;
    third.replay(&later)?;
    assert_eq!(outside.download(&data)?, [4; LEN]);
    Ok(())
}

fn graphs_share_their_temporaries_and_take_turns() -> TestResult {
    let rig = own_rig()?;
    let (streams, pool) = (rig.streams::<3>()?, GraphPool::new());
    let before = used(rig.context())?;
    let mut graphs = Vec::new();
    for (stream, batch) in streams.iter().zip([8, 4, 1]) {
        graphs.push(stream.capture(|capture| {
            capture.share_temporaries(&pool);
            let (mut scratch, mut output) = (
                stream.zeroed::<u32>(batch << 12)?,
                stream.zeroed_output::<u32>(LEN)?,
            );
            rig.slow_fill(stream, scratch.region_mut(..LEN)?, batch as u32)?;
            rig.slow_copy(stream, &mut output, scratch.region(..LEN)?)
                .map(|()| output)
        })?);
    }
    assert_eq!(pool.size(), 8 << 14);
    assert!(used(rig.context())? - before < 9 << 14);
    drop(pool);
    for _ in 0..2 {
        (streams.iter().zip(&graphs)).try_for_each(|(stream, (graph, _))| stream.replay(graph))?;
    }
    for ((_, output), batch) in graphs.iter().zip([8, 4, 1]) {
        assert_eq!(streams[0].download(output)?, [batch; LEN]);
    }
    drop(graphs);
    assert_eq!(used(rig.context())?, before);
    Ok(())
}

fn a_shared_temporary_that_leaves_is_an_error() -> TestResult {
    let (rig, pool) = (Rig::primary()?, GraphPool::new());
    let stream = &rig.gpu.stream;
    let capture = stream.begin_capture()?;
    capture.share_temporaries(&pool);
    let mut escaped = stream.zeroed::<u32>(LEN)?;
    assert_refused(capture.end(), &["still alive", "keep_output"]);
    assert_refused(stream.fill(&mut escaped, 1), &["can never leave"]);
    drop(escaped);
    let (size, (graph, ())) = (
        pool.size(),
        stream.capture(|capture| {
            capture.share_temporaries(&pool);
            stream.zeroed::<u32>(LEN).map(drop)
        })?,
    );
    assert_eq!(pool.size(), size);
    Ok(stream.replay(&graph)?)
}

fn temporaries_are_in_the_context_of_their_stream() -> TestResult {
    let (rig, other) = (Rig::primary()?, Rig::second()?);
    let ([here], [there]) = (rig.streams()?, other.streams()?);
    let (input, mut output) = (here.upload(&[6u32; LEN])?, None);
    let graph = graph_over([&here, &there], |[here, there]| {
        drop(here.zeroed::<u32>(LEN)?);
        let far = there.upload(&input)?;
        assert_eq!(far.context(), other.context());
        output = Some(here.upload(&far)?);
        Ok(())
    })?;
    here.replay(&graph)?;
    assert_eq!(there.download(&output.expect("the closure ran"))?, [6; LEN]);
    Ok(())
}

fn a_failed_allocation_leaves_the_capture_intact() -> TestResult {
    let rig = Rig::primary()?;
    let stream = &rig.gpu.stream;
    let (graph, output) = stream.capture(|_| {
        assert!(matches!(
            stream.zeroed::<u8>(1 << 50),
            Err(Error::OutOfMemory { .. })
        ));
        assert!(matches!(
            stream.zeroed::<u8>(isize::MAX as usize),
            Err(Error::OutOfMemory { .. } | Error::InvalidArgument(_))
        ));
        assert_refused(
            stream.zeroed_plain::<u8>(1),
            &["cannot be allocated during a capture"],
        );
        let mut output = stream.zeroed::<u32>(1)?;
        stream.fill(&mut output, 1).map(|()| output)
    })?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&output)?, [1]);
    Ok(())
}

fn the_built_in_kernels_load_only_when_a_capture_uses_them() -> TestResult {
    let stream = Device::get(0)?.primary_context()?.new_stream()?;
    let matrix = stream.upload(&[1u32, 2, 3, 4, 5, 6])?;
    stream.capture(|_| stream.upload(&matrix))?;
    assert_eq!(sim().count("cuModuleLoadData"), 0);
    let (graph, flipped) =
        stream.capture(|_| stream.upload(matrix.view([2, 3])?.permute([1, 0])?))?;
    assert_eq!(sim().count("cuModuleLoadData"), 1);
    stream.replay(&graph)?;
    assert_eq!(stream.download(&flipped)?, [1, 4, 2, 5, 3, 6]);
    Ok(())
}

fn a_small_temporary_takes_a_large_place_when_memory_is_short() -> TestResult {
    let context = Device::get(0)?.create_context()?;
    let (stream, other) = (context.new_stream()?, context.new_stream()?);
    let _capture = stream.begin_capture()?;
    let place = stream.zeroed::<u8>(1 << 20)?.as_raw();
    let fill = |bits: u32| {
        // SAFETY: none of them is read.
        std::iter::from_fn(|| unsafe { other.uninit::<u8>(1 << bits) }.ok()).collect::<Vec<_>>()
    };
    let _all = Vec::from_iter((9..40).rev().map(fill));
    assert_eq!(stream.zeroed::<u8>(1 << 15)?.as_raw(), place);
    Ok(())
}
