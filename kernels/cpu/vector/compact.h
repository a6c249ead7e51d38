/* Reads compact BF16 weights: straight into a tile's sums, or into panels of floats. */
#pragma once

#include "cpu/compact.h"
#include "cpu/kernel_set.h"
#include "cpu/vector/tile.h"

enum { OVERFLOW_AHEAD = 8 };

/* One vector of each of a group's lines. */
SPECIALIZED void decode_group(vector pairs[GROUP_PAIRS], compact_groups from, size_t group,
                              int part) {
    size_t first = (size_t)part * LANES;
    vector_bits lines[GROUP_PAIRS];
    UNROLLED
    for (int i = 0; i < CODE_LINES; i++)
        lines[i] = (vector_bits)load((const float *)from.codes[group][i] + first);
    uint32_t base = from.bases[group];
    if (__builtin_expect(base == RAW_BASE, 0)) {
        lines[CODE_LINES] = (vector_bits)load((const float *)from.overflow[group] + first);
    } else {
        lines[CODE_LINES] = FOURTH_CODE(lines[0], lines[1], lines[2]);
        UNROLLED
        for (int i = 0; i < GROUP_PAIRS; i++)
            lines[i] = DECODED(lines[i], base);
    }
    UNROLLED
    for (int i = 0; i < GROUP_PAIRS; i++)
        pairs[i] = (vector)lines[i];
}

/* Past the last base this reads padding or codes, which at worst causes a needless prefetch. */
SPECIALIZED void prefetch_overflow(compact_groups from, size_t group) {
    uintptr_t overflow = (uintptr_t)from.overflow + (group + OVERFLOW_AHEAD) * LINE_BYTES;
    if (from.bases[group + OVERFLOW_AHEAD] == RAW_BASE)
        prefetch_far(overflow);
}

SPECIALIZED void prefetch_group(compact_groups from, size_t group, uintptr_t codes) {
    UNROLLED
    for (size_t line = 0; line < CODE_BYTES; line += LINE_BYTES)
        prefetch_far(codes + line);
    prefetch_overflow(from, group);
}

/* Where a tile reads compact weights, in place of its panels' `weights`. */
typedef struct {
    compact_groups groups;
    size_t first[MAX_PANELS];
} compact_source;

static inline compact_source compact_source_of(const matmul *work, const int panels[MAX_PANELS]) {
    compact_source source = {.groups = compact_groups_of(&work->weight)};
    for (int i = 0; i < MAX_PANELS; i++)
        source.first[i] = compact_index(&work->weight, panels[i], work->first_column);
    return source;
}

SPECIALIZED void run_compact_tile_of(int rows, const tile *work, const compact_source *from) {
    const int vectors = tile_panels(rows) * PANEL_VECTORS;
    const compact_groups groups = from->groups;
    vector sums[TILE_ROWS][MAX_VECTORS];
    start_sums(rows, tile_panels(rows), work, sums);
    for (size_t step = 0; step < (size_t)work->pairs / GROUP_PAIRS; step++) {
        const float *input = work->input + step / 2 * work->chunk_stride + step % 2 * GROUP_COLUMNS;
        size_t ahead = step * GROUP_PAIRS * work->ahead_step;
        vector pairs[MAX_VECTORS][GROUP_PAIRS];
        UNROLLED
        for (int i = 0; i < vectors; i++) {
            size_t group = from->first[i / PANEL_VECTORS] + step;
            if (i % PANEL_VECTORS == 0)
                prefetch_group(groups, group, work->panels[i / PANEL_VECTORS].ahead + ahead);
            decode_group(pairs[i], groups, group, i % PANEL_VECTORS);
        }
        UNROLLED
        for (int column = 0; column < GROUP_COLUMNS; column++) {
            vector weights[MAX_VECTORS];
            UNROLLED
            for (int i = 0; i < vectors; i++)
                weights[i] =
                    column % 2 ? high_bf16(pairs[i][column / 2]) : low_bf16(pairs[i][column / 2]);
            add_column(rows, input + column, weights, sums);
        }
    }
    store_sums(rows, tile_panels(rows), work, sums);
}

static inline void run_compact_tile(int rows, const tile *work, const compact_source *from) {
    WITH_CONSTANT_ROWS(rows, run_compact_tile_of, work, from)
}

/* Writes `count` groups as an F32 panel. */
static inline void widen_groups(float *panel, compact_groups from, size_t first, int count) {
    for (size_t group = first; group < first + (size_t)count; group++) {
        prefetch_overflow(from, group);
        UNROLLED
        for (int part = 0; part < PANEL_VECTORS; part++) {
            vector pairs[GROUP_PAIRS];
            decode_group(pairs, from, group, part);
            UNROLLED
            for (int i = 0; i < GROUP_PAIRS; i++) {
                store(panel + panel_index(DTYPE_F32, part * LANES, 2 * i), low_bf16(pairs[i]));
                store(panel + panel_index(DTYPE_F32, part * LANES, 2 * i + 1), high_bf16(pairs[i]));
            }
        }
        panel += (size_t)GROUP_COLUMNS * PANEL_ROWS;
    }
}
