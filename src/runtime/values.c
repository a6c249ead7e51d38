#include "runtime/values.h"

#include "base/numbers.h"

typedef struct {
    size_t bytes, offset;
    int busy_until;
} slot;

void values_find_owners(const sharding *p, int rank, value_info *values) {
    for (value x = 0; x < p->program.op_count; x++) {
        const op *o = &p->program.ops[x];
        infer_range channels = plan_channels(p, x, rank);
        value_info *v = &values[x];
        v->width = range_size(channels);
        if (OP_TABLE[o->kind].in_place) {
            v->owner = values[o->inputs[SOLE]].owner;
            v->first_channel = values[o->inputs[SOLE]].first_channel + channels.first;
            if (o->kind == OP_SLICE)
                v->first_channel += o->first_channel;
        } else {
            v->owner = v->joined ? values[x - 1].owner : x;
            v->first_channel = values[v->owner].stride;
            values[v->owner].stride += v->width;
        }
        values[v->owner].last_use = x;
        for (int i = 0; i < MAX_INPUTS && o->inputs[i] != NONE; i++)
            values[values[o->inputs[i]].owner].last_use = x;
    }
}

/* The free slot nearest in size, or else a new one. */
static int choose_slot(const slot *slots, int count, value x, size_t bytes) {
    int best = count;
    size_t best_gap = SIZE_MAX;
    for (int i = 0; i < count; i++) {
        size_t gap = MAX(slots[i].bytes, bytes) - MIN(slots[i].bytes, bytes);
        if (slots[i].busy_until < x && gap < best_gap) {
            best = i;
            best_gap = gap;
        }
    }
    return best;
}

bool values_lay_out(const runtime_spec *spec, value_info *values, arena *scratch, size_t *bytes,
                    infer_error *error) {
    const program *p = &spec->plan->program;
    slot *slots = ARENA_NEW(scratch, slot, (size_t)p->op_count, error);
    if (!slots)
        return false;
    int slot_count = 0;
    for (value x = 0; x < p->op_count; x++) {
        if (values[x].owner != x)
            continue;
        int rows = p->ops[x].rows == ROWS_OUTPUTS ? spec->limits.outputs : spec->limits.rows;
        size_t needed = (size_t)rows * (size_t)values[x].stride * sizeof(float);
        int chosen = values[x].slot = choose_slot(slots, slot_count, x, needed);
        slot_count = MAX(slot_count, chosen + 1);
        slots[chosen].bytes = MAX(slots[chosen].bytes, needed);
        slots[chosen].busy_until = values[x].last_use;
    }
    *bytes = 0;
    for (int i = 0; i < slot_count; i++) {
        slots[i].offset = *bytes;
        *bytes += ROUND_UP(slots[i].bytes, DEVICE_ALIGNMENT);
    }
    for (value x = 0; x < p->op_count; x++)
        values[x].offset = slots[values[x].slot].offset;
    return true;
}
