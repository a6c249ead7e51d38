/* Penalties, sampling from a list, and log-probabilities: one definition for every device, so that
 * a seed gives the same reply wherever it is sampled. sample_search.h has the other outputs. */
#pragma once

#include <float.h>
#include <math.h>

#include "base/numbers.h"
#include "operands.h"

ON_ANY_DEVICE static inline int exchange_parts(exchange messages) {
    return messages.all.width / messages.own.width;
}

ON_ANY_DEVICE static inline float *own_message(exchange messages, int output) {
    return messages.own.data + (size_t)output * (size_t)messages.own.stride;
}

ON_ANY_DEVICE static inline const float *message_from(exchange messages, int output, int part) {
    return messages.all.data + (size_t)output * (size_t)messages.all.stride +
           (size_t)part * (size_t)messages.own.width;
}

/* ---- Biases, penalties and bans ---- */

/* A token's count has the first if the prompt has it, and the second each time the reply does. */
enum { IN_PROMPT = 1, IN_REPLY = 2 };

ON_ANY_DEVICE static inline bool is_adjusted(const sampling_params *params) {
    return params->penalized || params->biases.end > params->biases.first ||
           params->bans.end > params->bans.first;
}

ON_ANY_DEVICE static inline int32_t *counts_of(const sampling_args *args, const batch *step,
                                               int output) {
    int slot = step->state_slots[step->row_sequences[step->output_rows[output]]];
    return args->counts + (size_t)slot * (size_t)args->logits.width;
}

/* Of a logit that is finite or NaN, and stays so. */
ON_ANY_DEVICE static inline float penalize(float logit, int32_t count,
                                           const sampling_params *params) {
    if (count == 0 || isnan(logit))
        return logit;
    int32_t in_reply = count / IN_REPLY;
    logit = logit > 0 ? logit / params->repetition_penalty : logit * params->repetition_penalty;
    if (in_reply > 0)
        logit -= params->presence_penalty + params->frequency_penalty * (float)in_reply;
    return MAX(-FLT_MAX, MIN(logit, FLT_MAX));
}

/* An output's logits as sampling sees them. Adjusted ones are NaN where the model's are not finite,
 * and -infinity where they are banned. */
typedef struct {
    const float *values;
    const uint32_t *mask;
    int first_token;
    bool adjusted;
} logit_row;

ON_ANY_DEVICE static inline logit_row logits_of(const sampling_args *args, const batch *step,
                                                int output) {
    bool adjusted = !args->raw && is_adjusted(&step->sampling[output]);
    const float *values = adjusted ? args->work.data : args->logits.data;
    int stride = adjusted ? args->work.stride : args->logits.stride;
    logit_row row = {values + (size_t)output * (size_t)stride,
                     args->raw ? NULL : batch_mask(step, output), args->first_token, adjusted};
    return row;
}

/* NaN if the model's logit is not finite; else -infinity if the token is not allowed. */
ON_ANY_DEVICE static inline float logit_at(logit_row row, int column) {
    float logit = row.values[column];
    if (row.adjusted ? isnan(logit) : !isfinite(logit))
        return NAN;
    return mask_allows(row.mask, row.first_token + column) ? logit : -INFINITY;
}

/* ---- Lists ---- */

ON_ANY_DEVICE static inline bool fits_list(const sampling_params *params) {
    return params->top_k > 0 && params->top_k <= MAX_TOP_K;
}

/* A search needs only the best logit, and so does the softmax's sum. */
ON_ANY_DEVICE static inline int list_size(const sampling_params *params, bool raw) {
    if (raw)
        return params->scored ? MAX(params->likeliest, 1) : 0;
    return fits_list(params) ? params->top_k : 1;
}

ON_ANY_DEVICE static inline float best_listed(exchange lists, int output) {
    float best = -INFINITY;
    for (int part = 0; part < exchange_parts(lists); part++)
        best = fmaxf(best, *message_from(lists, output, part));
    return best;
}

ON_ANY_DEVICE static inline float sample_weight(const float *logits, int index,
                                                sampling_params params) {
    return expf((logits[index] - logits[0]) / params.temperature);
}

