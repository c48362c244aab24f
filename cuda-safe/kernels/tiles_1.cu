// Tiles of single bytes.

#include "tiles.cuh"

KERNEL(tile_1, 2) { packed<u8>(p); }
KERNEL(tile_gaps_1, 3) { by_units<u8>(p); }
