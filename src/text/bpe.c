#include "text/bpe.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

enum { NO_SYMBOL = -1, FIRST_CAPACITY = 256 };

typedef struct merge {
    int32_t left, right, result;
    uint32_t rank; /* from 1; 0 in an empty slot */
} merge;

/* A word is a linked list, from which each merge drops one symbol. */
typedef struct symbol {
    int32_t token; /* NO_TOKEN once dropped */
    int32_t previous, next;
    int32_t offset;  /* in the word, if the character has a token */
    bool starts_run; /* no merge can join it to the symbol before */
} symbol;

/* A merge that was possible when it was queued. */
typedef struct candidate {
    uint64_t priority; /* the rank, then the left symbol's position */
    int32_t result;
} candidate;

/* The pair's slot, or the empty one where it belongs. */
static merge *find_merge(const bpe *self, int32_t left, int32_t right) {
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    uint64_t hash = ((uint64_t)left << 32 | (uint32_t)right) * golden_ratio;
    size_t mask = ((size_t)1 << self->merge_bits) - 1;
    for (size_t i = hash >> (64 - self->merge_bits);; i++) {
        merge *slot = &self->merges[i & mask];
        if (!slot->rank || (slot->left == left && slot->right == right))
            return slot;
    }
}

/* ---- Reading ---- */

bool bpe_check_model(const reader *in, const json *model) {
    /* Early files leave the type out. */
    if (json_get(model, "type") && !step_is(model, "BPE"))
        return read_member(in, model, "type", JSON_STRING) && step_refuse(in, model, "model");
    const json *dropout = json_get(model, "dropout");
    if (json_is_set(dropout) && !(json_is(dropout, JSON_NUMBER) && dropout->number == 0))
        return FAIL_UNSUPPORTED(in, dropout, "\"dropout\" is not supported");
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < COUNT_OF(affixes); i++) {
        const json *affix = json_get(model, affixes[i]);
        if (json_is_set(affix) && !json_text_is(affix, ""))
            return FAIL_UNSUPPORTED(in, affix, "\"%s\" is not supported", affixes[i]);
    }
    return true;
}

/* A merge is written as "left right" or as ["left", "right"]. */
static bool split_merge(const json *node, span *left, span *right) {
    if (json_is(node, JSON_ARRAY)) {
        if (node->count != 2 || !json_text(&node->items[0]) || !json_text(&node->items[1]))
            return false;
        *left = (span){node->items[0].text, node->items[0].count};
        *right = (span){node->items[1].text, node->items[1].count};
        return true;
    }
    const char *space = json_text(node) ? memchr(node->text, ' ', node->count) : NULL;
    if (!space)
        return false;
    *left = (span){node->text, (size_t)(space - node->text)};
    *right = (span){space + 1, node->count - left->length - 1};
    return !memchr(right->data, ' ', right->length);
}

static bool read_merge(bpe *self, const reader *in, const json *node, uint32_t rank,
                       buffer *joined) {
    span texts[3]; /* left, right, result */
    if (!split_merge(node, &texts[0], &texts[1]))
        return FAIL_DAMAGED(in, node, "merge %u is not a pair of tokens", rank);
    buffer_truncate(joined, 0);
    buffer_append(joined, texts[0].data, texts[0].length);
    buffer_append(joined, texts[1].data, texts[1].length);
    if (!buffer_check(joined, in->error))
        return false;
    texts[2] = span_of_buffer(joined);
    int32_t ids[COUNT_OF(texts)];
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        ids[i] = token_table_find(self->tokens, texts[i]);
        if (ids[i] == NO_TOKEN)
            return FAIL_DAMAGED(in, node, "merge %u needs \"%.*s\", which is not in the vocabulary",
                                rank, (int)texts[i].length, texts[i].data);
    }
    *find_merge(self, ids[0], ids[1]) = (merge){ids[0], ids[1], ids[2], rank};
    const unsigned char *boundary = (const unsigned char *)joined->data + texts[0].length;
    if (texts[0].length)
        self->joined_bytes[boundary[-1]][boundary[0]] = true;
    return true;
}

bool bpe_read_merges(bpe *self, const reader *in, const json *model) {
    const json *list = read_member(in, model, "merges", JSON_ARRAY);
    if (!list)
        return false;
    self->merge_bits = 1;
    while ((size_t)2 << self->merge_bits <= (size_t)3 * list->count)
        self->merge_bits++;
    self->merges = ARENA_NEW(in->memory, merge, (size_t)1 << self->merge_bits, in->error);
    buffer joined = {0};
    bool ok = self->merges;
    for (uint32_t i = 0; ok && i < list->count; i++) {
        const json *node = &list->items[i];
        bool is_header =
            json_text(node) && span_starts_with((span){node->text, node->count}, SPAN("#version"));
        ok = is_header || read_merge(self, in, node, i + 1, &joined);
    }
    buffer_free(&joined);
    return ok;
}

