/* Decides when the draft model runs, for which sequences, and for how many steps. Before each step,
 * the tuner is asked what some more guesses of the usual quality would gain, for their time. */
#include <math.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "engine/draft_sequences.h"
#include "engine/setup.h"

/* Of an untried draft model. It is hopeful, so that one is tried if it could ever pay. */
#define PRIOR_ACCEPTANCE 0.8F
#define LEAST_GAIN 1.02
/* In each step that it sits out, this much of its record is forgotten, so it is tried again. */
#define FORGOTTEN (1.0F / 4096)
/* A step's time moves the estimate by at most this factor, to the power of its weight. */
#define MOST_SURPRISE 2.0
enum { TIMED_STEPS = 16 };
/* A reply is expected to go on for as long as it has, and at least for this many tokens. */
enum { USUAL_REPLY = 128 };

static float acceptance_of(const drafter *model, const request_drafts *own) {
    return hit_rate_chance(own->model_rate, hit_rate_chance(model->rate, PRIOR_ACCEPTANCE));
}

static double step_seconds(const speculation *spec, int rows) {
    return spec->model.cost * step_costs_seconds(&spec->costs, rows);
}

/* ---- Whether it pays ---- */

static double gain_after(const speculation *spec, int steps) {
    draft_choice hoped = spec->choice;
    hoped.offers = spec->hoped_offers;
    int rows = 0;
    for (int i = 0; i < hoped.sequences; i++) {
        const draft_candidate *c = &spec->candidates[i];
        spec->hoped_offers[i] = spec->offers[i];
        if (!c->asks_model)
            continue;
        guesses longer = c->request->drafts->from_model.made;
        longer.count = c->guessed;
        for (int end = MIN(longer.count + steps, c->most); longer.count < end;)
            guesses_add(&longer, 0, acceptance_of(&spec->model, c->request->drafts));
        if (guesses_worth(&longer) > guesses_worth(&spec->offers[i]))
            spec->hoped_offers[i] = longer;
        rows++;
    }
    hoped.drafting_seconds += rows ? steps * step_seconds(spec, rows) : 0;
    return tuner_choose(&hoped, NULL);
}

/* What going on can multiply the rate by. One step may lose where several win. */
static double promise(const speculation *spec) {
    double best = 0;
    for (int steps = 1; steps <= MAX_DRAFTS / 2; steps *= 2)
        best = fmax(best, gain_after(spec, steps));
    return best / tuner_choose(&spec->choice, NULL);
}

/* Reading a prompt, or what it sat out, must pay over the rest of the reply. */
static bool repays_reading(const speculation *spec, const infer_request *request, int unread,
                           double saved_seconds) {
    int length = request->sequence.length;
    int tokens =
        MIN(request_room(request, length), MAX(length - request->prompt_length, USUAL_REPLY));
    return tokens * saved_seconds >= step_seconds(spec, unread) - step_seconds(spec, 1);
}

static void learn(drafter *model, infer_request *request) {
    request_drafts *own = request->drafts;
    hit_rate tally = drafts_learn(&own->from_model, request);
    for (int i = 0; i < (int)tally.tries; i++) {
        hit_rate_add(&own->model_rate, i < (int)tally.hits);
        hit_rate_add(&model->rate, i < (int)tally.hits);
    }
}

static void offer_from_model(speculation *spec, draft_candidate *c) {
    const guesses *made = &c->request->drafts->from_model.made;
    guesses *offer = &spec->offers[c - spec->candidates];
    c->guessed = made->count;
    if (spec->fixed_tokens || guesses_worth(made) > guesses_worth(offer))
        *offer = *made;
}

static bool mark_candidates(speculation *spec) {
    bool any = false;
    for (int i = 0; i < spec->choice.sequences; i++) {
        draft_candidate *c = &spec->candidates[i];
        request_drafts *own = c->request->drafts;
        if (!own)
            continue;
        learn(&spec->model, c->request);
        const sequence *s = &c->request->sequence;
        if (own->from_model.made.count > 0 && s->computed < s->length) {
            offer_from_model(spec, c); /* the last step had no room for it */
            continue;
        }
        float from_text = spec->offers[i].count ? spec->offers[i].chances[0] : 0;
        c->asks_model = c->most > 0 && s->length < spec->model.engine->info.max_context &&
                        (spec->fixed_tokens || acceptance_of(&spec->model, own) > from_text);
        if (c->asks_model && spec->fixed_tokens)
            spec->offers[i].count = 0;
        any |= c->asks_model;
    }
    return any;
}

