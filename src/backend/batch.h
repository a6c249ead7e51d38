/* A batch as one block with no pointers in it, so that a copy of its bytes, in any process, is the
 * same batch. Back ends and kernels see it through a `batch`, which explains the arrays. */
#pragma once

#include "base/numbers.h"
#include "operands.h"

typedef struct {
    int32_t rows, sequences, outputs, logit_rows, page_stride, tables, page_words, list_words;
    infer_range restores, saves; /* of the lists: state_copy's for before the step, and after it */
} batch_header;

enum { STATE_COPY_WORDS = sizeof(state_copy) / sizeof(int32_t) };

typedef struct {
    batch_header header;
    int32_t data[];
} flat_batch;

/* Where the arrays start in `data`. The lists are last, so adding one moves nothing. */
typedef struct {
    size_t tokens, positions, row_sequences, sequence_starts, state_slots, draft_spans;
    size_t output_rows, sampling, table_starts, pages, lists, end;
} batch_layout;

/* A sequence's outputs share its biases. Only one that has no drafts has bans. It may both restore
 * and save a state. */
static inline batch_header largest_batch(const step_limits *limits) {
    int64_t biases = MIN(INFER_MAX_LOGIT_BIASES, limits->mask_words * MASK_BITS);
    int64_t words =
        (int64_t)limits->outputs * limits->mask_words + limits->counted_tokens +
        limits->sequences * (2 * (biases + MAX_BANS + STATE_COPY_WORDS) + 1 + MAX_DRAFTS);
    return (batch_header){.rows = limits->rows,
                          .sequences = limits->sequences,
                          .outputs = limits->outputs,
                          .page_stride = limits->page_stride,
                          .tables = limits->tables,
                          .page_words = limits->page_words,
                          .list_words = (int32_t)MIN(words, INT32_MAX)};
}

static inline batch_layout batch_lay_out(batch_header counts) {
    size_t rows = (size_t)counts.rows, sequences = (size_t)counts.sequences;
    batch_layout at = {.tokens = 0};
    at.positions = at.tokens + rows;
    at.row_sequences = at.positions + rows;
    at.sequence_starts = at.row_sequences + rows;
    at.state_slots = at.sequence_starts + sequences + 1;
    at.draft_spans = at.state_slots + sequences;
    at.output_rows = at.draft_spans + sequences * sizeof(draft_span) / sizeof(int32_t);
    at.sampling = at.output_rows + (size_t)counts.outputs;
    at.table_starts =
        at.sampling + (size_t)counts.outputs * sizeof(sampling_params) / sizeof(int32_t);
    at.pages = at.table_starts + sequences * (size_t)counts.tables;
    at.lists = at.pages + (size_t)counts.page_words;
    at.end = at.lists + (size_t)counts.list_words;
    return at;
}

static inline size_t flat_batch_bytes(batch_header counts) {
    return sizeof(flat_batch) + batch_lay_out(counts).end * sizeof(int32_t);
}

/* `at` may be the layout of a larger batch, to keep the arrays at fixed addresses. */
static inline batch batch_view(batch_header counts, const int32_t *data, batch_layout at) {
    return (batch){.rows = counts.rows,
                   .sequences = counts.sequences,
                   .outputs = counts.outputs,
                   .logit_rows = counts.logit_rows,
                   .page_stride = counts.page_stride,
                   .tables = counts.tables,
                   .page_words = counts.page_words,
                   .list_words = counts.list_words,
                   .tokens = data + at.tokens,
                   .positions = data + at.positions,
                   .row_sequences = data + at.row_sequences,
                   .sequence_starts = data + at.sequence_starts,
                   .table_starts = data + at.table_starts,
                   .pages = data + at.pages,
                   .state_slots = data + at.state_slots,
                   .draft_spans = (const draft_span *)(data + at.draft_spans),
                   .output_rows = data + at.output_rows,
                   .sampling = (const sampling_params *)(data + at.sampling),
                   .lists = data + at.lists};
}

static inline batch flat_batch_view(const flat_batch *self) {
    return batch_view(self->header, self->data, batch_lay_out(self->header));
}
