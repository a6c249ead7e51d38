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

/* Whether tiles can widen for themselves. They keep FP8's scales in registers for a round. */
static bool tiles_can_widen(const matmul *work) {
    weight_format format = work->weight.format;
    return work->rows <= MOST_WIDENING_ROWS &&
           (format.element != DTYPE_E4M3 || format.block % ROUND_COLUMNS == 0);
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

/* ROUND_COLUMNS columns of a panel. I4 is read as FP4 is. */
typedef struct {
    const char *codes;
    uint16_t f16[2][ROUND_COLUMNS / 2][PANEL_ROWS]; /* FP8's even columns, and its odd ones */
} code_round;

/* As F16, FP8 is 2^-8 times its value, subnormals included. It converts fastest from memory. */
SPECIALIZED void start_round(dtype element, code_round *to, const char *codes) {
    typedef uint16_t shorts __attribute__((vector_size(sizeof(vector))));
    typedef int16_t signed_shorts __attribute__((vector_size(sizeof(vector))));
    to->codes = codes;
    if (element != DTYPE_E4M3)
        return;
    UNROLLED
    for (size_t at = 0; at < sizeof to->f16[0]; at += sizeof(vector)) {
        shorts pairs = (shorts)load((const float *)(codes + at));
        shorts even = (shorts)((signed_shorts)(pairs << 8) >> 1) & 0xbf80;
        shorts odd = (shorts)((signed_shorts)pairs >> 1) & 0xbf80;
        store((float *)((char *)to->f16[0] + at), (vector)even);
        store((float *)((char *)to->f16[1] + at), (vector)odd);
    }
    __asm__("" : "+m"(to->f16));
}

SPECIALIZED void widen_column(dtype element, vector weights[PANEL_VECTORS], const code_round *from,
                              int column, const block_factors *factors, vector_bits table) {
    UNROLLED
    for (int part = 0; part < PANEL_VECTORS; part++) {
        size_t first = (size_t)part * LANES;
        vector scale = load(factors->scale + first);
        if (element == DTYPE_E4M3) {
            weights[part] = load_f16(from->f16[column % 2][column / 2] + first) * scale;
            continue;
        }
        vector_bits bytes =
            load_step(element, from->codes, (size_t)column / STEP_COLUMNS, part, table);
        vector number =
            __builtin_convertvector((vector_ints)byte_of(bytes, column % STEP_COLUMNS), vector);
        weights[part] = multiply_add(number, scale, load(factors->shift + first));
    }
}

SPECIALIZED const block_factors *factors_of(const widening_scratch *from, size_t column,
                                            int panels) {
    const block_factors *factors = from->factors + from->blocks[column] * (size_t)panels;
    __asm__("" : "+r"(factors)); /* or GCC computes each vector's address anew */
    return factors;
}

SPECIALIZED void add_panel(int rows, const float *input, int panel,
                           const vector weights[PANEL_VECTORS],
                           vector sums[TILE_ROWS][MAX_VECTORS]) {
    UNROLLED
    for (int row = 0; row < rows; row++) {
        vector x = broadcast(input[(size_t)row * CHUNK_COLUMNS]);
        UNROLLED
        for (int part = 0; part < PANEL_VECTORS; part++) {
            int i = panel * PANEL_VECTORS + part;
            sums[row][i] = accumulate(sums[row][i], x, weights[part]);
        }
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
        code_round codes[MAX_PANELS];
        const block_factors *factors = NULL;
        UNROLLED
        for (int i = 0; i < panels; i++) {
            for (size_t line = 0; line < round_bytes; line += LINE_BYTES)
                prefetch_far(work->panels[i].ahead + round * round_bytes + line);
            start_round(element, &codes[i], work->panels[i].weights + round * round_bytes);
        }
        UNROLLED
        for (int column = 0; column < ROUND_COLUMNS; column++) {
            if (column == 0 || element != DTYPE_E4M3)
                factors = factors_of(from, round * ROUND_COLUMNS + (size_t)column, panels);
            UNROLLED
            for (int i = 0; i < panels; i++) {
                vector weights[PANEL_VECTORS];
                widen_column(element, weights, &codes[i], column, factors + i, table);
                add_panel(rows, input + column, i, weights, sums);
            }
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
            code_round round;
            start_round(element, &round, codes);
            UNROLLED
            for (int next = 0; next < ROUND_COLUMNS; next++) {
                size_t column = first + (size_t)next;
                vector weights[PANEL_VECTORS];
                widen_column(element, weights, &round, next,
                             factors_of(scratch, column, panels) + i, table);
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
        widen_part_of(DTYPE_E2M1, work, cut, job, scratch);
}
