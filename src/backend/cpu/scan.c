/* A Mamba-2 mixer in two passes over each sequence's rows: blocks of channels are convolved, and
 * then each head is scanned while its state stays in the L1 cache. */
#include <float.h>
#include <math.h>

#include "backend/cpu/device.h"

enum { X, B, C, CONVOLUTIONS };

typedef struct {
    const cpu_device *self;
    const scan_args *args;
    const conv_args *convolutions[CONVOLUTIONS];
    activation convolved[CONVOLUTIONS];
    int blocks; /* of channels, in all the convolutions */
    int heads;
} scan_job;

typedef struct {
    int first_row, rows;
    size_t slot;
    bool fresh; /* its slot counts as zeros */
} sequence_view;

static sequence_view view_sequence(const batch *step, int sequence) {
    int first = step->sequence_starts[sequence];
    return (sequence_view){
        .first_row = first,
        .rows = step->sequence_starts[sequence + 1] - first,
        .slot = (size_t)step->state_slots[sequence],
        .fresh = step->positions[first] == 0,
    };
}

static int blocks_of(const conv_args *conv) {
    return DIVIDE_UP(conv->in.width, FILTER_CHANNELS);
}

static void fill_filter(filter *block, const conv_args *conv, int taps, int first) {
    block->taps = taps;
    block->channels = MIN(FILTER_CHANNELS, conv->in.width - first);
    const float *weight = conv->weight + (size_t)first * (size_t)taps;
    for (int i = 0; i < block->channels; i++) {
        block->bias[i] = conv->bias ? conv->bias[first + i] : 0;
        for (int tap = 0; tap < taps; tap++)
            block->weights[tap][i] = *weight++;
    }
}

/* A row of a sequence's input. A slot's past is [taps - 1][width], oldest first: rows below 0. */
static float *input_row(const conv_args *conv, int taps, sequence_view sequence, int row) {
    if (row >= 0)
        return row_of(conv->in, sequence.first_row + row);
    size_t past_row = sequence.slot * (size_t)(taps - 1) + (size_t)(taps - 1 + row);
    return conv->past + past_row * (size_t)conv->in.width;
}

static void convolve_block(const void *context, int task, int thread) {
    (void)thread;
    const scan_job *job = context;
    sequence_view sequence = view_sequence(&job->self->step, task % job->self->step.sequences);
    int index = task / job->self->step.sequences;
    int which = X;
    for (; index >= blocks_of(job->convolutions[which]); which++)
        index -= blocks_of(job->convolutions[which]);
    const conv_args *conv = job->convolutions[which];
    int taps = job->args->taps;
    int first = index * FILTER_CHANNELS;
    filter block;
    fill_filter(&block, conv, taps, first);
    size_t bytes = (size_t)block.channels * sizeof(float);

    for (int row = 1 - taps; row < 0 && sequence.fresh; row++)
        memset(input_row(conv, taps, sequence, row) + first, 0, bytes);
    for (int row = 0; row < sequence.rows; row++) {
        const float *inputs[MAX_TAPS];
        for (int tap = 0; tap < taps; tap++)
            inputs[tap] = input_row(conv, taps, sequence, row + tap + 1 - taps) + first;
        float *out = row_of(job->convolved[which], sequence.first_row + row) + first;
        job->self->kernels->convolve(out, inputs, &block);
    }
    for (int row = 1 - taps; row < 0; row++)
        memcpy(input_row(conv, taps, sequence, row) + first,
               input_row(conv, taps, sequence, row + sequence.rows) + first, bytes);
}

static float softplus(float x) {
    return MAX(x, 0) + log1pf(expf(-fabsf(x)));
}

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
    scan_job job = {
        .self = self,
        .args = args,
        .convolutions = {&args->x, &args->b, &args->c},
        .heads = args->out.width / args->head_size,
    };
    float *unused = self->convolved;
    for (int i = 0; i < CONVOLUTIONS; i++) {
        int width = job.convolutions[i]->in.width;
        job.convolved[i] = (activation){unused, width, width};
        unused = row_of(job.convolved[i], self->step.rows);
        job.blocks += blocks_of(job.convolutions[i]);
    }
    pool_run(self->workers, convolve_block, &job, job.blocks * self->step.sequences);
    pool_run(self->workers, scan_one_head, &job, job.heads * self->step.sequences);
}
