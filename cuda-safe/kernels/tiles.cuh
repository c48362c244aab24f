// The kernels that rearrange memory.
//
// A block moves one tile: a box over several axes. It reads the tile as rows that are dense in the
// source, keeps it in shared memory, and writes it as rows that are dense in the destination. On each
// side a thread stays in one column, and looks its rows up in a table.
//
// All tiles have one shape. Where that does not divide an axis, the last tile steps back over its
// neighbour, and both write the same values.
//
// Writing part of a 32-byte sector costs as much as copying a hundred bytes. So where the destination's
// rows are not aligned, tiles overlap by a sector, and each leaves its partial sectors to its neighbours.

#include "common.cuh"

// These have the same values in `plan/kernel/tiles`.
enum : u32 {
    MOST_THREADS = 512,
    TILE_AXES = 16,
    GRID_AXES = 28,
    CHUNK = 16,      // bytes in a load of packed units
    CHUNKS = 8,      // such loads in flight per thread for single bytes; pairs get half as many
    IN_FLIGHT = 64,  // bytes per thread otherwise, where a unit counts as at least 4
};

// An axis of a tile.
struct Step {
    u32 len, inverse;  // see `divide`
    u32 staged;        // the stride in shared memory; see `skewed` for its upper half
    u64 stride;
};

struct Side {
    u64 address;
    u32 staged;               // where the first unit is in shared memory
    u32 bytes;                // in a row
    u32 columns, inverse;     // the threads that share a row
    u32 rows, rows_at_once;
    u32 column_axes, axes;    // the steps within a row come first
    u32 table;                // where the table of rows is in shared memory
    Step steps[TILE_AXES];
};

// An axis along which tiles repeat.
struct GridAxis {
    u32 len, magic, shift;  // as in `strided.cuh`
    u32 trim;               // 31 if the tiles overlap along it, and otherwise 0
    u64 dst, src;
    u64 dst_back, src_back;  // how far the last tile steps back
};

struct Tiles {
    Side dst, src;
    u64 inner[2];  // a tile that starts in this range of the source may read whole chunks around its rows
    u32 pitch;     // of the source's rows in shared memory, unless they are packed
    u32 skew;
    u32 edge_bits;  // the logarithm of the most bytes in a row of the destination that fill no word, or 0
    u32 columns;   // where the table of the destination's columns is in shared memory
    u32 rank;
    GridAxis grid[GRID_AXES];
};

struct __align__(16) Row {
    u64 address;
    u32 staged;
    u32 ends;  // for the source, the bytes from `address` to the row; for the destination, see `bounds`
};

extern __shared__ u128 shared_memory[];

template <class T> __device__ T &staged(u32 offset) { return *(T *)((u8 *)shared_memory + offset); }

// Exact for the indices and lengths within a tile, given 2^31 over the length, rounded up.
__device__ u32 divide(u32 index, u32 inverse) { return __umulhi(2 * index, inverse); }

struct Place {
    u64 offset;
    u32 staged;
};

__device__ Place walk(const Side &side, u32 first, u32 end, u32 index) {
    Place place = {};
#pragma unroll 1
    for (u32 a = first; a < end; a++) {
        const Step &step = side.steps[a];
        u32 rest = divide(index, step.inverse), position = index - rest * step.len;
        place.offset += position * step.stride;
        place.staged += position * step.staged;
        index = rest;
    }
    return place;
}

__device__ Place column_of(const Side &side, u32 index) { return walk(side, 0, side.column_axes, index); }
__device__ Place row_of(const Side &side, u32 index) { return walk(side, side.column_axes, side.axes, index); }

// Where a tile starts, and the masks with which its rows' ends are rounded to sectors.
struct Tile {
    u64 dst, src;
    u32 trim_start, trim_end;
};

__device__ Tile find_tile(const Tiles &p) {
    Tile tile = {p.dst.address, p.src.address};
    u32 index = blockIdx.x;
#pragma unroll 1
    for (u32 a = 0; a < p.rank; a++) {
        const GridAxis &axis = p.grid[a];
        u32 rest = (__umulhi(index, axis.magic) + index) >> axis.shift, position = index - rest * axis.len;
        tile.dst += position * axis.dst, tile.src += position * axis.src;
        if (position > 0) tile.trim_start |= axis.trim;
        if (position + 1 < axis.len) tile.trim_end |= axis.trim;
        else tile.dst -= axis.dst_back, tile.src -= axis.src_back;
        index = rest;
    }
    return tile;
}

// Returns where this tile starts to write the row at `address`, rounded up to a word with `mask`. The
// upper half says where it stops.
__device__ u32 bounds(const Tiles &p, const Tile &tile, u32 address, u32 mask) {
    return (-address & (tile.trim_start | mask)) | (p.dst.bytes - ((address + p.dst.bytes) & tile.trim_end)) << 16;
}

