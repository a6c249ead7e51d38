/* One way to run a model on some hardware: its options, whether it fits, and its estimate. */
#pragma once

#include "search/estimate.h"

/* What the ranks' shares follow, where their devices differ. */
typedef enum { BY_MEMORY, BY_BANDWIDTH, BY_FLOPS, EQUALLY, SHARE_BASES } share_basis;

/* Blocks that a plan may leave whole on every rank, which saves their collectives. */
typedef enum { BLOCK_ATTENTION, BLOCK_MIXERS, BLOCK_MLPS, BLOCK_EMBEDDING, BLOCK_KINDS } block_kind;

typedef struct {
    int tp, pp;
    share_basis shares;
    int moe_ep;          /* 0 for the default */
    unsigned replicated; /* a bit for each block_kind */
} layout;

/* What all the candidates of a search have in common. */
typedef struct {
    const infer_model *model;
    const hardware_spec *hardware;
    infer_plan_options plan;
    infer_engine_options engine;
    infer_workload work;
    bool fills_memory; /* the batch is the largest that fits, up to the workload's */
    arena *memory;
} search_space;

typedef struct {
    layout layout;
    infer_candidate shown; /* it points into this struct */
    infer_plan_options plan;
    infer_engine_options engine;
    infer_estimate estimate;
    rank_place places[INFER_MAX_RANKS];
    double shares[INFER_MAX_RANKS];
    int gpus[INFER_MAX_RANKS];
    uint64_t memory;      /* of all its devices */
    uint64_t short_bytes; /* what they lack, in all */
    bool fits;
} candidate;

/* Chooses its devices and writes its options, which is quick. It fails with INFER_ERROR_ARGUMENT if
 * the hardware has no place for its ranks. */
bool candidate_prepare(candidate *self, const search_space *space, layout chosen,
                       infer_error *error);

/* Plans it, asks the budget whether it fits, and estimates it. */
bool candidate_judge(candidate *self, const search_space *space, infer_error *error);

bool model_has_block(const infer_model *model, block_kind kind);
