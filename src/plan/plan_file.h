/* Plan files, in all the forms that people have them. docs/sharding.md describes those. */
#pragma once

#include "plan/rule_list.h"

typedef enum { SOURCE_MANUAL, SOURCE_FACTORY, SOURCE_HEURISTIC, SOURCE_DEFAULT } rule_source;
typedef enum { HEURISTIC_TP, HEURISTIC_EP, HEURISTIC_BMM, HEURISTIC_SSM } heuristic;

typedef struct {
    const char *file;
    int line;
    int size; /* 0 if the file gives none */
} size_hint;

/* What a file says of the run that it was written for. */
typedef struct {
    size_hint world, tp;
    size_hint pp; /* pipeline_parallel_size, or the length of pp_partition */
    bool has_partition;
    int stage_layers[INFER_MAX_RANKS];
    int max_sequences, max_context; /* 0 where not given */
} run_hints;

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
    run_hints hints;
} plan_file;

/* Reads the file at `path`, or else `text`, or else nothing, into a zeroed `self`. */
bool plan_file_read(plan_file *self, arena *memory, const char *path, const char *text,
                    const infer_callbacks *callbacks, infer_error *error);

/* The ranks of a stage that the hints ask for. `pp` counts if they do not give the stages. */
size_hint hinted_tp(const run_hints *hints, int pp);
/* Says where the hints differ from the sizes that the caller chose. */
void note_other_ranks(const run_hints *hints, int tp, int pp, const infer_callbacks *callbacks);
