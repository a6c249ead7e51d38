#include "op_suite.h"

#include <math.h>
#include <stdio.h>

#include "attention_case.h"
#include "base/numbers.h"
#include "delta_suite.h"
#include "mixture_suite.h"
#include "mla_suite.h"
#include "sample_suite.h"

enum { USUAL_HEAD_SIZE = 64, SMALL_MULTIPLICATIONS = 1 << 20 };

static const dtype STORED_TYPES[] = {DTYPE_BF16, DTYPE_F16, DTYPE_F32};

static test_device open_rig(const op_suite *suite) {
    return test_device_open(suite->backend, suite->options, USUAL_HEAD_SIZE);
}

static void run_on_rows(test_device *dev, int rows, call op) {
    batch step = test_device_prompt(dev, rows);
    test_device_step(dev, &step, &op, 1);
}

static void poison(test_device *dev, const tensor *values, int row, int column) {
    *tensor_at(values, row, column) = NAN;
    tensor_write(dev, values);
}

/* Looks up every row of the table, and a few tokens on either side of it. */
static void check_embed(test_device *dev, const weights *table) {
    enum { FIRST_TOKEN = 100, MARGIN = 2 };
    matrix shape = table->on_device;
    int rows = shape.rows + 2 * MARGIN;
    int32_t *tokens = test_device_host(dev, rows, sizeof *tokens);
    for (int row = 0; row < rows; row++)
        tokens[row] = FIRST_TOKEN + shape.rows + MARGIN - 1 - row;
    batch step = test_device_prompt(dev, rows);
    step.tokens = tokens;
    tensor out = tensor_new(dev, rows, shape.columns, true);
    test_device_step(dev, &step, &(call){OP_EMBED, .embed = {shape, FIRST_TOKEN, out.on_device}},
                     1);
    tensor_read(dev, &out);
    for (int row = 0; row < rows; row++) {
        int entry = tokens[row] - FIRST_TOKEN;
        bool held = entry >= 0 && entry < shape.rows;
        for (int i = 0; i < shape.columns; i++)
            check_close("embed", row, i, *tensor_at(&out, row, i),
                        held ? table->values[entry * shape.columns + i] : 0, 0);
    }
}

static void embeds_loaded_rows(void **state) {
    const op_suite *suite = *state;
    static const int shapes[][2] = {{0, 24}, {1, 1}, {37, 67}, {48, 64}, {19, 523}};
    test_device dev = open_rig(suite);
    for (size_t type = 0; type < COUNT_OF(STORED_TYPES); type++) {
        dtype stored = STORED_TYPES[type];
        for (size_t i = 0; i < COUNT_OF(shapes); i++) {
            weights table = i == 2 ? weights_exact(&dev, shapes[i][0], shapes[i][1])
                                   : weights_new(&dev, shapes[i][0], shapes[i][1], stored);
            weights_load(&dev, &table, stored, 0);
            check_embed(&dev, &table);
        }
    }
    test_device_close(&dev);
}

static void embeds_random_rows(void **state) {
    test_device dev = open_rig(*state);
    for (size_t type = 0; type < COUNT_OF(STORED_TYPES); type++) {
        weights table = weights_new(&dev, 21, 301, STORED_TYPES[type]);
        weights_randomize(&dev, &table, (random_block){7, 33, 1001, 0x1p-12F});
        check_embed(&dev, &table);
        table = weights_new(&dev, 32, 48, STORED_TYPES[type]);
        weights_randomize(&dev, &table, (random_block){8, 0, 0, 1});
        check_embed(&dev, &table);
    }
    test_device_close(&dev);
}

