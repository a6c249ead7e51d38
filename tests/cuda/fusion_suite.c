#include "fusion_suite.h"

#include <stdio.h>

#include "attention_case.h"
#include "base/numbers.h"
#include "cuda/tiles.h"
#include "experts_case.h"
#include "quantized_weights.h"
#include "scan_case.h"

enum { HEAD_SIZE = 64, MOST_CALLS = 16, MOST_COLUMNS = 8400, PAGES = TEST_SEQUENCES };
enum { EXPERTS = 9, TOP_K = 2 };

/* A fused norm rounds to BF16 before it scales, and not after. That moves a result by about 2^-9 of
 * its row's root mean square, and this is eight times as much. */
#define TOLERANCE 0x1p-6

typedef struct {
    int rows, width, inner;
    bool ragged;
    pointwise_fn fn;      /* of gated MLPs and experts */
    bool variants;        /* experts have biases, and weight their inputs */
    weight_format format; /* of all matrices but routers */
} shape;

/* A run of calls that is being built. */
typedef struct {
    test_device *dev;
    shape size;
    call calls[MOST_CALLS];
    tensor outputs[MOST_CALLS];
    int count;
    uint32_t seed;
    batch step;
} script;

typedef void pattern(script *run);

/* Each row has its own magnitude, so that a norm with another row's scale shows. */
static tensor input(script *run, int width) {
    tensor made = tensor_new(run->dev, run->size.rows, width, run->size.ragged);
    run->seed++;
    for (int row = 0; row < made.rows; row++)
        for (int i = 0; i < width; i++)
            *tensor_at(&made, row, i) = noise(run->seed, row, i) * (float)(row % 7 + 1) / 4;
    tensor_write(run->dev, &made);
    return made;
}

static const float *vector(script *run, int width) {
    return tensor_noise(run->dev, 1, width, false, ++run->seed, 1.5F).on_device.data;
}

static activation next_output(script *run, int width) {
    run->outputs[run->count] = tensor_new(run->dev, run->size.rows, width, run->size.ragged);
    return run->outputs[run->count].on_device;
}

/* `last_input` is the op's last input, or all of them side by side. No memory is shared here, so
 * the op may be fused whenever that is the last call's output. */
static activation append(script *run, call op, activation last_input) {
    if (run->count > 0) {
        activation before = run->outputs[run->count - 1].on_device;
        op_kind kind = op.kind == OP_LINEAR && op.linear.exact ? OP_ROUTE : op.kind;
        op.fused = before.data == last_input.data && before.width == last_input.width &&
                   run->dev->backend->fuses(run->dev->group, run->calls[run->count - 1].kind, kind);
    }
    run->calls[run->count] = op;
    return run->outputs[run->count++].on_device;
}

/* Marks the last call's output, which is passed through, as read only by the next call. */
static activation transient(script *run, activation last) {
    run->calls[run->count - 1].transient = true;
    return last;
}

/* TOLERANCE needs rows of about one size, so the scales, which are E8M0, are 1/8 and 1/16. */
static void load_even_rows(script *run, const matrix *to, int first_row) {
    weight_view from = random_view(run->dev, to->format, first_row + to->rows, to->columns);
    uint8_t *scales = (uint8_t *)from.scales.data;
    for (size_t i = 0; i < (size_t)(first_row + to->rows) * from.scales.stride; i++)
        scales[i] = 123 + scales[i] % 2;
    load_into(run->dev, to, view_from(from, first_row, 0));
}

/* Matrices that lie one after the other. */
static matrix_stack stack(script *run, int count, int rows, int columns) {
    const backend *api = run->dev->backend;
    matrix next = api->choose_format(rows, columns, run->size.format, USE_DENSE);
    size_t stride = ROUND_UP(api->matrix_bytes(&next), 16);
    next.data = test_device_upload_garbage(run->dev, count * stride);
    matrix_stack made = {next, stride};
    for (int i = 0; i < count; i++, next.data = (char *)next.data + stride) {
        int first = (int)++run->seed;
        weights plain = {next, test_device_host(run->dev, rows, columns * sizeof(float))};
        if (format_is_plain(next.format))
            weights_load(run->dev, &plain, DTYPE_BF16, first);
        else
            load_even_rows(run, &next, first);
    }
    return made;
}

