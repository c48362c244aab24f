//! Four fields in one buffer, each with periodic halos to its 26 neighbours.
//!
//! A step relaxes each field in turn from the one that is two places on, and then fills its halos. So
//! the halos of one field can be copied while the next is computed.

use std::ops::Range;

use anyhow::{Result, ensure};
use cuda_safe::sys::{CUDA_MEMCPY3D, CUmemorytype};
use cuda_safe::{Describe, Function, LaunchConfig, SharedBuffer, Stream, View, ViewMut};

use super::Outcome;
use super::dataflow::Bench;
use crate::block::same;
use crate::contest::{Contest, wall};
use crate::raw::{self, Event, cu, parameter};
use crate::rig::{Rig, mix};

/// The number of fields.
const FIELDS: usize = 4;

/// The depth of a halo.
const HALO: usize = 2;

/// The streams that copy halos. One more computes.
const COPIERS: usize = 6;

/// A box of the buffer, whose fields follow each other along the first axis.
type Cells = [Range<usize>; 3];

/// One of a field's 26 copies.
struct Halo {
    /// The ghost cells.
    dst: Cells,
    /// The interior cells on the opposite side.
    src: Cells,
    /// The index of its stream.
    copier: usize,
}

/// The stencil's one argument.
struct Fields<'a> {
    /// The interior of the field that is computed.
    next: ViewMut<'a, f64, 3>,
    /// The field that it is computed from, with its halos.
    now: View<'a, f64, 3>,
}

