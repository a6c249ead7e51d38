#include "text/tokenizer_class.h"

#include <string.h>
#include <strings.h>

#include "base/numbers.h"
#include "base/vocabulary_files.h"

#define QUOTE(...) #__VA_ARGS__
#define END_OF_TEXT "<|endoftext|>"

// clang-format off
#define QWEN_PIPELINE(...) QUOTE({                                                                 \
    "model": {},                                                                                   \
    "normalizer": {"type": "NFC"},                                                                 \
    "pre_tokenizer": {"type": "Sequence", "pretokenizers": [                                       \
        {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": __VA_ARGS__}},              \
        {"type": "ByteLevel", "add_prefix_space": $PREFIX, "use_regex": false}]},                  \
    "decoder": {"type": "ByteLevel"}})

static const tokenizer_class GENERIC = {.name = "TokenizersBackend"};

const tokenizer_class TEKKEN_CLASS = {
    .name = "TokenizersBackend",
    .tokens = {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}}};

static const tokenizer_class CLASSES[] = {
    {.name = TIKTOKEN_CLASS, .sorts_tools = true},

    {.name = "LlamaTokenizer",
     .tokens = {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}},
     .add_prefix_space = true,
     .pipeline = QUOTE({
        "model": {"byte_fallback": true},
        "normalizer": null,
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "split": false,
                          "add_prefix_space": $PREFIX, "prepend_scheme": $SCHEME},
        "decoder": {"type": "Sequence", "decoders": [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"}, {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": $STRIP, "stop": 0}]}})},

    {.name = "CodeLlamaTokenizer",
     .tokens = {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"},
                {"prefix_token", "▁<PRE>"}, {"middle_token", "▁<MID>"}, {"suffix_token", "▁<SUF>"},
                {"eot_token", "▁<EOT>"}, {"fill_token", "<FILL_ME>"}},
     .add_prefix_space = true, .uses_unk_token = true, .adds_bos_token = true, .infills = true,
     .pipeline = QUOTE({
        "model": {"byte_fallback": true, "fuse_unk": true},
        "normalizer": null,
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "split": false,
                          "add_prefix_space": $PREFIX, "prepend_scheme": "first"},
        "post_processor": null,
        "decoder": {"type": "Sequence", "decoders": [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"}, {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": 1, "stop": 0}]}})},

    {.name = "GemmaTokenizer",
     .tokens = {{"bos_token", "<bos>"}, {"eos_token", "<eos>"}, {"unk_token", "<unk>"},
                {"pad_token", "<pad>"}, {"mask_token", "<mask>"}},
     .uses_unk_token = true,
     .pipeline = QUOTE({
        "model": {"byte_fallback": true, "fuse_unk": true},
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        "pre_tokenizer": null,
        "decoder": {"type": "Sequence", "decoders": [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"}, {"type": "Fuse"}]}})},

    {.name = "GPT2Tokenizer",
     .tokens = {{"bos_token", END_OF_TEXT}, {"eos_token", END_OF_TEXT}, {"unk_token", END_OF_TEXT}},
     .byte_level = true,
     .pipeline = QUOTE({
        "model": {},
        "normalizer": null,
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": $PREFIX},
        "decoder": {"type": "ByteLevel"}})},

    {.name = "GPTNeoXTokenizer",
     .tokens = {{"bos_token", END_OF_TEXT}, {"eos_token", END_OF_TEXT}, {"unk_token", END_OF_TEXT},
                {"pad_token", "<|padding|>"}},
     .byte_level = true,
     .pipeline = QUOTE({
        "model": {},
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": $PREFIX},
        "post_processor": null,
        "decoder": {"type": "ByteLevel"}})},

    {.name = "Qwen2Tokenizer",
     .tokens = {{"eos_token", END_OF_TEXT}, {"unk_token", END_OF_TEXT}, {"pad_token", END_OF_TEXT}},
     .byte_level = true, .resets_special_flags = true,
     .pipeline = QWEN_PIPELINE("(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+")},

    {.name = "Qwen3_5Tokenizer",
     .tokens = {{"eos_token", END_OF_TEXT}, {"unk_token", END_OF_TEXT}, {"pad_token", END_OF_TEXT}},
     .byte_level = true,
     .pipeline = QWEN_PIPELINE("(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+")},
};
// clang-format on

/* The other classes of transformers, less "Tokenizer". They have rules of their own, so they are
 * refused. A name that transformers does not know either means the generic class. */
static const char OTHER_CLASSES[] =
    " Albert Bart Barthez Bartpho Bert BertGeneration BertJapanese Bertweet BigBird BioGpt"
    " Blenderbot BlenderbotSmall ByT5 CLIP CTRL Camembert Canine Clvp CodeGen Cohere ConvBert Cpm"
    " CpmAnt Deberta DebertaV2 Dia DistilBert Esm Esmc FNet FSMT Flaubert Funnel GPTNeoXJapanese"
    " GPTSw3 Herbert Lasr LayoutLMv2 LayoutLMv3 LayoutXLM Luke M2M100 MBart MBart50 MLuke MPNet"
    " Marian MarkupLM Mgpstr MobileBert MyT5 Nllb Nougat OpenAIGPT PLBart Parakeet Pegasus"
    " Perceiver Phobert ProphetNet Rag Reformer RemBert RoCBert RoFormer Roberta SeamlessM4T Siglip"
    " Siglip2 Speech2Text SpeechT5 Splinter SqueezeBert T5 Tapas Tipsv2 Udop VideoPrism Vits"
    " Whisper XGLM XLM XLMRoberta XLNet ";

typedef struct {
    const char *model_type, *class_name;
    bool overrides; /* it wins over the class that the files name */
} model_class;

static const model_class MODEL_CLASSES[] = {
    {"deepseek_v3", "TokenizersBackend", true}, {"deepseek_v32", "TokenizersBackend", true},
    {"gemma3", "GemmaTokenizer", false},        {"gemma3_text", "GemmaTokenizer", false},
    {"glm4_moe", "TokenizersBackend", true},    {"glm4_moe_lite", "TokenizersBackend", true},
    {"kimi_k25", "TokenizersBackend", true},    {"minimax_m2", "TokenizersBackend", true},
    {"ministral3", "TokenizersBackend", true},  {"mistral", "TokenizersBackend", true},
    {"mistral3", "TokenizersBackend", true},    {"mixtral", "TokenizersBackend", true},
    {"phi3", "TokenizersBackend", true},        {"qwen2", "Qwen2Tokenizer", true},
    {"qwen3", "Qwen2Tokenizer", false},         {"qwen3_5", "Qwen3_5Tokenizer", false},
    {"qwen3_5_moe", "Qwen3_5Tokenizer", false}, {"qwen3_5_text", "Qwen3_5Tokenizer", false},
    {"qwen3_moe", "Qwen2Tokenizer", false},     {"qwen3_next", "Qwen2Tokenizer", false},
    {"qwen3_vl", "Qwen2Tokenizer", false},      {"qwen3_vl_moe", "Qwen2Tokenizer", false},
};

/* ---- Choosing ---- */

/* The name is `stem`, with or without "Fast" after it. */
static bool is_class(const char *name, const char *stem) {
    size_t length = strlen(stem);
    return strncmp(name, stem, length) == 0 &&
           (!name[length] || strcmp(name + length, "Fast") == 0);
}

/* NULL if the name is unknown or refused. */
static const tokenizer_class *find_class(const char *name) {
    for (size_t i = 0; i < COUNT_OF(CLASSES); i++)
        if (is_class(name, CLASSES[i].name))
            return &CLASSES[i];
    return is_class(name, GENERIC.name) || is_class(name, "PreTrainedTokenizer") ? &GENERIC : NULL;
}

static bool is_other_class(const char *name) {
    for (const char *word = OTHER_CLASSES + 1; *word; word += strcspn(word, " ") + 1) {
        size_t length = strcspn(word, " ");
        if (strncmp(name, word, length) == 0 && is_class(name + length, "Tokenizer"))
            return true;
    }
    return false;
}

static const model_class *find_model_class(const json *model_type) {
    for (size_t i = 0; i < COUNT_OF(MODEL_CLASSES); i++)
        if (json_text_is(model_type, MODEL_CLASSES[i].model_type))
            return &MODEL_CLASSES[i];
    return NULL;
}

static bool names_class(const json_file *file) {
    const json *name = json_get(file->root, "tokenizer_class");
    return json_is_set(name) && !json_text_is(name, "");
}

/* transformers would take the generic class for these, and give other ids without a word. */
static bool is_mistyped(const char *name) {
    static const char identifier[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
    for (size_t i = 0; i < COUNT_OF(CLASSES); i++) {
        size_t length = strlen(CLASSES[i].name);
        if (strncasecmp(name, CLASSES[i].name, length) == 0 &&
            (!name[length] || strcasecmp(name + length, "Fast") == 0))
            return !is_class(name, CLASSES[i].name);
    }
    return name[strspn(name, identifier)];
}

static const tokenizer_class *read_class(const json_file *file) {
    const json *name = read_member(&file->in, file->root, "tokenizer_class", JSON_STRING);
    if (!name)
        return NULL;
    if (is_mistyped(name->text)) {
        FAIL_DAMAGED(&file->in, name,
                     "\"%s\" is not the name of a tokenizer class; check its spelling and case",
                     name->text);
        return NULL;
    }
    if (is_other_class(name->text)) {
        FAIL_UNSUPPORTED(&file->in, name, "the tokenizer_class \"%s\" is not supported",
                         name->text);
        return NULL;
    }
    const tokenizer_class *found = find_class(name->text);
    return found ? found : &GENERIC;
}

/* The entry of auto_map that names a tokenizer in the model's own Python code, or NULL. */
static const json *custom_code(const json *config) {
    const json *entry = json_get(config, "auto_map");
    if (!json_is(entry, JSON_ARRAY))
        entry = json_get(entry, "AutoTokenizer");
    return json_is_set(entry) ? entry : NULL;
}

/* Other makers give their own code the name of Kimi's class, with another pattern. */
static bool is_foreign_tiktoken(const json *code, const char *name) {
    const char *path = json_text(json_is(code, JSON_ARRAY) && code->count ? code->items : code);
    return name && is_class(name, TIKTOKEN_CLASS) &&
           !(path &&
             (strstr(path, "tokenization_kimi.") || strstr(path, "tokenization_moonshot.")));
}

const tokenizer_class *tokenizer_class_choose(const json_file *config, const json_file *model) {
    const model_class *usual = find_model_class(json_get(model->root, "model_type"));
    const json *code = custom_code(config->root);
    const char *name = json_text(json_get(config->root, "tokenizer_class"));
    if (code && ((!usual && !(name && find_class(name))) || is_foreign_tiktoken(code, name))) {
        FAIL_UNSUPPORTED(&config->in, code,
                         "auto_map names a tokenizer in Python code, which is not supported; "
                         "remove auto_map to use tokenizer.json as it is");
        return NULL;
    }
    if (usual && usual->overrides && !code && !(name && is_class(name, TIKTOKEN_CLASS)))
        return find_class(usual->class_name);
    if (names_class(config))
        return read_class(config);
    if (names_class(model))
        return read_class(model);
    return usual ? find_class(usual->class_name) : &GENERIC;
}

/* ---- The pipeline ---- */

const json *tokenizer_class_pipeline(const tokenizer_class *self, const json_file *config) {
    const reader *in = &config->in;
    bool add_prefix_space = self->add_prefix_space, legacy = false;
    if (!read_flag(in, config->root, "add_prefix_space", &add_prefix_space) ||
        !read_flag(in, config->root, "legacy", &legacy))
        return NULL;
    const span options[][2] = {
        {SPAN("$PREFIX"), add_prefix_space ? SPAN("true") : SPAN("false")},
        {SPAN("$STRIP"), add_prefix_space ? SPAN("1") : SPAN("0")},
        {SPAN("$SCHEME"), legacy ? SPAN("\"always\"") : SPAN("\"first\"")},
    };
    buffer filled[COUNT_OF(options)] = {0};
    span text = {self->pipeline, strlen(self->pipeline)};
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(options); i++) {
        span_replace(text, options[i][0], options[i][1], &filled[i]);
        ok = buffer_check(&filled[i], in->error);
        text = span_of_buffer(&filled[i]);
    }
    const json *pipeline =
        ok ? json_parse(in->memory, self->name, text.data, text.length, in->error) : NULL;
    for (size_t i = 0; i < COUNT_OF(filled); i++)
        buffer_free(&filled[i]);
    return pipeline;
}
