/* What attention's kernels share: one block of KEY_BLOCK positions, and its softmax.
 *
 * Blocks and lanes are tied to absolute positions. A score is one chain of FMAs along the channels,
 * and a sum of values one along the positions. So a query's bits depend neither on the kernel nor
 * on the queries beside it. */
#pragma once

#include <math.h>

#include "cpu/kernel_set.h"
#include "cpu/vector/tile.h"

typedef struct {
    const kv_view *view;
    const attention_query *queries;
    int count;
    int block;      /* its first position */
    float *scaled;  /* the queries */
    float *sums;    /* [count] partials */
    float *weights; /* [count][KEY_BLOCK]: scores, then their exponentials */
    float highest[MAX_QUERIES], total[MAX_QUERIES];
} block_state;

/* Queries, channels or positions: [first, end). */
typedef struct {
    int first, end;
} run;

static run within_block(const block_state *state, int first, int end) {
    return (run){MAX(first, state->block), MIN(end, state->block + KEY_BLOCK)};
}

/* The positions that any of these queries sees. */
static run seen_by(const block_state *state, run queries) {
    return within_block(state, state->queries[queries.first].first,
                        state->queries[queries.end - 1].end);
}

static float *weights_of(const block_state *state, int query) {
    return state->weights + (size_t)query * KEY_BLOCK;
}

static float *sums_of(const block_state *state, int query) {
    return state->sums + (size_t)query * partial_floats(state->view->head_size);
}

/* Scales a query into chunks of CHUNK_COLUMNS, which lie `chunk_stride` apart. Clears its sums. */
static void start_query(const block_state *state, int query, float *scaled, size_t chunk_stride) {
    int size = state->view->head_size;
    float scale = 1 / sqrtf((float)size);
    const float *given = state->queries[query].query;
    float *sums = sums_of(state, query);
    for (int i = 0; i < size; i += CHUNK_COLUMNS, scaled += chunk_stride) {
        UNROLLED
        for (int lane = 0; lane < CHUNK_COLUMNS; lane += LANES) {
            store(scaled + lane, load_some(given + i + lane, size - i - lane) * scale);
            store(sums + i + lane, broadcast(0));
        }
    }
}

enum { SOFTMAX_STEP = MOST_EXPONENTIALS * LANES };

static void mask_scores(float *scores, run all, run kept) {
    const vector masked = broadcast(-INFINITY);
    for (int i = all.first; i < kept.first; i += LANES)
        store(scores + i, keep_lanes(load(scores + i), kept.first - i, LANES, masked));
    for (int i = kept.end / LANES * LANES; i < all.end; i += LANES)
        store(scores + i, keep_lanes(load(scores + i), 0, kept.end - i, masked));
}

static float highest_score(const float *scores, run all) {
    vector largest = broadcast(-INFINITY);
    for (int i = all.first; i < all.end; i += 2 * LANES)
        largest = larger(larger(load(scores + i), load(scores + i + LANES)), largest);
    return lane_largest(largest);
}

/* Turns scores into softmax weights, which are not yet normalised. Those of the other `positions`,
 * which the query does not see, become 0. */
static void exponentiate(block_state *state, int query, run positions) {
    run seen = seen_by(state, (run){query, query + 1});
    run all = {(positions.first - state->block) / SOFTMAX_STEP * SOFTMAX_STEP,
               ROUND_UP(positions.end - state->block, SOFTMAX_STEP)};
    float *scores = weights_of(state, query);
    mask_scores(scores, all, (run){seen.first - state->block, seen.end - state->block});
    float highest = highest_score(scores, all);

    vector total = broadcast(0);
    for (float *at = scores + all.first; at < scores + all.end; at += SOFTMAX_STEP) {
        vector weights[MOST_EXPONENTIALS];
        UNROLLED
        for (size_t i = 0; i < MOST_EXPONENTIALS; i++)
            weights[i] = load(at + i * LANES) - highest;
        exponentials(MOST_EXPONENTIALS, weights);
        UNROLLED
        for (size_t i = 0; i < MOST_EXPONENTIALS; i++) {
            store(at + i * LANES, weights[i]);
            total += weights[i];
        }
    }
    state->total[query] = lane_sum(total);
    state->highest[query] = highest;
}

/* The first `count` lanes, from a row of values. */
SPECIALIZED vector load_values(dtype type, const char *from, int count) {
    if (type == DTYPE_F32)
        return count >= LANES ? load((const float *)from) : load_some((const float *)from, count);
    if (count >= LANES)
        return load_bf16(from);
    vector pairs = load_some((const float *)from, count / 2);
    return load_bf16(&pairs);
}
