/* The microkernel of matmuls and attention's scores: a few input rows times a few panels, with the
 * sums in registers. The fewer its rows, the more panels it reads at once. */
#pragma once

#include "cpu/layout.h"
#include "cpu/vector/vector.h"

enum {
    PANEL_VECTORS = PANEL_ROWS / LANES,
    MAX_PANELS = 4,
    MAX_VECTORS = MAX_PANELS * PANEL_VECTORS,
    CHUNK_PAIRS = CHUNK_COLUMNS / 2,
    LEAST_TALL_ROWS = 5,
};

typedef struct {
    const char *weights;
    uintptr_t ahead; /* what to bring to the L2 cache */
    float *out;
    const float *bias; /* or NULL */
    int width;         /* 0 for padding, whose sums are dropped */
} tile_panel;

typedef struct {
    const float *input; /* its first row, in chunks */
    size_t chunk_stride, out_stride;
    size_t ahead_step; /* bytes that `ahead` moves for each pair of columns */
    int pairs;
    bool resumes; /* from the sums in `out` */
    tile_panel panels[MAX_PANELS];
} tile;

/* A power of two, such that the sums, a row of weights, an input and a mask fit in registers. */
static inline int tile_panels(int rows) {
    int fitting = (REGISTERS - 2) / ((rows + 1) * PANEL_VECTORS);
    return fitting >= MAX_PANELS ? MAX_PANELS : MIN(fitting, 2);
}

/* Cuts `rows` into tiles of nearly equal height. */
static inline int tile_first_row(int rows, int tiles, int index) {
    return DIVIDE_UP(rows * index, tiles);
}

static inline size_t pair_bytes(dtype type) {
    return panel_bytes(type, 2);
}

/* One vector of one column, from a pair of a panel's columns. */
SPECIALIZED vector load_weights(dtype type, const char *pair, int column, int part) {
    if (type == DTYPE_BF16) {
        vector both = load((const float *)pair + (size_t)part * LANES);
        return column == 0 ? low_bf16(both) : high_bf16(both);
    }
    const char *first = pair + panel_index(type, part * LANES, column) * dtype_size(type);
    return type == DTYPE_F16 ? load_f16(first) : load((const float *)first);
}

SPECIALIZED void add_column(int rows, const float *input, const vector weights[MAX_VECTORS],
                            vector sums[TILE_ROWS][MAX_VECTORS]) {
    const int vectors = tile_panels(rows) * PANEL_VECTORS;
    UNROLLED
    for (int row = 0; row < rows; row++) {
        vector x = broadcast(input[(size_t)row * CHUNK_COLUMNS]);
        UNROLLED
        for (int i = 0; i < vectors; i++)
            sums[row][i] = accumulate(sums[row][i], x, weights[i]);
    }
}

SPECIALIZED void add_pair(int rows, dtype type, const tile *work, const float *input, size_t offset,
                          vector sums[TILE_ROWS][MAX_VECTORS]) {
    const int vectors = tile_panels(rows) * PANEL_VECTORS;
    UNROLLED
    for (int column = 0; column < 2; column++) {
        vector weights[MAX_VECTORS];
        UNROLLED
        for (int i = 0; i < vectors; i++)
            weights[i] = load_weights(type, work->panels[i / PANEL_VECTORS].weights + offset,
                                      column, i % PANEL_VECTORS);
        add_column(rows, input + column, weights, sums);
    }
}

SPECIALIZED void start_sums(int rows, int panels, const tile *work,
                            vector sums[TILE_ROWS][MAX_VECTORS]) {
    const int vectors = panels * PANEL_VECTORS;
    UNROLLED
    for (int i = 0; i < vectors; i++) {
        const tile_panel *panel = &work->panels[i / PANEL_VECTORS];
        int first = i % PANEL_VECTORS * LANES;
        int count = panel->width - first;
        UNROLLED
        for (int row = 0; row < rows; row++)
            sums[row][i] = work->resumes
                               ? load_some(panel->out + row * work->out_stride + first, count)
                               : broadcast(0);
    }
}

