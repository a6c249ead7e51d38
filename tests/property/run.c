#include "run.h"

#include <string.h>

#include "base/numbers.h"
#include "poison.h"
#include "testing.h"

#define CHECK(holds, error) ((holds) || FAIL(error, INFER_ERROR_NUMERIC, "not so: %s", #holds))

/* ---- Engines ---- */

static const infer_tokenizer *byte_tokenizer(void) {
    static infer_tokenizer *opened;
    infer_error error;
    assert_ok(opened || !infer_tokenizer_open(SOURCE_ROOT "/tests/fixtures/byte-tokenizer", &opened,
                                              &error),
              &error);
    return opened;
}

/* A fast path that is turned off would leave the answer right, and the path untested. */
static void refuse_self_check_warnings(void *user, infer_log_level level, const char *line) {
    (void)user;
    if (level == INFER_LOG_WARNING && strstr(line, "self-check"))
        fail_test(line, __FILE__, __LINE__);
}

/* Caps the pool at what one sequence of so many tokens needs. */
static bool cap_pool(const infer_plan *plan, int tokens, infer_engine_options *options,
                     infer_error *error) {
    infer_engine_options one = *options;
    one.max_context = tokens;
    one.max_sequences = 1;
    one.draft_model = NULL;
    infer_fit fit = {.size = sizeof fit};
    if (infer_plan_capacity(plan, &one,
                            &(infer_fit_options){sizeof(infer_fit_options), .quick = true}, &fit,
                            error))
        return false;
    for (int rank = 0; rank < INFER_MAX_RANKS; rank++)
        options->kv_memory = MAX(options->kv_memory, fit.ranks[rank].kv_bytes);
    return true;
}

static bool load_model(const example *e, const infer_plan_options *plan, int pool_tokens,
                       infer_engine_options options, loaded *self, infer_error *error) {
    options.tokenizer = e->has_text ? byte_tokenizer() : NULL;
    options.draft_model = self->draft_plan;
    options.callbacks.log = refuse_self_check_warnings;
    return !infer_model_open(e->model.folder, NULL, &self->model, error) &&
           !infer_plan_create(self->model, plan, &self->plan, error) &&
           (!pool_tokens || cap_pool(self->plan, pool_tokens, &options, error)) &&
           !infer_engine_open(self->plan, &options, &self->engine, error);
}

static bool plan_draft(const example *e, loaded *self, infer_error *error) {
    infer_plan_options plan = {.size = sizeof plan, .tp = e->draft_tp, .pp = 1};
    plan.deterministic = e->plan.deterministic;
    plan.quantize = e->draft.stored_quantized ? INFER_QUANTIZE_NONE : e->plan.quantize;
    return !e->draft_tp || (!infer_model_open(e->draft.folder, NULL, &self->draft_model, error) &&
                            !infer_plan_create(self->draft_model, &plan, &self->draft_plan, error));
}

bool load_plain(const example *e, bool same_bits, loaded *plain, infer_error *error) {
    infer_plan_options plan = {.size = sizeof plan, .tp = 1, .pp = 1};
    plan.deterministic = same_bits;
    plan.quantize = e->plan.quantize;
    infer_engine_options o;
    infer_engine_options_init(&o, sizeof o);
    o.device = same_bits ? e->engine.device : INFER_DEVICE_CPU;
    o.float32 = !same_bits || e->engine.float32;
    o.cpu_kernels = same_bits ? e->engine.cpu_kernels : NULL;
    o.threads = 1;
    o.random_weights = e->engine.random_weights;
    o.max_context = o.step_tokens = e->engine.max_context;
    o.no_prefix_cache = true;
    o.speculate = INFER_SPECULATE_OFF;
    *plain = (loaded){0};
    return load_model(e, &plan, 0, o, plain, error);
}

void unload(loaded *self) {
    infer_engine_close(self->engine);
    infer_plan_close(self->plan);
    infer_plan_close(self->draft_plan);
    infer_model_close(self->model);
    infer_model_close(self->draft_model);
}

/* ---- Requests ---- */

