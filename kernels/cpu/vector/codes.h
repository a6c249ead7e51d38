/* Reads quantized weights, for the float kernels and the integer ones.
 *
 * To both, a weight is an unsigned byte, times its block's `scale`, plus its block's `shift`. A
 * nibble becomes a byte through a table; FP4's values are whole numbers once they are doubled.
 * Scales are widened before a part's tiles run, so those need not know their types. */
#pragma once

#include "cpu/kernel_set.h"
#include "cpu/quantized.h"
#include "cpu/vector/tile.h"

enum { NIBBLE_OFFSET = 8, FP4_OFFSET = 16 };

/* What a byte has over the number that it stands for. */
static inline int offset_of(dtype element) {
    return element == DTYPE_I8 ? BYTE_OFFSET : element == DTYPE_I4 ? NIBBLE_OFFSET : FP4_OFFSET;
}

static inline vector_bits nibble_table(dtype element) {
    static const uint8_t plain[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    static const uint8_t fp4[] = {16, 17, 18, 19, 20, 22, 24, 28, 16, 15, 14, 13, 12, 10, 8, 4};
    return load_table(element == DTYPE_E2M1 ? fp4 : plain);
}

/* One vector of the bytes of STEP_COLUMNS columns. `step` counts those from `codes` on. Only FP4
 * uses the table, so I4 can also be read as FP4 is. */
SPECIALIZED vector_bits load_step(dtype element, const char *codes, size_t step, int part,
                                  vector_bits table) {
    size_t line = element == DTYPE_I8 ? step : step / 2;
    vector_bits bytes =
        (vector_bits)load((const float *)(codes + line * LINE_BYTES) + (size_t)part * LANES);
    if (element == DTYPE_I8)
        return bytes;
    vector_bits nibbles = (step % 2 ? bytes >> 4 : bytes) & 0x0f0f0f0f;
    return element == DTYPE_I4 ? nibbles : look_up(table, nibbles);
}

/* Of one block of one panel. A tile has them as [blocks][its panels]. */
typedef struct {
    float scale[PANEL_ROWS], shift[PANEL_ROWS];
} block_factors;

SPECIALIZED vector load_scales(dtype type, const char *from) {
    if (type == DTYPE_F32)
        return load((const float *)from);
    if (type == DTYPE_F16)
        return load_f16(from);
    if (type == DTYPE_BF16)
        return load_bf16(from);
    vector_bits bytes = (vector_bits)load_bytes(from);
    if (type == DTYPE_E8M0)
        return larger((vector)((bytes & 0xff) << 23), broadcast(0x1p-127F));
    return (vector)(bytes << 20 & 0x87f00000) * 0x1p120F;
}

/* Some blocks of one panel. */
typedef struct {
    block_factors *to;
    size_t stride;
    int panel;
    infer_range blocks;
    bool shifts_offset; /* the shift takes off the bytes' offset, and not just the zero */
} factors_job;

/* Meanwhile it prefetches the same blocks of the next panel. */
SPECIALIZED void widen_factors_of(dtype type, const matrix *from, const quantized_planes *at,
                                  factors_job job) {
    const weight_format format = from->format;
    const size_t size = dtype_size(type), panel_numbers = at->blocks * PANEL_ROWS;
    const float offset = job.shifts_offset ? (float)offset_of(format.element) : 0;
    const float unit = format.element == DTYPE_E2M1   ? 0.5F
                       : format.element == DTYPE_E4M3 ? 0x1p8F
                                                      : 1;
    const float *row_scales = matrix_at(from, at->row_scales);
    vector units[PANEL_VECTORS];
    for (size_t part = 0; part < PANEL_VECTORS; part++) {
        units[part] = broadcast(unit);
        if (format.row_scales)
            units[part] *= load(row_scales + (size_t)job.panel * PANEL_ROWS + part * LANES);
    }
    size_t first = block_index(at, job.panel, job.blocks.first);
    const char *scales = matrix_at(from, at->scales + first * size);
    const char *zeros = format.zeros ? matrix_at(from, at->zeros + first) : NULL;
    for (size_t i = 0; i < (size_t)(job.blocks.end - job.blocks.first); i++, job.to += job.stride) {
        prefetch_far((uintptr_t)scales + (panel_numbers + i * PANEL_ROWS) * size);
        if (zeros)
            prefetch_far((uintptr_t)zeros + panel_numbers + i * PANEL_ROWS);
        UNROLLED
        for (size_t part = 0; part < PANEL_VECTORS; part++) {
            size_t number = i * PANEL_ROWS + part * LANES;
            vector scale = load_scales(type, scales + number * size) * units[part];
            store(job.to->scale + part * LANES, scale);
            if (zeros) {
                vector zero =
                    __builtin_convertvector((vector_ints)load_bytes(zeros + number), vector);
                store(job.to->shift + part * LANES, (-offset - zero) * scale);
            } else if (job.shifts_offset) {
                store(job.to->shift + part * LANES, -offset * scale);
            }
        }
    }
}

static void widen_factors(const matrix *from, const quantized_planes *at, factors_job job) {
    dtype type = from->format.scale;
    if (type == DTYPE_F32)
        widen_factors_of(DTYPE_F32, from, at, job);
    else if (type == DTYPE_F16)
        widen_factors_of(DTYPE_F16, from, at, job);
    else if (type == DTYPE_BF16)
        widen_factors_of(DTYPE_BF16, from, at, job);
    else if (type == DTYPE_E8M0)
        widen_factors_of(DTYPE_E8M0, from, at, job);
    else
        widen_factors_of(DTYPE_E4M3, from, at, job);
}

/* The same blocks of each of a tile's panels. */
static void widen_tile_factors(block_factors *to, const matrix *from, const int *panels, int count,
                               infer_range blocks, bool shifts_offset) {
    quantized_planes at = planes_of(from);
    for (int i = 0; i < count; i++)
        widen_factors(from, &at,
                      (factors_job){to + i, (size_t)count, panels[i], blocks, shifts_offset});
}

/* Those that a matmul's columns touch, unless they are indexed. */
static inline infer_range blocks_of(const matmul *work) {
    int size = work->weight.format.block;
    return (infer_range){work->first_column / size,
                         (work->first_column + work->columns - 1) / size + 1};
}
