//! The same method on the CPU, in one domain.

use anyhow::{Result, ensure};

use crate::problem::{Problem, cells};
use crate::state::State;

/// Fails unless `answer` is what the CPU gets, in about as many iterations. The two round differently.
pub fn check(problem: &Problem, answer: &State) -> Result<()> {
    let expected = solve(problem);
    let error = Vec::from_iter(answer.u.iter().zip(&expected.u).map(|(a, b)| a - b));
    let error = (dot(&error, &error) / dot(&expected.u, &expected.u)).sqrt();
    let (ours, theirs) = (answer.iterations, expected.iterations);
    ensure!(
        error < 1e-8 && ours.abs_diff(theirs) <= 1 + theirs / 20,
        "the answer differs from the CPU's by {error:.1e} of its norm, after {ours} iterations against {theirs}"
    );
    Ok(())
}

/// Returns a · b.
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Iterates until the problem is solved.
fn solve(problem: &Problem) -> State {
    let mut state = problem.start();
    while !problem.is_solved_by(&state) && state.iterations < problem.limit {
        let (u, r, p) = (&mut state.u, &mut state.r, &mut state.p);
        let q = apply_operator(p, problem.shape);
        let alpha = state.r_dot_r / dot(p, &q);
        for at in 0..q.len() {
            u[at] += alpha * p[at];
            r[at] -= alpha * q[at];
        }
        let r_dot_r = dot(r, r);
        let beta = r_dot_r / state.r_dot_r;
        for at in 0..q.len() {
            p[at] = r[at] + beta * p[at];
        }
        state.r_dot_r = r_dot_r;
        state.iterations += 1;
    }
    state
}

/// Returns minus the Laplacian of `p`, which is zero beyond the walls.
fn apply_operator(p: &[f64], shape: [usize; 3]) -> Vec<f64> {
    let strides = [shape[1] * shape[2], shape[2], 1];
    let in_cell = |(at, cell): (usize, [usize; 3])| {
        let mut value = 6.0 * p[at];
        for axis in 0..3 {
            if cell[axis] > 0 {
                value -= p[at - strides[axis]];
            }
            if cell[axis] + 1 < shape[axis] {
                value -= p[at + strides[axis]];
            }
        }
        value
    };
    cells(shape).enumerate().map(in_cell).collect()
}
