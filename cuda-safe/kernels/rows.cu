// Copies of long rows, and of more units than 31 bits count.

#include "strided.cuh"

// For long rows that are poorly aligned.
KERNEL(copy_rows) {
    u64 dst[1], src[1];
    u32 bytes = claim_piece(p, dst, src);
    if (bytes) copy_run(dst[0], src[0], bytes, threadIdx.x % WARP, WARP);
}

KERNEL(copy_huge) {
    u64 dst[ITEMS], src[ITEMS];
    u32 left = claim_units<u64>(p, dst, src);
    if (left) move_any_units(dst, src, left, p.log2);
}
