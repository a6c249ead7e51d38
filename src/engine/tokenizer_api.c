/* The public tokenizer functions. */
#include "text/detokenizer.h"

infer_status infer_tokenizer_open(const char *folder, infer_tokenizer **tokenizer_out,
                                  infer_error *error) {
    *tokenizer_out = tokenizer_open(folder, error);
    return *tokenizer_out ? INFER_OK : error->status;
}

void infer_tokenizer_close(infer_tokenizer *open_tokenizer) {
    tokenizer_close(open_tokenizer);
}

const infer_tokenizer_info *infer_tokenizer_describe(const infer_tokenizer *open_tokenizer) {
    return tokenizer_describe(open_tokenizer);
}

static infer_status encode(const tokenizer *vocabulary, span text, bool add_special_tokens,
                           int32_t **tokens, size_t *count, infer_error *error) {
    buffer ids = {0};
    encode_options options = {.add_special_tokens = add_special_tokens};
    bool ok = tokenizer_encode(vocabulary, text.data, text.length, &options, &ids, error);
    if (!ok)
        buffer_free(&ids);
    *tokens = (int32_t *)ids.data;
    *count = ids.length / sizeof **tokens;
    return ok ? INFER_OK : error->status;
}

infer_status infer_tokenize(const infer_tokenizer *open_tokenizer, const char *text, size_t length,
                            int32_t **tokens, size_t *count, infer_error *error) {
    return encode(open_tokenizer, (span){text, length}, true, tokens, count, error);
}

infer_status infer_tokenize_bare(const infer_tokenizer *open_tokenizer, const char *text,
                                 size_t length, int32_t **tokens, size_t *count,
                                 infer_error *error) {
    return encode(open_tokenizer, (span){text, length}, false, tokens, count, error);
}

infer_status infer_detokenize(const infer_tokenizer *open_tokenizer, const int32_t *tokens,
                              size_t count, char **text, size_t *length, infer_error *error) {
    buffer decoded = {0};
    detokenizer stream;
    detokenizer_init(&stream, open_tokenizer, false, false);
    for (size_t i = 0; i < count; i++)
        detokenizer_push(&stream, tokens[i], &decoded);
    detokenizer_finish(&stream, &decoded);
    bool ok = buffer_check(&decoded, error);
    if (!ok)
        buffer_free(&decoded);
    *text = decoded.data;
    *length = decoded.length;
    return ok ? INFER_OK : error->status;
}

infer_status infer_token_bytes(const infer_tokenizer *open_tokenizer, int32_t token, char **bytes,
                               size_t *length, infer_error *error) {
    buffer spelling = {0};
    detokenizer_spell(open_tokenizer, token, &spelling);
    bool ok = buffer_check(&spelling, error);
    if (!ok)
        buffer_free(&spelling);
    *bytes = spelling.data;
    *length = spelling.length;
    return ok ? INFER_OK : error->status;
}
