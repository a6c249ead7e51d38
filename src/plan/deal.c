/* Deals out each axis, and each layer's experts: one range for each rank. */
#include <math.h>

#include "base/numbers.h"
#include "plan/plan.h"
#include "readers/formats.h"

/* Shares that differ by less than this are equal. */
#define TOLERANCE 1e-9

typedef struct {
    const program *program;
    int ranks;      /* of one stage */
    int first_rank; /* that stage's, among those of the plan */
    const sharding *plan;
    double shares[INFER_MAX_RANKS]; /* they sum to 1 */
    double loads[INFER_MAX_RANKS];  /* parameters dealt so far */
} dealer;

static infer_range *ranges_of(const dealer *d, axis_id id) {
    return d->plan->ranges + (size_t)id * (size_t)d->plan->ranks + d->first_rank;
}

/* The rank that is owed the most of a piece; among equals, the one that holds the least so far. */
static int neediest(const dealer *d, const double *owed) {
    int best = 0;
    for (int rank = 1; rank < d->ranks; rank++) {
        bool lighter = d->loads[rank] / d->shares[rank] < d->loads[best] / d->shares[best];
        if (fabs(owed[rank] - owed[best]) < TOLERANCE ? lighter : owed[rank] > owed[best])
            best = rank;
    }
    return best;
}

/* A piece runs from one cut to the next, and the last may be short. Each rank gets the whole pieces
 * of its share, and at most one more. `owed` carries the fractions from one deal to the next. */
static void deal_and_carry(const dealer *d, const axis *a, double *owed, infer_range *ranges) {
    int pieces = DIVIDE_UP(a->channels, a->cut);
    int counts[INFER_MAX_RANKS] = {0}, left = pieces;
    double claims[INFER_MAX_RANKS] = {0};
    for (int rank = 0; rank < d->ranks; rank++) {
        double exact = pieces * d->shares[rank];
        counts[rank] = (int)exact;
        owed[rank] += exact - counts[rank];
        claims[rank] = owed[rank];
        left -= counts[rank];
    }
    for (; left > 0; left--) {
        int rank = neediest(d, claims);
        counts[rank]++;
        owed[rank]--;
        claims[rank] = -INFINITY;
    }
    for (int rank = 0, first = 0; rank < d->ranks; first = ranges[rank++].end)
        ranges[rank] = (infer_range){first, MIN(first + counts[rank] * a->cut, a->channels)};
}

static void deal_evenly(const dealer *d, const axis *a, infer_range *ranges) {
    deal_and_carry(d, a, (double[INFER_MAX_RANKS]){0}, ranges);
}

static void deal_leader(const dealer *d, const axis *a, infer_range *ranges) {
    bool fair = a->group > 0;
    if (fair)
        deal_evenly(d, &(axis){.channels = a->channels, .cut = a->group}, ranges);
    for (int rank = 0; fair && rank < d->ranks; rank++)
        fair = range_size(ranges[rank]) <= SHARE_ALLOWANCE * d->shares[rank] * a->channels;
    if (!fair)
        deal_evenly(d, a, ranges);
}

static void follow_leader(const dealer *d, const axis *a, infer_range *ranges) {
    const axis *leader = &d->program->axes[a->leader];
    const infer_range *led = ranges_of(d, a->leader);
    int group = leader->channels / axis_units(a);
    for (int rank = 0; rank < d->ranks; rank++) {
        int first = led[rank].first / group;
        int end = range_size(led[rank]) ? DIVIDE_UP(led[rank].end, group) : first;
        ranges[rank] = (infer_range){first * a->unit, end * a->unit};
    }
}

/* Assumes the usual plan, which cuts every matrix along the axis that is inside its block. */
static void add_loads(dealer *d, axis_id id, const infer_range *ranges) {
    const program *p = d->program;
    double per_channel = 0;
    for (const weight *w = p->weights; w < p->weights + p->weight_count; w++) {
        if (w->experts != NONE)
            continue;
        if (w->rows == id && w->tied_to == NONE)
            per_channel += weight_columns(p, w);
        else if (w->columns == id)
            per_channel += p->axes[w->rows].channels;
    }
    for (int rank = 0; rank < d->ranks; rank++)
        d->loads[rank] += per_channel * range_size(ranges[rank]);
}

static void deal_axis(dealer *d, axis_id id) {
    const axis *a = &d->program->axes[id];
    infer_range *ranges = ranges_of(d, id);
    if (a->kind == AXIS_WHOLE) {
        for (int rank = 0; rank < d->ranks; rank++)
            ranges[rank] = (infer_range){0, a->channels};
        return;
    }
    if (a->leader == NONE)
        deal_leader(d, a, ranges);
    else
        follow_leader(d, a, ranges);
    add_loads(d, id, ranges);
}

/* ---- Routed experts ---- */

/* Runs of adjacent ranks. Whole experts go to runs, and each run splits its own by width. */
typedef struct {
    dealer runs;
    int members;
    double owed[INFER_MAX_RANKS]; /* carried between layers, so leftover experts rotate */
} grid;

