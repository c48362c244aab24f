//! A copy whose two sides have been checked against each other.

use crate::layout::{Axis, Geometry};
use crate::memory::{Dims, Memory, Operand};
use crate::order::{Claim, Mode};
use crate::{Error, Result};
use arrayvec::ArrayVec;
use smallvec::SmallVec;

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
            .map_or(dst.join(&src).hull().start, |resource| resource.base);
        let (dst, src) = (dst.from(base), src.from(base));
        Err(Error::Overlap(format!(
            "the destination ({dst}) overlaps the source ({src}); copy through another buffer"
        )))
    }

    #[inline]
    pub(super) fn has_host_slice(&self) -> bool {
        matches!(self.dst, Memory::Host) || matches!(self.src, Memory::Host)
    }

    #[inline(always)]
    pub(super) fn claims(&self) -> ArrayVec<Claim<'a>, 2> {
        let mut claims = ArrayVec::new();
        if let Some(resource) = self.dst.resource() {
            claims.push(Claim {
                resource,
                mode: Mode::Write,
                footprint: self.geometry.dst_footprint(),
            });
        }
        if let Some(resource) = self.src.resource() {
            claims.push(Claim {
                resource,
                mode: Mode::Read,
                footprint: self.geometry.src_footprint(),
            });
        }
        claims
    }
}

/// Matches the axes of two sides, of which one may be flat.
fn pair(dst: &Operand<'_>, src: &Operand<'_>) -> Result<Geometry> {
    let axes: SmallVec<[Axis; 6]> = match (&dst.dims, &src.dims) {
        (Dims::Shaped(to), Dims::Shaped(from))
            if to
                .iter()
                .map(|axis| axis.0)
                .eq(from.iter().map(|axis| axis.0)) =>
        {
            to.iter()
                .zip(from)
                .map(|(to, from)| (to.0, to.1, from.1))
                .collect()
        }
        (Dims::Shaped(to), Dims::Flat(len)) if dst.dims.len() == *len => {
            beside_flat(to, src.element).collect()
        }
        (Dims::Flat(len), Dims::Shaped(from)) if src.dims.len() == *len => {
            beside_flat(from, dst.element)
                .map(|(len, from, to)| (len, to, from))
                .collect()
        }
        _ => {
            return Err(Error::ShapeMismatch {
                dst: dst.dims.shape(),
                src: src.dims.shape(),
            });
        }
    };
    Ok(match dst.dims.len() {
        0 => Geometry::flat(0, 0, 0),
        _ => Geometry::collapse(dst.address, src.address, dst.element, axes),
    })
}

/// Returns each axis, last first, with the stride that it has in C order after its own.
fn beside_flat(axes: &[(usize, isize)], element: usize) -> impl Iterator<Item = Axis> {
    axes.iter().rev().scan(element, |flat, &(len, stride)| {
        let axis = (len, stride, *flat as isize);
        *flat = flat.wrapping_mul(len);
        Some(axis)
    })
}
