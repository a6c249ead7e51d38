/* Finds what a mistyped word was meant to be. */
#pragma once

#include <stdbool.h>

enum { MAX_WORD_BYTES = 128 };

/* Levenshtein distance, with a swap of two neighbours as one edit, and ignoring letter case. Only
 * each word's first MAX_WORD_BYTES count. */
int edit_distance(const char *a, const char *b);

/* Pass each candidate in turn; `word` is then the nearest. Start from {.typed = ...}. */
typedef struct {
    const char *typed;
    const char *word;
    int distance;
    bool may_be_cut; /* the first half or more of a candidate is one edit from it */
} suggestion;

void suggestion_consider(suggestion *best, const char *candidate);

/* Whether the nearest is likely what was meant: about one letter in four differs, or fewer. */
bool suggestion_is_near(const suggestion *best);
