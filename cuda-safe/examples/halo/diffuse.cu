#include <cuda_safe.cuh>

// One step of heat diffusion, with a thread for each cell of `next`.
// `now` is the same box one step earlier, grown by one cell on every side.
extern "C" __global__ void diffuse(View<double, 3> next, View<const double, 3> now, double rate) {
    unsigned ny = next.shape[1], nx = next.shape[2];
    unsigned cell = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned x = cell % nx, y = cell / nx % ny, z = cell / nx / ny;
    if (z >= next.shape[0]) return;

    double here = now(z + 1, y + 1, x + 1);
    double around = now(z, y + 1, x + 1) + now(z + 2, y + 1, x + 1)
                  + now(z + 1, y, x + 1) + now(z + 1, y + 2, x + 1)
                  + now(z + 1, y + 1, x) + now(z + 1, y + 1, x + 2);
    next(z, y, x) = here + rate * (around - 6.0 * here);
}
