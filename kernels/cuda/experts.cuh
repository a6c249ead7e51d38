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

__device__ __forceinline__ void store_inner(bf16 *inner, int width, int channel, float value) {
    if (channel < padded_columns(width))
        inner[channel] = __float2bfloat16(channel < width ? value : 0.0F);
}

/* Applies the activation to a pair's two results, and stores it in an assignment's inner values. */
__device__ __forceinline__ void activate(const experts_args &args, bf16 *inner, int pair,
                                         float first, float second) {
    int width = args.down.first.columns;
    store_inner(inner, width, pair, pointwise_value(args.fn, first, second));
    if (!pointwise_is_gated(args.fn))
        store_inner(inner, width, pair + row_pairs(args.up.first, false).apart,
                    pointwise_value(args.fn, second, second));
}

/* The block writes one row of `in` as a padded BF16 row. */
__device__ __forceinline__ void round_row(activation in, int row, bf16 *out) {
    const float *values = row_of(in, row);
    for_each_loaded(
        static_cast<int>(threadIdx.x), padded_columns(in.width), static_cast<int>(blockDim.x),
        [&](int i) { return i < in.width ? values[i] : 0.0F; },
        [&](int i, float value) { out[i] = __float2bfloat16(value); });
}
