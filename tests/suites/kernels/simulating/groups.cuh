// Each kernel writes one word for each thread. `cooperation.rs` has the values.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda/barrier>
#include <cuda_pipeline.h>

namespace cg = cooperative_groups;
#define KERNEL(name) extern "C" __global__ void name(unsigned* out)
#define T threadIdx.x
#define G (blockIdx.x * blockDim.x + T)

KERNEL(tiles) {
    auto tile = cg::tiled_partition<8>(cg::this_thread_block());
    out[T] = cg::reduce(tile, T, cg::plus<unsigned>()) * 1000 + cg::inclusive_scan(tile, 2u) + tile.shfl(T, 3) * 1000000;
}

KERNEL(coalesced) {
    if (out[T] % 5 < 2) {
        auto group = cg::coalesced_threads();
        auto part = cg::labeled_partition(group, T % 5);
        out[T] = group.thread_rank() + 100 * group.size() + 10000 * cg::reduce(part, T, cg::greater<unsigned>());
    }
}

KERNEL(grid) {
    auto grid = cg::this_grid();
    for (int round = 0; round < 3; round++) {
        unsigned next = out[(G + 70) % grid.size()];
        grid.sync();
        out[G] = next + 1000;
        grid.sync();
    }
}

KERNEL(cluster) {
    __shared__ unsigned own[64], visits;
    auto cluster = cg::this_cluster();
    own[T] = G;
    if (T == 0) visits = 0;
    cluster.sync();
    unsigned* next = cluster.map_shared_rank(own, (cluster.block_rank() + 1) % cluster.num_blocks());
    atomicAdd(cluster.map_shared_rank(&visits, 0), 1);
    unsigned value = next[T] + 1000000 * cluster.query_shared_rank(next);
    cluster.sync();
    out[G] = value + 1000 * visits;
}

// Two groups of copies, of which the second pads with zeros.
KERNEL(pipeline) {
    __shared__ __align__(16) unsigned first[64], second[64][4];
    __pipeline_memcpy_async(first + T, out + 100 + T, 4);
    __pipeline_commit();
    __pipeline_memcpy_async(second[T], out + 1000 + 4 * T, 16, 4);
    __pipeline_commit();
    __pipeline_wait_prior(1);
    __syncthreads();
    unsigned value = first[63 - T];
    __pipeline_wait_prior(0);
    out[T] = value + second[T][2] + second[T][3];
}

KERNEL(group_copy) {
    __shared__ __align__(16) unsigned s[256];
    auto block = cg::this_thread_block();
    cg::memcpy_async(block, s, out + 512, sizeof s);
    cg::wait(block);
    out[T] = s[255 - 4 * T];
}

KERNEL(phases) {
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ __align__(16) unsigned s[64];
    auto block = cg::this_thread_block();
    if (T == 0) init(&barrier, 64);
    block.sync();
    unsigned sum = 0;
    for (int round = 1; round <= 3; round++) {
        cuda::memcpy_async(block, s, out + 256 * round, cuda::aligned_size_t<16>(sizeof s), barrier);
        barrier.arrive_and_wait();
        sum += s[63 - T];
        barrier.wait(barrier.arrive());
    }
    out[T] = sum;
}
