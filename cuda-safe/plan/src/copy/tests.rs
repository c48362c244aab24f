use super::{
    Choice, Chunks, Distance, End, Engine, Engines, Grid, Pieces, Pitches, PlanInputs, Request,
    Route, Side, Staging,
};
use crate::layout::{Axis, Geometry};
use proptest::collection::vec;
use proptest::prelude::*;
use std::collections::BTreeMap;

const DST: u64 = 1 << 24;
const SRC: u64 = 2 << 24;
const VIA: u64 = 3 << 24;

/// Returns the destination's and the source's address of every byte, sorted.
fn bytes(geometry: &Geometry) -> Vec<(u64, u64)> {
    let row = |(dst, src)| (0..geometry.width as u64).map(move |at| (dst + at, src + at));
    let mut pairs = Vec::from_iter(geometry.starts(&geometry.axes).flat_map(row));
    pairs.sort_unstable();
    pairs
}

/// A copy whose source has the axes in another order, and may reverse or repeat along them.
fn geometry() -> impl Strategy<Value = Geometry> {
    let axis = (
        2..5usize,
        [0..3isize, 0..3isize],
        0..3u8,
        prop_oneof![6 => Just(1), 1 => -1..1isize],
    );
    (1..6usize, vec(axis, 0..5)).prop_map(|(width, drawn)| {
        let mut axes = Vec::from_iter(drawn.iter().map(|axis| (axis.0, 0, 0)));
        let mut order = Vec::from_iter(0..axes.len());
        let mut next = width as isize;
        for (axis, (len, gaps, ..)) in axes.iter_mut().zip(&drawn) {
            axis.1 = next + next * (gaps[0] / 2) + gaps[1] / 2;
            next = axis.1 * *len as isize;
        }
        order.sort_by_key(|&index| drawn[index].2);
        next = width as isize;
        for index in order {
            let (len, gaps, _, sign) = drawn[index];
            let stride = next + next * (gaps[1] % 2);
            (axes[index].2, next) = (sign * stride, stride * len as isize);
        }
        Geometry::collapse(DST, SRC, width, axes)
    })
}

/// Returns the steps between rows and between slices that the driver would take.
fn steps(grid: Grid, pitches: Pitches) -> [isize; 2] {
    match grid {
        Grid::Linear { .. } => [pitches.pitch, pitches.pitch * pitches.rows],
        Grid::Array { pitch, plane } => [pitch, plane],
    }
    .map(|step| step as isize)
}

fn check_pieces(geometry: &Geometry, dst: Grid, src: Grid) -> Result<usize, TestCaseError> {
    let pieces = Pieces::new(geometry, dst, src);
    for (grid, pitches) in [(dst, pieces.dst), (src, pieces.src)] {
        if let Grid::Linear { max_pitch } = grid {
            prop_assert!(pitches.pitch >= geometry.width && pitches.rows >= pieces.height);
            prop_assert!(pieces.is_one_row() || pitches.pitch <= max_pitch);
        }
    }
    let (to, from) = (steps(dst, pieces.dst), steps(src, pieces.src));
    let inner = [
        (pieces.height, to[0], from[0]),
        (pieces.depth, to[1], from[1]),
    ];
    let axes = inner.iter().chain(&pieces.outer).copied().collect();
    prop_assert_eq!(bytes(&Geometry { axes, ..*geometry }), bytes(geometry));
    prop_assert_eq!(pieces.count(), geometry.starts(&pieces.outer).count());
    Ok(pieces.count())
}

