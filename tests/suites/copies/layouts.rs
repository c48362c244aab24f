//! Seeded random permutations, large enough for whole tiles, against a plain CPU copy.
//!
//! The log shows which kernels and paths ran, so a real driver proves that it reached them all.

use super::support::{assert_same, noise};
use crate::common::{Gpu, Log};
use anyhow::ensure;
use cuda_safe::{CopyBatch, CopyOptions, DynLayout, Result, Source, Stream};
use cuda_safe_tests::{Rng, TestResult, count, rng, tests};
use ndarray::{ArrayViewD, ArrayViewMutD, Axis, IxDyn, ShapeBuilder};

tests![
    permutations_on_the_device_match_the_cpu.isolated(),
    host_views_match_the_cpu.isolated(),
    batches_of_boxes_match_the_cpu.isolated(),
    twenty_axes_take_one_launch.isolated(),
    one_layout_is_right_at_every_alignment,
];

const GUARD: usize = 64;

/// A view of bytes, whose last axis runs over those of an element.
#[derive(Clone, Debug)]
struct Side {
    start: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
    /// Only for ordinary host memory.
    flips: Vec<usize>,
}

/// Returns a shape of about `bytes`, and then the size of an element.
fn shape(rng: &mut Rng, bytes: usize, most_axes: usize) -> Vec<usize> {
    let element = [1, 1, 2, 2, 3, 4, 8, 12, 16][rng.usize(..9)];
    let (rank, is_round) = (rng.usize(2..=most_axes), rng.u8(..3) == 0);
    let (mut shape, weights) = (
        vec![1; rank],
        Vec::from_iter((0..2 * rank).map(|at| rng.usize(..=at % rank))),
    );
    while shape.iter().product::<usize>() * element < bytes {
        let len = &mut shape[if rng.bool() {
            rng.usize(..rank)
        } else {
            weights[rng.usize(..2 * rank)]
        }];
        *len += if is_round {
            *len
        } else {
            rng.usize(1..=len.div_ceil(2))
        };
    }
    rng.shuffle(&mut shape);
    [shape, vec![element]].concat()
}

impl Side {
    /// Nests the axes in a random order. Now and then there are gaps, or the source repeats.
    fn new(rng: &mut Rng, shape: &[usize], is_source: bool) -> Self {
        let (element, rank) = (shape[shape.len() - 1], shape.len() - 1);
        let (mut order, mut strides) = (Vec::from_iter(0..rank), vec![1; rank + 1]);
        rng.shuffle(&mut order);
        let (mut next, has_gaps) = (element, rng.u8(..4) == 0);
        for axis in order {
            strides[axis] = next + element * usize::from(has_gaps && rng.bool());
            next = strides[axis] * shape[axis];
        }
        if is_source && rng.u8(..12) == 0 {
            strides[rng.usize(..rank)] = 0;
        }
        Self {
            start: GUARD + element * rng.usize(..16) * usize::from(rng.bool()),
            shape: shape.to_vec(),
            strides,
            flips: Vec::new(),
        }
    }

    fn flipped(mut self, rng: &mut Rng) -> Self {
        self.flips = (0..self.shape.len() - 1)
            .filter(|_| rng.u8(..4) == 0)
            .collect();
        self
    }

    /// Returns the size of memory that holds it between guards.
    fn room(&self) -> usize {
        let steps = self.shape.iter().zip(&self.strides);
        steps.fold(self.start + 1 + GUARD, |end, (len, stride)| {
            end + (len - 1) * stride
        })
    }

    fn layout(&self) -> Result<DynLayout> {
        DynLayout::strided(&self.shape, &self.strides)
    }

    fn of<'a>(&self, memory: &'a [u8]) -> TestResult<ArrayViewD<'a, u8>> {
        let shape = IxDyn(&self.shape).strides(IxDyn(&self.strides));
        let mut view = ArrayViewD::from_shape(shape, &memory[self.start..])?;
        self.flips
            .iter()
            .for_each(|&axis| view.invert_axis(Axis(axis)));
        Ok(view)
    }

    fn of_mut<'a>(&self, memory: &'a mut [u8]) -> TestResult<ArrayViewMutD<'a, u8>> {
        let shape = IxDyn(&self.shape).strides(IxDyn(&self.strides));
        let mut view = ArrayViewMutD::from_shape(shape, &mut memory[self.start..])?;
        self.flips
            .iter()
            .for_each(|&axis| view.invert_axis(Axis(axis)));
        Ok(view)
    }

    /// Returns where each element starts, in C order.
    fn offsets(&self) -> Vec<usize> {
        (0..self.shape.len() - 1).fold(vec![self.start], |outer, axis| {
            let (len, stride, is_flipped) = (
                self.shape[axis],
                self.strides[axis],
                self.flips.contains(&axis),
            );
            let along = move |start| {
                (0..len).map(move |at| start + stride * if is_flipped { len - 1 - at } else { at })
            };
            outer.into_iter().flat_map(along).collect()
        })
    }
}

