/* Tests quantized weights on the kernel set that the argument names, against view_value. */
#include <math.h>
#include <stdio.h>

#include "base/numbers.h"
#include "cpu/layout.h"
#include "quantized_weights.h"

enum { SKIPPED = 77, EXPERTS = 2, MOST_COLUMNS = 2200 };

static const weight_format FORMATS[] = {
    {DTYPE_I4, 32, .scale = DTYPE_F16},
    {DTYPE_I4, 128, DTYPE_BF16, .zeros = true},
    {DTYPE_I4, 48, .scale = DTYPE_F32},
    {DTYPE_I4, 1, DTYPE_F16, .zeros = true},
    {DTYPE_I4, 128, DTYPE_F16, .zeros = true, .indexed_blocks = 5},
    {DTYPE_I8, WHOLE_ROW, .scale = DTYPE_F32},
    {DTYPE_I8, 96, DTYPE_F32, .zeros = true},
    {DTYPE_I8, 16, .scale = DTYPE_BF16},
    {DTYPE_I8, 10, .scale = DTYPE_F16},
    {DTYPE_I8, 32, DTYPE_F16, .indexed_blocks = 300},
    {DTYPE_E4M3, 128, .scale = DTYPE_F32},
    {DTYPE_E4M3, WHOLE_ROW, .scale = DTYPE_F32},
    {DTYPE_E4M3, 3, .scale = DTYPE_F32},
    {DTYPE_E2M1, 32, .scale = DTYPE_E8M0},
    {DTYPE_E2M1, 16, DTYPE_E4M3, .row_scales = true},
    {DTYPE_E2M1, 2, .scale = DTYPE_E4M3},
};

static test_device open_rig(const char *kernels, int threads, bool float32) {
    step_limits limits = test_device_limits(0);
    limits.experts = EXPERTS;
    limits.experts_per_token = 1;
    limits.expert_columns = limits.expert_width = MOST_COLUMNS;
    group_options options = {.threads = threads, .kernels = kernels, .float32 = float32};
    return test_device_open_within(cpu_backend(), options, limits);
}

/* ---- Running and checking ---- */

static tensor run_into(test_device *dev, call op, tensor out) {
    batch step = test_device_prompt(dev, out.rows);
    test_device_step(dev, &step, &op, 1);
    tensor_read(dev, &out);
    return out;
}

static tensor project(test_device *dev, activation in, int rows, matrix weight, const float *bias) {
    tensor out = tensor_new(dev, rows, weight.rows, true);
    return run_into(dev, (call){OP_LINEAR, .linear = {in, out.on_device, weight, .bias = bias}},
                    out);
}

/* Rounding to 8 bits changes none of them: each run of 16 has 127 times a power of two. */
static tensor whole_inputs(test_device *dev, int rows, int columns) {
    tensor made = tensor_new(dev, rows, columns, true);
    for (int row = 0; row < rows; row++) {
        for (int i = 0; i < columns; i++) {
            float number = i % 16 ? truncf(127 * noise(6, row, i)) : 127;
            *tensor_at(&made, row, i) = ldexpf(number, -(row + i / 32) % 5);
        }
    }
    tensor_write(dev, &made);
    return made;
}

static tensor any_inputs(test_device *dev, int rows, int columns) {
    tensor made = tensor_new(dev, rows, columns, true);
    for (int row = 0; row < rows; row++)
        for (int i = 0; i < columns; i++)
            *tensor_at(&made, row, i) = noise(7, row, i) * (i % 97 == 40 ? 500.F : 1);
    tensor_write(dev, &made);
    return made;
}

/* How far rounding to 8 bits may move each of a row's inputs. */
static void find_slack(double *slack, const float *inputs, int columns) {
    for (int first = 0; first < columns; first += INPUT_COLUMNS) {
        int end = MIN(first + INPUT_COLUMNS, columns);
        double range = 0;
        for (int i = first; i < end; i++)
            range = fmax(range, fabsf(inputs[i]));
        for (int i = first; i < end; i++)
            slack[i] = range / 254 * (1 + 0x1p-10);
    }
}

