//! Turns a case into typed operands, and makes its call.

use super::case::{Case, Manner};
use super::side::{Form, Order, Place, Side};
use super::stores::{HostArena, Store, allocate, allocate_texels};
use bytemuck::{cast_slice_mut, pod_read_unaligned};
use cuda_safe::{
    Array, ArrayRegion, ArrayRegionMut, ContextRegion, ContextRegionMut, CopyBatch, Destination,
    DeviceBuffer, Engine, Layout, MipmappedArray, PinnedBuffer, PitchedBuffer, Pod, Result, Source,
    Stream, Texel, View, ViewCell, ViewMut,
};
use ndarray::{ArrayBase, ArrayViewD, ArrayViewMutD, Axis, IxDyn, RawData, ShapeBuilder, Slice};
use std::any::Any;
use std::{array, fmt};

/// The engine, if that is what was asked for.
pub type Outcome = Result<Option<Engine>>;

/// An element type and a rank. Each pair costs compile time, so the table has just a selection.
pub struct Element {
    name: &'static str,
    pub size: usize,
    pub align: usize,
    pub rank: usize,
    pub is_texel: bool,
    pub allocate: fn(&Stream, Place, usize) -> Result<Box<dyn Store>>,
    /// Takes the destination, and the source if that is other memory.
    pub call: fn(Call<'_>, &mut dyn Any, Option<&mut dyn Any>) -> Outcome,
}

impl fmt::Debug for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

macro_rules! elements {
    ($($kind:ident $type:ty, $rank:literal;)*) => {
        &[$(Element {
            name: stringify!($type),
            size: size_of::<$type>(),
            align: align_of::<$type>(),
            rank: $rank,
            is_texel: elements!(@is_texel $kind),
            allocate: elements!(@allocate $kind $type, $rank),
            call: $kind::<$type, $rank>,
        }),*]
    };
    (@is_texel texels) => { true };
    (@is_texel linear) => { false };
    (@allocate texels $type:ty, $rank:literal) => { allocate_texels::<$type, $rank> };
    (@allocate linear $type:ty, $rank:literal) => { allocate::<$type> };
}

/// The types are aligned to less than their size, so that elements start at odd addresses too.
pub static ELEMENTS: &[Element] = elements! {
    texels u8, 1; texels u8, 3;
    texels [u8; 2], 2; linear [u8; 2], 6;
    linear [u8; 3], 2; linear [u8; 3], 4;
    texels [u8; 4], 2; linear [u8; 4], 8;
    texels [u16; 4], 3; linear [u16; 4], 7;
    linear [u32; 3], 3;
    texels [u32; 4], 1; texels [u32; 4], 2; linear [u32; 4], 5;
};

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub case: &'a Case,
    pub stream: &'a Stream,
    /// Asks for the engine instead of copying.
    pub asks: bool,
}

/// A destination, with its blocking methods if it has any.
trait Target<T>: Destination<T> + Sized {
    fn copy_now(self, _: impl Source<T>) -> Result<()> {
        unreachable!("no case blocks on this type")
    }

    fn fill_now(self, _: T) -> Result<()> {
        unreachable!("no case blocks on this type")
    }
}

impl<T: Pod> Target<T> for &mut [T] {}
impl<T: Pod> Target<T> for ArrayViewMutD<'_, T> {}
impl<T: Pod, const N: usize> Target<T> for ViewCell<'_, T, N> {}

macro_rules! blocking {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<$($generics)*> Target<T> for $type {
            fn copy_now(mut self, src: impl Source<T>) -> Result<()> {
                self.copy_from(src)
            }

            fn fill_now(mut self, value: T) -> Result<()> {
                self.fill(value)
            }
        }
    )*};
}
blocking!(
    [T: Pod] ContextRegionMut<'_, T>,
    [T: Pod, const N: usize] ViewMut<'_, T, N>,
    [T: Texel, const N: usize] ArrayRegionMut<'_, T, N>
);

