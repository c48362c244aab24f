#include <cuda_safe.cuh>

// Adds `term` to `sum`. Both have one shape, `len` elements, and any strides.
extern "C" __global__ void add(DynView<float> sum, DynView<const float> term, long long len) {
    long long index = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (index < len) sum[index] += term[index];
}