static void check_norm(test_device *dev, int rows, int width, int group, float scale) {
    const float epsilon = 1e-5F;
    tensor in = tensor_noise(dev, rows, width, rows % 2, 1, scale);
    tensor weight = tensor_noise(dev, 1, width, false, 2, 2);
    tensor out = tensor_new(dev, rows, width, rows % 2);
    if (rows > 2)
        poison(dev, &in, 1, width - 1);
    norm_args args = {in.on_device, out.on_device, weight.on_device.data, group, epsilon};
    run_on_rows(dev, rows, (call){OP_NORM, .norm = args});
    tensor_read(dev, &out);
    for (int row = 0; row < rows; row++) {
        for (int first = 0; first < width; first += group) {
            const float *values = tensor_at(&in, row, 0);
            double squares = 0;
            for (int i = first; i < first + group; i++)
                squares += (double)values[i] * values[i];
            for (int i = first; i < first + group; i++) {
                double wanted = values[i] / sqrt(squares / group + epsilon) * weight.host[i];
                check_close("norm", row, i, *tensor_at(&out, row, i), wanted,
                            norm_error(group) * fabs(wanted));
            }
        }
    }
}

static void norms(void **state) {
    test_device dev = open_rig(*state);
    check_norm(&dev, 1, 1, 1, 1);
    check_norm(&dev, 3, 67, 67, 1);
    check_norm(&dev, 4, 120, 40, 1e-3F); /* epsilon matters */
    check_norm(&dev, 2, 64, 64, 0);
    check_norm(&dev, 19, 2051, 2051, 300);
    test_device_close(&dev);
}

static void check_swiglu_and_add(test_device *dev, int rows, int width, float scale) {
    tensor a = tensor_noise(dev, rows, width, rows % 2, 1, scale);
    tensor b = tensor_noise(dev, rows, width, false, 2, 3);
    tensor gated = tensor_new(dev, rows, width, rows % 2);
    tensor sum = tensor_new(dev, rows, width, rows % 2);
    if (rows > 2) {
        poison(dev, &a, 1, width - 1);
        poison(dev, &b, 2, 0);
    }
    call calls[] = {
        {OP_POINTWISE, .pointwise = {a.on_device, b.on_device, gated.on_device, FN_SWIGLU}},
        {OP_ADD, .add = {a.on_device, b.on_device, sum.on_device}},
    };
    batch step = test_device_prompt(dev, rows);
    test_device_step(dev, &step, calls, COUNT_OF(calls));
    tensor_read(dev, &gated);
    tensor_read(dev, &sum);
    for (int row = 0; row < rows; row++) {
        for (int i = 0; i < width; i++) {
            float gate = *tensor_at(&a, row, i);
            float up = *tensor_at(&b, row, i);
            double wanted = gate / (1 + exp(-(double)gate)) * up;
            /* The sigmoid may underflow. */
            double bound = (exp_error(gate) + 4 * F32_ERROR) * fabs(wanted) +
                           0x1p-125 * fabs((double)gate * up);
            check_close("swiglu", row, i, *tensor_at(&gated, row, i), wanted, bound);
            check_close("add", row, i, *tensor_at(&sum, row, i), gate + up, 0);
        }
    }
}

static void gates_and_adds(void **state) {
    test_device dev = open_rig(*state);
    check_swiglu_and_add(&dev, 1, 1, 1);
    check_swiglu_and_add(&dev, 3, 77, 8);
    check_swiglu_and_add(&dev, 4, 256, 200); /* exp overflows */
    check_swiglu_and_add(&dev, 2, 40, 1e30F);
    check_swiglu_and_add(&dev, 17, 1203, 4);
    test_device_close(&dev);
}

static void check_scale(test_device *dev, int width, float stored, float cap) {
    enum { ROWS = 3 };
    tensor in = tensor_noise(dev, ROWS, width, true, 1, 40);
    tensor out = tensor_new(dev, ROWS, width, true);
    poison(dev, &in, 1, 0);
    scale_args args = {in.on_device, out.on_device, 1.5F, cap,
                       stored == 1 ? NULL : test_device_upload(dev, &stored, sizeof stored)};
    run_on_rows(dev, ROWS, (call){OP_SCALE, .scale = args});
    tensor_read(dev, &out);
    for (int row = 0; row < ROWS; row++) {
        for (int i = 0; i < width; i++) {
            double wanted = 1.5 * stored * *tensor_at(&in, row, i);
            wanted = cap > 0 ? cap * tanh(wanted / cap) : wanted;
            check_close("scale", row, i, *tensor_at(&out, row, i), wanted,
                        8 * F32_ERROR * fabs(wanted));
        }
    }
}

