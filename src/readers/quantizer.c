/* The loops are written for the compiler to vectorise: no sum or maximum of floats crosses lanes.
 */
#include "readers/quantizer.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"

#define INLINED static inline __attribute__((always_inline))

/* A block whose weights are all below this becomes zeros, as its scale has no inverse. */
#define LEAST_PEAK 0x1p-100F

enum { INFINITY_BITS = 0x7f800000 };

typedef struct {
    weight_view from;
    int rows, columns;
    const reader_output *to;
} quantize_job;

/* For numbers below 2^22. Ties go to even. */
INLINED float nearest(float x) {
    const float rounder = 0x1.8p23F;
    return x + rounder - rounder;
}

INLINED void widen_as(dtype type, float *restrict to, const char *restrict from, int count) {
    for (size_t i = 0; i < (size_t)count; i++)
        to[i] = dtype_load(type, from, i);
}

/* F16's own conversion has a branch. Here infinities and NaNs only need to stay such. */
INLINED void widen_f16(float *restrict to, const char *restrict from, int count) {
    for (size_t i = 0; i < (size_t)count; i++) {
        uint32_t half = load_unaligned16(from, i);
        uint32_t size = float_to_bits(float_from_bits((half & 0x7fff) << 13) * 0x1p112F);
        uint32_t special = (half & 0x7c00) == 0x7c00 ? INFINITY_BITS : 0;
        to[i] = float_from_bits((half & 0x8000) << 16 | size | special);
    }
}

INLINED void widen(dtype type, float *to, const char *from, int count) {
    if (type == DTYPE_BF16)
        widen_as(DTYPE_BF16, to, from, count);
    else if (type == DTYPE_F16)
        widen_f16(to, from, count);
    else
        widen_as(DTYPE_F32, to, from, count);
}

/* What the row lacks of the block is 0. */
INLINED void load_block(float *to, int size, const quantize_job *job, int row, int column) {
    dtype type = job->from.format.element;
    const char *from = view_row(&job->from, row) + dtype_size(type) * (size_t)column;
    if (column + size <= job->columns) {
        widen(type, to, from, size);
        return;
    }
    memset(to, 0, (size_t)size * sizeof *to);
    widen(type, to, from, job->columns - column);
}

/* As bits, which have the same order, and put NaN above infinity. */
INLINED int32_t largest_magnitude(const float *numbers, int count) {
    int32_t largest = 0;
    for (int i = 0; i < count; i++) {
        int32_t bits = (int32_t)(float_to_bits(numbers[i]) & INT32_MAX);
        largest = MAX(largest, bits);
    }
    return largest;
}

INLINED void store_scale(const quantize_job *job, int row, int block, float scale) {
    uint16_t bits = (uint16_t)(float_to_bits(scale) >> 16);
    memcpy(output_row(job->to->scales, row) + (size_t)block * sizeof bits, &bits, sizeof bits);
}

/* ---- 8 bits ---- */

/* The scale is rounded up to BF16, so that no code passes 127. */
INLINED bool quantize_to_bytes(const quantize_job *job, int row, int column) {
    float weights[INT8_BLOCK];
    load_block(weights, INT8_BLOCK, job, row, column);
    int32_t peak_bits = largest_magnitude(weights, INT8_BLOCK);
    if (peak_bits >= INFINITY_BITS)
        return false;
    float peak = MAX(float_from_bits((uint32_t)peak_bits), LEAST_PEAK);
    float scale = float_from_bits((float_to_bits(peak / INT8_MAX) + 0xffff) & 0xffff0000U);
    float inverse = 1 / scale;
    int8_t *codes = (int8_t *)output_row(job->to->elements, row) + column;
    int count = MIN(INT8_BLOCK, job->columns - column);
    for (int i = 0; i < count; i++)
        codes[i] = (int8_t)nearest(weights[i] * inverse);
    store_scale(job, row, column / INT8_BLOCK, scale);
    return true;
}

