// Fills.

#include "strided.cuh"

// A unit holds a whole number of the pattern's periods.
KERNEL(fill) {
    u64 dst[ITEMS], unused[ITEMS];
    u32 left = claim_units<u64>(p, dst, unused), bits = p.log2;
#pragma unroll
    for (u32 k = 0; k < ITEMS; k++) {
        if (k * blockDim.x >= left) return;
        if (bits == 4) at<u128>(dst[k]) = {p.pattern[0], p.pattern[1]};
        else if (bits == 3) at<u64>(dst[k]) = p.pattern[0];
        else if (bits == 2) at<u32>(dst[k]) = p.pattern[0];
        else if (bits == 1) at<u16>(dst[k]) = p.pattern[0];
        else at<u8>(dst[k]) = p.pattern[0];
    }
}

// For long rows that are poorly aligned, and so have a period of less than 8.
KERNEL(fill_rows) {
    u64 dst[1], unused[1];
    u32 bytes = claim_piece(p, dst, unused);
    if (bytes == 0) return;
    u32 lane = threadIdx.x % WARP;
    u32 head = min(-(u32)dst[0] & 15, bytes), tail = head + ((bytes - head) & ~15);
#pragma unroll 1
    for (u32 done = head + lane * 16; done < tail; done += WARP * 16)
        at<u128>(dst[0] + done) = {p.pattern[0], p.pattern[1]};
    u32 edge = lane < head ? lane : tail + lane - head;
    if (edge < bytes) at<u8>(dst[0] + edge) = p.pattern[0] >> (((u32)dst[0] + edge) & 7) * 8;
}

struct Value {
    u32 words[VALUE_BYTES / 4];
};

// Fills with elements of any size. The source is `value`, so its addresses are offsets into that.
extern "C" __global__ void repeat(const Params p, const Value value) {
    u64 dst[ITEMS], src[ITEMS];
    u32 left = claim_units<u64>(p, dst, src), bits = p.log2;
#pragma unroll
    for (u32 k = 0; k < ITEMS; k++) {
        if (k * blockDim.x >= left) return;
        u32 word = value.words[(u32)src[k] / 4] >> ((u32)src[k] & 3) * 8;
        if (bits == 2) at<u32>(dst[k]) = word;
        else if (bits == 1) at<u16>(dst[k]) = word;
        else at<u8>(dst[k]) = word;
    }
}