static activation linear(script *run, activation in, int width, bool biased) {
    matrix weight = stack(run, 1, width, in.width).first;
    const float *bias = biased ? vector(run, width) : NULL;
    return append(run, (call){OP_LINEAR, .linear = {in, next_output(run, width), weight, bias}},
                  in);
}

static activation window(activation whole, int first, int width) {
    return (activation){whole.data + first, width, whole.stride};
}

static activation gate(script *run, activation in) {
    int half = in.width / 2;
    pointwise_args args = {window(in, 0, half), window(in, half, half), next_output(run, half),
                           run->size.fn};
    return append(run, (call){OP_POINTWISE, .pointwise = args}, in);
}

static activation relu2(script *run, activation in) {
    return append(
        run, (call){OP_POINTWISE, .pointwise = {in, in, next_output(run, in.width), FN_RELU2}}, in);
}

static activation add(script *run, activation a, activation b) {
    return append(run, (call){OP_ADD, .add = {a, b, next_output(run, a.width)}}, b);
}

static activation norm(script *run, activation in, int group) {
    const float epsilon = 0.25F; /* large enough to matter */
    norm_args args = {in, next_output(run, in.width), vector(run, in.width), group, epsilon};
    return append(run, (call){OP_NORM, .norm = args}, in);
}

static void gated_mlp(script *run) {
    shape size = run->size;
    activation x = input(run, size.width).on_device;
    activation both = linear(run, transient(run, norm(run, x, size.width)), 2 * size.inner, true);
    activation inner = gate(run, transient(run, both));
    add(run, x, transient(run, linear(run, transient(run, inner), size.width, false)));
}

static void squared_mlp(script *run) {
    activation up = linear(run, input(run, run->size.width).on_device, run->size.inner, true);
    linear(run, transient(run, relu2(run, transient(run, up))), run->size.width, true);
}

static void activations_that_are_kept(script *run) {
    activation x = input(run, run->size.width).on_device;
    activation inner = gate(run, transient(run, linear(run, x, 2 * run->size.inner, false)));
    relu2(run, transient(run, linear(run, inner, run->size.width, false)));
}

/* The second matmul both finishes a norm and begins one. */
static void residuals_and_norms(script *run) {
    shape size = run->size;
    activation x = input(run, size.width).on_device;
    activation in = input(run, size.inner).on_device;
    for (int i = 0; i < 2; i++) {
        activation change = transient(run, linear(run, in, size.width, i == 0));
        x = add(run, x, change);
        in = transient(run, norm(run, x, size.width));
    }
    linear(run, in, size.inner, true);
}

static void after_an_all_reduce(script *run) {
    shape size = run->size;
    activation sum = add(run, input(run, size.width).on_device, input(run, size.width).on_device);
    linear(run, transient(run, norm(run, sum, size.width)), size.inner, false);
}

/* Nothing may be left unwritten where more than the next call reads it. A pointwise op that takes
 * only one of its inputs from a matmul is no epilogue. */
static void near_misses(script *run) {
    int width = run->size.width;
    activation x = input(run, width).on_device;
    activation normed = norm(run, add(run, x, linear(run, x, width, false)), width);
    activation inner = gate(run, linear(run, normed, 4 * width, false));
    activation up = transient(run, linear(run, window(inner, width, width), width, false));
    append(run, (call){OP_POINTWISE, .pointwise = {x, up, next_output(run, width), FN_SWIGLU}}, up);
}

static void norms_in_groups(script *run) {
    int width = 3 * run->size.width;
    activation change = linear(run, input(run, run->size.inner).on_device, width, false);
    activation sum = add(run, input(run, width).on_device, transient(run, change));
    linear(run, transient(run, norm(run, sum, width / 3)), run->size.inner, false);
}

/* Nearly every row chooses expert 2, so from 33 rows on it has several tiles. */
static activation route(script *run, activation in) {
    weights router = weights_exact(run->dev, EXPERTS, in.width);
    weights_load(run->dev, &router, DTYPE_F32, (int)++run->seed);
    linear_args matmul = {in, next_output(run, EXPERTS), router.on_device, vector(run, EXPERTS),
                          true};
    activation logits = append(run, (call){OP_LINEAR, .linear = matmul}, in);
    const float bias[EXPERTS] = {[2] = 2};
    route_args args = {logits,
                       next_output(run, 2 * TOP_K),
                       test_device_upload(run->dev, bias, sizeof bias),
                       .sigmoid = true,
                       .groups = 1,
                       .top_groups = 1,
                       .scale = 1};
    return append(run, (call){OP_ROUTE, .route = args}, logits);
}

