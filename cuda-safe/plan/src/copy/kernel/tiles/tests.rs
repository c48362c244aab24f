use super::argument::{Side, Step};
use super::*;
use crate::layout::Geometry;
use proptest::prelude::*;
use std::collections::HashMap;

/// A permutation of up to `most` bytes, whose sides may have gaps, and whose source may reverse, repeat or overlap itself.
fn geometry(most: usize) -> impl Strategy<Value = Geometry> {
    let len = prop_oneof![3 => 2..5usize, 3 => 5..40usize, 1 => 40..3000usize, 2 => (1..12).prop_map(|bits| 1usize << bits)];
    let gap = || prop_oneof![9 => Just(0), 1 => 1..4usize];
    let sign = prop_oneof![9 => Just(1), 1 => -1..3isize];
    let axes = prop::collection::vec((len, [gap(), gap()], any::<u8>(), sign), 1..22);
    let offset = || prop_oneof![Just(0), 0..16u64];
    (0..5, axes, offset(), offset()).prop_map(move |(bits, mut drawn, dst, src)| {
        let (unit, mut bytes) = (1usize << bits, 1usize << bits);
        drawn.retain(|axis| (bytes * axis.0 <= most).then(|| bytes *= axis.0).is_some());
        let mut axes = Vec::from_iter(drawn.iter().map(|axis| (axis.0, 0, 0)));
        let mut order = Vec::from_iter(0..axes.len());
        for side in [DST, SRC] {
            let mut next = unit;
            for &at in &order {
                let (len, gaps, _, sign) = drawn[at];
                let stride = next + gaps[side] * unit;
                if side == DST {
                    axes[at].1 = stride as isize;
                }
                // A sign of 2 stands for a window that slides by a unit or a few.
                let from = if sign == 2 {
                    (unit * (1 + at % 3)) as isize
                } else {
                    sign * stride as isize
                };
                (axes[at].2, next) = (from, stride * len);
            }
            order.sort_by_key(|&at| drawn[at].2);
        }
        Geometry::collapse(
            (1u64 << 50) + (dst << bits),
            (1u64 << 52) + (src << bits),
            unit,
            axes,
        )
    })
}

/// Returns each index's offset from the tile's start, and its place in shared memory.
fn walk(steps: &[Step]) -> Vec<(i64, u32)> {
    steps.iter().fold(vec![(0, 0)], |inner, step| {
        let along = |at: u32| (i64::from(at) * step.stride, at.wrapping_mul(step.staged));
        let shifted = |(offset, staged): (i64, u32)| {
            inner
                .iter()
                .map(move |place| (place.0 + offset, place.1.wrapping_add(staged)))
        };
        (0..step.len.0).map(along).flat_map(shifted).collect()
    })
}

fn columns_and_rows(side: &Side) -> [Vec<(i64, u32)>; 2] {
    let (columns, rows) = side.steps[..side.axes as usize].split_at(side.column_axes as usize);
    [walk(columns), walk(rows)]
}

/// Returns the source's address for one of the destination's, if that is part of the copy.
fn source_of(geometry: &Geometry, dst: u64) -> Option<u64> {
    let (mut rest, mut src) = (dst.checked_sub(geometry.dst)?, geometry.src);
    for &(len, to, from) in geometry.axes.iter().rev() {
        let at = Some(rest / to as u64).filter(|&at| at < len as u64)?;
        (rest, src) = (
            rest - at * to as u64,
            src.wrapping_add_signed(at as i64 * from as i64),
        );
    }
    (rest < geometry.width as u64).then_some(src + rest)
}

