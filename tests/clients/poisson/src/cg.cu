// The steps of the conjugate-gradient method for A u = f, where A is minus the 7-point Laplacian.
//
// A warp works on each row of a subdomain, and leaves the row's share of a dot product in `row_sums`. One block then adds
// up the rows of both subdomains. Nothing is atomic, so every run rounds in the same way.
#include <cuda_safe.cuh>
using cuda_safe::Span;

typedef View<double, 3> Field;
typedef View<const double, 3> ConstField;

constexpr int WARP = 32, BLOCK = 256;

__device__ int row_y() { return blockIdx.y * blockDim.y + threadIdx.y; }

// Gives the first lane the sum over its warp.
__device__ double warp_sum(double value) {
    for (int lanes = WARP / 2; lanes > 0; lanes /= 2) value += __shfl_down_sync(~0u, value, lanes);
    return value;
}

// Gives the first thread of a block of BLOCK the sum of all the rows.
__device__ double total(Span<const double> row_sums) {
    __shared__ double of_warp[BLOCK / WARP];
    double sum = 0;
    for (size_t row = threadIdx.x; row < row_sums.len; row += BLOCK) sum += row_sums[row];
    sum = warp_sum(sum);
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = sum;
    __syncthreads();
    return warp_sum(threadIdx.x < BLOCK / WARP ? of_warp[threadIdx.x] : 0);
}

// q = A p, and p . q. Here `p` comes with its ghost cells.
extern "C" __global__ void apply_operator(Field q, View<double, 2> row_sums, ConstField p) {
    int z = blockIdx.z, y = row_y();
    if (y >= q.shape[1]) return;
    double sum = 0;
    for (size_t x = threadIdx.x; x < q.shape[2]; x += WARP) {
        double here = p(z + 1, y + 1, x + 1);
        double around = p(z, y + 1, x + 1) + p(z + 2, y + 1, x + 1)
                      + p(z + 1, y, x + 1) + p(z + 1, y + 2, x + 1)
                      + p(z + 1, y + 1, x) + p(z + 1, y + 1, x + 2);
        sum += here * (q(z, y, x) = 6 * here - around);
    }
    sum = warp_sum(sum);
    if (threadIdx.x == 0) row_sums(z, y) = sum;
}

// alpha = r . r / p . q
extern "C" __global__ void choose_step(Span<double> alpha, Span<const double> r_dot_r, Span<const double> row_sums) {
    double p_dot_q = total(row_sums);
    if (threadIdx.x == 0) alpha[0] = r_dot_r[0] / p_dot_q;
}

// u += alpha p, r -= alpha q, and the new r . r
extern "C" __global__ void take_step(Field u, Field r, View<double, 2> row_sums, ConstField p, ConstField q,
                                     Span<const double> alpha) {
    int z = blockIdx.z, y = row_y();
    if (y >= u.shape[1]) return;
    double sum = 0;
    for (size_t x = threadIdx.x; x < u.shape[2]; x += WARP) {
        u(z, y, x) += alpha[0] * p(z, y, x);
        double residual = r(z, y, x) -= alpha[0] * q(z, y, x);
        sum += residual * residual;
    }
    sum = warp_sum(sum);
    if (threadIdx.x == 0) row_sums(z, y) = sum;
}

// beta = the new r . r over the old. It also counts the iteration, and says whether another is needed.
extern "C" __global__ void judge_step(Span<double> beta, Span<double> r_dot_r, Span<unsigned> iterations,
                                      Span<unsigned> goes_on, Span<const double> row_sums, double threshold) {
    double now = total(row_sums);
    if (threadIdx.x != 0) return;
    beta[0] = now / r_dot_r[0];
    r_dot_r[0] = now;
    iterations[0] += 1;
    goes_on[0] = now > threshold;
}

// p = r + beta p
extern "C" __global__ void turn(Field p, ConstField r, Span<const double> beta) {
    int z = blockIdx.z, y = row_y();
    if (y >= p.shape[1]) return;
    for (size_t x = threadIdx.x; x < p.shape[2]; x += WARP) p(z, y, x) = r(z, y, x) + beta[0] * p(z, y, x);
}
