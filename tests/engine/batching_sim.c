/* The workload on simulated GPUs. Rounding may change a token there, so each token is held against
 * the float32 logits that follow the tokens before it. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "operands.h"
#include "sim.h"
#include "workload.h"

enum { REQUESTS = 20 };

/* BF16 keeps 8 bits. A logit passes a few such roundings in each layer, in a row whose largest
 * logit sets the scale. */
#define ROUNDING (8 * 0x1p-8)

/* Of the tokens, those that a router's near-tie may move. */
#define FLIPPED_SHARE 0.05

typedef struct {
    const job *job;
    int tokens, misses;
} checker;

static float largest_magnitude(const float *logits) {
    float largest = 0;
    for (int i = 0; i < TEST_VOCABULARY; i++)
        largest = fmaxf(largest, fabsf(logits[i]));
    return largest;
}

static void check_token(void *user, size_t position, const float *logits) {
    checker *self = user;
    const infer_request_options *o = &self->job->options;
    const answer *got = &self->job->answer;
    int index = (int)position + 1 - (int)o->token_count;
    if (index < 0 || index >= got->count || o->presence_penalty != 0)
        return;
    double bound = ROUNDING * largest_magnitude(logits), total = 0;
    float sampled = logits[got->tokens[index]];
    int better = 0;
    for (int i = 0; i < TEST_VOCABULARY; i++) {
        better += logits[i] > sampled + bound;
        total += exp((double)logits[i]);
    }
    int kept = o->top_k > 0 ? o->top_k : (int)(o->top_p * TEST_VOCABULARY); /* at most */
    bool allowed = better < (o->temperature == 0 ? 1 : kept);
    bool scored = o->logprobs < 0 || fabs(got->logprobs[index] - sampled + log(total)) <= bound;
    self->tokens++;
    self->misses += !allowed || !scored;
}

/* Rounding can flip a router's near-tie, which moves that row a long way. */
static void check_plan(const char *model, infer_plan_options plan, double missed_share) {
    infer_engine_options exact = exact_options(), simulated = exact;
    simulated.device = INFER_DEVICE_CUDA;
    simulated.float32 = false;
    job *jobs = workload_run(model, plan, simulated, FEW_PAGES, REQUESTS);
    test_engine reference = test_engine_open(model, 1, &exact);
    checker check = {0};
    size_t cached = 0;
    for (const job *m = jobs; m < jobs + REQUESTS; m++) {
        assert_int_equal(m->answer.count, m->cancelled ? 0 : m->options.max_tokens);
        int32_t tokens[LONGEST_PROMPT + MOST_NEW_TOKENS];
        memcpy(tokens, m->prompt, sizeof m->prompt);
        memcpy(tokens + m->options.token_count, m->answer.tokens, sizeof m->answer.tokens);
        infer_request_options scoring =
            plain_request(tokens, m->options.token_count + (size_t)m->answer.count, 0);
        cached += m->answer.cached_tokens;
        check.job = m;
        scoring.read_logits = check_token;
        scoring.read_logits_user = &check;
        test_engine_run(&reference, &scoring);
    }
    assert_true(check.tokens > REQUESTS && cached > 0);
    assert_in_range(check.misses, 0, (int)(missed_share * check.tokens));
    test_engine_close(&reference);
    free(jobs);
}

static void check_workload(const char *model, double missed_share) {
    check_plan(model, STAGES(1, WORKLOAD_RANKS), missed_share);
}

TEST(a_workload_on_stages) {
    check_plan(HYBRID, STAGES(3, 1), FLIPPED_SHARE);
    check_plan(HALF_WINDOWED, STAGES(2, 2), 0);
}

TEST(a_workload_on_a_dense_model) {
    check_workload(DENSE, 0);
}

TEST(a_workload_on_a_mixture_of_experts) {
    check_workload(MOE, FLIPPED_SHARE);
}

TEST(a_workload_on_a_hybrid) {
    check_workload(HYBRID, FLIPPED_SHARE);
}

TEST(a_workload_on_windows) {
    check_workload(HALF_WINDOWED, 0);
    check_workload(CHUNKED, 0);
}

TEST(a_workload_on_sparse_mla) {
    check_workload(SPARSE_MLA, FLIPPED_SHARE);
}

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
        cmocka_unit_test(a_workload_on_a_dense_model),
        cmocka_unit_test(a_workload_on_a_mixture_of_experts),
        cmocka_unit_test(a_workload_on_a_hybrid),
        cmocka_unit_test(a_workload_on_sparse_mla),
        cmocka_unit_test(a_workload_on_windows),
        cmocka_unit_test(a_workload_on_stages),
        cmocka_unit_test(a_turn_resumes_from_a_state_that_a_graph_left),
        cmocka_unit_test(the_gpus_ban_the_tokens_that_the_model_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
