/* grammar_walk TOKENIZER_FOLDER VOCABULARY_SIZE: walks constraints with no model, for tests and for
 * timing. Each line of standard input is a request with a constraint, and perhaps:
 *
 *     "texts"    to tokenize and follow: "accepts" says whether the masks let each through
 *     "samples"  how many random replies to make: "replies" has their "tokens" and "text"
 *     "gap"      true, to allow white space first, as the markup of a call does
 *     "masks"    true, to add the allowed tokens at each step of those
 *
 * Each line of output also has the processor's seconds, or else an "error". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/numbers.h"
#include "frontend/format.h"
#include "frontend/request_json.h"
#include "grammar/grammar.h"
#include "grammar/matcher.h"

enum { MAX_REPLY_TOKENS = 400 };

typedef struct {
    tokenizer *tokens;
    token_vocabulary *vocabulary;
    int32_t end;
    uint32_t *mask;
    int32_t *allowed;
    uint64_t random;
    double mask_seconds, slowest_mask;
    int mask_count;
    infer_error error;
} walker;

static void require(const walker *w, bool ok) {
    if (ok)
        return;
    fprintf(stderr, "grammar_walk: %s\n", w->error.message);
    exit(1);
}

static double processor_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void make_mask(walker *w, matcher *m) {
    double start = processor_seconds();
    memset(w->mask, UINT8_MAX, w->vocabulary->mask_words * sizeof *w->mask);
    matcher_narrow(m, (token_ids){0}, (token_ids){&w->end, 1}, w->mask);
    double seconds = processor_seconds() - start;
    w->mask_seconds += seconds;
    w->slowest_mask = MAX(w->slowest_mask, seconds);
    w->mask_count++;
    require(w, matcher_advance(m, -1, &w->error));
}

static bool is_allowed(const walker *w, int32_t token) {
    return w->mask[token / TOKENS_IN_A_WORD] >> token % TOKENS_IN_A_WORD & 1;
}

static bool accepts(walker *w, matcher *m, const json *text) {
    buffer ids = {0};
    require(w, tokenizer_encode(w->tokens, text->text, text->count, &(encode_options){0}, &ids,
                                &w->error));
    buffer_append(&ids, &w->end, sizeof w->end);
    bool ok = true;
    for (size_t i = 0; ok && i < ids.length / sizeof(int32_t); i++) {
        int32_t token = ((const int32_t *)ids.data)[i];
        make_mask(w, m);
        ok = is_allowed(w, token);
        require(w, !ok || token == w->end || matcher_advance(m, token, &w->error));
    }
    buffer_free(&ids);
    return ok;
}

static size_t random_below(walker *w, size_t end) {
    w->random = w->random * 6364136223846793005 + 1442695040888963407;
    return (w->random >> 32) % end;
}

/* A third of the time it takes a token that closes something, or else few replies would end. */
static int32_t pick(walker *w, size_t count) {
    size_t closers = 0;
    bool closing = random_below(w, 3) == 0;
    for (size_t i = 0; closing && i < count; i++) {
        span text = vocabulary_text(w->vocabulary, w->allowed[i]);
        if (w->allowed[i] == w->end || strchr("\"]},@", text.data[0]))
            w->allowed[closers++] = w->allowed[i];
    }
    return w->allowed[random_below(w, closers > 0 ? closers : count)];
}

