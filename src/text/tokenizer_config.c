/* Where sources disagree, the order of the steps here decides as transformers 5 does. */
#include "text/tokenizer_config.h"

#include <stdlib.h>
#include <string.h>

#include "base/vocabulary_files.h"

static const char *const STANDARD_NAMES[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                             "pad_token", "cls_token", "mask_token"};

static span span_of_text(const char *text) {
    return (span){text, text ? strlen(text) : 0};
}

bool token_definition_read(token_definition *self, const reader *in, const json *node) {
    bool is_object = json_is(node, JSON_OBJECT);
    const json *text = is_object ? read_member(in, node, "content", JSON_STRING) : node;
    if (!text)
        return false;
    if (!json_is(text, JSON_STRING))
        return node->key ? FAIL_DAMAGED(in, node, "\"%s\" must be a string or an object", node->key)
                         : FAIL_DAMAGED(in, node, "a token must be a string or an object");
    if (text->count > MAX_TOKEN_BYTES)
        return FAIL_UNSUPPORTED(in, node, "an added token is longer than the limit of %d bytes",
                                MAX_TOKEN_BYTES);
    *self = (token_definition){.content = {text->text, text->count},
                               .special = !is_object,
                               .normalized_is_set = json_is_set(json_get(node, "normalized"))};
    return read_flag(in, node, "special", &self->special) &&
           read_flag(in, node, "single_word", &self->single_word) &&
           read_flag(in, node, "lstrip", &self->strip_left) &&
           read_flag(in, node, "rstrip", &self->strip_right) &&
           read_flag(in, node, "normalized", &self->normalized);
}

/* When it reads added_tokens.json, transformers overlooks tokenizer_config.json's objects. */
static bool count_as_special(tokenizer_config *self, const json_file *file, const json *node) {
    const json *text =
        json_is(node, JSON_OBJECT) && file != &self->file ? json_get(node, "content") : node;
    return !json_is(text, JSON_STRING) ||
           map_put(&self->special_contents, text->text, text->count, 0, self->file.in.error);
}

/* ---- Named tokens ---- */

/* A name keeps the place that it was first given. */
static bool set_named(tokenizer_config *self, span name, token_definition token) {
    const reader *in = &self->file.in;
    int index = map_get(&self->named_index, name.data, name.length);
    if (index == MAP_ABSENT) {
        self->named = arena_extend(in->memory, self->named, self->named_count, sizeof *self->named,
                                   in->error);
        index = (int)self->named_count;
        if (!self->named || !map_put(&self->named_index, name.data, name.length, index, in->error))
            return false;
        self->named_count++;
    }
    self->named[index] = (named_token){name, token};
    return true;
}

static bool read_named(tokenizer_config *self, const reader *in, const json *member) {
    span name = {member->key, member->key_length};
    token_definition token = {0};
    if (json_is_set(member))
        return token_definition_read(&token, in, member) && set_named(self, name, token);
    return map_get(&self->named_index, name.data, name.length) == MAP_ABSENT ||
           set_named(self, name, token);
}

static bool set_defaults(tokenizer_config *self) {
    for (size_t i = 0; i < COUNT_OF(STANDARD_NAMES); i++)
        if (!set_named(self, span_of_text(STANDARD_NAMES[i]), (token_definition){0}))
            return false;
    for (const default_token *token = self->kind->tokens; token->name; token++)
        if (!set_named(self, span_of_text(token->name),
                       (token_definition){.content = span_of_text(token->content)}))
            return false;
    return true;
}

static bool read_standard_tokens(tokenizer_config *self, const json_file *tokens_map) {
    for (size_t i = 0; i < COUNT_OF(STANDARD_NAMES); i++) {
        const char *name = STANDARD_NAMES[i];
        const json_file *file = json_get(tokens_map->root, name) ? tokens_map : &self->file;
        const json *member = json_get(file->root, name);
        if (member &&
            !(read_named(self, &file->in, member) && count_as_special(self, file, member)))
            return false;
    }
    return true;
}

/* A key such as image_token. */
static bool has_custom_name(const json *member) {
    span suffix = SPAN("_token");
    for (size_t i = 0; i < COUNT_OF(STANDARD_NAMES); i++)
        if (strcmp(member->key, STANDARD_NAMES[i]) == 0)
            return false;
    return member->key_length >= suffix.length &&
           memcmp(member->key + member->key_length - suffix.length, suffix.data, suffix.length) ==
               0;
}

static bool is_typed_token_or_null(const json *member) {
    return !json_is_set(member) || json_text_is(json_get(member, "__type"), "AddedToken");
}

static bool is_token_or_null(const json *member) {
    return !json_is_set(member) || json_is(member, JSON_STRING) || json_is(member, JSON_OBJECT);
}

static bool is_string(const json *member) {
    return json_is(member, JSON_STRING);
}

static bool read_custom_tokens(tokenizer_config *self, const json_file *file,
                               bool (*counts)(const json *member)) {
    JSON_EACH (member, file->root)
        if (has_custom_name(member) && counts(member) && !read_named(self, &file->in, member))
            return false;
    return true;
}

/* ---- extra_special_tokens, formerly additional_special_tokens ---- */

