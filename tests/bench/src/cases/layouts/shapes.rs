//! The permutations that are timed.

use crate::rig::{Rig, mix};

/// From the benchmark of TTC, by Springer, Sankaran and Bientinesi: a shape in C order, and the axes.
#[rustfmt::skip]
const TTC: &[(&[usize], &[usize])] = &[
    (&[7264, 7264], &[1, 0]),
    (&[384, 384, 368], &[1, 0, 2]),
    (&[355, 384, 384], &[0, 2, 1]),
    (&[384, 355, 384], &[2, 1, 0]),
    (&[96, 75, 96, 80], &[2, 1, 0, 3]),
    (&[75, 96, 75, 96], &[3, 0, 2, 1]),
    (&[75, 96, 75, 96], &[2, 0, 3, 1]),
    (&[75, 75, 96, 96], &[1, 0, 3, 2]),
    (&[96, 75, 75, 96], &[3, 2, 1, 0]),
    (&[48, 28, 28, 48, 32], &[1, 3, 2, 0, 4]),
    (&[28, 48, 28, 28, 48], &[4, 0, 3, 2, 1]),
    (&[28, 28, 48, 28, 48], &[1, 3, 0, 4, 2]),
    (&[28, 28, 28, 48, 48], &[2, 0, 4, 1, 3]),
    (&[48, 28, 28, 28, 48], &[4, 3, 2, 1, 0]),
    (&[15, 15, 32, 15, 32, 16], &[4, 1, 0, 3, 2, 5]),
    (&[15, 15, 32, 15, 15, 32], &[1, 4, 0, 5, 3, 2]),
    (&[15, 15, 15, 32, 15, 32], &[2, 0, 4, 1, 5, 3]),
    (&[15, 15, 32, 15, 15, 32], &[1, 5, 4, 0, 3, 2]),
    (&[32, 15, 15, 15, 15, 32], &[5, 4, 3, 2, 1, 0]),
];

/// What images, attention and simulations do: also a name, and the bytes in an element.
#[rustfmt::skip]
const NAMED: &[(&str, usize, &[usize], &[usize])] = &[
    ("hwc_to_chw_u8", 1, &[32, 1080, 1920, 3], &[0, 3, 1, 2]),
    ("chw_to_hwc_u8", 1, &[32, 3, 1080, 1920], &[0, 2, 3, 1]),
    ("hwc_to_chw_f32", 4, &[256, 224, 224, 3], &[0, 3, 1, 2]),
    ("nhwc_to_nchw_f16", 2, &[1024, 7, 7, 2048], &[0, 3, 1, 2]),
    ("heads_f16", 2, &[8, 4096, 32, 128], &[0, 2, 1, 3]),
    ("weights_t_u8", 1, &[28672, 8192], &[1, 0]),
    ("aos_to_soa_xyz", 4, &[16_000_000, 3], &[1, 0]),
    ("complex_split", 8, &[12_000_000, 2], &[1, 0]),
    ("pixel_shuffle", 2, &[16, 16, 2, 2, 256, 384], &[0, 1, 4, 2, 5, 3]),
    ("qubits", 8, &[4, 4, 4, 4, 1024, 64], &[3, 5, 1, 0, 4, 2]),
];

/// The bytes in an element.
pub const SIZES: [usize; 5] = [1, 2, 4, 8, 16];

/// A dense array that is copied to a dense one with its axes in another order.
#[derive(Clone)]
pub struct Permutation {
    /// Where it comes from.
    pub name: &'static str,
    /// The bytes in an element.
    pub element: usize,
    /// The source's shape.
    pub shape: Vec<usize>,
    /// For each axis of the destination, that of the source.
    pub axes: Vec<usize>,
}

impl Permutation {
    /// Returns how much it moves.
    pub fn bytes(&self) -> usize {
        self.element * self.shape.iter().product::<usize>()
    }

    /// Halves the longest axis until the simulator can take it, if that is the driver.
    fn fitted(mut self, rig: &Rig) -> Self {
        while rig.small && self.bytes() > 4096 {
            self.shape
                .iter_mut()
                .max()
                .into_iter()
                .for_each(|len| *len /= 2);
        }
        self
    }
}

/// Returns the cases that have a name.
pub fn named(rig: &Rig) -> impl Iterator<Item = Permutation> {
    NAMED.iter().map(|&(name, element, shape, axes)| {
        let (shape, axes) = (shape.to_vec(), axes.to_vec());
        Permutation {
            name,
            element,
            shape,
            axes,
        }
        .fitted(rig)
    })
}

/// Returns every case. There are three random ones of each rank from 2 to 8 for each size of element.
pub fn all(rig: &Rig) -> Vec<Permutation> {
    let ttc = [4, 2].into_iter().flat_map(|element| {
        TTC.iter().map(move |(shape, axes)| Permutation {
            name: "ttc",
            element,
            shape: shape.to_vec(),
            axes: axes.to_vec(),
        })
    });
    let random = (0..rig.size(21, 1) * SIZES.len())
        .map(|index| random(index as u64, SIZES[index % 5], 2 + index / 5 % 7));
    let others = ttc
        .step_by(rig.size(1, 9))
        .chain(random)
        .map(|case| case.fitted(rig));
    named(rig).chain(others).collect()
}

/// Returns a permutation of 64 to 200 MiB. The lengths are any numbers, and so are seldom aligned.
fn random(seed: u64, element: usize, rank: usize) -> Permutation {
    let mut draws = (seed << 16..).map(mix);
    let mut fraction = || draws.next().unwrap_or(0) as f64 / u64::MAX as f64;
    loop {
        let weights = Vec::from_iter((0..rank).map(|_| 0.25 + fraction()));
        let (sum, elements) = (weights.iter().sum::<f64>(), ((96 << 20) / element) as f64);
        let len = |weight: &f64| (elements.powf(weight / sum).round() as usize).max(2);
        let mut axes = Vec::from_iter(0..rank);
        axes.sort_by_cached_key(|_| fraction().to_bits());
        let case = Permutation {
            name: "random",
            element,
            shape: weights.iter().map(len).collect(),
            axes,
        };
        if !case.axes.is_sorted() && (64 << 20..200 << 20).contains(&case.bytes()) {
            return case;
        }
    }
}
