//! One token's step through a decoder's layers.

use anyhow::{Result, ensure};
use cuda_safe::{ContextRegion, DeviceBuffer, SharedBuffer};

use super::{Bench, RawSpan, race, threads};
use crate::cases::Outcome;
use crate::raw::{self, RawGraph, parameter};
use crate::rig::{Rig, mix};

/// The sizes of a decoder.
#[derive(Clone, Copy)]
struct Shape {
    /// The length of the state, and of a query.
    width: usize,
    /// The length of a key, and of a value.
    keys: usize,
    /// The length of the feed-forward network's inner vectors.
    hidden: usize,
    /// The number of layers.
    layers: usize,
}

/// For the simulator.
const TINY: Shape = Shape {
    width: 8,
    keys: 4,
    hidden: 16,
    layers: 2,
};

/// A decoder with its weights.
struct Decoder {
    /// What runs it.
    bench: Bench,
    /// Its sizes.
    shape: Shape,
    /// The seven matrices of each layer, as pairs of halves.
    weights: DeviceBuffer<u32>,
}

impl Shape {
    /// Returns the words of a layer's matrices, in the order of their use.
    fn matrices(self) -> [usize; 7] {
        let (width, keys, hidden) = (self.width, self.keys, self.hidden);
        [width, keys, keys, width, hidden, hidden, hidden].map(|other| width * other / 2)
    }
}

impl Decoder {
    /// Makes random weights, between 1/32 and 1/16 with either sign, so that the state neither overflows nor vanishes.
    fn new(rig: &Rig, shape: Shape) -> Result<Self> {
        let bench = Bench::new(rig)?;
        let len = shape.layers * shape.matrices().iter().sum::<usize>();
        let mut weights = bench.stream.zeroed(len)?;
        (bench.kernels).noise(
            &bench.stream,
            len,
            &mut weights,
            0,
            0x83ff_83ff,
            0x2800_2800,
        )?;
        Ok(Self {
            bench,
            shape,
            weights,
        })
    }

    /// Returns the matrices of a layer.
    fn layer(&self, index: usize) -> Result<[ContextRegion<'_, u32>; 7]> {
        let lens = self.shape.matrices();
        let mut end = index * lens.iter().sum::<usize>();
        let mut matrices = [self.weights.region(..0)?; 7];
        for (matrix, len) in matrices.iter_mut().zip(lens) {
            end += len;
            *matrix = self.weights.region(end - len..end)?;
        }
        Ok(matrices)
    }