impl Call<'_> {
    fn copy<T>(self, mut dst: impl Target<T>, src: impl Source<T>) -> Outcome {
        match (self.case.manner, self.case.options) {
            (_, options) if self.asks => {
                return self.stream.copy_engine(dst, src, options).map(Some);
            }
            (Manner::Blocking, _) => dst.copy_now(src)?,
            (Manner::Batch, options) => {
                let mut batch = options.map_or_else(CopyBatch::new, CopyBatch::with_options);
                batch.push(dst.as_destination(), src.as_source())?;
                self.stream.copy_batch(&batch)?;
            }
            (_, Some(options)) => self.stream.copy_with(dst, src, options)?,
            (_, None) => self.stream.copy(dst, src)?,
        }
        Ok(None)
    }
}

/// What goes into a destination.
trait Input<T> {
    fn write(self, call: Call<'_>, dst: impl Target<T>) -> Outcome;
}

enum Linear<'a, T, const N: usize> {
    Value(T),
    Slice(&'a [T]),
    Region(ContextRegion<'a, T>),
    View(View<'a, T, N>),
    Ndarray(ArrayViewD<'a, T>),
}

impl<T: Pod, const N: usize> Input<T> for Linear<'_, T, N> {
    fn write(self, call: Call<'_>, dst: impl Target<T>) -> Outcome {
        match self {
            Self::Value(value) if call.case.manner == Manner::Blocking => {
                dst.fill_now(value).map(|()| None)
            }
            Self::Value(value) => call.stream.fill(dst, value).map(|()| None),
            Self::Slice(src) => call.copy(dst, src),
            Self::Region(src) => call.copy(dst, src),
            Self::View(src) => call.copy(dst, src),
            Self::Ndarray(src) => call.copy(dst, src),
        }
    }
}

impl<T: Texel, const N: usize> Input<T> for ArrayRegion<'_, T, N> {
    fn write(self, call: Call<'_>, dst: impl Target<T>) -> Outcome {
        call.copy(dst, self)
    }
}

fn fixed<T: Clone, const N: usize>(items: &[T]) -> [T; N] {
    array::from_fn(|axis| items[axis].clone())
}

fn typed<S: Any>(store: &mut dyn Any) -> &mut S {
    store.downcast_mut().expect("the store suits the place")
}

/// Cuts a side out of any kind of view of its `whole`.
macro_rules! cut {
    ($view:expr, $side:expr) => {
        $view
            .slice(fixed::<_, N>(&$side.ranges))?
            .step_by(fixed(&$side.steps))?
            .permute(fixed(&$side.axes))?
    };
}

impl Side {
    fn layout<const N: usize>(&self) -> Layout<N> {
        let whole = fixed(&self.whole);
        match self.order {
            Order::C => whole.into(),
            Order::Fortran => Layout::fortran(whole),
            Order::Pitched(pitch) => Layout::pitched(whole, pitch),
            Order::Strided => Layout::strided(whole, fixed(&self.strides)),
        }
    }

    fn slice<'a, T: Pod>(&self, store: &'a mut dyn Any) -> &'a mut [T] {
        let bytes: &mut [u8] = cast_slice_mut(typed::<HostArena>(store));
        cast_slice_mut(&mut bytes[self.bytes.clone()])
    }

    fn bytes<'a>(&self, store: &'a mut dyn Any) -> Result<ContextRegionMut<'a, u8>> {
        match self.place {
            Place::Pinned => typed::<PinnedBuffer<u8>>(store).region_mut(self.bytes.clone()),
            _ => typed::<DeviceBuffer<u8>>(store).region_mut(self.bytes.clone()),
        }
    }

    fn shared_bytes<'a>(&self, store: &'a mut dyn Any) -> Result<ContextRegion<'a, u8>> {
        match self.place {
            Place::Pinned => typed::<PinnedBuffer<u8>>(store).region(self.bytes.clone()),
            _ => typed::<DeviceBuffer<u8>>(store).region(self.bytes.clone()),
        }
    }

    fn ndarray_shape(&self) -> ndarray::StrideShape<IxDyn> {
        IxDyn(&self.whole).strides(IxDyn(&self.strides))
    }

    fn cut_ndarray<S: RawData>(&self, mut array: ArrayBase<S, IxDyn>) -> ArrayBase<S, IxDyn> {
        for (axis, (range, &step)) in self.ranges.iter().zip(&self.steps).enumerate() {
            array.slice_axis_inplace(
                Axis(axis),
                Slice::from(range.clone()).step_by(step as isize),
            );
        }
        let mut array = array.permuted_axes(&self.axes[..]);
        for axis in (0..self.flips.len()).filter(|&axis| self.flips[axis]) {
            array.invert_axis(Axis(axis));
        }
        array
    }
}

