//! Boxes and pitches, within a context and between two.

use super::support::{assert_calls, other_gpu};
use crate::common::{Gpu, assert_refused, attribute_calls, graph_of};
use cuda_safe::{CopyOptions, DeviceBuffer, Engine, Pod, Result, Stream};
use cuda_safe_tests::{TestResult, sim, tests};
use std::fmt::Debug;

tests![
    two_contexts_need_no_set_up,
    two_gpus_need_no_set_up,
    gpus_without_peer_access_refuse_it_and_still_copy
        .sim_only()
        .env("CUDA_SIM_PEER", "0"),
    a_kernel_crosses_gpus_only_with_peer_access.sim_only(),
    a_capture_uses_plain_calls_between_contexts,
    a_capture_refuses_pool_memory_that_it_cannot_reach.sim_only(),
    a_plane_of_a_field_is_packed,
    a_side_with_one_axis_takes_the_shape_of_the_other,
    a_box_moves_between_volumes_of_different_shapes,
    pitched_buffers_hold_any_element_and_keep_their_padding,
];

type Allocator = fn(&Stream, usize) -> Result<DeviceBuffer<f64>>;
const ALLOCATORS: [Allocator; 2] = [Stream::zeroed, Stream::zeroed_plain];

fn ramp(len: usize) -> Vec<f64> {
    (0..len).map(|index| index as f64).collect()
}

/// Copies both ways, flat and strided, queued and blocking, through the peer calls.
fn exchange(a: &Stream, b: &Stream) -> TestResult {
    for ((here, there), allocate) in [(a, b), (b, a)]
        .into_iter()
        .flat_map(|p| ALLOCATORS.map(|f| (p, f)))
    {
        let (mut src, mut dst) = (allocate(there, 6)?, allocate(here, 8)?);
        there.copy(&mut src, &ramp(6))?;
        let (flat, column) = (src.region(1..3)?, src.view([2, 3])?.slice((.., 2..))?);
        assert_eq!(
            here.copy_engine(dst.region_mut(..2)?, flat, None)?,
            Engine::Peer
        );
        let calls = ["cuMemcpyPeerAsync", "cuMemcpy3DPeerAsync"].repeat(2);
        assert_calls(&calls, || {
            here.copy(dst.region_mut(..2)?, flat)?;
            there.copy(dst.region_mut(2..4)?, column)?;
            dst.region_mut(4..6)?.copy_from(flat)?;
            dst.region_mut(6..)?.copy_from(column)
        })?;
        assert_eq!(
            here.download(&dst)?,
            [1.0, 2.0, 2.0, 5.0, 1.0, 2.0, 2.0, 5.0]
        );
    }
    Ok(())
}

fn two_contexts_need_no_set_up() -> TestResult {
    exchange(&Gpu::primary()?.stream, &Gpu::second()?.stream)
}

fn two_gpus_need_no_set_up() -> TestResult {
    exchange(&Gpu::primary()?.stream, &other_gpu()?.new_stream()?)
}

fn gpus_without_peer_access_refuse_it_and_still_copy() -> TestResult {
    let (gpu, far) = (Gpu::primary()?, other_gpu()?);
    assert_refused(
        gpu.context.enable_peer_access(&far),
        &["device 0", "device 1", "without it"],
    );
    assert!(!gpu.context.has_peer_access(&far));
    exchange(&gpu.stream, &far.new_stream()?)
}

fn a_kernel_crosses_gpus_only_with_peer_access() -> TestResult {
    let (near, far) = (Gpu::primary()?.stream, other_gpu()?.new_stream()?);
    let (src, mut dst) = (far.upload(&ramp(4))?, near.zeroed(4)?);
    let turned = src.view([2, 2])?.permute([1, 0])?;
    for engine in [Engine::Peer, Engine::Kernel] {
        near.fill(&mut dst, 0.0)?;
        assert_eq!(near.copy_engine(&mut dst, turned, None)?, engine);
        sim().reset_calls();
        near.copy(&mut dst, turned)?;
        assert_eq!(near.download(&dst)?, [0.0, 2.0, 1.0, 3.0]);
        assert_eq!(
            sim().count("cuCtxEnablePeerAccess") + sim().count("cuMemPoolSetAccess"),
            0
        );
        near.context().enable_peer_access(far.context())?;
    }
    assert_eq!(far.copy_engine(&mut dst, turned, None)?, Engine::Peer);
    Ok(())
}

fn a_capture_uses_plain_calls_between_contexts() -> TestResult {
    let (here, there) = (Gpu::primary()?.stream, Gpu::second()?.stream);
    for allocate in ALLOCATORS {
        let (mut src, mut dst) = (allocate(&there, 6)?, allocate(&here, 4)?);
        let graph = graph_of(&here, |here| {
            assert_calls(&["cuMemcpyDtoDAsync_v2", "cuMemcpy3DAsync_v2"], || {
                here.copy(dst.region_mut(..2)?, src.region(1..3)?)?;
                here.copy(dst.region_mut(2..)?, src.view([2, 3])?.slice((.., 2..))?)
            })
        })?;
        there.copy(&mut src, &ramp(6))?;
        here.replay(&graph)?;
        assert_eq!(there.download(&dst)?, [1.0, 2.0, 2.0, 5.0]);
    }
    Ok(())
}