    /// Queues the step through the library. Each function allocates its result.
    fn step(&self, state: &SharedBuffer<f32>) -> Result<()> {
        let Bench { stream, kernels } = &self.bench;
        let Shape {
            width,
            keys,
            hidden,
            layers,
        } = self.shape;
        // SAFETY: the next launch writes every element.
        let temporary = |len| unsafe { stream.uninit::<f32>(len) };
        let normalized = || -> Result<_> {
            let mut y = temporary(width)?;
            kernels.normalize(stream, threads(width), &mut y, state)?;
            Ok(y)
        };
        let project = |rows, matrix: ContextRegion<'_, u32>, x: &DeviceBuffer<f32>| -> Result<_> {
            let mut y = temporary(rows)?;
            kernels.project(stream, threads(32 * rows), &mut y, matrix, x)?;
            Ok(y)
        };
        let attention = |[to_query, to_key, to_value, to_output]: [ContextRegion<'_, u32>; 4]| {
            let x = normalized()?;
            let mut query = project(width, to_query, &x)?;
            let mut key = project(keys, to_key, &x)?;
            let value = project(keys, to_value, &x)?;
            kernels.rotate(stream, threads(width), &mut query)?;
            kernels.rotate(stream, threads(keys), &mut key)?;
            let mut attended = temporary(width)?;
            kernels.attend(stream, threads(width), &mut attended, &query, &key, &value)?;
            project(width, to_output, &attended)
        };
        let feed_forward = |[to_gate, to_up, to_output]: [ContextRegion<'_, u32>; 3]| {
            let x = normalized()?;
            let gate = project(hidden, to_gate, &x)?;
            let up = project(hidden, to_up, &x)?;
            let mut active = temporary(hidden)?;
            kernels.activate(stream, threads(hidden), &mut active, &gate, &up)?;
            project(width, to_output, &active)
        };
        let add = |change: DeviceBuffer<f32>| {
            kernels.add_residual(stream, threads(width), state.region_mut(..)?, &change)
        };
        for layer in 0..layers {
            let [query, key, value, output, gate, up, down] = self.layer(layer)?;
            add(attention([query, key, value, output])?)?;
            add(feed_forward([gate, up, down])?)?;
        }
        Ok(())
    }

    /// Queues the same launches through the driver, with temporaries that are planned by hand.
    ///
    /// # Safety
    /// The spans must have the lengths that `measure` gives them, and only this stream may use them.
    unsafe fn step_raw(&self, state: RawSpan, planned: [RawSpan; 9]) -> Result<()> {
        let [x, query, key, value, attended, change, gate, up, active] = planned;
        for layer in 0..self.shape.layers {
            let matrices = self.layer(layer)?.map(|it| [it.as_raw(), it.len() as u64]);
            let launches: [(&str, &[RawSpan]); 15] = [
                ("normalize", &[x, state]),
                ("project", &[query, matrices[0], x]),
                ("project", &[key, matrices[1], x]),
                ("project", &[value, matrices[2], x]),
                ("rotate", &[query]),
                ("rotate", &[key]),
                ("attend", &[attended, query, key, value]),
                ("project", &[change, matrices[3], attended]),
                ("add_residual", &[state, change]),
                ("normalize", &[x, state]),
                ("project", &[gate, matrices[4], x]),
                ("project", &[up, matrices[5], x]),
                ("activate", &[active, gate, up]),
                ("project", &[change, matrices[6], active]),
                ("add_residual", &[state, change]),
            ];
            for (name, spans) in launches {
                let lanes = if name == "project" { 32 } else { 1 };
                let config = threads(lanes * spans[0][1] as usize);
                let kernel = self.bench.function(name)?;
                let spans = Vec::from_iter(spans.iter().map(parameter));
                // SAFETY: these are the kernel's spans, which the caller vouches for.
                unsafe { raw::launch(&self.bench.stream, &kernel, config, spans) }?;
            }
        }
        Ok(())
    }
}

/// Times the step of a model of 135 million parameters.
pub fn small(rig: &Rig, _: &str) -> Result<Outcome> {
    let shape = Shape {
        width: 576,
        keys: 192,
        hidden: 1536,
        layers: 30,
    };
    measure(rig, rig.size(shape, TINY))
}

/// Times that of one with a billion.
pub fn large(rig: &Rig, _: &str) -> Result<Outcome> {
    let shape = Shape {
        width: 2048,
        keys: 512,
        hidden: 8192,
        layers: 16,
    };
    measure(rig, rig.size(shape, TINY))
}

/// Captures the step both ways, and times it.
fn measure(rig: &Rig, shape: Shape) -> Result<Outcome> {
    let decoder = Decoder::new(rig, shape)?;
    let (stream, width) = (&decoder.bench.stream, shape.width);
    let token = Vec::from_iter((0..width).map(|at| mix(at as u64) as i16 as f32));
    let state = stream.upload(&token)?.into_shared();
    let (ours, ()) = stream.capture(|_| decoder.step(&state))?;

    let (keys, hidden) = (shape.keys, shape.hidden);
    let lens = [
        width, width, keys, keys, width, width, hidden, hidden, hidden,
    ];
    let planned = lens.iter().map(|&len| stream.zeroed::<f32>(len));
    let planned = planned.collect::<Result<Vec<_>, _>>()?;
    let spans = std::array::from_fn(|at| [planned[at].as_raw(), lens[at] as u64]);
    // SAFETY: only this stream uses the buffers, and the graph is dropped before them.
    let theirs = unsafe {
        RawGraph::capture(stream, || {
            decoder.step_raw([state.as_raw(), width as u64], spans)
        })
    }?;

    let times = race(
        || decoder.bench.run(&ours),
        || theirs.run(stream),
        rig.rounds(1.0, 51),
        || Ok(stream.copy(state.region_mut(..)?, &token)?),
        || {
            let found = stream.download(&state)?;
            // Two results that had overflowed or vanished would be the same whatever went wrong.
            ensure!(
                found.iter().all(|x| x.is_finite()) && found.iter().any(|x| x.is_normal()),
                "the state is out of range"
            );
            Ok(Vec::from_iter(found.into_iter().map(f32::to_bits)))
        },
    )?;
    Ok(times.into())
}
