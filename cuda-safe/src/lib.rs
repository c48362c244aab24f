//! A safe, fast library over the CUDA driver API.
//!
//! New here? The [guide] goes from a first kernel to streams, graphs and testing without a GPU.
//!
//! ```
//! # cuda_safe_sim::install();
//! use cuda_safe::Device;
//!
//! let device = Device::get(0)?;
//! let (a, b) = (device.primary_context()?, device.create_context()?);
//! let (on_a, on_b) = (a.new_stream()?, b.new_stream()?);
//!
//! let field = on_a.upload(&[0.0, 1.0, 2.0, 3.0, 4.0, 5.0])?;
//! let mut ghost = on_b.zeroed::<f64>(2)?;
//!
//! // Strided, between contexts, and ordered after the upload.
//! on_b.copy(&mut ghost, field.view([2, 3])?.slice((.., 2..))?)?;
//! assert_eq!(on_b.download(&ghost)?, [2.0, 5.0]);
//! # Ok::<(), cuda_safe::Error>(())
//! ```
//!
//! The destination comes first, and sizes count elements. No context has to be made current, and no
//! event placed: a shared borrow is a read, a mutable borrow is a write, and streams wait for each
//! other where those conflict.
//!
//! | To | See |
//! |---|---|
//! | start | [`Device`], [`Context`], [`Stream`] |
//! | allocate | [`Stream::zeroed`], [`Stream::upload`], [`Context::zeroed_pinned`], [`Stream::zeroed_pitched`], [`Stream::zeroed_array`], [`Pool`] |
//! | name a part | [`ContextRegion`], [`View`], [`DynView`], [`ViewCell`], [`Layout`] |
//! | own a part, or share memory between threads | [`SharedBuffer`] |
//! | copy | [`Stream::copy`], [`Stream::download`], [`Stream::fill`], [`CopyOptions`], [`CopyBatch`] |
//! | run kernels | [`Context::load_ptx`], [`Stream::launch`], [`KernelArg`], [`Texture`] |
//! | say what a kernel touches | [`Partial`], [`Indirect`], [`Arg`], [`Describe`] |
//! | wait, await, replay | [`Stream::synchronize`], [`Event`], [`Completion`], [`Graph`], [`Capture`] |
//! | work with other libraries | [`Stream::lend`], [`Stream::loan`], [`Context::make_current`], each type's `as_raw` and `from_raw`, [`sys`] |
//! | grow in place, or use memory that others own | [`GrowableBuffer`], [`Context::pin`], [`DeviceBuffer::from_owner`] |
//! | see who holds the memory | [`Context::memory_report`] |
//! | share with other processes | [`Export`], [`IpcEvent`] |
//! | give streams a part of the GPU | [`Partition`] |
//! | order by hand | [`without_ordering`] |
//!
//! The driver is loaded at run time, and any from 11.8 on will do. Building needs no toolkit.
//!
//! | Feature | Adds |
//! |---|---|
//! | `bindgen` (default) | bindings from this machine's `cuda.h` where it is new enough, in place of the packaged ones |
//! | `nvrtc` | `Context::compile`, for CUDA C++ at run time |
//! | `ndarray` | its arrays and views as sources and destinations |
//! | `dlpack` | `DlpackTensor` and `into_dlpack`, to exchange tensors with PyTorch and others |
//! | `half` | `f16` and `bf16` elements |

// The tests of schedules build this source again, and its unit tests are not theirs.
#![cfg(not(all(test, shuttle)))]

mod background;
mod context;
mod copy;
mod device;
mod driver;
mod error;
mod event;
mod future;
mod graph;
#[cfg(any(doc, doctest))]
pub mod guide;
mod identity;
mod ipc;
mod kernel;
mod layout;
mod memory;
mod memory_report;
mod order;
mod partition;
#[cfg(test)]
mod properties;
mod refused;
mod stream;
mod sync;
mod tuples;

/// Plain data, for which any bytes are a valid value: what GPU memory can hold. Derive it with the
/// `bytemuck` crate.
#[doc(no_inline)]
pub use bytemuck::Pod;
/// The raw driver API.
pub use cuda_sys as sys;
/// The crate whose types stand for DLPack's.
#[cfg(feature = "dlpack")]
pub use dlpark;

pub use context::{CachePreference, Context, ContextGuard, Limit, Waiting};
pub use copy::{CopyBatch, CopyOptions, Engine, Location, SourceOrder};
#[cfg(feature = "nvrtc")]
#[doc(inline)]
pub use cuda_safe_compile::{CompileOptions, Compiled};
pub use device::Device;
pub use driver::driver_version;
pub use error::{Error, Result};
pub use event::Event;
pub use future::Completion;
pub use graph::{Capture, Graph, GraphPool};
pub use ipc::{Export, IpcEvent, IpcHandle};
pub use kernel::{Dim3, Function, KernelArg, KernelArgs, LaunchConfig, Module};
pub use layout::{DynLayout, Layout, Ranges};
#[cfg(feature = "dlpack")]
pub use memory::DlpackTensor;
pub use memory::{
    AddressMode, Arg, Array, ArrayRegion, ArrayRegionMut, ContextRegion, ContextRegionMut,
    Describe, Destination, DeviceBuffer, DynView, DynViewMut, Fields, GrowableBuffer, Indirect,
    Lend, Loan, MipmappedArray, Partial, Pinnable, PinnedBuffer, PinnedPool, PinnedRead,
    PinnedSource, PinnedWrite, PitchedBuffer, Pool, PoolUsage, SharedBuffer, Source, Surface,
    Texel, Texture, TextureOptions, View, ViewCell, ViewMut,
};
pub use memory::{TensorMap, TensorMapOptions, without_ordering};
pub use memory_report::MemoryReport;
pub use partition::Partition;
pub use refused::Refused;
pub use stream::Stream;

/// What [`kernel_arg!`] expands to. It is no part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::kernel::{Argument, ToArgument};
    pub use crate::memory::{Addresses, Collect, collect_described};
}
