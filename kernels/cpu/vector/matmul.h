/* Matmul. Each part of it is the few panels that a tile takes at once, times every input row.
 *
 * Few rows are memory-bound. Their tiles are as tall as can be, and each decodes BF16 weights for
 * itself. Part i has panels i, i + parts, i + 2 x parts and so on. Each is followed in memory by a
 * panel of the next part, so the reads form long streams that are easy to prefetch.
 *
 * Many rows are compute-bound, so it pays to widen the weights once. Their tiles are low and wide,
 * since a tall one needs more loads than the core can issue. A part's panels are adjacent, so that
 * its outputs are too. */
#pragma once

#include "cpu/kernel_set.h"
#include "cpu/vector/compact.h"

enum { STREAM_AHEAD_BYTES = 1024, MOST_DECODING_TILES = 2 };

static bool are_many(int rows) {
    return rows > MOST_DECODING_TILES * TILE_ROWS;
}

static int tile_count(int rows) {
    return DIVIDE_UP(rows, are_many(rows) ? MATMUL_ROW_UNIT : TILE_ROWS);
}

static int matmul_panels(const matmul *work) {
    return tile_panels(tile_first_row(work->rows, tile_count(work->rows), 1));
}

static int matmul_parts(const matmul *work) {
    return DIVIDE_UP(work->weight.rows, matmul_panels(work) * PANEL_ROWS);
}

/* The address of a column of a panel, in the stream that a matmul reads. */
static const char *stream_at(const matrix *weight, int panel, int column) {
    if (weight->layout == LAYOUT_COMPACT)
        return (char *)compact_groups_of(weight).codes[compact_index(weight, panel, column)];
    return panel_of(weight, panel) + panel_bytes(weight->format.element, column);
}

/* Gives the first tile of a part, and the number of each of its panels. */
static tile first_tile(const matmul *work, int part, int panels[MAX_PANELS]) {
    const matrix *weight = &work->weight;
    bool compact = weight->layout == LAYOUT_COMPACT;
    int part_step = are_many(work->rows) ? matmul_panels(work) : 1;
    int panel_step = are_many(work->rows) ? 1 : matmul_parts(work);
    size_t part_bytes = (size_t)(stream_at(weight, part_step, 0) - stream_at(weight, 0, 0));
    size_t tiles = (size_t)tile_count(work->rows);
    size_t stream_pair_bytes =
        compact ? CODE_BYTES / GROUP_PAIRS : pair_bytes(weight->format.element);
    tile job = {
        .input = work->input,
        .chunk_stride = (size_t)work->rows * CHUNK_COLUMNS,
        .out_stride = (size_t)work->out.stride,
        .ahead_step = DIVIDE_UP(stream_pair_bytes, tiles),
        .pairs = ROUND_UP(work->columns, compact ? GROUP_COLUMNS : 2) / 2,
        .resumes = work->first_column > 0,
    };
    for (int i = 0; i < MAX_PANELS; i++) {
        int panel = part * part_step + i * panel_step;
        bool padding = panel * PANEL_ROWS >= weight->rows;
        panels[i] = padding ? part * part_step : panel;
        int first = panels[i] * PANEL_ROWS;
        const char *stream = stream_at(weight, panels[i], work->first_column);
        job.panels[i] = (tile_panel){
            .weights = stream,
            /* A lone tile prefetches its own panels. Several share out the next part's. */
            .ahead = (uintptr_t)stream + (tiles == 1 ? STREAM_AHEAD_BYTES : part_bytes),
            .out = work->out.data + first,
            .bias = work->bias ? work->bias + first : NULL,
            .width = padding ? 0 : MIN(PANEL_ROWS, weight->rows - first),
        };
    }
    return job;
}

/* Runs every tile, from the first. `source` is NULL if the weights are panels of `type`. */
static void run_tiles(int rows, dtype type, tile *job, const compact_source *source) {
    int tiles = tile_count(rows);
    for (int index = 0, row = 0; index < tiles; index++) {
        int height = tile_first_row(rows, tiles, index + 1) - row;
        if (source)
            run_compact_tile(height, job, source);
        else
            run_tile(height, type, job);
        row += height;
        job->input += (size_t)height * CHUNK_COLUMNS;
        for (int i = 0; i < MAX_PANELS; i++) {
            job->panels[i].out += (size_t)height * job->out_stride;
            job->panels[i].ahead += (size_t)job->pairs * job->ahead_step;
        }
    }
}

static void multiply(const matmul *work, int part, float *scratch) {
    int panels[MAX_PANELS];
    tile job = first_tile(work, part, panels);
    if (work->weight.layout != LAYOUT_COMPACT) {
        run_tiles(work->rows, work->weight.format.element, &job, NULL);
        return;
    }
    compact_source source = {.groups = compact_groups_of(&work->weight)};
    for (int i = 0; i < MAX_PANELS; i++)
        source.first[i] = compact_index(&work->weight, panels[i], work->first_column);
    size_t panel_floats = (size_t)job.pairs * 2 * PANEL_ROWS;
    if (!are_many(work->rows) || matmul_panels(work) * panel_floats > MATMUL_SCRATCH_FLOATS) {
        run_tiles(work->rows, DTYPE_BF16, &job, &source);
        return;
    }
    for (int i = 0; i < matmul_panels(work); i++, scratch += panel_floats) {
        widen_groups(scratch, source.groups, source.first[i], job.pairs / GROUP_PAIRS);
        job.panels[i].weights = (const char *)scratch;
    }
    run_tiles(work->rows, DTYPE_F32, &job, NULL);
}

static bool prefetch_matrix(const void *weight, int step, int thread, int threads) {
    enum { STEP_BYTES = 4 * LINE_BYTES, MOST_STEPS = 256 };
    matmul work = {.rows = 1, .weight = *(const matrix *)weight};
    int parts = matmul_parts(&work);
    for (int i = 0; i < matmul_panels(&work); i++) {
        int panel = MIN(parts * thread / threads + i * parts, (work.weight.rows - 1) / PANEL_ROWS);
        uintptr_t first = (uintptr_t)stream_at(&work.weight, panel, 0) + (size_t)step * STEP_BYTES;
        for (size_t line = 0; line < STEP_BYTES; line += LINE_BYTES)
            prefetch_far(first + line);
    }
    return step + 1 < MOST_STEPS;
}
