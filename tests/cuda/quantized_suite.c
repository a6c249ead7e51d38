#include "quantized_suite.h"

#include <math.h>
#include <stdio.h>

#include "base/numbers.h"
#include "experts_case.h"
#include "quantized_weights.h"

/* Their blocks suit the kernels that round no weight. */
static const weight_format USUAL[] = {
    {DTYPE_I4, 32, .scale = DTYPE_F16},
    {DTYPE_I8, 64, DTYPE_BF16, .zeros = true},
    {DTYPE_E4M3, 128, .scale = DTYPE_F32},
    {DTYPE_E2M1, 32, .scale = DTYPE_E8M0},
    {DTYPE_E2M1, 16, DTYPE_E4M3, .row_scales = true},
    {DTYPE_I4, 128, DTYPE_F32, .zeros = true},
    {DTYPE_I8, WHOLE_ROW, .scale = DTYPE_F32},
    {DTYPE_E2M1, 16, .scale = DTYPE_E4M3},
};

static const weight_format ODD[] = {
    {DTYPE_I4, 128, DTYPE_F16, .zeros = true, .indexed_blocks = 5},
    {DTYPE_I4, 1, DTYPE_BF16, .zeros = true},
    {DTYPE_I8, 32, DTYPE_F32, .indexed_blocks = 300},
    {DTYPE_I8, 96, DTYPE_F16, .zeros = true},
    {DTYPE_E4M3, 3, .scale = DTYPE_F32},
    {DTYPE_E2M1, 8, .scale = DTYPE_E8M0},
    {DTYPE_E2M1, 2, DTYPE_E4M3, .row_scales = true},
};

enum { FORMATS = COUNT_OF(USUAL) + COUNT_OF(ODD), MOST_TILED_ROWS = 256 };

static weight_format format_number(size_t i) {
    return i % FORMATS < COUNT_OF(USUAL) ? USUAL[i % FORMATS] : ODD[i % FORMATS - COUNT_OF(USUAL)];
}

static double rounding_of(size_t format) {
    return format % FORMATS < COUNT_OF(USUAL) ? 0 : BF16_ERROR;
}

static test_device open_within(void **state, gpu_switches switches, step_limits limits) {
    limits.quantized.count = 1; /* so that the kernels are loaded ahead */
    return test_device_open_within(*state, (group_options){.switches = switches}, limits);
}

static test_device open_rig(void **state, gpu_switches switches) {
    return open_within(state, switches, test_device_limits(0));
}

static tensor run_into(test_device *dev, call op, tensor out) {
    batch step = test_device_prompt(dev, out.rows);
    step.tokens = step.positions;
    test_device_step(dev, &step, &op, 1);
    tensor_read(dev, &out);
    return out;
}

static tensor project(test_device *dev, const tensor *in, matrix weight, const float *bias) {
    tensor out = tensor_new(dev, in->rows, weight.rows, true);
    return run_into(dev, (call){OP_LINEAR, .linear = {in->on_device, out.on_device, weight, bias}},
                    out);
}

/* ---- Embeddings and loading ---- */

/* It looks up `count` tokens from 0, in a table that starts at `first_token`. */
static void check_embed(test_device *dev, weight_format format, int rows, int columns,
                        int first_token, int count) {
    weight_view view = random_view(dev, format, rows, columns);
    tensor out = tensor_new(dev, count, columns, true);
    matrix table = load_as_it_is(dev, view, rows, columns);
    run_into(dev, (call){OP_EMBED, .embed = {table, first_token, out.on_device}}, out);
    for (int row = 0; row < count; row++) {
        bool held = row >= first_token && row < first_token + rows;
        for (int i = 0; i < columns; i++)
            check_close("embed", row, i, *tensor_at(&out, row, i),
                        held ? view_value(&view, row - first_token, i) : 0, 0);
    }
}

static void embeds_every_format_exactly(void **state) {
    test_device dev = open_rig(state, (gpu_switches){0});
    for (size_t i = 0; i < FORMATS; i++) {
        check_embed(&dev, format_number(i), 9, 331, 1, 11);
        check_embed(&dev, format_number(i), i % 2, 1, 0, 2);
    }
    test_device_close(&dev);
}

/* The second piece of the load is more than one pinned buffer holds. */
static void loads_large_pieces(void **state) {
    enum { ROWS = 48, COLUMNS = 17001, LOOKED_UP = 5 };
    test_device dev = open_rig(state, (gpu_switches){0});
    weight_format bulky = {DTYPE_I8, 1, DTYPE_F32, .zeros = true};
    check_embed(&dev, bulky, ROWS, COLUMNS, LOOKED_UP - ROWS, LOOKED_UP);
    test_device_close(&dev);
}

static void pads_real_shapes_with_almost_nothing(void **state) {
    const backend *cuda = *state;
    for (size_t i = 0; i < FORMATS; i++) {
        matrix shape = cuda->choose_format(768, 2048, format_number(i), USE_EXPERTS);
        size_t least = format_bytes(format_number(i), 768, 2048);
        assert_in_range(cuda->matrix_bytes(&shape), least, least + 32);
    }
}

