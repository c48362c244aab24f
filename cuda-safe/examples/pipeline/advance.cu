// Advances each of `len` random number generators, x = a * x + c, by `rounds` steps.
extern "C" __global__ void advance(unsigned* out, const unsigned* in, unsigned len,
                                   unsigned a, unsigned c, unsigned rounds) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= len) return;
    unsigned x = in[i];
    for (unsigned round = 0; round < rounds; round++) x = a * x + c;
    out[i] = x;
}