/* A zero is subtracted after it is scaled, so an error counts against the weights' whole range. */
static double range_of(const weight_view *view, int row, int column) {
    if (!view->format.zeros)
        return fabsf(view_value(view, row, column));
    int block = view->format.indexed_blocks ? view->index[column] : column / view->format.block;
    return 256 * fabsf(dtype_load(view->format.scale, plane_row(view->scales, row), block));
}

static void check_product(test_device *dev, const tensor *in, const weight_view *view, int channels,
                          bool rounds) {
    int columns = in->on_device.width;
    tensor bias = tensor_noise(dev, 1, channels, false, 8, 1);
    tensor out = project(dev, in->on_device, in->rows, load_as_it_is(dev, *view, channels, columns),
                         bias.on_device.data);
    double *slack = test_device_host(dev, (size_t)in->rows * columns, sizeof *slack);
    for (int row = 0; rounds && row < in->rows; row++)
        find_slack(slack + (size_t)row * columns, tensor_at(in, row, 0), columns);
    char what[64];
    snprintf(what, sizeof what, "%d x %d x %d of %s in blocks of %d", in->rows, channels, columns,
             dtype_name(view->format.element), view->format.block);
    for (int channel = 0; channel < channels; channel++) {
        double values[MOST_COLUMNS], ranges[MOST_COLUMNS];
        for (int i = 0; i < columns; i++) {
            values[i] = view_value(view, channel, i);
            ranges[i] = range_of(view, channel, i);
        }
        for (int row = 0; row < in->rows; row++) {
            const float *inputs = tensor_at(in, row, 0);
            double wanted = bias.host[channel], magnitude = fabs(wanted), moved = 0;
            for (int i = 0; i < columns; i++) {
                wanted += inputs[i] * values[i];
                magnitude += fabsf(inputs[i]) * ranges[i];
                moved += slack[row * columns + i] * fabs(values[i]);
            }
            check_close(what, row, channel, *tensor_at(&out, row, channel), wanted,
                        moved + (columns + 8) * F32_ERROR * magnitude);
        }
    }
}

/* Rows, channels and columns. */
static const int SHAPES[][3] = {{1, 1, 1},    {1, 83, 2101},  {2, 70, 37},  {3, 17, 64},
                                {4, 33, 100}, {5, 40, 33},    {6, 16, 130}, {7, 66, 20},
                                {12, 35, 48}, {17, 19, 1060}, {25, 67, 96}, {29, 3, 1100}};

static void check_shapes(const char *kernels, bool float32,
                         tensor (*inputs)(test_device *, int, int), bool rounds) {
    test_device dev = open_rig(kernels, 2, float32);
    for (size_t i = 0; i < COUNT_OF(SHAPES); i++) {
        tensor in = inputs(&dev, SHAPES[i][0], SHAPES[i][2]);
        for (const weight_format *format = FORMATS; format < FORMATS + COUNT_OF(FORMATS);
             format++) {
            weight_view view = random_view(&dev, *format, SHAPES[i][1], SHAPES[i][2]);
            bool always_exact = format->element == DTYPE_E4M3 || format->indexed_blocks;
            check_product(&dev, &in, &view, SHAPES[i][1], rounds && !always_exact);
        }
    }
    test_device_close(&dev);
}

/* ---- Tests ---- */

static void rounds_no_input_in_float32(void **state) {
    check_shapes(*state, true, any_inputs, false);
}

static void multiplies_8_bit_inputs_exactly(void **state) {
    check_shapes(*state, false, whole_inputs, false);
}

static void rounds_inputs_in_small_groups(void **state) {
    check_shapes(*state, false, any_inputs, true);
}

static void embeds_every_format_exactly(void **state) {
    enum { ROWS = 53, COLUMNS = 139 };
    test_device dev = open_rig(*state, 2, false);
    batch step = test_device_prompt(&dev, ROWS);
    step.tokens = step.positions;
    tensor out = tensor_new(&dev, ROWS, COLUMNS, true);
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        weight_view view = random_view(&dev, FORMATS[i], ROWS, COLUMNS);
        call embed = {OP_EMBED,
                      .embed = {load_as_it_is(&dev, view, ROWS, COLUMNS), .out = out.on_device}};
        test_device_step(&dev, &step, &embed, 1);
        tensor_read(&dev, &out);
        for (int row = 0; row < ROWS; row++)
            for (int column = 0; column < COLUMNS; column++)
                check_close("embed", row, column, *tensor_at(&out, row, column),
                            view_value(&view, row, column), 0);
    }
    test_device_close(&dev);
}

