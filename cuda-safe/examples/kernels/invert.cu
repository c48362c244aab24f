#include <cuda_safe.cuh>

// Turns a part of a grey image into its negative, with a thread for each pixel.
extern "C" __global__ void invert(View<unsigned char, 2> image) {
    unsigned x = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned y = blockIdx.y * blockDim.y + threadIdx.y;
    if (y < image.shape[0] && x < image.shape[1]) image(y, x) = 255 - image(y, x);
}
