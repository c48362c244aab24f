// The kernels of the suite `kernels`. `cargo xtask kernels` compiles this file to kernels.ptx.
// arch: compute_90

typedef unsigned int u32;
typedef unsigned long long u64;

#include <cuda_safe.cuh>

struct Table {
    u32 entries[1000];
};

// For finite numbers: the fields move into place, and the factor 2^112 corrects the exponent's bias.
static __device__ float from_f16(u32 bits) {
    return __uint_as_float((bits & 0x8000) << 16 | (bits & 0x7fff) << 13) * 0x1p112f;
}

struct Tensor {
    const u32* data;
    unsigned short len;
};

struct alignas(16) Wide {
    u32 words[4];
};

struct Small {
    unsigned char tag;
    unsigned short count;
};

// Padding comes before, inside and after its members.
struct Nest {
    bool flag;
    Small small;
    unsigned char after;
    Tensor tensors[2];
    Wide wide;
    const u32* optional;
    View<u32, 2> out;
    unsigned char last;
};

extern "C" {

// Writes 12 values of `nest`, and `tail`, to the first row of its view.
__global__ void read_nest(Nest nest, bool tail) {
    u32 values[] = {nest.flag, nest.small.tag, nest.small.count, nest.after,
                    nest.tensors[0].data[0], nest.tensors[0].len, nest.tensors[1].data[0], nest.tensors[1].len,
                    nest.wide.words[3], nest.optional ? *nest.optional : 0, nest.last, (u32)nest.out.shape[0], tail};
    for (int at = 0; at < 13; at++) nest.out(0, at) = values[at];
}

// out = in + 1, in C order, over two views of one shape
__global__ void add_one(DynView<u32> out, DynView<const u32> in) {
    u64 len = 1;
    for (u64 axis = 0; axis < in.rank; axis++) len *= in.shape[axis];
    for (u64 at = threadIdx.x; at < len; at += blockDim.x) out[at] = in[at] + 1;
}

// Writes the size of a cluster along x, y and z.
__global__ void cluster_size(u32* out) {
    asm("mov.u32 %0, %%cluster_nctaid.x;" : "=r"(out[0]));
    asm("mov.u32 %0, %%cluster_nctaid.y;" : "=r"(out[1]));
    asm("mov.u32 %0, %%cluster_nctaid.z;" : "=r"(out[2]));
}

// Each block counts itself in, and waits for all others. It ends only if they all run at once.
__global__ void meet(u32* arrived) {
    if (threadIdx.x != 0) return;
    atomicAdd(arrived, 1);
    while (atomicAdd(arrived, 0) < gridDim.x) {}
}

// Takes blocks of at most 64 threads, and has 1 KiB of static shared memory. out[i] = 63 - i
__global__ void __launch_bounds__(64) bounded(u32* out) {
    __shared__ volatile u32 staged[256];
    staged[threadIdx.x] = threadIdx.x;
    __syncthreads();
    out[threadIdx.x] = staged[63 - threadIdx.x];
}

// dst[x] = the sum of the column x of src, with a thread for each column
__global__ void column_sums(View<u32, 1> dst, View<const u32, 2> src) {
    u32 sum = 0;
    for (u64 y = 0; y < src.shape[0]; y++) sum += src.data[y * src.strides[0] + threadIdx.x * src.strides[1]];
    dst.data[threadIdx.x * dst.strides[0]] = sum;
}

// Takes nearly all of the 4 KiB that parameters may have.
__global__ void ends_of_table(u32* out, Table table) {
    out[0] = table.entries[0];
    out[1] = table.entries[999];
}

// Takes more parameters than a tuple has fields. The result has a bit from each.
__global__ void many(u32* out, u32 a, u32 b, u32 c, u32 d, u32 e, u32 f, u32 g, u32 h, u32 i, u32 j, u32 k, u32 l,
                     u32 m, u32 n, u32 o, u32 p, u32 q) {
    u32 values[] = {a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q}, bits = 0;
    for (int at = 0; at < 17; at++) bits |= (values[at] == at) << at;
    *out = bits;
}

// dst[i] = halves[i] * factor + brains[i], for an f16 factor and arrays of f16 and bf16
__global__ void widen(float* dst, const unsigned short* halves, unsigned short factor, const unsigned short* brains) {
    dst[threadIdx.x] = from_f16(halves[threadIdx.x]) * from_f16(factor) + __uint_as_float((u32)brains[threadIdx.x] << 16);
}

}  // extern "C"
