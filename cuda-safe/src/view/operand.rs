//! Borrowed elements of any kind of memory, with their type erased.

use super::Level;
use crate::layout::{Footprint, element_size};
use crate::order::{Claim, Mode, Resource, Storage};
use crate::{Context, DynLayout, Result};
use smallvec::SmallVec;
use std::sync::Arc;

#[derive(Clone, Copy)]
pub(crate) enum Memory<'a> {
    /// A borrowed slice, which nothing may use after the call.
    Host,
    /// Device or pinned memory.
    Linear(&'a Arc<Resource>),
    Array(&'a Level),
}

impl<'a> Memory<'a> {
    #[inline]
    pub(crate) fn resource(self) -> Option<&'a Arc<Resource>> {
        match self {
            Self::Host => None,
            Self::Linear(resource) => Some(resource),
            Self::Array(level) => Some(&level.resource),
        }
    }

    /// Returns the context, unless the memory is on the host.
    #[inline]
    pub(crate) fn gpu_context(self) -> Option<&'a Context> {
        let on_gpu =
            |resource: &&Arc<Resource>| !matches!(resource.storage, Storage::Pinned { .. });
        self.resource()
            .filter(on_gpu)
            .map(|resource| &resource.context)
    }

    /// Returns `address` as a kernel must be given it.
    #[inline]
    pub(crate) fn for_kernel(self, address: u64) -> u64 {
        match self.resource().map(|resource| resource.storage) {
            Some(Storage::Pinned { shift }) => address.wrapping_add(shift),
            _ => address,
        }
    }

    /// Returns which addresses this memory's can be compared with: real ones, or one array's.
    #[inline]
    pub(crate) fn space(self) -> usize {
        match self {
            Self::Array(level) => Arc::as_ptr(&level.resource).addr(),
            Self::Host | Self::Linear(_) => 0,
        }
    }

    #[inline(always)]
    pub(crate) fn claim(
        self,
        mode: Mode,
        footprint: impl FnOnce() -> Footprint,
    ) -> Option<Claim<'a>> {
        self.resource().map(|resource| Claim {
            resource,
            mode,
            footprint: footprint(),
        })
    }
}

pub(super) const INLINE_AXES: usize = 4;

#[derive(Clone)]
pub(crate) enum Dims {
    /// So many elements in a row.
    Flat(usize),
    /// Each axis's length, and its stride in bytes.
    Shaped(SmallVec<[(usize, isize); INLINE_AXES]>),
}

impl Dims {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Flat(len) => *len,
            Self::Shaped(axes) => axes
                .iter()
                .fold(1, |count, axis| count.saturating_mul(axis.0)),
        }
    }
}

/// Elements that lie within their memory and are borrowed for `'a`. A host slice that is a
/// [`Destination`](crate::Destination) is borrowed exclusively.
#[derive(Clone)]
pub struct Operand<'a> {
    pub(crate) memory: Memory<'a>,
    pub(crate) address: u64,
    pub(crate) element: usize,
    pub(crate) dims: Dims,
    /// It is a whole growable buffer.
    pub(crate) can_grow: bool,
    /// The number of elements if their layout knows that they have no gap, and else 0.
    pub(crate) packed_len: usize,
}

impl<'a> Operand<'a> {
    #[inline]
    pub(crate) fn flat<T>(memory: Memory<'a>, address: u64, len: usize) -> Self {
        Self {
            memory,
            address,
            element: element_size::<T>(),
            dims: Dims::Flat(len),
            can_grow: false,
            packed_len: 0,
        }
    }

    /// `axes` are lengths, and strides in elements.
    #[inline(always)]
    pub(crate) fn shaped<T>(memory: Memory<'a>, address: u64, axes: &mut [(usize, isize)]) -> Self {
        let element = element_size::<T>();
        // The stride of an axis that is never stepped along may be anything.
        axes.iter_mut()
            .for_each(|axis| axis.1 = axis.1.wrapping_mul(element as isize));
        Self {
            memory,
            address,
            element,
            dims: Dims::Shaped(SmallVec::from_slice(axes)),
            can_grow: false,
            packed_len: 0,
        }
    }

    /// Returns each axis's length, and its stride in bytes. A flat operand's is put in `place`.
    #[inline(always)]
    pub(crate) fn axes<'s>(&'s self, place: &'s mut (usize, isize)) -> &'s [(usize, isize)] {
        match &self.dims {
            Dims::Flat(len) => {
                *place = (*len, self.element as isize);
                std::slice::from_ref(place)
            }
            Dims::Shaped(axes) => axes,
        }
    }

    /// Refuses elements of which one may appear twice.
    #[inline(always)]
    pub(crate) fn check_distinct(&self) -> Result<()> {
        let (Dims::Shaped(axes), 0) = (&self.dims, self.packed_len) else {
            return Ok(());
        };
        let in_elements =
            |&(len, stride): &(usize, isize)| (len, stride.unsigned_abs() / self.element);
        let (shape, strides): (SmallVec<[_; 6]>, SmallVec<[_; 6]>) =
            axes.iter().map(in_elements).unzip();
        DynLayout::strided(&shape, &strides)?
            .axes()
            .check_distinct()
    }

    /// Returns the address of the first element, as GPU code must be given it.
    #[inline(always)]
    pub(crate) fn for_kernel(&self) -> u64 {
        self.memory.for_kernel(self.address)
    }

    /// Returns the access to the elements that it may gain, for code that is given its address.
    #[inline(always)]
    pub(crate) fn growth(&self, mode: Mode) -> Option<Claim<'a>> {
        let resource = self.memory.resource().filter(|_| self.can_grow)?;
        let end = self.address + (self.dims.len() * self.element) as u64;
        Some(Claim::growth(resource, mode, end))
    }

    /// Returns the access, unless there is no element or the memory is not tracked.
    #[inline(always)]
    pub(crate) fn claim(&self, mode: Mode) -> Option<Claim<'a>> {
        if self.is_empty() {
            return None;
        }
        self.memory.claim(mode, || self.footprint())
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.packed_len == 0 && self.dims.len() == 0
    }

    /// There must be an element.
    #[inline(always)]
    pub(crate) fn footprint(&self) -> Footprint {
        match (&self.dims, self.packed_len) {
            (Dims::Shaped(axes), 0) => {
                Footprint::new(self.address, self.element, axes.iter().rev().copied())
            }
            (&Dims::Flat(len), _) | (_, len) => {
                Footprint::range(self.address..self.address + (len * self.element) as u64)
            }
        }
    }
}
