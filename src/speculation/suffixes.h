/* A suffix automaton over a growing text of tokens. After each token it knows the longest end of
 * the text that also occurs earlier. A token takes constant time, amortized, and under 200 bytes.
 * A zeroed automaton is empty. */
#pragma once

#include "base/buffer.h"

/* The `length` tokens before position `next` are the same as the text's last. */
typedef struct {
    int next, length;
} text_match;

typedef struct {
    buffer states, edges;
    int32_t *slots; /* a hash table of edges, by their state and token; 0 where it is empty */
    size_t slot_count;
    int32_t last;       /* the state of the whole text */
    int length;         /* of the text */
    text_match longest; /* a recent one, if there are several */
} suffix_automaton;

/* After a failure, for a lack of memory, the automaton can only be freed. */
bool suffixes_append(suffix_automaton *self, int32_t token, infer_error *error);
void suffixes_free(suffix_automaton *self);
