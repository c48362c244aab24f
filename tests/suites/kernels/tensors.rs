//! Arguments as a framework has them: tensors over shared handles, and lists that are built step by step.

use super::support::{FAST, SLOW};
use crate::allocations::{RANGES_ALLOCATE, count_allocations};
use crate::common::{Gpu, assert_refused};
use cuda_safe::{
    Arg, ArgList, Describe, DeviceBuffer, DynLayout, DynView, Error, Fields, Indirect,
    LaunchConfig, Layout, Result, SharedBuffer, kernel_arg,
};
use cuda_safe_tests::{TestResult, tests};
use std::rc::Rc;

tests![
    a_tensor_arrives_as_a_view_of_any_rank,
    a_tensor_that_does_not_fit_is_refused,
    a_written_view_must_not_overlap_itself,
    a_cut_view_claims_its_own_elements,
    a_launch_with_tensors_does_not_allocate.not_sanitized(RANGES_ALLOCATE),
    a_list_owns_its_values_and_is_ordered,
    a_list_is_checked_like_a_tuple,
];

const LEN: usize = 32;

struct Tensor(SharedBuffer<u32>, DynLayout);

impl Describe for Tensor {
    fn describe<'a>(&'a self, fields: &mut Fields<'a>) -> Result<()> {
        fields.dyn_view(self.0.region(..)?, &self.1)
    }
}
kernel_arg!(Tensor);

/// Returns a tensor in memory that holds 0 to 23.
fn tensor(gpu: &Gpu, shape: &[usize], strides: &[usize]) -> Result<Tensor> {
    let data = gpu.stream.upload(&Vec::from_iter(0..24))?.into_shared();
    Ok(Tensor(data, DynLayout::strided(shape, strides)?))
}

fn add_one(gpu: &Gpu, output: &mut Tensor, input: &Tensor) -> Result<()> {
    let (stream, kernel) = (
        gpu.context.new_stream()?,
        gpu.own_kernel("add_one").unwrap(),
    );
    // SAFETY: the callers' tensors have one shape.
    unsafe { stream.launch(&kernel, LaunchConfig::new(1, 32), (output, input)) }
}

fn a_tensor_arrives_as_a_view_of_any_rank() -> TestResult {
    let gpu = Gpu::primary()?;
    for (shape, strides, expected) in [
        (&[2, 3][..], &[3, 1][..], &[1, 2, 3, 4, 5, 6][..]),
        (&[2, 1, 2], &[2, 9, 1], &[1, 2, 3, 4]),
        (&[3, 2], &[1, 8], &[1, 9, 2, 10, 3, 11]),
        (&[2, 2], &[0, 1], &[1, 2, 1, 2]),
        (&[], &[], &[1]),
    ] {
        let mut output = Tensor(
            gpu.stream.zeroed(expected.len())?.into_shared(),
            shape.into(),
        );
        add_one(&gpu, &mut output, &tensor(&gpu, shape, strides)?)?;
        assert_eq!(gpu.stream.download(&output.0)?, expected);
    }
    Ok(())
}

fn a_tensor_that_does_not_fit_is_refused() -> TestResult {
    let gpu = Gpu::primary()?;
    for (shape, strides, why) in [
        (&[5, 5][..], &[5, 1][..], "needs 25 elements"),
        (&[2, 2], &[23, 1], "needs 25 elements"),
        (&[usize::MAX, 2], &[2, 1], "overflows"),
        (&[1; 9], &[1; 9], "at most 8 axes"),
    ] {
        let (mut output, input) = (tensor(&gpu, shape, strides)?, tensor(&gpu, &[], &[])?);
        assert_refused(add_one(&gpu, &mut output, &input), &[why]);
    }
    Ok(())
}

fn a_written_view_must_not_overlap_itself() -> TestResult {
    struct Fixed(DeviceBuffer<u32>, Layout<2>);

    impl Describe for Fixed {
        fn describe<'a>(&'a self, fields: &mut Fields<'a>) -> Result<()> {
            fields.view(self.0.view(self.1)?)
        }
    }

    let gpu = Gpu::primary()?;
    let stream = &gpu.stream;
    for (strides, overlaps) in [
        ([0, 1], true),
        ([2, 1], true),
        ([3, 1], false),
        ([1, 2], false),
    ] {
        let mut fixed = Fixed(stream.zeroed(6)?, Layout::strided([2, 3], strides));
        let mut any = tensor(&gpu, &[2, 3], &strides)?;
        stream.lend((Arg(&fixed), &any), drop)?;
        for written in [
            stream.lend(Arg(&mut fixed), drop),
            add_one(&gpu, &mut any, &tensor(&gpu, &[2, 3], &[3, 1])?),
        ] {
            match overlaps {
                true => assert!(matches!(written, Err(Error::Overlap(_))), "{written:?}"),
                false => written?,
            }
        }
    }
    Ok(())
}

