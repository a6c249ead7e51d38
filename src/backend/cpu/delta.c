/* Gated DeltaNet in two passes over each sequence's rows: the convolutions, and then each value
 * head, a few rows at a time. */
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

static delta_row prepare_row(const delta_job *job, const mixer_task *task, float rate, int row) {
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
static void prefetch_row(const delta_job *job, const mixer_task *task, int row) {
    const delta_args *args = job->args;
    int head = task->index, channel = head * args->value_size;
    prefetch(convolved_row(job->convolved[Q], task, row) + key_channel(args, head), args->key_size);
    prefetch(convolved_row(job->convolved[K], task, row) + key_channel(args, head), args->key_size);
    prefetch(convolved_row(job->convolved[V], task, row) + channel, args->value_size);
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

static void run_rows(const delta_job *job, const mixer_task *task, const delta_head *head,
                     int first, int end) {
    float rate = expf(job->args->a_log[task->index]);
    for (; first < end; first += DELTA_ROWS) {
        delta_row rows[DELTA_ROWS];
        int count = MIN(DELTA_ROWS, end - first);
        for (int i = 0; i < count; i++)
            rows[i] = prepare_row(job, task, rate, first + i);
        for (int row = result_row(task, first + count); row < MIN(first + 2 * count, end); row++)
            prefetch_row(job, task, row);
        job->self->kernels->delta(head, rows, count);
        for (int row = result_row(task, first); row < first + count; row++)
            norm_and_gate(job, task->index, row);
    }
}

static void run_one_head(const void *context, int number, int thread) {
    const delta_job *job = context;
    const delta_args *args = job->args;
    mixer_task task = find_mixer_task(&job->self->step, number);
    sequence_rows rows = task.rows;
    size_t floats = (size_t)args->value_size * (size_t)delta_padded(args->key_size);
    delta_head head = {args->state +
                           ((size_t)rows.slot * (size_t)job->heads + (size_t)task.index) * floats,
                       args->key_size, args->value_size};
    if (task.fresh)
        memset(head.state, 0, floats * sizeof(float));
    run_rows(job, &task, &head, rows.begin, rows.first_draft);
    if (rows.first_draft == rows.end)
        return;
    head.state = memcpy(cpu_scratch(job->self, thread), head.state, floats * sizeof(float));
    run_rows(job, &task, &head, rows.first_draft, rows.end);
    log_drafts(args->a, args->logged_a, rows, task.index, 1);
    log_drafts(args->b, args->logged_b, rows, task.index, 1);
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
