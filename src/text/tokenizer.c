/* Loading a tokenizer. */
#include "text/tokenizer.h"

#include <stdlib.h>

#include "base/vocabulary_files.h"
#include "text/ranked_vocabulary.h"
#include "text/tokenizer_parts.h"

/* What fix_mistral_regex puts in place of the first pre-tokenizer. */
#define MISTRAL_WORDS                                                                              \
    "[^\\r\\n\\p{L}\\p{N}]?[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]*[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]+|"   \
    "[^\\r\\n\\p{L}\\p{N}]?[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]+[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]*|"   \
    "\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

/* fix_mistral_regex does nothing to a vocabulary of up to this size. */
enum { SMALL_VOCABULARY = 100000 };

typedef struct {
    json_file file; /* tokenizer.json; its reader has the tokenizer's memory */
    bool ranked;    /* that was made from another file, and has no merges */
    tokenizer_config config;
    const json *rebuilt; /* the parts that the class replaces, or NULL */
    token_list added;
} loader;

static const json *part_of(const loader *load, const char *key) {
    const json *part = json_get(load->rebuilt, key);
    return part ? part : json_get(load->file.root, key);
}

/* A class rebuilds the pipeline only beside a model, and only for its own kind of vocabulary.
 * DeepSeek's byte-level tokenizers name LlamaTokenizer, whose pipeline would lose every space;
 * transformers exempts them by their names on the hub, which a folder does not have. */
static bool choose_pipeline(loader *load) {
    const tokenizer_class *kind = load->config.kind;
    if (!kind->pipeline || !load->config.model.root || load->ranked)
        return true;
    step_list steps = {0};
    if (!read_steps(&load->file.in, part_of(load, "pre_tokenizer"), "pretokenizers", &steps))
        return false;
    bool byte_level = false;
    for (size_t i = 0; i < steps.count; i++)
        byte_level |= step_is(steps.nodes[i], "ByteLevel");
    if (byte_level != kind->byte_level)
        return true;
    load->rebuilt = tokenizer_class_pipeline(kind, &load->config.file);
    return load->rebuilt;
}

static bool read_pipeline(tokenizer *self, loader *load) {
    const reader *in = &load->file.in;
    const json *model = read_member(in, load->file.root, "model", JSON_OBJECT);
    return model && bpe_check_model(in, model) && choose_pipeline(load) &&
           normalizer_read(&self->normalizing, in, part_of(load, "normalizer")) &&
           pre_tokenizer_read(&self->splitting, in, part_of(load, "pre_tokenizer")) &&
           post_processor_read(&self->post_processing, in, part_of(load, "post_processor")) &&
           decoder_read(&self->decoding, in, part_of(load, "decoder")) &&
           token_list_read(&load->added, &load->config, &load->file, load->rebuilt) &&
           token_table_read(&self->tokens, in, model, load->added.count) &&
           bpe_read(&self->model, in, part_of(load, "model"), &self->tokens) &&
           (load->ranked ? bpe_merge_by_rank : bpe_read_merges)(&self->model, in, model) &&
           added_tokens_build(&self->added, in, &load->added, &self->normalizing, &self->tokens);
}

static bool fix_mistral_regex(tokenizer *self, const loader *load) {
    const json *flag = load->config.fix_mistral_regex;
    if (!flag || self->tokens.ids.count <= SMALL_VOCABULARY || !self->splitting.count)
        return true;
    const reader *in = &load->config.file.in;
    const json *first = json_begin(json_get(part_of(load, "pre_tokenizer"), "pretokenizers"));
    if (!step_is(first, "Split"))
        return FAIL_UNSUPPORTED(in, flag,
                                "fix_mistral_regex is supported only when the pre-tokenizer is a "
                                "Sequence that starts with a Split");
    pre_tokenizer_pass *pass = &self->splitting.passes[0];
    pattern_free(pass->separator);
    *pass = (pre_tokenizer_pass){.kind = PASS_SPLIT,
                                 .separator = pattern_from_regex(in, flag, SPAN(MISTRAL_WORDS)),
                                 .behavior = SPLIT_ISOLATED};
    return pass->separator;
}

static int32_t id_of(const tokenizer *self, const loader *load, const char *name) {
    span content = tokenizer_config_token(&load->config, name);
    return content.length ? map_get(&self->added.ids, content.data, content.length) : NO_TOKEN;
}

