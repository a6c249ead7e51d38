/* The loops are written for the compiler to vectorise: no sum or maximum of floats crosses lanes,
 * and whatever is inside a loop over lanes is unrolled. */
#include "readers/quantizer.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"

#define INLINED static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 32")

/* A block whose weights are all below this becomes zeros, as its scale has no inverse. */
#define LEAST_PEAK 0x1p-100F

/* Adding this rounds a number below 2^22 to an integer, and leaves that in the low bits. */
#define ROUNDER 0x1.8p23F

enum { INFINITY_BITS = 0x7f800000 };

typedef struct {
    weight_view from;
    int rows, columns;
    const reader_output *to;
} quantize_job;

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

INLINED const char *weights_at(const quantize_job *job, int row, int column) {
    return view_row(&job->from, row) + dtype_size(job->from.format.element) * (size_t)column;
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
INLINED bool quantize_to_bytes(const quantize_job *job, int row, int column, int count) {
    float weights[INT8_BLOCK];
    widen(job->from.format.element, weights, weights_at(job, row, column), count);
    int32_t peak_bits = largest_magnitude(weights, count);
    if (peak_bits >= INFINITY_BITS)
        return false;
    float peak = MAX(float_from_bits((uint32_t)peak_bits), LEAST_PEAK);
    float scale = float_from_bits((float_to_bits(peak / INT8_MAX) + 0xffff) & 0xffff0000U);
    float inverse = 1 / scale;
    char *codes = output_row(job->to->elements, row) + column;
    for (int i = 0; i < count; i++)
        codes[i] = (char)float_to_bits(weights[i] * inverse + ROUNDER);
    store_scale(job, row, column / INT8_BLOCK, scale);
    return true;
}

/* ---- 4 bits ---- */

enum { LANES = 16, LEAST_CODE = -8, MOST_CODE = 7, WORD_CODES = 8 };

/* The same block of several rows, each of which is a lane. */
typedef struct {
    float weights[INT4_BLOCK][LANES];
    float scales[LANES];
    uint32_t words[INT4_BLOCK / WORD_CODES][LANES];
} block_tile;

/* Gives the block's largest weight the code -8, whatever its sign, as that code has no opposite. */
INLINED float first_scale(const block_tile *tile, int lane) {
    float highest = LEAST_PEAK, lowest = 0;
    UNROLLED
    for (int i = 0; i < INT4_BLOCK; i++) {
        highest = MAX(highest, tile->weights[i][lane]);
        lowest = MIN(lowest, tile->weights[i][lane]);
    }
    return (highest >= -lowest ? highest : lowest) / LEAST_CODE;
}

/* Rounds the block with a few scales near `first`, fits a scale to the codes of each by least
 * squares, and keeps the best. It is NaN if a weight is not finite.
 *
 * Errors in large weights count more, or the search would clip those, which a model needs most. */
INLINED float search_scale(const block_tile *tile, int lane, float first) {
    enum { TRIALS = 3 };
    const float stretches[TRIALS] = {1, 0.94F, 1.06F};
    const float usual_square = 12; /* of a code */
    float inverse = 1 / first, cross[TRIALS], squares[TRIALS];
    UNROLLED
    for (int trial = 0; trial < TRIALS; trial++)
        cross[trial] = squares[trial] = LEAST_PEAK;
    UNROLLED
    for (int i = 0; i < INT4_BLOCK; i++) {
        float x = tile->weights[i][lane] * inverse, importance = usual_square + x * x;
        UNROLLED
        for (int trial = 0; trial < TRIALS; trial++) {
            float code = MIN(x * stretches[trial], (float)MOST_CODE) + ROUNDER - ROUNDER;
            cross[trial] += importance * code * x;
            squares[trial] += importance * code * code;
        }
    }
    float best = cross[0] / squares[0], explained = best * cross[0];
    UNROLLED
    for (int trial = 1; trial < TRIALS; trial++) {
        float fitted = cross[trial] / squares[trial];
        best = fitted * cross[trial] > explained ? fitted : best;
        explained = MAX(explained, fitted * cross[trial]);
    }
    return first * best;
}

/* The codes are rounded to the scale as BF16 holds it. */
INLINED void pack_nibbles(block_tile *tile, int lane) {
    float scale = float_from_bits((float_to_bits(tile->scales[lane]) + 0x8000) & 0xffff0000U);
    float inverse = 1 / scale;
    tile->scales[lane] = scale;
    UNROLLED
    for (int word = 0; word < INT4_BLOCK / WORD_CODES; word++) {
        uint32_t packed = 0;
        UNROLLED
        for (int i = 0; i < WORD_CODES; i++) {
            float x = tile->weights[word * WORD_CODES + i][lane] * inverse + (ROUNDER - LEAST_CODE);
            int32_t code = (int32_t)(float_to_bits(x) - float_to_bits(ROUNDER));
            code = MAX(code, 0);
            packed |= (uint32_t)MIN(code, MOST_CODE - LEAST_CODE) << 4 * i;
        }
        tile->words[word][lane] = packed;
    }
}

/* A tile's rows are too many and too short for the hardware to prefetch. */
INLINED void prefetch_next_rows(const quantize_job *job, const char *from) {
    uintptr_t address = (uintptr_t)from + LANES * job->from.elements.stride;
    __builtin_prefetch((const void *)address, 0, 2); // NOLINT(performance-no-int-to-ptr)
}

/* A short block is filled with zeros, and lanes that have no row repeat the last. */
INLINED void load_tile(block_tile *tile, const quantize_job *job, int first_row, int column) {
    dtype type = job->from.format.element;
    int count = job->columns - column;
    float blocks[LANES][INT4_BLOCK];
    if (count < INT4_BLOCK)
        memset(blocks, 0, sizeof blocks);
    for (int lane = 0; lane < LANES; lane++) {
        const char *from = weights_at(job, MIN(first_row + lane, job->rows - 1), column);
        prefetch_next_rows(job, from);
        if (count >= INT4_BLOCK)
            widen(type, blocks[lane], from, INT4_BLOCK);
        else
            widen(type, blocks[lane], from, count);
    }
    for (int i = 0; i < INT4_BLOCK; i++)
        for (int lane = 0; lane < LANES; lane++)
            tile->weights[i][lane] = blocks[lane][i];
}

INLINED bool quantize_to_nibbles(const quantize_job *job, int first_row, int column) {
    block_tile tile;
    load_tile(&tile, job, first_row, column);
    for (int lane = 0; lane < LANES; lane++)
        tile.scales[lane] = first_scale(&tile, lane);
    for (int lane = 0; lane < LANES; lane++)
        tile.scales[lane] = search_scale(&tile, lane, tile.scales[lane]);
    if (largest_magnitude(tile.scales, LANES) >= INFINITY_BITS)
        return false;
    for (int lane = 0; lane < LANES; lane++)
        pack_nibbles(&tile, lane);

    for (int lane = 0; lane < MIN(LANES, job->rows - first_row); lane++) {
        char *to = output_row(job->to->elements, first_row + lane) + column / 2;
        for (size_t word = 0; word < COUNT_OF(tile.words); word++)
            memcpy(to + word * sizeof(uint32_t), &tile.words[word][lane], sizeof(uint32_t));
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
            ok = job->columns - column >= INT8_BLOCK
                     ? quantize_to_bytes(job, row, column, INT8_BLOCK)
                     : quantize_to_bytes(job, row, column, job->columns - column);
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
