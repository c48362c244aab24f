//! Copies and fills. The path is: validate and collapse (`transfer`), plan (`plan`), then order and
//! run (`run`) on one of the engines.

mod attributes;
mod batch;
mod blocking;
mod bounce;
mod builtin;
mod chunks;
mod direct;
mod fill;
mod host;
mod options;
mod pieces;
mod plan;
mod row;
mod run;
mod staging;
#[cfg(test)]
mod tests;
mod transfer;

pub use batch::CopyBatch;
pub(crate) use builtin::preload;
pub use options::{CopyOptions, Location, SourceOrder};
pub use plan::Engine;

use crate::layout::byte_len;
use crate::{Destination, DeviceBuffer, Error, Result, Source, Stream};
use bytemuck::Pod;
use row::Row;
use run::Manner;
use transfer::Transfer;

impl Stream {
    /// Copies `src` into `dst`, after earlier work on this stream and after any work elsewhere that
    /// conflicts with it.
    ///
    /// Each side may be host, pinned, device or array memory, of any context on any GPU: see
    /// [`Source`] and [`Destination`]. The shapes must be equal, except that a side with one axis,
    /// such as a slice or a buffer, takes the other side's shape in C order.
    ///
    /// The call returns at once, unless a side is ordinary host memory: it is then done with that
    /// memory when it returns, also when it fails. The driver may also block between two pinned sides.
    ///
    /// ```
    /// # cuda_safe_sim::install();
    /// let device = cuda_safe::Device::get(0)?;
    /// let (here, there) = (device.primary_context()?.new_stream()?, device.create_context()?.new_stream()?);
    /// let field = here.upload(&[0, 1, 2, 3, 4, 5, 6, 7])?;
    /// let mut ghost = there.zeroed::<i32>(4)?;
    ///
    /// there.copy(&mut ghost, field.view([2, 2, 2])?.slice((.., .., 1..))?)?;
    /// assert_eq!(there.download(&ghost)?, [1, 3, 5, 7]);
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::ShapeMismatch`]. [`Error::Overlap`] if the sides may share an element.
    /// [`Error::Capture`] for ordinary host memory during a capture.
    #[doc(alias(
        "memcpy",
        "cuMemcpyAsync",
        "cuMemcpy2DAsync",
        "cuMemcpy3DAsync",
        "cuMemcpyPeerAsync",
        "cuMemcpy3DPeerAsync"
    ))]
    #[inline]
    pub fn copy<T>(&self, dst: impl Destination<T>, src: impl Source<T>) -> Result<()> {
        let (dst, src) = (dst.into_destination(), src.into_source());
        match Row::of(&dst, &src) {
            Some(row) if row.is_local_to(self.context()) => row.copy_on_device(self),
            _ => run::copy(self, &Transfer::new(dst, src)?, None, Manner::Queued),
        }
    }

    /// Like [`copy`](Self::copy), on the driver's copy engines and with its attributes.
    ///
    /// # Errors
    /// Also, unless the options are just [`CopyOptions::driver_only`]: [`Error::Capture`] during a
    /// capture, [`Error::InvalidArgument`] on the legacy default stream, and [`Error::Unsupported`]
    /// for [`SourceOrder::DuringCall`] before 12.8.
    #[doc(alias("cuMemcpyWithAttributesAsync", "cuMemcpy3DWithAttributesAsync"))]
    pub fn copy_with<T>(
        &self,
        dst: impl Destination<T>,
        src: impl Source<T>,
        options: CopyOptions,
    ) -> Result<()> {
        run::copy(
            self,
            &Transfer::new(dst.into_destination(), src.into_source())?,
            Some(options),
            Manner::Queued,
        )
    }

    /// Returns the engine that [`copy`](Self::copy), or with options [`copy_with`](Self::copy_with),
    /// would choose, and copies nothing. An engine that then cannot start leaves the copy to the driver.
    ///
    /// # Errors
    /// Those that the copy would be refused with.
    pub fn copy_engine<T>(
        &self,
        dst: impl Destination<T>,
        src: impl Source<T>,
        options: Option<CopyOptions>,
    ) -> Result<Engine> {
        let transfer = Transfer::new(dst.into_destination(), src.into_source())?;
        let queue = self.enter()?;
        run::check_contexts(&queue, &transfer)?;
        Ok(run::plan(&queue, &transfer, options)?.engine)
    }

    /// Allocates a buffer in this stream's context and copies `src` into it, in C order. The source
    /// may be anywhere, so this also clones a buffer or packs a view.
    ///
    /// # Errors
    /// Those of [`zeroed`](Self::zeroed) and of [`copy`](Self::copy).
    #[doc(alias("clone_htod", "cuMemcpyHtoDAsync"))]
    pub fn upload<T: Pod>(&self, src: impl Source<T>) -> Result<DeviceBuffer<T>> {
        let src = src.into_source();
        src.memory
            .resource()
            .map_or(Ok(()), |resource| resource.context.check())?;
        // SAFETY: the copy writes every element, and the buffer is dropped if that fails.
        let buffer = unsafe { self.uninit::<T>(src.dims.len()) }?;
        run::copy(
            self,
            &Transfer::new(buffer.operand(), src)?,
            None,
            Manner::Initialize,
        )?;
        Ok(buffer)
    }

    /// Copies `src` into a new vector, in C order, and blocks until it is there.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`] if the host has no room, and [`Error::Capture`] during a capture.
    #[doc(alias("clone_dtoh", "cuMemcpyDtoHAsync"))]
    pub fn download<T: Pod>(&self, src: impl Source<T>) -> Result<Vec<T>> {
        use crate::memory::Write as _;
        let src = src.into_source();
        let mut elements = zeroed_vec::<T>(src.dims.len())?;
        run::copy(
            self,
            &Transfer::new((&mut elements).into_destination(), src)?,
            None,
            Manner::Queued,
        )?;
        Ok(elements)
    }
}

fn zeroed_vec<T: Pod>(len: usize) -> Result<Vec<T>> {
    let bytes = Some(byte_len::<T>(len)?);
    bytemuck::try_zeroed_vec(len).map_err(|()| Error::OutOfMemory {
        call: "a host allocation",
        bytes,
    })
}
