#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "readers/formats.h"
#include "readers/quantizer.h"
#include "testing.h"

/* Neither is a multiple of anything that the quantizer works in. */
enum { ROWS = 37, COLUMNS = 301 };

static const dtype ELEMENTS[] = {DTYPE_I8, DTYPE_I4};

typedef struct {
    reader base;
    char bytes[ROWS][COLUMNS * sizeof(float)];
} plain_matrix;

typedef struct {
    float at[ROWS][COLUMNS];
} numbers;

static void put_bits(plain_matrix *m, int row, int column, uint32_t bits) {
    size_t size = dtype_size(m->base.format.element);
    memcpy(m->bytes[row] + (size_t)column * size, &bits, size);
}

/* It drops the bits that the type lacks. */
static void put(plain_matrix *m, int row, int column, float number) {
    uint32_t bits = float_to_bits(number);
    if (m->base.format.element == DTYPE_BF16)
        bits >>= 16;
    if (m->base.format.element == DTYPE_F16)
        bits = (bits >> 16 & 0x8000) | float_to_bits(fabsf(number) * 0x1p-112F) >> 13;
    put_bits(m, row, column, bits);
}

static float get(const plain_matrix *m, int row, int column) {
    return dtype_load(m->base.format.element, m->bytes[row], (size_t)column);
}

/* Nearly normal, with a deviation of 1. */
static plain_matrix *bell_shaped(dtype type) {
    enum { TERMS = 12 };
    static plain_matrix m;
    m.base = (reader){plain_format(type), COLUMNS, .in_place = {m.bytes[0], sizeof m.bytes[0]}};
    uint64_t state = 1;
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        float sum = -TERMS / 2.F;
        for (int term = 0; term < TERMS; term++) {
            state = state * 6364136223846793005U + 1442695040888963407U;
            sum += (float)(state >> 40) * 0x1p-24F;
        }
        put(&m, i / COLUMNS, i % COLUMNS, sum);
    }
    return &m;
}

/* Fills the slice's place in `out`. */
static bool quantize(const plain_matrix *m, dtype element, infer_range rows, infer_range columns,
                     numbers *out, infer_error *error) {
    quantized_matrix made = quantized_matrix_of(&m->base, element, (tensor_name){"the.weight"});
    slice_request wanted = {rows, columns, format_of_slice(made.base.format, columns)};
    slice_buffer memory = {0};
    weight_view view;
    bool ok = reader_slice(&made.base, wanted, NULL, &memory, &view, error);
    for (int row = 0; ok && row < range_size(rows); row++)
        for (int column = 0; column < range_size(columns); column++)
            out->at[rows.first + row][columns.first + column] = view_value(&view, row, column);
    free(memory.data);
    return ok;
}

static const numbers *whole(const plain_matrix *m, dtype element) {
    static numbers out;
    infer_error error;
    assert_ok(quantize(m, element, (infer_range){0, ROWS}, (infer_range){0, COLUMNS}, &out, &error),
              &error);
    return &out;
}

/* The weight of the greatest magnitude in a column's block. */
static float peak_of(const plain_matrix *m, int row, int column, int block) {
    float peak = 0;
    for (int i = column / block * block; i < MIN(ROUND_UP(column + 1, block), COLUMNS); i++)
        peak = fabsf(get(m, row, i)) > fabsf(peak) ? get(m, row, i) : peak;
    return peak;
}

TEST(eight_bits_are_within_half_a_step) {
    for (dtype type = DTYPE_BF16; type <= DTYPE_F32; type++) {
        const plain_matrix *m = bell_shaped(type);
        const numbers *got = whole(m, DTYPE_I8);
        for (int i = 0; i < ROWS * COLUMNS; i++) {
            int row = i / COLUMNS, column = i % COLUMNS;
            float step = fabsf(peak_of(m, row, column, INT8_BLOCK)) / 127 * (1 + 0x1p-7F);
            assert_true(fabsf(got->at[row][column] - get(m, row, column)) <= step / 2);
        }
    }
}

