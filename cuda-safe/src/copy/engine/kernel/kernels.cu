// The built-in copy and fill kernels. `plan/kernel` chooses among them and fills in their argument.
// After a change, run `cargo xtask kernels` to regenerate `kernels.ptx`.
//
// No kernel reads or writes a byte outside its views. Addresses and strides are unsigned, so a
// negative stride works by wrapping.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef ulonglong2 u128;

// These have the same values in `plan/kernel`.
enum : u32 {
    MAX_RANK = 6,
    THREADS = 256,     // the largest block
    WARP = 32,
    ITEMS = 4,         // loads in flight per thread
    TILE_ITEMS = 8,    // the same in a tile
    ROW_PIECE = 4096,  // bytes of a row per warp
    VALUE_BYTES = 3584,  // what is left of the 4 KiB that a kernel's parameters may take
};

// How many entries of a batch's list a block holds.
constexpr u32 FETCHED = THREADS / 3;

struct Axis {
    u64 len;
    u64 magic, shift;  // divide by `len`, see `split`
    u64 dst, src;      // strides in bytes
};

struct Params {
    u64 dst, src;
    u64 count;       // units, tiles, pieces of rows or list entries
    u64 extent[2];   // the lengths of the two tiled axes, the bytes in a row, a line's strides, or a block's entries
    u64 pattern[2];  // what a fill writes at an address that is aligned to 16
    u32 rank;
    u32 sparse;      // whether most of each cache line of the source is of no use
    u32 log2[2];     // of a unit's size, of a tile's sides, or of the threads per list entry
    Axis axes[MAX_RANK + 1];
};

template <class T> __device__ T &at(u64 address) { return *(T *)__cvta_global_to_generic(address); }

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

// For fewer than 2^31 units. With 64-bit division, arithmetic would set the pace, not memory.
template <class T> __device__ void copy(const Params &p) {
    u64 dst[ITEMS], src[ITEMS];
    u32 left = claim_units<u32>(p, dst, src);
    if (left) move_units<T>(dst, src, left, p.sparse);
}

// One unit per thread along one axis whose units lie far apart, as in a face of a field. Such a copy
// is over in microseconds, so the fewest instructions and parameters win: 2 to 3% on an H200.
template <class T> __device__ void line(const Params &p) {
    u32 i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < (u32)p.count) at<T>(p.dst + i * p.extent[0]) = __ldcs(&at<T>(p.src + i * p.extent[1]));
}

