// Tiles of units of eight bytes or more.

#include "tiles.cuh"

KERNEL(tile_8, 3) { by_units<u64>(p); }
KERNEL(tile_16, 3) { by_units<u128>(p); }
