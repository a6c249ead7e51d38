/* Matmuls of integer and FP4 weights, with inputs that are rounded to 8 bits. This file is compiled
 * once for each instruction set, with VNNI and without.
 *
 * A group of an input row's columns shares a scale, and lies within one block of the weights. Its
 * dot product is an exact integer, and an output adds those up in float32, in order. */
#include <math.h>

#include "cpu/vector/codes.h"
#include "cpu/vector/parts.h"

enum {
    HALF_STEPS = INTEGER_COLUMNS / STEP_COLUMNS, /* a group has one or two such halves */
    MOST_UNPACKING_TILES = 3,
};

typedef struct {
    int8_t codes[INPUT_COLUMNS];
    float scale;
    float sum;          /* of the rounded inputs, for the weights' zeros */
    int32_t correction; /* cancels the offset of the weights' bytes */
} input_group;
_Static_assert(sizeof(input_group) <= INTEGER_COLUMNS * sizeof(float), "it must fit the input");

typedef struct {
    block_factors factors[MATMUL_COLUMNS / INTEGER_COLUMNS * MAX_PANELS];
    char panels[MAX_PANELS][MATMUL_COLUMNS * PANEL_ROWS];
} integer_scratch;
_Static_assert(sizeof(integer_scratch) <= MATMUL_SCRATCH_FLOATS * sizeof(float), "it must fit");

/* Where sums of small bytes have 16 bits, they would overflow with 32 columns of FP4. */
static int group_columns(const matrix *weight) {
    int block = weight->format.block;
    bool halved = (block % INPUT_COLUMNS != 0 && block < weight->columns) ||
                  (SHORT_SUMS && weight->format.element == DTYPE_E2M1);
    return halved ? INTEGER_COLUMNS : INPUT_COLUMNS;
}

/* A tile holds each sum twice, as an integer and as a float. */
static inline int dot_panels(int rows) {
    return rows <= DOT_ROWS / 3 ? tile_panels(1) : tile_panels(1) / 2;
}

static tiling tiling_of(const matmul *work) {
    int tiles = DIVIDE_UP(work->rows, DOT_ROWS);
    return (tiling){tiles, dot_panels(tile_height(work->rows, tiles, 0)),
                    tiles > MOST_UNPACKING_TILES};
}

static int matmul_parts(const matmul *work) {
    return part_count(work, tiling_of(work));
}

/* ---- Inputs ---- */

/* An input that is not finite makes the sum NaN, and with it the scale. */
SPECIALIZED void round_group(input_group *to, const float *from, int count, int offset) {
    enum { VECTORS = INPUT_COLUMNS / LANES };
    /* Adding this rounds to an integer, and leaves it in the low bits. */
    const float rounder = 0x1.8p23F;
    /* Times a weight's scale, this is not yet subnormal, which would be slow. */
    const float least_range = 0x1p-80F;
    vector values[VECTORS], magnitudes = broadcast(least_range), sums = broadcast(0);
    UNROLLED
    for (int i = 0; i < VECTORS; i++) {
        values[i] = load_some(from + (size_t)i * LANES, count - i * LANES);
        magnitudes = larger((vector)((vector_bits)values[i] & INT32_MAX), magnitudes);
    }
    float range = lane_largest(magnitudes);
    UNROLLED
    for (int i = 0; i < VECTORS; i++) {
        vector rounded = multiply_add(values[i], broadcast(INT8_MAX / range), broadcast(rounder));
        store_bytes(to->codes + (size_t)i * LANES, (vector_bits)rounded);
        sums += rounded - rounder;
    }
    float sum = lane_sum(sums);
    to->scale = isnan(sum) ? NAN : range * (1.F / INT8_MAX);
    to->sum = sum * to->scale;
    to->correction = isnan(sum) ? 0 : -offset * (int32_t)sum;
}

static void pack_input(const matmul *work, int row, const float *from) {
    dtype element = work->weight.format.element;
    int offset = element == DTYPE_I8 && SIGNED_DOTS ? 0 : offset_of(element);
    int width = group_columns(&work->weight), tiles = tiling_of(work).tiles;
    for (int done = 0; done < work->columns; done += MATMUL_COLUMNS) {
        matmul span = matmul_span(work, done, MATMUL_COLUMNS);
        row_pieces at = find_pieces(work->rows, tiles, row, DIVIDE_UP(span.columns, width));
        input_group *to = (input_group *)span.input + at.first;
        for (int column = 0; column < span.columns; column += width, to += at.stride) {
            int count = MIN(width, span.columns - column);
            prefetch_input(from + done + column);
            if (count == INPUT_COLUMNS)
                round_group(to, from + done + column, INPUT_COLUMNS, offset);
            else
                round_group(to, from + done + column, count, offset);
        }
    }
}

