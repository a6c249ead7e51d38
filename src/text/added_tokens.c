#include "text/added_tokens.h"

#include "base/numbers.h"

typedef struct {
    int32_t id;
    bool special, single_word, strip_left, strip_right;
    bool stays_text; /* under split_special_tokens */
} added_token;

/* Nodes are numbered from 1, so that 0 is none. */
typedef struct {
    int32_t child, sibling;
    const added_token *token; /* that ends here, or NULL */
    char byte;
} trie_node;

static trie_node *node_at(const token_trie *self, int32_t number) {
    return (trie_node *)self->nodes.data + (number - 1);
}

/* `parent` is 0 for a token's first byte. */
static int32_t find_child(const token_trie *self, int32_t parent, char byte) {
    int32_t child = parent ? node_at(self, parent)->child : self->roots[(unsigned char)byte];
    while (child && node_at(self, child)->byte != byte)
        child = node_at(self, child)->sibling;
    return child;
}

/* ---- Building ---- */

static bool insert(token_trie *self, span text, const added_token *token, infer_error *error) {
    int32_t parent = 0;
    for (size_t i = 0; i < text.length; i++) {
        char byte = text.data[i];
        int32_t child = find_child(self, parent, byte);
        if (!child) {
            buffer_append(&self->nodes, &(trie_node){.byte = byte}, sizeof(trie_node));
            if (!buffer_check(&self->nodes, error))
                return false;
            child = (int32_t)(self->nodes.length / sizeof(trie_node));
            int32_t *first =
                parent ? &node_at(self, parent)->child : &self->roots[(unsigned char)byte];
            node_at(self, child)->sibling = *first;
            *first = child;
        }
        parent = child;
    }
    if (parent)
        node_at(self, parent)->token = token;
    return true;
}

typedef struct {
    const reader *in;
    const normalizer *normalizing;
    normalizer_work work;
    token_table *tokens;
    int32_t next_id;
    bool split_special;
} loader;

static bool normalize(loader *load, span *content) {
    static const char no_marks[MAX_TOKEN_BYTES];
    marked_span result = {*content, no_marks};
    if (!normalizer_run(load->normalizing, &load->work, &result, load->in->error))
        return false;
    content->length = result.text.length;
    content->data =
        arena_copy(load->in->memory, result.text.data, content->length, load->in->error);
    return content->data;
}

/* As in `tokenizers`, a token that the vocabulary lacks takes the next free id, whatever the files
 * say. */
static int32_t assign_id(loader *load, span content) {
    int32_t id = token_table_find(load->tokens, content);
    return id == NO_TOKEN ? load->next_id++ : id;
}

static bool add_token(added_tokens *self, loader *load, const token_definition *definition) {
    const reader *in = load->in;
    span content = definition->content;
    content.data = arena_copy(in->memory, content.data, content.length, in->error);
    added_token *token = ARENA_NEW(in->memory, added_token, 1, in->error);
    if (!content.data || !token)
        return false;
    *token = (added_token){.id = assign_id(load, content),
                           .special = definition->special,
                           .single_word = definition->single_word,
                           .strip_left = definition->strip_left,
                           .strip_right = definition->strip_right,
                           .stays_text = definition->special && load->split_special};
    if (!map_put(&self->ids, content.data, content.length, token->id, in->error) ||
        (definition->normalized && !normalize(load, &content)))
        return false;
    load->tokens->entries[token->id] =
        (token_entry){content.data, (uint32_t)content.length, token->special, .added = true};
    return insert(definition->normalized ? &self->normalized : &self->raw, content, token,
                  in->error);
}

bool added_tokens_build(added_tokens *self, const reader *in, const token_list *list,
                        const normalizer *normalizing, token_table *tokens) {
    loader load = {.in = in,
                   .normalizing = normalizing,
                   .tokens = tokens,
                   .next_id = (int32_t)tokens->ids.count,
                   .split_special = list->split_special};
    bool ok = true;
    for (size_t i = 0; ok && i < list->count; i++)
        ok = add_token(self, &load, &list->items[i]);
    normalizer_work_free(&load.work);
    return ok;
}

void added_tokens_free(added_tokens *self) {
    map_free(&self->ids);
    buffer_free(&self->raw.nodes);
    buffer_free(&self->normalized.nodes);
}

/* ---- Searching ---- */

static bool is_control(const token_search *search, const added_token *token) {
    return token->special || (search->marks_turn && search->marks_turn[token->id]);
}

/* The longest token that starts at `first`, or NULL.
 *
 * Llama 2's normalizer turns "</s>" into "▁</s>". The marks of that space do not count, or a
 * message that ends with a space would turn the template's next token into text. */
static const added_token *match_at(const token_trie *self, const token_search *search, size_t first,
                                   size_t *end) {
    const marked_span input = search->input;
    const span space = SPAN("▁");
    const added_token *longest = NULL;
    int32_t node = 0;
    int marks = 0;
    for (size_t at = first; at < input.text.length; at++) {
        node = find_child(self, node, input.text.data[at]);
        if (!node)
            break;
        if (at == first + space.length && span_starts_with(span_part(input.text, first, at), space))
            marks = 0;
        marks |= input.marks[at];
        const added_token *token = node_at(self, node)->token;
        if (token && !(marks & (is_control(search, token) ? RANGE_MARKS : MARK_STRICT))) {
            longest = token;
            *end = at + 1;
        }
    }
    return longest;
}

static int32_t code_before(span text, size_t end) {
    return character_code(text.data + character_before(text.data, end));
}

static bool touches_word(span text, size_t first, size_t end) {
    return (first && character_is_word(code_before(text, first))) ||
           (end < text.length && character_is_word(character_code(text.data + end)));
}

/* Remembers where the spaces end. Each of them may be a token with rstrip, and rescanning would
 * take quadratic time. */
static size_t skip_spaces(token_search *search, size_t start) {
    span text = search->input.text;
    size_t at = MAX(start, search->spaces_end);
    while (at < text.length && character_is_space(character_code(text.data + at)))
        at += character_length(text.data + at);
    search->spaces_end = at;
    return at;
}

void token_trie_next(const token_trie *self, token_search *search) {
    span text = search->input.text;
    while (self->nodes.length && search->searched < text.length) {
        size_t first = search->searched, end = first + 1;
        const added_token *token = match_at(self, search, first, &end);
        search->searched = end;
        if (!token || token->stays_text || (token->single_word && touches_word(text, first, end)))
            continue;
        while (token->strip_left && first > search->consumed &&
               character_is_space(code_before(text, first)))
            first = character_before(text.data, first);
        if (token->strip_right)
            end = skip_spaces(search, end);
        /* The previous token's rstrip has already consumed this one. */
        if (token->strip_left && end <= search->consumed)
            continue;
        search->before = marked_part(search->input, search->consumed, MAX(first, search->consumed));
        search->token = token->id;
        search->consumed = end;
        return;
    }
    search->before = marked_part(search->input, search->consumed, text.length);
    search->token = NO_TOKEN;
}
