/* Top-k and sampling, and handing the tokens to the host. */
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
    const top_k_args *args = context;
    int count = self->step.sampling[row].top_k, width = args->logits.width;
    const uint32_t *mask = batch_mask(&self->step, row);
    float *list = row_of(args->out, row);
    for (int i = 0; i < count; i++) {
        list[i] = -INFINITY;
        list[MAX_TOP_K + i] = -1;
    }
    for (int first = 0; first < width; first += RUN) {
        const float *run = row_of(args->logits, row) + first;
        if (first + RUN <= width && !has_better(run, list[count - 1]))
            continue;
        for (int i = 0; i < MIN(RUN, width - first); i++) {
            if (!isfinite(run[i])) {
                list[0] = NAN;
                return;
            }
            if (run[i] > list[count - 1] && mask_allows(mask, args->first_token + first + i))
                insert(list, count, run[i], args->first_token + first + i);
        }
    }
}

void cpu_sample_row(const cpu_device *self, const void *context, int row) {
    const sample_args *args = context;
    sampling_params params = self->step.sampling[row];
    const float *lists = row_of(args->lists, row);
    float best[TOP_K_LIST];
    memcpy(best, lists, sizeof best);
    args->sampled[row] = SAMPLE_NOT_FINITE;
    for (const float *list = lists; list < lists + args->lists.width; list += TOP_K_LIST) {
        if (isnan(list[0]))
            return;
        for (int i = 0; list > lists && i < params.top_k; i++)
            if (list[i] > best[params.top_k - 1])
                insert(best, params.top_k, list[i], (int)list[MAX_TOP_K + i]);
    }
    args->sampled[row] = sample_from_list(best, params);
}

bool cpu_post(device *handle, const int32_t *sampled, int count, infer_error *error) {
    (void)count;
    cpu_device *self = handle;
    self->posted = sampled;
    return cpu_still_running(self->group, error);
}

bool cpu_collect(device *handle, int32_t *tokens, int count, infer_error *error) {
    const cpu_device *self = handle;
    memcpy(tokens, self->posted, (size_t)count * sizeof *tokens);
    return cpu_still_running(self->group, error);
}
