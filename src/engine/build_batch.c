/* Writes down the step that the scheduler chose: as a batch for the ranks, and as entries that say
 * whose each output is. */
#include "base/clock.h"
#include "base/numbers.h"
#include "engine/engine.h"

bool request_needs_logits(const infer_request *request) {
    return request->options.read_logits && request->sequence.next_output < request->prompt_length;
}

/* ---- An output's sampling, whose lists go at the batch's end ---- */

static int32_t *batch_end(flat_batch *to) {
    return to->data + batch_lay_out(to->header).end;
}

/* Takes in the words that were written at the end. */
static infer_range end_list(flat_batch *to, int words) {
    to->header.list_words += words;
    return (infer_range){to->header.list_words - words, to->header.list_words};
}

static infer_range add_list(flat_batch *to, const void *from, int words) {
    if (words > 0)
        memcpy(batch_end(to), from, (size_t)words * sizeof(int32_t));
    return end_list(to, words);
}

/* The tokens that would end the reply if they came next, as accept.c decides it. */
static token_ids list_ends(const infer_request *request, history past, int32_t *ids) {
    const infer_request_options *o = &request->options;
    const end_tokens *ends = &request->end_tokens;
    int count = 0, made = past.count - past.prompt_count;
    bool models_apply = !o->ignore_eos && made >= request->engine->model->bans.min_new_tokens;
    for (int i = 0; models_apply && i < ends->count; i++)
        ids[count++] = ends->ids[i];
    for (size_t i = 0; i < o->stop_token_count; i++)
        ids[count++] = o->stop_tokens[i];
    return (token_ids){ids, count};
}

static bool allows_any(const uint32_t *mask, size_t words) {
    while (words > 0 && mask[words - 1] == 0)
        words--;
    return words > 0;
}

/* min_tokens gives way where the constraint allows only an end. */
static void fill_constrained_mask(const infer_request *request, history past, uint32_t *mask) {
    const token_bans *bans = &request->engine->model->bans;
    size_t words = mask_words(bans->vocabulary);
    int32_t ids[COUNT_OF(request->end_tokens.ids) + INFER_MAX_STOP_TOKENS];
    token_ids ends = list_ends(request, past, ids);
    int length = request->sequence.length;
    bool too_soon = past.count - past.prompt_count < request->options.min_tokens;
    for (;; too_soon = false) {
        bool started = token_bans_mask(bans, past, mask);
        if (!started)
            memset(mask, UINT8_MAX, words * sizeof *mask);
        token_bans_add(bans, mask, &started, (token_run){ids, too_soon ? ends.count : 0});
        matcher_narrow(request->matcher, (token_ids){past.tokens + length, past.count - length},
                       ends, mask);
        if (!too_soon || allows_any(mask, words))
            return;
    }
}

/* False if no token is banned. */
static bool fill_mask(const infer_request *request, history past, uint32_t *mask) {
    if (request->matcher) {
        fill_constrained_mask(request, past, mask);
        return true;
    }
    const infer_request_options *o = &request->options;
    const token_bans *bans = &request->engine->model->bans;
    const end_tokens *ends = &request->end_tokens;
    bool started = token_bans_mask(bans, past, mask);
    if (past.count - past.prompt_count < o->min_tokens) {
        token_bans_add(bans, mask, &started, (token_run){ends->ids, ends->count});
        token_bans_add(bans, mask, &started, (token_run){o->stop_tokens, (int)o->stop_token_count});
    }
    return started;
}

/* A draft sequence takes its request's mask, unless it is behind that. The batch has room for the
 * larger of their vocabularies. */
static bool fill_draft_mask(const infer_request *draft, history past, uint32_t *mask) {
    const infer_request *request = draft->drafts_for;
    size_t words = mask_words(request->engine->model->info.vocab_size);
    for (size_t i = words; i < mask_words(draft->engine->model->info.vocab_size); i++)
        mask[i] = 0;
    return draft->sequence.length == request->sequence.length && fill_mask(request, past, mask);
}

/* Neighbours with equal masks share one. */
static infer_range add_mask(infer_engine *self, engine_step *step, const infer_request *request,
                            history past) {
    flat_batch *to = self->batch;
    int words = self->scheduler.limits.mask_words;
    const int32_t *last = to->data + batch_lay_out(to->header).lists + step->last_mask.first;
    if (!(request->drafts_for ? fill_draft_mask : fill_mask)(request, past,
                                                             (uint32_t *)batch_end(to)))
        return (infer_range){0, 0};
    if (range_size(step->last_mask) == 0 ||
        memcmp(last, batch_end(to), (size_t)words * sizeof *last) != 0)
        step->last_mask = end_list(to, words);
    return step->last_mask;
}

/* The device has counted the tokens before these, in this slot. */
static void add_uncounted(flat_batch *to, infer_request *request, int end,
                          sampling_params *params) {
    sequence *s = &request->sequence;
    int first = MAX(s->counted, request->prompt_length);
    params->prompt = add_list(to, sequence_tokens(s) + s->counted, first - s->counted);
    params->reply = add_list(to, sequence_tokens(s) + first, end - first);
    s->counted = end;
}

