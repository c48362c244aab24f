//! The loop of the example `halo`, against the same loop with events placed by hand.

#[path = "../../../../cuda-safe/examples/halo/cpu.rs"]
mod cpu;
#[path = "../../../../cuda-safe/examples/halo/gpu.rs"]
#[expect(
    dead_code,
    reason = "the example may choose a second GPU, and the benchmarks measure one"
)]
mod gpu;

use std::ops::Range;

use anyhow::{Result, ensure};
use cuda_safe::{Context, Function, LaunchConfig, Stream, View, ViewMut};

use super::Outcome;
use crate::block::{Block, Window, same};
use crate::contest::{Contest, wall};
use crate::memory::{DriverCall, Route};
use crate::raw::{self, Event, parameter};
use crate::rig::{PTX, Rig};
use gpu::{Field, Half};

/// The example's kernel.
const DIFFUSE: &str =
    include_str!("../../../../cuda-safe/examples/halo/generated/diffuse.compute_50.ptx");

/// Times a step, with all four streams in one context. Two would take turns, which hides all else.
pub fn run(rig: &Rig, _: &str) -> Result<Outcome> {
    let (shape, steps) = rig.size(([256; 3], 20), ([5, 6, 8], 4));
    let contexts = [rig.context.clone(), rig.context.clone()];
    let streams = gpu::streams(&contexts)?;
    let [left, _, right, _] = &streams;
    let initial = cpu::initial(shape);
    let upload = || Field::upload(View::from_slice(&initial, shape)?, [left, right]);
    let download = |field: &Field| -> Result<_> {
        let mut cells = vec![f64::NAN; initial.len()];
        field.download(ViewMut::from_slice(&mut cells, shape)?, [left, right])?;
        Ok(cells)
    };
    let mut fields = [upload()?, upload()?, upload()?, upload()?];
    let by_hand = ByHand::new(&contexts, &streams)?;
    streams.iter().try_for_each(Stream::synchronize)?;

    let time = |step: &mut dyn FnMut(usize) -> Result<()>| {
        let time = wall(1, || {
            (0..steps).try_for_each(&mut *step)?;
            Ok(streams.iter().try_for_each(Stream::synchronize)?)
        });
        Ok(time? / steps as f64)
    };
    let measure = |fields: &mut [Field; 4], rounds| {
        let mut contest = Contest::new(fields);
        contest.add("ours", |all| {
            time(&mut |_| Ok(all[0].step(streams.each_ref())?))
        });
        contest.add("one_stream", |all| {
            time(&mut |_| Ok(all[1].step([left, left, right, right])?))
        });
        contest.add("driver_kernel", |all| {
            time(&mut |step| by_hand.step(&mut all[2], step, true))
        });
        contest.add("driver_copy", |all| {
            time(&mut |step| by_hand.step(&mut all[3], step, false))
        });
        contest.run(rounds)
    };

    // The CPU follows the first round. After that the four, which take equal turns, must agree.
    measure(&mut fields, rig.rounds(0.0, 1))?;
    let error = cpu::max_error(
        &download(&fields[0])?,
        &cpu::diffuse(&initial, shape, steps),
    );
    ensure!(
        error <= cpu::TOLERANCE,
        "the result differs from the CPU's by {error:e}"
    );
    let mut times = measure(&mut fields, rig.rounds(4.0, 15))?;
    let ours = download(&fields[0])?;
    for field in &fields[1..] {
        ensure!(
            same(&download(field)?, &ours),
            "the contenders' results differ"
        );
    }
    times.insert("driver", times["driver_kernel"].min(times["driver_copy"]));
    Ok(times.into())
}

/// What one half needs to be ordered by hand. Its events alternate between even and odd steps.
struct Side<'a> {
    /// The stream for the interior.
    interior: &'a Stream,
    /// The stream for the face and its copy.
    face: &'a Stream,
    /// The example's kernel.
    diffuse: Function,
    /// The kernel that copies a face.
    copy: Function,
    /// The interior is computed.
    interior_done: [Event; 2],
    /// The face is computed.
    face_done: [Event; 2],
    /// The face is in the other half's ghost.
    sent: [Event; 2],
}

/// The left side and the right side.
struct ByHand<'a>([Side<'a>; 2]);

