#include "judge.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "engine/engine.h"
#include "noise.h"
#include "sampling.h"

#define WRONG(error, ...) FAIL(error, INFER_ERROR_NUMERIC, __VA_ARGS__)

typedef struct {
    double tolerance, share; /* of the rows that must be within it, as `infer verify` has them */
    double token_slack;      /* between two logits, as a share of the row's largest */
    double noise;            /* that stands for rounding */
} bound;

/* BF16 keeps 8 bits, and a logit passes a few such roundings in each layer. Rounding a row to 8-bit
 * integers moves its values by about 2^-7 of their RMS. */
static const bound FLOAT32_BOUND = {2e-4, 1, 1e-4, 0x1p-18};
static const bound ROUNDED_BOUND = {0x1p-4, 0.85, 8 * 0x1p-8, 0x1p-7};

/* As the fixtures' worst row is held to twice that of transformers in bfloat16. */
enum { NOISY_RUNS = 64, NOISE_ALLOWANCE = 2 };

static double rms_of(const float *values, int count) {
    double squares = 0;
    for (int i = 0; i < count; i++)
        squares += (double)values[i] * values[i];
    return sqrt(squares / count);
}

/* ---- A row's error: its distance from the reference, over the reference's norm ---- */

static double logits_error(const float *row, const float *reference, int width) {
    float differences[MOST_VOCABULARY];
    for (int i = 0; i < width; i++)
        differences[i] = row[i] - reference[i];
    return rms_of(differences, width) / rms_of(reference, width);
}

/* The same, from the few log-probabilities that a token comes with. A list's k-th must also be the
 * reference's k-th, which it is not if the list has left a token out. */
static double scores_error(const token_scores *scores, int32_t token, const float *reference,
                           int width) {
    double total = 0;
    for (int i = 0; i < width; i++)
        total += exp((double)reference[i]);
    float log_total = (float)log(total), above = INFINITY;
    float by_token[1 + INFER_MAX_LOGPROBS] = {scores->logprob + log_total - reference[token]};
    float by_place[1 + INFER_MAX_LOGPROBS] = {0};
    bool listed[MOST_VOCABULARY] = {0};
    for (int k = 0; k < scores->count; k++) {
        int best = -1;
        for (int i = 0; i < width; i++)
            best = !listed[i] && (best < 0 || reference[i] > reference[best]) ? i : best;
        listed[best] = true;
        infer_choice choice = scores->likeliest[k];
        if (!(choice.logprob <= above))
            return INFINITY;
        above = choice.logprob;
        by_token[1 + k] = choice.logprob + log_total - reference[choice.token];
        by_place[1 + k] = choice.logprob + log_total - reference[best];
    }
    double error = rms_of(by_token, 1 + scores->count);
    return MAX(rms_of(by_place, 1 + scores->count), error) / rms_of(reference, width);
}

/* ---- A request against the logits that follow its own tokens ---- */

typedef struct {
    const loaded *plain;
    const bound *limit;
    verdict *verdict;
    infer_error *first_miss;
    int index;
    const job *job;
    const transcript *got, *scored;
    /* The most that noise does to each row, and to any one of its logits. Found when needed. */
    bool has_spread;
    double noisy_errors[LONGEST_CONTEXT], noisy_moves[LONGEST_CONTEXT];
} review;

/* Tiny random models have rows that magnify any rounding: at a near-tie in a router or an indexer,
 * or where attention is sharp. */
static bool find_spread(review *r, infer_error *error) {
    static transcript noisy;
    bool ok = true;
    for (int run = 0; ok && !r->has_spread && run < NOISY_RUNS; run++) {
        noise_set(r->limit->noise, run);
        ok = run_scoring(r->plain, r->got, &noisy, error);
        for (int at = 0; at < noisy.logit_rows; at++) {
            const float *row = noisy.logits[at], *exact = r->scored->logits[at];
            r->noisy_errors[at] =
                fmax(r->noisy_errors[at], logits_error(row, exact, noisy.vocabulary));
            for (int i = 0; i < noisy.vocabulary; i++)
                r->noisy_moves[at] = MAX(r->noisy_moves[at], fabsf(row[i] - exact[i]));
        }
    }
    noise_set(0, 0);
    return r->has_spread = ok;
}

