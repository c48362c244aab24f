// Kernels with generated methods. `unchecked.cu` has the same ones without their checks.
#include <cuda_safe.cuh>
using cuda_safe::Span;

extern "C" __global__ void add(Span<unsigned> sum, Span<const unsigned> a, Span<const unsigned> b) {
    sum[threadIdx.x] = a[threadIdx.x] + b[threadIdx.x];
}

extern "C" __global__ void axpy(Span<double> y, Span<const double> x, double a) {
    size_t i = cuda_safe::thread_index();
    if (i < y.len) y[i] += a * x[i];
}

// A warp for each row.
extern "C" __global__ void matvec(Span<double> y, View<const double, 2> matrix, Span<const double> x) {
    int row = blockIdx.x * blockDim.y + threadIdx.y, columns = matrix.shape[1];
    if (row >= y.len) return;
    double sum = 0;
    for (int column = threadIdx.x; column < columns; column += 32) sum += matrix(row, column) * x[column];
    for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_down_sync(~0u, sum, lanes);
    if (threadIdx.x == 0) y[row] = sum;
}

// `in` has one more cell on every side.
extern "C" __global__ void stencil(View<double, 3> out, View<const double, 3> in) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y, z = blockIdx.z;
    if (x >= out.shape[2] || y >= out.shape[1]) return;
    out(z, y, x) = in(z, y + 1, x + 1) + in(z + 2, y + 1, x + 1) + in(z + 1, y, x + 1) + in(z + 1, y + 2, x + 1)
                 + in(z + 1, y + 1, x) + in(z + 1, y + 1, x + 2) - 5 * in(z + 1, y + 1, x + 1);
}
