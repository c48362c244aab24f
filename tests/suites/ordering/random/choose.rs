//! Drawing operations that are valid where they will be queued.

use super::op::{Memories, Op, Passing};
use super::part::{Part, SIDE, random_shape};
use cuda_safe::{CopyOptions, SourceOrder};
use cuda_safe_tests::{Rng, driver_is_at_least};
use std::collections::BTreeMap;
use std::time::Duration;

/// What a stream refuses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Limits {
    None,
    /// Copies with options.
    Legacy,
    /// Those, and fills of arrays.
    Capture,
    /// All use of arrays.
    Body,
}

pub struct Chooser<'a> {
    pub rng: &'a mut Rng,
    /// For each memory that can be chosen.
    pub is_array: BTreeMap<usize, bool>,
}

impl<'a> Chooser<'a> {
    pub fn new(rng: &'a mut Rng, memories: &Memories) -> Self {
        let is_array = memories
            .iter()
            .map(|(&id, it)| (id, it.is_array()))
            .collect();
        Self { rng, is_array }
    }

    pub fn op(&mut self, limits: Limits) -> Op {
        let shape = random_shape(self.rng);
        match self.rng.u8(..25) {
            0..=4 => {
                let (dst, src) = self.pair(shape, limits != Limits::Body);
                Op::Copy(dst, src, self.options().filter(|_| limits == Limits::None))
            }
            5 | 6 => {
                let memory = self.memory(matches!(limits, Limits::None | Limits::Legacy), None);
                // Zero is filled by bytes, and most other values by words.
                Op::Fill(
                    self.part(memory, shape),
                    self.rng.u32(..) * self.rng.u32(..8).min(1),
                )
            }
            7..=10 => {
                let (dst, src) = self.pair(shape, false);
                // An odd factor loses no bit, so a wrong value stays wrong.
                Op::Affine(
                    dst,
                    src,
                    [self.rng.u32(..) | 1, self.rng.u32(..)],
                    self.delay(),
                    [
                        Passing::Views,
                        Passing::Structs,
                        Passing::Indirect,
                        Passing::Partial,
                    ][self.rng.usize(..4)],
                )
            }
            11 => self.batch(),
            12 | 13 => {
                let (row, dst) = ([1, 1, shape[2]], self.memory(false, None));
                let src = self.memory(false, Some(dst));
                [Op::Lend, Op::Loan][self.rng.usize(..2)](
                    Part::random(self.rng, dst, row, true),
                    Part::random(self.rng, src, row, true),
                )
            }
            14 | 15 => {
                let (dst, src) = self.pair(shape, false);
                Op::Via(dst, src)
            }
            16 => {
                let memory = self.memory(false, None);
                Op::FromZeros(
                    self.part(memory, shape),
                    [self.rng.u32(..) | 1, self.rng.u32(..)],
                    self.delay(),
                )
            }
            17 | 18 => Op::Spin(self.delay()),
            _ => {
                let (dst, src) = self.pair(shape, false);
                self.mix(dst, src)
            }
        }
    }

    /// An `Affine` by the generated kernel.
    pub fn mix(&mut self, dst: Part, src: Part) -> Op {
        let passing = [Passing::Generated, Passing::Dependent][self.rng.usize(..2)];
        let factors = [self.rng.u32(..) | 1, self.rng.u32(..)];
        Op::Affine(dst, src, factors, self.delay(), passing)
    }

    /// Up to several times what the host takes to queue an operation.
    fn delay(&mut self) -> Duration {
        Duration::from_micros([0, 30, 100, 500][self.rng.usize(..4)])
    }

    pub fn memory(&mut self, arrays: bool, not: Option<usize>) -> usize {
        let fit = self
            .is_array
            .iter()
            .filter(|&(&id, &is_array)| Some(id) != not && (arrays || !is_array));
        let ids: Vec<_> = fit.map(|(&id, _)| id).collect();
        ids[self.rng.usize(..ids.len())]
    }

    pub fn part(&mut self, memory: usize, shape: [usize; 3]) -> Part {
        Part::random(self.rng, memory, shape, self.is_array[&memory])
    }

    pub fn pair(&mut self, shape: [usize; 3], arrays: bool) -> (Part, Part) {
        let dst = self.memory(arrays, None);
        let src = self.memory(arrays, Some(dst));
        (self.part(dst, shape), self.part(src, shape))
    }

    fn options(&mut self) -> Option<CopyOptions> {
        let options = [CopyOptions::new(), CopyOptions::driver_only()][self.rng.usize(..2)];
        match self.rng.u8(..12) {
            0 => Some(CopyOptions::driver_only()),
            1 => Some(options.overlap_with_compute()),
            2 | 3 => Some(options.source_order(SourceOrder::Any)),
            4 if driver_is_at_least(12, 8) => Some(options.source_order(SourceOrder::DuringCall)),
            _ => None,
        }
    }

    /// Rows or patches from anywhere, each into its own plane.
    fn batch(&mut self) -> Op {
        let (target, rows_only) = (self.memory(false, None), self.rng.bool());
        let pairs = (self.rng.usize(..SIDE)..SIDE).map(|plane| {
            let height = if rows_only {
                1
            } else {
                self.rng.usize(1..=SIDE)
            };
            let shape = [1, height, self.rng.usize(1..=SIDE)];
            let mut dst = Part::random(self.rng, target, shape, true);
            dst.start[0] = plane;
            let source = self.memory(false, Some(target));
            (dst, Part::random(self.rng, source, shape, rows_only))
        });
        Op::Batch(pairs.collect())
    }
}
