/* One warp's share of flash attention: 16 queries attend to the keys a tile at a time, on tensor
 * cores, with an online softmax. ptx.cuh has the layouts of the fragments. */
#pragma once

#include <float.h>

#include "common.cuh"

constexpr int WARP_QUERIES = 16;
constexpr int QUERY_LANES = 4; /* that share a query */
constexpr int MMA_DEPTH = 16;  /* of the sums in one MMA */

/* Keys and values in shared memory. The padding spreads ldmatrix's rows over all the banks. */
template <int HEAD, int KEYS> struct kv_tile {
    bf16 keys[KEYS][HEAD + LOAD_ELEMENTS];
    bf16 values[KEYS][HEAD + LOAD_ELEMENTS];
};

/* The positions from `first` to `last`, both included. */
struct span {
    int first, last;

    __device__ bool holds(int position) const {
        return position >= first && position <= last;
    }
};

/* A lane has two queries, its "sides", 8 apart. */
__device__ __forceinline__ int query_of_lane(int side) {
    return this_lane() / QUERY_LANES + side * (WARP_QUERIES / 2);
}

/* Of every MMA_COLUMNS keys or channels, a lane has this one and the next. */
__device__ __forceinline__ int column_of_lane() {
    return this_lane() % QUERY_LANES * 2;
}

__device__ __forceinline__ void store_pair(float *to, float first, float second) {
    to[0] = first;
    to[1] = second;
}

__device__ __forceinline__ void store_pair(bf16 *to, float first, float second) {
    *reinterpret_cast<uint32_t *>(to) = pack_bf16(first, second);
}

/* It all lives in registers, so every loop over an array is unrolled. */
template <int HEAD, int KEYS> struct flash_warp {
    using tile = kv_tile<HEAD, KEYS>;
    using tile_scores = float[KEYS / MMA_COLUMNS][4];

    uint32_t queries[HEAD / MMA_DEPTH][4];
    span visible[2];
    float sums[HEAD / MMA_COLUMNS][4] = {}; /* of weight * value */
    float totals[2] = {};                   /* of this lane's weights */
    /* The largest scores so far. Finite, so that a tile that hides all its keys gives no NaN. */
    float max_scores[2] = {-FLT_MAX, -FLT_MAX};

    __device__ __forceinline__ void set_query(int side, const float *q, span positions) {
        visible[side] = positions;
#pragma unroll
        for (size_t step = 0; step < HEAD / MMA_DEPTH; step++) {
            const float *pair = q + step * MMA_DEPTH + column_of_lane();
            queries[step][side] = pack_bf16(pair[0], pair[1]);
            queries[step][side + 2] = pack_bf16(pair[MMA_COLUMNS], pair[MMA_COLUMNS + 1]);
        }
    }

    /* Lane i names query i % WARP_QUERIES, in shared memory. They all see the same positions. */
    __device__ __forceinline__ void set_queries(const bf16 *q, span positions) {
        visible[0] = visible[1] = positions;
#pragma unroll
        for (int step = 0; step < HEAD / MMA_DEPTH; step++)
            ldmatrix_x4(queries[step],
                        &q[step * MMA_DEPTH + this_lane() / WARP_QUERIES * LOAD_ELEMENTS]);
    }

    /* Unless `masked`, each query sees all of the tile. `scale` turns a dot product into a score in
     * powers of two. */
    __device__ __forceinline__ void attend_to_tile(const tile &kv, int first_position, bool masked,
                                                   float scale) {
        tile_scores scores = {};
        multiply_keys(kv, scores);
        if (masked)
            mask(first_position, scores);
        online_softmax(0, scale, scores);
        online_softmax(1, scale, scores);
        multiply_values(kv, scores);
    }

    template <class Element>
    __device__ __forceinline__ void write_sums(int side, float factor, Element *out) const {
#pragma unroll
        for (size_t block = 0; block < HEAD / MMA_COLUMNS; block++)
            store_pair(out + block * MMA_COLUMNS + column_of_lane(), sums[block][2 * side] * factor,
                       sums[block][2 * side + 1] * factor);
    }

  private:
    __device__ __forceinline__ void multiply_keys(const tile &kv, tile_scores &scores) const {
        int key = this_lane() / 16 * 8 + this_lane() % 8;
        int channel = this_lane() / 8 % 2 * 8;
#pragma unroll
        for (int step = 0; step < HEAD / MMA_DEPTH; step++) {
#pragma unroll
            for (int block = 0; block < KEYS / MMA_COLUMNS; block += 2) {
                uint32_t b[4];
                ldmatrix_x4(b, &kv.keys[block * MMA_COLUMNS + key][step * MMA_DEPTH + channel]);
                mma_bf16(scores[block], queries[step], b[0], b[1]);
                mma_bf16(scores[block + 1], queries[step], b[2], b[3]);
            }
        }
    }

    __device__ __forceinline__ void mask(int first_position, tile_scores &scores) const {
#pragma unroll
        for (int i = 0; i < KEYS / MMA_COLUMNS * 4; i++) {
            int position = first_position + i / 4 * MMA_COLUMNS + column_of_lane() + i % 2;
            if (!visible[i % 4 / 2].holds(position))
                scores[i / 4][i % 4] = -INFINITY;
        }
    }

    /* Turns one side's scores into weights, and rescales its earlier sums to the new maximum. */
    __device__ __forceinline__ void online_softmax(int side, float scale, tile_scores &scores) {
        float max_score = max_scores[side];
#pragma unroll
        for (int i = 0; i < KEYS / MMA_COLUMNS * 2; i++) {
            float &score = scores[i / 2][2 * side + i % 2];
            score *= scale;
            max_score = fmaxf(max_score, score);
        }
        max_score = warp_max<QUERY_LANES>(max_score);
        float fade = fast_exp2(max_scores[side] - max_score);
        max_scores[side] = max_score;
        totals[side] *= fade;
#pragma unroll
        for (int i = 0; i < HEAD / MMA_COLUMNS * 2; i++)
            sums[i / 2][2 * side + i % 2] *= fade;
#pragma unroll
        for (int i = 0; i < KEYS / MMA_COLUMNS * 2; i++) {
            float &score = scores[i / 2][2 * side + i % 2];
            score = fast_exp2(score - max_score);
            totals[side] += score;
        }
    }

    __device__ __forceinline__ void multiply_values(const tile &kv, const tile_scores &weights) {
        int key = this_lane() % 16;
        int channel = this_lane() / 16 * 8;
#pragma unroll
        for (int step = 0; step < KEYS / MMA_DEPTH; step++) {
            /* Two results side by side have the layout of one left operand. */
            const float(&left)[4] = weights[2 * step];
            const float(&right)[4] = weights[2 * step + 1];
            uint32_t a[4] = {pack_bf16(left[0], left[1]), pack_bf16(left[2], left[3]),
                             pack_bf16(right[0], right[1]), pack_bf16(right[2], right[3])};
#pragma unroll
            for (int block = 0; block < HEAD / MMA_COLUMNS; block += 2) {
                uint32_t b[4];
                ldmatrix_x4_trans(
                    b, &kv.values[step * MMA_DEPTH + key][block * MMA_COLUMNS + channel]);
                mma_bf16(sums[block], a, b[0], b[1]);
                mma_bf16(sums[block + 1], a, b[2], b[3]);
            }
        }
    }
};
