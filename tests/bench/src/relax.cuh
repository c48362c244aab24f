#pragma once
#include <cuda_safe.cuh>

// Sets each cell from its 12 neighbours in `now`, which has two more cells on each side. The cells
// hold whole numbers below 2^24, so a wrong halo never fades from the result.
__device__ __forceinline__ void relax_cell(View<double, 3> next, View<const double, 3> now) {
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
