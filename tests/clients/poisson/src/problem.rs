//! What is solved: -∇²u = f on a grid of unit spacing, with u = 0 on the walls.

use crate::cpu::dot;
use crate::state::State;

/// The residual at which the solver stops, relative to that of u = 0.
const TOLERANCE: f64 = 1e-10;

/// Two clouds of charge: the centre of each, as fractions of the box, and its strength. No symmetry can hide a wrong halo.
const CHARGES: [([f64; 3], f64); 2] = [([0.3, 0.4, 0.25], 1.0), ([0.6, 0.7, 0.55], -0.6)];

/// Their radius, as a fraction of the box.
const RADIUS: f64 = 0.15;

/// The equation, and when to stop.
pub struct Problem {
    /// The cells along z, y and x.
    pub shape: [usize; 3],
    /// f, in C order.
    source: Vec<f64>,
    /// The r · r at or below which it has converged.
    pub threshold: f64,
    /// The iterations from one checkpoint to the next.
    pub interval: u32,
    /// The iterations after which it gives up.
    pub limit: u32,
}

impl Problem {
    /// Returns it at a size for a GPU, or for the simulator.
    pub fn new(small: bool) -> Self {
        let (shape, interval) = if small {
            ([5, 4, 6], 8)
        } else {
            ([45, 52, 70], 50)
        };
        let source = Vec::from_iter(cells(shape).map(|cell| charge_density(cell, shape)));
        Self {
            shape,
            threshold: TOLERANCE.powi(2) * dot(&source, &source),
            source,
            interval,
            limit: 20 * interval,
        }
    }

    /// Returns the state for the first guess, u = 0.
    pub fn start(&self) -> State {
        State {
            u: vec![0.0; self.source.len()],
            r: self.source.clone(),
            p: self.source.clone(),
            r_dot_r: dot(&self.source, &self.source),
            iterations: 0,
        }
    }

    /// Returns whether `state` is the answer.
    pub fn is_solved_by(&self, state: &State) -> bool {
        state.r_dot_r <= self.threshold
    }
}

/// Returns the z, y and x of each cell, in C order.
pub fn cells([nz, ny, nx]: [usize; 3]) -> impl Iterator<Item = [usize; 3]> {
    (0..nz * ny * nx).map(move |at| [at / (ny * nx), at / nx % ny, at % nx])
}

/// Returns f in a cell.
fn charge_density(cell: [usize; 3], shape: [usize; 3]) -> f64 {
    let cloud = |(centre, strength): ([f64; 3], f64)| {
        let offset =
            |axis: usize| (cell[axis] + 1) as f64 / (shape[axis] + 1) as f64 - centre[axis];
        let offsets = [0, 1, 2].map(offset);
        strength * (-dot(&offsets, &offsets) / RADIUS.powi(2)).exp()
    };
    CHARGES.map(cloud).iter().sum()
}
