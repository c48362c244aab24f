//! The one list of the types that name device or pinned memory.

/// Calls `$each!(mode form [generics] type)` for each of them.
///
/// The mode is `Read`, `Write`, or `Both` for a type that can be either side of a copy. A kernel gets
/// a `flat` type as a pointer, and a `view` as the struct of that name. Each has a method `operand`.
macro_rules! for_each_operand {
    ($each:ident) => {
        $crate::memory::for_each_operand!(@owner $each flat [T: Pod] $crate::DeviceBuffer<T>);
        $crate::memory::for_each_operand!(@owner $each flat [T: Pod] $crate::PinnedBuffer<T>);
        $crate::memory::for_each_operand!(@owner $each view [T: Pod, const N: usize] $crate::PitchedBuffer<T, N>);
        $crate::memory::for_each_operand!(
            @parts $each flat [T: Pod] $crate::ContextRegion<'_, T>, $crate::ContextRegionMut<'_, T>
        );
        $crate::memory::for_each_operand!(
            @parts $each view [T: Pod, const N: usize] $crate::View<'_, T, N>, $crate::ViewMut<'_, T, N>
        );
        $each!(Both view [T: Pod, const N: usize] $crate::ViewCell<'_, T, N>);
    };
    (@owner $each:ident $form:ident $generics:tt $type:ty) => {
        $each!(Read $form $generics &$type);
        $each!(Write $form $generics &mut $type);
    };
    (@parts $each:ident $form:ident $generics:tt $shared:ty, $mutable:ty) => {
        $each!(Read $form $generics $shared);
        $each!(Read $form $generics &$shared);
        $each!(Write $form $generics $mutable);
        $crate::memory::for_each_operand!(@owner $each $form $generics $mutable);
    };
}
pub(crate) use for_each_operand;