static void scales_and_caps(void **state) {
    test_device dev = open_rig(*state);
    check_scale(&dev, 1, 1, 0);
    check_scale(&dev, 77, -0.3F, 0);
    check_scale(&dev, 4099, 1, 30);
    test_device_close(&dev);
}

/* Of 40 query heads and 4 KV heads, the rank has 15 to 19 and 1, which a lower rank counts; or 15
 * to 24, and 1 and 2. */
static void check_squares(test_device *dev, int end) {
    enum { ROWS = 2, SIZE = 38, HEADS = 40, KV_HEADS = 4, GROUP = 10, FIRST = 15 };
    int kv_end = HEADS + DIVIDE_UP(end, GROUP);
    tensor q = tensor_noise(dev, ROWS, (end - FIRST) * SIZE, true, 1, 2);
    tensor k = tensor_noise(dev, ROWS, (kv_end - HEADS - 1) * SIZE, true, 2, 2);
    tensor out = tensor_new(dev, ROWS, HEADS + KV_HEADS, false);
    squares_args args = {{q.on_device, FIRST, end, FIRST},
                         {k.on_device, HEADS + 1, kv_end, HEADS + 2},
                         out.on_device,
                         SIZE};
    run_on_rows(dev, ROWS, (call){OP_SQUARES, .squares = args});
    tensor_read(dev, &out);
    for (int row = 0; row < ROWS; row++) {
        for (int head = 0; head < HEADS + KV_HEADS; head++) {
            const float *counted = NULL;
            if (head >= FIRST && head < end)
                counted = tensor_at(&q, row, (head - FIRST) * SIZE);
            if (head == HEADS + 2 && head < kv_end)
                counted = tensor_at(&k, row, SIZE);
            double wanted = 0;
            for (int i = 0; counted && i < SIZE; i++)
                wanted += (double)counted[i] * counted[i];
            check_close("squares", row, head, *tensor_at(&out, row, head), wanted,
                        SIZE * F32_ERROR * wanted);
        }
    }
}

static void check_spread_norm(test_device *dev) {
    enum { ROWS = 2, WIDTH = 1030, HEADS = 41, FIRST = 3, CHANNELS = 5000 };
    tensor in = tensor_noise(dev, ROWS, WIDTH, true, 1, 2);
    tensor gains = tensor_noise(dev, 1, WIDTH, false, 2, 2);
    tensor squares = tensor_new(dev, ROWS, HEADS + 2, false);
    tensor out = tensor_new(dev, ROWS, WIDTH, true);
    for (int row = 0; row < ROWS; row++)
        for (int head = 0; head < HEADS + 2; head++)
            *tensor_at(&squares, row, head) = (float)(row + 1);
    tensor_write(dev, &squares);
    spread_norm_args args = {in.on_device,         squares.on_device, out.on_device, {FIRST, HEADS},
                             gains.on_device.data, CHANNELS,          0x1p-8F};
    run_on_rows(dev, ROWS, (call){OP_SPREAD_NORM, .spread_norm = args});
    tensor_read(dev, &out);
    for (int row = 0; row < ROWS; row++) {
        double root = sqrt((row + 1.0) * (HEADS - FIRST) / CHANNELS + 0x1p-8);
        for (int i = 0; i < WIDTH; i++) {
            double wanted = *tensor_at(&in, row, i) / root * *tensor_at(&gains, 0, i);
            check_close("spread norm", row, i, *tensor_at(&out, row, i), wanted,
                        norm_error(1) * fabs(wanted));
        }
    }
}

