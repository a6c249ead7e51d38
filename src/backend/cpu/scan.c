/* A Mamba-2 mixer. Each head is scanned while its state stays in the L1 cache. */
#include <float.h>

#include "backend/cpu/mixer.h"

enum { X, B, C };

static scan_row prepare_row(const mixer_job *job, const mixer_task *task, float rate, int row) {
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

// NOLINTNEXTLINE(readability-non-const-parameter): the kernel writes to it
static void scan_rows(const mixer_job *job, const mixer_task *task, float *state,
                      infer_range range) {
    const scan_args *args = job->args;
    scan_head head = {.state = state,
                      .head_size = args->head_size,
                      .state_size = args->state_size,
                      .skip = args->skip[task->index]};
    float rate = expf(args->a_log[task->index]);
    for (int first = range.first; first < range.end; first += SCAN_ROWS) {
        scan_row rows[SCAN_ROWS];
        int count = MIN(SCAN_ROWS, range.end - first);
        for (int i = 0; i < count; i++)
            rows[i] = prepare_row(job, task, rate, first + i);
        job->self->kernels->scan(&head, rows, count);
    }
}

void cpu_scan(const cpu_device *self, const scan_args *args) {
    mixer_job job = {
        .self = self,
        .args = args,
        .run_head = scan_rows,
        .convolutions = {&args->x, &args->b, &args->c},
        .taps = args->taps,
        .heads = args->out.width / args->head_size,
        .state = args->state,
        .head_floats = (size_t)args->head_size * (size_t)args->state_size,
        .gates = {{args->dt, args->logged_dt}},
    };
    cpu_run_mixer(&job);
}