/* A router, the `held` of its experts, and their weighted sum. */
static activation mixture(script *run, activation in, infer_range held) {
    activation routes = route(run, in);
    int count = held.end - held.first;
    experts_args args = {
        in,    routes,      next_output(run, TOP_K * in.width), .first_expert = held.first,
        count, run->size.fn};
    if (run->size.variants) {
        args.gate_bias = vector(run, count * run->size.inner);
        args.up_bias = vector(run, count * run->size.inner);
        args.down_bias = vector(run, count * in.width);
        args.weights_input = true;
    }
    args.up = stack(run, count, 2 * run->size.inner, in.width);
    args.down = stack(run, count, in.width, run->size.inner);
    activation results = append(run, (call){OP_EXPERTS, .experts = args}, routes);
    combine_args sum = {results, routes, next_output(run, in.width), args.weights_input};
    return append(run, (call){OP_COMBINE, .combine = sum}, results);
}

/* From an add to the next layer's matmul. */
static void experts_between_norms(script *run) {
    int width = run->size.width;
    activation x = add(run, input(run, width).on_device, input(run, width).on_device);
    x = add(run, x, transient(run, mixture(run, norm(run, x, width), (infer_range){1, 5})));
    linear(run, transient(run, norm(run, x, width)), run->size.inner, true);
}

/* The first router has no add and the second no norm. Few rows choose the second's one expert. */
static void experts_with_less_to_fuse(script *run) {
    int width = run->size.width;
    activation x = input(run, width).on_device;
    x = add(run, x, mixture(run, norm(run, x, width), (infer_range){2, 4}));
    norm(run, x, width);
    mixture(run, input(run, width).on_device, (infer_range){EXPERTS - 1, EXPERTS});
}

static void wide_router(script *run) {
    int width = run->size.width;
    activation x = add(run, input(run, width).on_device, input(run, width).on_device);
    activation routes = route(run, norm(run, x, width));
    activation results = input(run, TOP_K * width).on_device;
    call combine = {OP_COMBINE, .combine = {results, routes, next_output(run, width)}};
    norm(run, add(run, x, append(run, combine, routes)), width);
}

/* Five query heads that start in the middle of a group. The first rows are a prompt, if there are
 * too many to decode, and the last pads the batch. */
static void attention_block(script *run) {
    enum { QUERIES = 5 * HEAD_SIZE, KEYS = 3 * HEAD_SIZE, PAIRS = 20 };
    test_device *dev = run->dev;
    size_t cache_bytes = sizeof(uint16_t) * PAGES * PAGE_TOKENS * KEYS;
    activation qkv = input(run, QUERIES + 2 * KEYS).on_device;
    attention_args args = {
        window(qkv, 0, QUERIES),
        window(qkv, QUERIES, KEYS),
        window(qkv, QUERIES + KEYS, KEYS),
        next_output(run, QUERIES),
        .head_size = HEAD_SIZE,
        .group_size = 3,
        .group_offset = 2,
        .rope = {vector(run, PAIRS), PAIRS, .scale = 1},
        .cache = {test_device_upload_garbage(dev, cache_bytes),
                  test_device_upload_garbage(dev, cache_bytes),
                  DTYPE_BF16,
                  {.page_bytes = cache_bytes / PAGES}},
    };
    activation mixed = append(run, (call){OP_ATTENTION, .attention = args}, qkv);
    linear(run, transient(run, mixed), run->size.width, false);

    int rows = run->size.rows;
    int sequences = MIN(rows, 4);
    int32_t *positions = test_device_host(dev, rows, sizeof(int32_t));
    int32_t *owners = test_device_host(dev, rows, sizeof(int32_t));
    int32_t *starts = test_device_host(dev, sequences + 1, sizeof(int32_t));
    int32_t *pages = test_device_host(dev, sequences, TEST_PAGE_STRIDE * sizeof(int32_t));
    for (int row = 0; row < rows; row++) {
        int owner = owners[row] = MAX(row - (rows - sequences), 0);
        positions[row] = owner == 0 ? row : row == rows - 1 ? -1 : 0;
        starts[owner + 1] = row + 1;
        int page = MAX(positions[row], 0) / PAGE_TOKENS;
        pages[owner * TEST_PAGE_STRIDE + page] = positions[row] < 0 ? INT32_MAX
                                                 : owner            ? PAGES - owner
                                                                    : page;
    }
    run->step.sequences = sequences;
    run->step.positions = positions;
    run->step.row_sequences = owners;
    run->step.sequence_starts = starts;
    test_device_set_pages(dev, &run->step, pages);
}

