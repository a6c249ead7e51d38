/* Gives each module its action: from the manual plan, the factory's, a heuristic, or none. */
#include <math.h>

#include "base/numbers.h"
#include "plan/plan.h"
#include "plan/rules.h"
#include "readers/formats.h"

/* Narrower slices of an expert make poor use of a device. */
enum { LEAST_EXPERT_SLICE = 128 };

typedef struct {
    sharding *plan;
    const program *program;
    const plan_request *request;
    const plan_file *file;
    const rule **winners; /* [modules] the manual rule that each took, or NULL */
    bool warned;          /* of a conflict: one line is enough, as the layers repeat */
} decider;

static bool is_on(const decider *d, rule_source source) {
    return !(d->file->sources_off >> source & 1);
}

static bool may_guess(const decider *d, heuristic which) {
    return is_on(d, SOURCE_HEURISTIC) && !(d->file->heuristics_off >> which & 1);
}

static bool is_projection(const module *m) {
    return m->kind == MODULE_PROJECTION || m->kind == MODULE_MIXER_INPUT ||
           m->kind == MODULE_DELTA_INPUT;
}

/* ---- One module ---- */

static bool is_inside_block(const decider *d, axis_id id) {
    axis_kind kind = d->program->axes[id].kind;
    return kind == AXIS_HEADS || kind == AXIS_INNER;
}

static double narrowest_slice(const decider *d, int width) {
    const double *shares = d->request->shares;
    double narrowest = width;
    for (int first = 0; first < d->plan->ranks; first += d->plan->tp) {
        double least = INFINITY, total = 0;
        for (int rank = first; rank < first + d->plan->tp; rank++) {
            least = fmin(least, shares ? shares[rank] : 1);
            total += shares ? shares[rank] : 1;
        }
        narrowest = fmin(narrowest, round(width * least / total));
    }
    return narrowest;
}

/* Whether a quantized width has too few blocks to share out, where there are experts enough. */
static bool has_too_few_blocks(const decider *d, axis_id width) {
    const program *p = d->program;
    int ranks = d->plan->tp, channels = p->axes[width].channels;
    for (const weight *w = p->weights; w < p->weights + p->weight_count; w++) {
        int block = format_cut(w->format);
        if (w->columns != width || block == 0 || block >= channels || weight_blocks(p, w) < ranks)
            continue;
        int widest = DIVIDE_UP(DIVIDE_UP(channels, block), ranks) * block;
        return widest > SHARE_ALLOWANCE * channels / ranks;
    }
    return false;
}

static bool prefers_whole_experts(const decider *d, const module *m) {
    axis_id width = is_inside_block(d, m->in) ? m->in : m->out;
    return (may_guess(d, HEURISTIC_EP) || may_guess(d, HEURISTIC_BMM)) &&
           (narrowest_slice(d, d->program->axes[width].channels) < LEAST_EXPERT_SLICE ||
            has_too_few_blocks(d, width) || !may_guess(d, HEURISTIC_TP));
}

/* Stay split inside a block, and sum on the way out of it. */
static action split_inside_block(const decider *d, const module *m) {
    if (m->kind == MODULE_EMBEDDING || is_inside_block(d, m->in))
        return ACTION_ROWWISE;
    return is_inside_block(d, m->out) ? ACTION_COLWISE : ACTION_REPLICATE;
}

static action guess(const decider *d, const module *m) {
    if (m->kind == MODULE_MIXER_INPUT)
        return may_guess(d, HEURISTIC_SSM) ? ACTION_MAMBA : ACTION_REPLICATE;
    if (m->kind == MODULE_DELTA_INPUT)
        return may_guess(d, HEURISTIC_SSM) ? ACTION_DELTA : ACTION_REPLICATE;
    if (m->kind == MODULE_EXPERT && prefers_whole_experts(d, m))
        return ACTION_EXPERT;
    if (!may_guess(d, HEURISTIC_TP))
        return ACTION_REPLICATE;
    return m->kind == MODULE_HEAD ? ACTION_GATHER : split_inside_block(d, m);
}

