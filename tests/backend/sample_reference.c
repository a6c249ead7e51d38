/* Sampling by the book: sort, cut and walk, in double precision. It shares no code with a back end.
 */
#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "sample_case.h"

/* What float32 may do to a weight, or to a sum of them, as a share of it. */
#define ROUNDING 1e-6

typedef struct {
    float logit;
    int32_t token;
    double weight;
} entry;

typedef struct {
    entry *entries;
    int count;
} ranking;

static int best_first(const void *left, const void *right) {
    const entry *a = left, *b = right;
    return a->logit != b->logit ? (a->logit < b->logit ? 1 : -1) : a->token - b->token;
}

static void apply_penalties(const sample_case *c, int row, entry *all) {
    const sampling_params *p = &c->params[row];
    for (int i = p->reply.first; i < p->reply.end; i++)
        all[c->lists[i] < 0 ? c->last_sampled[-1 - c->lists[i]] : c->lists[i]].weight++;
    for (int i = 0; i < p->drafts; i++)
        all[c->tokens[row - i]].weight++;
    for (int i = p->prompt.first; i < p->prompt.end; i++)
        all[c->lists[i]].weight = fmax(all[c->lists[i]].weight, 0.5); /* seen, but not replied */
    for (entry *e = all; e < all + c->vocabulary; e++) {
        if (e->weight > 0)
            e->logit =
                e->logit > 0 ? e->logit / p->repetition_penalty : e->logit * p->repetition_penalty;
        if (e->weight >= 1)
            e->logit -= p->presence_penalty + p->frequency_penalty * (float)e->weight;
    }
}

static void list_logits(const sample_case *c, int row, entry *all) {
    for (int token = 0; token < c->vocabulary; token++)
        all[token] = (entry){c->logits[(size_t)row * c->vocabulary + token], token, 0};
}

static bool in_token_order(const sampling_params *p) {
    return p->top_k == 0 && p->top_p == 1;
}

/* The allowed tokens with their weights: sorted and cut to the top-k, or in the order of ids. */
static ranking rank_allowed(const sample_case *c, int row, entry *all) {
    const sampling_params *p = &c->params[row];
    list_logits(c, row, all);
    for (int i = p->biases.first; i < p->biases.end; i += 2)
        all[c->lists[i]].logit += float_from_bits((uint32_t)c->lists[i + 1]);
    if (p->penalized)
        apply_penalties(c, row, all);
    for (int i = p->bans.first; i < p->bans.end; i += 2)
        if (c->lists[i] == c->tokens[row])
            all[c->lists[i + 1]].logit = -INFINITY;
    int count = 0;
    double best = -INFINITY;
    for (int token = 0; token < c->vocabulary; token++) {
        bool masked = p->mask.end > p->mask.first &&
                      !((uint32_t)c->lists[p->mask.first + token / 32] >> token % 32 & 1);
        if (masked || all[token].logit == -INFINITY)
            continue;
        best = fmax(best, all[token].logit);
        all[count++] = all[token];
    }
    for (int i = 0; i < count; i++)
        all[i].weight = exp((all[i].logit - best) / p->temperature);
    if (!in_token_order(p))
        qsort(all, (size_t)count, sizeof *all, best_first);
    return (ranking){all, p->top_k > 0 ? MIN(p->top_k, count) : count};
}

/* Returns an index. The cuts and the random number are each moved by an error. */
static int draw(ranking from, const sampling_params *p, double cut_error, double draw_error) {
    const entry *e = from.entries;
    double total = 0, nucleus = 0, kept = 0, min_p = fmin(p->min_p * (1 - cut_error), 1);
    for (int i = 0; i < from.count; i++)
        total += e[i].weight;
    int end = 0;
    for (; end < from.count &&
           (end == 0 || p->top_p == 1 || nucleus < p->top_p * total * (1 + cut_error));
         end++) {
        nucleus += e[end].weight;
        kept += e[end].weight >= min_p ? e[end].weight : 0;
    }
    bool backwards = !in_token_order(p) && (p->top_k == 0 || p->top_k > MAX_TOP_K);
    double left = (p->uniform + draw_error) * kept;
    int last = 0;
    for (int step = 0; step < end && (step == 0 || left >= 0 || e[last].weight < min_p); step++) {
        int i = backwards ? end - 1 - step : step;
        if (e[i].weight >= min_p) {
            last = i;
            left -= e[i].weight;
        }
    }
    return last;
}

