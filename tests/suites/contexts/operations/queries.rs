//! Queries, settings, and making handles.

use super::*;

pub const QUERIES: &[(&str, Operation)] = &[
    ("a device", |s| {
        let device = s.here.context.device();
        device.name()?;
        device.uuid()?;
        device.compute_capability()?;
        device.can_access_peer(Device::get(1)?).map(drop)
    }),
    ("settings", |s| {
        let context = &s.here.context;
        context.limit(Limit::Stack)?;
        context.set_cache_preference(context.cache_preference()?)?;
        if driver_is_at_least(12, 1) {
            context.set_waiting(context.waiting()?)?;
        }
        context.pool().peak_usage()?;
        context.pool().reset_peak()
    }),
    ("a context", |s| {
        s.here.context.stream_priorities()?;
        s.here.context.free_memory().map(drop)
    }),
    ("waiting for a context", |s| s.here.context.synchronize()),
    ("guards, dropped oldest first", |s| {
        drop((
            s.here.context.make_current()?,
            s.near.context().make_current()?,
        ));
        Ok(())
    }),
    ("peer access", |s| {
        let far = far()?;
        far.context().enable_peer_access(&s.here.context)?;
        far.fill(&mut s.dst, 7)
    }),
    ("a stream", |s| {
        s.here.context.new_stream_with_priority(-1)?.priority()?;
        s.near.is_done()?;
        s.near.synchronize()
    }),
    ("timing", |s| {
        let start = s.near.record_timing_event()?;
        s.near
            .record_timing_event()?
            .elapsed_since(&start)
            .map(drop)
    }),
    ("trimming", |s| s.here.context.pool().trim()),
    ("trimming pinned memory", |s| {
        s.near
            .copy(&mut s.here.context.zeroed_pinned::<u32>(LEN)?, &s.src)?;
        s.here.context.pinned_pool().trim()
    }),
    ("limiting the staging", |s| {
        s.here.context.set_staging_threads(1)?;
        staged(s)?;
        s.here.context.set_staging_threads(0)
    }),
    ("a function", |s| {
        let put = s.here.kernel("put")?;
        let carveout = CUfunction_attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
        put.set_attribute(carveout, 50)?;
        put.max_resident_blocks_on(&s.here.stream, 32, 0)?;
        put.config_for(1000).map(drop)
    }),
    ("a module's kernels", |s| {
        assert_eq!(
            s.here.module.kernel_names()?,
            ["load", "put", "sample", "store"]
        );
        Ok(())
    }),
    ("a mipmap's texture and surface", |s| {
        let mut mipmap = s.here.stream.zeroed_mipmap::<f32, 1>([2], 1)?;
        mipmap.texture(TextureOptions::new())?.close()?;
        mipmap.surface(0)?.close()
    }),
    ("an allocation that is not zeroed", |s| {
        // SAFETY: it is never read.
        unsafe { s.here.stream.uninit::<u32>(LEN) }?.close()
    }),
];
