/* Lossless 12-bit packing of BF16 weights. Decode is bound by memory bandwidth, so a quarter fewer
 * bytes is worth some arithmetic.
 *
 * A group is GROUP_COLUMNS columns of a panel: four cache lines, each a pair of columns. In a
 * trained model, 99 groups in 100 have exponents within 15 of their least, the group's base. With
 * the base subtracted, bits 11 to 14 of each number are free, and the first three lines hold the
 * fourth there. Any other group is raw: three lines as they are, and the fourth in `overflow`.
 *
 * A matrix is every group's base, then every group's three lines, then every group's overflow line.
 * So it takes as much memory as plain BF16, and a matmul reads three quarters of that. */
#pragma once

#include "cpu/layout.h"

enum {
    GROUP_PAIRS = 4,
    GROUP_COLUMNS = 2 * GROUP_PAIRS,
    CODE_LINES = GROUP_PAIRS - 1,
    CODE_BYTES = CODE_LINES * LINE_BYTES,
    RAW_BASE = 255,
};

/* A pair of columns of a panel. */
typedef uint32_t pair_line[PANEL_ROWS];

/* A matrix's groups, panel by panel. */
typedef struct {
    uint8_t *bases;
    pair_line (*codes)[CODE_LINES];
    pair_line *overflow;
} compact_groups;

/* The group that holds a column of a panel. */
static inline size_t compact_index(const matrix *weight, int panel, int column) {
    return (size_t)panel * DIVIDE_UP((size_t)weight->columns, GROUP_COLUMNS) +
           (size_t)(column / GROUP_COLUMNS);
}

static inline size_t compact_count(const matrix *weight) {
    return compact_index(weight, DIVIDE_UP(weight->rows, PANEL_ROWS), 0);
}

static inline size_t compact_bytes(const matrix *weight) {
    size_t count = compact_count(weight);
    return ROUND_UP(count, LINE_BYTES) + count * GROUP_PAIRS * LINE_BYTES;
}

static inline compact_groups compact_groups_of(const matrix *weight) {
    size_t count = compact_count(weight);
    char *codes = (char *)weight->data + ROUND_UP(count, LINE_BYTES);
    return (compact_groups){weight->data, (void *)codes, (void *)(codes + count * CODE_BYTES)};
}

/* These take a 32-bit lane, or a vector of them, and work on both of its halves. */
#define IN_BOTH_HALVES(bits) (0x10001U * (bits))
#define BLEND_BITS(mask, set, clear) ((((set) ^ (clear)) & IN_BOTH_HALVES(mask)) ^ (clear))
/* The code of the fourth line, from the other three. Its own free bits hold anything. */
#define FOURTH_CODE(first, second, third)                                                          \
    BLEND_BITS(0x00ff, BLEND_BITS(0x000f, (first) >> 11, (second) >> 7),                           \
               BLEND_BITS(0x0700, (third) >> 3, (third) << 1))
#define DECODED(code, base) (((code)&IN_BOTH_HALVES(0x87ff)) + IN_BOTH_HALVES(1U << 7) * (base))

/* With compact_bytes, the functions of its row in CPU_FORMATS. */
void compact_pack(const matrix *to, infer_range rows, infer_range columns, const weight_view *from);
void compact_widen(float *out, const matrix *from, infer_range rows, infer_range columns);