/* ---- Linear ops ---- */

/* `shape` is rows, channels and columns. `rounding` is the relative error allowed in a weight. */
static void check_product(test_device *dev, weight_format format, const int shape[3],
                          double rounding) {
    int rows = shape[0], channels = shape[1], columns = shape[2];
    weight_view view = random_view(dev, format, channels, columns);
    tensor in = tensor_noise(dev, rows, columns, rows % 2, 1, 2);
    tensor bias = tensor_noise(dev, 1, channels, false, 2, channels % 2 ? 4 : 0);
    if (rows > 2) {
        *tensor_at(&in, 1, columns - 1) = NAN;
        tensor_write(dev, &in);
    }
    tensor out = project(dev, &in, load_as_it_is(dev, view, channels, columns),
                         channels % 2 ? bias.on_device.data : NULL);
    char what[80];
    snprintf(what, sizeof what, "%d x %d x %d of %s in blocks of %d", rows, channels, columns,
             dtype_name(format.element), format.block);
    for (int channel = 0; channel < channels; channel++) {
        double values[TEST_COLUMNS];
        for (int i = 0; i < columns; i++)
            values[i] = view_value(&view, channel, i);
        for (int row = 0; row < rows; row++) {
            const float *inputs = tensor_at(&in, row, 0);
            double wanted = bias.host[channel], magnitude = fabs(wanted);
            for (int i = 0; i < columns; i++) {
                wanted += inputs[i] * values[i];
                magnitude += fabs(inputs[i] * values[i]);
            }
            check_close(what, row, channel, *tensor_at(&out, row, channel), wanted,
                        (rounding + (columns + 8) * F32_ERROR) * magnitude);
        }
    }
}

static void check_products(void **state, gpu_switches switches, const int (*shapes)[3],
                           size_t count) {
    test_device dev = open_rig(state, switches);
    for (size_t i = 0; i < count * FORMATS; i++) {
        const int *shape = shapes[i / FORMATS];
        bool widens = !switches.deterministic && (switches.plain || shape[0] > MOST_TILED_ROWS);
        check_product(&dev, format_number(i), shape, widens ? BF16_ERROR : rounding_of(i));
    }
    test_device_close(&dev);
}

/* In the last, each warp takes several chunks. */
static void multiplies_a_few_rows(void **state) {
    static const int shapes[][3] = {
        {1, 1, 1}, {1, 37, 512}, {8, 18, 333}, {9, 35, 45}, {16, 32, 400}};
    check_products(state, (gpu_switches){0}, shapes, COUNT_OF(shapes));
    check_products(state, (gpu_switches){.tiles = 2}, (const int[][3]){{11, 7, 2101}}, 1);
    test_device dev = open_rig(state, (gpu_switches){0});
    check_product(&dev, USUAL[2], (int[]){2, 9, TEST_COLUMNS}, 0);
    check_product(&dev, ODD[0], (int[]){2, 9, TEST_COLUMNS}, BF16_ERROR);
    test_device_close(&dev);
}

/* The columns of the first are split between blocks. */
static void multiplies_batches_and_prompts(void **state) {
    static const int shapes[][3] = {{17, 9, 530}, {70, 131, 40}, {MOST_TILED_ROWS + 1, 11, 75}};
    check_products(state, (gpu_switches){0}, shapes, COUNT_OF(shapes));
}

static void multiplies_with_no_fast_path(void **state) {
    static const int shapes[][3] = {{1, 1, 1}, {3, 21, 270}};
    check_products(state, (gpu_switches){.plain = true}, shapes, COUNT_OF(shapes));
}

/* The scratch memory holds less than the whole. */
static void widens_a_large_matrix_in_pieces(void **state) {
    test_device dev = open_rig(state, (gpu_switches){.plain = true});
    check_product(&dev, USUAL[0], (int[]){2, 1001, TEST_COLUMNS}, BF16_ERROR);
    test_device_close(&dev);
}

static void gives_the_bias_for_no_columns(void **state) {
    test_device dev = open_rig(state, (gpu_switches){0});
    for (size_t i = 0; i < FORMATS; i++)
        check_product(&dev, format_number(i), (int[]){2, 5, 0}, 0);
    test_device_close(&dev);
}

