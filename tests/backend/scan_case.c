#include "scan_case.h"

#include "base/numbers.h"
#include "bounded.h"

/* The first three are convolved. */
typedef enum { X, B, C, Z, DT, ROLES } role;
typedef enum { A_LOG, SKIP, DT_BIAS } head_parameter;

enum { TAP_SEED = 100, BIAS_SEED = 110, HEAD_SEED = 120 };

static float input(const void *context, int kind, int sequence, int position, int channel) {
    const scan_case *test = context;
    if (test->poisoned && kind == X && sequence == 1 && position == 5 && channel == 1)
        return NAN;
    float scale = kind == DT && test->sharp ? 120 : 2;
    return scale * noise((uint32_t)(sequence * ROLES + kind), position, channel);
}

static float tap_weight(role kind, int channel, int tap) {
    return noise(TAP_SEED + kind, channel, tap);
}

static float conv_bias(const scan_case *test, role kind, int channel) {
    return test->unbiased ? 0 : noise(BIAS_SEED + kind, 0, channel);
}

static float parameter(head_parameter which, int head) {
    return 2 * noise(HEAD_SEED, (int)which, head) - (which == SKIP ? 0.F : 1.F);
}

static float least_step(const scan_case *test) {
    return test->clamped ? 0.2F : 0;
}

static float most_step(const scan_case *test) {
    return test->clamped ? 0.5F : INFINITY;
}

static infer_range channels_of(const scan_case *test, role kind) {
    infer_range heads = test->heads;
    if (kind == B || kind == C)
        return (infer_range){heads.first / test->group_size * test->state_size,
                             DIVIDE_UP(heads.end, test->group_size) * test->state_size};
    int size = kind == DT ? 1 : test->head_size;
    return (infer_range){heads.first * size, heads.end * size};
}

static int width_of(const scan_case *test, role kind) {
    return channels_of(test, kind).end - channels_of(test, kind).first;
}

step_limits scan_limits(const scan_case *test) {
    step_limits limits = test_device_limits(0);
    limits.scan_width = width_of(test, X) + width_of(test, B) + width_of(test, C);
    return limits;
}

static conv_args make_conv(test_device *dev, const scan_case *test, role kind) {
    int width = width_of(test, kind);
    size_t bytes = (size_t)width * sizeof(float);
    float *weight = test_device_host(dev, test->taps, bytes);
    float *bias = test_device_host(dev, 1, bytes);
    for (int i = 0; i < width; i++) {
        int channel = channels_of(test, kind).first + i;
        bias[i] = conv_bias(test, kind, channel);
        for (int tap = 0; tap < test->taps; tap++)
            weight[i * test->taps + tap] = tap_weight(kind, channel, tap);
    }
    return (conv_args){
        .weight = test_device_upload(dev, weight, bytes * test->taps),
        .bias = test->unbiased ? NULL : test_device_upload(dev, bias, bytes),
        .past = test_device_upload_garbage(dev, bytes * (test->taps - 1) * TEST_SEQUENCES),
    };
}

static const float *make_parameter(test_device *dev, const scan_case *test, head_parameter which) {
    int heads = width_of(test, DT);
    float *values = test_device_host(dev, heads, sizeof(float));
    for (int i = 0; i < heads; i++)
        values[i] = parameter(which, test->heads.first + i);
    return test_device_upload(dev, values, heads * sizeof(float));
}

static scan_args make_layer(test_device *dev, const scan_case *test) {
    size_t slot_bytes = sizeof(float) * width_of(test, X) * test->state_size;
    return (scan_args){
        .x = make_conv(dev, test, X),
        .b = make_conv(dev, test, B),
        .c = make_conv(dev, test, C),
        .a_log = make_parameter(dev, test, A_LOG),
        .skip = make_parameter(dev, test, SKIP),
        .dt_bias = make_parameter(dev, test, DT_BIAS),
        .taps = test->taps,
        .head_size = test->head_size,
        .state_size = test->state_size,
        .group_size = test->group_size,
        .group_offset = test->heads.first % test->group_size,
        .least_step = least_step(test),
        .most_step = most_step(test),
        .state = test_device_upload_garbage(dev, slot_bytes * TEST_SEQUENCES),
    };
}

