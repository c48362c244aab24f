//! What kernels see of copies into arrays. A copy in and out again would hide swapped axes.

use super::support::{assert_calls, assert_same};
use crate::common::{Gpu, assert_refused};
use cuda_safe::{KernelArgs, LaunchConfig, TextureOptions};
use cuda_safe_tests::{TestResult, tests};
use ndarray::{Array3, s};

tests![
    a_texture_sees_a_box_where_it_was_copied,
    a_texture_sees_each_level_of_a_mipmap,
    a_copy_sees_what_a_surface_wrote,
    levels_of_one_mipmap_copy_into_each_other,
    a_box_of_an_array_takes_one_call,
    bad_arrays_are_refused,
];

fn launch(gpu: &Gpu, name: &str, arguments: impl KernelArgs) -> TestResult {
    let kernel = gpu.kernel(name)?;
    // SAFETY: each caller passes the kernel's parameters, with the lengths of its own memory.
    Ok(unsafe {
        gpu.stream
            .launch(&kernel, LaunchConfig::new(1, 32), arguments)
    }?)
}

fn a_texture_sees_a_box_where_it_was_copied() -> TestResult {
    let gpu = Gpu::primary()?;
    let stream = &gpu.stream;
    let part = Array3::from_shape_fn([2, 3, 2], |(z, y, x)| (1 + 100 * z + 10 * y + x) as f32);
    let mut expected = Array3::zeros([3, 5, 7]);
    expected.slice_mut(s![1..3, 2..5, 4..6]).assign(&part);
    for (kernel, mut array) in [
        ("texture_3d", stream.zeroed_array([3, 5, 7])?),
        ("texture_layered", stream.zeroed_layered_array([3, 5, 7])?),
    ] {
        stream.copy(array.region_mut((1..3, 2..5, 4..6))?, &part)?;
        let (texture, mut seen) = (
            array.texture(TextureOptions::new())?,
            stream.zeroed::<f32>(105)?,
        );
        launch(&gpu, kernel, (&mut seen, &texture, 7u32, 5u32, 3u32, 0u64))?;
        assert_same(
            &stream.download(&seen)?,
            &Vec::from_iter(expected.clone()),
            kernel,
        );
    }
    Ok(())
}

fn a_texture_sees_each_level_of_a_mipmap() -> TestResult {
    let gpu = Gpu::primary()?;
    let mut mipmap = gpu.stream.zeroed_mipmap::<f32, 2>([4, 8], 3)?;
    let content =
        |level: usize| Vec::from_iter((0..32 >> (2 * level)).map(|at| (100 * level + at) as f32));
    for level in 0..3 {
        gpu.stream.copy(mipmap.level_mut(level)?, &content(level))?;
    }
    let texture = mipmap.texture(TextureOptions::new().normalized_coordinates())?;
    for level in 0..3 {
        let mut seen = gpu.stream.zeroed::<f32>(content(level).len())?;
        let arguments = (
            &mut seen,
            &texture,
            8u32 >> level,
            4u32 >> level,
            level as f32,
            0u64,
        );
        launch(&gpu, "texture_level", arguments)?;
        assert_eq!(gpu.stream.download(&seen)?, content(level));
    }
    Ok(())
}

fn a_copy_sees_what_a_surface_wrote() -> TestResult {
    let gpu = Gpu::primary()?;
    let mut array = gpu.stream.zeroed_array::<u32, 2>([3, 5])?;
    let (mut surface, src) = (
        array.surface()?,
        gpu.stream.upload(&Vec::from_iter(0..15u32))?,
    );
    launch(
        &gpu,
        "surface_write_2d",
        (&mut surface, &src, 5u32, 3u32, 5_000_000u64),
    )?;
    let reader = gpu.context.new_stream()?;
    assert_eq!(reader.download(array.region((1.., 2..4))?)?, [7, 8, 12, 13]);
    Ok(())
}

fn levels_of_one_mipmap_copy_into_each_other() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let mut mipmap = stream.zeroed_mipmap::<u16, 2>([4, 4], 2)?;
    let mut levels = Vec::from_iter(mipmap.levels_mut());
    let (mut small, mut large) = (levels.remove(1), levels.remove(0));
    stream.copy(&mut large, &Vec::from_iter(0..16))?;
    stream.copy(&mut small, large.as_region().slice((..2, 1..3))?)?;
    let (left, right) = large.reborrow().split_at(1, 2)?;
    stream.copy(left, &right)?;
    assert_eq!(stream.download(&small)?, [1, 2, 5, 6]);
    assert_eq!(
        stream.download(&large)?[8..],
        [10, 11, 10, 11, 14, 15, 14, 15]
    );
    Ok(())
}

fn a_box_of_an_array_takes_one_call() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let (mut array, src) = (
        stream.zeroed_array::<i8, 3>([4, 5, 6])?,
        stream.upload(&[-3; 24])?,
    );
    assert_calls(&["cuMemcpy3DAsync_v2"], || {
        stream.copy(array.region_mut((2.., 2.., 2..))?, &src)
    })?;
    assert_eq!(
        stream.download(array.region((2..3, 2..3, ..))?)?,
        [0, 0, -3, -3, -3, -3]
    );
    Ok(())
}

fn bad_arrays_are_refused() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let (mut array, mipmap) = (
        stream.zeroed_array::<u8, 2>([4, 6])?,
        stream.zeroed_mipmap([4, 6], 2)?,
    );
    assert_calls(&[], || {
        assert_refused(
            stream.zeroed_array::<u8, 2>([4, 0]),
            &["empty shape [4, 0]"],
        );
        assert_refused(
            stream.zeroed_array::<u8, 2>([1, 1 << 24]),
            &["[1, 16777216]", "limits"],
        );
        assert_refused(stream.zeroed_array::<u8, 2>([1 << 40; 2]), &["overflows"]);
        assert_refused(
            stream.zeroed_mipmap::<u8, 2>([4, 6], 4),
            &["1 to 3 levels, not 4"],
        );
        assert_refused(
            stream.zeroed_mipmap::<u8, 2>([4, 6], 0),
            &["1 to 3 levels, not 0"],
        );
        assert_refused(mipmap.level(2), &["no level 2 among 2"]);
        assert_refused(array.region((..5, ..)), &["0..5", "length of 4", "axis 0"]);
        assert_refused(
            stream.copy(&mut array, mipmap.level(1)?),
            &["[2, 3] into shape [4, 6]"],
        );
        Ok(())
    })
}
