//! Updating a graph, and asking about it.

use crate::common::{Gate, Log, assert_refused};
use crate::rig::{LEN, Rig};
use cuda_safe::{DeviceBuffer, Error, Graph, Result, Stream};
use cuda_safe_tests::{TestResult, count, driver_is_at_least, is_simulated, rng, sim, skip, tests};
use cuda_sys::CUresult;

tests![
    a_replay_after_an_update_keeps_a_callback_from_holding_up_earlier_work.isolated(),
    strided_copies_follow_their_temporaries,
    other_scalars_and_buffers_take_effect_without_a_new_instantiation,
    queued_replays_keep_their_old_arguments_and_memory.isolated(),
    the_new_memory_is_ordered_and_the_old_is_let_go,
    memory_that_an_update_keeps_is_still_ordered,
    another_shape_is_instantiated_anew_and_the_log_says_why.isolated(),
    a_new_instantiation_does_not_wait_for_queued_replays_and_comes_after_them.isolated(),
    an_update_notices_other_contexts_where_the_nodes_do_not_show_them
        .sim_only()
        .isolated(),
    a_graph_whose_context_is_gone_can_be_updated.isolated(),
    a_strided_copy_is_updated_whenever_the_kernels_have_been_loaded,
    after_two_failures_of_the_driver_it_is_not_replayed_until_an_update_succeeds.sim_only(),
    a_graph_says_which_memory_it_uses,
    a_graph_is_written_as_dot,
];

/// Queues `to = from`, through a temporary of `value`s, with each kind of node.
fn step(
    rig: &Rig,
    stream: &Stream,
    to: &mut DeviceBuffer<u32>,
    from: &DeviceBuffer<u32>,
    value: u32,
) -> Result<()> {
    let mut scratch = stream.zeroed::<u32>(LEN)?;
    rig.slow_fill(stream, &mut scratch, value)?;
    stream.copy(scratch.region_mut(1..)?, from.region(1..)?)?;
    rig.slow_copy(stream, to, &scratch)
}

fn update(graph: &mut Graph, stream: &Stream, record: impl FnOnce() -> Result<()>) -> Result<()> {
    let capture = stream.begin_capture()?;
    record()?;
    graph.update(capture)
}

fn ends(stream: &Stream, buffer: &DeviceBuffer<u32>) -> Result<[u32; 2]> {
    stream.download(buffer).map(|all| [all[0], all[LEN - 1]])
}

fn other_scalars_and_buffers_take_effect_without_a_new_instantiation() -> TestResult {
    let rig = Rig::primary()?;
    let ([stream, other], mut to) = (rig.streams()?, rig.gpu.stream.zeroed::<u32>(LEN)?);
    let (mut graph, ()) = stream.capture(|_| {
        step(
            &rig,
            &stream,
            &mut to,
            &rig.gpu.stream.upload(&[0; LEN])?,
            0,
        )
    })?;
    let raw = graph.as_raw();
    for round in 1..5 {
        let (on, from) = (
            [&stream, &other][round as usize % 2],
            other.upload(&[10 * round; LEN])?,
        );
        to = stream.zeroed(LEN)?;
        update(&mut graph, on, || step(&rig, on, &mut to, &from, round))?;
        drop(from);
        stream.replay(&graph)?;
        assert_eq!(ends(&other, &to)?, [round, 10 * round]);
    }
    assert_eq!(graph.as_raw(), raw);
    assert!(!is_simulated() || sim().count("cuGraphInstantiateWithFlags") == 1);
    Ok(())
}

fn queued_replays_keep_their_old_arguments_and_memory() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, busy] = rig.streams()?;
    let (mut first, mut second) = (stream.zeroed::<u32>(LEN)?, stream.zeroed::<u32>(LEN)?);
    let (old, new) = (stream.upload(&[1u32; LEN])?, stream.upload(&[2u32; LEN])?);
    let (mut graph, ()) = stream.capture(|_| step(&rig, &stream, &mut first, &old, 3))?;
    // Loading code would wait behind the gate.
    busy.replay(&graph)?;
    busy.fill(&mut first, 0)?;
    busy.synchronize()?;
    let gate = Gate::on(&busy)?;
    busy.replay(&graph)?;
    drop(old);
    update(&mut graph, &stream, || {
        step(&rig, &stream, &mut second, &new, 4)
    })?;
    let _successors = [
        stream.zeroed::<u32>(LEN)?,
        stream.zeroed(LEN)?,
        stream.zeroed(2 * LEN)?,
    ];
    drop(gate);
    stream.replay(&graph)?;
    assert_eq!(
        [ends(&stream, &first)?, ends(&stream, &second)?],
        [[3, 1], [4, 2]]
    );
    Ok(())
}

