#include "cuda/quantized.h"
#include "layout.h"

/* Those that format.h lists. */
static bool has_kernels(weight_format format) {
    switch (format.element) {
    case DTYPE_I4:
    case DTYPE_I8:
        return (int)format.scale < PLAIN_DTYPES && !format.row_scales;
    case DTYPE_E4M3:
        return format.scale == DTYPE_F32 && !format.zeros && !format.row_scales;
    case DTYPE_E2M1:
        return !format.zeros &&
               (format.scale == DTYPE_E4M3 || (format.scale == DTYPE_E8M0 && !format.row_scales));
    default:
        return false;
    }
}

matrix gpu_choose_format(int rows, int columns, weight_format stored, matrix_use use) {
    if (use == USE_EXACT)
        return (matrix){NULL, rows, columns, plain_format(DTYPE_F32), LAYOUT_F32};
    if (!format_is_plain(stored) && has_kernels(stored))
        return (matrix){NULL, rows, columns, stored, LAYOUT_PACKED};
    return (matrix){NULL, rows, columns, plain_format(DTYPE_BF16), LAYOUT_BF16};
}

size_t gpu_row_pitch(const matrix *shape) {
    return dtype_bytes(shape->format.element, (size_t)padded_columns(shape->columns));
}

size_t gpu_matrix_bytes(const matrix *shape) {
    if (shape->layout != LAYOUT_PACKED)
        return (size_t)shape->rows * gpu_row_pitch(shape);
    return shape->rows > 0 && shape->columns > 0 ? packed_of(shape).bytes : 0;
}
