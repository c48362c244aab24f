// The engine's kernels, for `float` and for `__nv_bfloat16`. All of them compute in `float`, and check every index.

#include <cuda_bf16.h>
#include <cuda_safe.cuh>

using cuda_safe::Span;
using cuda_safe::thread_index;

// Each row's pages, in the order of its positions.
using Tables = View<const unsigned, 2>;

// The kernels that call this run in blocks of one warp.
__device__ float warp_sum(float value) {
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    return value;
}

template <typename T>
__global__ void embed(View<T, 2> out, View<const T, 2> table, Span<const unsigned> tokens) {
    size_t row = thread_index() / out.shape[1], at = thread_index() % out.shape[1];
    if (row < out.shape[0]) out(row, at) = table(tokens[row], at);
}

// A block for each row.
template <typename T>
__global__ void rms_norm(View<T, 2> out, View<const T, 2> x, Span<const T> weight, float epsilon) {
    float squares = 0;
    for (size_t at = threadIdx.x; at < weight.len; at += 32) {
        float value = x(blockIdx.x, at);
        squares += value * value;
    }
    float scale = rsqrtf(warp_sum(squares) / weight.len + epsilon);
    for (size_t at = threadIdx.x; at < weight.len; at += 32) {
        out(blockIdx.x, at) = float(x(blockIdx.x, at)) * scale * float(weight[at]);
    }
}

// What cuBLAS does, for a machine without it.
template <typename T>
__global__ void linear(View<T, 2> out, View<const T, 2> x, View<const T, 2> weight) {
    size_t row = thread_index() / out.shape[1], column = thread_index() % out.shape[1];
    if (row >= out.shape[0]) return;
    float sum = 0;
#pragma unroll 1
    for (size_t at = 0; at < x.shape[1]; at++) sum += float(x(row, at)) * float(weight(column, at));
    out(row, column) = sum;
}

// Turns each pair of elements that are half a head apart. `turns` has a cosine and a sine for each position and pair.
template <typename T>
__global__ void rotate(View<T, 3> x, View<const float2, 2> turns, Span<const unsigned> positions) {
    size_t half = turns.shape[1], at = thread_index() % half;
    size_t head = thread_index() / half % x.shape[1], row = thread_index() / half / x.shape[1];
    if (row >= x.shape[0]) return;
    float2 turn = turns(positions[row], at);
    float first = x(row, head, at), second = x(row, head, half + at);
    x(row, head, at) = first * turn.x - second * turn.y;
    x(row, head, half + at) = second * turn.x + first * turn.y;
}

// Puts each row's keys, or its values, into the slot of its position.
template <typename T>
__global__ void store(View<T, 4> pages, View<const T, 3> x, Span<const unsigned> positions, Tables tables) {
    size_t at = thread_index() % x.shape[2];
    size_t head = thread_index() / x.shape[2] % x.shape[1], row = thread_index() / x.shape[2] / x.shape[1];
    if (row >= x.shape[0]) return;
    unsigned position = positions[row], page_len = pages.shape[1];
    pages(tables(row, position / page_len), position % page_len, head, at) = x(row, head, at);
}

// A block for each row, head and 32 elements of the head. The softmax is taken in the same pass as the sum, which is
// scaled down whenever a higher score comes.
template <typename T>
__global__ void attend(View<T, 3> out, View<const T, 3> queries, View<const T, 4> keys, View<const T, 4> values,
                       Span<const unsigned> positions, Tables tables) {
    unsigned row = blockIdx.x, head = blockIdx.y, own = blockIdx.z * 32 + threadIdx.x, width = out.shape[2];
    unsigned group = head / (out.shape[1] / keys.shape[2]), page_len = keys.shape[1];
    float highest = -3e38f, total = 0, sum = 0;
    for (unsigned position = 0; position <= positions[row]; position++) {
        unsigned page = tables(row, position / page_len), slot = position % page_len;
        float part = 0;
        for (unsigned at = threadIdx.x; at < width; at += 32) {
            part += float(queries(row, head, at)) * float(keys(page, slot, group, at));
        }
        float score = warp_sum(part) * rsqrtf(width), higher = fmaxf(highest, score);
        float fade = expf(highest - higher), weight = expf(score - higher);
        if (own < width) sum = sum * fade + weight * float(values(page, slot, group, own));
        total = total * fade + weight;
        highest = higher;
    }
    if (own < width) out(row, head, own) = sum / total;
}

template <typename T>
__global__ void add(Span<T> sum, Span<const T> term) {
    size_t at = thread_index();
    if (at < sum.len) sum[at] = float(sum[at]) + float(term[at]);
}

template <typename T>
__global__ void swiglu(Span<T> gate, Span<const T> up) {
    size_t at = thread_index();
    if (at >= gate.len) return;
    float value = gate[at];
    gate[at] = value / (1 + expf(-value)) * float(up[at]);
}

// A block for each row. Of equal logits, the first wins.
template <typename T>
__global__ void argmax(Span<unsigned> tokens, View<const T, 2> logits) {
    unsigned best = 0;
    float highest = logits(blockIdx.x, 0);
    auto consider = [&](unsigned token, float logit) {
        if (logit > highest || (logit == highest && token < best)) best = token, highest = logit;
    };
    for (size_t token = threadIdx.x; token < logits.shape[1]; token += 32) consider(token, logits(blockIdx.x, token));
    for (int distance = 16; distance > 0; distance /= 2) {
        unsigned token = __shfl_xor_sync(~0u, best, distance);
        consider(token, __shfl_xor_sync(~0u, highest, distance));
    }
    if (threadIdx.x == 0) tokens[blockIdx.x] = best;
}

// Notes each row's next token, and moves the row on to it unless that ends it. A row that has ended stays where it is,
// so later rounds compute its last step again. `left` is how many tokens a row may still get.
__global__ void advance(View<unsigned, 2> chosen, Span<unsigned> tokens, Span<unsigned> positions, Span<unsigned> left,
                        Span<unsigned> goes_on, Span<unsigned> rounds, Span<const unsigned> next,
                        Span<const unsigned> stops) {
    size_t row = thread_index();
    if (row == 0) rounds[0] += 1;
    if (row >= left.len || left[row] == 0) return;
    chosen(row, positions[row]) = next[row];
    left[row] -= 1;
    for (size_t at = 0; at < stops.len; at++) {
        if (next[row] == stops[at]) left[row] = 0;
    }
    if (left[row] == 0) return;
    tokens[row] = next[row];
    positions[row] += 1;
    atomicOr(&goes_on[0], 1);
}
