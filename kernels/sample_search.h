/* Sampling from more tokens than a list holds, with no sort and no exchange of logits.
 *
 * A token's key is the bits of its weight, so logits whose weights round alike are tied. From the
 * best key down, top-k ends where the count reaches k, top-p where the mass reaches its share, and
 * the token where the mass reaches a random share of what they and min-p keep. Each is a radix
 * selection: in a round, every rank tallies its tokens in a range of keys into bins, the ranks
 * exchange their tallies, and all narrow the range to the same bin. Tokens of one key have one
 * mass, and go in the order of their ids, so the ranks' last tallies also say which rank has the
 * token. With neither top-k nor top-p, sampling goes through all tokens in that order, and takes
 * one round. */
#pragma once

#include "sample.h"

enum {
    BEST_KEY = 127 << 23,
    LEAST_KEY = BEST_KEY - (39 << 23), /* of LEAST_WEIGHT */
    DIGIT_BITS = 7,
    FINE_ROUNDS = 3, /* after the first, whose bins cover all keys */
    COARSE_SHIFT = FINE_ROUNDS * DIGIT_BITS,
    SEARCH_BINS = ((BEST_KEY - LEAST_KEY) >> COARSE_SHIFT) + 1,
};

/* A tally is the bins, and then these masses. */
enum { TOP_K_TOTAL = SEARCH_BINS, MIN_P_TOTAL, RAW_TOTAL, TALLY_SIZE };
enum { TALLY_FLOATS = TALLY_SIZE * sizeof(mass) / sizeof(float) };

enum { TOP_P_ROUNDS = 1 + 2 * FINE_ROUNDS, MOST_SEARCH_ROUNDS = 1 + FINE_ROUNDS + TOP_P_ROUNDS };

typedef enum {
    SEEK_TOP_K,  /* the bins count tokens; for the other goals they have mass */
    SEEK_TOTALS, /* the coarse bins, for both of the next goals, and what top-k and min-p keep */
    SEEK_TOP_P,
    SEEK_DRAW,
    SEEK_TOKEN, /* the rounds are over */
} search_goal;

typedef struct {
    search_goal goal;
    float best;        /* logit */
    int32_t low, high; /* the range of keys, both included */
    int32_t shift;     /* from a key, less `low`, to its bin */
    int32_t top_k_key; /* top-k keeps every token from this key up */
    /* What is still to reach, from `high` down. For SEEK_TOKEN it is along this rank's tokens in
     * the range, and 0 if a lower rank has the token. */
    mass target;
    mass passed; /* above `high` */
    mass kept;   /* by the cuts so far. Before the totals, by top-k below its key */
} search_state;

typedef struct search_row {
    search_state state;
    mass coarse[SEARCH_BINS]; /* of all ranks, from SEEK_TOTALS */
} search_row;

ON_ANY_DEVICE static inline bool draws_by_token(const sampling_params *params) {
    return params->top_k == 0 && params->top_p >= 1;
}

/* Enough for any logits. There are few values, as a device may keep a graph for each. */
ON_ANY_DEVICE static inline int search_rounds(const sampling_params *params) {
    if (fits_list(params))
        return 0;
    if (draws_by_token(params))
        return 1;
    return params->top_k == 0 ? (int)TOP_P_ROUNDS : (int)MOST_SEARCH_ROUNDS;
}

static inline sampling_needs find_sampling_needs(const batch *step) {
    sampling_needs needs = {false, false, 0};
    for (int output = 0; output < step->outputs; output++) {
        const sampling_params *p = &step->sampling[output];
        needs.adjusts |= is_adjusted(p);
        needs.scores |= p->scored;
        needs.search_rounds = (uint8_t)MAX(needs.search_rounds, search_rounds(p));
    }
    /* It costs little where no output needs it, and this makes fewer kinds of step. */
    needs.adjusts |= needs.scores || needs.search_rounds > 0;
    return needs;
}

ON_ANY_DEVICE static inline int32_t key_of_weight(float share) {
    return (int32_t)float_to_bits(share);
}

ON_ANY_DEVICE static inline mass mass_of_key(int32_t key) {
    return mass_of(float_from_bits((uint32_t)key));
}

ON_ANY_DEVICE static inline int32_t min_p_key(const sampling_params *params) {
    return key_of_weight(MAX(params->min_p, LEAST_WEIGHT));
}

ON_ANY_DEVICE static inline bool search_covers(const search_state *s, int32_t key) {
    return (key >= s->low) & (key <= s->high);
}

ON_ANY_DEVICE static inline int search_bin(const search_state *s, int32_t key) {
    return (key - s->low) >> s->shift;
}

ON_ANY_DEVICE static inline void seek(search_state *s, search_goal goal, mass target) {
    s->goal = goal;
    s->low = LEAST_KEY;
    s->high = BEST_KEY;
    s->shift = COARSE_SHIFT;
    s->target = target;
    s->passed = 0;
}