bool model_drafts_plan(infer_engine *self) {
    speculation *spec = &self->speculation;
    drafter *model = &spec->model;
    int count = spec->choice.sequences;
    draft_sequences_sweep(model->engine);
    if (!mark_candidates(spec))
        return false;
    double gain = spec->fixed_tokens ? INFINITY : promise(spec);
    double saved = step_costs_seconds(&spec->costs, count) / count * (1 - 1 / gain);
    bool any = false;
    for (draft_candidate *c = spec->candidates; gain > LEAST_GAIN && c < spec->candidates + count;
         c++) {
        int unread =
            c->asks_model ? draft_sequence_open(model->engine, c->request, !spec->fixed_tokens) : 0;
        c->asks_model =
            unread > 0 && (spec->fixed_tokens || repays_reading(spec, c->request, unread, saved));
        any |= c->asks_model;
    }
    if (!any) {
        hit_rate_fade(&model->rate, FORGOTTEN);
        model->cost -= FORGOTTEN * fmax(model->cost - model->expected_cost, 0);
    }
    return any;
}

/* ---- Running it ---- */

/* Its cost is kept as a share of the model's, which stays true as the machine's load changes. */
static void count_step(speculation *spec, int rows, double seconds) {
    drafter *model = &spec->model;
    model->seconds += seconds;
    if (rows == 0 || rows > 2 * spec->choice.sequences)
        return;
    if (step_costs_are_measured(&spec->costs)) {
        double surprise = fmax(1 / MOST_SURPRISE, seconds / step_seconds(spec, rows));
        model->timed_steps = MIN(model->timed_steps + 1, TIMED_STEPS);
        model->cost *= pow(fmin(surprise, MOST_SURPRISE), 1.0 / (1 + model->timed_steps));
    }
    spec->choice.drafting_seconds += step_seconds(spec, rows);
}

/* Returns whether the candidate can use another. */
static bool take_guess(speculation *spec, draft_candidate *c) {
    open_guesses *list = &c->request->drafts->from_model;
    draft_sequence *own = c->request->drafts->sequence;
    if (!own || !own->has_guess ||
        !drafts_try_token(c->request, list->made.count, own->guess.token))
        return false;
    float confidence = spec->fixed_tokens ? 1 : expf(own->guess.logprob);
    int level = MIN((int)(confidence * CONFIDENCE_CLASSES), CONFIDENCE_CLASSES - 1);
    hit_rate *record = &spec->model.rates[c->request->options.temperature > 0][level];
    list->records[list->made.count] = record;
    /* Before it has a record, a guess is somewhat likelier than its own probability. */
    guesses_add(&list->made, own->guess.token, hit_rate_chance(*record, sqrtf(confidence)));
    offer_from_model(spec, c);
    return list->made.count < c->most && draft_sequence_go_on(spec->model.engine, own);
}

static bool take_guesses(speculation *spec) {
    bool any = false;
    for (draft_candidate *c = spec->candidates; c < spec->candidates + spec->choice.sequences;
         c++) {
        c->asks_model = c->asks_model && take_guess(spec, c);
        any |= c->asks_model;
    }
    return any;
}

static bool share_a_gpu(const infer_engine *self, const infer_engine *draft) {
    for (int rank = 0; self->backend->queues_work && rank < self->info.tp * self->info.pp; rank++)
        for (int other = 0; other < draft->info.tp; other++)
            if (self->info.ranks[rank].memory_id == draft->info.ranks[other].memory_id)
                return true;
    return false;
}

bool model_drafts_make(infer_engine *self, infer_error *error) {
    speculation *spec = &self->speculation;
    infer_engine *draft = spec->model.engine;
    for (draft_candidate *c = spec->candidates; c < spec->candidates + spec->choice.sequences;
         c++) {
        if (c->asks_model) {
            c->request->drafts->from_model = (open_guesses){.at = c->request->sequence.length};
            draft_sequence_follow(draft, c->request);
        }
    }
    /* Stages may be at work. A call of one model that waits for a GPU, as a graph's capture does,
     * would deadlock with a collective that the other has half launched. */
    if (share_a_gpu(self, draft))
        runtime_drain(self->runtime);
    bool first = true, others_wait = self->scheduler.running_count > 1;
    do {
        double start = clock_seconds();
        int rows;
        if (!(first ? draft_sequences_catch_up(draft, others_wait, &rows, error)
                    : draft_sequences_step(draft, &rows, error)))
            return draft_failed(error);
        count_step(spec, rows, clock_seconds() - start);
        first = false;
    } while (take_guesses(spec) && (spec->fixed_tokens || promise(spec) > 1));
    draft_sequences_end_round(draft);
    return true;
}
