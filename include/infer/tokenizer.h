/* Text to token ids, and back (docs/tokenizer.md). */
#pragma once

#ifndef INFER_H
#error "include <infer.h>, which includes this"
#endif

typedef struct infer_tokenizer infer_tokenizer;

/* Reads tokenizer.json and, as transformers' AutoTokenizer does, those that the folder has of
 * tokenizer_config.json, special_tokens_map.json, added_tokens.json and config.json. The last can
 * decide the tokenizer's class, and so the ids: open the model's own folder (docs/tokenizer.md). */
infer_status infer_tokenizer_open(const char *folder, infer_tokenizer **tokenizer,
                                  infer_error *error);
void infer_tokenizer_close(infer_tokenizer *tokenizer);

/* The spellings of the tokens that the folder names; NULL for one that it does not. */
typedef struct {
    const char *bos_token, *eos_token, *pad_token, *unk_token;
} infer_tokenizer_info;

const infer_tokenizer_info *infer_tokenizer_describe(const infer_tokenizer *tokenizer);

/* Encodes UTF-8 text, with the special tokens (such as BOS) that the tokenizer adds.
 * Release `*tokens` with infer_free. */
infer_status infer_tokenize(const infer_tokenizer *tokenizer, const char *text, size_t length,
                            int32_t **tokens, size_t *count, infer_error *error);
/* The same, with no token added. */
infer_status infer_tokenize_bare(const infer_tokenizer *tokenizer, const char *text, size_t length,
                                 int32_t **tokens, size_t *count, infer_error *error);

/* Decodes to valid UTF-8, special tokens included; an id with no token decodes to nothing.
 * `*text` ends with a NUL that `*length` leaves out. Release it with infer_free. */
infer_status infer_detokenize(const infer_tokenizer *tokenizer, const int32_t *tokens, size_t count,
                              char **text, size_t *length, infer_error *error);

/* Gives the bytes that one token adds inside a text, which may be only part of a character.
 * Release `*bytes` with infer_free. */
infer_status infer_token_bytes(const infer_tokenizer *tokenizer, int32_t token, char **bytes,
                               size_t *length, infer_error *error);
