/* The planner: from a model's program and some rules to the program that every rank runs. */
#pragma once

#include "ops/op_table.h"
#include "plan/plan_file.h"

/* Keeping a norm's groups or quantized blocks whole is worth this much above a fair share. */
#define SHARE_ALLOWANCE 1.15

typedef struct {
    int ranks;
    const double *shares; /* [ranks], or NULL for equal ones */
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
    int ranks;
    decision *decisions; /* [modules] */
    infer_range *ranges; /* [axes][ranks], in channels */
    /* With a grid, `expert` deals the experts out to moe_ep runs of ranks, and each run splits its
     * experts by width. */
    int moe_ep;             /* 0 for no grid */
    expert_layout *experts; /* [modules], at the module of each OP_EXPERTS */
    program program;        /* the model's, with placements and collectives */
    bool oneshot, nccl;     /* the file's allreduce_strategy */
} sharding;

bool plan_build(sharding *self, arena *memory, const program *model, const plan_request *request,
                infer_error *error);

/* Every rank's range of an axis. */
static inline const infer_range *plan_ranges(const sharding *self, axis_id id) {
    return self->ranges + (size_t)id * (size_t)self->ranks;
}

/* The channels of a value that a rank has. */
infer_range plan_channels(const sharding *self, value x, int rank);

/* A rank's part of the op that makes `x`. */
op_shard plan_shard(const sharding *self, value x, int rank);

/* Every rank's range of a weight's rows, columns and experts; NULL for those that are not cut. */
typedef struct {
    const infer_range *rows, *columns, *experts;
} weight_cuts;

weight_cuts plan_cuts(const sharding *self, const op *user, weight_id id);

/* Whether the weight is tied to the embedding's, and each rank has the same slice of both. */
bool plan_reuses_embedding(const sharding *self, const op *user, weight_id id);

/* The passes, in order. Each fills one part of the plan. */
bool plan_decide(sharding *self, arena *memory, const plan_request *request, infer_error *error);
bool plan_deal(sharding *self, arena *memory, const double *shares, infer_error *error);
bool plan_place(sharding *self, arena *memory, infer_error *error);
