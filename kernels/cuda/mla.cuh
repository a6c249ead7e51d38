/* What MLA's kernels and its indexer's share. */
#pragma once

#include "rope.cuh"

constexpr int PREPARING_WARPS = 4;

/* For a kernel in which a warp takes one head of a row, and one more warp the row's key. */
inline dim3 preparing_grid(int rows, int heads) {
    return dim3(rows, DIVIDE_UP(heads + 1, PREPARING_WARPS));
}

__device__ __forceinline__ int head_of_warp() {
    return static_cast<int>(blockIdx.y) * PREPARING_WARPS + this_warp();
}

/* The warp sets out[first, end) to load(i), or to zeros from `width` on. */
template <class Load>
__device__ __forceinline__ void round_run(bf16 *out, int first, int width, int end, Load load) {
    for_each_loaded(
        first + this_lane(), end, WARP_SIZE, [&](int i) { return i < width ? load(i) : 0.0F; },
        [&](int i, float value) { out[i] = __float2bfloat16(value); });
}

/* The same, with RoPE on the first channels. */
template <class Load>
__device__ __forceinline__ void rotate_run(bf16 *out, const rope_args &rope, int position,
                                           int width, int end, Load load) {
    for (int pair = this_lane(); pair < rope.pairs; pair += WARP_SIZE) {
        int first = rope.interleaved ? 2 * pair : pair;
        int second = first + (rope.interleaved ? 1 : rope.pairs);
        float x = load(first), y = load(second), sine, cosine;
        sine_and_cosine(static_cast<float>(position) * rope.frequencies[pair], &sine, &cosine);
        out[first] = __float2bfloat16((x * cosine - y * sine) * rope.scale);
        out[second] = __float2bfloat16((y * cosine + x * sine) * rope.scale);
    }
    round_run(out, 2 * rope.pairs, width, end, load);
}

/* The mean, in every lane, of term(i) for each i below `count`. */
template <class Term> __device__ __forceinline__ float warp_mean(int count, Term term) {
    float sum = 0.0F;
    for_each_loaded(this_lane(), count, WARP_SIZE, term, [&](int, float value) { sum += value; });
    return warp_sum(sum) / static_cast<float>(count);
}

__device__ __forceinline__ bf16 *cached_key(const row_cache &cache, const int32_t *pages,
                                            int position) {
    return reinterpret_cast<bf16 *>(cache_row_at(&cache, pages[position / PAGE_TOKENS], position));
}

constexpr int ROW_LANES = 4; /* that read one row together */
constexpr int LANE_ROWS = 4; /* of the left operand, MMA_COLUMNS apart */
constexpr int WARP_ROWS = LANE_ROWS * MMA_COLUMNS;

/* Which of every MMA_COLUMNS rows of an operand a lane reads, and has the results of. */
__device__ __forceinline__ int row_of_lane() {
    return this_lane() / ROW_LANES;
}

/* The warp's dot products of WARP_ROWS rows with RIGHT x MMA_COLUMNS others, which go from global
 * memory straight into MMAs. A lane reads 16 bytes of each at a time: that permutes the channels of
 * both alike. A result's bits depend only on its two rows. */
template <int RIGHT> struct row_products {
    const bf16 *left[LANE_ROWS], *right[RIGHT];
    float sums[LANE_ROWS / 2][RIGHT][4];

    /* `channels` is a multiple of LOAD_ELEMENTS. */
    __device__ __forceinline__ void multiply(int channels) {
#pragma unroll
        for (int i = 0; i < LANE_ROWS * RIGHT * 2; i++)
            sums[i / 4 / RIGHT][i / 4 % RIGHT][i % 4] = 0.0F;
#pragma unroll 2
        for (int first = 0; first < channels; first += ROW_LANES * LOAD_ELEMENTS) {
            int channel = first + this_lane() % ROW_LANES * LOAD_ELEMENTS;
            uint4 a[LANE_ROWS] = {}, b[RIGHT] = {};
#pragma unroll
            for (int i = 0; i < LANE_ROWS; i++)
                if (channel < channels)
                    a[i] = *reinterpret_cast<const uint4 *>(left[i] + channel);
#pragma unroll
            for (int j = 0; j < RIGHT; j++)
                if (channel < channels)
                    b[j] = *reinterpret_cast<const uint4 *>(right[j] + channel);
#pragma unroll
            for (int i = 0; i < LANE_ROWS; i += 2) {
                const uint32_t low[] = {a[i].x, a[i + 1].x, a[i].y, a[i + 1].y};
                const uint32_t high[] = {a[i].z, a[i + 1].z, a[i].w, a[i + 1].w};
#pragma unroll
                for (int j = 0; j < RIGHT; j++) {
                    mma_bf16(sums[i / 2][j], low, b[j].x, b[j].y);
                    mma_bf16(sums[i / 2][j], high, b[j].z, b[j].w);
                }
            }
        }
    }

    /* A lane has 2 x RIGHT results for each of its left rows. They are for these right rows. */
    __device__ __forceinline__ static int right_row(int result) {
        return result / 2 * MMA_COLUMNS + this_lane() % ROW_LANES * 2 + result % 2;
    }

    __device__ __forceinline__ float product(int row, int result) const {
        return sums[row / 2][result / 2][row % 2 * 2 + result % 2];
    }
};
