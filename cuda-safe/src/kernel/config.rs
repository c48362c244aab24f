//! The shape of a launch.

use crate::Result;
use crate::error::invalid;

/// A size along x, y and z. It converts from a `usize`, a `u32` or an `i32`, and from an array of two or three,
/// x first. A size that is negative or beyond a `u32` becomes `u32::MAX`, which every launch refuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dim3(pub(super) [u32; 3]);

impl Dim3 {
    /// Returns the size along x.
    pub fn x(self) -> u32 {
        self.0[0]
    }

    /// Returns the size along y.
    pub fn y(self) -> u32 {
        self.0[1]
    }

    /// Returns the size along z.
    pub fn z(self) -> u32 {
        self.0[2]
    }
}

impl From<Dim3> for [u32; 3] {
    fn from(size: Dim3) -> Self {
        size.0
    }
}

macro_rules! from_sizes {
    ($($number:ty),*) => {$(
        impl From<$number> for Dim3 {
            #[inline]
            fn from(x: $number) -> Self {
                Self::from([x, 1, 1])
            }
        }

        impl From<[$number; 2]> for Dim3 {
            #[inline]
            fn from([x, y]: [$number; 2]) -> Self {
                Self::from([x, y, 1])
            }
        }

        impl From<[$number; 3]> for Dim3 {
            #[inline]
            fn from(sizes: [$number; 3]) -> Self {
                Self(sizes.map(|size| u32::try_from(size).unwrap_or(u32::MAX)))
            }
        }
    )*};
}
// With more than one type to choose from, the compiler takes a literal for an `i32`.
from_sizes!(usize, u32, i32);

/// How many threads a launch has, and what they share. [`Function::config_for`](crate::Function::config_for)
/// picks one for a flat problem.
///
/// ```
/// let config = cuda_safe::LaunchConfig::new([64, 64], [16, 16]).shared_memory(96 << 10);
/// assert_eq!(config.block(), [16, 16, 1]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct LaunchConfig {
    pub(super) grid: [u32; 3],
    pub(super) block: [u32; 3],
    pub(super) shared: u32,
    pub(super) cluster: Option<[u32; 3]>,
    pub(super) start: Start,
}

/// When the blocks of a launch start. It is one field, so that an ordinary launch has one thing to test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Start {
    Ordinary,
    Dependent,
    Cooperative,
}

impl LaunchConfig {
    /// Returns a launch of `grid` blocks with `block` threads each. An empty grid launches nothing.
    #[inline]
    pub fn new(grid: impl Into<Dim3>, block: impl Into<Dim3>) -> Self {
        Self {
            grid: grid.into().0,
            block: block.into().0,
            shared: 0,
            cluster: None,
            start: Start::Ordinary,
        }
    }

    /// Returns a launch with a thread for each element of `shape`, and a few past its edges.
    ///
    /// `block` is in the order of the shape, so the last axis of both is x.
    ///
    /// ```
    /// let config = cuda_safe::LaunchConfig::covering([1080, 1920], [8, 32])?;
    /// assert_eq!((config.grid(), config.block()), ([60, 135, 1], [32, 8, 1]));
    /// assert!(cuda_safe::LaunchConfig::covering([8], [0]).is_err());
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for an empty block, or too many.
    pub fn covering<const N: usize>(shape: [usize; N], block: [u32; N]) -> Result<Self> {
        const { assert!(N <= 3, "a launch has at most three axes") };
        let mut config = Self::new(1, 1);
        for (direction, (&len, &threads)) in shape.iter().zip(&block).rev().enumerate() {
            let blocks = (threads > 0).then(|| len.div_ceil(threads as usize));
            let blocks = blocks.and_then(|blocks| u32::try_from(blocks).ok());
            config.grid[direction] = blocks
                .ok_or_else(|| invalid!("blocks of {block:?} cannot cover the shape {shape:?}"))?;
            config.block[direction] = threads;
        }
        Ok(config)
    }

    /// Gives each block this many bytes of dynamic shared memory. More than 48 KiB needs no set-up.
    pub fn shared_memory(self, bytes: u32) -> Self {
        Self {
            shared: bytes,
            ..self
        }
    }

    /// Groups the blocks into clusters of this size, which must divide the grid. It needs compute
    /// capability 9.0.
    pub fn cluster(self, blocks: impl Into<Dim3>) -> Self {
        Self {
            cluster: Some(blocks.into().0),
            ..self
        }
    }

    /// Makes all blocks run at once, so that they can synchronize. There may be no more than
    /// [`Function::max_resident_blocks_on`](crate::Function::max_resident_blocks_on) the stream.
    #[doc(alias = "cuLaunchCooperativeKernel")]
    pub fn cooperative(self) -> Self {
        Self {
            start: Start::Cooperative,
            ..self
        }
    }

    /// Lets the kernel start while the kernel before it is still running, which hides the gap between two short ones.
    /// It works in a capture too.
    ///
    /// That takes code compiled for compute capability 9.0 or later, a 12.3 driver, and a grid that is not
    /// [cooperative](Self::cooperative). Any other launch is an ordinary one, and gives the same results.
    ///
    /// # Safety
    /// In each kernel that is launched with the result, every thread must call `cuda_safe::wait_for_previous_kernel()`,
    /// or `cudaGridDependencySynchronize()`, before it touches an argument's memory, a `__device__` variable or any other
    /// memory outside its block. At least one thread must call it in any case, since later work relies on that wait.
    ///
    /// The compiler may move a read through a `const __restrict__` pointer or `__ldg` ahead of the wait, so use neither
    /// on memory that earlier kernels write.
    #[doc(alias(
        "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION",
        "programmatic",
        "pdl"
    ))]
    pub unsafe fn dependent(self) -> Self {
        Self {
            start: self.start.max(Start::Dependent),
            ..self
        }
    }

    /// Returns the number of blocks along x, y and z.
    pub fn grid(&self) -> [u32; 3] {
        self.grid
    }

    /// Returns the number of threads in a block along x, y and z.
    pub fn block(&self) -> [u32; 3] {
        self.block
    }

    /// Returns the bytes of dynamic shared memory for each block.
    pub fn shared_memory_bytes(&self) -> u32 {
        self.shared
    }

    /// Returns the number of blocks in a cluster along x, y and z, if it has been set.
    pub fn cluster_size(&self) -> Option<[u32; 3]> {
        self.cluster
    }

    /// Returns whether all blocks must run at once.
    pub fn is_cooperative(&self) -> bool {
        self.start == Start::Cooperative
    }
}
