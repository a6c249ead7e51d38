/* The functions of a pointwise op. Every kernel that applies one, on any device, takes it from
 * here: the op's own, a matmul's epilogue, and the experts'. */
#pragma once

#include <math.h>
#include <stdbool.h>

#include "base/dtype.h"

typedef enum {
    FN_SWIGLU,
    FN_RELU2,
    FN_GEGLU,          /* with tanh's approximation of GELU */
    FN_CLAMPED_SWIGLU, /* with a steeper gate, limits on both inputs, and 1 added to the second */
    FN_SIGMOID_GATE,
} pointwise_fn;
enum { POINTWISE_FNS = FN_SIGMOID_GATE + 1 };

#define SWIGLU_LIMIT 7.0F
#define SWIGLU_SLOPE 1.702F
/* 0.5 x (1 + tanh(z)) is x sigmoid(2 z), and 2 z is x (GELU_LINEAR + GELU_CUBIC x^2). */
#define GELU_LINEAR 1.5957691216F
#define GELU_CUBIC 0.0713548163F

static inline const char *pointwise_name(pointwise_fn fn) {
    static const char *const names[POINTWISE_FNS] = {"swiglu", "relu2", "geglu", "clamped_swiglu",
                                                     "sigmoid_gate"};
    return names[fn];
}

/* Whether it has a second input, for which the first is a gate. */
ON_ANY_DEVICE static inline bool pointwise_is_gated(pointwise_fn fn) {
    return fn != FN_RELU2;
}

ON_ANY_DEVICE static inline float times_sigmoid(float x, float of) {
    return x / (1.0F + expf(-of));
}

ON_ANY_DEVICE static inline float silu(float x) {
    return times_sigmoid(x, x);
}

/* Each keeps a NaN. `y` counts only if it is gated. */
ON_ANY_DEVICE static inline float pointwise_value(pointwise_fn fn, float x, float y) {
    switch (fn) {
    case FN_SWIGLU:
        return silu(x) * y;
    case FN_RELU2:
        return x < 0.0F ? 0.0F : x * x;
    case FN_GEGLU:
        return times_sigmoid(x, x * (GELU_LINEAR + GELU_CUBIC * x * x)) * y;
    case FN_CLAMPED_SWIGLU:
        x = x > SWIGLU_LIMIT ? SWIGLU_LIMIT : x;
        y = fabsf(y) > SWIGLU_LIMIT ? copysignf(SWIGLU_LIMIT, y) : y;
        return times_sigmoid(x, SWIGLU_SLOPE * x) * (y + 1.0F);
    case FN_SIGMOID_GATE:
        return times_sigmoid(y, x);
    }
    return NAN;
}
