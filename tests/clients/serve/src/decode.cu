// One step of a toy language model. Every number is a small integer, so the CPU gets the same bits.

typedef unsigned int u32;

template <class T> struct Tensor {
    const T* data;
    u32 rows, columns;

    __device__ T operator()(u32 row, u32 column) const { return data[row * columns + column]; }
};

struct Layer {
    Tensor<unsigned short> weight;  // bf16
    Tensor<float> scale;
    const int* bias;  // may be null
};

struct Model {
    Tensor<signed char> embedding;
    Layer layers[2];
    bool negate;
};

// Computes a token's entry in the cache, with a thread for each column.
extern "C" __global__ void project(float* entry, Model model, const u32* token) {
    u32 column = threadIdx.x;
    float sum = 0;
#pragma unroll
    for (const Layer& layer : model.layers) {
        float product = 0;
        for (u32 row = 0; row < layer.weight.rows; row++)
            product += model.embedding(*token, row) * __uint_as_float((u32)layer.weight(row, column) << 16);
        sum += product * layer.scale(0, column) + (layer.bias ? layer.bias[column] : 0);
    }
    entry[column] = model.negate ? -sum : sum;
}

// Puts the entry at the current position of a request's pages, and picks the next token from all of its entries.
extern "C" __global__ void attend(u32* next, float* cache, const u32* pages, const float* entry, const u32* current,
                                  u32 page_tokens, u32 vocabulary) {
    __shared__ u32 sums[1024];
    u32 column = threadIdx.x, position = *current, sum = 0;
    auto at = [&](u32 token) -> float& {
        return cache[((size_t)pages[token / page_tokens] * page_tokens + token % page_tokens) * blockDim.x + column];
    };
    at(position) = entry[column];
    for (u32 token = 0; token <= position; token++) sum = 31 * sum + (int)at(token);
    sums[column] = sum;
    __syncthreads();
    if (column != 0) return;
    for (u32 other = 1; other < blockDim.x; other++) sum = 33 * sum + sums[other];
    *next = sum % vocabulary;
}
