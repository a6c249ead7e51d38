#include "runtime/bind.h"

#include "runtime/fusion.h"
#include "sample_search.h"

/* Calls beyond the program's own: the ops of sampling, and an all-gather for each message. */
enum { SAMPLING_CALLS = 3 + 2 * (3 + MOST_SEARCH_ROUNDS) };

typedef struct {
    binding *binding;
    const runtime_spec *spec;
    const program *program;
    int rank;
    const pipeline_stage *stage;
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

static void place_in_pages(const binder *b, value x, const op_state *state, op_memory *at) {
    op_pages pages = b->binding->pool.ops[x];
    at->layout = pages.layout;
    for (int i = 0; i < MAX_STATE_ARRAYS; i++) {
        at->state[i] = region_address(b->memory, REGION_CACHE, pages.offset);
        pages.offset += PAGE_TOKENS * state->elements[i] * dtype_size(b->spec->cache_type);
    }
}

/* The saved states follow the sequences' slots, in memory that is in exact proportion to them. */
static void *take_recurrent(binder *b, size_t floats) {
    size_t bytes = floats * sizeof(float), saved_bytes = ROUND_UP(bytes, DEVICE_ALIGNMENT);
    float *data = region_take(b->memory, REGION_STATE, (size_t)b->spec->limits.sequences * bytes);
    region_take(b->memory, REGION_STATE, (size_t)b->spec->saved_states * saved_bytes);
    b->memory->taken.saved_state_bytes += saved_bytes;
    if (floats > 0)
        b->binding->state_arrays[b->binding->state_array_count++] = (state_array){data, floats};
    return data;
}

static void take_state(binder *b, const op_shard *shard, const op_state *state, op_memory *at) {
    if (state_is_paged(state)) {
        place_in_pages(b, (value)(shard->op - b->program->ops), state, at);
        return;
    }
    size_t slot_bytes = (size_t)b->spec->limits.sequences * sizeof(int32_t);
    for (int i = 0; i < MAX_STATE_ARRAYS; i++) {
        size_t elements = state->elements[i];
        if (state->kind == STATE_RECURRENT)
            at->state[i] = take_recurrent(b, elements);
        else
            at->state[i] = region_take(b->memory, REGION_VALUES, elements * slot_bytes);
    }
    at->log_rows = (size_t)b->spec->limits.sequences * MAX_STATE_DRAFTS;
    at->log =
        region_take(b->memory, REGION_VALUES, at->log_rows * state->logged_floats * sizeof(float));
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
    take_state(b, shard, &info->state, &at);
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

/* ---- Sampling, whose ops operands.h lists ---- */

typedef struct {
    binder *binder;
    sampling_args args;
    infer_range tokens;
    int parts;           /* of the vocabulary */
    infer_range *ranges; /* what is left of [SAMPLING_CALLS][ranks], for the all-gathers */
} sampling_binder;

static void *take_for_outputs(const binder *b, size_t bytes) {
    return region_take(b->memory, REGION_VALUES, (size_t)b->spec->limits.outputs * bytes);
}

static activation take_rows(const binder *b, int width) {
    return (activation){take_for_outputs(b, (size_t)width * sizeof(float)), width, width};
}

static exchange take_exchange(const sampling_binder *s, int width) {
    activation own = take_rows(s->binder, width);
    return (exchange){own, s->parts > 1 ? take_rows(s->binder, s->parts * width) : own};
}

/* Adds the op, and the all-gather of the message that it `sends`, if any. Returns those calls. */
static infer_range add_sampling(sampling_binder *s, op_kind kind, const exchange *sends) {
    binder *b = s->binder;
    int first_call = b->call_count;
    add_call(b, kind, &(op_shard){.in = {s->tokens}}, (op_memory){.sampling = &s->args});
    if (sends && s->parts > 1) {
        for (int rank = 0, width = sends->own.width; rank < s->parts; rank++)
            s->ranges[rank] = (infer_range){rank * width, (rank + 1) * width};
        op_shard shard = {
            .ranks = s->parts, .all_ranges = s->ranges, .in = {s->ranges[s->args.part]}};
        add_call(b, OP_ALL_GATHER, &shard, (op_memory){.in = {sends->own}, .out = sends->all});
        s->ranges += s->parts;
    }
    return (infer_range){first_call, b->call_count};
}

static void take_sampling_memory(sampling_binder *s) {
    s->args.work = take_rows(s->binder, s->args.logits.width);
    s->args.lists = take_exchange(s, TOP_K_LIST);
    s->args.raw_lists = take_exchange(s, TOP_K_LIST);
    s->args.tallies = take_exchange(s, TALLY_FLOATS);
    s->args.picks = take_exchange(s, PICK_FLOATS);
    s->args.searches = take_for_outputs(s->binder, sizeof(search_row));
    s->args.scored = take_for_outputs(s->binder, sizeof(scored_token));
}

static void bind_sampling(binder *b, value logits, infer_range *ranges) {
    bool split = b->program->ops[logits].placement == SPLIT;
    sampling_binder s = {
        b,
        {.logits = activation_of(b, logits), .part = split ? b->rank % b->spec->plan->tp : 0},
        plan_channels(b->spec->plan, logits, b->rank),
        split ? b->spec->plan->tp : 1,
        ranges};
    take_sampling_memory(&s);
    binding *to = b->binding;
    to->scored = s.args.scored;
    to->adjust = add_sampling(&s, OP_ADJUST, NULL);
    to->from_lists = add_sampling(&s, OP_TOP_K, &s.args.lists);
    to->from_lists.end = add_sampling(&s, OP_SAMPLE, NULL).end;
    s.args.raw = true;
    to->raw_lists = add_sampling(&s, OP_TOP_K, &s.args.raw_lists);
    s.args.raw = false;
    to->search.first = b->call_count;
    for (int round = 0; round < MOST_SEARCH_ROUNDS; round++) {
        s.args.first_round = round == 0;
        to->search.end = add_sampling(&s, OP_SEARCH, &s.args.tallies).end;
    }
    to->from_picks = add_sampling(&s, OP_PICK, &s.args.picks);
    to->from_picks.end = add_sampling(&s, OP_SCORE, NULL).end;
}

void binding_step_runs(const binding *self, sampling_needs needs, infer_range runs[STEP_RUNS]) {
    const infer_range none = {0, 0};
    int search_calls = range_size(self->search) / MOST_SEARCH_ROUNDS * needs.search_rounds;
    runs[0] = self->forward;
    runs[1] = needs.adjusts ? self->adjust : none;
    runs[2] = self->from_lists;
    runs[3] = needs.scores ? self->raw_lists : none;
    runs[4] = (infer_range){self->search.first, self->search.first + search_calls};
    runs[5] = needs.scores || needs.search_rounds > 0 ? self->from_picks : none;
}

/* ---- A rank ---- */

static bool lay_out_values(binder *b, arena *scratch, infer_error *error) {
    b->values = ARENA_NEW(scratch, value_info, (size_t)b->program->op_count, error);
    if (!b->values)
        return false;
    fusion_join_linears(b->spec, b->stage->ops, b->values);
    values_find_owners(b->spec->plan, b->rank, b->values);
    fusion_link_calls(b->spec, b->stage->ops, b->values);
    fusion_allow_bf16(b->program, b->stage->ops, b->values);
    return values_lay_out(b->spec, b->values, scratch, &b->memory->taken.bytes[REGION_VALUES],
                          error);
}

static bool bind_message(const binder *b, const pipeline_stage *from, stage_message *message,
                         arena *memory, infer_error *error) {
    activation *values = ARENA_NEW(memory, activation, (size_t)from->sent_count, error);
    for (int i = 0; values && i < from->sent_count; i++)
        values[i] = activation_of(b, from->sent[i]);
    int width = plan_sent_width(b->spec->plan, from);
    size_t bytes = (size_t)b->spec->limits.rows * (size_t)width * sizeof(float);
    *message = (stage_message){values, from->sent_count, width,
                               region_take(b->memory, REGION_VALUES, bytes)};
    return values;
}

static void bind_last_stage(binder *b, bool observed, infer_range *ranges) {
    value logits = logits_value(b->program), end = b->stage->ops.end;
    b->binding->forward = bind_ops(b, b->stage->ops.first, logits + 1, observed);
    b->binding->to_logits = bind_ops(b, logits + 1, end, observed);
    bind_sampling(b, logits, ranges);
    b->binding->logits = activation_of(b, end - 1);
}

bool bind_rank(binding *self, const runtime_spec *spec, int rank, regions *device_memory,
               bool observed, arena *memory, infer_error *error) {
    const program *p = &spec->plan->program;
    size_t calls = (size_t)range_size(plan_stage(spec->plan, rank)->ops) + SAMPLING_CALLS;
    size_t weights = (size_t)p->weight_count;
    *self =
        (binding){.loads = ARENA_NEW(memory, load, weights, error),
                  .calls = ARENA_NEW(memory, call, calls, error),
                  .infos = ARENA_NEW(memory, call_info, calls, error),
                  .state_arrays = ARENA_NEW(memory, state_array, calls * MAX_STATE_ARRAYS, error)};
    binder b = {self,
                spec,
                p,
                rank,
                plan_stage(spec->plan, rank),
                device_memory,
                .weights = {spec, device_memory, self->loads,
                            .placed = ARENA_NEW(memory, const load *, weights, error)}};
    infer_range *ranges =
        ARENA_NEW(memory, infer_range, (size_t)spec->plan->tp * SAMPLING_CALLS, error);
    if (!self->loads || !self->calls || !self->infos || !self->state_arrays || !b.weights.placed ||
        !ranges || !lay_out_values(&b, memory, error) ||
        !lanes_lay_out(&self->pool, spec, rank, memory, error) ||
        (rank >= spec->plan->tp &&
         !bind_message(&b, b.stage - 1, &self->received, memory, error)) ||
        !bind_message(&b, b.stage, &self->sent, memory, error))
        return false;
    self->cache =
        region_take(device_memory, REGION_CACHE, (size_t)spec->pages * self->pool.page_bytes);
    self->sampled = take_for_outputs(&b, sizeof(int32_t));
    if (b.stage->ops.end == p->op_count)
        bind_last_stage(&b, observed, ranges);
    else
        self->forward = bind_ops(&b, b.stage->ops.first, b.stage->ops.end, observed);
    self->device_state_arrays = region_take(device_memory, REGION_VALUES,
                                            (size_t)self->state_array_count * sizeof(state_array));
    self->load_count = b.weights.load_count;
    return true;
}

bool bind_measure(footprint *needed, quantized_limits *held, const runtime_spec *spec, int rank,
                  infer_error *error) {
    regions nowhere = {0};
    binding bound;
    arena scratch = {0};
    bool ok = bind_rank(&bound, spec, rank, &nowhere, false, &scratch, error);
    *needed = nowhere.taken;
    for (int i = 0; ok && i < bound.load_count; i++)
        weights_list_format(spec, &bound.loads[i], held);
    arena_free(&scratch);
    return ok;
}
