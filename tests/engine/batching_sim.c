/* Later turns and banned tokens, on simulated GPUs. */
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "operands.h"
#include "sim.h"
#include "test_engine.h"

enum { PROMPT_LENGTH = 13, REPLY = 10 };
static const int32_t PROMPT[PROMPT_LENGTH] = {5, 250, 17, 99, 3, 8, 13, 21, 34, 55, 89, 144, 233};

static test_engine open_on_gpus(int tp) {
    infer_engine_options options = exact_options();
    options.device = INFER_DEVICE_CUDA;
    options.float32 = false;
    options.max_sequences = 2;
    return test_engine_open(DENSE, tp, &options);
}

static answer answer_on_gpus(const test_engine *llm, const int32_t *talk, int length, int count) {
    infer_request_options request = plain_request(talk, (size_t)length, count);
    request.logprobs = 0;
    return test_engine_run(llm, &request);
}

/* The state at the first page's end is saved while the step after it is queued. The second
 * request's one row is then the very step that gave the first its token there. */
static void check_second_turn(const char *model) {
    enum { SECOND = PAGE_TOKENS + 1 };
    infer_engine_options options = exact_options();
    options.device = INFER_DEVICE_CUDA;
    options.float32 = false;
    test_engine llm = test_engine_open(model, 2, &options);
    int32_t talk[PROMPT_LENGTH + REPLY];
    memcpy(talk, PROMPT, sizeof PROMPT);
    uint64_t before = sim_get_trace().graph_launches;
    answer first = answer_on_gpus(&llm, talk, PROMPT_LENGTH, REPLY);
    assert_true(sim_get_trace().graph_launches > before);
    memcpy(talk + PROMPT_LENGTH, first.tokens, REPLY * sizeof *talk);
    answer second = answer_on_gpus(&llm, talk, SECOND, 2);
    assert_int_equal(second.cached_tokens, PAGE_TOKENS);
    assert_memory_equal(second.logprobs, first.logprobs + SECOND - PROMPT_LENGTH,
                        2 * sizeof(float));
    test_engine_close(&llm);
}

TEST(a_turn_resumes_from_a_state_that_a_graph_left) {
    check_second_turn(HYBRID);
    check_second_turn(DELTANET);
}

/* A request runs alone, and then beside one that wants log-probabilities. */
static answer run_alone_and_together(void) {
    test_engine llm = open_on_gpus(2);
    infer_request_options plain = plain_request(PROMPT, PROMPT_LENGTH, REPLY), scored = plain;
    scored.logprobs = 0;
    answer alone = test_engine_run(&llm, &plain);
    infer_engine_begin_trial(llm.engine, 2, false);
    infer_request *requests[] = {test_engine_submit(&llm, &plain),
                                 test_engine_submit(&llm, &scored)};
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        answer got = read_answer(requests[i]);
        assert_same_tokens(&got, &alone);
    }
    test_engine_close(&llm);
    return alone;
}

TEST(the_gpus_ban_the_tokens_that_the_model_does) {
    answer plain = run_alone_and_together();
    char bans[128];
    snprintf(bans, sizeof bans,
             "{\"begin_suppress_tokens\": [%d], \"eos_token_id\": %d, \"min_new_tokens\": 5}",
             plain.tokens[0], plain.tokens[2]);
    scratch_write("generation_config.json", bans, strlen(bans));
    assert_int_not_equal(run_alone_and_together().tokens[0], plain.tokens[0]);
    snprintf(bans, sizeof bans, "{\"bad_words_ids\": [[%d, %d]]}", plain.tokens[1],
             plain.tokens[2]);
    scratch_write("generation_config.json", bans, strlen(bans));
    assert_int_not_equal(run_alone_and_together().tokens[2], plain.tokens[2]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_turn_resumes_from_a_state_that_a_graph_left),
        cmocka_unit_test(the_gpus_ban_the_tokens_that_the_model_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
