// Tiles of units of four bytes or more.

#include "tiles.cuh"

KERNEL(tile_4, 3) { by_units<u32>(p); }
KERNEL(tile_8, 3) { by_units<u64>(p); }
KERNEL(tile_16, 3) { by_units<u128>(p); }
