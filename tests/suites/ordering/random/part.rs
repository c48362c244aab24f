//! The memory of a random program, and the boxes in it.

use cuda_safe::{
    Array, ArrayRegion, ArrayRegionMut, ContextRegionMut, DeviceBuffer, PinnedBuffer, Result,
    SharedBuffer, Stream, View, ViewMut,
};
use cuda_safe_tests::Rng;
use std::array::from_fn;
use std::ops::Range;

/// Every memory is a cube of this side.
pub const SIDE: usize = 6;
pub const CUBE: [usize; 3] = [SIDE; 3];
pub const VOLUME: usize = SIDE * SIDE * SIDE;

/// A box of one memory, perhaps with steps and permuted axes.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub memory: usize,
    pub shape: [usize; 3],
    pub start: [usize; 3],
    steps: [usize; 3],
    axes: [usize; 3],
}

/// Returns the whole cube, a face, a slab or any box.
pub fn random_shape(rng: &mut Rng) -> [usize; 3] {
    let mut shape = CUBE;
    match rng.u8(..8) {
        0 => {}
        1 | 2 => shape[rng.usize(..3)] = 1,
        3 => shape[rng.usize(..3)] = SIDE / 2,
        _ => shape = from_fn(|_| rng.usize(1..SIDE)),
    }
    shape
}

impl Part {
    pub fn whole(memory: usize) -> Self {
        Self {
            memory,
            shape: CUBE,
            start: [0; 3],
            steps: [1; 3],
            axes: [0, 1, 2],
        }
    }

    /// Places `shape` anywhere. Unless `plain`, it may get steps or permuted axes.
    pub fn random(rng: &mut Rng, memory: usize, shape: [usize; 3], plain: bool) -> Self {
        let mut part = Self {
            shape,
            ..Self::whole(memory)
        };
        match rng.u8(..6) {
            0 if !plain => rng.shuffle(&mut part.axes),
            1 if !plain => part.steps = shape.map(|len| if len <= SIDE / 2 { 2 } else { 1 }),
            _ => {}
        }
        part.start = part.ranges().map(|span| rng.usize(..=SIDE - span.end));
        part
    }

    fn ranges(&self) -> [Range<usize>; 3] {
        from_fn(|axis| {
            self.start[axis]..self.start[axis] + (self.shape[axis] - 1) * self.steps[axis] + 1
        })
    }

    /// Returns where each element is in the cube, in C order.
    pub fn indices(&self) -> impl Iterator<Item = usize> {
        let [nz, ny, nx] = self.shape;
        (0..nz * ny * nx).map(move |i| {
            let at = [i / nx / ny, i / nx % ny, i % nx];
            let stride = |axis: usize| [SIDE * SIDE, SIDE, 1][self.axes[axis]];
            (0..3)
                .map(|axis| (self.start[axis] + at[axis] * self.steps[axis]) * stride(axis))
                .sum()
        })
    }
}

pub enum Memory {
    Device(DeviceBuffer<u32>),
    Pinned(PinnedBuffer<u32>),
    /// A part of a larger allocation, on the device or pinned.
    Shared(SharedBuffer<u32>),
    Array(Array<u32, 3>),
}

/// Evaluates `$body` with `$name` as the part of the memory, which has one of two types.
macro_rules! with_part {
    ($name:ident = $memory:expr, $part:expr, $linear:ident or $array:ident => $body:expr) => {
        if $memory.is_array() {
            let $name = $memory.$array($part)?;
            $body
        } else {
            let $name = $memory.$linear($part)?;
            $body
        }
    };
}
pub(super) use with_part;

impl Memory {
    pub fn is_array(&self) -> bool {
        matches!(self, Self::Array(_))
    }

    pub fn view(&self, part: &Part) -> Result<View<'_, u32, 3>> {
        let whole = match self {
            Self::Device(buffer) => buffer.view(CUBE)?,
            Self::Pinned(buffer) => buffer.view(CUBE)?,
            Self::Shared(buffer) => buffer.view(CUBE)?,
            Self::Array(_) => panic!("an array has no view"),
        };
        whole
            .permute(part.axes)?
            .slice(part.ranges())?
            .step_by(part.steps)
    }

    pub fn view_mut(&mut self, part: &Part) -> Result<ViewMut<'_, u32, 3>> {
        let whole = match self {
            Self::Device(buffer) => buffer.view_mut(CUBE)?,
            Self::Pinned(buffer) => buffer.view_mut(CUBE)?,
            Self::Shared(buffer) => buffer.view_mut(CUBE)?,
            Self::Array(_) => panic!("an array has no view"),
        };
        whole
            .permute(part.axes)?
            .slice(part.ranges())?
            .step_by(part.steps)
    }

    /// Returns all of it, if the host can take guards on it.
    pub fn pinned(&mut self) -> Option<ContextRegionMut<'_, u32>> {
        let region = match self {
            Self::Pinned(buffer) => buffer.region_mut(..),
            Self::Shared(buffer) => buffer.region_mut(..),
            _ => return None,
        };
        region.ok().filter(ContextRegionMut::is_pinned)
    }

    pub fn texels(&self, part: &Part) -> Result<ArrayRegion<'_, u32, 3>> {
        match self {
            Self::Array(array) => array.region(part.ranges()),
            _ => panic!("only an array has texels"),
        }
    }

    pub fn texels_mut(&mut self, part: &Part) -> Result<ArrayRegionMut<'_, u32, 3>> {
        match self {
            Self::Array(array) => array.region_mut(part.ranges()),
            _ => panic!("only an array has texels"),
        }
    }

    pub fn download(&self, stream: &Stream, part: &Part) -> Result<Vec<u32>> {
        with_part!(src = self, part, view or texels => stream.download(src))
    }
}
