#include "sampling.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "operands.h"

void adjust_logits(const infer_request_options *o, const int32_t *tokens, int prompt_length,
                   int length, const uint32_t *mask, const float *logits, int vocabulary,
                   double *adjusted) {
    int anywhere[MOST_VOCABULARY] = {0}, in_reply[MOST_VOCABULARY] = {0};
    for (int at = 0; at < length; at++) {
        anywhere[tokens[at]]++;
        in_reply[tokens[at]] += at >= prompt_length;
    }
    for (int i = 0; i < vocabulary; i++) {
        double x = logits[i];
        for (size_t b = 0; b < o->logit_bias_count; b++)
            x += o->logit_bias[b].token == i ? o->logit_bias[b].bias : 0;
        if (anywhere[i])
            x = x > 0 ? x / o->repetition_penalty : x * o->repetition_penalty;
        if (in_reply[i])
            x -= o->presence_penalty + (double)o->frequency_penalty * in_reply[i];
        adjusted[i] = !mask || mask[i / 32] >> i % 32 & 1 ? x : -INFINITY;
    }
}

static int best_first(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x < y) - (x > y);
}

/* The place that is sampled among weights that fall from 1. An error `factor` above 1 gives the
 * last that it could be, and its inverse the first. */
static int sampled_place(const infer_request_options *o, const double *weights, int count,
                         double uniform, double factor) {
    double total = 0, kept_mass = 1;
    for (int i = 0; i < count; i++)
        total += weights[i];
    int kept = 1;
    while (kept < count && (o->top_p >= 1 || kept_mass < o->top_p * total * factor) &&
           weights[kept] > 0 && weights[kept] * factor >= o->min_p)
        kept_mass += weights[kept++];
    int place = 0;
    for (double left = uniform * kept_mass * factor; place < kept - 1 && left >= weights[place];)
        left -= weights[place++];
    return place;
}

/* With neither top-k nor top-p, the random number goes through the tokens by their ids. */
static bool could_be_drawn_by_id(const infer_request_options *o, const double *adjusted,
                                 int vocabulary, double best, double uniform, double factor,
                                 int32_t token) {
    struct {
        double surely, perhaps; /* kept by min-p */
    } before = {0}, through = {0}, total = {0};
    for (int i = 0; i < vocabulary; i++) {
        double weight = exp((adjusted[i] - best) / o->temperature);
        before = i == token ? total : before;
        total.surely += weight >= o->min_p * factor || adjusted[i] == best ? weight : 0;
        total.perhaps += weight * factor >= o->min_p ? weight : 0;
        if (i == token && weight * factor < o->min_p)
            return false;
        through = i == token ? total : through;
    }
    return before.surely / total.perhaps / factor <= uniform &&
           uniform <= through.perhaps / total.surely * factor;
}

/* Sorted logits are off by no more than the logits are, whichever tokens change places. */
bool could_be_sampled(const infer_request_options *o, const double *adjusted, int vocabulary,
                      double uniform, double slack, int32_t token) {
    double sorted[MOST_VOCABULARY], weights[MOST_VOCABULARY];
    for (int i = 0; i < vocabulary; i++)
        sorted[i] = adjusted[i];
    qsort(sorted, (size_t)vocabulary, sizeof *sorted, best_first);
    if (o->temperature == 0)
        return adjusted[token] >= sorted[0] - slack;
    double factor = exp(slack / o->temperature);
    int count = o->top_k ? MIN(o->top_k, vocabulary) : vocabulary;
    bool listed = o->top_k > 0 && o->top_k <= MAX_TOP_K;
    if (!listed && count == vocabulary && o->top_p >= 1)
        return could_be_drawn_by_id(o, adjusted, vocabulary, sorted[0], uniform, factor, token);
    uniform = listed ? uniform : 1 - uniform; /* a search starts at the unlikely end */
    for (int i = 0; i < count; i++)
        weights[i] = exp((sorted[i] - sorted[0]) / o->temperature);
    return adjusted[token] <=
               sorted[sampled_place(o, weights, count, uniform, 1 / factor)] + slack &&
           adjusted[token] >= sorted[sampled_place(o, weights, count, uniform, factor)] - slack;
}
