#include "delta_case.h"

#include <math.h>

#include "base/numbers.h"

/* The first three are convolved. */
typedef enum { Q, K, V, Z, B, A, ROLES } role;
typedef enum { A_LOG, DT_BIAS, GAIN } parameter_kind;

enum { TAP_SEED = 100, PARAMETER_SEED = 110, SHARP = 120, SATURATED = 12 };
#define EPSILON 1e-5F

static float input(const void *context, int kind, int sequence, int position, int channel) {
    const delta_case *test = context;
    uint32_t seed = (uint32_t)(sequence * ROLES + kind);
    float value = 2 * noise(seed, position, channel);
    if (test->keyless && kind <= K)
        return 0;
    if (test->repeated && kind == K)
        return 2 * noise(seed, 0, channel) + value / 16;
    if (test->repeated && kind >= B)
        return value + (kind == B ? SATURATED : -SATURATED);
    return test->sharp && kind >= B ? SHARP * value : value;
}

static float tap_weight(role kind, int channel, int tap) {
    return noise(TAP_SEED + kind, channel, tap);
}

/* Every other head decays slowly enough for its state to outlast several chunks. */
static float parameter(parameter_kind which, int index) {
    return 2 * noise(PARAMETER_SEED, (int)which, index) - (which == A_LOG && index % 2 ? 5.F : 0.F);
}

static infer_range channels_of(const delta_case *test, role kind) {
    infer_range heads = test->heads;
    if (kind <= K)
        return (infer_range){heads.first / test->group_size * test->key_size,
                             DIVIDE_UP(heads.end, test->group_size) * test->key_size};
    int size = kind >= B ? 1 : test->value_size;
    return (infer_range){heads.first * size, heads.end * size};
}

static int width_of(const delta_case *test, role kind) {
    return channels_of(test, kind).end - channels_of(test, kind).first;
}

step_limits delta_limits(const delta_case *test) {
    step_limits limits = test_device_limits(0);
    limits.delta = (delta_sizes){width_of(test, K) / test->key_size, width_of(test, A),
                                 test->key_size, test->value_size};
    return limits;
}

static conv_args make_conv(test_device *dev, const delta_case *test, role kind) {
    int width = width_of(test, kind);
    size_t bytes = (size_t)width * sizeof(float);
    float *weight = test_device_host(dev, test->taps, bytes);
    for (int i = 0; i < width * test->taps; i++)
        weight[i] =
            tap_weight(kind, channels_of(test, kind).first + i / test->taps, i % test->taps);
    return (conv_args){
        .weight = test_device_upload(dev, weight, bytes * test->taps),
        .past = test_device_upload_garbage(dev, bytes * (test->taps - 1) * TEST_SEQUENCES),
    };
}

static const float *make_parameter(test_device *dev, parameter_kind which, infer_range range) {
    size_t count = (size_t)(range.end - range.first);
    float *values = test_device_host(dev, count, sizeof(float));
    for (int i = range.first; i < range.end; i++)
        values[i - range.first] = parameter(which, i);
    return test_device_upload(dev, values, count * sizeof(float));
}

static delta_args make_layer(test_device *dev, const delta_case *test) {
    size_t slot_bytes = sizeof(float) * width_of(test, V) * delta_padded(test->key_size);
    return (delta_args){
        .q = make_conv(dev, test, Q),
        .k = make_conv(dev, test, K),
        .v = make_conv(dev, test, V),
        .a_log = make_parameter(dev, A_LOG, test->heads),
        .dt_bias = make_parameter(dev, DT_BIAS, test->heads),
        .gain = make_parameter(dev, GAIN, (infer_range){0, test->value_size}),
        .epsilon = EPSILON,
        .taps = test->taps,
        .key_size = test->key_size,
        .value_size = test->value_size,
        .group_size = test->group_size,
        .group_offset = test->heads.first % test->group_size,
        .state = test_device_upload_garbage(dev, slot_bytes * TEST_SEQUENCES),
    };
}

