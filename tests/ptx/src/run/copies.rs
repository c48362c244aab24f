//! Runs asynchronous copies.

use super::spaces::Spaces;
use crate::code::Space;
use crate::{Fault, TensorMap};

/// A thread's small copies. They arrive only when it waits for them, so that a missing wait shows.
#[derive(Default)]
pub struct Pending {
    copies: Vec<Copy>,
    /// The number of groups that have been committed.
    groups: usize,
}

struct Copy {
    group: usize,
    dst: u64,
    size: usize,
    bytes: [u8; 16],
}

impl Pending {
    #[inline]
    pub fn clear(&mut self) {
        self.copies.clear();
    }

    /// Starts a copy of `size` bytes, of which the first `read` come from `src` and the rest are zero.
    pub fn issue(
        &mut self,
        dst: u64,
        src: u64,
        size: usize,
        read: usize,
        spaces: &mut Spaces<'_, '_>,
    ) -> Result<(), Fault> {
        let mut bytes = [0; 16];
        if read >= size {
            spaces.read(src, &mut [], &mut bytes[..size])?;
        } else {
            for (offset, byte) in (0..).zip(bytes[..read].chunks_mut(1)) {
                spaces.read(src + offset, &mut [], byte)?;
            }
        }
        let group = self.groups;
        self.copies.push(Copy {
            group,
            dst,
            size,
            bytes,
        });
        Ok(())
    }

    pub fn commit(&mut self) {
        self.groups += 1;
    }

    /// Finishes all committed groups but the latest `left`.
    pub fn finish(&mut self, left: usize, spaces: &mut Spaces<'_, '_>) -> Result<(), Fault> {
        let count = self
            .copies
            .partition_point(|copy| copy.group + left < self.groups);
        self.deliver(count, spaces)
    }

    pub fn finish_all(&mut self, spaces: &mut Spaces<'_, '_>) -> Result<(), Fault> {
        self.deliver(self.copies.len(), spaces)
    }

    fn deliver(&mut self, count: usize, spaces: &mut Spaces<'_, '_>) -> Result<(), Fault> {
        let mut copies = self.copies.drain(..count);
        copies.try_for_each(|copy| spaces.write(copy.dst, &mut [], &copy.bytes[..copy.size]))
    }
}

/// Copies `size` bytes, which must be a multiple of 16, and returns that size.
pub fn bulk(dst: u64, src: u64, size: u64, spaces: &mut Spaces<'_, '_>) -> Result<u64, Fault> {
    if !size.is_multiple_of(16) {
        return Err(Fault::MisalignedAddress(src.wrapping_add(size)));
    }
    for offset in (0..size).step_by(16) {
        let mut bytes = [0; 16];
        spaces.read(src + offset, &mut [], &mut bytes)?;
        spaces.write(dst + offset, &mut [], &bytes)?;
    }
    Ok(size)
}

/// Copies between shared memory at `tile` and the tile of a tensor that begins at `corner`.
///
/// Returns the tile's size, or `None` for rows that are shorter than their swizzle.
pub fn tile(
    store: bool,
    tile: u64,
    map_address: u64,
    corner: &[u64],
    spaces: &mut Spaces<'_, '_>,
) -> Result<Option<u64>, Fault> {
    let mut bytes = [0; 128];
    for (offset, part) in (0..).step_by(16).zip(bytes.chunks_mut(16)) {
        spaces.read(map_address + offset, &mut [], part)?;
    }
    let map = TensorMap::from_bytes(&bytes).filter(|map| usize::from(map.rank) == corner.len());
    let mut map = map.ok_or(Fault::IllegalAddress(map_address))?;
    let (element, swizzle) = (u64::from(map.element), u64::from(map.swizzle));
    let first = (corner[0] as i32 as u64).wrapping_mul(element);
    if !tile.is_multiple_of(128) || !first.is_multiple_of(16) {
        return Err(Fault::MisalignedAddress(tile));
    } else if swizzle != 0 && swizzle != u64::from(map.tile[0]) * element {
        return Ok(None);
    }
    if map.has_large_window {
        // No bytes, since the GPU needs the page to be mapped, and races with nobody there.
        spaces.load(
            (Space::Global, map.address + (128 << 10) - 1),
            &mut [],
            &mut [],
        )?;
    }
    // The innermost axis has no step.
    map.steps[0] = 1;
    if store {
        // The hardware writes all of the 16 bytes in which a row ends.
        map.shape[0] = map.shape[0]
            .div_ceil(16 / element)
            .saturating_mul(16 / element);
    }
    let length = |axis: usize| u64::from(map.tile[axis].div_ceil(map.steps[axis]));
    let count = (0..corner.len()).map(length).product::<u64>();
    for index in 0..count {
        let (mut rest, mut global) = (index, Some(map.address));
        for (axis, &start) in corner.iter().enumerate() {
            let at = (start as i32 as u64)
                .wrapping_add(rest % length(axis) * u64::from(map.steps[axis]));
            let stride = axis
                .checked_sub(1)
                .map_or(element, |axis| map.strides[axis]);
            global = global
                .filter(|_| at < map.shape[axis])
                .map(|base| base.wrapping_add(at.wrapping_mul(stride)));
            rest /= length(axis);
        }
        // A swizzle reorders the pieces of 16 bytes by the number of their line of 128.
        let plain = tile + index * element;
        let shared = plain ^ (plain >> 3 & swizzle.saturating_sub(16));
        let mut value = if map.fills_nan {
            0x7ff7_7ff7_7ff7_7ff7_u64.to_le_bytes()
        } else {
            [0; 8]
        };
        let value = &mut value[..map.element.into()];
        let (from, to) = if store {
            (Some(shared), global)
        } else {
            (global, Some(shared))
        };
        from.map_or(Ok(()), |from| spaces.read(from, &mut [], value))?;
        to.map_or(Ok(()), |to| spaces.write(to, &mut [], value))?;
    }
    Ok(Some(count * element))
}
