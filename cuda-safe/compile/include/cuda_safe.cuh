#pragma once

// A view, with its axes in the order of the Rust shape. Strides count elements.
template <typename T, int N>
struct View {
    T* data;
    unsigned long long shape[N];
    long long strides[N];

    template <typename... Index>
    __device__ T& operator()(Index... index) const {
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

    // Returns the element that comes at `index` in C order.
    __device__ T& operator[](unsigned long long index) const {
        long long offset = 0;
        for (int axis = static_cast<int>(rank) - 1; axis >= 0; axis--) {
            offset += static_cast<long long>(index % shape[axis]) * strides[axis];
            index /= shape[axis];
        }
        return data[offset];
    }
};
