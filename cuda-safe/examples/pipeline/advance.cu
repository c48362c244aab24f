#include <cuda_safe.cuh>
using cuda_safe::Span;

// Advances each random number generator, x = a * x + c, by `rounds` steps.
extern "C" __global__ void advance(Span<unsigned> after, Span<const unsigned> before,
                                   unsigned a, unsigned c, unsigned rounds) {
    size_t i = cuda_safe::thread_index();
    if (i >= after.len) return;
    unsigned x = before[i];
    for (unsigned round = 0; round < rounds; round++) x = a * x + c;
    after[i] = x;
}
