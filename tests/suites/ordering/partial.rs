//! Kernels that get all of a buffer and claim parts of it, or claim memory that they do not get.

use super::support::{LEN, Rig, SLOW, cost, follows};
use crate::common::{assert_refused, graph_of};
use cuda_safe::{Error, Indirect, LaunchConfig, Partial, Result, View};
use cuda_safe_tests::{TestResult, sim, tests};
use std::time::Duration;

tests![
    only_the_listed_pages_are_ordered.sim_only(),
    only_the_box_is_ordered.sim_only(),
    thousands_of_pages_stay_exact.sim_only(),
    the_parts_are_ordered_in_launches_loans_and_replays,
    memory_behind_a_table_is_ordered_and_kept_alive,
    bad_parts_are_refused,
    a_huge_range_of_pages_is_out_of_bounds
        .sim_only()
        .env("CUDA_SIM_MEMORY", "256G"),
];

fn page(index: usize) -> std::ops::Range<usize> {
    index * LEN..(index + 1) * LEN
}

fn only_the_listed_pages_are_ordered() -> TestResult {
    let rig = Rig::primary()?;
    let mut cache = rig.gpu.stream.zeroed::<u32>(8 * LEN)?;
    let mut copy = rig.gpu.stream.zeroed::<u32>(LEN)?;
    for (index, writes, waits) in [
        (0, false, true),
        (5, false, false),
        (5, true, true),
        (3, true, true),
        (4, true, false),
    ] {
        let [decode, swap] = rig.streams()?;
        rig.context().synchronize()?;
        let partial = Partial::new(&mut cache)
            .reads([5, 3].map(page))?
            .writes([page(0), 9..9])?;
        rig.slow_fill(&decode, partial, 1)?;
        match writes {
            true => swap.fill(cache.region_mut(page(index))?, 2)?,
            false => swap.copy(&mut copy, cache.region(page(index))?)?,
        }
        assert_eq!(follows(&swap, &decode), waits, "page {index}");
    }
    Ok(())
}

fn only_the_box_is_ordered() -> TestResult {
    let rig = Rig::primary()?;
    let (shape, empty) = ([4, 4, 4], rig.gpu.kernel("empty")?);
    let mut field = rig.gpu.stream.zeroed::<u32>(64)?;
    for (x, waits) in [(0, false), (1, true), (2, true), (3, false)] {
        let [stencil, halo] = rig.streams()?;
        rig.context().synchronize()?;
        let interior = Partial::new(&mut field).writes_box(shape, (.., .., 1..3))?;
        // SAFETY: the kernel touches nothing.
        unsafe { stencil.launch(&empty, LaunchConfig::new(1, 1), (interior, 0u64, 0u64)) }?;
        halo.fill(field.view_mut(shape)?.slice((.., .., x..=x))?, 1)?;
        assert_eq!(follows(&halo, &stencil), waits, "plane {x}");
    }
    Ok(())
}

fn thousands_of_pages_stay_exact() -> TestResult {
    let rig = Rig::primary()?;
    let ([even, odd], empty) = (rig.streams()?, rig.gpu.kernel("empty")?);
    let cache = even.zeroed::<u8>(16_384)?.into_shared();
    rig.context().synchronize()?;
    sim().pause();
    let spent = cost(|| {
        (0..20).try_for_each(|step| {
            let own = (step % 2..16_384).step_by(2).map(|at| at..at + 1);
            let args = (Partial::new(cache.region_mut(..)?).writes(own)?, 0u64, 0u64);
            // SAFETY: the kernel touches nothing.
            unsafe { [&even, &odd][step % 2].launch(&empty, LaunchConfig::new(1, 1), args) }
        })
    });
    sim().resume();
    assert_eq!(spent?.waits, 0);
    Ok(())
}

