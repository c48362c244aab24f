// Tiles of units of eight bytes or more, and of single bytes with gaps.

#include "tiles.cuh"

KERNEL(tile_8, 3) { by_units<u64>(p); }
KERNEL(tile_16, 3) { by_units<u128>(p); }
KERNEL(tile_gaps_1, 3) { by_units<u8>(p); }
