//! The caller's own host memory, pinned.

use super::{OnDrop, SLOW, handed_back, settle};
use crate::common::{Gate, Gpu, Watched, assert_refused, host_read};
use cuda_safe::{Context, Device, Engine, Error, LaunchConfig};
use cuda_safe_tests::{TestResult, is_simulated, sim, skip, tests};
use memmap2::{Mmap, MmapMut};
use std::io::Write;
use std::sync::mpsc;
use std::time::Duration;

tests![
    a_vec_comes_back_where_it_was,
    a_box_and_a_mapping_come_back,
    it_takes_every_kind_of_work,
    it_takes_work_where_devices_see_another_address
        .sim_only()
        .env("CUDA_SIM_HOST_POINTERS", "0"),
    neighbours_on_one_page_are_pinned_apart,
    a_read_only_file_is_a_source,
    a_drop_does_not_block_and_frees_after_the_last_use.isolated(),
    a_drop_in_a_borrowed_context_is_complete.sim_only(),
    a_refused_unpin_hands_the_buffer_back.isolated(),
    a_refused_pin_hands_the_memory_back
        .sim_only()
        .env("CUDA_SIM_REGISTER", "0"),
    bytes_cannot_be_pinned_twice,
    it_comes_back_after_a_reset.isolated(),
];

fn a_vec_comes_back_where_it_was() -> TestResult {
    let gpu = Gpu::primary()?;
    for len in [0, 1, 5000] {
        let mut values = Vec::with_capacity(len + 7);
        values.extend(0..len as u32);
        let (address, capacity) = (values.as_ptr(), values.capacity());
        let mut pinned = gpu.context.pin(values)?;
        assert!(pinned.read()?.iter().copied().eq(0..len as u32));
        let sevens = gpu.stream.upload(&vec![7; len])?;
        gpu.spin(&gpu.stream, SLOW)?;
        gpu.stream.copy(&mut pinned, &sevens)?;
        let values: Vec<u32> = pinned.unpin()?;
        assert_eq!(host_read(&values), vec![7; len]);
        assert_eq!((values.as_ptr(), values.capacity()), (address, capacity));
    }
    Ok(())
}

fn a_box_and_a_mapping_come_back() -> TestResult {
    let gpu = Gpu::primary()?;
    let mut boxed = gpu.context.pin(Box::<[u8]>::from([1, 2, 3]))?;
    // SAFETY: the mapping is anonymous.
    let mut mapped = unsafe { gpu.context.pin_mapping(MmapMut::map_anon(3)?) }?;
    gpu.stream.copy(&mut mapped, &boxed)?;
    gpu.stream.fill(&mut boxed, 9)?;
    assert_eq!(*mapped.unpin::<MmapMut>()?, [1, 2, 3]);
    assert_eq!(*boxed.unpin::<Box<[u8]>>()?, [9; 3]);
    Ok(())
}

fn it_takes_every_kind_of_work() -> TestResult {
    let (gpu, other) = (Gpu::primary()?, Gpu::second()?.stream);
    let (stream, mut pinned) = (&gpu.stream, gpu.context.pin(vec![0u32; 6])?);
    let (fill, args) = (
        gpu.kernel("fill_u32")?,
        (&mut pinned, 3u32, 6u64, 5_000_000u64),
    );
    // SAFETY: the kernel writes so many elements.
    unsafe { stream.launch(&fill, LaunchConfig::new(1, 8), args) }?;
    other.fill(pinned.view_mut([2, 3])?.slice((.., 1..2))?, 4)?;
    let mut seen = stream.zeroed(6)?;
    assert_eq!(
        stream.copy_engine(&mut seen, &pinned, None)?,
        Engine::Driver
    );
    let (graph, ()) = stream.capture(|_| stream.copy(&mut seen, &pinned))?;
    let guard = pinned.write()?;
    assert!(matches!(stream.replay(&graph), Err(Error::HostGuard)));
    drop(guard);
    stream.replay(&graph)?;
    assert_eq!(stream.download(&seen)?, [3, 4, 3, 3, 4, 3]);
    assert_eq!(stream.lend(&pinned, |first| first as u64)?, pinned.as_raw());
    drop(graph);
    Ok(pinned.close()?)
}

fn it_takes_work_where_devices_see_another_address() -> TestResult {
    it_takes_every_kind_of_work()
}

fn neighbours_on_one_page_are_pinned_apart() -> TestResult {
    let gpu = Gpu::primary()?;
    let (left, rest) = Vec::leak(vec![1u32; 12]).split_at_mut(4);
    let (right, pageable) = rest.split_at_mut(4);
    // SAFETY: each is the only reference to its part.
    let (left, mut right) = unsafe {
        (
            gpu.context.pin_mapping(left)?,
            gpu.context.pin_mapping(right)?,
        )
    };
    gpu.spin(&gpu.stream, SLOW)?;
    let uploaded = gpu.stream.upload(&*pageable)?;
    pageable.fill(2);
    left.close()?;
    gpu.stream.fill(right.region_mut(..2)?, 5)?;
    assert_eq!(right.unpin::<&mut [u32]>()?, [5, 5, 1, 1]);
    assert_eq!(gpu.stream.download(&uploaded)?, [1; 4]);
    Ok(())
}

