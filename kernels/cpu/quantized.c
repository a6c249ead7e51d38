#include "cpu/quantized.h"

#include <math.h>

#include "cpu/transpose.h"

size_t quantized_bytes(const matrix *shape) {
    return planes_of(shape).end;
}

/* ---- Codes ---- */

static bool has_nibbles(dtype element) {
    return dtype_traits_of(element).bits == 4;
}

/* Where a code lies in its panel, counted in codes. */
static size_t code_index(dtype element, size_t row, size_t column) {
    if (has_nibbles(element))
        return (column / 8 * PANEL_ROWS + row) * 8 + column % 4 * 2 + column / 4 % 2;
    size_t lane = element == DTYPE_E4M3 ? 2 : STEP_COLUMNS;
    return (column / lane * PANEL_ROWS + row) * lane + column % lane;
}

/* Exchanges the bits in `mask` with those `distance` above them. */
static quad swap_bits(quad bits, uint32_t mask, int distance) {
    quad changes = (bits ^ bits >> distance) & mask;
    return bits ^ changes ^ changes << distance;
}

/* `lanes` are as the source has them. */
static inline void put_line(char *to, dtype element, const quad lanes[PANEL_ROWS / QUAD]) {
    if (element == DTYPE_E4M3) {
        uint16_t pairs[PANEL_ROWS][2];
        memcpy(pairs, lanes, sizeof pairs);
        for (size_t row = 0; row < PANEL_ROWS; row++) {
            ((uint16_t *)to)[row] = pairs[row][0];
            ((uint16_t *)to)[PANEL_ROWS + row] = pairs[row][1];
        }
        return;
    }
    for (size_t i = 0; i < PANEL_ROWS / QUAD; i++) {
        quad codes = element == DTYPE_I8
                         ? lanes[i] ^ 0x01010101U * BYTE_OFFSET
                         : swap_bits(swap_bits(lanes[i], 0x0000ff00, 8), 0x00f000f0, 4);
        memcpy(to + i * sizeof codes, &codes, sizeof codes);
    }
}

/* Takes a whole panel's columns four lines at a time, and returns the column after them.
 * Meanwhile it prefetches the rows of the next panel. */
static int put_lines(char *panel, const weight_view *from, int columns) {
    dtype element = from->format.element;
    const char *source = view_row(from, 0);
    size_t stride = from->elements.stride;
    int quad_columns = (int)(sizeof(quad) * 8 / dtype_traits_of(element).bits);
    int quads = columns / quad_columns;
    for (size_t i = 0; i < (size_t)quads; i++) {
        four_lines lines;
        transpose(lines, source + i * sizeof(quad), stride);
        for (size_t line = 0; line < QUAD; line++, panel += LINE_BYTES) {
            size_t next_row = PANEL_ROWS + i % QUAD * QUAD + line;
            prefetch_far((uintptr_t)source + next_row * stride + i * sizeof(quad));
            put_line(panel, element, lines[line]);
        }
    }
    return quads * quad_columns;
}

/* Sets some codes of one row. Those from column `count` on are padding. */
static void put_row(uint8_t *panel, dtype element, size_t row, const char *source, int count,
                    infer_range columns) {
    for (size_t column = (size_t)columns.first; column < (size_t)columns.end; column++) {
        size_t at = code_index(element, row, column);
        bool padding = column >= (size_t)count;
        if (has_nibbles(element)) {
            unsigned code = padding ? 0 : load_nibble(source, column);
            /* A byte's low nibble comes first. */
            panel[at / 2] = (uint8_t)(at % 2 ? panel[at / 2] | code << 4 : code);
        } else {
            uint8_t code = padding ? 0 : (uint8_t)source[column];
            panel[at] = element == DTYPE_I8 ? code ^ BYTE_OFFSET : code;
        }
    }
}

/* ---- Scales and zeros ---- */

static inline void put_strided(char *to, const char *from, size_t count, size_t size) {
    static const char zeros[sizeof(float)];
    for (size_t i = 0; i < count; i++)
        memcpy(to + i * PANEL_ROWS * size, from ? from + i * size : zeros, size);
}

