/* One warp's share of flash attention: its queries attend to the keys a tile at a time, on tensor
 * cores, with an online softmax. ptx.cuh has the layouts of the fragments.
 *
 * A query's bits depend only on where the tiles start, and not on the queries beside it. A tile
 * that hides all its keys changes nothing. */
#pragma once

#include <float.h>

#include "common.cuh"

constexpr int FRAGMENT_QUERIES = 16; /* in one MMA */
constexpr int QUERY_LANES = 4;       /* that share a query */
constexpr int MMA_DEPTH = 16;        /* of the sums in one MMA */

/* A query, key or value in shared memory. The padding spreads ldmatrix's rows over all the banks.
 */
template <int HEAD> using head_row = bf16[HEAD + LOAD_ELEMENTS];

/* A warp has registers for the sums of this many channels. A wider head is cut into slices, whose
 * warps each compute all the scores. */
constexpr int MOST_CHANNELS = 256;
template <int HEAD> constexpr int SLICE_CHANNELS = MIN(HEAD, MOST_CHANNELS);
template <int HEAD> constexpr int SLICES = HEAD / SLICE_CHANNELS<HEAD>;

/* The positions, or rows, from `first` to `last`, both included. */
struct span {
    int first, last;

    __device__ bool holds(int position) const {
        return position >= first && position <= last;
    }
};

