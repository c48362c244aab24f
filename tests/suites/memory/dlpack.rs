//! Tensors that come and go through DLPack. The client `torch` does the same with PyTorch.

use super::{OnDrop, SLOW, handed_back, settle, succeeds};
use crate::common::{Gate, Gpu, assert_refused, graph_of};
use cuda_safe::dlpark::ffi::{DLDataType, DLDataTypeCode, DLDevice, DLDeviceType, DLTensor};
use cuda_safe::dlpark::metadata::Dynamic;
use cuda_safe::dlpark::versioned::Dlpack;
use cuda_safe::dlpark::{DlpackElement, DlpackFlags, legacy};
use cuda_safe::element::{self, Bool};
use cuda_safe::{DeviceBuffer, DlpackTensor, Error, Layout, Pod, Refused, Stream};
use cuda_safe_tests::{TestResult, sim, tests};
use cuda_sys::CUstreamCaptureMode;
use std::ptr::null_mut;
use std::sync::{Arc, mpsc};
use std::time::Duration;

tests![
    any_strides_are_used_in_place,
    other_streams_wait_for_the_producer,
    the_deleter_runs_after_our_last_use_without_blocking.isolated(),
    an_operation_records_one_event_and_never_blocks.sim_only(),
    a_bad_tensor_is_handed_back,
    what_cannot_be_written_is_only_read,
    an_import_is_refused_in_our_capture,
    an_export_describes_its_memory,
    a_deleter_in_a_capture_of_other_streams_still_orders,
    the_consumer_waits_for_us_and_the_free_for_the_consumer,
    a_bad_export_is_handed_back,
    a_shared_export_keeps_a_growable_buffer_long,
    a_tensor_that_is_deleted_in_a_foreign_capture_leaves_it_alone.isolated(),
    an_empty_tensor_has_a_null_address,
    bools_small_floats_and_complex_numbers_come_and_go,
    an_error_names_any_type,
];

/// Describes memory as a producer would. `owner` goes with the tensor.
fn produce(
    address: u64,
    shape: &[i64],
    strides: &[i64],
    owner: impl Send + 'static,
    change: fn(&mut DLTensor),
) -> Dlpack {
    let mut tensor = Dynamic::new(shape, strides)
        .initialize(Box::new(owner))
        .unwrap();
    tensor.set_data(address as _).set_dtype(DLDataType::U32);
    tensor.set_device(DLDevice {
        device_type: DLDeviceType::CUDA,
        device_id: 0,
    });
    change(tensor.tensor_mut());
    // SAFETY: the callers pass memory that fits, or expect a refusal.
    unsafe { tensor.finish() }
}

/// Returns 0 to 23, whose work has finished.
fn numbers(stream: &Stream) -> cuda_safe::Result<DeviceBuffer<u32>> {
    let buffer = stream.upload(&Vec::from_iter(0..24))?;
    stream.synchronize().map(|()| buffer)
}

fn import(stream: &Stream, tensor: Dlpack) -> Result<DlpackTensor<u32>, Refused<Dlpack>> {
    // SAFETY: the callers' memory is ready on that stream, and has no other use meanwhile.
    unsafe { DlpackTensor::import(stream, tensor) }
}

fn any_strides_are_used_in_place() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let memory = numbers(&stream)?;
    for (shape, strides, expected, is_contiguous) in [
        (&[2, 3][..], &[3, 1][..], &[2, 3, 4, 5, 6, 7][..], true),
        (&[2, 1, 2], &[2, -5, 1], &[2, 3, 4, 5], true),
        (&[3, 2], &[1, 8], &[2, 10, 3, 11, 4, 12], false),
        (&[2, 2], &[0, 1], &[2, 3, 2, 3], false),
        (&[], &[], &[2], true),
        (&[4, 0], &[-1, 9], &[], true),
    ] {
        let tensor = import(
            &stream,
            produce(memory.as_raw(), shape, strides, (), |it| it.byte_offset = 8),
        )?;
        assert_eq!(stream.download(tensor.view()?)?, expected);
        assert_eq!(tensor.layout().len(), expected.len());
        match is_contiguous {
            true => assert_eq!(stream.download(tensor.region(..)?)?, expected),
            false => assert_refused(tensor.region(..), &["not contiguous"]),
        }
        tensor.close()?;
    }
    let mut column = import(&stream, produce(memory.as_raw(), &[2], &[3], (), |_| ()))?;
    stream.fill(column.view_mut()?, 9)?;
    assert_refused(column.region_mut(..), &["not contiguous"]);
    column.close()?;
    assert_eq!(stream.download(memory.region(..5)?)?, [9, 1, 2, 9, 4]);
    Ok(())
}

