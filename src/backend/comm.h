/* Collectives between the ranks of one stage, and messages from each stage to the next.
 *
 * Every rank of a stage makes the same calls in the same order, each from its own thread. A call is
 * ordered with the rank's other work, so on a GPU it may return before it has run. After the group
 * is aborted, calls fail with INFER_CANCELLED and never wait. */
#pragma once

#include "base/error.h"
#include "operands.h"

typedef struct comm comm;

/* What crosses from one stage to the next. It travels as the rows of each value in turn, with no
 * gaps. All its memory is the device's. */
typedef struct {
    const activation *values; /* a receiver's have a stride equal to their width */
    int count;
    int width;     /* of them all */
    float *packed; /* [the most rows x width], for the back end's own use */
} stage_message;

/* An implementation's own struct starts with this one. */
struct comm {
    int rank, world;       /* within its stage */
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
    /* To the rank in the same place of the next stage, and from that of the stage before. They keep
     * every bit. A step receives straight after `begin`, and sends after its last call. A send may
     * wait for the receiver, and the values may be overwritten once it returns. */
    bool (*send)(comm *self, const stage_message *message, int rows, infer_error *error);
    bool (*receive)(comm *self, const stage_message *message, int rows, infer_error *error);
};

/* The channels that `rank` supplies: those that it holds and no lower rank does. */
static inline infer_range gather_supplied(const infer_range *held, int rank) {
    infer_range supplied = held[rank];
    for (int lower = 0; lower < rank; lower++)
        if (held[lower].end > held[lower].first && held[lower].end > supplied.first)
            supplied.first = held[lower].end < supplied.end ? held[lower].end : supplied.end;
    return supplied;
}
