//! What a kernel can reach outside itself.

use crate::Fault;

/// Global memory, the heap, textures, surfaces and the console.
///
/// Shared, local and parameter memory belong to the interpreter.
pub trait Memory {
    /// Reads `bytes.len()` bytes, at most 32, from an address that is aligned to that size.
    ///
    /// # Errors
    /// [`Fault::IllegalAddress`] if the kernel may not read there.
    fn load(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Fault>;

    /// Writes `bytes`, at most 32, to an address that is aligned to their size.
    ///
    /// # Errors
    /// [`Fault::IllegalAddress`] if the kernel may not write there.
    fn store(&mut self, address: u64, bytes: &[u8]) -> Result<(), Fault>;

    /// Says whether the thread that makes the next accesses has run `griddepcontrol.wait`.
    fn set_has_waited(&mut self, has_waited: bool) {
        let _ = has_waited;
    }

    /// Sets the value that a graph's conditional node tests.
    ///
    /// # Errors
    /// [`Fault::IllegalAddress`] if the kernel may not set it.
    fn set_conditional(&mut self, handle: u64, value: u32) -> Result<(), Fault> {
        let _ = value;
        Err(Fault::IllegalAddress(handle))
    }

    /// Takes the text of one `printf`.
    fn print(&mut self, text: &str) {
        let _ = text;
    }

    /// Allocates for a kernel's `malloc`, aligned to 16 bytes. `None` means that the heap is full.
    fn allocate(&mut self, size: usize) -> Option<u64> {
        let _ = size;
        None
    }

    /// Frees what [`allocate`](Self::allocate) gave.
    ///
    /// # Errors
    /// [`Fault::IllegalAddress`] if `address` is something else.
    fn free(&mut self, address: u64) -> Result<(), Fault> {
        Err(Fault::IllegalAddress(address))
    }

    /// Describes a texture or surface object. The two kinds share one space of handles.
    ///
    /// # Errors
    /// [`Fault::IllegalAddress`] if there is no such object.
    fn image(&mut self, handle: u64) -> Result<Image, Fault> {
        Err(Fault::IllegalAddress(handle))
    }

    /// Reads from one level of an image. `at` is the offset in **bytes** within a row, the row, and the
    /// slice or layer. The access lies within the level.
    ///
    /// # Errors
    /// [`Fault::IllegalAddress`] if the object's memory is gone.
    fn load_image(
        &mut self,
        handle: u64,
        level: u32,
        at: [usize; 3],
        bytes: &mut [u8],
    ) -> Result<(), Fault> {
        let _ = (level, at, bytes);
        Err(Fault::IllegalAddress(handle))
    }

    /// Writes to a surface, with `at` as in [`load_image`](Self::load_image).
    ///
    /// # Errors
    /// [`Fault::IllegalAddress`] if the object's memory is gone.
    fn store_image(&mut self, handle: u64, at: [usize; 3], bytes: &[u8]) -> Result<(), Fault> {
        let _ = (at, bytes);
        Err(Fault::IllegalAddress(handle))
    }
}

/// The shape of the memory behind a texture or surface object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Image {
    /// Width, height, and depth or layers of level 0, in texels. An unused axis is 0 or 1.
    pub extent: [usize; 3],
    /// The number of mipmap levels: 1 for a plain array.
    pub levels: u32,
    /// The type of one channel.
    pub format: Format,
    /// Channels in a texel: 1, 2 or 4.
    pub channels: usize,
    /// How a texture is sampled. A surface ignores it.
    pub sampler: Sampler,
}

/// The type of one channel of a texel, with its size in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// An unsigned integer of 1, 2 or 4 bytes.
    Unsigned(usize),
    /// A signed integer of 1, 2 or 4 bytes.
    Signed(usize),
    /// A float of 2 or 4 bytes.
    Float(usize),
}

/// The fields of `CUDA_TEXTURE_DESC`. The default is a zeroed one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sampler {
    /// What a coordinate outside the image reads, for each axis.
    pub address: [AddressMode; 3],
    /// Whether to interpolate between texels.
    pub linear: bool,
    /// Whether coordinates run from 0 to 1.
    pub normalized_coordinates: bool,
    /// Whether 8- and 16-bit integers stay integers instead of being scaled to floats.
    pub read_as_integer: bool,
    /// Whether to interpolate between levels.
    pub linear_levels: bool,
    /// Added to the level that the kernel asks for.
    pub level_bias: f32,
    /// The lowest and the highest level that is read.
    pub level_clamp: [f32; 2],
    /// What [`AddressMode::Border`] reads.
    pub border: [f32; 4],
}

/// What a coordinate outside a texture reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AddressMode {
    /// The image repeats. Without normalized coordinates this is `Clamp`.
    #[default]
    Wrap,
    /// The nearest edge.
    Clamp,
    /// The image repeats, flipped each time. Without normalized coordinates this is `Clamp`.
    Mirror,
    /// The border color.
    Border,
}
