#include "text/ranked_vocabulary.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/vocabulary_files.h"

/* Only Kimi's Python has these: its pattern, and how many ids follow the vocabulary. */
#define KIMI_UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]"
#define KIMI_LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]"
#define KIMI_WORD(letters) "[^\\r\\n\\p{L}\\p{N}]?" letters "(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
// clang-format off
#define KIMI_PATTERN                                                                               \
    "[\\p{Han}]+|" KIMI_WORD(KIMI_UPPER "*" KIMI_LOWER "+") KIMI_WORD(KIMI_UPPER "+" KIMI_LOWER "*") \
    "\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
// clang-format on
enum { KIMI_RESERVED_TOKENS = 256 };

enum { MAX_RESERVED_TOKENS = 1 << 16, DECIMAL = 10 };

/* The members of the two lists in the file that is being made. */
typedef struct {
    buffer vocab, added, spelling;
    int count; /* of the vocabulary's entries */
} conversion;

static span span_of_json(const json *text) {
    return (span){text->text, text->count};
}

/* Appends the bytes as a byte-level vocabulary spells them. False unless they are base64. */
static bool spell_base64(buffer *out, span text) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    enum { DIGIT_BITS = 6, BYTE_BITS = 8 };
    while (text.length && text.data[text.length - 1] == '=')
        text.length--;
    unsigned bits = 0, count = 0;
    for (size_t i = 0; i < text.length; i++) {
        const char *digit = memchr(digits, text.data[i], sizeof digits - 1);
        if (!digit)
            return false;
        bits = bits << DIGIT_BITS | (unsigned)(digit - digits);
        count += DIGIT_BITS;
        if (count < BYTE_BITS)
            continue;
        count -= BYTE_BITS;
        utf8proc_uint8_t character[CHARACTER_MAX_BYTES];
        int32_t code = character_from_byte((unsigned char)(bits >> count));
        buffer_append(out, character, (size_t)utf8proc_encode_char(code, character));
    }
    return text.length > 0 && count < DIGIT_BITS;
}

static void add_entry(conversion *self, span text) {
    buffer_append_text(&self->vocab, self->count ? "," : "");
    json_quote(&self->vocab, text.data, text.length);
    buffer_format(&self->vocab, ":%d", self->count++);
}

static bool add_base64_entry(conversion *self, span base64) {
    buffer_truncate(&self->spelling, 0);
    if (!spell_base64(&self->spelling, base64))
        return false;
    add_entry(self, span_of_buffer(&self->spelling));
    return true;
}

static void add_reserved(conversion *self, int id, span content, bool special) {
    buffer_format(&self->added, "%s{\"id\":%d,\"special\":%s,\"normalized\":false,\"content\":",
                  self->added.length ? "," : "", id, special ? "true" : "false");
    json_quote(&self->added, content.data, content.length);
    buffer_append_text(&self->added, "}");
}

/* Frees the conversion. */
static const json *finish(conversion *self, bool ok, span regex, const reader *in, arena *memory) {
    buffer file = {0};
    const json *root = NULL;
    if (ok && buffer_check(&self->vocab, in->error) && buffer_check(&self->added, in->error) &&
        buffer_check(&self->spelling, in->error)) {
        buffer_format(&file,
                      "{\"model\":{\"ignore_merges\":true,\"vocab\":{%s}},\"added_tokens\":[%s],"
                      "\"decoder\":{\"type\":\"ByteLevel\"},"
                      "\"pre_tokenizer\":{\"type\":\"Sequence\",\"pretokenizers\":["
                      "{\"type\":\"Split\",\"behavior\":\"Isolated\",\"pattern\":{\"Regex\":",
                      self->vocab.data, self->added.data);
        json_quote(&file, regex.data, regex.length);
        buffer_append_text(
            &file, "}},{\"type\":\"ByteLevel\",\"add_prefix_space\":false,\"use_regex\":false}]}}");
        if (buffer_check(&file, in->error))
            root = json_parse(memory, in->path, file.data, file.length, in->error);
    }
    buffer_free(&file);
    buffer_free(&self->vocab);
    buffer_free(&self->added);
    buffer_free(&self->spelling);
    return root;
}

/* ---- tiktoken.model ---- */

static bool read_lines(conversion *self, const reader *in, const buffer *file) {
    static const char spaces[] = " \t\r";
    int line = 1;
    for (const char *at = skip_byte_order_mark(file->data); at < file->data + file->length;
         at++, line++) {
        at += strspn(at, spaces);
        span token = {at, strcspn(at, " \t\r\n")};
        const char *rank = at + token.length + strspn(at + token.length, spaces);
        size_t digits = strspn(rank, "0123456789");
        at = rank + digits + strspn(rank + digits, spaces);
        bool ends = *at == '\n' || at == file->data + file->length;
        if (ends && !token.length)
            continue;
        if (!ends || !digits || strtol(rank, NULL, DECIMAL) != self->count ||
            !add_base64_entry(self, token))
            return FAIL(in->error, INFER_ERROR_FILE,
                        "%s:%d: expected a token in base64, and then its rank, %d", in->path, line,
                        self->count);
    }
    return true;
}

