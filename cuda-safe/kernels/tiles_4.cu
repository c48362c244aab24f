// Tiles of units of four bytes.

#include "packed.cuh"

KERNEL(tile_4, 3) { packed<u32>(p); }
KERNEL(tile_gaps_4, 3) { by_units<u32>(p); }