impl<'a> ByHand<'a> {
    /// Uses the example's streams.
    fn new(contexts: &'a [Context; 2], streams: &'a [Stream; 4]) -> Result<Self> {
        let side = |index: usize| -> Result<_> {
            let context = &contexts[index];
            let events = || anyhow::Ok([Event::new(context)?, Event::new(context)?]);
            Ok(Side {
                interior: &streams[2 * index],
                face: &streams[2 * index + 1],
                diffuse: context.load_ptx(DIFFUSE)?.function("diffuse")?,
                copy: context.load_ptx(PTX)?.function("copy_column")?,
                interior_done: events()?,
                face_done: events()?,
                sent: events()?,
            })
        };
        Ok(Self([side(0)?, side(1)?]))
    }

    /// Queues step number `step` in the example's order, and moves faces by a kernel or by the driver.
    fn step(&self, field: &mut Field, step: usize, by_kernel: bool) -> Result<()> {
        let (this, previous) = (step % 2, (step + 1) % 2);
        let [nz, ny, nx] = field.0[0].shape;
        let (faces, ghosts, interiors) = ([nx - 2, 1], [nx - 1, 0], [1..nx - 2, 2..nx - 1]);

        for (index, side) in self.0.iter().enumerate() {
            side.interior_done[previous].hold(side.face)?;
            self.0[1 - index].sent[previous].hold(side.face)?;
            // SAFETY: it follows all that touched these cells in the previous step.
            unsafe {
                diffuse(
                    &side.diffuse,
                    &field.0[index],
                    side.face,
                    faces[index]..faces[index] + 1,
                )
            }?;
            side.face_done[this].record(side.face)?;
        }
        for (index, side) in self.0.iter().enumerate() {
            side.face_done[previous].hold(side.interior)?;
            // SAFETY: it follows the previous face, and never touches the ghost.
            unsafe {
                diffuse(
                    &side.diffuse,
                    &field.0[index],
                    side.interior,
                    interiors[index].clone(),
                )
            }?;
            side.interior_done[this].record(side.interior)?;
        }
        for (index, side) in self.0.iter().enumerate() {
            let dst = field.0[1 - index].next.as_raw() + 8 * ghosts[1 - index] as u64;
            let src = field.0[index].next.as_raw() + 8 * faces[index] as u64;
            if by_kernel {
                let (rows, pitch) = ((nz * ny) as u32, nx as u32);
                let config = LaunchConfig::new(rows.div_ceil(256), 256);
                let parameters = [
                    parameter(&dst),
                    parameter(&src),
                    parameter(&rows),
                    parameter(&pitch),
                ];
                // SAFETY: both are columns of the field. The ghost's last reader came before the
                // other side's previous copy, which this stream has waited for.
                unsafe { raw::launch(side.face, &side.copy, config, parameters) }?;
            } else {
                let column = Window::new(0, nz * ny, nx);
                let block = Block {
                    shape: [1, nz * ny, 1],
                    dst: column,
                    src: column,
                };
                // SAFETY: as for the kernel.
                unsafe {
                    DriverCall::new::<f64>(Route::Device, &block, dst, src).queue(side.face)
                }?;
            }
            side.sent[this].record(side.face)?;
        }
        for half in &mut field.0 {
            std::mem::swap(&mut half.now, &mut half.next);
        }
        Ok(())
    }
}

/// Launches the example's kernel on the columns `x`.
///
/// # Safety
/// `x` must be within the border and the ghost, and the caller must order the accesses.
unsafe fn diffuse(kernel: &Function, half: &Half, stream: &Stream, x: Range<usize>) -> Result<()> {
    let [nz, ny, nx] = half.shape;
    let view = |base: u64, first: usize, [planes, rows, width]: [usize; 3]| {
        [
            base as usize + 8 * first,
            planes,
            rows,
            width,
            ny * nx,
            nx,
            1,
        ]
    };
    let next = view(
        half.next.as_raw(),
        ny * nx + nx + x.start,
        [nz - 2, ny - 2, x.len()],
    );
    let now = view(half.now.as_raw(), x.start - 1, [nz, ny, x.len() + 2]);
    let config = kernel.config_for((nz - 2) * (ny - 2) * x.len())?;
    // SAFETY: the arrays have the layout of the kernel's views, and the caller vouches for the rest.
    unsafe {
        raw::launch(
            stream,
            kernel,
            config,
            [parameter(&next), parameter(&now), parameter(&cpu::RATE)],
        )
    }
}
