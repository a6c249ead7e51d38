#include "large_suite.h"

#include "attention_case.h"
#include "backend/cuda/rank.h"
#include "experts_case.h"
#include "scan_case.h"

enum { HEAD_SIZE = 64 };

static test_device open_rig(void **state) {
    return test_device_open(*state, (group_options){0}, HEAD_SIZE);
}

static void copies_more_than_the_buffers_hold(void **state) {
    test_device dev = open_rig(state);
    size_t count = 3 * TRANSFER_BYTES / sizeof(uint32_t) + 5;
    uint32_t *sent = test_device_host(&dev, count, sizeof *sent);
    uint32_t *received = test_device_host(&dev, count, sizeof *received);
    for (size_t i = 0; i < count; i++)
        sent[i] = (uint32_t)i;
    void *memory = test_device_upload(&dev, sent, count * sizeof *sent);
    infer_error error;
    assert_ok(dev.backend->read(dev.device, received, memory, count * sizeof *sent, &error),
              &error);
    assert_int_equal(memcmp(sent, received, count * sizeof *sent), 0);
    test_device_close(&dev);
}

/* One load that fills a buffer and a half, so that the break falls inside a row. */
static void check_long_load(test_device *dev, int columns, dtype stored) {
    size_t stride = (size_t)(columns + 1) * dtype_size(stored);
    int rows = (int)(TRANSFER_BYTES * 3 / 2 / stride);
    char *source = test_device_host(dev, (size_t)rows, stride);
    for (int row = 0; row < rows; row++)
        for (int column = 0; column < columns; column++) {
            float value = round_to_bf16(noise(1, row, column));
            uint16_t half = bf16_from_float(value);
            memcpy(source + row * stride + column * dtype_size(stored),
                   stored == DTYPE_F32 ? (void *)&value : &half, dtype_size(stored));
        }
    matrix held = weights_new(dev, rows, columns, DTYPE_BF16).on_device;
    size_t bytes = dev->backend->matrix_bytes(&held);
    uint16_t *got = test_device_host(dev, bytes, 1);
    weight_view from = view_of(source, stride, stored);
    infer_error error;
    assert_ok(dev->backend->load_rows(dev->device, &held, (infer_range){0, rows}, &from, &error) &&
                  dev->backend->read(dev->device, got, held.data, bytes, &error),
              &error);
    for (int row = 0; row < rows; row++)
        for (int column = 0; column < padded_columns(columns); column++)
            check_close("weight", row, column, bf16_to_float(*got++),
                        column < columns ? round_to_bf16(noise(1, row, column)) : 0, 0);
}

static void loads_more_than_the_buffers_hold(void **state) {
    test_device dev = open_rig(state);
    check_long_load(&dev, 1000, DTYPE_BF16);
    check_long_load(&dev, 1001, DTYPE_F32);
    test_device_close(&dev);
}

/* Many blocks make splits long, so that a warp reuses its buffers. Few make several splits, here
 * with more query heads in a group than a block holds, and with the other head sizes. */
static void decodes_many_pages_in_a_split(void **state) {
    static const step_schedule schedule = {{{230, 2, 33}, {1, 1, 1}}};
    static const attention_case cases[] = {
        {.head_size = HEAD_SIZE,
         .heads = {0, 24},
         .group_size = 1,
         .window = 222,
         .cache = DTYPE_BF16},
        {.head_size = HEAD_SIZE, .heads = {0, 18}, .group_size = 18, .cache = DTYPE_BF16},
        {.head_size = 96, .heads = {1, 3}, .group_size = 3, .pairs = 18, .cache = DTYPE_BF16},
        {.head_size = 128, .heads = {1, 4}, .group_size = 3, .pairs = 64, .cache = DTYPE_BF16},
    };
    for (const attention_case *test = cases; test < cases + COUNT_OF(cases); test++) {
        test_device dev = test_device_open(*state, (group_options){0}, test->head_size);
        attention_check(&dev, test, &schedule, attention_run(&dev, test, &schedule), 0x1p-8);
        test_device_close(&dev);
    }
}

/* The angles of a context of millions. This back end leaves the rotated queries in q. */
static void rotates_by_large_angles(void **state) {
    enum { ROWS = PAGE_TOKENS, PAIRS = HEAD_SIZE / 2 };
    test_device dev = open_rig(state);
    float frequencies[PAIRS];
    for (int i = 0; i < PAIRS; i++)
        frequencies[i] = 2e5F * fabsf(noise(2, 0, i));
    tensor q = tensor_new(&dev, ROWS, HEAD_SIZE, false);
    for (int row = 0; row < ROWS; row++)
        for (int channel = 0; channel < HEAD_SIZE; channel++)
            *tensor_at(&q, row, channel) = channel < PAIRS ? 1 : 0;
    tensor_write(&dev, &q);
    const uint16_t page[PAGE_TOKENS * HEAD_SIZE] = {0};
    call op = {OP_ATTENTION,
               .attention = {
                   .q = q.on_device,
                   .k = tensor_noise(&dev, ROWS, HEAD_SIZE, false, 3, 1).on_device,
                   .v = tensor_noise(&dev, ROWS, HEAD_SIZE, false, 4, 1).on_device,
                   .out = tensor_new(&dev, ROWS, HEAD_SIZE, false).on_device,
                   .head_size = HEAD_SIZE,
                   .group_size = 1,
                   .rope = {test_device_upload(&dev, frequencies, sizeof frequencies), PAIRS, 1},
                   .cache = {test_device_upload(&dev, page, sizeof page),
                             test_device_upload(&dev, page, sizeof page), DTYPE_BF16},
               }};
    batch step = test_device_prompt(&dev, ROWS);
    test_device_step(&dev, &step, &op, 1);
    tensor_read(&dev, &q);
    for (int row = 0; row < ROWS; row++)
        for (int i = 0; i < PAIRS; i++) {
            double angle = (float)row * frequencies[i];
            check_close("cosine", row, i, *tensor_at(&q, row, i), cos(angle), 4 * F32_ERROR);
            check_close("sine", row, i, *tensor_at(&q, row, i + PAIRS), sin(angle), 4 * F32_ERROR);
        }
    test_device_close(&dev);
}

