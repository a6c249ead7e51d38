/* A request's sampling options, from the public header to its tokens. tests/backend has the ops. */
#include <math.h>

#include "base/numbers.h"
#include "engine/sampler.h"
#include "test_engine.h"

enum { PROMPT = 37, REPLY = 40, CONTEXT = 80 };

/* Each count must be within five standard deviations of its mean. */
TEST(random_numbers_are_even_over_seeds_and_positions) {
    enum { BINS = 20, EACH = 1000 };
    int counts[BINS] = {0};
    for (int i = 0; i < BINS * EACH; i++)
        counts[(int)(sampler_uniform((uint64_t)i / 100, i % 100) * BINS)]++;
    for (int bin = 0; bin < BINS; bin++)
        assert_true(fabs((double)counts[bin] - EACH) <= 5 * sqrt(EACH));
}

typedef struct {
    infer_request_options options;
    int32_t text[PROMPT + REPLY];
    answer got;
} greedy_reply;

static float adjusted(const greedy_reply *reply, int length, int32_t token, float logit) {
    const infer_request_options *o = &reply->options;
    int seen = 0, replied = 0;
    for (int i = 0; i < length; i++) {
        seen += reply->text[i] == token;
        replied += reply->text[i] == token && i >= PROMPT;
    }
    for (size_t i = 0; i < o->logit_bias_count; i++)
        logit += o->logit_bias[i].token == token ? o->logit_bias[i].bias : 0;
    if (seen)
        logit = logit > 0 ? logit / o->repetition_penalty : logit * o->repetition_penalty;
    return logit - (replied ? o->presence_penalty + o->frequency_penalty * (float)replied : 0);
}

static int wrong_tokens, checked_tokens;

static void check_position(void *user, size_t position, const float *logits) {
    const greedy_reply *reply = user;
    int length = (int)position + 1;
    if (length < PROMPT || length == PROMPT + REPLY)
        return;
    int32_t sampled = reply->text[length];
    float own = adjusted(reply, length, sampled, logits[sampled]);
    double total = 0;
    for (int32_t token = 0; token < TEST_VOCABULARY; token++) {
        wrong_tokens += adjusted(reply, length, token, logits[token]) > own + 1e-4F;
        total += exp((double)logits[token]);
    }
    wrong_tokens +=
        fabs(reply->got.logprobs[length - PROMPT] - logits[sampled] + log(total)) > 1e-4;
    checked_tokens++;
}

/* They share a prompt's pages, and slots are used again. Their prompts are more than one step may
 * count. */
TEST(biases_and_penalties_follow_the_whole_text) {
    static const float penalties[][3] = {{1.5F, 0, 0},   {1, 0.3F, 0},    {1, 0, 0.1F},
                                         {1, 0, 0},      {0.5F, 0, 0.2F}, {3, -0.5F, 0.1F},
                                         {1.2F, 0.1F, 0}};
    static const infer_logit_bias biases[] = {{299, 1.5F}, {0, 1}, {14, 2}, {150, -100}};
    static greedy_reply replies[COUNT_OF(penalties)];
    infer_engine_options options = exact_options();
    options.max_sequences = 5;
    options.max_context = CONTEXT;
    options.step_tokens = 32;
    test_engine llm = test_engine_open(DENSE, 3, &options);
    infer_engine_begin_trial(llm.engine, COUNT_OF(replies), false);
    infer_request *requests[COUNT_OF(replies)];
    for (size_t i = 0; i < COUNT_OF(replies); i++) {
        for (int at = 0; at < PROMPT; at++)
            replies[i].text[at] = 7 * at;
        infer_request_options *o = &replies[i].options;
        *o = plain_request(replies[i].text, PROMPT, REPLY);
        o->repetition_penalty = penalties[i][0];
        o->presence_penalty = penalties[i][1];
        o->frequency_penalty = penalties[i][2];
        o->logit_bias = biases;
        o->logit_bias_count = i % 2 ? COUNT_OF(biases) : 0;
        o->logprobs = 0;
        requests[i] = test_engine_submit(&llm, o);
    }
    for (size_t i = 0; i < COUNT_OF(replies); i++) {
        replies[i].got = read_answer(requests[i]);
        assert_int_equal(replies[i].got.cached_tokens, i ? 2 * PAGE_TOKENS : 0);
        memcpy(replies[i].text + PROMPT, replies[i].got.tokens, REPLY * sizeof(int32_t));
        infer_request_options scoring = plain_request(replies[i].text, PROMPT + REPLY, 0);
        scoring.read_logits = check_position;
        scoring.read_logits_user = &replies[i];
        test_engine_run(&llm, &scoring);
    }
    assert_int_equal(checked_tokens, COUNT_OF(replies) * REPLY);
    assert_int_equal(wrong_tokens, 0);
    test_engine_close(&llm);
}

static void check_refusal(const test_engine *llm, infer_request_options options, const char *why) {
    infer_error error;
    assert_int_equal(infer_generate(llm->engine, &options, NULL, NULL, &error),
                     INFER_ERROR_ARGUMENT);
    assert_contains(error.message, why);
}

TEST(bad_settings_are_refused_by_name) {
    static const infer_logit_bias many[INFER_MAX_LOGIT_BIASES + 1];
    const struct {
        const infer_logit_bias *biases;
        size_t count;
        const char *why;
    } faults[] = {{many, COUNT_OF(many), "limit of 1024"},
                  {many, 2, "token 0 twice"},
                  {NULL, 1, "NULL"},
                  {&(infer_logit_bias){TEST_VOCABULARY, 1}, 1, "vocabulary of 300"},
                  {&(infer_logit_bias){-1, 1}, 1, "vocabulary of 300"},
                  {&(infer_logit_bias){1, NAN}, 1, "from -100 to 100"}};
    infer_engine_options exact = exact_options();
    test_engine llm = test_engine_open(DENSE, 1, &exact);
    int32_t token = 1;
    infer_request_options options = plain_request(&token, 1, 1);
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        options.logit_bias = faults[i].biases;
        options.logit_bias_count = faults[i].count;
        check_refusal(&llm, options, faults[i].why);
    }
    options.top_p = 1.5F;
    check_refusal(&llm, options, "top_p");
    options.temperature = NAN;
    check_refusal(&llm, options, "temperature");
    test_engine_close(&llm);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_numbers_are_even_over_seeds_and_positions),
        cmocka_unit_test(biases_and_penalties_follow_the_whole_text),
        cmocka_unit_test(bad_settings_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
