//! The arrays and views of `ndarray` as host operands.

use super::sides::{Read, Write, operands};
use super::{Destination, Source};
use crate::view::{Memory, Operand};
use ::ndarray::{ArrayBase, ArrayView, ArrayViewMut, Data, DataMut, Dimension};
use bytemuck::Pod;

fn operand<'a, T>(first: *const T, shape: &[usize], strides: &[isize]) -> Operand<'a> {
    let mut axes: Vec<_> = shape.iter().copied().zip(strides.iter().copied()).collect();
    Operand::shaped::<T>(Memory::Host, first.expose_provenance() as u64, &mut axes)
}

operands! {
    Source, |array| operand(array.as_ptr(), array.shape(), array.strides());
    [T: Pod, D: Dimension] ArrayView<'_, T, D>,
    [T: Pod, S: Data<Elem = T>, D: Dimension] &ArrayBase<S, D>,
}
operands! {
    Destination, |array| {
        // A shared array gets its own copy here, which may have other strides.
        let mut view = array.view_mut();
        operand(view.as_mut_ptr(), view.shape(), view.strides())
    };
    [T: Pod, D: Dimension] ArrayViewMut<'_, T, D>,
    [T: Pod, S: DataMut<Elem = T>, D: Dimension] &mut ArrayBase<S, D>,
}
