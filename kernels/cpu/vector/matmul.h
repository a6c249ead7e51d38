/* Matmuls of float inputs, with weights in any format. */
#pragma once

#include "cpu/packing.h"
#include "cpu/vector/compact.h"
#include "cpu/vector/quantized.h"

static tiling tiling_of(const matmul *work) {
    bool plain = format_is_plain(work->weight.format);
    bool many = plain ? work->rows > DECODING_ROWS : !tiles_can_widen(work);
    int tiles = DIVIDE_UP(work->rows, many ? MATMUL_ROW_UNIT : TILE_ROWS);
    return (tiling){tiles, tile_panels(tile_height(work->rows, tiles, 0)), many};
}

static int matmul_parts(const matmul *work) {
    return part_count(work, tiling_of(work));
}

/* Runs every tile, from the first. `source` is NULL if the weights are panels of `type`. */
static void run_tiles(int rows, int tiles, dtype type, tile *job, const compact_source *source) {
    for (int index = 0; index < tiles; index++) {
        int height = tile_height(rows, tiles, index);
        if (source)
            run_compact_tile(height, job, source);
        else
            run_tile(height, type, job);
        next_tile(job, height, CHUNK_COLUMNS);
    }
}

static void multiply_quantized(const matmul *work, tiling cut, int part, void *scratch) {
    int most = widening_columns(work->weight.format);
    for (int done = 0; done < work->columns; done += most) {
        matmul span = matmul_span(work, done, most);
        int panels[MAX_PANELS];
        tile job;
        set_first_tile(&job, &span, cut, part, panels);
        widen_part(&span, cut, &job, panels, scratch);
        if (cut.many)
            run_tiles(work->rows, cut.tiles, DTYPE_F32, &job, NULL);
    }
}

/* Widens a span of columns at a time, for all the tiles. */
static void multiply_widened(const matmul *work, tiling cut, int part, float *scratch) {
    _Static_assert(MAX_PANELS * PANEL_ROWS * MATMUL_COLUMNS <= MATMUL_SCRATCH_FLOATS, "they fit");
    for (int done = 0; done < work->columns; done += MATMUL_COLUMNS) {
        matmul span = matmul_span(work, done, MATMUL_COLUMNS);
        int panels[MAX_PANELS];
        tile job;
        set_first_tile(&job, &span, cut, part, panels);
        compact_source source = compact_source_of(&span, panels);
        for (int i = 0; i < cut.panels; i++) {
            float *widened = scratch + (size_t)i * (size_t)job.pairs * 2 * PANEL_ROWS;
            widen_groups(widened, source.groups, source.first[i], job.pairs / GROUP_PAIRS);
            job.panels[i].weights = (const char *)widened;
        }
        run_tiles(work->rows, cut.tiles, DTYPE_F32, &job, NULL);
    }
}

static void multiply(const matmul *work, int part, float *scratch) {
    tiling cut = tiling_of(work);
    bool compact = work->weight.layout == LAYOUT_COMPACT;
    if (!format_is_plain(work->weight.format)) {
        multiply_quantized(work, cut, part, scratch);
        return;
    }
    if (compact && cut.many) {
        multiply_widened(work, cut, part, scratch);
        return;
    }
    int panels[MAX_PANELS];
    tile job;
    set_first_tile(&job, work, cut, part, panels);
    if (!compact) {
        run_tiles(work->rows, cut.tiles, work->weight.format.element, &job, NULL);
        return;
    }
    compact_source source = compact_source_of(work, panels);
    run_tiles(work->rows, cut.tiles, DTYPE_BF16, &job, &source);
}

static const matmul_kernels FLOAT_MATMUL = {pack_float_input, matmul_parts, multiply,
                                            .narrow_input = false};

/* The other kinds of matmul cut one row's work in the same way. */
static bool prefetch_matrix(const void *context, int step, int thread, int threads) {
    enum { STEP_BYTES = 4 * LINE_BYTES, MOST_STEPS = 256 };
    const matrix *weight = context;
    matmul work = {.rows = 1, .weight = *weight};
    int parts = matmul_parts(&work);
    for (int i = 0; i < tile_panels(1); i++) {
        int panel = MIN(parts * thread / threads + i * parts, (weight->rows - 1) / PANEL_ROWS);
        uintptr_t first = (uintptr_t)stream_at(weight, panel, 0) + (size_t)step * STEP_BYTES;
        for (size_t line = 0; line < STEP_BYTES; line += LINE_BYTES)
            prefetch_far(first + line);
        if (!format_is_plain(weight->format)) {
            quantized_planes at = planes_of(weight);
            size_t scale = dtype_bytes(weight->format.scale, block_index(&at, panel, 0));
            prefetch_far((uintptr_t)weight->data + at.scales + scale + (size_t)step * LINE_BYTES);
        }
    }
    return step + 1 < MOST_STEPS;
}
