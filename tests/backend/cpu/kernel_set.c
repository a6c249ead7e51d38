/* Tests the kernel set that the argument names: its ops, and that their bits depend on no slicing,
 * batching or thread count. */
#include <stdio.h>

#include "attention_case.h"
#include "base/numbers.h"
#include "cpu/layout.h"
#include "experts_case.h"
#include "op_suite.h"
#include "scan_case.h"

enum { SKIPPED = 77, HEAD_SIZE = 40 };

static test_device open_within(const char *kernels, int threads, step_limits limits) {
    group_options options = {.threads = threads, .kernels = kernels};
    return test_device_open_within(cpu_backend(), options, limits);
}

static test_device open_rig(const char *kernels, int threads) {
    return open_within(kernels, threads, test_device_limits(HEAD_SIZE));
}

/* Part of a larger tensor. Its mantissas are full, so that the order of a sum shows. */
static tensor block_of_noise(test_device *dev, uint32_t seed, infer_range rows,
                             infer_range columns) {
    tensor made = tensor_new(dev, rows.end - rows.first, columns.end - columns.first, true);
    for (int row = rows.first; row < rows.end; row++)
        for (int column = columns.first; column < columns.end; column++)
            *tensor_at(&made, row - rows.first, column - columns.first) =
                4 * noise(seed, row, column);
    tensor_write(dev, &made);
    return made;
}

/* A linear op with a bias, and a SwiGLU of its result. */
static tensor project(test_device *dev, dtype type, infer_range rows, infer_range channels) {
    enum { COLUMNS = 1101 };
    int height = rows.end - rows.first;
    int width = channels.end - channels.first;
    weights weight = weights_new(dev, width, COLUMNS, type);
    weights_load(dev, &weight, type, channels.first);
    tensor in = block_of_noise(dev, 1, rows, (infer_range){0, COLUMNS});
    tensor bias = block_of_noise(dev, 2, (infer_range){0, 1}, channels);
    tensor gate = block_of_noise(dev, 3, rows, channels);
    tensor up = tensor_new(dev, height, width, false);
    tensor out = tensor_new(dev, height, width, true);
    call calls[] = {
        {OP_LINEAR, .linear = {in.on_device, up.on_device, weight.on_device, bias.on_device.data}},
        {OP_POINTWISE, .pointwise = {gate.on_device, up.on_device, out.on_device, FN_SWIGLU}},
    };
    batch step = test_device_prompt(dev, height);
    test_device_step(dev, &step, calls, COUNT_OF(calls));
    tensor_read(dev, &out);
    return out;
}

static void any_block_of_a_projection_has_the_same_bits(void **state) {
    /* Rows, then channels. */
    static const infer_range blocks[][2] = {
        {{0, 1}, {0, 150}},    {{7, 9}, {16, 83}},    {{20, 25}, {5, 149}},
        {{1, 17}, {147, 150}}, {{30, 143}, {33, 70}},
    };
    test_device alone = open_rig(*state, 1);
    test_device several = open_rig(*state, 3);
    for (dtype type = DTYPE_BF16; type <= DTYPE_F32; type++) {
        tensor whole = project(&alone, type, (infer_range){0, 144}, (infer_range){0, 150});
        for (size_t i = 0; i < COUNT_OF(blocks); i++) {
            tensor part = project(&several, type, blocks[i][0], blocks[i][1]);
            for (int row = 0; row < part.rows; row++)
                assert_memory_equal(tensor_at(&part, row, 0),
                                    tensor_at(&whole, blocks[i][0].first + row, blocks[i][1].first),
                                    part.on_device.width * sizeof(float));
        }
    }
    test_device_close(&alone);
    test_device_close(&several);
}

/* Two threads take two blocks of rows together, and then a third alone. */
static void a_long_projection_has_the_bits_of_short_ones(void **state) {
    enum { ROWS = 600, SHORT_ROWS = 24 };
    const infer_range channels = {0, 20};
    step_limits limits = test_device_limits(HEAD_SIZE);
    limits.rows = ROWS;
    test_device dev = open_within(*state, 2, limits);
    tensor whole = project(&dev, DTYPE_BF16, (infer_range){0, ROWS}, channels);
    for (int first = 0; first < ROWS; first += SHORT_ROWS) {
        tensor part = project(&dev, DTYPE_BF16, (infer_range){first, first + SHORT_ROWS}, channels);
        for (int row = 0; row < SHORT_ROWS; row++)
            assert_memory_equal(tensor_at(&part, row, 0), tensor_at(&whole, first + row, 0),
                                channels.end * sizeof(float));
    }
    test_device_close(&dev);
}

