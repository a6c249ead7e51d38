#include "engine/draft_sequences.h"

#include <stdlib.h>

#include "base/numbers.h"

static draft_sequence *draft_of(sequence *s) {
    return (draft_sequence *)s;
}

/* ---- Coming and going ---- */

/* Its next output is the one after the request's last token. */
static bool copy_tokens(draft_sequence *self) {
    sequence *s = &self->request.sequence;
    const sequence *from = &self->request.drafts_for->sequence;
    buffer_truncate(&s->tokens, (size_t)s->length * sizeof(int32_t));
    buffer_append(&s->tokens, sequence_tokens(from) + s->length,
                  (size_t)(from->length - s->length) * sizeof(int32_t));
    if (s->tokens.out_of_memory)
        return false;
    s->length = from->length;
    s->next_output = s->length - 1;
    return true;
}

/* With the request's seed, it draws the same random numbers, and so often the same tokens. */
static draft_sequence *create(infer_engine *draft, infer_request *request, bool scored) {
    draft_sequence *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    infer_request *own = &self->request;
    *own = (infer_request){.sequence.counts_tokens = request->sequence.counts_tokens,
                           .engine = draft,
                           .options = request->options,
                           .prompt_length = request->prompt_length,
                           .seed = request->seed,
                           .drafts_for = request};
    memcpy(own->sequence.salt, request->sequence.salt, INFER_SALT_BYTES);
    own->options.read_logits = NULL;
    own->options.logprobs = scored ? 0 : -1;
    own->options.logit_bias_count =
        MIN(own->options.logit_bias_count, (size_t)draft->model->info.vocab_size);
    return self;
}

int draft_sequence_open(infer_engine *draft, infer_request *request, bool scored) {
    draft_sequence *self = request->drafts->sequence;
    if (!self) {
        self = request->drafts->sequence = create(draft, request, scored);
        if (!self || !copy_tokens(self)) {
            draft_sequence_close(draft, request);
            return 0;
        }
        self->cached = scheduler_count_cached(&draft->scheduler, &self->request.sequence);
    }
    const sequence *s = &self->request.sequence;
    return request->sequence.length - (s->running ? s->computed : self->cached);
}

void draft_sequence_close(infer_engine *draft, infer_request *request) {
    draft_sequence *self = request->drafts->sequence;
    if (!self)
        return;
    if (self->is_queued)
        scheduler_remove(&draft->scheduler, &self->request.sequence);
    buffer_free(&self->request.sequence.tokens);
    free(self);
    request->drafts->sequence = NULL;
}

static void sweep_list(infer_engine *draft, struct sequence_list *list) {
    for (sequence *s = TAILQ_FIRST(list), *next; s; s = next) {
        next = TAILQ_NEXT(s, link);
        if (!request_of(s)->drafts_for->sequence.running)
            draft_sequence_close(draft, request_of(s)->drafts_for);
    }
}

void draft_sequences_sweep(infer_engine *draft) {
    sweep_list(draft, &draft->scheduler.running);
    sweep_list(draft, &draft->scheduler.waiting);
}

/* The guesses that it computed are still in its pages, unless it has been preempted since. */
static int count_right_guesses(const draft_sequence *self) {
    const sequence *s = &self->request.sequence, *real = &self->request.drafts_for->sequence;
    if (!s->running || s->computed != s->length || s->resumed == s->length)
        return 0;
    int right = 0;
    for (int at = s->length; right < self->ahead && at < real->length - 1; at++, right++)
        if (sequence_tokens(s)[at] != sequence_tokens(real)[at])
            break;
    return right;
}

void draft_sequence_follow(infer_engine *draft, infer_request *request) {
    draft_sequence *self = request->drafts->sequence;
    sequence *s = &self->request.sequence;
    int right = count_right_guesses(self), sure = s->length + right;
    self->ahead = 0;
    if (!copy_tokens(self)) {
        draft_sequence_close(draft, request);
        return;
    }
    /* Counts cannot drop a token, and a batch has room for only a few more of them. */
    if (s->counted > sure || s->length - s->counted > 1 + MAX_DRAFTS)
        s->counted = 0;
    if (right > 0) {
        s->computed = sure;
        scheduler_commit(&draft->scheduler, s, sure);
    }
    if (!self->is_queued)
        scheduler_add(&draft->scheduler, s);
    self->is_queued = true;
}

