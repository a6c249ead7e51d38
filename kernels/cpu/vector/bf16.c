/* Matmuls of compact BF16 weights with AVX-512's BF16 dot products, for which inputs are rounded to
 * BF16. One row takes them too, though it is no faster, so that its bits are those of a prompt. */
#include "cpu/vector/compact.h"
#include "cpu/vector/parts.h"

/* With MAX_PANELS, 24 sums: enough to hide the dot product's six cycles, at two a cycle. */
enum { BF16_ROWS = 6, MOST_DECODING_TILES = 2 };

/* The inputs of one row, for one group of the weights. */
typedef struct {
    uint32_t pairs[GROUP_PAIRS];
} input_group;

/* A group of each of a tile's panels. */
typedef vector decoded_groups[GROUP_PAIRS][MAX_PANELS];

static tiling tiling_of(const matmul *work) {
    int tiles = DIVIDE_UP(work->rows, BF16_ROWS);
    return (tiling){tiles, MAX_PANELS, tiles > MOST_DECODING_TILES};
}

static int matmul_parts(const matmul *work) {
    return part_count(work, tiling_of(work));
}

static void pack_input(const matmul *work, int row, const float *from) {
    enum { GROUPS = 2 * LANES / GROUP_COLUMNS };
    for (int done = 0; done < work->columns; done += MATMUL_COLUMNS) {
        matmul span = matmul_span(work, done, MATMUL_COLUMNS);
        row_pieces at = find_pieces(work->rows, tiling_of(work).tiles, row,
                                    DIVIDE_UP(span.columns, GROUP_COLUMNS));
        input_group *to = (input_group *)span.input + at.first;
        for (int column = 0; column < span.columns; column += 2 * LANES) {
            int left = span.columns - column;
            prefetch_input(from + done + column);
            __m512bh rounded =
                _mm512_cvtne2ps_pbh(load_some(from + done + column + LANES, left - LANES),
                                    load_some(from + done + column, left));
            input_group groups[GROUPS];
            memcpy(groups, &rounded, sizeof groups);
            for (int i = 0; i < GROUPS && i * GROUP_COLUMNS < left; i++, to += at.stride)
                *to = groups[i];
        }
    }
}

SPECIALIZED vector add_dot(vector sum, vector weights, vector inputs) {
    sum = _mm512_dpbf16_ps(sum, (__m512bh)weights, (__m512bh)inputs);
    PIN(sum);
    return sum;
}

SPECIALIZED void run_compact_dots_of(int rows, const tile *work, const compact_source *from) {
    const compact_groups groups = from->groups;
    vector sums[TILE_ROWS][MAX_VECTORS];
    start_sums(rows, MAX_PANELS, work, sums);
    const input_group *inputs = (const input_group *)work->input;
    for (size_t step = 0; step < (size_t)work->pairs / GROUP_PAIRS; step++, inputs += rows) {
        UNROLLED
        for (int i = 0; i < MAX_PANELS; i++) {
            vector pairs[GROUP_PAIRS];
            prefetch_group(groups, from->first[i] + step,
                           work->panels[i].ahead + step * GROUP_PAIRS * work->ahead_step);
            decode_group(pairs, groups, from->first[i] + step, 0);
            UNROLLED
            for (int pair = 0; pair < GROUP_PAIRS; pair++) {
                UNROLLED
                for (int row = 0; row < rows; row++)
                    sums[row][i] = add_dot(sums[row][i], pairs[pair],
                                           (vector)broadcast_word(&inputs[row].pairs[pair]));
            }
        }
    }
    store_sums(rows, MAX_PANELS, work, sums);
}

/* Three tiles or more share the next part's codes, so a line for each group is enough. */
SPECIALIZED void run_decoded_dots_of(int rows, const tile *work, decoded_groups *weights) {
    vector sums[TILE_ROWS][MAX_VECTORS];
    start_sums(rows, MAX_PANELS, work, sums);
    const input_group *inputs = (const input_group *)work->input;
    for (size_t step = 0; step < (size_t)work->pairs / GROUP_PAIRS; step++, inputs += rows) {
        UNROLLED
        for (int pair = 0; pair < GROUP_PAIRS; pair++) {
            prefetch_far(work->panels[pair].ahead + step * GROUP_PAIRS * work->ahead_step);
            UNROLLED
            for (int row = 0; row < rows; row++) {
                vector x = (vector)broadcast_word(&inputs[row].pairs[pair]);
                UNROLLED
                for (int i = 0; i < MAX_PANELS; i++)
                    sums[row][i] = add_dot(sums[row][i], weights[step][pair][i], x);
            }
        }
    }
    store_sums(rows, MAX_PANELS, work, sums);
}
_Static_assert((int)GROUP_PAIRS == (int)MAX_PANELS, "each pair prefetches for one panel");

static void decode_panels(decoded_groups *to, const compact_source *from, size_t count) {
    for (size_t step = 0; step < count; step++) {
        UNROLLED
        for (int i = 0; i < MAX_PANELS; i++) {
            vector pairs[GROUP_PAIRS];
            prefetch_overflow(from->groups, from->first[i] + step);
            decode_group(pairs, from->groups, from->first[i] + step, 0);
            UNROLLED
            for (int pair = 0; pair < GROUP_PAIRS; pair++)
                to[step][pair][i] = pairs[pair];
        }
    }
}

static void multiply_span(const matmul *work, tiling cut, int part, decoded_groups *scratch) {
    int panels[MAX_PANELS];
    tile job;
    set_first_tile(&job, work, cut, part, panels);
    compact_source source = compact_source_of(work, panels);
    if (cut.many)
        decode_panels(scratch, &source, (size_t)job.pairs / GROUP_PAIRS);
    for (int index = 0; index < cut.tiles; index++) {
        int height = tile_height(work->rows, cut.tiles, index);
        if (index + 1 < cut.tiles)
            prefetch_sums(&job, MAX_PANELS, height, height);
        if (cut.many) {
            WITH_SIX_ROWS(height, run_decoded_dots_of, &job, scratch)
        } else {
            WITH_SIX_ROWS(height, run_compact_dots_of, &job, &source)
        }
        next_tile(&job, height, (size_t)job.pairs);
    }
}

static void multiply(const matmul *work, int part, float *scratch) {
    for (int done = 0; done < work->columns; done += MATMUL_COLUMNS) {
        matmul span = matmul_span(work, done, MATMUL_COLUMNS);
        multiply_span(&span, tiling_of(work), part, (decoded_groups *)scratch);
    }
}

const matmul_kernels avx512_bf16_matmul = {pack_input, matmul_parts, multiply,
                                           .narrow_input = true};
