#include "runtime/bind.h"

#include "runtime/fusion.h"

/* Calls beyond the program's own: each rank's top-k, their all-gather, and sampling. */
enum { SAMPLING_CALLS = 3 };

typedef struct {
    binding *binding;
    const runtime_spec *spec;
    const program *program;
    int rank;
    regions *memory;
    value_info *values;
    weight_placer weights;
    int call_count;
} binder;

static activation activation_of(const binder *b, value x) {
    const value_info *v = &b->values[x], *owner = &b->values[v->owner];
    size_t offset = owner->offset + (size_t)v->first_channel * sizeof(float);
    return (activation){region_address(b->memory, REGION_VALUES, offset), v->width, owner->stride};
}

static void take_state(const binder *b, const op_state *state, op_memory *at) {
    const runtime_spec *spec = b->spec;
    bool recurrent = state->kind == STATE_RECURRENT;
    size_t bytes = recurrent ? (size_t)spec->limits.sequences * sizeof(float)
                             : (size_t)spec->pages * PAGE_TOKENS * dtype_size(spec->cache_type);
    for (int i = 0; i < MAX_STATE_ARRAYS && state->elements[i] > 0; i++)
        at->state[i] = region_take(b->memory, recurrent ? REGION_STATE : REGION_CACHE,
                                   bytes * state->elements[i]);
}

static double matrix_bytes(const op_shard *shard, const op_memory *at) {
    double bytes = 0;
    for (int i = 0; i < MAX_WEIGHTS; i++) {
        const matrix *held = &at->matrices[i].first;
        bytes += (double)format_bytes(held->format, (size_t)held->rows, (size_t)held->columns) *
                 range_size(shard->weights[i].experts);
    }
    return bytes;
}

static call *add_call(binder *b, op_kind kind, const op_shard *shard, op_memory at) {
    const op_traits *traits = &OP_TABLE[kind];
    call_info *info = &b->binding->infos[b->call_count];
    call *made = &b->binding->calls[b->call_count++];
    *info =
        (call_info){traits->cost(shard), matrix_bytes(shard, &at), .state = traits->state(shard)};
    take_state(b, &info->state, &at);
    memcpy(info->arrays, at.state, sizeof at.state);
    at.cache_type = b->spec->cache_type;
    at.sampled = b->binding->sampled;
    *made = (call){kind, .on_outputs = !shard->op || shard->op->rows == ROWS_OUTPUTS};
    traits->bind(shard, &at, made);
    return made;
}

/* Joined ops become one, with the rows of them all. */
static void bind_op(binder *b, value x) {
    const op *o = &b->program->ops[x];
    op_shard shards[MAX_JOINED] = {plan_shard(b->spec->plan, x, b->rank)};
    op_shard whole = shards[0];
    int count = fusion_last_joined(b->program, b->values, x) - x + 1;
    for (int i = 1; i < count; i++) {
        shards[i] = plan_shard(b->spec->plan, x + i, b->rank);
        whole.out.end += range_size(shards[i].out);
        for (int w = 0; w < MAX_WEIGHTS; w++)
            whole.weights[w].rows.end += range_size(shards[i].weights[w].rows);
    }
    op_memory at = {.out = activation_of(b, x)};
    at.out.width = range_size(whole.out);
    for (int i = 0; i < MAX_INPUTS && o->inputs[i] != NONE; i++)
        at.in[i] = activation_of(b, o->inputs[i]);
    weights_place(&b->weights, shards, count, &at);
    call *made = add_call(b, o->kind, &whole, at);
    made->fused = b->values[x].fused;
    made->transient = b->values[x].transient;
    made->bf16_out = b->values[x].bf16_out;
    made->bf16_in = b->values[x].bf16_in;
}

static infer_range bind_ops(binder *b, value first, value end, bool observed) {
    int first_call = b->call_count;
    for (value x = first; x < end; x++)
        if (fusion_call_width(b->program, b->values, x) > 0 &&
            (observed || b->program->ops[x].kind != OP_OBSERVE))
            bind_op(b, x);
    return (infer_range){first_call, b->call_count};
}

