#include "plan/summary.h"

#include "base/numbers.h"

typedef struct {
    const sharding *plan;
    arena *memory;
    infer_error *error;
} summarizer;

static infer_range in_units(infer_range channels, int unit) {
    return (infer_range){channels.first / unit, channels.end / unit};
}

/* The layer whose heads are shown: the first of those with the most KV heads, among any that are
 * not split. */
static const op *typical_attention(const program *p, infer_range ops) {
    const op *typical = NULL;
    int64_t most = -1;
    for (const op *o = p->ops + ops.first; o < p->ops + ops.end; o++) {
        if (o->kind != OP_ATTENTION && o->kind != OP_MLA)
            continue;
        int64_t score = o->placement == SPLIT ? 0 : INT32_MAX;
        if (o->kind == OP_ATTENTION)
            score += axis_units(&p->axes[p->ops[o->inputs[ATTENTION_K]].axis]);
        if (score > most)
            typical = o;
        most = MAX(most, score);
    }
    return typical;
}

typedef struct {
    infer_range queries, keys;
} head_ranges;

static head_ranges heads_of(const op_shard *shard) {
    if (shard->op->kind == OP_MLA)
        return (head_ranges){shard->weights[MLA_KEYS].experts, shard->weights[MLA_KEYS].experts};
    int head_size = shard->program->axes[shard->op->axis].unit;
    return (head_ranges){in_units(shard->in[ATTENTION_Q], head_size),
                         in_units(shard->in[ATTENTION_K], head_size)};
}

static head_ranges typical_heads(const sharding *plan, int rank) {
    const op *typical = typical_attention(&plan->program, plan_stage(plan, rank)->ops);
    if (!typical)
        return (head_ranges){0};
    op_shard shard = plan_shard(plan, (value)(typical - plan->program.ops), rank);
    return heads_of(&shard);
}

static void keep_wider(infer_range *widest, infer_range range) {
    if (range_size(range) > range_size(*widest))
        *widest = range;
}

static infer_rank_info describe_rank(const summarizer *s, int rank, head_ranges typical,
                                     uint64_t *lasting_kv_bytes) {
    const pipeline_stage *stage = plan_stage(s->plan, rank);
    infer_rank_info info = {.sent_bytes_per_token =
                                sizeof(float) * (uint64_t)plan_sent_width(s->plan, stage),
                            .q_heads = typical.queries,
                            .kv_heads = typical.keys};
    for (value x = stage->ops.first; x < stage->ops.end; x++) {
        op_shard shard = plan_shard(s->plan, x, rank);
        const op_traits *traits = &OP_TABLE[shard.op->kind];
        op_state state = traits->state(&shard);
        info.weight_bytes += plan_weight_bytes(s->plan, &shard);
        info.sent_bytes_per_token += traits->cost(&shard).sent_bytes;
        *(state.kind == STATE_RECURRENT ? &info.state_bytes_per_sequence
                                        : &info.kv_bytes_per_token) +=
            state_bytes(&state, DTYPE_BF16);
        *lasting_kv_bytes += state.kind == STATE_PAGED ? state_bytes(&state, DTYPE_BF16) : 0;
        if (shard.op->kind == OP_ATTENTION || shard.op->kind == OP_MLA) {
            head_ranges heads = heads_of(&shard);
            keep_wider(&info.q_heads, heads.queries);
            keep_wider(&info.kv_heads, heads.keys);
        }
    }
    return info;
}

/* Whether some layer attends, and none deals out several KV heads. */
static bool cache_is_whole(const sharding *plan) {
    const program *p = &plan->program;
    for (const op *o = p->ops; o < p->ops + p->op_count; o++)
        if (o->kind == OP_ATTENTION && (o->placement == SPLIT || plan->tp == 1) &&
            axis_units(&p->axes[p->ops[o->inputs[ATTENTION_K]].axis]) > 1)
            return false;
    return program_find(p, OP_ATTENTION) || program_find(p, OP_MLA);
}

/* Leaves `*ranges` with a copy in units, in which only the stage that has the op holds any. */
static bool copy_ranges(const summarizer *s, const op *o, int unit, const infer_range **ranges) {
    if (!*ranges)
        return true;
    infer_range *copy = ARENA_NEW(s->memory, infer_range, (size_t)s->plan->ranks, s->error);
    for (int rank = 0; copy && rank < s->plan->ranks; rank++)
        if (plan_runs(s->plan, (value)(o - s->plan->program.ops), rank))
            copy[rank] = in_units((*ranges)[rank], unit);
    *ranges = copy;
    return copy;
}

/* The heads' blocks, as the rows of one tensor. */
static infer_part_info describe_heads(const program *p, const weight *w, weight_cuts cuts) {
    const axis *heads = &p->axes[w->experts];
    int columns = w->published.shape.sizes[1];
    int rows = heads->channels * (p->axes[w->rows].channels * weight_columns(p, w) / columns);
    if (!cuts.experts)
        return (infer_part_info){.rows = rows, .columns = columns};
    return (infer_part_info){rows, columns, heads->name, heads->channels, .ranges = cuts.experts};
}

