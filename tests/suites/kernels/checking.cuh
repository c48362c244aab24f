#include <cuda_safe.cuh>

// Is slow enough for unordered work to overtake it on a GPU.
__device__ void dawdle(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
}

struct Job { char tag; int* in; int* out; };
struct Outputs { int* all[2]; };

__device__ int total;
__device__ int other;
__device__ const int squares[4] = {0, 1, 4, 9};

extern "C" {
__global__ void scale(float* y, float a, int n) { if (threadIdx.x < n) y[threadIdx.x] *= a; }
__global__ void widen(double* y, double a) { *y = a; }
__global__ void first(View<float, 1> y) { y(0) = 1; }
__global__ void flagged(const float* bias, bool flag) {}

__global__ void put(int* out, long long cycles) { dawdle(cycles); *out = 7; }
__global__ void put_in_view(View<int, 1> out, long long cycles) { dawdle(cycles); out(0) = 7; }
__global__ void put_in_dyn_view(DynView<int> out, long long cycles) { dawdle(cycles); out[0] = 7; }
__global__ void put_in_surface(cuda_safe::Surface out, long long cycles) { dawdle(cycles); surf2Dwrite(7, out, 0, 0); }
__global__ void put_despite_const(const int* out, long long cycles) { dawdle(cycles); *const_cast<int*>(out) = 7; }
__global__ void put_in_job(Job job, long long cycles) { dawdle(cycles); *job.out = *job.in + 7; }
__global__ void put_by_index(Outputs outputs, long long cycles) { dawdle(cycles); *outputs.all[threadIdx.x] = 7; }
__global__ void put_in_either(int* a, int* b, long long cycles) { dawdle(cycles); *(threadIdx.x ? a : b) = 7; }

__global__ void copy_bytes(char* out, char* in, int n) { for (char* p = in; p != in + n; p++) out[p - in] = *p; }
__global__ void keep_address(int** table, int* in) { *table = in; }

__global__ void set_total(long long cycles) { dawdle(cycles); total = 7; }
__global__ void set_other() { other = 1; }
__global__ void get_total(int* out, long long cycles) { dawdle(cycles); *out = total; }
__global__ void count(long long cycles) { dawdle(cycles); atomicAdd(&total, 1); }
__global__ void look_up(int* out) {
    *out = squares[threadIdx.x];
    if (*out < 0) printf("%s %f\n", "negative", sin(1e9 * *out));
}
}