static script perform(test_device *dev, pattern *build, shape size) {
    script run = {.dev = dev, .size = size, .step = test_device_prompt(dev, size.rows)};
    build(&run);
    test_device_step(dev, &run.step, run.calls, run.count);
    for (int i = 0; i < run.count; i++)
        tensor_read(dev, &run.outputs[i]);
    return run;
}

static void compare(const script *got, const script *wanted, int tiles, double tolerance) {
    for (int index = 0; index < got->count; index++) {
        const tensor *plain = &wanted->outputs[index];
        int width = plain->on_device.width;
        char what[96];
        snprintf(what, sizeof what, "tiles %d, %d x %d x %d, call %d", tiles, got->size.rows,
                 got->size.width, got->size.inner, index);
        for (int row = 0; row < plain->rows && !got->calls[index].transient; row++) {
            double squares = 0;
            for (int i = 0; i < width; i++)
                squares += pow(*tensor_at(plain, row, i), 2);
            assert_true(isfinite(squares));
            for (int i = 0; i < width; i++)
                check_close(what, row, i, *tensor_at(&got->outputs[index], row, i),
                            *tensor_at(plain, row, i), tolerance * sqrt(squares / width));
        }
    }
}

static test_device open_rig(const backend *cuda, gpu_switches switches) {
    step_limits limits = test_device_limits(HEAD_SIZE);
    limits.linear_columns = MOST_COLUMNS;
    limits.experts = EXPERTS;
    limits.experts_per_token = TOP_K;
    limits.expert_columns = limits.expert_width = MOST_COLUMNS / 2;
    return test_device_open_within(cuda, (group_options){.switches = switches}, limits);
}

/* The row without early launches must give the first row's bits. */
static void check_shapes(void **state, pattern *build, const shape *shapes, size_t count) {
    test_device plain = open_rig(*state, (gpu_switches){.plain = true});
    script *wanted = test_device_host(&plain, count, sizeof *wanted);
    for (size_t i = 0; i < count; i++)
        wanted[i] = perform(&plain, build, shapes[i]);
    script *first = test_device_host(&plain, count, sizeof *first);
    test_device fused[COUNT_OF(TILE_TABLE)];
    for (size_t row = 0; row < COUNT_OF(TILE_TABLE); row++) {
        fused[row] = open_rig(*state, (gpu_switches){.tiles = (int)row});
        for (size_t i = 0; i < count; i++) {
            script got = perform(&fused[row], build, shapes[i]);
            if (row == 0)
                first[i] = got;
            if (TILE_TABLE[row].pdl)
                compare(&got, &wanted[i], (int)row, TOLERANCE);
            else
                compare(&got, &first[i], (int)row, 0);
        }
        if (row > 0)
            test_device_close(&fused[row]);
    }
    test_device_close(&fused[0]);
    test_device_close(&plain);
}

static void check(void **state, pattern *build) {
    static const shape shapes[] = {
        {1, 64, 96, .ragged = false}, {1, 37, 531, .ragged = true},  {3, 136, 45, .ragged = false},
        {8, 72, 40, .ragged = false}, {9, 67, 33, .ragged = true},   {16, 40, 300, .ragged = false},
        {17, 43, 29, .ragged = true}, {35, 64, 48, .ragged = false},
    };
    check_shapes(state, build, shapes, COUNT_OF(shapes));
}

static void fuses_mlps(void **state) {
    check(state, gated_mlp);
    check(state, squared_mlp);
    check(state, activations_that_are_kept);
}

static void fuses_residuals_and_norms(void **state) {
    check(state, residuals_and_norms);
    check(state, after_an_all_reduce);
    check(state, norms_in_groups);
}

static void fuses_attention_with_its_projection(void **state) {
    check(state, attention_block);
}

