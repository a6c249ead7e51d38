/* Token ids to text, a token at a time. The chunks add up to what `tokenizers` decodes. */
#pragma once

#include "text/characters.h"
#include "text/tokenizer.h"

typedef struct {
    const tokenizer *vocabulary;
    bool skip_special;
    bool started; /* a token has come before the next one */
    int strip;    /* leading characters that may still be dropped */
    buffer held;  /* bytes whose text depends on the tokens to come */
} detokenizer;

/* With `continues_text` the tokens follow a prompt, so a leading space is kept. */
void detokenizer_init(detokenizer *self, const tokenizer *vocabulary, bool continues_text,
                      bool skip_special);

/* Appends whole UTF-8 characters only. A run of <0xNN> tokens is held until it ends, since one bad
 * byte spoils all of it. An id without a token decodes to nothing. A lack of memory shows in
 * buffer_check(text). */
void detokenizer_push(detokenizer *self, int32_t token, buffer *text);

/* The held bytes, which may not be text yet, less those that would be stripped. */
span detokenizer_peek(const detokenizer *self);

/* Appends what was held back, with U+FFFD for bytes that are not text, and frees it. */
void detokenizer_finish(detokenizer *self, buffer *text);

/* The spelling of a special token; empty for any other. */
span detokenizer_special(const tokenizer *vocabulary, int32_t token);

/* Appends the bytes that one token adds inside a text, which may be only part of a character. */
void detokenizer_spell(const tokenizer *vocabulary, int32_t token, buffer *bytes);
/* The same for a prompt's last tokens: enough for a tag spelled byte by byte, and some space. */
void detokenizer_spell_end(const tokenizer *vocabulary, const int32_t *tokens, size_t count,
                           buffer *bytes);
