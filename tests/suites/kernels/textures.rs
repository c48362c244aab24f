//! Kernels that use arrays.

use super::support::{FAST, SLOW};
use crate::common::{Gpu, assert_refused};
use cuda_safe::{AddressMode, Texel, TextureOptions};
use cuda_safe_tests::{TestResult, tests};
use half::f16;

tests![
    a_texture_gives_what_was_copied_into_each_kind_of_array,
    a_texture_of_a_mipmap_gives_each_level,
    address_modes_say_what_lies_outside,
    filters_and_formats_give_floats,
    options_that_do_not_suit_are_refused,
    surfaces_are_written_and_read_in_order_across_streams,
    a_surface_of_a_level_writes_that_level_alone,
    a_texture_is_ordered_against_copies_and_outlives_its_array,
];

fn ramp(len: u16) -> Vec<f32> {
    (1..=len).map(f32::from).collect()
}

fn a_texture_gives_what_was_copied_into_each_kind_of_array() -> TestResult {
    let gpu = Gpu::primary()?;
    let (stream, values, options) = (&gpu.stream, ramp(24), TextureOptions::new());
    macro_rules! check {
        ($kernel:literal, $allocate:ident($shape:expr), $($size:literal),*) => {
            let (mut array, mut out) = (stream.$allocate($shape)?, stream.zeroed::<f32>(24)?);
            stream.copy(&mut array, &values)?;
            // SAFETY: the sizes are the array's, x first, and `out` has as many elements.
            unsafe { gpu.run(stream, $kernel, (&mut out, &array.texture(options)?, $($size,)* FAST)) }?;
            assert_eq!(stream.download(&out)?, values, $kernel);
        };
    }
    check!("texture_1d", zeroed_array([24]), 24u32);
    check!("texture_2d", zeroed_array([4, 6]), 6u32, 4u32);
    check!("texture_3d", zeroed_array([2, 3, 4]), 4u32, 3u32, 2u32);
    check!(
        "texture_layered",
        zeroed_layered_array([2, 3, 4]),
        4u32,
        3u32,
        2u32
    );
    Ok(())
}

fn a_texture_of_a_mipmap_gives_each_level() -> TestResult {
    let gpu = Gpu::primary()?;
    let mut mipmap = gpu.stream.zeroed_mipmap::<f32, 2>([4, 8], 3)?;
    let texture = mipmap.texture(TextureOptions::new())?;
    for level in 0..3 {
        let (width, height) = (8u32 >> level, 4u32 >> level);
        let values = ramp((width * height) as u16);
        gpu.stream.copy(mipmap.level_mut(level)?, &values)?;
        let mut out = gpu.stream.zeroed::<f32>(values.len())?;
        // SAFETY: the sizes are the level's, and `out` has as many elements.
        unsafe {
            gpu.run(
                &gpu.stream,
                "texture_level",
                (&mut out, &texture, width, height, level as f32, FAST),
            )
        }?;
        assert_eq!(gpu.stream.download(&out)?, values);
    }
    Ok(())
}

/// Samples a row of four texels at two places along x.
fn sample<T: Texel>(
    gpu: &Gpu,
    row: [T; 4],
    options: TextureOptions,
    x: [f32; 2],
) -> TestResult<Vec<f32>> {
    let mut array = gpu.stream.zeroed_array::<T, 2>([1, 4])?;
    gpu.stream.copy(&mut array, &row)?;
    let (places, mut out) = (
        gpu.stream.upload(&x.map(|x| [x, 0.5]))?,
        gpu.stream.zeroed::<f32>(2)?,
    );
    // SAFETY: there are two places and two results, and each caller's texture gives floats.
    unsafe {
        gpu.run(
            &gpu.stream,
            "texture_sample",
            (&mut out, &array.texture(options)?, &places, 2u64),
        )
    }?;
    Ok(gpu.stream.download(&out)?)
}

fn address_modes_say_what_lies_outside() -> TestResult {
    let gpu = Gpu::primary()?;
    for (mode, expected) in [
        (AddressMode::Clamp, [1.0, 4.0]),
        (AddressMode::Border, [0.0, 0.0]),
        (AddressMode::Wrap, [3.0, 2.0]),
        (AddressMode::Mirror, [2.0, 3.0]),
    ] {
        let options = TextureOptions::new()
            .normalized_coordinates()
            .address_mode(mode);
        assert_eq!(
            sample(&gpu, [1f32, 2.0, 3.0, 4.0], options, [-0.375, 1.375])?,
            expected,
            "{mode:?}"
        );
    }
    Ok(())
}