const float *scan_run(test_device *dev, const scan_case *test, const step_schedule *schedule) {
    int width = width_of(test, X);
    float *results = schedule_results(dev, schedule, width);
    scan_args args = make_layer(dev, test);
    activation *inputs[ROLES] = {&args.x.in, &args.b.in, &args.c.in, &args.z, &args.dt};
    for (int index = 0; index < SCHEDULE_STEPS; index++) {
        batch step = schedule_batch(dev, schedule, index);
        if (step.rows == 0)
            continue;
        tensor out = tensor_new(dev, step.rows, width, test->ragged);
        for (role kind = X; kind < ROLES; kind++)
            *inputs[kind] = schedule_input(dev, &step, channels_of(test, kind), test->ragged, input,
                                           test, kind);
        args.out = out.on_device;
        test_device_step(dev, &step, &(call){OP_SCAN, .scan = args}, 1);
        schedule_collect(dev, schedule, &step, &out, results);
    }
    return results;
}

typedef struct {
    int sequence, position, head;
} place;

static bounded convolve(const scan_case *test, role kind, place at, int channel) {
    bounded sum = {0};
    add_term(&sum, exactly(conv_bias(test, kind, channel)), test->taps + 1);
    for (int back = 0; back < test->taps && back <= at.position; back++) {
        float value = input(test, kind, at.sequence, at.position - back, channel);
        float weight = tap_weight(kind, channel, test->taps - 1 - back);
        add_term(&sum, times(exactly(value), exactly(weight)), test->taps + 1);
    }
    return bounded_silu(sum);
}

static bounded step_at(const scan_case *test, place at) {
    double dt =
        (double)input(test, DT, at.sequence, at.position, at.head) + parameter(DT_BIAS, at.head);
    double step = fmin(fmax(log1p(exp(dt)), least_step(test)), most_step(test));
    return with_relative_error(exactly(step), exp_error(dt) + (fabs(dt) + 4) * F32_ERROR);
}

/* Moves one head's state on by one position, and checks that head's outputs. */
static void check_position(const scan_case *test, place at, bounded *state, const float *got) {
    int size = test->state_size;
    bounded b[MAX_STATE_SIZE];
    bounded c[MAX_STATE_SIZE];
    for (int i = 0; i < size; i++) {
        b[i] = convolve(test, B, at, at.head / test->group_size * size + i);
        c[i] = convolve(test, C, at, at.head / test->group_size * size + i);
    }
    bounded step = step_at(test, at);
    bounded rate = bounded_exp(exactly(parameter(A_LOG, at.head)));
    bounded decay = bounded_exp(times(step, (bounded){-rate.value, rate.error}));
    for (int within = 0; within < test->head_size; within++, state += size) {
        int channel = at.head * test->head_size + within;
        bounded x = convolve(test, X, at, channel);
        bounded sum = {0};
        add_term(&sum, times(x, exactly(parameter(SKIP, at.head))), size + 1);
        for (int i = 0; i < size; i++) {
            bounded next = {0};
            add_term(&next, times(state[i], decay), 1);
            add_term(&next, times(times(step, x), b[i]), 1);
            state[i] = next;
            add_term(&sum, times(next, c[i]), size + 1);
        }
        bounded gate = bounded_silu(exactly(input(test, Z, at.sequence, at.position, channel)));
        bounded wanted = times(sum, gate);
        check_close("scan", at.position, channel, got[within], wanted.value, wanted.error);
    }
}

void scan_check(test_device *dev, const scan_case *test, const step_schedule *schedule,
                const float *got) {
    size_t cells = (size_t)test->head_size * test->state_size;
    for (place at = {0}; at.sequence < SCHEDULE_SEQUENCES; at.sequence++) {
        bounded *states = test_device_host(dev, cells * width_of(test, DT), sizeof(bounded));
        int length = schedule_length(schedule, at.sequence, SCHEDULE_STEPS);
        for (at.position = 0; at.position < length; at.position++) {
            for (at.head = test->heads.first; at.head < test->heads.end; at.head++) {
                check_position(test, at, states + cells * (at.head - test->heads.first), got);
                got += test->head_size;
            }
        }
    }
}