fn linear_input<'a, T: Pod, const N: usize>(
    case: &Case,
    store: Option<&'a mut dyn Any>,
) -> Result<Linear<'a, T, N>> {
    let (Some(side), Some(store)) = (&case.src, store) else {
        return Ok(Linear::Value(pod_read_unaligned(
            &case.value[..size_of::<T>()],
        )));
    };
    let whole = match (side.place, side.form) {
        (Place::Host, Form::Flat) => return Ok(Linear::Slice(side.slice(store))),
        (Place::Host, Form::Ndarray) => {
            let whole = ArrayViewD::from_shape(side.ndarray_shape(), side.slice(store));
            return Ok(Linear::Ndarray(side.cut_ndarray(whole.expect("it fits"))));
        }
        (_, Form::Flat) => return Ok(Linear::Region(side.shared_bytes(store)?.cast()?)),
        (Place::Host, _) => View::from_slice(side.slice(store), side.layout::<N>())?,
        (Place::Pitched, _) => typed::<PitchedBuffer<T, N>>(store).view(),
        _ => side.shared_bytes(store)?.cast()?.view(side.layout())?,
    };
    Ok(Linear::View(cut!(whole, side)))
}

fn to_linear<T: Pod, const N: usize>(
    call: Call<'_>,
    store: &mut dyn Any,
    input: impl Input<T>,
) -> Outcome {
    let side = &call.case.dst;
    let whole = match (side.place, side.form) {
        (Place::Host, Form::Flat) => return input.write(call, side.slice(store)),
        (Place::Host, Form::Ndarray) => {
            let whole = ArrayViewMutD::from_shape(side.ndarray_shape(), side.slice(store));
            return input.write(call, side.cut_ndarray(whole.expect("it fits")));
        }
        (_, Form::Flat) => return input.write(call, side.bytes(store)?.cast()?),
        (Place::Host, _) => ViewMut::from_slice(side.slice(store), side.layout::<N>())?,
        (Place::Pitched, _) => typed::<PitchedBuffer<T, N>>(store).view_mut(),
        _ => side.bytes(store)?.cast()?.view_mut(side.layout())?,
    };
    match &call.case.src {
        Some(twin) if side.form == Form::Cell => {
            let cells = whole.into_cell()?;
            call.copy(cut!(cells, side), cut!(cells, twin))
        }
        _ => input.write(call, cut!(whole, side)),
    }
}

fn linear<T: Pod, const N: usize>(
    call: Call<'_>,
    dst: &mut dyn Any,
    src: Option<&mut dyn Any>,
) -> Outcome {
    to_linear::<T, N>(call, dst, linear_input::<T, N>(call.case, src)?)
}

fn array_region<'a, T: Texel, const N: usize>(
    side: &Side,
    store: &'a mut dyn Any,
) -> Result<ArrayRegionMut<'a, T, N>> {
    let ranges = fixed::<_, N>(&side.ranges);
    match side.place {
        Place::Mipmap => typed::<MipmappedArray<T, N>>(store)
            .level_mut(side.level)?
            .slice(ranges),
        _ => typed::<Array<T, N>>(store).region_mut(ranges),
    }
}

fn to_any<T: Texel, const N: usize>(
    call: Call<'_>,
    dst: &mut dyn Any,
    input: impl Input<T>,
) -> Outcome {
    match call.case.dst.place.is_array() {
        true => input.write(call, array_region::<T, N>(&call.case.dst, dst)?),
        false => to_linear::<T, N>(call, dst, input),
    }
}

fn texels<T: Texel, const N: usize>(
    call: Call<'_>,
    dst: &mut dyn Any,
    src: Option<&mut dyn Any>,
) -> Outcome {
    match (&call.case.src, src) {
        (Some(side), Some(src)) if side.place.is_array() => {
            to_any::<T, N>(call, dst, array_region::<T, N>(side, src)?.as_region())
        }
        (_, src) => to_any::<T, N>(call, dst, linear_input::<T, N>(call.case, src)?),
    }
}
