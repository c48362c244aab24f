//! Loops and branches that the GPU decides.

use super::support::{numbers, raw_fill, start, steps::Kernels, values};
use crate::common::{Gpu, assert_refused};
use crate::rig::{LEN, Rig, succeeds};
use cuda_safe::{Device, Error, Result, Stream};
use cuda_safe_tests::{TestResult, driver_is_at_least, sim, skip, tests};

tests![
    an_older_driver_names_the_release_and_the_capture_goes_on,
    a_loop_runs_while_its_flag_is_set_up_to_its_limit,
    a_branch_runs_only_if_its_flag_is_set_at_that_point,
    bodies_nest_and_use_several_streams,
    a_temporary_from_outside_keeps_its_place_for_all_rounds,
    a_place_that_is_left_in_a_body_is_free_after_it,
    a_flag_keeps_its_buffer_from_shrinking_until_the_body_is_given,
    a_replay_is_ordered_by_the_flag_and_by_what_the_body_touches,
    a_flag_is_tested_after_all_that_the_other_streams_have,
    a_flag_or_a_kernel_that_cannot_be_had_leaves_the_capture_as_it_is.sim_only(),
    events_and_raw_handles_work_across_the_ends_of_a_body,
    bad_input_is_refused_and_the_capture_goes_on,
    a_body_has_the_streams_of_one_context,
    a_body_runs_on_a_partition,
    other_threads_take_part_only_where_they_are_allowed,
    a_graph_with_a_loop_is_updated,
];

macro_rules! start_or_skip {
    () => {{
        if !driver_is_at_least(12, 4) {
            skip!("loops and branches need CUDA 12.4");
        }
        start()?
    }};
}
pub(super) use start_or_skip;

fn an_older_driver_names_the_release_and_the_capture_goes_on() -> TestResult {
    if driver_is_at_least(12, 4) {
        skip!("this driver has loops and branches");
    }
    let (stream, _) = start()?;
    let [mut flag] = numbers(&stream, [1]);
    stream.context().load_builtin_kernels()?;
    let (graph, ()) = stream.capture(|_| {
        assert_refused(
            stream.run_if(&flag).body(|| Ok(())),
            &["a loop or a branch", "12.4"],
        );
        stream.fill(&mut flag, 2)
    })?;
    stream.replay(&graph)?;
    assert_eq!(values(&stream, [&flag]), [2]);
    Ok(())
}

fn a_loop_runs_while_its_flag_is_set_up_to_its_limit() -> TestResult {
    let (stream, kernels) = start_or_skip!();
    for (first, most, rounds) in [(1, 100, 5), (9, 5, 5), (1, 3, 3), (1, 0, 0), (0, 100, 0)] {
        let [mut number] = numbers(&stream, [0]);
        let mut flag = stream.context().zeroed_pinned::<u32>(1)?;
        let (graph, ()) = stream.capture(|_| {
            stream
                .fill(&mut number, 0)
                .and(stream.fill(&mut flag, first))?;
            (stream.repeat_while(&flag, most))
                .body(|| kernels.count(&stream, 1, &mut number, &mut flag, 5))
        })?;
        for _ in 0..2 {
            stream.replay(&graph)?;
            assert_eq!(values(&stream, [&number]), [rounds]);
        }
    }
    Ok(())
}

fn a_branch_runs_only_if_its_flag_is_set_at_that_point() -> TestResult {
    let (stream, kernels) = start_or_skip!();
    let [mut number, mut flag, mut sum] = numbers(&stream, [0; 3]);
    let (graph, ()) = stream.capture(|_| {
        kernels.count(&stream, 1, &mut number, &mut flag, 4)?;
        stream.run_if(&flag).body(|| Ok::<_, Error>(()))?;
        (stream.run_if(&flag)).body(|| kernels.add(&stream, 1, &mut sum, &number))
    })?;
    (0..6).try_for_each(|_| stream.replay(&graph))?;
    assert_eq!(values(&stream, [&number, &sum]), [6, 1 + 2 + 3]);
    Ok(())
}

