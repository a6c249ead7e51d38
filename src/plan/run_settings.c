/* The settings of a TensorRT-LLM file that say how large a run is. They are only defaults, and the
 * rules do not depend on them, so one that we cannot obey is skipped with a warning. */
#include <stdlib.h>
#include <strings.h>

#include "plan/options.h"

enum { MOST_CONTEXT = 1 << 24 };

static bool skip_bad_value(const reader *r) {
    log_line(r->callbacks, INFER_LOG_WARNING, "%s; skipping it", r->error->message);
    return true;
}

/* TensorRT-LLM writes 0 or -1 for a size that it leaves open. */
static bool read_size(const reader *r, const json *node, int most, int *size) {
    int64_t open;
    return json_integer(node, -1, 0, &open) || read_count(r, node, most, size) || skip_bad_value(r);
}

static bool read_world_size(reader *r, const json *node) {
    return read_size(r, node, INFER_MAX_RANKS, &r->plan->run.world_size);
}

static bool read_tp(reader *r, const json *node) {
    return read_size(r, node, INFER_MAX_RANKS, &r->plan->run.tp);
}

/* The sharding transform's own grid wins over it. */
static bool read_expert_groups(reader *r, const json *node) {
    plan_file *plan = r->plan;
    if (plan->grid_file)
        return true;
    plan->grid_is_hint = true;
    plan->grid_file = r->file;
    plan->grid_line = node->line;
    return read_size(r, node, INFER_MAX_RANKS, &plan->moe_ep);
}

static bool read_sequences(reader *r, const json *node) {
    return read_size(r, node, INFER_MAX_SEQUENCES, &r->plan->run.max_sequences);
}

static bool read_context(reader *r, const json *node) {
    return read_size(r, node, MOST_CONTEXT, &r->plan->run.max_context);
}

static bool read_step_tokens(reader *r, const json *node) {
    return read_size(r, node, INFER_MAX_STEP_TOKENS, &r->plan->run.step_tokens);
}

static bool read_fraction(reader *r, const json *node) {
    char *rest = "";
    double fraction = json_is(node, JSON_NUMBER) ? node->number : 0;
    if (json_text(node))
        fraction = strtod(node->text, &rest);
    if (*rest || !(fraction > 0 && fraction <= 1))
        return REFUSE(r, node, "%s must be above 0, and at most 1", node->key) || skip_bad_value(r);
    r->plan->run.kv_fraction = fraction;
    return true;
}

static bool is_usual(const json *node) {
    return json_text(node) ? word_is(node->text, "auto")
                           : !json_is_set(node) || (json_is(node, JSON_BOOL) && node->boolean);
}

static bool read_cache_config(reader *r, const json *node) {
    if (!json_is(node, JSON_OBJECT))
        return REFUSE(r, node, "%s must be a map", node->key) || skip_bad_value(r);
    JSON_EACH (member, node) {
        if (is_usual(member))
            continue;
        if (strcasecmp(member->key, "free_gpu_memory_fraction") == 0)
            read_fraction(r, member);
        else if (strcasecmp(member->key, "max_tokens") == 0)
            read_size(r, member, INT32_MAX, &r->plan->run.kv_tokens);
        else
            log_line(r->callbacks, INFER_LOG_NOTE,
                     "%s:%d: skipping \"%s\": of %s, only free_gpu_memory_fraction and max_tokens "
                     "are available",
                     r->file, member->line, member->key, node->key);
    }
    return true;
}

const setting RUN_SETTINGS[] = {
    {"world_size", read_world_size},
    {"tensor_parallel_size", read_tp},
    {"moe_expert_parallel_size", read_expert_groups},
    {"max_batch_size", read_sequences},
    {"max_seq_len", read_context},
    {"max_num_tokens", read_step_tokens},
    {"kv_cache_config", read_cache_config},
    {"free_mem_ratio", read_fraction}, /* AutoDeploy's older name for the fraction */
    {NULL, NULL},
};
