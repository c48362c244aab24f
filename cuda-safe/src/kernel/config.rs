//! The shape of a launch.

/// A size along x, y and z. It converts from `u32`, `[u32; 2]` and `[u32; 3]`, x first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dim3(pub(super) [u32; 3]);

impl From<u32> for Dim3 {
    fn from(x: u32) -> Self {
        Self([x, 1, 1])
    }
}

impl From<[u32; 2]> for Dim3 {
    fn from([x, y]: [u32; 2]) -> Self {
        Self([x, y, 1])
    }
}

impl From<[u32; 3]> for Dim3 {
    fn from(size: [u32; 3]) -> Self {
        Self(size)
    }
}

/// How many threads a launch has, and what they share. [`Function::config_for`](crate::Function::config_for)
/// picks one for a flat problem.
///
/// ```
/// let config = cuda_safe::LaunchConfig::new([64, 64], [16, 16]).shared_memory(96 << 10);
/// assert_eq!(config.block(), [16, 16, 1]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct LaunchConfig {
    pub(super) grid: [u32; 3],
    pub(super) block: [u32; 3],
    pub(super) shared: u32,
    pub(super) cluster: Option<[u32; 3]>,
    pub(super) cooperative: bool,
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
            cooperative: false,
        }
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
    /// [`Function::max_resident_blocks`](crate::Function::max_resident_blocks).
    #[doc(alias = "cuLaunchCooperativeKernel")]
    pub fn cooperative(self) -> Self {
        Self {
            cooperative: true,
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
}
