/* Input: a text, tokenizer.json and the files beside it. The text is encoded and decoded, and its
 * bytes are decoded as ids too. Without tokenizer.json, tiktoken.model or tekken.json is read. */
#include <stdio.h>

#include "base/buffer.h"
#include "base/numbers.h"
#include "harness.h"

void prepare(void) {}

static void decode(const infer_tokenizer *tokenizer, const int32_t *tokens, size_t count) {
    char *text;
    size_t length;
    infer_error error;
    require(infer_detokenize(tokenizer, tokens, count, &text, &length, &error) == INFER_OK,
            "any ids decode");
    require_utf8(text, length);
    infer_free(text);
    for (size_t i = 0; i < count; i++) {
        require(infer_token_bytes(tokenizer, tokens[i], &text, &length, &error) == INFER_OK,
                "any id has its bytes");
        infer_free(text);
    }
}

static void use(const infer_tokenizer *tokenizer, span text) {
    int32_t *tokens;
    size_t count;
    infer_error error = {0};
    infer_status status =
        infer_tokenize(tokenizer, text.data, text.length, &tokens, &count, &error);
    if (accepted(status == INFER_OK, &error))
        decode(tokenizer, tokens, count);
    infer_free(tokens);

    buffer ids = {0};
    for (size_t i = 0; i < text.length; i++)
        buffer_append(&ids, &(int32_t){(unsigned char)text.data[i]}, sizeof(int32_t));
    decode(tokenizer, (const int32_t *)ids.data, text.length);
    buffer_free(&ids);
}

void fuzz(span input) {
    span text = take_part(&input);
    static const char *const optional[] = {
        "tokenizer.json",    "tokenizer_config.json", "config.json", "special_tokens_map.json",
        "added_tokens.json", "tiktoken.model",        "tekken.json"};
    for (size_t i = 0; i < COUNT_OF(optional); i++) {
        span part = take_part(&input);
        const char *path = write_part(optional[i], part);
        if (!part.length)
            remove(path);
    }
    infer_tokenizer *tokenizer;
    infer_error error = {0};
    if (accepted(infer_tokenizer_open(scratch_folder(), &tokenizer, &error) == INFER_OK, &error))
        use(tokenizer, text);
    infer_tokenizer_close(tokenizer);
}
