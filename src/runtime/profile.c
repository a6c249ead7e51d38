#include "runtime/profile.h"

#include "ops/work.h"

_Static_assert(SLOT_POINTWISE + POINTWISE_FNS <= INFER_MAX_OPS,
               "every slot is in the public array");

int profile_slot(const call *c) {
    if (c->kind == OP_POINTWISE)
        return SLOT_POINTWISE + (int)c->pointwise.fn;
    return c->kind == OP_LINEAR && c->on_outputs ? SLOT_HEAD : (int)OP_TABLE[c->kind].slot;
}

const char *profile_slot_name(int slot) {
    if (slot >= SLOT_POINTWISE + POINTWISE_FNS)
        return NULL;
    return slot < SLOT_POINTWISE ? SLOT_NAMES[slot] : pointwise_name(slot - SLOT_POINTWISE);
}

double profile_collective_seconds(const infer_op_work ops[INFER_MAX_OPS]) {
    return ops[SLOT_ALL_REDUCE].seconds + ops[SLOT_ALL_GATHER].seconds;
}

static void add_work(infer_op_work *total, op_work work) {
    total->bytes += work.bytes;
    total->flops += work.flops;
}

void profile_count(const binding *bound, infer_range calls, dtype cache_type, const batch *step,
                   infer_op_work ops[INFER_MAX_OPS]) {
    for (int i = calls.first; i < calls.end; i++) {
        const call *c = &bound->calls[i];
        const call_info *info = &bound->infos[i];
        int rows = c->on_outputs ? step->outputs : step->rows, slot = profile_slot(c);
        if (rows == 0 || slot == SLOT_NONE)
            continue;
        ops[slot].name = profile_slot_name(slot);
        add_work(&ops[slot], work_of_rows(&info->cost, info->matrix_bytes, rows));
        for (int sequence = 0; info->state.kind != STATE_NONE && sequence < step->sequences;
             sequence++) {
            const int32_t *start = step->sequence_starts + sequence;
            int first = step->positions[start[0]];
            add_work(&ops[slot], work_of_state(&info->cost, &info->state, cache_type,
                                               (infer_range){first, first + start[1] - start[0]}));
        }
    }
}
