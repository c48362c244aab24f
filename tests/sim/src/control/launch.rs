//! What a kernel written as a host function sees.

use super::protocol::{BadAccess, Running};

/// A number that a kernel can take as an argument, load or store.
pub trait Scalar: Copy {
    /// The number's bytes.
    type Bytes: AsRef<[u8]> + AsMut<[u8]> + Default;
    /// Builds the number from its bytes.
    fn from_bytes(bytes: Self::Bytes) -> Self;
    /// Returns the number's bytes.
    fn to_bytes(self) -> Self::Bytes;
}

macro_rules! scalars {
    ($($number:ty)*) => {$(
        impl Scalar for $number {
            type Bytes = [u8; size_of::<$number>()];
            fn from_bytes(bytes: Self::Bytes) -> Self {
                Self::from_ne_bytes(bytes)
            }
            fn to_bytes(self) -> Self::Bytes {
                self.to_ne_bytes()
            }
        }
    )*};
}
scalars!(u8 u16 u32 u64 usize i8 i16 i32 i64 isize f32 f64);

/// One launch of a registered kernel: the whole grid, not one thread.
pub struct Launch<'a>(pub(super) &'a mut dyn Running);

impl Launch<'_> {
    /// Returns the grid's size in blocks.
    pub fn grid(&self) -> [u32; 3] {
        self.0.grid()
    }

    /// Returns a block's size in threads.
    pub fn block(&self) -> [u32; 3] {
        self.0.block()
    }

    /// Returns the bytes of an argument.
    ///
    /// # Panics
    /// If the kernel has no such parameter.
    pub fn arg_bytes(&self, index: usize) -> &[u8] {
        let bytes = self.0.argument(index);
        bytes.unwrap_or_else(|| panic!("the kernel has no parameter {index}"))
    }

    /// Returns an argument. A pointer is a `u64`.
    ///
    /// # Panics
    /// If the kernel has no such parameter, or it has another size.
    pub fn arg<T: Scalar>(&self, index: usize) -> T {
        let mut bytes = T::Bytes::default();
        bytes.as_mut().copy_from_slice(self.arg_bytes(index));
        T::from_bytes(bytes)
    }

    /// Fills `bytes` from memory.
    ///
    /// # Errors
    /// If the range is not within one allocation that the kernel can reach.
    pub fn read_bytes(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), BadAccess> {
        self.0.read(address, bytes)
    }

    /// Writes `bytes` to memory.
    ///
    /// # Errors
    /// As for [`Launch::read_bytes`].
    pub fn write_bytes(&mut self, address: u64, bytes: &[u8]) -> Result<(), BadAccess> {
        self.0.write(address, bytes)
    }

    /// Loads element `index` of the array at `base`.
    ///
    /// # Errors
    /// As for [`Launch::read_bytes`].
    pub fn load<T: Scalar>(&mut self, base: u64, index: usize) -> Result<T, BadAccess> {
        let mut bytes = T::Bytes::default();
        self.read_bytes(element::<T>(base, index), bytes.as_mut())?;
        Ok(T::from_bytes(bytes))
    }

    /// Stores element `index` of the array at `base`.
    ///
    /// # Errors
    /// As for [`Launch::read_bytes`].
    pub fn store<T: Scalar>(&mut self, base: u64, index: usize, value: T) -> Result<(), BadAccess> {
        self.write_bytes(element::<T>(base, index), value.to_bytes().as_ref())
    }
}

fn element<T>(base: u64, index: usize) -> u64 {
    base.wrapping_add(index.wrapping_mul(size_of::<T>()) as u64)
}
