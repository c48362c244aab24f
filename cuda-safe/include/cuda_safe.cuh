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