/* An output after a draft directly follows the one before that draft. */
static void add_sampling(infer_engine *self, engine_step *step, infer_request *request,
                         int position, sampling_params *params) {
    const infer_request_options *o = &request->options;
    const sequence *s = &request->sequence;
    if (position < s->length - 1 || o->max_tokens == 0) {
        *params = GREEDY; /* only to learn that the logits are finite */
        return;
    }
    flat_batch *to = self->batch;
    history past = {sequence_tokens(s), position + 1, request->prompt_length};
    *params =
        sampler_params(o, self->model->info.vocab_size, sampler_uniform(request->seed, past.count));
    /* A draft sequence is fed its guesses one at a time. */
    int fed = MAX(s->length, s->computed + 1);
    params->drafts = past.count - fed;
    params->mask = add_mask(self, step, request, past);
    params->bans = end_list(to, 2 * token_bans_pending(&self->model->bans, past, batch_end(to)));
    params->biases = params->drafts > 0 ? params[-1].biases
                                        : add_list(to, o->logit_bias, 2 * (int)o->logit_bias_count);
    if (params->penalized)
        add_uncounted(to, request, fed, params);
}

/* ---- State ---- */

/* The pages of a table that the sequence's rows in this step see. */
static infer_range visible_pages(const infer_engine *self, const sequence *s, int table) {
    return (infer_range){page_table_first(&self->scheduler.cache.tables.of[table], s->computed),
                         DIVIDE_UP(s->computed + s->rows, PAGE_TOKENS)};
}

static void add_tables(infer_engine *self, engine_step *step, const sequence *s, size_t index) {
    int32_t *data = self->batch->data;
    batch_layout at = batch_lay_out(self->batch->header);
    int tables = self->batch->header.tables;
    for (int table = 0; table < tables; table++) {
        infer_range seen = visible_pages(self, s, table);
        const held_pages *held = &s->tables[table];
        data[at.table_starts + index * (size_t)tables + table] = step->page_words - seen.first;
        memcpy(data + at.pages + step->page_words, held->ids + (seen.first - held->first),
               (size_t)range_size(seen) * sizeof *held->ids);
        step->page_words += range_size(seen);
    }
}

static void add_copy(flat_batch *to, infer_range *copies, state_copy copy) {
    copies->end = add_list(to, &copy, STATE_COPY_WORDS).end;
}

/* Saved states are the slots after those of the sequences. */
static void add_state_copies(infer_engine *self) {
    flat_batch *to = self->batch;
    const scheduler *schedule = &self->scheduler;
    int first_saved = schedule->limits.sequences;
    to->header.restores = end_list(to, 0);
    for (sequence *s = TAILQ_FIRST(&schedule->running); s; s = TAILQ_NEXT(s, link))
        if (s->restoring != NO_ENTRY)
            add_copy(to, &to->header.restores, (state_copy){first_saved + s->restoring, s->slot});
    to->header.saves = end_list(to, 0);
    for (sequence *s = TAILQ_FIRST(&schedule->running); s; s = TAILQ_NEXT(s, link))
        if (s->saving != NO_ENTRY && s->saving_at > s->computed)
            add_copy(to, &to->header.saves, (state_copy){s->slot, first_saved + s->saving});
}

/* ---- The step ---- */

static void add_to_step(infer_engine *self, engine_step *step, infer_request *request) {
    const sequence *s = &request->sequence;
    int32_t *data = self->batch->data;
    batch_layout at = batch_lay_out(self->batch->header);
    size_t index = (size_t)step->count++;
    step->entries[index] = (step_entry){.request = request,
                                        .first_output = step->outputs,
                                        .outputs = s->outputs,
                                        .end = s->computed + s->rows,
                                        .drafts = s->drafts,
                                        .has_logits = request_needs_logits(request)};
    step->drafts += s->drafts;
    if (request->started == 0)
        request->started = clock_seconds();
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
        add_sampling(self, step, request, position,
                     (sampling_params *)(data + at.sampling) + output);
    }
    data[at.sequence_starts + index + 1] = step->rows;
    data[at.state_slots + index] = s->slot;
    int replayed = self->scheduler.limits.recurrent ? s->computed - s->settled : 0;
    ((draft_span *)(data + at.draft_spans))[index] = (draft_span){replayed, s->drafts};
    add_tables(self, step, s, index);
}

static batch_header count_step(const infer_engine *self) {
    batch_header counts = {.tables = self->scheduler.limits.tables};
    for (sequence *s = TAILQ_FIRST(&self->scheduler.running); s; s = TAILQ_NEXT(s, link)) {
        counts.rows += s->rows;
        counts.sequences += s->rows > 0;
        counts.outputs += s->outputs;
        counts.logit_rows += request_needs_logits(request_of(s)) ? s->outputs : 0;
        counts.page_stride = MAX(counts.page_stride, visible_pages(self, s, 0).end);
        for (int table = 0; s->rows > 0 && table < counts.tables; table++)
            counts.page_words += range_size(visible_pages(self, s, table));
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
    add_state_copies(self);
}
