/* The planner: from a model's program and some rules to the program that the ranks run.
 *
 * There are `pp` stages of `tp` ranks. Each stage runs its own run of the program's ops, and a rank
 * is numbered among all of them, stage by stage. */
#pragma once

#include "ops/op_table.h"
#include "plan/plan_file.h"

/* Keeping a norm's groups or quantized blocks whole is worth this much above a fair share. */
#define SHARE_ALLOWANCE 1.15

typedef struct {
    int tp, pp;
    const double *shares; /* [tp x pp], or NULL for equal ones */
    int moe_ep;           /* overrides the file's grid, unless it is 0 */
    bool deterministic;
    infer_quantize quantize;
    const plan_file *file;
    const rule_list *factory;
    const infer_callbacks *callbacks;
} plan_request;

typedef struct {
    action action;
    rule_source source;
    const rule *rule; /* or NULL */
} decision;

/* Every rank's part of one layer's routed experts; NULL for what is not cut. */
typedef struct {
    const infer_range *experts, *widths;
} expert_layout;

typedef struct {
    infer_range layers;
    infer_range ops; /* of the plan's program, placed or not; collectives are among its ranks */
    /* The values that later stages read, all replicated. Each rank sends them to the rank in its
     * place in the next stage. */
    const value *sent;
    int sent_count;
} pipeline_stage;

typedef struct {
    int tp, pp;
    int ranks; /* tp x pp */
    pipeline_stage *stages;
    decision *decisions; /* [modules] */
    infer_range *ranges; /* [axes][ranks], in channels; a stage deals out those it uses */
    /* With a grid, `expert` deals the experts out to moe_ep runs of ranks, and each run splits its
     * experts by width. */
    int moe_ep;             /* 0 for no grid */
    expert_layout *experts; /* [modules], at the module of each OP_EXPERTS */
    program program;        /* the model's, with placements, collectives and each block's axes */
    bool oneshot, nccl;     /* the file's allreduce_strategy */
    /* For each rank, the first whose slices of every op have the same sizes and formats. */
    int first_alike[INFER_MAX_RANKS];
} sharding;

bool plan_build(sharding *self, arena *memory, const program *model, const plan_request *request,
                infer_error *error);

static inline const pipeline_stage *plan_stage(const sharding *self, int rank) {
    return &self->stages[rank / self->tp];
}

/* Whether the rank's stage has the op that makes `x`. */
static inline bool plan_runs(const sharding *self, value x, int rank) {
    infer_range ops = plan_stage(self, rank)->ops;
    return x >= ops.first && x < ops.end;
}

/* The channels of all the values that a stage sends. */
int plan_sent_width(const sharding *self, const pipeline_stage *from);

/* Every rank's range of an axis. */
static inline const infer_range *plan_ranges(const sharding *self, axis_id id) {
    return self->ranges + (size_t)id * (size_t)self->ranks;
}

/* The channels of a value that a rank has, if its stage makes or receives it. */
infer_range plan_channels(const sharding *self, value x, int rank);

/* A rank's part of the op that makes `x`. All its ranges are empty if another stage has the op. */
op_shard plan_shard(const sharding *self, value x, int rank);

/* Every rank's range of a weight's rows, columns and experts; NULL for those that are not cut. */
typedef struct {
    const infer_range *rows, *columns, *experts;
} weight_cuts;

weight_cuts plan_cuts(const sharding *self, const op *user, weight_id id);

/* Whether the weight is tied to the embedding's, and each rank that has it has the same slice of
 * both. */
bool plan_reuses_embedding(const sharding *self, const op *user, weight_id id);

/* Of the weights that a shard holds, at the precision that the config files name. */
uint64_t plan_weight_bytes(const sharding *self, const op_shard *shard);

/* The passes, in order. Each fills one part of the plan. */
bool plan_decide(sharding *self, arena *memory, const plan_request *request, infer_error *error);
bool plan_stages(sharding *self, arena *memory, const plan_request *request, infer_error *error);
bool plan_deal(sharding *self, arena *memory, const double *shares, infer_error *error);
bool plan_place(sharding *self, arena *memory, infer_error *error);
void plan_find_alike(sharding *self);
