#include <cuda_safe.cuh>

// Samples an image halfway between each pixel and the next, with a thread for each pixel of `out`.
__global__ void between(View<float, 2> out, cuda_safe::Texture image) {
    unsigned x = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned y = blockIdx.y * blockDim.y + threadIdx.y;
    if (y < out.shape[0] && x < out.shape[1]) out(y, x) = tex2D<float>(image, x + 1.0f, y + 0.5f);
}
