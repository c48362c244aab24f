enum { ITEMS = 4, TILE_ITEMS = 8, RUN_ITEMS = 4 };
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef ulonglong2 u128;

enum : u32 { THREADS = 256 };
enum : u32 { WARP = 32 };
enum : u32 { ROW_PIECE = 4096 };

struct Axis { u64 len, magic, shift, dst, src; };
struct Params { u64 dst, src, count, extent[2], pattern[2]; u32 rank, log2[3]; Axis axes[7]; };

template <class T> __device__ T *global(u64 address) {
    return (T *)__cvta_global_to_generic(address);
}
template <class T> __device__ T load(u64 address) { return *global<T>(address); }
template <class T> __device__ void store(u64 address, T value) { *global<T>(address) = value; }

__device__ u64 block_index() { return (u64)blockIdx.y * gridDim.x + blockIdx.x; }

__device__ u64 split(u64 &index, const Axis &axis) {
    u64 quotient = (__umul64hi(index, axis.magic) + index) >> (u32)axis.shift;
    u64 position = index - quotient * axis.len;
    index = quotient;
    return position;
}

template <u32 N>
__device__ void locate(const Params &p, u32 first, u64 (&index)[N], u64 (&dst)[N], u64 (&src)[N]) {
    u32 a = first;
#pragma unroll 1
    for (; a + 1 < p.rank; a++) {
#pragma unroll
        for (u32 k = 0; k < N; k++) {
            u64 position = split(index[k], p.axes[a]);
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

__device__ u32 claim(const Params &p, u64 (&dst)[ITEMS], u64 (&src)[ITEMS]) {
    u64 first = block_index() * (blockDim.x * ITEMS) + threadIdx.x;
    if (first >= p.count) return 0;
    u64 index[ITEMS];
#pragma unroll
    for (u32 k = 0; k < ITEMS; k++) {
        index[k] = first + k * blockDim.x;
        dst[k] = p.dst;
        src[k] = p.src;
    }
    locate(p, 0, index, dst, src);
    return min(p.count - first, (u64)(THREADS * ITEMS * 4));
}

template <class T> __device__ void copy(const Params &p) {
    u64 dst[ITEMS], src[ITEMS];
    u32 left = claim(p, dst, src);
    if (left == 0) return;
    T value[ITEMS];
#pragma unroll
    for (u32 k = 0; k < ITEMS; k++)
        if (k * blockDim.x < left) value[k] = load<T>(src[k]);
#pragma unroll
    for (u32 k = 0; k < ITEMS; k++)
        if (k * blockDim.x < left) store(dst[k], value[k]);
}

template <class T> __device__ void tile(const Params &p) {
    __shared__ T staged[THREADS * TILE_ITEMS + THREADS];
    u64 index[1] = {block_index()};
    if (index[0] >= p.count) return;
    const Axis &x = p.axes[0], &y = p.axes[1];
    u32 x_bits = p.log2[0], y_bits = p.log2[1];
    u64 x0 = split(index[0], x) << x_bits;
    u64 y0 = split(index[0], y) << y_bits;
    u64 dst[1] = {p.dst + x0 * x.dst + y0 * y.dst};
    u64 src[1] = {p.src + x0 * x.src + y0 * y.src};
    locate(p, 2, index, dst, src);
    u32 x_len = min(p.extent[0] - x0, (u64)THREADS), y_len = min(p.extent[1] - y0, (u64)THREADS);
    u32 pitch = (1 << y_bits) + 1;

    u32 i = threadIdx.x >> y_bits, j = threadIdx.x & ((1 << y_bits) - 1), step = THREADS >> y_bits;
    if (j < y_len) {
        u64 from = src[0] + i * x.src + j * y.src;
        T value[TILE_ITEMS] = {};
#pragma unroll
        for (u32 k = 0; k < TILE_ITEMS; k++, from += step * x.src)
            if (i + k * step < x_len) value[k] = load<T>(from);
#pragma unroll
        for (u32 k = 0; k < TILE_ITEMS; k++) staged[(i + k * step) * pitch + j] = value[k];
    }
    __syncthreads();
    i = threadIdx.x & ((1 << x_bits) - 1), j = threadIdx.x >> x_bits, step = THREADS >> x_bits;
    if (i < x_len) {
        u64 to = dst[0] + i * x.dst + j * y.dst;
#pragma unroll
        for (u32 k = 0; k < TILE_ITEMS; k++, to += step * y.dst)
            if (j + k * step < y_len) store(to, staged[i * pitch + j + k * step]);
    }
}

template <bool ALIGNED> __device__ u128 load_16(u64 src) {
    if (ALIGNED) return load<u128>(src);
    u32 bits = ((u32)src & 7) * 8;
    u64 word = src & ~7ull;
    u64 a = load<u64>(word), b = load<u64>(word + 8), c = 0;
    if (bits) c = load<u64>(word + 16);
    return {a >> bits | b << 1 << (63 - bits), b >> bits | c << 1 << (63 - bits)};
}

template <bool ALIGNED> __device__ void copy_body(u64 dst, u64 src, u32 bytes, u32 lane, u32 lanes) {
    u32 step = lanes * 16;
#pragma unroll 1
    for (u32 at = lane * 16; at < bytes; at += RUN_ITEMS * step) {
        u128 value[RUN_ITEMS];
#pragma unroll
        for (u32 k = 0; k < RUN_ITEMS; k++) value[k] = load_16<ALIGNED>(src + min(at + k * step, bytes - 16));
#pragma unroll
        for (u32 k = 0; k < RUN_ITEMS; k++)
            if (at + k * step < bytes) store(dst + at + k * step, value[k]);
    }
}

__device__ void copy_run(u64 dst, u64 src, u32 bytes, u32 lane, u32 lanes) {
    u32 skew = (u32)(src - dst) & 7;
    u32 head = -(u32)dst & 15;
    if (head < skew) head += 16;
    head = min(head, bytes);
    u32 overhang = -skew & 7;
    u32 body = (max(bytes - head, overhang) - overhang) & ~15;
    u32 tail = head + body + lane;
    u8 first = 0, last = 0;
    if (lane < head) first = load<u8>(src + lane);
    if (tail < bytes) last = load<u8>(src + tail);
    if (((u32)(src - dst) & 15) == 0)
        copy_body<true>(dst + head, src + head, body, lane, lanes);
    else
        copy_body<false>(dst + head, src + head, body, lane, lanes);
    if (lane < head) store(dst + lane, first);
    if (tail < bytes) store(dst + tail, last);
}

__device__ u32 claim_piece(const Params &p, u64 (&dst)[1], u64 (&src)[1]) {
    u64 index[1] = {block_index() * (blockDim.x / WARP) + threadIdx.x / WARP};
    if (index[0] >= p.count) return 0;
    u64 at = split(index[0], p.axes[0]) * ROW_PIECE;
    dst[0] = p.dst + at;
    src[0] = p.src + at;
    locate(p, 1, index, dst, src);
    return min(p.extent[0] - at, (u64)ROW_PIECE);
}

#define KERNEL(name) extern "C" __global__ void name(const Params p)

KERNEL(copy_8) { copy<u64>(p); }
KERNEL(tile_8) { tile<u64>(p); }
KERNEL(copy_16) { copy<u128>(p); }
KERNEL(copy_1) { copy<u8>(p); }
KERNEL(copy_4) { copy<u32>(p); }
KERNEL(tile_1) { tile<u8>(p); }
KERNEL(tile_4) { tile<u32>(p); }
KERNEL(copy_2) { copy<u16>(p); }
KERNEL(tile_2) { tile<u16>(p); }
KERNEL(tile_16) { tile<u128>(p); }

KERNEL(copy_rows) {
    u64 dst[1], src[1];
    u32 bytes = claim_piece(p, dst, src);
    if (bytes) copy_run(dst[0], src[0], bytes, threadIdx.x % WARP, WARP);
}

KERNEL(batch) {
    __shared__ u64 list[THREADS / WARP * 3];
    u32 lane_bits = p.log2[0], entries = blockDim.x >> lane_bits;
    u64 first = block_index() * entries;
    if (first >= p.count) return;
    entries = min(p.count - first, (u64)entries);
    if (threadIdx.x < entries * 3) list[threadIdx.x] = load<u64>(p.src + first * 24 + threadIdx.x * 8);
    __syncthreads();
    u32 entry = threadIdx.x >> lane_bits, lanes = 1 << lane_bits;
    if (entry < entries)
        copy_run(list[entry * 3], list[entry * 3 + 1], list[entry * 3 + 2], threadIdx.x & (lanes - 1), lanes);
}

KERNEL(fill) {
    u64 dst[ITEMS], unused[ITEMS];
    u32 left = claim(p, dst, unused);
    u32 bits = p.log2[0];
#pragma unroll
    for (u32 k = 0; k < ITEMS; k++) {
        if (k * blockDim.x >= left) return;
        if (bits == 4) store(dst[k], u128{p.pattern[0], p.pattern[1]});
        else if (bits == 3) store<u64>(dst[k], p.pattern[0]);
        else if (bits == 2) store<u32>(dst[k], p.pattern[0]);
        else if (bits == 1) store<u16>(dst[k], p.pattern[0]);
        else store<u8>(dst[k], p.pattern[0]);
    }
}

KERNEL(fill_rows) {
    u64 dst[1], unused[1];
    u32 bytes = claim_piece(p, dst, unused);
    if (bytes == 0) return;
    u32 lane = threadIdx.x % WARP;
    u32 head = min(-(u32)dst[0] & 15, bytes), end = head + ((bytes - head) & ~15);
#pragma unroll 1
    for (u32 at = head + lane * 16; at < end; at += WARP * 16) store(dst[0] + at, u128{p.pattern[0], p.pattern[1]});
    u32 at = lane < head ? lane : end + lane - head;
    if (at < bytes) store<u8>(dst[0] + at, p.pattern[0] >> (((u32)dst[0] + at) & 7) * 8);
}
