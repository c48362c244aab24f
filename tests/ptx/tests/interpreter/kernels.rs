//! Compiled kernels give what their sources say.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use cuda_safe_ptx::{Fault, Module};

use crate::gpu::{COMMON, Gpu, bits, parse};

static ORDINARY: LazyLock<Module> = LazyLock::new(|| parse(include_str!("ordinary.ptx")));

fn noise(count: u32, seed: u32) -> Vec<u32> {
    (seed..seed + count)
        .map(|i| i.wrapping_mul(0x9e37_79b9).rotate_left(i))
        .collect()
}

#[test]
fn every_instruction_of_the_library_and_the_shared_kernels_is_implemented() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut paths = vec![root.join("cuda-safe"), root.join("tests/kernels")];
    let mut kernels = 0;
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(
                fs::read_dir(path)
                    .unwrap()
                    .map(|entry| entry.unwrap().path()),
            );
        } else if path.extension().is_some_and(|extension| extension == "ptx") {
            for kernel in parse(&fs::read_to_string(&path).unwrap()).kernels() {
                assert_eq!(
                    kernel.unsupported().collect::<Vec<_>>(),
                    [],
                    "{}",
                    path.display()
                );
                kernels += 1;
            }
        }
    }
    assert!(kernels > COMMON.kernels().len());
}

#[test]
fn module_reports_its_version_and_what_each_kernel_needs() {
    assert_eq!((COMMON.version(), COMMON.target()), ((7, 8), 50));
    let sum = &ORDINARY.kernels()[0];
    let params: Vec<_> = sum
        .params()
        .iter()
        .map(|param| (param.offset, param.size))
        .collect();
    assert_eq!(params, [(0, 8), (8, 8), (16, 4)]);
    assert_eq!(
        (sum.name(), sum.shared_bytes(), sum.max_threads()),
        ("sum", 16, Some(128))
    );
    let module = parse(
        ".version 8.0 .target sm_90a .entry k() .reqntid 8, 4 .explicitcluster .reqnctapercluster 2 {}",
    );
    let kernel = &module.kernels()[0];
    assert_eq!(
        (kernel.required_block(), kernel.required_cluster()),
        (Some([8, 4, 1]), Some([2, 1, 1]))
    );
}

#[test]
fn elementwise_kernels_give_the_same_under_any_launch() {
    for (grid, block) in [
        ([1, 1, 1], [1, 1, 1]),
        ([2, 3, 2], [4, 2, 3]),
        ([9, 1, 1], [256, 1, 1]),
    ] {
        let mut gpu = Gpu::new(grid, block);
        let (x, y) = (noise(1000, 1), noise(1000, 5000));
        let (on_x, on_y) = (gpu.upload(&x), gpu.upload(&y));
        let pairs =
            |f: fn(u32, u32) -> u32| x.iter().zip(&y).map(|(&x, &y)| f(x, y)).collect::<Vec<_>>();
        for name in ["fill_u32", "fill_f32"] {
            assert_eq!(
                gpu.output(&COMMON, name, 4, &[9, 3, 0]).unwrap(),
                [9, 9, 9, 0]
            );
        }
        for name in ["copy_u32", "copy_f32"] {
            assert_eq!(
                gpu.output(&COMMON, name, 1000, &[on_x, 1000, 5_000_000])
                    .unwrap(),
                x
            );
        }
        assert_eq!(
            gpu.output(&COMMON, "add_u32", 1000, &[on_x, on_y, 1000, 0])
                .unwrap(),
            pairs(u32::wrapping_add)
        );
        gpu.run(&COMMON, "saxpy_u32", &[on_y, on_x, 77, 1000, 0])
            .unwrap();
        assert_eq!(
            gpu.download(on_y, 1000),
            pairs(|x, y| x.wrapping_mul(77).wrapping_add(y))
        );
    }
}

#[test]
fn float_kernels_round_as_rust_does() {
    let mut gpu = Gpu::default();
    let (x, y) = (|i| i as f32 / 7.0, |i| 1.0 - i as f32 / 21.0);
    let (on_x, on_y) = (
        gpu.upload(&bits((0..99).map(x))),
        gpu.upload(&bits((0..99).map(y))),
    );
    assert_eq!(
        gpu.output(&COMMON, "add_f32", 99, &[on_x, on_y, 99, 0])
            .unwrap(),
        bits((0..99).map(|i| x(i) + y(i)))
    );
    gpu.run(
        &COMMON,
        "saxpy_f32",
        &[on_y, on_x, 0.3_f32.to_bits().into(), 99, 0],
    )
    .unwrap();
    assert_eq!(
        gpu.download(on_y, 99),
        bits((0..99).map(|i| 0.3_f32.mul_add(x(i), y(i))))
    );
}

#[test]
fn affine_follows_steps_and_negative_strides() {
    let mut gpu = Gpu::new([2, 1, 1], [5, 1, 1]);
    let (mut dst, src) = (noise(60, 1), noise(24, 100));
    let (on_dst, on_src) = (gpu.upload(&dst), gpu.upload(&src));
    let views = [
        [on_dst, 2, 3, 4, 30, 10, 2],
        [on_src + 4, 2, 3, 4, -1_i64 as u64, 2, 6],
    ];
    gpu.run(
        &COMMON,
        "affine",
        &[views.as_flattened(), &[3, 5, 0]].concat(),
    )
    .unwrap();
    for (z, y, x) in (0..24).map(|i| (i / 12, i / 4 % 3, i % 4)) {
        let element = &mut dst[30 * z + 10 * y + 2 * x];
        *element = element
            .wrapping_mul(3)
            .wrapping_add(src[1 - z + 2 * y + 6 * x])
            .wrapping_add(5);
    }
    assert_eq!(gpu.download(on_dst, 60), dst);
}

