#include "base/numbers.h"
#include "test_engine.h"

enum { PAGE = 16, KINDS = 4 };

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
        cmocka_unit_test(a_mixed_batch_is_the_same_at_any_size),
        cmocka_unit_test(a_later_turn_costs_only_its_new_tokens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
