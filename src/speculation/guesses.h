/* A sequence's possible drafts, and how often such guesses have been right. */
#pragma once

#include "infer.h"

/* The recent record of one kind of guess. It starts from zero. */
typedef struct {
    float hits, tries;
} hit_rate;

/* A prior counts as this many tries, and a record remembers about this many. */
enum { PRIOR_TRIES = 8, REMEMBERED_TRIES = 64 };

static inline float hit_rate_chance(hit_rate self, float prior) {
    return (self.hits + PRIOR_TRIES * prior) / (self.tries + PRIOR_TRIES);
}

/* Forgets a share of the record, which moves its chance towards the prior. */
static inline void hit_rate_fade(hit_rate *self, float share) {
    self->hits *= 1 - share;
    self->tries *= 1 - share;
}

static inline void hit_rate_add(hit_rate *self, bool hit) {
    hit_rate_fade(self, 1.0F / REMEMBERED_TRIES);
    self->hits += (float)hit;
    self->tries++;
}

typedef struct {
    int count;
    int32_t tokens[INFER_MAX_DRAFT_TOKENS];
    float chances[INFER_MAX_DRAFT_TOKENS]; /* that each is right, if all before it are */
} guesses;

static inline void guesses_add(guesses *self, int32_t token, float chance) {
    self->tokens[self->count] = token;
    self->chances[self->count++] = chance;
}

/* How many of them a step can expect to accept. */
static inline float guesses_worth(const guesses *self) {
    float worth = 0;
    for (int i = self->count - 1; i >= 0; i--)
        worth = self->chances[i] * (1 + worth);
    return worth;
}
