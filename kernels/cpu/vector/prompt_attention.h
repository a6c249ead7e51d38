/* Attention for many queries, which is compute-bound. Keys, and then values, are widened a strip at
 * a time into the L1 cache, where all the queries use them. */
#pragma once

#include "cpu/vector/attention_block.h"

/* A strip is [up to KV_STRIP_DEPTH][its width] floats. A width is whole panels: one, or as many as
 * keep a tile's sums in three quarters of the registers. */
enum {
    KV_STRIP_QUERIES = 6,
    KV_STRIP_VECTORS = REGISTERS / 8,
    KV_STRIP_WIDTH = KV_STRIP_VECTORS * LANES,
};
_Static_assert(KV_STRIP_WIDTH % PANEL_ROWS == 0 && KV_STRIP_WIDTH <= (int)MOST_KV_STRIP_WIDTH,
               "it fits");

/* out[row] += the sum, over k below `depth`, of in[row][k] x strip[k]. */
typedef struct {
    const float *in, *strip;
    float *out;
    size_t in_stride, out_stride;
    int depth, width;
    bool resumes; /* or else `out` counts as 0 */
} strip_product;

SPECIALIZED void multiply_strip_of(int rows, int vectors, const strip_product *job) {
    const size_t in_stride = job->in_stride, out_stride = job->out_stride;
    float *out = job->out;
    vector sums[KV_STRIP_QUERIES][KV_STRIP_VECTORS];
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (size_t i = 0; i < (size_t)vectors; i++)
            sums[row][i] = job->resumes ? load(out + row * out_stride + i * LANES) : broadcast(0);
    }
    const float *strip = job->strip;
#pragma GCC unroll 1
    for (const float *in = job->in, *end = in + job->depth; in < end; in++) {
        vector line[KV_STRIP_VECTORS];
        UNROLLED
        for (int i = 0; i < vectors; i++, strip += LANES)
            line[i] = load(strip);
        UNROLLED
        for (int row = 0; row < rows; row++) {
            vector x = broadcast(in[row * in_stride]);
            UNROLLED
            for (int i = 0; i < vectors; i++)
                sums[row][i] = accumulate(sums[row][i], x, line[i]);
        }
    }
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (size_t i = 0; i < (size_t)vectors; i++)
            store(out + row * out_stride + i * LANES, sums[row][i]);
    }
}

SPECIALIZED void multiply_strip_rows(int rows, const strip_product *job) {
    if (job->width == KV_STRIP_WIDTH || KV_STRIP_WIDTH == (int)PANEL_ROWS)
        multiply_strip_of(rows, KV_STRIP_VECTORS, job);
    else
        multiply_strip_of(rows, PANEL_VECTORS, job);
}

static void multiply_strip(int rows, const strip_product *job) {
    switch (rows) {
        ROWS_CASE(1, multiply_strip_rows, job)
        ROWS_CASE(2, multiply_strip_rows, job)
        ROWS_CASE(3, multiply_strip_rows, job)
        ROWS_CASE(4, multiply_strip_rows, job)
        ROWS_CASE(5, multiply_strip_rows, job)
        ROWS_CASE(6, multiply_strip_rows, job)
    }
}

/* Of the next strip, where `left` keys or channels remain. */
static int strip_width(int left) {
    return left > KV_STRIP_WIDTH - PANEL_ROWS ? KV_STRIP_WIDTH : PANEL_ROWS;
}

static run tile_of_queries(const block_state *state, int first) {
    return (run){first, MIN(first + KV_STRIP_QUERIES, state->count)};
}

static size_t query_stride(const block_state *state) {
    return ROUND_UP((size_t)state->view->head_size, CHUNK_COLUMNS);
}

/* ---- Scores ---- */

/* To [channels][positions], which are whole pages. */
SPECIALIZED void widen_keys(dtype type, const kv_view *view, run positions, run channels,
                            float *strip) {
    const size_t width = (size_t)(positions.end - positions.first);
    for (int page = positions.first; page < positions.end; page += PAGE_TOKENS) {
        const char *pair = kv_key_panel(view, page) + panel_bytes(type, channels.first);
        float *to = strip + (page - positions.first);
        for (int channel = channels.first; channel < channels.end; channel += 2) {
            UNROLLED
            for (int part = 0; part < PANEL_VECTORS; part++) {
                vector first = load_weights(type, pair, 0, part);
                vector second = load_weights(type, pair, 1, part);
                store(to + (size_t)part * LANES, first);
                store(to + width + (size_t)part * LANES, second);
            }
            pair += pair_bytes(type);
            to += 2 * width;
        }
    }
}

/* Each tile of queries fetches its share of these positions' values, and of the keys after them. */
static void prefetch_share(const block_state *state, run positions, run queries) {
    const kv_view *view = state->view;
    unsigned lines = (unsigned)(panel_bytes(view->cache.type, view->head_size) / LINE_BYTES);
    size_t first = lines * (unsigned)queries.first / (unsigned)state->count;
    size_t end = lines * (unsigned)queries.end / (unsigned)state->count;
    int last = state->queries[state->count - 1].end - 1;
    for (int page = positions.first; page < positions.end; page += PAGE_TOKENS) {
        uintptr_t values = (uintptr_t)kv_value_row(view, page);
        uintptr_t keys = (uintptr_t)kv_key_panel(view, MIN(page + KV_STRIP_WIDTH, last));
        for (size_t line = first; line < end; line++) {
            prefetch_far(values + line * LINE_BYTES);
            prefetch_far(keys + line * LINE_BYTES);
        }
    }
}