fn the_new_memory_is_ordered_and_the_old_is_let_go() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, other] = rig.streams()?;
    let [mut old, mut new] = [
        rig.context().zeroed_pinned::<u32>(LEN)?,
        rig.context().zeroed_pinned(LEN)?,
    ];
    let (mut graph, ()) = stream.capture(|_| rig.slow_fill(&stream, &mut old, 1))?;
    stream.replay(&graph)?;
    update(&mut graph, &stream, || rig.slow_fill(&stream, &mut new, 2))?;
    let guard = new.read()?;
    assert!(matches!(other.replay(&graph), Err(Error::HostGuard)));
    drop(guard);
    let guard = old.read()?;
    other.replay(&graph)?;
    assert_eq!(
        (&guard[..], &new.read()?[..]),
        (&[1; LEN][..], &[2; LEN][..])
    );
    Ok(())
}

/// Each update swaps two of twelve buffers, so most keep their mode and some their place in the graph's list.
fn memory_that_an_update_keeps_is_still_ordered() -> TestResult {
    let (rig, mut rng) = (Rig::primary()?, rng());
    let [stream, other] = rig.streams()?;
    let buffers = (0..12).map(|_| Ok(stream.zeroed::<u32>(LEN)?.into_shared()));
    let buffers = buffers.collect::<Result<Vec<_>>>()?;
    let (mut roles, mut model) = (Vec::from_iter(0..12), [0; 12]);
    let record = |roles: &[usize]| {
        let copy = |pair: &[usize]| {
            rig.slow_copy(&stream, buffers[pair[0]].region_mut(..)?, &buffers[pair[1]])
        };
        roles[..8].chunks(2).try_for_each(copy)
    };
    let (mut graph, ()) = stream.capture(|_| record(&roles))?;
    let mut seen = Vec::new();
    for stamp in 1..count(400, 100) as u32 {
        let at = rng.usize(..12);
        match rng.u8(..4) {
            0 => {
                roles.swap(at, rng.usize(..12));
                update(&mut graph, &stream, || record(&roles))?;
            }
            1 => {
                stream.replay(&graph)?;
                (roles[..8].chunks(2)).for_each(|pair| model[pair[0]] = model[pair[1]]);
            }
            2 => {
                rig.slow_fill(&other, buffers[at].region_mut(..)?, stamp)?;
                model[at] = stamp;
            }
            _ => seen.push((other.upload(&buffers[at])?, model[at])),
        }
    }
    for (copy, expected) in seen {
        assert_eq!(ends(&other, &copy)?, [expected; 2]);
    }
    Ok(())
}

fn another_shape_is_instantiated_anew_and_the_log_says_why() -> TestResult {
    let (rig, second) = (Rig::primary()?, Rig::second()?);
    let (stream, far) = (&rig.gpu.stream, &second.gpu.stream);
    let data = stream.zeroed::<u32>(LEN)?.into_shared();
    let fill = |value| rig.slow_fill(stream, data.region_mut(..)?, value);
    let (mut graph, ()) = stream.capture(|_| fill(9))?;
    let doubles = |value: f64| stream.fill(data.region_mut(..)?.cast()?, value);
    let columns = |width| stream.fill(data.view_mut([8, 8])?.slice((.., ..width))?, 6);
    type Work<'a> = &'a dyn Fn() -> Result<()>;
    let shapes: [(&Stream, Work, &str, [u32; 2]); 8] = [
        (stream, &|| fill(1), "in place", [1; 2]),
        (
            stream,
            &|| fill(9).and(fill(2)),
            "another number of operations",
            [2; 2],
        ),
        (stream, &|| Ok(()), "another number of operations", [2; 2]),
        (stream, &|| doubles(0.0), "anew", [0; 2]),
        (
            stream,
            &|| doubles(1.0),
            "has become another",
            [0, 0x3ff0_0000],
        ),
        (stream, &|| columns(7), "graph is", [6, 0x3ff0_0000]),
        (stream, &|| columns(8), "has become another", [6; 2]),
        (
            far,
            &|| second.slow_fill(far, data.region_mut(..)?, 7),
            "another context",
            [7; 2],
        ),
    ];
    let log = Log::start(log::LevelFilter::Debug);
    for (on, record, reason, expected) in shapes {
        update(&mut graph, on, record)?;
        let lines = log.take().concat();
        assert!(lines.contains(reason), "{reason:?} is not in {lines:?}");
        on.replay(&graph)?;
        assert_eq!(ends(stream, &stream.upload(&data)?)?, expected);
    }
    Ok(())
}