static void norms_across_ranks(void **state) {
    test_device dev = open_rig(*state);
    check_squares(&dev, 20);
    check_squares(&dev, 25);
    check_spread_norm(&dev);
    test_device_close(&dev);
}

static void check_matmul(const tensor *in, const weights *weight, const float *bias,
                         const tensor *out) {
    matrix shape = weight->on_device;
    char what[64];
    snprintf(what, sizeof what, "linear %d x %d x %d %s", out->rows, shape.rows, shape.columns,
             dtype_name(shape.format.element));
    for (int row = 0; row < out->rows; row++) {
        for (int channel = 0; channel < shape.rows; channel++) {
            double wanted = bias ? bias[channel] : 0;
            double magnitude = fabs(wanted);
            const float *inputs = shape.columns > 0 ? tensor_at(in, row, 0) : NULL;
            for (int i = 0; i < shape.columns; i++) {
                double term = (double)inputs[i] * weight->values[channel * shape.columns + i];
                wanted += term;
                magnitude += fabs(term);
            }
            check_close(what, row, channel, *tensor_at(out, row, channel), wanted,
                        (shape.columns + 1) * F32_ERROR * magnitude);
        }
    }
}

/* The bits of `variant` choose a bias, a ragged input and a ragged output. */
static void check_linear(test_device *dev, const int shape[3], dtype stored, size_t variant) {
    int rows = shape[0];
    int channels = shape[1];
    int columns = shape[2];
    weights weight = weights_new(dev, channels, columns, stored);
    weights_load(dev, &weight, stored, 0);
    bool biased = variant & 1;
    tensor bias = tensor_noise(dev, 1, channels, false, 2, 4);
    tensor in = tensor_noise(dev, rows, columns, variant & 2, 1, 2);
    tensor out = tensor_new(dev, rows, channels, variant & 4);
    if (rows > 2 && columns > 0)
        poison(dev, &in, 1, columns - 1);
    linear_args args = {in.on_device, out.on_device, weight.on_device,
                        .bias = biased ? bias.on_device.data : NULL};
    run_on_rows(dev, rows, (call){OP_LINEAR, .linear = args});
    tensor_read(dev, &out);
    check_matmul(&in, &weight, biased ? bias.host : NULL, &out);
}

static void multiplies(void **state) {
    const op_suite *suite = *state;
    /* Rows, channels, columns. */
    static const int shapes[][3] = {
        {1, 1, 1},    {1, 17, 0},     {5, 33, 0},    {1, 147, 67},    {1, 64, 1024},
        {2, 131, 33}, {3, 48, 256},   {4, 70, 130},  {7, 35, 19},     {8, 32, 128},
        {16, 80, 96}, {17, 15, 2},    {33, 50, 71},  {150, 19, 24},   {1, 530, 1031},
        {64, 96, 64}, {40, 200, 300}, {300, 40, 50}, {144, 37, 2101},
    };
    test_device dev = open_rig(suite);
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        if (suite->small && shapes[i][0] * shapes[i][1] * shapes[i][2] > SMALL_MULTIPLICATIONS)
            continue;
        for (size_t type = 0; type < COUNT_OF(STORED_TYPES); type++)
            check_linear(&dev, shapes[i], STORED_TYPES[type], 3 * i + type);
    }
    test_device_close(&dev);
}

static void multiplies_each_small_batch(void **state) {
    test_device dev = open_rig(*state);
    for (int rows = 1; rows <= 26; rows++)
        check_linear(&dev, (int[]){rows, 41, 38}, DTYPE_BF16, (size_t)rows);
    test_device_close(&dev);
}