/* One row's numbers, or zeros if `from` is NULL, from element `first` of a plane on. */
static void put_numbers(char *to, size_t first, dtype type, const char *from, size_t count) {
    if (dtype_size(type) == 1)
        put_strided(to + first, from, count, 1);
    else if (dtype_size(type) == 2)
        put_strided(to + 2 * first, from, count, 2);
    else
        put_strided(to + 4 * first, from, count, 4);
}

static bool has_nan(const char *codes, int count) {
    uint8_t carries = 0;
    for (int i = 0; i < count; i++)
        carries |= (uint8_t)((codes[i] & 0x7f) + 1);
    return carries & 0x80;
}

/* The vector kernels read FP8's NaN as 480, so its block gets a scale that is NaN. */
static void mark_nans(float *scales, const matrix *weight, const char *codes) {
    int block = weight->format.block;
    for (int column = 0; column < weight->columns; column += block, scales += PANEL_ROWS)
        if (has_nan(codes + column, MIN(block, weight->columns - column)))
            *scales = NAN;
}

/* `from` starts at the row, or is NULL for a row of padding. */
static void put_scales(const matrix *to, int row, const weight_view *from) {
    quantized_planes at = planes_of(to);
    weight_format format = to->format;
    size_t first = block_index(&at, row / PANEL_ROWS, 0) + (size_t)(row % PANEL_ROWS);
    put_numbers(matrix_at(to, at.scales), first, format.scale,
                from ? plane_row(from->scales, from->first_row) : NULL, at.blocks);
    if (format.zeros)
        put_numbers(matrix_at(to, at.zeros), first, DTYPE_I8,
                    from ? plane_row(from->zeros, from->first_row) : NULL, at.blocks);
    if (format.row_scales)
        put_numbers(matrix_at(to, at.row_scales), (size_t)row, DTYPE_F32,
                    from ? plane_row(from->row_scales, from->first_row) : NULL, 1);
    if (from && format.element == DTYPE_E4M3)
        mark_nans((float *)matrix_at(to, at.scales) + first, to, view_row(from, 0));
}

void quantized_pack(const matrix *to, infer_range rows, infer_range columns,
                    const weight_view *from) {
    void *panel = matrix_at(to, code_offset(to, rows.first / PANEL_ROWS, 0));
    bool whole = rows.end - rows.first == PANEL_ROWS;
    infer_range rest = {whole ? put_lines(panel, from, columns.end) : 0,
                        ROUND_UP(columns.end, INPUT_COLUMNS)};
    int padded_end = rows.end == to->rows ? ROUND_UP(rows.end, PANEL_ROWS) : rows.end;
    for (int row = rows.first; row < padded_end; row++) {
        weight_view source = view_from(*from, MIN(row, rows.end - 1) - rows.first, 0);
        put_row(panel, to->format.element, (size_t)(row % PANEL_ROWS), view_row(&source, 0),
                row < rows.end ? columns.end : 0, rest);
        put_scales(to, row, row < rows.end ? &source : NULL);
    }
    if (to->format.indexed_blocks && rows.first == 0) {
        uint16_t *index = matrix_at(to, planes_of(to).index);
        for (int column = 0; column < rest.end; column++)
            index[column] = from->index[MIN(column, columns.end - 1)];
    }
}

void quantized_widen(float *out, const matrix *from, infer_range rows, infer_range columns) {
    weight_format format = from->format;
    quantized_planes at = planes_of(from);
    int panel = rows.first / PANEL_ROWS;
    const uint8_t *codes = matrix_at(from, code_offset(from, panel, 0));
    const uint16_t *index = matrix_at(from, at.index);
    for (int column = columns.first; column < columns.end; column++) {
        size_t first =
            block_index(&at, panel, format.indexed_blocks ? index[column] : column / format.block);
        for (size_t row = (size_t)rows.first; row < (size_t)rows.end; row++) {
            size_t lane = row % PANEL_ROWS, code = code_index(format.element, lane, (size_t)column);
            float value = format.element == DTYPE_I8 ? (float)(codes[code] - BYTE_OFFSET)
                                                     : dtype_load(format.element, codes, code);
            if (format.zeros)
                value -= dtype_load(DTYPE_I8, matrix_at(from, at.zeros), first + lane);
            value *= dtype_load(format.scale, matrix_at(from, at.scales), first + lane);
            if (format.row_scales)
                value *= dtype_load(DTYPE_F32, matrix_at(from, at.row_scales), row);
            *out++ = value;
        }
    }
}