static decision by_rule(const decider *d, const rule *r, rule_source source, const module *m) {
    if (r->action == ACTION_MLA)
        return (decision){split_inside_block(d, m), source, r};
    if (r->action == ACTION_REPLICATE_ROUTER)
        return (decision){ACTION_REPLICATE, source, r};
    bool splits_mixer = r->action == ACTION_COLWISE && m->kind == MODULE_MIXER_INPUT;
    return (decision){splits_mixer ? ACTION_MAMBA : r->action, source, r};
}

static decision decide(const decider *d, const module *m) {
    const rule *r = is_on(d, SOURCE_MANUAL) ? rules_find(&d->file->manual, m) : NULL;
    d->winners[m - d->program->modules] = r;
    if (r)
        return by_rule(d, r, SOURCE_MANUAL, m);
    if (d->file->gather_only && is_projection(m))
        return (decision){ACTION_GATHER, SOURCE_HEURISTIC, NULL};
    r = is_on(d, SOURCE_FACTORY) ? rules_find(d->request->factory, m) : NULL;
    if (r)
        return by_rule(d, r, SOURCE_FACTORY, m);
    action guessed = guess(d, m);
    return (decision){guessed, guessed == ACTION_REPLICATE ? SOURCE_DEFAULT : SOURCE_HEURISTIC,
                      NULL};
}

/* ---- Blocks that take one layout ---- */

static void warn_of_conflict(decider *d, const decision *a, const decision *b, const module *m,
                             const char *outcome) {
    if (d->warned || a->source != SOURCE_MANUAL || b->source != SOURCE_MANUAL)
        return;
    d->warned = true;
    log_line(d->request->callbacks, INFER_LOG_WARNING,
             "%s:%d: \"%s: %s\" conflicts with \"%s: %s\" (line %d) at %s; %s",
             d->file->manual.file, b->rule->line, b->rule->key, b->rule->word, a->rule->key,
             a->rule->word, a->rule->line, m->name, outcome);
}

static bool is_earlier(const decision *a, const decision *b) {
    return a->source != b->source ? a->source < b->source : a->rule && b->rule && a->rule < b->rule;
}

/* On experts, colwise and rowwise both mean a split by width. */
static action expert_split(action chosen) {
    return chosen == ACTION_ROWWISE ? ACTION_COLWISE : chosen;
}

static decision on_grid(const decider *d, decision made) {
    bool is_explicit = made.source == SOURCE_MANUAL &&
                       (made.action == ACTION_REPLICATE || made.action == ACTION_GATHER);
    if (d->plan->moe_ep == 0 || is_explicit)
        return made;
    return (decision){d->plan->moe_ep > 1 ? ACTION_EXPERT : ACTION_COLWISE, SOURCE_MANUAL,
                      made.source == SOURCE_MANUAL ? made.rule : NULL};
}

/* The block's modules are adjacent, and end with the down projection. */
static void unify_experts(decider *d, const op *block) {
    decision *first = &d->plan->decisions[block->module];
    decision *down = &d->plan->decisions[d->program->weights[block->weights[EXPERTS_DOWN]].module];
    decision chosen = *first;
    for (const decision *made = first; made <= down; made++)
        chosen = is_earlier(made, &chosen) ? *made : chosen;
    for (const decision *made = first; made <= down; made++)
        if (expert_split(made->action) != expert_split(chosen.action))
            warn_of_conflict(d, &chosen, made, &d->program->modules[made - d->plan->decisions],
                             "a layer's experts share one layout, so the earlier rule decides");
    chosen = on_grid(d, chosen);
    action layout = expert_split(chosen.action);
    if (d->request->deterministic && layout != ACTION_REPLICATE)
        layout = ACTION_GATHER;
    for (decision *made = first; made <= down; made++) {
        if (made->source != chosen.source || expert_split(made->action) != layout)
            *made = chosen;
        made->action = layout == ACTION_COLWISE && made == down ? ACTION_ROWWISE : layout;
    }
}

/* `mamba` or `delta` on one of a mixer's inputs claims the others, and the output that follows
 * them, unless a rule as strong says otherwise. */
