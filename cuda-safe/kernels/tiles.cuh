// The kernels that rearrange memory. `packed.cuh` has the faster ones for small units.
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

// These have the same values in the planner.
enum : u32 {
    MOST_THREADS = 512,
    TILE_AXES = 16,
    GRID_AXES = 28,
    IN_FLIGHT = 64,  // bytes that a thread loads by units, where a unit counts as at least 4
};

// An axis of a tile.
struct Step {
    u32 len, inverse;  // see `divide`
    u32 staged;        // the stride in shared memory; `packed.cuh` uses its upper half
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
    // The rest, up to `rank`, is for `packed.cuh`.
    u32 skew;      // see `skewed`
    u32 grain;     // 4 or 16: up to this, a byte's place in shared memory is aligned like its address
    u32 swap;      // 16 if the upper half of a warp gathers the upper half of its words first, or 0
    u32 spare;     // 1 if a warp's last thread only hands bytes to its neighbour, or 0
    u32 across;    // if rows are gathered several at once, how many there are side by side, or else 0
    u32 is_even;   // whether each such gather is aligned
    u32 edge_bits;  // the logarithm of the most bytes in a row of the destination that fill no word, or 0
    u32 columns;   // where the table of the destination's columns is in shared memory
    u32 rank;
    GridAxis grid[GRID_AXES];
};

struct __align__(16) Row {
    u64 address;
    u32 staged;
    u32 ends;  // for the source, the bytes from `address` to the row; for the destination, which part the tile writes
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

// Returns where this tile starts to write the row at `address`, and where it stops.
__device__ uint2 bounds(const Tiles &p, const Tile &tile, u32 address) {
    return {-address & tile.trim_start, p.dst.bytes - ((address + p.dst.bytes) & tile.trim_end)};
}

// Returns a thread's first row, which is past the last if the thread has none.
__device__ u32 first_row(const Side &side, u32 thread, u32 &column) {
    u32 row = divide(thread, side.inverse);
    column = thread - row * side.columns;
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
        uint2 own = bounds(p, tile, address);
        staged<Row>(p.dst.table + row * 16) = {address, p.dst.staged + place.staged, own.x | own.y << 16};
    }
    u32 column, row = first_row(p.src, threadIdx.x, column);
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
    row = first_row(p.dst, threadIdx.x, column);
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

// The compiler leaves registers for so many blocks of the largest size on a multiprocessor.
#define KERNEL(name, blocks) extern "C" __global__ void __launch_bounds__(MOST_THREADS, blocks) name(const Tiles p)
