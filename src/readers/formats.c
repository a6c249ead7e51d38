#include "readers/formats.h"

static weight_format unless_floats_are_smaller(weight_format format, int columns) {
    weight_format floats = plain_format(DTYPE_F32);
    bool smaller = format_bytes(format, 1, (size_t)columns) < format_bytes(floats, 1, columns);
    return smaller ? format : floats;
}

weight_format format_of_slice(weight_format whole, infer_range columns) {
    if (format_is_plain(whole))
        return whole;
    /* Nothing is loaded into an empty slice, so it must have no scales to read. */
    if (range_size(columns) == 0)
        return plain_format(DTYPE_BF16);
    if (whole.indexed_blocks || whole.block == WHOLE_ROW || columns.first % whole.block == 0)
        return whole;
    whole.block = greatest_common_divisor(whole.block, columns.first);
    return unless_floats_are_smaller(whole, range_size(columns));
}

static bool is_integer(dtype element) {
    return element == DTYPE_I4 || element == DTYPE_I8;
}

static int common_block(int a, int b) {
    if (a == WHOLE_ROW || b == WHOLE_ROW)
        return a == WHOLE_ROW ? b : a;
    return greatest_common_divisor(a, b);
}

weight_format format_covering(weight_format a, weight_format b, int columns) {
    if (formats_equal(a, b))
        return a;
    if (format_is_plain(a) || format_is_plain(b) || is_integer(a.element) != is_integer(b.element))
        return plain_format(DTYPE_F32);
    weight_format both = {a.element, common_block(a.block, b.block),
                          a.scale == b.scale ? a.scale : DTYPE_F32, .zeros = a.zeros || b.zeros};
    if (a.element != b.element)
        both.element = is_integer(a.element) ? DTYPE_I8 : DTYPE_E4M3;
    if (both.element == DTYPE_E2M1 && both.scale == DTYPE_F32)
        both.element = DTYPE_E4M3;
    both.row_scales = both.element == DTYPE_E2M1 && a.row_scales;
    if (a.indexed_blocks || b.indexed_blocks) {
        if (format_blocks(a, columns) != format_blocks(b, columns))
            return plain_format(DTYPE_F32);
        both.indexed_blocks = format_blocks(a, columns);
        both.block = a.indexed_blocks ? a.block : b.block;
        return both;
    }
    return unless_floats_are_smaller(both, columns);
}