fn a_new_instantiation_does_not_wait_for_queued_replays_and_comes_after_them() -> TestResult {
    let rig = Rig::primary()?;
    let ([held, other], mut seen) = (rig.streams()?, rig.gpu.stream.zeroed::<u32>(LEN)?);
    let mut data = held.zeroed::<u32>(LEN)?;
    let (mut graph, ()) = held.capture(|_| held.fill(&mut data, 1))?;
    held.replay(&graph)?;
    other.copy(&mut seen, &data)?;
    held.fill(&mut data, 0)?;
    rig.context().synchronize()?;
    let gate = Gate::on(&held)?;
    held.replay(&graph)?;
    update(&mut graph, &other, || {
        other.copy(&mut seen, &data).and(other.fill(&mut data, 2))
    })?;
    drop(gate);
    other.replay(&graph)?;
    assert_eq!([ends(&held, &seen)?, ends(&held, &data)?], [[1; 2], [2; 2]]);
    Ok(())
}

fn an_update_notices_other_contexts_where_the_nodes_do_not_show_them() -> TestResult {
    if !driver_is_at_least(12, 0) {
        skip!("a reset needs CUDA 12.0");
    }
    let device = cuda_safe::Device::get(0)?;
    let doomed = device.primary_context()?.new_stream()?;
    let new = || device.create_context()?.new_stream();
    let (first, second) = (new()?, new()?);
    let empty = |streams: &[&Stream]| {
        let capture = streams[0].begin_capture()?;
        (streams.iter().try_for_each(|it| capture.add_stream(it))).map(|()| capture)
    };
    let mut graph = empty(&[&first, &second])?.end()?;
    graph.update(empty(&[&second, &first])?)?;
    second.replay(&graph)?;

    graph.update(empty(&[&second, &doomed])?)?;
    // SAFETY: no other thread uses the device.
    unsafe { device.reset() }?;
    assert!(matches!(
        second.replay(&graph),
        Err(Error::ContextDestroyed)
    ));
    graph.update(empty(&[&second])?)?;
    Ok(second.replay(&graph)?)
}

fn a_graph_whose_context_is_gone_can_be_updated() -> TestResult {
    if !driver_is_at_least(12, 0) {
        skip!("a reset needs CUDA 12.0");
    }
    let device = cuda_safe::Device::get(0)?;
    let (doomed, stream) = (
        device.primary_context()?.new_stream()?,
        device.create_context()?.new_stream()?,
    );
    let (lost, mut data) = (doomed.zeroed::<u32>(LEN)?, stream.zeroed::<u32>(LEN)?);
    let (mut graph, ()) = stream.capture(|_| stream.copy(&mut data, &lost))?;
    stream.replay(&graph).and(stream.synchronize())?;
    // SAFETY: no other thread uses the device.
    unsafe { device.reset() }?;
    update(&mut graph, &stream, || stream.fill(&mut data, 3))?;
    stream.replay(&graph)?;
    assert_eq!(ends(&stream, &data)?, [3; 2]);
    Ok(())
}

fn a_strided_copy_is_updated_whenever_the_kernels_have_been_loaded() -> TestResult {
    let stream = cuda_safe::Device::get(0)?.create_context()?.new_stream()?;
    let (field, mut packed) = (
        stream.upload(&Vec::from_iter(0..27u32))?,
        stream.zeroed::<u32>(8)?,
    );
    let mut pack = |at: usize| {
        stream.copy(
            &mut packed,
            field.view([3; 3])?.slice([at..at + 2, 0..2, 0..2])?,
        )
    };
    let (mut graph, ()) = stream.capture(|_| pack(0))?;
    stream.upload(field.view([3; 3])?.permute([2, 1, 0])?)?;
    update(&mut graph, &stream, || pack(1))?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&packed)?, [9, 10, 12, 13, 18, 19, 21, 22]);
    Ok(())
}

fn after_two_failures_of_the_driver_it_is_not_replayed_until_an_update_succeeds() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, mut data) = (&rig.gpu.stream, rig.gpu.stream.zeroed::<u32>(1)?);
    let (mut graph, ()) = stream.capture(|_| stream.fill(&mut data, 1))?;
    let fail = |name| sim().fail_nth_of(name, 1, CUresult::CUDA_ERROR_UNKNOWN.0);
    fail("cuGraphInstantiateWithFlags");
    assert_refused(
        update(&mut graph, stream, || Ok(())),
        &["cuGraphInstantiate"],
    );
    stream.replay(&graph)?;
    assert_eq!(stream.download(&data)?, [1]);

    fail("cuGraphExecUpdate");
    update(&mut graph, stream, || stream.fill(&mut data, 2))?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&data)?, [2]);

    // The log is written between the two calls.
    Log::start(log::LevelFilter::Debug).after_each(move || fail("cuGraphInstantiateWithFlags"));
    fail("cuGraphExecUpdate");
    assert_refused(
        update(&mut graph, stream, || stream.fill(&mut data, 9)),
        &["cuGraphInstantiate"],
    );
    log::set_max_level(log::LevelFilter::Off);
    assert_refused(stream.replay(&graph), &["update it again"]);
    let half_updated = graph.as_raw();
    update(&mut graph, stream, || stream.fill(&mut data, 3))?;
    assert_ne!(graph.as_raw(), half_updated);
    stream.replay(&graph)?;
    assert_eq!(stream.download(&data)?, [3]);
    Ok(())
}

