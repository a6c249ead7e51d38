/* What the two ways of running experts share. An assignment is a row with one of its top-k experts,
 * numbered row * top_k + slot. Between the two matmuls, its inner values are a padded BF16 row. */
#pragma once

#include "common.cuh"

/* A chunk is 16 bytes of a BF16 row. */
ON_ANY_DEVICE inline int chunks_in(int columns) {
    return padded_columns(columns) / ROW_PADDING;
}

ON_ANY_DEVICE inline int top_k_of(activation routes) {
    return routes.width / 2;
}

/* One of a row's routes, counted from this rank's first expert, or -1 if the rank lacks it. */
__device__ __forceinline__ int held_expert(const experts_args &args, float chosen) {
    int expert = static_cast<int>(chosen) - args.first_expert;
    return expert >= 0 && expert < args.experts ? expert : -1;
}

__device__ __forceinline__ int held_expert(const experts_args &args, int row, int slot) {
    return held_expert(args, row_of(args.routes, row)[slot]);
}

/* A down projection may call this before its wait, as the routes are older than the up projection
 * that it follows. */
__device__ __forceinline__ float early_route(const experts_args &args, int row, int column) {
    return __ldcg(row_of(args.routes, row) + column);
}

__device__ __forceinline__ const uint4 *chunks_of(const matrix_stack &stack, int expert) {
    const char *first = static_cast<const char *>(stack.first.data);
    return reinterpret_cast<const uint4 *>(first + expert * stack.stride);
}

/* A matrix's rows are multiplied in pairs, i and i + `apart`, so that a gate's row and its up
 * projection's are in one thread. The `count` pairs cover the padding of the result too. */
struct row_pairs {
    int rows, apart, count;

    ON_ANY_DEVICE row_pairs(const matrix &weights, bool gated)
        : rows(weights.rows), apart(gated ? rows / 2 : padded_columns(DIVIDE_UP(rows, 2))),
          count(padded_columns(apart)) {}

    /* Past the matrix's end it repeats the last row, whose result goes unused. */
    __device__ int row(int pair, int side) const {
        return min(pair + side * apart, rows - 1);
    }
};

/* One of `biases`, which are [experts][width] or NULL. Past the width it is 0. */
__device__ __forceinline__ float expert_bias(const float *biases, int expert, int width,
                                             int channel) {
    return biases && channel < width ? biases[static_cast<size_t>(expert) * width + channel] : 0.0F;
}

/* Makes an assignment's inner values from the sums of its up projection. That is linear, so a
 * routing weight that belongs on the input scales the sums instead. */
struct activator {
    const experts_args &args;
    bf16 *inner;
    int expert;
    float scale = 1.0F;

    __device__ __forceinline__ activator(const experts_args &of, void *all_inner, int held,
                                         int assignment)
        : args(of), inner(static_cast<bf16 *>(all_inner) +
                          static_cast<size_t>(assignment) * padded_columns(of.down.first.columns)),
          expert(held) {
        int top_k = top_k_of(args.routes);
        if (args.weights_input)
            scale = row_of(args.routes, assignment / top_k)[top_k + assignment % top_k];
    }

    /* `gate` counts only if the function is gated. */
    __device__ __forceinline__ void store(int channel, float gate, float up) const {
        int width = args.down.first.columns;
        up = up * scale + expert_bias(args.up_bias, expert, width, channel);
        gate = gate * scale + expert_bias(args.gate_bias, expert, width, channel);
        float value = pointwise_value(args.fn, pointwise_is_gated(args.fn) ? gate : up, up);
        if (channel < padded_columns(width))
            inner[channel] = __float2bfloat16(channel < width ? value : 0.0F);
    }

    /* From the two results of one of row_pairs. */
    __device__ __forceinline__ void store_pair(int pair, float first, float second) const {
        bool gated = pointwise_is_gated(args.fn);
        store(pair, first, gated ? second : first);
        if (!gated)
            store(pair + row_pairs(args.up.first, false).apart, second, second);
    }
};

/* The block writes one row of `in` as a padded BF16 row. */
__device__ __forceinline__ void round_row(activation in, int row, bf16 *out) {
    const float *values = row_of(in, row);
    for_each_loaded(
        static_cast<int>(threadIdx.x), padded_columns(in.width), static_cast<int>(blockDim.x),
        [&](int i) { return i < in.width ? values[i] : 0.0F; },
        [&](int i, float value) { out[i] = __float2bfloat16(value); });
}
