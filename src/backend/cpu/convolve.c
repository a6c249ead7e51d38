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

/* A slot's past is [taps - 1][width], oldest first: the rows before `begin`. */
static float *input_row(const conv_args *conv, int taps, sequence_rows rows, int row) {
    if (row >= rows.begin)
        return mixer_input(conv->in, conv->logged, rows, row);
    size_t past_row =
        (size_t)rows.slot * (size_t)(taps - 1) + (size_t)(taps - 1 + row - rows.begin);
    return conv->past + past_row * (size_t)conv->in.width;
}

static void convolve_block(const void *context, int number, int thread) {
    (void)thread;
    const convolve_job *job = context;
    mixer_task task = find_mixer_task(&job->self->step, number);
    sequence_rows rows = task.rows;
    int index = task.index;
    int which = 0;
    for (; index >= blocks_of(job->convolutions[which]); which++)
        index -= blocks_of(job->convolutions[which]);
    const conv_args *conv = job->convolutions[which];
    int taps = job->taps;
    int first = index * FILTER_CHANNELS;
    filter block;
    fill_filter(&block, conv, taps, first);
    size_t bytes = (size_t)block.channels * sizeof(float);

    int oldest = rows.begin - (taps - 1), taken = rows.first_draft - rows.begin;
    for (int row = oldest; row < rows.begin && task.fresh; row++)
        memset(input_row(conv, taps, rows, row) + first, 0, bytes);
    for (int row = rows.begin; row < rows.end; row++) {
        const float *inputs[MAX_TAPS];
        for (int tap = 0; tap < taps; tap++)
            inputs[tap] = input_row(conv, taps, rows, row + tap + 1 - taps) + first;
        float *out = convolved_row(job->convolved[which], &task, row) + first;
        job->self->kernels->convolve(out, inputs, &block);
    }
    for (int row = oldest; row < rows.begin && taken > 0; row++)
        memcpy(input_row(conv, taps, rows, row) + first,
               input_row(conv, taps, rows, row + taken) + first, bytes);
    log_drafts(conv->in, conv->logged, rows, first, block.channels);
}

size_t cpu_convolved_rows(int rows, int sequences) {
    return (size_t)rows + (size_t)sequences * MAX_STATE_DRAFTS;
}

void cpu_convolve(const cpu_device *self, const conv_args *const convolutions[CONVOLUTIONS],
                  int taps, activation convolved[CONVOLUTIONS]) {
    float *unused = self->convolved;
    int blocks = 0;
    for (int i = 0; i < CONVOLUTIONS; i++) {
        int width = convolutions[i]->in.width;
        convolved[i] = (activation){unused, width, width};
        unused += cpu_convolved_rows(self->step.rows, self->step.sequences) * (size_t)width;
        blocks += blocks_of(convolutions[i]);
    }
    convolve_job job = {self, convolutions, convolved, taps};
    pool_run(self->workers, convolve_block, &job, blocks * self->step.sequences);
}
