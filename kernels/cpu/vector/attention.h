/* Attention over one block of KEY_BLOCK positions.
 *
 * Blocks and lanes are tied to absolute positions, and each query adds up just its own positions,
 * in order. So its result does not depend on the queries beside it, or on a masked cache slot.
 *
 * The pass over a block's keys prefetches its values, and the pass over those, the next keys. */
#pragma once

#include <math.h>

#include "cpu/kernel_set.h"
#include "cpu/vector/tile.h"

typedef struct {
    const kv_view *view;
    const attention_query *queries;
    int count;
    int block;      /* its first position */
    float *scaled;  /* the queries, in chunks */
    float *sums;    /* [count] partials */
    float *weights; /* [count][KEY_BLOCK]: scores, then their exponentials */
    float highest[MAX_QUERIES], total[MAX_QUERIES];
} block_state;

/* Queries, or positions: [first, end). */
typedef struct {
    int first, end;
} run;

static run within_block(const block_state *state, int first, int end) {
    return (run){MAX(first, state->block), MIN(end, state->block + KEY_BLOCK)};
}

static float *weights_of(const block_state *state, int query) {
    return state->weights + (size_t)query * KEY_BLOCK;
}

static float *sums_of(const block_state *state, int query) {
    return state->sums + (size_t)query * partial_floats(state->view->head_size);
}

static void score_keys(const block_state *state, run queries) {
    const kv_view *view = state->view;
    int rows = queries.end - queries.first;
    int panels = tile_panels(rows);
    run seen = within_block(state, state->queries[queries.first].first,
                            state->queries[queries.end - 1].end);
    tile job = {
        .input = state->scaled + chunked_index(state->count, queries.first, 0),
        .chunk_stride = (size_t)state->count * CHUNK_COLUMNS,
        .out_stride = KEY_BLOCK,
        .ahead_step = queries.first == 0 ? pair_bytes(view->cache.type) : 0,
        .pairs = view->head_size / 2,
    };
    int first_page = seen.first / PAGE_TOKENS * PAGE_TOKENS;
    for (int first = first_page; first < seen.end; first += panels * PAGE_TOKENS) {
        for (int i = 0; i < panels; i++) {
            bool padding = first + i * PAGE_TOKENS >= seen.end;
            int position = padding ? first : first + i * PAGE_TOKENS;
            job.panels[i] = (tile_panel){
                .weights = kv_key_panel(view, position),
                .ahead = (uintptr_t)kv_value_row(view, position),
                .out = weights_of(state, queries.first) + (position - state->block),
                .width = padding ? 0 : PAGE_TOKENS,
            };
        }
        run_tile(rows, view->cache.type, &job);
    }
}

/* Turns scores into softmax weights, which are not yet normalised. */
static void exponentiate(block_state *state, int query) {
    run seen = within_block(state, state->queries[query].first, state->queries[query].end);
    int first = seen.first - state->block;
    int end = seen.end - state->block;
    float *scores = weights_of(state, query);
    vector largest = broadcast(-INFINITY);
    for (int i = first / LANES * LANES; i < end; i += LANES)
        largest = larger(keep_lanes(load(scores + i), first - i, end - i, largest), largest);
    float highest = lane_largest(largest);

    vector total = broadcast(0);
    for (int i = first / LANES * LANES; i < end; i += LANES) {
        vector kept = keep_lanes(load(scores + i), first - i, end - i, broadcast(-INFINITY));
        vector weights = exponential(kept - highest);
        store(scores + i, weights);
        total += weights;
    }
    state->total[query] = lane_sum(total);
    state->highest[query] = highest;
}

/* The first `count` lanes. */
SPECIALIZED vector load_values(dtype type, const char *from, int count) {
    if (type == DTYPE_F32)
        return count >= LANES ? load((const float *)from) : load_some((const float *)from, count);
    if (count >= LANES)
        return load_bf16(from);
    vector pairs = load_some((const float *)from, count / 2);
    return load_bf16(&pairs);
}

typedef struct {
    int query; /* the first */
    run positions;
    int channel;
} value_job;

/* Where to prefetch the next block's keys from, once `done` bytes of this block's values are read.
 * Memory is fastest in several streams, so each of them takes its own page. */
static inline void find_next_keys(const block_state *state, size_t done, int streams,
                                  uintptr_t ahead[MAX_VECTORS]) {
    const kv_view *view = state->view;
    unsigned page_bytes = (unsigned)panel_bytes(view->cache.type, view->head_size);
    unsigned along = (unsigned)done / (unsigned)streams;
    int position = state->block + KEY_BLOCK + (int)(along / page_bytes) * streams * PAGE_TOKENS;
    int last = state->queries[state->count - 1].end - 1;
    for (int i = 0; i < streams; i++, position += PAGE_TOKENS)
        ahead[i] = (uintptr_t)kv_key_panel(view, MIN(position, last)) + along % page_bytes;
}