fn filters_and_formats_give_floats() -> TestResult {
    let (gpu, plain) = (Gpu::primary()?, TextureOptions::new());
    let (row, ends, scaled) = (
        [0f32, 8.0, 16.0, 32.0],
        [0.5, 3.5],
        plain.normalized_values(),
    );
    assert_eq!(
        sample(&gpu, row, plain.linear_filter(), [1.0, 2.75])?,
        [4.0, 20.0]
    );
    assert_eq!(
        sample(&gpu, row.map(f16::from_f32), plain, [1.5, 3.5])?,
        [8.0, 32.0]
    );
    assert_eq!(
        sample(&gpu, row.map(|x| [x, -1.0]), plain, [1.5, 3.5])?,
        [8.0, 32.0]
    );
    assert_eq!(sample(&gpu, [0u8, 1, 2, 255], scaled, ends)?, [0.0, 1.0]);
    assert_eq!(
        sample(&gpu, [-i16::MAX, 0, 0, i16::MAX], scaled, ends)?,
        [-1.0, 1.0]
    );
    Ok(())
}

fn options_that_do_not_suit_are_refused() -> TestResult {
    let (stream, plain) = (Gpu::primary()?.stream, TextureOptions::new());
    let array = stream.zeroed_array::<u32, 2>([2, 2])?;
    assert_refused(
        array.texture(plain.linear_filter()),
        &["linear filter", "u32"],
    );
    assert_refused(
        array.texture(plain.normalized_values()),
        &["8 or 16 bits", "u32"],
    );
    assert_refused(
        array.texture(plain.address_mode(AddressMode::Wrap)),
        &["normalized_coordinates"],
    );
    assert_refused(
        stream.zeroed_mipmap::<u32, 2>([2, 2], 2)?.surface(2),
        &["no level 2"],
    );
    Ok(())
}

fn surfaces_are_written_and_read_in_order_across_streams() -> TestResult {
    let gpu = Gpu::primary()?;
    let (a, b, values) = (
        &gpu.stream,
        &gpu.context.new_stream()?,
        Vec::from_iter(0..24u32),
    );
    let (source, mut out) = (a.upload(&values)?, a.zeroed::<u32>(24)?);
    let mut volume = a.zeroed_array::<u32, 3>([2, 3, 4])?;
    let mut surface = volume.surface()?;
    // SAFETY: the sizes are the array's, x first, and the buffers have as many elements.
    unsafe {
        gpu.run(
            a,
            "surface_write_3d",
            (&mut surface, &source, 4u32, 3u32, 2u32, SLOW),
        )?;
        assert_eq!(b.download(&volume)?, values);
        gpu.run(
            b,
            "surface_read_3d",
            (&mut out, &surface, 4u32, 3u32, 2u32, SLOW),
        )?;
    }
    a.copy(&mut volume, &[0; 24])?;
    assert_eq!(a.download(&out)?, values);
    Ok(())
}

fn a_surface_of_a_level_writes_that_level_alone() -> TestResult {
    let gpu = Gpu::primary()?;
    let (mut mipmap, source) = (
        gpu.stream.zeroed_mipmap::<u32, 2>([4, 4], 2)?,
        gpu.stream.upload(&[1u32, 2, 3, 4])?,
    );
    let mut surface = mipmap.surface(1)?;
    // SAFETY: the level and the buffer have two by two elements.
    unsafe {
        gpu.run(
            &gpu.stream,
            "surface_write_2d",
            (&mut surface, &source, 2u32, 2u32, SLOW),
        )
    }?;
    let other = gpu.context.new_stream()?;
    assert_eq!(other.download(mipmap.level(1)?)?, [1, 2, 3, 4]);
    assert_eq!(other.download(mipmap.level(0)?)?, [0; 16]);
    Ok(())
}

fn a_texture_is_ordered_against_copies_and_outlives_its_array() -> TestResult {
    let gpu = Gpu::primary()?;
    let (copies, kernels) = (&gpu.stream, &gpu.context.new_stream()?);
    let (mut array, mut out) = (
        copies.zeroed_array::<f32, 1>([2])?,
        copies.zeroed::<f32>(4)?,
    );
    let (texture, values) = (
        array.texture(TextureOptions::new())?,
        copies.upload(&ramp(4))?,
    );
    copies.copy(&mut array, values.region(..2)?)?;
    // SAFETY: the array and the region have two elements.
    unsafe {
        gpu.run(
            kernels,
            "texture_1d",
            (out.region_mut(..2)?, &texture, 2u32, SLOW),
        )
    }?;
    copies.copy(&mut array, values.region(2..)?)?;
    array.close()?;
    // SAFETY: as above.
    unsafe {
        gpu.run(
            kernels,
            "texture_1d",
            (out.region_mut(2..)?, &texture, 2u32, SLOW),
        )
    }?;
    texture.close()?;
    assert_eq!(copies.download(&out)?, ramp(4));
    Ok(())
}
