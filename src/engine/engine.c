/* Opening and closing an engine. */
#include "engine/engine.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"
#include "engine/fit.h"

static bool open_ranks(infer_engine *self, setup *s, infer_error *error) {
    self->backend = s->spec.backend;
    self->group = s->spec.group;
    runtime_options options = setup_runtime_options(s);
    s->spec.group = NULL;
    self->runtime = runtime_open(&options, error);
    return self->runtime && engine_describe_ranks(self, s, error);
}

/* Everything between the weights' headers and their data. */
static bool start_devices(infer_engine *self, setup *s, const infer_plan *plan,
                          const checkpoint *files, infer_error *error) {
    double start = clock_seconds();
    if (!setup_choose_devices(s, plan, error) ||
        !followers_compare(self->followers, s, plan, files, error) || !setup_budget(s, error))
        return false;
    if (!setup_fits(s))
        return fit_refuse(s, plan, error);
    engine_note_choices(s, plan->model);
    bool ok = followers_load(self->followers, s, error) &&
              (!s->options.describe_fit || engine_describe_fit(self, s, error)) &&
              open_ranks(self, s, error);
    self->info.device_seconds = clock_seconds() - start;
    return ok;
}

static bool load_ranks(infer_engine *self, const setup *s, const checkpoint *files,
                       infer_error *error) {
    double start = clock_seconds();
    if (!checkpoint_check_unchanged(files, error) || !runtime_load(self->runtime, error) ||
        !checkpoint_check_unchanged(files, error) ||
        !followers_wait_until_loaded(self->followers, &s->options.callbacks, error))
        return false;
    log_line(&s->options.callbacks, INFER_LOG_DETAIL, "loaded the weights in %.2f s",
             clock_seconds() - start);
    return true;
}

static double flops_of_row(infer_engine *self, int32_t position) {
    batch row = {
        .rows = 1, .sequences = 1, .positions = &position, .sequence_starts = (int32_t[]){0, 1}};
    infer_op_work ops[INFER_MAX_OPS] = {0};
    runtime_count_work(self->runtime, &row, ops);
    double flops = 0;
    for (int i = 0; i < INFER_MAX_OPS; i++)
        flops += ops[i].flops;
    return flops;
}

static scheduler_options choose_scheduling(infer_engine *self, const setup *s) {
    int context = s->budget.max_context;
    double growth = flops_of_row(self, context - 1) / flops_of_row(self, 0) - 1;
    return (scheduler_options){
        .cache = {s->spec.tables, s->spec.pages, s->budget.idle_pages, s->spec.saved_states,
                  s->options.no_prefix_cache},
        .mixed_cost = self->backend->mixed_step_tokens,
        .position_cost = growth / context,
        /* An observer gets each step's blocks in order, and from one thread at a time. */
        .stages = s->options.observe ? 1 : s->spec.plan->pp};
}

static bool allocate_steps(infer_engine *self, const runtime_spec *spec, infer_error *error) {
    size_t count = (size_t)runtime_most_steps(spec->plan), each = (size_t)spec->limits.sequences;
    self->steps = ARENA_NEW(&self->memory, engine_step, count, error);
    step_entry *entries = ARENA_NEW(&self->memory, step_entry, count * each, error);
    if (!self->steps || !entries)
        return false;
    for (size_t i = 0; i < count; i++)
        self->steps[i].entries = entries + i * each;
    self->step_count = (int)count;
    return true;
}

/* A draft sequence's mask is first written as its request's, whose vocabulary may be the larger. */
static bool prepare_steps(infer_engine *self, const setup *s, size_t spare_words,
                          infer_error *error) {
    const step_limits *limits = &s->spec.limits;
    size_t batch_bytes = flat_batch_bytes(largest_batch(limits)) + spare_words * sizeof(int32_t);
    self->batch = arena_array(&self->memory, 1, batch_bytes, error);
    if (!self->batch || !allocate_steps(self, &s->spec, error))
        return false;
    if (!scheduler_init(&self->scheduler, limits, choose_scheduling(self, s), &self->memory, error))
        return false;
    self->scheduler.exact_rows = followers_exact_rows(self->followers, self->runtime);
    return true;
}

