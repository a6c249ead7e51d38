#include "ops/op_table.h"

#include "base/numbers.h"
#include "ops/mla.h"
#include "ops/recurrent.h"
#include "ops/shard.h"

size_t state_bytes(const op_state *state, dtype cache_type) {
    size_t elements = 0;
    for (int i = 0; i < MAX_STATE_ARRAYS; i++)
        elements += state->elements[i];
    return elements * dtype_size(state_is_paged(state) ? cache_type : DTYPE_F32);
}

/* A row names these for a part that its op lacks, so that a forgotten part (NULL) is detected. */

static op_state no_state(const op_shard *s) {
    (void)s;
    return (op_state){.kind = STATE_NONE};
}

static void no_workspace(const op_shard *s, step_limits *limits) {
    (void)s, (void)limits;
}

static op_cost no_cost(const op_shard *s) {
    (void)s;
    return (op_cost){0};
}

/* ---- Ops that work row by row ---- */

static void bind_embed(const op_shard *s, const op_memory *at, call *to) {
    to->embed =
        (embed_args){at->matrices[SOLE].first, s->weights[SOLE].rows.first, at->out, at->sampled};
}

static void bind_norm(const op_shard *s, const op_memory *at, call *to) {
    to->norm = (norm_args){at->in[SOLE], at->out, at->arrays[SOLE], s->op->norm.group,
                           s->op->norm.epsilon};
}

/* Its columns start at `offset`. */
static held_heads heads_of(const op_shard *s, const op_memory *at, int input, int offset) {
    int size = input_axis(s, input)->unit;
    int first = offset + s->in[input].first / size;
    return (held_heads){at->in[input], first, offset + s->in[input].end / size, first};
}

/* A KV head counts on the rank that has the first of its query heads. */
static void bind_squares(const op_shard *s, const op_memory *at, call *to) {
    const axis *queries = input_axis(s, SQUARES_Q);
    to->squares =
        (squares_args){heads_of(s, at, SQUARES_Q, 0),
                       heads_of(s, at, SQUARES_K, axis_units(queries)), at->out, queries->unit};
    to->squares.k.first_counted += group_offset(s, SQUARES_Q, SQUARES_K) > 0;
}

static void bind_spread_norm(const op_shard *s, const op_memory *at, call *to) {
    const axis *heads = input_axis(s, SPREAD_NORM_IN);
    int first = s->op->spread_norm.first_square;
    to->spread_norm = (spread_norm_args){
        .in = at->in[SPREAD_NORM_IN],
        .squares = at->in[SPREAD_NORM_SQUARES],
        .out = at->out,
        .heads = {first, first + axis_units(heads)},
        .weight = at->arrays[SOLE],
        .channels = heads->channels,
        .epsilon = s->op->spread_norm.epsilon,
    };
}

static void bind_scale(const op_shard *s, const op_memory *at, call *to) {
    to->scale = (scale_args){at->in[SOLE], at->out, s->op->scale.factor, s->op->scale.cap,
                             at->arrays[SOLE]};
}

static void bind_pointwise(const op_shard *s, const op_memory *at, call *to) {
    activation y = at->in[pointwise_is_gated(s->op->fn) ? POINTWISE_Y : POINTWISE_X];
    to->pointwise = (pointwise_args){at->in[POINTWISE_X], y, at->out, s->op->fn};
}

static void bind_add(const op_shard *s, const op_memory *at, call *to) {
    (void)s;
    to->add = (add_args){at->in[ADD_RESIDUAL], at->in[ADD_CHANGE], at->out};
}

static void bind_select(const op_shard *s, const op_memory *at, call *to) {
    (void)s;
    to->select = (select_args){at->in[SOLE], at->out};
}

/* ---- Linear ---- */

static void linear_workspace(const op_shard *s, step_limits *limits) {
    limits->linear_columns = MAX(limits->linear_columns, range_size(s->in[SOLE]));
}

static op_cost linear_cost(const op_shard *s) {
    double elements = (double)slice_elements(s->weights[LINEAR_MATRIX]);
    return (op_cost){.row_flops = elements * MULTIPLY_ADD_FLOPS, .read_chance = 1};
}

