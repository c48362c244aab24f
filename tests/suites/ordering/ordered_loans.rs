//! Loans as frameworks use them: open while our own work goes on, twice for one memory, optional, and of any type.

use super::loans::foreign_copy;
use super::support::{LEN, Rig};
use crate::common::{graph_of, graph_over};
use cuda_safe::{CopyOptions, DeviceBuffer, Error, SourceOrder};
use cuda_safe_tests::{TestResult, driver_is_at_least, skip, tests};
use std::thread;

tests![
    our_own_work_takes_turns_with_the_librarys,
    other_streams_threads_and_the_host_are_refused,
    memory_can_be_lent_twice_and_stays_lent_until_both_end,
    a_loan_that_refuses_also_refuses_an_ordered_one,
    a_replay_that_has_passed_a_loan_does_not_let_the_next_one_pass,
    a_copy_does_not_read_ahead_of_the_librarys_write,
    our_own_work_takes_turns_with_the_librarys_in_a_capture,
    absent_memory_is_null_and_present_memory_is_ordered,
    the_arms_of_an_if_can_lend_different_types,
];

fn our_own_work_takes_turns_with_the_librarys() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, other] = rig.streams()?;
    let [from, to] = [(); 2].map(|()| other.zeroed::<u32>(LEN).unwrap().into_shared());
    let pinned = rig.context().zeroed_pinned::<u32>(LEN)?.into_shared();
    rig.slow_fill(&other, from.region_mut(..)?, 1)?;
    let loan = stream.ordered_loan((to.region_mut(..)?, pinned.region_mut(..)?, &from))?;
    let (raw_to, raw_pinned, raw_from) = *loan.raw();
    foreign_copy(&rig, &stream, raw_to, raw_from)?;
    stream.fill(from.region_mut(..)?, 2)?;
    assert_eq!(stream.download(&to)?, [1; LEN]);
    // This one is a copy by the CPU.
    foreign_copy(&rig, &stream, raw_pinned, raw_from)?;
    assert_eq!(stream.download(&pinned)?, [2; LEN]);
    foreign_copy(&rig, &stream, raw_to, raw_from)?;
    drop(loan);
    other.fill(from.region_mut(..)?, 3)?;
    assert_eq!(other.download(&to)?, [2; LEN]);
    Ok(())
}

fn other_streams_threads_and_the_host_are_refused() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, other] = rig.streams()?;
    let data = rig.context().zeroed_pinned::<u32>(LEN)?.into_shared();
    let _loan = stream.ordered_loan(data.region_mut(..)?)?;
    let refuses = |on: &cuda_safe::Stream| {
        assert!(matches!(on.download(&data), Err(Error::Lent)));
        assert!(matches!(on.lend(&data, drop), Err(Error::Lent)));
        assert!(matches!(on.ordered_loan(&data), Err(Error::Lent)));
    };
    stream.fill(data.region_mut(..)?, 1)?;
    refuses(&other);
    thread::scope(|scope| scope.spawn(|| refuses(&stream)).join().unwrap());
    assert!(matches!(data.region(..)?.read(), Err(Error::Lent)));
    Ok(())
}

fn memory_can_be_lent_twice_and_stays_lent_until_both_end() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, other] = rig.streams()?;
    let data = other.zeroed::<u32>(2 * LEN)?.into_shared();
    rig.slow_fill(&other, data.region_mut(..LEN)?, 5)?;
    let input = stream.ordered_loan(&data)?;
    let output = stream.ordered_loan(data.region_mut(..)?)?;
    foreign_copy(&rig, &stream, output.raw().wrapping_add(LEN), *input.raw())?;
    drop(output);
    assert_eq!(other.download(&data)?, [5; 2 * LEN]);
    let fill = || other.fill(data.region_mut(..)?, 6);
    assert!(matches!(fill(), Err(Error::Lent)));
    drop(input);
    Ok(fill()?)
}

fn a_loan_that_refuses_also_refuses_an_ordered_one() -> TestResult {
    let stream = Rig::primary()?.gpu.stream;
    let data = stream.zeroed::<u32>(LEN)?.into_shared();
    let _first = stream.ordered_loan(&data)?;
    let _late = stream.loan(data.region_mut(..)?)?;
    assert!(matches!(stream.ordered_loan(&data), Err(Error::Lent)));
    assert!(matches!(stream.download(&data), Err(Error::Lent)));
    Ok(())
}

