/* Draft tokens, from a source that knows the plain reply and spoils some of it. */
#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "engine/engine.h"
#include "given_drafts.h"
#include "test_engine.h"

enum { PROMPT = 13, REPLY = 40, KINDS = 5, ALL_RIGHT = MAX_DRAFTS };

typedef struct {
    int32_t tokens[KINDS][PROMPT + REPLY]; /* a prompt starts with its kind */
    int count, right;                      /* drafts in a step, and how many of them are right */
} script;

static int32_t wrong(int32_t token) {
    return (token + 1) % TEST_VOCABULARY;
}

static int draft_from_script(void *user, history past, int32_t *drafts, int most) {
    script *self = user;
    const int32_t *next = self->tokens[past.tokens[0]] + past.count;
    for (int i = 0; i < MIN(most, self->count); i++)
        drafts[i] = i == self->right ? wrong(next[i]) : next[i];
    return MIN(most, self->count);
}

/* Greedy and seeded, from lists and by a search, with penalties and with scores. */
static infer_request_options request_of_kind(const script *self, int kind) {
    infer_request_options options = plain_request(self->tokens[kind], PROMPT, REPLY);
    options.temperature = kind == 0 ? 0 : 0.9F;
    options.seed = kind;
    options.top_k = kind == 2 ? 0 : 8;
    options.frequency_penalty = kind == 3 ? 0.5F : 0;
    options.logprobs = kind == 4 ? 0 : -1;
    return options;
}

static script write_script(const char *model, answer plain[KINDS]) {
    infer_engine_options options = exact_options();
    test_engine llm = test_engine_open(model, 2, &options);
    script made = {0};
    for (int kind = 0; kind < KINDS; kind++) {
        for (int i = 0; i < PROMPT; i++)
            made.tokens[kind][i] = kind + 7 * i;
        infer_request_options request = request_of_kind(&made, kind);
        plain[kind] = test_engine_run(&llm, &request);
        memcpy(made.tokens[kind] + PROMPT, plain[kind].tokens, REPLY * sizeof(int32_t));
    }
    test_engine_close(&llm);
    return made;
}

static test_engine open_with_drafts(const char *model, infer_engine_options options, script *from) {
    test_engine llm = test_engine_open(model, 2, &options);
    give_drafts(llm.engine, draft_from_script, from);
    return llm;
}

/* Runs every kind together, and returns the steps that decoding took. */
static uint64_t check_replies(const char *model, infer_engine_options options, script *from,
                              const answer plain[KINDS]) {
    options.max_sequences = KINDS;
    test_engine llm = open_with_drafts(model, options, from);
    infer_engine_begin_trial(llm.engine, KINDS, false);
    infer_request *requests[KINDS];
    for (int kind = 0; kind < KINDS; kind++) {
        infer_request_options request = request_of_kind(from, kind);
        requests[kind] = test_engine_submit(&llm, &request);
    }
    for (int kind = 0; kind < KINDS; kind++) {
        answer got = read_answer(requests[kind]);
        assert_same_tokens(&got, &plain[kind]);
        assert_memory_equal(got.logprobs, plain[kind].logprobs, sizeof got.logprobs);
    }
    infer_trial trial = {.size = sizeof trial};
    infer_engine_end_trial(llm.engine, &trial);
    assert_int_equal(test_engine_stats(&llm).free_pages, llm.engine->info.kv_pages);
    test_engine_close(&llm);
    return trial.decode.steps;
}

static void check_each_accuracy(const char *model) {
    static const int rights[] = {0, 1, 4, ALL_RIGHT};
    answer plain[KINDS];
    script from = write_script(model, plain);
    from.count = MAX_DRAFTS;
    for (size_t i = 0; i < COUNT_OF(rights); i++) {
        from.right = rights[i];
        assert_int_equal(check_replies(model, exact_options(), &from, plain),
                         DIVIDE_UP(REPLY - 1, from.right + 1));
    }
}

TEST(drafts_change_the_number_of_steps_and_no_token) {
    check_each_accuracy(DENSE);
    check_each_accuracy(MOE);
    check_each_accuracy(ALL_WINDOWED);
    check_each_accuracy(SPARSE_MLA);
}

TEST(banned_tokens_follow_the_drafts) {
    answer unbanned[KINDS];
    write_script(DENSE, unbanned);
    const int32_t *t = unbanned[0].tokens;
    char bans[128];
    snprintf(bans, sizeof bans, "{\"bad_words_ids\": [[%d, %d, %d]], \"suppress_tokens\": [%d]}",
             t[2], t[3], t[4], unbanned[1].tokens[5]);
    scratch_write("generation_config.json", bans, strlen(bans));
    check_each_accuracy(DENSE);
    scratch_write("generation_config.json", "{}", 2);
}

TEST(drafts_give_way_when_rows_or_pages_are_short) {
    enum { PAGES = 7, PAGE_BYTES = sizeof(float) * 2 * 2 * 64 * PAGE_TOKENS };
    answer plain[KINDS];
    script from = write_script(DENSE, plain);
    from.count = 7;
    from.right = 5;
    infer_engine_options options = exact_options();
    options.step_tokens = KINDS + 3;
    check_replies(DENSE, options, &from, plain);
    options = exact_options();
    options.kv_memory = (uint64_t)PAGES * PAGE_BYTES;
    check_replies(DENSE, options, &from, plain);

    from = write_script(HALF_WINDOWED, plain);
    from.count = MAX_DRAFTS;
    from.right = 2;
    check_replies(HALF_WINDOWED, options, &from, plain);
}

