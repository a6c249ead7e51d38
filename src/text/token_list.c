#include "text/token_list.h"

#include <stdlib.h>

#include "text/token_table.h"

/* A token with the id that a file states. The id only decides the order. */
typedef struct {
    token_definition token;
    int32_t id;
    size_t position; /* of two with one id, the later counts */
} numbered_token;

typedef struct {
    token_list *list;
    const tokenizer_config *config;
    arena *memory;
    infer_error *error;
    numbered_token *numbered;
    size_t numbered_count;
    map named_contents;
} list_builder;

static int find(const map *table, span content) {
    return map_get(table, content.data, content.length);
}

/* As in `tokenizers`, a token that is added again keeps its place and takes the new flags, but
 * stays special if it ever was. */
static bool add(list_builder *self, token_definition token) {
    token_list *list = self->list;
    if (!token.content.length)
        return true;
    if (!token.normalized_is_set)
        token.normalized = !token.special;
    int index = find(&list->index, token.content);
    if (index != MAP_ABSENT) {
        token.special |= list->items[index].special;
        list->items[index] = token;
        return true;
    }
    list->items = arena_extend(self->memory, list->items, list->count, sizeof token, self->error);
    if (!list->items)
        return false;
    list->items[list->count] = token;
    return map_put(&list->index, token.content.data, token.content.length, (int)list->count++,
                   self->error);
}

/* ---- Tokens that have ids ---- */

static bool add_numbered(list_builder *self, token_definition token, int32_t id) {
    size_t position = self->numbered_count++;
    self->numbered =
        arena_extend(self->memory, self->numbered, position, sizeof *self->numbered, self->error);
    if (self->numbered)
        self->numbered[position] = (numbered_token){token, id, position};
    return self->numbered;
}

static bool read_object(token_definition *token, const reader *in, const json *node) {
    return read_member(in, node, "content", JSON_STRING) && token_definition_read(token, in, node);
}

static bool read_added_tokens_decoder(list_builder *self) {
    enum { DECIMAL = 10 };
    const reader *in = &self->config->file.in;
    JSON_EACH (node, self->config->added_tokens_decoder) {
        char *end;
        long id = strtol(node->key, &end, DECIMAL);
        if (end == node->key || end != node->key + node->key_length || id < 0 || id > MAX_TOKEN_ID)
            return FAIL_DAMAGED(in, node,
                                "a key of added_tokens_decoder must be a token id from 0 to %d",
                                MAX_TOKEN_ID);
        token_definition token;
        if (!read_object(&token, in, node) || !add_numbered(self, token, (int32_t)id))
            return false;
    }
    return true;
}

static bool read_added_tokens_json(list_builder *self) {
    json_file file;
    if (!read_optional_file(&file, self->config->folder, "added_tokens.json", self->memory,
                            self->error))
        return false;
    JSON_EACH (node, file.root) {
        json content = json_text_member("content", node->key, node->key_length);
        content.line = node->line;
        token_definition token;
        int32_t id;
        if (!token_definition_read(&token, &file.in, &content) ||
            !read_token_id(&file.in, node, &id))
            return false;
        token.special = find(&self->config->special_contents, token.content) != MAP_ABSENT;
        token.normalized = !token.special;
        token.normalized_is_set = true;
        if (!add_numbered(self, token, id))
            return false;
    }
    return true;
}

/* A class that rebuilds the pipeline starts with no added tokens, so beside added_tokens_decoder
 * those of tokenizer.json do not count at all. */
static bool read_tokenizer_json(list_builder *self, const json_file *file, bool rebuilt) {
    const json *list = json_get(file->root, "added_tokens");
    if (json_is_set(list) && !read_member(&file->in, file->root, "added_tokens", JSON_ARRAY))
        return false;
    JSON_EACH (node, list) {
        token_definition token;
        if (!read_object(&token, &file->in, node) || (!rebuilt && !add(self, token)))
            return false;
        if (self->config->added_tokens_decoder)
            continue;
        const json *number = read_member(&file->in, node, "id", JSON_NUMBER);
        int32_t id;
        if (!number || !read_token_id(&file->in, number, &id) || !add_numbered(self, token, id))
            return false;
    }
    return true;
}

static int compare_numbered(const void *left, const void *right) {
    const numbered_token *a = left, *b = right;
    if (a->id != b->id)
        return a->id < b->id ? -1 : 1;
    return (a->position > b->position) - (a->position < b->position);
}

/* A token that has a name, such as eos_token, is special whatever its flag says. */
static bool add_special_if_named(list_builder *self, token_definition token) {
    token.special |= find(&self->named_contents, token.content) != MAP_ABSENT;
    return add(self, token);
}

static bool add_in_order_of_ids(list_builder *self) {
    if (self->numbered_count)
        qsort(self->numbered, self->numbered_count, sizeof *self->numbered, compare_numbered);
    for (size_t i = 0; i < self->numbered_count; i++) {
        bool replaced =
            i + 1 < self->numbered_count && self->numbered[i + 1].id == self->numbered[i].id;
        if (!replaced && !add_special_if_named(self, self->numbered[i].token))
            return false;
    }
    return true;
}

/* ---- Special tokens ---- */

static bool index_named_contents(list_builder *self) {
    for (size_t i = 0; i < self->config->named_count; i++) {
        span content = self->config->named[i].token.content;
        if (content.data &&
            !map_put(&self->named_contents, content.data, content.length, 0, self->error))
            return false;
    }
    return true;
}

/* A token that a file has listed with an id keeps the flags that it has there. */
static bool add_special_tokens(list_builder *self, bool reset_flags) {
    const tokenizer_config *config = self->config;
    int listed_count = (int)self->list->count;
    for (size_t i = 0; i < config->named_count + config->extra_count; i++) {
        token_definition token = i < config->named_count ? config->named[i].token
                                                         : config->extra[i - config->named_count];
        if (!token.content.data)
            continue;
        int index = find(&self->list->index, token.content);
        if (reset_flags)
            token = (token_definition){.content = token.content, .special = true};
        else if (index != MAP_ABSENT && index < listed_count)
            continue;
        if (!add_special_if_named(self, token))
            return false;
    }
    return true;
}

bool token_list_read(token_list *self, const tokenizer_config *config, const json_file *file,
                     bool rebuilt) {
    self->split_special = config->split_special_tokens;
    list_builder work = {
        .list = self, .config = config, .memory = config->file.in.memory, .error = file->in.error};
    bool ok = index_named_contents(&work) &&
              (config->added_tokens_decoder ? read_added_tokens_decoder(&work)
                                            : read_added_tokens_json(&work)) &&
              read_tokenizer_json(&work, file, rebuilt) && add_in_order_of_ids(&work) &&
              add_special_tokens(&work, rebuilt && config->kind->resets_special_flags);
    map_free(&work.named_contents);
    return ok;
}

void token_list_free(token_list *self) {
    map_free(&self->index);
}