enum { EVERY_ROWS = 1024, EVERY_COLUMNS = 64 };

/* Eight columns of 16 rows have `spread` + 1 adjacent exponents, bar those that wrap around from
 * NaN to zero. With no spread, the matrix has every BF16 number once. */
static uint16_t every_number(int spread, int row, int column) {
    int group = row / 16 * (EVERY_COLUMNS / 8) + column / 8;
    int place = row % 16 * 8 + column % 8;
    int mantissa = place * 37 % 128;
    int exponent = (group + place % (spread + 1)) % 256;
    int sign = (group / 256 + mantissa / 3) % 2;
    return (uint16_t)(sign << 15 | exponent << 7 | mantissa);
}

static matrix load_numbers(test_device *dev, int layout, const uint16_t *numbers) {
    infer_error error;
    matrix made = weights_like(dev, (matrix){NULL, EVERY_ROWS, EVERY_COLUMNS,
                                             plain_format(DTYPE_BF16), layout})
                      .on_device;
    for (int row = 0; row < EVERY_ROWS; row += 27) {
        infer_range rows = {row, MIN(row + 27, EVERY_ROWS)};
        weight_view from = view_of(numbers + (size_t)row * EVERY_COLUMNS,
                                   EVERY_COLUMNS * sizeof *numbers, DTYPE_BF16);
        assert_ok(dev->backend->load_rows(dev->device, &made, rows, &from, &error), &error);
    }
    return made;
}

static void check_embedding(test_device *dev, matrix table, const uint16_t *numbers) {
    enum { ROWS = 256 };
    int32_t tokens[ROWS];
    tensor out = tensor_new(dev, ROWS, EVERY_COLUMNS, false);
    batch step = test_device_prompt(dev, ROWS);
    step.tokens = tokens;
    for (int first = 0; first < EVERY_ROWS; first += ROWS) {
        for (int row = 0; row < ROWS; row++)
            tokens[row] = first + row;
        test_device_step(dev, &step, &(call){OP_EMBED, .embed = {table, 0, out.on_device}}, 1);
        tensor_read(dev, &out);
        for (int i = 0; i < ROWS * EVERY_COLUMNS; i++)
            assert_int_equal(float_to_bits(*tensor_at(&out, i / EVERY_COLUMNS, i % EVERY_COLUMNS)),
                             (uint32_t)numbers[first * EVERY_COLUMNS + i] << 16);
    }
}

/* Input row r is 1 at column r only, but any other column that is not finite makes the sum NaN. */
static void check_one_hot(test_device *dev, matrix weight, const uint16_t *numbers, int rows) {
    tensor in = tensor_new(dev, rows, EVERY_COLUMNS, false);
    tensor out = tensor_new(dev, rows, EVERY_ROWS, false);
    for (int row = 0; row < rows; row++)
        for (int column = 0; column < EVERY_COLUMNS; column++)
            *tensor_at(&in, row, column) = (float)(row == column);
    tensor_write(dev, &in);
    batch step = test_device_prompt(dev, rows);
    test_device_step(dev, &step,
                     &(call){OP_LINEAR, .linear = {in.on_device, out.on_device, weight}}, 1);
    tensor_read(dev, &out);
    for (int row = 0; row < rows; row++) {
        for (int channel = 0; channel < EVERY_ROWS; channel++) {
            float wanted = 0;
            for (int column = 0; column < EVERY_COLUMNS; column++)
                wanted += *tensor_at(&in, row, column) *
                          bf16_to_float(numbers[channel * EVERY_COLUMNS + column]);
            float got = *tensor_at(&out, row, channel);
            assert_true(got == wanted || (isnan(got) && isnan(wanted)));
        }
    }
}