/* An object holds named tokens, and a list holds tokens with no name. */
static bool read_extra(tokenizer_config *self, const json_file *file, const json *member) {
    const reader *in = &file->in;
    if (!member || member->kind == JSON_NULL)
        return true;
    if (!json_is(member, JSON_OBJECT) && !json_is(member, JSON_ARRAY))
        return FAIL_DAMAGED(in, member, "\"%s\" must be a list or an object", member->key);
    JSON_EACH (node, member) {
        if (node->key) {
            if (!read_named(self, in, node))
                return false;
            continue;
        }
        token_definition token;
        self->extra =
            arena_extend(in->memory, self->extra, self->extra_count, sizeof token, in->error);
        if (!self->extra || !token_definition_read(&token, in, node))
            return false;
        token.special |= file != &self->file;
        self->extra[self->extra_count++] = token;
    }
    return true;
}

static bool read_declared_extra(tokenizer_config *self, const json_file *file, const json *member) {
    JSON_EACH (node, member)
        if (!node->key && !count_as_special(self, file, node))
            return false;
    return read_extra(self, file, member);
}

static bool read_extra_tokens(tokenizer_config *self, const json_file *tokens_map) {
    const json *of_config = json_get(self->file.root, "extra_special_tokens");
    if (!of_config)
        of_config = json_get(self->file.root, "additional_special_tokens");
    const json *of_map = json_get(tokens_map->root, "extra_special_tokens");
    /* Two lists are joined. Anything else in the map replaces the config's list. */
    if (of_map && !json_is(of_map, JSON_ARRAY) && json_is(of_config, JSON_ARRAY))
        of_config = NULL;
    /* The map's older key counts only if the newer key ends up absent, or an object. */
    const json *last = of_map ? of_map : of_config;
    const json *older = !last || json_is(last, JSON_OBJECT)
                            ? json_get(tokens_map->root, "additional_special_tokens")
                            : NULL;
    return read_declared_extra(self, &self->file, of_config) &&
           read_declared_extra(self, tokens_map, of_map) && read_extra(self, tokens_map, older);
}

/* ---- Options ---- */

/* transformers heeds fix_mistral_regex unless config.json shows that it is not needed. */
static bool may_need_mistral_fix(const json *model) {
    enum { FIXED_IN_VERSION = 5, DECIMAL = 10 };
    const char *version = json_text(json_get(model, "transformers_version"));
    if (!version)
        return model;
    const json *type = json_get(model, "model_type");
    return strtol(version, NULL, DECIMAL) < FIXED_IN_VERSION &&
           (json_text_is(type, "mistral") || json_text_is(type, "mistral3"));
}

static bool read_options(tokenizer_config *self) {
    static const char forced_key[] =
        "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output";
    const reader *in = &self->file.in;
    const json *root = self->file.root;
    bool fix_regex = false, forced = false, clean_up = false;
    if (!read_flag(in, root, "split_special_tokens", &self->split_special_tokens) ||
        !read_flag(in, root, "fix_mistral_regex", &fix_regex) ||
        !read_flag(in, root, forced_key, &forced) ||
        (forced && !read_flag(in, root, "clean_up_tokenization_spaces", &clean_up)))
        return false;
    if (clean_up)
        return FAIL_UNSUPPORTED(in, json_get(root, forced_key), "%s is not supported", forced_key);
    const json *versions = json_get(root, "fast_tokenizer_files");
    if (json_begin(versions) != json_end(versions))
        return FAIL_UNSUPPORTED(in, versions, "fast_tokenizer_files is not supported");
    if (fix_regex && may_need_mistral_fix(self->model.root))
        self->fix_mistral_regex = json_get(root, "fix_mistral_regex");
    if (!json_is_set(json_get(root, "added_tokens_decoder")))
        return true;
    self->added_tokens_decoder = read_member(in, root, "added_tokens_decoder", JSON_OBJECT);
    return self->added_tokens_decoder;
}

bool tokenizer_config_read(tokenizer_config *self, const char *folder, arena *memory,
                           infer_error *error) {
    self->folder = folder;
    json_file tokens_map = {0};
    if (!read_optional_file(&self->file, folder, "tokenizer_config.json", memory, error) ||
        !read_optional_file(&self->model, folder, "config.json", memory, error) ||
        !read_options(self) ||
        (!self->added_tokens_decoder &&
         !read_optional_file(&tokens_map, folder, "special_tokens_map.json", memory, error)))
        return false;
    self->kind = !self->file.root && vocabulary_file_in(folder) == VOCABULARY_TEKKEN
                     ? &TEKKEN_CLASS
                     : tokenizer_class_choose(&self->file, &self->model);
    return self->kind && set_defaults(self) && read_standard_tokens(self, &tokens_map) &&
           read_custom_tokens(self, &self->file, is_typed_token_or_null) &&
           read_custom_tokens(self, &tokens_map, is_token_or_null) &&
           read_custom_tokens(self, &self->file, is_string) && read_extra_tokens(self, &tokens_map);
}

void tokenizer_config_free(tokenizer_config *self) {
    map_free(&self->named_index);
    map_free(&self->special_contents);
}

span tokenizer_config_token(const tokenizer_config *self, const char *name) {
    int index = map_get(&self->named_index, name, strlen(name));
    return index == MAP_ABSENT ? (span){0} : self->named[index].token.content;
}