fn other_streams_wait_for_the_producer() -> TestResult {
    let gpu = Gpu::primary()?;
    let (context, other) = (&gpu.context, gpu.context.new_stream()?);
    for theirs in [
        context.new_stream()?,
        context.legacy_stream()?,
        context.per_thread_stream()?,
    ] {
        let (memory, _current) = (numbers(&gpu.stream)?, context.make_current()?);
        gpu.spin(&theirs, SLOW)?;
        // SAFETY: the memory has these elements.
        succeeds(unsafe { cuda_sys::cuMemsetD32Async(memory.as_raw(), 5, 4, theirs.as_raw()) });
        let tensor = import(&theirs, produce(memory.as_raw(), &[4], &[1], (), |_| ()))?;
        let read = || other.download(tensor.view()?);
        assert_eq!(
            std::thread::scope(|scope| scope.spawn(read).join().unwrap())?,
            [5; 4]
        );
        tensor.close()?;
    }
    Ok(())
}

fn the_deleter_runs_after_our_last_use_without_blocking() -> TestResult {
    let (gpu, (deleted, heard)) = (Gpu::primary()?, mpsc::channel());
    let (memory, mut seen) = (numbers(&gpu.stream)?, gpu.stream.zeroed(2)?);
    let (address, other) = (memory.as_raw(), gpu.context.new_stream()?);
    let owner = (memory, OnDrop(move || deleted.send(()).unwrap()));
    let tensor = import(&gpu.stream, produce(address, &[2], &[1], owner, |_| ()))?;
    let gate = Gate::on(&other)?;
    other.copy(&mut seen, tensor.view()?)?;
    drop(tensor);
    assert!(heard.recv_timeout(Duration::from_millis(20)).is_err());
    drop(gate);
    heard.recv_timeout(Duration::from_secs(30))?;
    settle();
    assert_eq!(other.download(&seen)?, [0, 1]);
    Ok(())
}

fn an_operation_records_one_event_and_never_blocks() -> TestResult {
    let gpu = Gpu::primary()?;
    let (stream, memory) = (gpu.context.legacy_stream()?, numbers(&gpu.stream)?);
    let part = |at: u64| {
        import(
            &stream,
            produce(memory.as_raw() + 16 * at, &[4], &[1], (), |_| ()),
        )
    };
    sim().pause();
    sim().reset_calls();
    let (mut to, from) = (part(0)?, part(1)?);
    stream.copy(to.view_mut()?, from.view()?)?;
    drop((to, from));
    assert_eq!(
        (sim().count("cuEventRecord"), sim().blocking_calls()),
        (1, 0)
    );
    sim().resume();
    settle();
    assert_eq!(stream.download(memory.region(..4)?)?, [4, 5, 6, 7]);
    Ok(())
}

fn a_bad_tensor_is_handed_back() -> TestResult {
    let (stream, owner) = (Gpu::primary()?.stream, Arc::new(()));
    type Change = fn(&mut DLTensor);
    let cases: [(&[i64], &[i64], Change, &str); 10] = [
        (
            &[2],
            &[1],
            |it| it.dtype = DLDataType::F32,
            "float32, not uint32",
        ),
        (&[2], &[1], |it| it.dtype.lanes = 2, "uint32x2"),
        (&[2], &[1], |it| it.device.device_id = 1, "(2, 1)"),
        (
            &[2],
            &[1],
            |it| it.device.device_type = DLDeviceType::CUDAMANAGED,
            "(13, 0)",
        ),
        (&[2], &[-1], |_| (), "backwards"),
        (&[-2], &[1], |_| (), "malformed"),
        (&[3], &[i64::MAX], |_| (), "overflows"),
        (&[2], &[1], |it| it.byte_offset = 2, "aligned"),
        (
            &[2],
            &[1],
            |it| it.byte_offset = u64::MAX,
            "cannot be the address",
        ),
        (
            &[2],
            &[1],
            |it| (it.data, it.byte_offset) = (null_mut(), 8),
            "no memory",
        ),
    ];
    for (shape, strides, change, why) in cases {
        let tensor = handed_back(
            import(
                &stream,
                produce(1 << 20, shape, strides, owner.clone(), change),
            ),
            why,
        );
        assert_eq!(Arc::strong_count(&owner), 2);
        drop(tensor);
    }
    assert_eq!(Arc::strong_count(&owner), 1);
    Ok(())
}

