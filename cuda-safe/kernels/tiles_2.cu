// Tiles of units of two bytes.

#include "packed.cuh"

KERNEL(tile_2, 3) { packed<u16>(p); }
