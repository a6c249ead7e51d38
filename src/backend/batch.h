/* A batch as one block with no pointers in it, so that a copy of its bytes, in any process, is the
 * same batch. Back ends and kernels see it through a `batch`, which explains the arrays. */
#pragma once

#include "operands.h"

typedef struct {
    int32_t rows, sequences, outputs, logit_rows, page_stride, masks, mask_words;
} batch_header;

typedef struct {
    batch_header header;
    int32_t data[];
} flat_batch;

/* Where the arrays start in `data`. The masks are last, so adding one moves nothing. */
typedef struct {
    size_t tokens, positions, row_sequences, sequence_starts, state_slots, output_rows, sampling;
    size_t pages, masks, end;
} batch_layout;

static inline batch_header largest_batch(const step_limits *limits) {
    return (batch_header){.rows = limits->rows,
                          .sequences = limits->sequences,
                          .outputs = limits->outputs,
                          .page_stride = limits->page_stride,
                          .masks = limits->outputs,
                          .mask_words = limits->mask_words};
}

static inline batch_layout batch_lay_out(batch_header counts) {
    size_t rows = (size_t)counts.rows, sequences = (size_t)counts.sequences;
    batch_layout at = {.tokens = 0};
    at.positions = at.tokens + rows;
    at.row_sequences = at.positions + rows;
    at.sequence_starts = at.row_sequences + rows;
    at.state_slots = at.sequence_starts + sequences + 1;
    at.output_rows = at.state_slots + sequences;
    at.sampling = at.output_rows + (size_t)counts.outputs;
    at.pages = at.sampling + (size_t)counts.outputs * sizeof(sampling_params) / sizeof(int32_t);
    at.masks = at.pages + sequences * (size_t)counts.page_stride;
    at.end = at.masks + (size_t)counts.masks * (size_t)counts.mask_words;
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
                   .mask_words = counts.mask_words,
                   .tokens = data + at.tokens,
                   .positions = data + at.positions,
                   .row_sequences = data + at.row_sequences,
                   .sequence_starts = data + at.sequence_starts,
                   .pages = data + at.pages,
                   .state_slots = data + at.state_slots,
                   .output_rows = data + at.output_rows,
                   .sampling = (const sampling_params *)(data + at.sampling),
                   .masks = (const uint32_t *)(data + at.masks)};
}

static inline batch flat_batch_view(const flat_batch *self) {
    return batch_view(self->header, self->data, batch_lay_out(self->header));
}