/* Each channel has one code throughout, and each row the largest input of one sign. */
static void saturates_no_sum(void **state) {
    enum { CHANNELS = 256, COLUMNS = 64, MANY_ROWS = 20 };
    test_device dev = open_rig(*state, 1, false);
    for (size_t i = 0; i < 2 * COUNT_OF(FORMATS); i++) {
        weight_view view = random_view(&dev, FORMATS[i / 2], CHANNELS, COLUMNS);
        for (int channel = 0; channel < CHANNELS; channel++)
            memset((char *)view_row(&view, channel), channel, view.elements.stride);
        tensor in = tensor_new(&dev, i % 2 ? MANY_ROWS : 2, COLUMNS, false);
        for (int j = 0; j < in.rows * COLUMNS; j++)
            in.host[j] = j / COLUMNS % 2 ? -127 : 127;
        tensor_write(&dev, &in);
        check_product(&dev, &in, &view, CHANNELS, false);
    }
    test_device_close(&dev);
}

static void keeps_inputs_that_are_not_finite_in_sight(void **state) {
    enum { CHANNELS = 20, COLUMNS = 70 };
    static const float odd[] = {NAN, INFINITY, -INFINITY, 0, 0x1p-140F};
    test_device dev = open_rig(*state, 1, false);
    tensor in = tensor_new(&dev, COUNT_OF(odd) * 4, COLUMNS, false);
    for (int row = 0; row < in.rows; row++)
        for (int i = 0; i < COLUMNS; i++)
            *tensor_at(&in, row, i) = i == row % 4 * 23 ? odd[row / 4] : 0;
    tensor_write(&dev, &in);
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        weight_view view = random_view(&dev, FORMATS[i], CHANNELS, COLUMNS);
        tensor out = project(&dev, in.on_device, in.rows,
                             load_as_it_is(&dev, view, CHANNELS, COLUMNS), NULL);
        for (int row = 0; row < in.rows; row++)
            for (int channel = 0; channel < CHANNELS; channel++)
                assert_true(!isfinite(*tensor_at(&out, row, channel)) == !isfinite(odd[row / 4]));
    }
    test_device_close(&dev);
}

static activation from_row(const tensor *values, int row) {
    return (activation){row_of(values->on_device, row), values->on_device.width,
                        values->on_device.stride};
}

static void any_block_has_the_same_bits(void **state) {
    enum { ROWS = 200, CHANNELS = 37, COLUMNS = 1101 };
    /* Rows, then channels. */
    static const infer_range blocks[][2] = {
        {{0, 1}, {0, CHANNELS}}, {{7, 10}, {16, 35}}, {{20, 31}, {5, 7}}, {{170, 200}, {30, 37}}};
    test_device alone = open_rig(*state, 1, false);
    test_device several = open_rig(*state, 3, false);
    tensor in = any_inputs(&alone, ROWS, COLUMNS);
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        weight_view view = random_view(&alone, FORMATS[i], CHANNELS, COLUMNS);
        tensor whole = project(&alone, in.on_device, ROWS,
                               load_as_it_is(&alone, view, CHANNELS, COLUMNS), NULL);
        for (size_t j = 0; j < COUNT_OF(blocks); j++) {
            infer_range rows = blocks[j][0], channels = blocks[j][1];
            matrix slice = load_as_it_is(&several, view_from(view, channels.first, 0),
                                         channels.end - channels.first, COLUMNS);
            tensor part =
                project(&several, from_row(&in, rows.first), rows.end - rows.first, slice, NULL);
            for (int row = 0; row < part.rows; row++)
                assert_memory_equal(tensor_at(&part, row, 0),
                                    tensor_at(&whole, rows.first + row, channels.first),
                                    slice.rows * sizeof(float));
        }
    }
    test_device_close(&alone);
    test_device_close(&several);
}