fn what_cannot_be_written_is_only_read() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let memory = numbers(&stream)?;
    let mut marked = produce(memory.as_raw(), &[2], &[1], (), |_| ());
    // SAFETY: the flag takes a right away.
    *unsafe { marked.flags_mut() } = DlpackFlags::READ_ONLY;
    let mut marked = import(&stream, marked)?;
    assert_refused(marked.view_mut(), &["read-only"]);
    assert_refused(marked.region_mut(..), &["read-only"]);
    assert_eq!(stream.download(marked.view()?)?, [0, 1]);
    let mut broadcast = import(
        &stream,
        produce(memory.as_raw() + 8, &[2], &[0], (), |_| ()),
    )?;
    assert!(matches!(broadcast.view_mut(), Err(Error::Overlap(_))));
    Ok(marked.close().and(broadcast.close())?)
}

fn an_export_describes_its_memory() -> TestResult {
    let stream = Arc::new(Gpu::primary()?.stream);
    let buffer = stream.zeroed::<half::bf16>(8)?;
    let (address, layout) = (buffer.as_raw(), Layout::strided([3, 2], [1, 4]));
    let tensor: legacy::Dlpack = buffer.into_dlpack(layout, stream.clone())?;
    let found = tensor.validate()?;
    assert_eq!(
        (found.shape(), found.strides()),
        (&[3, 2][..], Some(&[1, 4][..]))
    );
    assert!(
        found.dtype().matches(DLDataType::BF16)
            && found.data_ptr() as u64 + found.byte_offset() == address
    );
    assert_eq!(
        (found.device().device_type, found.device().device_id),
        (DLDeviceType::CUDA, 0)
    );
    // SAFETY: it is ready on that stream, and nothing else has it.
    unsafe { DlpackTensor::<half::bf16>::import(&stream, tensor) }?.close()?;
    let empty: Dlpack = stream
        .zeroed::<f64>(0)?
        .into_dlpack([2, 0], stream.clone())?;
    assert_eq!(empty.validate()?.num_elements(), 0);
    Ok(())
}

fn the_consumer_waits_for_us_and_the_free_for_the_consumer() -> TestResult {
    let gpu = Gpu::primary()?;
    consume_on(&gpu, gpu.context.new_stream()?)?;
    consume_on(&gpu, gpu.context.per_thread_stream()?)
}

fn consume_on(gpu: &Gpu, theirs: Stream) -> TestResult {
    let (ours, theirs) = (&gpu.stream, Arc::new(theirs));
    let (mut buffer, seen) = (ours.zeroed::<u32>(4)?, numbers(ours)?);
    gpu.spin(ours, SLOW)?;
    ours.fill(&mut buffer, 7)?;
    let tensor: Dlpack = buffer.into_dlpack([4], theirs.clone())?;
    let (address, _current) = (
        tensor.validate()?.data_ptr() as u64,
        gpu.context.make_current()?,
    );
    for half in [0, 8] {
        // SAFETY: both have these bytes, and the tensor is ready on this stream.
        succeeds(unsafe {
            cuda_sys::cuMemcpyDtoDAsync_v2(seen.as_raw() + half, address + half, 8, theirs.as_raw())
        });
        gpu.spin(&theirs, SLOW)?;
    }
    // SAFETY: likewise, and nothing of ours is queued behind it.
    succeeds(unsafe {
        cuda_sys::cuMemcpyDtoDAsync_v2(seen.as_raw() + 16, address, 4, theirs.as_raw())
    });
    std::thread::spawn(|| drop(tensor)).join().unwrap();
    let _would_take_its_place = ours.zeroed::<u32>(4)?;
    theirs.synchronize()?;
    assert_eq!(ours.download(seen.region(..6)?)?, [7, 7, 7, 7, 7, 5]);
    Ok(())
}

