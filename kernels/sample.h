/* Sampling a token from the top-k: one definition for the host and every device, so that a seed
 * gives the same reply wherever it is sampled. */
#pragma once

#include <math.h>

#include "operands.h"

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
        float weight = sample_weight(logits, kept, params);
        if (weight < params.min_p)
            break;
        sum += weight;
    }
    float left = params.uniform * sum;
    for (int i = 0; i < kept; i++) {
        left -= sample_weight(logits, i, params);
        if (left < 0)
            return i;
    }
    return 0;
}

/* From a list, as in operands.h. */
ON_ANY_DEVICE static inline int32_t sample_from_list(const float *list, sampling_params params) {
    if (!isfinite(list[0]))
        return isnan(list[0]) ? SAMPLE_NOT_FINITE : SAMPLE_ALL_MASKED;
    return (int32_t)list[MAX_TOP_K + sample_among(list, params)];
}
