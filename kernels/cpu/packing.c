#include "cpu/packing.h"

#include "cpu/formats.h"

/* `column` is even. */
static void put_strip(const matrix *to, int row, int column, int count, const char *from,
                      dtype type) {
    dtype held = to->format.element;
    char *first = panel_of(to, row / PANEL_ROWS) +
                  panel_index(held, row % PANEL_ROWS, column) * dtype_size(held);
    if (held == DTYPE_F32) {
        for (size_t i = 0; i < (size_t)count; i++)
            ((float *)first)[i * PANEL_ROWS] = dtype_load(type, from, i);
    } else if (held == DTYPE_F16) {
        for (size_t i = 0; i < (size_t)count; i++)
            memcpy((uint16_t *)first + i * PANEL_ROWS, from + i * 2, 2);
    } else {
        size_t pairs = (size_t)count / 2;
#pragma GCC unroll 8
        for (size_t i = 0; i < pairs; i++)
            memcpy((uint32_t *)first + i * PANEL_ROWS, from + i * 4, 4);
        if (count % 2)
            memcpy((uint32_t *)first + pairs * PANEL_ROWS, from + pairs * 4, 2);
    }
}

static void zero_padding(const matrix *to, infer_range rows) {
    static const char zeros[STRIP_COLUMNS * sizeof(float)];
    dtype type = to->format.element;
    int padded_end = rows.end == to->rows ? ROUND_UP(rows.end, PANEL_ROWS) : rows.end;
    for (int row = rows.end; row < padded_end; row++)
        for (int column = 0; column < to->columns; column += STRIP_COLUMNS)
            put_strip(to, row, column, MIN(STRIP_COLUMNS, to->columns - column), zeros, type);
    if (to->columns % 2 == 0)
        return;
    size_t size = dtype_size(type);
    char *panel = panel_of(to, rows.first / PANEL_ROWS);
    for (int row = rows.first; row < padded_end; row++)
        memset(panel + panel_index(type, row % PANEL_ROWS, to->columns) * size, 0, size);
}

size_t panels_bytes(const matrix *shape) {
    return DIVIDE_UP((size_t)shape->rows, PANEL_ROWS) *
           panel_bytes(shape->format.element, shape->columns);
}

void panels_pack(const matrix *to, infer_range rows, infer_range columns, const weight_view *from) {
    for (int column = columns.first; column < columns.end; column += STRIP_COLUMNS) {
        weight_view strip = view_from(*from, 0, column - columns.first);
        for (int row = rows.first; row < rows.end; row++)
            put_strip(to, row, column, MIN(STRIP_COLUMNS, columns.end - column),
                      view_row(&strip, row - rows.first), from->format.element);
    }
    if (columns.end == to->columns)
        zero_padding(to, rows);
}

void panels_widen(float *out, const matrix *from, infer_range rows, infer_range columns) {
    dtype type = from->format.element;
    const char *panel = panel_of(from, rows.first / PANEL_ROWS);
    int first = rows.first % PANEL_ROWS, end = first + rows.end - rows.first;
    for (int column = columns.first; column < columns.end; column++)
        for (int row = first; row < end; row++)
            *out++ = dtype_load(type, panel, panel_index(type, row, column));
}

void pack_input_row(float *chunks, int rows, int row, const float *from, int columns) {
    int column = 0;
    for (; column + CHUNK_COLUMNS <= columns; column += CHUNK_COLUMNS)
        memcpy(chunks + chunked_index(rows, row, column), from + column,
               CHUNK_COLUMNS * sizeof(float));
    if (column == columns)
        return;
    float *last = chunks + chunked_index(rows, row, column);
    for (int i = 0; i < CHUNK_COLUMNS; i++)
        last[i] = column + i < columns ? from[column + i] : 0;
}

void pack_float_input(const matmul *work, int row, const float *from) {
    pack_input_row(work->input, work->rows, row, from, work->columns);
}

static void narrow_to_bf16(uint16_t *to, const float *from, int count) {
    for (int i = 0; i < count; i++)
        to[i] = bf16_from_float(from[i]);
}

void pack_key_and_value(const kv_view *to, int position, const float *key, const float *value) {
    int size = to->head_size;
    int slot = position % PAGE_TOKENS;
    matrix keys = {kv_key_panel(to, position), PAGE_TOKENS, size,
                   .format = plain_format(to->cache.type)};
    void *values = kv_value_row(to, position);
    if (to->cache.type == DTYPE_F32) {
        put_strip(&keys, slot, 0, size, (const char *)key, DTYPE_F32);
        memcpy(values, value, (size_t)size * sizeof(float));
        return;
    }
    /* The value's row has the right size to serve as scratch for the key. */
    narrow_to_bf16(values, key, size);
    put_strip(&keys, slot, 0, size, values, DTYPE_BF16);
    narrow_to_bf16(values, value, size);
}
