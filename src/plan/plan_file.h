/* Plan files, in all the forms that people have them. docs/sharding.md describes those. */
#pragma once

#include "plan/rule_list.h"

typedef enum { SOURCE_MANUAL, SOURCE_FACTORY, SOURCE_HEURISTIC, SOURCE_DEFAULT } rule_source;
typedef enum { HEURISTIC_TP, HEURISTIC_EP, HEURISTIC_BMM, HEURISTIC_SSM } heuristic;

/* What a file says of pipeline stages. */
typedef struct {
    const char *file; /* NULL if none says anything */
    int line;
    int size;   /* pipeline_parallel_size, or the length of pp_partition */
    int stages; /* in pp_partition; 0 without one */
    int layers[INFER_MAX_RANKS];
} stage_partition;

/* TensorRT-LLM's settings for a run; 0 where not given. */
typedef struct {
    int world_size, tp;
    int max_sequences, max_context, step_tokens;
    int kv_tokens;
    double kv_fraction;
} run_settings;

/* A zeroed one is the default plan. */
typedef struct {
    rule_list manual;
    const char *model;
    unsigned sources_off;    /* a bit for each rule_source */
    unsigned heuristics_off; /* a bit for each heuristic */
    bool needs_every_projection;
    bool gather_only;
    bool oneshot, nccl;    /* allreduce_strategy */
    int moe_tp, moe_ep;    /* 0 where not given */
    const char *grid_file; /* that gives them */
    int grid_line;
    bool grid_is_hint; /* skipped, not refused, if it does not fit --tp */
    int head_dim;      /* 0 where not given */
    stage_partition partition;
    run_settings run;
} plan_file;

/* Reads the file at `path`, or else `text`, or else nothing, into a zeroed `self`. */
bool plan_file_read(plan_file *self, arena *memory, const char *path, const char *text,
                    const infer_callbacks *callbacks, infer_error *error);