static void bind_linear(const op_shard *s, const op_memory *at, call *to) {
    bool exact = s->program->weights[s->op->weights[LINEAR_MATRIX]].kind == WEIGHT_EXACT_MATRIX;
    to->linear = (linear_args){at->in[SOLE], at->out, at->matrices[LINEAR_MATRIX].first,
                               at->arrays[LINEAR_BIAS], exact};
}

/* ---- Attention ---- */

enum { CACHE_KEYS, CACHE_VALUES };

static op_state attention_state(const op_shard *s) {
    int window = s->op->attention.window;
    state_kind limited = s->op->attention.chunked ? STATE_CHUNKED : STATE_WINDOWED;
    return (op_state){window ? limited : STATE_PAGED, window,
                      .elements = {[CACHE_KEYS] = range_size(s->in[ATTENTION_K]),
                                   [CACHE_VALUES] = range_size(s->in[ATTENTION_V])}};
}

static void attention_workspace(const op_shard *s, step_limits *limits) {
    limits->query_width = MAX(limits->query_width, range_size(s->in[ATTENTION_Q]));
    limits->head_size = MAX(limits->head_size, input_axis(s, ATTENTION_Q)->unit);
}

static op_cost attention_cost(const op_shard *s) {
    double channels = range_size(s->in[ATTENTION_Q]) + range_size(s->out);
    return (op_cost){.pair_flops = channels * MULTIPLY_ADD_FLOPS};
}

static void bind_attention(const op_shard *s, const op_memory *at, call *to) {
    to->attention = (attention_args){
        .q = at->in[ATTENTION_Q],
        .k = at->in[ATTENTION_K],
        .v = at->in[ATTENTION_V],
        .out = at->out,
        .head_size = input_axis(s, ATTENTION_Q)->unit,
        .group_size = group_size(s, ATTENTION_Q, ATTENTION_K),
        .group_offset = group_offset(s, ATTENTION_Q, ATTENTION_K),
        .window = s->op->attention.window,
        .q_norm = at->arrays[ATTENTION_Q_NORM],
        .k_norm = at->arrays[ATTENTION_K_NORM],
        .epsilon = s->op->attention.epsilon,
        .rope = rope_of(s, at, ATTENTION_FREQUENCIES),
        .cache = {at->state[CACHE_KEYS], at->state[CACHE_VALUES], at->cache_type, at->layout},
        .scores = s->op->attention.scores,
        .chunked = s->op->attention.chunked,
        .v_norm = s->op->attention.v_norm,
        .sinks = at->arrays[ATTENTION_SINKS],
    };
}

/* ---- Experts ---- */

static void bind_route(const op_shard *s, const op_memory *at, call *to) {
    const routing *r = &s->op->route;
    to->route = (route_args){at->in[SOLE],  at->out,      at->arrays[ROUTE_BIAS],
                             r->sigmoid,    r->normalize, r->groups,
                             r->top_groups, r->scale,     at->arrays[ROUTE_SCALES]};
}

static int layer_experts(const op_shard *s) {
    return weight_blocks(s->program, &s->program->weights[s->op->weights[EXPERTS_DOWN]]);
}

static const routing *routing_of(const op_shard *s, int input) {
    return &s->program->ops[s->op->inputs[input]].route;
}

static int experts_per_token(const op_shard *s) {
    return routing_of(s, EXPERTS_ROUTES)->top_k;
}

static void experts_workspace(const op_shard *s, step_limits *limits) {
    limits->experts = MAX(limits->experts, layer_experts(s));
    limits->experts_per_token = MAX(limits->experts_per_token, experts_per_token(s));
    limits->expert_columns = MAX(limits->expert_columns, range_size(s->in[EXPERTS_IN]));
    limits->expert_width = MAX(limits->expert_width, range_size(s->weights[EXPERTS_DOWN].columns));
    limits->expert_fn = s->op->fn;
    limits->sigmoid_router = routing_of(s, EXPERTS_ROUTES)->sigmoid;
}

/* The host never sees the routes, so this assumes that rows are routed evenly. */
static op_cost experts_cost(const op_shard *s) {
    op_cost cost = {.read_chance = (double)experts_per_token(s) / layer_experts(s)};
    for (int i = EXPERTS_GATE; i <= EXPERTS_DOWN; i++)
        cost.row_flops +=
            cost.read_chance * (double)slice_elements(s->weights[i]) * MULTIPLY_ADD_FLOPS;
    return cost;
}