// Returns this thread's first row, which is past the last if the thread has none.
__device__ u32 first_row(const Side &side, u32 &column) {
    u32 row = divide(threadIdx.x, side.inverse);
    column = threadIdx.x - row * side.columns;
    return row < side.rows_at_once ? row : side.rows;
}

// One unit in each access, so the rows may have gaps.
template <class T> __device__ void by_units(const Tiles &p) {
    constexpr u32 ITEMS = sizeof(T) < 4 ? IN_FLIGHT / 4 : IN_FLIGHT / sizeof(T);
    Tile tile = find_tile(p);
    // Repeating the last row gives each thread a full share, and so saves a test for each load.
#pragma unroll 1
    for (u32 row = threadIdx.x; row < p.src.rows_at_once * ITEMS; row += blockDim.x)
        staged<u64>(p.src.table + row * 8) = tile.src + row_of(p.src, min(row, p.src.rows - 1)).offset;
#pragma unroll 1
    for (u32 row = threadIdx.x; row < p.dst.rows; row += blockDim.x) {
        Place place = row_of(p.dst, row);
        u64 address = tile.dst + place.offset;
        staged<Row>(p.dst.table + row * 16) = {address, p.dst.staged + place.staged, bounds(p, tile, address, 0)};
    }
    u32 column, row = first_row(p.src, column);
    Place place = column_of(p.src, column);
    __syncthreads();

    if (row < p.src.rows) {
        T value[ITEMS];
        u64 *rows = &staged<u64>(p.src.table + row * ITEMS * 8);
#pragma unroll
        for (u32 k = 0; k < ITEMS; k++) value[k] = at<T>(rows[k] + place.offset);
#pragma unroll
        for (u32 k = 0; k < ITEMS; k++) staged<T>((row * ITEMS + k) * p.pitch + place.staged) = value[k];
    }
    row = first_row(p.dst, column);
    place = column_of(p.dst, column);
    __syncthreads();

#pragma unroll 4
    for (; row < p.dst.rows; row += p.dst.rows_at_once) {
        Row to = staged<Row>(p.dst.table + row * 16);
        T value = staged<T>(to.staged + place.staged);
        u32 byte = column * sizeof(T);
        if ((to.ends & 0xffff) <= byte && byte < to.ends >> 16) at<T>(to.address + place.offset) = value;
    }
}

// The upper half counts the source's rows along one row of the destination. Neighbouring threads read
// every few of those, which a word of padding now and then spreads over all banks.
__device__ u32 skewed(const Tiles &p, u32 staged) { return (staged & 0xffff) + (staged >> p.skew) * 4; }

// Returns where in a row a unit lies that is in no whole word of `SIZE` bytes, or else `bytes` or more.
template <u32 SIZE> __device__ u32 edge(u32 byte, u32 head, u32 bytes) {
    return byte < head ? byte : byte + ((bytes - head) & -SIZE);
}

__device__ u32 join(u8, const u32 *units) {
    return __byte_perm(__byte_perm(units[0], units[1], 0x40), __byte_perm(units[2], units[3], 0x40), 0x5410);
}
__device__ u32 join(u16, const u32 *units) { return __byte_perm(units[0], units[1], 0x5410); }

