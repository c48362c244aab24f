//! Streams on a part of the GPU.

use super::{SLOW, succeeds};
use crate::common::{Gpu, assert_refused, host_read};
use cuda_safe::{Device, Error, LaunchConfig, Result, Stream};
use cuda_safe_tests::{TestResult, count, driver_is_at_least, is_simulated, sim, skip, tests};
use cuda_sys::{CUdevResource, CUdevResourceType, CUgreenCtx, CUstream};
use std::collections::BTreeSet;
use std::ptr::null_mut;

// A partition keeps other tests from resetting the device.
tests![
    every_size_splits_or_is_refused.isolated(),
    kernels_and_graphs_stay_on_their_multiprocessors
        .real_only()
        .isolated(),
    its_streams_share_memory_kernels_and_ordering.isolated(),
    cooperative_limits_follow_the_partition.isolated(),
    waiting_for_the_context_covers_its_graphs.isolated(),
    threads_share_a_partition.isolated(),
    a_reset_takes_partitions_with_graphs_and_work.isolated(),
    another_librarys_stream_is_borrowed.isolated(),
    a_split_is_made_once.sim_only(),
    an_old_driver_names_the_release
        .sim_only()
        .env("CUDA_SIM_HIDE", "cuGreenCtxStreamCreate"),
    a_cluster_that_a_partition_cannot_hold_names_the_partition.isolated(),
];

fn gpu() -> TestResult<Gpu> {
    if !driver_is_at_least(12, 5) {
        skip!("partitions need CUDA 12.5");
    }
    Ok(Gpu::primary()?)
}

fn every_size_splits_or_is_refused() -> TestResult {
    let Gpu {
        context, stream, ..
    } = gpu()?;
    let all = stream.multiprocessors();
    for wanted in 1..all {
        match context.split(wanted) {
            Ok((part, rest)) => {
                let sizes = [&part, &rest].map(|each| each.multiprocessors());
                assert!(sizes[0] >= wanted && sizes[1] > 0 && sizes[0] + sizes[1] == all);
                assert_eq!(
                    rest.new_stream()?
                        .download(&part.new_stream()?.upload(&[wanted])?)?,
                    [wanted]
                );
            }
            Err(error) => assert!(
                wanted + 16 > all && error.to_string().contains("rounds"),
                "{wanted}: {error}"
            ),
        }
    }
    for wanted in [0, all, u32::MAX] {
        assert_refused(context.split(wanted), &["cannot be split"]);
    }
    assert_refused(Gpu::second()?.context.split(1), &["primary_context"]);
    Ok(())
}

/// Each block marks its multiprocessor, after 20 µs.
const MARK: &str = "
    .version 7.0
    .target sm_50
    .address_size 64
    .visible .entry mark(.param .u64 marks) {
        .reg .u32 %id;
        .reg .u64 %at, %end, %now;
        .reg .pred %early;
        mov.u64 %end, %globaltimer;
        add.u64 %end, %end, 20000;
    WAIT:
        mov.u64 %now, %globaltimer;
        setp.lt.u64 %early, %now, %end;
        @%early bra WAIT;
        ld.param.u64 %at, [marks];
        mov.u32 %id, %smid;
        mad.wide.u32 %at, %id, 4, %at;
        st.u32 [%at], 1;
        ret;
    }";

fn kernels_and_graphs_stay_on_their_multiprocessors() -> TestResult {
    let Gpu {
        context, stream, ..
    } = gpu()?;
    let (mark, (first, rest)) = (
        context.load_ptx(MARK)?.function("mark")?,
        context.split(20)?,
    );
    let ((second, third), mut all) = (rest.split(40)?, BTreeSet::new());
    for partition in [first, second, third] {
        let (own, mut marks) = (partition.new_stream()?, stream.zeroed::<u32>(1024)?);
        // SAFETY: the blocks store the same value, below the number of multiprocessors.
        let launch =
            |marks: &mut _| unsafe { own.launch(&mark, LaunchConfig::new(2000, 1024), (marks,)) };
        launch(&mut marks)?;
        let launched = stream.download(&marks)?;
        let used = Vec::from_iter((0..1024).filter(|&id| launched[id] == 1));
        assert_eq!(used.len(), partition.multiprocessors() as usize);
        assert!(used.into_iter().all(|id| all.insert(id)), "they overlap");

        let (graph, ()) = own.capture(|_| launch(&mut marks))?;
        for on in [&own, &stream] {
            stream.fill(&mut marks, 0)?;
            on.replay(&graph)?;
            assert_eq!(stream.download(&marks)?, launched);
        }
    }
    Ok(())
}