/* Exponents up to 15 apart are held in 12 bits, and others as they are. */
static void keeps_every_bf16_weight_exactly(void **state) {
    static const int spreads[] = {0, 15, 16, 127};
    group_options options = {.threads = 2, .kernels = *state, .float32 = true};
    test_device dev = test_device_open(cpu_backend(), options, HEAD_SIZE);
    uint16_t *numbers = test_device_host(&dev, (size_t)EVERY_ROWS * EVERY_COLUMNS, sizeof *numbers);
    for (size_t i = 0; i < 2 * COUNT_OF(spreads); i++) {
        for (int j = 0; j < EVERY_ROWS * EVERY_COLUMNS; j++)
            numbers[j] = every_number(spreads[i / 2], j / EVERY_COLUMNS, j % EVERY_COLUMNS);
        matrix weight = load_numbers(&dev, i % 2 ? LAYOUT_BF16 : LAYOUT_COMPACT, numbers);
        check_embedding(&dev, weight, numbers);
        check_one_hot(&dev, weight, numbers, 1);
        check_one_hot(&dev, weight, numbers, 11);
        check_one_hot(&dev, weight, numbers, EVERY_COLUMNS);
    }
    test_device_close(&dev);
}

static void any_heads_in_any_steps_have_the_same_bits(void **state) {
    enum { POSITIONS = 600, HEADS = 6 };
    static const step_schedule at_once = {{{POSITIONS / 2}, {POSITIONS / 2}}};
    /* Steps of one row for each sequence split their KV blocks among the threads. */
    static const step_schedule in_pieces = {{{7, 3}, {249, 1}, {1, 1}, {300, 9}, {42}, {1, 1}}};
    static const int windows[] = {0, 3, 70, 300};
    const infer_range slice = {2, 4};
    test_device alone = open_rig(*state, 1);
    test_device several = open_rig(*state, 3);
    for (size_t i = 0; i < COUNT_OF(windows); i++) {
        attention_case test = {HEAD_SIZE,
                               {0, HEADS},
                               .group_size = 3,
                               .window = windows[i],
                               .pairs = 18,
                               .norm = true,
                               .cache = i % 2 ? DTYPE_F32 : DTYPE_BF16};
        const float *whole = attention_run(&alone, &test, &at_once);
        test.heads = slice;
        test.ragged = true;
        const float *part = attention_run(&several, &test, &in_pieces);
        size_t width = (size_t)(slice.end - slice.first) * HEAD_SIZE;
        for (size_t position = 0; position < POSITIONS; position++)
            assert_memory_equal(part + position * width,
                                whole + (position * HEADS + slice.first) * HEAD_SIZE,
                                width * sizeof(float));
    }
    test_device_close(&alone);
    test_device_close(&several);
}

static void any_experts_of_any_rows_have_the_same_bits(void **state) {
    enum { EXPERTS = 5, TOP_K = 2, COLUMNS = 1101 };
    /* Rows, then experts. */
    static const infer_range blocks[][2] = {
        {{0, 1}, {0, EXPERTS}}, {{7, 12}, {1, 2}}, {{20, 61}, {1, 4}}};
    experts_case test = {{0, 160}, EXPERTS, TOP_K, {0, EXPERTS}, COLUMNS, 37, .gated = true};
    test_device alone = open_within(*state, 1, experts_limits(&test));
    test_device several = open_within(*state, 3, experts_limits(&test));
    tensor whole = experts_run(&alone, &test).results;
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        test.rows = blocks[i][0];
        test.held = blocks[i][1];
        test.ragged = true;
        experts_outcome part = experts_run(&several, &test);
        for (int assignment = 0; assignment < part.results.rows * TOP_K; assignment++) {
            int row = assignment / TOP_K;
            int column = assignment % TOP_K * COLUMNS;
            int expert = (int)*tensor_at(&part.routes, row, assignment % TOP_K);
            if (expert >= test.held.first && expert < test.held.end)
                assert_memory_equal(tensor_at(&part.results, row, column),
                                    tensor_at(&whole, test.rows.first + row, column),
                                    COLUMNS * sizeof(float));
        }
    }
    test_device_close(&alone);
    test_device_close(&several);
}

static void any_scan_of_any_heads_has_the_same_bits(void **state) {
    enum { POSITIONS = 24, HEADS = 9, SIZE = 37 };
    static const step_schedule at_once = {{{POSITIONS}}};
    static const step_schedule in_pieces = {{{1, 3}, {1, 1}, {7}, {1}, {13, 9}, {1}}};
    scan_case test = {{0, HEADS}, SIZE, .state_size = 21, .group_size = 3, .taps = 4};
    test_device alone = open_within(*state, 1, scan_limits(&test));
    test_device several = open_within(*state, 3, scan_limits(&test));
    const float *whole = scan_run(&alone, &test, &at_once);
    test.heads = (infer_range){4, 8};
    test.ragged = true;
    const float *part = scan_run(&several, &test, &in_pieces);
    size_t width = (size_t)(test.heads.end - test.heads.first) * SIZE;
    for (size_t position = 0; position < POSITIONS; position++)
        assert_memory_equal(part + position * width,
                            whole + (position * HEADS + test.heads.first) * SIZE,
                            width * sizeof(float));
    test_device_close(&alone);
    test_device_close(&several);
}

