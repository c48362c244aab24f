//! Making room when memory is short.

use super::server::server;
use super::{MIB, reserve};
use crate::common::{Gpu, PTX, eventually};
use cuda_safe::{Context, Device, DeviceBuffer, Error, Limit, Result, Stream, TextureOptions};
use cuda_safe_tests::{TestResult, sim, tests};
use cuda_sys::CUresult;
use std::sync::{Arc, Barrier, Mutex};
use std::thread;
use std::time::Duration;

// A real GPU's memory is never filled.
tests![
    a_module_with_a_large_global_makes_room
        .sim_only()
        .env("CUDA_SIM_MEMORY", "80M"),
    every_call_that_needs_memory_makes_room.sim_only(),
    an_allocation_waits_for_an_adopted_buffer
        .sim_only()
        .env("CUDA_SIM_MEMORY", "256M"),
    an_allocation_waits_for_another_threads_capture
        .sim_only()
        .env("CUDA_SIM_MEMORY", "256M"),
    a_capture_waits_for_the_frees_behind_an_earlier_one
        .sim_only()
        .env("CUDA_SIM_MEMORY", "256M"),
    an_allocation_waits_for_the_frees_of_a_capture_that_has_just_ended
        .sim_only()
        .env("CUDA_SIM_MEMORY", "256M"),
    a_temporary_that_has_failed_halfway_leaves_room_for_its_second_attempt
        .sim_only()
        .env("CUDA_SIM_MEMORY", "256M"),
    making_room_does_not_keep_a_borrowed_context_past_its_last_handle.sim_only(),
    an_owner_that_waits_for_the_allocating_thread_is_no_deadlock
        .sim_only()
        .env("CUDA_SIM_MEMORY", "256M"),
    nothing_is_given_back_for_a_request_that_can_never_be_met,
];

fn a_module_with_a_large_global_makes_room() -> TestResult {
    let gpu = server()?;
    gpu.context.pool().set_limit(usize::MAX)?;
    drop(reserve(&gpu.stream, 60 * MIB)?);
    let ptx = ".version 7.0\n.target sm_50\n.address_size 64\n.visible .global .b8 big[41943040];";
    let module = gpu.context.load_ptx(ptx)?;
    assert_eq!(module.global::<u8>("big")?.len(), 40 * MIB);
    Ok(())
}

fn every_call_that_needs_memory_makes_room() -> TestResult {
    let gpu = Gpu::new(Device::get(0)?.create_context()?)?;
    let (context, stream) = (&gpu.context, &gpu.stream);
    let (array, data) = (stream.zeroed_array::<f32, 1>([4])?, stream.zeroed::<u8>(4)?);
    let capture = || stream.capture(|_| stream.upload(&data)).map(|it| it.0);
    let (graph, device) = (capture()?, context.device());
    let calls: [(&str, &dyn Fn() -> Result<()>); 17] = [
        ("cuModuleLoadDataEx", &|| context.load_ptx(PTX).map(drop)),
        ("cuModuleLoadData", &|| context.load_builtin_kernels()),
        ("cuModuleGetFunction", &|| gpu.kernel("spin").map(drop)),
        ("cuModuleGetGlobal_v2", &|| {
            gpu.module.global::<u32>("counter").map(drop)
        }),
        ("cuLaunchKernel", &|| gpu.spin(stream, Duration::ZERO)),
        ("cuGraphInstantiateWithFlags", &|| capture().map(drop)),
        ("cuGraphExecUpdate", &|| {
            let (mut graph, again) = (capture()?, stream.begin_capture()?);
            stream.upload(&data)?;
            graph.update(again)
        }),
        ("cuGraphLaunch", &|| stream.replay(&graph)),
        ("cuCtxSetLimit", &|| context.set_limit(Limit::Stack, 4096)),
        ("cuStreamCreateWithPriority", &|| {
            context.new_stream().map(drop)
        }),
        ("cuEventCreate", &|| stream.record_timing_event().map(drop)),
        ("cuEventCreate", &|| context.new_ipc_event().map(drop)),
        ("cuStreamCreateWithPriority", &|| {
            stream.zeroed::<u8>(4)?.region_mut(..)?.fill(1)
        }),
        ("cuTexObjectCreate", &|| {
            array.texture(TextureOptions::new()).map(drop)
        }),
        ("cuMemCreate", &|| {
            stream.zeroed_growable::<u8>(1, 1).map(drop)
        }),
        ("cuCtxCreate_v2", &|| device.create_context().map(drop)),
        ("cuDevicePrimaryCtxRetain", &|| {
            device.primary_context().map(drop)
        }),
    ];
    for (name, call) in calls {
        drop(reserve(stream, 64 * MIB)?);
        sim().fail_nth_of(name, 1, CUresult::CUDA_ERROR_OUT_OF_MEMORY.0);
        let outcome = call();
        assert_eq!(
            (sim().disarm(), outcome.err().map(|it| it.to_string())),
            (Some(name), None)
        );
        assert!(context.pool().usage()?.reserved() < 64 * MIB, "{name}");
    }
    Ok(())
}

