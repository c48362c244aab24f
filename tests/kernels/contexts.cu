// The least that uses each kind of handle. Every new context compiles it, so it stays small.

extern "C" {

__device__ unsigned cell;

__global__ void put(unsigned* dst, unsigned value) { *dst = value; }

__global__ void sample(unsigned* dst, cudaTextureObject_t texture) { *dst = tex2D<float>(texture, 0.5f, 0.5f); }

__global__ void load(unsigned* dst, cudaSurfaceObject_t surface) { *dst = surf2Dread<unsigned>(surface, 0, 0); }

__global__ void store(cudaSurfaceObject_t surface, unsigned value) { surf2Dwrite(value, surface, 0, 0); }

}  // extern "C"
