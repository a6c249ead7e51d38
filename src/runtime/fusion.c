#include "runtime/fusion.h"

#include "runtime/weights.h"

/* Partial sums stay apart, as an all-reduce needs each of them in one piece. */
static bool can_join(const runtime_spec *spec, const op *first, const op *second) {
    return first->kind == OP_LINEAR && second->kind == OP_LINEAR &&
           first->inputs[SOLE] == second->inputs[SOLE] && first->placement != PARTIAL &&
           second->placement != PARTIAL &&
           (first->weights[LINEAR_BIAS] == NONE) == (second->weights[LINEAR_BIAS] == NONE) &&
           weights_are_held_alike(spec, first->weights[LINEAR_MATRIX],
                                  second->weights[LINEAR_MATRIX]);
}

void fusion_join_linears(const runtime_spec *spec, infer_range ops, value_info *values) {
    const program *p = &spec->plan->program;
    for (value x = ops.first + 1, first = ops.first; x < ops.end; x++) {
        values[x].joined = x - first < MAX_JOINED && can_join(spec, &p->ops[x - 1], &p->ops[x]);
        first = values[x].joined ? first : x;
    }
}

value fusion_last_joined(const program *p, const value_info *values, value x) {
    while (x + 1 < p->op_count && values[x + 1].joined)
        x++;
    return x;
}

int fusion_call_width(const program *p, const value_info *values, value x) {
    if (values[x].joined || OP_TABLE[p->ops[x].kind].runner == NO_CALL)
        return 0;
    return values[x].owner == x ? values[x].stride : values[x].width;
}

/* Whether the reader's last inputs are all of `made`, side by side, and no other is part of it. */
static bool reads_whole(const op *reader, const value_info *values, value made) {
    value owner = values[made].owner;
    int covered = 0;
    for (int i = 0; i < MAX_INPUTS && reader->inputs[i] != NONE; i++) {
        const value_info *in = &values[reader->inputs[i]];
        if (in->owner == owner ? in->first_channel != covered : covered > 0)
            return false;
        covered += in->owner == owner ? in->width : 0;
    }
    return covered == values[owner].stride;
}

static void keep_until(value_info *values, value x, value end) {
    value_info *owner = &values[values[x].owner];
    owner->last_use = MAX(owner->last_use, end);
}

static void keep_operands_until(const program *p, value_info *values, value first, value end) {
    for (value x = first; x < end; x++) {
        keep_until(values, x, end);
        for (int i = 0; i < MAX_INPUTS && p->ops[x].inputs[i] != NONE; i++)
            keep_until(values, p->ops[x].inputs[i], end);
    }
}

/* What backend.fuses gets as its `second`. */
static op_kind second_kind(const program *p, value x) {
    bool routes = x + 1 < p->op_count && p->ops[x + 1].kind == OP_ROUTE;
    return p->ops[x].kind == OP_LINEAR && routes ? OP_ROUTE : p->ops[x].kind;
}

void fusion_link_calls(const runtime_spec *spec, infer_range ops, value_info *values) {
    const program *p = &spec->plan->program;
    const backend *api = spec->backend;
    value previous = NONE, first_fused = NONE;
    for (value x = ops.first; x < ops.end && x <= logits_value(p); x++) {
        const op *o = &p->ops[x];
        /* An op that is empty here parts its neighbours on other ranks. A fused kernel may give
         * other bits, so all ranks must fuse alike. */
        if (values[x].owner == x && values[x].stride == 0)
            previous = NONE;
        /* An observer ends the device's run of calls, so no kernel reaches across it. */
        if (fusion_call_width(p, values, x) == 0 || OP_TABLE[o->kind].runner == ON_HOST)
            continue;
        if (previous != NONE && reads_whole(o, values, previous)) {
            value last_use = values[values[previous].owner].last_use;
            values[previous].transient = last_use <= fusion_last_joined(p, values, x);
            values[x].fused =
                api->fuses && api->fuses(spec->group, p->ops[previous].kind, second_kind(p, x));
        }
        if (values[x].fused)
            keep_operands_until(p, values, first_fused, x);
        else
            first_fused = x;
        previous = x;
    }
}

/* A router's matmul rounds nothing. An add's result is a partial sum, or else the residual. */
static bool can_write_bf16(const program *p, const op *o) {
    if (o->kind == OP_LINEAR)
        return p->weights[o->weights[LINEAR_MATRIX]].kind != WEIGHT_EXACT_MATRIX;
    return o->kind == OP_COMBINE || (o->kind == OP_ADD && o->placement == PARTIAL);
}

/* Given that its last inputs are all of `owner`. */
static bool can_read_bf16(const op *o, const value_info *values, value owner) {
    if (o->kind != OP_ADD && o->kind != OP_POINTWISE)
        return false;
    bool reads_nothing_else = values[o->inputs[0]].owner == owner;
    return reads_nothing_else == (o->kind == OP_POINTWISE);
}

/* The ops must be neighbours in the program, so all ranks find the same all-reduces. */
void fusion_allow_bf16(const program *p, infer_range ops, value_info *values) {
    for (value x = ops.first; x < ops.end; x++) {
        if (values[x].owner != x || p->ops[x].rows == ROWS_OUTPUTS ||
            !can_write_bf16(p, &p->ops[x]))
            continue;
        value reader = fusion_last_joined(p, values, x) + 1, last = x;
        if (reader < ops.end && p->ops[reader].kind == OP_ALL_REDUCE && values[reader].owner == x)
            last = reader++;
        if (!values[last].transient || !can_read_bf16(&p->ops[reader], values, x))
            continue;
        values[x].bf16_out = values[last].bf16_out = values[reader].bf16_in = true;
        values[last].bf16_in |= last != x;
    }
}
