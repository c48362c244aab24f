#include <cuda_safe.cuh>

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

// Sets each cell from its 12 neighbours in `now`, which has two more cells on each side. The cells
// hold whole numbers below 2^24, so a wrong halo never fades from the result.
extern "C" __global__ void relax(View<double, 3> next, View<const double, 3> now) {
    unsigned x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y, z = blockIdx.z;
    if (x >= next.shape[2] || y >= next.shape[1]) return;
    const double* centre = &now(z + 2, y + 2, x + 2);
    double sum = *centre;
#pragma unroll
    for (int axis = 0; axis < 3; axis++) {
        long long step = now.strides[axis];
        sum += centre[-2 * step] + 3 * centre[-step] + 5 * centre[step] + 7 * centre[2 * step];
    }
    next(z, y, x) = (unsigned)sum & 0xffffff;
}

// What a stencil code without this library would use to move a halo.
extern "C" __global__ void copy_box(View<double, 3> dst, View<const double, 3> src) {
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x, width = dst.shape[2], height = dst.shape[1];
    unsigned x = index % width, y = index / width % height, z = index / width / height;
    if (z < dst.shape[0]) dst(z, y, x) = src(z, y, x);
}
