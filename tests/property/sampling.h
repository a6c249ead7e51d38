/* Sampling once more, in double precision, from logits that are known only roughly. */
#pragma once

#include "example.h"

/* Adds the biases and penalties that follow these tokens. `mask` may be NULL. */
void adjust_logits(const infer_request_options *o, const int32_t *tokens, int prompt_length,
                   int length, const uint32_t *mask, const float *logits, int vocabulary,
                   double *adjusted);

/* Whether that random number could give the token, if no difference between two logits is off by
 * more than `slack`. */
bool could_be_sampled(const infer_request_options *o, const double *adjusted, int vocabulary,
                      double uniform, double slack, int32_t token);
