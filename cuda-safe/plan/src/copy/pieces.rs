//! Splitting a copy into the boxes that the driver can describe.

use crate::layout::{Axis, Geometry};
use smallvec::SmallVec;

/// What one side allows as the step between rows and between slices.
#[derive(Clone, Copy, Debug)]
pub enum Grid {
    /// Any pitch from the width up to this, and slices of a whole number of rows.
    Linear { max_pitch: usize },
    /// Only the array's own y and z.
    Array { pitch: usize, plane: usize },
}

/// How a linear side is laid out within a piece. An array ignores it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pitches {
    pub pitch: usize,
    /// Rows from one slice to the next.
    pub rows: usize,
}

/// One box, repeated along `outer`.
#[derive(Debug)]
pub struct Pieces {
    pub height: usize,
    pub depth: usize,
    pub dst: Pitches,
    pub src: Pitches,
    pub outer: SmallVec<[Axis; 4]>,
}

impl Grid {
    /// Returns the layout for rows and slices of these (length, stride), if the driver can take it.
    #[inline(always)]
    fn fit(
        self,
        width: usize,
        row: Option<(usize, isize)>,
        slice: Option<(usize, isize)>,
    ) -> Option<Pitches> {
        match self {
            Self::Array { pitch, plane } => {
                let along = |axis: Option<(usize, isize)>, own: usize| {
                    axis.is_none_or(|axis| axis.1 == own as isize)
                };
                (along(row, pitch) && along(slice, plane)).then_some(Pitches { pitch: 0, rows: 0 })
            }
            Self::Linear { max_pitch } => {
                let Some(first) = row.or(slice) else {
                    return Some(Pitches {
                        pitch: width,
                        rows: 1,
                    });
                };
                let pitch = usize::try_from(first.1)
                    .ok()
                    .filter(|pitch| (width..=max_pitch).contains(pitch))?;
                let height = row.map_or(1, |row| row.0);
                let Some((_, stride)) = slice else {
                    return Some(Pitches {
                        pitch,
                        rows: height,
                    });
                };
                let stride = usize::try_from(stride)
                    .ok()
                    .filter(|stride| stride.is_multiple_of(pitch))?;
                (stride / pitch >= height).then_some(Pitches {
                    pitch,
                    rows: stride / pitch,
                })
            }
        }
    }
}

impl Pieces {
    /// Chooses the two axes that leave the fewest pieces.
    #[inline(always)]
    pub fn new(geometry: &Geometry, dst: Grid, src: Grid) -> Self {
        let (width, axes) = (geometry.width, &geometry.axes);
        // Nearly every copy is one box as it stands.
        if let (0..=2, Some(only)) = (
            axes.len(),
            Self::of(width, axes.first().copied(), axes.get(1).copied(), dst, src),
        ) {
            return only;
        }
        Self::search(geometry, dst, src)
    }

    /// Returns one box with these rows and slices, if the driver can take it.
    #[inline(always)]
    fn of(
        width: usize,
        row: Option<Axis>,
        slice: Option<Axis>,
        dst: Grid,
        src: Grid,
    ) -> Option<Self> {
        let (to, from) = (|axis: Axis| (axis.0, axis.1), |axis: Axis| (axis.0, axis.2));
        Some(Self {
            dst: dst.fit(width, row.map(to), slice.map(to))?,
            src: src.fit(width, row.map(from), slice.map(from))?,
            height: row.map_or(1, |axis| axis.0),
            depth: slice.map_or(1, |axis| axis.0),
            outer: SmallVec::new(),
        })
    }

    #[inline(never)]
    fn search(geometry: &Geometry, dst: Grid, src: Grid) -> Self {
        let (width, axes) = (geometry.width, &geometry.axes);
        let whole = Pitches {
            pitch: width,
            rows: 1,
        };
        let mut best = Self {
            height: 1,
            depth: 1,
            dst: whole,
            src: whole,
            outer: SmallVec::new(),
        };
        let mut used = [None; 2];
        let choices = || (0..axes.len()).map(Some).chain([None]);
        for (row, slice) in choices()
            .flat_map(|row| choices().map(move |slice| (row, slice)))
            .filter(|(a, b)| a != b)
        {
            if let Some(other) = Self::of(
                width,
                row.map(|index| axes[index]),
                slice.map(|index| axes[index]),
                dst,
                src,
            ) && other.height * other.depth > best.height * best.depth
            {
                (best, used) = (other, [row, slice]);
            }
        }
        best.outer = (0..axes.len())
            .filter(|&index| !used.contains(&Some(index)))
            .map(|index| axes[index])
            .collect();
        best
    }

    pub fn count(&self) -> usize {
        self.outer.iter().map(|axis| axis.0).product()
    }

    pub fn is_one_row(&self) -> bool {
        self.height == 1 && self.depth == 1
    }
}
