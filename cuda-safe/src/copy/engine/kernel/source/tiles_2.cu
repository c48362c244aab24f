// Tiles of units of two bytes.

#include "tiles.cuh"

KERNEL(tile_2, 2) { packed<u16, u64>(p); }
KERNEL(tile_gaps_2, 3) { by_units<u16>(p); }