static void multiplies_in_float32_without_rounding(void **state) {
    const op_suite *suite = *state;
    /* Rows, channels, columns. */
    static const int shapes[][3] = {{1, 1, 1},   {1, 128, 64}, {3, 7, 0},
                                    {5, 33, 67}, {70, 8, 40},  {2, 60, 1031}};
    test_device dev = open_rig(suite);
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        int rows = shapes[i][0];
        weights weight = weights_exact(&dev, shapes[i][1], shapes[i][2]);
        weights_load(&dev, &weight, STORED_TYPES[i % COUNT_OF(STORED_TYPES)], 0);
        tensor in = tensor_new(&dev, rows, shapes[i][2], i % 2);
        for (int row = 0; row < rows; row++)
            for (int column = 0; column < shapes[i][2]; column++)
                *tensor_at(&in, row, column) = noise(1, row, column);
        tensor_write(&dev, &in);
        tensor out = tensor_new(&dev, rows, shapes[i][1], i % 2);
        linear_args args = {in.on_device, out.on_device, weight.on_device, .exact = true};
        run_on_rows(&dev, rows, (call){OP_LINEAR, .linear = args});
        tensor_read(&dev, &out);
        check_matmul(&in, &weight, NULL, &out);
    }
    test_device_close(&dev);
}

/* A GPU's tensor cores do not take F32, so it widens such a matrix as it would a new format. */
static void multiplies_a_format_that_has_no_kernel_of_its_own(void **state) {
    /* Rows, channels, columns. A GPU widens the last in two parts. */
    static const int shapes[][3] = {{1, 1, 1}, {3, 37, 67}, {20, 9, 0}, {2, 1000, TEST_COLUMNS}};
    test_device dev = open_rig(*state);
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        int rows = shapes[i][0];
        weights weight = weights_exact(&dev, shapes[i][1], shapes[i][2]);
        weights_load(&dev, &weight, DTYPE_BF16, 0);
        tensor bias = tensor_noise(&dev, 1, shapes[i][1], false, 2, 4);
        tensor in = tensor_noise(&dev, rows, shapes[i][2], true, 1, 2);
        tensor out = tensor_new(&dev, rows, shapes[i][1], true);
        linear_args args = {in.on_device, out.on_device, weight.on_device,
                            .bias = bias.on_device.data};
        run_on_rows(&dev, rows, (call){OP_LINEAR, .linear = args});
        tensor_read(&dev, &out);
        check_matmul(&in, &weight, bias.host, &out);
    }
    test_device_close(&dev);
}

static void works_on_the_output_rows(void **state) {
    enum { ROWS = 9, OUTPUTS = 3, WIDTH = 45, CHANNELS = 21 };
    static const int32_t output_rows[OUTPUTS] = {0, 5, 8};
    test_device dev = open_rig(*state);
    weights head = weights_new(&dev, CHANNELS, WIDTH, DTYPE_BF16);
    weights_load(&dev, &head, DTYPE_BF16, 0);
    tensor in = tensor_noise(&dev, ROWS, WIDTH, true, 1, 1);
    tensor selected = tensor_new(&dev, OUTPUTS, WIDTH, true);
    tensor logits = tensor_new(&dev, OUTPUTS, CHANNELS, false);
    call calls[] = {
        {OP_SELECT, true, .select = {in.on_device, selected.on_device}},
        {OP_LINEAR, true, .linear = {selected.on_device, logits.on_device, head.on_device}},
    };
    batch step = test_device_prompt(&dev, ROWS);
    step.outputs = OUTPUTS;
    step.output_rows = output_rows;
    test_device_step(&dev, &step, calls, COUNT_OF(calls));
    tensor_read(&dev, &selected);
    tensor_read(&dev, &logits);
    for (int row = 0; row < OUTPUTS; row++)
        assert_memory_equal(tensor_at(&selected, row, 0), tensor_at(&in, output_rows[row], 0),
                            WIDTH * sizeof(float));
    check_matmul(&selected, &head, NULL, &logits);
    test_device_close(&dev);
}

static void check_attention(const op_suite *suite, attention_case test,
                            const step_schedule *schedule) {
    static const dtype caches[] = {DTYPE_BF16, DTYPE_F32};
    for (size_t i = 0; i < (suite->float32 ? COUNT_OF(caches) : 1); i++) {
        test.cache = caches[i];
        test_device dev = test_device_open(suite->backend, suite->options, test.head_size);
        const float *got = attention_run(&dev, &test, schedule);
        attention_check(&dev, &test, schedule, got, suite->attention_rounding);
        test_device_close(&dev);
    }
}