fn a_bad_export_is_handed_back() -> TestResult {
    let Gpu {
        stream, context, ..
    } = Gpu::primary()?;
    let stream = Arc::new(stream);
    let export = |buffer: DeviceBuffer<u32>, len| -> Result<Dlpack, _> {
        buffer.into_dlpack([len], stream.clone())
    };
    let mut buffer = handed_back(export(numbers(&stream)?, 25), "needs 25 elements");
    let (_graph, ()) = stream.capture(|_| stream.fill(&mut buffer, 1))?;
    assert_eq!(handed_back(export(buffer, 24), "graph").len(), 24);
    let pinned = context.zeroed_pinned::<u32>(1)?.into_shared();
    // SAFETY: it is refused.
    let refused: Result<Dlpack, _> = unsafe { pinned.to_dlpack([1], stream.clone()) };
    assert_refused(refused, &["only device memory"]);
    Ok(())
}

fn a_shared_export_keeps_a_growable_buffer_long() -> TestResult {
    let stream = Arc::new(Gpu::primary()?.stream);
    let mut buffer = stream.zeroed_growable::<u32>(8, 8)?;
    // SAFETY: the consumer is on our one stream.
    let tensor: Dlpack = unsafe { buffer.share(2..6)?.to_dlpack([2, 2], stream.clone()) }?;
    let mut tensor = import(&stream, tensor)?;
    stream.fill(tensor.view_mut()?, 3)?;
    assert_refused(buffer.shrink(5), &["cannot shrink"]);
    tensor.close()?;
    buffer.shrink(5)?;
    assert_eq!(stream.download(&buffer)?, [0, 0, 3, 3, 3]);
    Ok(())
}

fn a_tensor_that_is_deleted_in_a_foreign_capture_leaves_it_alone() -> TestResult {
    let gpu = Gpu::primary()?;
    let (theirs, (freed, heard)) = (Arc::new(gpu.context.new_stream()?), mpsc::channel());
    let (memory, _current) = (numbers(&gpu.stream)?, gpu.context.make_current()?);
    let (address, mut graph) = (memory.as_raw(), null_mut());
    let owner = (memory, OnDrop(move || freed.send(()).unwrap()));
    // SAFETY: the memory's work has finished, and the graph is destroyed once.
    unsafe {
        let buffer = DeviceBuffer::<u32>::from_owner(&gpu.context, address, 24, owner)?;
        let tensor: Dlpack = buffer.into_dlpack([24], theirs.clone())?;
        succeeds(cuda_sys::cuStreamBeginCapture_v2(
            theirs.as_raw(),
            CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL,
        ));
        drop(tensor);
        assert!(heard.recv_timeout(Duration::from_millis(20)).is_err());
        succeeds(cuda_sys::cuStreamEndCapture(theirs.as_raw(), &mut graph));
        succeeds(cuda_sys::cuGraphDestroy(graph));
    }
    let _next: Dlpack = theirs.zeroed::<u32>(1)?.into_dlpack([1], theirs.clone())?;
    heard.recv_timeout(Duration::from_secs(30))?;
    settle();
    Ok(())
}

fn an_import_is_refused_in_our_capture() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let refused = |stream: &Stream| {
        handed_back(
            import(stream, produce(1 << 20, &[1], &[1], (), |_| ())),
            "before the capture",
        );
        Ok(())
    };
    stream.capture(|_| refused(&stream))?;
    graph_of(&stream, refused)?;
    Ok(())
}

fn a_deleter_in_a_capture_of_other_streams_still_orders() -> TestResult {
    let gpu = Gpu::primary()?;
    let (theirs, shared) = (
        Arc::new(gpu.context.new_stream()?),
        numbers(&gpu.stream)?.into_shared(),
    );
    let _current = gpu.context.make_current()?;
    // SAFETY: our next use comes after the deleter, and the memory has these elements.
    let tensor: Dlpack = unsafe {
        let tensor = shared.to_dlpack([24], theirs.clone())?;
        gpu.spin(&theirs, SLOW)?;
        succeeds(cuda_sys::cuMemsetD32Async(
            shared.as_raw(),
            5,
            24,
            theirs.as_raw(),
        ));
        tensor
    };
    graph_of(&gpu.context.new_stream()?, |_| {
        drop(tensor);
        Ok(())
    })?;
    assert_eq!(gpu.stream.download(&shared)?, [5; 24]);
    Ok(())
}

