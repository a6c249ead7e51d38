/* Why one candidate ranks above another, in a sentence. */
#pragma once

#include "search/candidate.h"

const char *reason_for(const infer_estimate *winner, const infer_estimate *runner_up,
                       infer_objective objective, arena *memory, infer_error *error);

/* The time that the batch takes, for each of its new tokens. Either objective wants the least. */
static inline double seconds_for_each_token(const infer_estimate *estimate) {
    return 1 / estimate->tokens_per_s;
}
