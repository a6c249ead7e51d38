/* Attention over one block of positions. With few queries it is memory-bound, so tiles read the
 * cache as it is: the pass over a block's keys prefetches its values, and the pass over those, the
 * next keys. */
#pragma once

#include "cpu/vector/prompt_attention.h"

enum { MOST_FEW_QUERIES = 17 };

static void score_keys(const block_state *state, run queries) {
    const kv_view *view = state->view;
    int rows = queries.end - queries.first;
    int panels = tile_panels(rows);
    run seen = seen_by(state, queries);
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

static void attend_few(block_state *state) {
    int count = state->count;
    for (int query = 0; query < count; query++)
        start_query(state, query, state->scaled + chunked_index(count, query, 0),
                    (size_t)count * CHUNK_COLUMNS);
    int tiles = DIVIDE_UP(count, TILE_ROWS);
    for (int index = 0; index < tiles; index++) {
        run some = {tile_first_row(count, tiles, index), tile_first_row(count, tiles, index + 1)};
        score_keys(state, some);
        for (int query = some.first; query < some.end; query++)
            exponentiate(state, query, seen_by(state, (run){query, query + 1}));
        sum_tile_values(state, some);
    }
}

static void attend(const kv_view *view, const attention_query *queries, int count, int block,
                   float *partials, float *scratch) {
    block_state state = {.view = view, .queries = queries, .count = count, .block = block};
    state.sums = partials;
    state.weights = scratch;
    state.scaled = scratch + (size_t)count * KEY_BLOCK;
    if (count <= MOST_FEW_QUERIES)
        attend_few(&state);
    else
        attend_many(&state, state.scaled + (size_t)count * query_stride(&state));
    for (int query = 0; query < count; query++) {
        sums_of(&state, query)[view->head_size] = state.total[query];
        sums_of(&state, query)[view->head_size + 1] = state.highest[query];
    }
}
