/* Writes down the step that the scheduler chose: as a batch for the ranks, and as entries that say
 * whose each output is. */
#include "base/numbers.h"
#include "engine/engine.h"

bool request_needs_logits(const infer_request *request) {
    const infer_request_options *o = &request->options;
    return !sampler_fits_device(o) || o->max_tokens == 0 ||
           (o->read_logits && request->sequence.next_output < request->prompt_length);
}

/* Returns the mask's number. Neighbours with equal masks share one. */
static int32_t add_mask(flat_batch *to, const token_bans *bans, history past) {
    size_t words = (size_t)to->header.mask_words;
    uint32_t *mask = (uint32_t *)to->data + batch_lay_out(to->header).end;
    if (!token_bans_mask(bans, past, mask))
        return NO_MASK;
    if (to->header.masks == 0 || memcmp(mask - words, mask, words * sizeof *mask) != 0)
        to->header.masks++;
    return to->header.masks;
}

static sampling_params sampling_at(infer_engine *self, const infer_request *request, int position) {
    if (request_needs_logits(request))
        return GREEDY; /* the device's token goes unused */
    history past = {sequence_tokens(&request->sequence), position + 1, request->prompt_length};
    sampling_params params = sampler_params(&self->sampler, &request->options,
                                            sampler_uniform(request->seed, past.count));
    params.mask = add_mask(self->batch, &self->model->bans, past);
    return params;
}

static void add_to_step(infer_engine *self, engine_step *step, infer_request *request) {
    const sequence *s = &request->sequence;
    int32_t *data = self->batch->data;
    batch_layout at = batch_lay_out(self->batch->header);
    size_t index = (size_t)step->count++;
    step->entries[index] = (step_entry){.request = request,
                                        .first_output = step->outputs,
                                        .outputs = s->outputs,
                                        .end = s->computed + s->rows,
                                        .on_host = request_needs_logits(request)};
    step->is_prefill |= s->rows - s->drafts > 1 || s->computed < request->prompt_length;
    for (int position = s->computed; position < s->computed + s->rows; position++) {
        size_t row = (size_t)step->rows++;
        data[at.tokens + row] = sequence_tokens(s)[position];
        data[at.positions + row] = position;
        data[at.row_sequences + row] = (int32_t)index;
        if (position < s->next_output)
            continue;
        size_t output = (size_t)step->outputs++;
        data[at.output_rows + output] = (int32_t)row;
        ((sampling_params *)(data + at.sampling))[output] = sampling_at(self, request, position);
    }
    data[at.sequence_starts + index + 1] = step->rows;
    data[at.state_slots + index] = s->slot;
    memcpy(data + at.pages + index * (size_t)self->batch->header.page_stride, s->pages,
           (size_t)s->page_count * sizeof *s->pages);
}

static batch_header count_step(const infer_engine *self) {
    batch_header counts = {.mask_words = self->scheduler.limits.mask_words};
    for (sequence *s = TAILQ_FIRST(&self->scheduler.running); s; s = TAILQ_NEXT(s, link)) {
        counts.rows += s->rows;
        counts.sequences += s->rows > 0;
        counts.outputs += s->outputs;
        counts.logit_rows += request_needs_logits(request_of(s)) ? s->outputs : 0;
        counts.page_stride = MAX(counts.page_stride, s->page_count);
    }
    return counts;
}

static void add_sequences(infer_engine *self, engine_step *step, bool needing_logits) {
    for (sequence *s = TAILQ_FIRST(&self->scheduler.running); s; s = TAILQ_NEXT(s, link))
        if (s->rows > 0 && request_needs_logits(request_of(s)) == needing_logits)
            add_to_step(self, step, request_of(s));
}

void engine_build_batch(infer_engine *self, engine_step *step) {
    *step = (engine_step){.entries = step->entries};
    self->batch->header = count_step(self);
    self->batch->data[batch_lay_out(self->batch->header).sequence_starts] = 0;
    add_sequences(self, step, true);
    add_sequences(self, step, false);
}
