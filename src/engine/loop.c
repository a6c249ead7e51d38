/* The engine's thread: takes in requests, and runs steps. */
#include "base/clock.h"
#include "engine/engine.h"

static infer_request *request_of(sequence *s) {
    return (infer_request *)s;
}

/* ---- With the lock held ---- */

static void release_stopped(infer_engine *self, struct sequence_list *list) {
    for (sequence *s = TAILQ_FIRST(list), *next; s; s = next) {
        next = TAILQ_NEXT(s, link);
        if (self->failure.status != INFER_OK)
            engine_release(self, request_of(s), &self->failure);
        else if (request_of(s)->cancelled)
            engine_release(self, request_of(s), NULL);
    }
}

/* Returns whether there is anything to compute. */
static bool take_messages(infer_engine *self) {
    bool held = trial_prepare(self);
    for (sequence *s; !held && (s = TAILQ_FIRST(&self->arrivals));) {
        TAILQ_REMOVE(&self->arrivals, s, link);
        self->arrival_count--;
        scheduler_add(&self->scheduler, s);
    }
    if (self->cancellations || self->failure.status != INFER_OK) {
        release_stopped(self, &self->scheduler.running);
        release_stopped(self, &self->scheduler.waiting);
        self->cancellations = false;
    }
    return self->scheduler.running_count + self->scheduler.waiting_count > 0;
}

/* ---- Without it ---- */

static bool can_draw(const infer_request *request) {
    const infer_request_options *o = &request->options;
    const sequence *s = &request->sequence;
    const token_bans *bans = &request->engine->model->bans;
    history past = {sequence_tokens(s), s->length, request->prompt_length};
    return !bans->bad_word_count && !token_bans_mask(bans, past, request->engine->mask) &&
           sampler_can_draw(o) && o->max_tokens != 0 &&
           (!o->read_logits || request->sequence.next_output >= request->prompt_length);
}

static void board(infer_engine *self, flight *f, infer_request *request) {
    sequence *s = &request->sequence;
    f->reads_prompt |= s->rows > 1 || (s->rows > 0 && s->computed < request->prompt_length);
    passenger seat = {request, s->outputs, s->next_output, s->computed + s->rows == s->length};
    if (s->outputs > 0) {
        f->passengers[f->count++] = seat;
        f->draws &= can_draw(request);
        self->draws[f->outputs] = sampler_draw(&self->sampler, &request->options,
                                               sampler_uniform(request->seed, s->length));
        f->outputs += s->outputs;
    }
    f->rows += s->rows;
}

static void trim_cache(infer_engine *self) {
    while (pages_need_trimming(&self->scheduler.pool))
        runtime_discard_pages(self->runtime, pages_trim(&self->scheduler.pool));
}

static bool launch(infer_engine *self, flight *f, infer_error *error) {
    batch step = *scheduler_next_step(&self->scheduler);
    trim_cache(self); /* only now, so that the step's new sequences found their prefixes */
    *f = (flight){.passengers = f->passengers, .draws = true};
    for (sequence *s = TAILQ_FIRST(&self->scheduler.running); s; s = TAILQ_NEXT(s, link))
        board(self, f, request_of(s));
    if (f->draws)
        step.draws = self->draws;
    else
        f->logits = runtime_logits(self->runtime, &step, error);
    bool ok = f->draws ? runtime_start(self->runtime, &step, error) : f->logits != NULL;
    pthread_mutex_lock(&self->lock);
    trial_count_work(self, f, &step);
    pthread_mutex_unlock(&self->lock);
    return ok;
}

/* Moves each sequence on. Until its new token is known, it has the device's name for it. */
static bool commit(infer_engine *self, const flight *f, infer_error *error) {
    for (sequence *s = TAILQ_FIRST(&self->scheduler.running); s; s = TAILQ_NEXT(s, link))
        scheduler_advance(&self->scheduler, s);
    for (int seat = 0; seat < f->count; seat++) {
        const passenger *p = &f->passengers[seat];
        if (!p->request || !p->ends)
            continue;
        sequence *s = &p->request->sequence;
        int32_t unknown = -1 - seat;
        buffer_append(&s->tokens, &unknown, sizeof unknown);
        s->length++;
        if (!buffer_check(&s->tokens, error))
            return false;
    }
    return true;
}

/* In steady decoding, the next step needs nothing from this one that the device does not have. A
 * sequence that turns out to have ended costs one wasted row. */
static bool can_run_ahead(infer_engine *self, const flight *f) {
    const scheduler *schedule = &self->scheduler;
    bool steady =
        self->backend->queues_work && f->draws && schedule->running_count > 0 &&
        schedule->pool.unused >= schedule->running_count &&
        (!schedule->waiting_count || schedule->running_count == schedule->limits.sequences);
    for (sequence *s = TAILQ_FIRST(&schedule->running); steady && s; s = TAILQ_NEXT(s, link))
        steady = s->length - s->computed == 1 && can_draw(request_of(s)) &&
                 request_limit(request_of(s)) == INFER_FINISH_NONE;
    pthread_mutex_lock(&self->lock);
    steady &= TAILQ_EMPTY(&self->arrivals) && !self->cancellations;
    steady &= !self->trial.profile; /* its launch waits, and the time would go to the step before */
    pthread_mutex_unlock(&self->lock);
    return steady;
}

/* The counts are out before the step's tokens are, for a caller that reads them as soon as it has
 * its last. The time between steps counts too. */
static void count_step(infer_engine *self, const flight *f) {
    double now = clock_seconds();
    infer_engine_stats *stats = &self->stats;
    pthread_mutex_lock(&self->lock);
    *(f->reads_prompt ? &stats->prefill_tokens : &stats->decode_tokens) += (uint64_t)f->rows;
    *(f->reads_prompt ? &stats->prefill_seconds : &stats->decode_seconds) += now - self->clock;
    trial_count_time(self, f, now - self->clock);
    engine_publish_counts(self);
    pthread_mutex_unlock(&self->lock);
    self->clock = now;
}

static bool land(infer_engine *self, flight *f, infer_error *error) {
    const int32_t *tokens = f->draws ? runtime_tokens(self->runtime, f->outputs, error) : NULL;
    if (f->draws && !tokens)
        return false;
    count_step(self, f);
    engine_deliver(self, f, tokens);
    f->count = 0;
    return true;
}

/* Runs one step, and more for as long as each can be made while the one before it runs. */
static bool run_steps(infer_engine *self, infer_error *error) {
    bool ok = launch(self, &self->flights[0], error);
    for (int turn = 0, ahead = true; ok && ahead; turn = !turn) {
        flight *current = &self->flights[turn];
        ok = commit(self, current, error);
        ahead = ok && can_run_ahead(self, current);
        ok = ok && (!ahead || launch(self, &self->flights[!turn], error)) &&
             land(self, current, error);
    }
    return ok;
}

void *engine_loop(void *engine) {
    infer_engine *self = engine;
    self->clock = clock_seconds();
    pthread_mutex_lock(&self->lock);
    while (!self->closing) {
        bool busy = take_messages(self);
        if (!busy && !pages_need_trimming(&self->scheduler.pool)) {
            pthread_cond_wait(&self->wake, &self->lock);
            self->clock = clock_seconds();
            continue;
        }
        pthread_mutex_unlock(&self->lock);
        infer_error error;
        bool ok = !busy || run_steps(self, &error);
        if (!busy)
            trim_cache(self);
        pthread_mutex_lock(&self->lock);
        if (!ok)
            self->failure = error;
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}