/// Passes values back and forth between `stream` and an ordinary one, in every way.
fn works_with_the_rest(gpu: &Gpu, stream: &Stream) -> Result<()> {
    let (mut buffer, mut pinned) = (stream.zeroed::<u32>(6)?, gpu.context.zeroed_pinned(6)?);
    gpu.spin(&gpu.stream, SLOW)?;
    gpu.stream.copy(&mut buffer, &[1, 2, 3, 4, 5, 6])?;
    let turned = stream.upload(buffer.view([2, 3])?.permute([1, 0])?)?;
    gpu.spin(stream, SLOW)?;
    let (graph, ()) = stream.capture(|_| stream.copy(&mut pinned, &turned))?;
    stream.replay(&graph)?;
    assert_eq!(
        gpu.stream.download(&gpu.stream.upload(&pinned)?)?,
        [1, 4, 2, 5, 3, 6]
    );
    crate::common::block_on(stream.completion())?;
    let large = vec![9u8; 8 << 20];
    assert!(stream.download(&stream.upload(&large)?)? == large);
    Ok(())
}

fn its_streams_share_memory_kernels_and_ordering() -> TestResult {
    let gpu = gpu()?;
    let (part, rest) = gpu.context.split(1)?;
    let urgent = part.new_stream_with_priority(-1)?;
    assert!(urgent.context() == &gpu.context && urgent.priority()? == -1);
    assert_eq!(urgent.multiprocessors(), part.multiprocessors());
    // SAFETY: `urgent` outlives it.
    let borrowed = unsafe { Stream::from_raw(&gpu.context, urgent.as_raw()) }?;
    assert_eq!(borrowed, urgent);
    drop(borrowed);
    works_with_the_rest(&gpu, &urgent)?;
    Ok(works_with_the_rest(&gpu, &rest.split(1)?.1.new_stream()?)?)
}

fn check_cooperative_limit(gpu: &Gpu, stream: &Stream) -> TestResult {
    let kernel = gpu.kernel("spin")?;
    let most = kernel.max_resident_blocks_on(stream, 256, 0)?;
    assert!(0 < most && most < kernel.max_resident_blocks_on(&gpu.stream, 256, 0)?);
    // SAFETY: the kernel takes a time, and touches no memory.
    let launch = |blocks| unsafe {
        stream.launch(
            &kernel,
            LaunchConfig::new(blocks, 256).cooperative(),
            (0u64,),
        )
    };
    launch(most)?;
    assert_refused(launch(most + 1), &["max_resident_blocks_on"]);
    Ok(stream.synchronize()?)
}

fn cooperative_limits_follow_the_partition() -> TestResult {
    let gpu = gpu()?;
    let (part, rest) = gpu.context.split(1)?;
    check_cooperative_limit(&gpu, &part.new_stream()?)?;
    check_cooperative_limit(&gpu, &rest.new_stream()?)
}

fn waiting_for_the_context_covers_its_graphs() -> TestResult {
    let gpu = gpu()?;
    let (part, rest) = gpu.context.split(1)?;
    let (streams, fill) = (
        [part.new_stream()?, rest.new_stream()?],
        gpu.kernel("fill_u32")?,
    );
    let (mut pinned, nanos) = (gpu.context.zeroed_pinned::<u32>(4)?, SLOW.as_nanos() as u64);
    // SAFETY: the kernel writes so many elements.
    let mut slow_fill = |on: &Stream| unsafe {
        on.launch(
            &fill,
            LaunchConfig::new(1, 4),
            (&mut pinned, 7u32, 4u64, nanos),
        )
    };
    let (graph, ()) = streams[0].capture(|_| slow_fill(&streams[0]))?;
    for stream in &streams {
        pinned.write()?.fill(0);
        stream.replay(&graph)?;
        gpu.context.synchronize()?;
        assert_eq!(host_read(&pinned.read()?), [7; 4]);
    }
    Ok(())
}

fn threads_share_a_partition() -> TestResult {
    let gpu = gpu()?;
    let (fill, rounds) = (gpu.kernel("fill_u32")?, count(20, 2_000) as u32);
    let work = || -> Result<()> {
        for round in 0..rounds {
            let stream = gpu.context.split(1)?.0.new_stream()?;
            let mut buffer = stream.zeroed::<u32>(4)?;
            // SAFETY: the kernel writes so many elements.
            unsafe {
                stream.launch(
                    &fill,
                    LaunchConfig::new(1, 4),
                    (&mut buffer, round, 4u64, 0u64),
                )
            }?;
            assert_eq!(stream.download(&buffer)?, [round; 4]);
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        [(); 8]
            .map(|()| scope.spawn(work))
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())
    })?;
    Ok(())
}