fn copy_on_the_cpu(to: (&Side, &mut [u8]), from: (&Side, &[u8])) {
    let element = to.0.shape[to.0.shape.len() - 1];
    for (dst, src) in to.0.offsets().into_iter().zip(from.0.offsets()) {
        to.1[dst..dst + element].copy_from_slice(&from.1[src..src + element]);
    }
}

fn read(stream: &Stream, memory: impl Source<u8>) -> Result<Vec<u8>> {
    let mut bytes = vec![0; memory.element_count()];
    stream.copy_with(&mut bytes, memory, CopyOptions::driver_only())?;
    Ok(bytes)
}

/// Runs cases until there have been `wanted`, and the log has had each of the `lines`.
fn until_reached(
    wanted: usize,
    lines: &[&str],
    mut case: impl FnMut(&Gpu, &mut Rng) -> TestResult,
) -> TestResult {
    let (log, gpu, mut rng, mut missing) = (
        Log::start(log::LevelFilter::Trace),
        Gpu::primary()?,
        rng(),
        lines.to_vec(),
    );
    for done in 1..wanted + 500 {
        case(&gpu, &mut rng)?;
        let seen = log.take_messages("");
        ensure!(
            !seen.iter().any(|line| line.contains("did not load")),
            "{seen:?}"
        );
        missing.retain(|part| !seen.iter().any(|line| line.contains(part)));
        if done >= wanted && missing.is_empty() {
            break;
        }
    }
    ensure!(missing.is_empty(), "no case reached {missing:?}");
    Ok(())
}

fn permutations_on_the_device_match_the_cpu() -> TestResult {
    let kernels = [
        "tile_1\"",
        "tile_2",
        "tile_4",
        "tile_8",
        "tile_16",
        "tile_gaps_1",
        "tile_gaps_2",
    ];
    until_reached(count(60, 1_500), &kernels, |Gpu { stream, .. }, rng| {
        // The size decides that of the tiles, and the simulated GPU is small.
        let bytes = match cuda_safe_tests::is_simulated() {
            true => 1 << rng.u32(10..17),
            false if rng.u8(..30) == 0 => 8 << 20,
            false => 1 << rng.u32(10..19),
        };
        let shape = shape(rng, bytes, 10);
        let (to, from) = (Side::new(rng, &shape, false), Side::new(rng, &shape, true));
        let (mut expected, source) = (vec![0xa5; to.room()], noise::<u8>(from.room()));
        let (mut dst, src) = (stream.upload(&expected)?, stream.upload(&source)?);
        stream.copy(
            dst.region_mut(to.start..)?.dyn_view_mut(to.layout()?)?,
            src.region(from.start..)?.dyn_view(from.layout()?)?,
        )?;
        copy_on_the_cpu((&to, &mut expected), (&from, &source));
        assert_same(&read(stream, &dst)?, &expected, (to, from));
        Ok(())
    })
}

