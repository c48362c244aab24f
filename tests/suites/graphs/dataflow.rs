//! The edges that a capture gives to work which is written on one stream.

use super::support::{ancestors, numbers, raw_fill, raw_follow, start, values};
use crate::common::{Gpu, assert_refused, edges, graph_of};
use crate::rig::{LEN, Lender, Rig, succeeds};
use cuda_safe::{DeviceBuffer, LaunchConfig, Result, Stream, without_ordering};
use cuda_safe_tests::{TestResult, driver_is_at_least, sim, tests};
use cuda_sys::{CUdevice_attribute, CUresult};

tests![
    an_operation_waits_only_for_what_it_conflicts_with,
    parts_of_one_buffer_and_globals_count_like_buffers,
    there_are_at_most_four_chains,
    work_that_fills_the_gpu_stays_in_order_and_other_work_runs_beside_it,
    a_launch_is_large_by_its_threads_and_writes_and_its_streams_share_of_the_gpu,
    work_whose_claims_may_be_incomplete_keeps_its_place,
    memory_that_may_have_a_second_handle_keeps_its_place,
    nothing_moves_while_a_loan_is_open_or_other_threads_are_allowed,
    with_trust_plain_launches_and_loans_move_and_loans_keep_their_order,
    work_during_a_loan_that_has_moved_comes_after_everything,
    a_capture_cannot_end_during_a_loan,
    moved_loans_on_two_streams_lose_no_edge,
    later_work_follows_all_branches_of_a_moved_loan.sim_only(),
    another_streams_operation_leaves_the_ends_of_the_chains_alone,
    another_stream_waits_for_all_chains_and_they_for_it,
    a_temporary_avoids_the_places_that_were_just_left,
    remapped_memory_comes_after_the_users_of_its_old_addresses,
    a_failure_to_set_an_edge_gives_no_graph.sim_only(),
];

fn an_operation_waits_only_for_what_it_conflicts_with() -> TestResult {
    let (stream, kernels) = start()?;
    let [mut x, mut a, mut b, mut c] = numbers(&stream, [0, 10, 20, 0]);
    let graph = graph_of(&stream, |stream| {
        stream.fill(&mut x, 1)?;
        kernels.add(stream, 1, &mut a, &x)?;
        kernels.add(stream, 1, &mut b, &x)?;
        stream.copy(&mut c, &a)?;
        kernels.add(stream, 1, &mut x, &b)
    })?;
    assert_eq!(edges(&graph), [[0, 1], [0, 2], [1, 3], [1, 4], [2, 4]]);
    stream.replay(&graph)?;
    assert_eq!(values(&stream, [&x, &a, &b, &c]), [22, 11, 21, 11]);
    Ok(())
}

fn parts_of_one_buffer_and_globals_count_like_buffers() -> TestResult {
    let (stream, kernels) = start()?;
    let (mut matrix, [mut a, mut b]) = (stream.zeroed::<u32>(9)?, numbers(&stream, [0; 2]));
    let graph = graph_of(&stream, |stream| {
        stream.fill(matrix.view_mut([3, 3])?.slice((.., ..1))?, 1)?;
        stream.fill(matrix.view_mut([3, 3])?.slice((.., 1..2))?, 2)?;
        stream.fill(matrix.region_mut(4..6)?, 3)?;
        kernels.tally(stream, 1, &mut a)?;
        kernels.tally(stream, 1, &mut b)
    })?;
    assert_eq!(edges(&graph), [[1, 2], [3, 4]]);
    stream.replay(&graph)?;
    assert_eq!(stream.download(&matrix)?, [1, 2, 0, 1, 3, 3, 1, 2, 0]);
    assert_eq!(values(&stream, [&a, &b]), [1, 2]);
    Ok(())
}

fn there_are_at_most_four_chains() -> TestResult {
    let (stream, _) = start()?;
    let mut data = stream.zeroed::<u32>(12)?;
    let graph = graph_of(&stream, |stream| {
        (0..12).try_for_each(|at| stream.fill(data.region_mut(at..=at)?, 1))
    })?;
    assert_eq!(edges(&graph), Vec::from_iter((0..8).map(|at| [at, at + 4])));
    Ok(())
}

fn work_that_fills_the_gpu_stays_in_order_and_other_work_runs_beside_it() -> TestResult {
    const LARGE: usize = 1 << 20;
    let (stream, kernels) = start()?;
    let [x, mut a, mut b, mut c] = numbers(&stream, [1, 0, 0, 0]);
    let (mut to, from) = (stream.zeroed::<u32>(LARGE)?, stream.zeroed::<u32>(LARGE)?);
    let mut pinned = stream.context().zeroed_pinned::<u32>(LARGE)?;
    let graph = graph_of(&stream, |stream| {
        kernels.add(stream, LARGE, &mut a, &x)?;
        kernels.add(stream, 1, &mut b, &x)?;
        stream.copy(&mut to, &from)?;
        stream.copy(&mut pinned, &from)?;
        kernels.add(stream, LARGE, &mut c, &x)
    })?;
    assert_eq!(edges(&graph), [[0, 2], [2, 4]]);
    Ok(())
}