/// Drops an adopted buffer of 200 MiB that the GPU is still using. Its owner holds `extra`.
fn drop_adopted(gpu: &Gpu, extra: impl Send + 'static) -> Result<()> {
    let lender = gpu.stream.zeroed_growable::<u8>(200 * MIB, 200 * MIB)?;
    gpu.stream.synchronize()?;
    let address = lender.as_raw();
    // SAFETY: the lender's work has finished, and it has no other user.
    let mut adopted =
        unsafe { DeviceBuffer::from_owner(&gpu.context, address, 4, (extra, lender)) }?;
    (gpu.stream).call_on_host(|| thread::sleep(Duration::from_millis(50)))?;
    gpu.stream.fill(&mut adopted, 1u8)
}

fn an_allocation_waits_for_an_adopted_buffer() -> TestResult {
    let (gpu, other) = (server()?, server()?);
    drop_adopted(&gpu, ())?;
    assert_eq!(reserve(&other.stream, 200 * MIB)?.len(), 200 * MIB);
    super::server::drained(&gpu)?;
    Ok(())
}

/// Drops 200 MiB during another thread's capture, and has `allocate` ask for as much.
fn allocate_behind_a_capture(allocate: fn(&Stream) -> Result<()>) -> TestResult {
    let (gpu, is_open) = (server()?, Barrier::new(2));
    let plain = gpu.stream.zeroed_plain::<u8>(200 * MIB)?;
    thread::scope(|scope| {
        let capturing = scope.spawn(|| {
            let stream = gpu.context.new_stream()?;
            let capture = stream.begin_capture()?;
            is_open.wait();
            thread::sleep(Duration::from_millis(50));
            capture.end().map(drop)
        });
        is_open.wait();
        drop(plain);
        allocate(&gpu.stream)?;
        Ok(capturing.join().unwrap()?)
    })
}

fn an_allocation_waits_for_another_threads_capture() -> TestResult {
    allocate_behind_a_capture(|stream| reserve(stream, 200 * MIB).map(drop))
}

fn a_capture_waits_for_the_frees_behind_an_earlier_one() -> TestResult {
    allocate_behind_a_capture(capture_a_large_temporary)
}

fn capture_a_large_temporary(stream: &Stream) -> Result<()> {
    let record = |_: &_| stream.fill(reserve(stream, 200 * MIB)?.region_mut(..1)?, 1);
    stream.capture(record).map(drop)
}

fn an_allocation_waits_for_the_frees_of_a_capture_that_has_just_ended() -> TestResult {
    let gpu = server()?;
    let (user, captured) = (gpu.context.new_stream()?, gpu.context.new_stream()?);
    let mut plain = user.zeroed_plain::<u8>(200 * MIB)?;
    user.synchronize()?;
    user.call_on_host(|| thread::sleep(Duration::from_millis(200)))?;
    user.fill(plain.region_mut(..1)?, 1)?;
    sim().reset_calls();
    thread::scope(|scope| {
        let capturing = scope.spawn(|| {
            let capture = captured.begin_capture()?;
            drop(plain);
            capture.end().map(drop)
        });
        eventually(|| sim().count("cuEventSynchronize") + sim().count("cuMemFree_v2") > 0);
        reserve(&gpu.stream, 200 * MIB)?;
        Ok(capturing.join().unwrap()?)
    })
}

