//! Lent memory, with the traits that cudarc's libraries take.

use crate::link::Link;
use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{CudaStream, DevicePtr, DevicePtrMut, DeviceSlice, SyncOnDrop};
use std::sync::Arc;

/// Lent elements that a library may read.
#[derive(Debug)]
pub struct Slice<'a, T> {
    pub(crate) first: *const T,
    pub(crate) len: usize,
    pub(crate) link: &'a Link<'a>,
}

/// Lent elements that a library may read and write.
#[derive(Debug)]
pub struct SliceMut<'a, T> {
    pub(crate) first: *mut T,
    pub(crate) len: usize,
    pub(crate) link: &'a Link<'a>,
}

macro_rules! readable {
    ($($slice:ident),*) => {$(
        impl<'a, T> $slice<'a, T> {
            /// Gives the elements a library's own type of the same size, which need not be `Pod`. cuFFT's `float2` is one.
            ///
            /// # Safety
            /// Each element must be valid and aligned as a `U`.
            pub unsafe fn cast<U>(self) -> $slice<'a, U> {
                const { assert!(size_of::<T>() == size_of::<U>(), "the two types differ in size") };
                $slice { first: self.first.cast(), len: self.len, link: self.link }
            }
        }

        impl<T> DeviceSlice<T> for $slice<'_, T> {
            fn len(&self) -> usize {
                self.len
            }

            fn stream(&self) -> &Arc<CudaStream> {
                self.link.stream
            }
        }

        impl<T> DevicePtr<T> for $slice<'_, T> {
            #[inline]
            fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
                (self.first as CUdeviceptr, self.link.admit(stream))
            }
        }
    )*};
}
readable!(Slice, SliceMut);

impl<T> DevicePtrMut<T> for SliceMut<'_, T> {
    #[inline]
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        self.device_ptr(stream)
    }
}