fn a_cut_view_claims_its_own_elements() -> TestResult {
    let gpu = Gpu::primary()?;
    let pinned = gpu.context.zeroed_pinned::<u32>(12)?.into_shared();
    let whole = || pinned.region(..)?.dyn_view([3, 4]);
    let claimed = |view: DynView<'_, u32>| -> Result<Vec<usize>> {
        let is_claimed = |&at: &usize| {
            let _guard = pinned.region_mut(at..=at).unwrap().write().unwrap();
            matches!(gpu.stream.lend(&view, drop), Err(Error::HostGuard))
        };
        Ok((0..12).filter(is_claimed).collect())
    };
    assert_eq!(claimed(whole()?.slice(0, 1..2)?)?, [4, 5, 6, 7]);
    assert_eq!(claimed(whole()?.slice(1, 3..)?)?, [3, 7, 11]);
    assert_eq!(claimed(whole()?.step_by(&[2, 2])?)?, [0, 2, 8, 10]);
    assert_eq!(
        whole()?.permute(&[1, 0])?.layout(),
        &DynLayout::strided(&[4, 3], &[1, 4])?
    );
    Ok(())
}

fn a_launch_with_tensors_does_not_allocate() -> TestResult {
    let gpu = Gpu::primary()?;
    let (kernel, config) = (gpu.own_kernel("add_one")?, LaunchConfig::new(1, 32));
    let (mut output, input) = (
        tensor(&gpu, &[4, 6], &[6, 1])?,
        tensor(&gpu, &[4, 6], &[6, 1])?,
    );
    // SAFETY: the tensors have one shape.
    let mut launch = || unsafe { gpu.stream.launch(&kernel, config, (&mut output, &input)) };
    launch()?;
    let (launched, allocations) = count_allocations(launch);
    launched?;
    assert_eq!(allocations, 0);
    Ok(())
}

fn a_list_owns_its_values_and_is_ordered() -> TestResult {
    let gpu = Gpu::primary()?;
    let (first, second) = (&gpu.stream, gpu.context.new_stream()?);
    let (x, mut y) = (
        first.zeroed::<u32>(LEN)?.into_shared(),
        first.zeroed::<u32>(LEN)?,
    );
    let filling = |value: u32, time| {
        let mut list = ArgList::new();
        list.push(Arg(x.clone()))
            .push(value)
            .push(LEN as u64)
            .push(time);
        list
    };
    let mut copying = ArgList::new();
    copying
        .push(&mut y)
        .push(Arg(Rc::new(x.clone())))
        .push(LEN as u64)
        .push(SLOW);
    // SAFETY: each buffer has `LEN` elements.
    unsafe {
        gpu.run(first, "fill_u32", &filling(1, SLOW))?;
        gpu.run(&second, "copy_u32", &copying)?;
        gpu.run(first, "fill_u32", &filling(2, FAST))?;
    }
    drop(copying);
    assert_eq!(
        (first.download(&y)?, second.download(&x)?),
        (vec![1; LEN], vec![2; LEN])
    );
    Ok(())
}

fn a_list_is_checked_like_a_tuple() -> TestResult {
    let gpu = Gpu::primary()?;
    let (data, broken) = (tensor(&gpu, &[], &[])?.0, tensor(&gpu, &[25], &[1])?);
    // SAFETY: each list is refused.
    let run = |list: &ArgList<'_>| unsafe { gpu.run(&gpu.stream, "fill_u32", list) };
    let mut list = ArgList::new();
    list.push(Arg(data)).push(1f32).push(1u64);
    assert_refused(run(&list), &["takes 4 arguments and got 3"]);
    assert_refused(run(list.push(FAST)), &["argument 1", "f32"]);
    assert_refused(run(list.push(Indirect(&broken))), &["needs 25 elements"]);
    Ok(())
}
