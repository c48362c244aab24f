#include <cuda_safe.cuh>

// One step of heat diffusion, with a thread for each cell of `next`.
// `now` is the same box one step earlier, grown by one cell on every side.
extern "C" __global__ void diffuse(View<double, 3> next, View<const double, 3> now, double rate) {
    unsigned ny = next.shape[1], nx = next.shape[2];
    unsigned cell = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned x = cell % nx, y = cell / nx % ny, z = cell / nx / ny;
    if (z >= next.shape[0]) return;

    long long dz = now.strides[0], dy = now.strides[1], dx = now.strides[2];
    const double* at = now.data + (z + 1) * dz + (y + 1) * dy + (x + 1) * dx;
    double around = at[-dz] + at[dz] + at[-dy] + at[dy] + at[-dx] + at[dx];
    next(z, y, x) = *at + rate * (around - 6.0 * *at);
}
