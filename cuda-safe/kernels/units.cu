// Copies that move one aligned unit of 1 to 16 bytes in each access.

#include "strided.cuh"

// For fewer than 2^31 units. With 64-bit division, arithmetic would set the pace, not memory.
template <class T> __device__ void copy(const Params &p) {
    u64 dst[ITEMS], src[ITEMS];
    u32 left = claim_units<u32>(p, dst, src);
    if (left) move_units<T>(dst, src, left, p.sparse);
}

// One unit per thread along one axis whose units lie far apart, as in a face of a field. Such a copy
// is over in microseconds, so the fewest instructions and parameters win: 2 to 3% on an H200.
template <class T> __device__ void line(const Params &p) {
    u32 i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < (u32)p.count) at<T>(p.dst + i * p.extent[0]) = __ldcs(&at<T>(p.src + i * p.extent[1]));
}

KERNEL(copy_1) { copy<u8>(p); }
KERNEL(copy_2) { copy<u16>(p); }
KERNEL(copy_4) { copy<u32>(p); }
KERNEL(copy_8) { copy<u64>(p); }
KERNEL(copy_16) { copy<u128>(p); }

KERNEL(line_4) { line<u32>(p); }
KERNEL(line_8) { line<u64>(p); }

// One unit per thread. Such a copy takes the host longer than the GPU, so nothing is prepared for it.
extern "C" __global__ void copy_small_box(const SmallBox p) {
    u32 i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= p.count) return;
    u64 dst, src;
    find_unit(p, i, dst, src);
    if (p.bits == 4) at<u128>(dst) = at<u128>(src);
    else if (p.bits == 3) at<u64>(dst) = at<u64>(src);
    else if (p.bits == 2) at<u32>(dst) = at<u32>(src);
    else if (p.bits == 1) at<u16>(dst) = at<u16>(src);
    else at<u8>(dst) = at<u8>(src);
}
