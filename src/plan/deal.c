/* Deals out each axis, and each layer's experts: one range for each rank. */
#include <string.h>

#include "base/numbers.h"
#include "plan/dealer.h"
#include "readers/formats.h"

/* ---- What a stage does with each axis ---- */

static double matrix_bytes(const program *p, const weight *w) {
    return (double)format_bytes(w->format, (size_t)p->axes[w->rows].channels,
                                (size_t)weight_columns(p, w)) *
           weight_blocks(p, w);
}

static void mark_used(const dealer *d, axis_id id) {
    for (; id != NONE; id = d->plan->program.axes[id].leader)
        d->uses[id].used = true;
}

/* Takes each matrix that is not replicated to be cut along the axis that is inside its block. */
static void add_weight(const dealer *d, const weight *w) {
    const program *p = &d->plan->program;
    const axis_id axes[] = {w->rows, w->columns, w->experts};
    action chosen = w->module == NONE ? ACTION_REPLICATE : d->plan->decisions[w->module].action;
    bool by_experts = w->experts != NONE && !weight_is_by_head(p, w) &&
                      (chosen == ACTION_EXPERT || chosen == ACTION_GATHER);
    for (size_t i = 0; i < COUNT_OF(axes); i++) {
        mark_used(d, axes[i]);
        if (axes[i] != NONE && chosen != ACTION_REPLICATE && !by_experts && w->tied_to == NONE)
            d->uses[axes[i]].channel_bytes += matrix_bytes(p, w) / p->axes[axes[i]].channels;
    }
}

static void find_uses(const dealer *d, infer_range ops) {
    const program *p = &d->plan->program;
    memset(d->uses, 0, (size_t)p->axis_count * sizeof *d->uses);
    for (const op *o = p->ops + ops.first; o < p->ops + ops.end; o++) {
        mark_used(d, o->axis);
        for (int i = 0; i < MAX_INPUTS && o->inputs[i] != NONE; i++)
            mark_used(d, p->ops[o->inputs[i]].axis);
        for (int i = 0; i < MAX_WEIGHTS; i++)
            if (o->weights[i] != NONE)
                add_weight(d, &p->weights[o->weights[i]]);
        if (o->kind == OP_ATTENTION) {
            d->uses[o->axis].kv_heads = axis_units(&p->axes[p->ops[o->inputs[ATTENTION_K]].axis]);
            d->uses[o->axis].window = o->attention.window;
        }
    }
}

/* ---- Routed experts ---- */

/* Some adjacent ranks, taken `each` at a time. */
static takers runs_of(const takers *ranks, infer_range among, int each) {
    takers runs = {.count = range_size(among) / each};
    double total = 0;
    for (int rank = among.first; rank < among.end; rank++)
        total += ranks->shares[rank];
    for (int rank = among.first; rank < among.end; rank++) {
        runs.shares[(rank - among.first) / each] += ranks->shares[rank] / total;
        runs.loads[(rank - among.first) / each] += ranks->loads[rank];
    }
    return runs;
}

/* Whole experts go to runs of `members` ranks, and each run splits its own by width. */
static void deal_grid(dealer *d, const op *o, int members, infer_range *experts,
                      infer_range *widths) {
    const program *p = &d->plan->program;
    const weight *down = &p->weights[o->weights[EXPERTS_DOWN]];
    const axis *all = &p->axes[down->experts], *width = &p->axes[down->columns];
    double expert_bytes = 0;
    for (int i = EXPERTS_GATE; i <= EXPERTS_DOWN; i++)
        if (o->weights[i] != NONE)
            expert_bytes += matrix_bytes(p, &p->weights[o->weights[i]]) / all->channels;

    takers runs = runs_of(&d->ranks, (infer_range){0, d->ranks.count}, members);
    infer_range of_run[INFER_MAX_RANKS] = {0};
    deal_pieces(&runs, all, expert_bytes, of_run);
    for (int run = 0; run < runs.count; run++) {
        infer_range ranks = {run * members, (run + 1) * members};
        takers within = runs_of(&d->ranks, ranks, 1);
        double channel_bytes = expert_bytes * range_size(of_run[run]) / width->channels;
        deal_pieces(&within, width, channel_bytes, widths + ranks.first);
        for (int rank = ranks.first; rank < ranks.end; rank++) {
            experts[rank] = of_run[run];
            d->ranks.loads[rank] += channel_bytes * range_size(widths[rank]);
        }
    }
}