fn the_parts_are_ordered_in_launches_loans_and_replays() -> TestResult {
    let rig = Rig::primary()?;
    let [first, second] = rig.streams()?;
    let (mut cache, mut out) = (first.zeroed::<u32>(4 * LEN)?, first.zeroed::<u32>(LEN)?);
    let graph = graph_of(&first, |stream| {
        rig.slow_copy(stream, &mut out, Partial::new(&cache).reads([page(0)])?)
    })?;
    rig.slow_fill(&second, Partial::new(&mut cache).writes([page(0)])?, 1)?;
    first.replay(&graph)?;
    let start = cache.as_raw();
    let lent = second.lend(Partial::new(&mut cache).writes([page(0)])?, |raw| {
        // SAFETY: the first page is lent on this stream.
        (raw as u64, unsafe {
            cuda_sys::cuMemsetD32Async(raw as u64, 2, LEN, second.as_raw())
        })
    })?;
    assert_eq!(lent, (start, Ok(cuda_sys::CUresult::CUDA_SUCCESS)));
    assert_eq!(second.download(&out)?, [1; LEN]);
    assert_eq!(first.download(cache.region(page(0))?)?, [2; LEN]);

    // A view arrives as a view.
    let (shape, half) = ([1, 1, LEN], || (.., .., ..));
    let src = Partial::new(cache.view(shape)?).reads_box(shape, half())?;
    let dst = Partial::new(out.view_mut(shape)?).writes_box(shape, half())?;
    rig.affine(&first, (dst, src), [10, 0], SLOW)?;
    second.fill(&mut cache, 0)?;
    assert_eq!(second.download(&out)?, [12; LEN]);
    Ok(())
}

fn memory_behind_a_table_is_ordered_and_kept_alive() -> TestResult {
    let rig = Rig::primary()?;
    let ([first, second], copy) = (rig.streams()?, rig.gpu.kernel("copy_u32")?);
    let mut all = (0..3)
        .map(|_| first.zeroed::<u32>(LEN))
        .collect::<Result<Vec<_>>>()?;
    let mut source = first.zeroed::<u32>(LEN)?;
    rig.slow_fill(&second, &mut source, 5)?;
    let (to, from, delay) = (all[1].as_raw(), source.as_raw(), SLOW.as_nanos() as u64);
    let args = (
        Indirect(&mut all),
        to,
        from,
        Indirect(&source),
        LEN as u64,
        delay,
    );
    // SAFETY: the two addresses are those of the buffers that are claimed.
    unsafe { first.launch(&copy, LaunchConfig::new(1, 32), args) }?;
    drop(source);
    let _successor = second.zeroed::<u32>(LEN)?;
    assert_eq!(second.download(&all[1])?, [5; LEN]);
    Ok(())
}

fn bad_parts_are_refused() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, mut data) = (&rig.gpu.stream, rig.gpu.stream.zeroed::<u32>(LEN)?);
    let beyond = Partial::new(data.region(1..)?).reads([0..1, 0..LEN]);
    assert!(matches!(beyond, Err(Error::OutOfBounds(_))));
    assert_refused(
        Partial::new(&data).reads_box([9, 8], (..1, ..)),
        &["needs 72 elements"],
    );
    assert_refused(
        Partial::new(&mut data).writes_box([8, 8], (..9, ..)),
        &["axis 0"],
    );
    assert_refused(
        Partial::new(data.region(..0)?).reads(Some(0..1)),
        &["length of 0"],
    );
    let on_host = Partial::new(View::from_slice(&[0u32; 8], [2, 2, 2])?).reads(Some(0..1))?;
    let launched = rig.affine(
        stream,
        (data.view_mut([2, 2, 2])?, on_host),
        [1, 1],
        Duration::ZERO,
    );
    assert_refused(launched, &["ordinary host memory"]);
    Ok(())
}

fn a_huge_range_of_pages_is_out_of_bounds() -> TestResult {
    let stream = Rig::primary()?.gpu.stream;
    // SAFETY: nothing reads it.
    let cache = unsafe { stream.uninit::<u8>(200 << 30) }?;
    for step in [1, 2] {
        let pages = (0..1 << 40).map(|page: usize| (step * page) << 24..(step * page + 1) << 24);
        let outcome = Partial::new(&cache).reads(pages);
        assert!(matches!(outcome, Err(Error::OutOfBounds(_))), "{outcome:?}");
    }
    Ok(())
}