/* Adds weighted values to `vectors` vectors of each query's sums; `lanes` of each vector exist. */
SPECIALIZED void sum_channels(int rows, dtype type, int vectors, int lanes,
                              const block_state *state, value_job job) {
    const kv_view *view = state->view;
    const size_t vector_bytes = LANES * dtype_size(type);
    const size_t row_bytes = (size_t)view->head_size * dtype_size(type);
    const size_t skipped = (size_t)job.channel * dtype_size(type);
    const int streams = is_tall(rows) ? 0 : (int)(vectors * vector_bytes / LINE_BYTES);
    vector sums[TILE_ROWS][MAX_VECTORS];
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int i = 0; i < vectors; i++)
            sums[row][i] = load(sums_of(state, job.query + row) + job.channel + (size_t)i * LANES);
    }
    const float *weights = weights_of(state, job.query) + (job.positions.first - state->block);
    for (int position = job.positions.first; position < job.positions.end;) {
        int page_end = MIN(ROUND_UP(position + 1, PAGE_TOKENS), job.positions.end);
        const char *from = kv_value_row(view, position) + skipped;
        uintptr_t ahead[MAX_VECTORS];
        size_t done = skipped * KEY_BLOCK + vector_bytes * vectors * (position - state->block);
        if (streams > 0)
            find_next_keys(state, done, streams, ahead);
        for (size_t line = 0; position < page_end; position++, weights++, from += row_bytes) {
            UNROLLED
            for (int i = 0; i < streams; i++)
                prefetch_far(ahead[i] + line);
            line += LINE_BYTES;
            vector values[MAX_VECTORS];
            UNROLLED
            for (int i = 0; i < vectors; i++)
                values[i] = load_values(type, from + i * vector_bytes, lanes);
            UNROLLED
            for (int row = 0; row < rows; row++) {
                vector weight = broadcast(weights[(size_t)row * KEY_BLOCK]);
                UNROLLED
                for (int i = 0; i < vectors; i++)
                    sums[row][i] = accumulate(sums[row][i], weight, values[i]);
            }
        }
    }
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int i = 0; i < vectors; i++)
            store(sums_of(state, job.query + row) + job.channel + (size_t)i * LANES, sums[row][i]);
    }
}

SPECIALIZED void sum_values_of(int rows, dtype type, const block_state *state, value_job job) {
    const int vectors = tile_panels(rows) * PANEL_VECTORS;
    int size = state->view->head_size;
    for (; job.channel + vectors * LANES <= size; job.channel += vectors * LANES)
        sum_channels(rows, type, vectors, LANES, state, job);
    for (; job.channel < size; job.channel += LANES)
        sum_channels(rows, type, 1, size - job.channel, state, job);
}

static void sum_values(const block_state *state, run queries, run positions) {
    if (positions.first >= positions.end)
        return;
    value_job job = {.query = queries.first, .positions = positions};
    if (state->view->cache.type == DTYPE_BF16) {
        WITH_CONSTANT_ROWS(queries.end - queries.first, sum_values_of, DTYPE_BF16, state, job)
    } else {
        WITH_CONSTANT_ROWS(queries.end - queries.first, sum_values_of, DTYPE_F32, state, job)
    }
}

/* Positions that all these queries see are summed for all at once, and the rest query by query. */
static void sum_tile_values(const block_state *state, run queries) {
    const attention_query *all = state->queries;
    int split = all[queries.end - 1].first;
    run shared = {split, MAX(split, all[queries.first].end)};
    for (int i = queries.first; i < queries.end; i++)
        sum_values(state, (run){i, i + 1},
                   within_block(state, all[i].first, MIN(split, all[i].end)));
    sum_values(state, queries, within_block(state, shared.first, shared.end));
    for (int i = queries.first; i < queries.end; i++)
        sum_values(state, (run){i, i + 1}, within_block(state, shared.end, all[i].end));
}

static void start_query(const block_state *state, int query) {
    int size = state->view->head_size;
    float scale = 1 / sqrtf((float)size);
    for (int i = 0; i < size; i += LANES) {
        store(state->scaled + chunked_index(state->count, query, i),
              load_some(state->queries[query].query + i, size - i) * scale);
        store(sums_of(state, query) + i, broadcast(0));
    }
}

static void attend(const kv_view *view, const attention_query *queries, int count, int block,
                   float *partials, float *scratch) {
    block_state state = {.view = view, .queries = queries, .count = count, .block = block};
    state.sums = partials;
    state.weights = scratch;
    state.scaled = scratch + (size_t)count * KEY_BLOCK;
    for (int query = 0; query < count; query++)
        start_query(&state, query);
    int tiles = DIVIDE_UP(count, TILE_ROWS);
    for (int index = 0; index < tiles; index++) {
        run some = {tile_first_row(count, tiles, index), tile_first_row(count, tiles, index + 1)};
        score_keys(&state, some);
        for (int query = some.first; query < some.end; query++)
            exponentiate(&state, query);
        sum_tile_values(&state, some);
    }
    for (int query = 0; query < count; query++) {
        sums_of(&state, query)[view->head_size] = state.total[query];
        sums_of(&state, query)[view->head_size + 1] = state.highest[query];
    }
}
