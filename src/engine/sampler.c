#include "engine/sampler.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"

enum { MAX_BIAS = 100 }; /* as in OpenAI's API */

static bool check_range(const char *name, double number, double least, double most,
                        infer_error *error) {
    return (number >= least && number <= most) ||
           FAIL(error, INFER_ERROR_ARGUMENT, "%s must be from %g to %g, not %g", name, least, most,
                number);
}

bool sampler_check(const infer_request_options *o, infer_error *error) {
    const double huge = 1e6;
    return check_range("temperature", o->temperature, 0, huge, error) &&
           check_range("top_k", o->top_k, 0, INT32_MAX, error) &&
           check_range("top_p", o->top_p, 0, 1, error) &&
           check_range("min_p", o->min_p, 0, 1, error) &&
           check_range("repetition_penalty", o->repetition_penalty, 1 / huge, huge, error) &&
           check_range("presence_penalty", o->presence_penalty, -huge, huge, error) &&
           check_range("frequency_penalty", o->frequency_penalty, -huge, huge, error) &&
           check_range("logprobs", o->logprobs, -1, INFER_MAX_LOGPROBS, error);
}

static int by_token(const void *a, const void *b) {
    const infer_logit_bias *x = a, *y = b;
    return (x->token > y->token) - (x->token < y->token);
}

static bool check_biases(const infer_logit_bias *sorted, size_t count, int vocabulary,
                         infer_error *error) {
    for (const infer_logit_bias *b = sorted; b < sorted + count; b++) {
        if (b->token < 0 || b->token >= vocabulary)
            return FAIL(error, INFER_ERROR_ARGUMENT,
                        "\"logit_bias\" has token %d, outside the model's vocabulary of %d",
                        b->token, vocabulary);
        if (b > sorted && b->token == b[-1].token)
            return FAIL(error, INFER_ERROR_ARGUMENT, "\"logit_bias\" has token %d twice", b->token);
        if (!(fabsf(b->bias) <= MAX_BIAS))
            return FAIL(error, INFER_ERROR_ARGUMENT,
                        "\"logit_bias\" must be from -%d to %d, not %g for token %d", MAX_BIAS,
                        MAX_BIAS, b->bias, b->token);
    }
    return true;
}

bool sampler_copy_biases(const infer_request_options *options, int vocabulary,
                         infer_logit_bias **copy, infer_error *error) {
    size_t count = options->logit_bias_count;
    *copy = NULL;
    if (count == 0)
        return true;
    if (count > INFER_MAX_LOGIT_BIASES)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "\"logit_bias\" has %zu tokens, past the limit of %d", count,
                    INFER_MAX_LOGIT_BIASES);
    if (!options->logit_bias)
        return FAIL(error, INFER_ERROR_ARGUMENT, "logit_bias is NULL, and its count is %zu", count);
    *copy = malloc(count * sizeof **copy);
    if (!*copy)
        return FAIL_MEMORY(error);
    qsort(memcpy(*copy, options->logit_bias, count * sizeof **copy), count, sizeof **copy,
          by_token);
    return check_biases(*copy, count, vocabulary, error);
}

bool sampler_penalizes(const infer_request_options *o) {
    return o->repetition_penalty != 1 || o->presence_penalty != 0 || o->frequency_penalty != 0;
}

/* SplitMix64's output function. */
static uint64_t scramble(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

/* Never 0, which would pick the first candidate however unlikely it is. */
float sampler_uniform(uint64_t seed, int position) {
    uint64_t bits = scramble(scramble(seed) + 0x9e3779b97f4a7c15 * ((uint64_t)position + 1));
    return (float)(bits >> 40 | 1) * 0x1p-24F;
}

sampling_params sampler_params(const infer_request_options *o, int vocabulary, float uniform) {
    int top_k = o->top_k < vocabulary ? o->top_k : 0;
    if (o->top_k <= MAX_TOP_K)
        top_k = MIN(o->top_k, vocabulary);
    return (sampling_params){.top_k = o->temperature == 0 || o->top_p == 0 ? 1 : top_k,
                             .temperature = o->temperature,
                             .top_p = o->top_p,
                             .min_p = o->min_p,
                             .uniform = uniform,
                             .repetition_penalty = o->repetition_penalty,
                             .presence_penalty = o->presence_penalty,
                             .frequency_penalty = o->frequency_penalty,
                             .penalized = sampler_penalizes(o),
                             .scored = o->logprobs >= 0,
                             .likeliest = (int16_t)MIN(MAX(o->logprobs, 0), vocabulary)};
}
