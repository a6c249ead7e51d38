/* Guesses how a reply goes on, from what followed the same tokens earlier in its own text.
 *
 * It has two places to go by: the longest match anywhere, and the passage that the reply is
 * copying. After an edit it looks for the copy again just past where that broke off, and it expects
 * the same edit wherever the passage has the same tokens. Each token of the reply shows which
 * guesses were right, so their chances are learnt even while nothing is drafted. A zeroed lookup
 * has read nothing. */
#pragma once

#include "speculation/guesses.h"
#include "speculation/suffixes.h"

enum { MATCH_LONGEST, MATCH_COPY, MATCH_KINDS };
enum { MATCH_CLASSES = 9, KEPT_EDITS = 8 };

/* The reply has the tokens at `after` where its source had those at `before`. */
typedef struct {
    infer_range before, after;
    hit_rate rate;
} text_edit;

/* Where a guess comes from. */
typedef struct {
    text_match match;    /* `next` is 0 for nowhere */
    infer_range pending; /* the rest of an edit, which comes before `next` */
} match_cursor;

typedef struct {
    suffix_automaton text;
    match_cursor cursors[MATCH_KINDS];
    hit_rate rates[MATCH_KINDS][MATCH_CLASSES]; /* by the match's length */
    int source, copied; /* where the source and the reply were when the copy last held; or 0 */
    text_edit edits[KEPT_EDITS];
    int edit_count; /* of all time: new ones replace the oldest */
} lookup;

/* Reads on to the first `count` tokens. After a failure it can only be freed. */
bool lookup_read(lookup *self, const int32_t *tokens, int count, int prompt_count,
                 infer_error *error);
/* Up to `most` tokens that may follow those that it has read. */
guesses lookup_guess(const lookup *self, const int32_t *tokens, int most);
void lookup_free(lookup *self);
