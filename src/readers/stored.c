#include "readers/stored.h"

#include <math.h>

#include "base/numbers.h"

enum { WORD_BITS = 32 };

static int element_bits(const stored_matrix *self) {
    return (int)dtype_traits_of(self->base.format.element).bits;
}

static int rows_in_a_cell(const stored_matrix *self, packing how) {
    return how == PACKING_AS_HELD ? 1 : WORD_BITS / element_bits(self);
}

static infer_range covering(infer_range range, int unit) {
    return (infer_range){range.first / unit, DIVIDE_UP(range.end, unit)};
}

static infer_range element_cells(const stored_matrix *self, infer_range columns) {
    bool down = self->element_packing == PACKING_AWQ;
    return covering(columns, down ? 1 : self->elements.cell_bytes * 8 / element_bits(self));
}

static infer_range blocks_of(const stored_matrix *self, infer_range columns) {
    const weight_format *format = &self->base.format;
    return format->indexed_blocks ? (infer_range){0, format->indexed_blocks}
                                  : covering(columns, format->block);
}

/* ---- Checks ---- */

/* NaN and infinity have all of these bits set. */
static uint32_t special_bits(dtype type) {
    static const uint32_t bits[DTYPES] = {[DTYPE_BF16] = 0x7f80,
                                          [DTYPE_F16] = 0x7c00,
                                          [DTYPE_F32] = 0x7f800000,
                                          [DTYPE_E4M3] = 0x7f,
                                          [DTYPE_E8M0] = 0xff};
    return bits[type];
}

static bool are_finite(dtype type, const char *numbers, int count) {
    const uint32_t mask = special_bits(type);
    const size_t size = dtype_size(type);
    uint8_t special = 0;
    if (size == 1)
        for (int i = 0; i < count; i++)
            special |= (uint8_t)((uint8_t)numbers[i] & (uint8_t)mask) == (uint8_t)mask;
    else if (size == 2)
        for (int i = 0; i < count; i++)
            special |= (load_unaligned16(numbers, (size_t)i) & mask) == mask;
    else
        for (int i = 0; i < count; i++)
            special |= (float_to_bits(dtype_load(DTYPE_F32, numbers, (size_t)i)) & mask) == mask;
    return !special;
}

static bool refuse_number(const grid *in, const char *what, infer_error *error) {
    return FAIL(error, INFER_ERROR_FILE, "%s: tensor %s has %s", in->tensor->path, in->tensor->name,
                what);
}

/* ---- Planes ---- */

static void flip_signs(char *bytes, int count) {
    for (int i = 0; i < count; i++)
        bytes[i] = (char)(bytes[i] ^ 0x80);
}

static bool read_elements(const stored_matrix *self, const row_list *rows, infer_range columns,
                          output_plane to, infer_error *error) {
    if (self->element_packing == PACKING_AWQ)
        grid_gather_awq(&self->elements, rows, columns, to);
    else if (to.data)
        grid_gather(&self->elements, rows, element_cells(self, columns), to);
    dtype element = self->base.format.element;
    for (int i = 0; i < rows->count; i++) {
        if (element == DTYPE_I8 && self->element_packing == PACKING_UNSIGNED)
            flip_signs(output_row(to, i), range_size(columns));
        if (element != DTYPE_E4M3)
            continue;
        /* A kernel that widens with shifts would take a NaN for a number. */
        const char *row =
            to.data ? output_row(to, i) : grid_cell(&self->elements, rows->at[i], columns.first);
        if (!are_finite(element, row, range_size(columns)))
            return refuse_number(&self->elements, "a weight that is not finite (NaN)", error);
    }
    return true;
}

static bool read_scales(const stored_matrix *self, row_list rows, infer_range blocks,
                        output_plane to, infer_error *error) {
    dtype held = self->base.format.scale;
    for (int i = 0; i < rows.count; i++)
        rows.at[i] /= self->scale_rows;
    if (self->scale_type == held)
        grid_gather(&self->scales, &rows, blocks, to);
    for (int i = 0; i < rows.count; i++) {
        for (int block = blocks.first; self->scale_type != held && block < blocks.end; block++) {
            float scale =
                dtype_load(self->scale_type, grid_cell(&self->scales, rows.at[i], block), 0);
            memcpy(output_row(to, i) + (size_t)(block - blocks.first) * sizeof scale, &scale,
                   sizeof scale);
        }
        if (!are_finite(held, output_row(to, i), range_size(blocks)))
            return refuse_number(&self->scales, "a scale that is not finite (NaN or infinite)",
                                 error);
    }
    return true;
}

