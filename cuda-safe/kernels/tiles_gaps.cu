// Tiles of units of one or two bytes whose rows have gaps. Beside the packed ones, they would take too long to compile.

#include "tiles.cuh"

KERNEL(tile_gaps_1, 3) { by_units<u8>(p); }
KERNEL(tile_gaps_2, 3) { by_units<u16>(p); }