/* An output that OP_SAMPLE found to have no token seeks nothing. */
ON_ANY_DEVICE static inline search_state search_start(const sampling_args *args, int output,
                                                      const sampling_params *params) {
    search_state s = {SEEK_TOKEN, best_listed(args->lists, output), 0, 0, 0, LEAST_KEY, 0, 0, 0};
    if (args->sampled[output] >= 0)
        seek(&s, params->top_k > 0 ? SEEK_TOP_K : SEEK_TOTALS, (mass)params->top_k);
    if (draws_by_token(params))
        s.low = BEST_KEY + 1; /* it needs no bins */
    return s;
}

/* Narrows the range to the bin in which the target is reached, or else the lowest; returns it. */
ON_ANY_DEVICE static inline int narrow(search_state *s, const mass *bins) {
    int bin = search_bin(s, s->high);
    for (; bin > 0 && bins[bin] < s->target; bin--) {
        s->target -= bins[bin];
        s->passed += bins[bin];
    }
    s->low += bin << s->shift;
    s->high = MIN(s->low + (1 << s->shift) - 1, (int32_t)BEST_KEY);
    s->shift -= DIGIT_BITS;
    return bin;
}

ON_ANY_DEVICE static inline bool is_one_token(const search_state *s, mass in_range) {
    return in_range < 2 * mass_of_key(s->low);
}

ON_ANY_DEVICE static inline void narrow_top_k(search_state *s, const mass *bins) {
    int bin = narrow(s, bins);
    bool keeps_all = bins[bin] <= s->target;
    if (!keeps_all && s->low < s->high)
        return;
    s->top_k_key = keeps_all ? s->low : s->low + 1;
    s->kept = keeps_all ? 0 : s->target * mass_of_key(s->low);
    seek(s, SEEK_TOTALS, 0);
}

/* Returns whether it has found the cut. */
ON_ANY_DEVICE static inline bool narrow_top_p(search_state *s, const mass *bins) {
    mass in_range = bins[narrow(s, bins)];
    bool alone = is_one_token(s, in_range);
    if (!alone && s->low < s->high)
        return false;
    mass each = alone ? in_range : mass_of_key(s->low);
    s->kept = MIN(s->kept, s->passed + ROUND_UP(s->target, each));
    return true;
}

ON_ANY_DEVICE static inline void seek_token(search_state *s, mass in_lower_ranks) {
    s->goal = SEEK_TOKEN;
    s->target -= MIN(in_lower_ranks, s->target);
}

/* Without `lower`, it can end only on a token that is alone in its bin. */
ON_ANY_DEVICE static inline void narrow_draw(search_state *s, const mass *bins, const mass *lower) {
    int bin = narrow(s, bins);
    if (is_one_token(s, bins[bin]))
        seek_token(s, 0);
    else if (lower && s->low == s->high)
        seek_token(s, lower[bin]);
}

ON_ANY_DEVICE static inline mass share_of(mass total, float share) {
    return (mass)((double)total * share);
}

/* A small random number samples an unlikely token. */
ON_ANY_DEVICE static inline void start_draw(search_state *s, const sampling_params *params,
                                            const mass *coarse) {
    seek(s, SEEK_DRAW, s->kept - share_of(s->kept, params->uniform));
    narrow_draw(s, coarse, NULL);
}

ON_ANY_DEVICE static inline void read_totals(search_state *s, const sampling_params *params,
                                             const mass *sums, const mass *lower) {
    mass top_k = s->kept + sums[TOP_K_TOTAL], top_p = MAX(share_of(top_k, params->top_p), 1);
    s->kept = MIN(top_k, sums[MIN_P_TOTAL]);
    if (draws_by_token(params)) {
        s->low = min_p_key(params);
        s->target = share_of(s->kept, params->uniform) + 1;
        seek_token(s, lower[MIN_P_TOTAL]);
        return;
    }
    seek(s, SEEK_TOP_P, top_p);
    if (params->top_p >= 1 || top_p >= s->kept || narrow_top_p(s, sums))
        start_draw(s, params, sums);
}

/* Takes a round's tallies, summed over all ranks and over those below this one. */
ON_ANY_DEVICE static inline void search_advance(search_state *s, const sampling_params *params,
                                                const mass *sums, const mass *lower,
                                                const mass *coarse) {
    if (s->goal == SEEK_TOP_K)
        narrow_top_k(s, sums);
    else if (s->goal == SEEK_TOTALS)
        read_totals(s, params, sums, lower);
    else if (s->goal == SEEK_DRAW)
        narrow_draw(s, sums, lower);
    else if (s->goal == SEEK_TOP_P && narrow_top_p(s, sums))
        start_draw(s, params, coarse);
}

/* Sums one entry of the tallies for search_advance, and keeps it if it is a coarse bin. */
ON_ANY_DEVICE static inline void sum_tallies(const sampling_args *args, int output, int entry,
                                             mass *sums, mass *lower) {
    mass sum = 0;
    for (int part = 0; part < exchange_parts(args->tallies); part++) {
        if (part == args->part)
            lower[entry] = sum;
        sum += ((const mass *)message_from(args->tallies, output, part))[entry];
    }
    sums[entry] = sum;
    if (args->searches[output].state.goal == SEEK_TOTALS && entry < SEARCH_BINS)
        args->searches[output].coarse[entry] = sum;
}