fn a_temporary_that_has_failed_halfway_leaves_room_for_its_second_attempt() -> TestResult {
    let gpu = server()?;
    gpu.context.pool().set_limit(usize::MAX)?;
    drop(reserve(&gpu.stream, 128 * MIB)?);
    Ok(capture_a_large_temporary(&gpu.stream)?)
}

fn making_room_does_not_keep_a_borrowed_context_past_its_last_handle() -> TestResult {
    let (gpu, mut raw) = (server()?, std::ptr::null_mut());
    // SAFETY: the pointer is valid for both calls, and the context is destroyed after all that is made from it.
    let borrowed = unsafe {
        let created = cuda_sys::cuCtxCreate_v2(&mut raw, 0, gpu.context.device().as_raw());
        Error::check("cuCtxCreate", created)?;
        Error::check("cuCtxPopCurrent", cuda_sys::cuCtxPopCurrent_v2(&mut raw))?;
        Context::from_raw(raw)?
    };
    let stream = borrowed.new_stream()?;
    stream.call_on_host(|| thread::sleep(Duration::from_millis(200)))?;
    drop(stream.zeroed::<u8>(MIB)?);
    sim().reset_calls();
    let short = CUresult::CUDA_ERROR_OUT_OF_MEMORY.0;
    sim().fail_nth_of("cuStreamCreateWithPriority", 1, short);
    thread::scope(|scope| {
        let asking = scope.spawn(|| gpu.context.new_stream().map(drop));
        eventually(|| asking.is_finished() || sim().blocking_calls() > 0);
        drop((stream, borrowed));
        assert_eq!(sim().count("cuMemPoolDestroy"), 1);
        // SAFETY: all that was made from it has been dropped.
        Error::check("cuCtxDestroy", unsafe { cuda_sys::cuCtxDestroy_v2(raw) })?;
        Ok(asking.join().unwrap()?)
    })
}

/// As a tensor's deleter waits for Python's lock.
fn an_owner_that_waits_for_the_allocating_thread_is_no_deadlock() -> TestResult {
    struct TakesLock(Arc<Mutex<()>>);
    impl Drop for TakesLock {
        fn drop(&mut self) {
            drop(self.0.lock());
        }
    }
    let (gpu, lock) = (server()?, Arc::new(Mutex::new(())));
    let held = lock.lock();
    drop_adopted(&gpu, TakesLock(lock.clone()))?;
    let Err(Error::OutOfMemory { report, .. }) = reserve(&gpu.stream, 200 * MIB) else {
        panic!("the owner cannot have been dropped");
    };
    assert_eq!(report.unwrap().growable(), 200 * MIB);
    drop(held);
    reserve(&gpu.stream, 200 * MIB)?;
    super::server::drained(&gpu)?;
    Ok(())
}

fn nothing_is_given_back_for_a_request_that_can_never_be_met() -> TestResult {
    let gpu = server()?;
    drop((
        reserve(&gpu.stream, MIB)?,
        gpu.context.zeroed_pinned::<u8>(MIB)?,
    ));
    gpu.stream.synchronize()?;
    let idle = || (gpu.context.memory_report()).map(|it| (it.pool_idle(), it.pinned_idle()));
    let (before, huge) = (idle()?, 1 << 60);
    for outcome in [
        reserve(&gpu.stream, huge).map(drop),
        gpu.stream.zeroed_plain::<u8>(huge).map(drop),
        gpu.stream.zeroed_growable::<u8>(huge, huge).map(drop),
        gpu.context.zeroed_pinned::<u8>(huge).map(drop),
    ] {
        assert!(
            matches!(outcome, Err(Error::OutOfMemory { .. })),
            "{outcome:?}"
        );
        assert_eq!(idle()?, before);
    }
    assert!(before.0 >= MIB && before.1 == MIB);
    Ok(())
}