fn bodies_nest_and_use_several_streams() -> TestResult {
    let (main, kernels) = start_or_skip!();
    let (side, late) = (main.context().new_stream()?, main.context().new_stream()?);
    let [mut row, mut has_row, mut sum, mut after] = numbers(&main, [0, 1, 0, 0]);
    let (graph, ()) = main.capture(|capture| {
        capture.add_stream(&side)?;
        side.repeat_while(&has_row, 10).body(|| {
            capture.add_stream(&late)?;
            kernels.count(&main, 1, &mut row, &mut has_row, 3)?;
            let (mut column, mut has_column) = (side.zeroed(1)?, late.upload(&[1])?);
            late.repeat_while(&has_column, 10).body(|| {
                kernels.count(&side, 1, &mut column, &mut has_column, 4)?;
                (main.run_if(&has_row)).body(|| kernels.add(&late, 1, &mut sum, &column))
            })
        })?;
        late.copy(&mut after, &sum)
    })?;
    main.replay(&graph)?;
    assert_eq!(values(&main, [&row, &after]), [3, 2 * (1 + 2 + 3 + 4)]);
    Ok(())
}

fn a_temporary_from_outside_keeps_its_place_for_all_rounds() -> TestResult {
    let (stream, kernels) = start_or_skip!();
    let [flag, mut sum] = numbers(&stream, [1, 0]);
    let (graph, ()) = stream.capture(|_| {
        let outer = stream.upload(&[5])?;
        stream.repeat_while(&flag, 3).body(|| {
            stream.run_if(&flag).body(|| {
                kernels.add(&stream, 1, &mut sum, &outer)?;
                drop(outer);
                Ok::<_, Error>(())
            })?;
            let later = (0..4).map(|_| {
                stream
                    .zeroed::<u32>(1)
                    .and_then(|it| stream.record_event().map(|_| it))
            });
            later.collect::<Result<Vec<_>>>().map(drop)
        })
    })?;
    stream.replay(&graph)?;
    assert_eq!(values(&stream, [&sum]), [15]);
    Ok(())
}

fn a_place_that_is_left_in_a_body_is_free_after_it() -> TestResult {
    let (stream, _) = start_or_skip!();
    let ([flag], new) = (numbers(&stream, [1]), || stream.zeroed::<u32>(1 << 19));
    let _capture = stream.begin_capture()?;
    let outer = new()?;
    let first = outer.as_raw();
    let second = stream.run_if(&flag).body(|| {
        drop(outer);
        let inner = new()?.as_raw();
        assert!(inner != first && new()?.as_raw() == inner);
        Ok::<_, Error>(inner)
    })?;
    // A third place has counted the rounds.
    let later = [new()?, new()?, new()?].map(|it| it.as_raw());
    assert!(later.contains(&first) && later.contains(&second));
    Ok(())
}

fn a_flag_keeps_its_buffer_from_shrinking_until_the_body_is_given() -> TestResult {
    let (stream, _) = start_or_skip!();
    let mut flags = stream.zeroed_growable::<u32>(4, 4)?;
    let branch = stream.run_if(flags.region(2..3)?);
    assert_refused(flags.shrink(2), &["cannot shrink"]);
    flags.shrink(3)?;
    drop(branch);
    Ok(flags.shrink(0)?)
}

fn a_replay_is_ordered_by_the_flag_and_by_what_the_body_touches() -> TestResult {
    let ((stream, _), rig) = (start_or_skip!(), Rig::primary()?);
    let ([first, second, third], new) = (rig.streams()?, || stream.zeroed::<u32>(LEN));
    let [mut flags, mut input, mut output] = [new()?, new()?, new()?];
    let (graph, ()) = stream.capture(|_| {
        (stream.run_if(flags.region(7..8)?)).body(|| rig.slow_copy(&stream, &mut output, &input))
    })?;
    rig.slow_fill(&first, &mut flags, 1)?;
    rig.slow_fill(&second, &mut input, 9)?;
    stream.replay(&graph)?;
    assert_eq!(third.download(&output)?, [9; LEN]);
    Ok(())
}

