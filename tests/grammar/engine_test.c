/* Constraints in the engine, on a model with random weights. */
#include <string.h>

#include "base/numbers.h"
#include "engine/engine.h"
#include "given_drafts.h"
#include "grammar/grammar.h"
#include "test_engine.h"

enum { PROMPT = 13, REQUESTS = 6, END_TOKEN = 2, LETTER_COUNT = 30 };

static const int32_t PROMPT_TOKENS[PROMPT] = {9, 8, 7, 6, 5, 4, 3, 9, 8, 7, 6, 5, 4};
static infer_tokenizer *bytes;

static test_engine open_engine(int tp, infer_engine_options options) {
    options.tokenizer = bytes;
    return test_engine_open(DENSE, tp, &options);
}

static infer_constraint *compile(const char *regex) {
    infer_constraint_options options;
    infer_constraint_options_init(&options, sizeof options);
    options.regex = regex;
    infer_constraint *constraint;
    infer_error error;
    assert_ok(!infer_constraint_create(&options, &constraint, &error), &error);
    return constraint;
}

static infer_request_options constrained(const infer_constraint *constraint, int seed) {
    infer_request_options options = plain_request(PROMPT_TOKENS, PROMPT, MOST_NEW_TOKENS);
    options.constraint = constraint;
    options.temperature = 1;
    options.seed = seed;
    return options;
}

/* It lasts until the next call. */
static const char *text_of(const answer *got) {
    static char kept[4 * MOST_NEW_TOKENS];
    char *text;
    size_t length;
    infer_error error;
    assert_ok(!infer_detokenize(bytes, got->tokens, (size_t)got->count, &text, &length, &error),
              &error);
    assert_true(length < sizeof kept);
    memcpy(kept, text, length + 1);
    infer_free(text);
    return kept;
}

/* Guesses the first reply, which is right for that one and soon wrong or not allowed for others. */
static int draft_first_reply(void *user, history past, int32_t *drafts, int most) {
    const answer *first = user;
    int made = past.count - past.prompt_count, count = MAX(MIN(most, first->count - made), 0);
    memcpy(drafts, first->tokens + made, (size_t)count * sizeof *drafts);
    return count;
}

static void check_together(infer_engine_options options, answer *alone, bool drafts) {
    options.max_sequences = REQUESTS;
    test_engine llm = open_engine(3, options);
    give_drafts(llm.engine, drafts ? draft_first_reply : NULL, alone);
    infer_constraint *constraint = compile("([a-f]{4}-[0-9]){5}");
    infer_request *requests[REQUESTS];
    infer_engine_begin_trial(llm.engine, REQUESTS, false);
    for (int i = 0; i < REQUESTS; i++) {
        infer_request_options request = constrained(i % 3 == 2 ? NULL : constraint, i);
        if (i == REQUESTS - 1)
            infer_constraint_close(constraint); /* before any request has started */
        requests[i] = test_engine_submit(&llm, &request);
    }
    for (int i = 0; i < REQUESTS; i++) {
        answer got = read_answer(requests[i]);
        assert_same_tokens(&got, &alone[i]);
    }
    test_engine_close(&llm);
}

TEST(no_batch_rank_draft_or_preemption_changes_a_reply) {
    test_engine llm = open_engine(1, exact_options());
    infer_constraint *constraint = compile("([a-f]{4}-[0-9]){5}");
    answer alone[REQUESTS];
    for (int i = 0; i < REQUESTS; i++) {
        infer_request_options request = constrained(i % 3 == 2 ? NULL : constraint, i);
        alone[i] = test_engine_run(&llm, &request);
        if (!request.constraint)
            continue;
        assert_int_equal(alone[i].finish, INFER_FINISH_COMPLETE);
        assert_int_equal(strspn(text_of(&alone[i]), "abcdef-0123456789"), LETTER_COUNT);
    }
    infer_engine_options tight = exact_options();
    tight.max_context = PROMPT + MOST_NEW_TOKENS;
    tight.kv_memory = 6 * llm.engine->info.ranks[0].kv_bytes / (uint64_t)llm.engine->info.kv_pages;
    infer_constraint_close(constraint);
    test_engine_close(&llm);
    check_together(exact_options(), alone, true);
    check_together(tight, alone, false);
}

