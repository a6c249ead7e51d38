#include <stdlib.h>

#include "base/numbers.h"
#include "workload.h"

enum { MANY_REQUESTS = 200, SOME_REQUESTS = 80, PAGE = 16, KINDS = 4 };

static void ignore_logits(void *user, size_t position, const float *logits) {
    (void)user, (void)position, (void)logits;
}

static void check_plan(const char *config, infer_plan_options plan, int pages, int saved_states,
                       int count) {
    infer_engine_options options = exact_options();
    options.saved_states = saved_states;
    job *jobs = workload_run(config, plan, options, pages, count);
    test_engine solo = test_engine_open(config, plan.tp, &options);
    size_t cached = 0;
    for (job *m = jobs; m < jobs + count; m++) {
        if (m->cancelled)
            continue;
        /* These keep the solo run from the prefix cache, and add to its sampling's work. */
        m->options.read_logits = ignore_logits;
        m->options.logprobs = 0;
        answer alone = test_engine_run(&solo, &m->options);
        assert_int_equal(alone.cached_tokens, 0);
        assert_int_equal(alone.count, m->options.max_tokens);
        assert_same_tokens(&m->answer, &alone);
        cached += m->answer.cached_tokens;
    }
    assert_int_equal(cached > 0, config != HYBRID || saved_states > 0);
    test_engine_close(&solo);
    free(jobs);
}

static void check_against_solo_runs(const char *config, int pages, int saved_states, int count) {
    check_plan(config, STAGES(1, WORKLOAD_RANKS), pages, saved_states, count);
}

TEST(a_workload_on_a_dense_model) {
    check_against_solo_runs(DENSE, FEW_PAGES, 0, MANY_REQUESTS);
}

TEST(a_workload_on_a_mixture_of_experts) {
    check_against_solo_runs(MOE, FEW_PAGES, 0, MANY_REQUESTS);
}

TEST(a_workload_on_hybrids) {
    check_against_solo_runs(HYBRID, FEW_PAGES, 0, SOME_REQUESTS);
    check_against_solo_runs(HYBRID, FEW_PAGES, 1, SOME_REQUESTS);
    check_against_solo_runs(DELTANET, 2 * FEW_PAGES, 16, SOME_REQUESTS);
}

/* The smaller pools hold little more than one sequence of the longest. */
TEST(a_workload_on_windows) {
    check_against_solo_runs(HALF_WINDOWED, FEW_PAGES, 0, SOME_REQUESTS);
    check_against_solo_runs(MOSTLY_WINDOWED, 4, 0, SOME_REQUESTS);
    check_against_solo_runs(CHUNKED, FEW_PAGES, 0, SOME_REQUESTS);
    check_against_solo_runs(ALL_WINDOWED, 3, 0, SOME_REQUESTS);
}

TEST(a_workload_on_sparse_mla) {
    check_against_solo_runs(SPARSE_MLA, FEW_PAGES, 0, SOME_REQUESTS);
}

/* Some stages have no attention, no recurrent state or no layer. */
TEST(workloads_on_stages) {
    check_plan(DENSE, STAGES(2, 2), FEW_PAGES, 0, SOME_REQUESTS);
    check_plan(MOE, STAGES(4, 1), 3 * FEW_PAGES, 0, SOME_REQUESTS);
    check_plan(HYBRID, STAGES(3, 1), FEW_PAGES, 1, SOME_REQUESTS);
    check_plan(DELTANET, STAGES(2, 1), 2 * FEW_PAGES, 16, SOME_REQUESTS);
    check_plan(MOSTLY_WINDOWED, STAGES(3, 1), 4, 0, SOME_REQUESTS);
    check_plan(ALL_WINDOWED, STAGES(2, 1), 3, 0, SOME_REQUESTS);
    check_plan(CHUNKED, STAGES(2, 1), FEW_PAGES, 0, SOME_REQUESTS);
    check_plan(GEMMA, STAGES(5, 1), 2 * FEW_PAGES, 0, SOME_REQUESTS);
    check_plan(SPARSE_MLA, STAGES(2, 2), FEW_PAGES, 0, SOME_REQUESTS);
}

