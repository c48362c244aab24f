//! A copy whose two sides have been checked against each other.

use super::Engine;
use crate::layout::{Axis, Footprint, Geometry};
use crate::order::Storage;
use crate::order::{Claim, Mode};
use crate::view::{Dims, Memory, Operand};
use crate::{Error, Result};
use cuda_safe_trace::Kind;
use cuda_safe_trace::record::Activity;
use std::sync::Arc;

/// Both sides lie within their memory, and are borrowed for `'a`.
#[derive(Clone)]
pub(super) struct Transfer<'a> {
    pub(super) dst: Memory<'a>,
    pub(super) src: Memory<'a>,
    /// Its width is 0 if there is nothing to copy.
    pub(super) geometry: Geometry,
    pub(super) element: usize,
}

pub(super) const ON_THE_GPU: &str = "copy on the GPU";

impl<'a> Transfer<'a> {
    /// Describes it for a trace.
    #[cold]
    pub(super) fn activity(&self, engine: Engine) -> Activity {
        let on_gpu = |side: Memory<'a>| {
            side.resource()
                .filter(|it| !matches!(it.storage, Storage::Pinned { .. }))
        };
        let name = match [self.dst, self.src].map(|side| on_gpu(side).map(|it| &it.context)) {
            [Some(to), Some(from)] if to == from => ON_THE_GPU,
            [Some(_), Some(_)] => "copy between contexts",
            [Some(_), None] => "copy to the GPU",
            [None, Some(_)] => "copy to the host",
            [None, None] => "copy on the host",
        };
        Activity::Bytes(
            Kind::Copy,
            name,
            engine.name(),
            self.geometry.bytes() as u64,
        )
    }

    /// Also checks that the sides share no byte.
    pub(super) fn checked(dst: Operand<'a>, src: Operand<'a>) -> Result<Self> {
        let this = Self::new(dst, src)?;
        this.check_apart(&[]).map(|()| this)
    }

    #[inline(always)]
    pub(super) fn new(dst: Operand<'a>, src: Operand<'a>) -> Result<Self> {
        let mut this = Self::of_first_elements(&dst, &src);
        this.extend(&dst, &src).map(|()| this)
    }

    /// With `extend`, this is `new` without the cost of moving the result.
    #[inline(always)]
    pub(super) fn of_first_elements(dst: &Operand<'a>, src: &Operand<'a>) -> Self {
        Self {
            dst: dst.memory,
            src: src.memory,
            geometry: Geometry::flat(dst.address, src.address, dst.element),
            element: dst.element,
        }
    }

    #[inline(always)]
    pub(super) fn extend(&mut self, dst: &Operand<'a>, src: &Operand<'a>) -> Result<()> {
        match (&dst.dims, &src.dims) {
            (Dims::Flat(to), Dims::Flat(from)) if to == from => self.geometry.width *= to,
            _ => pair(&mut self.geometry, dst, src)?,
        }
        Ok(())
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.geometry.width == 0
    }

    /// Refuses sides that may share a byte. `claims` are the transfer's, or none.
    #[inline(always)]
    pub(super) fn check_apart(&self, claims: &[Claim<'_>]) -> Result<()> {
        // Different allocations never overlap, and guards keep host slices away from pinned operands.
        let [dst, src] = [self.dst, self.src].map(|side| side.resource().map(Arc::as_ptr));
        match claims {
            _ if dst != src || self.is_empty() => Ok(()),
            [dst, src] => self.check_footprints(&dst.footprint, &src.footprint),
            _ => self.check_geometry(),
        }
    }

    #[inline(never)]
    fn check_geometry(&self) -> Result<()> {
        let geometry = &self.geometry;
        self.check_footprints(&geometry.dst_footprint(), &geometry.src_footprint())
    }

    #[inline(never)]
    fn check_footprints(&self, dst: &Footprint, src: &Footprint) -> Result<()> {
        if !dst.overlaps(src) {
            return Ok(());
        }
        let (base, name) = match self.dst.resource() {
            Some(buffer) => (buffer.base, buffer.name.aside()),
            None => (dst.hull().start.min(src.hull().start), String::new()),
        };
        let (dst, src) = (dst.from(base), src.from(base));
        Err(Error::Overlap(format!(
            "the destination ({dst}) overlaps the source ({src}) in one buffer{name}; copy through another buffer"
        )))
    }

    #[inline]
    pub(super) fn has_host_slice(&self) -> bool {
        matches!(self.dst, Memory::Host) || matches!(self.src, Memory::Host)
    }

    /// Calls `then` with the claims, which are built in place: moving them costs as much as ordering.
    #[inline(always)]
    pub(super) fn with_claims<R>(&self, then: impl FnOnce(&[Claim<'a>]) -> R) -> R {
        let Geometry {
            dst,
            src,
            width,
            axes,
        } = &self.geometry;
        let (mut both, one);
        then(match (self.dst.resource(), self.src.resource()) {
            (Some(to), Some(from)) => {
                both = [
                    Claim::writing(to, *dst, *width),
                    Claim::reading(from, *src, *width),
                ];
                let [write, read] = &mut both;
                if !axes.is_empty() {
                    write
                        .footprint
                        .repeat(axes.iter().map(|axis| (axis.0, axis.1)));
                    match axes.iter().all(|axis| axis.1 == axis.2) {
                        true => read.footprint = write.footprint.moved(*dst, *src),
                        false => read
                            .footprint
                            .repeat(axes.iter().map(|axis| (axis.0, axis.2))),
                    }
                }
                &both
            }
            (to, from) => {
                let write = |resource| Claim {
                    resource,
                    mode: Mode::Write,
                    footprint: self.geometry.dst_footprint(),
                };
                let read = |resource| Claim {
                    resource,
                    mode: Mode::Read,
                    footprint: self.geometry.src_footprint(),
                };
                one = to.map(write).or_else(|| from.map(read));
                one.as_slice()
            }
        })
    }
}

/// Matches the axes of two sides, and repeats the `geometry` of their first elements along them. A side that
/// has a single axis takes the other's shape.
fn pair(geometry: &mut Geometry, dst: &Operand<'_>, src: &Operand<'_>) -> Result<()> {
    let mut places = ((0, 0), (0, 0));
    let (to, from) = (dst.axes(&mut places.0), src.axes(&mut places.1));
    let same_shape = to.len() == from.len() && to.iter().zip(from).all(|(to, from)| to.0 == from.0);
    if !same_shape && !((to.len() == 1 || from.len() == 1) && dst.dims.len() == src.dims.len()) {
        let [dst, src] = [to, from].map(|axes| axes.iter().map(|axis| axis.0).collect());
        return Err(Error::ShapeMismatch { dst, src });
    }
    match (to, from) {
        _ if to.iter().any(|axis| axis.0 == 0) => *geometry = Geometry::flat(0, 0, 0),
        // Last axis first, which in C order is already sorted.
        _ if same_shape => {
            geometry.repeat((to.iter().zip(from).rev()).map(|(to, from)| (to.0, to.1, from.1)))
        }
        (_, &[(_, step)]) => geometry.repeat(beside_line(to, step)),
        _ => geometry.repeat(beside_line(from, to[0].1).map(|(len, from, to)| (len, to, from))),
    }
    Ok(())
}

/// Returns each axis, last first, with its own stride and the one that it has in C order along a
/// line of elements that are `step` bytes apart.
fn beside_line(axes: &[(usize, isize)], step: isize) -> impl Iterator<Item = Axis> + Clone {
    axes.iter().rev().scan(step, |along, &(len, stride)| {
        let axis = (len, stride, *along);
        *along = along.wrapping_mul(len as isize);
        Some(axis)
    })
}
