// Lists of copies.

#include "strided.cuh"

// How many entries of a batch's list a block holds.
constexpr u32 FETCHED = THREADS / 3;

// `p.src` is a list of {dst, src, bytes} in host memory, of which each block takes `p.extent[0]`. It
// fetches many at once, as each round trip over the bus takes longer than a small copy.
KERNEL(batch) {
    __shared__ u64 list[FETCHED * 3];
    u32 lane_bits = p.log2, lanes = 1 << lane_bits;
    u64 first = block_index() * p.extent[0], end = min(first + p.extent[0], p.count);
#pragma unroll 1
    for (; first < end; first += FETCHED) {
        u32 entries = min(end - first, (u64)FETCHED);
#pragma unroll 1
        for (u32 word = threadIdx.x; word < entries * 3; word += blockDim.x)
            list[word] = at<u64>(p.src + first * 24 + word * 8);
        __syncthreads();
#pragma unroll 1
        for (u32 entry = threadIdx.x >> lane_bits; entry < entries; entry += blockDim.x >> lane_bits)
            copy_run(list[entry * 3], list[entry * 3 + 1], list[entry * 3 + 2], threadIdx.x & (lanes - 1), lanes);
        __syncthreads();
    }
}

// The units of a box from `first` up to its count.
struct BoxPiece {
    SmallBox box;
    u64 first;
};

// `p.src` is a list of pieces in host memory, one for each block.
KERNEL(batch_boxes) {
    __shared__ BoxPiece piece;
    if (threadIdx.x < sizeof(piece) / 8)
        ((u64 *)&piece)[threadIdx.x] = at<u64>(p.src + blockIdx.x * sizeof(piece) + threadIdx.x * 8);
    __syncthreads();
#pragma unroll 1
    for (u32 unit = piece.first + threadIdx.x; unit < piece.box.count; unit += ITEMS * blockDim.x) {
        u64 dst[ITEMS], src[ITEMS];
#pragma unroll
        for (u32 k = 0; k < ITEMS; k++) find_unit(piece.box, unit + k * blockDim.x, dst[k], src[k]);
        move_any_units(dst, src, piece.box.count - unit, piece.box.bits);
    }
}