/* Greedy and seeded sampling, penalties and scores, together in one batch. */
static void run_every_kind(const char *config, int tp, answer answers[KINDS]) {
    infer_engine_options options = exact_options();
    options.max_sequences = KINDS;
    options.step_tokens = PAGE;
    test_engine llm = test_engine_open(config, tp, &options);
    int32_t prompt[2 * PAGE + KINDS];
    for (int i = 0; i < 2 * PAGE + KINDS; i++)
        prompt[i] = 7 * i;
    infer_request_options kinds[KINDS];
    for (int i = 0; i < KINDS; i++) {
        kinds[i] = plain_request(prompt, (size_t)2 * PAGE + (size_t)i, i < 2 ? 12 : 4);
        kinds[i].temperature = i ? 0.7F : 0;
        kinds[i].top_k = 5;
        kinds[i].seed = i;
    }
    kinds[2].repetition_penalty = 1.5F;
    kinds[3].logprobs = 0;
    infer_request *requests[KINDS];
    for (int i = 0; i < KINDS; i++)
        requests[i] = test_engine_submit(&llm, &kinds[i]);
    for (int i = 0; i < KINDS; i++)
        answers[i] = read_answer(requests[i]);
    test_engine_close(&llm);
}

TEST(a_mixed_batch_is_the_same_at_any_size) {
    const char *const configs[] = {DENSE, MOE, HYBRID};
    const int sizes[] = {2, 4, 5, 8}; /* some leave a rank with no head and no expert */
    for (size_t model = 0; model < COUNT_OF(configs); model++) {
        answer wanted[KINDS], got[KINDS];
        run_every_kind(configs[model], 1, wanted);
        for (size_t size = 0; size < COUNT_OF(sizes); size++) {
            run_every_kind(configs[model], sizes[size], got);
            for (int i = 0; i < KINDS; i++) {
                assert_same_tokens(&got[i], &wanted[i]);
                assert_float_equal(got[i].logprobs[0], wanted[i].logprobs[0], 1e-4F);
            }
        }
    }
}

TEST(a_later_turn_costs_only_its_new_tokens) {
    enum { FIRST = 40, REPLY = 20, SECOND = 70, REUSED = (FIRST + REPLY - 1) / PAGE * PAGE };
    infer_engine_options options = exact_options();
    test_engine llm = test_engine_open(DENSE, 2, &options);
    int32_t talk[SECOND];
    for (int i = 0; i < SECOND; i++)
        talk[i] = 3 * i;
    infer_request_options request = plain_request(talk, FIRST, REPLY);
    answer first = test_engine_run(&llm, &request);
    for (int i = 0; i < REPLY; i++)
        talk[FIRST + i] = first.tokens[i];

    request.token_count = SECOND;
    assert_int_equal(test_engine_run(&llm, &request).cached_tokens, REUSED);
    assert_int_equal(test_engine_stats(&llm).prefill_tokens, FIRST + SECOND - REUSED);
    talk[PAGE + 1]++;
    assert_int_equal(test_engine_run(&llm, &request).cached_tokens, PAGE);
    test_engine_close(&llm);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_workload_on_a_dense_model),
        cmocka_unit_test(a_workload_on_a_mixture_of_experts),
        cmocka_unit_test(a_workload_on_hybrids),
        cmocka_unit_test(a_workload_on_windows),
        cmocka_unit_test(a_workload_on_sparse_mla),
        cmocka_unit_test(workloads_on_stages),
        cmocka_unit_test(a_mixed_batch_is_the_same_at_any_size),
        cmocka_unit_test(a_later_turn_costs_only_its_new_tokens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