/* Nothing in the text predicts these tokens, and no draft of a ruled-out one gets a row. */
TEST(the_tokens_that_a_constraint_forces_are_drafts) {
    infer_constraint *constraint = compile("[0-9]QWZXKJ[0-9]VYPBGM[0-9]");
    infer_request_options request = constrained(constraint, 1);
    infer_engine_options options = exact_options();
    test_engine plain = open_engine(1, options);
    answer wanted = test_engine_run(&plain, &request);
    options.speculate = INFER_SPECULATE_AUTO;
    options.draft_tokens = INFER_MAX_DRAFT_TOKENS;
    /* A draft model takes the request's masks. */
    for (int with_model = 0; with_model <= 1; with_model++) {
        options.draft_model = with_model ? plain.plan : NULL;
        test_engine llm = open_engine(1, options);
        answer got = test_engine_run(&llm, &request);
        assert_same_tokens(&got, &wanted);
        assert_int_equal(got.accepted_tokens, with_model ? wanted.count - 2 : 12);
        assert_int_equal(got.draft_tokens, got.accepted_tokens);
        test_engine_close(&llm);
    }
    test_engine_close(&plain);
    infer_constraint_close(constraint);
}

static int32_t token_of(char byte) {
    int32_t *tokens;
    size_t count;
    infer_error error;
    assert_ok(!infer_tokenize_bare(bytes, &byte, 1, &tokens, &count, &error), &error);
    int32_t token = tokens[count - 1];
    infer_free(tokens);
    return token;
}

static int draft_one_token(void *user, history past, int32_t *drafts, int most) {
    (void)past;
    (void)most;
    drafts[0] = *(const int32_t *)user;
    return 1;
}

/* It is past the limit on work to find out that no "d" can follow a "c". */
TEST(a_limit_that_only_drafts_reach_ends_no_reply) {
    static const char schema[] = "{\"type\": \"string\", \"maxLength\": 999999, "
                                 "\"pattern\": \"^(bbb|c|cd(a{1000}){1000})$\"}";
    infer_constraint_options options;
    infer_constraint_options_init(&options, sizeof options);
    options.json_schema = schema;
    options.json_schema_length = sizeof schema - 1;
    infer_constraint *constraint;
    infer_error error;
    assert_ok(!infer_constraint_create(&options, &constraint, &error), &error);
    int32_t c = token_of('c');
    infer_request_options request = constrained(constraint, 0);
    request.logit_bias = (infer_logit_bias[]){{token_of('b'), 100}, {token_of('"'), 50}};
    request.logit_bias_count = 2;
    test_engine llm = open_engine(1, exact_options());
    answer wanted = test_engine_run(&llm, &request);
    assert_int_equal(wanted.finish, INFER_FINISH_COMPLETE);
    give_drafts(llm.engine, draft_one_token, &c);
    answer got = test_engine_run(&llm, &request);
    assert_same_tokens(&got, &wanted);
    assert_int_equal(got.finish, INFER_FINISH_COMPLETE);

    /* A reply that goes there itself fails, although its draft was right. */
    request.logit_bias = (infer_logit_bias[]){{c, 100}, {token_of('"'), 50}};
    assert_int_equal(infer_generate(llm.engine, &request, NULL, NULL, &error),
                     INFER_ERROR_UNSUPPORTED);
    infer_constraint_close(constraint);
    test_engine_close(&llm);
}

static void assert_forced(matcher *m, const char *text, const char *next, bool is_sure) {
    int32_t *tokens, *wanted;
    size_t count, one;
    infer_error error;
    assert_ok(!infer_tokenize_bare(bytes, text, strlen(text), &tokens, &count, &error), &error);
    assert_ok(!infer_tokenize_bare(bytes, next, strlen(next), &wanted, &one, &error), &error);
    forced_token found = matcher_find_forced(m, (token_ids){tokens, (int)count});
    assert_int_equal(found.token, one ? wanted[0] : -1);
    assert_int_equal(found.is_sure, is_sure);
    infer_free(tokens);
    infer_free(wanted);
}

TEST(optional_space_is_guessed_as_json_has_it) {
    infer_error error;
    infer_constraint *constraint = compile("Q,[ \n]*KJ:[ \n]*[XZ],[ \n]*W:[ \n]*V");
    token_vocabulary *vocabulary = vocabulary_create(bytes, TEST_VOCABULARY, &error);
    matcher *m = vocabulary ? matcher_open(constraint, vocabulary, false, &error) : NULL;
    assert_ok(m, &error);
    assert_forced(m, "Q,", " ", false);
    assert_forced(m, "Q, ", "K", false);
    assert_forced(m, "Q, K", "J", true);
    assert_forced(m, "Q, KJ:", "", false);
    assert_forced(m, "Q,\nKJ:X,", "", false);
    assert_forced(m, "Q,\nKJ:X,W:", " ", false);
    assert_forced(m, "Q,\nKJ:X,W: ", "V", false);
    assert_forced(m, "W", "", false);
    matcher_close(m);
    vocabulary_free(vocabulary);
    infer_constraint_close(constraint);
}

