/* One forward pass gives each value its placement, and adds the moves between placements:
 *
 *     partial -> replicated    all-reduce
 *     split -> replicated      all-gather
 *     replicated -> split      slice, which costs nothing
 *
 * What crosses from one stage to the next is replicated, as each stage has its own ranges. */
#include "plan/plan.h"

/* One value of the model, in each placement that it has been put in so far. */
typedef struct {
    value as[PARTIAL + 1];
} forms;

typedef struct {
    const sharding *plan;
    const op *model_ops;
    forms *forms;
    value *last_readers; /* of the model's values */
    int first_rank;      /* of the stage that is being placed */
    op *ops;
    int count;
} placer;

static bool has(const placer *p, value x, placement where) {
    return p->forms[x].as[where] != NONE;
}

static value emit(placer *p, op placed) {
    p->ops[p->count] = placed;
    return p->count++;
}

static value move(placer *p, op_kind kind, value from, placement to) {
    op moved = op_blank(kind);
    moved.inputs[SOLE] = from;
    moved.layer = p->ops[p->count - 1].layer;
    moved.rows = p->ops[from].rows;
    moved.axis = p->ops[from].axis;
    moved.placement = to;
    return emit(p, moved);
}

/* `where` is PARTIAL only if the value already is. */
static value require(placer *p, value x, placement where) {
    value *as = p->forms[x].as;
    if (as[where] != NONE)
        return as[where];
    if (where == SPLIT) {
        as[SPLIT] = move(p, OP_SLICE, require(p, x, REPLICATED), SPLIT);
    } else if (as[SPLIT] != NONE) {
        as[REPLICATED] = move(p, OP_ALL_GATHER, as[SPLIT], REPLICATED);
    } else {
        as[REPLICATED] = move(p, OP_ALL_REDUCE, as[PARTIAL], REPLICATED);
        as[PARTIAL] = NONE; /* the sum overwrites it */
    }
    return as[where];
}

/* Where an op needs its inputs, and where that leaves its result. */
typedef struct {
    placement in, out;
} layout;

static const layout WHOLE = {REPLICATED, REPLICATED};

static action action_of(const placer *p, const op *o) {
    return p->plan->decisions[o->module].action;
}

/* Partial sums stay partial, which leaves their all-reduce for later. */
static layout linear(const placer *p, const op *o) {
    for (int i = 0; i < MAX_INPUTS && o->inputs[i] != NONE; i++)
        if (!OP_TABLE[o->kind].inputs[i].whole && !has(p, o->inputs[i], PARTIAL))
            return WHOLE;
    return (layout){PARTIAL, PARTIAL};
}

static layout by_action(const placer *p, const op *o) {
    if (action_of(p, o) == ACTION_ROWWISE)
        return (layout){SPLIT, PARTIAL};
    return action_of(p, o) == ACTION_REPLICATE ? linear(p, o) : (layout){REPLICATED, SPLIT};
}

/* The op stays split if any of its inputs exists only in slices. */
static layout unit_by_unit(const placer *p, const op *o) {
    for (int i = 0; i < MAX_INPUTS && o->inputs[i] != NONE; i++)
        if (has(p, o->inputs[i], SPLIT) && !has(p, o->inputs[i], REPLICATED))
            return (layout){SPLIT, SPLIT};
    return WHOLE;
}

static layout group_by_group(const placer *p, const op *o) {
    const infer_range *ranges = plan_ranges(p->plan, o->axis) + p->first_rank;
    for (int rank = 0; rank < p->plan->tp; rank++)
        if (ranges[rank].end % o->norm.group != 0)
            return WHOLE;
    return unit_by_unit(p, o);
}

