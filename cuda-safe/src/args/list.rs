//! A kernel's arguments, added one by one.

use crate::KernelArg;
use std::fmt;

/// A list of arguments that is built step by step, and owns what it is given. A launch takes `&list`, and checks and
/// orders it like a tuple.
///
/// ```
/// use cuda_safe::{ArgList, DeviceBuffer};
///
/// // void blend(float* out, const float* first, float weight, const float* second, float weight, ...)
/// fn arguments<'a>(out: &'a mut DeviceBuffer<f32>, inputs: &'a [DeviceBuffer<f32>]) -> ArgList<'a> {
///     let mut list = ArgList::new();
///     list.push(out);
///     for input in inputs {
///         list.push(input).push(1.0 / inputs.len() as f32);
///     }
///     list
/// }
/// ```
///
/// To give it a [`SharedBuffer`](crate::SharedBuffer) to keep, push `Arg(handle)`, which counts as written, or
/// `Arg(Rc::new(handle))`, which counts as read.
#[derive(Default)]
pub struct ArgList<'a>(pub(super) Vec<Box<dyn KernelArg + 'a>>);

impl<'a> ArgList<'a> {
    /// Returns an empty list.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an argument after the others.
    #[doc(alias = "arg")]
    pub fn push(&mut self, argument: impl KernelArg + 'a) -> &mut Self {
        self.0.push(Box::new(argument));
        self
    }
}

impl fmt::Debug for ArgList<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ArgList of {} arguments", self.0.len())
    }
}
