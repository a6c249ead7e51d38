#include "engine/sampler.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/dtype.h"
#include "base/numbers.h"
#include "sample.h"

/* While sampling, a candidate's `logprob` holds its logit, and later its unscaled probability. */
typedef infer_choice candidate;

bool sampler_init(sampler *self, int vocabulary, arena *memory, infer_error *error) {
    self->vocabulary = vocabulary;
    self->candidates = ARENA_NEW(memory, candidate, (size_t)vocabulary, error);
    return self->candidates;
}

static bool check_range(const char *name, double number, double least, double most,
                        infer_error *error) {
    return (number >= least && number <= most) ||
           FAIL(error, INFER_ERROR_ARGUMENT, "%s must be from %g to %g, not %g", name, least, most,
                number);
}

bool sampler_check(const infer_request_options *o, infer_error *error) {
    const double huge = 1e6;
    return check_range("temperature", o->temperature, 0, huge, error) &&
           check_range("top_k", o->top_k, 0, INT32_MAX, error) &&
           check_range("top_p", o->top_p, 0, 1, error) &&
           check_range("min_p", o->min_p, 0, 1, error) &&
           check_range("repetition_penalty", o->repetition_penalty, 1 / huge, huge, error) &&
           check_range("presence_penalty", o->presence_penalty, -huge, huge, error) &&
           check_range("frequency_penalty", o->frequency_penalty, -huge, huge, error) &&
           check_range("logprobs", o->logprobs, -1, INFER_MAX_LOGPROBS, error);
}

bool logits_are_finite(const float *logits, int count) {
    /* On the bits, and with no early exit, so that it vectorises. */
    uint32_t infinite = float_to_bits(INFINITY), any = 0;
    for (int i = 0; i < count; i++)
        any |= (float_to_bits(logits[i]) & infinite) == infinite;
    return !any;
}

/* ---- Ranking: a heap gives the best few without sorting the vocabulary ---- */

static bool is_better(candidate a, candidate b) {
    return a.logprob > b.logprob || (a.logprob == b.logprob && a.token < b.token);
}