/* ---- 4 bits ---- */

enum { LANES = 16, LEAST_CODE = -8, MOST_CODE = 7, WORD_CODES = 8 };

/* The same block of several rows, each of which is a lane. */
typedef struct {
    float weights[INT4_BLOCK][LANES];
    float scales[LANES];
} block_tile;

/* Divides each block by its first scale, which gives its largest weight the code -8. So the scale
 * may be negative, and the code that has no opposite is never wasted. */
INLINED void normalise(block_tile *tile) {
    float highest[LANES], lowest[LANES], inverse[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        highest[lane] = LEAST_PEAK;
        lowest[lane] = 0;
    }
    for (int i = 0; i < INT4_BLOCK; i++) {
#pragma GCC unroll 1
        for (int lane = 0; lane < LANES; lane++) {
            highest[lane] = MAX(highest[lane], tile->weights[i][lane]);
            lowest[lane] = MIN(lowest[lane], tile->weights[i][lane]);
        }
    }
    for (int lane = 0; lane < LANES; lane++) {
        float peak = highest[lane] >= -lowest[lane] ? highest[lane] : lowest[lane];
        tile->scales[lane] = peak / LEAST_CODE;
        inverse[lane] = 1 / tile->scales[lane];
    }
    for (int i = 0; i < INT4_BLOCK; i++) {
#pragma GCC unroll 1
        for (int lane = 0; lane < LANES; lane++)
            tile->weights[i][lane] *= inverse[lane];
    }
}

/* Tries a few step sizes, fits a scale to the codes of each by least squares, and keeps the best.
 * An error counts by the weight's square plus the block's mean square: a model needs its large
 * weights most, and with equal counts the search clips them and raises perplexity. */
INLINED void search_steps(const block_tile *tile, float steps[LANES]) {
    static const float stretches[] = {1, 0.94F, 1.06F};
    float mean_square[LANES] = {0}, best[LANES] = {0};
    for (int i = 0; i < INT4_BLOCK; i++) {
#pragma GCC unroll 1
        for (int lane = 0; lane < LANES; lane++)
            mean_square[lane] += tile->weights[i][lane] * tile->weights[i][lane];
    }
    for (int lane = 0; lane < LANES; lane++) {
        mean_square[lane] /= INT4_BLOCK;
        steps[lane] = 1;
    }
    float cross[COUNT_OF(stretches)][LANES] = {0}, squares[COUNT_OF(stretches)][LANES] = {0};
    for (int i = 0; i < INT4_BLOCK; i++) {
#pragma GCC unroll 1
        for (int lane = 0; lane < LANES; lane++) {
            float x = tile->weights[i][lane], importance = mean_square[lane] + x * x;
            for (size_t trial = 0; trial < COUNT_OF(stretches); trial++) {
                float code = nearest(MIN(x * stretches[trial], (float)MOST_CODE));
                cross[trial][lane] += importance * code * x;
                squares[trial][lane] += importance * code * code;
            }
        }
    }
    for (size_t trial = 0; trial < COUNT_OF(stretches); trial++) {
#pragma GCC unroll 1
        for (int lane = 0; lane < LANES; lane++) {
            float step = cross[trial][lane] / MAX(squares[trial][lane], LEAST_PEAK);
            float explained = step * cross[trial][lane];
            steps[lane] = explained > best[lane] ? step : steps[lane];
            best[lane] = MAX(explained, best[lane]);
        }
    }
}