/* Prompts in chunks, beside sequences that decode. */
static const step_schedule MIXED = {{{19, 1, 0}, {1, 36, 3}, {1, 1, 1}, {14, 0, 1}}};
static const step_schedule BRIEF = {{{5, 2}, {1, 1}}};

static void attends(void **state) {
    static const attention_case cases[] = {
        {.head_size = 64, .heads = {0, 2}, .group_size = 1},
        {.head_size = 64, .heads = {5, 9}, .group_size = 3, .pairs = 32},
        {.head_size = 96, .heads = {0, 2}, .group_size = 2, .pairs = 18, .ragged = true},
        {.head_size = 128, .heads = {1, 4}, .group_size = 2, .pairs = 64, .norm = true},
        {.head_size = 128, .heads = {0, 1}, .group_size = 8, .norm = true, .ragged = true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_attention(*state, cases[i], &MIXED);
}

/* They cross the end of a page, and of one of the CPU's blocks. With this many KV heads, a GPU that
 * split the keys by the step's rows would split them otherwise. */
static void attends_to_drafts_with_the_bits_of_single_rows(void **state) {
    enum { PROMPT = 254, ROWS = 5 };
    static const step_schedule single = {{{PROMPT}, {1}, {1}, {1}, {1}, {1}}};
    static const step_schedule drafted = {{{PROMPT}, {ROWS}}};
    static const attention_case cases[] = {
        {.head_size = 64, .heads = {0, 8}, .group_size = 1},
        {.head_size = 64,
         .heads = {3, 10},
         .group_size = 5,
         .window = 2,
         .pairs = 32,
         .norm = true},
    };
    const op_suite *suite = *state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        attention_case test = cases[i];
        test.cache = DTYPE_BF16;
        test.drafts = true;
        test_device dev = test_device_open(suite->backend, suite->options, test.head_size);
        size_t width = (size_t)(test.heads.end - test.heads.first) * (size_t)test.head_size;
        const float *wanted = attention_run(&dev, &test, &single) + PROMPT * width;
        const float *got = attention_run(&dev, &test, &drafted) + PROMPT * width;
        assert_memory_equal(got, wanted, ROWS * width * sizeof *got);
        test_device_close(&dev);
    }
}

static void attends_in_large_groups(void **state) {
    attention_case test = {.head_size = 64, .heads = {3, 16}, .group_size = 7, .pairs = 32};
    check_attention(*state, test, &BRIEF);
    test.heads = (infer_range){0, 53};
    test.group_size = 50;
    check_attention(*state, test, &BRIEF);
}

static void attends_within_a_window(void **state) {
    static const int windows[] = {1, 5, 16, 21};
    attention_case test = {.head_size = 64, .heads = {0, 2}, .group_size = 2, .pairs = 32};
    for (size_t i = 0; i < COUNT_OF(windows); i++) {
        test.window = windows[i];
        check_attention(*state, test, &MIXED);
    }
}

static void attends_to_long_contexts(void **state) {
    const op_suite *suite = *state;
    static const step_schedule longer = {{{250, 3}, {290, 1}, {1, 70}, {1, 1}}};
    static const step_schedule shorter = {{{140, 3}, {125, 1}, {1, 1}}};
    attention_case test = {.head_size = 64, .heads = {0, 2}, .group_size = 2, .pairs = 32};
    check_attention(suite, test, suite->small ? &shorter : &longer);
    test.window = 100;
    check_attention(suite, test, suite->small ? &shorter : &longer);
}

static void attends_with_scores_beyond_exp(void **state) {
    attention_case test = {.head_size = 64, .heads = {0, 2}, .group_size = 2, .sharp = true};
    check_attention(*state, test, &MIXED);
}

static void attention_keeps_nan(void **state) {
    attention_case test = {.head_size = 64, .heads = {0, 4}, .group_size = 2, .poisoned = true};
    check_attention(*state, test, &MIXED);
}

static void attends_with_any_head_size(void **state) {
    static const int sizes[] = {2, 8, 22, 40, 80, 130, 258};
    static const step_schedule schedule = {{{19, 1}, {1, 2}, {1, 1}}};
    const op_suite *suite = *state;
    attention_case test = {.heads = {1, 5}, .group_size = 3, .norm = true, .ragged = true};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        test.head_size = sizes[i];
        test.pairs = sizes[i] / 2;
        check_attention(suite, test, suite->small && sizes[i] != 22 ? &schedule : &MIXED);
    }
}

