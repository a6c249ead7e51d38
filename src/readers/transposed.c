#include <stdlib.h>

#include "base/numbers.h"
#include "readers/stored.h"

static bool read_transposed(const reader *base, infer_range rows, infer_range columns,
                            const reader_output *to, infer_error *error) {
    const transposed_matrix *self = (const transposed_matrix *)base;
    slice_buffer memory = {0};
    bool ok = true;
    for (int first = columns.first; ok && first < columns.end; first += MAX_READ_ROWS) {
        slice_request tile = {{first, MIN(first + MAX_READ_ROWS, columns.end)},
                              stored_rows(&self->rows, rows),
                              base->format};
        weight_view view;
        ok = reader_slice(self->original, tile, NULL, &memory, &view, error);
        for (int row = rows.first; ok && row < rows.end; row++) {
            float *out = (void *)output_row(to->elements, row - rows.first);
            int across = stored_row(&self->rows, row) - tile.columns.first;
            for (int i = 0; i < range_size(tile.rows); i++)
                out[first - columns.first + i] = view_value(&view, i, across);
        }
    }
    free(memory.data);
    return ok;
}

static void visit_pages(const reader *base, infer_range rows, infer_range columns,
                        page_action *visit) {
    const transposed_matrix *self = (const transposed_matrix *)base;
    infer_range down = columns, across = stored_rows(&self->rows, rows);
    self->original->visit_pages(self->original, down, across, visit);
}

transposed_matrix transpose_of(const reader *original, row_map rows, int columns) {
    reader base = {plain_format(DTYPE_F32), columns, .transposes = true, .read = read_transposed,
                   .visit_pages = visit_pages};
    return (transposed_matrix){base, original, rows};
}
