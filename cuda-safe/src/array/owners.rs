//! CUDA arrays: memory in the GPU's own layout, for textures and surfaces.

use super::{ArrayRegion, ArrayRegionMut, Texel, mipmaps};
use crate::context::{Charge, Holder};
use crate::driver::{Handle, call, fetch};
use crate::error::invalid;
use crate::memory::Object;
use crate::memory::allocate::ALLOCATES_IN_CAPTURE;
use crate::memory::buffer::owner;
use crate::order::Resource;
use crate::view::Operand;
use crate::view::level::{ArrayKind, Shaped, extent};
use crate::{Error, Layout, Ranges, Result, Stream};

use cuda_sys::{
    CUDA_ARRAY3D_DESCRIPTOR, CUDA_ARRAY3D_LAYERED, CUDA_ARRAY3D_SURFACE_LDST, CUarray,
    CUmipmappedArray, CUmipmappedArray_st, CUresult,
};
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

/// Checks the shape, and calls `create` with the context current.
fn create<T: Texel, const N: usize, R>(
    stream: &Stream,
    shape: [usize; N],
    kind: ArrayKind,
    create: impl Fn(&CUDA_ARRAY3D_DESCRIPTOR) -> Result<R>,
    wrap: impl FnOnce(R) -> Result<Arc<Resource>>,
) -> Result<Arc<Resource>> {
    let bytes = Layout::from(shape).span(size_of::<T>())? * size_of::<T>();
    if bytes == 0 {
        return Err(invalid!("an array cannot have the empty shape {shape:?}"));
    }
    let queue = stream.enter()?;
    queue.refuse_in_capture(ALLOCATES_IN_CAPTURE)?;
    let extent = extent(shape, kind);
    let description = CUDA_ARRAY3D_DESCRIPTOR {
        Width: extent[0],
        Height: extent[1],
        Depth: extent[2],
        Format: T::FORMAT,
        NumChannels: T::CHANNELS,
        Flags: CUDA_ARRAY3D_SURFACE_LDST
            | if kind == ArrayKind::Layered {
                CUDA_ARRAY3D_LAYERED
            } else {
                0
            },
    };
    match (stream.context()).with_room(Some(bytes), || create(&description)) {
        Err(error) if error.is(CUresult::CUDA_ERROR_INVALID_VALUE) => Err(invalid!(
            "the shape {shape:?} is beyond this GPU's limits for a surface ({error})"
        )),
        created => wrap(created?),
    }
}

/// Counts the elements of so many levels. The driver does not say how it pads them.
fn charge<T, const N: usize>(stream: &Stream, shape: [usize; N], levels: usize) -> Charge {
    let elements = |level: usize| {
        shape
            .map(|len| (len >> level).max(1))
            .iter()
            .product::<usize>()
    };
    let bytes = (0..levels).map(elements).sum::<usize>() * size_of::<T>();
    stream.context().charge(Holder::Plain, bytes)
}

/// A CUDA array of one, two or three axes, the last of which is x.
///
/// It is a copy's source or destination like any memory, and kernels use it through a
/// [`Texture`](crate::Texture) or a [`Surface`](crate::Surface). A drop blocks until its last use has
/// finished.
///
/// ```
/// # cuda_safe_sim::install();
/// let stream = cuda_safe::Device::get(0)?.primary_context()?.new_stream()?;
/// let mut image = stream.zeroed_array::<f32, 2>([2, 3])?;
///
/// stream.copy(image.region_mut((.., 1..))?, &[1.0, 2.0, 3.0, 4.0])?;
/// assert_eq!(stream.download(&image)?, [0.0, 1.0, 2.0, 0.0, 3.0, 4.0]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
pub struct Array<T, const N: usize> {
    pub(crate) resource: Arc<Resource>,
    pub(crate) shaped: Shaped<N>,
    _elements: PhantomData<T>,
}

owner!([T: Texel, const N: usize] Array<T, N>);

impl<T: Texel, const N: usize> Array<T, N> {
    /// Allocates an array, which the caller then fills.
    pub(crate) fn allocate(stream: &Stream, shape: [usize; N], kind: ArrayKind) -> Result<Self> {
        let mut raw = Handle(std::ptr::null_mut());
        let allocate = |description: &_| {
            // SAFETY: `create` has made the context current, and the description is valid for the call.
            unsafe { fetch!(|out| cuArray3DCreate_v2(out, description)) }.map(Handle)
        };
        let resource = create::<T, N, _>(stream, shape, kind, allocate, |array| {
            raw = array;
            let charge = charge::<T, N>(stream, shape, 1);
            Ok(Object::track(stream.context(), move |_| {
                let (array, _counted) = (array, &charge);
                // SAFETY: the array is ours, its context is alive, and no work uses it.
                unsafe { call!(cuArrayDestroy(array.0)) }
            }))
        })?;
        Ok(Self {
            shaped: Shaped::new::<T>(&resource, raw.0, 0, shape, kind),
            resource,
            _elements: PhantomData,
        })
    }

    /// Returns the length of each axis.
    pub fn shape(&self) -> [usize; N] {
        self.shaped.layout.shape
    }

    /// Returns the driver's handle, which stays valid while `self` lives. Work that uses it is
    /// ordered only inside [`Stream::lend`].
    pub fn as_raw(&self) -> CUarray {
        self.shaped.level.raw.0
    }

