use super::{Axis, Footprint, Geometry, Layout};
use ndarray::{Array3, ArrayView3, Slice};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

/// Leaves room below it for negative strides.
const BASE: u64 = 1 << 20;

/// Returns the destination's and the source's address of every byte, sorted.
fn mapping(dst: u64, src: u64, width: usize, axes: &[Axis]) -> Vec<(u64, u64)> {
    let mut pairs = vec![(dst, src)];
    for &(len, to, from) in [(width, 1, 1)].iter().chain(axes) {
        let along = |&(dst, src): &(u64, u64)| {
            let step = |at: u64, by: isize| at.wrapping_add_signed(by as i64);
            (0..len as isize).map(move |index| (step(dst, index * to), step(src, index * from)))
        };
        pairs = pairs.iter().flat_map(along).collect();
    }
    pairs.sort_unstable();
    pairs
}

/// Returns the offset of each element, in C order.
fn offsets(offset: usize, layout: Layout<3>) -> Vec<usize> {
    let [a, b, c] = layout.strides;
    let all = ndarray::indices(layout.shape).into_iter();
    all.map(|(i, j, k)| offset + i * a + j * b + k * c)
        .collect()
}

fn range_within(len: usize, [a, b]: [Index; 2]) -> Range<usize> {
    let (a, b) = (a.index(len + 1), b.index(len + 1));
    a.min(b)..a.max(b)
}

/// Any footprint, with its bytes.
fn footprint() -> impl Strategy<Value = (Footprint, BTreeSet<u64>)> {
    let axes = vec((1..5usize, -40..40isize), 0..4);
    (BASE..BASE + 60, 1..7usize, axes).prop_map(|(start, width, axes)| {
        let both = Vec::from_iter(axes.iter().map(|&(len, stride)| (len, stride, 0)));
        let bytes = mapping(start, 0, width, &both)
            .into_iter()
            .map(|pair| pair.0);
        (
            Footprint::new(start, width, axes.into_iter()),
            bytes.collect(),
        )
    })
}

/// Any ranges, with their bytes.
fn list() -> impl Strategy<Value = (Footprint, BTreeSet<u64>)> {
    let range = (BASE..BASE + 60, 1..20u64).prop_map(|(start, len)| start..start + len);
    vec(range, 1..5).prop_map(|all| {
        let bytes = all.iter().cloned().flatten().collect();
        (Footprint::list(all).unwrap(), bytes)
    })
}

/// An axis of a field, innermost first: its length, its padding, and a range of each of two boxes.
fn field_axis(most: usize) -> impl Strategy<Value = (usize, usize, [Range<usize>; 2])> {
    let pad = prop_oneof![Just(0usize), 0..4usize];
    (1..most, pad, any::<[[Index; 2]; 2]>()).prop_map(|(len, pad, ends)| {
        let ranges = ends.map(|ends| range_within(len - 1, ends));
        (len, pad, ranges.map(|range| range.start..range.end + 1))
    })
}

