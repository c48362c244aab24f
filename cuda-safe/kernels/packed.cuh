// Tiles of units of up to four bytes, in rows without gaps, of any alignment.
//
// A block loads aligned chunks and stores aligned words. What limits it is the number of passes through the
// banks of shared memory, so `banks.rs` tries the arrangements that the kernel offers, and picks one.

#include "tiles.cuh"

// These have the same values in the planner.
enum : u32 {
    CHUNK = 16,  // bytes in a load
    WORD = 8,    // bytes in a store
    WARP = 32,
};

// The `ends` of an entry that fills the table of the source up.
constexpr u32 NO_ROW = 1 << 30;

// The upper half counts the source's rows along one row of the destination. Neighbouring threads read
// every few of those, which some padding now and then spreads over all banks.
__device__ u32 skewed(const Tiles &p, u32 staged) { return (staged & 0xffff) + (staged >> p.skew) * p.grain; }

// Returns where in a row a unit lies that is in no whole word of `SIZE` bytes, or else `bytes` or more.
template <u32 SIZE> __device__ u32 edge(u32 byte, u32 head, u32 bytes) {
    return byte < head ? byte : byte + ((bytes - head) & -SIZE);
}

// Where the tile's first unit is in shared memory. The chunk that holds it may start before it.
__device__ u32 origin(const Tiles &p, const Tile &tile) { return CHUNK + ((u32)tile.src & (p.grain - 1)); }

// Lists the destination's rows, and where the units of a row are in shared memory. A row's entry has the
// address of its first aligned word. The bytes of its `ends` are the bits before that word, the first
// word that this tile writes and, in the upper two, the word at which it stops. They are 0 in the entries
// that pad a group of rows, and in the group after the last, which idle threads read.
template <class T> __device__ void list_destination(const Tiles &p, const Tile &tile) {
    const Step &across = p.dst.steps[p.dst.column_axes];
#pragma unroll 1
    for (u32 row = threadIdx.x; row < p.dst.rows + 4; row += blockDim.x) {
        Place place = row_of(p.dst, row);
        u64 address = tile.dst + place.offset;
        u32 head = -(u32)address % WORD;
        uint2 own = bounds(p, tile, address);
        u32 ends = head * 8 | own.x / WORD << 8 | (own.y - head) / WORD << 16;
        if (row >= p.dst.rows || (p.across && row - divide(row, across.inverse) * across.len >= p.across)) ends = 0;
        staged<Row>(p.dst.table + row * 16) = {address + head, place.staged + origin(p, tile), ends};
    }
#pragma unroll 1
    for (u32 unit = threadIdx.x; unit < p.dst.columns * WORD / sizeof(T); unit += blockDim.x)
        staged<u16>(p.columns + unit * 2) = skewed(p, p.dst.staged + column_of(p.dst, unit).staged);
}

