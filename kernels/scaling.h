/* What every device's kernels for OP_SCALE and OP_SQUARES share. */
#pragma once

#include "operands.h"

ON_ANY_DEVICE static inline float scale_factor(const scale_args *args) {
    return args->stored ? args->factor * *args->stored : args->factor;
}

ON_ANY_DEVICE static inline float soft_capped(float x, float cap) {
    return cap * tanhf(x / cap);
}

/* The channels whose squares make column `head` of a row of `out`, or NULL if that is zero. */
ON_ANY_DEVICE static inline const float *head_to_square(const squares_args *args, int row,
                                                        int head) {
    held_heads from = head < args->q.end ? args->q : args->k;
    if (head < from.first_counted || head >= from.end)
        return NULL;
    return from.values.data + (size_t)row * (size_t)from.values.stride +
           (size_t)(head - from.first) * (size_t)args->head_size;
}
