#include "plan/plan.h"

/* Projections of one input, such as q, k and v, become one product. Partial sums stay apart, as
 * an all-reduce needs each of them in one piece. */
static void join_projections(program *p) {
    int joined = 1;
    for (op *next = p->ops + 1; next < p->ops + p->op_count; next++) {
        const op *previous = next - 1;
        next->joins_previous =
            joined < MAX_JOINED && next->kind == OP_LINEAR && previous->kind == OP_LINEAR &&
            next->inputs[0] == previous->inputs[0] && next->placement != PARTIAL &&
            previous->placement != PARTIAL &&
            p->weights[next->weights[0]].kind == p->weights[previous->weights[0]].kind &&
            (next->weights[1] == NONE) == (previous->weights[1] == NONE);
        joined = next->joins_previous ? joined + 1 : 1;
    }
}

static bool choose_grid(sharding *self, const plan_request *request, infer_error *error) {
    int groups = request->moe_ep ? request->moe_ep : request->file->moe_ep;
    int members = request->moe_ep ? 0 : request->file->moe_tp;
    if (!groups && !members)
        return true;
    if (!program_find(&self->program, OP_EXPERTS)) {
        log_line(request->callbacks, INFER_LOG_NOTE, "%s is unused: the model has no experts",
                 request->moe_ep ? "--moe-ep" : "dist_mapping");
        return true;
    }
    self->moe_ep = groups ? groups : self->ranks / members;
    if (self->moe_ep > 0 &&
        self->moe_ep * (members ? members : self->ranks / groups) == self->ranks)
        return true;
    if (request->moe_ep)
        return FAIL(error, INFER_ERROR_ARGUMENT, "--moe-ep %d must divide --tp %d", groups,
                    self->ranks);
    if (request->file->grid_is_hint) {
        log_line(request->callbacks, INFER_LOG_NOTE,
                 "%s:%d: skipping the expert grid, which does not fit --tp %d",
                 request->file->grid_file, request->file->grid_line, self->ranks);
        self->moe_ep = 0;
        return true;
    }
    /* The file is sound: it suits another --tp. */
    return FAIL(error, INFER_ERROR_UNSUPPORTED,
                "%s:%d: dist_mapping's moe_tp times moe_ep must equal --tp, which is %d",
                request->file->grid_file, request->file->grid_line, self->ranks);
}

bool plan_build(sharding *self, arena *memory, const program *model, const plan_request *request,
                infer_error *error) {
    *self =
        (sharding){.ranks = request->ranks, .program = *model, .oneshot = request->file->oneshot};
    if (!choose_grid(self, request, error) || !plan_decide(self, memory, request, error) ||
        !plan_deal(self, memory, request->shares, error) || !plan_place(self, memory, error))
        return false;
    join_projections(&self->program);
    return true;
}

static infer_range held(const sharding *self, axis_id id, const infer_range *cut, int rank) {
    if (id == NONE)
        return (infer_range){0, 1};
    return cut ? cut[rank] : (infer_range){0, self->program.axes[id].channels};
}

static const infer_range *ranges_if(const sharding *self, axis_id id, bool cut) {
    return cut && id != NONE ? plan_ranges(self, id) : NULL;
}

infer_range plan_channels(const sharding *self, value x, int rank) {
    const op *maker = &self->program.ops[x];
    return held(self, maker->axis, ranges_if(self, maker->axis, maker->placement == SPLIT), rank);
}

static weight_cuts expert_cuts(const sharding *self, const op *user, weight_id id) {
    expert_layout layout = self->experts[user->module];
    bool is_down = id == user->weights[0];
    return (weight_cuts){is_down ? NULL : layout.widths, is_down ? layout.widths : NULL,
                         layout.experts};
}

weight_cuts plan_cuts(const sharding *self, const op *user, weight_id id) {
    const weight *w = &self->program.weights[id];
    if (user->kind == OP_EXPERTS && user->placement == PARTIAL)
        return expert_cuts(self, user, id);
    bool cuts_rows = user->placement == (user->kind == OP_EMBED ? PARTIAL : SPLIT);
    bool cuts_columns =
        user->kind == OP_LINEAR && self->program.ops[user->inputs[0]].placement == SPLIT;
    return (weight_cuts){ranges_if(self, w->rows, cuts_rows),
                         ranges_if(self, w->columns, cuts_columns), NULL};
}

weight_slice plan_slice(const sharding *self, const op *user, weight_id id, int rank) {
    const weight *w = &self->program.weights[id];
    weight_cuts cuts = plan_cuts(self, user, id);
    weight_slice slice = {held(self, w->rows, cuts.rows, rank),
                          held(self, w->columns, cuts.columns, rank),
                          held(self, w->experts, cuts.experts, rank)};
    /* A sum over ranks must count the bias once. */
    if (w->kind == WEIGHT_BIAS && user->placement == PARTIAL && rank > 0)
        slice.rows.end = 0;
    return slice;
}

bool plan_reuses_embedding(const sharding *self, const op *user) {
    weight_id table =
        user->kind == OP_LINEAR ? self->program.weights[user->weights[0]].tied_to : NONE;
    if (table == NONE)
        return false;
    weight_cuts own = plan_cuts(self, user, user->weights[0]);
    return own.rows == plan_cuts(self, &self->program.ops[0], table).rows && !own.columns;
}
