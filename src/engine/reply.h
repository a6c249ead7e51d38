/* A reply's text, token by token, up to its first stop string. */
#pragma once

#include "text/detokenizer.h"

enum { MAX_STOP_STRINGS = 64, MAX_STOP_BYTES = 1024 };

typedef enum {
    REPLY_ANSWER,
    REPLY_START, /* it may yet open its reasoning */
    REPLY_REASONING,
    REPLY_AFTER_REASONING, /* the space before the answer */
} reply_section;

typedef struct {
    detokenizer decoder;
    /* If `keeps_specials`, special tokens are text, but for those that `tags` spells. */
    bool keeps_specials;
    buffer tags;
    const char *const *stops;
    size_t stop_count;
    /* Marked text (base/markup.h): the last piece, then what may be the start of a stop string. */
    buffer text;
    size_t piece;        /* its length */
    const char *stopped; /* by this stop string, or NULL */

    const char *opening, *closing; /* the reasoning's tags */
    reply_section section;
    size_t matched; /* bytes of the tag that ends the section */
    size_t answer;  /* where in `text` the answer starts, or may yet start */
} reply;

bool reply_check_stops(const char *const *stops, size_t count, infer_error *error);

/* It borrows the stop strings. With no tokenizer, every piece is empty. */
void reply_init(reply *self, const tokenizer *vocabulary, bool continues_text,
                const char *const *stops, size_t stop_count);

/* For a chat: keeps stop strings out of any reasoning, which the prompt may have opened. Only
 * those that name a reasoning tag or a special token still apply there. It borrows the tags, and
 * the closing one has its first byte only once. */
bool reply_allow_reasoning(reply *self, const char *opening, const char *closing,
                           const int32_t *prompt, size_t count, infer_error *error);

/* Makes the next piece from `token`, which may be -1. The `last` piece holds nothing back. */
bool reply_advance(reply *self, int32_t token, bool last, infer_error *error);

void reply_free(reply *self);
