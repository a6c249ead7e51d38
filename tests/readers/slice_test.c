/* Any slice of a matrix, in any format that may hold it, has the matrix's own weights. */
#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/pool.h"
#include "readers/formats.h"
#include "readers/random.h"
#include "readers/stored.h"
#include "testing.h"

enum { ROWS = 150, COLUMNS = 200, THREADS = 3 };

static const weight_format FORMATS[] = {
    {DTYPE_I4, 32, .scale = DTYPE_F16},
    {DTYPE_I4, 7, DTYPE_BF16, .zeros = true},
    {DTYPE_I4, 32, DTYPE_F16, .zeros = true, .indexed_blocks = DIVIDE_UP(COLUMNS, 32)},
    {DTYPE_I8, WHOLE_ROW, .scale = DTYPE_F32},
    {DTYPE_I8, 48, DTYPE_F16, .zeros = true},
    {DTYPE_E4M3, 128, .scale = DTYPE_F32},
    {DTYPE_E2M1, 16, DTYPE_E4M3, .row_scales = true},
    {DTYPE_E2M1, 32, .scale = DTYPE_E8M0},
};
static const random_block ORIGIN = {.seed = 5, .first_row = 3, .scale = 0.125F};

static weight_view read_slice(const reader *from, slice_request wanted, pool *workers,
                              slice_buffer *memory) {
    weight_view view;
    infer_error error;
    assert_ok(reader_slice(from, wanted, workers, memory, &view, &error), &error);
    assert_true(formats_equal(view.format, wanted.format));
    assert_int_equal(view.first_column, 0);
    return view;
}

static weight_view read_all(const reader *from, slice_buffer *memory) {
    return read_slice(from, (slice_request){{0, ROWS}, {0, COLUMNS}, from->format}, NULL, memory);
}

static void assert_part_of(const weight_view *part, const weight_view *whole, slice_request place) {
    for (int row = 0; row < range_size(place.rows); row++)
        for (int column = 0; column < range_size(place.columns); column++)
            if (view_value(part, row, column) !=
                view_value(whole, place.rows.first + row, place.columns.first + column))
                fail_msg("row %d, column %d, from column %d", row, column, place.columns.first);
}

TEST(slices_have_the_weights_of_the_whole) {
    static const infer_range cuts[] = {{0, COLUMNS}, {64, 130}, {40, 41}, {12, 199}, {33, 100}};
    infer_error error;
    pool *workers = pool_create(THREADS, false, &error);
    assert_ok(workers, &error);
    slice_buffer of_whole = {0}, of_part = {0};
    for (const weight_format *own = FORMATS; own < FORMATS + COUNT_OF(FORMATS); own++) {
        random_matrix source = random_matrix_of(*own, COLUMNS, ORIGIN);
        weight_view whole = read_all(&source.base, &of_whole);
        for (size_t other = 0; other < COUNT_OF(FORMATS); other++) {
            weight_format both = format_covering(*own, FORMATS[other], COLUMNS);
            for (size_t cut = 0; cut < COUNT_OF(cuts); cut++) {
                slice_request wanted = {{9, 44}, cuts[cut], format_of_slice(both, cuts[cut])};
                weight_view part = read_slice(&source.base, wanted, workers, &of_part);
                assert_part_of(&part, &whole, wanted);
            }
        }
    }
    free(of_whole.data);
    free(of_part.data);
    pool_destroy(workers);
}

TEST(mixes_and_cuts_stay_narrow) {
    weight_format integers = {DTYPE_I8, 16, DTYPE_F16, .zeros = true};
    assert_true(formats_equal(format_covering(FORMATS[0], FORMATS[4], COLUMNS), integers));
    weight_format floats = {DTYPE_E4M3, 16, .scale = DTYPE_F32};
    assert_true(formats_equal(format_covering(FORMATS[5], FORMATS[6], COLUMNS), floats));
    assert_true(formats_equal(format_covering(FORMATS[0], FORMATS[2], COLUMNS), FORMATS[2]));
    assert_int_equal(format_of_slice(FORMATS[5], (infer_range){192, 384}).block, 64);
    assert_int_equal(format_of_slice(FORMATS[3], (infer_range){5, 9}).block, WHOLE_ROW);
}

TEST(random_weights_have_about_the_size_of_plain_ones) {
    slice_buffer memory = {0};
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        random_matrix source = random_matrix_of(FORMATS[i], COLUMNS, ORIGIN);
        weight_view whole = read_all(&source.base, &memory);
        double sum = 0, squares = 0;
        for (int at = 0; at < ROWS * COLUMNS; at++) {
            double number = view_value(&whole, at / COLUMNS, at % COLUMNS) / ORIGIN.scale;
            sum += number;
            squares += number * number;
        }
        assert_true(fabs(sum) < 0.02 * ROWS * COLUMNS);
        assert_in_range(100 * sqrt(squares / (ROWS * COLUMNS)), 30, 80);
    }
    free(memory.data);
}

TEST(elements_in_the_held_form_are_not_copied) {
    static const char elements[ROWS][COLUMNS / 2], scales[ROWS][2];
    const tensor file = {.name = "any"};
    stored_matrix stored = {{{DTYPE_I4, WHOLE_ROW, .scale = DTYPE_F16}, .columns = COLUMNS},
                            .rows = {.first = 1, .run_rows = 1, .run_step = 2},
                            .elements = {&file, *elements, ROWS, COLUMNS / 8, 4, COLUMNS / 2, 4},
                            .scales = {&file, *scales, ROWS, 1, 2, 2, 2},
                            .element_packing = PACKING_UNSIGNED,
                            .scale_type = DTYPE_F16,
                            .scale_rows = 1};
    stored_matrix_finish(&stored);
    slice_buffer memory = {0};
    slice_request wanted = {{3, 9}, {20, 90}, stored.base.format};
    weight_view view = read_slice(&stored.base, wanted, NULL, &memory);
    assert_ptr_equal(view_row(&view, 1), &elements[9][10]);
    free(memory.data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slices_have_the_weights_of_the_whole),
        cmocka_unit_test(mixes_and_cuts_stay_narrow),
        cmocka_unit_test(random_weights_have_about_the_size_of_plain_ones),
        cmocka_unit_test(elements_in_the_held_form_are_not_copied),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
