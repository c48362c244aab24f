use super::*;
use crate::copy::Residence::{Device, Pinned};
use crate::copy::thresholds::{batch_beats_driver, beats_driver};
use proptest::prelude::*;

const SMS: u32 = 132;
const X_FACE: [Outer; 1] = [(512 * 512, 8, 4096)];

fn name(launch: &Launch) -> &'static str {
    launch.kernel.name().to_str().unwrap()
}

fn threads(launch: &Launch) -> u64 {
    u64::from(launch.grid[0]) * u64::from(launch.grid[1]) * u64::from(launch.threads)
}

fn copy(dst: u64, src: u64, width: usize, axes: &[Outer], sms: u32) -> Launch {
    super::copy(choose(dst, src, width, axes), dst, src, width, axes, sms)
}

#[test]
fn magic_division_is_exact_below_the_top_bit() {
    for bits in [32, 64] {
        let limit = (1u64 << (bits - 1)) - 1;
        for len in [1, 2, 3, 7, 510, 4096, limit >> 9, (limit >> 1) + 2, limit] {
            let (magic, shift) = division(len, bits);
            assert_eq!(u128::from(magic) >> bits, 0);
            let top = limit / len * len;
            for n in [0, len - 1, len, top - 1, top, limit] {
                let high = ((u128::from(n) * u128::from(magic)) >> bits) as u64;
                assert_eq!((high + n) >> shift, n / len, "{n} / {len}");
            }
        }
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
    assert_eq!(fill(0, 16, &[(9, 32, 1)], [7; 16], SMS).params.log2, 4);
}

#[test]
fn permuted_axes_of_any_shape_are_tiled() {
    for (x, y) in [(512, 512), (8, 1000), (100_000, 2), (3, 100_000), (33, 65)] {
        let axes = [(x, 8, 8 * y as isize), (y, 8 * x as isize, 8)];
        assert_eq!(choose(0, 0, 8, &axes), Kernel::Tile8);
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
fn a_rank_that_is_too_high_for_the_others_is_tiled() {
    let axes: [Outer; MAX_RANK + 1] =
        std::array::from_fn(|i| (32, 1024 << (6 * i), 1024 << (6 * i)));
    for (width, kernel) in [(3, "copy_huge"), (999, "copy_rows")] {
        assert_eq!(name(&copy(0, 0, width, &axes[..MAX_RANK], SMS)), kernel);
        assert!(choose(0, 0, width, &axes).has_tiles());
    }
}

#[test]
fn the_pieces_of_a_box_cover_its_units_once() {
    for rows in [2, 4096, 4097, 100_000] {
        let whole = SmallBox::for_list(0, 0, 8, &[(rows, 8, 64)]).unwrap();
        let follow =
            |next, piece: BoxPiece| (piece.first == next).then_some(piece.part.sizes[0].into());
        assert_eq!(whole.pieces().try_fold(0, follow), Some(rows as u64));
    }
}

#[test]
fn the_grid_covers_every_unit_with_little_to_spare() {
    for units in [2, 129, 100_000, (1 << 31) - 1, 1 << 31, (1 << 42) + 1] {
        let launch = copy(0, 0, 1, &[(units, 2, 2)], SMS);
        assert_eq!(name(&launch) == "copy_huge", units >= 1 << 31);
        assert!(launch.grid[0] < 1 << 31 && launch.grid[1] < 1 << 16);
        let spare = threads(&launch) - units.div_ceil(ITEMS as usize) as u64;
        assert!(spare < u64::from(launch.threads * launch.grid[1]));
    }
}

#[test]
fn batch_entries_get_from_a_warp_to_a_block() {
    assert_eq!(threads(&batch(0, 4096, 4096 * 8, None, SMS)), 4096 * 32);
    assert_eq!(threads(&batch(0, 3, 3 * BATCH_PIECE, None, SMS)), 3 * 256);
}

#[test]
fn a_batch_over_the_bus_has_few_blocks_that_cover_all_its_entries() {
    for (count, bytes, blocks) in [(4096, 32 << 10, 8), (4097, 32 << 10, 8), (3, 64 << 10, 3)] {
        let launch = batch(0, count, count * bytes, Some(128 << 10), SMS);
        assert_eq!(launch.grid, [blocks, 1]);
        assert!(launch.params.extent[0] * u64::from(blocks) >= count as u64);
    }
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

/// A width, and axes whose destination has no byte twice. The source has them in any order.
fn any_geometry() -> impl Strategy<Value = (usize, Vec<Outer>)> {
    let len = prop_oneof![2..10usize, 10..600usize];
    let axes = prop::collection::vec((len, 0..3usize, any::<u8>(), -1..=1isize), 0..=4);
    (prop_oneof![1..=16usize, 1..5000usize], axes).prop_map(|(width, mut axes)| {
        let (mut all, mut span) = (Vec::<Outer>::new(), width);
        for &(len, gap, ..) in &axes {
            all.push((len, (span * (1 + gap)) as isize, 0));
            span *= len * (1 + gap);
        }
        let mut order = Vec::from_iter(axes.drain(..).enumerate());
        order.sort_by_key(|(_, axis)| axis.2);
        span = width;
        for (at, (len, _, _, sign)) in order {
            all[at].2 = sign * span as isize;
            span *= len;
        }
        (width, all)
    })
}

proptest! {
    #![proptest_config(crate::properties::seeded(4000))]

    #[test]
    fn the_chosen_kernel_is_aligned_covers_every_byte_and_can_be_launched(
        (width, axes) in any_geometry(),
        (dst, src, shift, sms) in (0..64u64, 0..64u64, 0..5, 1..200u32),
    ) {
        let (dst, src) = (dst << shift, src << shift);
        if choose(dst, src, width, &axes).has_tiles() {
            return Ok(());
        }
        let launch = copy(dst, src, width, &axes, sms);
        let (Params { count, extent, log2, rank, .. }, name) = (launch.params, name(&launch));
        let bytes = axes.iter().fold(width as u64, |all, axis| all * axis.0 as u64);
        let lengths = launch.params.axes[..rank as usize].iter().map(|axis| axis.len);
        prop_assert_eq!(count, lengths.product::<u64>());

        let (kind, unit) = name.split_once('_').unwrap();
        let unit = if unit == "huge" { 1 << log2 } else { unit.parse().unwrap_or(1u64) };
        let strides = axes.iter().flat_map(|axis| [axis.1, axis.2].map(|stride| stride.unsigned_abs() as u64));
        prop_assert!(strides.chain([dst, src, width as u64]).all(|each| each % unit == 0), "{}", name);
        let (covered, needed) = match kind {
            "line" => (count * unit, count),
            _ if name == "copy_rows" => (count * ROW_PIECE.min(extent[0]), count * u64::from(WARP)),
            _ => (count * unit, count.div_ceil(ITEMS.into())),
        };
        prop_assert!(covered >= bytes && threads(&launch) >= needed, "{:?}", launch);
        prop_assert!(name == "copy_rows" || covered == bytes);
        prop_assert!(kind != "copy" || count < 1 << 31 || ["copy_huge", "copy_rows"].contains(&name));
        prop_assert!(launch.grid[0] < 1 << 31 && launch.grid[1] < 1 << 16 && launch.threads <= THREADS);
    }
}