static bool start_loop(infer_engine *self, const setup *s, const infer_plan *plan,
                       infer_error *error) {
    self->tokenizer = s->options.tokenizer;
    self->end_tokens = self->model->end_tokens;
    if (self->tokenizer)
        self->end_tokens.ids[self->end_tokens.count++] = tokenizer_end_token(self->tokenizer);
    self->stats =
        (infer_engine_stats){.size = sizeof self->stats, .free_pages = self->info.kv_pages};
    self->loop_started = prepare_steps(self, s, 0, error) &&
                         speculation_init(self, plan, &s->options, error) &&
                         thread_start(&self->loop, LARGE_STACK, engine_loop, self, error);
    return self->loop_started;
}

static infer_engine *create_engine(const infer_model *model, infer_error *error) {
    infer_engine *self = malloc(sizeof *self);
    if (!self) {
        FAIL_MEMORY(error);
        return NULL;
    }
    *self = (infer_engine){.model = model,
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .vocabulary_lock = PTHREAD_MUTEX_INITIALIZER,
                           .wake = PTHREAD_COND_INITIALIZER,
                           .arrivals = TAILQ_HEAD_INITIALIZER(self->arrivals)};
    return self;
}

/* ---- A draft model, which is an engine with no thread ---- */

static bool find_draft(const infer_engine *self, setup *s, checkpoint *files, infer_error *error) {
    return !s->draft || (draft_check_tokenizer(s, self->model, error) &&
                         setup_find_weights(s->draft, s->options.draft_model, files, error));
}

static bool load_draft(infer_engine *self, setup *s, const checkpoint *files, infer_error *error) {
    if (!s->draft)
        return true;
    infer_engine *draft = create_engine(s->options.draft_model->model, error);
    self->speculation.model.engine = draft;
    if (!draft || !draft_size_pool(s, error))
        return false;
    if (!open_ranks(draft, s->draft, error) || !load_ranks(draft, s->draft, files, error) ||
        !prepare_steps(draft, s->draft, (size_t)s->spec.limits.mask_words, error))
        return draft_failed(error);
    if (draft->info.max_context < self->info.max_context)
        log_line(&s->options.callbacks, INFER_LOG_NOTE,
                 "the draft model guesses only within the first %d tokens",
                 draft->info.max_context);
    return true;
}

/* ---- The public functions ---- */

static bool open_engine(infer_engine *self, const infer_plan *plan,
                        const infer_engine_options *options, infer_error *error) {
    setup s;
    checkpoint files = {0}, draft_files = {0};
    bool ok =
        setup_begin(&s, plan, options, error) &&
        followers_open(&self->followers, &s, plan, error) &&
        setup_find_weights(&s, plan, &files, error) && find_draft(self, &s, &draft_files, error) &&
        start_devices(self, &s, plan, &files, error) && load_draft(self, &s, &draft_files, error) &&
        load_ranks(self, &s, &files, error) && start_loop(self, &s, plan, error);
    if (!ok)
        followers_fail(self->followers, error);
    checkpoint_close(&draft_files);
    checkpoint_close(&files);
    setup_end(&s);
    return ok;
}

infer_status infer_engine_open(const infer_plan *plan, const infer_engine_options *options,
                               infer_engine **engine, infer_error *error) {
    infer_engine *self = create_engine(plan->model, error);
    bool ok = self && open_engine(self, plan, options, error);
    if (!ok)
        infer_engine_close(self);
    *engine = ok ? self : NULL;
    return status_of(ok, error);
}

void infer_engine_close(infer_engine *engine) {
    if (!engine)
        return;
    if (engine->loop_started) {
        pthread_mutex_lock(&engine->lock);
        engine->closing = true;
        pthread_cond_signal(&engine->wake);
        pthread_mutex_unlock(&engine->lock);
        pthread_join(engine->loop, NULL);
    }
    infer_engine_close(engine->speculation.model.engine);
    followers_close(engine->followers);
    runtime_close(engine->runtime);
    if (engine->group)
        engine->backend->close(engine->group);
    pthread_cond_destroy(&engine->wake);
    pthread_mutex_destroy(&engine->lock);
    vocabulary_free(engine->vocabulary);
    arena_free(&engine->memory);
    free(engine);
}
