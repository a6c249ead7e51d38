#include <limits.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "engine/draft_sequences.h"
#include "engine/engine.h"

_Static_assert(MAX_DRAFTS == INFER_MAX_DRAFT_TOKENS, "a step takes as many drafts as are guessed");

/* The cost curve's knee, as a share of the back end's mixed_step_tokens. One that will be measured
 * starts out hopeful, as only a size that is tried can be corrected. */
#define TIMED_KNEE 0.25
#define UNTIMED_KNEE 0.125
/* A GPU idles while the host waits for a token, and that token may spoil the guesses. */
#define GAIN_WORTH_WAITING 1.1

/* A draft model's cost is first guessed from the weights that one memory gives in a step. */
static double step_bytes(const infer_plan *plan, bool on_cpu) {
    double bytes = 0;
    for (int rank = 0; rank < plan->plan.ranks; rank++)
        bytes += (double)plan->info.ranks[rank].weight_bytes;
    return on_cpu ? bytes : bytes / plan->plan.tp;
}

bool speculation_init(infer_engine *self, const infer_plan *plan,
                      const infer_engine_options *options, infer_error *error) {
    speculation *spec = &self->speculation;
    bool asked = options->draft_tokens > 0 || options->draft_model;
    spec->mode = options->speculate == INFER_SPECULATE_DEFAULT && asked ? INFER_SPECULATE_AUTO
                                                                        : options->speculate;
    spec->fixed_tokens = options->draft_tokens;
    if (spec->mode == INFER_SPECULATE_DEFAULT && options->observe)
        spec->mode = INFER_SPECULATE_OFF;
    spec->is_timed = spec->mode != INFER_SPECULATE_NGRAM && !plan->deterministic;
    step_costs_init(&spec->costs, self->backend->mixed_step_tokens *
                                      (spec->is_timed ? TIMED_KNEE : UNTIMED_KNEE));

    drafter *model = &spec->model;
    bool on_cpu = self->backend == cpu_backend();
    if (model->engine)
        model->cost = model->expected_cost =
            step_bytes(options->draft_model, on_cpu) / step_bytes(plan, on_cpu);

    const step_limits *limits = &self->scheduler.limits;
    size_t count = (size_t)limits->sequences;
    arena *memory = &self->memory;
    spec->candidates = ARENA_NEW(memory, draft_candidate, count, error);
    spec->offers = ARENA_NEW(memory, guesses, count, error);
    spec->hoped_offers = ARENA_NEW(memory, guesses, count, error);
    spec->lengths = ARENA_NEW(memory, int, count, error);
    spec->choice =
        (draft_choice){.costs = &spec->costs,
                       .most_rows = MIN(limits->outputs, self->scheduler.exact_rows),
                       .offers = spec->offers,
                       .ranking = ARENA_NEW(memory, ranked_draft, count * MAX_DRAFTS, error)};
    return spec->candidates && spec->offers && spec->hoped_offers && spec->lengths &&
           spec->choice.ranking;
}

void speculation_set_watched(infer_engine *self, bool watched) {
    self->speculation.paused = watched && self->speculation.mode == INFER_SPECULATE_DEFAULT;
}

static bool is_active(const speculation *spec) {
    return spec->mode != INFER_SPECULATE_OFF && !spec->paused;
}

/* ---- A step's candidates ---- */

/* `coming` is 1 if a step that is running will add a token first. That token's guess is no draft,
 * but the others depend on it. */
static guesses offer_from_text(const draft_candidate *c, int coming) {
    guesses all = text_drafts_guess(c->request, MIN(c->most + coming, MAX_DRAFTS));
    if (!coming)
        return all;
    guesses rest = {0};
    for (int i = 1; i < all.count; i++)
        guesses_add(&rest, all.tokens[i], all.chances[i] * (i == 1 ? all.chances[0] : 1));
    return rest;
}

