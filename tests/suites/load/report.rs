//! Who holds the memory.

use super::server::server;
use super::{MIB, reserve};
use crate::common::assert_refused;
use cuda_safe::{Error, GraphPool, MemoryReport};
use cuda_safe_tests::{TestResult, is_simulated, tests};

tests![
    each_holder_shows_in_its_own_figure,
    a_graphs_memory_shows_once_wherever_it_lies,
    the_error_names_the_gpu_and_the_holders_in_readable_units
        .sim_only()
        .env("CUDA_SIM_MEMORY", "256M"),
];

/// Returns what is in use, in KiB.
fn used(it: &MemoryReport) -> [usize; 5] {
    [
        it.pool_used(),
        it.plain(),
        it.graphs(),
        it.growable(),
        it.pinned_used(),
    ]
    .map(|it| it >> 10)
}

fn each_holder_shows_in_its_own_figure() -> TestResult {
    let gpu = server()?;
    let (context, stream) = (&gpu.context, &gpu.stream);
    let start = context.memory_report()?;
    assert_eq!(used(&start), [0; 5]);
    let mut growable = stream.zeroed_growable::<u8>(2 * MIB, 64 * MIB)?;
    growable.grow(stream, 6 * MIB)?;
    let held = (
        reserve(stream, 2 * MIB)?,
        stream.zeroed_plain::<u8>(2 * MIB)?,
        stream.zeroed_array::<f32, 2>([512, 1024])?,
        stream.capture(|_| touch(stream))?,
        context.zeroed_pinned::<u8>(MIB)?,
        context.pin(vec![0u8; 2 * MIB])?,
    );
    let full = context.memory_report()?;
    assert_eq!(used(&full), [2, 4, 64, 6, 3].map(|mib| mib << 10), "{full}");
    assert_eq!(full.total(), context.device().total_memory()?);
    assert!(!is_simulated() || full.available() + 76 * MIB == start.available());

    growable.shrink(2 * MIB)?;
    assert_eq!(context.memory_report()?.growable(), 2 * MIB);
    drop((held, growable));
    context.synchronize()?;
    crate::common::eventually(|| (context.memory_report()).is_ok_and(|it| used(&it) == [0; 5]));
    let idle = context.memory_report()?;
    assert!(
        idle.pool_idle() >= 2 * MIB && idle.pinned_idle() == MIB,
        "{idle}"
    );
    context.pinned_pool().trim()?;
    Ok(())
}

/// Uses a temporary of 64 MiB.
fn touch(stream: &cuda_safe::Stream) -> cuda_safe::Result<()> {
    stream.fill(reserve(stream, 64 * MIB)?.region_mut(..1)?, 1)
}

fn a_graphs_memory_shows_once_wherever_it_lies() -> TestResult {
    let gpu = server()?;
    let (context, stream) = (&gpu.context, &gpu.stream);
    // So little is an ordinary allocation.
    let small = stream.capture(|_| stream.zeroed::<u8>(MIB).map(drop))?;
    assert_eq!(used(&context.memory_report()?), [0, 0, 1024, 0, 0]);
    drop(small);

    // The second size maps the pages of the first again.
    let pool = GraphPool::new();
    for size in [32, 48] {
        let capture = stream.begin_capture()?;
        capture.share_temporaries(&pool);
        stream.fill(reserve(stream, size * MIB)?.region_mut(..1)?, 1)?;
        capture.end()?;
        assert_eq!(context.memory_report()?.graphs(), pool.size());
    }
    assert_eq!(pool.size(), 48 * MIB);
    drop(pool);
    context.pool().trim()?;
    assert_eq!(used(&context.memory_report()?), [0; 5]);
    Ok(())
}

fn the_error_names_the_gpu_and_the_holders_in_readable_units() -> TestResult {
    let gpu = server()?;
    let stream = &gpu.stream;
    let _held = (
        reserve(stream, 100 * MIB)?,
        stream.capture(|_| touch(stream))?,
    );
    let name = gpu.context.device().name()?;
    let parts = [
        "for 128.0 MiB",
        "GPU 0",
        &name,
        "of 256.0 MiB",
        "pool 100.0 MiB used",
        "graphs 64.0 MiB",
    ];
    assert_refused(reserve(stream, 128 * MIB), &parts);
    let Err(Error::OutOfMemory { report, .. }) = reserve(stream, 1 << 40) else {
        panic!("the GPU is not that large");
    };
    assert_eq!(*report.unwrap(), gpu.context.memory_report()?);
    Ok(())
}
