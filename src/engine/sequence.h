/* A prompt and its reply, as the scheduler sees them. */
#pragma once

#include <sys/queue.h>

#include "backend/backend.h"
#include "base/buffer.h"

/* Names a run of whole pages' tokens from position 0. No name is ever used for two runs. */
typedef uint64_t prefix_id;
enum { EMPTY_PREFIX = 0 };

/* What a sequence holds of one page table: pages [first, end) of its positions. */
typedef struct {
    int32_t *ids; /* [end - first] */
    int first, end;
} held_pages;

typedef struct sequence {
    /* Its owner sets these, and appends a token whenever all have been computed. */
    buffer tokens;   /* int32_t */
    int length;      /* of tokens */
    int drafts;      /* guesses that follow them in `tokens`; a step may drop the last ones */
    int next_output; /* the first position whose logits are still wanted */
    uint8_t salt[INFER_SALT_BYTES]; /* it shares prefixes only with those that have the same */
    bool counts_tokens;             /* for penalties */
    int counted; /* the tokens that its slot has counts of; 0 once it loses the slot */

    uint64_t arrival;  /* both of the scheduler's lists are in this order */
    int prompt_length; /* its length when it arrived */
    int computed;      /* positions that the cache holds, or will after the started steps */
    int settled;       /* the same for its recurrent state, which stays behind drafts */
    int committed;     /* positions whose steps have finished */
    int reused;        /* how many of them it found there when it first started; -1 before that */
    int rows, outputs; /* its share of the current step */
    int32_t slot;      /* for its tables, its recurrent state and its counts, while it runs */
    bool replying;     /* its whole prompt has been read */
    bool passed_over;  /* it got no rows in the last step */
    bool running;
    TAILQ_ENTRY(sequence) link;

    /* The cache's own, while it has a slot. */
    held_pages *tables;
    int32_t *prefixes; /* [prefix_count], the entry that names its tokens up to each page's end */
    int prefix_count;
    int resumed;          /* where it started from */
    int fork;             /* where another prompt parts from it, or did; 0 for none */
    int32_t restoring;    /* the saved state that the current step loads first, or NO_ENTRY */
    int32_t saving;       /* the one that a started step fills, or NO_ENTRY; */
    int saving_at;        /* with the state after this many tokens */
    prefix_id reply_save; /* that of the last state that it saved in its reply */
} sequence;

TAILQ_HEAD(sequence_list, sequence);

static inline const int32_t *sequence_tokens(const sequence *s) {
    return (const int32_t *)s->tokens.data;
}

/* Overwrites or appends an entry of `tokens`. It leaves `length` alone. */
static inline bool sequence_put(sequence *s, int position, int32_t token, infer_error *error) {
    if ((size_t)position * sizeof token < s->tokens.length)
        ((int32_t *)s->tokens.data)[position] = token;
    else
        buffer_append(&s->tokens, &token, sizeof token);
    return buffer_check(&s->tokens, error);
}