/* Applies top-p and min-p to params.top_k logits, the best first, and returns an index. */
ON_ANY_DEVICE static inline int sample_among(const float *logits, sampling_params params) {
    if (params.top_k == 1)
        return 0;
    float total = 0;
    for (int i = 0; i < params.top_k; i++)
        total += sample_weight(logits, i, params);
    float sum = 1;
    int kept = 1;
    for (; kept < params.top_k && sum < params.top_p * total; kept++) {
        float share = sample_weight(logits, kept, params);
        if (share < params.min_p)
            break;
        sum += share;
    }
    float left = params.uniform * sum;
    for (int i = 0; i < kept; i++) {
        left -= sample_weight(logits, i, params);
        if (left < 0)
            return i;
    }
    return 0;
}

/* From the merged list. An output that will search gets its best token for now. */
ON_ANY_DEVICE static inline int32_t sample_from_list(const float *list, sampling_params params) {
    if (!isfinite(list[0]))
        return isnan(list[0]) ? SAMPLE_NOT_FINITE : SAMPLE_ALL_MASKED;
    return (int32_t)list[MAX_TOP_K + (fits_list(&params) ? sample_among(list, params) : 0)];
}

/* ---- Probability mass, in fixed point, so that a sum is the same in any order ---- */

/* The best token has 2^39, so the largest vocabulary has 2^63. A mass is even, so no word of a
 * message is all ones, which costs a one-shot all-gather a second trip. */
typedef unsigned long long mass;
#define BEST_MASS 0x1p39F
#define LEAST_WEIGHT 0x1p-39F

/* A probability as a share of the best token's; 0 if that has no mass. */
ON_ANY_DEVICE static inline float weight_of(float logit, float best, float temperature) {
    const float no_mass = -28; /* below the logarithm of LEAST_WEIGHT */
    float exponent = (logit - best) / temperature;
    float share = exponent > no_mass ? expf(exponent) : 0;
    return share >= LEAST_WEIGHT ? MIN(share, 1) : 0;
}

ON_ANY_DEVICE static inline mass mass_of(float share) {
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): it is never negative, and lround is a call
    return 2 * (mass)(int64_t)(share * (BEST_MASS / 2) + 0.5F);
}

/* ---- Picks and log-probabilities ---- */

typedef struct {
    mass raw_total; /* of this rank's logits as they are, if the output is scored */
    int32_t found;  /* 1 more than the token, if this rank has it; else 0 */
    float logit;    /* that token's, as it is */
} pick;

enum { PICK_FLOATS = sizeof(pick) / sizeof(float) };

ON_ANY_DEVICE static inline void pick_column(pick *to, const sampling_args *args, int output,
                                             int column) {
    if (column < 0 || column >= args->logits.width)
        return;
    to->found = args->first_token + column + 1;
    to->logit = args->logits.data[(size_t)output * (size_t)args->logits.stride + (size_t)column];
}

/* `raw_list` is the merged one, if the output is scored. */
ON_ANY_DEVICE static inline void merge_picks(const sampling_args *args, int output,
                                             const sampling_params *params, const float *raw_list) {
    scored_token *result = &args->scored[output];
    int32_t token = args->sampled[output];
    mass total = 0;
    float logit = 0;
    for (int part = 0; token >= 0 && part < exchange_parts(args->picks); part++) {
        const pick *given = (const pick *)message_from(args->picks, output, part);
        total += given->raw_total;
        token = given->found ? given->found - 1 : token;
        logit = given->found ? given->logit : logit;
    }
    args->sampled[output] = result->token = token;
    if (token < 0 || !params->scored)
        return;
    float log_total = (float)log((double)total / BEST_MASS);
    result->logprob = logit - raw_list[0] - log_total;
    for (int i = 0; i < params->likeliest; i++) {
        result->likeliest[i].token = (int32_t)raw_list[MAX_TOP_K + i];
        result->likeliest[i].logprob = raw_list[i] - raw_list[0] - log_total;
    }
}
