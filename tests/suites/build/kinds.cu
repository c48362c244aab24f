// A kernel for each kind of parameter, and for each reason why a method is unsafe or missing.
// arch: compute_70
#include <cuda_fp16.h>
#include <cuda_safe.cuh>
using cuda_safe::Span;
using cuda_safe::thread_index;

extern "C" __global__ void axpy(Span<float> y, Span<const float> x, float a) {
    size_t i = thread_index();
    if (i < y.len) y[i] += a * x[i];
}

enum class Mode : short { Off, On };

__global__ void scalars(Span<double> out, bool flag, signed char tiny, size_t count, unsigned long long seed,
                        Mode mode, __half half, float3 three) {
    double all[] = {double(flag), double(tiny), double(count), double(seed), double(mode), __half2float(half), three.z};
    for (int i = 0; i < 7; i++) out[i] = all[i];
}

__global__ void sum_lanes(Span<float> sums, Span<const float4> vectors) {
    size_t i = thread_index();
    if (i < sums.len) sums[i] = vectors[i].x + vectors[i].y + vectors[i].z + vectors[i].w;
}

__global__ void transpose(View<int, 2> out, View<const int, 2> in) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (y < out.shape[0] && x < out.shape[1]) out(y, x) = in(x, y);
}

__global__ void flatten(Span<int> out, DynView<const int> in) {
    if (thread_index() < out.len) out[thread_index()] = in[thread_index()];
}

__global__ void lengths(Span<size_t> out, Span<const int> span, View<const int, 2> view) {
    out[0] = span.len;
    out[1] = view.shape[1];
}

__global__ void count(Span<size_t> out, DynView<const int> view) { out[0] = view.len(); }

__global__ void bump_rows(View<int, 2> x) {
    if (thread_index() < x.shape[1]) x(blockIdx.y, thread_index()) += 1;
}

__global__ void __launch_bounds__(16) bump_in_small_blocks(View<int, 2> x) {
    unsigned row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row < x.shape[0] && thread_index() < x.shape[1]) x(row, thread_index()) += 1;
}

__global__ void peek(Span<int> out, View<const int, 2> in, int y, int x) { out[0] = in(y, x); }

__global__ void poke(Span<int> out, long long index) { out[index] = 1; }

__global__ void copy_image(cuda_safe::Surface out, cuda_safe::Texture in) {
    int x = threadIdx.x;
    surf2Dwrite(tex2D<float>(in, x + 0.5f, 0.5f), out, 4 * x, 0);
}

template <typename T, int Value>
__global__ void fill(Span<T> out) {
    if (thread_index() < out.len) out[thread_index()] = Value;
}

namespace names {
__global__ void twice(Span<float> x) { x[threadIdx.x] *= 2; }
__global__ void twice(Span<int> x) { x[threadIdx.x] *= 2; }
}  // namespace names

__global__ void match(Span<int> self, int type, int stream, int) { self[0] = type + stream; }

__global__ void load(Span<int> out, int a, int b, int c, int d, int e, int f, int g, int h, int i, int j, int k, int l,
                     int m, int n, int o, int p) {
    out[0] = a + b + c + d + e + f + g + h + i + j + k + l + m + n + o + p;
}

__global__ void reverse(Span<int> x) {
    extern __shared__ int staged[];
    staged[threadIdx.x] = x[thread_index()];
    __syncthreads();
    x[thread_index()] = staged[7 - threadIdx.x];
}

__global__ void undeclared_block(Span<int> x) {
    __shared__ int staged[8];
    staged[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    x[threadIdx.x] = staged[7 - threadIdx.x];
}

__global__ void tuned(Span<int> x) { x.unchecked(threadIdx.x) = 1; }

__global__ void pointers(int* out, const int* maybe) { *out = maybe ? *maybe : -1; }

__global__ void through_table(Span<int* const> table) { *table[0] = 5; }

__global__ void masked(Span<int> out, Span<const bool> mask) { out[0] = mask[0]; }

__global__ void raw_handle(Span<float> out, cudaTextureObject_t in) { out[0] = tex2D<float>(in, 0, 0); }

struct alignas(64) CUtensorMap_st { unsigned long long opaque[16]; };

__global__ void mapped(Span<int> out, const __grid_constant__ CUtensorMap_st map) { out[0] = map.opaque[0] != 0; }

struct Matrix { float* data; int side; };

__global__ void unmapped(Matrix matrix) { *matrix.data = matrix.side; }