/* ---- Tiles ---- */

typedef struct {
    bool small;  /* its bytes come from nibbles */
    bool packed; /* as the matrix holds them; otherwise, as the dot products take them */
    bool direct; /* its nibbles need no table */
} code_form;

typedef struct {
    vector_bits table;
    const block_factors *factors;
    int columns, group_columns;
    int block_columns, first_block_columns;
    bool zeros;
} dot_source;

SPECIALIZED vector_bits load_codes(code_form form, const char *codes, size_t step, int part,
                                   vector_bits table) {
    dtype nibbles = form.direct ? DTYPE_I4 : DTYPE_E2M1;
    vector_bits bytes =
        load_step(form.small && form.packed ? nibbles : DTYPE_I8, codes, step, part, table);
    return SIGNED_DOTS && !form.small && form.packed ? bytes ^ 0x01010101U * BYTE_OFFSET : bytes;
}

/* Adds half a group to the dot products. `half` counts those of the tile. */
SPECIALIZED void add_half(int rows, code_form form, const tile *work, const dot_source *from,
                          size_t half, const int8_t *inputs,
                          vector_bits dots[DOT_ROWS][MAX_VECTORS]) {
    const int panels = dot_panels(rows);
    const size_t lines = form.small && form.packed ? HALF_STEPS / 2 : HALF_STEPS;
    const size_t ahead_bytes = INTEGER_COLUMNS / 2 * work->ahead_step;
    UNROLLED
    for (size_t step = 0; step < HALF_STEPS; step++) {
        vector_bits codes[MAX_VECTORS];
        UNROLLED
        for (int i = 0; i < panels * PANEL_VECTORS; i++) {
            const tile_panel *panel = &work->panels[i / PANEL_VECTORS];
            if (i % PANEL_VECTORS == 0 && step < (form.packed ? lines : 1))
                prefetch_far(panel->ahead + half * ahead_bytes + step * LINE_BYTES);
            codes[i] = load_codes(form, panel->weights + half * lines * LINE_BYTES, step,
                                  i % PANEL_VECTORS, from->table);
        }
        UNROLLED
        for (int row = 0; row < rows; row++) {
            vector_bits x =
                broadcast_word(inputs + row * sizeof(input_group) + step * STEP_COLUMNS);
            UNROLLED
            for (int i = 0; i < panels * PANEL_VECTORS; i++)
                // NOLINTNEXTLINE(bugprone-branch-clone): some sets have one instruction for both
                dots[row][i] = form.small ? dot_small(dots[row][i], codes[i], x)
                                          : dot_bytes(dots[row][i], codes[i], x);
        }
    }
}

/* The correction is what the dot products start from, where that costs nothing. */
SPECIALIZED void add_group(int rows, code_form form, const tile *work, const dot_source *from,
                           size_t half, const input_group *inputs, const block_factors *factors,
                           vector sums[TILE_ROWS][MAX_VECTORS]) {
    const int vectors = dot_panels(rows) * PANEL_VECTORS;
    const bool short_sums = form.small && SHORT_SUMS;
    const bool corrected = form.small ? !SHORT_SUMS : !SIGNED_DOTS;
    vector_bits dots[DOT_ROWS][MAX_VECTORS];
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int i = 0; i < vectors; i++)
            dots[row][i] = corrected ? broadcast_word(&inputs[row].correction) : (vector_bits){0};
    }
    const int8_t *codes = (const int8_t *)inputs;
    add_half(rows, form, work, from, half, codes, dots);
    if (from->group_columns > INTEGER_COLUMNS)
        add_half(rows, form, work, from, half + 1, codes + INTEGER_COLUMNS, dots);
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int i = 0; i < vectors; i++) {
            vector_bits dot = dots[row][i];
            if (short_sums)
                dot = add_short_sums(dot) + broadcast_word(&inputs[row].correction);
            const float *scales = factors[i / PANEL_VECTORS].scale;
            vector scale = load(scales + (size_t)(i % PANEL_VECTORS) * LANES) * inputs[row].scale;
            sums[row][i] = multiply_add(__builtin_convertvector((vector_ints)dot, vector), scale,
                                        sums[row][i]);
        }
    }
}

SPECIALIZED void add_shifts(int rows, const input_group *inputs, const block_factors *factors,
                            vector sums[TILE_ROWS][MAX_VECTORS]) {
    const int vectors = dot_panels(rows) * PANEL_VECTORS;
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int i = 0; i < vectors; i++) {
            const float *shifts = factors[i / PANEL_VECTORS].shift;
            sums[row][i] =
                multiply_add(broadcast(inputs[row].sum),
                             load(shifts + (size_t)(i % PANEL_VECTORS) * LANES), sums[row][i]);
        }
    }
}

