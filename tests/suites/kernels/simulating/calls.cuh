// Each kernel writes one word for each thread. `calls.rs` has the values.
#define KERNEL(name) extern "C" __global__ void name(unsigned* out)
#define T threadIdx.x

__device__ __noinline__ unsigned fibonacci(unsigned n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
KERNEL(recursion) { out[T] = fibonacci(T % 8); }

struct Mixed { char small; double wide; short list[5]; };
__device__ __noinline__ Mixed shifted(Mixed m, signed char by, int at) {
    m.small += by;
    m.wide *= 2;
    m.list[at] = by;
    return m;
}
KERNEL(structs) {
    Mixed before{1, T + 0.5, {1, 2, 3, 4, 5}}, after = shifted(before, -3, T % 5);
    out[T] = (signed char)after.small + int(after.wide) + 100 * after.list[T % 5] + 1000 * before.list[T % 5];
}

__device__ __noinline__ void fill(unsigned* to, unsigned first) {
    unsigned own[6];
    for (int i = 0; i < 6; i++) own[(i + first) % 6] = first + i;
    for (int i = 0; i < 3; i++) to[i] = own[(i + first) % 6];
}
KERNEL(pointers) {
    __shared__ unsigned shared[3 * 64];
    unsigned local[3];
    fill(local, T);
    fill(shared + 3 * T, 100);
    out[T] = local[T % 3] + shared[3 * T + 2];
}

__device__ unsigned doubled(unsigned x) { return 2 * x; }
__device__ unsigned squared(unsigned x) { return x * x; }
__device__ unsigned (*table[2])(unsigned) = {doubled, squared};
__device__ const char* names[2] = {"ab", "xyz"};
__device__ unsigned numbers[3] = {5, 6, 7};
__device__ unsigned* last = numbers + 2;
KERNEL(tables) { out[T] = table[T % 2](T) + names[T % 2][1] + *last; }

struct Shape { __device__ virtual unsigned area() const = 0; };
struct Square : Shape {
    unsigned side;
    __device__ Square(unsigned side) : side(side) {}
    __device__ unsigned area() const override { return side * side; }
};
struct Point : Shape { __device__ unsigned area() const override { return 0; } };
__device__ __noinline__ unsigned area_of(const Shape& shape) { return shape.area(); }
KERNEL(virtuals) { out[T] = T % 3 ? area_of(Square(T)) : area_of(Point()); }

__device__ __noinline__ unsigned from_opposite(unsigned value) {
    __shared__ unsigned all[64];
    all[T] = value;
    __syncthreads();
    return __shfl_xor_sync(~0u, all[63 - T], 1);
}
KERNEL(barriers) { out[T] = from_opposite(3 * T); }

KERNEL(heap) {
    unsigned* list = new unsigned[T + 1];
    for (unsigned i = 0; i <= T; i++) list[i] = out[i + 100];
    __syncthreads();
    out[T] = list[T / 2] + (malloc(1ull << 33) != nullptr);
    delete[] list;
}

KERNEL(cases) {
    unsigned x = out[T];
    switch (x % 8) {
        case 0: x = fibonacci(6); break;
        case 1: x *= 7; break;
        case 2: x ^= out[99]; break;
        case 3: x = out[x + 200]; break;
        case 4: x = 1000 / x; break;
        case 5: return;
        case 6: x = __brev(x); break;
    }
    out[T] = x;
}

KERNEL(prints) {
    if (T != 1) return;
    int values = printf("<%d %5u|%-4x|%#o %03hd %lld %c %%>\n", -int(T), out[7], 255, 8, 70000, -1ll << 40, 'A' + T);
    printf("<%.2f %e %g %+8.3f %s|%6.2s|%*d %p>\n", 2.5f, 1e10, 1e-5, -0.5, names[T], "cut", 4, 2, (void*)16);
    out[T] = values;
}

KERNEL(asserts) { assert(out[threadIdx.x] != 5); }
