/* The passes over a rank's logits that sample_search.h asks for. */
#include "backend/cpu/device.h"
#include "sample_search.h"

/* Weights are looked at in runs, and most runs have no key in a narrow range. */
enum { RUN = 32 };

/* The end of the run at `first`; or `first`, if the search covers none of it. */
static int covered_end(search_state s, const float *weights, int first, int width) {
    if (first + RUN > width)
        return width;
    int covered = 0;
    for (int i = 0; i < RUN; i++) /* with no early exit, so that it vectorises */
        covered |= search_covers(&s, key_of_weight(weights[first + i]));
    return covered ? first + RUN : first;
}

static void advance(const sampling_args *args, int row, const sampling_params *params) {
    search_row *own = &args->searches[row];
    if (own->state.goal == SEEK_TOKEN)
        return;
    mass sums[TALLY_SIZE], lower[TALLY_SIZE] = {0};
    for (int entry = 0; entry < TALLY_SIZE; entry++)
        sum_tallies(args, row, entry, sums, lower);
    search_advance(&own->state, params, sums, lower, own->coarse);
}

static void weigh(const sampling_args *args, const batch *step, int row) {
    logit_row logits = logits_of(args, step, row);
    float *weights = row_of(args->work, row);
    float best = args->searches[row].state.best, temperature = step->sampling[row].temperature;
    for (int column = 0, width = args->logits.width; column < width; column++) {
        bool allowed = mask_allows(logits.mask, logits.first_token + column);
        weights[column] = allowed ? weight_of(logits.values[column], best, temperature) : 0;
    }
}

static void tally_totals(search_state s, int32_t min_p, const float *weights, int width,
                         mass *tally) {
    mass top_k_total = 0, min_p_total = 0;
    for (int column = 0; column < width; column++) {
        int32_t key = key_of_weight(weights[column]);
        mass own = mass_of(weights[column]);
        top_k_total += key >= s.top_k_key ? own : 0;
        min_p_total += key >= min_p ? own : 0;
        if (search_covers(&s, key))
            tally[search_bin(&s, key)] += own;
    }
    tally[TOP_K_TOTAL] = top_k_total;
    tally[MIN_P_TOTAL] = min_p_total;
}

static void tally_range(search_state s, const float *weights, int width, mass *tally) {
    for (int first = 0; first < width; first += RUN) {
        for (int column = first, end = covered_end(s, weights, first, width); column < end;
             column++) {
            int32_t key = key_of_weight(weights[column]);
            if (search_covers(&s, key))
                tally[search_bin(&s, key)] += s.goal == SEEK_TOP_K ? 1 : mass_of_key(key);
        }
    }
}

void cpu_search_row(const cpu_device *self, const void *context, int row) {
    const sampling_args *args = context;
    const sampling_params *params = &self->step.sampling[row];
    if (fits_list(params))
        return;
    search_state *s = &args->searches[row].state;
    if (args->first_round)
        *s = search_start(args, row, params);
    else
        advance(args, row, params);
    if (s->goal == SEEK_TOKEN)
        return;
    if (args->first_round)
        weigh(args, &self->step, row);
    mass *tally = memset(own_message(args->tallies, row), 0, TALLY_SIZE * sizeof(mass));
    if (s->goal == SEEK_TOTALS)
        tally_totals(*s, min_p_key(params), row_of(args->work, row), args->logits.width, tally);
    else
        tally_range(*s, row_of(args->work, row), args->logits.width, tally);
}

/* Or -1, if another rank has the token. */
static int find_column(search_state s, const float *weights, int width) {
    mass sum = 0;
    for (int first = 0; s.target > 0 && first < width; first += RUN) {
        for (int column = first, end = covered_end(s, weights, first, width); column < end;
             column++) {
            sum += search_covers(&s, key_of_weight(weights[column])) ? mass_of(weights[column]) : 0;
            if (sum >= s.target)
                return column;
        }
    }
    return -1;
}

void cpu_pick_row(const cpu_device *self, const void *context, int row) {
    const sampling_args *args = context;
    const sampling_params *params = &self->step.sampling[row];
    int width = args->logits.width, column = args->sampled[row] - args->first_token;
    if (!fits_list(params)) {
        advance(args, row, params);
        column = find_column(args->searches[row].state, row_of(args->work, row), width);
    }
    pick made = {0};
    pick_column(&made, args, row, column);
    if (params->scored && args->sampled[row] >= 0) {
        const float *raw = row_of(args->logits, row);
        float best = best_listed(args->raw_lists, row);
        for (int i = 0; i < width; i++)
            made.raw_total += mass_of(weight_of(raw[i], best, 1));
    }
    memcpy(own_message(args->picks, row), &made, sizeof made);
}