/* With 64 heads, the six tiles of the first step make chunks of two. With 65 there are none. */
static void scans_chunks_of_several_tiles(void **state) {
    static const step_schedule schedule = {{{2, 1, 300}, {257, 0, 2}, {1, 1, 1}}};
    for (int heads = 64; heads <= 65; heads++) {
        scan_case test = {{0, heads}, .head_size = 1, .state_size = 3, .group_size = 9, .taps = 4};
        test_device dev = test_device_open_within(*state, (group_options){0}, scan_limits(&test));
        scan_check(&dev, &test, &schedule, scan_run(&dev, &test, &schedule));
        test_device_close(&dev);
    }
}

/* The scan has no state or weights here, so it would fault if it touched them. */
static void scans_no_padding(void **state) {
    enum { WIDTH = 40 };
    scan_case test = {{0, 1}, .head_size = WIDTH, .state_size = 1, .group_size = 1, .taps = 2};
    test_device dev = test_device_open_within(*state, (group_options){0}, scan_limits(&test));
    tensor out = tensor_new(&dev, 1, WIDTH, true);
    scan_args args = {
        .dt.width = 1, .out = out.on_device, .head_size = WIDTH, .state_size = 1, .group_size = 1};
    batch step = test_device_prompt(&dev, 1);
    step.positions = (const int32_t[]){-1};
    test_device_step(&dev, &step, &(call){OP_SCAN, .scan = args}, 1);
    tensor_read(&dev, &out);
    for (int channel = 0; channel < WIDTH; channel++)
        check_close("padding", 0, channel, *tensor_at(&out, 0, channel), 0, 0);
    test_device_close(&dev);
}

static void delta_takes_no_padding(void **state) {
    enum { WIDTH = 40 };
    test_device dev = test_device_open(*state, (group_options){0}, 0);
    tensor out = tensor_new(&dev, 1, WIDTH, true);
    delta_args args = {
        .a.width = 1, .out = out.on_device, .key_size = 1, .value_size = WIDTH, .group_size = 1};
    batch step = test_device_prompt(&dev, 1);
    step.positions = (const int32_t[]){-1};
    test_device_step(&dev, &step, &(call){OP_DELTA, .delta = args}, 1);
    tensor_read(&dev, &out);
    for (int channel = 0; channel < WIDTH; channel++)
        check_close("padding", 0, channel, *tensor_at(&out, 0, channel), 0, 0);
    test_device_close(&dev);
}

/* Rows of weights that take a warp several turns, and one too long for shared memory. */
static void runs_large_experts_for_a_few_rows(void **state) {
    static const experts_case cases[] = {
        {{0, 2}, 3, 2, {0, 3}, 1100, 9, .gated = true, .stored = DTYPE_BF16},
        {{0, 2}, 3, 2, {1, 3}, 10, 801, .ragged = true, .stored = DTYPE_BF16},
        {{0, 1}, 1, 1, {0, 1}, 16385, 2, .stored = DTYPE_BF16},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        test_device dev =
            test_device_open_within(*state, (group_options){0}, experts_limits(&cases[i]));
        experts_outcome got = experts_run(&dev, &cases[i]);
        experts_check(&dev, &cases[i], &got, 0x1p-8);
        test_device_close(&dev);
    }
}

static void refuses_experts_that_its_offsets_cannot_reach(void **state) {
    const backend *cuda = *state;
    infer_error error;
    device_group *group = cuda->open(&(group_options){.ranks = 1}, &error);
    assert_ok(group, &error);
    step_limits limits = {.rows = 1 << 16, .experts_per_token = 8, .expert_width = 1 << 15};
    assert_null(cuda->attach(group, 0, &limits, &error));
    assert_contains(error.message, "at most 65535 tokens a step");
    cuda->close(group);
}

int large_suite_run(const backend *cuda) {
    void *state = (void *)cuda;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(copies_more_than_the_buffers_hold, state),
        cmocka_unit_test_prestate(loads_more_than_the_buffers_hold, state),
        cmocka_unit_test_prestate(decodes_many_pages_in_a_split, state),
        cmocka_unit_test_prestate(rotates_by_large_angles, state),
        cmocka_unit_test_prestate(scans_chunks_of_several_tiles, state),
        cmocka_unit_test_prestate(refuses_experts_that_its_offsets_cannot_reach, state),
        cmocka_unit_test_prestate(scans_no_padding, state),
        cmocka_unit_test_prestate(delta_takes_no_padding, state),
        cmocka_unit_test_prestate(runs_large_experts_for_a_few_rows, state),
    };
    return cmocka_run_group_tests_name("large", tests, NULL, NULL);
}
