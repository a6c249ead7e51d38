#include "readers/random.h"

#include "base/numbers.h"

#define EACH_NIBBLE 0x11111111U
#define EACH_BYTE 0x01010101U

typedef enum { FOR_ELEMENTS, FOR_BLOCKS } purpose;

static uint32_t mix(uint32_t bits) {
    bits = (bits ^ bits >> 16) * 0x85ebca6bU;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35U;
    return bits ^ bits >> 16;
}

static uint32_t row_seed(const random_matrix *self, int row, purpose which) {
    return mix(mix(self->origin.seed + which) + (uint32_t)(self->origin.first_row + row));
}

/* A word of elements whose mean is 0, and none of which is NaN. */
static inline uint32_t as_elements(dtype element, uint32_t bits) {
    if (element == DTYPE_E4M3)
        return (bits & 0x9f * EACH_BYTE) | 0x40 * EACH_BYTE;
    if (element == DTYPE_E2M1)
        return bits;
    if (element == DTYPE_I8)
        return bits | EACH_BYTE;
    uint32_t nonzero = (bits | bits >> 1 | bits >> 2 | bits >> 3) & EACH_NIBBLE;
    return bits | (nonzero ^ EACH_NIBBLE) << 3;
}

/* About the largest of them. */
static float element_reach(dtype element) {
    return element == DTYPE_I8 ? 128 : element == DTYPE_E4M3 ? 32 : element == DTYPE_I4 ? 8 : 4;
}

/* For a positive number of 4 significant bits. E8M0 drops all but the first. */
static void store_scale(dtype type, char *to, float scale) {
    uint32_t bits = float_to_bits(scale);
    if (type == DTYPE_BF16)
        bits >>= 16;
    else if (type == DTYPE_F16)
        bits = float_to_bits(scale * 0x1p-112F) >> 13;
    else if (type == DTYPE_E4M3)
        bits = float_to_bits(scale * 0x1p-120F) >> 20;
    else if (type == DTYPE_E8M0)
        bits >>= 23;
    memcpy(to, &bits, dtype_size(type));
}

static void fill_elements(dtype element, uint32_t seed, infer_range columns, char *to) {
    const int fields = 32 / (int)dtype_traits_of(element).bits;
    const int first = columns.first / fields, count = DIVIDE_UP(range_size(columns), fields);
    for (int i = 0; i < count; i++) {
        uint32_t word = as_elements(element, mix(seed ^ (uint32_t)(first + i) * 0x9e3779b1U));
        memcpy(to + (size_t)i * sizeof word, &word, sizeof word);
    }
}

static void fill_blocks(const random_matrix *self, uint32_t seed, infer_range columns,
                        const reader_output *to, int row) {
    const weight_format *format = &self->base.format;
    float usual = self->origin.scale / element_reach(format->element);
    if (format->row_scales) {
        store_scale(DTYPE_F32, output_row(to->row_scales, row), usual);
        usual = 1;
    }
    int first = format->indexed_blocks ? 0 : columns.first / format->block;
    for (int i = 0; i < format_blocks(*format, range_size(columns)); i++) {
        uint32_t bits = mix(seed ^ (uint32_t)(first + i) * 0x9e3779b1U);
        store_scale(format->scale,
                    output_row(to->scales, row) + (size_t)i * dtype_size(format->scale),
                    usual * (float)(6 + bits % 4) / 8);
        if (format->zeros)
            output_row(to->zeros, row)[i] = (char)((int)(bits / 4 % 3) - 1);
    }
}

static bool read_scaled(const reader *base, infer_range rows, infer_range columns,
                        const reader_output *to, infer_error *error) {
    (void)error;
    const random_matrix *self = (const random_matrix *)base;
    for (int i = 0; i < range_size(rows); i++) {
        fill_elements(base->format.element, row_seed(self, rows.first + i, FOR_ELEMENTS), columns,
                      output_row(to->elements, i));
        fill_blocks(self, row_seed(self, rows.first + i, FOR_BLOCKS), columns, to, i);
    }
    return true;
}

static bool read_plain(const reader *base, infer_range rows, infer_range columns,
                       const reader_output *to, infer_error *error) {
    (void)error;
    const random_block origin = ((const random_matrix *)base)->origin;
    for (int row = rows.first; row < rows.end; row++) {
        float *out = (void *)output_row(to->elements, row - rows.first);
        for (int i = 0; i < range_size(columns); i++)
            out[i] = random_weight(origin, row, columns.first + i);
    }
    return true;
}

/* A shuffle, as the multiplier is a prime above any width. All matrices of a width share it. */
static int block_of(const reader *base, int column) {
    const uint64_t prime = 2654435761U;
    return (int)((uint64_t)column * prime % (uint64_t)base->columns) / base->format.block;
}

random_matrix random_matrix_of(weight_format format, int columns, random_block origin) {
    if (format_is_plain(format))
        return (random_matrix){{plain_format(DTYPE_F32), columns, .read = read_plain}, origin};
    return (random_matrix){{format, columns, .read = read_scaled, .block_of = block_of}, origin};
}
