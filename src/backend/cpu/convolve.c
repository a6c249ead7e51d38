/* A mixer's convolutions. A task takes a block of channels through one sequence's rows. */
#include "backend/cpu/mixer.h"

typedef struct {
    const cpu_device *self;
    const conv_args *const *convolutions;
    const activation *convolved;
    int taps;
} convolve_job;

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
    const convolve_job *job = context;
    sequence_view sequence = view_sequence(&job->self->step, task % job->self->step.sequences);
    int index = task / job->self->step.sequences;
    int which = 0;
    for (; index >= blocks_of(job->convolutions[which]); which++)
        index -= blocks_of(job->convolutions[which]);
    const conv_args *conv = job->convolutions[which];
    int taps = job->taps;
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

void cpu_convolve(const cpu_device *self, const conv_args *const convolutions[CONVOLUTIONS],
                  int taps, activation convolved[CONVOLUTIONS]) {
    float *unused = self->convolved;
    int blocks = 0;
    for (int i = 0; i < CONVOLUTIONS; i++) {
        int width = convolutions[i]->in.width;
        convolved[i] = (activation){unused, width, width};
        unused = row_of(convolved[i], self->step.rows);
        blocks += blocks_of(convolutions[i]);
    }
    convolve_job job = {self, convolutions, convolved, taps};
    pool_run(self->workers, convolve_block, &job, blocks * self->step.sequences);
}
