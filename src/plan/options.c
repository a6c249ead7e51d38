#include "plan/options.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/edit_distance.h"

enum { MAX_HEAD_DIM = 1 << 24 };

bool read_switch(const reader *r, const json *node, bool wanted, bool *is_wanted) {
    const char *word = json_text(node) ? node->text : "";
    bool is_true = json_is(node, JSON_BOOL) ? node->boolean : word_is(word, "true");
    if (!json_is(node, JSON_BOOL) && !is_true && !word_is(word, "false"))
        return REFUSE(r, node, "%s must be true or false", node->key);
    *is_wanted = is_true == wanted;
    return true;
}

bool read_count(const reader *r, const json *node, int most, int *count) {
    enum { DECIMAL = 10 };
    char *rest = NULL;
    int64_t number = json_text(node) ? strtoll(node->text, &rest, DECIMAL) : 0;
    if (rest ? *rest || number < 1 || number > most : !json_integer(node, 1, most, &number))
        return REFUSE(r, node, "%s must be a whole number from 1 to %d", node->key, most);
    *count = (int)number;
    return true;
}

typedef struct {
    const char *word;
    int bit;
} choice;

/* Reads a word or a list of words, and sets the bits of all the others. */
static bool read_choices(const reader *r, const json *node, const choice *choices, unsigned *off) {
    bool is_list = json_is(node, JSON_ARRAY);
    const json *words = is_list ? node->items : node;
    *off = ~0U;
    for (uint32_t i = 0; i < (is_list ? node->count : 1); i++) {
        suggestion best = {.typed = json_text(&words[i]) ? words[i].text : ""};
        const choice *known = choices;
        for (; known->word && !word_is(best.typed, known->word); known++)
            suggestion_consider(&best, known->word);
        if (!*best.typed || strchr(best.typed, ','))
            return REFUSE(r, &words[i], "%s must be a list of words, such as [%s, %s]", node->key,
                          choices[0].word, choices[1].word);
        if (!known->word)
            return REFUSE(r, &words[i], "unknown %s \"%s\"; did you mean \"%s\"?", node->key,
                          best.typed, best.word);
        *off &= ~(1U << known->bit);
    }
    return true;
}

static bool read_sources(reader *r, const json *node) {
    static const choice sources[] = {{"manual", SOURCE_MANUAL},
                                     {"factory", SOURCE_FACTORY},
                                     {"heuristic", SOURCE_HEURISTIC},
                                     {"custom", SOURCE_MANUAL},
                                     {NULL, 0}};
    return read_choices(r, node, sources, &r->plan->sources_off);
}

static bool read_dims(reader *r, const json *node) {
    static const choice dims[] = {{"tp", HEURISTIC_TP},
                                  {"ep", HEURISTIC_EP},
                                  {"bmm", HEURISTIC_BMM},
                                  {"ssm", HEURISTIC_SSM},
                                  {"dp", HEURISTIC_BMM}, /* its older name */
                                  {NULL, 0}};
    return read_choices(r, node, dims, &r->plan->heuristics_off);
}

static bool read_partial(reader *r, const json *node) {
    return read_switch(r, node, false, &r->plan->needs_every_projection);
}

static bool read_simple(reader *r, const json *node) {
    return read_switch(r, node, true, &r->plan->gather_only);
}

static bool read_head_dim(reader *r, const json *node) {
    return read_count(r, node, MAX_HEAD_DIM, &r->plan->head_dim);
}

/* A hint gives way to a grid that was not given as a hint. */
bool read_grid(reader *r, const json *node, const char *tp_key, const char *ep_key) {
    if (r->in_hints && r->plan->grid_file && !r->plan->grid_is_hint)
        return true;
    if (!json_is(node, JSON_OBJECT))
        return REFUSE(r, node, "%s must be a map, such as {%s: 2, %s: 4}", node->key, tp_key,
                      ep_key);
    r->plan->moe_tp = r->plan->moe_ep = 0;
    r->plan->grid_is_hint = r->in_hints;
    r->plan->grid_file = r->file;
    r->plan->grid_line = node->line;
    JSON_EACH (member, node) {
        int *count = strcasecmp(member->key, tp_key) == 0   ? &r->plan->moe_tp
                     : strcasecmp(member->key, ep_key) == 0 ? &r->plan->moe_ep
                                                            : NULL;
        if (!count)
            log_line(r->callbacks, INFER_LOG_NOTE, "%s:%d: skipping \"%s\": %s takes %s and %s",
                     r->file, member->line, member->key, node->key, tp_key, ep_key);
        else if (!read_count(r, member, INFER_MAX_RANKS, count))
            return false;
    }
    return true;
}

static bool read_dist_mapping(reader *r, const json *node) {
    return read_grid(r, node, "moe_tp", "moe_ep");
}

static bool read_strategy(reader *r, const json *node) {
    const char *word = json_text(node) ? node->text : "given in this form";
    r->plan->oneshot = word_is(word, "ONESHOT");
    r->plan->nccl = word_is(word, "NCCL");
    if (!r->plan->oneshot && !r->plan->nccl && !word_is(word, "AUTO") && !word_is(word, "TWOSHOT"))
        log_line(
            r->callbacks, INFER_LOG_NOTE,
            "%s:%d: allreduce_strategy %s is not available, so it is AUTO; there are also NCCL "
            "and ONESHOT",
            r->file, node->line, word);
    return true;
}

static bool read_model(reader *r, const json *node) {
    r->plan->model = json_text(node);
    return r->plan->model || REFUSE(r, node, "model must be a folder or a name, as a string");
}

const setting PLAN_OPTIONS[] = {
    {"head_dim", read_head_dim},
    {"model", read_model},
    {"sharding_source", read_sources},
    {"sharding_dims", read_dims},
    {"support_partial_config", read_partial},
    {"simple_shard_only", read_simple},
    {"dist_mapping", read_dist_mapping},
    {"allreduce_strategy", read_strategy},
    {NULL, NULL},
};