static bool check_error(review *r, int at, double found, infer_error *error) {
    r->verdict->rows++;
    if (found <= r->limit->tolerance)
        return true;
    if (!isfinite(found))
        return WRONG(error, "request %d has NaN, or a list out of order, at %d", r->index, at);
    if (!find_spread(r, error))
        return false;
    if (found <= NOISE_ALLOWANCE * r->noisy_errors[at])
        r->verdict->explained++;
    else if (r->verdict->misses++ == 0)
        WRONG(r->first_miss, "request %d has an error of %.1e at position %d, and noise gives %.1e",
              r->index, found, at, r->noisy_errors[at]);
    return true;
}

static bool check_sampling(review *r, int at, const double *adjusted, infer_error *error) {
    const infer_request_options *o = &r->job->options;
    int32_t token = r->got->tokens[at + 1];
    int width = r->got->vocabulary;
    double uniform = sampler_uniform((uint64_t)o->seed, at + 1), largest = 0;
    for (int i = 0; i < width; i++)
        largest = MAX(largest, fabsf(r->scored->logits[at][i]));
    if (could_be_sampled(o, adjusted, width, uniform, r->limit->token_slack * largest, token))
        return true;
    if (!find_spread(r, error))
        return false;
    if (could_be_sampled(o, adjusted, width, uniform, NOISE_ALLOWANCE * r->noisy_moves[at], token))
        r->verdict->explained++;
    else if (r->verdict->misses++ == 0)
        WRONG(r->first_miss, "request %d cannot have sampled %d after position %d", r->index, token,
              at);
    return true;
}

static token_ids ends_of(const review *r) {
    const end_tokens *ends = &r->plain->engine->end_tokens;
    return (token_ids){ends->ids, r->job->options.ignore_eos ? 0 : ends->count};
}

static bool review_token(review *r, int position, matcher *place, infer_error *error) {
    const infer_request_options *o = &r->job->options;
    const transcript *t = r->got;
    const float *reference = r->scored->logits[position - 1];
    const token_scores *scores = &t->scores[position - t->prompt_length];
    int32_t token = t->tokens[position];
    uint32_t mask[DIVIDE_UP(MOST_VOCABULARY, 32)];
    memset(mask, UINT8_MAX, sizeof mask);
    if (place)
        matcher_narrow(place, (token_ids){0}, ends_of(r), mask);
    double adjusted[MOST_VOCABULARY];
    adjust_logits(o, t->tokens, t->prompt_length, position, mask, reference, t->vocabulary,
                  adjusted);
    if (token >= t->vocabulary || adjusted[token] == -INFINITY)
        return WRONG(error, "request %d has a token that is not allowed at %d", r->index, position);
    if (scores->count != MIN(MAX(o->logprobs, 0), t->vocabulary))
        return WRONG(error, "request %d has %d likeliest tokens", r->index, scores->count);
    double found = o->logprobs < 0 ? 0 : scores_error(scores, token, reference, t->vocabulary);
    return check_error(r, position - 1, found, error) &&
           check_sampling(r, position - 1, adjusted, error);
}

/* Why the reply must end at this length, but for a stop string. */
static infer_finish due_finish(const review *r, int length, bool at_end_token, bool complete) {
    if (at_end_token || complete)
        return at_end_token ? INFER_FINISH_EOS : INFER_FINISH_COMPLETE;
    if (length - r->got->prompt_length == r->job->options.max_tokens)
        return INFER_FINISH_LENGTH;
    return length == r->plain->engine->info.max_context ? INFER_FINISH_CONTEXT : INFER_FINISH_NONE;
}

