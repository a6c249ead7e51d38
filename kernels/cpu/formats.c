#include "cpu/formats.h"

#include <math.h>

#include "cpu/compact.h"
#include "cpu/packing.h"
#include "cpu/quantized.h"

const cpu_format CPU_FORMATS[] = {
    [LAYOUT_COMPACT] = {DTYPE_BF16, false, compact_bytes, compact_pack, compact_widen},
    [LAYOUT_BF16] = {DTYPE_BF16, false, panels_bytes, panels_pack, panels_widen},
    [LAYOUT_F16] = {DTYPE_F16, false, panels_bytes, panels_pack, panels_widen},
    [LAYOUT_F32] = {DTYPE_F32, false, panels_bytes, panels_pack, panels_widen},
    [LAYOUT_I4] = {DTYPE_I4, true, quantized_bytes, quantized_pack, quantized_widen},
    [LAYOUT_I8] = {DTYPE_I8, true, quantized_bytes, quantized_pack, quantized_widen},
    [LAYOUT_E4M3] = {DTYPE_E4M3, true, quantized_bytes, quantized_pack, quantized_widen},
    [LAYOUT_E2M1] = {DTYPE_E2M1, true, quantized_bytes, quantized_pack, quantized_widen},
};

matrix cpu_matrix(int rows, int columns, weight_format stored) {
    for (int layout = 0; layout < (int)COUNT_OF(CPU_FORMATS); layout++)
        if (CPU_FORMATS[layout].element == stored.element &&
            CPU_FORMATS[layout].scaled != format_is_plain(stored))
            return (matrix){NULL, rows, columns, stored, layout};
    return (matrix){NULL, rows, columns, plain_format(DTYPE_F32), LAYOUT_F32};
}

/* For numbers that F16 holds exactly. */
static uint16_t f16_from_exact(float number) {
    uint32_t sign = float_to_bits(number) >> 16 & 0x8000;
    float magnitude = fabsf(number);
    if (magnitude < 0x1p-14F)
        return (uint16_t)(sign | (uint32_t)(magnitude * 0x1p24F));
    return (uint16_t)(sign | float_to_bits(magnitude * 0x1p-112F) >> 13);
}

typedef union {
    float wide[STRIP_COLUMNS];
    uint16_t narrow[STRIP_COLUMNS];
} strip_row;

static void fill_randomly(strip_row *to, dtype type, random_block from, int row, int column) {
    if (type == DTYPE_F32)
        for (int i = 0; i < STRIP_COLUMNS; i++)
            to->wide[i] = random_weight(from, row, column + i);
    else if (type == DTYPE_F16)
        for (int i = 0; i < STRIP_COLUMNS; i++)
            to->narrow[i] = f16_from_exact(random_weight(from, row, column + i));
    else
        for (int i = 0; i < STRIP_COLUMNS; i++)
            to->narrow[i] = (uint16_t)(float_to_bits(random_weight(from, row, column + i)) >> 16);
}

void pack_random_rows(const matrix *to, infer_range rows, random_block from) {
    strip_row strip[PANEL_ROWS];
    weight_view view = {to->format, .elements = {(const char *)strip, sizeof *strip}};
    for (int column = 0; column < to->columns; column += STRIP_COLUMNS) {
        for (int row = 0; row < rows.end - rows.first; row++)
            fill_randomly(&strip[row], to->format.element, from, row, column);
        infer_range columns = {column, MIN(column + STRIP_COLUMNS, to->columns)};
        CPU_FORMATS[to->layout].pack(to, rows, columns, &view);
    }
}
