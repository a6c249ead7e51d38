/* How every vector matmul is cut up. Each part of it is the few panels that a tile takes at once,
 * times every input row.
 *
 * Few rows are memory-bound. Their tiles are as tall as can be, and each decodes the weights for
 * itself. Part i has panels i, i + parts, i + 2 x parts and so on. Each is followed in memory by a
 * panel of the next part, so the reads form long streams that are easy to prefetch.
 *
 * Many rows are compute-bound, so it pays to decode the weights once. Their tiles are low and wide,
 * since a tall one needs more loads than the core can issue. A part's panels are adjacent, so that
 * its outputs are too. */
#pragma once

#include "cpu/compact.h"
#include "cpu/kernel_set.h"
#include "cpu/quantized.h"
#include "cpu/vector/tile.h"

enum { STREAM_AHEAD_BYTES = 1024 };

typedef struct {
    int tiles;  /* of each part */
    int panels; /* of each tile */
    bool many;
} tiling;

static inline int tile_height(int rows, int tiles, int index) {
    return tile_first_row(rows, tiles, index + 1) - tile_first_row(rows, tiles, index);
}

static inline int part_count(const matmul *work, tiling cut) {
    return DIVIDE_UP(work->weight.rows, cut.panels * PANEL_ROWS);
}

/* The address of a column of a panel, in the stream that a matmul reads. */
static inline const char *stream_at(const matrix *weight, int panel, int column) {
    if (weight->layout == LAYOUT_COMPACT)
        return (char *)compact_groups_of(weight).codes[compact_index(weight, panel, column)];
    if (!format_is_plain(weight->format))
        return matrix_at(weight, code_offset(weight, panel, column));
    return panel_of(weight, panel) + panel_bytes(weight->format.element, column);
}

/* Gives the first tile of a part, and the number of each of its panels. It fills the tile in place,
 * since clearing and copying one shows in a 4-bit decode. */
static inline void set_first_tile(tile *job, const matmul *work, tiling cut, int part,
                                  int panels[MAX_PANELS]) {
    const matrix *weight = &work->weight;
    bool compact = weight->layout == LAYOUT_COMPACT;
    int part_step = cut.many ? cut.panels : 1;
    int panel_step = cut.many ? 1 : part_count(work, cut);
    /* A lone tile prefetches its own panels. Several share out the next part's. */
    size_t ahead = cut.tiles == 1 && !cut.many
                       ? STREAM_AHEAD_BYTES
                       : (size_t)(stream_at(weight, part_step, 0) - stream_at(weight, 0, 0));
    size_t stream_pair_bytes =
        compact ? CODE_BYTES / GROUP_PAIRS : code_bytes(weight->format.element, 2);
    bool paired = !compact && format_is_plain(weight->format);
    job->input = work->input;
    job->chunk_stride = (size_t)work->rows * CHUNK_COLUMNS;
    job->out_stride = (size_t)work->out.stride;
    job->ahead_step = DIVIDE_UP(stream_pair_bytes, (size_t)cut.tiles);
    job->pairs = (paired ? ROUND_UP(work->columns, 2) : ROUND_UP(work->columns, GROUP_COLUMNS)) / 2;
    job->resumes = work->first_column > 0;
    for (int i = 0; i < MAX_PANELS; i++) {
        int panel = part * part_step + i * panel_step;
        bool padding = i >= cut.panels || panel * PANEL_ROWS >= weight->rows;
        panels[i] = padding ? part * part_step : panel;
        int first = panels[i] * PANEL_ROWS;
        const char *stream = stream_at(weight, panels[i], work->first_column);
        job->panels[i] = (tile_panel){
            .weights = stream,
            .ahead = (uintptr_t)stream + ahead,
            .out = work->out.data + first,
            .bias = work->bias ? work->bias + first : NULL,
            .width = padding ? 0 : MIN(PANEL_ROWS, weight->rows - first),
        };
    }
}

/* Moves on from a tile of `height` rows, in whose input a row is `row_floats` after the last. */
static inline void next_tile(tile *job, int height, size_t row_floats) {
    job->input += (size_t)height * row_floats;
    for (int i = 0; i < MAX_PANELS; i++) {
        job->panels[i].out += (size_t)height * job->out_stride;
        job->panels[i].ahead += (size_t)job->pairs * job->ahead_step;
    }
}

/* Inputs that are narrower than floats are [tiles][pieces of a row][the tile's rows], which a tile
 * reads as one stream. This finds a row's pieces there. */
typedef struct {
    size_t first, stride;
} row_pieces;

static inline row_pieces find_pieces(int rows, int tiles, int row, int pieces) {
    int index = row * tiles / rows;
    int first_row = tile_first_row(rows, tiles, index);
    return (row_pieces){(size_t)first_row * (size_t)pieces + (size_t)(row - first_row),
                        (size_t)tile_height(rows, tiles, index)};
}

/* A prompt's rows are too short for the hardware prefetcher. This fetches INPUT_COLUMNS floats. */
static inline void prefetch_input(const float *read) {
    prefetch_near((uintptr_t)read + STREAM_AHEAD_BYTES);
    prefetch_near((uintptr_t)read + STREAM_AHEAD_BYTES + LINE_BYTES);
}

/* Their tiles are over too soon to wait for the lines of their sums. */
static inline void prefetch_sums(const tile *job, int panels, int first_row, int rows) {
    for (size_t row = (size_t)first_row; row < (size_t)first_row + (size_t)rows; row++)
        for (int i = 0; i < panels; i++)
            prefetch_far((uintptr_t)job->panels[i].out + row * job->out_stride * sizeof(float));
}