SPECIALIZED void store_sums(int rows, int panels, const tile *work,
                            vector sums[TILE_ROWS][MAX_VECTORS]) {
    const int vectors = panels * PANEL_VECTORS;
    const size_t stride = work->out_stride;
    UNROLLED
    for (int i = 0; i < vectors; i++) {
        tile_panel panel = work->panels[i / PANEL_VECTORS];
        int first = i % PANEL_VECTORS * LANES;
        int count = panel.width - first;
        /* Adding -0 changes no number. */
        vector bias = panel.bias ? load_some(panel.bias + first, count) : broadcast(-0.F);
        UNROLLED
        for (int row = 0; row < rows; row++)
            store_some(panel.out + row * stride + first, sums[row][i] + bias, count);
    }
}

/* A short tile prefetches a little at each pair of columns, because a burst stalls the core. A tall
 * one needs few cache lines for each chunk, so it prefetches them once, at the chunk's start. */
static inline bool is_tall(int rows) {
    return rows >= LEAST_TALL_ROWS;
}

SPECIALIZED void prefetch_for_pair(int rows, dtype type, const tile *work, uintptr_t next_input,
                                   size_t ahead) {
    const int panels = is_tall(rows) ? 0 : tile_panels(rows);
    UNROLLED
    for (int i = 0; i < panels; i++)
        for (size_t line = 0; line < pair_bytes(type); line += LINE_BYTES)
            prefetch_far(work->panels[i].ahead + ahead + line);
    for (int row = 0; row < rows && rows > 1; row += CHUNK_PAIRS)
        prefetch_near(next_input + (size_t)row * LINE_BYTES);
}

/* `left` counts the pairs from this chunk on. The last chunks fetch the lines of the sums. */
SPECIALIZED void prefetch_for_chunk(int rows, const tile *work, size_t ahead, int left) {
    const int panels = tile_panels(rows);
    size_t end = ahead + CHUNK_PAIRS * work->ahead_step;
    for (size_t line = ROUND_UP(ahead, LINE_BYTES); line < end; line += LINE_BYTES)
        for (int i = 0; i < panels; i++)
            prefetch_far(work->panels[i].ahead + line);
    int row = (left - 1) / CHUNK_PAIRS;
    for (int i = 0; i < panels && row < rows; i++)
        prefetch_far((uintptr_t)work->panels[i].out + row * work->out_stride * sizeof(float));
}

SPECIALIZED void run_tile_of(int rows, dtype type, const tile *work) {
    vector sums[TILE_ROWS][MAX_VECTORS];
    start_sums(rows, tile_panels(rows), work, sums);
    const float *input = work->input;
    uintptr_t next_input = 0;
    size_t ahead = 0;
    /* One loop, because GCC shuffles the sums' registers between nested ones. */
#pragma GCC unroll 1
    for (size_t pair = 0; pair < (size_t)work->pairs; pair++) {
        if (pair % CHUNK_PAIRS == 0) {
            input = work->input + pair / CHUNK_PAIRS * work->chunk_stride;
            next_input = (uintptr_t)input + 2 * work->chunk_stride * sizeof(float);
            if (is_tall(rows))
                prefetch_for_chunk(rows, work, ahead, work->pairs - (int)pair);
        }
        prefetch_for_pair(rows, type, work, next_input, ahead);
        add_pair(rows, type, work, input, pair * pair_bytes(type), sums);
        input += 2;
        next_input += LINE_BYTES;
        ahead += work->ahead_step;
    }
    store_sums(rows, tile_panels(rows), work, sums);
}

static inline void run_tile(int rows, dtype type, const tile *work) {
    if (type == DTYPE_BF16) {
        WITH_CONSTANT_ROWS(rows, run_tile_of, DTYPE_BF16, work)
    } else if (type == DTYPE_F16) {
        WITH_CONSTANT_ROWS(rows, run_tile_of, DTYPE_F16, work)
    } else {
        WITH_CONSTANT_ROWS(rows, run_tile_of, DTYPE_F32, work)
    }
}
