/* The keys of a TensorRT-LLM file that describe its own run. No rule depends on them, so a bad one
 * is skipped with a warning, and none sets the ranks or the limits of ours. */
#include "plan/options.h"

enum { MOST_CONTEXT = 1 << 24, MOST_STAGE_LAYERS = 1 << 20 };

/* TensorRT-LLM writes 0 or -1 for a size that it leaves open. */
static bool read_size(const reader *r, const json *node, int most, int *size) {
    int64_t open;
    return json_integer(node, -1, 0, &open) || read_count(r, node, most, size);
}

/* ---- Ranks ---- */

static bool read_ranks(const reader *r, const json *node, size_hint *hint) {
    *hint = (size_hint){r->file, node->line, 0};
    return read_size(r, node, INFER_MAX_RANKS, &hint->size);
}

static bool read_world_size(reader *r, const json *node) {
    return read_ranks(r, node, &r->plan->hints.world);
}

static bool read_tp(reader *r, const json *node) {
    return read_ranks(r, node, &r->plan->hints.tp);
}

/* pp_partition's length wins over it. */
static bool read_pp(reader *r, const json *node) {
    return r->plan->hints.has_partition || read_ranks(r, node, &r->plan->hints.pp);
}

static bool read_partition(reader *r, const json *node) {
    if (!json_is(node, JSON_ARRAY) || node->count == 0 || node->count > INFER_MAX_RANKS)
        return REFUSE(r, node, "%s must list the layers of up to %d stages, such as [17, 13]",
                      node->key, INFER_MAX_RANKS);
    run_hints *to = &r->plan->hints;
    to->pp = (size_hint){r->file, node->line, 0};
    to->has_partition = true;
    JSON_EACH (item, node) {
        json count = *item;
        count.key = "each entry of pp_partition";
        if (!read_count(r, &count, MOST_STAGE_LAYERS, &to->stage_layers[to->pp.size++]))
            return false;
    }
    return true;
}

size_hint hinted_tp(const run_hints *hints, int pp) {
    size_hint tp = hints->tp.size ? hints->tp : hints->world;
    int stages = hints->pp.size ? hints->pp.size : pp;
    if (!hints->tp.size && tp.size)
        tp.size = tp.size > stages ? tp.size / stages : 1;
    return tp;
}

void note_other_ranks(const run_hints *hints, int tp, int pp, const infer_callbacks *callbacks) {
    size_hint ranks = hinted_tp(hints, pp), stages = hints->pp;
    if (ranks.size && ranks.size != tp)
        log_line(callbacks, INFER_LOG_NOTE, "%s:%d: the plan is for --tp %d, and --tp is %d",
                 ranks.file, ranks.line, ranks.size, tp);
    if (stages.size && stages.size != pp)
        log_line(callbacks, INFER_LOG_NOTE, "%s:%d: the plan is for --pp %d, and --pp is %d%s",
                 stages.file, stages.line, stages.size, pp,
                 hints->has_partition ? "; skipping pp_partition" : "");
}

/* ---- Layouts ---- */

/* Any other grid wins over it. */
static bool read_expert_groups(reader *r, const json *node) {
    plan_file *plan = r->plan;
    if (plan->grid_file)
        return true;
    plan->grid_is_hint = true;
    plan->grid_file = r->file;
    plan->grid_line = node->line;
    return read_size(r, node, INFER_MAX_RANKS, &plan->moe_ep);
}

/* What AutoDeploy had before dist_mapping. It skipped a grid of the wrong size. */
static bool read_process_grid(reader *r, const json *node) {
    return read_grid(r, node, "tp", "ep");
}

/* What AutoDeploy had before sharding_source. */
static bool read_use_factory(reader *r, const json *node) {
    bool off;
    if (!read_switch(r, node, false, &off))
        return false;
    r->plan->sources_off |= (unsigned)off << SOURCE_FACTORY;
    return true;
}

/* A layout that we do not have. The answer is the same without it. */
static bool skip_layout(reader *r, const json *node) {
    if (!json_is(node, JSON_BOOL) || node->boolean)
        log_line(r->callbacks, INFER_LOG_NOTE,
                 "%s:%d: skipping \"%s\", which is not available; tp_plan can choose each "
                 "module's layout",
                 r->file, node->line, node->key);
    return true;
}

/* ---- Limits ---- */

static bool read_limit(const reader *r, const json *node, int most, const char *flag, int *limit) {
    if (!read_size(r, node, most, limit))
        return false;
    if (*limit)
        log_line(r->callbacks, INFER_LOG_NOTE,
                 "%s:%d: %s counts in a verdict on what fits; for a run, give %s %d", r->file,
                 node->line, node->key, flag, *limit);
    return true;
}

static bool read_sequences(reader *r, const json *node) {
    return read_limit(r, node, INFER_MAX_SEQUENCES, "--max-sequences",
                      &r->plan->hints.max_sequences);
}

static bool read_context(reader *r, const json *node) {
    return read_limit(r, node, MOST_CONTEXT, "--max-context", &r->plan->hints.max_context);
}

static bool skip_for_flags(const reader *r, const json *node, const char *flags) {
    log_line(r->callbacks, INFER_LOG_NOTE, "%s:%d: skipping \"%s\"; see %s", r->file, node->line,
             node->key, flags);
    return true;
}

static bool skip_step_tokens(reader *r, const json *node) {
    return skip_for_flags(r, node, "--step-tokens");
}

static bool skip_cache_config(reader *r, const json *node) {
    return skip_for_flags(r, node, "--kv-memory and --gpu-memory-utilization");
}

const setting PLAN_HINTS[] = {
    {"world_size", read_world_size},
    {"tensor_parallel_size", read_tp},
    {"pipeline_parallel_size", read_pp},
    {"pipeline-parallel-size", read_pp},
    {"pp_partition", read_partition},
    {"moe_expert_parallel_size", read_expert_groups},
    {"process_grid", read_process_grid},
    {"use_sharding_from_factory", read_use_factory},
    {"enable_attention_dp", skip_layout},
    {"shard_layers", skip_layout},
    {"simple_shard_filter", skip_layout},
    {"max_batch_size", read_sequences},
    {"max_seq_len", read_context},
    {"max_num_tokens", skip_step_tokens},
    {"kv_cache_config", skip_cache_config},
    {"free_mem_ratio", skip_cache_config},
    {NULL, NULL},
};
