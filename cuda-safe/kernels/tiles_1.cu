// Tiles of single bytes.

#include "packed.cuh"

KERNEL(tile_1, 2) { packed<u8>(p); }
