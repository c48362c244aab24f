//! A copy whose two sides have been checked against each other.

use crate::layout::{Axis, Footprint, Geometry};
use crate::memory::{Dims, Memory, Operand};
use crate::order::{Claim, Mode};
use crate::{Error, Result};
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

impl<'a> Transfer<'a> {
    /// Also checks that the sides share no byte.
    pub(super) fn checked(dst: Operand<'a>, src: Operand<'a>) -> Result<Self> {
        let this = Self::new(dst, src)?;
        this.check_apart(&[]).map(|()| this)
    }

    #[inline(always)]
    pub(super) fn new(dst: Operand<'a>, src: Operand<'a>) -> Result<Self> {
        let geometry = match (&dst.dims, &src.dims) {
            (Dims::Flat(to), Dims::Flat(from)) if to == from => {
                Geometry::flat(dst.address, src.address, to * dst.element)
            }
            _ => pair(&dst, &src)?,
        };
        Ok(Self {
            dst: dst.memory,
            src: src.memory,
            geometry,
            element: dst.element,
        })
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
        let base = self
            .dst
            .resource()
            .map_or(dst.hull().start.min(src.hull().start), |resource| {
                resource.base
            });
        let (dst, src) = (dst.from(base), src.from(base));
        Err(Error::Overlap(format!(
            "the destination ({dst}) overlaps the source ({src}); copy through another buffer"
        )))
    }

    #[inline]
    pub(super) fn has_host_slice(&self) -> bool {
        matches!(self.dst, Memory::Host) || matches!(self.src, Memory::Host)
    }

    /// Calls `then` with the claims, which are built in place: moving them costs as much as ordering.
    #[inline(always)]
    pub(super) fn with_claims<R>(&self, then: impl FnOnce(&[Claim<'a>]) -> R) -> R {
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
        let (both, one);
        then(match (self.dst.resource(), self.src.resource()) {
            (Some(dst), Some(src)) => {
                let write = write(dst);
                let (Geometry { dst, axes, .. }, mode) = (&self.geometry, Mode::Read);
                let read = match !axes.is_empty() && axes.iter().all(|axis| axis.1 == axis.2) {
                    true => Claim {
                        resource: src,
                        mode,
                        footprint: write.footprint.moved(*dst, self.geometry.src),
                    },
                    false => read(src),
                };
                both = [write, read];
                &both
            }
            (dst, src) => {
                one = dst.map(write).or_else(|| src.map(read));
                one.as_slice()
            }
        })
    }
}

/// Matches the axes of two sides. One that has a single axis takes the other's shape.
fn pair(dst: &Operand<'_>, src: &Operand<'_>) -> Result<Geometry> {
    let mut places = ((0, 0), (0, 0));
    let (to, from) = (dst.axes(&mut places.0), src.axes(&mut places.1));
    let same_shape = to.len() == from.len() && to.iter().zip(from).all(|(to, from)| to.0 == from.0);
    if !same_shape && !((to.len() == 1 || from.len() == 1) && dst.dims.len() == src.dims.len()) {
        let [dst, src] = [to, from].map(|axes| axes.iter().map(|axis| axis.0).collect());
        return Err(Error::ShapeMismatch { dst, src });
    }
    let (first, second, element) = (dst.address, src.address, dst.element);
    Ok(match (to, from) {
        _ if to.iter().any(|axis| axis.0 == 0) => Geometry::flat(0, 0, 0),
        // Last axis first, which in C order is already sorted.
        _ if same_shape => Geometry::collapse(
            first,
            second,
            element,
            to.iter()
                .zip(from)
                .rev()
                .map(|(to, from)| (to.0, to.1, from.1)),
        ),
        (_, &[(_, step)]) => Geometry::collapse(first, second, element, beside_line(to, step)),
        _ => Geometry::collapse(
            first,
            second,
            element,
            beside_line(from, to[0].1).map(|(len, from, to)| (len, to, from)),
        ),
    })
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
