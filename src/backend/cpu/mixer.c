#include "backend/cpu/mixer.h"

/* Drafts may be rejected, so they run on a copy of the state, and are logged for a later replay. */
static void run_task(const void *context, int number, int thread) {
    const mixer_job *job = context;
    mixer_task task = find_mixer_task(&job->self->step, number);
    sequence_rows rows = task.rows;
    size_t head = (size_t)rows.slot * (size_t)job->heads + (size_t)task.index;
    size_t bytes = job->head_floats * sizeof(float);
    float *state = job->state + head * job->head_floats;
    if (task.fresh)
        memset(state, 0, bytes);
    job->run_head(job, &task, state, (infer_range){rows.begin, rows.first_draft});
    if (rows.first_draft == rows.end)
        return;
    state = memcpy(cpu_scratch(job->self, thread), state, bytes);
    job->run_head(job, &task, state, (infer_range){rows.first_draft, rows.end});
    for (size_t i = 0; i < COUNT_OF(job->gates) && job->gates[i].in.data; i++)
        log_drafts(job->gates[i].in, job->gates[i].logged, rows, task.index, 1);
}

void cpu_run_mixer(mixer_job *job) {
    cpu_convolve(job->self, job->convolutions, job->taps, job->convolved);
    pool_run(job->self->workers, run_task, job, job->heads * job->self->step.sequences);
}
