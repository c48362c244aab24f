//! What a kernel can be given.

use super::support::{FAST, SLOW};
use crate::allocations::{RANGES_ALLOCATE, count_allocations};
use crate::common::{Gpu, assert_refused};
use cuda_safe::{Device, KernelArg, LaunchConfig, Pod, View};
use cuda_safe_tests::{TestResult, driver_is_at_least, sim, skip, tests};
use half::{bf16, f16};
use std::hint::black_box;

tests![
    temporary_scalars_and_structs_arrive_intact,
    a_struct_of_nearly_four_kib_arrives_intact,
    a_list_takes_more_arguments_than_a_tuple,
    regions_and_pinned_buffers_arrive_as_pointers,
    views_arrive_as_the_documented_struct,
    half_precision_works_as_elements_and_as_arguments,
    a_wrong_size_or_count_is_refused_with_the_index,
    parameters_are_read_once_for_each_function.sim_only(),
    memory_of_another_context_on_the_gpu_is_in_reach,
    what_the_kernel_cannot_reach_is_refused,
    memory_of_another_gpu_needs_peer_access.sim_only(),
    a_launch_does_not_allocate.not_sanitized(RANGES_ALLOCATE),
    a_launch_that_waits_for_another_stream_does_not_allocate.not_sanitized(RANGES_ALLOCATE),
];

#[derive(Clone, Copy)]
#[repr(C)]
struct Record {
    tag: [u8; 2],
    count: u16,
    id: u32,
    weight: [f32; 2],
    value: f64,
}

// SAFETY: all fields are numbers.
unsafe impl bytemuck::Zeroable for Record {}
// SAFETY: all fields are numbers, and the second elements of the arrays fill what C pads.
unsafe impl Pod for Record {}

fn temporary_scalars_and_structs_arrive_intact() -> TestResult {
    let gpu = Gpu::primary()?;
    let (mut out, n) = (gpu.stream.zeroed::<i64>(15)?, black_box(7u8));
    // SAFETY: these are the kernel's parameters, and it writes 15 values.
    unsafe {
        gpu.stream.launch(
            &gpu.kernel("echo")?,
            LaunchConfig::new(1, 1),
            (
                &mut out,
                n + 200,
                -(n as i8),
                u16::from(n) << 13,
                -i16::from(n) << 8,
                u32::from(n) << 29,
                -i32::from(n) << 20,
                u64::from(n) << 40,
                -i64::from(n) << 50,
                f32::from(n) / 2.0,
                f64::from(n) / 4.0,
                Record {
                    tag: [n, 0],
                    count: 300,
                    id: 70_000,
                    weight: [1.5, 0.0],
                    value: f64::from(n),
                },
            ),
        )
    }?;
    let (single, double) = (|x: f32| i64::from(x.to_bits()), |x: f64| x.to_bits() as i64);
    let out = gpu.stream.download(&out)?;
    assert_eq!(
        out[..8],
        [
            207,
            -7,
            7 << 13,
            -7 << 8,
            7 << 29,
            -7 << 20,
            7 << 40,
            -7 << 50
        ]
    );
    assert_eq!(
        out[8..],
        [
            single(3.5),
            double(1.75),
            7,
            300,
            70_000,
            single(1.5),
            double(7.0)
        ]
    );
    Ok(())
}

fn a_struct_of_nearly_four_kib_arrives_intact() -> TestResult {
    let gpu = Gpu::primary()?;
    let (ends, mut out) = (
        gpu.own_kernel("ends_of_table")?,
        gpu.stream.zeroed::<u32>(2)?,
    );
    let table: [u32; 1000] = std::array::from_fn(|index| index as u32 + 5);
    // SAFETY: the kernel takes such a table, and writes two values.
    unsafe {
        gpu.stream
            .launch(&ends, LaunchConfig::new(1, 1), (&mut out, table))
    }?;
    assert_eq!(gpu.stream.download(&out)?, [5, 1004]);
    Ok(())
}

fn a_list_takes_more_arguments_than_a_tuple() -> TestResult {
    let gpu = Gpu::primary()?;
    let (many, mut out) = (gpu.own_kernel("many")?, gpu.stream.zeroed::<u32>(1)?);
    let (target, numbers) = (&mut out, Vec::from_iter(0..17u32));
    let mut list: Vec<&dyn KernelArg> = vec![&target];
    list.extend(numbers.iter().map(|number| number as &dyn KernelArg));
    // SAFETY: the kernel takes a pointer to one value, and 17 numbers.
    unsafe { gpu.stream.launch(&many, LaunchConfig::new(1, 1), &list[..]) }?;
    assert_eq!(gpu.stream.download(&out)?, [(1 << 17) - 1]);
    Ok(())
}

