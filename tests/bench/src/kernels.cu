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
