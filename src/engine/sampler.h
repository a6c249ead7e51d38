/* From a request's options to what the devices need to sample it. */
#pragma once

#include "backend/backend.h"

typedef struct {
    const int32_t *tokens;
    int count;
    int prompt_count; /* of those */
} history;

bool sampler_check(const infer_request_options *options, infer_error *error);

/* Checks the options' biases, and gives a copy of them to free, or NULL if there are none. */
bool sampler_copy_biases(const infer_request_options *options, int vocabulary,
                         infer_logit_bias **copy, infer_error *error);

bool sampler_penalizes(const infer_request_options *options);

/* The random number for the token at `position`. It depends on nothing else, so no schedule can
 * change a seeded reply. */
float sampler_uniform(uint64_t seed, int position);

/* With no lists. */
sampling_params sampler_params(const infer_request_options *options, int vocabulary, float uniform);