static grid make_grid(const dealer *d, int runs) {
    grid made = {.runs.ranks = runs, .members = d->ranks / runs};
    for (int rank = 0; rank < d->ranks; rank++) {
        made.runs.shares[rank / made.members] += d->shares[rank];
        made.runs.loads[rank / made.members] += d->loads[rank];
    }
    return made;
}

static void deal_to_runs(const dealer *d, grid *g, const axis *experts, infer_range *ranges) {
    infer_range of_run[INFER_MAX_RANKS] = {0};
    deal_and_carry(&g->runs, experts, g->owed, of_run);
    for (int rank = 0; rank < d->ranks; rank++)
        ranges[rank] = of_run[rank / g->members];
}

static void deal_within_runs(const dealer *d, const grid *g, const axis *width,
                             infer_range *ranges) {
    for (int run = 0; run < g->runs.ranks; run++) {
        int first = run * g->members;
        dealer within = {.ranks = g->members};
        for (int member = 0; member < g->members; member++)
            within.shares[member] = d->shares[first + member] / g->runs.shares[run];
        deal_evenly(&within, width, ranges + first);
    }
}

static bool deal_experts(const dealer *d, sharding *self, arena *memory, infer_error *error) {
    const program *p = d->program;
    grid asked = make_grid(d, self->moe_ep ? self->moe_ep : d->ranks);
    grid single_ranks = make_grid(d, d->ranks);
    infer_range ops = plan_stage(self, d->first_rank)->ops;
    for (const op *o = p->ops + ops.first; o < p->ops + ops.end; o++) {
        if (o->kind != OP_EXPERTS)
            continue;
        const weight *down = &p->weights[o->weights[EXPERTS_DOWN]];
        action chosen = self->decisions[o->module].action;
        expert_layout *layout = &self->experts[o->module];
        if (chosen == ACTION_COLWISE)
            layout->widths = plan_ranges(self, down->columns);
        if (chosen != ACTION_EXPERT && chosen != ACTION_GATHER)
            continue;
        grid *g = chosen == ACTION_EXPERT ? &asked : &single_ranks;
        infer_range *experts = ARENA_NEW(memory, infer_range, 2 * (size_t)self->ranks, error);
        if (!experts)
            return false;
        infer_range *widths = experts + self->ranks;
        deal_to_runs(d, g, &p->axes[down->experts], experts + d->first_rank);
        deal_within_runs(d, g, &p->axes[down->columns], widths + d->first_rank);
        *layout = (expert_layout){experts, g->members > 1 ? widths : NULL};
    }
    return true;
}

/* Widths are cut between the blocks of the quantized matrices that they feed. Heads and the stream
 * keep their finer cuts, and a block that one falls in gives both ranks its scale. */
static bool cut_between_blocks(program *p, arena *memory, infer_error *error) {
    axis *axes = ARENA_NEW(memory, axis, (size_t)p->axis_count, error);
    if (!axes)
        return false;
    p->axes = memcpy(axes, p->axes, (size_t)p->axis_count * sizeof *axes);
    for (const weight *w = p->weights; w < p->weights + p->weight_count; w++) {
        int block = format_cut(w->format);
        if (block == 0 || axes[w->columns].kind != AXIS_INNER)
            continue;
        axis *width = &axes[w->columns];
        int64_t cut = (int64_t)width->cut / greatest_common_divisor(width->cut, block) * block;
        if (cut < width->channels)
            width->cut = (int)cut;
    }
    return true;
}

static bool deal_stage(sharding *self, int first_rank, arena *memory, const double *shares,
                       infer_error *error) {
    const program *p = &self->program;
    dealer d = {.program = p, .ranks = self->tp, .first_rank = first_rank, .plan = self};
    double total = 0;
    for (int rank = 0; rank < d.ranks; rank++)
        total += shares ? shares[rank] : 1;
    for (int rank = 0; rank < d.ranks; rank++)
        d.shares[rank] = (shares ? shares[rank] : 1) / total;

    /* Coarse axes first, so that the remainders of fine ones go to the ranks that got fewer. */
    for (axis_kind kind = 0; kind <= AXIS_WHOLE; kind++)
        for (axis_id id = 0; id < p->axis_count; id++)
            if (p->axes[id].kind == kind)
                deal_axis(&d, id);
    return deal_experts(&d, self, memory, error);
}

bool plan_deal(sharding *self, arena *memory, const double *shares, infer_error *error) {
    const program *p = &self->program;
    self->ranges = ARENA_NEW(memory, infer_range, (size_t)p->axis_count * self->ranks, error);
    self->experts = ARENA_NEW(memory, expert_layout, (size_t)p->module_count, error);
    bool ok = self->ranges && self->experts && cut_between_blocks(&self->program, memory, error);
    for (int first = 0; ok && first < self->ranks; first += self->tp)
        ok = deal_stage(self, first, memory, shares ? shares + first : NULL, error);
    return ok;
}