    /// Borrows a box for reading, given a range for each axis: its origin and its extent.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`].
    pub fn region(&self, ranges: impl Ranges<N>) -> Result<ArrayRegion<'_, T, N>> {
        ArrayRegion::new(self.shaped.strided()).slice(ranges)
    }

    /// Like [`region`](Self::region), for writing.
    pub fn region_mut(&mut self, ranges: impl Ranges<N>) -> Result<ArrayRegionMut<'_, T, N>> {
        ArrayRegionMut::new(self.shaped.strided()).slice(ranges)
    }

    pub(crate) fn operand(&self) -> Operand<'_> {
        self.shaped.strided().operand::<T>()
    }
}

/// An [`Array`] together with copies of half the size, a quarter, and so on.
///
/// ```
/// # cuda_safe_sim::install();
/// let stream = cuda_safe::Device::get(0)?.primary_context()?.new_stream()?;
/// let mut mipmap = stream.zeroed_mipmap::<u8, 2>([4, 8], 3)?;
///
/// stream.copy(mipmap.level_mut(2)?, &[5, 6])?;
/// assert_eq!(mipmap.level(2)?.shape(), [1, 2]);
/// assert_eq!(stream.download(mipmap.level(2)?)?, [5, 6]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
pub struct MipmappedArray<T, const N: usize> {
    pub(crate) resource: Arc<Resource>,
    raw: Handle<CUmipmappedArray_st>,
    levels: Vec<Shaped<N>>,
    _elements: PhantomData<T>,
}

owner!([T: Texel, const N: usize] MipmappedArray<T, N>);

impl<T: Texel, const N: usize> MipmappedArray<T, N> {
    /// Allocates the levels, which the caller then fills.
    pub(crate) fn allocate(stream: &Stream, shape: [usize; N], count: usize) -> Result<Self> {
        // The driver would silently clamp the count.
        let most = shape
            .iter()
            .fold(1, |longest, &len| len.max(longest))
            .ilog2() as usize
            + 1;
        if !(1..=most).contains(&count) {
            return Err(invalid!(
                "the shape {shape:?} has 1 to {most} levels, not {count}"
            ));
        }
        let (kind, mut raw, mut levels) =
            (ArrayKind::Plain, Handle(std::ptr::null_mut()), Vec::new());
        let allocate = |description: &_| mipmaps::create(stream.context(), description, count);
        let resource = create::<T, N, _>(stream, shape, kind, allocate, |mipmap| {
            raw = mipmap;
            let owner = stream.context().downgrade();
            let charge = charge::<T, N>(stream, shape, count);
            let destroy = move |current: &_| {
                let _counted = &charge;
                // SAFETY: the array is ours, its context is alive, and no work uses it.
                unsafe { mipmaps::destroy(&owner, mipmap, current) }
            };
            let resource = Object::track(stream.context(), destroy);
            for index in 0..count {
                // SAFETY: the array is alive, and has this level.
                let level =
                    unsafe { fetch!(|out| cuMipmappedArrayGetLevel(out, mipmap.0, index as u32)) }?;
                levels.push(Shaped::new::<T>(
                    &resource,
                    level,
                    index,
                    shape.map(|len| (len >> index).max(1)),
                    kind,
                ));
            }
            Ok(resource)
        })?;
        Ok(Self {
            resource,
            raw,
            levels,
            _elements: PhantomData,
        })
    }

    /// Returns the number of levels.
    pub fn level_count(&self) -> usize {
        self.levels.len()
    }

    /// Returns the driver's handle, which stays valid while `self` lives.
    pub fn as_raw(&self) -> CUmipmappedArray {
        self.raw.0
    }

    /// Borrows a level for reading. Level 0 is the largest.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`].
    pub fn level(&self, index: usize) -> Result<ArrayRegion<'_, T, N>> {
        Ok(ArrayRegion::new(self.shaped(index)?.strided()))
    }

    /// Like [`level`](Self::level), for writing.
    pub fn level_mut(&mut self, index: usize) -> Result<ArrayRegionMut<'_, T, N>> {
        Ok(ArrayRegionMut::new(self.shaped(index)?.strided()))
    }

    /// Borrows all levels at once, to copy between them.
    pub fn levels_mut(&mut self) -> impl ExactSizeIterator<Item = ArrayRegionMut<'_, T, N>> {
        self.levels
            .iter()
            .map(|level| ArrayRegionMut::new(level.strided()))
    }

    pub(crate) fn shaped(&self, index: usize) -> Result<&Shaped<N>> {
        let count = self.levels.len();
        self.levels
            .get(index)
            .ok_or_else(|| Error::OutOfBounds(format!("there is no level {index} among {count}")))
    }
}

impl<T, const N: usize> fmt::Debug for Array<T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Array")
            .field("shape", &self.shaped.layout.shape)
            .field("context", &self.resource.context)
            .finish()
    }
}

impl<T, const N: usize> fmt::Debug for MipmappedArray<T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let levels: Vec<_> = self.levels.iter().map(|level| level.layout.shape).collect();
        f.debug_struct("MipmappedArray")
            .field("levels", &levels)
            .field("context", &self.resource.context)
            .finish()
    }
}