/* A lane has two queries of each fragment. These are its "sides", 8 apart. */
__device__ __forceinline__ int query_of_lane(int side) {
    return this_lane() / QUERY_LANES + side * (FRAGMENT_QUERIES / 2);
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

/* Each load of keys or values serves all FRAGMENTS of queries. It all lives in registers, so every
 * loop over an array is unrolled. */
template <int HEAD, int KEYS, int FRAGMENTS = 1> struct flash_warp {
    static constexpr int SIDES = 2 * FRAGMENTS;
    static constexpr int CHANNELS = SLICE_CHANNELS<HEAD>;
    static constexpr bool HOLDS_QUERIES = FRAGMENTS == 1 && HEAD < MOST_CHANNELS;
    using tile_scores = float[FRAGMENTS][KEYS / MMA_COLUMNS][4];
    using tile_weights = uint32_t[FRAGMENTS][KEYS / MMA_DEPTH][4]; /* left operands of MMAs */

    int positions[SIDES];     /* of the queries; the caller sets them */
    float totals[SIDES] = {}; /* of this lane's weights */
    float max_scores[SIDES];  /* so far */

    /* Lane i names query i % FRAGMENT_QUERIES, in shared memory. Unless there are registers to
     * hold the queries, they must stay there, each fragment after the last. */
    __device__ __forceinline__ explicit flash_warp(const head_row<HEAD> &query)
        : query_row(&query[this_lane() / FRAGMENT_QUERIES * LOAD_ELEMENTS]) {
#pragma unroll
        for (float &max_score : max_scores)
            max_score = -FLT_MAX; /* finite, so that a tile that hides all its keys gives no NaN */
#pragma unroll
        for (size_t step = 0; HOLDS_QUERIES && step < HEAD / MMA_DEPTH; step++)
            ldmatrix_x4(held_queries[step], &query_row[step * MMA_DEPTH]);
    }

    /* Adds to `scores`, which start as zeros. */
    __device__ __forceinline__ void multiply_keys(const head_row<HEAD> *keys,
                                                  tile_scores &scores) const {
        int key = this_lane() / 16 * 8 + this_lane() % 8;
        int channel = this_lane() / 8 % 2 * 8;
#pragma unroll
        for (int step = 0; step < HEAD / MMA_DEPTH; step++) {
            uint32_t loaded[FRAGMENTS][4];
            const uint32_t(*a)[4] = HOLDS_QUERIES ? &held_queries[step] : &loaded[0];
#pragma unroll
            for (int i = 0; !HOLDS_QUERIES && i < FRAGMENTS; i++)
                ldmatrix_x4(loaded[i], &query_row[i * FRAGMENT_ELEMENTS + step * MMA_DEPTH]);
#pragma unroll
            for (int block = 0; block < KEYS / MMA_COLUMNS; block += 2) {
                uint32_t b[4];
                ldmatrix_x4(b, &keys[block * MMA_COLUMNS + key][step * MMA_DEPTH + channel]);
#pragma unroll
                for (int i = 0; i < FRAGMENTS; i++) {
                    mma_bf16(scores[i][block], a[i], b[0], b[1]);
                    mma_bf16(scores[i][block + 1], a[i], b[2], b[3]);
                }
            }
        }
    }

    /* Hides the keys that are later than a query, or outside its `window`, unless that is 0. */
    __device__ __forceinline__ void mask(int first_position, int window, tile_scores &scores,
                                         bool chunked = false) const {
#pragma unroll
        for (int side = 0; side < SIDES; side++) {
            unsigned reach = !window ? INT32_MAX : chunked ? positions[side] % window + 1 : window;
            int back = positions[side] - first_position - column_of_lane();
#pragma unroll
            for (int i = 0; i < KEYS / MMA_COLUMNS * 2; i++)
                if (static_cast<unsigned>(back - i / 2 * MMA_COLUMNS - i % 2) >= reach)
                    of_side(scores, side, i) = -INFINITY;
        }
    }

    /* Turns the scores into weights, and rescales the earlier sums to the new maximum. `scale`
     * turns a dot product into a score in powers of two. The fused multiply-adds are spelled out,
     * so that the compiler cannot choose others in another kernel. */
    __device__ __forceinline__ void online_softmax(float scale, const tile_scores &scores,
                                                   tile_weights &weights) {
#pragma unroll
        for (int side = 0; side < SIDES; side++) {
            float best = -INFINITY;
#pragma unroll
            for (int i = 0; i < KEYS / MMA_COLUMNS * 2; i++)
                best = fmaxf(best, of_side(scores, side, i));
            float max_score = fmaxf(max_scores[side], warp_max<QUERY_LANES>(best) * scale);
            float fade = fast_exp2(max_scores[side] - max_score);
            max_scores[side] = max_score;
#pragma unroll
            for (int i = 0; i < CHANNELS / MMA_COLUMNS * 2; i++)
                of_side(sums, side, i) *= fade;
            float total = 0.0F;
#pragma unroll
            for (int block = 0; block < KEYS / MMA_COLUMNS; block++) {
                float first = fast_exp2(fmaf(of_side(scores, side, 2 * block), scale, -max_score));
                float second =
                    fast_exp2(fmaf(of_side(scores, side, 2 * block + 1), scale, -max_score));
                total += first + second;
                /* Two results side by side have the layout of one left operand. */
                weights[side / 2][block / 2][block % 2 * 2 + side % 2] = pack_bf16(first, second);
            }
            totals[side] = fmaf(totals[side], fade, total);
        }
    }

    /* The warp's slice starts at `first_channel` of each row. */
    template <class Row>
    __device__ __forceinline__ void multiply_values(const Row *values, const tile_weights &weights,
                                                    int first_channel = 0) {
        int key = this_lane() % 16;
        int channel = first_channel + this_lane() / 16 * 8;
#pragma unroll
        for (int step = 0; step < KEYS / MMA_DEPTH; step++) {
#pragma unroll
            for (int block = 0; block < CHANNELS / MMA_COLUMNS; block += 2) {
                uint32_t b[4];
                ldmatrix_x4_trans(b,
                                  &values[step * MMA_DEPTH + key][block * MMA_COLUMNS + channel]);
#pragma unroll
                for (int i = 0; i < FRAGMENTS; i++) {
                    mma_bf16(sums[i][block], weights[i][step], b[0], b[1]);
                    mma_bf16(sums[i][block + 1], weights[i][step], b[2], b[3]);
                }
            }
        }
    }

    template <class Element>
    __device__ __forceinline__ void write_sums(int side, float factor, Element *out,
                                               int channels = CHANNELS) const {
#pragma unroll
        for (int i = 0; i < CHANNELS / MMA_COLUMNS * 2; i += 2)
            if (channels >= CHANNELS || i / 2 * MMA_COLUMNS + column_of_lane() < channels)
                store_pair(&out[i / 2 * MMA_COLUMNS + column_of_lane()],
                           of_side(sums, side, i) * factor, of_side(sums, side, i + 1) * factor);
    }

  private:
    static constexpr int FRAGMENT_ELEMENTS = FRAGMENT_QUERIES * (HEAD + LOAD_ELEMENTS);

    const bf16 *query_row;
    uint32_t held_queries[HEAD / MMA_DEPTH][4];
    float sums[FRAGMENTS][CHANNELS / MMA_COLUMNS][4] = {}; /* of weight * value */

    /* The i-th of the results of MMAs that this lane has for one side. */
    template <class Results>
    __device__ __forceinline__ static auto &of_side(Results &results, int side, int i) {
        return results[side / 2][i / 2][side % 2 * 2 + i % 2];
    }
};