// Reads the tile into shared memory, in aligned chunks.
template <class T> __device__ void read_chunks(const Tiles &p, const Tile &tile) {
    constexpr u32 LOADS = sizeof(T) == 1 ? 8 : 4;
    // A thread's rows are `rows_at_once` apart, and their entries are together. The spare entry after them
    // puts those of its neighbours into other banks.
    auto entry = [&](u32 first, u32 k) -> Row & { return staged<Row>(p.src.table + (first * (LOADS + 1) + k) * 16); };
#pragma unroll 1
    for (u32 index = threadIdx.x; index < p.src.rows_at_once * LOADS; index += blockDim.x) {
        u32 row = index / LOADS + index % LOADS * p.src.rows_at_once;
        Place place = row_of(p.src, row);
        u64 address = tile.src + place.offset;
        u32 head = (u32)address % CHUNK;
        u32 to = skewed(p, place.staged) + origin(p, tile) - head;
        entry(index / LOADS, index % LOADS) = {address - head, to, row < p.src.rows ? head : NO_ROW};
    }
    __syncthreads();

    bool is_inner = p.inner[0] <= tile.src && tile.src < p.inner[1];
    u32 column, row = first_row(p.src, threadIdx.x, column), bytes = p.src.bytes;
    // A chunk is loaded if its start, counted from `lead` bytes before the row, is below `limit`.
    u32 lead = is_inner ? CHUNK - 1 : 0, limit = is_inner ? bytes + lead : bytes - (CHUNK - 1);
    if (row == p.src.rows) row = limit = 0;
    uint4 chunk[LOADS];
    u32 to[LOADS];  // 0 if there is no chunk
#pragma unroll
    for (u32 k = 0; k < LOADS; k++) {
        Row from = entry(row, k);
        bool is_loaded = column * CHUNK + lead - from.ends < limit;
        to[k] = is_loaded ? from.staged + column * CHUNK : 0;
        if (is_loaded) chunk[k] = __ldcg(&at<uint4>(from.address + column * CHUNK));
    }
    // This takes no time while the loads are on their way.
    list_destination<T>(p, tile);
    if (p.grain == CHUNK) {
#pragma unroll
        for (u32 k = 0; k < LOADS; k++)
            if (to[k]) staged<uint4>(to[k]) = chunk[k];
    } else {
#pragma unroll
        for (u32 k = 0; k < LOADS; k++) {
            u32 *words = &staged<u32>(to[k]);
            if (to[k]) words[0] = chunk[k].x, words[1] = chunk[k].y, words[2] = chunk[k].z, words[3] = chunk[k].w;
        }
    }
    if (is_inner) return;
    // The units at the ends of each row, which fill no chunk. A thread has the same one of several rows in flight.
    constexpr u32 LANES = 2 * CHUNK / sizeof(T), ENDS = sizeof(T) < 4 ? 4 : 1;
#pragma unroll 1
    for (u32 index = threadIdx.x / LANES * ENDS; index < p.src.rows_at_once * LOADS; index += blockDim.x / LANES * ENDS) {
        T value[ENDS];
#pragma unroll
        for (u32 k = 0; k < ENDS; k++) {
            Row from = entry(index / LOADS, index % LOADS + k);
            u32 byte = from.ends + edge<CHUNK>(threadIdx.x % LANES * sizeof(T), -from.ends % CHUNK, bytes);
            bool is_loaded = from.ends != NO_ROW && byte < from.ends + bytes;
            to[k] = is_loaded ? from.staged + byte : 0;
            if (is_loaded) value[k] = at<T>(from.address + byte);
        }
#pragma unroll
        for (u32 k = 0; k < ENDS; k++)
            if (to[k]) staged<T>(to[k]) = value[k];
    }
}

// Each returns the four bytes that the units at these offsets from `row` make.
__device__ u32 gather(u8, u32 row, const u32 *offsets) {
    u32 low = __byte_perm(staged<u8>(row + offsets[0]), staged<u8>(row + offsets[1]), 0x40);
    return __byte_perm(low, __byte_perm(staged<u8>(row + offsets[2]), staged<u8>(row + offsets[3]), 0x40), 0x5410);
}
__device__ u32 gather(u16, u32 row, const u32 *offsets) {
    return __byte_perm(staged<u16>(row + offsets[0]), staged<u16>(row + offsets[1]), 0x5410);
}
__device__ u32 gather(u32, u32 row, const u32 *offsets) { return staged<u32>(row + offsets[0]); }

// Each transposes a square of units, whose rows have four bytes.
__device__ void turn(u32, u32 *) {}
__device__ void turn(u16, u32 *rows) {
    u32 first = __byte_perm(rows[0], rows[1], 0x5410);
    rows[1] = __byte_perm(rows[0], rows[1], 0x7632), rows[0] = first;
}
__device__ void turn(u8, u32 *rows) {
    u32 low[2] = {__byte_perm(rows[0], rows[1], 0x5140), __byte_perm(rows[2], rows[3], 0x5140)};
    u32 high[2] = {__byte_perm(rows[0], rows[1], 0x7362), __byte_perm(rows[2], rows[3], 0x7362)};
    turn(u16(), low), turn(u16(), high);
    rows[0] = low[0], rows[1] = low[1], rows[2] = high[0], rows[3] = high[1];
}

