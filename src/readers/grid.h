/* A tensor as rows and columns of cells, in whichever order it keeps them. */
#pragma once

#include "checkpoint/safetensors.h"
#include "readers/reader.h"

/* A cell is one of the tensor's own numbers, which may pack several of a matrix's. */
typedef struct {
    const tensor *tensor; /* NULL for an absent grid */
    const char *data;
    int rows, columns, cell_bytes;
    size_t down, across; /* bytes from one cell to the next */
} grid;

static inline grid grid_transposed(grid g) {
    return (grid){g.tensor, g.data, g.columns, g.rows, g.cell_bytes, g.across, g.down};
}

static inline const char *grid_cell(const grid *g, int row, int column) {
    return g->data + (size_t)row * g->down + (size_t)column * g->across;
}

/* For cells of 32 bits. */
static inline uint32_t grid_word(const grid *g, int row, int column) {
    uint32_t word;
    memcpy(&word, grid_cell(g, row, column), sizeof word);
    return word;
}

static inline bool grid_has_type(const grid *g, const char *type_name) {
    return strcmp(g->tensor->type_name, type_name) == 0;
}

typedef struct {
    int count;
    int at[MAX_READ_ROWS]; /* in ascending order, perhaps with repeats */
} row_list;

/* Copies the cells of the listed rows, side by side. */
void grid_gather(const grid *from, const row_list *rows, infer_range columns, output_plane to);

/* AWQ packs 8 rows into each cell. This is where it has each row's 4 bits. */
static inline int awq_shift(int row) {
    return row % 8 / 2 * 4 + row % 2 * 16;
}

/* The same for such a grid, to two columns in each byte. */
void grid_gather_awq(const grid *from, const row_list *rows, infer_range columns, output_plane to);

/* From the first of these cells to the last. */
void grid_visit_pages(const grid *g, infer_range rows, infer_range columns, page_action *visit);