fn a_read_only_file_is_a_source() -> TestResult {
    let (gpu, bytes) = (
        Gpu::primary()?,
        Vec::from_iter((0..10_000u32).map(|at| at as u8)),
    );
    let path = std::env::temp_dir().join(format!("cuda-safe-pinned-{}", std::process::id()));
    std::fs::File::create(&path)?.write_all(&bytes)?;
    // SAFETY: the file is this test's, and has no name from the next line on.
    let map = unsafe { Mmap::map(&std::fs::File::open(&path)?) }?;
    std::fs::remove_file(&path)?;
    // SAFETY: likewise.
    let source = unsafe { gpu.context.pin_read_only(map) }?;
    let stream = &gpu.stream;
    assert!(source.len() == bytes.len() && *source.read()? == *bytes);
    assert_eq!(stream.download(&stream.upload(&source)?)?, bytes);
    let turned = stream.upload(source.view([2, 3])?.permute([1, 0])?)?;
    assert_eq!(stream.download(&turned)?, [0, 3, 1, 4, 2, 5]);

    let (copy, mut word) = (gpu.kernel("copy_u32")?, stream.zeroed::<u32>(1)?);
    // SAFETY: the kernel copies one aligned word.
    unsafe {
        stream.launch(
            &copy,
            LaunchConfig::new(1, 1),
            (&mut word, &source, 1u64, 0u64),
        )
    }?;
    assert_eq!(*source.unpin::<Mmap>()?, *bytes);
    assert_eq!(stream.download(&word)?, [0x0302_0100]);
    Ok(())
}

fn a_drop_does_not_block_and_frees_after_the_last_use() -> TestResult {
    let (gpu, (freed, heard)) = (Gpu::primary()?, mpsc::channel());
    let context = gpu.context.clone();
    let calls_us = OnDrop(move || freed.send(context.synchronize().is_ok()).unwrap());
    // SAFETY: it owns its elements.
    let pinned = unsafe { gpu.context.pin_mapping(Watched(vec![7; 4], calls_us)) }?;
    let mut seen = gpu.stream.zeroed(4)?;
    let gate = Gate::on(&gpu.stream)?;
    gpu.stream.copy(&mut seen, &pinned)?;
    drop(pinned);
    assert!(heard.recv_timeout(Duration::from_millis(20)).is_err());
    drop(gate);
    assert!(heard.recv_timeout(Duration::from_secs(30))?);
    settle();
    assert_eq!(gpu.stream.download(&seen)?, [7; 4]);
    assert_eq!(gpu.context.pinned_pool().kept(), 0, "it is never reused");
    Ok(())
}

fn a_drop_in_a_borrowed_context_is_complete() -> TestResult {
    let (device, mut raw) = (Device::get(0)?, std::ptr::null_mut());
    // SAFETY: the context is destroyed once, after all that is made from it.
    unsafe {
        super::succeeds(cuda_sys::cuCtxCreate_v2(&mut raw, 0, device.as_raw()));
        let context = Context::from_raw(raw)?;
        let mut pinned = context.pin(vec![0u8; 4])?;
        context.new_stream()?.fill(&mut pinned, 1)?;
        drop((pinned, context));
        assert_eq!(sim().count("cuMemHostUnregister"), 1);
        super::succeeds(cuda_sys::cuCtxDestroy_v2(raw));
    }
    Ok(())
}

fn a_refused_unpin_hands_the_buffer_back() -> TestResult {
    let Gpu {
        context, stream, ..
    } = Gpu::primary()?;
    handed_back(
        context.zeroed_pinned::<u32>(1)?.unpin::<Vec<u32>>(),
        "not made by pinning",
    );
    let mut pinned = handed_back(context.pin(vec![1u32])?.unpin::<Box<[u32]>>(), "Box<[u32]>");
    let (graph, ()) = stream.capture(|_| stream.fill(&mut pinned, 2))?;
    let pinned = handed_back(pinned.unpin::<Vec<u32>>(), "graph");
    stream.replay(&graph)?;
    drop(graph);
    let capture = stream.begin_capture()?;
    let pinned = handed_back(pinned.unpin::<Vec<u32>>(), "during a capture");
    drop(capture);
    assert_eq!(pinned.unpin::<Vec<u32>>()?, [2]);
    Ok(())
}

fn a_refused_pin_hands_the_memory_back() -> TestResult {
    let context = Gpu::primary()?.context;
    assert_eq!(handed_back(context.pin(vec![1, 2]), "cannot pin"), [1, 2]);
    assert_refused(
        context.pin(vec![1]).map_err(cuda_safe::Refused::into_error),
        &["ordinary slices"],
    );
    Ok(())
}

fn bytes_cannot_be_pinned_twice() -> TestResult {
    let (context, shared) = (
        Gpu::primary()?.context,
        std::sync::Arc::<[u8]>::from([1; 8]),
    );
    // SAFETY: nothing writes the bytes.
    let pin = || unsafe { context.pin_read_only(shared.clone()) };
    let first = pin()?;
    assert_eq!(handed_back(pin(), "pinned already"), shared);
    first.close()?;
    Ok(pin()?.close()?)
}

fn it_comes_back_after_a_reset() -> TestResult {
    if !cuda_sys::symbol::cuCtxGetId.is_available() {
        skip!("a reset needs CUDA 12.0");
    }
    let device = Device::get(0)?;
    let mut pinned = device.primary_context()?.pin(vec![0u32; 4])?;
    pinned.region_mut(..)?.fill(6)?;
    // SAFETY: this process has no other work.
    unsafe { device.reset() }?;
    assert!(matches!(pinned.read(), Err(Error::ContextDestroyed)));
    let again = device.primary_context()?.pin(pinned.unpin::<Vec<u32>>()?)?;
    assert_eq!(again.unpin::<Vec<u32>>()?, [6; 4]);
    assert!(!is_simulated() || sim().count("cuMemHostUnregister") == 1);
    Ok(())
}
