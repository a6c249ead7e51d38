/* Drafts from a reply's own text and from a draft model, through the public header. */
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "test_engine.h"

enum { PROMPT = 21, REPLY = 40, KINDS = 5, DRAFTS = 3 };

/* Replies of so few tokens repeat themselves, and two models often agree on them. */
static const infer_logit_bias FEW_TOKENS[] = {{5, 30}, {6, 30}, {250, 30}};

/* A config with one of its numbers changed. It lasts until the next call. */
static const char *changed(const char *config, const char *key, int number) {
    static char text[1024];
    const char *value = strchr(strstr(config, key), ':') + 1;
    snprintf(text, sizeof text, "%.*s%d%s", (int)(value - config), config, number,
             value + strcspn(value, ",}"));
    return text;
}

/* Greedy and seeded, from lists and by a search, with penalties, biases, a mask and scores. */
static infer_request_options request_of_kind(int kind, int32_t *prompt) {
    for (int i = 0; i < PROMPT; i++)
        prompt[i] = kind + 7 * i;
    infer_request_options options = plain_request(prompt, PROMPT, REPLY);
    options.temperature = kind == 0 ? 0 : 0.9F;
    options.seed = kind;
    options.top_k = kind == 2 ? 0 : 8;
    options.frequency_penalty = kind == 3 ? 0.3F : 0;
    options.logprobs = kind == 4 ? 0 : -1;
    if (kind >= 3) {
        options.logit_bias = FEW_TOKENS;
        options.logit_bias_count = COUNT_OF(FEW_TOKENS);
    }
    if (kind == 4) {
        options.stop_tokens = &FEW_TOKENS[0].token;
        options.stop_token_count = 1;
        options.min_tokens = REPLY;
    }
    return options;
}

/* Runs every kind together, and returns the sums of their counts. The engine's must agree. */
static answer run_all_kinds(const char *model, infer_engine_options options, answer *got) {
    options.max_sequences = KINDS;
    test_engine llm = test_engine_open(model, 2, &options);
    infer_engine_begin_trial(llm.engine, KINDS, false);
    infer_request *requests[KINDS];
    for (int kind = 0; kind < KINDS; kind++) {
        int32_t prompt[PROMPT];
        infer_request_options request = request_of_kind(kind, prompt);
        requests[kind] = test_engine_submit(&llm, &request);
    }
    answer sums = {0};
    for (int kind = 0; kind < KINDS; kind++) {
        got[kind] = read_answer(requests[kind]);
        sums.draft_tokens += got[kind].draft_tokens;
        sums.accepted_tokens += got[kind].accepted_tokens;
    }
    infer_trial trial = {.size = sizeof trial};
    infer_engine_end_trial(llm.engine, &trial);
    infer_engine_stats stats = test_engine_stats(&llm);
    assert_int_equal(stats.draft_tokens, sums.draft_tokens);
    assert_int_equal(stats.accepted_tokens, sums.accepted_tokens);
    assert_int_equal(stats.decode_tokens, KINDS * (REPLY - 1));
    assert_int_equal(trial.decode.tokens, stats.decode_tokens);
    test_engine_close(&llm);
    return sums;
}

static answer check_replies(const char *model, infer_engine_options options) {
    answer plain[KINDS], got[KINDS];
    assert_int_equal(run_all_kinds(model, exact_options(), plain).draft_tokens, 0);
    answer sums = run_all_kinds(model, options, got);
    for (int kind = 0; kind < KINDS; kind++) {
        assert_same_tokens(&got[kind], &plain[kind]);
        assert_memory_equal(got[kind].logprobs, plain[kind].logprobs, sizeof got->logprobs);
    }
    return sums;
}

static infer_engine_options speculating(infer_speculate mode, int tokens,
                                        const test_engine *draft) {
    infer_engine_options options = exact_options();
    options.speculate = mode;
    options.draft_tokens = tokens;
    options.draft_model = draft ? draft->plan : NULL;
    return options;
}

static test_engine plan_draft(const char *config, int tp) {
    infer_engine_options options = exact_options();
    return test_engine_open(config, tp, &options);
}

/* ---- From the text ---- */

TEST(drafts_from_the_text_change_no_reply) {
    const char *const models[] = {DENSE, HYBRID, ALL_WINDOWED};
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        answer fixed = check_replies(models[i], speculating(INFER_SPECULATE_NGRAM, DRAFTS, NULL));
        assert_in_range(fixed.accepted_tokens, REPLY / 2, fixed.draft_tokens - 1);
        check_replies(models[i], speculating(INFER_SPECULATE_AUTO, 0, NULL));
    }
}

TEST(by_default_a_trial_gets_none) {
    assert_int_equal(
        check_replies(DENSE, speculating(INFER_SPECULATE_DEFAULT, 0, NULL)).draft_tokens, 0);
}