static void fuses_routers_and_experts(void **state) {
    static const shape shapes[] = {
        {1, 64, 24, .ragged = false}, {3, 37, 9, .ragged = true},  {7, 139, 70, .ragged = true},
        {64, 24, 8, .ragged = false}, {65, 19, 8, .ragged = true},
    };
    check_shapes(state, experts_between_norms, shapes, COUNT_OF(shapes));
    check_shapes(state, experts_with_less_to_fuse, shapes, 3);
}

static void fuses_each_gated_function(void **state) {
    static const shape shapes[] = {{1, 40, 19, .ragged = true, FN_GEGLU},
                                   {3, 37, 9, .ragged = false, FN_CLAMPED_SWIGLU, true},
                                   {7, 24, 11, .ragged = true, FN_CLAMPED_SWIGLU, true},
                                   {2, 24, 8, .ragged = false, FN_SIGMOID_GATE, true}};
    check_shapes(state, gated_mlp, shapes, COUNT_OF(shapes));
    check_shapes(state, experts_between_norms, shapes, COUNT_OF(shapes));
}

/* These weights are exact in BF16, so the plain kernels multiply by the same ones. */
static void fuses_quantized_matmuls(void **state) {
    const weight_format mxfp4 = {DTYPE_E2M1, 32, .scale = DTYPE_E8M0};
    const weight_format odd = {DTYPE_E2M1, 2, .scale = DTYPE_E8M0};
    const shape shapes[] = {{1, 40, 19, .ragged = true, .format = mxfp4},
                            {3, 37, 33, .variants = true, .format = odd},
                            {10, 70, 24, .variants = true, .format = mxfp4},
                            {35, 24, 9, .ragged = true, .format = mxfp4}};
    check_shapes(state, gated_mlp, shapes, COUNT_OF(shapes));
    check_shapes(state, squared_mlp, shapes, COUNT_OF(shapes));
    check_shapes(state, residuals_and_norms, shapes, COUNT_OF(shapes));
    check_shapes(state, experts_between_norms, shapes, COUNT_OF(shapes));
}

/* More columns than the threads of a router or of a weighted sum take at once. */
static void fuses_routers_of_wide_rows(void **state) {
    check_shapes(state, wide_router,
                 (const shape[]){{1, 4101, 1, .ragged = true}, {5, 4101, 1, .ragged = false}}, 2);
}

static void stores_what_is_read_later(void **state) {
    check(state, near_misses);
}

/* Many chunks for each warp, the widest blocks, and more channels than a norm's threads hold. */
static void fuses_at_the_widths_of_real_models(void **state) {
    check_shapes(state, gated_mlp, &(shape){2, 24, 4203, .ragged = false}, 1);
    check_shapes(state, after_an_all_reduce, &(shape){10, 8301, 24, .ragged = true}, 1);
}

/* Sequences of one, two and many splits, the first of which starts inside a page. */
static void attends_with_each_row_of_tiles(void **state) {
    static const step_schedule schedule = {{{271, 2, 40}, {1, 1, 1}, {1, 1, 1}}};
    attention_case test = {.head_size = HEAD_SIZE,
                           .heads = {1, 3},
                           .group_size = 3,
                           .window = 262,
                           .pairs = 32,
                           .cache = DTYPE_BF16,
                           .norm = true};
    for (size_t row = 0; row < COUNT_OF(TILE_TABLE); row++) {
        test_device dev = open_rig(*state, (gpu_switches){.tiles = (int)row});
        attention_check(&dev, &test, &schedule, attention_run(&dev, &test, &schedule), BF16_ERROR);
        test_device_close(&dev);
    }
}

/* Row 1 of the table gives a warp 32 queries, and row 0 gives it 16. With one head to a group, a
 * block of the former takes two tiles of rows. */
