// Finding a thread's place in a strided copy or fill, and moving what is there.

#include "common.cuh"

// These have the same values in the planner.
enum : u32 {
    MAX_RANK = 6,
    THREADS = 256,     // the largest block
    WARP = 32,
    ITEMS = 4,         // loads in flight per thread
    ROW_PIECE = 4096,  // bytes of a row per warp
    VALUE_BYTES = 3584,  // what is left of the 4 KiB that a kernel's parameters may take
};

struct Axis {
    u64 len;
    u64 magic, shift;  // divide by `len`, see `split`
    u64 dst, src;      // strides in bytes
};

struct Params {
    u64 dst, src;
    u64 count;       // units, pieces of rows or list entries
    u64 extent[2];   // the bytes in a row, a line's strides, or a block's entries
    u64 pattern[2];  // what a fill writes at an address that is aligned to 16
    u32 rank;
    u32 sparse;      // whether most of each cache line of the source is of no use
    u32 log2;        // of a unit's size, or of the threads per list entry
    u32 unused;
    Axis axes[MAX_RANK + 1];
};

__device__ u64 block_index() { return (u64)blockIdx.y * gridDim.x + blockIdx.x; }

__device__ u32 high_half(u32 a, u32 b) { return __umulhi(a, b); }
__device__ u64 high_half(u64 a, u64 b) { return __umul64hi(a, b); }

// Divides `index`, whose top bit must be clear, by the axis's length. Returns the remainder.
template <class Index> __device__ Index split(Index &index, const Axis &axis) {
    Index quotient = (high_half(index, (Index)axis.magic) + index) >> (u32)axis.shift;
    Index position = index - quotient * (Index)axis.len;
    index = quotient;
    return position;
}

// Moves each pair of addresses to its index, which counts through the axes from `first` outwards.
template <class Index, u32 N>
__device__ void locate(const Params &p, u32 first, Index (&index)[N], u64 (&dst)[N], u64 (&src)[N]) {
    u32 a = first;
#pragma unroll 1
    for (; a + 1 < p.rank; a++) {
#pragma unroll
        for (u32 k = 0; k < N; k++) {
            Index position = split(index[k], p.axes[a]);
            dst[k] += position * p.axes[a].dst;
            src[k] += position * p.axes[a].src;
        }
    }
#pragma unroll
    for (u32 k = 0; k < N; k++) {
        dst[k] += index[k] * p.axes[a].dst;
        src[k] += index[k] * p.axes[a].src;
    }
}

// Finds this thread's units, which lie a block's size apart. Unit `k` exists if `k * blockDim.x` is
// less than the result.
template <class Index> __device__ u32 claim_units(const Params &p, u64 (&dst)[ITEMS], u64 (&src)[ITEMS]) {
    Index block = sizeof(Index) == 4 ? blockIdx.x : block_index();
    Index first = block * (blockDim.x * ITEMS) + threadIdx.x;
    if (first >= (Index)p.count) return 0;
    Index index[ITEMS];
#pragma unroll
    for (u32 k = 0; k < ITEMS; k++) {
        index[k] = first + k * blockDim.x;
        dst[k] = p.dst;
        src[k] = p.src;
    }
    locate(p, 0, index, dst, src);
    return min((Index)p.count - first, (Index)(THREADS * ITEMS));
}

// A sparse source is read with the evict-first hint, so that it does not push useful lines out of
// the cache. The same hint slows a dense copy down.
template <class T> __device__ void move_units(u64 (&dst)[ITEMS], u64 (&src)[ITEMS], u32 left, bool sparse) {
    T value[ITEMS];
    if (sparse) {
#pragma unroll
        for (u32 k = 0; k < ITEMS; k++)
            if (k * blockDim.x < left) value[k] = __ldcs(&at<T>(src[k]));
    } else {
#pragma unroll
        for (u32 k = 0; k < ITEMS; k++)
            if (k * blockDim.x < left) value[k] = at<T>(src[k]);
    }
#pragma unroll
    for (u32 k = 0; k < ITEMS; k++)
        if (k * blockDim.x < left) at<T>(dst[k]) = value[k];
}

