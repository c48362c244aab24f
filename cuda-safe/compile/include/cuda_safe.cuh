#pragma once

// Indexing a span or a view checks the index, and a bad one stops the kernel. `unchecked` leaves that out for one
// access, and defining CUDA_SAFE_UNCHECKED does so for a whole file.

namespace cuda_safe {
namespace detail {

// By these a build tells whether a `View` is ours, and whether it checks its indices.
struct Included {};
#ifndef CUDA_SAFE_UNCHECKED
struct Checked {};
#endif

// The assembler drops the sum that both forms compute. The simulator takes from it the numbers for its message.
template <typename T>
__device__ __forceinline__ void require(T*, bool is_good, long long index, unsigned long long len) {
    if (is_good) return;
    asm volatile("{ .reg .b64 cuda_safe_bad_index; add.u64 cuda_safe_bad_index, %0, %1; }" ::"l"(index), "l"(len));
    __trap();
}

// A branch makes each load wait for those before it, so a bad read stops the kernel by a store to the null address.
// That takes effect a little later, which is harmless only because nothing is written through the index.
template <typename T>
__device__ __forceinline__ void require(const T*, bool is_good, long long index, unsigned long long len) {
    asm volatile("{ .reg .pred bad; .reg .b64 cuda_safe_bad_index; setp.eq.u32 bad, %2, 0;"
                 " @bad add.u64 cuda_safe_bad_index, %0, %1; @bad st.global.u8 [%3], 0; }"
                 :: "l"(index), "l"(len), "r"(static_cast<unsigned>(is_good)), "l"(0ull));
}

// Makes one test of all axes.
template <typename T, int N>
__device__ __forceinline__ void check(T* data, const long long (&at)[N], const unsigned long long (&shape)[N]) {
#ifndef CUDA_SAFE_UNCHECKED
    bool is_good = true;
    long long index = 0;
    unsigned long long len = 0;
    for (int axis = 0; axis < N; axis++) {
        const bool is_within = static_cast<unsigned long long>(at[axis]) < shape[axis];
        is_good &= is_within;
        index = is_within ? index : at[axis];
        len = is_within ? len : shape[axis];
    }
    require(data, is_good, index, len);
#endif
}

// A checked index is not negative, which makes a narrow one cheaper to multiply.
template <typename Index>
__device__ __forceinline__ long long checked(Index index) {
#ifndef CUDA_SAFE_UNCHECKED
    if (sizeof(Index) <= 4) return static_cast<unsigned>(static_cast<long long>(index));
#endif
    return static_cast<long long>(index);
}

}  // namespace detail

// Elements in a row, with their number.
template <typename T>
struct Span {
    T* data;
    unsigned long long len;

    __device__ T& operator[](long long index) const {
        detail::check<T, 1>(data, {index}, {len});
        return data[index];
    }

    __device__ T& unchecked(long long index) const { return data[index]; }
};

// The handles of a texture and of a surface, which `tex2D`, `surf2Dwrite` and their like take as they are.
struct Texture {
    unsigned long long handle;
    __device__ operator unsigned long long() const { return handle; }
};

struct Surface {
    unsigned long long handle;
    __device__ operator unsigned long long() const { return handle; }
};

// Returns this thread's number along x, in the whole grid.
__device__ __forceinline__ unsigned long long thread_index() {
    return static_cast<unsigned long long>(blockIdx.x) * blockDim.x + threadIdx.x;
}

// Waits until the kernel before this one has ended, and its writes can be seen. In a dependent launch, every thread
// calls this before it touches memory. In an ordinary launch it returns at once.
__device__ __forceinline__ void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets a dependent launch after this kernel start, once each block has called this or has ended.
__device__ __forceinline__ void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

}  // namespace cuda_safe

// A view, with its axes in the order of the Rust shape. Strides count elements.
template <typename T, int N>
struct View {
    T* data;
    unsigned long long shape[N];
    long long strides[N];

    template <typename... Index>
    __device__ T& operator()(Index... index) const {
        static_assert(sizeof...(Index) == N, "a view takes one index for each axis");
        cuda_safe::detail::check<T, N>(data, {static_cast<long long>(index)...}, shape);
        return unchecked(cuda_safe::detail::checked(index)...);
    }

    template <typename... Index>
    __device__ T& unchecked(Index... index) const {
        static_assert(sizeof...(Index) == N, "a view takes one index for each axis");
        const long long at[N] = {static_cast<long long>(index)...};
        long long offset = 0;
        for (int axis = 0; axis < N; axis++) offset += at[axis] * strides[axis];
        return data[offset];
    }
};

// A view whose rank is known only at run time. The lengths and strides past it are zero.
template <typename T>
struct DynView {
    T* data;
    unsigned long long rank;
    unsigned long long shape[8];
    long long strides[8];

    // Returns the number of elements. Rank 0 means one, except with the null pointer of a `None`.
    __device__ unsigned long long len() const {
        unsigned long long count = data != nullptr;
        for (int axis = 0; axis < static_cast<int>(rank); axis++) count *= shape[axis];
        return count;
    }

    // Returns the element that comes at `index` in C order.
    __device__ T& operator[](unsigned long long index) const {
        cuda_safe::detail::check<T, 1>(data, {static_cast<long long>(index)}, {len()});
        return unchecked(index);
    }

    __device__ T& unchecked(unsigned long long index) const {
        long long offset = 0;
        for (int axis = static_cast<int>(rank) - 1; axis >= 0; axis--) {
            offset += static_cast<long long>(index % shape[axis]) * strides[axis];
            index /= shape[axis];
        }
        return data[offset];
    }
};

namespace cuda_safe {
using ::DynView;
using ::View;
}  // namespace cuda_safe