static void sift_down(candidate *heap, int count, int at) {
    candidate moving = heap[at];
    for (int child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && is_better(heap[child + 1], heap[child]);
        if (!is_better(heap[child], moving))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moving;
}

static void make_heap(candidate *heap, int count) {
    for (int at = count / 2; at-- > 0;)
        sift_down(heap, count, at);
}

/* Moves the best of a heap of `count` to just past the heap's new end, and returns it. */
static candidate pop_best(candidate *heap, int count) {
    candidate best = heap[0];
    heap[0] = heap[count - 1];
    sift_down(heap, count - 1, 0);
    heap[count - 1] = best;
    return best;
}

typedef struct {
    candidate *items;
    int count;
} candidate_list;

static candidate_list list_all(const sampler *self, const float *logits) {
    for (int32_t token = 0; token < self->vocabulary; token++)
        self->candidates[token] = (candidate){token, logits[token]};
    return (candidate_list){self->candidates, self->vocabulary};
}

static candidate best_of(candidate_list list) {
    candidate best = list.items[0];
    for (int i = 1; i < list.count; i++)
        if (list.items[i].logprob >= best.logprob && is_better(list.items[i], best))
            best = list.items[i];
    return best;
}

/* The best comes last. */
static candidate_list keep_best(candidate_list list, int count) {
    make_heap(list.items, list.count);
    for (int i = 0; i < count; i++)
        pop_best(list.items, list.count - i);
    return (candidate_list){list.items + list.count - count, count};
}

static candidate_list keep_from(candidate_list list, float least) {
    int kept = 0;
    for (int i = 0; i < list.count; i++) {
        list.items[kept] = list.items[i];
        kept += list.items[i].logprob >= least;
    }
    return (candidate_list){list.items, kept};
}

static candidate_list keep_allowed(candidate_list list, const uint32_t *mask) {
    int kept = 0;
    for (int i = 0; i < list.count; i++) {
        list.items[kept] = list.items[i];
        kept += mask_allows(mask, list.items[i].token);
    }
    return (candidate_list){list.items, kept};
}

static double total_of(candidate_list list) {
    double total = 0;
    for (int i = 0; i < list.count; i++)
        total += list.items[i].logprob;
    return total;
}

/* ---- Top-p: a radix selection finds where the sum crosses it, in linear time ---- */

enum { DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS, TOKEN_BITS = 25, KEY_BITS = 5 * DIGIT_BITS };

/* Larger for the better candidate. A probability of at most 1 has 30 bits, which sort as it does.
 */
static uint64_t key_of(candidate c) {
    return (((uint64_t)float_to_bits(c.logprob) + 1) << TOKEN_BITS) - 1 - (uint64_t)c.token;
}

static int digit_of(candidate c, int shift) {
    return (int)(key_of(c) >> shift & (DIGITS - 1));
}

/* The candidate with which the sum, from the best down, reaches `mass`; or else the worst. Every
 * probability must be above 0. It reorders the list. */
static candidate find_crossing(candidate_list list, double mass) {
    for (int shift = KEY_BITS - DIGIT_BITS; list.count > 1; shift -= DIGIT_BITS) {
        double sums[DIGITS] = {0};
        int lowest = DIGITS, digit = DIGITS - 1, kept = 0;
        for (int i = 0; i < list.count; i++) {
            sums[digit_of(list.items[i], shift)] += list.items[i].logprob;
            lowest = MIN(lowest, digit_of(list.items[i], shift));
        }
        while (digit > lowest && (sums[digit] == 0 || sums[digit] < mass))
            mass -= sums[digit--];
        for (int i = 0; i < list.count; i++) {
            candidate c = list.items[i];
            if (digit_of(c, shift) == digit) {
                list.items[i] = list.items[kept];
                list.items[kept++] = c;
            }
        }
        list.count = kept;
    }
    return list.items[0];
}

/* The fewest candidates that have `share` of the probability between them, in no order. */
static candidate_list keep_nucleus(candidate_list list, float share) {
    double total = total_of(list);
    /* All the candidates below this, together, have less than what is to be cut. */
    list = keep_from(list, fminf(1, (float)((1 - share) * total / list.count)));
    uint64_t last = key_of(find_crossing(list, share * total));
    int kept = 0;
    for (int i = 0; i < list.count; i++) {
        list.items[kept] = list.items[i];
        kept += key_of(list.items[i]) >= last;
    }
    return (candidate_list){list.items, kept};
}

/* ---- Sampling ---- */

static bool has_penalty(const infer_request_options *o) {
    return o->repetition_penalty != 1 || o->presence_penalty != 0 || o->frequency_penalty != 0;
}

bool token_counts_update(token_counts *self, const infer_request_options *options, history past,
                         int vocabulary, infer_error *error) {
    if (!has_penalty(options))
        return true;
    if (!self->repeats)
        self->repeats = calloc((size_t)vocabulary, sizeof *self->repeats);
    if (!self->repeats)
        return FAIL_MEMORY(error);
    for (; self->counted < past.count; self->counted++) {
        int32_t *repeats = &self->repeats[past.tokens[self->counted]];
        *repeats = MAX(*repeats, 1) + (self->counted >= past.prompt_count);
    }
    return true;
}

void token_counts_free(token_counts *self) {
    free(self->repeats);
    *self = (token_counts){0};
}

static void penalize(sampler *self, const infer_request_options *o, const int32_t *repeats) {
    for (int32_t token = 0; token < self->vocabulary; token++) {
        if (repeats[token] == 0)
            continue;
        int32_t in_reply = repeats[token] - 1;
        float logit = self->candidates[token].logprob;
        logit = logit > 0 ? logit / o->repetition_penalty : logit * o->repetition_penalty;
        if (in_reply > 0)
            logit -= o->presence_penalty + o->frequency_penalty * (float)in_reply;
        self->candidates[token].logprob = MAX(-FLT_MAX, MIN(logit, FLT_MAX));
    }
}

/* SplitMix64's output function. */
static uint64_t scramble(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

/* Never 0, which would pick the first candidate however unlikely it is. */
float sampler_uniform(uint64_t seed, int position) {
    uint64_t bits = scramble(scramble(seed) + 0x9e3779b97f4a7c15 * ((uint64_t)position + 1));
    return (float)(bits >> 40 | 1) * 0x1p-24F;
}

static bool has_small_top_k(const infer_request_options *o) {
    return o->temperature == 0 || (o->top_k > 0 && o->top_k <= MAX_TOP_K);
}

bool sampler_fits_device(const infer_request_options *options) {
    return has_small_top_k(options) && !has_penalty(options) && options->logprobs < 0;
}

sampling_params sampler_params(const sampler *self, const infer_request_options *o, float uniform) {
    int top_k = o->temperature == 0 ? 1 : MIN(o->top_k, self->vocabulary);
    return (sampling_params){top_k, o->temperature, o->top_p, o->min_p, uniform, NO_MASK};
}

static int32_t sample_top_k(candidate_list list, sampling_params params) {
    params.top_k = MIN(params.top_k, list.count);
    list = keep_best(list, params.top_k);
    float logits[MAX_TOP_K] = {0};
    for (int i = 0; i < list.count; i++)
        logits[i] = list.items[list.count - 1 - i].logprob;
    return list.items[list.count - 1 - sample_among(logits, params)].token;
}

int32_t sampler_sample(sampler *self, const float *logits, const infer_request_options *options,
                       const token_counts *counts, const uint32_t *mask, float uniform) {
    candidate_list list = list_all(self, logits);
    if (has_penalty(options))
        penalize(self, options, counts->repeats);
    if (mask)
        list = keep_allowed(list, mask);
    if (list.count == 0)
        return SAMPLE_ALL_MASKED;
    candidate best = best_of(list);
    if (options->temperature == 0)
        return best.token;
    if (has_small_top_k(options))
        return sample_top_k(list, sampler_params(self, options, uniform));

    if (options->top_k > 0 && options->top_k < list.count)
        list = keep_best(list, options->top_k);
    for (int i = 0; i < list.count; i++)
        list.items[i].logprob = expf((list.items[i].logprob - best.logprob) / options->temperature);
    if (options->top_p < 1)
        list = keep_nucleus(list, options->top_p);
    if (options->min_p > 0)
        list = keep_from(list, options->min_p); /* the best one has 1 */

    double total = total_of(list), left = uniform * total;
    if (options->top_p < 1) /* as if it were sorted, with the best last */
        return find_crossing(list, total - left).token;
    for (int i = 0; i < list.count; i++) {
        left -= list.items[i].logprob;
        if (left < 0)
            return list.items[i].token;
    }
    return best.token;
}

float sampler_score(sampler *self, const float *logits, int32_t token, infer_choice *likeliest,
                    int *count) {
    candidate_list list = list_all(self, logits);
    float highest = best_of(list).logprob;
    double total = 0;
    for (int i = 0; i < list.count; i++)
        total += expf(logits[i] - highest);
    float log_total = (float)log(total);

    *count = MIN(*count, list.count);
    list = *count > 0 ? keep_best(list, *count) : list;
    for (int i = 0; i < *count; i++) {
        likeliest[i] = list.items[*count - 1 - i];
        likeliest[i].logprob = likeliest[i].logprob - highest - log_total;
    }
    return logits[token] - highest - log_total;
}
