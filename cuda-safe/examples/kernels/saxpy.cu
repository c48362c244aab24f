// y = a * x + y, with a thread for each of the `n` elements.
extern "C" __global__ void saxpy(float* y, const float* x, float a, size_t n) {
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}
