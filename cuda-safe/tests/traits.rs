//! The traits that the types have and lack. `tests/misuse` has the programs that must not compile.
//!
//! A missing trait is asserted here where it can be: the compiler's message for one quotes the
//! library's private parts and the standard library's source, and so differs between machines.

use cuda_safe::*;
use static_assertions::{assert_impl_all, assert_not_impl_any};

const _: () = {
    const fn crosses_threads<T: Send + Sync>() {}
    crosses_threads::<(Device, Context, Stream, Event, Completion, Error)>();
    crosses_threads::<(Module, Function, Graph, Texture, Surface, Pool<'_>)>();
    crosses_threads::<(DeviceBuffer<f32>, PinnedBuffer<f32>, PitchedBuffer<f32, 2>)>();
    crosses_threads::<(Array<f32, 2>, MipmappedArray<f32, 2>)>();
    crosses_threads::<(ContextRegion<'_, f32>, ContextRegionMut<'_, f32>)>();
    crosses_threads::<(View<'_, f32, 2>, ViewMut<'_, f32, 2>, ViewCell<'_, f32, 2>)>();
    crosses_threads::<(ArrayRegion<'_, f32, 2>, ArrayRegionMut<'_, f32, 2>)>();
    crosses_threads::<(SharedBuffer<f32>, DynView<'_, f32>, DynViewMut<'_, f32>)>();
    crosses_threads::<GrowableBuffer<f32>>();
    crosses_threads::<TensorMap<ViewMut<'_, f32, 2>>>();
    crosses_threads::<(GraphPool, PinnedPool<'_>, Partial<&DeviceBuffer<f32>>)>();
    crosses_threads::<(PinnedRead<'_, f32>, PinnedWrite<'_, f32>)>();
};

// A guard changes its own thread's stack.
assert_not_impl_any!(ContextGuard: Send, Sync, Clone);
assert_not_impl_any!(Capture: Send, Sync, Clone);

// A copy of any of these would be a second way to write the same memory.
assert_not_impl_any!(DeviceBuffer<u8>: Clone);
assert_not_impl_any!(PinnedBuffer<u8>: Clone);
assert_not_impl_any!(ContextRegionMut<'static, u8>: Clone);
assert_not_impl_any!(ViewMut<'static, u8, 1>: Clone);
assert_not_impl_any!(TensorMap<ViewMut<'static, u8, 1>>: Clone);

// `ui/elements.rs` shows that a buffer needs `Pod`.
assert_not_impl_any!(String: Pod, KernelArg);
assert_not_impl_any!(bool: Pod, KernelArg);
assert_not_impl_any!(&'static u32: Pod, KernelArg);

// Both sides of a copy have one element type, and a shared borrow is never written.
assert_impl_all!(&'static DeviceBuffer<u32>: Source<u32>);
assert_impl_all!(&'static mut DeviceBuffer<u32>: Destination<u32>);
assert_not_impl_any!(&'static DeviceBuffer<u32>: Source<f32>, Destination<u32>);
assert_not_impl_any!(&'static mut DeviceBuffer<u32>: Destination<f32>);
assert_not_impl_any!(&'static [u32]: Source<i32>, Destination<u32>, KernelArg, Lend);
assert_not_impl_any!(ContextRegion<'static, u32>: Source<u8>, Destination<u32>);
assert_not_impl_any!(&'static ContextRegionMut<'static, u32>: Destination<u32>);
assert_not_impl_any!(View<'static, u32, 2>: Source<f32>, Destination<u32>);
assert_not_impl_any!(&'static Array<u32, 2>: Source<f32>, Destination<u32>);
assert_not_impl_any!(&'static SharedBuffer<u32>: Destination<u32>);
assert_not_impl_any!(&'static ViewCell<'static, u32, 1>: Destination<u32>);
assert_not_impl_any!(DynView<'static, u32>: Source<f32>, Destination<u32>);
assert_not_impl_any!(DynViewMut<'static, u32>: Clone);

// A batch writes through a shared borrow, and a loan may be of a thread's own stream.
assert_impl_all!(CopyBatch<'static>: Send);
assert_not_impl_any!(CopyBatch<'static>: Sync);
assert_not_impl_any!(Loan<'static, &'static DeviceBuffer<u8>>: Send, Sync, Clone);

// Host memory cannot hide in a description, and only memory can be absent.
assert_impl_all!(SharedBuffer<u8>: Clone, Describe);
assert_not_impl_any!(*const u8: Describe);
assert_not_impl_any!(Option<u32>: Describe);
assert_not_impl_any!(Option<&'static DeviceBuffer<u8>>: KernelArg);