/* Ids after the vocabulary are reserved, and tokenizer_config.json names some of them. */
static bool add_kimi_tokens(conversion *self, const tokenizer_config *config, arena *memory) {
    const reader *in = &config->file.in;
    span *names = ARENA_NEW(memory, span, MAX_RESERVED_TOKENS, in->error);
    if (!names)
        return false;
    long count = KIMI_RESERVED_TOKENS;
    JSON_EACH (node, config->added_tokens_decoder) {
        long id = strtol(node->key, NULL, DECIMAL);
        const json *content = read_member(in, node, "content", JSON_STRING);
        if (!content)
            return false;
        if (id < self->count || id - self->count >= MAX_RESERVED_TOKENS)
            return FAIL_DAMAGED(in, node, "the added token %s must follow the %d tokens of %s",
                                node->key, self->count, TIKTOKEN_FILE);
        names[id - self->count] = span_of_json(content);
        count = MAX(count, id - self->count + 1);
    }
    for (int i = 0; i < count; i++) {
        buffer_truncate(&self->spelling, 0);
        buffer_format(&self->spelling, "<|reserved_token_%d|>", self->count + i);
        add_reserved(self, self->count + i,
                     names[i].length ? names[i] : span_of_buffer(&self->spelling),
                     !names[i].length);
    }
    return true;
}

const json *tiktoken_read(const reader *in, const tokenizer_config *config, arena *memory) {
    if (strcmp(config->kind->name, TIKTOKEN_CLASS) != 0) {
        error_set(in->error, INFER_ERROR_UNSUPPORTED,
                  "%s does not say how to split text, so it is supported only with Kimi's "
                  "tokenizer_class, " TIKTOKEN_CLASS "; add the model's " TOKENIZER_FILE,
                  in->path);
        return NULL;
    }
    conversion made = {0};
    buffer file = {0};
    bool ok = file_read(in->path, MAX_TOKENIZER_FILE_BYTES, &file, in->error) &&
              buffer_check(&file, in->error) && read_lines(&made, in, &file) &&
              add_kimi_tokens(&made, config, memory);
    buffer_free(&file);
    return finish(&made, ok, SPAN(KIMI_PATTERN), in, memory);
}

/* ---- tekken.json ---- */

static bool read_count(const reader *in, const json *object, const char *key, int most,
                       int *count) {
    const json *node = read_member(in, object, key, JSON_NUMBER);
    int64_t number = 0;
    if (node && !json_integer(node, 0, most, &number))
        return FAIL_DAMAGED(in, node, "\"%s\" must be a whole number from 0 to %d", key, most);
    *count = (int)number;
    return node;
}

/* A member of the item that has this rank, in a list that must be in their order. */
static const json *ranked_text(const reader *in, const json *list, int rank, const char *key) {
    const json *item = &list->items[rank];
    int64_t stated;
    if (json_integer(json_get(item, "rank"), rank, rank, &stated))
        return read_member(in, item, key, JSON_STRING);
    FAIL_DAMAGED(in, item, "expected the token of rank %d", rank);
    return NULL;
}

/* The special tokens have the first ids, and the file may list only the first of them. */
static bool add_tekken_specials(conversion *self, const reader *in, const json *list, int count) {
    for (int id = 0; id < count; id++) {
        buffer_truncate(&self->spelling, 0);
        buffer_format(&self->spelling, "<SPECIAL_%d>", id);
        span content = span_of_buffer(&self->spelling);
        if (id < (int)list->count) {
            const json *text = ranked_text(in, list, id, "token_str");
            if (!text)
                return false;
            content = span_of_json(text);
        }
        add_entry(self, content);
        add_reserved(self, id, content, true);
    }
    return true;
}

static bool add_tekken_tokens(conversion *self, const reader *in, const json *list, int end) {
    for (int rank = 0; rank < (int)list->count && self->count < end; rank++) {
        const json *text = ranked_text(in, list, rank, "token_bytes");
        if (!text)
            return false;
        if (!add_base64_entry(self, span_of_json(text)))
            return FAIL_DAMAGED(in, text, "\"token_bytes\" is not base64");
    }
    return true;
}

const json *tekken_read(const reader *in, arena *memory) {
    const json *root = json_read(memory, in->path, MAX_TOKENIZER_FILE_BYTES, in->error);
    const json *config = root ? read_member(in, root, "config", JSON_OBJECT) : NULL;
    const json *regex = config ? read_member(in, config, "pattern", JSON_STRING) : NULL;
    const json *specials = regex ? read_member(in, root, "special_tokens", JSON_ARRAY) : NULL;
    const json *vocab = specials ? read_member(in, root, "vocab", JSON_ARRAY) : NULL;
    int reserved, size;
    if (!vocab ||
        !read_count(in, config, "default_num_special_tokens", MAX_RESERVED_TOKENS, &reserved) ||
        !read_count(in, config, "default_vocab_size", INT32_MAX, &size))
        return NULL;
    conversion made = {0};
    bool ok = add_tekken_specials(&made, in, specials, reserved) &&
              add_tekken_tokens(&made, in, vocab, size);
    return finish(&made, ok, span_of_json(regex), in, memory);
}