/* The long sequence is split for decoding, and passes through the whole ring of a prompt's tiles.
 */
static void attends_with_wide_heads(void **state) {
    static const step_schedule longer = {{{130, 2}, {1, 1}}};
    for (int size = 256; size <= 512; size *= 2) {
        attention_case test = {size, {0, 1}, .group_size = 1, .pairs = size / 8, .sinks = true};
        check_attention(*state, test, &longer);
        test = (attention_case){size,         {1, 20},        .group_size = 18, .pairs = size / 2,
                                .norm = true, .v_norm = true, .v_is_k = true};
        check_attention(*state, test, &BRIEF);
    }
}

static void attends_with_each_variant(void **state) {
    static const attention_case cases[] = {
        {.window = 8, .chunked = true, .pairs = 32, .interleaved = true},
        {.window = 20, .chunked = true, .scores = {.growth = 0.5F, .period = 4, .offset = 1}},
        {.window = 5, .sinks = true, .pairs = 9, .interleaved = true, .norm = true},
        {.pairs = 32, .v_is_k = true, .scores = {0.3F, 0.25F, 7, 0}},
        {.v_norm = true, .scores = {.scale = 1}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        attention_case test = cases[i];
        test.head_size = 64;
        test.heads = (infer_range){1, 5};
        test.group_size = 3;
        check_attention(*state, test, &MIXED);
    }
}

int op_suite_run(const op_suite *suite) {
    void *state = (void *)suite;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(embeds_loaded_rows, state),
        cmocka_unit_test_prestate(embeds_random_rows, state),
        cmocka_unit_test_prestate(norms, state),
        cmocka_unit_test_prestate(norms_across_ranks, state),
        cmocka_unit_test_prestate(scales_and_caps, state),
        cmocka_unit_test_prestate(gates_and_adds, state),
        cmocka_unit_test_prestate(multiplies, state),
        cmocka_unit_test_prestate(multiplies_each_small_batch, state),
        cmocka_unit_test_prestate(multiplies_in_float32_without_rounding, state),
        cmocka_unit_test_prestate(multiplies_a_format_that_has_no_kernel_of_its_own, state),
        cmocka_unit_test_prestate(works_on_the_output_rows, state),
        cmocka_unit_test_prestate(attends, state),
        cmocka_unit_test_prestate(attends_to_drafts_with_the_bits_of_single_rows, state),
        cmocka_unit_test_prestate(attends_in_large_groups, state),
        cmocka_unit_test_prestate(attends_within_a_window, state),
        cmocka_unit_test_prestate(attends_to_long_contexts, state),
        cmocka_unit_test_prestate(attends_with_scores_beyond_exp, state),
        cmocka_unit_test_prestate(attention_keeps_nan, state),
        cmocka_unit_test_prestate(attends_with_any_head_size, state),
        cmocka_unit_test_prestate(attends_with_wide_heads, state),
        cmocka_unit_test_prestate(attends_with_each_variant, state),
    };
    int failures =
        cmocka_run_group_tests_name(suite->name, tests, NULL, NULL) + sample_suite_run(suite);
    return failures + mixture_suite_run(suite) + delta_suite_run(suite) + mla_suite_run(suite);
}
