/* The kernels that work along a row. A row's tail runs the same code, so it rounds the same way. */
#pragma once

#include <math.h>

#include "cpu/vector/vector.h"
#include "pointwise.h"

static void add(float *out, const float *a, const float *b, int count) {
    for (int i = 0; i < count; i += LANES) {
        int left = count - i;
        store_some(out + i, load_some(a + i, left) + load_some(b + i, left), left);
    }
}

static inline vector vector_times_sigmoid(vector x, vector of) {
    return x / (1 + exponential(-of));
}

static inline vector vector_silu(vector x) {
    return vector_times_sigmoid(x, x);
}

static inline vector at_most(float limit, vector x) {
    return -larger(broadcast(-limit), -x);
}

static inline vector vector_pointwise(pointwise_fn fn, vector x, vector y) {
    switch (fn) {
    case FN_SWIGLU:
        return vector_silu(x) * y;
    case FN_RELU2:
        x = larger(broadcast(0), x);
        return x * x;
    case FN_GEGLU:
        return vector_times_sigmoid(x, x * (GELU_LINEAR + GELU_CUBIC * x * x)) * y;
    case FN_CLAMPED_SWIGLU:
        x = at_most(SWIGLU_LIMIT, x);
        y = larger(broadcast(-SWIGLU_LIMIT), at_most(SWIGLU_LIMIT, y));
        return vector_times_sigmoid(x, SWIGLU_SLOPE * x) * (y + 1);
    case FN_SIGMOID_GATE:
        return vector_times_sigmoid(y, x);
    }
    return broadcast(NAN);
}

static void pointwise(pointwise_fn fn, float *out, const float *x, const float *y, int count) {
    for (int i = 0; i < count; i += LANES) {
        int left = count - i;
        store_some(out + i, vector_pointwise(fn, load_some(x + i, left), load_some(y + i, left)),
                   left);
    }
}

static void scale_by(float *out, const float *in, float factor, int count) {
    for (int i = 0; i < count; i += LANES)
        store_some(out + i, load_some(in + i, count - i) * factor, count - i);
}

static void add_scaled(float *sums, const float *in, float scale, int count) {
    for (int i = 0; i < count; i += LANES) {
        int left = count - i;
        vector x = load_some(in + i, left);
        store_some(sums + i, multiply_add(x, broadcast(scale), load_some(sums + i, left)), left);
    }
}

static void norm(float *out, const float *in, const float *weight, int count, float epsilon) {
    vector squares = broadcast(0);
    for (int i = 0; i < count; i += LANES) {
        vector x = load_some(in + i, count - i);
        squares = multiply_add(x, x, squares);
    }
    float scale = 1 / sqrtf(lane_sum(squares) / (float)count + epsilon);
    for (int i = 0; i < count; i += LANES) {
        int left = count - i;
        vector normed = load_some(in + i, left) * scale;
        if (weight)
            normed *= load_some(weight + i, left);
        store_some(out + i, normed, left);
    }
}

static void rotate(float *head, const float *cos_sin, int pairs) {
    for (int i = 0; i < pairs; i += LANES) {
        int left = pairs - i;
        vector x = load_some(head + i, left);
        vector y = load_some(head + pairs + i, left);
        vector cosine = load_some(cos_sin + i, left);
        vector sine = load_some(cos_sin + pairs + i, left);
        store_some(head + i, multiply_add(x, cosine, -(y * sine)), left);
        store_some(head + pairs + i, multiply_add(y, cosine, x * sine), left);
    }
}
