/* Collectives between the ranks of one engine.
 *
 * Every rank makes the same calls in the same order, each from its own thread. A call is ordered
 * with the rank's other work, so on a GPU it may return before it has run. After the group is
 * aborted, calls fail with INFER_CANCELLED and never wait. */
#pragma once

#include "base/error.h"
#include "operands.h"

typedef struct comm comm;

/* An implementation's own struct starts with this one. */
struct comm {
    int rank, world;
    const char *transport; /* as in infer_engine_info */
    const char *report;    /* the result of the start-up test, for the log; or NULL */
    const char *notice;    /* why it is not the transport that was preferred; or NULL */
    bool notice_is_warning;
    /* Sums in place. All ranks get the same bits, and get them again on the same input.
     * `may_be_bf16` is the call's `bf16_in`. */
    bool (*all_reduce)(comm *self, float *values, size_t count, bool may_be_bf16,
                       infer_error *error);
    /* It keeps every bit, so it may carry integers. */
    bool (*all_gather)(comm *self, const gather_args *args, int rows, infer_error *error);
};

/* The channels that `rank` supplies: those that it holds and no lower rank does. */
static inline infer_range gather_supplied(const infer_range *held, int rank) {
    infer_range supplied = held[rank];
    for (int lower = 0; lower < rank; lower++)
        if (held[lower].end > held[lower].first && held[lower].end > supplied.first)
            supplied.first = held[lower].end < supplied.end ? held[lower].end : supplied.end;
    return supplied;
}