// Writes the aligned words of the destination's rows. A thread gathers the same columns of each row, one unit
// at a time or `ROWS` rows at once. If a row is not aligned, the next thread has the rest of its word.
template <class T, u32 ROWS, bool SHIFTS>
__device__ void write_words(const Tiles &p, u32 row, u32 column, const u32 *offsets, bool is_swapped) {
    constexpr u32 HALF = 4 / sizeof(T);
    // With these, each comparison with `ends` needs no shift.
    u32 below = (p.spare && threadIdx.x % WARP == WARP - 1 ? 0x7fff : column) << 16 | 0xffff, from = column << 8 | 0xff;
#pragma unroll 1
    for (row *= ROWS; __any_sync(~0, row < p.dst.rows); row += p.dst.rows_at_once * ROWS) {
        const Row *rows = &staged<Row>(p.dst.table + min(row, p.dst.rows) * 16);
        Row first = rows[0];
        u32 halves[2 * ROWS];
        if (ROWS == 1) {
            halves[0] = gather(T(), first.staged, offsets), halves[1] = gather(T(), first.staged, offsets + HALF);
        } else {
            if (p.is_even) {
#pragma unroll
                for (u32 k = 0; k < 2 * ROWS; k++) halves[k] = staged<u32>(first.staged + offsets[k]);
            } else {
#pragma unroll
                for (u32 k = 0; k < 2 * ROWS; k++) {
                    u32 place = first.staged + offsets[k], *words = &staged<u32>(place & ~3);
                    asm("prmt.b32.f4e %0, %1, %2, %3;" : "=r"(halves[k]) : "r"(words[0]), "r"(words[1]), "r"(place));
                }
            }
            turn(T(), halves), turn(T(), halves + ROWS);
        }
#pragma unroll
        for (u32 k = 0; k < ROWS; k++) {
            Row to = k ? rows[k] : first;
            uint2 word = is_swapped ? uint2{halves[ROWS + k], halves[k]} : uint2{halves[k], halves[ROWS + k]};
            if (SHIFTS) {
                uint2 next = {__shfl_down_sync(~0, word.x, 1), sizeof(T) < 4 ? __shfl_down_sync(~0, word.y, 1) : 0};
                if (to.ends & 32) word = {word.y, next.x}, next.x = next.y;
                if (sizeof(T) < 4) word = {__funnelshift_r(word.x, word.y, to.ends), __funnelshift_r(word.y, next.x, to.ends)};
            }
            if (below < to.ends && (to.ends & 0xffff) <= from) at<uint2>(to.address + column * WORD) = word;
        }
    }
}

// Writes the units at the ends of the destination's rows that fill no word.
template <class T> __device__ void write_edges(const Tiles &p, const Tile &tile) {
    u32 lane = threadIdx.x * sizeof(T) & ((1 << p.edge_bits) - 1);
#pragma unroll 2
    for (u32 row = threadIdx.x * sizeof(T) >> p.edge_bits; row < p.dst.rows; row += blockDim.x * sizeof(T) >> p.edge_bits) {
        Row to = staged<Row>(p.dst.table + row * 16);
        u32 head = to.ends / 8 % WORD, own = tile.trim_start ? head + lane : lane;
        u32 byte = own < head ? own : own + (to.ends >> 16) * WORD;
        if (to.ends == 0 || byte >= (tile.trim_end ? head : p.dst.bytes)) continue;
        at<T>(to.address - head + byte) = staged<T>(to.staged + staged<u16>(p.columns + byte / sizeof(T) * 2));
    }
}

template <class T> __device__ void packed(const Tiles &p) {
    constexpr u32 HALF = 4 / sizeof(T);
    Tile tile = find_tile(p);
    read_chunks<T>(p, tile);
    __syncthreads();

    // A spare thread has the same column as the first of the next warp.
    u32 column, row = first_row(p.dst, threadIdx.x - threadIdx.x / WARP * p.spare, column), offsets[2 * HALF];
    bool is_swapped = threadIdx.x & p.swap;
#pragma unroll
    for (u32 half = 0; half < 2; half++) {
        struct __align__(2 * HALF) Entry { u16 units[HALF]; };
        Entry entry = staged<Entry>(p.columns + (2 * column + (half ^ is_swapped)) * sizeof(Entry));
#pragma unroll
        for (u32 k = 0; k < HALF; k++) offsets[half * HALF + k] = entry.units[k];
    }
    if (p.edge_bits == 0) {
        if (HALF > 1 && p.across) write_words<T, HALF, false>(p, row, column, offsets, is_swapped);
        else write_words<T, 1, false>(p, row, column, offsets, is_swapped);
        return;
    }
    if (HALF > 1 && p.across) write_words<T, HALF, true>(p, row, column, offsets, is_swapped);
    else write_words<T, 1, true>(p, row, column, offsets, is_swapped);
    if (!(tile.trim_start & tile.trim_end)) write_edges<T>(p, tile);
}
