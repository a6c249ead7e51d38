#include "same_bits.h"

#include "base/numbers.h"
#include "engine/engine.h"
#include "given_drafts.h"

enum { MOST_REQUESTS = 3, LONGEST = 320, SECOND_REPLY = 2 };

typedef struct {
    int32_t tokens[MOST_REQUESTS][LONGEST]; /* each starts with its index */
    int vocabulary;
    unsigned calls;
} script;

typedef struct {
    answer turns[2][MOST_REQUESTS];
    int steps;
} talk;

infer_engine_options default_options(infer_device kind) {
    infer_engine_options options = exact_options();
    options.device = kind;
    options.float32 = false;
    return options;
}

static int draft_unevenly(void *user, history past, int32_t *drafts, int most) {
    static const struct {
        int count, right;
    } plans[] = {{MAX_DRAFTS, 2}, {2, 2}, {MAX_DRAFTS, MAX_DRAFTS}, {0, 0}, {4, 0}, {1, 1}, {6, 5}};
    script *self = user;
    size_t turn = self->calls++ % COUNT_OF(plans);
    int count = MIN(most, plans[turn].count);
    for (int i = 0; i < count; i++) {
        int32_t next = self->tokens[past.tokens[0]][past.count + i];
        drafts[i] = (next + (i == plans[turn].right)) % self->vocabulary;
    }
    return count;
}

/* The two runs have different salts, so that neither finds the other's pages. */
static infer_request *submit(const test_engine *llm, const int32_t *tokens, int length,
                             int new_tokens) {
    infer_request_options request = plain_request(tokens, (size_t)length, new_tokens);
    request.temperature = 1;
    request.seed = tokens[0];
    request.logprobs = 0;
    request.cache_salt[0] = llm->engine->speculation.fixed_tokens > 0;
    return test_engine_submit(llm, &request);
}

static talk hold_talk(const test_engine *llm, script *from, int requests, int prompt,
                      int new_tokens) {
    talk got = {0};
    infer_request *running[MOST_REQUESTS];
    infer_engine_begin_trial(llm->engine, requests, false);
    for (int i = 0; i < requests; i++)
        running[i] = submit(llm, from->tokens[i], prompt, new_tokens);
    for (int i = 0; i < requests; i++)
        got.turns[0][i] = read_answer(running[i]);
    infer_trial trial = {.size = sizeof trial};
    infer_engine_end_trial(llm->engine, &trial);
    got.steps = (int)trial.decode.steps;
    for (int i = 0; i < requests; i++) {
        memcpy(from->tokens[i] + prompt, got.turns[0][i].tokens,
               (size_t)new_tokens * sizeof(int32_t));
        got.turns[1][i] =
            read_answer(submit(llm, from->tokens[i], prompt + new_tokens, SECOND_REPLY));
    }
    return got;
}

int check_same_bits(test_engine llm, int requests, int prompt, int new_tokens) {
    assert_true(requests <= MOST_REQUESTS && prompt + new_tokens + SECOND_REPLY <= LONGEST);
    script from = {.vocabulary = infer_model_describe(llm.model)->vocab_size};
    for (int i = 0; i < requests; i++)
        for (int position = 0; position < prompt; position++)
            from.tokens[i][position] = (i + 7 * position) % from.vocabulary;
    talk plain = hold_talk(&llm, &from, requests, prompt, new_tokens);
    give_drafts(llm.engine, draft_unevenly, &from);
    talk drafted = hold_talk(&llm, &from, requests, prompt, new_tokens);
    test_engine_close(&llm);
    for (int i = 0; i < 2 * requests; i++) {
        const answer *got = &drafted.turns[i % 2][i / 2], *wanted = &plain.turns[i % 2][i / 2];
        assert_same_tokens(got, wanted);
        assert_memory_equal(got->logprobs, wanted->logprobs, sizeof got->logprobs);
        assert_int_equal(got->cached_tokens, wanted->cached_tokens);
    }
    return drafted.steps;
}