static matrix_stack load_stack(test_device *dev, weight_format format, int rows, int columns) {
    matrix shape = dev->backend->choose_format(rows, columns, format, USE_EXPERTS);
    matrix_stack stack = {shape, ROUND_UP(dev->backend->matrix_bytes(&shape), DEVICE_ALIGNMENT)};
    stack.first.data = test_device_upload_garbage(dev, EXPERTS * stack.stride);
    weight_view view = random_view(dev, format, EXPERTS * rows, columns);
    for (int expert = 0; expert < EXPERTS; expert++) {
        shape.data = (char *)stack.first.data + expert * stack.stride;
        load_into(dev, &shape, view_from(view, expert * rows, 0));
    }
    return stack;
}

static matrix expert_of(matrix_stack stack, int expert) {
    stack.first.data = (char *)stack.first.data + expert * stack.stride;
    return stack.first;
}

/* The last row alone goes to expert 1. */
static void check_experts(test_device *dev, const tensor *in, matrix_stack up, matrix_stack down) {
    tensor routes = tensor_new(dev, in->rows, 2, false);
    for (int row = 0; row < in->rows; row++)
        *tensor_at(&routes, row, 0) = (float)(row == in->rows - 1);
    tensor_write(dev, &routes);
    tensor got = tensor_new(dev, in->rows, in->on_device.width, false);
    experts_args args = {in->on_device, routes.on_device,   got.on_device, up,
                         down,          .experts = EXPERTS, .fn = FN_RELU2};
    run_into(dev, (call){OP_EXPERTS, .experts = args}, got);
    for (int expert = 0; expert < EXPERTS; expert++) {
        int first = expert ? in->rows - 1 : 0, rows = expert ? 1 : in->rows - 1;
        activation sums =
            project(dev, from_row(in, first), rows, expert_of(up, expert), NULL).on_device;
        tensor inner = tensor_new(dev, rows, sums.width, false);
        run_into(dev, (call){OP_POINTWISE, .pointwise = {sums, sums, inner.on_device, FN_RELU2}},
                 inner);
        tensor wanted = project(dev, inner.on_device, rows, expert_of(down, expert), NULL);
        for (int row = 0; row < rows; row++)
            assert_memory_equal(tensor_at(&got, first + row, 0), tensor_at(&wanted, row, 0),
                                got.on_device.width * sizeof(float));
    }
}

static void experts_have_the_bits_of_linear_ops(void **state) {
    /* Rows, columns and width. */
    static const int shapes[][3] = {{4, 40, 19}, {27, 1060, 5}, {26, 7, 1050}};
    test_device dev = open_rig(*state, 2, false);
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        int columns = shapes[i][1], width = shapes[i][2];
        tensor in = any_inputs(&dev, shapes[i][0], columns);
        for (size_t j = 0; j < COUNT_OF(FORMATS); j++)
            check_experts(&dev, &in, load_stack(&dev, FORMATS[j], width, columns),
                          load_stack(&dev, FORMATS[(j + i) % COUNT_OF(FORMATS)], columns, width));
    }
    test_device_close(&dev);
}

static void pads_real_shapes_with_nothing(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        matrix shape = cpu_backend()->choose_format(768, 2880, FORMATS[i], USE_DENSE);
        assert_int_equal(cpu_backend()->matrix_bytes(&shape), format_bytes(FORMATS[i], 768, 2880));
    }
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: cpu_quantized NAME\n", stderr);
        return 2;
    }
    infer_error error;
    device_group *group =
        cpu_backend()->open(&(group_options){.ranks = 1, .kernels = argv[1]}, &error);
    if (!group) {
        puts(error.message);
        return error.status == INFER_ERROR_ARGUMENT ? SKIPPED : 1;
    }
    cpu_backend()->close(group);

    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(embeds_every_format_exactly, argv[1]),
        cmocka_unit_test_prestate(rounds_no_input_in_float32, argv[1]),
        cmocka_unit_test_prestate(multiplies_8_bit_inputs_exactly, argv[1]),
        cmocka_unit_test_prestate(rounds_inputs_in_small_groups, argv[1]),
        cmocka_unit_test_prestate(saturates_no_sum, argv[1]),
        cmocka_unit_test_prestate(keeps_inputs_that_are_not_finite_in_sight, argv[1]),
        cmocka_unit_test_prestate(any_block_has_the_same_bits, argv[1]),
        cmocka_unit_test_prestate(experts_have_the_bits_of_linear_ops, argv[1]),
        cmocka_unit_test(pads_real_shapes_with_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) > 0;
}
