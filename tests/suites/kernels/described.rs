//! The caller's own types as arguments, and the wrappers for what is not `Pod`.

use super::support::{FAST, SLOW};
use crate::common::{Gpu, assert_refused};
use cuda_safe::{
    Arg, Describe, Destination, DeviceBuffer, DynView, Error, Fields, Indirect, LaunchConfig, Pod,
    Result, Source, Stream, TextureOptions, View, kernel_arg, without_ordering,
};
use cuda_safe_tests::{TestResult, driver_is_at_least, sim, tests};
use std::sync::Arc;

tests![
    a_nested_struct_is_laid_out_as_in_c,
    a_newtype_is_ordered_like_its_buffer,
    a_shared_borrow_on_the_way_makes_a_read.sim_only(),
    one_description_serves_loans_and_the_opt_out.sim_only(),
    an_absent_buffer_is_a_null_pointer,
    textures_can_be_members,
    a_failed_description_queues_nothing,
    memory_out_of_the_kernels_reach_is_refused.sim_only(),
    parameters_are_counted_without_indirect_memory,
    a_description_cannot_write_under_a_guard,
    any_source_in_gpu_memory_is_an_argument_and_can_be_lent,
    a_view_of_any_rank_is_an_argument,
];

const LEN: usize = 32;

/// A kernel gets it as a pointer.
struct Vector<T>(DeviceBuffer<T>);

impl<T: Pod> Describe for Vector<T> {
    fn describe<'a>(&'a self, fields: &mut Fields<'a>) -> Result<()> {
        fields.member(&self.0)
    }
}
kernel_arg!([T: Pod] Vector<T>);

struct Tensor {
    data: DeviceBuffer<u32>,
    start: usize,
}

impl Describe for Tensor {
    fn describe<'a>(&'a self, fields: &mut Fields<'a>) -> Result<()> {
        let elements = self.data.region(self.start..)?;
        fields.pointer(elements)?;
        fields.value(elements.len() as u16)
    }
}
kernel_arg!(Tensor);

#[derive(Clone, Copy)]
#[repr(C, align(16))]
struct Wide([u32; 4]);

// SAFETY: it is four words, with no padding.
unsafe impl bytemuck::NoUninit for Wide {}

struct Nest<'t> {
    tensors: &'t [Tensor; 2],
    optional: Option<&'t DeviceBuffer<u32>>,
    out: DeviceBuffer<u32>,
}

