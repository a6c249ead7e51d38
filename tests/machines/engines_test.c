/* Engines on several machines, which are threads here. */
#include <unistd.h>

#include "base/resources.h"
#include "test_engine.h"
#include "thread_transport.h"

enum { REQUESTS = 7, CONTEXT = 256, LONG_PROMPT = 200, NEW_TOKENS = 12, PERIOD = 9 };

typedef struct {
    infer_plan *plans[MOST_TEST_MACHINES];
    infer_engine_options options;
    uint64_t follower_bytes; /* the free memory of the last machine; 0 for this one's */
    bool (*use)(infer_engine *engine, void *self, infer_error *error);

    answer answers[REQUESTS];
    infer_trial trial;
    int max_context;
    infer_error errors[MOST_TEST_MACHINES];
} scenario;

static _Thread_local uint64_t free_bytes;

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names
__typeof__(resources_free_share) __real_resources_free_share, __wrap_resources_free_share;

uint64_t __wrap_resources_free_share(const char *root, double share) {
    return free_bytes ? free_bytes : __real_resources_free_share(root, share);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

/* ---- Running an engine ---- */

static bool collect(infer_request *request, answer *got, infer_error *error) {
    for (const infer_output *output; got->finish == INFER_FINISH_NONE;) {
        if (infer_request_next(request, -1, &output, error) != INFER_OK)
            return false;
        got->logprobs[got->count] = output->logprob;
        got->tokens[got->count++] = output->token;
        got->cached_tokens = output->cached_tokens;
        got->finish = output->finish;
    }
    return true;
}

/* Prompts repeat themselves, which gives drafts, and start alike. Each has its own sampling. */
static infer_request_options make_request(int index, int32_t *prompt) {
    int length = index == 0 ? LONG_PROMPT : 20 * index;
    for (int i = 0; i < length; i++)
        prompt[i] = 31 * (i % PERIOD) + (i == length - 1 ? index : 0);
    infer_request_options options = plain_request(prompt, (size_t)length, NEW_TOKENS);
    options.seed = index;
    options.logprobs = 2;
    options.temperature = index % 2 ? 0.8F : 0;
    options.top_p = index % 3 ? 1 : 0.7F;
    options.presence_penalty = index % 4 ? 0 : 0.5F;
    return options;
}

/* The first request runs alone, so that the rest find it in the cache. */
static bool run_requests(infer_engine *engine, void *context, infer_error *error) {
    scenario *self = context;
    infer_request *requests[REQUESTS] = {0};
    bool ok = true;
    for (int i = 0; ok && i < REQUESTS; i++) {
        int32_t prompt[LONG_PROMPT];
        infer_request_options options = make_request(i, prompt);
        ok = infer_request_submit(engine, &options, &requests[i], error) == INFER_OK &&
             (i > 0 || collect(requests[0], &self->answers[0], error));
    }
    for (int i = 0; i < REQUESTS; i++) {
        ok = ok && collect(requests[i], &self->answers[i], error);
        infer_request_close(requests[i]);
    }
    return ok;
}

static bool run_engine(scenario *self, infer_machines *machines, infer_error *error) {
    infer_engine_options options = self->options;
    options.machines = machines;
    infer_engine *engine;
    if (infer_engine_open(self->plans[0], &options, &engine, error) != INFER_OK)
        return false;
    self->max_context = infer_engine_describe(engine)->max_context;
    bool ok = !self->use || self->use(engine, self, error);
    infer_engine_close(engine);
    return ok;
}

static bool lead_or_follow(infer_machines *machines, void *context, infer_error *error) {
    scenario *self = context;
    const infer_machines_info *place = infer_machines_describe(machines);
    if (place->index == 0)
        return run_engine(self, machines, error);
    infer_engine_options options = exact_options();
    options.machines = machines;
    free_bytes = place->index == place->count - 1 ? self->follower_bytes : 0;
    return infer_engine_follow(self->plans[place->index], &options, error) == INFER_OK;
}

static void run(scenario *self, int count, bool lagging, double timeout_seconds) {
    infer_machines_options options;
    infer_machines_options_init(&options, sizeof options);
    options.count = count;
    options.timeout_seconds = timeout_seconds;
    run_on_threads(thread_transport(count, lagging), options, lead_or_follow, self, self->errors);
}

enum { PATIENT_SECONDS = 600 };

static void run_well(scenario *self, int count) {
    run(self, count, true, PATIENT_SECONDS);
    for (int machine = 0; machine < count; machine++)
        assert_ok(self->errors[machine].status == INFER_OK, &self->errors[machine]);
}

static void assert_all_failed(const scenario *self, int count, infer_status status,
                              const char *cause) {
    for (int machine = 0; machine < count; machine++) {
        assert_contains(self->errors[machine].message, cause);
        assert_int_equal(self->errors[machine].status, status);
    }
}

static test_engine open_plan(const char *config, int tp, int pp, bool deterministic) {
    scratch_write("config.json", config, strlen(config));
    infer_plan_options options;
    infer_plan_options_init(&options, sizeof options);
    options.tp = tp;
    options.pp = pp;
    options.deterministic = deterministic;
    test_engine llm = {0};
    infer_error error;
    assert_ok(!infer_model_open(scratch_folder(), NULL, &llm.model, &error), &error);
    assert_ok(!infer_plan_create(llm.model, &options, &llm.plan, &error), &error);
    return llm;
}

static scenario scenario_of(const test_engine *llm) {
    scenario made = {
        {llm->plan, llm->plan, llm->plan, llm->plan}, exact_options(), .use = run_requests};
    made.options.max_context = CONTEXT;
    made.options.max_sequences = REQUESTS - 2;
    made.options.speculate = INFER_SPECULATE_NGRAM;
    return made;
}

/* ---- Answers ---- */

static void compare_with_one_machine(const char *config, int tp, int pp, int machines,
                                     bool deterministic) {
    test_engine llm = open_plan(config, tp, pp, deterministic);
    scenario alone = scenario_of(&llm), several = alone;
    assert_ok(run_engine(&alone, NULL, alone.errors), alone.errors);
    run_well(&several, machines);
    for (int i = 0; i < REQUESTS; i++) {
        const answer *a = &alone.answers[i], *b = &several.answers[i];
        assert_int_equal(a->count, NEW_TOKENS);
        assert_same_tokens(a, b);
        for (int token = 0; token < a->count; token++)
            assert_float_equal(a->logprobs[token], b->logprobs[token], 1e-4);
        if (deterministic)
            assert_memory_equal(a->logprobs, b->logprobs, sizeof a->logprobs);
    }
    assert_true(config == HYBRID || several.answers[REQUESTS - 1].cached_tokens > 0);
    test_engine_close(&llm);
}

TEST(a_deterministic_plan_gives_one_machines_bits) {
    compare_with_one_machine(DENSE, 3, 1, 2, true);
    compare_with_one_machine(MOE, 2, 2, 3, true);
    compare_with_one_machine(HYBRID, 1, 3, 3, true);
}

TEST(sums_across_machines_give_one_machines_answers) {
    compare_with_one_machine(MOE, 4, 1, 3, false);
    compare_with_one_machine(HALF_WINDOWED, 2, 1, 2, false);
    compare_with_one_machine(DELTANET, 3, 2, 4, false);
}

static bool run_trial(infer_engine *engine, void *context, infer_error *error) {
    scenario *self = context;
    int32_t prompt[LONG_PROMPT];
    infer_request_options options = make_request(1, prompt);
    self->trial.size = sizeof self->trial;
    infer_engine_begin_trial(engine, 1, true);
    bool ok = infer_generate(engine, &options, NULL, NULL, error) == INFER_OK;
    infer_engine_end_trial(engine, &self->trial);
    return ok;
}

TEST(a_trial_counts_the_work_of_every_machine) {
    test_engine llm = open_plan(MOE, 1, 2, false);
    scenario alone = scenario_of(&llm);
    alone.use = run_trial;
    alone.options.speculate = INFER_SPECULATE_OFF;
    scenario several = alone;
    assert_ok(run_engine(&alone, NULL, alone.errors), alone.errors);
    run_well(&several, 2);
    for (int slot = 0; slot < INFER_MAX_OPS; slot++) {
        const infer_op_work *a = &alone.trial.decode.ops[slot],
                            *b = &several.trial.decode.ops[slot];
        assert_string_equal(a->name ? a->name : "", b->name ? b->name : "");
        assert_float_equal(a->flops, b->flops, 1e-6 * a->flops);
        assert_int_equal(a->seconds > 0, b->seconds > 0);
    }
    test_engine_close(&llm);
}

/* The caller then waits for the counts, while the loop waits for a step's results. */
static bool end_trials_early(infer_engine *engine, void *context, infer_error *error) {
    scenario *self = context;
    self->trial.size = sizeof self->trial;
    bool ok = true;
    for (int i = 0; ok && i < REQUESTS; i++) {
        int32_t prompt[LONG_PROMPT];
        infer_request_options options = make_request(i, prompt);
        infer_request *request = NULL;
        const infer_output *first;
        infer_engine_begin_trial(engine, 1, false);
        ok = infer_request_submit(engine, &options, &request, error) == INFER_OK &&
             infer_request_next(request, -1, &first, error) == INFER_OK;
        infer_engine_end_trial(engine, &self->trial);
        ok = ok && collect(request, &self->answers[i], error);
        infer_request_close(request);
    }
    return ok;
}

TEST(a_trial_may_end_with_steps_in_flight) {
    test_engine llm = open_plan(DENSE, 1, 2, false);
    scenario early = scenario_of(&llm);
    early.use = end_trials_early;
    run_well(&early, 2);
    for (int i = 0; i < REQUESTS; i++)
        assert_int_equal(early.answers[i].count, NEW_TOKENS - 1);
    test_engine_close(&llm);
}

/* ---- Agreement ---- */

TEST(the_machine_with_least_memory_sets_the_pool) {
    const char config[] = "{\"model_type\": \"qwen3\", \"vocab_size\": 300, \"hidden_size\": 48,"
                          "\"intermediate_size\": 80, \"num_hidden_layers\": 2}";
    test_engine llm = open_plan(config, 2, 1, false);
    scenario tight = scenario_of(&llm);
    tight.use = NULL;
    tight.options = exact_options();
    tight.follower_bytes = 256 * MEBIBYTE;
    run_well(&tight, 2);
    assert_in_range(tight.max_context, CONTEXT, infer_model_describe(llm.model)->max_context / 2);

    char host[INFER_MAX_RANKS + 1] = "";
    gethostname(host, sizeof host - 1);
    tight.follower_bytes = MEBIBYTE;
    run(&tight, 2, false, PATIENT_SECONDS);
    assert_all_failed(&tight, 2, INFER_ERROR_MEMORY, host);
    test_engine_close(&llm);
}

static void assert_differs(test_engine *other, const char *cause) {
    test_engine llm = open_plan(DENSE, 3, 1, false);
    scenario mixed = scenario_of(&llm);
    mixed.plans[2] = other->plan;
    run(&mixed, 3, false, PATIENT_SECONDS);
    assert_all_failed(&mixed, 3, INFER_ERROR_UNSUPPORTED, cause);
    assert_contains(mixed.errors[0].message, "machine 2 (");
    test_engine_close(&llm);
    test_engine_close(other);
}

TEST(a_difference_is_named_on_every_machine) {
    test_engine other = open_plan(MOE, 3, 1, false);
    assert_differs(&other, "config.json's model_type");
    other = open_plan(DENSE, 3, 1, true);
    assert_differs(&other, "deterministic mode (on, against off)");
    other = open_plan(DENSE, 3, 2, false);
    assert_differs(&other, "pp (2, against 1)");
}

/* ---- Failure ---- */

static bool cut_and_run(infer_engine *engine, void *context, infer_error *error) {
    thread_transport_cut(1, 2);
    infer_error later;
    return run_requests(engine, context, error) || infer_engine_check(engine, &later) == INFER_OK;
}

TEST(followers_that_lose_each_other_end_all) {
    test_engine llm = open_plan(DENSE, 3, 1, false);
    scenario cut = scenario_of(&llm);
    cut.use = cut_and_run;
    run(&cut, 3, false, 2);
    assert_all_failed(&cut, 3, INFER_ERROR_DEVICE, "has died, or its link is down");
    test_engine_close(&llm);
}

static bool dawdle_and_run(infer_engine *engine, void *context, infer_error *error) {
    sleep(3);
    return run_requests(engine, context, error);
}

TEST(a_machine_that_is_busy_for_long_is_not_silent) {
    test_engine llm = open_plan(DENSE, 2, 1, false);
    scenario slow = scenario_of(&llm);
    slow.use = dawdle_and_run;
    run(&slow, 2, false, 2);
    assert_ok(!slow.errors[0].status, &slow.errors[0]);
    assert_ok(!slow.errors[1].status, &slow.errors[1]);
    test_engine_close(&llm);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_deterministic_plan_gives_one_machines_bits),
        cmocka_unit_test(sums_across_machines_give_one_machines_answers),
        cmocka_unit_test(a_trial_counts_the_work_of_every_machine),
        cmocka_unit_test(a_trial_may_end_with_steps_in_flight),
        cmocka_unit_test(the_machine_with_least_memory_sets_the_pool),
        cmocka_unit_test(a_difference_is_named_on_every_machine),
        cmocka_unit_test(followers_that_lose_each_other_end_all),
        cmocka_unit_test(a_machine_that_is_busy_for_long_is_not_silent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