proptest! {
    #![proptest_config(crate::properties::seeded(500))]

    #[test]
    fn pieces_tile_a_copy_within_the_rules_of_the_driver(
        geometry in geometry(),
        max_pitch in prop_oneof![1..40usize, Just(1 << 31)],
    ) {
        check_pieces(&geometry, Grid::Linear { max_pitch }, Grid::Linear { max_pitch })?;
    }

    #[test]
    fn pieces_follow_the_axes_of_an_array(
        (width, height, depth) in (1..5usize, 1..4usize, 1..4usize),
        strides in [-30..30isize, -99..99isize],
        is_source: bool,
    ) {
        let (array, linear) = (Grid::Array { pitch: 7, plane: 35 }, Grid::Linear { max_pitch: 1 << 31 });
        let axes = [(height, 7, strides[0]), (depth, 35, strides[1])];
        if is_source {
            let swapped = axes.map(|(len, own, other)| (len, other, own));
            check_pieces(&Geometry::collapse(DST, SRC, width, swapped), linear, array)?;
        } else {
            check_pieces(&Geometry::collapse(DST, SRC, width, axes), array, linear)?;
        }
    }

    #[test]
    fn a_box_of_two_volumes_is_one_piece(
        (width, height, depth) in (1..5usize, 1..5usize, 1..5usize),
        pads in [[0..3usize, 0..3usize], [0..3usize, 0..3usize]],
    ) {
        let [to, from] = pads.map(|[x, y]| [width + x, (width + x) * (height + y)].map(|step| step as isize));
        let axes = [(height, to[0], from[0]), (depth, to[1], from[1])];
        let geometry = Geometry::collapse(DST, SRC, width, axes);
        let grid = Grid::Linear { max_pitch: 1 << 31 };
        prop_assert_eq!(check_pieces(&geometry, grid, grid)?, 1);
    }

    #[test]
    fn chunks_tile_a_copy_and_fit_the_buffer(
        geometry in geometry(),
        limit in 1..200usize,
        follows_source: bool,
    ) {
        let chunks = Chunks::new(&geometry, limit, if follows_source { End::Src } else { End::Dst });
        let mut moved = Vec::new();
        for index in 0..chunks.count() {
            let (inward, outward) = chunks.legs(index, VIA);
            let buffer = BTreeMap::from_iter(bytes(&inward));
            prop_assert!(inward.bytes() <= limit);
            prop_assert!(buffer.keys().copied().eq(VIA..VIA + inward.bytes() as u64));
            let part = Vec::from_iter(bytes(&outward).into_iter().map(|(dst, via)| (dst, buffer[&via])));
            prop_assert_eq!(&part, &bytes(&chunks.get(index)));
            moved.extend(part);
        }
        moved.sort_unstable();
        prop_assert_eq!(moved, bytes(&geometry));
    }
}

const fn device(distance: Distance, reachable: bool) -> Side {
    Side::Device {
        distance,
        reachable,
        plain: false,
    }
}

/// A context with so many threads for staging.
struct Threads(usize);

impl PlanInputs for Threads {
    fn grids(&self) -> [Grid; 2] {
        [Grid::Linear { max_pitch: 1 << 31 }; 2]
    }

    fn staging(&self) -> Staging {
        Staging {
            threads: self.0,
            is_busy: false,
            together: 0,
        }
    }
}

const fn request(engines: Engines, has_attributes: bool) -> Request {
    Request {
        engines,
        has_attributes,
    }
}

