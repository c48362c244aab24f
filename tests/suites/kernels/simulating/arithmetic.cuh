// What the expressions of `arithmetic.txt` can use.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

typedef unsigned long long Bits;

// A result's bits. Which NaN comes out is not specified.
__device__ Bits bits(float x) { return x != x ? ~0ull : __float_as_uint(x); }
__device__ Bits bits(double x) { return x != x ? ~0ull : __double_as_longlong(x); }
__device__ Bits bits(__half x) { return (__half_as_ushort(x) & 0x7fff) > 0x7c00 ? 0xffff : __half_as_ushort(x); }
__device__ Bits bits(__nv_bfloat16 x) { return (__bfloat16_as_ushort(x) & 0x7fff) > 0x7f80 ? 0xffff : __bfloat16_as_ushort(x); }
__device__ Bits bits(__half2 x) { return bits(x.x) | bits(x.y) << 16; }
__device__ Bits bits(__nv_bfloat162 x) { return bits(x.x) | bits(x.y) << 16; }
template <class T> __device__ Bits bits(T x) { return x; }

// PTX with the result %0 and the operands %1 to %3, of 32 bits or of 64.
#define PTX(text) [&] { unsigned d; asm("{" text ";}" : "=r"(d) : "r"(a), "r"(b), "r"(c)); return d; }()
#define PTX64(text) [&] { Bits d; asm("{" text ";}" : "=l"(d) : "l"(p), "l"(q), "l"(r)); return d; }()

// What an atomic operation leaves in place of `first`.
#define ATOMIC(first, call) [&] { auto* at = (decltype(first)*)out; *at = first; call; return *at; }()

// Every other thread has floats of ordinary sizes, and the rest have any bits.
#define OPERANDS                                                                                                       \
    Bits p = in[0], q = in[1], r = in[2];                                                                              \
    unsigned a = p >> 32, b = q >> 32, c = r >> 32;                                                                    \
    int i = a, j = b, k = c;                                                                                           \
    auto single = [](int n) { return threadIdx.x % 2 ? __int_as_float(n) : __fmul_rn(n, 1.0f / (1 << 24)); };          \
    auto wide = [](long long n) { return threadIdx.x % 2 ? __longlong_as_double(n) : __dmul_rn(n, 1.0 / (1ll << 50)); }; \
    float x = single(a), y = single(b), z = single(c);                                                                 \
    double u = wide(p), v = wide(q), w = wide(r);                                                                      \
    __half2 h2 = (__half2&)a, g2 = (__half2&)b, f2 = (__half2&)c;                                                      \
    __half h = h2.y, g = g2.y, f = f2.y;                                                                               \
    __nv_bfloat162 m2 = (__nv_bfloat162&)a, n2 = (__nv_bfloat162&)b, o2 = (__nv_bfloat162&)c;                          \
    __nv_bfloat16 m = m2.y, n = n2.y, o = o2.y;