fn a_launch_is_large_by_its_threads_and_writes_and_its_streams_share_of_the_gpu() -> TestResult {
    use CUdevice_attribute as A;
    const MUCH: usize = 1 << 19;
    let (whole, kernels) = start()?;
    let ask = |attribute| whole.context().device().attribute(attribute);
    let warps_each = ask(A::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)? as u32 / 32;
    let room = ask(A::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as u32 * warps_each;
    let is_large = |stream: &Stream, warps: u32, written| -> Result<bool> {
        // What a buffer may grow to does not count.
        let new = || stream.zeroed_growable::<u32>(written, MUCH);
        let (buffers, flags) = (&mut [new()?, new()?], &mut numbers(stream, [0; 2]));
        let graph = graph_of(stream, |stream| {
            (buffers.iter_mut().zip(flags)).try_for_each(|(buffer, flag)| {
                kernels.count(stream, LaunchConfig::new(warps, 32), buffer, flag, 0)
            })
        })?;
        Ok(edges(&graph) == [[0, 1]])
    };
    assert!(is_large(&whole, room, 1)? && !is_large(&whole, room - 1, 1)?);
    assert!(is_large(&whole, room / 8, MUCH)? && !is_large(&whole, room / 8 - 1, MUCH)?);
    if driver_is_at_least(12, 8) {
        let (part, _rest) = whole.context().split(2)?;
        assert!(is_large(&part.new_stream()?, room - 1, 1)?);
    }
    Ok(())
}

/// Checks that `nodes` nodes come after two independent fills, and before two more.
#[track_caller]
fn assert_in_place(stream: &Stream, nodes: usize, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let [mut a, mut b, mut c, mut d] = numbers(stream, [0; 4]);
    let (graph, ()) = stream.capture(|_| {
        stream.fill(&mut a, 1).and(stream.fill(&mut b, 1))?;
        work()?;
        stream.fill(&mut c, 1).and(stream.fill(&mut d, 1))
    })?;
    let (edges, last) = (edges(&graph), nodes + 3);
    for node in 2..last {
        assert_eq!(ancestors(&edges, node), Vec::from_iter(0..node));
    }
    assert_eq!(ancestors(&edges, last), Vec::from_iter(0..last - 1));
    Ok(())
}

fn work_whose_claims_may_be_incomplete_keeps_its_place() -> TestResult {
    let ((stream, kernels), rig) = (start()?, Rig::primary()?);
    let (stream, mut data) = (&stream, stream.zeroed::<u32>(LEN)?);
    let [x, mut y] = numbers(stream, [1, 0]);
    assert_in_place(stream, 1, || rig.slow_fill(stream, &mut data, 1))?;
    assert_in_place(stream, 1, || {
        stream.lend(&mut y, |raw| raw_fill(stream, raw))
    })?;
    assert_in_place(stream, 0, || stream.loan(&mut y).map(drop))?;
    assert_in_place(stream, 0, || stream.record_event().map(drop))?;
    assert_in_place(stream, 1, || {
        raw_fill(stream, y.as_raw() as *mut u32);
        Ok(())
    })?;
    assert_in_place(stream, 1, || kernels.prints(stream, 1, &mut y))?;
    assert_in_place(stream, 1, || kernels.allocates(stream, 1, &mut y))?;
    let config = LaunchConfig::new(1, 1);
    // SAFETY: the kernel is compiled for an older GPU, which makes that an ordinary launch.
    for config in [config.cooperative(), unsafe { config.dependent() }] {
        assert_in_place(stream, 1, || kernels.add(stream, config, &mut y, &x))?;
    }

    let shared = data.into_shared();
    for unordered in [shared.region(..)?, shared.region(..1)?] {
        let fill = || stream.fill(shared.region_mut(..1)?, 1);
        // SAFETY: one stream has all the work.
        assert_in_place(stream, 1, || unsafe {
            without_ordering(unordered, |_| fill())
        })?;
    }
    Ok(())
}

fn memory_that_may_have_a_second_handle_keeps_its_place() -> TestResult {
    let (stream, _) = start()?;
    let (context, [owner, mut to]) = (stream.context(), numbers(&stream, [1, 0]));
    // SAFETY: the owner outlives it, and nothing writes it.
    let borrowed = unsafe { DeviceBuffer::<u32>::from_raw(context, owner.as_raw(), 1) }?;
    assert_in_place(&stream, 1, || stream.copy(&mut to, &borrowed))?;
    drop(borrowed);
    // SAFETY: it takes the owner over.
    let adopted = unsafe { DeviceBuffer::<u32>::from_owner(context, owner.as_raw(), 1, owner) }?;
    assert_in_place(&stream, 1, || stream.copy(&mut to, &adopted))?;
    Ok(())
}

fn nothing_moves_while_a_loan_is_open_or_other_threads_are_allowed() -> TestResult {
    let (stream, _) = start()?;
    let [lent, mut a, mut b] = numbers(&stream, [0; 3]);
    let mut fills = || stream.fill(&mut a, 1).and(stream.fill(&mut b, 1));
    assert_in_place(&stream, 2, || stream.loan(&lent).and_then(|_loan| fills()))?;
    let (graph, ()) = stream.capture(|capture| {
        capture.allow_other_threads();
        fills()
    })?;
    assert_eq!(edges(&graph), [[0, 1]]);
    Ok(())
}

fn with_trust_plain_launches_and_loans_move_and_loans_keep_their_order() -> TestResult {
    let (rig, (_, kernels)) = (Rig::primary()?, start()?);
    let (stream, new) = (&rig.gpu.stream, || rig.gpu.stream.zeroed::<u32>(LEN));
    let [mut a, mut b, mut c, mut d] = [new()?, new()?, new()?, new()?];
    let (graph, ()) = stream.capture(|capture| {
        // SAFETY: all of it touches only what it is given.
        unsafe { capture.trust_claims() };
        rig.slow_fill(stream, &mut a, 1)?;
        rig.slow_fill(stream, &mut b, 2)?;
        stream.lend(&mut c, |raw| raw_fill(stream, raw))?;
        stream
            .loan(&mut a)
            .map(|loan| raw_fill(stream, *loan.raw()))?;
        rig.slow_copy(stream, &mut d, &b)?;
        kernels.prints(stream, 1, &mut b)
    })?;
    assert_eq!(edges(&graph), [[0, 3], [1, 4], [2, 3], [3, 5], [4, 5]]);
    stream.replay(&graph)?;
    assert_eq!(values(stream, [&a, &b, &c, &d]), [7, 2, 7, 2]);
    Ok(())
}

fn work_during_a_loan_that_has_moved_comes_after_everything() -> TestResult {
    let (stream, _) = start()?;
    let [mut a, mut lent, mut b, mut c] = numbers(&stream, [0; 4]);
    let (graph, ()) = stream.capture(|capture| {
        // SAFETY: the loan's work touches only what is lent.
        unsafe { capture.trust_claims() };
        stream.fill(&mut a, 1)?;
        let loan = stream.loan(&mut lent)?;
        raw_fill(&stream, *loan.raw());
        stream.copy(&mut b, &a)?;
        raw_fill(&stream, *loan.raw());
        drop(loan);
        stream.fill(&mut c, 1)
    })?;
    assert_eq!(edges(&graph), [[0, 2], [1, 2], [2, 3], [3, 4]]);
    Ok(())
}

fn a_capture_cannot_end_during_a_loan() -> TestResult {
    let (stream, _) = start()?;
    let [lent] = numbers(&stream, [0]);
    let captured = stream.capture(|_| stream.loan(&lent));
    assert_refused(captured, &["a loan must be dropped"]);
    Ok(stream.capture(|_| stream.lend(&lent, drop)).map(drop)?)
}

fn moved_loans_on_two_streams_lose_no_edge() -> TestResult {
    let (stream, _) = start()?;
    let side = stream.context().new_stream()?;
    let [mut a, mut first, mut second, mut b, mut c] = numbers(&stream, [0; 5]);
    let (graph, ()) = stream.capture(|capture| {
        // SAFETY: each loan's work touches only what is lent.
        unsafe { capture.trust_claims() };
        capture.add_stream(&side)?;
        stream.fill(&mut a, 1)?;
        let loans = (stream.loan(&mut first)?, side.loan(&mut second)?);
        raw_fill(&stream, *loans.0.raw());
        raw_fill(&side, *loans.1.raw());
        drop(loans);
        stream.copy(&mut b, &a).and(side.copy(&mut c, &second))
    })?;
    stream.replay(&graph)?;
    assert_eq!(values(&stream, [&b, &first, &c]), [1, 7, 7]);
    Ok(())
}

fn later_work_follows_all_branches_of_a_moved_loan() -> TestResult {
    let (stream, _) = start()?;
    let (theirs, _lender) = Lender::lend(stream.context())?;
    let (mut lent, mut seen) = (stream.zeroed::<u32>(2)?, stream.zeroed::<u32>(2)?);
    let (main, helper, [mut beside]) = (stream.as_raw(), theirs.as_raw(), numbers(&stream, [0]));
    let (graph, ()) = stream.capture(|capture| {
        // SAFETY: the loan's work touches only what is lent.
        unsafe { capture.trust_claims() };
        stream.fill(&mut beside, 1)?;
        stream.lend(&mut lent, |first| {
            raw_follow(helper, main);
            for (at, on) in [main, helper].into_iter().enumerate() {
                let address = first.wrapping_add(at) as u64;
                // SAFETY: the element is lent, and the loan's stream waits for the helper.
                succeeds(unsafe { cuda_sys::cuMemsetD32Async(address, 7, 1, on) });
            }
            raw_follow(main, helper);
        })?;
        stream.copy(&mut seen, &lent)
    })?;
    assert_eq!(ancestors(&edges(&graph), 3), [0, 1, 2]);
    drop(theirs);
    Ok(())
}

fn another_streams_operation_leaves_the_ends_of_the_chains_alone() -> TestResult {
    let (stream, _) = start()?;
    let side = stream.context().new_stream()?;
    let [mut a, mut b, c] = numbers(&stream, [0; 3]);
    let (graph, ()) = stream.capture(|capture| {
        capture.add_stream(&side)?;
        stream.fill(&mut a, 1).and(stream.fill(&mut b, 2))?;
        side.fill(&mut b, 3)?;
        raw_fill(&stream, c.as_raw() as *mut u32);
        Ok::<_, cuda_safe::Error>(())
    })?;
    assert_eq!(ancestors(&edges(&graph), 3), [0, 1]);
    Ok(())
}

fn another_stream_waits_for_all_chains_and_they_for_it() -> TestResult {
    let (stream, kernels) = start()?;
    let side = stream.context().new_stream()?;
    let [mut a, mut b, mut c] = numbers(&stream, [0; 3]);
    let (graph, ()) = stream.capture(|capture| {
        capture.add_stream(&side)?;
        stream.fill(&mut a, 1).and(stream.fill(&mut b, 2))?;
        kernels.add(&side, 1, &mut b, &a)?;
        stream.copy(&mut c, &b)?;
        stream.fill(&mut a, 5)
    })?;
    let edges = edges(&graph);
    (3..5).for_each(|node| assert_eq!(ancestors(&edges, node), [0, 1, 2]));
    stream.replay(&graph)?;
    assert_eq!(values(&stream, [&a, &b, &c]), [5, 3, 3]);
    Ok(())
}

fn a_temporary_avoids_the_places_that_were_just_left() -> TestResult {
    let (stream, _) = start()?;
    let mut all = numbers(&stream, [1, 2, 3, 4]);
    let mut places = std::collections::BTreeSet::new();
    let mut there_and_back = |rounds| {
        stream.capture(|_| {
            (0..rounds).try_for_each(|round| {
                let temporary = stream.upload(&all[round % 4])?;
                places.insert((rounds, temporary.as_raw()));
                stream.copy(&mut all[round % 4], &temporary)
            })
        })
    };
    assert_eq!(
        edges(&there_and_back(4)?.0),
        [[0, 1], [2, 3], [4, 5], [6, 7]]
    );
    stream.replay(&there_and_back(200)?.0)?;
    assert_eq!(values(&stream, all.each_ref()), [1, 2, 3, 4]);
    assert_eq!(places.len(), 4 + 17);
    Ok(())
}

fn remapped_memory_comes_after_the_users_of_its_old_addresses() -> TestResult {
    let Gpu { stream, .. } = Gpu::primary()?;
    let [a, b, mut c, mut d] = numbers(&stream, [1, 2, 0, 0]);
    let through = |len, to: &mut DeviceBuffer<u32>, from| {
        // SAFETY: only what has been written is read.
        let mut temporary = unsafe { stream.uninit::<u32>(len) }?;
        stream.copy(temporary.region_mut(..1)?, from)?;
        stream.copy(to, temporary.region(..1)?)
    };
    let (graph, ()) =
        stream.capture(|_| through(1 << 20, &mut c, &a).and(through(3 << 19, &mut d, &b)))?;
    assert_eq!(edges(&graph), [[0, 1], [1, 2], [2, 3]]);
    stream.replay(&graph)?;
    assert_eq!(values(&stream, [&c, &d]), [1, 2]);
    Ok(())
}

fn a_failure_to_set_an_edge_gives_no_graph() -> TestResult {
    let (stream, _) = start()?;
    let [mut a, mut b] = numbers(&stream, [0; 2]);
    for nth in 1..=2 {
        let capture = stream.begin_capture()?;
        stream.fill(&mut a, 1)?;
        let failure = CUresult::CUDA_ERROR_UNKNOWN.0;
        sim().fail_nth_of("cuStreamUpdateCaptureDependencies", nth, failure);
        assert!(stream.fill(&mut b, 1).is_err());
        assert!(stream.fill(&mut b, 1).is_err() && capture.end().is_err());
        assert_eq!(values(&stream, [&a, &b]), [0, 0]);
    }
    Ok(())
}
