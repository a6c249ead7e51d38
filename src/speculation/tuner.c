#include "speculation/tuner.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

/* Costs and chances are estimates, so a draft must promise a little more than nothing. */
#define LEAST_SURVIVAL 0.1F
#define LEAST_GAIN 1.02

static int likelier_first(const void *a, const void *b) {
    const ranked_draft *x = a, *y = b;
    if (x->survival != y->survival)
        return x->survival > y->survival ? -1 : 1;
    return x->sequence - y->sequence;
}

/* Survival falls along a sequence, so a draft is ranked after those that it follows. */
static int rank_drafts(const draft_choice *choice) {
    int count = 0;
    for (int sequence = 0; sequence < choice->sequences; sequence++) {
        const guesses *offer = &choice->offers[sequence];
        float survival = 1;
        for (int i = 0; i < offer->count && (survival *= offer->chances[i]) >= LEAST_SURVIVAL; i++)
            choice->ranking[count++] = (ranked_draft){survival, sequence};
    }
    qsort(choice->ranking, (size_t)count, sizeof *choice->ranking, likelier_first);
    return count;
}

double tuner_choose(const draft_choice *choice, int *lengths) {
    int ranked = rank_drafts(choice), sequences = choice->sequences, chosen = 0;
    double plain = step_costs_hoped_seconds(choice->costs, sequences), seconds = plain;
    double tokens = sequences, best = plain / (plain + choice->drafting_seconds);
    for (int drafts = 1; drafts <= MIN(ranked, choice->most_rows - sequences); drafts++) {
        tokens += choice->ranking[drafts - 1].survival;
        seconds = fmax(seconds, step_costs_hoped_seconds(choice->costs, sequences + drafts));
        double gain = tokens / sequences * plain / (seconds + choice->drafting_seconds);
        if (gain > best * (chosen ? 1 : LEAST_GAIN)) {
            best = gain;
            chosen = drafts;
        }
    }
    if (lengths) {
        memset(lengths, 0, (size_t)sequences * sizeof *lengths);
        for (int i = 0; i < chosen; i++)
            lengths[choice->ranking[i].sequence]++;
    }
    return best;
}
