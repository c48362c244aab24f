//! The problem, and its solution on the CPU.
//!
//! A field has the shape `[z, y, x]` in C order. Its outermost cells are a border that never changes.

use std::thread;

/// The share of a difference in temperature that flows to a neighbour in one step.
pub const RATE: f64 = 0.1;

/// The largest error that rounding explains: a GPU fuses multiplications and additions.
pub const TOLERANCE: f64 = 1e-12;

/// Returns random temperatures between 0 and 1, so that any misplaced cell shows.
pub fn initial(shape: [usize; 3]) -> Vec<f64> {
    let mut state = 1u64;
    let random = |_| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
        (state >> 11) as f64 / (1u64 << 53) as f64
    };
    (0..shape.iter().product()).map(random).collect()
}

/// Returns `field` after `steps` steps.
pub fn diffuse(field: &[f64], [nz, ny, nx]: [usize; 3], steps: usize) -> Vec<f64> {
    let plane = ny * nx;
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let planes_each = (nz - 2).div_ceil(threads);
    let (mut now, mut next) = (field.to_vec(), field.to_vec());
    for _ in 0..steps {
        thread::scope(|scope| {
            let slabs = next[plane..(nz - 1) * plane].chunks_mut(planes_each * plane);
            for (index, slab) in slabs.enumerate() {
                let now = &now[index * planes_each * plane..];
                scope.spawn(move || diffuse_slab(slab, now, ny, nx));
            }
        });
        std::mem::swap(&mut now, &mut next);
    }
    now
}

/// Computes the planes of `next`. `now` starts one plane before them.
fn diffuse_slab(next: &mut [f64], now: &[f64], ny: usize, nx: usize) {
    let plane = ny * nx;
    for (row, out) in next.chunks_mut(nx).enumerate() {
        if row % ny == 0 || row % ny == ny - 1 {
            continue;
        }
        let start = plane + row * nx;
        let [below, above, front, back, here] =
            [start - plane, start + plane, start - nx, start + nx, start]
                .map(|at| &now[at..][..nx]);
        for x in 1..nx - 1 {
            let around = below[x] + above[x] + front[x] + back[x] + here[x - 1] + here[x + 1];
            out[x] = here[x] + RATE * (around - 6.0 * here[x]);
        }
    }
}

/// Returns the largest difference between two fields, or NaN if either holds one.
pub fn max_error(a: &[f64], b: &[f64]) -> f64 {
    let errors = a.iter().zip(b).map(|(a, b)| (a - b).abs());
    errors.max_by(f64::total_cmp).unwrap_or(0.0)
}
