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

static scan_row prepare_row(const scan_job *job, int head, float rate, int row) {
    const scan_args *args = job->args;
    int channel = head * args->head_size;
    int group_start = (head + args->group_offset) / args->group_size * args->state_size;
    float step = softplus(row_of(args->dt, row)[head] + args->dt_bias[head]);
    if (step < args->least_step)
        step = args->least_step;
    if (step > args->most_step)
        step = args->most_step;
    float decay = expf(-step * rate);
    return (scan_row){
        .x = row_of(job->convolved[X], row) + channel,
        .b = row_of(job->convolved[B], row) + group_start,
        .c = row_of(job->convolved[C], row) + group_start,
        .z = row_of(args->z, row) + channel,
        .out = row_of(args->out, row) + channel,
        .step = step,
        .decay = decay < FLT_MIN ? 0 : decay, /* a subnormal would slow each multiplication */
    };
}

static void scan_one_head(const void *context, int task, int thread) {
    (void)thread;
    const scan_job *job = context;
    const scan_args *args = job->args;
    sequence_view sequence = view_sequence(&job->self->step, task % job->self->step.sequences);
    int index = task / job->self->step.sequences;
    size_t floats = (size_t)args->head_size * (size_t)args->state_size;
    scan_head head = {
        .state = args->state + (sequence.slot * (size_t)job->heads + (size_t)index) * floats,
        .head_size = args->head_size,
        .state_size = args->state_size,
        .skip = args->skip[index],
    };
    if (sequence.fresh)
        memset(head.state, 0, floats * sizeof(float));
    float rate = expf(args->a_log[index]);
    for (int first = 0; first < sequence.rows; first += SCAN_ROWS) {
        scan_row rows[SCAN_ROWS];
        int count = MIN(SCAN_ROWS, sequence.rows - first);
        for (int i = 0; i < count; i++)
            rows[i] = prepare_row(job, index, rate, sequence.first_row + first + i);
        job->self->kernels->scan(&head, rows, count);
    }
}

void cpu_scan(const cpu_device *self, const scan_args *args) {
    scan_job job = {self, args, .heads = args->out.width / args->head_size};
    cpu_convolve(self, (const conv_args *[]){&args->x, &args->b, &args->c}, args->taps,
                 job.convolved);
    pool_run(self->workers, scan_one_head, &job, job.heads * self->step.sequences);
}
