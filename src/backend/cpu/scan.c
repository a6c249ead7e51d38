/* A Mamba-2 mixer in two passes over each sequence's rows: blocks of channels are convolved, and
 * then each head is scanned while its state stays in the L1 cache. */
#include <float.h>

#include "backend/cpu/mixer.h"

enum { X, B, C };

typedef struct {
    const cpu_device *self;
    const scan_args *args;
    activation convolved[CONVOLUTIONS];
    int heads;
} scan_job;

static scan_row prepare_row(const scan_job *job, const mixer_task *task, float rate, int row) {
    const scan_args *args = job->args;
    int head = task->index, channel = head * args->head_size;
    int group_start = (head + args->group_offset) / args->group_size * args->state_size;
    float step = softplus(mixer_input(args->dt, args->logged_dt, task->rows, row)[head] +
                          args->dt_bias[head]);
    if (step < args->least_step)
        step = args->least_step;
    if (step > args->most_step)
        step = args->most_step;
    float decay = expf(-step * rate);
    return (scan_row){
        .x = convolved_row(job->convolved[X], task, row) + channel,
        .b = convolved_row(job->convolved[B], task, row) + group_start,
        .c = convolved_row(job->convolved[C], task, row) + group_start,
        .z = row_of(args->z, result_row(task, row)) + channel,
        .out = row_of(args->out, result_row(task, row)) + channel,
        .step = step,
        .decay = decay < FLT_MIN ? 0 : decay, /* a subnormal would slow each multiplication */
    };
}

static void scan_rows(const scan_job *job, const mixer_task *task, const scan_head *head, int first,
                      int end) {
    float rate = expf(job->args->a_log[task->index]);
    for (; first < end; first += SCAN_ROWS) {
        scan_row rows[SCAN_ROWS];
        int count = MIN(SCAN_ROWS, end - first);
        for (int i = 0; i < count; i++)
            rows[i] = prepare_row(job, task, rate, first + i);
        job->self->kernels->scan(head, rows, count);
    }
}

static void scan_one_head(const void *context, int number, int thread) {
    const scan_job *job = context;
    const scan_args *args = job->args;
    mixer_task task = find_mixer_task(&job->self->step, number);
    sequence_rows rows = task.rows;
    size_t floats = (size_t)args->head_size * (size_t)args->state_size;
    scan_head head = {
        .state =
            args->state + ((size_t)rows.slot * (size_t)job->heads + (size_t)task.index) * floats,
        .head_size = args->head_size,
        .state_size = args->state_size,
        .skip = args->skip[task.index],
    };
    if (task.fresh)
        memset(head.state, 0, floats * sizeof(float));
    scan_rows(job, &task, &head, rows.begin, rows.first_draft);
    if (rows.first_draft == rows.end)
        return;
    head.state = memcpy(cpu_scratch(job->self, thread), head.state, floats * sizeof(float));
    scan_rows(job, &task, &head, rows.first_draft, rows.end);
    log_drafts(args->dt, args->logged_dt, rows, task.index, 1);
}

void cpu_scan(const cpu_device *self, const scan_args *args) {
    scan_job job = {self, args, .heads = args->out.width / args->head_size};
    cpu_convolve(self, (const conv_args *[]){&args->x, &args->b, &args->c}, args->taps,
                 job.convolved);
    pool_run(self->workers, scan_one_head, &job, job.heads * self->step.sequences);
}
