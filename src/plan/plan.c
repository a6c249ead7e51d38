#include "plan/plan.h"

#include "readers/formats.h"
#include "readers/quantizer.h"

static bool choose_grid(sharding *self, const plan_request *request, infer_error *error) {
    int groups = request->moe_ep ? request->moe_ep : request->file->moe_ep;
    int members = request->moe_ep ? 0 : request->file->moe_tp;
    if (!groups && !members)
        return true;
    if (!program_find(&self->program, OP_EXPERTS)) {
        log_line(request->callbacks, INFER_LOG_NOTE, "%s is unused: the model has no experts",
                 request->moe_ep ? "--moe-ep" : "the plan's expert grid");
        return true;
    }
    self->moe_ep = groups ? groups : self->tp / members;
    if (self->moe_ep > 0 && self->moe_ep * (members ? members : self->tp / groups) == self->tp)
        return true;
    if (request->moe_ep)
        return FAIL(error, INFER_ERROR_ARGUMENT, "--moe-ep %d must divide --tp %d", groups,
                    self->tp);
    if (request->file->grid_is_hint) {
        log_line(request->callbacks, INFER_LOG_NOTE,
                 "%s:%d: skipping the expert grid, which does not fit --tp %d",
                 request->file->grid_file, request->file->grid_line, self->tp);
        self->moe_ep = 0;
        return true;
    }
    /* The file is sound: it suits another --tp. */
    return FAIL(error, INFER_ERROR_UNSUPPORTED,
                "%s:%d: dist_mapping's moe_tp times moe_ep must equal --tp, which is %d",
                request->file->grid_file, request->file->grid_line, self->tp);
}

bool plan_build(sharding *self, arena *memory, const program *model, const plan_request *request,
                infer_error *error) {
    *self = (sharding){.tp = request->tp,
                       .pp = request->pp,
                       .ranks = request->tp * request->pp,
                       .program = *model,
                       .oneshot = request->file->oneshot,
                       .nccl = request->file->nccl};
    dtype codes = request->quantize == INFER_QUANTIZE_INT4 ? DTYPE_I4 : DTYPE_I8;
    if (request->quantize != INFER_QUANTIZE_NONE &&
        !quantizer_choose_formats(&self->program, codes, memory, error))
        return false;
    if (!choose_grid(self, request, error) || !plan_decide(self, memory, request, error) ||
        !plan_stages(self, memory, request, error) ||
        !plan_deal(self, memory, request->shares, error) || !plan_place(self, memory, error))
        return false;
    plan_find_alike(self);
    return true;
}

int plan_sent_width(const sharding *self, const pipeline_stage *from) {
    int width = 0;
    for (int i = 0; i < from->sent_count; i++)
        width += self->program.axes[self->program.ops[from->sent[i]].axis].channels;
    return width;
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

static weight_cuts expert_cuts(const sharding *self, const op *user, const weight *w) {
    expert_layout layout = self->experts[user->module];
    bool rows_are_inner = self->program.axes[w->rows].kind == AXIS_INNER;
    return (weight_cuts){rows_are_inner ? layout.widths : NULL,
                         rows_are_inner ? NULL : layout.widths, layout.experts};
}

weight_cuts plan_cuts(const sharding *self, const op *user, weight_id id) {
    const weight *w = &self->program.weights[id];
    placement_rule how = OP_TABLE[user->kind].rule;
    if (weight_is_by_head(&self->program, w))
        return (weight_cuts){.experts = ranges_if(self, w->experts, user->placement == SPLIT)};
    if (w->experts != NONE && user->placement == PARTIAL)
        return expert_cuts(self, user, w);
    bool cuts_rows = user->placement == (how == RULE_BY_OWNER ? PARTIAL : SPLIT);
    bool cuts_columns =
        how == RULE_BY_ACTION && self->program.ops[user->inputs[SOLE]].placement == SPLIT;
    return (weight_cuts){ranges_if(self, w->rows, cuts_rows),
                         ranges_if(self, w->columns, cuts_columns), NULL};
}

/* A sum over ranks must count a bias once. An expert's goes with the first slice of its width. */
static bool leaves_bias_out(const sharding *self, const op *user, const weight *w, int rank) {
    if (w->experts == NONE)
        return rank % self->tp > 0;
    const infer_range *widths = self->experts[user->module].widths;
    return self->program.axes[w->rows].kind != AXIS_INNER && widths &&
           (widths[rank].first > 0 || widths[rank].end == 0);
}

static weight_slice slice_of(const sharding *self, const op *user, weight_id id, int rank) {
    const weight *w = &self->program.weights[id];
    weight_cuts cuts = plan_cuts(self, user, id);
    weight_slice slice = {held(self, w->rows, cuts.rows, rank),
                          held(self, w->columns, cuts.columns, rank),
                          held(self, w->experts, cuts.experts, rank)};
    if (w->kind == WEIGHT_BIAS && user->placement == PARTIAL &&
        leaves_bias_out(self, user, w, rank))
        slice.rows.end = 0;
    return slice;
}

op_shard plan_shard(const sharding *self, value x, int rank) {
    const op *o = &self->program.ops[x];
    op_shard shard = {&self->program, o, self->tp,
                      .all_ranges = plan_ranges(self, o->axis) + (rank - rank % self->tp)};
    if (!plan_runs(self, x, rank))
        return shard;
    shard.out = plan_channels(self, x, rank);
    for (int i = 0; i < MAX_INPUTS && o->inputs[i] != NONE; i++)
        shard.in[i] = plan_channels(self, o->inputs[i], rank);
    for (int i = 0; i < MAX_WEIGHTS; i++)
        if (o->weights[i] != NONE)
            shard.weights[i] = slice_of(self, o, o->weights[i], rank);
    return shard;
}

bool plan_reuses_embedding(const sharding *self, const op *user, weight_id id) {
    weight_id table = self->program.weights[id].tied_to;
    if (table == NONE || self->pp > 1)
        return false;
    weight_cuts own = plan_cuts(self, user, id);
    return own.rows == plan_cuts(self, &self->program.ops[0], table).rows && !own.columns;
}

uint64_t plan_weight_bytes(const sharding *self, const op_shard *shard) {
    uint64_t bytes = 0;
    for (int i = 0; i < MAX_WEIGHTS; i++) {
        weight_id id = shard->op->weights[i];
        weight_slice slice = shard->weights[i];
        if (id == NONE || slice_elements(slice) == 0 ||
            shard->program->weights[id].kind == WEIGHT_CONSTANT ||
            plan_reuses_embedding(self, shard->op, id))
            continue;
        weight_format format = format_of_slice(shard->program->weights[id].format, slice.columns);
        bytes += format_bytes(format, (size_t)range_size(slice.rows),
                              (size_t)range_size(slice.columns)) *
                 (uint64_t)range_size(slice.experts);
    }
    return bytes;
}
