//! A context's limits and preferences, and the peaks of its pool.

use crate::common::{Gpu, assert_refused, graph_of};
use cuda_safe::{CachePreference, Device, Limit, Waiting};
use cuda_safe_tests::{TestResult, driver_is_at_least, tests};
use std::time::Duration;

tests![
    limits_and_preferences_are_kept_for_each_context.isolated(),
    threads_wait_as_they_are_told.isolated(),
    the_pool_knows_its_peak.isolated(),
];

fn limits_and_preferences_are_kept_for_each_context() -> TestResult {
    let (
        Gpu {
            context, stream, ..
        },
        other,
    ) = (Gpu::primary()?, Gpu::second()?.context);
    for (limit, bytes) in [
        (Limit::Stack, 2 << 10),
        (Limit::Heap, 32 << 20),
        (Limit::Printf, 16 << 20),
    ] {
        let before = other.limit(limit)?;
        context.set_limit(limit, bytes)?;
        assert!(
            (bytes..2 * bytes).contains(&context.limit(limit)?),
            "{limit:?}"
        );
        assert!(
            other.limit(limit)? == before && before != bytes,
            "{limit:?}"
        );
    }
    assert_refused(context.set_limit(Limit::Stack, 1 << 40), &["cuCtxSetLimit"]);

    use CachePreference::{Equal, L1, None, Shared};
    for preference in [Shared, L1, Equal, None] {
        context.set_cache_preference(preference)?;
        assert_eq!(
            (context.cache_preference()?, other.cache_preference()?),
            (preference, None)
        );
    }

    let mut buffer = stream.zeroed::<u8>(2)?;
    let graph = graph_of(&stream, |stream| {
        assert_refused(context.set_limit(Limit::Stack, 4 << 10), &["capture"]);
        stream.fill(&mut buffer, 1)
    })?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&buffer)?, [1, 1]);
    Ok(())
}

fn threads_wait_as_they_are_told() -> TestResult {
    let gpu = Gpu::primary()?;
    assert_eq!(gpu.context.waiting()?, Waiting::Auto);
    if !driver_is_at_least(12, 1) {
        assert_refused(gpu.context.set_waiting(Waiting::Sleep), &["12.1"]);
        return Ok(());
    }
    for waiting in [Waiting::Sleep, Waiting::Spin, Waiting::Yield, Waiting::Auto] {
        gpu.context.set_waiting(waiting)?;
        gpu.spin(&gpu.stream, Duration::from_millis(5))?;
        gpu.stream.synchronize()?;
        assert_eq!(gpu.context.waiting()?, waiting);
    }
    Ok(())
}

fn the_pool_knows_its_peak() -> TestResult {
    const LARGE: usize = 96 << 20;
    let context = Device::get(0)?.primary_context()?;
    let (stream, pool) = (context.new_stream()?, context.pool());
    let _small = stream.zeroed::<u8>(1 << 20)?;
    drop(stream.zeroed::<u8>(LARGE)?);
    stream.synchronize()?;
    pool.trim()?;
    let (now, peak) = (pool.usage()?, pool.peak_usage()?);
    assert_eq!((now.used(), peak.used()), (1 << 20, LARGE + (1 << 20)));
    assert!(now.reserved() < LARGE && peak.reserved() >= peak.used());

    pool.reset_peak()?;
    let _next = stream.zeroed::<u8>(1 << 20)?;
    assert_eq!(pool.peak_usage()?.used(), 2 << 20);
    assert!(pool.peak_usage()?.reserved() < LARGE);
    Ok(())
}
