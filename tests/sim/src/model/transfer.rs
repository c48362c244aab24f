//! Copies and fills of a box of bytes.

use std::ops::Range;

use super::State;
use super::failure::{INVALID_VALUE, Outcome};
use super::queue::Work;
use super::storage::Storage;
use crate::race::{Access, Clock, Stamp};

/// The most that a copy moves in one step.
const PIECE: u64 = 1 << 16;

/// Bytes in a row, rows, and slices.
pub(crate) type Extent = [u64; 3];

/// Where a box starts, and the distances between its rows and slices.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub address: u64,
    pub pitch: u64,
    pub slice: u64,
}

impl Layout {
    pub fn dense(address: u64, [width, height, _]: Extent) -> Self {
        Layout {
            address,
            pitch: width,
            slice: width.saturating_mul(height),
        }
    }

    /// The distance of a byte from the start.
    pub fn offset(&self, [x, y, z]: Extent) -> Outcome<u64> {
        let sum = || {
            x.checked_add(y.checked_mul(self.pitch)?)?
                .checked_add(z.checked_mul(self.slice)?)
        };
        Ok(sum().ok_or(INVALID_VALUE)?)
    }

    /// The bytes from the first to the last of a box that is not empty.
    pub fn span(&self, [width, height, depth]: Extent) -> Outcome<u64> {
        self.offset([width, height - 1, depth - 1])
    }

    /// The start of each row, for a box at `start`.
    fn rows(self, start: u64, [_, height, depth]: Extent) -> impl Iterator<Item = u64> {
        (0..height * depth)
            .map(move |row| start + row % height * self.pitch + row / height * self.slice)
    }

    /// The bytes of a box at `start`, with neighbouring rows joined.
    fn ranges(self, start: u64, extent: Extent) -> impl Iterator<Item = Range<u64>> {
        let [mut width, mut height, mut depth] = extent;
        if height == 1 || self.pitch == width {
            (width, height) = (width * height, 1);
            if self.slice == width {
                (width, depth) = (width * depth, 1);
            }
        }
        let rows = self.rows(start, [width, height, depth]);
        rows.map(move |row| row..row + width)
    }
}

/// One side of a transfer.
#[derive(Clone, Copy)]
pub(crate) struct Side {
    pub layout: Layout,
    /// False for ordinary host memory, of which the driver knows nothing.
    pub tracked: bool,
    pub is_array: bool,
}

pub(crate) enum Source {
    Memory(Side),
    /// Memory that may be read from this clock on, ahead of the stream, until the copy ends.
    Ahead(Side, Clock),
    /// What the call itself read.
    Bytes(Vec<u8>),
    Pattern(u32),
}

pub(crate) struct Transfer {
    pub to: Side,
    pub from: Source,
    pub extent: Extent,
}

impl Transfer {
    pub fn bytes(&self) -> u64 {
        self.extent.iter().product()
    }

    pub fn held_bytes(&self) -> usize {
        match &self.from {
            Source::Bytes(bytes) => bytes.len(),
            _ => 0,
        }
    }
}

impl State {
    /// Checks that a side still exists for work queued at `ticket`, and records the access.
    fn touch(
        &mut self,
        side: Side,
        extent: Extent,
        ticket: u64,
        write: bool,
        access: Access<'_>,
    ) -> Outcome {
        if side.tracked {
            let layout = side.layout;
            let block = self.memory.get_mut(layout.address)?;
            let start =
                block.offset(block.running, ticket, layout.address, layout.span(extent)?)?;
            let ranges = &mut layout.ranges(start, extent);
            block.record(ranges, write, access, self.queue.epoch, &mut self.faults);
        }
        Ok(())
    }

    /// Calls `action` with the storage behind an address of `side`, and the offset in it.
    fn with_storage(
        &mut self,
        side: Side,
        address: u64,
        action: impl FnOnce(&mut Storage, u64),
    ) -> Outcome {
        if side.tracked {
            let block = self.memory.get_mut(address)?;
            action(&mut block.storage, address - block.base);
        } else {
            action(&mut Storage::Host(0), address);
        }
        Ok(())
    }

    /// Reads a source on the calling thread.
    pub fn read_now(&mut self, name: &'static str, side: Side, extent: Extent) -> Outcome<Source> {
        let (stamp, after) = &self.host_step(name);
        self.touch(side, extent, u64::MAX, false, Access::new(*stamp, after))?;
        let mut bytes = vec![0; extent.iter().product::<u64>() as usize];
        let rows = side.layout.rows(side.layout.address, extent);
        for (row, into) in rows.zip(bytes.chunks_mut(extent[0] as usize)) {
            self.with_storage(side, row, |storage, at| storage.read(at, into))?;
        }
        Ok(Source::Bytes(bytes))
    }

    pub fn run_transfers(&mut self, all: &[Transfer], work: &Work, access: Access<'_>) -> Outcome {
        // Each side is a member of its own, so any overlap with a destination is a race.
        let member = |member, after| Access {
            stamp: Stamp {
                member,
                ..access.stamp
            },
            after,
            ..access
        };
        for (index, transfer) in all.iter().enumerate() {
            let (side, after) = match &transfer.from {
                Source::Memory(side) => (side, access.after),
                Source::Ahead(side, after) => (side, after),
                _ => continue,
            };
            self.touch(
                *side,
                transfer.extent,
                work.ticket,
                false,
                member(2 * index, after),
            )?;
        }
        for (index, transfer) in all.iter().enumerate().rev() {
            let access = member(2 * index + 1, access.after);
            self.touch(transfer.to, transfer.extent, work.ticket, true, access)?;
            let block = self.memory.find(transfer.to.layout.address);
            if !block.is_some_and(|block| self.loses_write(work.site, block)) {
                self.move_bytes(transfer)?;
            }
        }
        Ok(())
    }

    fn move_bytes(
        &mut self,
        &Transfer {
            to,
            ref from,
            extent,
        }: &Transfer,
    ) -> Outcome {
        let width = extent[0];
        let mut rows = to.layout.rows(to.layout.address, extent);
        match from {
            Source::Pattern(pattern) => rows.try_for_each(|row| {
                self.with_storage(to, row, |storage, at| storage.fill(at, width, *pattern))
            }),
            Source::Bytes(bytes) => {
                rows.zip(bytes.chunks(width as usize))
                    .try_for_each(|(row, bytes)| {
                        self.with_storage(to, row, |storage, at| storage.write(at, bytes))
                    })
            }
            &(Source::Memory(from) | Source::Ahead(from, _)) => {
                let mut buffer = vec![0; width.min(PIECE) as usize];
                for (to_row, from_row) in rows.zip(from.layout.rows(from.layout.address, extent)) {
                    for x in (0..width).step_by(PIECE as usize) {
                        let piece = &mut buffer[..PIECE.min(width - x) as usize];
                        self.with_storage(from, from_row + x, |storage, at| {
                            storage.read(at, piece)
                        })?;
                        self.with_storage(to, to_row + x, |storage, at| storage.write(at, piece))?;
                    }
                }
                Ok(())
            }
        }
    }
}