fn a_replay_that_has_passed_a_loan_does_not_let_the_next_one_pass() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, other] = rig.streams()?;
    let (from, mut last) = (stream.upload(&[7u32; LEN])?, stream.zeroed::<u32>(LEN)?);
    let data = stream.zeroed::<u32>(LEN)?.into_shared();
    let graph = graph_of(&other, |other| other.copy(&mut last, &data))?;
    other.replay(&graph)?;
    let loan = stream.ordered_loan((data.region_mut(..)?, &from))?;
    stream.replay(&graph)?;
    foreign_copy(&rig, &stream, loan.raw().0, loan.raw().1)?;
    assert!(matches!(other.replay(&graph), Err(Error::Lent)));
    stream.replay(&graph)?;
    drop(loan);
    other.replay(&graph)?;
    assert_eq!(other.download(&last)?, [7; LEN]);
    Ok(())
}

fn a_copy_does_not_read_ahead_of_the_librarys_write() -> TestResult {
    if !driver_is_at_least(12, 8) {
        skip!("source orders need driver 12.8");
    }
    let rig = Rig::primary()?;
    let stream = &rig.gpu.stream;
    let (from, mut last) = (stream.upload(&[4u32; LEN])?, stream.zeroed::<u32>(LEN)?);
    let data = rig.context().zeroed_pinned::<u32>(LEN)?.into_shared();
    stream.synchronize()?;
    let loan = stream.ordered_loan((data.region_mut(..)?, &from))?;
    foreign_copy(&rig, stream, loan.raw().0, loan.raw().1)?;
    let early = CopyOptions::driver_only().source_order(SourceOrder::Any);
    stream.copy_with(&mut last, &data, early)?;
    assert_eq!(stream.download(&last)?, [4; LEN]);
    Ok(())
}

fn our_own_work_takes_turns_with_the_librarys_in_a_capture() -> TestResult {
    let rig = Rig::primary()?;
    let [first, second] = rig.streams()?;
    let [from, to] = [(); 2].map(|()| first.zeroed::<u32>(LEN).unwrap().into_shared());
    let [mut early, mut late] = [(); 2].map(|()| first.zeroed::<u32>(LEN).unwrap());
    let graph = graph_over([&first, &second], |[first, second]| {
        rig.slow_fill(second, from.region_mut(..)?, 1)?;
        let loan = first.ordered_loan((to.region_mut(..)?, &from))?;
        let (raw_to, raw_from) = *loan.raw();
        foreign_copy(&rig, first, raw_to, raw_from).map_err(Error::other)?;
        first.copy(&mut early, &to)?;
        rig.slow_fill(first, from.region_mut(..)?, 2)?;
        assert!(matches!(second.copy(&mut late, &to), Err(Error::Lent)));
        foreign_copy(&rig, first, raw_to, raw_from).map_err(Error::other)?;
        drop(loan);
        second.copy(&mut late, &to)
    })?;
    first.replay(&graph)?;
    assert_eq!(second.download(&early)?, [1; LEN]);
    assert_eq!(second.download(&late)?, [2; LEN]);
    Ok(())
}

fn absent_memory_is_null_and_present_memory_is_ordered() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, other] = rig.streams()?;
    let [mut from, mut to] = [(); 2].map(|()| other.zeroed::<u32>(LEN).unwrap());
    rig.slow_fill(&other, &mut from, 3)?;
    let absent = (None::<&DeviceBuffer<f32>>, None::<&mut DeviceBuffer<u8>>);
    let loan = stream.ordered_loan((Some(&mut to), Some(&from), absent))?;
    let (raw_to, raw_from, nulls) = *loan.raw();
    assert!(nulls.0.is_null() && nulls.1.is_null());
    foreign_copy(&rig, &stream, raw_to, raw_from)?;
    drop(loan);
    assert_eq!(other.download(&to)?, [3; LEN]);
    Ok(())
}

fn the_arms_of_an_if_can_lend_different_types() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, other] = rig.streams()?;
    let from = stream.upload(&[u32::MAX; LEN])?;
    let narrow = stream.zeroed::<u16>(2 * LEN)?.into_shared();
    let wide = stream.zeroed::<u64>(LEN / 2)?.into_shared();
    for is_wide in [false, true] {
        let (to, _guard) = if is_wide {
            let (to, guard) = stream.ordered_loan(wide.region_mut(..)?)?.into_parts();
            (to.cast(), guard)
        } else {
            let (to, guard) = stream.loan(narrow.region_mut(..)?)?.into_parts();
            (to.cast(), guard)
        };
        foreign_copy(&rig, &stream, to, *stream.ordered_loan(&from)?.raw())?;
        assert_eq!(other.download(&wide).is_err(), is_wide);
        assert_eq!(other.download(&narrow).is_err(), !is_wide);
    }
    assert_eq!(other.download(&narrow)?, [u16::MAX; 2 * LEN]);
    assert_eq!(other.download(&wide)?, [u64::MAX; LEN / 2]);
    Ok(())
}