fn a_capture_refuses_pool_memory_that_it_cannot_reach() -> TestResult {
    let (near, far) = (Gpu::primary()?.stream, other_gpu()?.new_stream()?);
    let (src, mut dst) = (far.upload(&ramp(4))?, near.zeroed(4)?);
    let refused = graph_of(&near, |near| near.copy(&mut dst, &src));
    assert_refused(refused, &["pool memory on another GPU", "zeroed_plain"]);
    near.context().enable_peer_access(far.context())?;
    let graph = graph_of(&near, |near| near.copy(&mut dst, &src))?;
    near.replay(&graph)?;
    assert_eq!(near.download(&dst)?, ramp(4));
    Ok(())
}

fn a_plane_of_a_field_is_packed() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let expected = Vec::from_iter(ramp(64).into_iter().skip(1).step_by(4));
    for allocate in ALLOCATORS {
        let mut field = allocate(&stream, 64)?;
        stream.copy(&mut field, &ramp(64))?;
        let plane = field.view([4, 4, 4])?.slice((.., .., 1..=1))?;
        assert_eq!(stream.download(plane)?, expected);
        for options in [CopyOptions::driver_only(), attribute_calls()] {
            let mut packed = allocate(&stream, 16)?;
            stream.copy_with(&mut packed, plane, options)?;
            assert_eq!(stream.download(&packed)?, expected);
        }
    }
    Ok(())
}

fn a_side_with_one_axis_takes_the_shape_of_the_other() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let (src, mut dst) = (stream.upload(&ramp(12))?, stream.zeroed::<f64>(6)?);
    let turned = dst.view_mut([3, 2])?.permute([1, 0])?;
    stream.copy(turned, src.view([12])?.step_by([2])?)?;
    assert_eq!(stream.download(&dst)?, [0.0, 6.0, 2.0, 8.0, 4.0, 10.0]);

    let mut line = ndarray::Array1::zeros(4);
    let part = src.view([3, 4])?.slice((1.., 2..))?;
    stream.copy(line.slice_mut(ndarray::s![..;-1]), part)?;
    assert_eq!(line.to_vec(), [11.0, 10.0, 7.0, 6.0]);
    Ok(())
}

fn a_box_moves_between_volumes_of_different_shapes() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let (src, mut dst) = (
        stream.upload(&ramp(3 * 4 * 5))?,
        stream.upload(&[-1.0; 4 * 6 * 3])?,
    );
    let to = dst.view_mut([4, 6, 3])?.slice((2..4, 1..4, 1..3))?;
    let from = src.view([3, 4, 5])?.slice((1..3, 0..3, 2..4))?;
    assert_calls(&["cuMemcpy3DAsync_v2"], || stream.copy(to, from))?;
    let mut expected = [-1.0; 4 * 6 * 3];
    for (z, y, x) in ndarray::indices((2, 3, 2)) {
        expected[((z + 2) * 6 + y + 1) * 3 + x + 1] = (((z + 1) * 4 + y) * 5 + x + 2) as f64;
    }
    assert_eq!(stream.download(&dst)?, expected);
    Ok(())
}

fn check_pitched<T: Pod + PartialEq + Debug>(stream: &Stream, value: T) -> TestResult {
    let mut image = stream.zeroed_pitched::<T, 2>([3, 5])?;
    let (pitch, zero) = (image.pitch(), T::zeroed());
    assert!(
        pitch >= 5 && (pitch * size_of::<T>()).is_multiple_of(128),
        "{pitch}"
    );
    stream.copy(image.view_mut().slice((.., 1..))?, &[value; 12])?;
    assert_eq!(
        stream.download(&image)?,
        [[zero, value, value, value, value]; 3].concat()
    );

    stream.synchronize()?;
    // SAFETY: the first two rows and their padding are allocated and zeroed, and the stream is idle.
    let padded =
        unsafe { DeviceBuffer::<T>::from_raw(stream.context(), image.as_raw(), 2 * pitch) }?;
    let mut row = vec![zero; pitch];
    row[1..5].fill(value);
    assert_eq!(stream.download(&padded)?, row.repeat(2));
    Ok(())
}

fn pitched_buffers_hold_any_element_and_keep_their_padding() -> TestResult {
    let stream = Gpu::primary()?.stream;
    check_pitched(&stream, 7u8)?;
    check_pitched(&stream, 0x0102u16)?;
    check_pitched(&stream, [1u8, 2, 3])?;
    check_pitched(&stream, [1.0f32, 2.0, 3.0])
}
