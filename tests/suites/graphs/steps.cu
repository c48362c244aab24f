// Kernels with safe methods, which a graph may run side by side.
#include <cuda_safe.cuh>
using cuda_safe::Span;
using cuda_safe::thread_index;

__global__ void add(Span<unsigned> sum, Span<const unsigned> term) {
    size_t i = thread_index();
    if (i < sum.len) sum[i] += term[i];
}

// Sets the flag while the number stays below the limit.
__global__ void count(Span<unsigned> number, Span<unsigned> flag, unsigned limit) {
    if (thread_index() == 0) flag[0] = ++number[0] < limit;
}

__device__ unsigned total;

__global__ void tally(Span<unsigned> seen) {
    if (thread_index() == 0) seen[0] = ++total;
}

// These two leave it to a value that the tests never give whether they print or allocate.
__global__ void prints(Span<unsigned> out) {
    if (out[0] == 12345) printf("%u\n", out[0]);
}

__global__ void allocates(Span<unsigned> out) {
    if (out[0] == 12345) out[0] = malloc(4) != nullptr;
}