fn a_reset_takes_partitions_with_graphs_and_work() -> TestResult {
    let (old, device) = (gpu()?, Device::get(0)?);
    let part = old.context.split(1)?.0;
    let stream = part.new_stream()?;
    let (graph, ()) = stream.capture(|_| old.spin(&stream, SLOW))?;
    stream.replay(&graph)?;
    // SAFETY: this process has no other work.
    unsafe { device.reset() }?;
    let new = Gpu::new(device.primary_context()?)?;
    let successor = new.context.split(1)?.0.new_stream()?;
    assert!(matches!(part.new_stream(), Err(Error::ContextDestroyed)));
    assert!(matches!(
        stream.replay(&graph),
        Err(Error::ContextDestroyed)
    ));
    drop((part, stream, graph, old));
    Ok(works_with_the_rest(&new, &successor)?)
}

/// Makes a green context and a stream in it, as another library would.
fn foreign_stream(device: Device) -> (CUgreenCtx, CUstream) {
    let ([mut all, mut part], mut description) = ([CUdevResource::default(); 2], null_mut());
    let (mut green, mut stream, kind) = (
        null_mut(),
        null_mut(),
        CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM,
    );
    // SAFETY: the pointers are valid for the calls.
    unsafe {
        succeeds(cuda_sys::cuDeviceGetDevResource(
            device.as_raw(),
            &mut all,
            kind,
        ));
        succeeds(cuda_sys::cuDevSmResourceSplitByCount(
            &mut part,
            &mut 1,
            &all,
            null_mut(),
            0,
            2,
        ));
        succeeds(cuda_sys::cuDevResourceGenerateDesc(
            &mut description,
            &mut part,
            1,
        ));
        succeeds(cuda_sys::cuGreenCtxCreate(
            &mut green,
            description,
            device.as_raw(),
            1,
        ));
        succeeds(cuda_sys::cuGreenCtxStreamCreate(&mut stream, green, 1, 0));
    }
    (green, stream)
}

fn another_librarys_stream_is_borrowed() -> TestResult {
    let gpu = gpu()?;
    let (green, raw) = foreign_stream(gpu.context.device());
    // SAFETY: each handle is destroyed once, after our last use. The reset is refused.
    unsafe {
        assert_refused(
            Stream::from_raw(&Gpu::second()?.context, raw),
            &["does not belong"],
        );
        let stream = Stream::from_raw(&gpu.context, raw)?;
        works_with_the_rest(&gpu, &stream)?;
        check_cooperative_limit(&gpu, &stream)?;
        assert_refused(
            gpu.context.device().reset(),
            &["another library has a partition"],
        );
        works_with_the_rest(&gpu, &stream)?;
        drop(stream);
        succeeds(cuda_sys::cuStreamDestroy_v2(raw));
        succeeds(cuda_sys::cuGreenCtxDestroy(green));
    }
    Ok(())
}

fn a_split_is_made_once() -> TestResult {
    let context = gpu()?.context;
    assert_eq!(context.split(2)?, context.split(2)?);
    assert_ne!(context.split(2)?.0, context.split(2)?.1);
    let _capture = context
        .new_stream()
        .and_then(|stream| Ok((stream.begin_capture()?, stream)))?;
    assert_refused(
        context.split(2).and(context.split(1)),
        &["during a capture"],
    );
    assert_eq!(sim().count("cuGreenCtxCreate"), 2);
    Ok(())
}

fn an_old_driver_names_the_release() -> TestResult {
    assert_refused(
        Gpu::primary()?.context.split(1),
        &["partition", "CUDA 12.5"],
    );
    Ok(())
}

fn a_cluster_that_a_partition_cannot_hold_names_the_partition() -> TestResult {
    let gpu = gpu()?;
    if gpu.context.device().compute_capability()? < (9, 0) {
        skip!("clusters need compute capability 9.0");
    }
    let (all, spin) = (gpu.stream.multiprocessors(), gpu.kernel("spin")?);
    // An H100 is left with 12.
    let rest = gpu
        .context
        .split((all.saturating_sub(12) / 8 * 8).max(1))?
        .1;
    let stream = rest.new_stream()?;
    // SAFETY: the kernel takes a time, and touches no memory.
    let launch =
        |grid: u32| unsafe { stream.launch(&spin, LaunchConfig::new(grid, 1).cluster(8), (0u64,)) };
    assert_refused(launch(9), &["must divide the grid"]);
    let outcome = launch(8);
    if outcome.is_ok() && !is_simulated() {
        skip!("this GPU's rest holds a cluster of 8");
    }
    let partition = format!("partition of {} multiprocessors", rest.multiprocessors());
    assert_refused(outcome, &[&partition]);
    Ok(())
}
