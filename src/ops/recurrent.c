#include "ops/recurrent.h"

#include "base/numbers.h"
#include "ops/shard.h"

/* A mixer's state is the past rows of each convolution, and then the heads' own. */
enum { HEAD_STATE = CONVOLUTIONS };

static op_state mixer_state(const infer_range *convolved, int taps, size_t head_elements,
                            int gates) {
    op_state state = {STATE_RECURRENT, .elements[HEAD_STATE] = head_elements,
                      .logged_floats = (size_t)gates};
    for (int i = 0; i < CONVOLUTIONS; i++) {
        state.elements[i] = (size_t)range_size(convolved[i]) * (size_t)(taps - 1);
        state.logged_floats += (size_t)range_size(convolved[i]);
    }
    return state;
}

/* The logs lie in the order of their inputs. No gate `z` has one, as a replay gives no results. */
static float *log_of(const op_memory *at, int input, int z) {
    size_t before = 0;
    for (int i = 0; i < input; i++)
        before += i == z ? 0 : (size_t)at->in[i].width;
    return at->log ? at->log + before * at->log_rows : NULL;
}

/* ---- Mamba's scan ---- */

static int scan_taps(const op_shard *s) {
    return range_size(s->weights[SCAN_TAPS].columns);
}

static size_t head_state_elements(const op_shard *s) {
    return (size_t)range_size(s->out) * (size_t)input_axis(s, SCAN_B)->unit;
}

op_state scan_state(const op_shard *s) {
    return mixer_state(s->in + SCAN_X, scan_taps(s), head_state_elements(s),
                       range_size(s->in[SCAN_DT]));
}

void scan_workspace(const op_shard *s, step_limits *limits) {
    int width = range_size(s->in[SCAN_X]) + range_size(s->in[SCAN_B]) + range_size(s->in[SCAN_C]);
    limits->scan_width = MAX(limits->scan_width, width);
    int head_floats = input_axis(s, SCAN_X)->unit * input_axis(s, SCAN_B)->unit;
    limits->scan_head_floats = MAX(limits->scan_head_floats, head_floats);
}

/* Each element of a head's state is decayed, added to, and read out. */
op_cost scan_cost(const op_shard *s) {
    return (op_cost){.row_flops = (double)head_state_elements(s) * (1 + 2 * MULTIPLY_ADD_FLOPS)};
}

static conv_args convolution(const op_memory *at, int i) {
    return (conv_args){at->in[SCAN_X + i], at->arrays[SCAN_TAPS + i],
                       at->arrays[SCAN_CONV_BIASES + i], at->state[i],
                       log_of(at, SCAN_X + i, SCAN_Z)};
}

void bind_scan(const op_shard *s, const op_memory *at, call *to) {
    to->scan = (scan_args){
        .x = convolution(at, 0),
        .b = convolution(at, 1),
        .c = convolution(at, 2),
        .z = at->in[SCAN_Z],
        .dt = at->in[SCAN_DT],
        .out = at->out,
        .a_log = at->arrays[SCAN_A_LOG],
        .skip = at->arrays[SCAN_SKIP],
        .dt_bias = at->arrays[SCAN_DT_BIAS],
        .taps = scan_taps(s),
        .head_size = input_axis(s, SCAN_X)->unit,
        .state_size = input_axis(s, SCAN_B)->unit,
        .group_size = group_size(s, SCAN_X, SCAN_B),
        .group_offset = group_offset(s, SCAN_X, SCAN_B),
        .least_step = s->op->scan.least_step,
        .most_step = s->op->scan.most_step,
        .state = at->state[HEAD_STATE],
        .logged_dt = log_of(at, SCAN_DT, SCAN_Z),
    };
}

/* ---- Gated DeltaNet ---- */

static int delta_taps(const op_shard *s) {
    return range_size(s->weights[DELTA_TAPS].columns);
}

op_state delta_state(const op_shard *s) {
    size_t keys = (size_t)delta_padded(input_axis(s, DELTA_K)->unit);
    return mixer_state(s->in + DELTA_Q, delta_taps(s), (size_t)range_size(s->out) * keys,
                       range_size(s->in[DELTA_B]) + range_size(s->in[DELTA_A]));
}

void delta_workspace(const op_shard *s, step_limits *limits) {
    delta_sizes *most = &limits->delta;
    int key_size = input_axis(s, DELTA_K)->unit, value_size = input_axis(s, DELTA_V)->unit;
    most->key_heads = MAX(most->key_heads, range_size(s->in[DELTA_K]) / key_size);
    most->value_heads = MAX(most->value_heads, range_size(s->in[DELTA_V]) / value_size);
    most->key_size = MAX(most->key_size, key_size);
    most->value_size = MAX(most->value_size, value_size);
}

/* Each element of a head's state is read by k and by q, and added to. */
op_cost delta_cost(const op_shard *s) {
    double elements = (double)range_size(s->out) * input_axis(s, DELTA_K)->unit;
    return (op_cost){.row_flops = elements * 3 * MULTIPLY_ADD_FLOPS};
}

static conv_args delta_convolution(const op_memory *at, int input) {
    return (conv_args){at->in[input], at->arrays[DELTA_TAPS + input], NULL, at->state[input],
                       log_of(at, input, DELTA_Z)};
}

void bind_delta(const op_shard *s, const op_memory *at, call *to) {
    to->delta = (delta_args){
        .q = delta_convolution(at, DELTA_Q),
        .k = delta_convolution(at, DELTA_K),
        .v = delta_convolution(at, DELTA_V),
        .z = at->in[DELTA_Z],
        .b = at->in[DELTA_B],
        .a = at->in[DELTA_A],
        .out = at->out,
        .a_log = at->arrays[DELTA_A_LOG],
        .dt_bias = at->arrays[DELTA_DT_BIAS],
        .gain = at->arrays[DELTA_GAIN],
        .epsilon = s->op->delta.epsilon,
        .taps = delta_taps(s),
        .key_size = input_axis(s, DELTA_K)->unit,
        .value_size = input_axis(s, DELTA_V)->unit,
        .group_size = group_size(s, DELTA_V, DELTA_K),
        .group_offset = group_offset(s, DELTA_V, DELTA_K),
        .state = at->state[HEAD_STATE],
        .logged_b = log_of(at, DELTA_B, DELTA_Z),
        .logged_a = log_of(at, DELTA_A, DELTA_Z),
    };
}