static void unify_mixer(decider *d, action split, module_id first_input, module_id last_input) {
    decision *first = &d->plan->decisions[first_input], *out = &d->plan->decisions[last_input + 1];
    const decision *in = NULL;
    for (const decision *made = first; made < out; made++)
        if (made->action == split && (!in || is_earlier(made, in)))
            in = made;
    if (!in)
        return;
    for (decision *made = first; made < out; made++)
        if (in->source < made->source)
            *made = *in;
    if (in->source < out->source)
        *out = (decision){ACTION_ROWWISE, in->source, in->rule};
    else if (out->action != ACTION_ROWWISE)
        warn_of_conflict(d, in, out, &d->program->modules[last_input + 1],
                         "the split mixer is gathered for it");
}

/* ---- The whole model ---- */

static void comment_on_file(const decider *d) {
    const infer_callbacks *callbacks = d->request->callbacks;
    const rule_list *manual = &d->file->manual;
    if (is_on(d, SOURCE_MANUAL))
        rules_warn_of_idle(manual, d->winners, d->program, callbacks);
    else if (manual->count > 0)
        log_line(callbacks, INFER_LOG_WARNING,
                 "%s: its rules are unused, as sharding_source leaves out \"manual\"",
                 manual->file);

    const op *attention = program_find(d->program, OP_ATTENTION);
    int head_size = attention ? d->program->axes[attention->axis].unit : d->file->head_dim;
    if (d->file->head_dim && d->file->head_dim != head_size)
        log_line(callbacks, INFER_LOG_NOTE,
                 "the plan's head_dim is %d; cuts fall on the model's own heads, of %d",
                 d->file->head_dim, head_size);
}

static bool check_coverage(const decider *d, infer_error *error) {
    if (!d->file->needs_every_projection || !d->file->manual.count || !is_on(d, SOURCE_MANUAL))
        return true;
    for (module_id id = 0; id < d->program->module_count; id++)
        if (is_projection(&d->program->modules[id]) &&
            d->plan->decisions[id].source != SOURCE_MANUAL)
            return FAIL(error, INFER_ERROR_FILE,
                        "%s has no rule for %s, and support_partial_config is false",
                        d->file->manual.file, d->program->modules[id].name);
    return true;
}

bool plan_decide(sharding *self, arena *memory, const plan_request *request, infer_error *error) {
    const program *p = &self->program;
    decider d = {.plan = self, .program = p, .request = request, .file = request->file};
    d.winners = ARENA_NEW(memory, const rule *, (size_t)p->module_count, error);
    self->decisions = ARENA_NEW(memory, decision, (size_t)p->module_count, error);
    if (!d.winners || !self->decisions)
        return false;
    for (module_id id = 0; id < p->module_count; id++)
        self->decisions[id] = decide(&d, &p->modules[id]);
    comment_on_file(&d);
    for (const op *o = p->ops; o < p->ops + p->op_count; o++) {
        /* kv_b_proj is applied head by head, so it has no other split. */
        if (o->kind == OP_MLA && self->decisions[o->module].action == ACTION_ROWWISE)
            self->decisions[o->module].action = ACTION_COLWISE;
        if (o->kind == OP_EXPERTS)
            unify_experts(&d, o);
        else if (o->kind == OP_SCAN)
            unify_mixer(&d, ACTION_MAMBA, p->ops[o->inputs[SCAN_Z]].module,
                        p->ops[o->inputs[SCAN_DT]].module);
        else if (o->kind == OP_DELTA)
            unify_mixer(&d, ACTION_DELTA, p->ops[o->inputs[DELTA_Q]].module,
                        p->ops[o->inputs[DELTA_A]].module);
    }
    /* No sum may depend on the cuts. The embedding's does not: all ranks but one add zeros. */
    for (module_id id = 0; request->deterministic && id < p->module_count; id++)
        if (self->decisions[id].action == ACTION_ROWWISE && p->modules[id].kind != MODULE_EMBEDDING)
            self->decisions[id].action = ACTION_GATHER;
    return check_coverage(&d, error);
}
