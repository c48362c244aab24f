//! Boxes within CUDA arrays.

use super::Texel;
use crate::view::Operand;
use crate::view::strided::{Strided, boxed};
use crate::{Ranges, Result};
use std::fmt;
use std::marker::PhantomData;

/// A box within an [`Array`](crate::Array) or a mipmap's level, for reading.
#[derive(Clone, Copy)]
pub struct ArrayRegion<'a, T, const N: usize> {
    strided: Strided<'a, N>,
    _borrow: PhantomData<&'a [T]>,
}

/// A box within an [`Array`](crate::Array) or a mipmap's level, for writing.
pub struct ArrayRegionMut<'a, T, const N: usize> {
    strided: Strided<'a, N>,
    _borrow: PhantomData<&'a mut [T]>,
}

boxed!(ArrayRegion, Texel);
boxed!(ArrayRegionMut, Texel);

impl<T: Texel, const N: usize> ArrayRegionMut<'_, T, N> {
    /// Borrows the box for a method that would consume it.
    pub fn reborrow(&mut self) -> ArrayRegionMut<'_, T, N> {
        ArrayRegionMut::new(self.strided)
    }

    /// Borrows the box for reading.
    pub fn as_region(&self) -> ArrayRegion<'_, T, N> {
        ArrayRegion::new(self.strided)
    }
}