/* ---- Steps ---- */

static void take_guess(const step_entry *entry, step_results results) {
    draft_sequence *self = draft_of(&entry->request->sequence);
    if (entry->outputs == 0)
        return;
    self->guess.token = results.tokens[entry->first_output];
    /* Either model's vocabulary may be padded further than the other's. */
    self->has_guess =
        self->guess.token >= 0 &&
        self->guess.token < entry->request->drafts_for->engine->model->info.vocab_size;
    if (self->has_guess && entry->request->options.logprobs >= 0)
        self->guess.logprob = results.scored[entry->first_output].logprob;
}

static bool run_step(infer_engine *draft, int *rows, infer_error *error) {
    engine_step *step = &draft->steps[0];
    engine_trim_cache(draft);
    engine_build_batch(draft, step);
    *rows = step->rows;
    if (step->rows == 0)
        return true;
    scheduler_advance(&draft->scheduler);
    step_results results;
    if (!runtime_start(draft->runtime, draft->batch, error) ||
        !runtime_finish(draft->runtime, &results, error))
        return false;
    for (const step_entry *e = step->entries; e < step->entries + step->count; e++)
        take_guess(e, results);
    return true;
}

bool draft_sequences_catch_up(infer_engine *draft, bool others_wait, int *rows,
                              infer_error *error) {
    scheduler *schedule = &draft->scheduler;
    /* Those that lack a few tokens count as prompts too, and get half of the prompts' share. */
    schedule->others_wait = others_wait;
    schedule->options.mixed_cost = draft->backend->mixed_step_tokens;
    for (sequence *s = TAILQ_FIRST(&schedule->running); s; s = TAILQ_NEXT(s, link))
        if (s->length - s->computed <= 1 + MAX_DRAFTS)
            schedule->options.mixed_cost +=
                (int)(2 * (s->length - s->computed) *
                      (1 + schedule->options.position_cost * s->length));
    scheduler_next_step(schedule);
    if (!run_step(draft, rows, error))
        return false;
    for (sequence *s = TAILQ_FIRST(&schedule->running); s; s = TAILQ_NEXT(s, link)) {
        if (s->rows > 0) {
            draft_of(s)->ahead = 0;
            scheduler_commit(schedule, s, s->computed);
        }
    }
    return true;
}

bool draft_sequence_go_on(infer_engine *draft, draft_sequence *self) {
    sequence *s = &self->request.sequence;
    infer_error ignored;
    self->goes_on = s->computed + 1 < draft->info.max_context &&
                    self->ahead + 1 < draft->scheduler.limits.rows &&
                    (!draft->scheduler.limits.recurrent || self->ahead < MAX_STATE_DRAFTS) &&
                    sequence_put(s, s->computed, self->guess.token, &ignored) &&
                    cache_extend(&draft->scheduler.cache, s, s->computed + 1);
    return self->goes_on;
}

bool draft_sequences_step(infer_engine *draft, int *rows, infer_error *error) {
    for (sequence *s = TAILQ_FIRST(&draft->scheduler.running); s; s = TAILQ_NEXT(s, link)) {
        draft_sequence *self = draft_of(s);
        s->rows = s->outputs = self->goes_on;
        s->drafts = self->goes_on ? ++self->ahead : 0;
        self->goes_on = self->has_guess = false;
    }
    return run_step(draft, rows, error);
}

void draft_sequences_end_round(infer_engine *draft) {
    for (sequence *s = TAILQ_FIRST(&draft->scheduler.running); s; s = TAILQ_NEXT(s, link)) {
        s->computed = MIN(s->computed, s->length);
        s->next_output = MIN(s->next_output, s->length);
        s->drafts = 0;
        draft_of(s)->goes_on = draft_of(s)->has_guess = false;
    }
}
