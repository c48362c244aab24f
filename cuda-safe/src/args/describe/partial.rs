//! Passing all of a buffer, and claiming only parts of it.

use super::{Describe, Fields};
use crate::args::Collect;
use crate::layout::{Footprint, resolve};
use crate::order::{Claim, Mode};
use crate::view::Operand;
use crate::{Destination, Error, Layout, Lend, Ranges, Result};
use bytemuck::Pod;
use smallvec::SmallVec;
use std::fmt;
use std::ops::Range;

/// How many ranges get room on an iterator's word, before any of them has been checked.
const MOST_UNCHECKED: usize = 1 << 14;

/// A buffer, a region or a view that a kernel gets whole, and of which it touches only some parts.
///
/// Other streams can then use the rest meanwhile. It starts with no part. The kernel must touch only
/// those that are added, and write only those that are added as written. To use it for several launches,
/// pass `Arg(&mut partial)`.
///
/// ```
/// use cuda_safe::{DeviceBuffer, KernelArg, Partial, Result};
///
/// /// Paged attention reads a request's pages, and appends to the last.
/// fn cache_of<'a>(cache: &'a mut DeviceBuffer<f32>, pages: &[usize]) -> Result<impl KernelArg + 'a> {
///     let elements = |page: &usize| page * 4096..(page + 1) * 4096;
///     Partial::new(cache).reads(pages.iter().map(elements))?.writes(pages.last().map(elements))
/// }
///
/// /// A stencil gets the whole field, and writes one face.
/// fn face_of(field: &mut DeviceBuffer<f64>) -> Result<impl KernelArg> {
///     Partial::new(field).writes_box([64, 64, 64], (.., .., ..1))
/// }
/// ```
///
/// Memory that is borrowed shared has no part that is written:
///
/// ```compile_fail,E0277
/// fn all_of(data: &cuda_safe::DeviceBuffer<u8>) {
///     let _ = cuda_safe::Partial::new(data).writes::<u8>(Some(0..1));
/// }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Partial<M> {
    pub(crate) whole: M,
    pub(crate) parts: SmallVec<[(Mode, Footprint); 2]>,
}

/// Device or pinned memory as a kernel takes it: a borrowed buffer, a region or a view.
pub trait Whole: Describe + Lend {
    fn whole(&self) -> Operand<'_>;
}

macro_rules! whole {
    ($mode:ident $form:ident [$($generics:tt)*] $type:ty) => {
        impl<$($generics)*> Whole for $type {
            fn whole(&self) -> Operand<'_> {
                self.operand()
            }
        }
    };
}
crate::args::for_each_operand!(whole);

impl<M: Whole> Partial<M> {
    /// Takes any device or pinned memory that is a [`KernelArg`](crate::KernelArg), and passes it in the
    /// same form.
    pub fn new(whole: M) -> Self {
        Self {
            whole,
            parts: SmallVec::new(),
        }
    }

    /// Adds ranges that are read. They count elements of memory from the first, and may be in any order.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`]. [`Error::OutOfMemory`] for more ranges than the host can hold.
    pub fn reads(self, ranges: impl IntoIterator<Item = Range<usize>>) -> Result<Self> {
        self.with_ranges(Mode::Read, ranges)
    }

    /// Like [`reads`](Self::reads), for ranges that are written, and maybe read.
    pub fn writes<T>(self, ranges: impl IntoIterator<Item = Range<usize>>) -> Result<Self>
    where
        M: Destination<T>,
    {
        self.with_ranges(Mode::Write, ranges)
    }

    /// Adds a box that is read: `ranges` of the memory as `layout` has it. A shape means C order.
    ///
    /// # Errors
    /// As for [`ContextRegion::view`](crate::ContextRegion::view) and [`View::slice`](crate::View::slice).
    pub fn reads_box<const N: usize>(
        self,
        layout: impl Into<Layout<N>>,
        ranges: impl Ranges<N>,
    ) -> Result<Self> {
        self.with_box(Mode::Read, layout.into(), ranges)
    }

