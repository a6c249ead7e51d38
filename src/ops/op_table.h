/* All that is known about each kind of op, in one row. The planner, the plan's summary, the memory
 * budget, the binder, the profile and the scheduler read it, and keep no lists of their own. */
#pragma once

#include "graph/program.h"

/* What a rank holds of a weight. It may be empty. */
typedef struct {
    infer_range rows, columns;
    infer_range experts; /* [0, 1) for any other weight */
} weight_slice;

static inline uint64_t slice_elements(weight_slice slice) {
    return (uint64_t)range_size(slice.rows) * (uint64_t)range_size(slice.columns) *
           (uint64_t)range_size(slice.experts);
}

/* One rank's part of an op: the channels and slices that it has. Absent operands are empty. */
typedef struct {
    const program *program;
    const op *op;
    int ranks;                     /* of its stage */
    const infer_range *all_ranges; /* each one's range of the result's axis */
    infer_range in[MAX_INPUTS], out;
    weight_slice weights[MAX_WEIGHTS];
} op_shard;

typedef enum {
    STATE_NONE,
    STATE_PAGED,     /* for each token of a sequence, in pages that sequences can share */
    STATE_WINDOWED,  /* the same, but only the last `window` tokens are read */
    STATE_CHUNKED,   /* the same, but only the tokens since the last multiple of `window` */
    STATE_RECURRENT, /* for each sequence, in float32; it can be copied, and stays behind drafts */
    STATE_COUNTS,    /* for each sequence, in 32 bits; a batch can make it again from the tokens */
} state_kind;

enum { MAX_STATE_ARRAYS = 4 };

/* What an op keeps from step to step. An array that is not paged is [slots][elements], and a slot's
 * content does not depend on which slot it is. */
typedef struct {
    state_kind kind;
    int window;
    size_t elements[MAX_STATE_ARRAYS]; /* of each array, for one token or one sequence */
    size_t logged_floats;              /* of recurrent state: its op's inputs for one draft */
} op_state;

static inline bool state_is_paged(const op_state *state) {
    return state->kind == STATE_PAGED || state->kind == STATE_WINDOWED ||
           state->kind == STATE_CHUNKED;
}

/* The first position of paged state that the row at `position` reads. */
static inline int state_first_read(state_kind kind, int window, int position) {
    if (kind == STATE_PAGED || position < window)
        return 0;
    return kind == STATE_CHUNKED ? position - position % window : position + 1 - window;
}

/* Of all the arrays, for one token or one sequence. Pages hold `cache_type`. */
size_t state_bytes(const op_state *state, dtype cache_type);

/* Only matmuls, attention, scans and collectives are counted. */
typedef struct {
    double row_flops;    /* for each row */
    double pair_flops;   /* for each position that a row attends to */
    int most_positions;  /* that it attends to, if it chooses among them; else 0 */
    double read_chance;  /* the probability that a row reads any one of its matrices */
    uint64_t sent_bytes; /* to other ranks, for each row */
} op_cost;

/* Where a shard's operands are, in the device's memory. */
typedef struct {
    activation in[MAX_INPUTS], out;
    matrix_stack matrices[MAX_WEIGHTS];
    const float *arrays[MAX_WEIGHTS]; /* NULL where the rank has none */
    void *state[MAX_STATE_ARRAYS];
    float *log;      /* [log_rows x logged_floats] */
    size_t log_rows; /* MAX_STATE_DRAFTS for each slot */
    dtype cache_type;
    page_layout layout;            /* of paged state */
    int32_t *sampled;              /* the tokens that a step samples */
    const sampling_args *sampling; /* what the ops of sampling share */
} op_memory;

/* Where an op needs its inputs, and where that leaves its result. plan/place.c applies them. */
typedef enum {
    RULE_WHOLE = 1,      /* every rank computes all of it, which is always right */
    RULE_UNIT_BY_UNIT,   /* it never mixes heads or channels, so it can stay split */
    RULE_GROUP_BY_GROUP, /* the same, if no cut falls inside one of its norm's groups */
    RULE_LINEAR,         /* it is linear in its inputs, so it can stay a partial sum */
    RULE_BY_OWNER,       /* a rank gives zeros for the tokens or experts that it lacks */
    RULE_BY_HOLDER,      /* the same for heads, where its inputs are split already */
    RULE_BY_ACTION,      /* as the plan's action for its module says */
    RULE_BY_HEADS,       /* split by heads, unless that action is to replicate */
    RULE_PLACED,         /* it is in no model: the planner or the runtime adds it, already placed */
} placement_rule;

typedef enum { ON_DEVICE, ON_ALL_RANKS, ON_HOST, NO_CALL } op_runner;

/* Where a benchmark's profile shows an op. Several may share a slot, so all of sampling is two. */
typedef enum {
    SLOT_NONE, /* for an op that the device never runs */
    SLOT_EMBED,
    SLOT_NORM,
    SLOT_SCALE,
    SLOT_LINEAR,
    SLOT_ADD,
    SLOT_ATTENTION,
    SLOT_MLA,
    SLOT_INDEXER,
    SLOT_SELECT,
    SLOT_ROUTE,
    SLOT_EXPERTS,
    SLOT_COMBINE,
    SLOT_SCAN,
    SLOT_DELTA,
    SLOT_CANDIDATES,
    SLOT_CHOOSE,
    SLOT_ALL_REDUCE,
    SLOT_ALL_GATHER,
    SLOT_HEAD,      /* a linear op on the outputs */
    SLOT_POINTWISE, /* the first of one for each function */
} op_slot;

typedef struct {
    const char *name; /* NULL past the last */
    bool optional;
    bool whole;      /* an input that is replicated under any rule */
    bool above_next; /* a matrix that is held as the first rows of the next one */
} operand_traits;

typedef struct {
    const char *name;
    placement_rule rule;
    op_state (*state)(const op_shard *shard);
    /* Raises the limits, from which back ends size their workspace, to cover this shard. */
    void (*workspace)(const op_shard *shard, step_limits *limits);
    op_cost (*cost)(const op_shard *shard);
    /* Fills in the call's arguments. */
    void (*bind)(const op_shard *shard, const op_memory *at, call *to);
    op_slot slot;
    int launches; /* in a decode step; 0 if it is light enough to fuse with a neighbour */
    operand_traits inputs[MAX_INPUTS], weights[MAX_WEIGHTS]; /* in the order of graph/program.h */
    op_runner runner;
    bool in_place; /* its result is its input's memory, or a window on that */
} op_traits;

extern const op_traits OP_TABLE[OP_KINDS];
extern const char *const SLOT_NAMES[SLOT_POINTWISE];
