// The kernels that the suites share. `cargo xtask kernels` compiles this file to common.ptx.
//
// Every kernel gives the same result under any grid and block, so one small block will do. With a
// `delay_ns` above zero, each thread waits that long before its first access.

typedef unsigned int u32;
typedef unsigned long long u64;

// A 3D view: the last axis is the fastest, and strides are in elements.
template <class T> struct View {
    T* data;
    u64 shape[3];
    long long strides[3];

    __device__ T& operator[](u64 i) const {
        long long x = i % shape[2], y = i / shape[2] % shape[1], z = i / shape[2] / shape[1];
        return data[z * strides[0] + y * strides[1] + x * strides[2]];
    }
};

static __device__ u64 now() {
    u64 ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns) : : "memory");
    return ns;
}

static __device__ void wait(u64 ns) {
    if (ns == 0) return;
    for (u64 start = now(); now() - start < ns;) {}
}

static __device__ u32 thread_in_block() {
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

static __device__ u32 block_size() { return blockDim.x * blockDim.y * blockDim.z; }

// Shares the indices below `n` among all the threads of the grid.
template <class F> static __device__ void each(u64 n, u64 delay_ns, F body) {
    u64 block = ((u64)blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    u64 step = (u64)gridDim.x * gridDim.y * gridDim.z * block_size();
    u64 i = block * block_size() + thread_in_block();
    if (i >= n) return;
    wait(delay_ns);
#pragma unroll 1
    for (; i < n; i += step) body(i);
}

// Visits each texel of a box, with its index in a dense buffer.
template <class F> static __device__ void each_texel(u32 width, u32 height, u32 depth, u64 delay_ns, F body) {
    each((u64)width * height * depth, delay_ns,
         [&](u32 i) { body(i, i % width, i / width % height, i / width / height); });
}

// 24 bytes, with padding after `tag` and after `weight`.
struct Record {
    unsigned char tag;
    unsigned short count;
    u32 id;
    float weight;
    double value;
};

extern "C" {

// A global that starts as zero.
__device__ u32 counter;
// A global with an initializer.
__device__ u32 table[4] = {10, 20, 30, 40};
// A constant with an initializer.
__constant__ u32 scale = 3;

// Keeps its stream busy for `ns` nanoseconds.
__global__ void spin(u64 ns) { wait(ns); }

// Does nothing, for measuring launches.
__global__ void empty(void*, void*, void*) {}

// Stores to an address that is never mapped.
__global__ void fault() { *(volatile u32*)8 = 1; }

// dst[i] = value
__global__ void fill_u32(u32* dst, u32 value, u64 n, u64 delay_ns) {
    each(n, delay_ns, [&](u64 i) { dst[i] = value; });
}

// dst[i] = value
__global__ void fill_f32(float* dst, float value, u64 n, u64 delay_ns) {
    each(n, delay_ns, [&](u64 i) { dst[i] = value; });
}

// dst[i] = src[i]
__global__ void copy_u32(u32* dst, const u32* src, u64 n, u64 delay_ns) {
    each(n, delay_ns, [&](u64 i) { dst[i] = src[i]; });
}

// dst[i] = src[i]
__global__ void copy_f32(float* dst, const float* src, u64 n, u64 delay_ns) {
    each(n, delay_ns, [&](u64 i) { dst[i] = src[i]; });
}

// dst[i] = a[i] + b[i], wrapping
__global__ void add_u32(u32* dst, const u32* a, const u32* b, u64 n, u64 delay_ns) {
    each(n, delay_ns, [&](u64 i) { dst[i] = a[i] + b[i]; });
}

// dst[i] = a[i] + b[i]
__global__ void add_f32(float* dst, const float* a, const float* b, u64 n, u64 delay_ns) {
    each(n, delay_ns, [&](u64 i) { dst[i] = a[i] + b[i]; });
}

// y[i] = a * x[i] + y[i], wrapping
__global__ void saxpy_u32(u32* y, const u32* x, u32 a, u64 n, u64 delay_ns) {
    each(n, delay_ns, [&](u64 i) { y[i] += a * x[i]; });
}

// y[i] = a * x[i] + y[i], rounded once, as `f32::mul_add` does
__global__ void saxpy_f32(float* y, const float* x, float a, u64 n, u64 delay_ns) {
    each(n, delay_ns, [&](u64 i) { y[i] = fmaf(a, x[i], y[i]); });
}

// dst = a * dst + src + b, wrapping, over two views of one shape
__global__ void affine(View<u32> dst, View<const u32> src, u32 a, u32 b, u64 delay_ns) {
    each(dst.shape[0] * dst.shape[1] * dst.shape[2], delay_ns,
         [&](u64 i) { dst[i] = a * dst[i] + src[i] + b; });
}

// Echoes 15 values: the scalars, then the record's fields. Signed ones are extended, floats give their bits.
__global__ void echo(u64* out, unsigned char a, signed char b, unsigned short c, short d, u32 e, int f, u64 g,
                     long long h, float i, double j, Record record) {
    u64 values[] = {a, (u64)b, c, (u64)d, e, (u64)f, g, (u64)h, __float_as_uint(i), (u64)__double_as_longlong(j),
                    record.tag, record.count, record.id, __float_as_uint(record.weight),
                    (u64)__double_as_longlong(record.value)};
    for (int k = 0; k < 15; k++) out[k] = values[k];
}

// Writes 7 values: the grid, the block, and the bytes of dynamic shared memory.
__global__ void geometry(u32* out) {
    u32 shared;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(shared));
    u32 values[] = {gridDim.x, gridDim.y, gridDim.z, blockDim.x, blockDim.y, blockDim.z, shared};
    for (int k = 0; k < 7; k++) out[k] = values[k];
}

// dst[i] = src[n - 1 - i], through 4 * n bytes of dynamic shared memory
__global__ void reverse_shared(u32* dst, const u32* src, u32 n) {
    extern __shared__ u32 staged[];
#pragma unroll 1
    for (u32 i = thread_in_block(); i < n; i += block_size()) staged[i] = src[i];
    __syncthreads();
    each(n, 0, [&](u64 i) { dst[i] = staged[n - 1 - i]; });
}

// Adds `n` to the global `counter`, one at a time.
__global__ void count(u64 n, u64 delay_ns) {
    each(n, delay_ns, [&](u64) { atomicAdd(&counter, 1); });
}

// dst[i] = table[i] * scale, for the 4 entries of the global `table`
__global__ void read_table(u32* dst, u64 delay_ns) {
    each(4, delay_ns, [&](u64 i) { dst[i] = table[i] * scale; });
}

// The texture and surface kernels take one channel of 32 bits: floats in textures, any bits in surfaces.

// dst[x] = the texel at x
__global__ void texture_1d(float* dst, cudaTextureObject_t texture, u32 width, u64 delay_ns) {
    each(width, delay_ns, [&](u32 x) { dst[x] = tex1D<float>(texture, x + 0.5f); });
}

// dst[y][x] = the texel at (x, y)
__global__ void texture_2d(float* dst, cudaTextureObject_t texture, u32 width, u32 height, u64 delay_ns) {
    each_texel(width, height, 1, delay_ns,
               [&](u32 i, u32 x, u32 y, u32) { dst[i] = tex2D<float>(texture, x + 0.5f, y + 0.5f); });
}

// dst[z][y][x] = the texel at (x, y, z)
__global__ void texture_3d(float* dst, cudaTextureObject_t texture, u32 width, u32 height, u32 depth, u64 delay_ns) {
    each_texel(width, height, depth, delay_ns, [&](u32 i, u32 x, u32 y, u32 z) {
        dst[i] = tex3D<float>(texture, x + 0.5f, y + 0.5f, z + 0.5f);
    });
}

// dst[layer][y][x] = the texel at (x, y) of that layer
__global__ void texture_layered(float* dst, cudaTextureObject_t texture, u32 width, u32 height, u32 layers,
                                u64 delay_ns) {
    each_texel(width, height, layers, delay_ns, [&](u32 i, u32 x, u32 y, u32 layer) {
        dst[i] = tex2DLayered<float>(texture, x + 0.5f, y + 0.5f, layer);
    });
}

// dst[y][x] = the texel at (x, y) of a level that is width by height, through normalized coordinates
__global__ void texture_level(float* dst, cudaTextureObject_t texture, u32 width, u32 height, float level,
                              u64 delay_ns) {
    each_texel(width, height, 1, delay_ns, [&](u32 i, u32 x, u32 y, u32) {
        dst[i] = tex2DLod<float>(texture, (x + 0.5f) / width, (y + 0.5f) / height, level);
    });
}

// dst[i] = the 2D texture sampled at (xy[2 * i], xy[2 * i + 1]), for any format that reads as floats
__global__ void texture_sample(float* dst, cudaTextureObject_t texture, const float* xy, u64 n) {
    each(n, 0, [&](u64 i) { dst[i] = tex2D<float>(texture, xy[2 * i], xy[2 * i + 1]); });
}

// dst[y][x] = the texel at (x, y)
__global__ void surface_read_2d(u32* dst, cudaSurfaceObject_t surface, u32 width, u32 height, u64 delay_ns) {
    each_texel(width, height, 1, delay_ns,
               [&](u32 i, u32 x, u32 y, u32) { dst[i] = surf2Dread<u32>(surface, 4 * x, y); });
}

// The texel at (x, y) = src[y][x]
__global__ void surface_write_2d(cudaSurfaceObject_t surface, const u32* src, u32 width, u32 height, u64 delay_ns) {
    each_texel(width, height, 1, delay_ns,
               [&](u32 i, u32 x, u32 y, u32) { surf2Dwrite(src[i], surface, 4 * x, y); });
}

// dst[z][y][x] = the texel at (x, y, z)
__global__ void surface_read_3d(u32* dst, cudaSurfaceObject_t surface, u32 width, u32 height, u32 depth,
                                u64 delay_ns) {
    each_texel(width, height, depth, delay_ns,
               [&](u32 i, u32 x, u32 y, u32 z) { dst[i] = surf3Dread<u32>(surface, 4 * x, y, z); });
}

// The texel at (x, y, z) = src[z][y][x]
__global__ void surface_write_3d(cudaSurfaceObject_t surface, const u32* src, u32 width, u32 height, u32 depth,
                                 u64 delay_ns) {
    each_texel(width, height, depth, delay_ns,
               [&](u32 i, u32 x, u32 y, u32 z) { surf3Dwrite(src[i], surface, 4 * x, y, z); });
}

}  // extern "C"
