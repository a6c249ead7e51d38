#include "cpu/compact.h"

#include "cpu/formats.h"
#include "cpu/transpose.h"

enum { EXPONENT_BITS = 0x7f80, EXPONENT_SHIFT = 7, WIDEST_SPREAD = 15 };

static uint8_t base_of(const void *lines) {
    int16_t numbers[PANEL_ROWS * GROUP_COLUMNS];
    memcpy(numbers, lines, sizeof numbers);
    int16_t least = EXPONENT_BITS;
    int16_t most = 0;
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        int16_t exponent = (int16_t)(numbers[i] & EXPONENT_BITS);
        least = (int16_t)MIN(least, exponent);
        most = (int16_t)MAX(most, exponent);
    }
    return (most - least) >> EXPONENT_SHIFT <= WIDEST_SPREAD ? least >> EXPONENT_SHIFT : RAW_BASE;
}

/* Sets a group from GROUP_COLUMNS numbers of each of its rows, which lie `stride` bytes apart. */
static void put_group(const compact_groups *to, size_t group, const void *numbers, size_t stride) {
    four_lines lines;
    transpose(lines, numbers, stride);
    uint8_t base = base_of(lines);
    pair_line *codes = to->codes[group];
    to->bases[group] = base;
    if (base == RAW_BASE) {
        memcpy(codes, lines, CODE_BYTES);
        memcpy(to->overflow[group], lines[CODE_LINES], LINE_BYTES);
        return;
    }
    uint32_t offset = IN_BOTH_HALVES((uint32_t)base << EXPONENT_SHIFT);
    for (size_t i = 0; i < PANEL_ROWS / QUAD; i++) {
        quad fourth = lines[CODE_LINES][i] - offset;
        quad pieces[CODE_LINES] = {
            (fourth & IN_BOTH_HALVES(0x000f)) << 11,
            (fourth & IN_BOTH_HALVES(0x00f0)) << 7,
            (fourth & IN_BOTH_HALVES(0x0700)) << 3 | (fourth & IN_BOTH_HALVES(0x8000)) >> 1,
        };
        for (size_t line = 0; line < CODE_LINES; line++) {
            quad code = (lines[line][i] - offset) | pieces[line];
            memcpy(&codes[line][i * QUAD], &code, sizeof code);
        }
    }
}

/* One row's pair of BF16 numbers. */
static uint32_t pair_of(compact_groups from, size_t group, int pair, int row) {
    pair_line *codes = from.codes[group];
    if (from.bases[group] == RAW_BASE)
        return pair < CODE_LINES ? codes[pair][row] : from.overflow[group][row];
    uint32_t code = pair < CODE_LINES ? codes[pair][row]
                                      : FOURTH_CODE(codes[0][row], codes[1][row], codes[2][row]);
    return DECODED(code, from.bases[group]);
}

void compact_widen(float *out, const matrix *from, infer_range rows, infer_range columns) {
    compact_groups groups = compact_groups_of(from);
    int first = rows.first % PANEL_ROWS, end = first + rows.end - rows.first;
    for (int column = columns.first; column < columns.end; column++) {
        size_t group = compact_index(from, rows.first / PANEL_ROWS, column);
        int shift = column % 2 * 16;
        for (int row = first; row < end; row++)
            *out++ = bf16_to_float(
                (uint16_t)(pair_of(groups, group, column % GROUP_COLUMNS / 2, row) >> shift));
    }
}

/* Packs up to STRIP_COLUMNS. It reads back the panel's earlier rows, and zeroes its later ones. */
static void pack_strip(const matrix *to, infer_range rows, infer_range columns,
                       const weight_view *from) {
    uint16_t strip[PANEL_ROWS][STRIP_COLUMNS] = {0};
    compact_groups groups = compact_groups_of(to);
    int panel = rows.first / PANEL_ROWS, count = columns.end - columns.first;
    for (int row = 0; row < rows.first % PANEL_ROWS; row++) {
        for (int i = 0; i < count; i += 2) {
            uint32_t both = pair_of(groups, compact_index(to, panel, columns.first + i),
                                    i % GROUP_COLUMNS / 2, row);
            memcpy(&strip[row][i], &both, sizeof both);
        }
    }
    for (int row = rows.first; row < rows.end; row++)
        memcpy(strip[row % PANEL_ROWS], view_row(from, row - rows.first),
               (size_t)count * sizeof **strip);
    for (int i = 0; i < count; i += GROUP_COLUMNS)
        put_group(&groups, compact_index(to, panel, columns.first + i), &strip[0][i],
                  sizeof *strip);
}

/* Takes a panel's whole groups straight from the source, and returns the column after them.
 * Meanwhile it prefetches the rows of the next panel, in the order of their addresses. */
static int pack_whole_groups(const matrix *to, int panel, infer_range columns,
                             const weight_view *from) {
    enum { ROW_BYTES = GROUP_COLUMNS * sizeof(uint16_t) };
    compact_groups groups = compact_groups_of(to);
    const char *numbers = view_row(from, 0);
    size_t stride = from->elements.stride, first = compact_index(to, panel, columns.first);
    size_t count = (size_t)(columns.end - columns.first) / GROUP_COLUMNS;
    uintptr_t next_row = (uintptr_t)numbers + PANEL_ROWS * stride;
    for (size_t i = 0, ahead = 0; i < count; i++) {
        for (int line = 0; line < GROUP_PAIRS; line++) {
            prefetch_far(next_row + ahead);
            ahead += LINE_BYTES;
            if (ahead >= count * ROW_BYTES) {
                next_row += stride;
                ahead = 0;
            }
        }
        put_group(&groups, first + i, numbers + i * ROW_BYTES, stride);
    }
    return columns.first + (int)count * GROUP_COLUMNS;
}

void compact_pack(const matrix *to, infer_range rows, infer_range columns,
                  const weight_view *from) {
    bool whole = rows.end - rows.first == PANEL_ROWS;
    int done =
        whole ? pack_whole_groups(to, rows.first / PANEL_ROWS, columns, from) : columns.first;
    for (int column = done; column < columns.end; column += STRIP_COLUMNS) {
        weight_view strip = view_from(*from, 0, column - columns.first);
        pack_strip(to, rows, (infer_range){column, MIN(column + STRIP_COLUMNS, columns.end)},
                   &strip);
    }
}