impl Describe for Nest<'_> {
    fn describe<'a>(&'a self, fields: &mut Fields<'a>) -> Result<()> {
        fields.value(true)?;
        fields.member(&(2u8, 300u16))?;
        fields.value(4u8)?;
        fields.member(&self.tensors)?;
        fields.value(Wide([0, 0, 0, 9]))?;
        fields.member(&self.optional)?;
        fields.view(self.out.view([13, 2])?.permute([1, 0])?)?;
        fields.value(11u8)
    }
}
kernel_arg!(Nest<'_>);

fn a_nested_struct_is_laid_out_as_in_c() -> TestResult {
    let gpu = Gpu::primary()?;
    let (stream, kernel) = (&gpu.stream, gpu.own_kernel("read_nest")?);
    let tensor = |start| stream.upload(&[5, 6, 7]).map(|data| Tensor { data, start });
    let (tensors, ten, other) = (
        [tensor(0)?, tensor(2)?],
        stream.upload(&[10])?,
        gpu.context.new_stream()?,
    );
    for (optional, seen, tail) in [(Some(&ten), 10, true), (None, 0, false)] {
        let mut nest = Nest {
            tensors: &tensors,
            optional,
            out: stream.zeroed(26)?,
        };
        // SAFETY: the description is that of the kernel's struct.
        unsafe { other.launch(&kernel, LaunchConfig::new(1, 1), (&mut nest, Arg(tail))) }?;
        let found = stream.download(nest.out.view([26])?.step_by([2])?)?;
        assert_eq!(
            found,
            [1, 2, 300, 4, 5, 3, 7, 1, 9, seen, 11, 2, tail.into()]
        );
    }
    Ok(())
}

fn a_newtype_is_ordered_like_its_buffer() -> TestResult {
    let gpu = Gpu::primary()?;
    let (first, second) = (&gpu.stream, gpu.context.new_stream()?);
    let (mut x, mut y) = (
        Vector(first.zeroed::<u32>(LEN)?),
        Vector(first.zeroed::<u32>(LEN)?),
    );
    // SAFETY: each vector has `LEN` elements.
    unsafe {
        gpu.run(first, "fill_u32", (&mut x, 1u32, LEN as u64, SLOW))?;
        gpu.run(&second, "copy_u32", (&mut y, &x, LEN as u64, SLOW))?;
        gpu.run(first, "fill_u32", (&mut x, 2u32, LEN as u64, FAST))?;
    }
    assert_eq!(
        (first.download(&y.0)?, second.download(&x.0)?),
        (vec![1; LEN], vec![2; LEN])
    );
    Ok(())
}

/// Returns whether reading `buffer` elsewhere has to wait for a launch with `memory`.
fn counts_as_write(
    gpu: &Gpu,
    buffer: impl Source<u32>,
    launch: impl FnOnce(&Stream) -> Result<()>,
) -> Result<bool> {
    let [first, second] = [gpu.context.new_stream()?, gpu.context.new_stream()?];
    gpu.context.synchronize()?;
    launch(&first)?;
    sim().reset_calls();
    second.lend(buffer.as_source(), drop)?;
    Ok(sim().count("cuStreamWaitEvent") > 0)
}

fn a_shared_borrow_on_the_way_makes_a_read() -> TestResult {
    let gpu = Gpu::primary()?;
    let data = gpu.stream.zeroed::<u32>(LEN)?.into_shared();
    macro_rules! check {
        ($($memory:expr => $writes:literal),*) => {$(
            // SAFETY: the kernel touches nothing.
            let launch = |on: &Stream| unsafe { gpu.run(on, "empty", (0u64, 0u64, 0u64, Indirect($memory))) };
            assert_eq!(counts_as_write(&gpu, &data, launch)?, $writes, stringify!($memory));
        )*};
    }
    check!(
        &data => false,
        &mut data.clone() => true,
        &mut [&data] => false,
        &[&mut data.clone()] => false,
        &mut (1u8, vec![Box::new(data.clone())]) => true,
        &mut Arc::new(data.clone()) => false,
        &mut data.region(..)? => false,
        (&data, Some(data.region_mut(1..2)?)) => true,
        &data.view_mut([LEN])?.into_cell()? => false,
        data.view_mut([LEN])?.into_cell()? => true
    );
    Ok(())
}

fn one_description_serves_loans_and_the_opt_out() -> TestResult {
    let gpu = Gpu::primary()?;
    let (stream, other) = (&gpu.stream, gpu.context.new_stream()?);
    let mut tensor = Tensor {
        data: stream.zeroed(LEN)?,
        start: 2,
    };
    let (first, absent) = (tensor.data.as_raw() + 8, None::<&DeviceBuffer<u32>>);
    let lent = stream.lend((&mut tensor, Arg((absent, 1u8))), |raw| raw)?;
    assert_eq!(lent, (vec![first as *mut _], vec![std::ptr::null_mut()]));
    sim().reset_calls();
    // SAFETY: the closures touch nothing.
    unsafe { without_ordering(&mut tensor, |tensor| other.lend(tensor, drop)) }?;
    // SAFETY: likewise.
    unsafe { without_ordering(Arg([&mut tensor]), |all| other.lend(all, drop)) }?;
    assert_eq!(sim().count("cuStreamWaitEvent"), 0);
    drop(other.loan(&tensor)?);
    assert_eq!(sim().count("cuStreamWaitEvent"), 1);
    Ok(())
}

fn an_absent_buffer_is_a_null_pointer() -> TestResult {
    let gpu = Gpu::primary()?;
    let (mut out, mut data) = (gpu.stream.zeroed::<u64>(15)?, gpu.stream.zeroed::<u32>(1)?);
    let address = data.as_raw();
    let (absent, present) = (Arg(None::<&DeviceBuffer<u8>>), Arg(Some(&mut data)));
    let record = Arg((1u8, 2u16, 3u32, 4f32, 5f64));
    let args = (
        &mut out,
        Arg(true),
        0i8,
        0u16,
        0i16,
        0u32,
        0i32,
        absent,
        present,
        0f32,
        0f64,
        record,
    );
    // SAFETY: the kernel takes the two pointers as numbers.
    unsafe { gpu.run(&gpu.stream, "echo", args) }?;
    let found = gpu.stream.download(&out)?;
    assert_eq!((found[0], found[6], found[7]), (1, 0, address));
    assert_eq!(
        found[10..],
        [1, 2, 3, 4f32.to_bits().into(), 5f64.to_bits()]
    );
    Ok(())
}

fn textures_can_be_members() -> TestResult {
    let gpu = Gpu::primary()?;
    let (stream, other) = (&gpu.stream, gpu.context.new_stream()?);
    let (mut array, mut out) = (
        stream.zeroed_array::<f32, 1>([4])?,
        stream.zeroed::<f32>(4)?,
    );
    stream.copy(&mut array, &[1.0, 2.0, 3.0, 4.0])?;
    let texture = array.texture(TextureOptions::new())?;
    // SAFETY: the texture and the buffer have four elements.
    unsafe {
        gpu.run(
            &other,
            "texture_1d",
            (&mut out, Arg((texture.clone(),)), 4u32, SLOW),
        )
    }?;
    stream.fill(&mut array, 0.0)?;
    assert_eq!(stream.download(&out)?, [1.0, 2.0, 3.0, 4.0]);
    Ok(())
}

fn a_failed_description_queues_nothing() -> TestResult {
    let gpu = Gpu::primary()?;
    let (stream, mut out) = (&gpu.stream, gpu.stream.zeroed::<u32>(LEN)?);
    let broken = Tensor {
        data: stream.zeroed(1)?,
        start: 2,
    };
    let on_host = View::from_slice(&[0u32; 2], [2])?;
    // SAFETY: neither launch gets as far as the kernel.
    unsafe {
        let launched = gpu.run(
            stream,
            "fill_u32",
            (&mut out, 1u32, LEN as u64, FAST, Indirect(&broken)),
        );
        assert!(matches!(launched, Err(Error::OutOfBounds(_))));
        let launched = gpu.run(
            stream,
            "fill_u32",
            (&mut out, 1u32, LEN as u64, FAST, Indirect(on_host)),
        );
        assert_refused(launched, &["ordinary host memory"]);
        let launched = gpu.run(
            stream,
            "fill_u32",
            (Arg(Vec::<u8>::new()), &mut out, 1u32, LEN as u64, FAST),
        );
        assert_refused(launched, &["has no member"]);
    }
    assert_refused(stream.loan(&broken), &["2..1"]);
    assert_eq!(stream.download(&out)?, [0; LEN]);
    Ok(())
}

fn parameters_are_counted_without_indirect_memory() -> TestResult {
    if !driver_is_at_least(12, 4) {
        cuda_safe_tests::skip!("needs CUDA 12.4");
    }
    let gpu = Gpu::primary()?;
    let (stream, data) = (&gpu.stream, gpu.stream.zeroed::<u32>(1)?);
    // SAFETY: both are refused.
    unsafe {
        let launched = gpu.run(stream, "empty", (Indirect(&data), 0u64, 0u64));
        assert_refused(launched, &["takes 3 arguments and got 2"]);
        let launched = gpu.run(
            stream,
            "empty",
            (Indirect(&data), 0u64, Arg((&data, 1u8)), 0u64),
        );
        assert_refused(launched, &["argument 1", "has 16 bytes", "has 8"]);
    }
    Ok(())
}

fn a_description_cannot_write_under_a_guard() -> TestResult {
    /// It reaches its memory through a shared borrow, and still counts it as its own.
    struct Sly<'p>(&'p cuda_safe::PinnedBuffer<u32>);

    impl Describe for Sly<'_> {
        fn describe<'a>(&'a self, fields: &mut Fields<'a>) -> Result<()> {
            fields.pointer(self.0)
        }
    }

    let gpu = Gpu::primary()?;
    let pinned = gpu.context.zeroed_pinned::<u32>(LEN)?;
    // SAFETY: the buffer has `LEN` elements.
    let fill = || unsafe {
        gpu.run(
            &gpu.stream,
            "fill_u32",
            (Arg(Sly(&pinned)), 1u32, LEN as u64, SLOW),
        )
    };
    let guard = pinned.read()?;
    assert!(matches!(fill(), Err(Error::HostGuard)));
    assert!(matches!(
        gpu.stream.lend(Arg(Sly(&pinned)), drop),
        Err(Error::HostGuard)
    ));
    drop(guard);
    fill()?;
    assert_eq!(*pinned.read()?, [1; LEN]);
    Ok(())
}