    /// Like [`reads_box`](Self::reads_box), for a box that is written, and maybe read.
    pub fn writes_box<T, const N: usize>(
        self,
        layout: impl Into<Layout<N>>,
        ranges: impl Ranges<N>,
    ) -> Result<Self>
    where
        M: Destination<T>,
    {
        self.with_box(Mode::Write, layout.into(), ranges)
    }

    /// Returns the first address, the size of an element, and how many fit up to the end of the last.
    fn extent(&self) -> (u64, usize, usize) {
        let whole = self.whole.whole();
        let reach = |sum: usize, &(len, stride): &(usize, isize)| sum + (len - 1) * stride as usize;
        let bytes = match whole.dims.len() {
            0 => 0,
            _ => whole.axes(&mut (0, 0)).iter().fold(whole.element, reach),
        };
        (whole.address, whole.element, bytes / whole.element)
    }

    fn with_ranges(
        mut self,
        mode: Mode,
        ranges: impl IntoIterator<Item = Range<usize>>,
    ) -> Result<Self> {
        let (first, element, len) = self.extent();
        let (ranges, address) = (ranges.into_iter(), |at: usize| {
            first + (at * element) as u64
        });
        let mut bytes = Vec::<Range<u64>>::with_capacity(ranges.size_hint().0.min(MOST_UNCHECKED));
        for range in ranges {
            let Range { start, end } = resolve(range, len)?;
            match bytes.last_mut() {
                _ if start == end => {}
                // So a run of pages takes no memory, however far it goes before it leaves the buffer.
                Some(last) if last.end == address(start) => last.end = address(end),
                _ => {
                    (bytes.try_reserve(1))
                        .map_err(|_| Error::no_host_memory(2 * size_of_val(&*bytes)))?;
                    bytes.push(address(start)..address(end));
                }
            }
        }
        self.parts
            .extend(Footprint::list(bytes).map(|all| (mode, all)));
        Ok(self)
    }

    fn with_box<const N: usize>(
        mut self,
        mode: Mode,
        layout: Layout<N>,
        ranges: impl Ranges<N>,
    ) -> Result<Self> {
        let (first, element, len) = self.extent();
        layout.axes().check_fits(len, element)?;
        let (offset, part) = layout.slice(ranges)?;
        if !part.is_empty() {
            let strides = part
                .strides
                .map(|stride| stride.wrapping_mul(element) as isize);
            let axes = part.shape.into_iter().zip(strides).rev();
            let start = first + (offset * element) as u64;
            self.parts
                .push((mode, Footprint::new(start, element, axes)));
        }
        Ok(self)
    }

    /// Runs `add` for the whole, and puts the parts in place of its claim.
    fn narrow<'a, R>(
        &'a self,
        fields: &mut Fields<'a>,
        add: impl FnOnce(&mut Fields<'a>) -> Result<R>,
    ) -> Result<R> {
        let before = fields.claims.len();
        let added = add(fields)?;
        if let Some(&Claim { resource, .. }) = fields.claims.get(before) {
            fields.claims.truncate(before);
            if self.parts.is_empty() {
                resource.context.check()?;
            }
            for (mode, footprint) in self.parts.iter().cloned() {
                fields.claim(Claim {
                    resource,
                    mode,
                    footprint,
                });
            }
        }
        Ok(added)
    }
}

impl<M: Whole> Describe for Partial<M> {
    fn describe<'a>(&'a self, fields: &mut Fields<'a>) -> Result<()> {
        fields.on_trust(|fields| self.narrow(fields, |fields| self.whole.describe(fields)))
    }
}

impl<M: Whole> Lend for Partial<M> {
    type Raw = M::Raw;
}

impl<M: Whole> Collect<M::Raw> for Partial<M> {
    fn collect<'a>(&'a self, fields: &mut Fields<'a>) -> Result<M::Raw> {
        self.narrow(fields, |fields| self.whole.collect(fields))
    }
}

impl<M: fmt::Debug> fmt::Debug for Partial<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partial")
            .field("whole", &self.whole)
            .finish_non_exhaustive()
    }
}