impl Describe for Fields<'_> {
    fn describe<'a>(&'a self, fields: &mut cuda_safe::Fields<'a>) -> cuda_safe::Result<()> {
        fields.member(&self.next)?;
        fields.member(&self.now)
    }
}
cuda_safe::kernel_arg!(Fields<'_>);

/// What all contenders share.
struct Grid {
    /// The length of each axis of a field, with its halos.
    side: usize,
    /// The copies of each field.
    halos: [Vec<Halo>; FIELDS],
    /// The stream of the kernel `relax`.
    compute: Stream,
    /// The streams of the copies.
    copiers: Vec<Stream>,
    /// The stencil.
    relax: Function,
    /// The simple kernel with which the driver's side copies.
    copy_box: Function,
    /// For the driver's side: each field is computed, and each stream has copied its halos.
    events: Vec<(Event, Vec<Event>)>,
}

impl Grid {
    /// Lays out the fields.
    fn new(rig: &Rig) -> Result<Self> {
        let inner = rig.size(192, 4);
        let side = inner + 2 * HALO;
        let ghosts = [0..HALO, HALO..HALO + inner, HALO + inner..side];
        let sources = [inner..inner + HALO, HALO..HALO + inner, HALO..2 * HALO];
        let mut directions =
            Vec::from_iter((0..27).map(|index| [index / 9, index / 3 % 3, index % 3]));
        // The faces come first, so that each stream gets one.
        directions.sort_by_key(|direction| direction.iter().filter(|&&at| at != 1).count());
        let halos = std::array::from_fn(|field| {
            let cells = |ranges: &Cells, direction: &[usize; 3]| {
                let [z, y, x] = direction.map(|at| ranges[at].clone());
                [field * side + z.start..field * side + z.end, y, x]
            };
            let halo = |(index, direction)| Halo {
                dst: cells(&ghosts, direction),
                src: cells(&sources, direction),
                copier: index % COPIERS,
            };
            directions[1..].iter().enumerate().map(halo).collect()
        });
        let event = |_| Event::new(&rig.context);
        let events = |_| Ok((event(0)?, (0..COPIERS).map(event).collect::<Result<_>>()?));
        Ok(Self {
            side,
            halos,
            compute: rig.context.new_stream()?,
            copiers: (0..COPIERS)
                .map(|_| rig.context.new_stream())
                .collect::<Result<_, _>>()?,
            relax: rig.module.function("relax")?,
            copy_box: rig.module.function("copy_box")?,
            events: (0..FIELDS).map(events).collect::<Result<_>>()?,
        })
    }

    /// Returns what the stencil writes and reads for a field, and its launch.
    fn stencil(&self, field: usize) -> Result<(Cells, Cells, LaunchConfig)> {
        let (side, inner) = (self.side, HALO..self.side - HALO);
        let (start, other) = (field * side, (field + 2) % FIELDS * side);
        let interior = [
            start + inner.start..start + inner.end,
            inner.clone(),
            inner.clone(),
        ];
        let config = LaunchConfig::covering([inner.len(); 3], [1, 4, 64])?;
        Ok((interior, [other..other + side, 0..side, 0..side], config))
    }

    /// Queues a step through the library, with this launch of the stencil and these streams for the halos.
    fn step(
        &self,
        buffer: &SharedBuffer<f64>,
        relax: impl Fn(LaunchConfig, Fields<'_>) -> cuda_safe::Result<()>,
        copiers: [&Stream; COPIERS],
    ) -> Result<()> {
        let shape = [FIELDS * self.side, self.side, self.side];
        let (all, mut all_mut) = (buffer.view(shape)?, buffer.view_mut(shape)?);
        for (field, halos) in self.halos.iter().enumerate() {
            let (dst, src, config) = self.stencil(field)?;
            let (next, now) = (all_mut.reborrow().slice(dst)?, all.slice(src)?);
            relax(config, Fields { next, now })?;
            for Halo { dst, src, copier } in halos {
                copiers[*copier].copy(
                    all_mut.reborrow().slice(dst.clone())?,
                    all.slice(src.clone())?,
                )?;
            }
        }
        Ok(())
    }

    /// Returns a box of the buffer at `base`, as a kernel takes it.
    fn view(&self, base: u64, [z, y, x]: &Cells) -> [usize; 7] {
        let (row, plane) = (self.side, self.side * self.side);
        let first = base as usize + 8 * (z.start * plane + y.start * row + x.start);
        [first, z.len(), y.len(), x.len(), plane, row, 1]
    }

    /// Queues a step with events placed by hand, and moves halos by a kernel or by the driver.
    fn step_by_hand(&self, base: u64, by_kernel: bool) -> Result<()> {
        for (field, halos) in self.halos.iter().enumerate() {
            let (computed, copied) = &self.events[field];
            // This field's own halos were waited for two fields ago, when it was read.
            let (_, of_source) = &self.events[(field + 2) % FIELDS];
            of_source
                .iter()
                .try_for_each(|event| event.hold(&self.compute))?;
            let (dst, src, config) = self.stencil(field)?;
            let views = [self.view(base, &dst), self.view(base, &src)];
            // SAFETY: the views are within the buffer, and the stream has waited for all their users.
            unsafe { raw::launch(&self.compute, &self.relax, config, [parameter(&views)]) }?;
            computed.record(&self.compute)?;
            self.copiers
                .iter()
                .try_for_each(|stream| computed.hold(stream))?;
            for Halo { dst, src, copier } in halos {
                let views = [self.view(base, dst), self.view(base, src)];
                // SAFETY: the stream has waited for the field, and with that for its halos' last reader.
                unsafe { self.copy_by_hand(&self.copiers[*copier], views, by_kernel) }?;
            }
            copied
                .iter()
                .zip(&self.copiers)
                .try_for_each(|(event, stream)| event.record(stream))?;
        }
        Ok(())
    }

    /// # Safety
    /// Both views must be of the buffer and of one shape, and the caller must order the accesses.
    unsafe fn copy_by_hand(
        &self,
        stream: &Stream,
        views: [[usize; 7]; 2],
        by_kernel: bool,
    ) -> Result<()> {
        let [[dst, depth, height, width, ..], [src, ..]] = views;
        if by_kernel {
            let config = LaunchConfig::new((depth * height * width).div_ceil(256) as u32, 256);
            // SAFETY: the caller vouches for the views.
            return unsafe {
                raw::launch(
                    stream,
                    &self.copy_box,
                    config,
                    views.each_ref().map(parameter),
                )
            };
        }
        let copy = CUDA_MEMCPY3D {
            srcMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
            srcDevice: src as u64,
            srcPitch: 8 * self.side,
            srcHeight: self.side,
            dstMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
            dstDevice: dst as u64,
            dstPitch: 8 * self.side,
            dstHeight: self.side,
            WidthInBytes: 8 * width,
            Height: height,
            Depth: depth,
            ..Default::default()
        };
        // SAFETY: the caller vouches for the views.
        unsafe { cu!(cuMemcpy3DAsync_v2(&copy, stream.as_raw())) }
    }
}

/// Times a step on seven streams.
pub fn run(rig: &Rig, _: &str) -> Result<Outcome> {
    let grid = &Grid::new(rig)?;
    let copiers = std::array::from_fn(|index| &grid.copiers[index]);
    // SAFETY: a thread writes one cell of the first view, and reads around it in the second.
    let relax = |config, mut fields: Fields<'_>| unsafe {
        grid.compute.launch(&grid.relax, config, (&mut fields,))
    };
    measure(rig, grid, |buffer| {
        Ok(move || grid.step(&buffer, relax, copiers))
    })
}

/// Times the replay of a step that is written on one stream.
pub fn graph(rig: &Rig, _: &str) -> Result<Outcome> {
    let grid = &Grid::new(rig)?;
    let (stream, kernels) = (&grid.compute, Bench::new(rig)?.kernels);
    let relax = |config, fields: Fields<'_>| kernels.relax(stream, config, fields.next, fields.now);
    measure(rig, grid, |buffer| {
        let (graph, ()) = stream.capture(|_| grid.step(&buffer, relax, [stream; COPIERS]))?;
        Ok(move || Ok(stream.replay(&graph)?))
    })
}

/// Times the step that `prepare` returns for a buffer, against the two that are ordered by hand.
fn measure<F: FnMut() -> Result<()>>(
    rig: &Rig,
    grid: &Grid,
    prepare: impl FnOnce(SharedBuffer<f64>) -> Result<F>,
) -> Result<Outcome> {
    let steps = rig.size(20, 2);
    let value = |index| (mix(index as u64) >> 40) as f64;
    let initial = Vec::from_iter((0..FIELDS * grid.side.pow(3)).map(value));
    let upload = || {
        grid.compute
            .upload(&initial)
            .map(|buffer| buffer.into_shared())
    };
    let mut buffers = [upload()?, upload()?, upload()?];
    let mut ours = prepare(buffers[0].clone())?;
    rig.context.synchronize()?;

    let time = |step: &mut dyn FnMut() -> Result<()>| {
        let time = wall(1, || {
            (0..steps).try_for_each(|_| step())?;
            Ok((grid.copiers.iter().chain([&grid.compute])).try_for_each(Stream::synchronize)?)
        });
        Ok(time? / f64::from(steps))
    };
    let mut contest = Contest::new(&mut buffers);
    contest.add("ours", |_| time(&mut ours));
    contest.add("driver_kernel", |all| {
        time(&mut || grid.step_by_hand(all[1].as_raw(), true))
    });
    contest.add("driver_copy", |all| {
        time(&mut || grid.step_by_hand(all[2].as_raw(), false))
    });
    let mut times = contest.run(rig.rounds(3.0, 15))?;

    // The three have taken equal turns. The stencil does not smooth differences away.
    let ours = grid.compute.download(&buffers[0])?;
    ensure!(!same(&ours, &initial), "nothing was computed");
    for other in &buffers[1..] {
        ensure!(
            same(&grid.compute.download(other)?, &ours),
            "the contenders' results differ"
        );
    }
    times.insert("driver", times["driver_kernel"].min(times["driver_copy"]));
    Ok(times.into())
}