fn a_flag_is_tested_after_all_that_the_other_streams_have() -> TestResult {
    let (stream, _) = start_or_skip!();
    let (side, [flag, mut data]) = (stream.context().new_stream()?, numbers(&stream, [0; 2]));
    let (graph, ()) = stream.capture(|capture| {
        capture.add_stream(&side)?;
        raw_fill(&side, flag.as_raw() as *mut u32);
        stream.run_if(&flag).body(|| stream.fill(&mut data, 5))
    })?;
    stream.replay(&graph)?;
    assert_eq!(values(&stream, [&data]), [5]);
    Ok(())
}

fn a_flag_or_a_kernel_that_cannot_be_had_leaves_the_capture_as_it_is() -> TestResult {
    let (stream, _) = start_or_skip!();
    let other_gpu = Device::get(1)?.primary_context()?.new_stream()?;
    let (side, [far]) = (stream.context().new_stream()?, numbers(&other_gpu, [1]));
    let [mut flag] = numbers(&stream, [1]);
    let _other_capture = side.begin_capture()?;
    let reserved = side.zeroed::<u32>(1)?;
    let (graph, ()) = stream.capture(|_| {
        let branch = |flag| stream.run_if(flag).body(|| Ok(()));
        sim().fail_nth_of(
            "cuModuleLoadData",
            1,
            cuda_sys::CUresult::CUDA_ERROR_UNKNOWN.0,
        );
        assert_refused(branch(&flag), &["cuModuleLoadData"]);
        assert_refused(branch(&far), &["kernels can reach"]);
        assert_refused(branch(&reserved), &["only that capture"]);
        stream.fill(&mut flag, 2)
    })?;
    stream.replay(&graph)?;
    assert_eq!(values(&stream, [&flag]), [2]);
    Ok(())
}

fn events_and_raw_handles_work_across_the_ends_of_a_body() -> TestResult {
    let (stream, kernels) = start_or_skip!();
    let ([flag, mut term, mut sum], raw) = (numbers(&stream, [1, 0, 0]), stream.as_raw());
    let (graph, ()) = stream.capture(|_| {
        let before = stream.record_event()?;
        let inside = stream.repeat_while(&flag, 3).body(|| {
            stream.wait(&before)?;
            let set = |to: *mut u32| {
                // SAFETY: the element is lent, on the stream of this handle.
                succeeds(unsafe { cuda_sys::cuMemsetD32Async(to as u64, 2, 1, raw) })
            };
            stream.lend(&mut term, set)?;
            kernels.add(&stream, 1, &mut sum, &term)?;
            stream.fill(&mut term, 100)?;
            stream.record_event()
        })?;
        stream.wait(&before).and(stream.wait(&inside))
    })?;
    stream.replay(&graph)?;
    assert_eq!(values(&stream, [&sum]), [6]);
    Ok(())
}

fn bad_input_is_refused_and_the_capture_goes_on() -> TestResult {
    let (stream, kernels) = start_or_skip!();
    let ([flag, mut sum], two) = (numbers(&stream, [1, 0]), stream.zeroed::<u32>(2)?);
    let mut array = stream.zeroed_array::<u32, 1>([2])?;
    let never = || -> Result<()> { panic!("the body is recorded") };
    assert_refused(stream.run_if(&flag).body(never), &["needs a capture"]);
    let (graph, ()) = stream.capture(|_| {
        assert_refused(stream.run_if(&two).body(never), &["one element, not 2"]);
        assert_refused(
            stream.run_if(&[1]).body(never),
            &["device or pinned memory"],
        );
        let loan = stream.loan(&two)?;
        assert_refused(
            stream.run_if(&flag).body(never),
            &["a loan must be dropped"],
        );
        drop(loan);
        stream.run_if(&flag).body(|| {
            assert_refused(stream.copy(&mut array, &two), &["cannot copy an array"]);
            assert_refused(stream.zeroed_output::<u32>(1), &["cannot outlive it"]);
            assert_refused(stream.keep_output(&two), &["cannot outlive it"]);
            kernels.add(&stream, 1, &mut sum, &flag)
        })
    })?;
    stream.replay(&graph)?;
    assert_eq!(values(&stream, [&sum]), [1]);
    Ok(())
}

