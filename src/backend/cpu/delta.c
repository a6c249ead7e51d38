/* Gated DeltaNet. Each value head takes a few rows at a time. */
#include "backend/cpu/mixer.h"

enum { Q, K, V };

static int key_channel(const delta_args *args, int head) {
    return (head + args->group_offset) / args->group_size * args->key_size;
}

static delta_row prepare_row(const mixer_job *job, const mixer_task *task, float rate, int row) {
    const delta_args *args = job->args;
    int head = task->index, channel = head * args->value_size;
    float a = mixer_input(args->a, args->logged_a, task->rows, row)[head];
    float b = mixer_input(args->b, args->logged_b, task->rows, row)[head];
    return (delta_row){
        .q = convolved_row(job->convolved[Q], task, row) + key_channel(args, head),
        .k = convolved_row(job->convolved[K], task, row) + key_channel(args, head),
        .v = convolved_row(job->convolved[V], task, row) + channel,
        .out = row_of(args->out, result_row(task, row)) + channel,
        .decay = expf(-rate * softplus(a + args->dt_bias[head])),
        .beta = times_sigmoid(1, b),
    };
}

static void prefetch(const float *values, int count) {
    for (int i = 0; i < count; i += CACHE_LINE / sizeof(float))
        __builtin_prefetch(values + i, 0, 2);
}

/* A head's part of a row is too short for the hardware to see coming. */
static void prefetch_row(const mixer_job *job, const mixer_task *task, int row) {
    const delta_args *args = job->args;
    int head = task->index, channel = head * args->value_size;
    prefetch(convolved_row(job->convolved[Q], task, row) + key_channel(args, head), args->key_size);
    prefetch(convolved_row(job->convolved[K], task, row) + key_channel(args, head), args->key_size);
    prefetch(convolved_row(job->convolved[V], task, row) + channel, args->value_size);
    prefetch(row_of(args->z, row) + channel, args->value_size);
    prefetch(row_of(args->out, row) + channel, args->value_size);
}

static void norm_and_gate(const mixer_job *job, int head, int row) {
    const delta_args *args = job->args;
    int channel = head * args->value_size;
    float *out = row_of(args->out, row) + channel;
    job->self->kernels->norm(out, out, args->gain, args->value_size, args->epsilon);
    job->self->kernels->pointwise(FN_SWIGLU, out, row_of(args->z, row) + channel, out,
                                  args->value_size);
}

// NOLINTNEXTLINE(readability-non-const-parameter): the kernel writes to it
static void run_rows(const mixer_job *job, const mixer_task *task, float *state,
                     infer_range range) {
    const delta_args *args = job->args;
    delta_head head = {state, args->key_size, args->value_size};
    float rate = expf(args->a_log[task->index]);
    for (int first = range.first, end = range.end; first < end; first += DELTA_ROWS) {
        delta_row rows[DELTA_ROWS];
        int count = MIN(DELTA_ROWS, end - first);
        for (int i = 0; i < count; i++)
            rows[i] = prepare_row(job, task, rate, first + i);
        for (int row = result_row(task, first + count); row < MIN(first + 2 * count, end); row++)
            prefetch_row(job, task, row);
        job->self->kernels->delta(&head, rows, count);
        for (int row = result_row(task, first); row < first + count; row++)
            norm_and_gate(job, task->index, row);
    }
}

size_t cpu_delta_width(delta_sizes sizes) {
    return 2 * (size_t)sizes.key_heads * (size_t)sizes.key_size +
           (size_t)sizes.value_heads * (size_t)sizes.value_size;
}

void cpu_delta(const cpu_device *self, const delta_args *args) {
    mixer_job job = {
        .self = self,
        .args = args,
        .run_head = run_rows,
        .convolutions = {&args->q, &args->k, &args->v},
        .taps = args->taps,
        .heads = args->out.width / args->value_size,
        .state = args->state,
        .head_floats = (size_t)args->value_size * (size_t)delta_padded(args->key_size),
        .gates = {{args->a, args->logged_a}, {args->b, args->logged_b}},
    };
    cpu_run_mixer(&job);
}