/* The second request would be all drafts, if it could see the first. */
TEST(a_request_gets_no_drafts_from_another) {
    infer_engine_options options = speculating(INFER_SPECULATE_NGRAM, 0, NULL);
    test_engine llm = test_engine_open(DENSE, 1, &options);
    int32_t prompt[PROMPT];
    infer_request_options request = request_of_kind(4, prompt);
    answer first = test_engine_run(&llm, &request), second = test_engine_run(&llm, &request);
    assert_true(first.draft_tokens > 0);
    assert_int_equal(second.draft_tokens, first.draft_tokens);
    assert_int_equal(second.accepted_tokens, first.accepted_tokens);
    test_engine_close(&llm);
}

/* ---- From a model ---- */

TEST(a_model_accepts_all_its_own_drafts_however_it_samples) {
    const char *const models[] = {DENSE, MOE, HYBRID, DELTANET, MOSTLY_WINDOWED, SPARSE_MLA};
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        test_engine draft = plan_draft(models[i], 1 + (int)i % 3);
        answer sums =
            check_replies(models[i], speculating(INFER_SPECULATE_DEFAULT, DRAFTS, &draft));
        assert_int_equal(sums.accepted_tokens, sums.draft_tokens);
        assert_true(sums.accepted_tokens > KINDS * REPLY * 3 / 5);
        test_engine_close(&draft);
    }
}

/* The drafts that are right, if each is what the draft model gives alone after the same tokens. */
static size_t count_agreement(const test_engine *draft, infer_request_options request,
                              const answer *reply) {
    int32_t tokens[PROMPT + REPLY];
    memcpy(tokens, request.tokens, PROMPT * sizeof *tokens);
    memcpy(tokens + PROMPT, reply->tokens, REPLY * sizeof *tokens);
    request.tokens = tokens;
    request.max_tokens = 1;
    size_t accepted = 0;
    for (int at = PROMPT + 1, run = 0; at < PROMPT + REPLY - 1; at++) {
        request.token_count = (size_t)at;
        bool right = run < DRAFTS && test_engine_run(draft, &request).tokens[0] == tokens[at];
        accepted += right;
        run = right ? run + 1 : 0;
    }
    return accepted;
}

TEST(a_draft_model_rolls_back_its_pages_state_and_counts) {
    const char *const drafts[] = {MOE, HYBRID, DELTANET, ALL_WINDOWED};
    for (size_t i = 0; i < COUNT_OF(drafts); i++) {
        test_engine draft = plan_draft(drafts[i], 1);
        infer_engine_options options = speculating(INFER_SPECULATE_AUTO, DRAFTS, &draft);
        options.saved_states = 0;
        test_engine llm = test_engine_open(DENSE, 1, &options);
        int32_t prompt[PROMPT];
        infer_request_options request = request_of_kind(1, prompt);
        request.logit_bias = FEW_TOKENS;
        request.logit_bias_count = COUNT_OF(FEW_TOKENS);
        request.repetition_penalty = 1.02F;
        answer got = test_engine_run(&llm, &request);
        assert_in_range(got.accepted_tokens, 2, got.draft_tokens - 2);
        assert_int_equal(got.accepted_tokens, count_agreement(&draft, request, &got));
        test_engine_close(&llm);
        test_engine_close(&draft);
    }
}

TEST(its_vocabulary_and_its_context_may_differ) {
    static const struct {
        const char *key;
        int number;
    } changes[] = {{"vocab_size", 200},
                   {"vocab_size", 900},
                   {"max_position_embeddings", PROMPT + REPLY / 2},
                   {"max_position_embeddings", PROMPT}};
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        test_engine draft = plan_draft(changed(DENSE, changes[i].key, changes[i].number), 1);
        for (int tokens = 0; tokens <= INFER_MAX_DRAFT_TOKENS; tokens += INFER_MAX_DRAFT_TOKENS) {
            answer sums = check_replies(DENSE, speculating(INFER_SPECULATE_AUTO, tokens, &draft));
            assert_true(tokens == 0 || sums.accepted_tokens > 0);
        }
        test_engine_close(&draft);
    }
}

TEST(options_out_of_range_are_refused) {
    test_engine llm = plan_draft(DENSE, 1);
    const infer_engine_options wrong[] = {
        speculating(INFER_SPECULATE_NGRAM + 1, 0, NULL),
        speculating(INFER_SPECULATE_AUTO, -1, NULL),
        speculating(INFER_SPECULATE_AUTO, INFER_MAX_DRAFT_TOKENS + 1, NULL)};
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        infer_engine *engine;
        infer_error error;
        assert_int_equal(infer_engine_open(llm.plan, &wrong[i], &engine, &error),
                         INFER_ERROR_ARGUMENT);
    }
    test_engine_close(&llm);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(drafts_from_the_text_change_no_reply),
        cmocka_unit_test(by_default_a_trial_gets_none),
        cmocka_unit_test(a_request_gets_no_drafts_from_another),
        cmocka_unit_test(a_model_accepts_all_its_own_drafts_however_it_samples),
        cmocka_unit_test(a_draft_model_rolls_back_its_pages_state_and_counts),
        cmocka_unit_test(its_vocabulary_and_its_context_may_differ),
        cmocka_unit_test(options_out_of_range_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
