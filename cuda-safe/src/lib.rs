//! A safe, fast library over the CUDA driver API.
//!
//! New here? The [guide] goes from a first kernel to streams, graphs and testing without a GPU. It also has
//! [recipes](guide::_12_recipes), and [reference pages](guide#reference-pages) with the rules and the limits.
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
//! # A first program needs these
//!
//! | Type | Is | Start with |
//! |---|---|---|
//! | **[`Device`]** | A GPU | [`Device::get`] |
//! | **[`Context`]** | The owner of memory and code on it | [`Device::primary_context`] |
//! | **[`Stream`]** | A queue of work | [`Context::new_stream`], [`Stream::synchronize`] |
//! | **[`DeviceBuffer`]** | Memory on the GPU | [`Stream::upload`], [`Stream::zeroed`], [`Stream::copy`], [`Stream::download`] |
//! | **[`include_kernels!`]** | Kernels that are built with the crate, as safe methods | [`typed`] |
//! | **[`Module`]**, **[`Function`]** | Other loaded code, and a kernel in it | [`Context::load_ptx`], [`Module::function`] |
//! | **[`LaunchConfig`]** | A kernel's grid | [`Stream::launch`] |
//! | **[`Error`]**, **[`Result`]** | What can go wrong | |
//!
//! # The rest, by subject
//!
//! | To | Use | Which come with |
//! |---|---|---|
//! | copy a range | [`ContextRegion`], [`ContextRegionMut`] | [`Source`], [`Destination`], [`Pod`] |
//! | copy a box, a transpose or any strides | [`View`], [`ViewMut`], [`PitchedBuffer`] | [`Layout`], [`Ranges`] |
//! | do that at a rank known only at run time | [`DynView`], [`DynViewMut`] | [`DynLayout`] |
//! | copy many pieces, or tune a copy | [`CopyBatch`], [`CopyOptions`] | [`ViewCell`], [`Engine`], [`SourceOrder`], [`Location`] |
//! | copy while the host goes on | [`PinnedBuffer`], [`PinnedSource`] | [`PinnedRead`], [`PinnedWrite`], [`Pinnable`], [`Refused`] |
//! | share memory between threads, or grow it | [`SharedBuffer`], [`GrowableBuffer`] | |
//! | see and limit who holds the memory | [`MemoryReport`], [`Pool`], [`PinnedPool`] | [`PoolUsage`] |
//! | compile CUDA C++ at run time (feature `nvrtc`) | `Context::compile` | `CompileOptions`, `Compiled` |
//! | pass structs and parts to a kernel | [`Describe`], [`Arg`], [`Partial`], [`Indirect`] | [`KernelArg`], [`KernelArgs`], [`ArgList`], [`Fields`], [`kernel_arg!`], [`Dim3`] |
//! | sample images | [`Array`], [`MipmappedArray`], [`Texture`], [`Surface`] | [`ArrayRegion`], [`ArrayRegionMut`], [`TextureOptions`], [`AddressMode`], [`Texel`] |
//! | load tiles with the tensor accelerator | [`TensorMap`] | [`TensorMapOptions`] |
//! | await, or order by hand | [`Event`], [`Completion`], [`without_ordering`] | |
//! | see what overlapped, why a stream waited, and how long one thing took | [`trace`], [`Stream::time`] | [`Timing`] |
//! | record work once, and replay it | [`Stream::capture`], [`Graph`] | [`Capture`], [`GraphPool`], [`Conditional`] |
//! | work with other libraries | [`Stream::lend`], [`Loan`], [`sys`], each type's `as_raw` and `from_raw` | [`Lend`], [`ContextGuard`] |
//! | exchange tensors (feature `dlpack`) | `DlpackTensor` | `element`, `dlpark` |
//! | share with other processes | [`Export`], [`IpcEvent`] | [`IpcHandle`] |
//! | set a GPU up | [`Partition`], [`driver_version`] | [`Limit`], [`CachePreference`], [`Waiting`] |
//!
//! # Drivers and features
//!
//! The driver is loaded at run time, and any from 11.8 on will do. Building needs no toolkit.
//!
//! | Feature | Adds |
//! |---|---|
//! | `bindgen` (default) | bindings from this machine's `cuda.h` where it is new enough, in place of the packaged ones |
//! | `nvrtc` | `Context::compile`, for CUDA C++ at run time |
//! | `ndarray` | its arrays and views as sources and destinations |
//! | `dlpack` | `DlpackTensor` and `into_dlpack`, to exchange tensors with PyTorch and others |
//! | `nvtx` | a named range for each operation in NVIDIA's profilers; it needs a C compiler |
//! | `half` | `f16` and `bf16` elements |

// The tests of schedules build this source again, and its unit tests are not theirs.
#![cfg(not(all(test, shuttle)))]

mod args;
mod array;
mod background;
mod context;
mod copy;
mod driver;
mod error;
mod graph;
#[cfg(any(doc, doctest))]
pub mod guide;
mod identity;
mod interop;
mod kernel;
mod layout;
mod memory;
mod order;
#[cfg(test)]
mod properties;
mod stream;
mod sync;
pub mod trace;
mod tuples;
mod view;

/// Plain data, for which any bytes are a valid value: what GPU memory can hold. Derive it with the
/// `bytemuck` crate.
#[doc(no_inline)]
pub use bytemuck::Pod;
/// The raw driver API.
pub use cuda_sys as sys;
/// The crate whose types stand for DLPack's.
#[cfg(feature = "dlpack")]
pub use dlpark;

pub use args::{
    Arg, ArgList, Describe, Destination, Fields, Indirect, KernelArg, KernelArgs, Lend, Loan,
    Partial, Source, TensorMap, TensorMapOptions, without_ordering,
};
pub use array::{
    AddressMode, Array, ArrayRegion, ArrayRegionMut, MipmappedArray, Surface, Texel, Texture,
    TextureOptions,
};
pub use context::{CachePreference, Context, ContextGuard, Device, Limit, Waiting};
pub use copy::{CopyBatch, CopyOptions, Engine, Location, SourceOrder};
#[cfg(feature = "nvrtc")]
#[doc(inline)]
pub use cuda_safe_compile::{CompileOptions, Compiled};
pub use driver::driver_version;
pub use error::{Error, MemoryReport, Refused, Result};
pub use graph::{Capture, Conditional, Graph, GraphPool};
#[cfg(feature = "dlpack")]
pub use interop::{DlpackTensor, element};
pub use interop::{Export, IpcEvent, IpcHandle};
pub use kernel::{Dim3, Function, LaunchConfig, Module, typed};
pub use layout::{DynLayout, Layout, Ranges};
pub use memory::{
    DeviceBuffer, GrowableBuffer, Pinnable, PinnedBuffer, PinnedPool, PinnedRead, PinnedSource,
    PinnedWrite, PitchedBuffer, Pool, PoolUsage, SharedBuffer,
};
pub use stream::{Completion, Event, Partition, Stream, Timing};
pub use view::{ContextRegion, ContextRegionMut, DynView, DynViewMut, View, ViewCell, ViewMut};

/// What [`kernel_arg!`] expands to, and what `cuda-safe-cudarc` calls. It is no part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::args::{
        Addresses, Argument, Collect, ToArgument, collect_described, lend_locked,
    };
}
