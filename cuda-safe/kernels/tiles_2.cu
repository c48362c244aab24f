// Tiles of units of two bytes.

#include "packed.cuh"

KERNEL(tile_2, 3) { packed<u16>(p); }
KERNEL(tile_gaps_2, 3) { by_units<u16>(p); }
