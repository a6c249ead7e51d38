/* Samples the next token from a row of logits. */
#pragma once

#include "backend/backend.h"
#include "base/arena.h"

/* Working memory, for one thread. */
typedef struct {
    int vocabulary;
    infer_choice *candidates; /* [vocabulary] */
} sampler;

typedef struct {
    const int32_t *tokens;
    int count;
    int prompt_count; /* of those */
} history;

/* What penalties need of one sequence. Zeroed, it has counted nothing. */
typedef struct {
    int32_t
        *repeats; /* [vocabulary]: 0 if unseen, else 1 more than the times that the reply has it */
    int counted;
} token_counts;

/* Counts the tokens that are new since the last call, if the options have a penalty. */
bool token_counts_update(token_counts *self, const infer_request_options *options, history past,
                         int vocabulary, infer_error *error);
void token_counts_free(token_counts *self);

bool sampler_init(sampler *self, int vocabulary, arena *memory, infer_error *error);

bool sampler_check(const infer_request_options *options, infer_error *error);

bool logits_are_finite(const float *logits, int count);

/* The random number for the token at `position`. It depends on nothing else, so no schedule can
 * change a seeded reply. */
float sampler_uniform(uint64_t seed, int position);

/* Whether the best few logits are all that the options need. If so, a device can sample. */
bool sampler_fits_device(const infer_request_options *options);
sampling_params sampler_params(const sampler *self, const infer_request_options *options,
                               float uniform);

/* Applies, in this order: penalties, the mask (which may be NULL), temperature, top-k, top-p and
 * min-p. It may return SAMPLE_ALL_MASKED. */
int32_t sampler_sample(sampler *self, const float *logits, const infer_request_options *options,
                       const token_counts *counts, const uint32_t *mask, float uniform);

/* Fills in up to `*count` likeliest tokens, and returns the log-probability of `token`. */
float sampler_score(sampler *self, const float *logits, int32_t token, infer_choice *likeliest,
                    int *count);
