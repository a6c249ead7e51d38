#include "text/added_tokens.h"

#include "base/numbers.h"

/* A search may walk this far from each byte of the text. */
enum { MAX_TOKEN_BYTES = 1024 };

typedef struct {
    int32_t id;
    bool special, single_word, strip_left, strip_right;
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

/* ---- Reading ---- */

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

/* As in `tokenizers`, a token keeps the id that it has, or else takes the next free one, whatever
 * the file says. */
static int32_t assign_id(added_tokens *self, const loader *load, span content) {
    int32_t id = map_get(&self->ids, content.data, content.length);
    if (id == NO_TOKEN)
        id = token_table_find(load->tokens, content);
    return id == NO_TOKEN ? (int32_t)load->tokens->ids.count + self->new_count++ : id;
}

static bool read_token(added_tokens *self, loader *load, const json *node) {
    const reader *in = load->in;
    added_token *token = ARENA_NEW(in->memory, added_token, 1, in->error);
    span content;
    if (!token || !read_text(in, node, "content", &content) ||
        !read_flag(in, node, "special", &token->special) ||
        !read_flag(in, node, "single_word", &token->single_word) ||
        !read_flag(in, node, "lstrip", &token->strip_left) ||
        !read_flag(in, node, "rstrip", &token->strip_right))
        return false;
    bool normalized = !token->special;
    if (!read_flag(in, node, "normalized", &normalized))
        return false;
    if (content.length > MAX_TOKEN_BYTES)
        return FAIL_UNSUPPORTED(in, node, "an added token is longer than the limit of %d bytes",
                                MAX_TOKEN_BYTES);
    bool is_known = map_get(&self->ids, content.data, content.length) != NO_TOKEN;
    if (!content.length || (is_known && node->key))
        return true;
    token->id = assign_id(self, load, content);
    if (!map_put(&self->ids, content.data, content.length, token->id, in->error) ||
        (normalized && !normalize(load, &content)))
        return false;
    load->tokens->entries[token->id] =
        (token_entry){content.data, (uint32_t)content.length, token->special, .added = true};
    return insert(normalized ? &self->normalized : &self->raw, content, token, in->error);
}

bool added_tokens_read(added_tokens *self, const reader *in, const json *list,
                       const normalizer *normalizing, token_table *tokens) {
    loader load = {.in = in, .normalizing = normalizing, .tokens = tokens};
    bool ok = true;
    JSON_EACH (node, list)
        ok = ok && read_token(self, &load, node);
    normalizer_work_free(&load.work);
    return ok;
}

void added_tokens_free(added_tokens *self) {
    map_free(&self->ids);
    buffer_free(&self->raw.nodes);
    buffer_free(&self->normalized.nodes);
}

/* ---- Searching ---- */

/* The longest token that starts at `first`, or NULL. */
static const added_token *match_at(const token_trie *self, marked_span input, size_t first,
                                   size_t *end) {
    const added_token *longest = NULL;
    int32_t node = 0;
    bool touches_plain = false;
    for (size_t at = first; at < input.text.length; at++) {
        node = find_child(self, node, input.text.data[at]);
        if (!node)
            break;
        if (input.marks[at] & MARK_STRICT)
            break;
        touches_plain |= input.marks[at] & MARK_PLAIN;
        const added_token *token = node_at(self, node)->token;
        if (token && !(token->special && touches_plain)) {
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

/* It remembers the run, since each space in it may be a token that strips the rest. */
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
        const added_token *token = match_at(self, search->input, first, &end);
        search->searched = end;
        if (!token || (token->single_word && touches_word(text, first, end)))
            continue;
        while (token->strip_left && first > search->consumed &&
               character_is_space(code_before(text, first)))
            first = character_before(text.data, first);
        if (token->strip_right)
            end = skip_spaces(search, end);
        /* The token before has stripped all of this one. */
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
