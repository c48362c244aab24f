//! Textures and surfaces.

use cuda_safe_ptx::{AddressMode, Fault, Format, Image, Sampler};

use crate::gpu::{COMMON, Gpu, HANDLE, bits, bytes};

/// A machine whose image has one channel of floats.
fn with_image(extent: [usize; 3], sampler: Sampler, levels: &[&[u32]]) -> Gpu {
    let mut gpu = Gpu::new([2, 1, 1], [3, 1, 1]);
    gpu.image = Some(Image {
        extent,
        levels: levels.len() as u32,
        format: Format::Float(4),
        channels: 1,
        sampler,
    });
    gpu.levels = levels.iter().map(|level| bytes(level)).collect();
    gpu
}

fn ramp(count: usize) -> Vec<u32> {
    bits((1..=count).map(|i| i as f32))
}

#[test]
fn textures_of_every_shape_read_back_their_texels() {
    for (name, extent, arguments) in [
        ("texture_1d", [24, 0, 0], &[HANDLE, 24, 0][..]),
        ("texture_2d", [6, 4, 0], &[HANDLE, 6, 4, 0]),
        ("texture_3d", [4, 3, 2], &[HANDLE, 4, 3, 2, 0]),
        ("texture_layered", [2, 4, 3], &[HANDLE, 2, 4, 3, 0]),
    ] {
        let mut gpu = with_image(extent, Sampler::default(), &[&ramp(24)]);
        assert_eq!(
            gpu.output(&COMMON, name, 24, arguments),
            Ok(ramp(24)),
            "{name}"
        );
    }
}

#[test]
fn levels_are_chosen_clamped_and_blended() {
    let read = |level: f32, highest, linear_levels| {
        let sampler = Sampler {
            normalized_coordinates: true,
            level_clamp: [0.0, highest],
            linear_levels,
            ..Sampler::default()
        };
        let mut gpu = with_image(
            [4, 2, 0],
            sampler,
            &[&bits([8.0; 8]), &ramp(2), &bits([5.0])],
        );
        gpu.output(
            &COMMON,
            "texture_level",
            2,
            &[HANDLE, 2, 1, level.to_bits().into(), 0],
        )
        .unwrap()
    };
    assert_eq!(read(1.0, 9.0, false), ramp(2));
    assert_eq!(read(7.0, 9.0, false), bits([5.0; 2]));
    assert_eq!(read(1.0, 0.0, false), bits([8.0; 2]));
    assert_eq!(read(1.5, 9.0, true), bits([3.0, 3.5]));
}

#[test]
fn address_modes_and_filtering_follow_the_sampler() {
    let sample = |mode, linear, normalized_coordinates, xy: [f32; 2]| {
        let sampler = Sampler {
            address: [mode; 3],
            linear,
            normalized_coordinates,
            border: [9.0; 4],
            ..Sampler::default()
        };
        let mut gpu = with_image([4, 2, 0], sampler, &[&ramp(8)]);
        let xy = gpu.upload(&bits(xy));
        f32::from_bits(
            gpu.output(&COMMON, "texture_sample", 1, &[HANDLE, xy, 1])
                .unwrap()[0],
        )
    };
    assert_eq!(sample(AddressMode::Wrap, false, true, [1.3, 0.0]), 2.0);
    assert_eq!(sample(AddressMode::Mirror, false, true, [1.3, 0.0]), 3.0);
    assert_eq!(sample(AddressMode::Clamp, false, true, [1.3, 0.0]), 4.0);
    assert_eq!(sample(AddressMode::Border, false, true, [1.3, 0.0]), 9.0);
    assert_eq!(sample(AddressMode::Wrap, false, false, [5.0, -1.0]), 4.0);
    assert_eq!(sample(AddressMode::Clamp, true, false, [0.75, 1.0]), 3.25);
}

#[test]
fn narrow_channels_are_scaled_unless_read_as_integers() {
    let texel = |format, channels, read_as_integer, word| {
        let sampler = Sampler {
            read_as_integer,
            ..Sampler::default()
        };
        let mut gpu = with_image([1, 0, 0], sampler, &[&[word]]);
        gpu.image = gpu.image.map(|image| Image {
            format,
            channels,
            ..image
        });
        gpu.eval("tex.1d.v4.f32.s32 {%r0, %r1, %r2, %r3}, [7, {0}]; st.v4.b32 [%out], {%r0, %r1, %r2, %r3};", 4).unwrap()
    };
    assert_eq!(
        texel(Format::Unsigned(1), 4, false, 0xff33_00ff),
        bits([1.0, 0.0, 0.2, 1.0])
    );
    assert_eq!(
        texel(Format::Signed(2), 2, false, 0x8000_7fff)[..2],
        bits([1.0, -1.0])
    );
    assert_eq!(
        texel(Format::Signed(2), 2, true, 0xfffe_0005)[..2],
        [5, -2_i32 as u32]
    );
    assert_eq!(
        texel(Format::Float(2), 2, false, 0xfc00_3e00)[..2],
        bits([1.5, f32::NEG_INFINITY])
    );
}

#[test]
fn surfaces_keep_what_is_written() {
    for (rank, extent, arguments) in [
        ("2d", [6, 4, 0], &[6, 4, 0][..]),
        ("3d", [4, 3, 2], &[4, 3, 2, 0]),
    ] {
        let mut gpu = with_image(extent, Sampler::default(), &[&[0; 24]]);
        let src = gpu.upload(&ramp(24));
        gpu.run(
            &COMMON,
            &format!("surface_write_{rank}"),
            &[&[HANDLE, src], arguments].concat(),
        )
        .unwrap();
        assert_eq!(gpu.levels[0], bytes(&ramp(24)));
        assert_eq!(
            gpu.output(
                &COMMON,
                &format!("surface_read_{rank}"),
                24,
                &[&[HANDLE], arguments].concat()
            ),
            Ok(ramp(24))
        );
    }
}

#[test]
fn access_outside_a_surface_does_what_its_mode_says() {
    let read = |mode, handle, x| {
        let body =
            format!("suld.b.1d.b32.{mode} {{%r0}}, [{handle}, {{{x}}}]; st.b32 [%out], %r0;");
        with_image([2, 0, 0], Sampler::default(), &[&[5, 6]]).eval(&body, 1)
    };
    assert_eq!(read("clamp", HANDLE, 8), Ok(vec![6]));
    assert_eq!(read("zero", HANDLE, -4), Ok(vec![0]));
    assert_eq!(read("trap", HANDLE, 8), Err(Fault::IllegalAddress(HANDLE)));
    assert_eq!(read("trap", HANDLE, 2), Err(Fault::MisalignedAddress(2)));
    assert_eq!(read("zero", 99, 0), Err(Fault::IllegalAddress(99)));
}