fn an_empty_tensor_has_a_null_address() -> TestResult {
    let stream = Arc::new(Gpu::primary()?.stream);
    let whole: Dlpack = numbers(&stream)?.into_dlpack([2, 0], stream.clone())?;
    let shared = numbers(&stream)?.into_shared().slice(1..1)?;
    // SAFETY: it has no element.
    let part: Dlpack = unsafe { shared.to_dlpack([0], stream) }?;
    assert!(whole.validate()?.data_ptr().is_null() && part.validate()?.data_ptr().is_null());
    Ok(())
}

fn bools_small_floats_and_complex_numbers_come_and_go() -> TestResult {
    /// Gives three elements away, and takes every other back.
    fn round_trip<T: Pod + DlpackElement>(
        stream: &Stream,
        code: u8,
        bits: u8,
    ) -> cuda_safe::Result<Vec<T>> {
        let mut values = [T::zeroed(); 3];
        let bytes = bytemuck::cast_slice_mut::<T, u8>(&mut values);
        bytes.iter_mut().zip(0..).for_each(|(byte, at)| *byte = at);
        let exported = stream
            .upload(&values)?
            .into_dlpack(Layout::strided([2], [2]), stream.clone());
        let tensor: Dlpack = exported.map_err(Refused::into_error)?;
        assert_eq!(
            tensor.validate().unwrap().dtype(),
            DLDataType::scalar(DLDataTypeCode(code), bits)
        );
        // SAFETY: it is ready on that stream, and nothing else has it.
        let tensor =
            unsafe { DlpackTensor::<T>::import(stream, tensor) }.map_err(Refused::into_error)?;
        let found = stream.download(tensor.view()?)?;
        assert_eq!(
            bytemuck::cast_slice::<T, u8>(&found),
            bytemuck::cast_slice(&[values[0], values[2]])
        );
        tensor.close().map(|()| found)
    }
    let stream = &Gpu::primary()?.stream;
    let bools = round_trip::<Bool>(stream, 6, 8)?;
    assert_eq!(
        (bools[0].into(), bools[1].into(), bools[1].0),
        (false, true, 2)
    );
    round_trip::<element::Complex32>(stream, 5, 32)?;
    round_trip::<element::Complex64>(stream, 5, 64)?;
    round_trip::<element::Complex128>(stream, 5, 128)?;
    round_trip::<element::F8E3M4>(stream, 7, 8)?;
    round_trip::<element::F8E4M3>(stream, 8, 8)?;
    round_trip::<element::F8E4M3B11Fnuz>(stream, 9, 8)?;
    round_trip::<element::F8E4M3Fn>(stream, 10, 8)?;
    round_trip::<element::F8E4M3Fnuz>(stream, 11, 8)?;
    round_trip::<element::F8E5M2>(stream, 12, 8)?;
    round_trip::<element::F8E5M2Fnuz>(stream, 13, 8)?;
    round_trip::<element::F8E8M0Fnu>(stream, 14, 8)?;
    Ok(())
}

fn an_error_names_any_type() -> TestResult {
    let stream = Gpu::primary()?.stream;
    macro_rules! check {
        ($($dtype:expr => $name:literal),*) => {$(
            let tensor = produce(1 << 20, &[2], &[1], (), |it| it.dtype = $dtype);
            drop(handed_back(import(&stream, tensor), concat!("holds ", $name, ", not uint32")));
        )*};
    }
    check!(
        DLDataType::BOOL => "bool",
        DLDataType::C128 => "complex128",
        DLDataType::F8E3M4 => "float8_e3m4",
        DLDataType::F8E4M3FN => "float8_e4m3fn",
        DLDataType::F8E8M0FNU => "float8_e8m0fnu",
        DLDataType::F6E3M2FN => "float6_e3m2fn",
        DLDataType::new(DLDataTypeCode::FLOAT4_E2M1FN, 4, 2) => "float4_e2m1fnx2",
        DLDataType::scalar(DLDataTypeCode(99), 16) => "DLPack's type 99 of 16 bits"
    );
    Ok(())
}