proptest! {
    #![proptest_config(crate::properties::seeded(1_000))]

    #[test]
    fn slices_steps_and_permutations_agree_with_ndarray(
        shape in [1..7usize, 1..7usize, 1..7usize],
        is_fortran: bool,
        ends: [[Index; 2]; 3],
        steps in [1..4usize, 1..4usize, 1..4usize],
        axes in Just([0, 1, 2]).prop_shuffle(),
    ) {
        let places = Vec::from_iter(0..shape.iter().product::<usize>());
        let shaped = ndarray::ShapeBuilder::set_f(shape, is_fortran);
        let whole = ArrayView3::from_shape(shaped, &places)?;
        let ranges = [0, 1, 2].map(|axis| range_within(shape[axis], ends[axis]));
        let expected = whole.slice_each_axis(|of| {
            Slice::from(ranges[of.axis.0].clone()).step_by(steps[of.axis.0] as isize)
        });
        let expected = expected.permuted_axes(axes);

        let layout = if is_fortran { Layout::fortran(shape) } else { shape.into() };
        prop_assert_eq!(layout.span(1)?, places.len());
        let (offset, part) = layout.slice(ranges)?;
        let part = part.step_by(steps)?.permute(axes)?;
        prop_assert_eq!(Array3::from_shape_vec(part.shape, offsets(offset, part))?, expected);
        prop_assert!(part.axes().check_distinct().is_ok());
        prop_assert!(offset + part.span(1)? <= places.len());
    }

    #[test]
    fn joined_boxes_have_the_bytes_of_both((first, bytes) in footprint(), shift in 0..12u64) {
        let next = first.moved(0, shift);
        let is_in = |footprint: &Footprint, at: u64| footprint.overlaps(&Footprint::range(at..at + 1));
        if let Some(both) = first.joined(&next) {
            for at in first.hull().start - 1..=next.hull().end {
                prop_assert_eq!(is_in(&both, at), bytes.contains(&at) || bytes.contains(&(at - shift)));
            }
        }
    }

    #[test]
    fn taking_bytes_away_leaves_all_the_others_and_is_exact_without_boxes(
        (ours, in_ours) in prop_oneof![footprint(), list()],
        (theirs, in_theirs) in prop_oneof![footprint(), list()],
    ) {
        let (left, is_exact) = (ours.without(&theirs), !ours.is_box() && !theirs.is_box());
        for at in ours.hull().start - 1..=ours.hull().end {
            let is_left = left.as_ref().is_some_and(|it| it.overlaps(&Footprint::range(at..at + 1)));
            let must_be = in_ours.contains(&at) && !in_theirs.contains(&at);
            prop_assert!(is_left == must_be || (is_left && !is_exact));
        }
    }

    #[test]
    fn a_split_loses_and_repeats_nothing(
        shape in [0..5usize, 1..5usize, 1..5usize],
        pad in 0..3usize,
        axis in 0..3usize,
        mid: Index,
    ) {
        let (layout, mid) = (Layout::pitched(shape, shape[2] + pad), mid.index(shape[axis] + 1));
        let parts = layout.split_at(axis, mid)?;
        prop_assert_eq!(parts[0].1.shape[axis], mid);
        let mut found = parts.map(|(offset, part)| offsets(offset, part)).concat();
        found.sort_unstable();
        prop_assert_eq!(found, offsets(0, layout));
    }

    #[test]
    fn a_distinct_layout_names_no_element_twice_and_its_span_is_exact(
        shape in [0..5usize, 1..5usize, 1..5usize],
        strides in [0..24usize, 0..12usize, 0..4usize],
    ) {
        let layout = Layout::strided(shape, strides);
        let places = BTreeSet::from_iter(offsets(0, layout));
        prop_assert!(layout.axes().check_distinct().is_err() || places.len() == layout.len());
        prop_assert_eq!(layout.span(4)?, places.last().map_or(0, |last| last + 1));
    }

    #[test]
    fn collapsing_keeps_the_mapping_of_bytes(
        width in 1..4usize,
        axes in vec((1..4usize, any::<[bool; 2]>(), 0..3isize, 0..4isize), 0..5).prop_map(|axes| {
            // Nested axes, most of which continue the one before.
            let (mut to, mut from) = (1, 1);
            Vec::from_iter(axes.into_iter().map(|(len, flips, to_gap, from_gap)| {
                (to, from) = (to + to_gap / 2, from + from_gap / 3);
                let [a, b] = flips.map(|flip| if flip { -1 } else { 1 });
                let axis = (len, a * to, b * from);
                (to, from) = (to * len as isize, from * len as isize);
                axis
            }))
        }).prop_shuffle(),
    ) {
        let scale = |(len, to, from): Axis| (len, to * width as isize, from * width as isize);
        let axes = Vec::from_iter(axes.into_iter().map(scale));
        let expected = mapping(BASE, 2 * BASE, width, &axes);
        let found = Geometry::collapse(BASE, 2 * BASE, width, axes);
        prop_assert_eq!(&mapping(found.dst, found.src, found.width, &found.axes), &expected);
        prop_assert_eq!(found.bytes(), expected.len());
        prop_assert!(found.axes.iter().all(|axis| axis.0 > 1 && axis.1 > 0));
        prop_assert!(found.axes.is_sorted_by_key(|axis| axis.1));
        let starts = Vec::from_iter(found.starts(&found.axes));
        prop_assert_eq!(starts, mapping(found.dst, found.src, 1, &found.axes));
    }

    #[test]
    fn a_dense_box_collapses_to_one_row(
        shape in [1..9usize, 1..9usize, 1..9usize],
        axes in Just([0, 1, 2]).prop_shuffle(),
    ) {
        let layout = Layout::from(shape).permute(axes)?;
        let strides = layout.strides.map(|stride| 8 * stride as isize);
        let axes = [0, 1, 2].map(|axis| (layout.shape[axis], strides[axis], strides[axis]));
        prop_assert_eq!(Geometry::collapse(1, 2, 8, axes), Geometry::flat(1, 2, 8 * layout.len()));
    }

    #[test]
    fn footprints_never_miss_a_shared_byte((a, in_a) in footprint(), (b, in_b) in footprint()) {
        prop_assert!(in_a.is_disjoint(&in_b) || (a.overlaps(&b) && b.overlaps(&a)));
        prop_assert!(!a.covers(&b.hull()) || in_a.is_superset(&in_b));
        prop_assert_eq!(a.covers(&a.hull()), a.is_range());
        prop_assert_eq!(a.hull(), *in_a.first().unwrap()..in_a.last().unwrap() + 1);
    }

    #[test]
    fn overlap_is_exact_for_ranges(starts: [u8; 2], lens in [1..99u64, 1..99u64]) {
        let [a, b] = [0, 1].map(|at| u64::from(starts[at])..u64::from(starts[at]) + lens[at]);
        let meet = a.clone().any(|byte| b.contains(&byte));
        prop_assert_eq!(Footprint::range(a).overlaps(&Footprint::range(b)), meet);
    }

    #[test]
    fn overlap_is_exact_for_boxes_of_one_field(
        size in 1..17usize,
        axes in prop_oneof![
            vec(field_axis(5), 1..13),
            vec(field_axis(40), 1..9),
            vec(field_axis(3_000), 1..5),
        ],
    ) {
        let [a, b] = [0, 1].map(|which| {
            let (mut start, mut stride, mut steps) = (BASE, size, Vec::new());
            for (len, pad, ranges) in &axes {
                start += (ranges[which].start * stride) as u64;
                steps.push((ranges[which].len(), stride as isize));
                stride = stride * len + pad * size;
            }
            Footprint::new(start, size, steps.into_iter())
        });
        let meet = axes.iter().all(|(_, _, [a, b])| a.start < b.end && b.start < a.end);
        prop_assert_eq!([a.overlaps(&b), b.overlaps(&a)], [meet; 2]);
    }
}

