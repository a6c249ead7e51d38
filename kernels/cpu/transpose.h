/* Turns rows of a matrix into lines of a panel, with vectors that every CPU has. */
#pragma once

#include "cpu/layout.h"

enum { QUAD = 4 };
typedef uint32_t quad __attribute__((vector_size(QUAD * sizeof(uint32_t))));

/* A line has 32 bits of each of a panel's rows. */
typedef quad four_lines[QUAD][PANEL_ROWS / QUAD];

static inline quad first_halves(quad a, quad b) {
    return (quad){a[0], b[0], a[1], b[1]};
}

static inline quad second_halves(quad a, quad b) {
    return (quad){a[2], b[2], a[3], b[3]};
}

/* Reads a quad from each of PANEL_ROWS rows, which lie `stride` bytes apart. */
static inline void transpose(four_lines lines, const char *numbers, size_t stride) {
    for (size_t i = 0; i < PANEL_ROWS / QUAD; i++) {
        quad rows[QUAD];
        for (size_t row = 0; row < QUAD; row++)
            memcpy(&rows[row], numbers + (i * QUAD + row) * stride, sizeof(quad));
        quad even = first_halves(rows[0], rows[2]);
        quad odd = first_halves(rows[1], rows[3]);
        lines[0][i] = first_halves(even, odd);
        lines[1][i] = second_halves(even, odd);
        even = second_halves(rows[0], rows[2]);
        odd = second_halves(rows[1], rows[3]);
        lines[2][i] = first_halves(even, odd);
        lines[3][i] = second_halves(even, odd);
    }
}
