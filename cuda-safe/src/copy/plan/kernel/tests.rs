use super::*;
use crate::copy::plan::Residence::{Device, Pinned};
use crate::copy::plan::{batch_beats_driver, beats_driver};

const SMS: u32 = 132;
const X_FACE: [Outer; 1] = [(512 * 512, 8, 4096)];

fn name(launch: &Launch) -> &'static str {
    NAMES[launch.kernel].to_str().unwrap()
}

fn threads(launch: &Launch) -> u64 {
    launch
        .grid
        .iter()
        .chain(&launch.block)
        .map(|&n| u64::from(n))
        .product()
}

#[test]
fn magic_division_is_exact_below_the_top_bit() {
    for bits in [32, 64] {
        let limit = (1u64 << (bits - 1)) - 1;
        for len in [1, 2, 3, 7, 510, 4096, limit >> 9, (limit >> 1) + 2, limit] {
            let mut axis = Axis {
                len,
                ..Axis::default()
            };
            axis.prepare_division(bits);
            assert_eq!(u128::from(axis.magic) >> bits, 0);
            let top = limit / len * len;
            for n in [0, len - 1, len, top - 1, top, limit] {
                let high = ((u128::from(n) * u128::from(axis.magic)) >> bits) as u64;
                assert_eq!((high + n) >> axis.shift, n / len, "{n} / {len}");
            }
        }
    }
}

#[test]
fn ptx_has_every_kernel_with_an_argument_of_our_size() {
    let ptx = include_str!("../../engine/kernel/kernels.ptx");
    assert_eq!(ptx.matches(".entry ").count(), NAMES.len());
    for name in NAMES.map(|name| name.to_str().unwrap()) {
        let argument = format!(" {name}_param_0[{}]", size_of::<Params>());
        assert!(ptx.contains(&argument), "{argument}");
    }
}

#[test]
fn accesses_are_as_wide_as_addresses_width_and_strides_allow() {
    assert_eq!(name(&copy(0, 32, 64, &[(9, 64, 128)], SMS)), "copy_16");
    assert_eq!(name(&copy(8, 32, 64, &[(9, 64, 128)], SMS)), "copy_8");
    assert_eq!(name(&copy(0, 36, 64, &[(9, 64, 128)], SMS)), "copy_4");
    assert_eq!(name(&copy(0, 32, 62, &[(9, 64, 128)], SMS)), "copy_2");
    assert_eq!(name(&copy(0, 4096, 64, &[(9, 64, -127)], SMS)), "copy_1");
    assert_eq!(name(&copy(0, 1, 4096, &[], SMS)), "copy_rows");
    assert_eq!(name(&fill(1, 4096, &[], [7; 16], SMS)), "fill_rows");
    assert_eq!(fill(0, 16, &[(9, 32, 1)], [7; 16], SMS).params.log2[0], 4);
}

#[test]
fn tiles_cover_permuted_axes_of_any_shape() {
    for (x, y) in [(512, 512), (8, 1000), (100_000, 2), (33, 65)] {
        let launch = copy(
            0,
            0,
            8,
            &[(x, 8, 8 * y as isize), (y, 8 * x as isize, 8)],
            SMS,
        );
        assert_eq!(name(&launch), "tile_8");
        let [x_side, y_side] = launch.params.log2.map(|bits| 1 << bits);
        assert_eq!(x_side * y_side, (THREADS * TILE_ITEMS) as usize);
        assert!(x_side.max(y_side) <= THREADS as usize);
        assert_eq!(
            launch.grid[0] as usize,
            x.div_ceil(x_side) * y.div_ceil(y_side)
        );
    }
}

#[test]
fn broadcasts_are_not_tiled() {
    assert_eq!(
        name(&copy(0, 0, 8, &[(99, 8, 0), (99, 792, 8)], SMS)),
        "copy_8"
    );
    assert_eq!(
        name(&copy(0, 0, 8, &[(99, 8, 16), (99, 792, 0)], SMS)),
        "copy_8"
    );
}

#[test]
fn the_highest_rank_fits_every_path() {
    let axes: [Outer; MAX_RANK] =
        std::array::from_fn(|i| (32, 1024 << (5 * i), 1 << (5 * (5 - i))));
    for (width, kernel) in [(1, "tile_1"), (3, "copy_huge"), (999, "copy_rows")] {
        assert_eq!(name(&copy(0, 0, width, &axes, SMS)), kernel);
    }
}

#[test]
fn the_grid_covers_every_unit_with_little_to_spare() {
    for units in [2, 129, 100_000, (1 << 31) - 1, 1 << 31, (1 << 42) + 1] {
        let launch = copy(0, 0, 1, &[(units, 2, 2)], SMS);
        assert_eq!(name(&launch) == "copy_huge", units >= 1 << 31);
        assert!(launch.grid[0] < 1 << 31 && launch.grid[1] < 1 << 16);
        let spare = threads(&launch) - units.div_ceil(ITEMS as usize) as u64;
        assert!(spare < u64::from(launch.block[0] * launch.grid[1]));
    }
}

#[test]
fn batch_entries_get_from_a_warp_to_a_block() {
    assert_eq!(threads(&batch(0, 4096, 4096 * 8, SMS)), 4096 * 32);
    assert_eq!(threads(&batch(0, 3, 3 * BATCH_PIECE, SMS)), 3 * 256);
}

#[test]
fn narrow_rows_take_a_kernel_unless_the_host_side_has_gaps() {
    assert!(beats_driver(0, 0, 8, &X_FACE, Device, Device));
    assert!(beats_driver(0, 0, 8, &X_FACE, Pinned, Device));
    assert!(!beats_driver(0, 0, 8, &X_FACE, Device, Pinned));
}

#[test]
fn flat_and_small_copies_stay_with_the_driver() {
    for dst in [Device, Pinned] {
        assert!(!beats_driver(0, 0, 1 << 30, &[], dst, Device));
        assert!(!beats_driver(0, 0, 8, &[(64, 8, 4096)], dst, Device));
        assert!(!batch_beats_driver(1, 4096, dst, Device));
        assert!(batch_beats_driver(4096, 4096 * 4096, dst, Device));
    }
}
