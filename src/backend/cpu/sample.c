/* Sampling from top-k lists, log-probabilities, and handing the results to the host. */
#include "sample.h"
#include "backend/cpu/device.h"

/* Logits are looked at in runs, and most runs have nothing better than the list's worst. */
enum { RUN = 32 };

/* With no early exit, so that it vectorises. NaN counts as above anything. */
static bool has_better(const float *run, float worst) {
    int better = 0;
    for (int i = 0; i < RUN; i++)
        better |= !(run[i] <= worst) | (run[i] == -INFINITY);
    return better;
}

static void insert(float *list, int count, float logit, int token) {
    float *tokens = list + MAX_TOP_K;
    int at = count - 1;
    for (; at > 0 && list[at - 1] < logit; at--) {
        list[at] = list[at - 1];
        tokens[at] = tokens[at - 1];
    }
    list[at] = logit;
    tokens[at] = (float)token;
}

void cpu_top_k_row(const cpu_device *self, const void *context, int row) {
    const sampling_args *args = context;
    int count = list_size(&self->step.sampling[row], args->raw), width = args->logits.width;
    logit_row logits = logits_of(args, &self->step, row);
    float *list = own_message(args->raw ? args->raw_lists : args->lists, row);
    for (int i = 0; i < count; i++) {
        list[i] = -INFINITY;
        list[MAX_TOP_K + i] = -1;
    }
    for (int first = 0; count > 0 && first < width; first += RUN) {
        if (first + RUN <= width && !has_better(logits.values + first, list[count - 1]))
            continue;
        for (int column = first; column < MIN(first + RUN, width); column++) {
            float logit = logit_at(logits, column);
            if (isnan(logit)) {
                list[0] = NAN;
                return;
            }
            if (logit > list[count - 1])
                insert(list, count, logit, args->first_token + column);
        }
    }
}

static void merge_lists(exchange lists, int row, int count, float *best) {
    memcpy(best, message_from(lists, row, 0), TOP_K_LIST * sizeof *best);
    for (int part = 1; part < exchange_parts(lists) && !isnan(best[0]); part++) {
        const float *list = message_from(lists, row, part);
        for (int i = 0; !isnan(list[0]) && i < count; i++)
            if (list[i] > best[count - 1])
                insert(best, count, list[i], (int)list[MAX_TOP_K + i]);
        best[0] = isnan(list[0]) ? NAN : best[0];
    }
}

void cpu_sample_row(const cpu_device *self, const void *context, int row) {
    const sampling_args *args = context;
    const sampling_params *params = &self->step.sampling[row];
    float best[TOP_K_LIST];
    merge_lists(args->lists, row, list_size(params, false), best);
    args->sampled[row] = sample_from_list(best, *params);
}

void cpu_score_row(const cpu_device *self, const void *context, int row) {
    const sampling_args *args = context;
    const sampling_params *params = &self->step.sampling[row];
    float best[TOP_K_LIST] = {0};
    if (params->scored)
        merge_lists(args->raw_lists, row, list_size(params, true), best);
    merge_picks(args, row, params, best);
}

bool cpu_post(device *handle, const int32_t *results, int count, infer_error *error) {
    (void)count;
    cpu_device *self = handle;
    self->posted = results;
    return cpu_still_running(self->group, error);
}

bool cpu_collect(device *handle, int32_t *results, int count, infer_error *error) {
    const cpu_device *self = handle;
    if (count > 0) /* an earlier stage has no results to point at */
        memcpy(results, self->posted, (size_t)count * sizeof *results);
    return cpu_still_running(self->group, error);
}
