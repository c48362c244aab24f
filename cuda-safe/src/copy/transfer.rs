//! A copy whose two sides have been checked against each other.

use crate::layout::{Axis, Geometry};
use crate::memory::{Dims, Memory, Operand};
use crate::order::{Claim, Mode};
use crate::{Error, Result};

/// Both sides lie within their memory, are borrowed for `'a`, and share no byte.
#[derive(Clone)]
pub(super) struct Transfer<'a> {
    pub(super) dst: Memory<'a>,
    pub(super) src: Memory<'a>,
    /// Its width is 0 if there is nothing to copy.
    pub(super) geometry: Geometry,
    pub(super) element: usize,
}

impl<'a> Transfer<'a> {
    #[inline(always)]
    pub(super) fn new(dst: Operand<'a>, src: Operand<'a>) -> Result<Self> {
        let geometry = match (&dst.dims, &src.dims) {
            (Dims::Flat(to), Dims::Flat(from)) if to == from => {
                Geometry::flat(dst.address, src.address, to * dst.element)
            }
            _ => pair(&dst, &src)?,
        };
        let this = Self {
            dst: dst.memory,
            src: src.memory,
            geometry,
            element: dst.element,
        };
        if this.may_alias() && !this.is_empty() {
            this.check_apart()?;
        }
        Ok(this)
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.geometry.width == 0
    }

    /// Different allocations never overlap, and borrows keep host slices away from pinned operands.
    #[inline]
    fn may_alias(&self) -> bool {
        self.dst.resource().map(std::sync::Arc::as_ptr)
            == self.src.resource().map(std::sync::Arc::as_ptr)
    }

    fn check_apart(&self) -> Result<()> {
        let (dst, src) = (self.geometry.dst_footprint(), self.geometry.src_footprint());
        if !dst.overlaps(&src) {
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
                both = [write(dst), read(src)];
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
fn beside_line(axes: &[(usize, isize)], step: isize) -> impl Iterator<Item = Axis> {
    axes.iter().rev().scan(step, |along, &(len, stride)| {
        let axis = (len, stride, *along);
        *along = along.wrapping_mul(len as isize);
        Some(axis)
    })
}