fn regions_and_pinned_buffers_arrive_as_pointers() -> TestResult {
    let gpu = Gpu::primary()?;
    let mut data = gpu.stream.upload(&[1u32, 2, 3, 4, 5, 6])?;
    let mut pinned = gpu.context.zeroed_pinned::<u32>(2)?;
    pinned.write()?.copy_from_slice(&[10, 20]);
    let (head, mut tail) = data.region_mut(1..)?.split_at(2)?;
    // SAFETY: each operand has at least two elements.
    unsafe {
        gpu.run(
            &gpu.stream,
            "add_u32",
            (&mut tail, &head, &pinned, 2u64, FAST),
        )?;
        gpu.run(
            &gpu.stream,
            "copy_u32",
            (&mut pinned, tail.as_region().slice(1..)?, 2u64, SLOW),
        )?;
    }
    assert_eq!(*pinned.read()?, [23, 6]);
    assert_eq!(gpu.stream.download(&data)?, [1, 2, 3, 12, 23, 6]);
    Ok(())
}

fn views_arrive_as_the_documented_struct() -> TestResult {
    let gpu = Gpu::primary()?;
    let (stream, sums) = (&gpu.stream, gpu.own_kernel("column_sums")?);
    let matrix = stream.upload(&Vec::from_iter(0..12u32))?;
    let mut pitched = stream.zeroed_pitched::<u32, 2>([2, 2])?;
    stream.copy(&mut pitched, &[1, 2, 3, 4])?;
    let (whole, config) = (matrix.view([3, 4])?, LaunchConfig::new(1, 2));
    let sum = |source: &dyn KernelArg| -> TestResult<Vec<u32>> {
        let mut out = stream.zeroed::<u32>(4)?;
        let target = out.view_mut([4])?.slice(1..)?.step_by([2])?;
        // SAFETY: the source is a view of two columns, and the target has two elements.
        unsafe { stream.launch(&sums, config, &[&target, source][..]) }?;
        Ok(stream.download(&out)?)
    };
    assert_eq!(sum(&whole.slice((1.., 2..))?)?, [0, 16, 0, 18]);
    assert_eq!(sum(&whole.step_by([2, 3])?)?, [0, 8, 0, 14]);
    assert_eq!(
        sum(&whole.permute([1, 0])?.slice((.., 1..))?)?,
        [0, 22, 0, 38]
    );
    assert_eq!(sum(&&pitched)?, [0, 4, 0, 6]);
    Ok(())
}

fn half_precision_works_as_elements_and_as_arguments() -> TestResult {
    let gpu = Gpu::primary()?;
    let (stream, widen) = (&gpu.stream, gpu.own_kernel("widen")?);
    let halves = stream.upload(&[1.5, -0.25].map(f16::from_f32))?;
    let (mut brains, mut out) = (stream.zeroed::<bf16>(2)?, stream.zeroed::<f32>(2)?);
    stream.fill(&mut brains, bf16::from_f32(96.0))?;
    // SAFETY: each buffer has an element for each thread.
    unsafe {
        stream.launch(
            &widen,
            LaunchConfig::new(1, 2),
            (&mut out, &halves, f16::from_f32(2.0), &brains),
        )
    }?;
    assert_eq!(stream.download(&out)?, [99.0, 95.5]);
    Ok(())
}

fn a_wrong_size_or_count_is_refused_with_the_index() -> TestResult {
    if !driver_is_at_least(12, 4) {
        skip!("the driver tells a kernel's parameters from CUDA 12.4 on");
    }
    let gpu = Gpu::primary()?;
    let (x, mut y) = (gpu.stream.upload(&[1f32])?, gpu.stream.upload(&[5f32])?);
    let refuse = |args: &[&dyn KernelArg], parts: &[&str]| {
        // SAFETY: each launch is refused.
        assert_refused(unsafe { gpu.run(&gpu.stream, "saxpy_f32", args) }, parts)
    };
    let (dst, src) = (&&mut y, &&x);
    refuse(
        &[dst, src, &2f64, &1u64, &FAST],
        &["argument 2 of saxpy_f32", "8 bytes", "has 4"],
    );
    refuse(
        &[dst, src, &2f32, &1u32, &FAST],
        &["argument 3", "4 bytes", "has 8"],
    );
    refuse(
        &[dst, &x.view([1])?, &2f32, &1u64, &FAST],
        &["argument 1", "24 bytes", "not a view"],
    );
    refuse(
        &[dst, src, &2f32, &1u64],
        &["takes 5", "got 4", "argument 4"],
    );
    refuse(
        &[dst, src, &2f32, &1u64, &FAST, &FAST],
        &["takes 5", "got 6", "argument 5"],
    );
    assert_eq!(gpu.stream.download(&y)?, [5.0]);
    Ok(())
}