TEST(four_bits_beat_rounding_to_the_first_scale) {
    for (dtype type = DTYPE_BF16; type <= DTYPE_F32; type++) {
        const plain_matrix *m = bell_shaped(type);
        const numbers *got = whole(m, DTYPE_I4);
        double searched = 0, plain = 0;
        for (int i = 0; i < ROWS * COLUMNS; i++) {
            int row = i / COLUMNS, column = i % COLUMNS;
            float x = get(m, row, column), step = peak_of(m, row, column, INT4_BLOCK) / -8;
            searched += pow(got->at[row][column] - x, 2);
            plain += pow(fminf(rintf(x / step), 7) * step - x, 2);
        }
        assert_true(searched < 0.97 * plain);
    }
}

TEST(weights_on_a_grid_are_kept_exactly) {
    plain_matrix *m = bell_shaped(DTYPE_BF16);
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        int row = i / COLUMNS, column = i % COLUMNS;
        put(m, row, column,
            ldexpf((float)(column * 7 % 16 - 8), 4 * row - 70) * (row % 2 ? -3 : 1));
    }
    const numbers *got = whole(m, DTYPE_I4);
    for (int i = 0; i < ROWS * COLUMNS; i++)
        assert_true(got->at[i / COLUMNS][i % COLUMNS] == get(m, i / COLUMNS, i % COLUMNS));
}

TEST(zeros_and_subnormal_weights_become_zeros) {
    plain_matrix *m = bell_shaped(DTYPE_F32);
    for (int column = 0; column < COLUMNS; column++) {
        put(m, 0, column, 0);
        put(m, 1, column, column % 2 ? 1e-40F : -1e-44F);
    }
    for (size_t i = 0; i < COUNT_OF(ELEMENTS); i++) {
        const numbers *got = whole(m, ELEMENTS[i]);
        for (int column = 0; column < COLUMNS; column++)
            assert_true(got->at[0][column] == 0 && got->at[1][column] == 0);
    }
}

TEST(any_slice_has_the_same_weights) {
    static const infer_range slices[][2] = {
        {{0, 1}, {0, 1}}, {{3, 22}, {128, 256}}, {{16, 37}, {40, 200}}, {{5, 6}, {33, COLUMNS}}};
    const plain_matrix *m = bell_shaped(DTYPE_BF16);
    static numbers part;
    infer_error error;
    for (size_t i = 0; i < COUNT_OF(ELEMENTS); i++) {
        const numbers *all = whole(m, ELEMENTS[i]);
        for (size_t j = 0; j < COUNT_OF(slices); j++) {
            infer_range rows = slices[j][0], columns = slices[j][1];
            assert_ok(quantize(m, ELEMENTS[i], rows, columns, &part, &error), &error);
            for (int row = rows.first; row < rows.end; row++)
                assert_memory_equal(&part.at[row][columns.first], &all->at[row][columns.first],
                                    (size_t)range_size(columns) * sizeof(float));
        }
    }
}

TEST(infinity_and_nan_are_refused) {
    static const uint32_t special[PLAIN_DTYPES][2] = {[DTYPE_BF16] = {0xff80, 0x7fc1},
                                                      [DTYPE_F16] = {0xfc00, 0x7c01},
                                                      [DTYPE_F32] = {0xff800000, 0x7f800001}};
    static numbers out;
    for (int i = 0; i < 4 * PLAIN_DTYPES; i++) {
        plain_matrix *m = bell_shaped((dtype)(i / 4));
        put_bits(m, i % 2 ? ROWS - 1 : 3, i % 2 ? COLUMNS - 1 : 70, special[i / 4][i % 2]);
        infer_error error;
        assert_false(quantize(m, ELEMENTS[i / 2 % 2], (infer_range){0, ROWS},
                              (infer_range){0, COLUMNS}, &out, &error));
        assert_int_equal(error.status, INFER_ERROR_FILE);
        assert_contains(error.message, "the.weight");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(eight_bits_are_within_half_a_step),
        cmocka_unit_test(four_bits_beat_rounding_to_the_first_scale),
        cmocka_unit_test(weights_on_a_grid_are_kept_exactly),
        cmocka_unit_test(zeros_and_subnormal_weights_become_zeros),
        cmocka_unit_test(any_slice_has_the_same_weights),
        cmocka_unit_test(infinity_and_nan_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
