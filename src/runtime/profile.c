#include "runtime/profile.h"

#include <math.h>

/* Reports show all of sampling as two ops. */
int profile_slot(const call *c) {
    if (c->kind == OP_ADJUST || c->kind == OP_SEARCH || c->kind == OP_PICK)
        return OP_TOP_K;
    if (c->kind == OP_SCORE)
        return OP_SAMPLE;
    if (c->kind == OP_POINTWISE)
        return SLOT_POINTWISE + (int)c->pointwise.fn;
    return c->kind == OP_LINEAR && c->on_outputs ? SLOT_HEAD : (int)c->kind;
}

static const char *slot_name(int slot) {
    if (slot >= SLOT_POINTWISE)
        return pointwise_name(slot - SLOT_POINTWISE);
    return slot == SLOT_HEAD ? "head" : OP_TABLE[slot].name;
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
        work->name = slot_name(profile_slot(c));
        work->bytes += info->matrix_bytes * (1 - pow(1 - info->cost.read_chance, rows));
        work->flops += info->cost.row_flops * rows;
        if (info->state.kind != STATE_NONE && info->state.kind != STATE_COUNTS)
            count_state(work, info, cache_type, step);
    }
}
