/* The layout of quantized matrices. Each of their planes is held panel by panel.
 *
 * A line of codes has a 32-bit lane for each row of a panel, as the instructions for 8-bit dot
 * products want it. Columns are padded to a multiple of INPUT_COLUMNS.
 *
 *     I8         A lane is four columns, each plus 128
 *     I4, E2M1   A lane is eight: the first four in its low nibbles, the rest in its high ones
 *     E4M3       Each half of the line has two columns, in 16-bit lanes, to be widened as F16
 *
 * Scales and zeros keep their types, and are [panels][blocks][PANEL_ROWS]. */
#pragma once

#include "cpu/layout.h"

enum { STEP_COLUMNS = 4, BYTE_OFFSET = 128 };

/* Where each plane starts, in bytes. The codes come first. */
typedef struct {
    size_t scales, zeros, row_scales, index, end;
    size_t blocks; /* of a row */
} quantized_planes;

static inline size_t code_bytes(dtype element, size_t columns) {
    return dtype_bytes(element, columns * PANEL_ROWS);
}

/* `column` starts a line. */
static inline size_t code_offset(const matrix *weight, int panel, int column) {
    size_t before = (size_t)panel * ROUND_UP((size_t)weight->columns, INPUT_COLUMNS);
    return code_bytes(weight->format.element, before + (size_t)column);
}

static inline quantized_planes planes_of(const matrix *weight) {
    weight_format format = weight->format;
    size_t rows = ROUND_UP((size_t)weight->rows, PANEL_ROWS);
    size_t columns = ROUND_UP((size_t)weight->columns, INPUT_COLUMNS);
    quantized_planes at = {.blocks = (size_t)format_blocks(format, weight->columns)};
    at.scales = dtype_bytes(format.element, rows * columns);
    at.zeros = at.scales + dtype_bytes(format.scale, rows * at.blocks);
    at.row_scales = at.zeros + (format.zeros ? rows * at.blocks : 0);
    at.index = at.row_scales + (format.row_scales ? rows * sizeof(float) : 0);
    at.end = at.index + (format.indexed_blocks ? columns * sizeof(uint16_t) : 0);
    return at;
}

/* Where the scales or zeros of a panel's block start, counted in elements. */
static inline size_t block_index(const quantized_planes *at, int panel, int block) {
    return ((size_t)panel * at->blocks + (size_t)block) * PANEL_ROWS;
}

static inline void *matrix_at(const matrix *weight, size_t offset) {
    return (char *)weight->data + offset;
}

/* The functions of their rows in CPU_FORMATS. `pack` takes only whole rows. */
size_t quantized_bytes(const matrix *shape);
void quantized_pack(const matrix *to, infer_range rows, infer_range columns,
                    const weight_view *from);
void quantized_widen(float *out, const matrix *from, infer_range rows, infer_range columns);
