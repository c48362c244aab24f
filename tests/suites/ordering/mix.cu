// A kernel with a generated method, which can be a dependent launch.
// arch: compute_50 compute_90
#include <cuda_safe.cuh>

static __device__ unsigned long long now() {
    unsigned long long ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns) : : "memory");
    return ns;
}

// dst = a * dst + src + b, wrapping, after a delay. It lets the next kernel start as early as it can.
extern "C" __global__ void mix(View<unsigned, 3> dst, View<const unsigned, 3> src, unsigned a, unsigned b, unsigned delay_ns) {
    cuda_safe::let_next_kernel_start();
    cuda_safe::wait_for_previous_kernel();
    for (unsigned long long start = now(); now() - start < delay_ns;) {}
    const unsigned depth = dst.shape[0], height = dst.shape[1], width = dst.shape[2];
#pragma unroll 1
    for (unsigned i = cuda_safe::thread_index(); i < depth * height * width; i += gridDim.x * blockDim.x) {
        const unsigned z = i / width / height, y = i / width % height, x = i % width;
        dst(z, y, x) = a * dst(z, y, x) + src(z, y, x) + b;
    }
}