/* Returns whether any has room for a draft. The step's own sample needs room too. */
static bool list_candidates(infer_engine *self, int coming) {
    speculation *spec = &self->speculation;
    int count = 0, limit = spec->fixed_tokens ? spec->fixed_tokens : MAX_DRAFTS;
    int places = scheduler_most_decoding(&self->scheduler);
    for (sequence *s = TAILQ_FIRST(&self->scheduler.running); s && count < places;
         s = TAILQ_NEXT(s, link)) {
        if (!s->replying || s->length + coming - s->computed != 1 ||
            sequence_tokens(s)[s->length - 1] < 0)
            continue;
        int most = MIN(coming ? limit : MIN(limit, scheduler_most_drafts(&self->scheduler, s)),
                       request_room(request_of(s), s->length + coming) - 1);
        spec->candidates[count++] = (draft_candidate){.request = request_of(s), .most = most};
    }
    spec->choice.sequences = count;
    spec->choice.drafting_seconds = 0;
    bool any = false;
    for (draft_candidate *c = spec->candidates; c < spec->candidates + count; c++) {
        c->most = MAX(MIN(c->most, spec->choice.most_rows - count), 0);
        any |= c->most > 0;
    }
    return any;
}

static bool gather_offers(infer_engine *self, int coming) {
    speculation *spec = &self->speculation;
    text_drafts_read(self);
    if (!list_candidates(self, coming))
        return false;
    for (int i = 0; i < spec->choice.sequences; i++)
        spec->offers[i] = offer_from_text(&spec->candidates[i], coming);
    return true;
}

/* ---- Before a step ---- */

/* A draft model's guesses may be from before a preemption, when there was more room. */
static void set_drafts(const draft_candidate *c, const int32_t *tokens, int count) {
    sequence *s = &c->request->sequence;
    infer_error ignored; /* the buffer keeps it, for the request's next token */
    s->drafts = 0;
    while (s->drafts < MIN(count, c->most) &&
           sequence_put(s, s->length + s->drafts, tokens[s->drafts], &ignored))
        s->drafts++;
}

bool speculation_propose(infer_engine *self, infer_error *error) {
    speculation *spec = &self->speculation;
    if (!is_active(spec) || !gather_offers(self, 0))
        return true;
    if (spec->model.engine && model_drafts_plan(self) && !model_drafts_make(self, error))
        return false;
    tuner_choose(&spec->choice, spec->lengths);
    for (int i = 0; i < spec->choice.sequences; i++)
        set_drafts(&spec->candidates[i], spec->offers[i].tokens,
                   spec->fixed_tokens ? spec->offers[i].count : spec->lengths[i]);
    return true;
}

bool speculation_awaits_tokens(infer_engine *self) {
    speculation *spec = &self->speculation;
    for (sequence *s = TAILQ_FIRST(&self->scheduler.running); s; s = TAILQ_NEXT(s, link))
        if (s->drafts > 0)
            return true;
    return is_active(spec) && gather_offers(self, 1) &&
           (spec->fixed_tokens || tuner_choose(&spec->choice, NULL) > GAIN_WORTH_WAITING ||
            (spec->model.engine && model_drafts_plan(self)));
}

/* ---- After it ---- */

/* The first step touches new memory, and on a GPU the first of each size may capture a graph. */
static bool is_warm_up(infer_engine *self, int rows) {
    uint64_t *seen = &self->speculation.seen_sizes;
    uint64_t size = self->backend->queues_work ? (uint64_t)1 << rows % (CHAR_BIT * sizeof size) : 1;
    bool first = !(*seen & size);
    *seen |= size;
    return first;
}

void speculation_time_step(infer_engine *self, const engine_step *step, double seconds) {
    speculation *spec = &self->speculation;
    double context = 0;
    for (const step_entry *e = step->entries; e < step->entries + step->count; e++)
        context += e->end;
    if (is_active(spec) && spec->is_timed && !step->is_prefill && !is_warm_up(self, step->rows))
        step_costs_add(&spec->costs, step->rows, context, seconds - spec->model.seconds);
    spec->model.seconds = 0;
}

void speculation_forget(infer_engine *self, infer_request *request) {
    if (!request->drafts)
        return;
    draft_sequence_close(self->speculation.model.engine, request);
    lookup_free(&request->drafts->text);
    free(request->drafts);
    request->drafts = NULL;
}
