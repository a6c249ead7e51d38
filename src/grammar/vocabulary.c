#include "grammar/vocabulary.h"

#include <stdlib.h>
#include <string.h>

#include "base/markup.h"
#include "base/numbers.h"

typedef struct {
    const char *text;
    uint16_t length;
    uint8_t characters; /* 0 unless it is plain */
    int32_t token;
} entry;

static void spell(token_vocabulary *self, const tokenizer *tokens, int32_t token) {
    buffer *bytes = &self->bytes;
    size_t start = bytes->length;
    span special = detokenizer_special(tokens, token);
    if (special.length > 0)
        markup_append_special(bytes, special.data, special.length);
    else
        detokenizer_spell(tokens, token, bytes);
    bool usable = bytes->length - start <= MAX_TOKEN_BYTES;
    for (size_t at = start; special.length == 0 && at < bytes->length; at++)
        usable &= bytes->data[at] != SPECIAL_START && bytes->data[at] != SPECIAL_END;
    if (!usable)
        buffer_truncate(bytes, start);
    self->starts[token + 1] = (uint32_t)bytes->length;
}

static uint8_t plain_characters(span text) {
    size_t count = 0;
    for (size_t at = 0; at < text.length; at++) {
        if ((unsigned char)text.data[at] < ' ' || text.data[at] == '"' || text.data[at] == '\\')
            return 0;
        count += starts_character(text.data[at]);
    }
    return span_valid_length(text) == text.length ? (uint8_t)MIN(count, UINT8_MAX) : 0;
}

/* ---- Tries ---- */

/* The plain tokens come last. */
static int by_text(const void *a, const void *b) {
    const entry *x = a, *y = b;
    if (!x->characters != !y->characters)
        return x->characters ? 1 : -1;
    int order = memcmp(x->text, y->text, MIN(x->length, y->length));
    return order ? order : x->length - y->length;
}

/* A token with the same text as the one before it still gets a last node of its own. */
static size_t shared_bytes(const entry *entries, size_t index) {
    const entry *e = &entries[index];
    size_t count = 0, most = index > 0 ? MIN(e[-1].length, e->length - 1U) : 0;
    while (count < most && e[-1].text[count] == e->text[count])
        count++;
    return count;
}

static bool build_trie(flat_trie *trie, const entry *entries, size_t count) {
    size_t nodes = 1;
    for (size_t i = 0; i < count; i++)
        nodes += entries[i].length - shared_bytes(entries, i);
    trie->nodes = malloc(nodes * sizeof *trie->nodes);
    uint32_t path[MAX_TOKEN_BYTES] = {0};
    for (size_t i = 0; trie->nodes && i < count; i++) {
        const entry *e = &entries[i];
        for (size_t at = shared_bytes(entries, i); at < e->length; at++) {
            path[at] = trie->count++;
            trie->nodes[path[at]] = (trie_node){.byte = (uint8_t)e->text[at],
                                                .depth = (uint16_t)at,
                                                .token = at + 1 == e->length ? e->token : -1};
        }
        for (size_t at = 0; at < e->length; at++) {
            trie_node *node = &trie->nodes[path[at]];
            node->end = trie->count;
            node->longest = MAX(node->longest, e->characters);
        }
    }
    return trie->nodes;
}

static bool index_tokens(token_vocabulary *self) {
    entry *entries = malloc((size_t)self->size * sizeof *entries);
    if (!entries)
        return false;
    size_t count = 0, others = 0, words = self->mask_words;
    for (int32_t token = 0; token < self->size; token++) {
        span text = vocabulary_text(self, token);
        if (text.length == 0)
            continue;
        entry e = {text.data, (uint16_t)text.length, plain_characters(text), token};
        entries[count++] = e;
        others += e.characters == 0;
        if (e.characters > 0)
            mask_set(self->plain_masks + MIN(e.characters, COUNTED_CHARACTERS + 1) * words, token,
                     true);
    }
    for (size_t at = words; at < (COUNTED_CHARACTERS + 2) * words; at++)
        self->plain_masks[at] |= self->plain_masks[at - words];
    qsort(entries, count, sizeof *entries, by_text);
    bool ok = build_trie(&self->others, entries, others) &&
              build_trie(&self->plain, entries + others, count - others);
    free(entries);
    return ok;
}

static int32_t longest_in(const flat_trie *trie, span text) {
    int32_t token = -1;
    for (uint32_t at = 0, end = trie->count; at < end && trie->nodes[at].depth < text.length;) {
        const trie_node *node = &trie->nodes[at];
        if (node->byte != (uint8_t)text.data[node->depth]) {
            at = node->end;
            continue;
        }
        token = node->token >= 0 ? node->token : token;
        end = node->end;
        at++;
    }
    return token;
}

int32_t vocabulary_longest_token(const token_vocabulary *self, span text) {
    int32_t plain = longest_in(&self->plain, text), other = longest_in(&self->others, text);
    return vocabulary_text(self, plain).length > vocabulary_text(self, other).length ? plain
                                                                                     : other;
}

/* ---- The start of a text ---- */

/* How many bytes a token with a space in it loses as the first of a text. */
static size_t bytes_lost(const tokenizer *tokens, int32_t token, size_t length, buffer *scratch) {
    detokenizer decoder;
    detokenizer_init(&decoder, tokens, false, false);
    buffer_truncate(scratch, 0);
    detokenizer_push(&decoder, token, scratch);
    size_t kept = scratch->length + detokenizer_peek(&decoder).length;
    detokenizer_finish(&decoder, scratch);
    return length - MIN(kept, length);
}

static bool find_first_tokens(token_vocabulary *self, const tokenizer *tokens) {
    uint32_t *mask = malloc(self->mask_words * sizeof *mask);
    if (!mask)
        return false;
    buffer scratch = {0};
    bool drops_spaces = false;
    memset(mask, UINT8_MAX, self->mask_words * sizeof *mask);
    for (int32_t token = 0; token < self->size; token++) {
        span text = vocabulary_text(self, token);
        if (text.length == 0 || text.data[0] == SPECIAL_START ||
            !memchr(text.data, ' ', text.length))
            continue;
        size_t lost = bytes_lost(tokens, token, text.length, &scratch);
        drops_spaces |= lost > 0;
        mask_set(mask, token, lost == (text.data[0] == ' '));
    }
    if (drops_spaces)
        self->first_tokens = mask;
    else
        free(mask);
    bool ok = !scratch.out_of_memory;
    buffer_free(&scratch);
    return ok;
}

token_vocabulary *vocabulary_create(const tokenizer *tokens, int size, infer_error *error) {
    token_vocabulary *self = calloc(1, sizeof *self);
    if (self) {
        self->size = size;
        self->mask_words = DIVIDE_UP((size_t)size, TOKENS_IN_A_WORD);
        self->starts = calloc((size_t)size + 1, sizeof *self->starts);
        self->plain_masks = calloc((COUNTED_CHARACTERS + 2) * self->mask_words, sizeof(uint32_t));
    }
    bool ok = self && self->starts && self->plain_masks;
    for (int32_t token = 0; ok && token < size; token++)
        spell(self, tokens, token);
    if (ok && buffer_check(&self->bytes, error) && index_tokens(self) &&
        find_first_tokens(self, tokens))
        return self;
    vocabulary_free(self);
    FAIL_MEMORY(error);
    return NULL;
}

void vocabulary_free(token_vocabulary *self) {
    if (!self)
        return;
    buffer_free(&self->bytes);
    free(self->starts);
    free(self->plain.nodes);
    free(self->others.nodes);
    free(self->plain_masks);
    free(self->first_tokens);
    free(self);
}
