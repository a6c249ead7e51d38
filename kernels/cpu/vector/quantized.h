/* Quantized weights times float inputs. Each weight is widened, straight into a tile's sums or into
 * panels of floats, and is then multiplied as a plain one is. Each column names its block's
 * factors, so blocks may have any size, or be indexed. */
#pragma once

#include "cpu/vector/codes.h"
#include "cpu/vector/parts.h"

enum { MOST_WIDENING_ROWS = 4, MOST_BLOCKS = 256, ROUND_COLUMNS = 2 * STEP_COLUMNS };

typedef struct {
    block_factors factors[MOST_BLOCKS * MAX_PANELS];
    uint16_t blocks[MATMUL_COLUMNS]; /* for each column */
    float panels[MAX_PANELS][MATMUL_COLUMNS * PANEL_ROWS];
} widening_scratch;
_Static_assert(sizeof(widening_scratch) <= MATMUL_SCRATCH_FLOATS * sizeof(float), "it must fit");

/* How many columns the factors of MOST_BLOCKS are sure to serve. */
static int widening_columns(weight_format format) {
    bool many =
        format.indexed_blocks ? format.indexed_blocks > MOST_BLOCKS : format.block < ROUND_COLUMNS;
    return many ? MOST_BLOCKS : MATMUL_COLUMNS;
}

static void find_factors(widening_scratch *to, const matmul *work, const int *panels, int count) {
    const matrix *weight = &work->weight;
    int indexed = weight->format.indexed_blocks, size = weight->format.block;
    int columns = ROUND_UP(work->columns, ROUND_COLUMNS);
    if (!indexed) {
        infer_range blocks = blocks_of(work);
        widen_tile_factors(to->factors, weight, panels, count, blocks, true);
        for (int block = blocks.first, column = 0; block < blocks.end; block++) {
            int end = block + 1 < blocks.end ? (block + 1) * size - work->first_column : columns;
            for (; column < end; column++)
                to->blocks[column] = (uint16_t)(block - blocks.first);
        }
        return;
    }
    const uint16_t *index = matrix_at(weight, planes_of(weight).index);
    index += work->first_column;
    if (indexed <= MOST_BLOCKS) {
        widen_tile_factors(to->factors, weight, panels, count, (infer_range){0, indexed}, true);
        memcpy(to->blocks, index, (size_t)columns * sizeof *index);
        return;
    }
    for (int column = 0; column < columns; column++) {
        widen_tile_factors(to->factors + (size_t)column * (size_t)count, weight, panels, count,
                           (infer_range){index[column], index[column] + 1}, true);
        to->blocks[column] = (uint16_t)column;
    }
}

/* One byte of each lane. */
SPECIALIZED vector_bits byte_of(vector_bits bytes, int index) {
    const uint32_t others_cleared = 0x80808000;
    if (index == 0 || index == 3)
        return index == 0 ? bytes & 0xff : bytes >> 24;
    return look_up(bytes, (vector_bits)lane_numbers() % 4 * 4 + (others_cleared + (uint32_t)index));
}

/* One column of a panel. As F16, FP8 is 2^-8 times its value, subnormals included. */
SPECIALIZED void widen_fp8(vector numbers[PANEL_VECTORS], const char *codes, size_t column) {
    typedef uint16_t halves __attribute__((vector_size(PANEL_ROWS * sizeof(uint16_t))));
    typedef int16_t signed_halves __attribute__((vector_size(sizeof(halves))));
    halves pairs;
    memcpy(&pairs, codes + column / 2 * sizeof pairs, sizeof pairs);
    halves f16 = (halves)((signed_halves)(column % 2 ? pairs : pairs << 8) >> 1) & 0xbf80;
    UNROLLED
    for (size_t part = 0; part < PANEL_VECTORS; part++)
        numbers[part] = load_f16((const uint16_t *)&f16 + part * LANES);
}

