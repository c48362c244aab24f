// The ways in which the kernels of writes.rs get at memory.
#include <cuda_safe.cuh>

struct Pair { int n; int* p; int* q; };
struct Cursor {
    int* at;
    __device__ int& operator*() const { return *at; }
    __device__ Cursor next() const { return {at + 1}; }
};
struct Base { __device__ virtual void put(int* p) const { *p += 1; } };
struct Derived : Base { __device__ void put(int* p) const override { *p += 2; } };

__device__ int g0[4], g1[4];

__device__ __noinline__ void bump(int* p) { *p += 1; }
__device__ __noinline__ void bump_twice(int* p) { *p += 2; }
__device__ __noinline__ int* step(int* p, int i) { return p + i; }
__device__ __noinline__ void move(Pair pair) { *pair.p += (*pair.q & 1) + 1; }
__device__ __noinline__ void move_by_reference(const Pair& pair) { *pair.p += (*pair.q & 1) + 1; }
__device__ __noinline__ void descend(int* p, int depth) { *p += 1; if (depth > 0) descend(p + 1, depth - 1); }
template <class F> __device__ __noinline__ void repeat(int n, F f) { for (int i = 0; i < n; i++) f(i); }