static bool weights_may_swap(entry a, entry b) {
    double bound = ROUNDING * (1 - log(a.weight) / 4);
    return a.logit != b.logit && fabs(a.weight / b.weight - 1) < bound;
}

static bool is_near_tie(ranking from, const sampling_params *p, int32_t token, int vocabulary) {
    int at = 0, lowest = from.count, highest = 0;
    while (at < vocabulary && from.entries[at].token != token)
        at++;
    for (int way = 0; way < 4; way++) {
        int index = draw(from, p, way & 1 ? ROUNDING : -ROUNDING, way & 2 ? ROUNDING : -ROUNDING);
        lowest = MIN(lowest, index);
        highest = MAX(highest, index);
    }
    if (at >= lowest && at <= highest)
        return true;
    return at < vocabulary && !in_token_order(p) &&
           weights_may_swap(from.entries[at], from.entries[at < lowest ? lowest : highest]);
}

static void check_scores(const sample_case *c, int row, const sample_results *results, int count,
                         entry *all) {
    const float *logits = c->logits + (size_t)row * c->vocabulary;
    list_logits(c, row, all);
    qsort(all, (size_t)c->vocabulary, sizeof *all, best_first);
    double total = 0;
    for (int token = 0; token < c->vocabulary; token++)
        total += exp((double)logits[token] - all[0].logit);
    double log_total = log(total) + all[0].logit;
    for (const sample_results *r = results; r < results + count; r++) {
        const scored_token *got = &r->rows[row];
        double wanted = logits[got->token] - log_total;
        check_close("logprob", row, 0, got->logprob, wanted, ROUNDING * (1 - wanted));
        for (int i = 0; i < c->params[row].likeliest; i++) {
            assert_int_equal(got->likeliest[i].token, all[i].token);
            wanted = all[i].logit - log_total;
            check_close("likeliest", row, i, got->likeliest[i].logprob, wanted,
                        ROUNDING * (1 - wanted));
        }
    }
}

static bool is_finite(const sample_case *c, int row) {
    for (int token = 0; token < c->vocabulary; token++)
        if (!isfinite(c->logits[(size_t)row * c->vocabulary + token]))
            return false;
    return true;
}

void sample_case_check(const sample_case *self, const sample_results *results, int count,
                       int *near_ties) {
    entry *all = calloc((size_t)self->vocabulary, sizeof *all);
    assert_ok(all, &(infer_error){.message = "out of memory"});
    for (int row = 0; row < CASE_ROWS; row++) {
        const sampling_params *p = &self->params[row];
        bool finite = is_finite(self, row);
        ranking from = finite ? rank_allowed(self, row, all) : (ranking){all, 0};
        int32_t none = finite ? SAMPLE_ALL_MASKED : SAMPLE_NOT_FINITE;
        int32_t wanted = from.count > 0 ? all[draw(from, p, 0, 0)].token : none;
        for (int i = 0; i < count; i++) {
            int32_t got = results[i].rows[row].token;
            if (got != wanted && (wanted < 0 || !is_near_tie(from, p, got, self->vocabulary)))
                fail_msg("result %d, row %d (top-k %d, top-p %g, min-p %g): got %d, wanted %d", i,
                         row, p->top_k, p->top_p, p->min_p, got, wanted);
            near_ties[i] += got != wanted;
        }
        if (p->scored && wanted >= 0)
            check_scores(self, row, results, count, all);
    }
    free(all);
}
