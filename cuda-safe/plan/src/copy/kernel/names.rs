//! The built-in kernels, and the modules that hold them.

use std::ffi::CStr;

macro_rules! kernels {
    ($($module:ident { $($kernel:ident $name:literal)* })*) => {
        /// Kernels that are compiled together. Each module takes the driver about 0.1 s.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Module { $($module),* }

        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kernel { $($($kernel),*),* }

        impl Module {
            pub const ALL: &[Self] = &[$(Self::$module),*];
        }

        impl Kernel {
            pub const ALL: &[Self] = &[$($(Self::$kernel),*),*];

            pub fn module(self) -> Module {
                match self { $($(Self::$kernel)|* => Module::$module),* }
            }

            pub fn name(self) -> &'static CStr {
                match self { $($(Self::$kernel => $name),*),* }
            }
        }
    };
}

kernels! {
    Units {
        Copy1 c"copy_1" Copy2 c"copy_2" Copy4 c"copy_4" Copy8 c"copy_8" Copy16 c"copy_16"
        Line4 c"line_4" Line8 c"line_8" SmallBox c"copy_small_box"
    }
    Rows { CopyRows c"copy_rows" CopyHuge c"copy_huge" }
    Tiles1 { Tile1 c"tile_1" }
    Tiles2 { Tile2 c"tile_2" }
    Tiles4 { Tile4 c"tile_4" TileGaps4 c"tile_gaps_4" }
    TilesWide { Tile8 c"tile_8" Tile16 c"tile_16" }
    TilesGaps { TileGaps1 c"tile_gaps_1" TileGaps2 c"tile_gaps_2" }
    Batch { Batch c"batch" BatchBoxes c"batch_boxes" }
    Fill { Fill c"fill" FillRows c"fill_rows" Repeat c"repeat" }
    Condition { Decide c"decide" }
}

impl Kernel {
    /// Returns whether `tiles::plan` gives it its argument.
    #[inline]
    pub fn has_tiles(self) -> bool {
        use Module::{Tiles1, Tiles2, Tiles4, TilesGaps, TilesWide};
        matches!(
            self.module(),
            Tiles1 | Tiles2 | Tiles4 | TilesWide | TilesGaps
        )
    }
}

/// Each list is indexed by the logarithm of a unit's size.
impl Kernel {
    pub(super) const COPIES: [Self; 5] = [
        Self::Copy1,
        Self::Copy2,
        Self::Copy4,
        Self::Copy8,
        Self::Copy16,
    ];
    pub(super) const TILES: [Self; 5] = [
        Self::Tile1,
        Self::Tile2,
        Self::Tile4,
        Self::Tile8,
        Self::Tile16,
    ];
    pub(super) const TILES_WITH_GAPS: [Self; 5] = [
        Self::TileGaps1,
        Self::TileGaps2,
        Self::TileGaps4,
        Self::Tile8,
        Self::Tile16,
    ];
}