TEST(a_reply_ends_only_when_it_is_complete) {
    test_engine llm = open_engine(2, exact_options());
    infer_constraint *constraint = compile("z{3,6}");
    infer_request_options request = constrained(constraint, 0);
    request.stop_tokens = (int32_t[]){END_TOKEN};
    request.stop_token_count = request.logit_bias_count = 1;
    request.logit_bias = &(infer_logit_bias){END_TOKEN, 100};
    static const int counts[][3] = {
        {0, 4, INFER_FINISH_STOP}, {5, 6, INFER_FINISH_STOP}, {9, 6, INFER_FINISH_COMPLETE}};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        request.min_tokens = counts[i][0];
        answer got = test_engine_run(&llm, &request);
        assert_int_equal(got.count, counts[i][1]);
        assert_int_equal(got.finish, counts[i][2]);
    }
    infer_constraint_close(constraint);
    test_engine_close(&llm);
}

TEST(markup_may_have_special_tokens_and_end_with_an_end_token) {
    static const char schema[] =
        "{\"properties\": {\"k\": {\"enum\": [\"a b\"]}, \"n\": {\"const\":"
        " [true]}}, \"required\": [\"n\", \"k\"]}";
    arena memory = {0};
    infer_error error;
    grammar *g = grammar_open(&error);
    member_markup members = {grammar_text(g, "<", 1), grammar_text(g, "=", 1),
                             grammar_special(g, "<|im_start|>"), GRAMMAR_EMPTY,
                             grammar_text(g, ":", 1)};
    schema_request tool = {.name = "the schema",
                           .schema = json_parse(&memory, "", schema, strlen(schema), &error),
                           .spelling = SPELL_BARE,
                           .members = &members};
    grammar_part arguments = grammar_schema(g, &tool);
    infer_constraint *constraint =
        grammar_finish(g, grammar_then(g, arguments, grammar_special(g, "<|im_end|>")));
    assert_ok(constraint, &error);
    arena_free(&memory);

    test_engine llm = open_engine(1, exact_options());
    infer_request_options request = constrained(constraint, 0);
    request.stop_tokens = (int32_t[]){END_TOKEN};
    request.stop_token_count = 1;
    request.min_tokens = MOST_NEW_TOKENS; /* which gives way */
    int32_t *line_end;
    size_t count;
    assert_ok(!infer_tokenize_bare(bytes, "\n", 1, &line_end, &count, &error), &error);
    request.logit_bias = &(infer_logit_bias){*line_end, -100};
    request.logit_bias_count = 1;
    infer_free(line_end);
    answer got = test_engine_run(&llm, &request);
    assert_contains(text_of(&got), "<k:a b<|im_start|><n=[");
    assert_contains(text_of(&got), "]<|im_start|><|im_end|>");
    assert_int_equal(got.finish, INFER_FINISH_STOP);
    infer_constraint_close(constraint);
    test_engine_close(&llm);
}

TEST(a_constraint_needs_one_kind_and_a_tokenizer) {
    infer_constraint *constraint;
    infer_error error;
    assert_int_equal(infer_constraint_create(NULL, &constraint, &error), INFER_ERROR_ARGUMENT);
    assert_contains(error.message, "exactly one");
    infer_engine_options options = exact_options();
    test_engine llm = test_engine_open(DENSE, 1, &options);
    constraint = compile("a");
    infer_request_options request = constrained(constraint, 0);
    assert_int_equal(infer_generate(llm.engine, &request, NULL, NULL, &error),
                     INFER_ERROR_ARGUMENT);
    assert_contains(error.message, "needs a tokenizer");
    infer_constraint_close(constraint);
    test_engine_close(&llm);
}

int main(void) {
    infer_error error;
    if (infer_tokenizer_open(SOURCE_ROOT "/tests/fixtures/byte-tokenizer", &bytes, &error))
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_batch_rank_draft_or_preemption_changes_a_reply),
        cmocka_unit_test(the_tokens_that_a_constraint_forces_are_drafts),
        cmocka_unit_test(a_limit_that_only_drafts_reach_ends_no_reply),
        cmocka_unit_test(optional_space_is_guessed_as_json_has_it),
        cmocka_unit_test(a_reply_ends_only_when_it_is_complete),
        cmocka_unit_test(markup_may_have_special_tokens_and_end_with_an_end_token),
        cmocka_unit_test(a_constraint_needs_one_kind_and_a_tokenizer),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    infer_tokenizer_close(bytes);
    return failures;
}