/* One of the ROUND_COLUMNS columns of a panel that start at `codes`. FP4 is read as I4 is. */
SPECIALIZED void widen_column(dtype element, vector weights[PANEL_VECTORS], const char *codes,
                              int column, const block_factors *factors, vector_bits table) {
    if (element == DTYPE_E4M3)
        widen_fp8(weights, codes, (size_t)column);
    UNROLLED
    for (int part = 0; part < PANEL_VECTORS; part++) {
        vector scale = load(factors->scale + (size_t)part * LANES);
        if (element == DTYPE_E4M3) {
            weights[part] *= scale;
            continue;
        }
        vector_bits bytes =
            load_step(element == DTYPE_I4, codes, (size_t)column / STEP_COLUMNS, part, table);
        vector number =
            __builtin_convertvector((vector_ints)byte_of(bytes, column % STEP_COLUMNS), vector);
        weights[part] = multiply_add(number, scale, load(factors->shift + (size_t)part * LANES));
    }
}

SPECIALIZED void run_widening_tile_of(int rows, dtype element, const tile *work,
                                      const widening_scratch *from, vector_bits table) {
    const int panels = tile_panels(rows);
    const size_t round_bytes = code_bytes(element, ROUND_COLUMNS);
    vector sums[TILE_ROWS][MAX_VECTORS];
    start_sums(rows, panels, work, sums);
    for (size_t round = 0; round < (size_t)work->pairs * 2 / ROUND_COLUMNS; round++) {
        const float *input =
            work->input + round / 2 * work->chunk_stride + round % 2 * ROUND_COLUMNS;
        UNROLLED
        for (int i = 0; i < panels; i++)
            for (size_t line = 0; line < round_bytes; line += LINE_BYTES)
                prefetch_far(work->panels[i].ahead + round * round_bytes + line);
        UNROLLED
        for (int column = 0; column < ROUND_COLUMNS; column++) {
            size_t block = from->blocks[round * ROUND_COLUMNS + (size_t)column];
            vector weights[MAX_VECTORS];
            UNROLLED
            for (size_t i = 0; i < (size_t)panels; i++)
                widen_column(element, weights + i * PANEL_VECTORS,
                             work->panels[i].weights + round * round_bytes, column,
                             &from->factors[block * (size_t)panels + i], table);
            add_column(rows, input + column, weights, sums);
        }
    }
    store_sums(rows, panels, work, sums);
}

/* Points a tile at F32 copies of its panels. */
SPECIALIZED void widen_panels(dtype element, tile *job, int panels, widening_scratch *scratch,
                              vector_bits table) {
    for (size_t i = 0; i < (size_t)panels; i++) {
        const char *codes = job->panels[i].weights;
        for (size_t first = 0; first < (size_t)job->pairs * 2; first += ROUND_COLUMNS) {
            UNROLLED
            for (int next = 0; next < ROUND_COLUMNS; next++) {
                size_t column = first + (size_t)next;
                vector weights[PANEL_VECTORS];
                widen_column(element, weights, codes, next,
                             &scratch->factors[scratch->blocks[column] * (size_t)panels + i],
                             table);
                UNROLLED
                for (size_t part = 0; part < PANEL_VECTORS; part++)
                    store(scratch->panels[i] + column * PANEL_ROWS + part * LANES, weights[part]);
            }
            codes += code_bytes(element, ROUND_COLUMNS);
        }
        job->panels[i].weights = (const char *)scratch->panels[i];
    }
}

/* Does few rows whole. For many, it leaves the tile ready to run on F32 panels. */
SPECIALIZED void widen_part_of(dtype element, const matmul *work, tiling cut, tile *job,
                               widening_scratch *scratch) {
    vector_bits table = nibble_table(work->weight.format.element);
    if (cut.many) {
        widen_panels(element, job, cut.panels, scratch, table);
        return;
    }
    WITH_FOUR_ROWS(work->rows, run_widening_tile_of, element, job, scratch, table)
}

static void widen_part(const matmul *work, tiling cut, tile *job, const int *panels,
                       widening_scratch *scratch) {
    find_factors(scratch, work, panels, cut.panels);
    if (work->weight.format.element == DTYPE_E4M3)
        widen_part_of(DTYPE_E4M3, work, cut, job, scratch);
    else if (work->weight.format.element == DTYPE_I8)
        widen_part_of(DTYPE_I8, work, cut, job, scratch);
    else
        widen_part_of(DTYPE_I4, work, cut, job, scratch);
}
