//! The last plans for tiles. Finding one takes as long as a launch, and loops repeat their layouts.

use crate::context::Extension;
use crate::copy::plan::kernel::Launch;
use crate::copy::plan::kernel::tiles::{self, ALIGNMENT, Tiles};
use crate::layout::Geometry;
use crate::sync::{Mutex, lock};
use std::collections::VecDeque;

/// Each takes about 2 KiB.
const KEPT: usize = 32;

/// The newest first.
#[derive(Default)]
pub(super) struct Recent(Mutex<VecDeque<(Geometry, Launch<Tiles>)>>);

impl Extension for Recent {}

impl Recent {
    /// As [`tiles::plan`], for a context's one number of multiprocessors.
    pub(super) fn plan(&self, geometry: Geometry, sms: u32) -> Option<Launch<Tiles>> {
        let Geometry {
            dst,
            src,
            width,
            ref axes,
        } = geometry;
        for (known, launch) in &*lock(&self.0) {
            let (to, from) = (dst.wrapping_sub(known.dst), src.wrapping_sub(known.src));
            if (to | from).is_multiple_of(ALIGNMENT) && (known.width, &known.axes) == (width, axes)
            {
                let mut launch = *launch;
                launch.params.shift(to, from);
                return Some(launch);
            }
        }
        let launch = tiles::plan(dst, src, width, axes, sms)?;
        let mut all = lock(&self.0);
        all.truncate(KEPT - 1);
        all.push_front((geometry, launch));
        Some(launch)
    }
}
