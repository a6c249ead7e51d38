#include "runtime/profile.h"

#include <math.h>

#include "base/numbers.h"

/* Reports show these as part of another op, so all of sampling is two. They take no slot. */
static const struct {
    op_kind part, whole;
} PARTS[] = {{OP_ADJUST, OP_TOP_K}, {OP_SEARCH, OP_TOP_K}, {OP_PICK, OP_TOP_K},
             {OP_SCORE, OP_SAMPLE}, {OP_SQUARES, OP_NORM}, {OP_SPREAD_NORM, OP_NORM}};

/* After those of the other kinds, in their order. */
enum { SLOT_HEAD = OP_KINDS - COUNT_OF(PARTS), SLOT_POINTWISE };
_Static_assert(SLOT_POINTWISE + POINTWISE_FNS <= INFER_MAX_OPS,
               "every slot is in the public array");

static op_kind shown_kind(const call *c) {
    for (size_t i = 0; i < COUNT_OF(PARTS); i++)
        if (PARTS[i].part == c->kind)
            return PARTS[i].whole;
    return c->kind;
}

int profile_slot(const call *c) {
    if (c->kind == OP_POINTWISE)
        return SLOT_POINTWISE + (int)c->pointwise.fn;
    if (c->kind == OP_LINEAR && c->on_outputs)
        return SLOT_HEAD;
    op_kind kind = shown_kind(c);
    int slot = (int)kind;
    for (size_t i = 0; i < COUNT_OF(PARTS); i++)
        slot -= PARTS[i].part < kind;
    return slot;
}

double profile_collective_seconds(const infer_op_work ops[INFER_MAX_OPS]) {
    return ops[profile_slot(&(call){.kind = OP_ALL_REDUCE})].seconds +
           ops[profile_slot(&(call){.kind = OP_ALL_GATHER})].seconds;
}

static const char *slot_name(const call *c) {
    if (c->kind == OP_POINTWISE)
        return pointwise_name(c->pointwise.fn);
    return profile_slot(c) == SLOT_HEAD ? "head" : OP_TABLE[shown_kind(c)].name;
}

/* The positions that the first `length` tokens of a sequence attend to, in all. */
static double attended(const op_state *state, int length) {
    int window = state->kind == STATE_PAGED ? length : MIN(state->window, length);
    double growing = window * (window + 1.0) / 2;
    if (state->kind != STATE_CHUNKED || length == 0)
        return growing + (double)(length - window) * window;
    int chunks = length / window, rest = length % window;
    return chunks * growing + rest * (rest + 1.0) / 2;
}

static void count_state(infer_op_work *work, const call_info *info, dtype cache_type,
                        const batch *step) {
    const op_state *state = &info->state;
    double bytes = (double)state_bytes(state, cache_type);
    if (state->kind == STATE_RECURRENT) {
        work->bytes += bytes * step->sequences;
        return;
    }
    /* Some chosen positions count as a window of that many. */
    op_state chosen = {STATE_WINDOWED, .window = info->cost.most_positions};
    state = chosen.window ? &chosen : state;
    for (int sequence = 0; sequence < step->sequences; sequence++) {
        const int32_t *start = step->sequence_starts + sequence;
        int first = step->positions[start[0]], end = first + start[1] - start[0];
        work->bytes += bytes * (end - state_first_read(state->kind, state->window, first));
        work->flops += info->cost.pair_flops * (attended(state, end) - attended(state, first));
    }
}

void profile_count(const binding *bound, infer_range calls, dtype cache_type, const batch *step,
                   infer_op_work ops[INFER_MAX_OPS]) {
    for (int i = calls.first; i < calls.end; i++) {
        const call *c = &bound->calls[i];
        const call_info *info = &bound->infos[i];
        int rows = c->on_outputs ? step->outputs : step->rows;
        if (rows == 0 || c->kind == OP_OBSERVE)
            continue;
        infer_op_work *work = &ops[profile_slot(c)];
        work->name = slot_name(c);
        work->bytes += info->matrix_bytes * (1 - pow(1 - info->cost.read_chance, rows));
        work->flops += info->cost.row_flops * rows;
        if (info->state.kind != STATE_NONE && info->state.kind != STATE_COUNTS)
            count_state(work, info, cache_type, step);
    }
}