// Units of one or two bytes, in rows without gaps, of any alignment. It loads aligned chunks and stores
// aligned words. Every byte's place in shared memory is aligned like its address, up to 4.
template <class T> __device__ void packed(const Tiles &p) {
    typedef u64 Word;
    constexpr u32 SIZE = sizeof(Word), UNITS = SIZE / sizeof(T), LOADS = CHUNKS / sizeof(T);
    // A column's entry lists the units of its word and of the next. An odd number of banks apart.
    constexpr u32 ENTRY = 4 * UNITS + 4;
    Tile tile = find_tile(p);
#pragma unroll 1
    for (u32 row = threadIdx.x; row < p.src.rows; row += blockDim.x) {
        Place place = row_of(p.src, row);
        u64 address = tile.src + place.offset;
        u32 head = (u32)address % CHUNK;
        staged<Row>(p.src.table + row * 16) = {address - head, skewed(p, place.staged) + (u32)tile.src % 4 - head, head};
    }
#pragma unroll 1
    for (u32 row = threadIdx.x; row < p.dst.rows; row += blockDim.x) {
        Place place = row_of(p.dst, row);
        u64 address = tile.dst + place.offset;
        staged<Row>(p.dst.table + row * 16) = {address, place.staged + (u32)tile.src % 4, bounds(p, tile, address, SIZE - 1)};
    }
#pragma unroll 1
    for (u32 unit = threadIdx.x; unit < p.dst.bytes / sizeof(T); unit += blockDim.x) {
        u32 entry = p.columns + unit / UNITS * ENTRY + unit % UNITS * 2;
        staged<u16>(entry) = staged<u16>(entry - ENTRY + 2 * UNITS) = skewed(p, p.dst.staged + column_of(p.dst, unit).staged);
    }
    __syncthreads();

    bool is_inner = p.inner[0] <= tile.src && tile.src < p.inner[1];
    u32 column, row = first_row(p.src, column), step = p.src.rows_at_once, bytes = p.src.bytes;
    // A chunk is loaded if its start, counted from `lead` bytes before the row, is below `limit`.
    u32 lead = is_inner ? CHUNK - 1 : 0, limit = is_inner ? bytes + lead : bytes - (CHUNK - 1);
    uint4 chunk[LOADS];
    u32 start[LOADS], to[LOADS];
#pragma unroll
    for (u32 k = 0; k < LOADS; k++) {
        Row from = staged<Row>(p.src.table + min(row + k * step, p.src.rows - 1) * 16);
        start[k] = column * CHUNK - from.ends, to[k] = from.staged + column * CHUNK;
        if (row + k * step < p.src.rows && start[k] + lead < limit)
            chunk[k] = at<uint4>(from.address + column * CHUNK);
        else
            start[k] = bytes;
    }
#pragma unroll
    for (u32 k = 0; k < LOADS; k++) {
        u32 words[4] = {chunk[k].x, chunk[k].y, chunk[k].z, chunk[k].w}, *place = &staged<u32>(to[k]);
#pragma unroll
        for (u32 w = 0; w < 4; w++)
            if (start[k] + 4 * w + 3 < bytes + 3) place[w] = words[w];
    }
    if (!is_inner) {
#pragma unroll 1
        for (u32 lane = threadIdx.x * sizeof(T); lane < p.src.rows * 2 * CHUNK; lane += blockDim.x * sizeof(T)) {
            Row from = staged<Row>(p.src.table + lane / (2 * CHUNK) * 16);
            u32 byte = from.ends + edge<CHUNK>(lane % (2 * CHUNK), -from.ends % CHUNK, bytes);
            if (byte < from.ends + bytes) staged<T>(from.staged + byte) = at<T>(from.address + byte);
        }
    }
    __syncthreads();

    row = first_row(p.dst, column);
    u32 offsets[UNITS], known = ~0;
#pragma unroll 1
    for (; row < p.dst.rows; row += p.dst.rows_at_once) {
        Row to = staged<Row>(p.dst.table + row * 16);
        u32 byte = (to.ends & 0xffff) + column * SIZE;
        if (byte + SIZE > to.ends >> 16) continue;
        if (byte != known) {
            known = byte;
            u16 *entry = &staged<u16>(p.columns + byte / SIZE * ENTRY + byte % SIZE * (2 / sizeof(T)));
#pragma unroll
            for (u32 k = 0; k < UNITS; k++) offsets[k] = entry[k];
        }
        u32 units[UNITS];
#pragma unroll
        for (u32 k = 0; k < UNITS; k++) units[k] = staged<T>(to.staged + offsets[k]);
        union {
            Word whole;
            u32 parts[SIZE / 4];
        } word;
#pragma unroll
        for (u32 k = 0; k < SIZE / 4; k++) word.parts[k] = join(T(), units + k * 4 / sizeof(T));
        at<Word>(to.address + byte) = word.whole;
    }
    if (p.edge_bits == 0 || (tile.trim_start & tile.trim_end)) return;
    u32 lane = threadIdx.x * sizeof(T) & ((1 << p.edge_bits) - 1);
#pragma unroll 1
    for (row = threadIdx.x * sizeof(T) >> p.edge_bits; row < p.dst.rows; row += blockDim.x * sizeof(T) >> p.edge_bits) {
        Row to = staged<Row>(p.dst.table + row * 16);
        u32 start = to.ends & 0xffff, end = to.ends >> 16;
        u32 byte = edge<SIZE>(tile.trim_start ? start + lane : lane, start, end), unit = byte / sizeof(T);
        if (byte >= end) continue;
        u32 offset = staged<u16>(p.columns + unit / UNITS * ENTRY + unit % UNITS * 2);
        at<T>(to.address + byte) = staged<T>(to.staged + offset);
    }
}

// The compiler leaves registers for so many blocks of the largest size on a multiprocessor.
#define KERNEL(name, blocks) extern "C" __global__ void __launch_bounds__(MOST_THREADS, blocks) name(const Tiles p)
