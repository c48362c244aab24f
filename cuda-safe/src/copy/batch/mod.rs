//! Many copies as one operation.

mod run;
mod submit;

use super::CopyOptions;
use super::transfer::Transfer;
use crate::layout::Geometry;
use crate::view::{Dims, Memory, Operand};
use crate::{Destination, Result, Source};
use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

/// A list of copies for [`Stream::copy_batch`](crate::Stream::copy_batch), flat or strided, of any
/// element types. It borrows their memory, and may be queued any number of times. It is `Send`, so a task can
/// hold it while it awaits.
///
/// To move many pieces of one buffer, cut them from a [`ViewCell`](crate::ViewCell):
///
/// ```
/// # cuda_safe_sim::install();
/// use cuda_safe::{CopyBatch, Device};
///
/// let stream = Device::get(0)?.primary_context()?.new_stream()?;
/// let mut cache = stream.upload(&[1, 1, 2, 2, 0, 0, 0, 0])?;
///
/// let cells = cache.view_mut([8])?.into_cell()?;
/// let page = |index: usize| cells.slice(2 * index..2 * index + 2);
/// let mut batch = CopyBatch::new();
/// for (to, from) in [(3, 0), (2, 1)] {
///     batch.push(page(to)?, page(from)?)?;
/// }
/// stream.copy_batch(&batch)?;
/// assert_eq!(stream.download(&cache)?, [1, 1, 2, 2, 2, 2, 1, 1]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Default)]
pub struct CopyBatch<'a> {
    /// The flat copies without options between buffers. Thousands are common.
    flats: Vec<FlatCopy>,
    runs: Vec<Run<'a>>,
    others: Vec<BatchedCopy<'a>>,
    options: Option<CopyOptions>,
    /// It writes its destinations, which may be host slices, through a shared borrow.
    _not_sync: PhantomData<Cell<()>>,
}

/// Flat copies that were pushed one after the other, between the same two buffers.
struct Run<'a> {
    dst: Memory<'a>,
    src: Memory<'a>,
    /// Its place in `flats`, and how many other copies were pushed before it.
    flats: std::ops::Range<usize>,
    others_before: usize,
}

#[derive(Clone)]
struct BatchedCopy<'a> {
    /// Its place in the batch.
    index: usize,
    transfer: Transfer<'a>,
    options: Option<CopyOptions>,
}

/// `[dst, src, bytes]`, in the form that the batch kernel reads.
type FlatCopy = [u64; 3];

/// Recognizes a valid flat copy between buffers without building a `Transfer`, which gets all else. The
/// benchmark `batch` rests on it.
#[inline(always)]
fn flat_copy(dst: &Operand<'_>, src: &Operand<'_>) -> Option<FlatCopy> {
    let (Memory::Linear(_), Memory::Linear(_), &Dims::Flat(len @ 1..), &Dims::Flat(same)) =
        (dst.memory, src.memory, &dst.dims, &src.dims)
    else {
        return None;
    };
    let bytes = (len * dst.element) as u64;
    (len == same && dst.address.abs_diff(src.address) >= bytes).then_some([
        dst.address,
        src.address,
        bytes,
    ])
}

impl<'a> CopyBatch<'a> {
    /// Returns an empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns an empty batch in which [`push`](Self::push) gives each copy these options.
    pub fn with_options(options: CopyOptions) -> Self {
        Self {
            options: Some(options),
            ..Self::default()
        }
    }

    /// Returns the number of copies.
    pub fn len(&self) -> usize {
        self.flats.len() + self.others.len()
    }

    /// Returns whether there are no copies.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds a copy, with the operands of [`Stream::copy`](crate::Stream::copy).
    ///
    /// # Errors
    /// [`Error::ShapeMismatch`](crate::Error::ShapeMismatch), and
    /// [`Error::Overlap`](crate::Error::Overlap) if its own sides overlap. The batch is then unchanged.
    #[inline]
    pub fn push<T>(
        &mut self,
        dst: impl Destination<T> + Send + 'a,
        src: impl Source<T> + Send + 'a,
    ) -> Result<()> {
        self.add(dst.into_destination(), src.into_source(), self.options)
    }

    /// Like [`push`](Self::push), with options for this copy.
    pub fn push_with<T>(
        &mut self,
        dst: impl Destination<T> + Send + 'a,
        src: impl Source<T> + Send + 'a,
        options: CopyOptions,
    ) -> Result<()> {
        self.add(dst.into_destination(), src.into_source(), Some(options))
    }

    #[inline]
    fn add(
        &mut self,
        dst: Operand<'a>,
        src: Operand<'a>,
        options: Option<CopyOptions>,
    ) -> Result<()> {
        let options = options.filter(|&options| options != CopyOptions::new());
        if let (Some(copy), None) = (flat_copy(&dst, &src), options) {
            self.add_flat(dst.memory, src.memory, copy);
            return Ok(());
        }
        self.add_shaped(dst, src, options)
    }

    fn add_shaped(
        &mut self,
        dst: Operand<'a>,
        src: Operand<'a>,
        options: Option<CopyOptions>,
    ) -> Result<()> {
        let transfer = Transfer::checked(dst, src)?;
        match (&transfer, options) {
            (
                Transfer {
                    dst: Memory::Linear(_),
                    src: Memory::Linear(_),
                    geometry,
                    ..
                },
                None,
            ) if geometry.axes.is_empty() && !transfer.is_empty() => {
                self.add_flat(
                    transfer.dst,
                    transfer.src,
                    [geometry.dst, geometry.src, geometry.width as u64],
                );
            }
            _ => self.others.push(BatchedCopy {
                index: self.len(),
                transfer,
                options,
            }),
        }
        Ok(())
    }

    #[inline]
    fn add_flat(&mut self, dst: Memory<'a>, src: Memory<'a>, copy: FlatCopy) {
        let same = |a: Memory<'_>, b: Memory<'_>| {
            a.resource().map(Arc::as_ptr) == b.resource().map(Arc::as_ptr)
        };
        let (at, others_before) = (self.flats.len(), self.others.len());
        match self.runs.last_mut() {
            Some(run)
                if same(run.dst, dst)
                    && same(run.src, src)
                    && run.others_before == others_before =>
            {
                run.flats.end += 1
            }
            _ => self.runs.push(Run {
                dst,
                src,
                flats: at..at + 1,
                others_before,
            }),
        }
        self.flats.push(copy);
    }

    /// Returns the flat copies in the form that the others have.
    fn flat_entries(&self) -> impl Iterator<Item = BatchedCopy<'a>> {
        self.runs.iter().flat_map(|run| {
            run.flats.clone().map(|at| {
                let [dst, src, bytes] = self.flats[at];
                let geometry = Geometry::flat(dst, src, bytes as usize);
                let transfer = Transfer {
                    dst: run.dst,
                    src: run.src,
                    geometry,
                    element: 1,
                };
                BatchedCopy {
                    index: run.others_before + at,
                    transfer,
                    options: None,
                }
            })
        })
    }
}

impl fmt::Debug for CopyBatch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CopyBatch")
            .field("len", &self.len())
            .field("options", &self.options)
            .finish()
    }
}
