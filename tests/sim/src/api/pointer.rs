//! Pointers that arrive from C. Only a caller of the driver makes these, and vouches for them as on a real one.

use std::ffi::{CStr, c_char};
use std::ptr::NonNull;
use std::slice;

use super::prelude::{Outcome, valid};

/// Where a result goes.
#[repr(transparent)]
pub(super) struct Out<T>(NonNull<T>);

impl<T> Out<T> {
    pub fn set(&self, value: T) -> Outcome {
        // SAFETY: the caller of the driver gave this pointer for a `T` to be written.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }

    /// Writes the low `size` bytes of `value`.
    ///
    /// # Safety
    /// The caller of the driver must have promised `size` bytes.
    pub unsafe fn set_sized(&self, value: u64, size: usize) {
        let bytes = &value.to_le_bytes()[..size];
        // SAFETY: there is room for `size` bytes.
        unsafe { self.0.as_ptr().cast::<u8>().copy_from(bytes.as_ptr(), size) };
    }
}

/// An array whose length is given elsewhere.
#[repr(transparent)]
pub(super) struct List<T>(*mut T);

impl<T> List<T> {
    /// For an array that the caller of the driver passed inside another argument.
    pub fn at(address: usize) -> Self {
        List(address as *mut T)
    }

    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// `length` is what the driver's documentation says that the array holds.
    pub fn take(&self, length: usize) -> Outcome<&[T]> {
        if length == 0 {
            return Ok(&[]);
        }
        valid(!self.is_null())?;
        // SAFETY: the caller of the driver gave an array of this length, which it leaves alone during the call.
        Ok(unsafe { slice::from_raw_parts(self.0, length) })
    }

    /// Writes an element, at an index within the documented length.
    pub fn put(&mut self, index: usize, value: T) -> Outcome {
        valid(!self.is_null())?;
        // SAFETY: the caller of the driver gave this array to be written.
        unsafe { self.0.add(index).write(value) };
        Ok(())
    }
}

impl List<u8> {
    /// Writes as much of `text` as fits in `room` bytes with a NUL after it, and returns its length.
    pub fn put_text(&mut self, text: &str, room: usize) -> Outcome<usize> {
        let Some(length) = room.checked_sub(1).map(|room| room.min(text.len())) else {
            return Ok(0);
        };
        for (index, byte) in text.bytes().take(length).chain([0]).enumerate() {
            self.put(index, byte)?;
        }
        Ok(length)
    }
}

/// A C string.
#[repr(transparent)]
pub(super) struct Text(*const c_char);

impl Text {
    pub fn bytes(&self) -> Outcome<&[u8]> {
        valid(!self.0.is_null())?;
        // SAFETY: the caller of the driver gave a C string, or a binary image, whose header holds a zero byte.
        Ok(unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }
}
