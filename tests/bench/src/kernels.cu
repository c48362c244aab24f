#include "relax.cuh"

extern "C" __global__ void add(unsigned* sum, const unsigned* a, const unsigned* b) {
    sum[threadIdx.x] = a[threadIdx.x] + b[threadIdx.x];
}

// Fills the cache with clean lines of `zeros`. The store never runs, and keeps the loads alive.
extern "C" __global__ void flush(uint4* zeros, unsigned long long count, unsigned long long passes) {
    unsigned seen = 0;
    for (unsigned pass = 0; pass < passes; pass++) {
        for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
            uint4 word = zeros[i];
            seen = 31 * seen + word.x + word.y + word.z + word.w;
        }
    }
    if (seen != 0) zeros->x = seen;
}

// What a stencil code without this library would use to move an x face.
extern "C" __global__ void copy_column(double* dst, const double* src, unsigned rows, unsigned pitch) {
    unsigned long long row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < rows) dst[row * pitch] = src[row * pitch];
}

struct Fields {
    View<double, 3> next;
    View<const double, 3> now;
};

extern "C" __global__ void relax(Fields fields) { relax_cell(fields.next, fields.now); }

// What a stencil code without this library would use to move a halo.
extern "C" __global__ void copy_box(View<double, 3> dst, View<const double, 3> src) {
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x, width = dst.shape[2], height = dst.shape[1];
    unsigned x = index % width, y = index / width % height, z = index / width / height;
    if (z < dst.shape[0]) dst(z, y, x) = src(z, y, x);
}

// A layer of a decode step: it reads all its weights and one word of each page of the request, and adds
// them to the page that is being written.
extern "C" __global__ void decode(unsigned* cache, const unsigned* pages, unsigned page_count, unsigned page_words,
                                  const uint4* weights, unsigned long long count) {
    unsigned sum = 0, thread = blockIdx.x * blockDim.x + threadIdx.x;
    for (unsigned long long i = thread; i < count; i += gridDim.x * blockDim.x) {
        uint4 word = weights[i];
        sum += word.x + word.y + word.z + word.w;
    }
    if (thread > 0 && thread < page_count) sum += cache[(unsigned long long)pages[thread] * page_words];
    if (sum != 0) atomicAdd(&cache[(unsigned long long)pages[0] * page_words], sum);
}

// Counts one, after a time.
extern "C" __global__ void tick(unsigned* count, unsigned long long nanoseconds) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < nanoseconds);
    *count += 1;
}

// The destination's axes in C order, down to single bytes, and their strides in the source.
struct Permutation {
    unsigned long long rank, lens[22], strides[22];
};

// Sets `wrong` unless `dst` has the bytes of `src` in the order of the permutation.
extern "C" __global__ void check_permutation(const unsigned char *dst, const unsigned char *src, unsigned bytes,
                                             const Permutation p, unsigned *wrong) {
    for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < bytes; i += gridDim.x * blockDim.x) {
        unsigned rest = i, from = 0;
        for (unsigned a = p.rank; a-- > 0; rest /= (unsigned)p.lens[a]) from += rest % (unsigned)p.lens[a] * (unsigned)p.strides[a];
        if (dst[i] != src[from]) *wrong = 1;
    }
}

// An operation of a framework, whose tensors may have any rank and strides.
extern "C" __global__ void add_tensors(DynView<unsigned> sum, DynView<const unsigned> a, DynView<const unsigned> b) {
    sum.unchecked(threadIdx.x) = a.unchecked(threadIdx.x) + b.unchecked(threadIdx.x);
}
