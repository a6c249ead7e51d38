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
static double attended(double length, double window) {
    double growing = MIN(length, window);
    return growing * (growing + 1) / 2 + (length - growing) * window;
}

static void count_state(infer_op_work *work, const call_info *info, dtype cache_type,
                        const batch *step) {
    double bytes = (double)state_bytes(&info->state, cache_type);
    for (int sequence = 0; sequence < step->sequences; sequence++) {
        const int32_t *start = step->sequence_starts + sequence;
        double rows = start[1] - start[0];
        double first = step->positions[start[0]];
        double end = first + rows;
        double window = info->state.kind == STATE_WINDOWED ? info->state.window : end;
        work->bytes +=
            bytes * (info->state.kind == STATE_RECURRENT ? 1 : MIN(end, rows - 1 + window));
        work->flops += info->cost.pair_flops * (attended(end, window) - attended(first, window));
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
