#include <stdlib.h>

#include "base/numbers.h"
#include "readers/stored.h"

/* Some of the head's rows or columns, as rows of the tensor. */
static infer_range tensor_rows(const head_matrix *self, infer_range rows, infer_range columns) {
    infer_range own = self->base.transposes ? columns : rows;
    return (infer_range){self->first_row + own.first, self->first_row + own.end};
}

static bool read_head(const reader *base, infer_range rows, infer_range columns,
                      const reader_output *to, infer_error *error) {
    const head_matrix *self = (const head_matrix *)base;
    slice_request stored = {tensor_rows(self, rows, columns), base->transposes ? rows : columns,
                            base->format};
    size_t size = dtype_size(base->format.element);
    slice_buffer memory = {0};
    weight_view view;
    bool ok = reader_slice(self->whole, stored, NULL, &memory, &view, error);
    for (int row = 0; ok && row < range_size(rows); row++) {
        char *out = output_row(to->elements, row);
        if (!base->transposes)
            memcpy(out, view_row(&view, row), (size_t)range_size(columns) * size);
        for (int column = 0; base->transposes && column < range_size(columns); column++)
            memcpy(out + (size_t)column * size, view_row(&view, column) + (size_t)row * size, size);
    }
    free(memory.data);
    return ok;
}

static void visit_pages(const reader *base, infer_range rows, infer_range columns,
                        page_action *visit) {
    const head_matrix *self = (const head_matrix *)base;
    self->whole->visit_pages(self->whole, tensor_rows(self, rows, columns),
                             base->transposes ? rows : columns, visit);
}

head_matrix head_of(const reader *whole, int first_row, int columns, bool transposed) {
    weight_format format = format_is_plain(whole->format) ? whole->format : plain_format(DTYPE_F32);
    reader base = {format, columns, .transposes = transposed, .read = read_head,
                   .visit_pages = visit_pages};
    return (head_matrix){base, whole, first_row};
}