static void bind_experts(const op_shard *s, const op_memory *at, call *to) {
    infer_range held = s->weights[EXPERTS_DOWN].experts;
    to->experts = (experts_args){
        .in = at->in[EXPERTS_IN],
        .routes = at->in[EXPERTS_ROUTES],
        .out = at->out,
        .up = at->matrices[EXPERTS_UP],
        .down = at->matrices[EXPERTS_DOWN],
        .first_expert = held.first,
        .experts = range_size(held),
        .fn = s->op->fn,
        .gate_bias = at->arrays[EXPERTS_BIASES + EXPERTS_GATE],
        .up_bias = at->arrays[EXPERTS_BIASES + EXPERTS_UP],
        .down_bias = at->arrays[EXPERTS_BIASES + EXPERTS_DOWN],
        .weights_input = routing_of(s, EXPERTS_ROUTES)->weights_input,
    };
}

static void bind_combine(const op_shard *s, const op_memory *at, call *to) {
    to->combine = (combine_args){at->in[COMBINE_RESULTS], at->in[COMBINE_ROUTES], at->out,
                                 routing_of(s, COMBINE_ROUTES)->weights_input};
}

/* ---- Collectives ---- */

static void collective_workspace(const op_shard *s, step_limits *limits) {
    size_t rows = (size_t)(s->op->rows == ROWS_OUTPUTS ? limits->outputs : limits->rows);
    limits->collective_floats = MAX(limits->collective_floats, rows * (size_t)range_size(s->out));
}

static void all_reduce_workspace(const op_shard *s, step_limits *limits) {
    collective_workspace(s, limits);
    limits->sum_width = MAX(limits->sum_width, range_size(s->out));
}

/* As on a ring, where an all-reduce is a reduce-scatter and then an all-gather. */
static op_cost all_reduce_cost(const op_shard *s) {
    uint64_t ranks = (uint64_t)s->ranks, bytes = sizeof(float) * (uint64_t)range_size(s->out);
    return (op_cost){.sent_bytes = 2 * (ranks - 1) * bytes / ranks};
}

static op_cost all_gather_cost(const op_shard *s) {
    uint64_t bytes = sizeof(float) * (uint64_t)range_size(s->in[SOLE]);
    return (op_cost){.sent_bytes = (uint64_t)(s->ranks - 1) * bytes};
}

static void bind_all_reduce(const op_shard *s, const op_memory *at, call *to) {
    (void)s;
    to->all_reduce = at->out;
}

static void bind_all_gather(const op_shard *s, const op_memory *at, call *to) {
    to->all_gather = (gather_args){at->in[SOLE], at->out, s->all_ranges};
}

/* ---- Results ---- */

static void bind_observe(const op_shard *s, const op_memory *at, call *to) {
    to->observe = (observe_args){at->out, s->op->name};
}

static op_state counts_state(const op_shard *s) {
    return (op_state){STATE_COUNTS, .elements = {range_size(s->in[SOLE])}};
}

static void bind_sampling(const op_shard *s, const op_memory *at, call *to) {
    to->sampling = *at->sampling;
    to->sampling.first_token = s->in[SOLE].first;
    to->sampling.counts = at->state[0];
    to->sampling.sampled = at->sampled;
}

/* ---- The table ---- */

