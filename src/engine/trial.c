/* Trials: batches that run in step, with their work counted. */
#include "engine/engine.h"
#include "runtime/profile.h"

/* Timing a collective on a device that queues work means waiting for it, which slows the step. */
static timing trial_timing(const infer_engine *self) {
    if (!self->trial.active)
        return TIME_NOTHING;
    if (self->trial.profile)
        return TIME_OPS;
    return self->backend->queues_work ? TIME_NOTHING : TIME_COLLECTIVES;
}

bool trial_prepare(infer_engine *self) {
    trial_state *trial = &self->trial;
    self->scheduler.prompts_first = trial->active;
    speculation_set_watched(self, trial->active);
    followers_set_timing(self->followers, self->runtime, trial_timing(self), trial->active);
    if (self->stats.waiting >= trial->awaited || self->cancellations)
        trial->awaited = 0;
    return trial->awaited > 0;
}

static infer_phase_work *phase_of(infer_engine *self, const engine_step *step) {
    return step->is_prefill ? &self->trial.work.prefill : &self->trial.work.decode;
}

void trial_count_work(infer_engine *self, const engine_step *started) {
    if (!self->trial.active)
        return;
    infer_phase_work *phase = phase_of(self, started);
    phase->steps++;
    phase->tokens += (uint64_t)(started->rows - started->drafts);
    batch view = flat_batch_view(self->batch);
    runtime_count_work(self->runtime, &view, phase->ops);
}

void trial_count_time(infer_engine *self, const engine_step *finished, double seconds) {
    if (!self->trial.active)
        return;
    infer_phase_work *phase = phase_of(self, finished);
    phase->seconds += seconds;
    runtime_count_time(self->runtime, phase->ops);
    if (trial_timing(self) == TIME_NOTHING)
        phase->collective_seconds = -1;
    else
        phase->collective_seconds = profile_collective_seconds(phase->ops);
}

void trial_count_token(infer_engine *self, const engine_step *finished) {
    if (self->trial.active)
        phase_of(self, finished)->tokens++;
}

void infer_engine_begin_trial(infer_engine *engine, int requests, bool profile) {
    pthread_mutex_lock(&engine->lock);
    engine->trial = (trial_state){
        .active = true, .profile = profile, .awaited = requests, .work.size = sizeof(infer_trial)};
    pthread_mutex_unlock(&engine->lock);
}

void infer_engine_end_trial(infer_engine *engine, infer_trial *trial) {
    pthread_mutex_lock(&engine->lock);
    infer_trial work = engine->trial.work;
    engine->trial = (trial_state){0};
    pthread_cond_signal(&engine->wake);
    pthread_mutex_unlock(&engine->lock);
    followers_add_work(engine->followers, &work);
    sized_copy(trial, &work);
}
