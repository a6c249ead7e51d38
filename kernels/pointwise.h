/* The functions of a pointwise op. Every kernel that applies one, on any device, takes it from
 * here: the op's own, a matmul's epilogue, and the experts'. */
#pragma once

#include <math.h>
#include <stdbool.h>

#include "base/dtype.h"

typedef enum { FN_SWIGLU, FN_RELU2 } pointwise_fn;
enum { POINTWISE_FNS = FN_RELU2 + 1 };

static inline const char *pointwise_name(pointwise_fn fn) {
    static const char *const names[POINTWISE_FNS] = {"swiglu", "relu2"};
    return names[fn];
}

/* Whether it has a second input, for which the first is a gate. */
ON_ANY_DEVICE static inline bool pointwise_is_gated(pointwise_fn fn) {
    return fn == FN_SWIGLU;
}

ON_ANY_DEVICE static inline float silu(float x) {
    return x / (1.0F + expf(-x));
}

/* Each keeps a NaN. `y` counts only if it is gated. */
ON_ANY_DEVICE static inline float pointwise_value(pointwise_fn fn, float x, float y) {
    switch (fn) {
    case FN_SWIGLU:
        return silu(x) * y;
    case FN_RELU2:
        return x < 0.0F ? 0.0F : x * x;
    }
    return NAN;
}