static void sample(walker *w, matcher *m, bool with_masks, buffer *out) {
    int32_t tokens[MAX_REPLY_TOKENS];
    size_t length = 0;
    bool ended = false;
    detokenizer decoder;
    detokenizer_init(&decoder, w->tokens, false, true);
    buffer text = {0};
    buffer_append_text(out, "{\"masks\": [");
    while (!ended && length < MAX_REPLY_TOKENS) {
        make_mask(w, m);
        size_t count = 0;
        for (int32_t token = 0; token < w->vocabulary->size; token++)
            if (is_allowed(w, token))
                w->allowed[count++] = token;
        require(w, count > 0 || FAIL(&w->error, INFER_ERROR_ARGUMENT, "dead end: %s", text.data));
        if (with_masks) {
            buffer_append_text(out, length > 0 ? ", " : "");
            format_ids(out, w->allowed, count);
        }
        int32_t token = tokens[length++] = pick(w, count);
        require(w, token == w->end || matcher_advance(m, token, &w->error));
        detokenizer_push(&decoder, token, &text);
        ended = token == w->end || matcher_is_done(m);
    }
    detokenizer_finish(&decoder, &text);
    buffer_format(out, "], \"ended\": %s, \"text\": ", ended ? "true" : "false");
    json_quote(out, text.data, text.length);
    buffer_append_text(out, ", \"tokens\": ");
    format_ids(out, tokens, length);
    buffer_append_text(out, "}");
    buffer_free(&text);
}

static matcher *open_matcher(walker *w, const infer_constraint *constraint) {
    matcher *m = matcher_open(constraint, w->vocabulary, true, &w->error);
    require(w, m);
    return m;
}

static void walk(walker *w, const json *request, const infer_constraint *constraint, buffer *out) {
    const json *texts = json_get(request, "texts");
    buffer_append_text(out, ", \"accepts\": [");
    JSON_EACH (text, texts) {
        matcher *m = open_matcher(w, constraint);
        buffer_format(out, "%s%s", text > texts->items ? ", " : "",
                      accepts(w, m, text) ? "true" : "false");
        matcher_close(m);
    }
    int64_t samples = 0;
    json_integer(json_get(request, "samples"), 0, INT32_MAX, &samples);
    buffer_append_text(out, "], \"replies\": [");
    for (int64_t i = 0; i < samples; i++) {
        matcher *m = open_matcher(w, constraint);
        buffer_append_text(out, i > 0 ? ", " : "");
        sample(w, m, json_get(request, "masks"), out);
        matcher_close(m);
    }
    buffer_format(out, "], \"mask_count\": %d, \"mask_seconds\": %g, \"slowest_mask\": %g}",
                  w->mask_count, w->mask_seconds, w->slowest_mask);
}

static void answer(walker *w, const char *line, size_t length) {
    arena memory = {0};
    const json *request = json_parse(&memory, "the line", line, length, &w->error);
    infer_constraint_options options;
    require(w, request && request_read_constraint(request, &memory, &options, &w->error));
    double start = processor_seconds();
    grammar *g = grammar_open(&w->error);
    require(w, g);
    grammar_part gap = grammar_space(g, json_get(request, "gap") ? 2 : 0);
    infer_constraint *constraint =
        grammar_finish(g, grammar_then(g, gap, grammar_from_options(g, &options)));
    buffer out = {0};
    buffer_format(&out, "{\"compile_seconds\": %g", processor_seconds() - start);
    w->random = w->mask_count = 0;
    w->mask_seconds = w->slowest_mask = 0;
    if (constraint) {
        walk(w, request, constraint, &out);
    } else {
        buffer_append_text(&out, ", \"error\": ");
        format_json_text(&out, w->error.message);
        buffer_append_text(&out, "}");
    }
    puts(out.data);
    buffer_free(&out);
    infer_constraint_close(constraint);
    arena_free(&memory);
}

int main(int count, char **arguments) {
    walker w = {.error.message = "give a tokenizer's folder and the size of the vocabulary"};
    require(&w, count == 3 && (w.tokens = tokenizer_open(arguments[1], &w.error)));
    w.vocabulary = vocabulary_create(w.tokens, (int)strtol(arguments[2], NULL, 10), &w.error);
    require(&w, w.vocabulary);
    w.end = tokenizer_end_token(w.tokens);
    w.mask = calloc(w.vocabulary->mask_words, sizeof *w.mask);
    w.allowed = calloc((size_t)w.vocabulary->size, sizeof *w.allowed);
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, stdin)) > 0;)
        answer(&w, line, (size_t)length);
    free(line);
    free(w.mask);
    free(w.allowed);
    vocabulary_free(w.vocabulary);
    tokenizer_close(w.tokens);
    return 0;
}
