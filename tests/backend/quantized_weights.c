#include "quantized_weights.h"

#include "base/numbers.h"

static uint8_t random_byte(uint32_t seed, int row, int column) {
    return (uint8_t)(128 + 128 * (double)noise(seed, row, column));
}

/* Unaligned, and with no NaN as E4M3. */
static plane random_plane(test_device *dev, uint32_t seed, dtype type, int rows, int count) {
    size_t stride = dtype_bytes(type, (size_t)count);
    char *data = (char *)test_device_host(dev, (size_t)rows * stride + 1, 1) + 1;
    for (int row = 0; row < rows; row++) {
        for (int i = 0; i < (int)stride; i++) {
            uint8_t byte = random_byte(seed, row, i);
            data[row * stride + i] = (char)(type == DTYPE_E4M3 && byte % 128 == 127 ? 0 : byte);
        }
    }
    return (plane){data, stride};
}

static plane random_scales(test_device *dev, uint32_t seed, dtype type, int rows, int count) {
    plane made = random_plane(dev, seed, type, rows, count);
    for (int i = 0; type != DTYPE_E4M3 && i < rows * count; i++) {
        float wide = noise(seed, i, 0) / 16;
        uint16_t narrow = type == DTYPE_BF16  ? bf16_from_float(wide)
                          : type == DTYPE_F16 ? float_to_bits(wide) & 0xafff
                                              : 120 + float_to_bits(wide) % 7;
        memcpy((char *)made.data + i * dtype_size(type),
               type == DTYPE_F32 ? (void *)&wide : (void *)&narrow, dtype_size(type));
    }
    return made;
}

/* An I4's zero is at most 120. */
static plane random_zeros(test_device *dev, dtype element, int rows, int count) {
    plane made = random_plane(dev, 3, DTYPE_I8, rows, count);
    int8_t *zeros = (int8_t *)made.data;
    for (int i = 0; element == DTYPE_I4 && i < rows * count; i++)
        zeros[i] = (int8_t)MIN(zeros[i], 120);
    return made;
}

weight_view random_view(test_device *dev, weight_format format, int rows, int columns) {
    int blocks = format_blocks(format, columns);
    uint16_t *index = test_device_host(dev, columns, sizeof *index);
    for (int i = 0; i < columns; i++)
        index[i] = (uint16_t)((random_byte(5, 0, i) * 256 + random_byte(5, 1, i)) % blocks);
    return (weight_view){format,
                         .elements = random_plane(dev, 1, format.element, rows, columns),
                         .scales = random_scales(dev, 2, format.scale, rows, blocks),
                         .zeros = random_zeros(dev, format.element, rows, blocks),
                         .row_scales = random_scales(dev, 4, DTYPE_F32, rows, 1),
                         .index = index};
}

void load_into(test_device *dev, const matrix *to, weight_view from) {
    infer_error error;
    for (infer_range rows = {0, 0}; rows.end < to->rows;) {
        rows = (infer_range){rows.end, MIN(9 * rows.end + 5, to->rows)};
        weight_view piece = view_from(from, rows.first, 0);
        assert_ok(dev->backend->load_rows(dev->device, to, rows, &piece, &error), &error);
    }
}

matrix load_as_it_is(test_device *dev, weight_view from, int rows, int columns) {
    matrix made = dev->backend->choose_format(rows, columns, from.format, USE_DENSE);
    assert_true(formats_equal(made.format, from.format));
    made.data = test_device_upload_garbage(dev, dev->backend->matrix_bytes(&made));
    load_into(dev, &made, from);
    return made;
}
