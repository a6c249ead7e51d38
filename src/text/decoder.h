/* The "decoder" of tokenizer.json, limited to the order of steps that can be streamed:
 *
 *     ByteLevel, or [Replace or Metaspace] [ByteFallback]; then [Fuse] [Strip] */
#pragma once

#include "text/reader.h"

typedef struct {
    bool join_with_spaces; /* when there is no decoder */
    bool byte_level, byte_fallback;
    span replaced, replacement; /* within each token; `replaced` may be empty */
    bool drop_in_first;         /* in the first token, `replaced` is dropped instead */
    span stripped;              /* a character dropped from the start of the text, */
    int strip_count;            /* up to this many times */
} decoder;

bool decoder_read(decoder *self, const reader *in, const json *component);