SPECIALIZED void run_dot_tile_of(int rows, code_form form, const tile *work,
                                 const dot_source *from) {
    const int panels = dot_panels(rows);
    vector sums[TILE_ROWS][MAX_VECTORS];
    start_sums(rows, panels, work, sums);
    const input_group *inputs = (const input_group *)work->input;
    const block_factors *factors = from->factors;
    int block_end = from->first_block_columns;
    for (int column = 0; column < from->columns; column += from->group_columns, inputs += rows) {
        if (column == block_end) {
            block_end += from->block_columns;
            factors += panels;
        }
        add_group(rows, form, work, from, (size_t)column / INTEGER_COLUMNS, inputs, factors, sums);
        if (from->zeros)
            add_shifts(rows, inputs, factors, sums);
    }
    store_sums(rows, panels, work, sums);
}

static void run_dot_tile(int rows, code_form form, const tile *work, const dot_source *from) {
    if (form.direct) {
        run_dot_tile_of(1, (code_form){true, true, true}, work, from);
    } else if (form.packed && form.small) {
        WITH_DOT_ROWS(rows, run_dot_tile_of, (code_form){true, true, false}, work, from)
    } else if (form.packed) {
        WITH_DOT_ROWS(rows, run_dot_tile_of, (code_form){false, true, false}, work, from)
    } else if (form.small && (SHORT_SUMS || SIGNED_DOTS)) {
        WITH_DOT_ROWS(rows, run_dot_tile_of, (code_form){true, false, false}, work, from)
    } else {
        WITH_DOT_ROWS(rows, run_dot_tile_of, (code_form){false, false, false}, work, from)
    }
}

SPECIALIZED void unpack_panel(bool small, char *to, const char *codes, const dot_source *from) {
    size_t steps = ROUND_UP((size_t)from->columns, INPUT_COLUMNS) / STEP_COLUMNS;
    for (size_t pair = 0; pair < steps / 2; pair++, codes += small ? LINE_BYTES : 2 * LINE_BYTES) {
        UNROLLED
        for (int i = 0; i < 2 * PANEL_VECTORS; i++, to += sizeof(vector))
            store((float *)to,
                  (vector)load_codes((code_form){small, true, false}, codes,
                                     (size_t)i / PANEL_VECTORS, i % PANEL_VECTORS, from->table));
    }
}

static void multiply_span(const matmul *work, tiling cut, int part, integer_scratch *scratch) {
    weight_format format = work->weight.format;
    code_form form = {.small = format.element != DTYPE_I8, .packed = !cut.many};
    form.direct = format.element == DTYPE_I4 && work->rows == 1; /* where it shows */
    int panels[MAX_PANELS];
    tile job;
    set_first_tile(&job, work, cut, part, panels);
    infer_range blocks = blocks_of(work);
    dot_source from = {
        .table = nibble_table(format.element),
        .factors = scratch->factors,
        .columns = work->columns,
        .group_columns = group_columns(&work->weight),
        .block_columns = format.block,
        .first_block_columns = (blocks.first + 1) * format.block - work->first_column,
        .zeros = format.zeros,
    };
    widen_tile_factors(scratch->factors, &work->weight, panels, cut.panels, blocks, false);
    for (int i = 0; cut.many && i < cut.panels; i++) {
        if (form.small)
            unpack_panel(true, scratch->panels[i], job.panels[i].weights, &from);
        else
            unpack_panel(false, scratch->panels[i], job.panels[i].weights, &from);
        job.panels[i].weights = scratch->panels[i];
    }
    size_t groups = (size_t)DIVIDE_UP(work->columns, from.group_columns);
    for (int index = 0; index < cut.tiles; index++) {
        int height = tile_height(work->rows, cut.tiles, index);
        if (index + 1 < cut.tiles)
            prefetch_sums(&job, cut.panels, height, height);
        run_dot_tile(height, form, &job, &from);
        next_tile(&job, height, groups * sizeof(input_group) / sizeof(float));
    }
}

static void multiply(const matmul *work, int part, float *scratch) {
    for (int done = 0; done < work->columns; done += MATMUL_COLUMNS) {
        matmul span = matmul_span(work, done, MATMUL_COLUMNS);
        multiply_span(&span, tiling_of(work), part, (integer_scratch *)scratch);
    }
}

const matmul_kernels INTEGER_TABLE = {pack_input, matmul_parts, multiply, .narrow_input = true};
