//! Conjugate gradients on the GPU. The names are those of the textbook, and `cg.cu` has the formulas.

use std::ops::Range;

use anyhow::ensure;
use cuda_safe::{Context, DeviceBuffer, Result, Stream, View, ViewMut};

use crate::cg::Kernels;
use crate::field::Field;
use crate::problem::Problem;
use crate::state::State;

/// Iterates from `start` until the problem is solved. It calls `checkpoint` at each interval, and with the answer.
pub fn solve(
    context: &Context,
    problem: &Problem,
    start: &State,
    mut checkpoint: impl FnMut(&State) -> anyhow::Result<()>,
) -> anyhow::Result<State> {
    let stream = &context.new_stream()?;
    let mut solver = Solver::new(stream, problem, start)?;
    let (interval, ()) = stream.capture(|_| {
        let repeat = stream.repeat_while(&solver.goes_on, problem.interval);
        repeat.body(|| solver.iterate())
    })?;

    stream.replay(&interval)?;
    loop {
        let state = solver.download()?;
        if problem.is_solved_by(&state) {
            return checkpoint(&state).map(|()| state);
        }
        ensure!(
            state.r_dot_r.is_finite() && state.iterations < problem.limit,
            "there is no convergence: the residual is {:.1e} after {} iterations",
            state.r_dot_r.sqrt(),
            state.iterations
        );
        // A replay returns at once, so the checkpoint is written while the GPU computes the next.
        stream.replay(&interval)?;
        checkpoint(&state)?;
    }
}

/// The lower or the upper half of the box.
struct Subdomain {
    /// Its planes of the whole box.
    planes: Range<usize>,
    u: Field,
    r: Field,
    p: Field,
    /// A p
    q: Field,
}

impl Subdomain {
    /// Uploads some planes of `state`.
    fn new(
        stream: &Stream,
        state: &State,
        shape: [usize; 3],
        planes: Range<usize>,
    ) -> Result<Self> {
        let upload = |cells| {
            let whole = View::from_slice(cells, shape)?;
            Field::upload(stream, whole.slice((planes.clone(), .., ..))?)
        };
        Ok(Self {
            u: upload(&state.u)?,
            r: upload(&state.r)?,
            p: upload(&state.p)?,
            q: Field::zeroed(stream, [planes.len(), shape[1], shape[2]])?,
            planes,
        })
    }
}

/// A [`State`] on the device.
struct Solver<'a> {
    stream: &'a Stream,
    problem: &'a Problem,
    kernels: Kernels,
    halves: [Subdomain; 2],
    r_dot_r: DeviceBuffer<f64>,
    iterations: DeviceBuffer<u32>,
    /// The loop's flag: 1 until it has converged.
    goes_on: DeviceBuffer<u32>,
}

impl<'a> Solver<'a> {
    /// Loads the kernels, and uploads `state`.
    fn new(stream: &'a Stream, problem: &'a Problem, state: &State) -> Result<Self> {
        #[allow(unsafe_code)]
        // SAFETY: the kernels index only their spans and views, and an array for their declared block.
        let kernels = unsafe { Kernels::load(stream.context()) }?;
        let half = |planes| Subdomain::new(stream, state, problem.shape, planes);
        let nz = problem.shape[0];
        Ok(Self {
            stream,
            problem,
            kernels,
            halves: [half(0..nz / 2)?, half(nz / 2..nz)?],
            r_dot_r: stream.upload(&[state.r_dot_r])?,
            iterations: stream.upload(&[state.iterations])?,
            goes_on: stream.upload(&[u32::from(!problem.is_solved_by(state))])?,
        })
    }

    /// Queues one iteration.
    fn iterate(&mut self) -> Result<()> {
        let (stream, kernels, [nz, ny, _]) = (self.stream, &self.kernels, self.problem.shape);
        let warp_for_each_row = |planes: &Range<usize>| [planes.len(), ny, 32];
        // A kernel that has declared its block rounds this up to that.
        let one_block = 1;
        let mut row_sums = stream.zeroed::<f64>(nz * ny)?;
        let (mut alpha, mut beta) = (stream.zeroed::<f64>(1)?, stream.zeroed::<f64>(1)?);

        let [lower, upper] = &mut self.halves;
        lower.p.exchange_halos(stream, &mut upper.p)?;
        for Subdomain { planes, p, q, .. } in &mut self.halves {
            let (grid, sums) = (warp_for_each_row(planes), rows(&mut row_sums, planes, ny)?);
            kernels.apply_operator(stream, grid, q.interior_mut()?, sums, p.with_ghosts()?)?;
        }
        kernels.choose_step(stream, one_block, &mut alpha, &self.r_dot_r, &row_sums)?;

        for Subdomain { planes, u, r, p, q } in &mut self.halves {
            let (grid, sums) = (warp_for_each_row(planes), rows(&mut row_sums, planes, ny)?);
            let (u, r) = (u.interior_mut()?, r.interior_mut()?);
            let (p, q) = (p.interior()?, q.interior()?);
            kernels.take_step(stream, grid, u, r, sums, p, q, &alpha)?;
        }
        kernels.judge_step(
            stream,
            one_block,
            &mut beta,
            &mut self.r_dot_r,
            &mut self.iterations,
            &mut self.goes_on,
            &row_sums,
            self.problem.threshold,
        )?;

        for Subdomain { planes, r, p, .. } in &mut self.halves {
            let grid = warp_for_each_row(planes);
            kernels.turn(stream, grid, p.interior_mut()?, r.interior()?, &beta)?;
        }
        Ok(())
    }

    /// Waits for the iterations so far, and returns their state, with the two halves joined.
    fn download(&self) -> Result<State> {
        let (stream, shape) = (self.stream, self.problem.shape);
        let join = |field: fn(&Subdomain) -> &Field| -> Result<_> {
            let mut cells = vec![0.0; shape.iter().product()];
            for half in &self.halves {
                let whole = ViewMut::from_slice(&mut cells, shape)?;
                let part = whole.slice((half.planes.clone(), .., ..))?;
                stream.copy(part, field(half).interior()?)?;
            }
            Ok(cells)
        };
        Ok(State {
            u: join(|half| &half.u)?,
            r: join(|half| &half.r)?,
            p: join(|half| &half.p)?,
            r_dot_r: stream.download(&self.r_dot_r)?[0],
            iterations: stream.download(&self.iterations)?[0],
        })
    }
}

/// Returns a subdomain's part of the sums. The two parts share no element, so their kernels need not wait for each other.
fn rows<'a>(
    sums: &'a mut DeviceBuffer<f64>,
    planes: &Range<usize>,
    ny: usize,
) -> Result<ViewMut<'a, f64, 2>> {
    (sums.region_mut(planes.start * ny..planes.end * ny)?).view_mut([planes.len(), ny])
}