/* clang-format off */
const op_traits OP_TABLE[OP_KINDS] = {
    [OP_EMBED] = {
        "embed", RULE_BY_OWNER, no_state, no_workspace, no_cost, bind_embed,
        .slot = SLOT_EMBED, .launches = 1,
        .weights = {{.name = "table"}}},
    [OP_NORM] = {
        "norm", RULE_GROUP_BY_GROUP, no_state, no_workspace, no_cost, bind_norm,
        .slot = SLOT_NORM,
        .inputs = {{.name = "in"}}, .weights = {{.name = "gain"}}},
    [OP_SQUARES] = {
        "squares", RULE_BY_HOLDER, no_state, no_workspace, no_cost, bind_squares,
        .slot = SLOT_NORM, .launches = 1,
        .inputs = {{.name = "q"}, {.name = "k"}}},
    [OP_SPREAD_NORM] = {
        "spread_norm", RULE_UNIT_BY_UNIT, no_state, no_workspace, no_cost, bind_spread_norm,
        .slot = SLOT_NORM, .launches = 1,
        .inputs = {{.name = "in"}, {"squares", .whole = true}}, .weights = {{.name = "gain"}}},
    [OP_SCALE] = {
        "scale", RULE_UNIT_BY_UNIT, no_state, no_workspace, no_cost, bind_scale,
        .slot = SLOT_SCALE, .launches = 1,
        .inputs = {{.name = "in"}}, .weights = {{"factor", .optional = true}}},
    [OP_LINEAR] = {
        "linear", RULE_BY_ACTION, no_state, linear_workspace, linear_cost, bind_linear,
        .slot = SLOT_LINEAR, .launches = 1,
        .inputs = {{.name = "in"}}, .weights = {{.name = "matrix"}, {"bias", .optional = true}}},
    [OP_POINTWISE] = {
        "pointwise", RULE_UNIT_BY_UNIT, no_state, no_workspace, no_cost, bind_pointwise,
        .slot = SLOT_POINTWISE,
        .inputs = {{.name = "x"}, {"y", .optional = true}}},
    [OP_ADD] = {
        "add", RULE_LINEAR, no_state, no_workspace, no_cost, bind_add,
        .slot = SLOT_ADD,
        .inputs = {{.name = "residual"}, {.name = "change"}}},
    [OP_ATTENTION] = {
        "attention", RULE_UNIT_BY_UNIT, attention_state, attention_workspace, attention_cost,
        bind_attention,
        .slot = SLOT_ATTENTION, .launches = 1,
        .inputs = {{.name = "q"}, {.name = "k"}, {.name = "v"}},
        .weights = {{"frequencies", .optional = true}, {"q_norm", .optional = true},
                    {"k_norm", .optional = true}, {"sinks", .optional = true}}},
    [OP_MLA] = {
        "mla", RULE_BY_HEADS, mla_state, mla_workspace, mla_cost, bind_mla,
        .slot = SLOT_MLA, .launches = 5,
        .inputs = {{.name = "q"}, {"compressed", .whole = true},
                   {"choices", .optional = true, .whole = true}},
        .weights = {{.name = "frequencies"}, {.name = "norm"}, {.name = "keys"},
                    {.name = "values"}}},
    [OP_INDEXER] = {
        "indexer", RULE_WHOLE, indexer_state, indexer_workspace, indexer_cost, bind_indexer,
        .slot = SLOT_INDEXER, .launches = 3,
        .inputs = {{.name = "q"}, {.name = "k"}, {.name = "weights"}},
        .weights = {{.name = "frequencies"}, {.name = "gain"}, {.name = "bias"}}},
    [OP_SELECT] = {
        "select", RULE_WHOLE, no_state, no_workspace, no_cost, bind_select,
        .slot = SLOT_SELECT, .launches = 1,
        .inputs = {{.name = "in"}}},
    [OP_ROUTE] = {
        "route", RULE_WHOLE, no_state, no_workspace, no_cost, bind_route,
        .slot = SLOT_ROUTE,
        .inputs = {{.name = "logits"}},
        .weights = {{"bias", .optional = true}, {"scales", .optional = true}}},
    [OP_EXPERTS] = {
        "experts", RULE_BY_OWNER, no_state, experts_workspace, experts_cost, bind_experts,
        .slot = SLOT_EXPERTS, .launches = 2,
        .inputs = {{.name = "in"}, {"routes", .whole = true}},
        .weights = {{"gate", .optional = true, .above_next = true}, {.name = "up"},
                    {.name = "down"}, {"gate_bias", .optional = true},
                    {"up_bias", .optional = true}, {"down_bias", .optional = true}}},
    [OP_COMBINE] = {
        "combine", RULE_LINEAR, no_state, no_workspace, no_cost, bind_combine,
        .slot = SLOT_COMBINE,
        .inputs = {{"routes", .whole = true}, {.name = "results"}}},
    [OP_SCAN] = {
        "scan", RULE_UNIT_BY_UNIT, scan_state, scan_workspace, scan_cost, bind_scan,
        .slot = SLOT_SCAN, .launches = 1,
        .inputs = {{.name = "z"}, {.name = "x"}, {.name = "b"}, {.name = "c"}, {.name = "dt"}},
        .weights = {{.name = "a_log"}, {.name = "skip"}, {.name = "dt_bias"}, {.name = "x_taps"},
                    {.name = "b_taps"}, {.name = "c_taps"},
                    {"x_bias", .optional = true}, {"b_bias", .optional = true},
                    {"c_bias", .optional = true}}},
    [OP_DELTA] = {
        "delta", RULE_UNIT_BY_UNIT, delta_state, delta_workspace, delta_cost, bind_delta,
        .slot = SLOT_DELTA, .launches = 1,
        .inputs = {{.name = "q"}, {.name = "k"}, {.name = "v"}, {.name = "z"}, {.name = "b"},
                   {.name = "a"}},
        .weights = {{.name = "a_log"}, {.name = "dt_bias"}, {.name = "gain"}, {.name = "q_taps"},
                    {.name = "k_taps"}, {.name = "v_taps"}}},
    [OP_ADJUST] = {
        "adjust", RULE_PLACED, counts_state, no_workspace, no_cost, bind_sampling,
        .slot = SLOT_CANDIDATES, .launches = 2,
        .inputs = {{.name = "logits"}}},
    [OP_TOP_K] = {
        "candidates", RULE_PLACED, no_state, no_workspace, no_cost, bind_sampling,
        .slot = SLOT_CANDIDATES, .launches = 1,
        .inputs = {{.name = "logits"}}},
    [OP_SAMPLE] = {
        "choose", RULE_PLACED, no_state, no_workspace, no_cost, bind_sampling,
        .slot = SLOT_CHOOSE, .launches = 1,
        .inputs = {{.name = "lists"}}},
    [OP_SEARCH] = {
        "search", RULE_PLACED, no_state, no_workspace, no_cost, bind_sampling,
        .slot = SLOT_CANDIDATES, .launches = 2,
        .inputs = {{.name = "logits"}, {.name = "tallies"}}},
    [OP_PICK] = {
        "pick", RULE_PLACED, no_state, no_workspace, no_cost, bind_sampling,
        .slot = SLOT_CANDIDATES, .launches = 1,
        .inputs = {{.name = "logits"}, {.name = "tallies"}}},
    [OP_SCORE] = {
        "score", RULE_PLACED, no_state, no_workspace, no_cost, bind_sampling,
        .slot = SLOT_CHOOSE, .launches = 1,
        .inputs = {{.name = "picks"}}},
    [OP_OBSERVE] = {
        "observe", RULE_WHOLE, no_state, no_workspace, no_cost, bind_observe,
        .inputs = {{.name = "in"}}, .runner = ON_HOST, .in_place = true},
    [OP_SLICE] = {
        "slice", RULE_WHOLE, no_state, no_workspace, no_cost,
        .inputs = {{.name = "in"}}, .runner = NO_CALL, .in_place = true},
    [OP_ALL_REDUCE] = {
        "all_reduce", RULE_PLACED, no_state, all_reduce_workspace, all_reduce_cost, bind_all_reduce,
        .slot = SLOT_ALL_REDUCE,
        .inputs = {{.name = "in"}}, .runner = ON_ALL_RANKS, .in_place = true},
    [OP_ALL_GATHER] = {
        "all_gather", RULE_PLACED, no_state, collective_workspace, all_gather_cost, bind_all_gather,
        .slot = SLOT_ALL_GATHER,
        .inputs = {{.name = "in"}}, .runner = ON_ALL_RANKS},
};

const char *const SLOT_NAMES[SLOT_POINTWISE] = {
    [SLOT_EMBED] = "embed", [SLOT_NORM] = "norm", [SLOT_SCALE] = "scale", [SLOT_LINEAR] = "linear",
    [SLOT_ADD] = "add", [SLOT_ATTENTION] = "attention", [SLOT_MLA] = "mla",
    [SLOT_INDEXER] = "indexer", [SLOT_SELECT] = "select", [SLOT_ROUTE] = "route",
    [SLOT_EXPERTS] = "experts", [SLOT_COMBINE] = "combine", [SLOT_SCAN] = "scan",
    [SLOT_DELTA] = "delta", [SLOT_CANDIDATES] = "candidates", [SLOT_CHOOSE] = "choose",
    [SLOT_ALL_REDUCE] = "all_reduce", [SLOT_ALL_GATHER] = "all_gather", [SLOT_HEAD] = "head",
};
/* clang-format on */
