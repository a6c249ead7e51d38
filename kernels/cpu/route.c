#include "cpu/route.h"

#include <math.h>

#include "cpu/layout.h"

static void score_experts(float *scores, const float *logits, int count, bool sigmoid) {
    if (sigmoid) {
        for (int i = 0; i < count; i++)
            scores[i] = 1 / (1 + expf(-logits[i]));
        return;
    }
    float highest = logits[0];
    for (int i = 1; i < count; i++)
        highest = MAX(highest, logits[i]);
    float total = 0;
    for (int i = 0; i < count; i++) {
        scores[i] = expf(logits[i] - highest);
        total += scores[i];
    }
    for (int i = 0; i < count; i++)
        scores[i] /= total;
}

/* Takes the highest score that is still available; the first, in a tie. */
static int take_best(const float *scores, bool *available, int count) {
    int best = 0;
    while (best < count - 1 && !available[best])
        best++;
    float highest = scores[best];
    for (int i = best + 1; i < count; i++) {
        if (scores[i] > highest && available[i]) {
            best = i;
            highest = scores[i];
        }
    }
    available[best] = false;
    return best;
}

static float sum_of_best_two(const float *scores, int count) {
    float best = -INFINITY;
    float second = -INFINITY;
    for (int i = 0; i < count; i++) {
        second = MAX(second, MIN(best, scores[i]));
        best = MAX(best, scores[i]);
    }
    return best + second;
}

static void mask_groups(const route_args *args, const float *biased, bool *available) {
    int size = args->logits.width / args->groups;
    float group_scores[MAX_EXPERTS / 2] = {0};
    bool masked[MAX_EXPERTS / 2] = {0};
    for (int group = 0; group < args->groups; group++) {
        group_scores[group] = sum_of_best_two(biased + (size_t)group * size, size);
        masked[group] = true;
    }
    for (int i = 0; i < args->top_groups; i++)
        take_best(group_scores, masked, args->groups);
    for (int group = 0; group < args->groups; group++)
        if (masked[group])
            memset(available + (size_t)group * size, false, (size_t)size * sizeof *available);
}

void route_row(const route_args *args, int row) {
    int experts = args->logits.width;
    float scores[MAX_EXPERTS] = {0};
    float biased[MAX_EXPERTS] = {0};
    bool available[MAX_EXPERTS] = {0};
    score_experts(scores, row_of(args->logits, row), experts, args->sigmoid);
    for (int i = 0; i < experts; i++) {
        float score = args->bias ? scores[i] + args->bias[i] : scores[i];
        biased[i] = isnan(score) ? INFINITY : score; /* so that a NaN reaches the output */
        available[i] = true;
    }
    if (args->groups > 1)
        mask_groups(args, biased, available);

    int top_k = args->out.width / 2;
    float *indices = row_of(args->out, row);
    float *weights = indices + top_k;
    float total = 0;
    for (int i = 0; i < top_k; i++) {
        int expert = take_best(biased, available, experts);
        indices[i] = (float)expert;
        weights[i] = scores[expert];
        total += weights[i];
    }
    float divisor = args->normalize ? total + 1e-20F : 1;
    for (int i = 0; i < top_k; i++)
        weights[i] =
            weights[i] / divisor * args->scale * (args->scales ? args->scales[(int)indices[i]] : 1);
}