infer_constraint *compile_constraint(const job *j) {
    infer_constraint *made = NULL;
    infer_error error;
    assert_ok(!j->constraint.size || !infer_constraint_create(&j->constraint, &made, &error),
              &error);
    return made;
}

static void keep_logits(void *user, size_t position, const float *logits) {
    transcript *t = user;
    memcpy(t->logits[position], logits, (size_t)t->vocabulary * sizeof *logits);
    t->logit_rows++;
}

static void begin_transcript(transcript *t, const loaded *llm, const int32_t *prompt, int length) {
    memset(t, 0, sizeof *t);
    memcpy(t->tokens, prompt, (size_t)length * sizeof *prompt);
    t->prompt_length = t->length = length;
    t->vocabulary = infer_model_describe(llm->model)->vocab_size;
    assert_in_range(t->vocabulary, 1, MOST_VOCABULARY);
}

static bool submit(const loaded *llm, const job *j, transcript *t, infer_request **request,
                   infer_error *error) {
    infer_constraint *constraint = compile_constraint(j);
    infer_request_options o = j->options;
    o.tokens = t->tokens;
    o.token_count = (size_t)t->prompt_length;
    o.constraint = constraint;
    o.read_logits = j->reads_logits ? keep_logits : NULL;
    o.read_logits_user = t;
    bool ok = !infer_request_submit(llm->engine, &o, request, error);
    infer_constraint_close(constraint);
    return ok;
}

static bool add_output(transcript *t, const infer_output *output, infer_error *error) {
    t->finish = output->finish;
    if (output->token < 0)
        return true;
    if (!CHECK(t->length < MIN(t->prompt_length + LONGEST_REPLY, LONGEST_CONTEXT), error))
        return false;
    token_scores *scores = &t->scores[t->length - t->prompt_length];
    t->tokens[t->length++] = output->token;
    strncat(t->text, output->text, sizeof t->text - strlen(t->text) - 1);
    scores->logprob = output->logprob;
    scores->count = output->likeliest_count;
    for (int i = 0; i < scores->count; i++)
        scores->likeliest[i] = output->likeliest[i];
    return true;
}

/* A job that is cancelled gets one output. `*last` has its counts. */
static bool read_reply(infer_request *request, const job *j, transcript *t, infer_output *last,
                       infer_error *error) {
    const infer_output *output;
    do {
        if (infer_request_next(request, -1, &output, error) || !add_output(t, output, error))
            return false;
    } while (!t->finish && !j->cancelled);
    *last = *output;
    return true;
}

static bool run_one(const loaded *llm, const job *j, transcript *t, infer_error *error) {
    infer_request *request = NULL;
    infer_output last;
    bool ok = submit(llm, j, t, &request, error) && read_reply(request, j, t, &last, error);
    infer_request_close(request);
    return ok;
}

bool run_alone(const loaded *plain, const job *j, const transcript *like, transcript *got,
               infer_error *error) {
    begin_transcript(got, plain, like->tokens, like->prompt_length);
    return run_one(plain, j, got, error);
}

bool run_scoring(const loaded *plain, const transcript *like, transcript *got, infer_error *error) {
    job scoring = {.reads_logits = true};
    infer_request_options_init(&scoring.options, sizeof scoring.options, NULL);
    scoring.options.max_tokens = 0;
    begin_transcript(got, plain, like->tokens, like->length - 1);
    return run_one(plain, &scoring, got, error);
}

/* ---- What the scheduler did ---- */

static const scheduler *watched;
static outcome *seen;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
__typeof__(scheduler_next_step) __real_scheduler_next_step, __wrap_scheduler_next_step;