static void is_deterministic_in_any_batch_and_slice(void **state) {
    enum { ROWS = 66, CHANNELS = 130, COLUMNS = 140, FEW_ROWS = 2, FIRST_CHANNEL = 119 };
    check_products(state, (gpu_switches){.deterministic = true}, (const int[][3]){{3, 21, 270}}, 1);
    test_device usual = open_rig(state, (gpu_switches){.deterministic = true});
    test_device plain = open_rig(state, (gpu_switches){.plain = true, .deterministic = true});
    tensor many = tensor_noise(&usual, ROWS, COLUMNS, false, 1, 1);
    tensor few = tensor_new(&plain, FEW_ROWS, COLUMNS, false);
    memcpy(few.host, tensor_at(&many, ROWS - FEW_ROWS - 1, 0), sizeof(float[FEW_ROWS][COLUMNS]));
    tensor_write(&plain, &few);
    for (size_t i = 0; i < FORMATS; i += 2) {
        weight_view view = random_view(&usual, format_number(i), CHANNELS, COLUMNS);
        tensor whole = project(&usual, &many, load_as_it_is(&usual, view, CHANNELS, COLUMNS), NULL);
        matrix slice = load_as_it_is(&plain, view_from(view, FIRST_CHANNEL, 0),
                                     CHANNELS - FIRST_CHANNEL, COLUMNS);
        tensor part = project(&plain, &few, slice, NULL);
        for (int row = 0; row < FEW_ROWS; row++)
            assert_memory_equal(tensor_at(&part, row, 0),
                                tensor_at(&whole, ROWS - FEW_ROWS - 1 + row, FIRST_CHANNEL),
                                slice.rows * sizeof(float));
    }
    test_device_close(&usual);
    test_device_close(&plain);
}

/* ---- Experts ---- */

static void check_experts(void **state, gpu_switches switches, experts_case test) {
    test_device dev = open_within(state, switches, experts_limits(&test));
    experts_outcome got = experts_run(&dev, &test);
    experts_check(&dev, &test, &got, BF16_ERROR);
    test_device_close(&dev);
}

/* Each of the first `count` formats is once the up projection's, and once the down's. */
static void check_formats(void **state, gpu_switches switches, experts_case test, size_t count) {
    for (size_t i = 0; i < count; i++) {
        size_t down = (i + 1) % count;
        test.up_format = format_number(i);
        test.down_format = format_number(down);
        test.weight_rounding = switches.plain ? BF16_ERROR : rounding_of(MAX(i, down));
        test.gated = i % 3;
        test.inner_biases = test.down_bias = test.ragged = i % 2;
        test.weights_input = i % 4 == 1;
        check_experts(state, switches, test);
    }
}

enum { DECODERS = COUNT_OF(USUAL) + 1 }; /* enough formats to reach them all */

/* The fields without names are rows; experts and top_k; those held; columns and width. */
static void runs_the_experts_of_a_few_rows(void **state) {
    check_formats(state, (gpu_switches){0}, (experts_case){{0, 1}, 4, 3, {1, 4}, 269, .width = 21},
                  FORMATS);
    check_formats(state, (gpu_switches){0}, (experts_case){{2, 4}, 3, 2, {0, 3}, 19, .width = 530},
                  3);
    check_formats(state, (gpu_switches){0}, (experts_case){{0, 1}, 20, 18, {0, 19}, 17, .width = 8},
                  2);
}

/* An expert of the last has two tiles, and the first of them is more than a block takes. */
static void runs_grouped_experts(void **state) {
    check_formats(state, (gpu_switches){0}, (experts_case){{0, 7}, 4, 2, {1, 4}, 141, .width = 70},
                  DECODERS);
    check_formats(state, (gpu_switches){.plain = true},
                  (experts_case){{0, 2}, 3, 2, {0, 3}, 40, .width = 33}, 5);
    check_formats(state, (gpu_switches){.deterministic = true},
                  (experts_case){{0, 2}, 3, 2, {0, 3}, 40, .width = 33}, 2);
    check_formats(state, (gpu_switches){0}, (experts_case){{0, 160}, 2, 1, {0, 2}, 33, .width = 18},
                  2);
}

static void runs_experts_that_are_half_quantized(void **state) {
    static const int rows[] = {1, 9, 70};
    for (size_t i = 0; i < 2 * COUNT_OF(rows); i++) {
        experts_case test = {{0, rows[i / 2]}, 3, 2, {0, 3}, 40, 33, .gated = true};
        *(i % 2 ? &test.up_format : &test.down_format) = USUAL[i];
        check_experts(state, (gpu_switches){0}, test);
    }
}

int quantized_suite_run(const backend *cuda) {
    void *state = (void *)cuda;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(embeds_every_format_exactly, state),
        cmocka_unit_test_prestate(loads_large_pieces, state),
        cmocka_unit_test_prestate(pads_real_shapes_with_almost_nothing, state),
        cmocka_unit_test_prestate(multiplies_a_few_rows, state),
        cmocka_unit_test_prestate(multiplies_batches_and_prompts, state),
        cmocka_unit_test_prestate(multiplies_with_no_fast_path, state),
        cmocka_unit_test_prestate(widens_a_large_matrix_in_pieces, state),
        cmocka_unit_test_prestate(gives_the_bias_for_no_columns, state),
        cmocka_unit_test_prestate(is_deterministic_in_any_batch_and_slice, state),
        cmocka_unit_test_prestate(runs_the_experts_of_a_few_rows, state),
        cmocka_unit_test_prestate(runs_grouped_experts, state),
        cmocka_unit_test_prestate(runs_experts_that_are_half_quantized, state),
    };
    return cmocka_run_group_tests_name("quantized", tests, NULL, NULL);
}
