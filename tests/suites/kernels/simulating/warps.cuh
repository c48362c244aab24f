// Each kernel writes one word for each thread. `cooperation.rs` has the values.
#define KERNEL(name) extern "C" __global__ void name(unsigned* out)
#define T threadIdx.x
#define ALL 0xffffffffu

KERNEL(reductions) {
    int x = out[T] - 40;
    unsigned odd = 0xaaaaaaaa, half = T % 2 ? odd : ~odd;
    out[T] = __reduce_add_sync(half, T) + __reduce_min_sync(ALL, x) * 1000 + __reduce_max_sync(ALL, unsigned(x)) +
             (__reduce_or_sync(ALL, T) ^ __reduce_and_sync(ALL, T) ^ __reduce_xor_sync(half, T * T));
}

KERNEL(matches) {
    int same, wide_same;
    unsigned all = __match_all_sync(ALL, T / 32, &same);
    unsigned none = __match_all_sync(ALL, (unsigned long long)T << 32, &wide_same);
    out[T] = (__match_any_sync(ALL, T % 5) & all) + none + same + 2 * wide_same + 4 * __uni_sync(ALL, T < 40);
}

// The lanes that took a branch are together in it, and all are together again after it.
KERNEL(masks) {
    unsigned mask = 0;
    if (out[T] % 3 == 0) mask = __activemask();
    else out[T + 100] = __activemask();
    out[T] = mask + __popc(__activemask());
}

// A lane that skips a round must not run ahead into the next.
KERNEL(rounds) {
    unsigned sum = 0, count = out[4];
#pragma unroll 1
    for (unsigned round = 0; round < count; round++)
        if (T % 4 >= round) sum += __popc(__activemask()) << (8 * round);
    out[T] = sum;
}

KERNEL(volatile_sum) {
    __shared__ volatile unsigned s[96];
    s[T] = T;
    if (T < 32) s[T + 64] = 0;
    __syncthreads();
    if (T < 32)
        for (int d = 32; d > 0; d >>= 1) s[T] += s[T + d];
    __syncthreads();
    out[T] = s[0];
}

// More lanes join in each round.
KERNEL(volatile_spread) {
    __shared__ volatile unsigned s[64];
    s[T] = T + 1;
    __syncthreads();
#pragma unroll 1
    for (unsigned d = out[16]; d > 0; d >>= 1)
        if (T % (2 * d) == d) s[T] = s[T - d] + d;
    __syncthreads();
    out[T] = s[T];
}

KERNEL(counting) {
    out[T] = __syncthreads_count(T % 3 == 0) + 100 * __syncthreads_and(T < 64) + 200 * __syncthreads_and(T < 63) +
             400 * __syncthreads_or(T == 40) + 800 * __syncthreads_or(T > 64);
}

// The second warp produces for the first, and does not wait for it.
KERNEL(named_barriers) {
    __shared__ unsigned s[32];
    if (T < 32) {
        asm volatile("bar.sync 3, 64;" ::: "memory");
        out[T] = s[T];
    } else {
        s[T - 32] = 5 * T;
        asm volatile("bar.arrive 3, 64;" ::: "memory");
    }
}

KERNEL(lock) {
    __shared__ unsigned taken;
    __shared__ volatile unsigned total;
    if (T == 0) taken = 0, total = 0;
    __syncthreads();
    while (atomicCAS(&taken, 0, 1) != 0) {}
    total += T;
    __threadfence_block();
    atomicExch(&taken, 0);
    __syncthreads();
    out[T] = total;
}

// Each block waits for the next one, which has not started yet.
KERNEL(relay) {
    volatile unsigned* flags = out + 1000;
    __shared__ unsigned got;
    if (T == 0) {
        if (blockIdx.x + 1 < gridDim.x)
            while (flags[blockIdx.x + 1] >= 1000) {}
        flags[blockIdx.x] = got = blockIdx.x + 1 < gridDim.x ? flags[blockIdx.x + 1] + 1 : 0;
    }
    __syncthreads();
    out[blockIdx.x * blockDim.x + T] = got;
}