/// Follows the units of one tile through shared memory, as the kernel does. Returns their destinations.
fn run_tile(geometry: &Geometry, launch: &Launch<Tiles>, mut index: u32) -> Vec<u64> {
    let (p, is_packed) = (&launch.params, launch.params.grain > 0);
    let (mut start, mut trims) = (p.sides.map(|side| side.address), [0; 2]);
    for axis in &p.grid[..p.rank as usize] {
        let at = index % axis.len;
        index /= axis.len;
        trims[0] |= axis.trim * u32::from(at > 0);
        trims[1] |= axis.trim * u32::from(at + 1 < axis.len);
        for side in [DST, SRC] {
            let back = if at + 1 == axis.len {
                axis.back[side]
            } else {
                0
            };
            start[side] =
                start[side].wrapping_add_signed(i64::from(at) * axis.strides[side] - back);
        }
    }
    let lead = if is_packed {
        CHUNK + start[SRC] as u32 % p.grain
    } else {
        0
    };
    let skewed = |staged: u32| {
        if is_packed { p.skewed(staged) } else { staged }
    };

    let ([columns, rows], mut shared, mut free) =
        (columns_and_rows(&p.sides[SRC]), HashMap::new(), 0u32);
    let all = geometry.src_footprint();
    for (offset, staged) in rows {
        let (address, staged) = (
            start[SRC].wrapping_add_signed(offset),
            skewed(staged) + lead,
        );
        if is_packed {
            let end = address + u64::from(p.sides[SRC].bytes);
            let chunks = address / 16 * 16..end.next_multiple_of(16);
            let first = staged - (address - chunks.start) as u32;
            assert!(first >= free.max(1) && first.is_multiple_of(p.grain));
            free = first + (chunks.end - chunks.start) as u32;
            assert!(chunks.end - chunks.start <= u64::from(16 * p.sides[SRC].columns.0));
            let is_inner = (p.inner[0]..p.inner[1]).contains(&start[SRC]);
            assert!(!is_inner || chunks == (address..end) || all.covers(&chunks));
        }
        shared.extend(
            columns
                .iter()
                .map(|column| (staged + column.1, address.wrapping_add_signed(column.0))),
        );
    }
    assert!(
        shared
            .keys()
            .all(|&at| at.max(free.saturating_sub(1)) < p.sides[DST].table)
    );

    let ([columns, rows], mut written) = (columns_and_rows(&p.sides[DST]), Vec::new());
    let along = p.sides[DST].steps[p.sides[DST].column_axes as usize % TILE_AXES];
    assert!(p.across == 0 || along.staged * along.len.0 % BANK == 0 && along.staged < BANK);
    let is_real = |(at, _): &(u32, _)| p.across == 0 || at % along.len.0 < p.across;
    for (at, row) in (0..).zip(rows).filter(is_real) {
        let address = start[DST].wrapping_add_signed(row.0);
        let (low, bytes) = (address as u32, p.sides[DST].bytes);
        let own = low.wrapping_neg() & trims[0]..bytes - (low.wrapping_add(bytes) & trims[1]);
        let head = low.wrapping_add(own.start).wrapping_neg() % WORD;
        let loose = head + (own.end - own.start).wrapping_sub(head) % WORD;
        assert!(!is_packed || loose == 0 || (p.edge_bits > 0 && loose <= 1 << p.edge_bits));
        let is_own = |column: &&(i64, u32)| trims == [0; 2] || own.contains(&(column.0 as u32));
        for column in columns.iter().filter(is_own) {
            let staged = match is_packed {
                true => row
                    .1
                    .wrapping_add(skewed(p.sides[DST].staged.wrapping_add(column.1)) & 0xffff),
                false => row
                    .1
                    .wrapping_add(p.sides[DST].staged)
                    .wrapping_add(column.1),
            };
            assert!(p.is_even == 0 || staged.wrapping_add(lead) % BANK == at * along.staged % BANK);
            let dst = address.wrapping_add_signed(column.0);
            assert_eq!(
                source_of(geometry, dst),
                Some(shared[&staged.wrapping_add(lead)])
            );
            written.push(dst);
        }
    }
    written
}

fn planned(geometry: &Geometry, sms: u32) -> Launch<Tiles> {
    let launch = plan(
        geometry.dst,
        geometry.src,
        geometry.width,
        &geometry.axes,
        sms,
    )
    .unwrap();
    let Geometry {
        dst,
        src,
        width,
        ref axes,
    } = *geometry;
    let chosen = super::super::choose(dst, src, width, axes);
    assert!(!chosen.has_tiles() || chosen.module() == launch.kernel.module());
    assert!(launch.shared_bytes <= SHARED_BYTES && launch.threads <= MOST_THREADS);
    assert!(
        (launch.params.sides.iter())
            .all(|side| (1..=launch.threads).contains(&(side.columns.0 * side.rows_at_once)))
    );
    launch
}

proptest! {
    #![proptest_config(crate::properties::seeded(200))]

    #[test]
    fn tiles_move_every_unit_of_a_copy(geometry in geometry(1 << 15), sms in 1..4u32) {
        let launch = planned(&geometry, sms);
        let mut written = Vec::from_iter((0..launch.grid[0]).flat_map(|tile| run_tile(&geometry, &launch, tile)));
        written.sort_unstable();
        written.dedup();
        let bits = unit_bits(geometry.dst, geometry.src, geometry.width, &geometry.axes);
        prop_assert_eq!(written.len() << bits, geometry.bytes());
    }

    #[test]
    fn the_tiles_of_a_huge_copy_are_right_at_its_corners(geometry in geometry(1 << 37), any: u32) {
        let launch = planned(&geometry, 132);
        for tile in [0, any % launch.grid[0], launch.grid[0] - 1] {
            prop_assert!(!run_tile(&geometry, &launch, tile).is_empty());
        }
    }
}
proptest! {
    #![proptest_config(crate::properties::seeded(100))]

    #[test]
    fn a_plan_holds_wherever_the_sides_are_aligned_alike(geometry in geometry(1 << 14), moves: [u32; 2]) {
        let [dst, src] = moves.map(|by| u64::from(by) * ALIGNMENT);
        let mut launch = planned(&geometry, 2);
        launch.params.shift(dst, src);
        let moved = Geometry { dst: geometry.dst + dst, src: geometry.src + src, ..geometry };
        prop_assert_eq!(format!("{launch:?}"), format!("{:?}", planned(&moved, 2)));
    }
}