/* Rounds to the scales as BF16 holds them. */
INLINED void pack_nibbles(block_tile *tile, const float steps[LANES],
                          uint32_t words[INT4_BLOCK / WORD_CODES][LANES]) {
    float inverse[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        uint32_t bits = float_to_bits(tile->scales[lane] * steps[lane]);
        float scale = float_from_bits((bits + 0x8000) & 0xffff0000U);
        inverse[lane] = tile->scales[lane] / scale;
        tile->scales[lane] = scale;
    }
    for (int word = 0; word < INT4_BLOCK / WORD_CODES; word++) {
#pragma GCC unroll 1
        for (int lane = 0; lane < LANES; lane++) {
            uint32_t packed = 0;
            for (int i = 0; i < WORD_CODES; i++) {
                float x = tile->weights[word * WORD_CODES + i][lane] * inverse[lane];
                int code = (int)(x + (0.5F - LEAST_CODE));
                packed |= (uint32_t)MIN(MAX(code, 0), MOST_CODE - LEAST_CODE) << 4 * i;
            }
            words[word][lane] = packed;
        }
    }
}

INLINED bool quantize_to_nibbles(const quantize_job *job, int first_row, int column) {
    int rows = MIN(LANES, job->rows - first_row);
    float blocks[LANES][INT4_BLOCK];
    for (int lane = 0; lane < LANES; lane++)
        load_block(blocks[lane], INT4_BLOCK, job, first_row + MIN(lane, rows - 1), column);
    block_tile tile;
    for (int i = 0; i < INT4_BLOCK; i++)
        for (int lane = 0; lane < LANES; lane++)
            tile.weights[i][lane] = blocks[lane][i];
    if (largest_magnitude((const float *)&blocks, LANES * INT4_BLOCK) >= INFINITY_BITS)
        return false;

    float steps[LANES];
    uint32_t words[INT4_BLOCK / WORD_CODES][LANES];
    normalise(&tile);
    search_steps(&tile, steps);
    pack_nibbles(&tile, steps, words);
    for (int lane = 0; lane < rows; lane++) {
        char *to = output_row(job->to->elements, first_row + lane) + column / 2;
        for (size_t word = 0; word < COUNT_OF(words); word++)
            memcpy(to + word * sizeof(uint32_t), &words[word][lane], sizeof(uint32_t));
        store_scale(job, first_row + lane, column / INT4_BLOCK, tile.scales[lane]);
    }
    return true;
}

/* ---- The reader ---- */

/* False if a weight is not finite. */
INLINED bool quantize_blocks(const quantize_job *job, dtype element) {
    bool ok = true;
    for (int row = 0; element == DTYPE_I8 && row < job->rows; row++)
        for (int column = 0; ok && column < job->columns; column += INT8_BLOCK)
            ok = quantize_to_bytes(job, row, column);
    for (int row = 0; element == DTYPE_I4 && row < job->rows; row += LANES)
        for (int column = 0; ok && column < job->columns; column += INT4_BLOCK)
            ok = quantize_to_nibbles(job, row, column);
    return ok;
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static bool quantize_with_avx2(const quantize_job *job,
                                                               dtype element) {
    return quantize_blocks(job, element);
}
#endif

static bool quantize(const quantize_job *job, dtype element) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        return quantize_with_avx2(job, element);
#endif
    return quantize_blocks(job, element);
}

static bool read_quantized(const reader *base, infer_range rows, infer_range columns,
                           const reader_output *to, infer_error *error) {
    const quantized_matrix *self = (const quantized_matrix *)base;
    quantize_job job = {.rows = range_size(rows), .columns = range_size(columns), .to = to};
    slice_buffer memory = {0};
    bool ok = reader_slice(self->original, (slice_request){rows, columns, self->original->format},
                           NULL, &memory, &job.from, error) &&
              (quantize(&job, base->format.element) ||
               FAIL(error, INFER_ERROR_FILE,
                    "tensor %s has a weight that is not finite (NaN or infinite), so it cannot be "
                    "quantized",
                    self->name.text));
    free(memory.data);
    return ok;
}

quantized_matrix quantized_matrix_of(const reader *original, dtype element, tensor_name name) {
    reader base = {quantizer_format(element), original->columns, .transposes = original->transposes,
                   .read = read_quantized};
    return (quantized_matrix){base, original, name};
}
