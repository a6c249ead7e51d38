/* Guesses how a reply goes on, from what followed the same tokens earlier in its own text.
 *
 * It has two matches to go by: the longest anywhere, and the best one just after the place that the
 * reply was last copying from, which finds the way back after an edit. Each token of the reply shows
 * whether they were right, so their chances are learnt even while nothing is drafted.
 * A zeroed lookup has read nothing. */
#pragma once

#include "speculation/guesses.h"
#include "speculation/suffixes.h"

enum { MATCH_LONGEST, MATCH_NEARBY, MATCH_KINDS };
enum { MATCH_CLASSES = 9 };

typedef struct {
    suffix_automaton text;
    text_match matches[MATCH_KINDS]; /* `next` is 0 for none */
    int place, strayed; /* what the last copy would have taken next, and the tokens since then */
    hit_rate rates[MATCH_KINDS][MATCH_CLASSES]; /* by the match's length */
} lookup;

/* Reads on to the first `count` tokens. After a failure it can only be freed. */
bool lookup_read(lookup *self, const int32_t *tokens, int count, int prompt_count,
                 infer_error *error);
/* Up to `most` tokens that may follow those that it has read. */
guesses lookup_guess(const lookup *self, const int32_t *tokens, int most);
void lookup_free(lookup *self);