fn any_source_in_gpu_memory_is_an_argument_and_can_be_lent() -> TestResult {
    fn copy(gpu: &Gpu, mut dst: impl Destination<u32>, src: impl Source<u32>) -> Result<()> {
        let (stream, len) = (gpu.context.new_stream()?, src.element_count() as u64);
        stream.lend((dst.as_destination(), src.as_source()), drop)?;
        // SAFETY: the callers pass as many contiguous elements on each side.
        unsafe {
            gpu.run(
                &stream,
                "copy_u32",
                (dst.as_destination(), src.as_source(), len, SLOW),
            )
        }
    }
    let gpu = Gpu::primary()?;
    let (mut device, pinned) = (
        gpu.stream.upload(&[1, 2, 0, 0])?,
        gpu.context.zeroed_pinned(2)?.into_shared(),
    );
    let cells = device.view_mut([4])?.into_cell()?;
    copy(&gpu, cells.slice(2..)?, cells.slice(..2)?)?;
    copy(
        &gpu,
        pinned.region_mut(..)?.dyn_view_mut([1, 2])?,
        device.region(1..3)?,
    )?;
    assert_eq!(*pinned.region(..)?.read()?, [2, 1]);
    assert_refused(copy(&gpu, &mut device, &[0; 4]), &["ordinary host memory"]);
    assert_refused(
        copy(&gpu, &mut device, &gpu.stream.zeroed_array::<u32, 1>([4])?),
        &["has no address"],
    );
    Ok(())
}

