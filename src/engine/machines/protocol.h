/* What the first machine and its followers say to each other about one engine. All are of one
 * build, so structs travel as they are. check_messages.h checks each.
 *
 *     first                         each follower
 *     ORDER_OPEN                    REPLY_DEVICES, with its fingerprint
 *     ORDER_LOAD                    REPLY_LOADED
 *     ORDER_START, with a batch     REPLY_OBSERVED for each block, if there is an observer
 *     ORDER_FINISH                  REPLY_FINISHED, if it has the results or there is an observer
 *     ORDER_DISCARD
 *     ORDER_COUNT                   REPLY_COUNTED, on a channel of its own
 *     ORDER_CLOSE                   REPLY_CLOSED
 *
 * Orders to start, finish and discard are the first's own calls of its runtime, in their order. So
 * no follower decides anything, or waits for a step that the first is not waiting for too. One
 * whose steps end as they start replies at once, and ignores the order to finish. */
#pragma once

#include "engine/machines/machines.h"
#include "runtime/runtime.h"

/* Every message starts with its kind. Each struct is a whole number of words, and what follows it
 * is aligned. */
typedef enum {
    ORDER_OPEN,
    ORDER_LOAD,
    ORDER_START,
    ORDER_FINISH,
    ORDER_DISCARD,
    ORDER_COUNT,
    ORDER_CLOSE,
    REPLY_DEVICES,
    REPLY_LOADED,
    REPLY_OBSERVED,
    REPLY_FINISHED,
    REPLY_COUNTED,
    REPLY_CLOSED,
} message_kind;

/* The first's options that hold for all. The text of its plan follows, with a NUL. */
typedef struct {
    int64_t kind;
    int64_t max_context, max_sequences, step_tokens;
    int64_t allreduce, gpu_plain, gpu_tiles, observed;
    int64_t tp, pp, moe_ep, has_shares;
    double shares[INFER_MAX_RANKS];
} open_order;

/* Its fingerprint follows. */
typedef struct {
    int64_t kind;
    device_facts devices[INFER_MAX_RANKS]; /* of its own ranks */
} devices_reply;

/* What depends on all machines' memory, and is therefore the first's to decide. */
typedef struct {
    int64_t kind;
    int64_t pages, saved_states, counted_tokens;
    uint64_t bytes[INFER_MAX_RANKS][REGION_COUNT]; /* which each must then come to as well */
} load_order;

typedef struct {
    int64_t kind;
    int64_t exact_rows;
} loaded_reply;

/* Which of a trial's phases a step counts in. */
typedef enum { PHASE_PREFILL, PHASE_DECODE, PHASES, NO_PHASE = PHASES } step_phase;

/* All the other orders. A batch follows ORDER_START. */
typedef struct {
    int64_t kind;
    int32_t phase, timing;
    infer_range pages;
} step_order;

enum { OBSERVED_NAME_BYTES = 256 };

/* The values follow. */
typedef struct {
    int64_t kind;
    int32_t rows, width;
    char name[OBSERVED_NAME_BYTES];
} observed_reply;

/* What a step's results hold. */
typedef struct {
    int32_t outputs, scored, logit_rows, vocabulary;
} result_counts;

static inline size_t token_bytes(result_counts counts) {
    return (size_t)counts.outputs * sizeof(int32_t);
}

static inline size_t scored_bytes(result_counts counts) {
    return (size_t)counts.scored * sizeof(scored_token);
}

static inline size_t logit_bytes(result_counts counts) {
    return (size_t)counts.logit_rows * (size_t)counts.vocabulary * sizeof(float);
}

/* The tokens follow, then the scored tokens, and then the logits. */
typedef struct {
    int64_t kind;
    result_counts counts;
} finished_reply;

typedef struct {
    int64_t used;
    double seconds, bytes, flops;
} counted_op;

typedef struct {
    int64_t kind;
    counted_op ops[PHASES][INFER_MAX_OPS];
} counted_reply;

static inline bool message_is(message got, message_kind kind, size_t least_bytes) {
    return got.bytes >= MAX(least_bytes, sizeof(int64_t)) && *(const int64_t *)got.data == kind;
}

/* The steps that have started and not finished. */
typedef struct {
    result_counts of[INFER_MAX_RANKS + 1];
    uint64_t started, finished;
} step_queue;

static inline int step_queue_length(const step_queue *self) {
    return (int)(self->started - self->finished);
}

static inline void step_queue_add(step_queue *self, const flat_batch *step, int vocabulary) {
    batch view = flat_batch_view(step);
    result_counts counts = {view.outputs, 0, view.logit_rows, vocabulary};
    for (int output = 0; output < view.outputs; output++)
        counts.scored = view.sampling[output].scored ? view.outputs : counts.scored;
    self->of[self->started++ % COUNT_OF(self->of)] = counts;
}

static inline result_counts step_queue_take(step_queue *self) {
    return self->of[self->finished++ % COUNT_OF(self->of)];
}

/* The machine with the first rank of the last stage. */
static inline int machine_with_results(const sharding *plan, int machines) {
    return machine_of_rank(plan->ranks, machines, plan->ranks - plan->tp);
}

/* With several stages on its CPU, a machine computes while the engine's thread waits. */
static inline bool may_spin(const runtime *own, const runtime_spec *spec,
                            const step_queue *unfinished) {
    return runtime_is_synchronous(own) || spec->backend->queues_work ||
           step_queue_length(unfinished) == 0;
}