bool bpe_merge_by_rank(bpe *self, const reader *in, const json *model) {
    if (json_get(model, "vocab")->count != self->tokens->ids.count)
        return FAIL(in->error, INFER_ERROR_FILE, "%s has a token twice", in->path);
    for (int byte = 0; byte < BYTE_VALUES; byte++)
        if (self->character_tokens[character_from_byte((unsigned char)byte)] == NO_TOKEN)
            return FAIL(in->error, INFER_ERROR_FILE, "%s has no token for the byte 0x%02X",
                        in->path, byte);
    memset(self->joined_bytes, true, sizeof self->joined_bytes);
    return true;
}

bool bpe_read(bpe *self, const reader *in, const json *options, const token_table *tokens) {
    self->tokens = tokens;
    bool byte_fallback = false;
    if (!read_flag(in, options, "byte_fallback", &byte_fallback) ||
        !read_flag(in, options, "fuse_unk", &self->fuse_unknown) ||
        !read_flag(in, options, "ignore_merges", &self->ignore_merges) ||
        (json_is_set(json_get(options, "unk_token")) &&
         !read_text(in, options, "unk_token", &self->unknown_text)))
        return false;
    char text[sizeof "<0x00>"];
    for (int32_t code = 0; code < BYTE_ALPHABET_END; code++) {
        span character = {text, (size_t)utf8proc_encode_char(code, (void *)text)};
        self->character_tokens[code] = token_table_find(tokens, character);
    }
    for (unsigned byte = 0; byte < BYTE_VALUES; byte++) {
        span name = {text, (size_t)snprintf(text, sizeof text, "<0x%02X>", byte)};
        self->byte_tokens[byte] = byte_fallback ? token_table_find(tokens, name) : NO_TOKEN;
    }
    return true;
}

/* ---- The queue of merges, a binary heap ---- */

static void queue_push(bpe_work *work, candidate added) {
    size_t at = work->queue_count++;
    for (; at && added.priority < work->queue[(at - 1) / 2].priority; at = (at - 1) / 2)
        work->queue[at] = work->queue[(at - 1) / 2];
    work->queue[at] = added;
}

static candidate queue_pop(bpe_work *work) {
    candidate *queue = work->queue;
    candidate best = queue[0], moved = queue[--work->queue_count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < work->queue_count; at = child) {
        child += child + 1 < work->queue_count && queue[child + 1].priority < queue[child].priority;
        if (moved.priority <= queue[child].priority)
            break;
        queue[at] = queue[child];
    }
    queue[at] = moved;
    return best;
}

/* ---- Encoding ---- */

void bpe_work_free(bpe_work *work) {
    free(work->symbols);
    free(work->queue);
    *work = (bpe_work){.avoids_special = work->avoids_special,
                       .avoids_added = work->avoids_added,
                       .avoided = work->avoided};
}

static bool reserve(bpe_work *work, size_t bytes, infer_error *error) {
    if (bytes <= work->capacity)
        return true;
    size_t capacity = MAX(bytes, MAX(2 * work->capacity, (size_t)FIRST_CAPACITY));
    bpe_work_free(work);
    if (bytes > INT32_MAX)
        return FAIL_MEMORY(error);
    work->symbols = malloc(capacity * sizeof *work->symbols);
    /* Each symbol queues one candidate, and each merge removes one and adds at most two. */
    work->queue = malloc(2 * capacity * sizeof *work->queue);
    if (!work->symbols || !work->queue)
        return FAIL_MEMORY(error);
    work->capacity = capacity;
    return true;
}

static symbol *add_symbol(bpe_work *work, int32_t token) {
    int32_t at = (int32_t)work->symbol_count++;
    work->symbols[at] = (symbol){.token = token, .previous = at - 1, .next = NO_SYMBOL};
    if (at)
        work->symbols[at - 1].next = at;
    return &work->symbols[at];
}

static bool add_byte_symbols(const bpe *self, bpe_work *work, span character) {
    for (size_t i = 0; i < character.length; i++)
        if (self->byte_tokens[(unsigned char)character.data[i]] == NO_TOKEN)
            return false;
    for (size_t i = 0; i < character.length; i++)
        add_symbol(work, self->byte_tokens[(unsigned char)character.data[i]]);
    return true;
}

