#include "readers/grid.h"

#include "base/numbers.h"

/* The processor's own prefetch does not follow a stride of a page or more. */
enum { LINE_BYTES = 64, COLUMNS_AHEAD = 8 };

static void prefetch_column(const grid *from, int first_row, int last_row, int column) {
    if (column >= from->columns)
        return;
    const char *first = grid_cell(from, first_row, column);
    size_t span = MIN((size_t)(last_row - first_row) * from->down, (size_t)8 * LINE_BYTES);
    for (size_t at = 0; at < span; at += LINE_BYTES)
        __builtin_prefetch(first + at);
    __builtin_prefetch(first + span);
}

/* Reads one run of the file at a time, while the lines that it writes, one for each row, stay in
 * the cache until they are full. */
__attribute__((always_inline)) static inline void transpose(const grid *from, const row_list *rows,
                                                            infer_range columns, output_plane to,
                                                            size_t bytes) {
    size_t offsets[MAX_READ_ROWS];
    const int count = rows->count;
    for (int i = 0; i < count; i++)
        offsets[i] = (size_t)rows->at[i] * from->down;
    for (int column = columns.first; column < columns.end; column++) {
        prefetch_column(from, rows->at[0], rows->at[count - 1], column + COLUMNS_AHEAD);
        const char *run = grid_cell(from, 0, column);
        char *out = to.data + (size_t)(column - columns.first) * bytes;
        for (int i = 0; i < count; i++)
            memcpy(out + (size_t)i * to.stride, run + offsets[i], bytes);
    }
}

void grid_gather(const grid *from, const row_list *rows, infer_range columns, output_plane to) {
    if (from->across == (size_t)from->cell_bytes)
        for (int i = 0; i < rows->count; i++)
            memcpy(output_row(to, i), grid_cell(from, rows->at[i], columns.first),
                   (size_t)range_size(columns) * from->across);
    else if (from->cell_bytes == 1)
        transpose(from, rows, columns, to, 1);
    else if (from->cell_bytes == 2)
        transpose(from, rows, columns, to, 2);
    else
        transpose(from, rows, columns, to, 4);
}

/* ---- AWQ ---- */

enum { NIBBLES = 8, LANES = 4 };

/* Cells that are side by side in the file. */
typedef uint32_t words __attribute__((vector_size(LANES * sizeof(uint32_t))));

static inline void swap_squares(words square[NIBBLES], int size, uint32_t mask) {
#pragma GCC unroll 8
    for (int i = 0; i < NIBBLES; i++) {
        if (i & size)
            continue;
        words change = (square[i] >> 4 * size ^ square[i + size]) & mask;
        square[i + size] ^= change;
        square[i] ^= change << 4 * size;
    }
}

/* Each lane is 8 by 8 nibbles. Swapping the corners of ever smaller squares transposes them. */
static inline void transpose_nibbles(words square[NIBBLES]) {
    swap_squares(square, 4, 0x0000ffff);
    swap_squares(square, 2, 0x00ff00ff);
    swap_squares(square, 1, 0x0f0f0f0f);
}

/* Past the grid's edges, it gives zeros. */
static inline void load_square(words square[NIBBLES], const grid *from, int row, int column) {
    bool inside = row + LANES <= from->rows && column + NIBBLES <= from->columns &&
                  from->down == sizeof(uint32_t);
    for (int i = 0; inside && i < NIBBLES; i++)
        memcpy(&square[i], grid_cell(from, row, column + i), sizeof *square);
    for (int i = 0; !inside && i < NIBBLES; i++) {
        square[i] = (words){0};
        for (int lane = 0; lane < MIN(LANES, from->rows - row); lane++)
            square[i][lane] =
                column + i < from->columns ? grid_word(from, row + lane, column + i) : 0;
    }
}

void grid_gather_awq(const grid *from, const row_list *rows, infer_range columns, output_plane to) {
    enum { SQUARE_ROWS = NIBBLES * LANES };
    /* The listed rows that one square serves are a run. Each has its word's place in the square. */
    int run_ends[MAX_READ_ROWS], runs = 0;
    size_t places[MAX_READ_ROWS];
    for (int i = 0; i < rows->count; i++) {
        int row = rows->at[i];
        places[i] = (size_t)awq_shift(row) / 4 * sizeof(words) +
                    (size_t)(row / NIBBLES % LANES) * sizeof(uint32_t);
        if (i + 1 == rows->count || rows->at[i + 1] / SQUARE_ROWS != row / SQUARE_ROWS)
            run_ends[runs++] = i + 1;
    }
    for (int column = columns.first; column < columns.end; column += NIBBLES) {
        for (int i = 0; i < NIBBLES; i++)
            prefetch_column(from, rows->at[0] / NIBBLES, rows->at[rows->count - 1] / NIBBLES,
                            column + 2 * NIBBLES + i);
        char *out = to.data + (column - columns.first) / 2;
        for (int run = 0, i = 0; run < runs; run++) {
            words square[NIBBLES];
            load_square(square, from, rows->at[i] / SQUARE_ROWS * LANES, column);
            transpose_nibbles(square);
            for (const int end = run_ends[run]; i < end; i++)
                memcpy(out + (size_t)i * to.stride, (char *)square + places[i], sizeof(uint32_t));
        }
    }
}

void grid_visit_pages(const grid *g, infer_range rows, infer_range columns, page_action *visit) {
    if (!g->tensor)
        return;
    const char *first = grid_cell(g, rows.first, columns.first);
    visit(first, (size_t)(grid_cell(g, rows.end - 1, columns.end - 1) - first + g->cell_bytes));
}
