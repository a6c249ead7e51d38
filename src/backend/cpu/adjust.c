/* Biases, penalties and bans, and the token counts that penalties need. */
#include "backend/cpu/device.h"
#include "sample.h"

/* The column of a token of the batch, or -1 if another rank has it. */
static int column_of(const sampling_args *args, int32_t token) {
    int column = batch_token(token, args->sampled) - args->first_token;
    return column >= 0 && column < args->logits.width ? column : -1;
}

static void count_row(const cpu_device *self, const void *context, int row) {
    const sampling_args *args = context;
    const sampling_params *params = &self->step.sampling[row];
    if (!params->penalized)
        return;
    int32_t *counts = counts_of(args, &self->step, row);
    if (params->prompt.end > params->prompt.first)
        memset(counts, 0, (size_t)args->logits.width * sizeof *counts);
    for (int i = params->prompt.first, column; i < params->prompt.end; i++)
        if ((column = column_of(args, self->step.lists[i])) >= 0)
            counts[column] = IN_PROMPT;
    for (int i = params->reply.first, column; i < params->reply.end; i++)
        if ((column = column_of(args, self->step.lists[i])) >= 0)
            counts[column] += IN_REPLY;
}

/* Drafts may be rejected, so they count here, and not in the sequence's counts. */
static void penalize_row(const sampling_args *args, const batch *step, int row, float *logits) {
    sampling_params params = step->sampling[row];
    const int32_t *counts = counts_of(args, step, row);
    const int32_t *drafts = step->tokens + step->output_rows[row] + 1 - params.drafts;
    for (int column = 0; column < args->logits.width; column++) {
        int32_t count = counts[column];
        for (int i = 0; i < params.drafts; i++)
            count += drafts[i] == args->first_token + column ? IN_REPLY : 0;
        if (count > 0)
            logits[column] = penalize(logits[column], count, &params);
    }
}

static void adjust_row(const cpu_device *self, const void *context, int row) {
    const sampling_args *args = context;
    const batch *step = &self->step;
    const sampling_params *params = &step->sampling[row];
    if (!is_adjusted(params))
        return;
    const float *raw = row_of(args->logits, row);
    float *logits = row_of(args->work, row);
    for (int column = 0; column < args->logits.width; column++)
        logits[column] = raw[column] + (raw[column] - raw[column]); /* NaN unless it is finite */
    for (int i = params->biases.first, column; i < params->biases.end; i += 2)
        if ((column = column_of(args, step->lists[i])) >= 0)
            logits[column] += float_from_bits((uint32_t)step->lists[i + 1]);
    if (params->penalized)
        penalize_row(args, step, row, logits);
    int32_t last = batch_token(step->tokens[step->output_rows[row]], args->sampled);
    for (int i = params->bans.first; i < params->bans.end; i += 2) {
        int column = column_of(args, step->lists[i + 1]);
        if (step->lists[i] == last && column >= 0 && !isnan(logits[column]))
            logits[column] = -INFINITY;
    }
}

void cpu_adjust(const cpu_device *self, const sampling_args *args) {
    if (args->logits.width == 0)
        return;
    cpu_each_row(self, count_row, args, self->step.outputs, 1);
    cpu_each_row(self, adjust_row, args, self->step.outputs, args->logits.width);
}
