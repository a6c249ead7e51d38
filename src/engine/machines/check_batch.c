#include "engine/machines/check_batch.h"

typedef struct {
    batch step;
    const runtime_spec *spec;
    int vocabulary, earlier_outputs;
} checker;

static bool header_fits(batch_header h, const step_limits *limits) {
    batch_header most = largest_batch(limits);
    return within(h.rows, 1, most.rows) && within(h.sequences, 1, MIN(h.rows, most.sequences)) &&
           within(h.outputs, 0, MIN(h.rows, most.outputs)) && within(h.logit_rows, 0, h.outputs) &&
           within(h.page_stride, 1, most.page_stride) && h.tables == most.tables &&
           within(h.page_words, 0, most.page_words) && within(h.list_words, 0, most.list_words);
}

static bool is_list(const checker *c, infer_range list, int item_words) {
    return within(list.first, 0, list.end) && list.end <= c->step.list_words &&
           range_size(list) % item_words == 0;
}

/* Every `stride`th word is a token, or stands for a sample of the last step. */
static bool has_tokens(const checker *c, const int32_t *words, infer_range run, int stride) {
    for (int i = run.first; i < run.end; i += stride)
        if (!within(words[i], -c->earlier_outputs, c->vocabulary - 1))
            return false;
    return true;
}

static bool is_token_list(const checker *c, infer_range list, int item_words, int stride) {
    return is_list(c, list, item_words) && has_tokens(c, c->step.lists, list, stride);
}

static bool has_pages(const checker *c, int sequence, infer_range positions) {
    const batch *step = &c->step;
    for (int table = 0; table < step->tables; table++) {
        int64_t start = step->table_starts[sequence * step->tables + table];
        int first = page_table_first(&c->spec->tables.of[table], positions.first);
        if (start + first < 0 || start + DIVIDE_UP(positions.end, PAGE_TOKENS) > step->page_words)
            return false;
    }
    return true;
}

static bool sequence_is_valid(const checker *c, int sequence) {
    const batch *step = &c->step;
    int first = step->sequence_starts[sequence], end = step->sequence_starts[sequence + 1];
    if (!within(end, first + 1, step->rows))
        return false;
    int position = step->positions[first], rows = end - first;
    if (!within(position, 0, (int64_t)step->page_stride * PAGE_TOKENS - rows))
        return false;
    for (int row = first; row < end; row++)
        if (step->row_sequences[row] != sequence || step->positions[row] != position + row - first)
            return false;
    draft_span span = step->draft_spans[sequence];
    int most_drafts = c->spec->limits.recurrent ? MAX_STATE_DRAFTS : MAX_DRAFTS;
    return within(step->state_slots[sequence], 0, c->spec->limits.sequences - 1) &&
           within(span.replayed, 0, MIN(position, MAX_STATE_DRAFTS)) &&
           within(span.drafts, 0, MIN(span.replayed + rows, most_drafts)) &&
           has_pages(c, sequence, (infer_range){position, position + rows});
}

static bool is_flag(const bool *flag) {
    return *(const unsigned char *)flag <= 1;
}

static bool output_is_valid(const checker *c, int output) {
    const sampling_params *p = &c->step.sampling[output];
    int row = c->step.output_rows[output], mask_words = c->spec->limits.mask_words;
    return within(row, 0, c->step.rows - 1) && within(p->drafts, 0, MIN(row + 1, MAX_DRAFTS)) &&
           is_flag(&p->penalized) && is_flag(&p->scored) && within(p->top_k, 0, c->vocabulary) &&
           within(p->likeliest, 0, MIN(INFER_MAX_LOGPROBS, c->vocabulary)) &&
           is_list(c, p->mask, mask_words) && is_token_list(c, p->biases, 2, 2) &&
           is_token_list(c, p->bans, 2, 1) && is_token_list(c, p->prompt, 1, 1) &&
           is_token_list(c, p->reply, 1, 1);
}

static bool all_below(const int32_t *words, infer_range run, int end) {
    for (int i = run.first; i < run.end; i++)
        if (!within(words[i], 0, end - 1))
            return false;
    return true;
}

static bool are_copies(const checker *c, infer_range list) {
    return is_list(c, list, STATE_COPY_WORDS) &&
           all_below(c->step.lists, list, c->spec->limits.sequences + c->spec->saved_states);
}

bool batch_is_valid(const flat_batch *step, size_t bytes, const runtime_spec *spec,
                    int earlier_outputs) {
    if (bytes < sizeof *step || !header_fits(step->header, &spec->limits) ||
        bytes < flat_batch_bytes(step->header))
        return false;
    const program *p = &spec->plan->program;
    checker c = {flat_batch_view(step), spec, p->axes[p->ops[p->op_count - 1].axis].channels,
                 earlier_outputs};
    bool valid = c.step.sequence_starts[0] == 0 &&
                 c.step.sequence_starts[c.step.sequences] == c.step.rows &&
                 has_tokens(&c, c.step.tokens, (infer_range){0, c.step.rows}, 1) &&
                 all_below(c.step.pages, (infer_range){0, c.step.page_words}, spec->pages) &&
                 are_copies(&c, step->header.restores) && are_copies(&c, step->header.saves);
    for (int sequence = 0; valid && sequence < c.step.sequences; sequence++)
        valid = sequence_is_valid(&c, sequence);
    for (int output = 0; valid && output < c.step.outputs; output++)
        valid = output_is_valid(&c, output);
    return valid;
}
