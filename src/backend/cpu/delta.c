/* Gated DeltaNet in two passes over each sequence's rows: the convolutions, and then each value
 * head, a chunk of rows at a time. */
#include "backend/cpu/mixer.h"

enum { Q, K, V };

typedef struct {
    const cpu_device *self;
    const delta_args *args;
    activation convolved[CONVOLUTIONS];
    int heads;
} delta_job;

static int key_channel(const delta_args *args, int head) {
    return (head + args->group_offset) / args->group_size * args->key_size;
}

static delta_row prepare_row(const delta_job *job, int head, float rate, int row) {
    const delta_args *args = job->args;
    int channel = head * args->value_size;
    return (delta_row){
        .q = row_of(job->convolved[Q], row) + key_channel(args, head),
        .k = row_of(job->convolved[K], row) + key_channel(args, head),
        .v = row_of(job->convolved[V], row) + channel,
        .out = row_of(args->out, row) + channel,
        .decay = expf(-rate * softplus(row_of(args->a, row)[head] + args->dt_bias[head])),
        .beta = times_sigmoid(1, row_of(args->b, row)[head]),
    };
}

static void prefetch(const float *values, int count) {
    for (int i = 0; i < count; i += CACHE_LINE / sizeof(float))
        __builtin_prefetch(values + i, 0, 2);
}

/* A head's part of a row is too short for the hardware to see coming. */
static void prefetch_row(const delta_job *job, int head, int row) {
    const delta_args *args = job->args;
    int channel = head * args->value_size;
    prefetch(row_of(job->convolved[Q], row) + key_channel(args, head), args->key_size);
    prefetch(row_of(job->convolved[K], row) + key_channel(args, head), args->key_size);
    prefetch(row_of(job->convolved[V], row) + channel, args->value_size);
    prefetch(row_of(args->z, row) + channel, args->value_size);
    prefetch(row_of(args->out, row) + channel, args->value_size);
}

static void norm_and_gate(const delta_job *job, int head, int row) {
    const delta_args *args = job->args;
    int channel = head * args->value_size;
    float *out = row_of(args->out, row) + channel;
    job->self->kernels->norm(out, out, args->gain, args->value_size, args->epsilon);
    job->self->kernels->pointwise(FN_SWIGLU, out, row_of(args->z, row) + channel, out,
                                  args->value_size);
}

static void run_one_head(const void *context, int task, int thread) {
    (void)thread;
    const delta_job *job = context;
    const delta_args *args = job->args;
    sequence_view sequence = view_sequence(&job->self->step, task % job->self->step.sequences);
    int index = task / job->self->step.sequences;
    size_t floats = (size_t)args->value_size * (size_t)delta_padded(args->key_size);
    delta_head head = {args->state + (sequence.slot * (size_t)job->heads + (size_t)index) * floats,
                       args->key_size, args->value_size};
    if (sequence.fresh)
        memset(head.state, 0, floats * sizeof(float));
    /* A row's bits depend on its place in a chunk, and so on where its step began. */
    int chunk = job->self->group->deterministic ? 1 : DELTA_ROWS;
    float rate = expf(args->a_log[index]);
    for (int first = sequence.first_row, end = first + sequence.rows; first < end; first += chunk) {
        delta_row rows[DELTA_ROWS];
        int count = MIN(chunk, end - first);
        for (int i = 0; i < count; i++)
            rows[i] = prepare_row(job, index, rate, first + i);
        for (int row = first + chunk; row < MIN(first + 2 * chunk, end); row++)
            prefetch_row(job, index, row);
        job->self->kernels->delta(&head, rows, count);
        for (int i = 0; i < count; i++)
            norm_and_gate(job, index, first + i);
    }
}

size_t cpu_delta_width(delta_sizes sizes) {
    return 2 * (size_t)sizes.key_heads * (size_t)sizes.key_size +
           (size_t)sizes.value_heads * (size_t)sizes.value_size;
}

void cpu_delta(const cpu_device *self, const delta_args *args) {
    delta_job job = {self, args, .heads = args->out.width / args->value_size};
    cpu_convolve(self, (const conv_args *[]){&args->q, &args->k, &args->v}, args->taps,
                 job.convolved);
    pool_run(self->workers, run_one_head, &job, job.heads * self->step.sequences);
}
