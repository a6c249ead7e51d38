#include "engine/token_bans.h"

#include <limits.h>

static size_t mask_bytes(const token_bans *self) {
    return mask_words(self->vocabulary) * sizeof(uint32_t);
}

/* As in transformers, an id outside the vocabulary bans nothing. */
static void ban(const token_bans *self, uint32_t *mask, token_run tokens) {
    for (int i = 0; i < tokens.count; i++)
        if (tokens.ids[i] >= 0 && tokens.ids[i] < self->vocabulary)
            mask[tokens.ids[i] / MASK_BITS] &= ~(1U << tokens.ids[i] % MASK_BITS);
}

/* ---- Reading ---- */

static token_run read_ids(const config *c, const char *key, const json *list, infer_range valid,
                          arena *memory) {
    if (!list || c->error->status != INFER_OK)
        return (token_run){0};
    bool ok = json_is(list, JSON_ARRAY);
    if (ok && list->count > MAX_LISTED_TOKENS)
        config_refuse(c, INFER_ERROR_FILE, key, "%s is past the limit of %d token ids", key,
                      MAX_LISTED_TOKENS);
    int32_t *ids = ARENA_NEW(memory, int32_t, ok ? list->count : 0, c->error);
    int count = 0;
    for (int64_t id = 0; ids && ok && count < (int)list->count; ids[count++] = (int32_t)id)
        ok = json_integer(&list->items[count], valid.first, valid.end - 1, &id);
    if (!ok)
        config_refuse(c, INFER_ERROR_FILE, key, "%s must be a list of %s", key,
                      valid.first < 0 ? "token ids" : "lists of ids from the model's vocabulary");
    return (token_run){ids, count};
}

static token_run read_list(const config *c, const char *key, arena *memory) {
    return read_ids(c, key, config_node(c, key), (infer_range){INT_MIN, INT_MAX}, memory);
}

static void ban_always(token_bans *self, token_run tokens, arena *memory, infer_error *error) {
    if (tokens.count > 0 && !self->allowed) {
        self->allowed = arena_array(memory, 1, mask_bytes(self), error);
        if (self->allowed)
            memset(self->allowed, UCHAR_MAX, mask_bytes(self));
    }
    if (self->allowed)
        ban(self, self->allowed, tokens);
}

bool token_run_has(token_run tokens, int32_t token) {
    for (int i = 0; i < tokens.count; i++)
        if (tokens.ids[i] == token)
            return true;
    return false;
}

static void read_bad_words(token_bans *self, const config *c, arena *memory) {
    static const char key[] = "bad_words_ids";
    const json *words = config_node(c, key);
    if (words && !json_is(words, JSON_ARRAY))
        config_refuse(c, INFER_ERROR_FILE, key, "%s must be a list of lists of token ids", key);
    int total = 0;
    JSON_EACH (item, words) {
        token_run word = read_ids(c, key, item, (infer_range){0, self->vocabulary}, memory);
        total += word.count;
        if (word.count == 0)
            config_refuse(c, INFER_ERROR_FILE, key, "%s has an empty list", key);
        if (total > MAX_LISTED_TOKENS)
            config_refuse(c, INFER_ERROR_FILE, key, "%s is past the limit of %d token ids", key,
                          MAX_LISTED_TOKENS);
        if (word.count == 0 || c->error->status != INFER_OK)
            return;
        if (word.count > 1) {
            self->bad_words = arena_extend(memory, self->bad_words, (size_t)self->bad_word_count,
                                           sizeof word, c->error);
            if (self->bad_words)
                self->bad_words[self->bad_word_count++] = word;
        } else if (!token_run_has(self->end_tokens, word.ids[0])) { /* transformers exempts those */
            ban_always(self, word, memory, c->error);
        }
    }
}

token_bans token_bans_read(const config *c, int vocabulary, token_run end_tokens, arena *memory) {
    token_bans self = {.vocabulary = vocabulary, .end_tokens = end_tokens};
    ban_always(&self, read_list(c, "suppress_tokens", memory), memory, c->error);
    self.at_start = read_list(c, "begin_suppress_tokens", memory);
    read_bad_words(&self, c, memory);
    if (config_node(c, "min_new_tokens"))
        self.min_new_tokens = config_integer(c, "min_new_tokens", INT_MIN, INT_MAX);
    return self;
}

/* ---- Masking ---- */

/* Its start may be in the prompt. transformers skips a word that is longer than the whole past. */
static bool is_one_token_short(token_run word, history past) {
    int start = word.count - 1;
    return word.count <= past.count &&
           memcmp(past.tokens + past.count - start, word.ids, (size_t)start * sizeof(int32_t)) == 0;
}

int token_bans_pending(const token_bans *self, history past, int32_t *pairs) {
    int count = 0;
    for (int i = 0; past.tokens[past.count - 1] < 0 && i < self->bad_word_count; i++) {
        token_run word = self->bad_words[i];
        history known = {past.tokens, past.count - 1, past.prompt_count};
        if (is_one_token_short((token_run){word.ids, word.count - 1}, known))
            memcpy(pairs + 2 * (size_t)count++, word.ids + word.count - 2, 2 * sizeof *pairs);
    }
    return count;
}

bool token_bans_allow(const token_bans *self, history past, int32_t token) {
    for (int i = 0; i < self->bad_word_count; i++) {
        token_run word = self->bad_words[i];
        if (word.ids[word.count - 1] == token && is_one_token_short(word, past))
            return false;
    }
    return mask_allows(self->allowed, token);
}

void token_bans_add(const token_bans *self, uint32_t *mask, bool *started, token_run tokens) {
    if (tokens.count > 0 && !*started)
        memset(mask, UCHAR_MAX, mask_bytes(self));
    *started |= tokens.count > 0;
    ban(self, mask, tokens);
}

bool token_bans_mask(const token_bans *self, history past, uint32_t *mask) {
    bool started = self->allowed;
    if (self->allowed)
        memcpy(mask, self->allowed, mask_bytes(self));
    if (past.count == past.prompt_count)
        token_bans_add(self, mask, &started, self->at_start);
    if (past.count - past.prompt_count < self->min_new_tokens)
        token_bans_add(self, mask, &started, self->end_tokens);
    for (int i = 0; i < self->bad_word_count; i++) {
        token_run word = self->bad_words[i];
        if (is_one_token_short(word, past))
            token_bans_add(self, mask, &started, (token_run){word.ids + word.count - 1, 1});
    }
    return started;
}
