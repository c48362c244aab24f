// Kernels that make the compiler emit what the shared ones do not.

typedef unsigned int u32;

// A parameter large enough to be indexed through a register.
struct Table {
    u32 entries[16];
};

extern "C" {

// Adds all of `src` to `total`, through shuffles, static shared memory and an atomic.
__global__ void __launch_bounds__(128) sum(u32* total, const u32* __restrict__ src, u32 n) {
    __shared__ u32 partial[4];
    u32 i = blockIdx.x * blockDim.x + threadIdx.x;
    u32 value = i < n ? src[i] : 0;
    for (int step = 16; step > 0; step /= 2) value += __shfl_down_sync(~0u, value, step);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    if (threadIdx.x == 0) atomicAdd(total, partial[0] + partial[1] + partial[2] + partial[3]);
}

// Each half of a warp exchanges on its own, and then the whole warp votes.
__global__ void exchange(uint4* dst) {
    u32 lane = threadIdx.x, mine;
    if (lane < 16) {
        mine = __shfl_xor_sync(0xffff, lane, 1);
    } else {
        mine = __shfl_sync(0xffff0000, lane, 3, 16);
    }
    u32 below = __shfl_up_sync(~0u, lane, 2, 8);
    dst[lane] = {mine, below, __ballot_sync(~0u, lane % 4 == 0),
                 2u * __all_sync(~0u, lane < 31) + __any_sync(~0u, lane == 31)};
}

// Sorts the table in local memory.
__global__ void sort(u32* dst, Table table) {
    u32 sorted[16];
#pragma unroll 1
    for (int i = 0; i < 16; i++) {
        int j = i;
#pragma unroll 1
        for (; j > 0 && sorted[j - 1] > table.entries[i]; j--) sorted[j] = sorted[j - 1];
        sorted[j] = table.entries[i];
    }
#pragma unroll 1
    for (int i = 0; i < 16; i++) dst[i] = sorted[i];
}

// Four functions of the math library.
__global__ void math(float4* dst, const float* src) {
    float x = src[threadIdx.x];
    dst[threadIdx.x] = {expf(x), logf(x), sinf(x), (float)exp(-sqrt((double)x))};
}

}  // extern "C"