/// The hardest pair to tell apart: boxes that differ along the innermost axis alone.
#[test]
fn a_face_misses_the_rest_of_its_field_at_any_rank() {
    for (rank, pad) in (2..=12).flat_map(|rank| [(rank, 0), (rank, 1)]) {
        for (len, taken) in [(3, 2), (4, 3), (9, 7), (20, 20)] {
            let outer = || {
                let next = |stride: &isize| Some(stride * len + pad);
                let strides = std::iter::successors(Some(len + pad), next).take(rank - 1);
                Vec::from_iter(strides.map(|stride| (taken, stride))).into_iter()
            };
            let rest = Footprint::new(BASE + 1, len as usize - 1, outer());
            let case = (rank, pad, len);
            assert!(
                !Footprint::new(BASE, 1, outer()).overlaps(&rest),
                "{case:?}"
            );
            assert!(Footprint::new(BASE, 2, outer()).overlaps(&rest), "{case:?}");
        }
    }
}

#[test]
fn layouts_that_place_every_element_alike_are_equal() {
    let (dense, hasher) = (Layout::from([2, 3]), RandomState::new());
    for same in [Layout::pitched([2, 3], 3), Layout::strided([2, 3], [3, 1])] {
        assert_eq!(same, dense);
        assert_eq!(hasher.hash_one(same), hasher.hash_one(dense));
    }
    assert_ne!(Layout::pitched([2, 3], 4), dense);
}