bool __wrap_scheduler_next_step(scheduler *self) {
    bool has_step = __real_scheduler_next_step(self), reads = false, decodes = false;
    if (self != watched)
        return has_step;
    for (sequence *s = TAILQ_FIRST(&self->waiting); s; s = TAILQ_NEXT(s, link))
        seen->preempted |= s->reused >= 0;
    for (sequence *s = TAILQ_FIRST(&self->running); has_step && s; s = TAILQ_NEXT(s, link))
        *(s->computed < s->prompt_length ? &reads : &decodes) |= s->rows > 0;
    seen->mixed_steps |= reads && decodes;
    return has_step;
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* ---- Together ---- */

static void begin_turn(const loaded *llm, const job *j, outcome *got, transcript *t) {
    begin_transcript(t, llm, j->prompt, (int)j->options.token_count);
    const transcript *earlier = j->follows < 0 ? NULL : &got->of[j->follows];
    if (earlier)
        memcpy(t->tokens, earlier->tokens,
               (size_t)MIN(j->shared, earlier->length) * sizeof *t->tokens);
}

/* A trial that awaits too many holds them all until it ends, so that a seed's schedule repeats. */
static bool run_jobs(const loaded *llm, const example *e, infer_range jobs, outcome *got,
                     infer_error *error) {
    infer_request *requests[MOST_JOBS] = {0};
    bool ok = true;
    infer_engine_begin_trial(llm->engine, MOST_JOBS + 1, false);
    for (int i = jobs.first; ok && i < jobs.end; i++) {
        begin_turn(llm, &e->jobs[i], got, &got->of[i]);
        ok = submit(llm, &e->jobs[i], &got->of[i], &requests[i], error);
    }
    infer_engine_end_trial(llm->engine, &(infer_trial){.size = sizeof(infer_trial)});
    for (int cancelled = 1; cancelled >= 0; cancelled--) {
        for (int i = jobs.first; i < jobs.end; i++) {
            if (e->jobs[i].cancelled != cancelled)
                continue;
            infer_output last = {0};
            ok = ok && read_reply(requests[i], &e->jobs[i], &got->of[i], &last, error);
            infer_request_close(requests[i]);
            got->cached_tokens += last.cached_tokens;
            got->draft_tokens += last.draft_tokens;
            got->accepted_tokens += last.accepted_tokens;
        }
    }
    return ok;
}

static bool is_as_drawn(const example *e, infer_engine *engine, const outcome *got,
                        infer_error *error) {
    const infer_engine_info *info = infer_engine_describe(engine);
    const infer_engine_options *o = &e->engine;
    return CHECK(info->tp == e->plan.tp && info->pp == e->plan.pp, error) &&
           CHECK(strstr(info->ranks[0].name, o->cpu_kernels ? o->cpu_kernels : "GPU"), error) &&
           CHECK(info->max_context == o->max_context, error) &&
           CHECK(!o->step_tokens || info->step_tokens <= o->step_tokens, error) &&
           CHECK(e->small_pool || !got->preempted, error) &&
           CHECK(!o->no_prefix_cache || got->cached_tokens == 0, error) &&
           CHECK(o->speculate != INFER_SPECULATE_OFF || got->draft_tokens == 0, error) &&
           CHECK(got->accepted_tokens <= got->draft_tokens, error);
}

static bool has_all_back(infer_engine *engine, infer_error *error) {
    infer_engine_stats stats = {.size = sizeof stats};
    infer_engine_read_stats(engine, &stats);
    const sequence_cache *cache = &engine->scheduler.cache;
    return CHECK(stats.running + stats.waiting == 0, error) &&
           CHECK(stats.free_pages == infer_engine_describe(engine)->kv_pages, error) &&
           CHECK(cache->prefixes.unused == cache->prefixes.count, error) &&
           CHECK(cache->states.unused == cache->states.count, error);
}

bool run_together(const example *e, outcome *got, infer_error *error) {
    memset(got, 0, sizeof *got);
    loaded llm = {0};
    bool ok = plan_draft(e, &llm, error) &&
              load_model(e, &e->plan, e->pool_tokens, e->engine, &llm, error);
    watched = ok ? &llm.engine->scheduler : NULL;
    seen = got;
    poison_watch(e->poisoned ? llm.engine : NULL);
    ok = ok && run_jobs(&llm, e, (infer_range){0, e->first_turns}, got, error) &&
         run_jobs(&llm, e, (infer_range){e->first_turns, e->job_count}, got, error) &&
         is_as_drawn(e, llm.engine, got, error) && has_all_back(llm.engine, error);
    unload(&llm);
    poison_watch(NULL);
    watched = NULL;
    return ok;
}
