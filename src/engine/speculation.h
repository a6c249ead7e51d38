/* Speculative decoding: gives decoding sequences the drafts that are worth their rows.
 *
 * Guesses come from a request's own text and constraint (text_drafts.c), and from a draft model
 * (model_drafts.c). The tuner then chooses among those of all sequences. A request that lacks the
 * memory for guessing just goes without. All of it is the loop's own. */
#pragma once

#include "engine/sampler.h"
#include "speculation/lookup.h"
#include "speculation/tuner.h"

struct engine_step;

/* Guesses at the tokens from position `at` on, which will teach a record each. */
typedef struct {
    guesses made;
    hit_rate *records[INFER_MAX_DRAFT_TOKENS]; /* NULL for a guess that has none */
    int at;
} open_guesses;

/* A request has this from its first step on. */
typedef struct {
    lookup text;
    hit_rate forced_rates[2]; /* by forced_token.is_sure */
    hit_rate model_rate;
    open_guesses from_text, from_model;
    struct draft_sequence *sequence; /* its own in the draft model, or NULL */
} request_drafts;

/* A sequence that decodes in the next step. */
typedef struct {
    infer_request *request;
    int most;        /* drafts that it has room for */
    int guessed;     /* by the draft model, so far */
    bool asks_model; /* the draft model's next step guesses for it */
} draft_candidate;

enum { CONFIDENCE_CLASSES = 8 };

/* What is known of the draft model. */
typedef struct {
    infer_engine *engine; /* which has no thread; NULL without a draft model */
    hit_rate rate;
    hit_rate rates[2][CONFIDENCE_CLASSES]; /* by whether it samples, and its guess's probability */
    double cost, expected_cost;            /* of its step, as a share of the model's */
    int timed_steps;
    double seconds; /* that it has run since the model's last step */
} drafter;

typedef struct {
    infer_speculate mode;
    int fixed_tokens; /* 0 if the tuner chooses */
    bool is_timed;    /* or else the costs stay as assumed, so that the choices repeat */
    bool paused;
    step_costs costs;
    uint64_t seen_sizes; /* a bit for each number of rows that a decode step has had */
    drafter model;

    /* Of the next step. Each array has an entry for each candidate. */
    draft_choice choice;
    draft_candidate *candidates;
    guesses *offers, *hoped_offers;
    int *lengths;
} speculation;

/* ---- speculation.c: what the engine calls ---- */

/* Once the engine has its scheduler. */
bool speculation_init(infer_engine *self, const infer_plan *plan,
                      const infer_engine_options *options, infer_error *error);
/* Says if the steps that follow are counted or observed. Then they get drafts only on request. */
void speculation_set_watched(infer_engine *self, bool watched);

/* Before a step is scheduled: sets the drafts of the sequences that can take some. */
bool speculation_propose(infer_engine *self, infer_error *error);
/* While a step runs: whether drafts after its tokens are worth more than queueing the next. */
bool speculation_awaits_tokens(infer_engine *self);
/* As a step ends: `seconds` is the time since the one before it did. */
void speculation_time_step(infer_engine *self, const struct engine_step *step, double seconds);
void speculation_forget(infer_engine *self, infer_request *request);

/* ---- text_drafts.c ---- */

/* Of all running requests' lookups. The KV pool does not bound them, as requests may share pages.
 */
enum { MOST_LOOKUP_TOKENS = 1 << 21 };

/* Reads what is new in the running sequences' texts, and learns from it. */
void text_drafts_read(infer_engine *self);
guesses text_drafts_guess(infer_request *request, int most);
/* Whether a step could go on past the guess at `index`. Writes it after the request's tokens, where
 * those before it must be. */
bool drafts_try_token(infer_request *request, int index, int32_t token);
/* Teaches the records of the guesses that the request has passed, and returns their tally. */
hit_rate drafts_learn(open_guesses *self, const infer_request *request);

/* ---- model_drafts.c ---- */

/* Marks the candidates for which the draft model is worth running, and says if there are any. */
bool model_drafts_plan(infer_engine *self);
/* Runs it for as long as that pays, and replaces the offers that it improves on. */
bool model_drafts_make(infer_engine *self, infer_error *error);