#[test]
fn scalars_of_every_width_and_a_struct_arrive_intact() {
    let (single, double) = (u64::from(1.5_f32.to_bits()), 2.5_f64.to_bits());
    let minus = u64::wrapping_neg;
    let scalars = [
        200,
        minus(3),
        60_000,
        minus(300),
        4_000_000_000,
        minus(70_000),
        u64::MAX - 1,
        minus(1 << 40),
        single,
        double,
    ];
    let record = [0x8765_4321_fedc_00ab, single, double];
    let words = Gpu::default()
        .output(&COMMON, "echo", 30, &[&scalars[..], &record].concat())
        .unwrap();
    let echoed: Vec<_> = words
        .chunks(2)
        .map(|pair| u64::from(pair[0]) | (u64::from(pair[1]) << 32))
        .collect();
    assert_eq!(
        echoed,
        [&scalars[..], &[0xab, 0xfedc, 0x8765_4321, single, double]].concat()
    );
}

#[test]
fn dynamic_shared_memory_is_as_large_as_the_launch_says() {
    let mut gpu = Gpu::new([3, 1, 2], [8, 5, 1]);
    let mut values = noise(300, 1);
    let src = gpu.upload(&values);
    values.reverse();
    gpu.shared = 1200;
    assert_eq!(
        gpu.output(&COMMON, "geometry", 7, &[]).unwrap(),
        [3, 1, 2, 8, 5, 1, 1200]
    );
    assert_eq!(
        gpu.output(&COMMON, "reverse_shared", 300, &[src, 300])
            .unwrap(),
        values
    );
    gpu.shared = 1196;
    assert_eq!(
        gpu.output(&COMMON, "reverse_shared", 300, &[src, 300]),
        Err(Fault::OutsideShared {
            offset: 1196,
            bytes: 1196
        })
    );
}

#[test]
fn globals_start_with_their_initializers_and_keep_their_values() {
    let mut gpu = Gpu::new([2, 1, 1], [32, 1, 1]);
    let layout: Vec<_> = COMMON
        .globals()
        .iter()
        .map(|global| (&*global.name, global.size, global.align))
        .collect();
    assert_eq!(
        layout,
        [("counter", 4, 4), ("table", 16, 4), ("scale", 4, 4)]
    );
    gpu.place_globals(&COMMON);
    assert_eq!(
        gpu.output(&COMMON, "read_table", 4, &[0]).unwrap(),
        [30, 60, 90, 120]
    );
    gpu.run(&COMMON, "count", &[100, 0]).unwrap();
    gpu.run(&COMMON, "count", &[11, 0]).unwrap();
    assert_eq!(gpu.download(gpu.globals[0], 1), [111]);
}

#[test]
fn spin_and_empty_end_and_fault_does_not() {
    let mut gpu = Gpu::default();
    assert_eq!(gpu.run(&COMMON, "spin", &[3_600_000_000_000]), Ok(()));
    assert_eq!(gpu.run(&COMMON, "empty", &[0, 0, 0]), Ok(()));
    assert_eq!(
        gpu.run(&COMMON, "fault", &[]),
        Err(Fault::IllegalAddress(8))
    );
}

#[test]
fn reduction_through_shuffles_and_barriers_gives_the_sum() {
    let mut gpu = Gpu::new([8, 1, 1], [128, 1, 1]);
    let values = noise(1000, 1);
    let src = gpu.upload(&values);
    assert_eq!(
        gpu.output(&ORDINARY, "sum", 1, &[src, 1000]).unwrap(),
        [values.into_iter().fold(0, u32::wrapping_add)]
    );
}

#[test]
fn divergent_lanes_exchange_within_their_masks() {
    let expected = (0..32).flat_map(|lane| {
        [
            if lane < 16 { lane ^ 1 } else { 19 },
            if lane % 8 < 2 { lane } else { lane - 2 },
            0x1111_1111,
            1,
        ]
    });
    let found = Gpu::new([1; 3], [32, 1, 1]).output(&ORDINARY, "exchange", 128, &[]);
    assert_eq!(found, Ok(expected.collect()));
}

#[test]
fn parameters_and_local_arrays_can_be_indexed() {
    let mut values = noise(16, 9);
    let table: Vec<_> = values
        .chunks(2)
        .map(|pair| (u64::from(pair[1]) << 32) + u64::from(pair[0]))
        .collect();
    values.sort_unstable();
    assert_eq!(
        Gpu::default().output(&ORDINARY, "sort", 16, &table),
        Ok(values)
    );
}

#[test]
fn math_library_is_within_a_few_units_in_the_last_place() {
    let mut gpu = Gpu::new([1; 3], [200, 1, 1]);
    gpu.place_globals(&ORDINARY);
    let inputs = (1..=200).map(|i| i as f32 * 0.37);
    let src = gpu.upload(&bits(inputs.clone()));
    let expected = bits(
        inputs
            .map(f64::from)
            .flat_map(|x| [x.exp(), x.ln(), x.sin(), (-x.sqrt()).exp()])
            .map(|y| y as f32),
    );
    for (found, expected) in gpu
        .output(&ORDINARY, "math", 800, &[src])
        .unwrap()
        .into_iter()
        .zip(expected)
    {
        assert!(
            found.abs_diff(expected) <= 2,
            "{found:#x} is not near {expected:#x}"
        );
    }
}