static bool review_reply(review *r, matcher *place, infer_error *error) {
    const transcript *t = r->got;
    infer_finish due = INFER_FINISH_NONE;
    int at = t->prompt_length;
    for (; at < t->length && !due; at++) {
        bool ends = token_run_has((token_run){ends_of(r).ids, ends_of(r).count}, t->tokens[at]);
        if (!review_token(r, at, place, error) ||
            (place && !matcher_advance(place, ends ? -1 : t->tokens[at], error)))
            return false;
        due = due_finish(r, at + 1, ends, place && matcher_is_done(place));
    }
    bool stopped = t->finish == INFER_FINISH_STOP && r->job->options.stop_count > 0;
    return (at == t->length && (t->finish == due || stopped)) ||
           WRONG(error, "request %d ends at %d for reason %d; at %d it should have had %d",
                 r->index, t->length, t->finish, at, due);
}

static bool review_request(review *r, infer_error *error) {
    const transcript *t = r->got;
    if (t->logit_rows != (r->job->reads_logits ? t->prompt_length : 0))
        return WRONG(error, "request %d got %d rows of logits", r->index, t->logit_rows);
    for (int at = 0; at < t->logit_rows; at++)
        if (!check_error(r, at, logits_error(t->logits[at], r->scored->logits[at], t->vocabulary),
                         error))
            return false;
    infer_constraint *constraint = compile_constraint(r->job);
    token_vocabulary *vocabulary =
        constraint ? vocabulary_create(r->plain->engine->tokenizer, t->vocabulary, error) : NULL;
    matcher *place = vocabulary ? matcher_open(constraint, vocabulary, false, error) : NULL;
    bool ok = (place || !constraint) && review_reply(r, place, error);
    matcher_close(place);
    vocabulary_free(vocabulary);
    infer_constraint_close(constraint);
    return ok;
}

/* ---- A request against its run alone ---- */

/* Its tokens could be sampled, so any place where the two part is a near-tie. */
static bool compare_replies(review *r, infer_error *error) {
    static transcript alone;
    const transcript *t = r->got;
    if (!run_alone(r->plain, r->job, t, &alone, error))
        return false;
    size_t common = (size_t)MIN(t->length, alone.length);
    bool parted = memcmp(t->tokens, alone.tokens, common * sizeof *t->tokens) != 0;
    r->verdict->parted_replies += parted;
    return parted ||
           (t->length == alone.length && t->finish == alone.finish &&
            !strcmp(t->text, alone.text)) ||
           WRONG(error, "request %d has another end or text when it runs alone", r->index);
}

static bool has_same_bits(const example *e, const outcome *got, infer_error *error) {
    static transcript alone;
    loaded plain;
    bool ok = load_plain(e, true, &plain, error);
    for (int i = 0; ok && i < e->job_count; i++)
        ok = run_alone(&plain, &e->jobs[i], &got->of[i], &alone, error) &&
             // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the bits are what counts
             (memcmp(&alone, &got->of[i], sizeof alone) == 0 ||
              WRONG(error, "request %d has other bits when it runs alone on one rank", i));
    unload(&plain);
    return ok;
}

bool judge(const example *e, const outcome *got, verdict *v, infer_error *error) {
    static transcript scored;
    loaded plain;
    noise_equip(true);
    bool float32 = e->engine.float32, ok = load_plain(e, false, &plain, error);
    noise_equip(false);
    infer_error first_miss;
    const bound *limit = float32 ? &FLOAT32_BOUND : &ROUNDED_BOUND;
    for (int i = 0; ok && i < e->job_count; i++) {
        review r = {&plain, limit, v, &first_miss, i, &e->jobs[i], &got->of[i], .scored = &scored};
        ok = run_scoring(&plain, r.got, &scored, error) && review_request(&r, error) &&
             (!float32 || e->plan.deterministic || compare_replies(&r, error));
    }
    unload(&plain);
    if (ok && v->misses > (1 - limit->share) * (v->rows - v->explained))
        return WRONG(error, "%d misses in %d rows; %s", v->misses, v->rows, first_miss.message);
    return ok && (!e->plan.deterministic || has_same_bits(e, got, error));
}