fn a_graph_says_which_memory_it_uses() -> TestResult {
    let rig = Rig::primary()?;
    let stream = &rig.gpu.stream;
    let (mut x, arena) = (
        stream.zeroed::<u32>(4)?,
        stream.zeroed::<u32>(16)?.into_shared(),
    );
    let (graph, ()) =
        stream.capture(|_| stream.copy(arena.view_mut([4, 4])?.slice((.., ..1))?, &x))?;
    assert!(graph.uses(&x) && graph.uses(&arena) && graph.uses(arena.region(12..)?));
    assert!(
        !graph.uses(arena.region(13..)?) && !graph.uses(x.region(..0)?) && !graph.uses(&[0u32])
    );
    x = stream.zeroed(8)?;
    assert!(!graph.uses(&x));
    Ok(())
}

fn a_graph_is_written_as_dot() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, [mut x, mut y]) = (
        &rig.gpu.stream,
        [(); 2].map(|()| rig.gpu.stream.zeroed::<u32>(LEN).unwrap()),
    );
    let (mut graph, ()) = stream.capture(|_| {
        rig.slow_fill(stream, &mut x, 1)?;
        rig.slow_fill(stream, &mut y, 1)
    })?;
    update(&mut graph, stream, || {
        rig.slow_fill(stream, &mut x, 1)?;
        rig.slow_copy(stream, &mut y, &x)
    })?;
    let file = std::env::temp_dir().join(format!("a graph {}.dot", std::process::id()));
    graph.write_dot(&file)?;
    let text = std::fs::read_to_string(&file)?;
    assert_refused(
        graph.write_dot(file.join("inside")),
        &["cannot write", "inside"],
    );
    std::fs::remove_file(file)?;
    assert!(
        text.starts_with("digraph") && text.contains("fill_u32") && text.contains("copy_u32"),
        "{text}"
    );
    assert_eq!(text.matches("->").count(), 1, "{text}");
    Ok(())
}

fn a_replay_after_an_update_keeps_a_callback_from_holding_up_earlier_work() -> TestResult {
    let rig = Rig::primary()?;
    let [held, second, third] = rig.streams()?;
    let [mut old, mut new, mut other] = [
        held.zeroed::<u32>(LEN)?,
        second.zeroed(LEN)?,
        second.zeroed(LEN)?,
    ];
    let (mut graph, ()) = held.capture(|_| held.fill(&mut old, 1))?;
    // The driver loads what these need at their first use, which would wait for the callback.
    held.replay(&graph)?;
    second.fill(&mut other, 4)?;
    rig.context().synchronize()?;
    let ((go, wait), (tell, told)) = (std::sync::mpsc::channel(), std::sync::mpsc::channel());
    held.call_on_host(move || {
        let _ = tell.send(wait.recv_timeout(std::time::Duration::from_secs(10)));
    })?;
    held.replay(&graph)?;
    update(&mut graph, &third, || third.fill(&mut new, 2))?;
    second.fill(&mut other, 5)?;
    second.replay(&graph)?;
    assert_eq!(third.download(&other)?, [5; LEN]);
    let _ = go.send(());
    assert_eq!(told.recv()?, Ok(()), "the download waited for the callback");
    Ok(())
}

fn strided_copies_follow_their_temporaries() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, mut seen) = (&rig.gpu.stream, rig.context().zeroed_pinned::<u32>(9)?);
    let matrix = stream.upload(&Vec::from_iter(0..9u32))?;
    let mut corner = |at: usize| {
        let packed = stream.upload(matrix.view([3, 3])?.slice([at..at + 2, at..at + 2])?)?;
        stream.copy(seen.view_mut([3, 3])?.slice([0..2, 0..2])?, &packed)
    };
    let (mut graph, ()) = stream.capture(|_| corner(0))?;
    update(&mut graph, stream, || corner(1))?;
    stream.replay(&graph)?;
    assert_eq!(*seen.read()?, [4, 5, 0, 7, 8, 0, 0, 0, 0]);
    Ok(())
}
