/* Runtimes without an engine: ranks in several of them, and weights in a format with scales. */
#include <pthread.h>

#include "engine/setup.h"
#include "runtime/runtime.h"
#include "test_engine.h"

enum { RANKS = 3, PROMPT = 5 };

/* The weights here are on the heap, which must keep its pages. */
/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's name. */
__typeof__(safetensors_release) __wrap_safetensors_release;

void __wrap_safetensors_release(const void *data, size_t bytes) {
    (void)data, (void)bytes;
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* What one process would have: some ranks, and its own copy of the batch. */
typedef struct {
    runtime_options options;
    pthread_t thread;
    float logits[TEST_VOCABULARY];
    int32_t token;
    bool ok;
    infer_error error;
} host;

static flat_batch *make_prompt(const step_limits *limits, arena *memory, infer_error *error) {
    batch_header counts = {PROMPT, 1, 1, 1, limits->page_stride, .tables = 1, .page_words = 1};
    flat_batch *step = arena_array(memory, 1, flat_batch_bytes(counts), error);
    if (!step)
        return NULL;
    batch_layout at = batch_lay_out(counts);
    step->header = counts;
    for (int row = 0; row < PROMPT; row++) {
        step->data[at.tokens + row] = 7 + 50 * row;
        step->data[at.positions + row] = row;
    }
    step->data[at.sequence_starts + 1] = PROMPT;
    step->data[at.output_rows] = PROMPT - 1;
    memcpy(&step->data[at.sampling], &GREEDY, sizeof GREEDY);
    return step;
}

static void *run_host(void *argument) {
    host *self = argument;
    arena memory = {0};
    step_results results;
    flat_batch *step = make_prompt(&self->options.spec.limits, &memory, &self->error);
    runtime *ranks = step ? runtime_open(&self->options, &self->error) : NULL;
    self->ok = ranks && runtime_load(ranks, &self->error) &&
               runtime_start(ranks, step, &self->error) &&
               runtime_finish(ranks, &results, &self->error);
    if (self->ok) {
        memcpy(self->logits, results.logits, sizeof self->logits);
        self->token = results.tokens[0];
    }
    runtime_close(ranks);
    arena_free(&memory);
    return NULL;
}

typedef void source_maker(weight_source *source, int rows, int columns, int experts, arena *memory);

/* Host i runs the ranks from borders[i] to borders[i + 1]. Without `make`, weights are random. */
static void run_hosts(const char *model, source_maker *make, const int *borders, host *hosts) {
    infer_engine_options options = exact_options();
    test_engine llm = test_engine_open(model, RANKS, &options);
    setup s;
    infer_error error;
    assert_ok(setup_begin(&s, llm.plan, &options, &error), &error);
    const program *p = &llm.plan->plan.program;
    for (const weight *w = p->weights; make && w < p->weights + p->weight_count; w++)
        if (weight_is_matrix(w))
            make((weight_source *)&s.spec.sources[w - p->weights], p->axes[w->rows].channels,
                 weight_columns(p, w), weight_blocks(p, w), &s.scratch);
    assert_ok(setup_choose_devices(&s, llm.plan, &error) && setup_budget(&s, &error), &error);
    int count = 0;
    for (; borders[count] < RANKS; count++) {
        hosts[count].options = (runtime_options){s.spec,
                                                 {borders[count], borders[count + 1]},
                                                 .footprints = s.budget.ranks,
                                                 .callbacks = &options.callbacks};
        assert_int_equal(pthread_create(&hosts[count].thread, NULL, run_host, &hosts[count]), 0);
    }
    for (host *each = hosts; each < hosts + count; each++) {
        pthread_join(each->thread, NULL);
        assert_ok(each->ok, &each->error);
    }
    setup_end(&s);
    test_engine_close(&llm);
}

static void assert_same_results(const host *a, const host *b) {
    assert_true(isfinite(a->logits[0]) && a->logits[0] != a->logits[1]);
    assert_memory_equal(a->logits, b->logits, sizeof a->logits);
    assert_int_equal(a->token, b->token);
}

TEST(ranks_give_the_same_bits_in_separate_runtimes) {
    const char *const configs[] = {DENSE, MOE, HYBRID};
    for (size_t i = 0; i < COUNT_OF(configs); i++) {
        host together, apart[2];
        run_hosts(configs[i], NULL, (int[]){0, RANKS}, &together);
        run_hosts(configs[i], NULL, (int[]){0, 1, RANKS}, apart);
        assert_same_results(&together, &apart[0]);
        assert_same_results(&together, &apart[1]);
    }
}

/* ---- A format for which no back end has a row. Every cut falls inside one of its blocks. ---- */

enum { BLOCK_COLUMNS = 7 };

static float element_at(int expert, int row, int column) {
    return (float)((row * 31 + column * 17 + expert * 5 + row * column) % 16);
}

static float zero_at(int expert, int row, int column) {
    return (float)(7 + (expert + row + column) % 2);
}

static float scale_at(int expert, int row, int column) {
    return (float)(1 + (expert + 3 * row + column) % 5) / 100;
}

static float weight_at(int expert, int row, int column) {
    int across = column / BLOCK_COLUMNS;
    return (element_at(expert, row, column) - zero_at(expert, row, across)) *
           scale_at(expert, row, across);
}

static plane make_plane(dtype type, float (*at)(int, int, int), int expert, int rows, int columns,
                        arena *memory) {
    infer_error error;
    char *data = arena_array(memory, (size_t)rows * columns, dtype_size(type), &error);
    assert_ok(data, &error);
    for (int i = 0; i < rows * columns; i++) {
        float number = at(expert, i / columns, i % columns);
        if (type == DTYPE_F32)
            memcpy(data + i * sizeof number, &number, sizeof number);
        else
            data[i] = (char)number;
    }
    return (plane){data, dtype_bytes(type, (size_t)columns)};
}

static weight_view *new_views(weight_source *source, weight_format format, int experts,
                              arena *memory) {
    infer_error error;
    *source =
        (weight_source){format, .views = ARENA_NEW(memory, weight_view, (size_t)experts, &error)};
    assert_ok(source->views, &error);
    return source->views;
}

static void in_blocks(weight_source *source, int rows, int columns, int experts, arena *memory) {
    weight_format format = {DTYPE_I8, BLOCK_COLUMNS, DTYPE_F32, .zeros = true};
    weight_view *views = new_views(source, format, experts, memory);
    int across = DIVIDE_UP(columns, BLOCK_COLUMNS);
    for (int expert = 0; expert < experts; expert++)
        views[expert] = (weight_view){
            format, .elements = make_plane(DTYPE_I8, element_at, expert, rows, columns, memory),
            .scales = make_plane(DTYPE_F32, scale_at, expert, rows, across, memory),
            .zeros = make_plane(DTYPE_I8, zero_at, expert, rows, across, memory)};
    assert_int_equal(format_bytes(format, rows, columns), rows * columns + (4 + 1) * rows * across);
}

static void in_floats(weight_source *source, int rows, int columns, int experts, arena *memory) {
    weight_view *views = new_views(source, plain_format(DTYPE_F32), experts, memory);
    for (int expert = 0; expert < experts; expert++)
        views[expert] =
            (weight_view){source->format, .elements = make_plane(DTYPE_F32, weight_at, expert, rows,
                                                                 columns, memory)};
}

TEST(a_format_with_scales_gives_the_bits_of_its_values) {
    host scaled, plain;
    run_hosts(HYBRID, in_blocks, (int[]){0, RANKS}, &scaled);
    run_hosts(HYBRID, in_floats, (int[]){0, RANKS}, &plain);
    assert_same_results(&scaled, &plain);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_give_the_same_bits_in_separate_runtimes),
        cmocka_unit_test(a_format_with_scales_gives_the_bits_of_its_values),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
