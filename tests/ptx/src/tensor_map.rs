//! What the 128 bytes of a simulated `CUtensorMap` hold. The real format is not published.

/// Marks bytes that [`TensorMap::to_bytes`] wrote.
const MAGIC: u32 = u32::from_le_bytes(*b"TMAP");

/// Bit 21 of the second word, which is where a real map has this, and which the mark leaves clear.
const LARGE_WINDOW: u32 = 1 << 21;

/// A tiled tensor map. Axis 0 is the innermost, and entries from `rank` on are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorMap {
    /// Where the first element is.
    pub address: u64,
    /// The size of an element, in bytes.
    pub element: u8,
    /// The number of axes, from 1 to 5.
    pub rank: u8,
    /// The span of the swizzle in shared memory: 32, 64 or 128 bytes, or 0 for none.
    pub swizzle: u8,
    /// Whether elements outside the tensor read as NaN, and not as zero.
    pub fills_nan: bool,
    /// Whether a copy may touch all of the 128 KiB from the address on, whatever the tensor's size.
    pub has_large_window: bool,
    /// The tensor's length on each axis, in elements.
    pub shape: [u64; 5],
    /// The strides of the axes from 1 on, in bytes.
    pub strides: [u64; 4],
    /// The length of a tile on each axis, in elements.
    pub tile: [u32; 5],
    /// The step between the elements of a tile on each axis.
    pub steps: [u32; 5],
}

impl TensorMap {
    /// The bytes that a kernel gets.
    pub fn to_bytes(&self) -> [u8; 128] {
        let small = [self.element, self.rank, self.swizzle, self.fills_nan.into()];
        let wide = self.shape.iter().chain(&self.strides);
        let narrow = self.tile.iter().chain(&self.steps);
        let mut bytes = (self.address.to_le_bytes().into_iter())
            .chain((MAGIC | (LARGE_WINDOW * u32::from(self.has_large_window))).to_le_bytes())
            .chain(small)
            .chain(wide.flat_map(|number| number.to_le_bytes()))
            .chain(narrow.flat_map(|number| number.to_le_bytes()));
        std::array::from_fn(|_| bytes.next().unwrap_or(0))
    }

    /// The map in `bytes`, unless they hold something else.
    pub(crate) fn from_bytes(bytes: &[u8; 128]) -> Option<Self> {
        let wide = |at: usize| u64::from_le_bytes(std::array::from_fn(|i| bytes[at + i]));
        let narrow = |at: usize| u32::from_le_bytes(std::array::from_fn(|i| bytes[at + i]));
        let map = Self {
            address: wide(0),
            element: bytes[12],
            rank: bytes[13],
            swizzle: bytes[14],
            fills_nan: bytes[15] != 0,
            has_large_window: narrow(8) & LARGE_WINDOW != 0,
            shape: std::array::from_fn(|axis| wide(16 + 8 * axis)),
            strides: std::array::from_fn(|axis| wide(56 + 8 * axis)),
            tile: std::array::from_fn(|axis| narrow(88 + 4 * axis)),
            steps: std::array::from_fn(|axis| narrow(108 + 4 * axis)),
        };
        let steps = map.steps.get(1..map.rank.into())?;
        let is_sound = matches!(map.element, 1 | 2 | 4 | 8) && !steps.contains(&0);
        (narrow(8) & !LARGE_WINDOW == MAGIC && is_sound).then_some(map)
    }
}