static activation row_with(test_device *dev, const float *values, int width) {
    return (activation){test_device_upload(dev, values, width * sizeof(float)), width, width};
}

static void check_values(test_device *dev, call op, const tensor *out, const double *wanted,
                         int count) {
    batch step = test_device_prompt(dev, out->rows);
    test_device_step(dev, &step, &op, 1);
    tensor_read(dev, out);
    for (int i = 0; i < count; i++)
        check_close("known value", 0, i, out->host[i], wanted[i], 1e-6);
}

/* These come from the formulas, so they also check the suite's own reference. */
static void gives_known_values(void **state) {
    test_device dev = open_rig(*state, 1);
    tensor out = tensor_new(&dev, 1, 2, false);
    activation in = row_with(&dev, (float[]){3, -4}, 2);
    activation other = row_with(&dev, (float[]){1, 2}, 2);
    /* The root of 12.5 + 3.5 is 4. */
    call norm = {OP_NORM, .norm = {in, out.on_device, other.data, 2, 3.5F}};
    check_values(&dev, norm, &out, (double[]){0.75, -2}, 2);
    call swiglu = {OP_POINTWISE, .pointwise = {in, other, out.on_device, FN_SWIGLU}};
    check_values(&dev, swiglu, &out, (double[]){2.8577223805, -0.1438896797}, 2);

    /* Position 1 is a quarter turn: its query becomes (0, 1) and its key (0, root 2 x ln 3). That
     * makes the scores 0 and ln 3, and the probabilities 1/4 and 3/4. */
    static const float empty_page[PAGE_TOKENS * 2];
    out = tensor_new(&dev, 2, 2, false);
    attention_args args = {
        .q = {row_with(&dev, (float[]){1, 0, 1, 0}, 4).data, 2, 2},
        .k = {row_with(&dev, (float[]){5, 0, 1.5536723984F, 0}, 4).data, 2, 2},
        .v = {row_with(&dev, (float[]){1, 0, 0, 2}, 4).data, 2, 2},
        .out = out.on_device,
        .head_size = 2,
        .group_size = 1,
        .rope = {row_with(&dev, (float[]){1.5707963268F}, 1).data, 1, .scale = 1},
        .cache = {test_device_upload(&dev, empty_page, sizeof empty_page),
                  test_device_upload(&dev, empty_page, sizeof empty_page), DTYPE_F32},
    };
    check_values(&dev, (call){OP_ATTENTION, .attention = args}, &out, (double[]){1, 0, 0.25, 1.5},
                 4);
    test_device_close(&dev);
}

static matrix_stack one_matrix(test_device *dev, const float *values, int rows, int columns) {
    infer_error error;
    matrix made = weights_new(dev, rows, columns, DTYPE_F32).on_device;
    weight_view from = view_of(values, columns * sizeof(float), DTYPE_F32);
    assert_ok(dev->backend->load_rows(dev->device, &made, (infer_range){0, rows}, &from, &error),
              &error);
    return (matrix_stack){.first = made};
}

static void gives_known_values_for_experts(void **state) {
    experts_case sizes = {{0, 1}, .experts = 4, .top_k = 2, .columns = 2, .width = 1};
    test_device dev = open_within(*state, 1, experts_limits(&sizes));
    /* With a logit of ln 3, the scores are 1/6, 1/6, 1/2 and 1/6. */
    tensor routes = tensor_new(&dev, 1, 4, false);
    route_args route = {row_with(&dev, (float[]){0, 0, 1.0986122887F, 0}, 4),
                        routes.on_device,
                        .normalize = true,
                        .groups = 1,
                        .top_groups = 1,
                        .scale = 2};
    check_values(&dev, (call){OP_ROUTE, .route = route}, &routes, (double[]){2, 0, 1.5, 0.5}, 4);

    /* The rank has expert 0 alone, whose gate comes to 3 and whose up to 1/2. */
    tensor results = tensor_new(&dev, 1, 4, false);
    experts_args experts = {
        .in = row_with(&dev, (float[]){3, -4}, 2),
        .routes = routes.on_device,
        .out = results.on_device,
        .up = one_matrix(&dev, (float[]){1, 0, 0, -0.125F}, 2, 2),
        .down = one_matrix(&dev, (float[]){2, -1}, 2, 1),
        .experts = 1,
        .fn = FN_SWIGLU,
    };
    check_values(&dev, (call){OP_EXPERTS, .experts = experts}, &results,
                 (double[]){0, 0, 2.8577223805, -1.4288611902}, 4);
    tensor out = tensor_new(&dev, 1, 2, false);
    call combine = {OP_COMBINE, .combine = {results.on_device, routes.on_device, out.on_device}};
    check_values(&dev, combine, &out, (double[]){1.4288611902, -0.7144305951}, 2);
    test_device_close(&dev);
}