/// Checks that `other` is left out of a loop on `stream`, and takes part before and after it.
fn assert_left_out(
    stream: &Stream,
    kernels: &Kernels,
    other: &Stream,
    late: &Stream,
) -> TestResult {
    let ([flag, mut sum], [mut term, mut after]) =
        (numbers(stream, [1, 0]), numbers(other, [0; 2]));
    let (graph, ()) = stream.capture(|capture| {
        capture.add_stream(other)?;
        other.fill(&mut term, 4)?;
        stream.repeat_while(&flag, 3).body(|| {
            assert_refused(other.fill(&mut after, 1), &["in one context"]);
            assert_refused(capture.add_stream(late), &["in one context"]);
            let near = stream.upload(&term)?;
            kernels.add(stream, 1, &mut sum, &near)
        })?;
        other.copy(&mut after, &sum)
    })?;
    stream.replay(&graph)?;
    assert_eq!(values(late, [&after]), [12]);
    Ok(())
}

fn a_body_has_the_streams_of_one_context() -> TestResult {
    let ((stream, kernels), far) = (start_or_skip!(), Gpu::second()?);
    assert_left_out(&stream, &kernels, &far.stream, &far.context.new_stream()?)
}

fn a_body_runs_on_a_partition() -> TestResult {
    let (whole, kernels) = start_or_skip!();
    let (partition, _rest) = whole.context().split(2)?;
    let (part, late) = (partition.new_stream()?, partition.new_stream()?);
    assert_left_out(&whole, &kernels, &part, &late)?;
    assert_left_out(&part, &kernels, &whole, &whole.context().new_stream()?)
}

fn other_threads_take_part_only_where_they_are_allowed() -> TestResult {
    let (stream, kernels) = start_or_skip!();
    let [one, mut sum] = numbers(&stream, [1, 0]);
    fn elsewhere(work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
        std::thread::scope(|scope| scope.spawn(work).join().unwrap())
    }
    let mut add = || elsewhere(|| kernels.add(&stream, 1, &mut sum, &one));
    let (graph, ()) = stream.capture(|capture| {
        capture.allow_other_threads();
        assert_refused(
            elsewhere(|| stream.run_if(&one).body(|| Ok(()))),
            &["this thread has begun"],
        );
        stream.repeat_while(&one, 3).body(|| {
            assert_refused(add(), &["allow_other_threads"]);
            capture.allow_other_threads();
            add()
        })?;
        stream.run_if(&one).body(|| Ok::<_, Error>(()))?;
        add()
    })?;
    let (only_inside, ()) = stream.capture(|capture| {
        stream.run_if(&one).body(|| {
            capture.allow_other_threads();
            Ok::<_, Error>(())
        })?;
        add()
    })?;
    stream.replay(&graph).and(stream.replay(&only_inside))?;
    assert_eq!(values(&stream, [&sum]), [5]);
    Ok(())
}

fn a_graph_with_a_loop_is_updated() -> TestResult {
    let (stream, kernels) = start_or_skip!();
    let [one, mut sum] = numbers(&stream, [1, 0]);
    let mut record = |rounds, adds| {
        let capture = stream.begin_capture()?;
        let body = || (0..adds).try_for_each(|_| kernels.add(&stream, 1, &mut sum, &one));
        stream
            .repeat_while(&one, rounds)
            .body(body)
            .map(|()| capture)
    };
    let mut graph = record(1, 1)?.end()?;
    for (rounds, adds, is_in_place) in [(10, 1, true), (50, 2, false)] {
        let raw = graph.as_raw();
        stream.replay(&graph)?;
        graph.update(record(rounds, adds)?)?;
        assert_eq!(graph.as_raw() == raw, is_in_place);
    }
    stream.replay(&graph)?;
    assert_eq!(values(&stream, [&sum]), [111]);
    Ok(())
}