#[test]
fn the_planner_follows_its_table() {
    use Engine::{Attributes, Driver, Host, Kernel, Peer, Staged};
    use Side::{Array, Pageable, Pinned};
    const OWN: Side = device(Distance::Own, true);
    const NEAR: Side = device(Distance::SameGpu, true);
    const OPEN: Side = device(Distance::OtherGpu, true);
    const FAR: Side = device(Distance::OtherGpu, false);

    type Shape = (usize, &'static [Axis]);
    const SMALL: Shape = (4_096, &[]);
    const LARGE: Shape = (1 << 30, &[]);
    const FACE: Shape = (8, &[(1 << 18, 8, 4_096)]);
    const TURNED: Shape = (8, &[(256, 8, 2_048), (256, 2_048, 8)]);

    // The engine with no options, with the driver only, with attributes, and in a capture.
    for (dst, src, (width, axes), engines) in [
        (OWN, OWN, SMALL, &[Driver, Driver, Attributes, Driver][..]),
        (OWN, OWN, LARGE, &[Driver, Driver, Attributes, Driver]),
        (OWN, OWN, FACE, &[Kernel, Driver, Kernel, Kernel]),
        (OWN, OWN, TURNED, &[Kernel, Driver, Kernel, Kernel]),
        (OWN, NEAR, SMALL, &[Peer, Peer, Attributes, Driver]),
        (NEAR, OWN, FACE, &[Kernel, Peer, Kernel, Kernel]),
        (OWN, FAR, SMALL, &[Peer, Peer, Peer, Driver]),
        (FAR, OWN, TURNED, &[Peer, Peer, Peer, Driver]),
        (OWN, OPEN, TURNED, &[Kernel, Peer, Kernel, Kernel]),
        (Pinned, OWN, LARGE, &[Driver, Driver, Attributes, Driver]),
        (Pinned, OWN, FACE, &[Kernel, Driver, Kernel, Kernel]),
        (NEAR, Pinned, SMALL, &[Driver, Driver, Attributes, Driver]),
        (Pinned, Pinned, SMALL, &[Driver, Driver, Driver, Driver]),
        (
            Array(Distance::Own),
            OWN,
            TURNED,
            &[Driver, Driver, Attributes, Driver],
        ),
        (
            Pinned,
            Array(Distance::SameGpu),
            SMALL,
            &[Peer, Peer, Attributes, Driver],
        ),
        (OWN, Pageable, SMALL, &[Driver, Driver, Attributes]),
        (OWN, Pageable, LARGE, &[Staged, Driver, Staged]),
        (Pageable, NEAR, LARGE, &[Staged, Driver, Staged]),
        (Pageable, OWN, TURNED, &[Staged, Driver, Staged]),
        (FAR, Pageable, LARGE, &[Peer, Peer, Peer]),
        (
            Array(Distance::Own),
            Pageable,
            LARGE,
            &[Driver, Driver, Attributes],
        ),
        (Pageable, Pinned, LARGE, &[Host, Host, Host]),
        (Pageable, Pageable, TURNED, &[Host, Host, Host]),
    ] {
        let geometry = Geometry::collapse(DST, SRC, width, axes.iter().copied());
        let requests = [
            request(Engines::Fastest, false),
            request(Engines::DriverOnly, false),
            request(Engines::Fastest, true),
            request(Engines::Fastest, false),
        ];
        for (column, (request, &engine)) in requests.into_iter().zip(engines).enumerate() {
            let route = Route {
                dst,
                src,
                capturing: column == 3,
                batches_host_memory: true,
                has_kernels: false,
            };
            let chosen = route.choose(&geometry, request, &Threads(8)).engine;
            assert_eq!(chosen, engine, "{route:?} {request:?} {geometry:?}");
            assert_ne!(route.choose(&geometry, request, &Threads(0)).engine, Staged);
        }
    }
}

fn any_side() -> impl Strategy<Value = Side> {
    let distances = [Distance::Own, Distance::SameGpu, Distance::OtherGpu];
    (
        0..4,
        prop::sample::select(distances.to_vec()),
        any::<[bool; 2]>(),
    )
        .prop_map(|(kind, distance, [open, plain])| match kind {
            0 => Side::Pageable,
            1 => Side::Pinned,
            2 => Side::Array(distance),
            _ => Side::Device {
                distance,
                reachable: open || distance != Distance::OtherGpu,
                plain,
            },
        })
}

proptest! {
    #![proptest_config(crate::properties::seeded(4000))]

    #[test]
    fn the_planner_picks_only_an_engine_that_can_do_the_copy(
        (dst, src, geometry) in (any_side(), any_side(), geometry()),
        (scale, threads, has_attributes) in (0..24, 0..3usize, any::<bool>()),
        engines in prop::sample::select(vec![Engines::Fastest, Engines::DriverOnly]),
        [capturing, batches_host_memory, has_kernels] in any::<[bool; 3]>(),
    ) {
        let route = Route { dst, src, capturing, batches_host_memory, has_kernels };
        let axes = geometry.axes.iter().map(|&(len, dst, src)| (len, dst << scale, src << scale)).collect();
        let (sides, geometry) = ([dst, src], Geometry { width: geometry.width << scale, axes, ..geometry });
        let Choice { engine, packs, relay, .. } = route.choose(&geometry, request(engines, has_attributes), &Threads(threads));
        let may_help = engines != Engines::DriverOnly;
        let is_near = |side: &Side| matches!(side, Side::Device { distance, .. } if *distance != Distance::OtherGpu);
        let in_reach = |side: &Side| matches!(side, Side::Pinned | Side::Device { reachable: true, .. });
        let (on_host, has_slice) = (sides.iter().filter(|side| side.on_host()).count(), sides.contains(&Side::Pageable));
        let is_far = route.distance() == Distance::OtherGpu;
        prop_assert_eq!(engine == Engine::Host, on_host == 2 && has_slice);
        prop_assert!(match engine {
            Engine::Host => true,
            Engine::Kernel => may_help && sides.iter().all(in_reach),
            Engine::Staged => may_help && threads > 0 && has_slice && sides.iter().any(is_near),
            Engine::Attributes => has_attributes && !is_far && on_host <= usize::from(batches_host_memory),
            Engine::Peer => !capturing && route.distance() != Distance::Own,
            Engine::Driver => capturing || !is_far,
        }, "{:?}", engine);
        prop_assert!(!packs || (may_help && has_slice && threads > 0));
        prop_assert!(relay.is_none() || (may_help && !sides.iter().all(in_reach)));
    }
}