// The destination is densest along x and the source along y, so a block reads its tile along y and
// writes it along x. The first two axes count tiles, but have the strides of single units.
template <class T> __device__ void tile(const Params &p) {
    // One unit of padding per line keeps a column out of a single bank.
    __shared__ T staged[THREADS * TILE_ITEMS + THREADS];
    u64 index[1] = {block_index()};
    if (index[0] >= p.count) return;
    const Axis &x = p.axes[0], &y = p.axes[1];
    u32 x_bits = p.log2[0], y_bits = p.log2[1], pitch = (1 << y_bits) + 1;
    u64 x0 = split(index[0], x) << x_bits;
    u64 y0 = split(index[0], y) << y_bits;
    u64 dst[1] = {p.dst + x0 * x.dst + y0 * y.dst};
    u64 src[1] = {p.src + x0 * x.src + y0 * y.src};
    locate(p, 2, index, dst, src);
    u32 x_left = min(p.extent[0] - x0, (u64)THREADS), y_left = min(p.extent[1] - y0, (u64)THREADS);

    u32 i = threadIdx.x >> y_bits, j = threadIdx.x & ((1 << y_bits) - 1), step = THREADS >> y_bits;
    if (j < y_left) {
        u64 from = src[0] + i * x.src + j * y.src;
        T value[TILE_ITEMS] = {};
#pragma unroll
        for (u32 k = 0; k < TILE_ITEMS; k++, from += step * x.src)
            if (i + k * step < x_left) value[k] = at<T>(from);
#pragma unroll
        for (u32 k = 0; k < TILE_ITEMS; k++) staged[(i + k * step) * pitch + j] = value[k];
    }
    __syncthreads();
    i = threadIdx.x & ((1 << x_bits) - 1), j = threadIdx.x >> x_bits, step = THREADS >> x_bits;
    if (i < x_left) {
        u64 to = dst[0] + i * x.dst + j * y.dst;
#pragma unroll
        for (u32 k = 0; k < TILE_ITEMS; k++, to += step * y.dst)
            if (j + k * step < y_left) at<T>(to) = staged[i * pitch + j + k * step];
    }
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

KERNEL(copy_1) { copy<u8>(p); }
KERNEL(copy_2) { copy<u16>(p); }
KERNEL(copy_4) { copy<u32>(p); }
KERNEL(copy_8) { copy<u64>(p); }
KERNEL(copy_16) { copy<u128>(p); }

KERNEL(line_4) { line<u32>(p); }
KERNEL(line_8) { line<u64>(p); }

KERNEL(tile_1) { tile<u8>(p); }
KERNEL(tile_2) { tile<u16>(p); }
KERNEL(tile_4) { tile<u32>(p); }
KERNEL(tile_8) { tile<u64>(p); }
KERNEL(tile_16) { tile<u128>(p); }

// For any number of units of any size.
KERNEL(copy_huge) {
    u64 dst[ITEMS], src[ITEMS];
    u32 left = claim_units<u64>(p, dst, src), bits = p.log2[0];
    if (left == 0) return;
    if (bits == 4) move_units<u128>(dst, src, left, false);
    else if (bits == 3) move_units<u64>(dst, src, left, false);
    else if (bits == 2) move_units<u32>(dst, src, left, false);
    else if (bits == 1) move_units<u16>(dst, src, left, false);
    else move_units<u8>(dst, src, left, false);
}

struct SmallBox {
    u64 dst, src;
    u64 dst_strides[2], src_strides[2];
    u32 count, width, height, bits;  // the width counts units of `1 << bits` bytes
};

// One unit per thread. Such a copy takes the host longer than the GPU, so nothing is prepared for it.
extern "C" __global__ void copy_small_box(const SmallBox p) {
    u32 i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= p.count) return;
    u32 row = i / p.width, z = row / p.height, y = row - z * p.height, x = (i - row * p.width) << p.bits;
    u64 dst = p.dst + x + y * p.dst_strides[0] + z * p.dst_strides[1];
    u64 src = p.src + x + y * p.src_strides[0] + z * p.src_strides[1];
    if (p.bits == 4) at<u128>(dst) = at<u128>(src);
    else if (p.bits == 3) at<u64>(dst) = at<u64>(src);
    else if (p.bits == 2) at<u32>(dst) = at<u32>(src);
    else if (p.bits == 1) at<u16>(dst) = at<u16>(src);
    else at<u8>(dst) = at<u8>(src);
}

// For long rows that are poorly aligned.
KERNEL(copy_rows) {
    u64 dst[1], src[1];
    u32 bytes = claim_piece(p, dst, src);
    if (bytes) copy_run(dst[0], src[0], bytes, threadIdx.x % WARP, WARP);
}

// `p.src` is a list of {dst, src, bytes} in host memory, of which each block takes `p.extent[0]`. It
// fetches many at once, as each round trip over the bus takes longer than a small copy.
KERNEL(batch) {
    __shared__ u64 list[FETCHED * 3];
    u32 lane_bits = p.log2[0], lanes = 1 << lane_bits;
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

// A unit holds a whole number of the pattern's periods.
KERNEL(fill) {
    u64 dst[ITEMS], unused[ITEMS];
    u32 left = claim_units<u64>(p, dst, unused), bits = p.log2[0];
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
    u32 left = claim_units<u64>(p, dst, src), bits = p.log2[0];
#pragma unroll
    for (u32 k = 0; k < ITEMS; k++) {
        if (k * blockDim.x >= left) return;
        u32 word = value.words[(u32)src[k] / 4] >> ((u32)src[k] & 3) * 8;
        if (bits == 2) at<u32>(dst[k]) = word;
        else if (bits == 1) at<u16>(dst[k]) = word;
        else at<u8>(dst[k]) = word;
    }
}
