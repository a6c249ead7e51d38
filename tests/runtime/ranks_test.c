/* Runtimes without an engine: ranks in several of them, and weights in a format with scales. */
#include <pthread.h>

#include "engine/setup.h"
#include "runtime/runtime.h"
#include "test_engine.h"

enum { RANKS = 3, PROMPT = 5 };

/* What one process would have: some ranks, and its own copy of the batch. */
typedef struct {
    runtime_options options;
    pthread_t thread;
    float logits[TEST_VOCABULARY];
    int32_t token;
    bool ok;
    infer_error error;
} host;

/* The hosts share one group of devices, in which no rank may leave while another still runs. */
static pthread_barrier_t all_finished;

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
    const sharding *plan = self->options.spec.plan;
    if (self->ok && self->options.local_ranks.end > plan->ranks - plan->tp) {
        memcpy(self->logits, results.logits, sizeof self->logits);
        self->token = results.tokens[0];
    }
    pthread_barrier_wait(&all_finished);
    runtime_close(ranks);
    arena_free(&memory);
    return NULL;
}

/* Host i runs the ranks from borders[i] to borders[i + 1]. */
static void run_hosts(const char *model, infer_plan_options plan, const int *borders, host *hosts) {
    infer_engine_options options = exact_options();
    test_engine llm = test_engine_open_planned(model, plan, &options);
    setup s;
    infer_error error;
    assert_ok(setup_begin(&s, llm.plan, &options, &error), &error);
    assert_ok(setup_choose_devices(&s, llm.plan, &error) && setup_budget(&s, &error), &error);
    int count = 0;
    while (borders[count] < plan.tp * plan.pp)
        count++;
    assert_int_equal(pthread_barrier_init(&all_finished, NULL, (unsigned)count), 0);
    for (int i = 0; i < count; i++) {
        hosts[i].options = (runtime_options){s.spec,
                                             {borders[i], borders[i + 1]},
                                             .footprints = s.budget.ranks,
                                             .callbacks = &options.callbacks};
        assert_int_equal(pthread_create(&hosts[i].thread, NULL, run_host, &hosts[i]), 0);
    }
    for (host *each = hosts; each < hosts + count; each++) {
        pthread_join(each->thread, NULL);
        assert_ok(each->ok, &each->error);
    }
    pthread_barrier_destroy(&all_finished);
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
        run_hosts(configs[i], STAGES(1, RANKS), (int[]){0, RANKS}, &together);
        run_hosts(configs[i], STAGES(1, RANKS), (int[]){0, 1, RANKS}, apart);
        assert_same_results(&together, &apart[0]);
        assert_same_results(&together, &apart[1]);
    }
}

TEST(a_runtime_may_have_any_run_of_the_stages_ranks) {
    host one_stage, apart[4];
    run_hosts(HYBRID, STAGES(1, 2), (int[]){0, 2}, &one_stage);
    run_hosts(HYBRID, STAGES(3, 2), (int[]){0, 1, 3, 5, 6}, apart);
    assert_same_results(&one_stage, &apart[2]);
    assert_same_results(&one_stage, &apart[3]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_give_the_same_bits_in_separate_runtimes),
        cmocka_unit_test(a_runtime_may_have_any_run_of_the_stages_ranks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