static bool copy_name(tokenizer *self, const loader *load, const char *name, const char **copy) {
    span content = tokenizer_config_token(&load->config, name);
    if (content.length)
        *copy = arena_copy(&self->memory, content.data, content.length, load->file.in.error);
    return !content.length || *copy;
}

static bool describe(tokenizer *self, const loader *load) {
    return copy_name(self, load, "bos_token", &self->info.bos_token) &&
           copy_name(self, load, "eos_token", &self->info.eos_token) &&
           copy_name(self, load, "pad_token", &self->info.pad_token) &&
           copy_name(self, load, "unk_token", &self->info.unk_token);
}

static bool use_named_tokens(tokenizer *self, const loader *load) {
    const tokenizer_class *kind = load->config.kind;
    self->end_token = id_of(self, load, "eos_token");
    self->fill_token = kind->infills ? id_of(self, load, "fill_token") : NO_TOKEN;
    if (!load->rebuilt)
        return true;
    int32_t unknown = id_of(self, load, "unk_token"), begin = id_of(self, load, "bos_token");
    if (kind->uses_unk_token && unknown != NO_TOKEN) {
        const token_entry *entry = &self->tokens.entries[unknown];
        self->model.unknown_text = (span){entry->text, entry->length};
    }
    if (kind->adds_bos_token && begin != NO_TOKEN)
        buffer_append(&self->post_processing.before, &begin, sizeof begin);
    return buffer_check(&self->post_processing.before, load->file.in.error);
}

static const json *read_vocabulary(loader *load, const char *folder, arena *trees) {
    reader *in = &load->file.in;
    int kind = vocabulary_file_in(folder);
    load->ranked = kind == VOCABULARY_TIKTOKEN || kind == VOCABULARY_TEKKEN;
    in->path = arena_format(trees, in->error, "%s/%s", folder, vocabulary_file_name(kind));
    if (!in->path)
        return NULL;
    if (kind == VOCABULARY_TIKTOKEN)
        return tiktoken_read(in, &load->config, trees);
    if (kind == VOCABULARY_TEKKEN)
        return tekken_read(in, trees);
    return json_read(trees, in->path, MAX_TOKENIZER_FILE_BYTES, in->error);
}

static bool read_files(tokenizer *self, const char *folder, arena *trees, infer_error *error) {
    loader load = {.file.in = {NULL, &self->memory, error}};
    if (tokenizer_config_read(&load.config, folder, trees, error))
        load.file.root = read_vocabulary(&load, folder, trees);
    bool ok = load.file.root && read_pipeline(self, &load) && fix_mistral_regex(self, &load) &&
              use_named_tokens(self, &load) && describe(self, &load);
    token_list_free(&load.added);
    tokenizer_config_free(&load.config);
    return ok;
}

tokenizer *tokenizer_open(const char *folder, infer_error *error) {
    tokenizer *self = calloc(1, sizeof *self);
    if (!self) {
        FAIL_MEMORY(error);
        return NULL;
    }
    arena trees = {0};
    bool ok = read_files(self, folder, &trees, error);
    arena_free(&trees);
    if (ok)
        return self;
    tokenizer_close(self);
    return NULL;
}

void tokenizer_close(tokenizer *self) {
    if (!self)
        return;
    token_table_free(&self->tokens);
    added_tokens_free(&self->added);
    normalizer_free(&self->normalizing);
    pre_tokenizer_free(&self->splitting);
    post_processor_free(&self->post_processing);
    arena_free(&self->memory);
    free(self);
}

const infer_tokenizer_info *tokenizer_describe(const tokenizer *self) {
    return &self->info;
}

int32_t tokenizer_end_token(const tokenizer *self) {
    return self->end_token;
}

int32_t tokenizer_find(const tokenizer *self, const char *text, size_t length) {
    int32_t added = map_get(&self->added.ids, text, length);
    return added != NO_TOKEN ? added : token_table_find(&self->tokens, (span){text, length});
}

int32_t tokenizer_id_limit(const tokenizer *self) {
    return (int32_t)self->tokens.entry_count;
}

span tokenizer_token(const tokenizer *self, int32_t id) {
    if (id >= tokenizer_id_limit(self))
        return (span){0};
    return (span){self->tokens.entries[id].text, self->tokens.entries[id].length};
}

bool tokenizer_is_special(const tokenizer *self, int32_t token) {
    return token >= 0 && (size_t)token < self->tokens.entry_count &&
           self->tokens.entries[token].special;
}
