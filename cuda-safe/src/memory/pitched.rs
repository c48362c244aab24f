//! Device memory whose rows are padded to an aligned length.

use super::buffer::owner;
use crate::layout::element_size;
use crate::order::Resource;
use crate::view::strided::Strided;
use crate::view::{Memory, Operand, View, ViewMut};
use crate::{Layout, Result, Stream};
use bytemuck::Pod;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

/// A cache line of the GPU, and a multiple of what textures ask of a pitch.
const ROW_ALIGNMENT: usize = 128;

/// An `N`-dimensional allocation on the GPU in which every row starts on a 128-byte boundary.
///
/// The pitch is also a whole number of elements, whatever their size.
///
/// ```
/// # cuda_safe_sim::install();
/// let stream = cuda_safe::Device::get(0)?.primary_context()?.new_stream()?;
/// let mut image = stream.zeroed_pitched::<[u8; 3], 2>([2, 5])?;
/// assert_eq!(image.pitch(), 128);
///
/// stream.copy(&mut image, &[[1, 2, 3]; 10])?;
/// assert_eq!(stream.download(image.view().slice((1.., 4..))?)?, [[1, 2, 3]]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
pub struct PitchedBuffer<T, const N: usize> {
    resource: Arc<Resource>,
    layout: Layout<N>,
    _elements: PhantomData<T>,
}

owner!([T: Pod, const N: usize] PitchedBuffer<T, N>);

impl Stream {
    /// Like [`zeroed`](Self::zeroed), with each row of `shape` padded. The last axis is the row.
    #[doc(alias = "cuMemAllocPitch")]
    #[track_caller]
    pub fn zeroed_pitched<T: Pod, const N: usize>(
        &self,
        shape: [usize; N],
    ) -> Result<PitchedBuffer<T, N>> {
        const { assert!(N >= 2, "a pitched buffer has at least two axes") };
        let size = element_size::<T>();
        // `cuMemAllocPitch` knows only elements of 4, 8 and 16 bytes, and cannot use the pool.
        let multiple = ROW_ALIGNMENT >> size.trailing_zeros().min(ROW_ALIGNMENT.ilog2());
        let pitch = shape[N - 1]
            .checked_next_multiple_of(multiple)
            .unwrap_or(usize::MAX);
        let layout = Layout::pitched(shape, pitch);
        let len = layout.span(size)?.next_multiple_of(multiple);
        Ok(PitchedBuffer {
            resource: self.zeroed::<T>(len)?.resource,
            layout,
            _elements: PhantomData,
        })
    }
}

impl<T: Pod, const N: usize> PitchedBuffer<T, N> {
    /// Returns the length of each axis, without the padding.
    pub fn shape(&self) -> [usize; N] {
        self.layout.shape
    }

    /// Returns how many elements apart the rows start.
    pub fn pitch(&self) -> usize {
        self.layout.strides[N - 2]
    }

    /// Returns the address of the first element. Work that uses it is ordered only inside
    /// [`Stream::lend`].
    pub fn as_raw(&self) -> cuda_sys::CUdeviceptr {
        self.resource.base
    }

    /// Borrows the elements for reading.
    pub fn view(&self) -> View<'_, T, N> {
        View::new(self.strided())
    }

    /// Borrows the elements for writing.
    pub fn view_mut(&mut self) -> ViewMut<'_, T, N> {
        ViewMut::new(self.strided())
    }

    /// Returns how many elements apart the neighbours along each axis are.
    pub fn strides(&self) -> [usize; N] {
        self.layout.strides
    }

    fn strided(&self) -> Strided<'_, N> {
        Strided {
            memory: Memory::Linear(&self.resource),
            address: self.resource.base,
            layout: self.layout,
        }
    }

    pub(crate) fn operand(&self) -> Operand<'_> {
        self.view().operand()
    }
}

impl<T, const N: usize> fmt::Debug for PitchedBuffer<T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PitchedBuffer")
            .field("layout", &self.layout)
            .field("context", &self.resource.context)
            .finish()
    }
}
