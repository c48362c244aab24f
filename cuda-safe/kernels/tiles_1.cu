// Tiles of single bytes. Those with gaps are in `tiles_wide.cu`, as this module takes longest to compile.

#include "packed.cuh"

KERNEL(tile_1, 2) { packed<u8>(p); }
