#include <cuda_safe.cuh>
using cuda_safe::Span;

// y += a * x, with a thread for each element.
__global__ void axpy(Span<float> y, Span<const float> x, float a) {
    size_t i = cuda_safe::thread_index();
    if (i < y.len) y[i] += a * x[i];
}