const float *delta_run(test_device *dev, const delta_case *test, const step_schedule *schedule) {
    int width = width_of(test, V);
    float *results = schedule_results(dev, schedule, width);
    delta_args args = make_layer(dev, test);
    activation *inputs[ROLES] = {&args.q.in, &args.k.in, &args.v.in, &args.z, &args.b, &args.a};
    for (int index = 0; index < SCHEDULE_STEPS; index++) {
        batch step = schedule_batch(dev, schedule, index);
        if (step.rows == 0)
            continue;
        tensor out = tensor_new(dev, step.rows, width, test->ragged);
        for (role kind = Q; kind < ROLES; kind++)
            *inputs[kind] = schedule_input(dev, &step, channels_of(test, kind), test->ragged, input,
                                           test, kind);
        args.out = out.on_device;
        test_device_step(dev, &step, &(call){OP_DELTA, .delta = args}, 1);
        schedule_collect(dev, schedule, &step, &out, results);
    }
    return results;
}

typedef struct {
    int sequence, position, head;
} place;

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double dot(const double *a, const double *b, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

static double convolve(const delta_case *test, role kind, place at, int channel) {
    double sum = 0;
    for (int back = 0; back < test->taps && back <= at.position; back++)
        sum += (double)input(test, kind, at.sequence, at.position - back, channel) *
               tap_weight(kind, channel, test->taps - 1 - back);
    return sum * sigmoid(sum);
}

static void unit_head(const delta_case *test, role kind, place at, double *head) {
    int size = test->key_size;
    for (int i = 0; i < size; i++)
        head[i] = convolve(test, kind, at, at.head / test->group_size * size + i);
    double length = sqrt(dot(head, head, size) + DELTA_NORM_EPSILON);
    for (int i = 0; i < size; i++)
        head[i] /= length;
}

/* Moves one head's state, [value size][key size], on by one position, and gives its results. */
static void advance(const delta_case *test, place at, double *state, double *results) {
    int size = test->key_size;
    double q[MAX_STATE_SIZE], k[MAX_STATE_SIZE];
    unit_head(test, Q, at, q);
    unit_head(test, K, at, k);
    double a =
        (double)input(test, A, at.sequence, at.position, at.head) + parameter(DT_BIAS, at.head);
    double decay = exp(-exp((double)parameter(A_LOG, at.head)) * log1p(exp(a)));
    double beta = sigmoid(input(test, B, at.sequence, at.position, at.head));
    for (int channel = 0; channel < test->value_size; channel++, state += size) {
        for (int i = 0; i < size; i++)
            state[i] *= decay;
        double v = convolve(test, V, at, at.head * test->value_size + channel);
        double change = beta * (v - dot(state, k, size));
        for (int i = 0; i < size; i++)
            state[i] += k[i] * change;
        results[channel] = dot(state, q, size) / sqrt(size);
    }
}

static void check_position(const delta_case *test, place at, double *state, const float *got,
                           double bound) {
    const double faded = 0x1p-60; /* a device may forget what is smaller */
    int size = test->value_size, cells = size * test->key_size;
    double results[MAX_STATE_SIZE];
    advance(test, at, state, results);
    double scale = 1 / sqrt(dot(results, results, size) / size + EPSILON);
    double most = sqrt(dot(state, state, cells) / cells);
    for (int i = 0; i < size; i++) {
        int channel = at.head * size + i;
        double z = input(test, Z, at.sequence, at.position, channel);
        double factor = scale * parameter(GAIN, i) * z * sigmoid(z);
        /* An error in the norm's scale reaches each result in proportion to its size. */
        double error = bound * most * (1 + fabs(results[i]) * scale) + faded;
        check_close("delta", at.position, channel, got[i], results[i] * factor,
                    error * fabs(factor));
    }
}

void delta_check(test_device *dev, const delta_case *test, const step_schedule *schedule,
                 const float *got, double bound) {
    size_t cells = (size_t)test->key_size * test->value_size;
    for (place at = {0}; at.sequence < SCHEDULE_SEQUENCES; at.sequence++) {
        double *states = test_device_host(dev, cells * width_of(test, A), sizeof(double));
        int length = schedule_length(schedule, at.sequence, SCHEDULE_STEPS);
        for (at.position = 0; at.position < length; at.position++) {
            for (at.head = test->heads.first; at.head < test->heads.end; at.head++) {
                check_position(test, at, states + cells * (at.head - test->heads.first), got,
                               bound);
                got += test->value_size;
            }
        }
    }
}
