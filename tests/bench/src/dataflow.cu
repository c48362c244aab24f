// The kernels of the graphs that are written on one stream. All have safe methods.
#include <cuda_fp16.h>
#include "relax.cuh"
using cuda_safe::Span;
using cuda_safe::thread_index;

__device__ unsigned long long scramble(unsigned long long x) {
    x = (x ^ x >> 32) * 0x9e3779b97f4a7c15;
    x = (x ^ x >> 29) * 0xbf58476d1ce4e5b9;
    return x ^ x >> 32;
}

// Makes the bits of `random` random in each word, and sets those of `fixed`.
extern "C" __global__ void noise(Span<unsigned> words, unsigned seed, unsigned random, unsigned fixed) {
    size_t i = thread_index();
    if (i < words.len) words[i] = (unsigned)scramble(i << 32 | seed) & random | fixed;
}

// Adds up a hash of each word with its place.
extern "C" __global__ void digest(Span<unsigned long long> total, Span<const unsigned> words) {
    unsigned long long sum = 0;
    for (size_t i = thread_index(); i < words.len; i += (size_t)gridDim.x * blockDim.x) sum += scramble(i << 32 | words[i]);
    if (sum != 0) atomicAdd(&total[0], sum);
}

// A warp for each row of the matrix, whose words are pairs of halves.
extern "C" __global__ void project(Span<float> y, Span<const unsigned> matrix, Span<const float> x) {
    unsigned row = thread_index() / 32, lane = threadIdx.x % 32, pairs = x.len / 2;
    if (row >= y.len) return;
    float sum = 0;
    for (unsigned pair = lane; pair < pairs; pair += 32) {
        unsigned word = matrix[(size_t)row * pairs + pair];
        sum += __half2float(__ushort_as_half(word)) * x[2 * pair] + __half2float(__ushort_as_half(word >> 16)) * x[2 * pair + 1];
    }
    for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_down_sync(~0u, sum, lanes);
    if (lane == 0) y[row] = sum;
}

// These five stand for a decoder's small kernels. They are linear, so an early mistake does not fade from the result.
extern "C" __global__ void normalize(Span<float> y, Span<const float> x) {
    size_t i = thread_index();
    if (i < y.len) y[i] = 0.875f * x[i];
}

extern "C" __global__ void rotate(Span<float> y) {
    size_t i = thread_index();
    if (i < y.len) y[i] *= -0.875f;
}

extern "C" __global__ void attend(Span<float> y, Span<const float> query, Span<const float> key, Span<const float> value) {
    unsigned i = thread_index();
    if (i >= y.len) return;
    unsigned shared = i % (unsigned)key.len;
    y[i] = 0.5f * query[i] + 0.25f * key[shared] + 0.125f * value[shared];
}

extern "C" __global__ void activate(Span<float> y, Span<const float> gate, Span<const float> up) {
    size_t i = thread_index();
    if (i < y.len) y[i] = 0.5f * gate[i] + 0.375f * up[i];
}

extern "C" __global__ void add_residual(Span<float> y, Span<const float> x) {
    size_t i = thread_index();
    if (i < y.len) y[i] = 0.5f * (y[i] + x[i]);
}

// The factors add up to an odd number, so no bit is lost even where the three inputs are the same.
extern "C" __global__ void combine(Span<unsigned> y, Span<const unsigned> a, Span<const unsigned> b, Span<const unsigned> c) {
    size_t i = thread_index();
    if (i < y.len) y[i] = 3 * a[i] + 5 * b[i] + 7 * c[i] + 1;
}

// The last kernel of a round. It also counts the round, and says whether another is due.
extern "C" __global__ void end_round(Span<unsigned> y, Span<const unsigned> x, Span<unsigned> rounds, Span<unsigned> goes_on,
                                     unsigned limit) {
    size_t i = thread_index();
    if (i < y.len) y[i] = 15 * x[i] + 1;
    if (i == 0) goes_on[0] = ++rounds[0] < limit;
}

extern "C" __global__ void copy_piece(Span<double> dst, Span<const double> src, unsigned count, unsigned stride) {
    size_t i = thread_index();
    if (i < count) dst[i * stride] = src[i * stride];
}

extern "C" __global__ void relax(View<double, 3> next, View<const double, 3> now) {
    // The neighbours are not checked one by one.
    for (int axis = 0; axis < 3; axis++) {
        if (now.shape[axis] < 4 || now.shape[axis] - 4 != next.shape[axis]) return;
    }
    if (blockIdx.z < next.shape[0]) relax_cell(next, now);
}
