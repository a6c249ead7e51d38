/* Which rank holds and computes what (docs/sharding.md). */
#pragma once

#ifndef INFER_H
#error "include <infer.h>, which includes this"
#endif

typedef struct infer_plan infer_plan;

/* What a BF16, F16 or F32 checkpoint's matrices become as they load (docs/quantization.md). */
typedef enum { INFER_QUANTIZE_NONE, INFER_QUANTIZE_INT8, INFER_QUANTIZE_INT4 } infer_quantize;

typedef struct {
    size_t size;
    int tp;                     /* ranks of each stage; default 1 */
    const char *path;           /* a YAML or JSON plan file, or */
    const char *text;           /* the same as a string; with neither, the default plan */
    const double *tensor_split; /* a positive share for each rank; default equal */
    int moe_ep; /* deals routed experts out to this many groups of ranks; 0 leaves it to the plan */
    bool deterministic; /* the same bits at any `tp`, `pp`, batch, step size and thread count */
    infer_callbacks callbacks;
    infer_quantize quantize; /* refused for a checkpoint that is quantized already */
    /* Pipeline stages, each with a run of the layers; default 1. There are tp x pp ranks, at most
     * INFER_MAX_RANKS, and every array of ranks holds them stage by stage. */
    int pp;
} infer_plan_options;

/* The half-open range [first, end). */
typedef struct {
    int first, end;
} infer_range;

typedef struct {
    uint64_t weight_bytes;             /* at the precision that config.json names */
    uint64_t kv_bytes_per_token;       /* with a 16-bit cache, while it is in every window */
    uint64_t state_bytes_per_sequence; /* of Mamba and DeltaNet layers */
    uint64_t sent_bytes_per_token;     /* in float32; a GPU's prompts send most sums as BF16 */
    infer_range q_heads, kv_heads;     /* the most that it holds in any layer */
} infer_rank_info;

/* One block of a module's weight. A fused tensor, such as qkv_proj, has several. */
typedef struct {
    int rows, columns;
    const char *axis;          /* what is split, such as "query heads"; NULL when replicated */
    int units;                 /* how many heads or channels the axis has */
    const infer_range *ranges; /* each rank's share of those units; NULL when replicated */
    int experts;               /* how many such blocks a layer's routed experts have; otherwise 0 */
    const infer_range *expert_ranges; /* each rank's experts; NULL when every rank has them all */
} infer_part_info;

typedef struct {
    const char *name;   /* "model.layers.0.self_attn.q_proj"; a routed expert's number is `*` */
    int layer;          /* -1 outside the layers */
    const char *action; /* as docs/sharding.md names it, such as "colwise" */
    const char *source; /* "manual", "factory", "heuristic" or "default" */
    const char *rule;   /* the key that chose the action; NULL when none did */
    int line;           /* of a manual rule; otherwise 0 */
    size_t part_count;
    const infer_part_info *parts;
} infer_module_info;

typedef struct {
    const char *kind;    /* "all_reduce" or "all_gather" */
    size_t after_module; /* the last module to run before it, as an index into `modules` */
    int width;           /* values in each token's result */
} infer_collective_info;

/* The first stage also has the embedding, and the last has the head. */
typedef struct {
    infer_range layers; /* empty only if there are more stages than layers */
    infer_range modules,
        collectives; /* of the plan's lists; other stages' ranks hold none of them */
    int sent_width;  /* the values that each rank hands to the next stage, for each token */
} infer_stage_info;

/* Modules and collectives are in the order of one step. */
typedef struct {
    int tp;
    const infer_rank_info *ranks;
    size_t module_count;
    const infer_module_info *modules;
    size_t collective_count;
    const infer_collective_info *collectives;
    int moe_ep;   /* of the grid for routed experts, if one was asked for; otherwise 0 */
    bool oneshot; /* its allreduce_strategy is ONESHOT */
    bool nccl;    /* it is NCCL */
    /* For each rank, what stays of kv_bytes_per_token once a token has left all windows. */
    const uint64_t *lasting_kv_bytes;
    bool whole_cache; /* each rank that attends holds all of the KV cache, as with MLA */
    int pp;
    const infer_stage_info *stages;
    /* The file's max_batch_size and max_seq_len, or 0. An engine has only what its options say. */
    int max_sequences, max_context;
    /* For each rank, its heads in one typical layer. Other layers deal the leftover ones anew. */
    const infer_range *layer_q_heads, *layer_kv_heads;
} infer_plan_info;

void infer_plan_options_init(infer_plan_options *options, size_t size);

/* Decides where every weight and value lives. It needs no weights and no device. */
infer_status infer_plan_create(const infer_model *model, const infer_plan_options *options,
                               infer_plan **plan, infer_error *error);
void infer_plan_close(infer_plan *plan);
const infer_plan_info *infer_plan_describe(const infer_plan *plan);

/* Gives the `model:` that the plan in `options` names, or NULL. Release it with infer_free. */
infer_status infer_plan_model_name(const infer_plan_options *options, char **name,
                                   infer_error *error);
