// Samples an image halfway between each pixel and the next, with a block for each row.
extern "C" __global__ void between(float* out, cudaTextureObject_t image) {
    out[blockIdx.x * blockDim.x + threadIdx.x] = tex2D<float>(image, threadIdx.x + 1.0f, blockIdx.x + 0.5f);
}