static activation column_with(test_device *dev, float first, float second) {
    return (activation){row_with(dev, (float[]){first, second}, 2).data, 1, 1};
}

/* Its taps are 1/2 and 1. */
static conv_args conv_with(test_device *dev, float first, float second) {
    return (conv_args){column_with(dev, first, second), column_with(dev, 0.5F, 1).data,
                       .past = test_device_upload_garbage(dev, sizeof(float))};
}

/* Each step is ln 2 and halves the state. After the taps, x is (1, 2), b is (2, 0) and c is (1, 1).
 * With s for SiLU and a skip of 1, the state is first S = ln 2 s(1) s(2), and the outputs are
 * (S s(1) + s(1)) s(1) and (S s(1) / 2 + s(2)) s(-1). */
static void gives_known_values_for_a_scan(void **state) {
    step_limits limits = test_device_limits(0);
    limits.scan_width = 3;
    test_device dev = open_within(*state, 1, limits);
    tensor out = tensor_new(&dev, 2, 1, false);
    const float *zero = row_with(&dev, (float[]){0}, 1).data;
    const float *one = row_with(&dev, (float[]){1}, 1).data;
    scan_args args = {
        .x = conv_with(&dev, 1, 1.5F),
        .b = conv_with(&dev, 2, -1),
        .c = conv_with(&dev, 1, 0.5F),
        .z = column_with(&dev, 1, -1),
        .dt = column_with(&dev, -1, -1),
        .out = out.on_device,
        .a_log = zero,
        .skip = one,
        .dt_bias = one,
        .taps = 2,
        .head_size = 1,
        .state_size = 1,
        .group_size = 1,
        .most_step = INFINITY,
        .state = test_device_upload_garbage(&dev, sizeof(float)),
    };
    check_values(&dev, (call){OP_SCAN, .scan = args}, &out, (double[]){1.0115229593, -0.5615189201},
                 2);
    test_device_close(&dev);
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: cpu_kernel_set NAME\n", stderr);
        return 2;
    }
    op_suite suite = {
        .name = argv[1],
        .backend = cpu_backend(),
        .options = {.ranks = 1, .threads = 2, .kernels = argv[1]},
        .experts_rounding = strstr(argv[1], "bf16") ? BF16_ERROR : 0,
        .float32 = true,
    };
    infer_error error;
    device_group *group = suite.backend->open(&suite.options, &error);
    if (!group) {
        puts(error.message);
        return error.status == INFER_ERROR_ARGUMENT ? SKIPPED : 1;
    }
    suite.backend->close(group);

    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(gives_known_values, argv[1]),
        cmocka_unit_test_prestate(gives_known_values_for_experts, argv[1]),
        cmocka_unit_test_prestate(gives_known_values_for_a_scan, argv[1]),
        cmocka_unit_test_prestate(any_experts_of_any_rows_have_the_same_bits, argv[1]),
        cmocka_unit_test_prestate(any_scan_of_any_heads_has_the_same_bits, argv[1]),
        cmocka_unit_test_prestate(any_block_of_a_projection_has_the_same_bits, argv[1]),
        cmocka_unit_test_prestate(a_long_projection_has_the_bits_of_short_ones, argv[1]),
        cmocka_unit_test_prestate(keeps_every_bf16_weight_exactly, argv[1]),
        cmocka_unit_test_prestate(any_heads_in_any_steps_have_the_same_bits, argv[1]),
    };
    return op_suite_run(&suite) + cmocka_run_group_tests(tests, NULL, NULL) > 0;
}