/* A character that has no token, no byte tokens and no unk_token is dropped. */
static bool add_symbols(const bpe *self, bpe_work *work, span word, infer_error *error) {
    int32_t unknown =
        NO_TOKEN; /* added at the next known character, so that a run of them can fuse */
    bool after_known = false;
    for (size_t at = 0; at < word.length; at += character_length(word.data + at)) {
        span character = {word.data + at, character_length(word.data + at)};
        int32_t code = character_code(character.data);
        int32_t token = code < BYTE_ALPHABET_END ? self->character_tokens[code]
                                                 : token_table_find(self->tokens, character);
        if (token != NO_TOKEN) {
            if (unknown != NO_TOKEN)
                add_symbol(work, unknown);
            unknown = NO_TOKEN;
            const unsigned char *boundary = (const unsigned char *)character.data;
            symbol *added = add_symbol(work, token);
            added->offset = (int32_t)at;
            added->starts_run = after_known && !self->joined_bytes[boundary[-1]][boundary[0]];
        } else if (!add_byte_symbols(self, work, character) && self->unknown_text.data) {
            if (unknown != NO_TOKEN && !self->fuse_unknown)
                add_symbol(work, unknown);
            unknown = token_table_find(self->tokens, self->unknown_text);
            if (unknown == NO_TOKEN)
                return FAIL(error, INFER_ERROR_FILE,
                            "tokenizer.json has no token for U+%04X, nor for its unk_token \"%s\"",
                            (unsigned)code, self->unknown_text.data);
        }
        after_known = token != NO_TOKEN;
    }
    if (unknown != NO_TOKEN)
        add_symbol(work, unknown);
    return true;
}

static bool may_make(const bpe *self, const bpe_work *work, int32_t token) {
    const token_entry *entry = &self->tokens->entries[token];
    return !(work->avoids_special && entry->special) && !(work->avoids_added && entry->added) &&
           !(work->avoided && work->avoided[token]);
}

static merge merge_by_rank(const bpe *self, const bpe_work *work, const symbol *left,
                           const symbol *right) {
    size_t end = (size_t)right->offset + self->tokens->entries[right->token].length;
    int32_t id = token_table_find(self->tokens, span_part(work->word, (size_t)left->offset, end));
    return (merge){left->token, right->token, id, id == NO_TOKEN ? 0 : (uint32_t)id + 1};
}

/* The merge of the symbol at `position` with the next one. Its rank is 0 if there is none. */
static merge merge_at(const bpe *self, const bpe_work *work, int32_t position) {
    const symbol *left = &work->symbols[position];
    if (left->token == NO_TOKEN || left->next == NO_SYMBOL)
        return (merge){0};
    const symbol *right = &work->symbols[left->next];
    merge found = self->merges ? *find_merge(self, left->token, right->token)
                               : merge_by_rank(self, work, left, right);
    return found.rank && may_make(self, work, found.result) ? found : (merge){0};
}

static void queue_merge(const bpe *self, bpe_work *work, int32_t position) {
    merge found = position == NO_SYMBOL ? (merge){0} : merge_at(self, work, position);
    if (found.rank)
        queue_push(work,
                   (candidate){(uint64_t)found.rank << 32 | (uint32_t)position, found.result});
}

static void drain_queue(const bpe *self, bpe_work *work) {
    while (work->queue_count) {
        candidate best = queue_pop(work);
        int32_t position = (int32_t)(best.priority & UINT32_MAX);
        merge current = merge_at(self, work, position);
        if (!current.rank || current.result != best.result)
            continue;
        symbol *left = &work->symbols[position], *right = &work->symbols[left->next];
        left->token = best.result;
        left->next = right->next;
        right->token = NO_TOKEN;
        if (left->next != NO_SYMBOL)
            work->symbols[left->next].previous = position;
        queue_merge(self, work, left->previous);
        queue_merge(self, work, position);
    }
}

/* Without a pre-tokenizer a whole text is one word. Merging each run of joinable symbols on its own
 * keeps the queue short. */
static void merge_symbols(const bpe *self, bpe_work *work) {
    for (size_t i = 1; i < work->symbol_count; i++) {
        if (work->symbols[i].starts_run)
            drain_queue(self, work);
        else
            queue_merge(self, work, (int32_t)i - 1);
    }
    drain_queue(self, work);
}

bool bpe_encode(const bpe *self, bpe_work *work, span word, buffer *ids, infer_error *error) {
    int32_t whole = self->ignore_merges ? token_table_find(self->tokens, word) : NO_TOKEN;
    if (whole != NO_TOKEN && may_make(self, work, whole)) {
        buffer_append(ids, &whole, sizeof whole);
        return true;
    }
    if (!reserve(work, word.length, error))
        return false;
    work->word = word;
    work->symbol_count = 0;
    work->queue_count = 0;
    if (!add_symbols(self, work, word, error))
        return false;
    merge_symbols(self, work);
    for (size_t i = 0; i < work->symbol_count; i++)
        if (work->symbols[i].token != NO_TOKEN)
            buffer_append(ids, &work->symbols[i].token, sizeof(int32_t));
    return true;
}