static activation take_lists(const binder *b, int lists) {
    int width = lists * TOP_K_LIST;
    size_t bytes = (size_t)b->spec->limits.outputs * (size_t)width * sizeof(float);
    return (activation){region_take(b->memory, REGION_VALUES, bytes), width, width};
}

/* Where the logits are split, ranks exchange their best few in place of them all. */
static infer_range bind_sampling(binder *b, value logits, infer_range *list_ranges) {
    int first_call = b->call_count, ranks = b->spec->plan->ranks;
    activation lists = take_lists(b, 1);
    add_call(b, OP_TOP_K, &(op_shard){.in = {plan_channels(b->spec->plan, logits, b->rank)}},
             (op_memory){.in = {activation_of(b, logits)}, .out = lists});
    if (b->program->ops[logits].placement == SPLIT) {
        for (int rank = 0; rank < ranks; rank++)
            list_ranges[rank] = (infer_range){rank * TOP_K_LIST, (rank + 1) * TOP_K_LIST};
        op_memory gather = {.in = {lists}, .out = take_lists(b, ranks)};
        add_call(
            b, OP_ALL_GATHER,
            &(op_shard){.ranks = ranks, .all_ranges = list_ranges, .in = {list_ranges[b->rank]}},
            gather);
        lists = gather.out;
    }
    add_call(b, OP_SAMPLE, &(op_shard){0}, (op_memory){.in = {lists}});
    return (infer_range){first_call, b->call_count};
}

static bool lay_out_values(binder *b, arena *scratch, infer_error *error) {
    b->values = ARENA_NEW(scratch, value_info, (size_t)b->program->op_count, error);
    if (!b->values)
        return false;
    fusion_join_linears(b->spec, b->values);
    values_find_owners(b->spec->plan, b->rank, b->values);
    fusion_link_calls(b->spec, b->values);
    fusion_allow_bf16(b->program, b->values);
    return values_lay_out(b->spec, b->values, scratch, &b->memory->taken.bytes[REGION_VALUES],
                          error);
}

bool bind_rank(binding *self, const runtime_spec *spec, int rank, regions *device_memory,
               bool observed, arena *memory, infer_error *error) {
    const program *p = &spec->plan->program;
    size_t calls = (size_t)p->op_count + SAMPLING_CALLS, weights = (size_t)p->weight_count;
    *self = (binding){.loads = ARENA_NEW(memory, load, weights, error),
                      .calls = ARENA_NEW(memory, call, calls, error),
                      .infos = ARENA_NEW(memory, call_info, calls, error)};
    binder b = {self,
                spec,
                p,
                rank,
                device_memory,
                .weights = {spec, device_memory, self->loads,
                            .placed = ARENA_NEW(memory, const load *, weights, error)}};
    infer_range *list_ranges = ARENA_NEW(memory, infer_range, (size_t)spec->plan->ranks, error);
    if (!self->loads || !self->calls || !self->infos || !b.weights.placed || !list_ranges ||
        !lay_out_values(&b, memory, error))
        return false;
    self->sampled =
        region_take(device_memory, REGION_VALUES, (size_t)spec->limits.outputs * sizeof(int32_t));
    value logits = logits_value(p);
    self->forward = bind_ops(&b, 0, logits + 1, observed);
    self->to_logits = bind_ops(&b, logits + 1, p->op_count, observed);
    self->to_tokens = bind_sampling(&b, logits, list_ranges);
    self->logits = activation_of(&b, p->op_count - 1);
    self->load_count = b.weights.load_count;
    return true;
}

bool bind_measure(footprint *needed, const runtime_spec *spec, int rank, infer_error *error) {
    regions nowhere = {0};
    binding unused;
    arena scratch = {0};
    bool ok = bind_rank(&unused, spec, rank, &nowhere, false, &scratch, error);
    *needed = nowhere.taken;
    arena_free(&scratch);
    return ok;
}