static bool deal_experts(dealer *d, infer_range ops, arena *memory, infer_error *error) {
    const sharding *plan = d->plan;
    const program *p = &plan->program;
    for (const op *o = p->ops + ops.first; o < p->ops + ops.end; o++) {
        if (o->kind != OP_EXPERTS)
            continue;
        action chosen = plan->decisions[o->module].action;
        expert_layout *layout = &plan->experts[o->module];
        if (chosen == ACTION_COLWISE)
            layout->widths = plan_ranges(plan, p->weights[o->weights[EXPERTS_DOWN]].columns);
        if (chosen != ACTION_EXPERT && chosen != ACTION_GATHER)
            continue;
        infer_range *experts = ARENA_NEW(memory, infer_range, 2 * (size_t)plan->ranks, error);
        if (!experts)
            return false;
        infer_range *widths = experts + plan->ranks;
        int members = chosen == ACTION_EXPERT && plan->moe_ep ? plan->tp / plan->moe_ep : 1;
        deal_grid(d, o, members, experts + d->first_rank, widths + d->first_rank);
        *layout = (expert_layout){experts, members > 1 ? widths : NULL};
    }
    return true;
}

/* ---- The other axes ---- */

static void deal_axis(dealer *d, axis_id id) {
    const axis *a = &d->plan->program.axes[id];
    infer_range *ranges = dealer_ranges(d, id);
    if (a->kind == AXIS_WHOLE) {
        for (int rank = 0; rank < d->ranks.count; rank++)
            ranges[rank] = (infer_range){0, a->channels};
        return;
    }
    deal_pieces(&d->ranks, a, d->uses[id].channel_bytes, ranges);
    if (a->kind == AXIS_INNER || a->kind == AXIS_VOCABULARY)
        add_loads(d, id);
}

/* Coarse pieces first, so that the remainders of fine ones go to the ranks that got fewer. */
static bool deal_stage(dealer *d, const double *shares, arena *memory, infer_error *error) {
    const program *p = &d->plan->program;
    takers given = {.count = d->plan->tp};
    for (int rank = 0; rank < given.count; rank++)
        given.shares[rank] = shares ? shares[d->first_rank + rank] : 1;
    d->ranks = runs_of(&given, (infer_range){0, given.count}, 1);
    infer_range ops = plan_stage(d->plan, d->first_rank)->ops;
    find_uses(d, ops);
    deal_heads(d);
    if (!deal_experts(d, ops, memory, error))
        return false;
    for (axis_kind kind = AXIS_EXPERTS; kind <= AXIS_WHOLE; kind++)
        for (axis_id id = 0; id < p->axis_count; id++)
            if (p->axes[id].kind == kind && d->uses[id].used)
                deal_axis(d, id);
    return true;
}

/* Widths are cut between the blocks of the quantized matrices that they feed. Heads and the stream
 * keep their finer cuts, and a block that one falls in gives both ranks its scale. */
static void cut_between_blocks(const program *p) {
    for (const weight *w = p->weights; w < p->weights + p->weight_count; w++) {
        int block = format_cut(w->format);
        if (block == 0 || p->axes[w->columns].kind != AXIS_INNER)
            continue;
        axis *width = &p->axes[w->columns];
        int64_t cut = (int64_t)width->cut / greatest_common_divisor(width->cut, block) * block;
        if (cut < width->channels)
            width->cut = (int)cut;
    }
}

bool plan_deal(sharding *self, arena *memory, const double *shares, infer_error *error) {
    program *p = &self->program;
    dealer d = {.plan = self, .origins = separate_blocks(p, memory, error)};
    if (!d.origins)
        return false;
    cut_between_blocks(p);
    d.uses = ARENA_NEW(memory, axis_use, (size_t)p->axis_count, error);
    self->ranges = ARENA_NEW(memory, infer_range, (size_t)p->axis_count * self->ranks, error);
    self->experts = ARENA_NEW(memory, expert_layout, (size_t)p->module_count, error);
    bool ok = d.uses && self->ranges && self->experts;
    for (; ok && d.first_rank < self->ranks; d.first_rank += self->tp)
        ok = deal_stage(&d, shares, memory, error);
    return ok;
}