static layout apply_rule(const placer *p, const op *o) {
    switch (OP_TABLE[o->kind].rule) {
    case RULE_UNIT_BY_UNIT:
        return unit_by_unit(p, o);
    case RULE_GROUP_BY_GROUP:
        return group_by_group(p, o);
    case RULE_BY_HOLDER:
        return unit_by_unit(p, o).in == SPLIT ? (layout){SPLIT, PARTIAL} : WHOLE;
    case RULE_LINEAR:
        return linear(p, o);
    case RULE_BY_OWNER:
        return action_of(p, o) == ACTION_REPLICATE ? WHOLE : (layout){REPLICATED, PARTIAL};
    case RULE_BY_ACTION:
        return by_action(p, o);
    case RULE_BY_HEADS:
        return action_of(p, o) == ACTION_REPLICATE ? WHOLE : (layout){SPLIT, SPLIT};
    case RULE_WHOLE:
    case RULE_PLACED:
        break;
    }
    return WHOLE;
}

static void place(placer *p, value x) {
    op placed = p->model_ops[x];
    layout chosen = p->plan->tp > 1 ? apply_rule(p, &placed) : WHOLE;
    for (int i = 0; i < MAX_INPUTS && placed.inputs[i] != NONE; i++) {
        bool whole = OP_TABLE[placed.kind].inputs[i].whole;
        placed.inputs[i] = require(p, placed.inputs[i], whole ? REPLICATED : chosen.in);
    }
    placed.placement = chosen.out;
    p->forms[x] = (forms){{NONE, NONE, NONE}};
    p->forms[x].as[chosen.out] = emit(p, placed);
    /* Logits are gathered last, after any soft cap, because sampling reads them split. */
    if (placed.module != NONE && action_of(p, &placed) == ACTION_GATHER &&
        p->plan->program.modules[placed.module].kind != MODULE_HEAD)
        require(p, x, REPLICATED);
}

/* Lists the values before `cut` that an op after it reads. */
static bool hand_over(placer *p, value cut, pipeline_stage *stage, arena *memory,
                      infer_error *error) {
    value *sent = NULL;
    for (value x = 0; x < cut; x++) {
        if (p->last_readers[x] < cut)
            continue;
        sent = arena_extend(memory, sent, (size_t)stage->sent_count, sizeof *sent, error);
        if (!sent)
            return false;
        sent[stage->sent_count++] = require(p, x, REPLICATED);
        p->forms[x].as[SPLIT] = NONE;
    }
    stage->sent = sent;
    return true;
}

/* Leaves the stage with its run of the placed ops, in place of the model's. */
static bool place_stage(placer *p, pipeline_stage *stage, arena *memory, infer_error *error) {
    infer_range model_ops = stage->ops;
    stage->ops.first = p->count;
    for (value x = model_ops.first; x < model_ops.end; x++)
        place(p, x);
    if (model_ops.end == p->plan->program.op_count)
        require(p, model_ops.end - 1, REPLICATED);
    bool ok = hand_over(p, model_ops.end, stage, memory, error);
    stage->ops.end = p->count;
    return ok;
}

bool plan_place(sharding *self, arena *memory, infer_error *error) {
    /* A value is made once, and moved at most twice. Each later stage may slice it again. */
    enum { MOST_FORMS = 3 };
    size_t count = (size_t)self->program.op_count;
    placer p = {.plan = self, .model_ops = self->program.ops};
    p.forms = ARENA_NEW(memory, forms, count, error);
    p.last_readers = ARENA_NEW(memory, value, count, error);
    if (!p.forms || !p.last_readers)
        return false;
    size_t slices = 0;
    for (int rank = 0; rank < self->ranks; rank += self->tp) {
        infer_range ops = plan_stage(self, rank)->ops;
        for (value x = ops.first; x < ops.end; x++) {
            for (int i = 0; i < MAX_INPUTS && p.model_ops[x].inputs[i] != NONE; i++) {
                p.last_readers[p.model_ops[x].inputs[i]] = x;
                slices += p.model_ops[x].inputs[i] < ops.first;
            }
        }
    }
    p.ops = ARENA_NEW(memory, op, MOST_FORMS * count + slices, error);
    if (!p.ops)
        return false;
    for (; p.first_rank < self->ranks; p.first_rank += self->tp)
        if (!place_stage(&p, &self->stages[p.first_rank / self->tp], memory, error))
            return false;
    self->program.ops = p.ops;
    self->program.op_count = p.count;
    return true;
}
