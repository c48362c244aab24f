//! What a caller can ask of a copy.

use super::plan::Engines;
use crate::Device;

/// When a copy may read its source. None of them lets safe code race: a source with an unfinished
/// writer is always read in stream order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "CUmemcpySrcAccessOrder")]
pub enum SourceOrder {
    /// After the earlier work on the stream.
    #[default]
    Stream,
    /// Before the call returns. It blocks wherever the driver cannot be trusted to do that by itself,
    /// and needs a 12.8 driver.
    DuringCall,
    /// Whenever the driver likes, also ahead of the stream.
    Any,
}

/// Where memory that can move is expected to be. The driver ignores the hint for any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "CUmemLocation")]
pub enum Location {
    /// On this GPU.
    Device(Device),
    /// Anywhere on the host.
    Host,
    /// On this NUMA node of the host.
    HostNuma(u16),
}

/// Options for flat, strided and batched copies.
///
/// [`new`](Self::new) keeps the built-in kernels and staging, which often beat the driver. Start from
/// [`driver_only`](Self::driver_only) for the driver's own copies.
///
/// ```
/// # cuda_safe_sim::install();
/// use cuda_safe::{CopyOptions, Device, SourceOrder};
///
/// let stream = Device::get(0)?.primary_context()?.new_stream()?;
/// let mut buffer = stream.zeroed::<u8>(3)?;
///
/// let options = CopyOptions::new().source_order(SourceOrder::Any).overlap_with_compute();
/// stream.copy_with(&mut buffer, &[1, 2, 3], options)?;
/// assert_eq!(stream.download(&buffer)?, [1, 2, 3]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
#[doc(alias = "CUmemcpyAttributes")]
pub struct CopyOptions {
    pub(super) attributes: Option<Attributes>,
    pub(super) engines: Engines,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Attributes {
    pub(super) order: SourceOrder,
    pub(super) overlap: bool,
    pub(super) src_hint: Option<Location>,
    pub(super) dst_hint: Option<Location>,
}

impl CopyOptions {
    /// Returns options that choose the engine as [`Stream::copy`](crate::Stream::copy) does. The source order
    /// holds on every engine, and the other options reach the driver when it is the one that copies.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns options that keep every layout with the driver, however many calls that takes. Until
    /// another option is set, they use its plain calls, and so work in a capture and on the legacy stream.
    pub fn driver_only() -> Self {
        Self {
            attributes: None,
            engines: Engines::DriverOnly,
        }
    }

    /// Sets when the source may be read.
    pub fn source_order(self, order: SourceOrder) -> Self {
        self.with(|attributes| attributes.order = order)
    }

    /// Asks the driver to leave the multiprocessors to kernels, even if that makes the copy slower. With
    /// [`driver_only`](Self::driver_only), our own kernels leave them too.
    pub fn overlap_with_compute(self) -> Self {
        self.with(|attributes| attributes.overlap = true)
    }

    /// Says where the source is expected to be.
    pub fn source_hint(self, location: Location) -> Self {
        self.with(|attributes| attributes.src_hint = Some(location))
    }

    /// Says where the destination is expected to be.
    pub fn destination_hint(self, location: Location) -> Self {
        self.with(|attributes| attributes.dst_hint = Some(location))
    }

    pub(super) fn is_fastest(self) -> bool {
        self.engines == Engines::Fastest
    }

    fn with(mut self, change: impl FnOnce(&mut Attributes)) -> Self {
        change(self.attributes.get_or_insert_default());
        self
    }
}
