/* What Mamba's scan and DeltaNet share. */
#pragma once

#include <math.h>

#include "backend/cpu/device.h"

/* A mixer's task: one sequence, and one head or block of channels. */
typedef struct {
    int sequence, index;
    sequence_rows rows;
    bool fresh; /* its slot counts as zeros */
} mixer_task;

static inline mixer_task find_mixer_task(const batch *step, int task) {
    int sequence = task % step->sequences;
    sequence_rows rows = mixer_rows(step, sequence, batch_draft_span(step, sequence));
    return (mixer_task){sequence, task / step->sequences, rows,
                        mixer_position(rows, rows.begin) == 0};
}

/* Each sequence has room before its rows for those that it replays. */
static inline float *convolved_row(activation convolved, const mixer_task *task, int row) {
    return row_of(convolved, row + (task->sequence + 1) * MAX_STATE_DRAFTS);
}

/* A replayed row has no result. It takes the place of the first row's, which comes later. */
static inline int result_row(const mixer_task *task, int row) {
    return MAX(row, task->rows.first);
}

/* After the last reading of these channels' log. */
static inline void log_drafts(activation in, float *log, sequence_rows rows, int channel,
                              int count) {
    for (int row = MAX(rows.first, rows.first_draft); row < rows.end; row++)
        memcpy(logged_row(in, log, rows, row) + channel, row_of(in, row) + channel,
               (size_t)count * sizeof(float));
}

static inline float softplus(float x) {
    return MAX(x, 0) + log1pf(expf(-fabsf(x)));
}

/* Convolves the step's rows into the workspace, and moves each sequence's past on. */
void cpu_convolve(const cpu_device *self, const conv_args *const convolutions[CONVOLUTIONS],
                  int taps, activation convolved[CONVOLUTIONS]);

typedef struct mixer_job mixer_job;

/* Takes the task's head through some rows, from `state`, which it updates. */
typedef void head_function(const mixer_job *job, const mixer_task *task, float *state,
                           infer_range rows);

struct mixer_job {
    const cpu_device *self;
    const void *args;
    head_function *run_head;
    const conv_args *convolutions[CONVOLUTIONS];
    int taps, heads;
    float *state; /* [slots][heads][head_floats] */
    size_t head_floats;
    /* The inputs that have one channel for each head. The second may be left out. */
    struct {
        activation in;
        float *logged;
    } gates[2];
    activation convolved[CONVOLUTIONS]; /* cpu_run_mixer sets these */
};

/* Two passes over each sequence's rows: the convolutions, and then each head. */
void cpu_run_mixer(mixer_job *job);
