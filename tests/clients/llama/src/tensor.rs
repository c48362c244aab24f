//! Tensors whose rank and type are known only at run time.

use anyhow::{Result, ensure};
use cuda_safe::{
    ContextRegion, ContextRegionMut, DynLayout, DynView, Pod, SharedBuffer, Stream, View, ViewMut,
};
use half::bf16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DType {
    F32,
    Bf16,
}

impl DType {
    pub fn size(self) -> usize {
        match self {
            Self::F32 => size_of::<f32>(),
            Self::Bf16 => size_of::<bf16>(),
        }
    }
}

/// The Rust type of a [`DType`].
pub trait Element: Pod {
    const DTYPE: DType;
}

impl Element for f32 {
    const DTYPE: DType = DType::F32;
}

impl Element for bf16 {
    const DTYPE: DType = DType::Bf16;
}

/// A handle to elements on the GPU. Its parts share its memory, and any of them can write.
#[derive(Clone)]
pub struct Tensor {
    /// It starts at the first element.
    storage: SharedBuffer<u8>,
    dtype: DType,
    layout: DynLayout,
}

impl Tensor {
    pub fn zeros(stream: &Stream, dtype: DType, shape: &[usize]) -> Result<Self> {
        let bytes = DynLayout::from(shape).len().saturating_mul(dtype.size());
        Ok(Self::new(stream.zeroed(bytes)?.into_shared(), dtype, shape))
    }

    pub fn upload(stream: &Stream, dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        Ok(Self::new(stream.upload(bytes)?.into_shared(), dtype, shape))
    }

    fn new(storage: SharedBuffer<u8>, dtype: DType, shape: &[usize]) -> Self {
        let layout = shape.into();
        Self {
            storage,
            dtype,
            layout,
        }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    pub fn len(&self) -> usize {
        self.layout.len()
    }

    /// Returns the same elements in another shape.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let reshaped = Self::new(
            self.storage.slice(..self.packed_bytes()?)?,
            self.dtype,
            shape,
        );
        ensure!(
            reshaped.len() == self.len(),
            "cannot reshape {:?} to {shape:?}",
            self.shape()
        );
        Ok(reshaped)
    }

    /// Returns the part at one index of an axis, without that axis.
    pub fn select(&self, axis: usize, index: usize) -> Result<Self> {
        let (mut shape, mut strides) = (self.shape().to_vec(), self.layout.strides().to_vec());
        ensure!(
            shape.get(axis).is_some_and(|&len| index < len),
            "{shape:?} has no index {index} on axis {axis}"
        );
        shape.remove(axis);
        Ok(Self {
            storage: (self.storage).slice(index * strides.remove(axis) * self.dtype.size()..)?,
            dtype: self.dtype,
            layout: DynLayout::strided(&shape, &strides)?,
        })
    }

    /// Overwrites the elements with those of a tensor of the same shape and type.
    pub fn copy_from(&self, stream: &Stream, source: &Self) -> Result<()> {
        self.check_type(source.dtype)?;
        let layout = self.layout.in_bytes(self.dtype.size());
        Ok(stream.copy(
            self.storage.region_mut(..)?.dyn_view_mut(layout)?,
            source.byte_view()?,
        )?)
    }

    /// Returns a copy that can outlive a capture.
    pub fn keep(&self, stream: &Stream) -> Result<Self> {
        let storage = stream.keep_output(self.byte_view()?)?.into_shared();
        Ok(Self::new(storage, self.dtype, self.shape()))
    }

    /// Waits for the elements, and returns them in C order.
    pub fn to_vec(&self, stream: &Stream) -> Result<Vec<f32>> {
        Ok(match self.dtype {
            DType::F32 => stream.download(self.span::<f32>()?)?,
            DType::Bf16 => Vec::from_iter(
                stream
                    .download(self.span::<bf16>()?)?
                    .into_iter()
                    .map(f32::from),
            ),
        })
    }

    /// Borrows it for a kernel's `View<const T, N>`.
    pub fn view<T: Element, const N: usize>(&self) -> Result<View<'_, T, N>> {
        self.check_type(T::DTYPE)?;
        Ok((self.storage.region(..)?.cast()?.dyn_view(&self.layout)?).with_rank()?)
    }

    /// Borrows it for a kernel's `View<T, N>`.
    pub fn view_mut<T: Element, const N: usize>(&self) -> Result<ViewMut<'_, T, N>> {
        self.check_type(T::DTYPE)?;
        Ok((self
            .storage
            .region_mut(..)?
            .cast()?
            .dyn_view_mut(&self.layout)?)
        .with_rank()?)
    }

    /// Borrows it for a kernel's `Span<const T>`.
    pub fn span<T: Element>(&self) -> Result<ContextRegion<'_, T>> {
        self.check_type(T::DTYPE)?;
        Ok(self.bytes()?.cast()?)
    }

    /// Borrows it for a kernel's `Span<T>`.
    pub fn span_mut<T: Element>(&self) -> Result<ContextRegionMut<'_, T>> {
        self.check_type(T::DTYPE)?;
        Ok(self.bytes_mut()?.cast()?)
    }

    pub fn bytes(&self) -> Result<ContextRegion<'_, u8>> {
        Ok(self.storage.region(..self.packed_bytes()?)?)
    }

    pub fn bytes_mut(&self) -> Result<ContextRegionMut<'_, u8>> {
        Ok(self.storage.region_mut(..self.packed_bytes()?)?)
    }

    fn byte_view(&self) -> Result<DynView<'_, u8>> {
        Ok((self.storage.region(..)?).dyn_view(self.layout.in_bytes(self.dtype.size()))?)
    }

    /// Returns its size, if it is in C order with no gap.
    fn packed_bytes(&self) -> Result<usize> {
        let is_packed = self.layout == self.shape().into();
        ensure!(is_packed, "a tensor of {:?} is not contiguous", self.layout);
        Ok(self.len() * self.dtype.size())
    }

    pub fn check_type(&self, dtype: DType) -> Result<()> {
        ensure!(
            self.dtype == dtype,
            "a tensor is {:?}, not {dtype:?}",
            self.dtype
        );
        Ok(())
    }
}