fn parameters_are_read_once_for_each_function() -> TestResult {
    let gpu = Gpu::primary()?;
    let spin = gpu.kernel("spin")?;
    sim().reset_calls();
    for function in [&spin, &spin.clone()] {
        // SAFETY: the kernel takes a time, and touches no memory.
        unsafe {
            gpu.stream
                .launch(function, LaunchConfig::new(1, 1), (FAST,))
        }?;
    }
    assert_eq!(sim().count("cuLaunchKernel"), 2);
    assert!(!sim().log().iter().any(|call| call.starts_with("cuFunc")));
    Ok(())
}

fn memory_of_another_context_on_the_gpu_is_in_reach() -> TestResult {
    let (a, b) = (Gpu::primary()?, Gpu::second()?);
    let (pooled, mut plain) = (
        b.stream.upload(&[4u32, 5])?,
        b.stream.zeroed_plain::<u32>(2)?,
    );
    // SAFETY: both buffers have two elements.
    unsafe { a.run(&a.stream, "copy_u32", (&mut plain, &pooled, 2u64, SLOW)) }?;
    assert_eq!(b.stream.download(&plain)?, [4, 5]);
    Ok(())
}

fn what_the_kernel_cannot_reach_is_refused() -> TestResult {
    let (a, b) = (Gpu::primary()?, Gpu::second()?);
    let (mut out, on_host) = (
        a.stream.zeroed::<u32>(1)?,
        View::from_slice(&[1u32], [1, 1, 1])?,
    );
    // SAFETY: each launch is refused.
    unsafe {
        assert_refused(
            a.run(&b.stream, "spin", (FAST,)),
            &["spin is loaded in", "load it there"],
        );
        let args = (out.view_mut([1, 1, 1])?, on_host, 1u32, 1u32, FAST);
        assert_refused(
            a.run(&a.stream, "affine", args),
            &["host memory", "PinnedBuffer"],
        );
    }
    Ok(())
}

fn memory_of_another_gpu_needs_peer_access() -> TestResult {
    let (gpu, far) = (Gpu::primary()?, Device::get(1)?.primary_context()?);
    let (source, mut out) = (
        far.new_stream()?.upload(&[9u32])?,
        gpu.stream.zeroed::<u32>(1)?,
    );
    // SAFETY: both buffers have one element.
    let mut copy = || unsafe { gpu.run(&gpu.stream, "copy_u32", (&mut out, &source, 1u64, FAST)) };
    assert_refused(copy(), &["argument 1 of copy_u32", "enable_peer_access"]);
    gpu.context.enable_peer_access(&far)?;
    copy()?;
    assert_eq!(gpu.stream.download(&out)?, [9]);
    Ok(())
}

/// Counts the allocations of launches that take turns on some streams, once those are warm.
fn allocations_on(stream_count: usize) -> TestResult<usize> {
    let gpu = Gpu::primary()?;
    let streams = [&gpu.stream, &gpu.context.new_stream()?];
    let (saxpy, affine) = (gpu.kernel("saxpy_u32")?, gpu.kernel("affine")?);
    let (x, mut y) = (gpu.stream.upload(&[1u32; 8])?, gpu.stream.zeroed::<u32>(8)?);
    let config = LaunchConfig::new(1, 8);
    let mut rounds = || -> cuda_safe::Result<()> {
        for stream in streams[..stream_count].iter().cycle().take(100) {
            // SAFETY: both buffers have eight elements, and both views one shape.
            unsafe {
                stream.launch(&saxpy, config, (&mut y, &x, 1u32, 8u64, FAST))?;
                let (dst, src) = (
                    y.view_mut([2, 2, 2])?.slice((.., .., 1..))?,
                    x.view([2, 2, 1])?,
                );
                stream.launch(&affine, config, (dst, src, 1u32, 0u32, FAST))?;
            }
        }
        Ok(())
    };
    rounds()?;
    let (launched, allocations) = count_allocations(rounds);
    launched?;
    assert_eq!(gpu.stream.download(&y)?, [200, 400].repeat(4));
    Ok(allocations)
}

fn a_launch_does_not_allocate() -> TestResult {
    assert_eq!(allocations_on(1)?, 0);
    Ok(())
}

fn a_launch_that_waits_for_another_stream_does_not_allocate() -> TestResult {
    assert_eq!(allocations_on(2)?, 0);
    Ok(())
}