static void score_strip(const block_state *state, run positions, run channels, float *strip) {
    if (state->view->cache.type == DTYPE_BF16)
        widen_keys(DTYPE_BF16, state->view, positions, channels, strip);
    else
        widen_keys(DTYPE_F32, state->view, positions, channels, strip);
    strip_product job = {.strip = strip,
                         .in_stride = query_stride(state),
                         .out_stride = KEY_BLOCK,
                         .depth = channels.end - channels.first,
                         .width = positions.end - positions.first,
                         .resumes = channels.first > 0};
    for (int query = 0; query < state->count; query += KV_STRIP_QUERIES) {
        run queries = tile_of_queries(state, query);
        if (channels.first == 0)
            prefetch_share(state, positions, queries);
        run seen = seen_by(state, queries);
        if (seen.end <= positions.first || seen.first >= positions.end)
            continue;
        job.in = state->scaled + (size_t)query * job.in_stride + channels.first;
        job.out = weights_of(state, query) + (positions.first - state->block);
        multiply_strip(queries.end - query, &job);
    }
}

/* ---- Sums of values ---- */

/* To [positions][vectors x LANES]. Only the first `lanes` of those exist. */
SPECIALIZED void widen_values_of(dtype type, int vectors, int lanes, const kv_view *view,
                                 run positions, int channel, float *strip) {
    const size_t size = dtype_size(type), row_bytes = (size_t)view->head_size * size;
    for (int position = positions.first; position < positions.end;) {
        int page_end = MIN(ROUND_UP(position + 1, PAGE_TOKENS), positions.end);
        const char *from = kv_value_row(view, position) + (size_t)channel * size;
        for (; position < page_end; position++, from += row_bytes) {
            UNROLLED
            for (int i = 0; i < vectors; i++, strip += LANES)
                store(strip, load_values(type, from + size * i * LANES, lanes - i * LANES));
        }
    }
}

SPECIALIZED void widen_values(dtype type, const kv_view *view, run positions, run channels,
                              float *strip) {
    int lanes = view->head_size - channels.first;
    if (lanes >= KV_STRIP_WIDTH)
        widen_values_of(type, KV_STRIP_VECTORS, KV_STRIP_WIDTH, view, positions, channels.first,
                        strip);
    else if (channels.end - channels.first == PANEL_ROWS)
        widen_values_of(type, PANEL_VECTORS, lanes, view, positions, channels.first, strip);
    else
        widen_values_of(type, KV_STRIP_VECTORS, lanes, view, positions, channels.first, strip);
}

/* A tile takes the positions that any of its queries sees, and so never a slot that is unwritten.
 * The others weigh them by 0, which leaves a sum as it is. */
static void sum_strip(const block_state *state, run positions, run channels, float *strip) {
    if (state->view->cache.type == DTYPE_BF16)
        widen_values(DTYPE_BF16, state->view, positions, channels, strip);
    else
        widen_values(DTYPE_F32, state->view, positions, channels, strip);
    strip_product job = {.in_stride = KEY_BLOCK,
                         .out_stride = partial_floats(state->view->head_size),
                         .width = channels.end - channels.first,
                         .resumes = true};
    for (int query = 0; query < state->count; query += KV_STRIP_QUERIES) {
        run queries = tile_of_queries(state, query);
        run seen = seen_by(state, queries);
        int first = MAX(seen.first, positions.first);
        job.depth = MIN(seen.end, positions.end) - first;
        if (job.depth <= 0)
            continue;
        job.in = weights_of(state, query) + (first - state->block);
        job.strip = strip + (size_t)(first - positions.first) * (size_t)job.width;
        job.out = sums_of(state, query) + channels.first;
        multiply_strip(queries.end - query, &job);
    }
}

static void attend_many(block_state *state, float *strip) {
    const int size = state->view->head_size;
    const run seen = seen_by(state, (run){0, state->count});
    for (int query = 0; query < state->count; query++)
        start_query(state, query, state->scaled + query * query_stride(state), CHUNK_COLUMNS);

    for (run keys = {.end = seen.first / PAGE_TOKENS * PAGE_TOKENS}; keys.end < seen.end;) {
        keys = (run){keys.end, keys.end + strip_width(seen.end - keys.end)};
        for (int channel = 0; channel < size; channel += KV_STRIP_DEPTH)
            score_strip(state, keys, (run){channel, MIN(channel + KV_STRIP_DEPTH, size)}, strip);
    }

    for (int query = 0; query < state->count; query++) {
        run queries = tile_of_queries(state, query - query % KV_STRIP_QUERIES);
        exponentiate(state, query, seen_by(state, queries));
    }

    for (int first = seen.first; first < seen.end; first += KV_STRIP_DEPTH) {
        for (run channels = {0}; channels.end < size;) {
            channels = (run){channels.end, channels.end + strip_width(size - channels.end)};
            sum_strip(state, (run){first, MIN(first + KV_STRIP_DEPTH, seen.end)}, channels, strip);
        }
    }
}
