/* The engine's thread: takes in requests, and runs steps. */
#include "base/clock.h"
#include "engine/engine.h"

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

/* Returns whether there is anything to compute, or to wait for. */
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
    return self->scheduler.running_count + self->scheduler.waiting_count + self->steps_in_flight >
           0;
}

/* ---- Without it ---- */

void engine_trim_cache(infer_engine *self) {
    cache_pool *pages = &self->scheduler.cache.pages;
    while (cache_pool_needs_trimming(pages))
        followers_discard_pages(self->followers, self->runtime, cache_pool_trim(pages));
}

/* The oldest in flight is at 0. */
static engine_step *step_at(const infer_engine *self, int place) {
    return &self->steps[(self->oldest_step + place) % self->step_count];
}

/* It starts none if the scheduler has none. */
static bool start_step(infer_engine *self, infer_error *error) {
    if (!speculation_propose(self, error))
        return false;
    if (!scheduler_next_step(&self->scheduler))
        return true;
    engine_step *step = step_at(self, self->steps_in_flight++);
    engine_trim_cache(self); /* only now, so that the step's new sequences found their prefixes */
    engine_build_batch(self, step);
    scheduler_advance(&self->scheduler);
    bool ok = followers_start(self->followers, self->runtime, self->batch, step->is_prefill, error);
    pthread_mutex_lock(&self->lock);
    trial_count_work(self, step);
    pthread_mutex_unlock(&self->lock);
    return ok;
}

/* In steady decoding, the next step needs nothing from this one that a lone stage does not have, so
 * it can start before this one's tokens are back. A sequence that turns out to have ended costs one
 * wasted row. Drafts depend on those tokens, and so do a constraint's mask and more bad words than
 * a batch has room for. */
static bool can_run_ahead(infer_engine *self) {
    const scheduler *schedule = &self->scheduler;
    bool steady =
        self->backend->queues_work && self->info.pp == 1 && self->batch->header.logit_rows == 0 &&
        self->model->bans.bad_word_count <= MAX_BANS && schedule->running_count > 0 &&
        scheduler_has_room(schedule) &&
        (!schedule->waiting_count || schedule->running_count == schedule->limits.sequences);
    for (sequence *s = TAILQ_FIRST(&schedule->running); steady && s; s = TAILQ_NEXT(s, link))
        steady = s->length - s->computed <= 1 && !request_needs_logits(request_of(s)) &&
                 !request_of(s)->matcher && request_room(request_of(s), s->computed + 1) > 0;
    pthread_mutex_lock(&self->lock);
    steady &= TAILQ_EMPTY(&self->arrivals) && !self->cancellations;
    steady &= !self->trial.profile; /* its start waits, and the time would go to the step before */
    pthread_mutex_unlock(&self->lock);
    return steady && !speculation_awaits_tokens(self);
}

/* Until a sequence's new token is known, a placeholder tells the device which output it is. */
static bool add_placeholders(const engine_step *step, infer_error *error) {
    for (const step_entry *e = step->entries; e < step->entries + step->count; e++) {
        sequence *s = e->request ? &e->request->sequence : NULL;
        if (s && e->end == s->length &&
            !sequence_put(s, s->length++, -e->first_output - e->outputs, error))
            return false;
    }
    return true;
}

/* The counts are out before the step's tokens are, for a caller that reads them as soon as it has
 * its last. The time between steps counts too. */
static void count_step(infer_engine *self, const engine_step *step) {
    double now = clock_seconds();
    infer_engine_stats *stats = &self->stats;
    pthread_mutex_lock(&self->lock);
    *(step->is_prefill ? &stats->prefill_tokens : &stats->decode_tokens) +=
        (uint64_t)(step->rows - step->drafts);
    stats->draft_tokens += (uint64_t)step->drafts;
    *(step->is_prefill ? &stats->prefill_seconds : &stats->decode_seconds) += now - self->clock;
    trial_count_time(self, step, now - self->clock);
    engine_publish_counts(self);
    pthread_mutex_unlock(&self->lock);
    speculation_time_step(self, step, now - self->clock);
    self->clock = now;
}

static bool finish_step(infer_engine *self, infer_error *error) {
    engine_step *step = step_at(self, 0);
    step_results results;
    if (!followers_finish(self->followers, self->runtime, step->is_prefill, &results, error))
        return false;
    count_step(self, step);
    for (const step_entry *e = step->entries; e < step->entries + step->count; e++)
        if (e->request)
            engine_accept(self, step, e, results);
    step->count = 0;
    self->oldest_step = (self->oldest_step + 1) % self->step_count;
    self->steps_in_flight--;
    return true;
}

static bool fill_stages(infer_engine *self, infer_error *error) {
    for (int wanted = self->steps_in_flight;
         wanted == self->steps_in_flight && wanted < scheduler_most_steps(&self->scheduler);
         wanted++)
        if (!start_step(self, error))
            return false;
    return true;
}

/* Starts the steps that can be, and finishes the oldest. */
static bool run_steps(infer_engine *self, infer_error *error) {
    if (!fill_stages(self, error))
        return false;
    if (can_run_ahead(self) &&
        !(add_placeholders(step_at(self, 0), error) && start_step(self, error)))
        return false;
    return finish_step(self, error);
}

void *engine_loop(void *engine) {
    infer_engine *self = engine;
    self->clock = clock_seconds();
    pthread_mutex_lock(&self->lock);
    while (!self->closing || self->steps_in_flight > 0) {
        bool busy = take_messages(self);
        if (!busy && !cache_pool_needs_trimming(&self->scheduler.cache.pages)) {
            pthread_cond_wait(&self->wake, &self->lock);
            self->clock = clock_seconds();
            continue;
        }
        pthread_mutex_unlock(&self->lock);
        infer_error error;
        bool ok = !busy || run_steps(self, &error);
        if (!ok)
            followers_fail(self->followers, &error);
        if (!busy)
            engine_trim_cache(self);
        pthread_mutex_lock(&self->lock);
        if (!ok) {
            self->failure = error;
            self->steps_in_flight = 0;
        }
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}