// Unless `ALIGNED`, reads the whole of each aligned 8-byte word that the 16 bytes touch.
template <bool ALIGNED> __device__ u128 load_16(u64 src) {
    if (ALIGNED) return at<u128>(src);
    u32 bits = ((u32)src & 7) * 8;
    u64 word = src & ~7ull;
    u64 a = at<u64>(word), b = at<u64>(word + 8), c = 0;
    if (bits) c = at<u64>(word + 16);
    return {a >> bits | b << 1 << (63 - bits), b >> bits | c << 1 << (63 - bits)};
}

// `dst` and `bytes` are multiples of 16.
template <bool ALIGNED> __device__ void copy_body(u64 dst, u64 src, u32 bytes, u32 lane, u32 lanes) {
    u32 step = lanes * 16;
#pragma unroll 1
    for (u32 done = lane * 16; done < bytes; done += ITEMS * step) {
        u128 value[ITEMS];
        // Past the end, read the last 16 bytes again: a branch would make the loads wait in turn.
#pragma unroll
        for (u32 k = 0; k < ITEMS; k++) value[k] = load_16<ALIGNED>(src + min(done + k * step, bytes - 16));
#pragma unroll
        for (u32 k = 0; k < ITEMS; k++)
            if (done + k * step < bytes) at<u128>(dst + done + k * step) = value[k];
    }
}

// Copies contiguous bytes of any alignment, with at least a warp of `lanes`. The head and the tail
// go a byte per lane. They are long enough to hold what `load_16` reads beyond the body.
__device__ void copy_run(u64 dst, u64 src, u32 bytes, u32 lane, u32 lanes) {
    u32 before = (u32)(src - dst) & 7, after = -before & 7;
    u32 head = -(u32)dst & 15;
    if (head < before) head += 16;
    head = min(head, bytes);
    u32 body = (max(bytes - head, after) - after) & ~15;
    u32 tail = head + body + lane;
    u8 first = 0, last = 0;
    if (lane < head) first = at<u8>(src + lane);
    if (tail < bytes) last = at<u8>(src + tail);
    if (((u32)(src - dst) & 15) == 0)
        copy_body<true>(dst + head, src + head, body, lane, lanes);
    else
        copy_body<false>(dst + head, src + head, body, lane, lanes);
    if (lane < head) at<u8>(dst + lane) = first;
    if (tail < bytes) at<u8>(dst + tail) = last;
}

// Finds this warp's piece of a row and returns its length. The first axis counts pieces.
__device__ u32 claim_piece(const Params &p, u64 (&dst)[1], u64 (&src)[1]) {
    u64 index[1] = {block_index() * (blockDim.x / WARP) + threadIdx.x / WARP};
    if (index[0] >= p.count) return 0;
    u64 start = split(index[0], p.axes[0]) * ROW_PIECE;
    dst[0] = p.dst + start;
    src[0] = p.src + start;
    locate(p, 1, index, dst, src);
    return min(p.extent[0] - start, (u64)ROW_PIECE);
}

#define KERNEL(name) extern "C" __global__ void name(const Params p)

struct SmallBox {
    u64 dst, src;
    u64 dst_strides[2], src_strides[2];
    u32 count, width, height, bits;  // the width counts units of `1 << bits` bytes
};

__device__ void find_unit(const SmallBox &box, u32 unit, u64 &dst, u64 &src) {
    u32 row = unit / box.width, z = row / box.height, y = row - z * box.height, x = (unit - row * box.width) << box.bits;
    dst = box.dst + x + y * box.dst_strides[0] + z * box.dst_strides[1];
    src = box.src + x + y * box.src_strides[0] + z * box.src_strides[1];
}

__device__ void move_any_units(u64 (&dst)[ITEMS], u64 (&src)[ITEMS], u32 left, u32 bits) {
    if (bits == 4) move_units<u128>(dst, src, left, false);
    else if (bits == 3) move_units<u64>(dst, src, left, false);
    else if (bits == 2) move_units<u32>(dst, src, left, false);
    else if (bits == 1) move_units<u16>(dst, src, left, false);
    else move_units<u8>(dst, src, left, false);
}
