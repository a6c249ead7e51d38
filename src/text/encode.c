/* Text to ids: added tokens, the normalizer, normalized added tokens, the pre-tokenizer, BPE. */
#include <stdlib.h>

#include "base/numbers.h"
#include "text/tokenizer_parts.h"

#define MAX_TEXT_BYTES (256 * MEBIBYTE)
enum { SPACE_SIGN = 0x2581 }; /* "▁", as some normalizers write a space */

/* All that changes during one call. */
typedef struct {
    const tokenizer *parts;
    normalizer_work normalizing;
    pre_tokenizer_work splitting;
    bpe_work merging;
    const bool *marks_turn; /* by id; or NULL */
    bool only_added;        /* the text between added tokens is left out */
    buffer *ids;
    infer_error *error;
} encoder;

static bool encode_word(void *user, span word) {
    encoder *self = user;
    return bpe_encode(&self->parts->model, &self->merging, word, self->ids, self->error);
}

static bool encode_words(encoder *self, marked_span text) {
    if (self->only_added)
        return true;
    self->merging.avoids_added = false;
    for (size_t at = 0; at < text.text.length; at++)
        self->merging.avoids_added |= text.marks[at] & MARK_STRICT;
    return pre_tokenizer_run(&self->parts->splitting, &self->splitting, text);
}

/* Encodes the added tokens in the text, and leaves what is between them to `encode_rest`. */
static bool encode_around(encoder *self, const token_trie *tokens, marked_span text,
                          bool (*encode_rest)(encoder *, marked_span)) {
    token_search search = {.input = text, .marks_turn = self->marks_turn};
    while (true) {
        token_trie_next(tokens, &search);
        if (search.before.text.length && !encode_rest(self, search.before))
            return false;
        if (search.token == NO_TOKEN)
            return true;
        if (search.token == self->parts->fill_token)
            return FAIL(self->error, INFER_ERROR_UNSUPPORTED,
                        "the text holds the tokenizer's fill_token; infilling is not supported");
        buffer_append(self->ids, &search.token, sizeof search.token);
    }
}

static bool encode_normalized(encoder *self, marked_span text) {
    return normalizer_run(&self->parts->normalizing, &self->normalizing, &text, self->error) &&
           encode_around(self, &self->parts->added.normalized, text, encode_words);
}

static void mark_ranges(span text, const infer_range *ranges, size_t count, char mark,
                        char *marks) {
    for (size_t i = 0; i < count; i++)
        for (int at = MAX(ranges[i].first, 0); at < MIN(ranges[i].end, (int)text.length); at++)
            marks[at] = mark;
}

static void mark_input(span text, const encode_options *options, char *marks) {
    mark_ranges(text, options->plain, options->plain_count, MARK_PLAIN, marks);
    mark_ranges(text, options->strict, options->strict_count, RANGE_MARKS, marks);
    for (size_t at = 0; at < character_length(text.data); at++)
        marks[at] |= MARK_FIRST;
}

/* `self` needs only its settings. */
static bool encode_text(encoder self, span text, const encode_options *options) {
    if (!text.length)
        return true;
    char *marks = calloc(text.length, 1);
    if (!marks)
        return FAIL_MEMORY(self.error);
    mark_input(text, options, marks);
    self.splitting =
        (pre_tokenizer_work){.take_word = encode_word, .user = &self, .error = self.error};
    self.merging =
        (bpe_work){.avoids_special = options->plain_count > 0, .avoided = self.marks_turn};
    bool ok =
        encode_around(&self, &self.parts->added.raw, (marked_span){text, marks}, encode_normalized);
    normalizer_work_free(&self.normalizing);
    pre_tokenizer_work_free(&self.splitting);
    bpe_work_free(&self.merging);
    free(marks);
    return ok;
}

/* ---- Turn markers ---- */

/* Words and runs of spaces or punctuation may be added tokens too, and are part of honest text. So
 * are the tags of reasoning and tools, which clients write in prompts and send back in histories.
 */
static bool could_mark_turn(span token) {
    static const char *const tags[] = {"think", "THINK", "tool_call", "tool_response"};
    bool has_letter = false, has_sign = false;
    for (size_t at = 0; at < token.length; at += character_length(token.data + at)) {
        int32_t code = character_code(token.data + at);
        has_letter |= character_is_word(code);
        has_sign |= !character_is_word(code) && !character_is_space(code) && code != SPACE_SIGN;
    }
    for (size_t i = 0; i < COUNT_OF(tags); i++)
        if (memmem(token.data, token.length, tags[i], strlen(tags[i])))
            return false;
    return has_letter && has_sign;
}

/* Gives a flag for each id, which the caller frees; or NULL if every marker is special anyway. */
static bool find_turn_markers(const tokenizer *self, span turns, bool **marks_turn,
                              infer_error *error) {
    buffer ids = {0};
    encoder finder = {.parts = self, .only_added = true, .ids = &ids, .error = error};
    bool ok = encode_text(finder, turns, &(encode_options){0}) && buffer_check(&ids, error);
    for (size_t i = 0; ok && i < ids.length / sizeof(int32_t); i++) {
        int32_t id = ((const int32_t *)ids.data)[i];
        const token_entry *entry = &self->tokens.entries[id];
        if (!entry->added || entry->special || !could_mark_turn((span){entry->text, entry->length}))
            continue;
        if (!*marks_turn)
            *marks_turn = calloc(self->tokens.entry_count, sizeof **marks_turn);
        ok = *marks_turn || FAIL_MEMORY(error);
        if (ok)
            (*marks_turn)[id] = true;
    }
    buffer_free(&ids);
    return ok;
}

bool tokenizer_encode(const tokenizer *self, const char *text, size_t length,
                      const encode_options *options, buffer *ids, infer_error *error) {
    if (length > MAX_TEXT_BYTES)
        return FAIL(error, INFER_ERROR_ARGUMENT, "the text is longer than the limit of %zu MiB",
                    MAX_TEXT_BYTES / MEBIBYTE);
    size_t valid = span_valid_length((span){text, length});
    if (valid < length)
        return FAIL(error, INFER_ERROR_ARGUMENT, "the text is not valid UTF-8 at byte %zu", valid);
    if (options->add_special_tokens)
        buffer_append(ids, self->post_processing.before.data, self->post_processing.before.length);
    bool *marks_turn = NULL;
    bool ok =
        find_turn_markers(self, options->turns, &marks_turn, error) &&
        encode_text((encoder){.parts = self, .marks_turn = marks_turn, .ids = ids, .error = error},
                    (span){text, length}, options);
    free(marks_turn);
    if (!ok)
        return false;
    if (options->add_special_tokens)
        buffer_append(ids, self->post_processing.after.data, self->post_processing.after.length);
    return buffer_check(ids, error);
}