TEST(recurrent_state_rolls_back_in_a_batch_that_is_preempted) {
    enum { PAGES = 7, PAGE_BYTES = sizeof(float) * 2 * 64 * PAGE_TOKENS };
    answer plain[KINDS];
    script from = write_script(HYBRID, plain);
    from.count = from.right = MAX_DRAFTS;
    infer_engine_options options = exact_options();
    options.saved_states = 0;
    assert_int_equal(check_replies(HYBRID, options, &from, plain),
                     DIVIDE_UP(REPLY - 1, MAX_STATE_DRAFTS + 1));
    options.kv_memory = (uint64_t)PAGES * PAGE_BYTES;
    for (from.right = 1; from.right < MAX_STATE_DRAFTS; from.right += 4) {
        options.saved_states = from.right > 1 ? -1 : 0;
        check_replies(HYBRID, options, &from, plain);
    }
}

TEST(an_end_token_among_right_drafts_ends_the_reply) {
    answer plain[KINDS];
    script from = write_script(DENSE, plain);
    from.count = from.right = MAX_DRAFTS;
    test_engine llm = open_with_drafts(DENSE, exact_options(), &from);
    int end = 3;
    llm.engine->end_tokens = (end_tokens){{plain[1].tokens[end]}, 1};
    infer_request_options request = request_of_kind(&from, 1);
    request.ignore_eos = false;
    answer got = test_engine_run(&llm, &request);
    assert_int_equal(got.finish, INFER_FINISH_EOS);
    assert_int_equal(got.count, end + 1);
    test_engine_close(&llm);
}

TEST(a_page_with_a_rejected_token_is_never_shared) {
    answer plain[KINDS];
    script from = write_script(DENSE, plain);
    from.count = MAX_DRAFTS;
    from.right = 1; /* so the first step with drafts has a wrong one at the first page's end */
    test_engine llm = open_with_drafts(DENSE, exact_options(), &from);
    infer_request_options request = request_of_kind(&from, 0);
    test_engine_run(&llm, &request);
    give_drafts(llm.engine, NULL, NULL);

    /* The accepted tokens are all there, with the right keys and values. */
    enum { LONGER = 3 * PAGE_TOKENS + 1 };
    request = plain_request(from.tokens[0], LONGER, PROMPT + REPLY - LONGER);
    answer rest = test_engine_run(&llm, &request);
    assert_int_equal(rest.cached_tokens, 3 * PAGE_TOKENS);
    assert_memory_equal(rest.tokens, from.tokens[0] + LONGER, (size_t)rest.count * sizeof(int32_t));

    from.tokens[0][PROMPT + 2] = wrong(from.tokens[0][PROMPT + 2]);
    assert_int_equal(test_engine_run(&llm, &request).cached_tokens, 0);
    test_engine_close(&llm);
}

static infer_engine *starved_engine;

static int draft_and_starve_the_outbox(void *user, history past, int32_t *drafts, int most) {
    request_of(TAILQ_FIRST(&starved_engine->scheduler.running))->outbox.queue.out_of_memory = true;
    return draft_from_script(user, past, drafts, most);
}

TEST(a_request_that_fails_among_right_drafts_leaves_once) {
    answer plain[KINDS];
    script from = write_script(DENSE, plain);
    from.count = from.right = MAX_DRAFTS;
    test_engine llm = open_with_drafts(DENSE, exact_options(), &from);
    starved_engine = llm.engine;
    give_drafts(llm.engine, draft_and_starve_the_outbox, &from);
    infer_request_options request = request_of_kind(&from, 0);
    infer_error error;
    assert_int_equal(infer_generate(llm.engine, &request, NULL, NULL, &error), INFER_ERROR_MEMORY);

    give_drafts(llm.engine, NULL, NULL);
    answer got = test_engine_run(&llm, &request);
    assert_same_tokens(&got, &plain[0]);
    assert_int_equal(test_engine_stats(&llm).waiting, 0);
    test_engine_close(&llm);
}

TEST(the_oldest_texts_that_fit_have_lookups) {
    static const int lengths[] = {MOST_LOOKUP_TOKENS - PROMPT - 1, 2 * PROMPT, PROMPT};
    static infer_engine engine = {.info.max_context = 2 * MOST_LOOKUP_TOKENS};
    static infer_request requests[COUNT_OF(lengths)];
    void *zeros = calloc(MOST_LOOKUP_TOKENS, sizeof(int32_t));
    assert_non_null(zeros);
    TAILQ_INIT(&engine.scheduler.running);
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        requests[i] = (infer_request){.sequence = {.tokens.data = zeros, .length = lengths[i]},
                                      .engine = &engine,
                                      .options.max_tokens = -1};
        TAILQ_INSERT_TAIL(&engine.scheduler.running, &requests[i].sequence, link);
    }
    text_drafts_read(&engine);
    assert_int_equal(requests[1].drafts->text.text.length, 0);
    assert_int_equal(requests[2].drafts->text.text.length, PROMPT);
    requests[0].sequence.length += 2;
    text_drafts_read(&engine);
    assert_true(requests[0].drafts->text.text.length > 0);
    assert_int_equal(requests[2].drafts->text.text.length, 0);
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        speculation_forget(&engine, &requests[i]);
    free(zeros);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(drafts_change_the_number_of_steps_and_no_token),
        cmocka_unit_test(banned_tokens_follow_the_drafts),
        cmocka_unit_test(drafts_give_way_when_rows_or_pages_are_short),
        cmocka_unit_test(recurrent_state_rolls_back_in_a_batch_that_is_preempted),
        cmocka_unit_test(an_end_token_among_right_drafts_ends_the_reply),
        cmocka_unit_test(a_page_with_a_rejected_token_is_never_shared),
        cmocka_unit_test(a_request_that_fails_among_right_drafts_leaves_once),
        cmocka_unit_test(the_oldest_texts_that_fit_have_lookups),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