fn a_view_of_any_rank_is_an_argument() -> TestResult {
    let gpu = Gpu::primary()?;
    let (stream, kernel) = (&gpu.stream, gpu.own_kernel("add_one")?);
    let (input, mut output) = (
        stream.upload(&Vec::from_iter(0..512u32))?,
        stream.zeroed::<u32>(512)?,
    );
    for rank in 0..=9 {
        let (shape, axes) = (vec![2; rank], Vec::from_iter((0..rank).rev()));
        let src: DynView<'_, u32> = input.region(..)?.dyn_view(&shape)?.permute(&axes)?;
        let args = (output.region_mut(..)?.dyn_view_mut(&shape)?, &src);
        // SAFETY: the views have one shape.
        let launched = unsafe { stream.launch(&kernel, LaunchConfig::new(1, 32), args) };
        if rank == 9 {
            assert_refused(launched, &["at most 8 axes"]);
            continue;
        }
        launched?;
        let expected = Vec::from_iter(stream.download(&src)?.iter().map(|value| value + 1));
        assert_eq!(stream.download(output.region(..1 << rank)?)?, expected);
    }
    Ok(())
}

fn memory_out_of_the_kernels_reach_is_refused() -> TestResult {
    let (gpu, far) = (
        Gpu::primary()?,
        cuda_safe::Device::get(1)?.primary_context()?,
    );
    let mut data = far.new_stream()?.zeroed::<u32>(LEN)?;
    let args = (Arg(&mut data), 1u32, LEN as u64, FAST);
    // SAFETY: the buffer has `LEN` elements.
    let launched = unsafe { gpu.run(&gpu.stream, "fill_u32", args) };
    assert_refused(launched, &["argument 0", "out of the kernel's reach"]);
    Ok(())
}
