//! The caller's own types as kernel arguments and loans.

mod claims;
mod fields;
mod members;
mod partial;
mod unordered;

pub use fields::Fields;
pub(crate) use fields::{DYN_RANK, check_unclaimed};
pub use partial::Partial;
pub(crate) use partial::Whole;
pub use unordered::without_ordering;

use crate::Result;

/// A type that says which values and which memory it consists of, in the order of a C struct.
///
/// One description serves [`Stream::launch`](crate::Stream::launch), [`Stream::lend`](crate::Stream::lend)
/// and [`without_ordering`](crate::without_ordering). After [`kernel_arg!`](crate::kernel_arg), the first two take
/// `&value`, which reads all its memory, and `&mut value`, which also writes all that can be written.
///
/// ```
/// use cuda_safe::{Describe, Fields, Result, SharedBuffer};
///
/// // struct Tensor { float* data; unsigned rows, columns; };
/// struct Tensor { data: SharedBuffer<f32>, rows: u32, columns: u32 }
///
/// impl Describe for Tensor {
///     fn describe<'a>(&'a self, fields: &mut Fields<'a>) -> Result<()> {
///         fields.member(&self.data)?;
///         fields.value([self.rows, self.columns])
///     }
/// }
/// cuda_safe::kernel_arg!(Tensor);
/// ```
///
/// These implement it already, as members or inside an [`Arg`]:
///
/// | Rust | C |
/// |---|---|
/// | buffers, regions, views, textures, surfaces, tensor maps, [`Partial`] | as a [`KernelArg`](crate::KernelArg) |
/// | numbers, `bool` | the same type |
/// | an `Option` of a buffer, a region or a view | the same, with a null pointer for `None` |
/// | a tuple | a struct |
/// | an array, a slice, a `Vec` | an array |
/// | `&`, `Arc` or `Rc` of an implementor; `&mut` or `Box` of one | the implementor, only read; as it is |
/// | [`Indirect`] | nothing |
/// | a CUDA array, an imported tensor | none: they are for `without_ordering` alone, and a launch or a loan refuses them |
pub trait Describe {
    /// Adds each member to `fields`, in order.
    ///
    /// # Errors
    /// Any. The launch or the loan then fails with it, before anything is queued.
    fn describe<'a>(&'a self, fields: &mut Fields<'a>) -> Result<()>;
}

/// Passes anything that implements [`Describe`] as one argument, or lends it.
///
/// ```
/// use cuda_safe::{Arg, DeviceBuffer, KernelArgs};
///
/// // struct Inputs { const float* all[3]; };
/// // void sum(float* out, Inputs inputs, const float* bias, bool negate)
/// fn arguments<'a>(
///     out: &'a mut DeviceBuffer<f32>,
///     inputs: &'a [DeviceBuffer<f32>; 3],
///     bias: Option<&'a DeviceBuffer<f32>>,
/// ) -> impl KernelArgs {
///     (out, Arg(inputs), Arg(bias), Arg(true))
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Arg<D>(pub D);

/// Memory that a kernel reaches through a table of pointers. It is ordered like an argument, and takes no
/// parameter.
///
/// ```
/// use cuda_safe::{DeviceBuffer, Indirect, KernelArgs};
///
/// // void scale_all(float** table, float factor)
/// fn arguments<'a>(table: &'a DeviceBuffer<u64>, all: &'a mut [DeviceBuffer<f32>]) -> impl KernelArgs {
///     (table, 2.0f32, Indirect(all))
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Indirect<D>(pub D);

impl<D: Describe> Describe for Arg<D> {
    fn describe<'a>(&'a self, fields: &mut Fields<'a>) -> Result<()> {
        self.0.describe(fields)
    }
}

impl<D: Describe> Describe for Indirect<D> {
    fn describe<'a>(&'a self, fields: &mut Fields<'a>) -> Result<()> {
        fields.on_trust(|fields| fields.without_bytes(&self.0))
    }
}

/// Makes `&T` and `&mut T` kernel arguments and lendable, for a type `T` that implements [`Describe`].
/// Generic parameters go first, in square brackets.
///
/// ```
/// use cuda_safe::{Describe, DeviceBuffer, Fields, Pod, Result};
///
/// struct Vector<T>(DeviceBuffer<T>);
///
/// impl<T: Pod> Describe for Vector<T> {
///     fn describe<'a>(&'a self, fields: &mut Fields<'a>) -> Result<()> {
///         fields.member(&self.0)
///     }
/// }
/// cuda_safe::kernel_arg!([T: Pod] Vector<T>);
/// ```
#[macro_export]
macro_rules! kernel_arg {
    (@by_value [$($generics:tt)*] $type:ty) => {
        impl<$($generics)*> $crate::KernelArg for $type {}

        impl<$($generics)*> $crate::__private::ToArgument for $type {
            #[inline(always)]
            fn to_argument(&self) -> $crate::__private::Argument<'_> {
                $crate::__private::Argument::described(self)
            }
        }

        impl<$($generics)*> $crate::Lend for $type {
            type Raw = $crate::__private::Addresses;
        }

        impl<$($generics)*> $crate::__private::Collect<$crate::__private::Addresses> for $type {
            fn collect<'lent>(
                &'lent self,
                fields: &mut $crate::Fields<'lent>,
            ) -> $crate::Result<$crate::__private::Addresses> {
                $crate::__private::collect_described(self, fields)
            }
        }
    };
    ([$($generics:tt)*] $type:ty) => {
        $crate::kernel_arg!(@by_value [$($generics)*] &$type);
        $crate::kernel_arg!(@by_value [$($generics)*] &mut $type);
    };
    ($type:ty) => {
        $crate::kernel_arg!([] $type);
    };
}

kernel_arg!(@by_value [D: Describe] Arg<D>);
kernel_arg!(@by_value [D: Describe] Indirect<D>);
