#include <cuda_safe.cuh>
using cuda_safe::Span;

__global__ void sum(Span<float> sums, Span<const float> x) {
    __shared__ float part[256];
    size_t i = cuda_safe::thread_index();
    part[threadIdx.x] = i < x.len ? x[i] : 0;
    for (unsigned half = 128; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) part[threadIdx.x] += part[threadIdx.x + half];
    }
    if (threadIdx.x == 0) sums[blockIdx.x] = part[0];
}
