//! CUDA arrays, and the texture and surface objects over them.

use cuda_safe_ptx::Format;

use super::transfer::{Extent, Layout};
use crate::race::Clock;

/// The type of an element.
#[derive(Clone, Copy)]
pub(crate) struct Texel {
    pub format: Format,
    pub channels: usize,
}

impl Texel {
    pub fn bytes(self) -> u64 {
        let (Format::Unsigned(size) | Format::Signed(size) | Format::Float(size)) = self.format;
        (size * self.channels) as u64
    }
}

/// Stored densely in a block that no pointer is given out for.
#[derive(Clone, Copy)]
pub(crate) struct Array {
    pub base: u64,
    /// In elements. An unused axis is 1.
    pub extent: Extent,
    pub texel: Texel,
    pub allows_surfaces: bool,
    /// Whether a mipmapped array owns it.
    pub is_level: bool,
}

impl Array {
    pub fn bytes(&self) -> Extent {
        let [width, height, depth] = self.extent;
        [width * self.texel.bytes(), height, depth]
    }

    pub fn layout(&self) -> Layout {
        Layout::dense(self.base, self.bytes())
    }
}

/// A texture or surface object.
pub(crate) struct Image {
    pub description: cuda_safe_ptx::Image,
    pub levels: Vec<Layout>,
    pub is_surface: bool,
    /// The kernels that have used it.
    pub users: Clock,
}