static void attends_to_prompts_with_the_same_bits_in_any_block(void **state) {
    static const step_schedule whole = {{{140, 35}}}, pieces = {{{7, 33}, {130, 2}, {3}}};
    static const attention_case cases[] = {
        {.head_size = 64, .heads = {1, 7}, .group_size = 5, .window = 70, .cache = DTYPE_BF16},
        {.head_size = 96, .heads = {0, 2}, .group_size = 1, .pairs = 18, .cache = DTYPE_BF16},
        {.head_size = 128, .heads = {0, 2}, .group_size = 2, .ragged = true, .cache = DTYPE_BF16},
        {.head_size = 256,
         .heads = {0, 1},
         .group_size = 1,
         .window = 50,
         .chunked = true,
         .cache = DTYPE_BF16},
    };
    for (const attention_case *test = cases; test < cases + COUNT_OF(cases); test++) {
        test_device wide =
            test_device_open(*state, (group_options){.switches.tiles = 1}, test->head_size);
        test_device narrow = test_device_open(*state, (group_options){0}, test->head_size);
        const float *got = attention_run(&wide, test, &whole);
        attention_check(&wide, test, &whole, got, BF16_ERROR);
        size_t floats = schedule_first_result(&whole, 2) * (size_t)test->head_size *
                        (size_t)(test->heads.end - test->heads.first);
        assert_memory_equal(got, attention_run(&narrow, test, &pieces), floats * sizeof *got);
        test_device_close(&wide);
        test_device_close(&narrow);
    }
}

/* The table's rows take each case in different ways. */
static void runs_experts_with_each_row_of_tiles(void **state) {
    static const experts_case cases[] = {
        {{0, 3}, 6, 2, {0, 6}, 40, 19, .gated = true, .stored = DTYPE_BF16},
        {{0, 16}, 6, 2, {1, 5}, 24, 19, .ragged = true, .stored = DTYPE_BF16},
        {{0, 80}, 3, 2, {0, 3}, 24, 19, .gated = true, .stored = DTYPE_BF16},
    };
    for (size_t row = 0; row < COUNT_OF(TILE_TABLE); row++) {
        for (const experts_case *test = cases; test < cases + COUNT_OF(cases); test++) {
            group_options options = {.switches.tiles = (int)row};
            test_device dev = test_device_open_within(*state, options, experts_limits(test));
            experts_outcome got = experts_run(&dev, test);
            experts_check(&dev, test, &got, BF16_ERROR);
            test_device_close(&dev);
        }
    }
}

/* The five tiles make five chunks, three, or one. */
static void scans_with_each_row_of_tiles(void **state) {
    static const step_schedule schedule = {{{260}, {1}}};
    scan_case test = {{0, 16}, .head_size = 1, .state_size = 3, .group_size = 8, .taps = 4};
    for (size_t row = 0; row < COUNT_OF(TILE_TABLE); row++) {
        group_options options = {.switches.tiles = (int)row};
        test_device dev = test_device_open_within(*state, options, scan_limits(&test));
        scan_check(&dev, &test, &schedule, scan_run(&dev, &test, &schedule));
        test_device_close(&dev);
    }
}

static void refuses_a_row_that_the_table_lacks(void **state) {
    const backend *cuda = *state;
    infer_error error;
    group_options options = {.ranks = 1, .switches.tiles = COUNT_OF(TILE_TABLE)};
    assert_null(cuda->open(&options, &error));
    assert_non_null(strstr(error.message, "--gpu-tiles"));
}

int fusion_suite_run(const backend *cuda) {
    void *state = (void *)cuda;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(fuses_mlps, state),
        cmocka_unit_test_prestate(fuses_residuals_and_norms, state),
        cmocka_unit_test_prestate(fuses_attention_with_its_projection, state),
        cmocka_unit_test_prestate(fuses_routers_and_experts, state),
        cmocka_unit_test_prestate(fuses_each_gated_function, state),
        cmocka_unit_test_prestate(fuses_quantized_matmuls, state),
        cmocka_unit_test_prestate(fuses_routers_of_wide_rows, state),
        cmocka_unit_test_prestate(stores_what_is_read_later, state),
        cmocka_unit_test_prestate(fuses_at_the_widths_of_real_models, state),
        cmocka_unit_test_prestate(attends_with_each_row_of_tiles, state),
        cmocka_unit_test_prestate(attends_to_prompts_with_the_same_bits_in_any_block, state),
        cmocka_unit_test_prestate(runs_experts_with_each_row_of_tiles, state),
        cmocka_unit_test_prestate(scans_with_each_row_of_tiles, state),
        cmocka_unit_test_prestate(refuses_a_row_that_the_table_lacks, state),
    };
    return cmocka_run_group_tests_name("fusion", tests, NULL, NULL);
}