static bool add_part(const summarizer *s, const op *o, weight_id id, infer_module_info *to) {
    const program *p = &s->plan->program;
    infer_part_info *parts = arena_extend(s->memory, (infer_part_info *)to->parts, to->part_count,
                                          sizeof *parts, s->error);
    if (!parts)
        return false;
    to->parts = parts;
    infer_part_info *part = &parts[to->part_count++];
    const weight *w = &p->weights[id];
    *part = (infer_part_info){.rows = p->axes[w->rows].channels, .columns = weight_columns(p, w)};
    weight_cuts cuts = plan_cuts(s->plan, o, id);
    if (weight_is_by_head(p, w)) {
        *part = describe_heads(p, w, cuts);
        return copy_ranges(s, o, 1, &part->ranges);
    }
    part->experts = w->experts == NONE ? 0 : weight_blocks(p, w);
    part->expert_ranges = cuts.experts;
    if (!copy_ranges(s, o, 1, &part->expert_ranges))
        return false;
    part->ranges = cuts.rows ? cuts.rows : cuts.columns;
    if (!part->ranges)
        return true;

    const axis *a = &p->axes[cuts.rows ? w->rows : w->columns];
    part->axis = a->name;
    part->units = axis_units(a);
    return copy_ranges(s, o, a->unit, &part->ranges);
}

static infer_module_info describe_module(const module *m, const decision *made) {
    static const char *const sources[] = {"manual", "factory", "heuristic", "default"};
    return (infer_module_info){
        .name = m->name,
        .layer = m->layer,
        .action = action_name(made->action),
        .source = sources[made->source],
        .rule = made->rule ? made->rule->key : NULL,
        .line = made->rule && made->source == SOURCE_MANUAL ? made->rule->line : 0,
    };
}

static bool describe_stages(const summarizer *s, infer_plan_info *info) {
    const program *p = &s->plan->program;
    infer_stage_info *stages = ARENA_NEW(s->memory, infer_stage_info, (size_t)info->pp, s->error);
    int modules = 0, collectives = 0;
    for (int i = 0; stages && i < info->pp; i++) {
        const pipeline_stage *stage = &s->plan->stages[i];
        stages[i] = (infer_stage_info){stage->layers,
                                       {modules, modules},
                                       {collectives, collectives},
                                       plan_sent_width(s->plan, stage)};
        for (const op *o = p->ops + stage->ops.first; o < p->ops + stage->ops.end; o++) {
            for (int w = 0; w < MAX_WEIGHTS; w++)
                if (o->weights[w] != NONE)
                    modules = MAX(modules, p->weights[o->weights[w]].module + 1);
            collectives += OP_TABLE[o->kind].runner == ON_ALL_RANKS;
        }
        stages[i].modules.end = modules;
        stages[i].collectives.end = collectives;
    }
    info->stages = stages;
    return stages;
}

bool plan_summarize(const sharding *self, arena *memory, infer_plan_info *info,
                    infer_error *error) {
    const program *p = &self->program;
    summarizer s = {self, memory, error};
    infer_rank_info *ranks = ARENA_NEW(memory, infer_rank_info, (size_t)self->ranks, error);
    uint64_t *lasting = ARENA_NEW(memory, uint64_t, (size_t)self->ranks, error);
    infer_range *heads = ARENA_NEW(memory, infer_range, 2 * (size_t)self->ranks, error);
    infer_module_info *modules = ARENA_NEW(memory, infer_module_info, p->module_count, error);
    infer_collective_info *collectives =
        ARENA_NEW(memory, infer_collective_info, p->op_count, error);
    if (!ranks || !lasting || !heads || !modules || !collectives)
        return false;
    *info = (infer_plan_info){
        .tp = self->tp,
        .pp = self->pp,
        .ranks = ranks,
        .module_count = (size_t)p->module_count,
        .modules = modules,
        .collectives = collectives,
        .moe_ep = self->moe_ep,
        .oneshot = self->oneshot,
        .nccl = self->nccl,
        .lasting_kv_bytes = lasting,
        .whole_cache = cache_is_whole(self),
        .layer_q_heads = heads,
        .layer_kv_heads = heads + self->ranks,
    };
    for (int rank = 0; rank < self->ranks; rank++) {
        head_ranges typical = typical_heads(self, rank);
        heads[rank] = typical.queries;
        heads[self->ranks + rank] = typical.keys;
        ranks[rank] = describe_rank(&s, rank, typical, &lasting[rank]);
    }
    for (module_id id = 0; id < p->module_count; id++)
        modules[id] = describe_module(&p->modules[id], &self->decisions[id]);

    size_t last_module = 0;
    for (const op *o = p->ops; o < p->ops + p->op_count; o++) {
        for (int i = 0; i < MAX_WEIGHTS; i++) {
            module_id owner = o->weights[i] == NONE ? NONE : p->weights[o->weights[i]].module;
            if (owner == NONE)
                continue;
            last_module = MAX(last_module, (size_t)owner);
            if (!add_part(&s, o, o->weights[i], &modules[owner]))
                return false;
        }
        if (OP_TABLE[o->kind].runner == ON_ALL_RANKS)
            collectives[info->collective_count++] = (infer_collective_info){
                OP_TABLE[o->kind].name, last_module, p->axes[o->axis].channels};
    }
    return describe_stages(&s, info);
}