static void read_zeros(const stored_matrix *self, const row_list *rows, infer_range blocks,
                       output_plane to) {
    packing how = self->zero_packing;
    const int bits = element_bits(self), fields = WORD_BITS / bits;
    const uint32_t mask = (1U << bits) - 1;
    /* Adding to the whole word also gives back what a zero of 0 borrowed from the next field. */
    const uint32_t ones = how == PACKING_LESS_1 ? UINT32_MAX / mask : 0;
    for (int i = 0; i < rows->count; i++) {
        int row = rows->at[i], cell = row / fields;
        int shift = how == PACKING_AWQ ? awq_shift(row) : row % fields * bits;
        char *out = output_row(to, i);
        for (int block = blocks.first; block < blocks.end; block++) {
            if (how == PACKING_AS_HELD)
                *out++ = *grid_cell(&self->zeros, row / self->scale_rows, block);
            else
                *out++ = (char)(((grid_word(&self->zeros, cell, block) + ones) >> shift & mask) -
                                (mask + 1) / 2);
        }
    }
}

static bool read_row_scales(const stored_matrix *self, const row_list *rows, output_plane to,
                            infer_error *error) {
    const grid *from = &self->row_scales;
    for (int i = 0; i < rows->count; i++) {
        float stored = dtype_load(from->tensor->type,
                                  grid_cell(from, rows->at[i] / self->row_scale_rows, 0), 0);
        float scale = self->row_scales_divide ? 1 / stored : stored;
        if (!isfinite(stored) || !isfinite(scale))
            return refuse_number(from, "a scale that is not finite, or divides by 0", error);
        memcpy(output_row(to, i), &scale, sizeof scale);
    }
    return true;
}

/* ---- The reader ---- */

static bool read_stored(const reader *base, infer_range rows, infer_range columns,
                        const reader_output *to, infer_error *error) {
    const stored_matrix *self = (const stored_matrix *)base;
    row_list list = {.count = range_size(rows)};
    for (int i = 0; i < list.count; i++)
        list.at[i] = stored_row(&self->rows, rows.first + i);
    if (!read_elements(self, &list, columns, to->elements, error))
        return false;
    if (format_is_plain(base->format))
        return true;
    if (base->format.zeros)
        read_zeros(self, &list, blocks_of(self, columns), to->zeros);
    return read_scales(self, list, blocks_of(self, columns), to->scales, error) &&
           (!base->format.row_scales || read_row_scales(self, &list, to->row_scales, error));
}

/* The index has been checked, but its file may have changed since. */
static int block_of(const reader *base, int column) {
    uint32_t block = grid_word(&((const stored_matrix *)base)->index, column, 0);
    return (int)MIN(block, (uint32_t)base->format.indexed_blocks - 1);
}

static void visit_pages(const reader *base, infer_range rows, infer_range columns,
                        page_action *visit) {
    const stored_matrix *self = (const stored_matrix *)base;
    rows = stored_rows(&self->rows, rows);
    int packed_rows = self->element_packing == PACKING_AWQ ? rows_in_a_cell(self, PACKING_AWQ) : 1;
    grid_visit_pages(&self->elements, covering(rows, packed_rows), element_cells(self, columns),
                     visit);
    if (format_is_plain(base->format))
        return;
    infer_range blocks = blocks_of(self, columns), scale_rows = covering(rows, self->scale_rows);
    grid_visit_pages(&self->scales, scale_rows, blocks, visit);
    grid_visit_pages(&self->zeros, covering(scale_rows, rows_in_a_cell(self, self->zero_packing)),
                     blocks, visit);
    grid_visit_pages(&self->index, columns, (infer_range){0, 1}, visit);
}

void stored_matrix_finish(stored_matrix *self) {
    reader *base = &self->base;
    const grid *elements = &self->elements;
    base->read = read_stored;
    base->block_of = block_of;
    base->visit_pages = visit_pages;
    base->transposes = self->element_packing == PACKING_AWQ ||
                       (elements->across != (size_t)elements->cell_bytes && elements->columns > 1);
    const row_map *rows = &self->rows;
    bool as_held = self->element_packing == PACKING_AS_HELD || base->format.element == DTYPE_I4;
    if (as_held && !base->transposes && rows->run_rows <= 1)
        base->in_place = (plane){grid_cell(elements, rows->first, 0),
                                 elements->down * (size_t)(rows->run_rows ? rows->run_step : 1)};
}
