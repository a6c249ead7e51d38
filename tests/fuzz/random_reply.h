/* What the fuzzers of constraints share. */
#pragma once

#include <string.h>

#include "base/map.h"
#include "base/numbers.h"
#include "grammar/grammar.h"
#include "grammar/matcher.h"
#include "harness.h"

/* Too few tokens for JSON to nest past its limit. */
enum { BYTE_VOCABULARY = 280, END_TOKEN = 0, MOST_REPLY_TOKENS = 60 };

static token_vocabulary *vocabulary;

static void open_vocabulary(void) {
    infer_error error;
    infer_tokenizer *tokens = open_byte_tokenizer();
    vocabulary = vocabulary_create(tokens, BYTE_VOCABULARY, &error);
    require(vocabulary, error.message);
    infer_tokenizer_close(tokens);
}

static int32_t random_token(const uint32_t *mask, uint64_t random) {
    int32_t allowed[BYTE_VOCABULARY];
    size_t count = 0;
    for (int32_t token = 0; token < BYTE_VOCABULARY; token++)
        if (mask[token / TOKENS_IN_A_WORD] >> token % TOKENS_IN_A_WORD & 1)
            allowed[count++] = token;
    require(count > 0, "there is no dead end");
    /* The first tokens are punctuation, which brings a reply to its end. */
    return allowed[(random >> 1) % (random & 1 ? count : MIN(count, 3))];
}

/* Compiles, and appends a reply that the input decides. True if it came to an end. */
static bool random_reply(const infer_constraint_options *options, span input, buffer *text) {
    infer_error error;
    grammar *g = grammar_open(&error);
    infer_constraint *constraint = grammar_finish(g, grammar_from_options(g, options));
    if (!accepted(constraint, &error))
        return false;
    matcher *m = matcher_open(constraint, vocabulary, false, &error);
    infer_constraint_close(constraint);
    bool ok = true, ended = false;
    uint64_t seed[] = {hash_bytes(input.data, input.length), 0};
    for (; ok && !ended && seed[1] < MOST_REPLY_TOKENS; seed[1]++) {
        uint32_t mask[DIVIDE_UP(BYTE_VOCABULARY, TOKENS_IN_A_WORD)];
        memset(mask, UINT8_MAX, sizeof mask);
        matcher_narrow(m, (token_ids){0}, (token_ids){&(int32_t){END_TOKEN}, 1}, mask);
        int32_t token = random_token(mask, hash_bytes(seed, sizeof seed));
        ok = matcher_advance(m, token == END_TOKEN ? -1 : token, &error);
        require(ok || error.status == INFER_ERROR_UNSUPPORTED, error.message);
        span piece = vocabulary_text(vocabulary, token);
        buffer_append(text, piece.data, token == END_TOKEN ? 0 : piece.length);
        ended = ok && (token == END_TOKEN || matcher_is_done(m));
    }
    matcher_close(m);
    if (ended)
        require_utf8(text->data, text->length);
    return ended;
}