fn host_views_match_the_cpu() -> TestResult {
    let paths = [
        "packing",
        "staging",
        "for ordinary host memory",
        "for device memory",
        "tile_",
    ];
    until_reached(count(50, 800), &paths, |gpu, rng| {
        let bytes = match rng.u8(..40) {
            0 if !cuda_safe_tests::is_simulated() => 9 << 20,
            0..10 => 66 << 10,
            _ => 1 << rng.u32(3..13),
        };
        let (stream, is_upload, most_axes) = (&gpu.stream, rng.bool(), rng.usize(2..6));
        let shape = shape(rng, bytes, most_axes);
        let host = Side::new(rng, &shape, is_upload).flipped(rng);
        let mut device = Side::new(rng, &shape, !is_upload);
        if rng.u8(..3) == 0 && !host.strides.contains(&0) {
            // In the host's order, with or without gaps.
            device.strides = host.strides.clone();
        }
        let mut memory = [
            noise::<u8>(host.room()),
            noise::<u8>(device.room() + 7).split_off(7),
        ];
        let (mut found, mut buffer) = (memory[0].clone(), stream.upload(&memory[1])?);
        if rng.bool() {
            stream.synchronize()?;
        } else {
            gpu.spin(stream, std::time::Duration::from_micros(200))?;
        }
        let [on_host, on_device] = &mut memory;
        if is_upload {
            let view = buffer
                .region_mut(device.start..)?
                .dyn_view_mut(device.layout()?)?;
            stream.copy(view, host.of(&found)?)?;
            // The call is done with the source.
            found.fill(0);
            copy_on_the_cpu((&device, on_device), (&host, on_host));
            assert_same(&read(stream, &buffer)?, on_device, ("upload", device, host));
        } else {
            let view = buffer.region(device.start..)?.dyn_view(device.layout()?)?;
            stream.copy(host.of_mut(&mut found)?, view)?;
            copy_on_the_cpu((&host, on_host), (&device, on_device));
            assert_same(&found, on_host, ("download", host, device));
        }
        Ok(())
    })
}

fn batches_of_boxes_match_the_cpu() -> TestResult {
    until_reached(
        count(10, 300),
        &["batch_boxes"],
        |Gpu { stream, .. }, rng| {
            let (mut pairs, mut rooms) = (Vec::new(), [0usize; 2]);
            for _ in 0..rng.usize(3..12) {
                let bytes = 1 << rng.u32(2..15);
                let shape = shape(rng, bytes, 3);
                let mut pair = [false, true].map(|is_source| Side::new(rng, &shape, is_source));
                for (side, room) in pair.iter_mut().zip(&mut rooms) {
                    side.start += room.next_multiple_of(16);
                    *room = side.room();
                }
                pairs.push(pair);
            }
            let (mut expected, source) = (vec![0xa5; rooms[0]], noise::<u8>(rooms[1]));
            let (dst, src) = (
                stream.upload(&expected)?.into_shared(),
                stream.upload(&source)?,
            );
            let mut batch = CopyBatch::new();
            for [to, from] in &pairs {
                batch.push(
                    dst.region_mut(to.start..)?.dyn_view_mut(to.layout()?)?,
                    src.region(from.start..)?.dyn_view(from.layout()?)?,
                )?;
                copy_on_the_cpu((to, &mut expected), (from, &source));
            }
            stream.copy_batch(&batch)?;
            assert_same(&read(stream, &dst)?, &expected, &pairs);
            Ok(())
        },
    )
}

fn twenty_axes_take_one_launch() -> TestResult {
    let (log, stream) = (Log::start(log::LevelFilter::Trace), Gpu::primary()?.stream);
    let data = noise::<u8>(1 << 20);
    let (src, axes) = (stream.upload(&data)?, Vec::from_iter((0..20).rev()));
    let turned = stream.upload(src.region(..)?.dyn_view(&[2; 20][..])?.permute(&axes)?)?;
    assert_eq!(log.take_messages("with the kernel").len(), 1);
    let expected = Vec::from_iter((0..1u32 << 20).map(|at| data[at.reverse_bits() as usize >> 12]));
    assert_same(&read(&stream, &turned)?, &expected, "reversed axes");
    Ok(())
}

/// Plans are kept, and one holds only for addresses that are aligned as its own were.
fn one_layout_is_right_at_every_alignment() -> TestResult {
    const SHAPE: [usize; 2] = [64, 96];
    let (stream, len) = (Gpu::primary()?.stream, SHAPE[0] * SHAPE[1]);
    let source = noise::<u8>(len + GUARD);
    let src = stream.upload(&source)?;
    for (to, from) in [(0, 0), (32, 32), (0, 1), (3, 0), (8, 4), (16, 21)] {
        let mut expected = vec![0xa5; len + GUARD];
        let mut dst = stream.upload(&expected)?;
        let turned = src.region(from..)?.view(SHAPE)?.permute([1, 0])?;
        stream.copy(dst.region_mut(to..to + len)?, turned)?;
        for at in 0..len {
            expected[to + at] = source[from + at % SHAPE[0] * SHAPE[1] + at / SHAPE[0]];
        }
        assert_same(&read(&stream, &dst)?, &expected, (to, from));
    }
    Ok(())
}
