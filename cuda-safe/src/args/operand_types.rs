//! The one list of the types that name device or pinned memory.

/// Calls `$each!(... holding form [generics] type)` for each of them.
///
/// The holding is `owner`, `part`, `reader`, `shared`, `mutable` or `cell`. A kernel gets a `flat` type as a pointer, and
/// a `view` or a `dyn_view` as the struct of that name. Each has a method `operand`.
macro_rules! for_each_memory {
    ($($each:ident)::+ ! ($($first:tt)*)) => {
        $($each)::+!($($first)* owner flat [T: Pod] $crate::DeviceBuffer<T>);
        $($each)::+!($($first)* owner flat [T: Pod] $crate::GrowableBuffer<T>);
        $($each)::+!($($first)* owner flat [T: Pod] $crate::PinnedBuffer<T>);
        $($each)::+!($($first)* reader flat [T: Pod] $crate::PinnedSource<T>);
        $($each)::+!($($first)* part flat [T: Pod] $crate::SharedBuffer<T>);
        $($each)::+!($($first)* owner view [T: Pod, const N: usize] $crate::PitchedBuffer<T, N>);
        $($each)::+!($($first)* shared flat [T: Pod] $crate::ContextRegion<'_, T>);
        $($each)::+!($($first)* mutable flat [T: Pod] $crate::ContextRegionMut<'_, T>);
        $($each)::+!($($first)* shared view [T: Pod, const N: usize] $crate::View<'_, T, N>);
        $($each)::+!($($first)* mutable view [T: Pod, const N: usize] $crate::ViewMut<'_, T, N>);
        $($each)::+!($($first)* cell view [T: Pod, const N: usize] $crate::ViewCell<'_, T, N>);
        $($each)::+!($($first)* shared dyn_view [T: Pod] $crate::DynView<'_, T>);
        $($each)::+!($($first)* mutable dyn_view [T: Pod] $crate::DynViewMut<'_, T>);
    };
}

/// Calls `$each!(mode form [generics] type)` for each way to pass them, by value or borrowed.
///
/// The mode is `Read`, `Write`, or `Both` for a type that can be either side of a copy.
macro_rules! for_each_operand {
    ($each:ident) => {
        $crate::args::for_each_memory!(crate::args::for_each_operand!($each));
    };
    ($each:ident owner $form:ident $generics:tt $type:ty) => {
        $each!(Read $form $generics &$type);
        $each!(Write $form $generics &mut $type);
    };
    ($each:ident part $($rest:tt)*) => {
        $crate::args::for_each_operand!($each owner $($rest)*);
    };
    ($each:ident reader $form:ident $generics:tt $type:ty) => {
        $each!(Read $form $generics &$type);
    };
    ($each:ident shared $form:ident $generics:tt $type:ty) => {
        $each!(Read $form $generics $type);
        $each!(Read $form $generics &$type);
    };
    ($each:ident mutable $form:ident $generics:tt $type:ty) => {
        $each!(Write $form $generics $type);
        $crate::args::for_each_operand!($each owner $form $generics $type);
    };
    ($each:ident cell $form:ident $generics:tt $type:ty) => {
        $each!(Both $form $generics $type);
        $each!(Read $form $generics &$type);
    };
}
pub(crate) use {for_each_memory, for_each_operand};
