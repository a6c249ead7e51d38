#include "runtime/values.h"

#include <stdlib.h>

#include "base/numbers.h"

typedef struct {
    value owner;
    size_t bytes;
} request;

typedef struct {
    size_t offset;
    bool *busy; /* [ops] */
} slot;

void values_find_owners(const sharding *p, int rank, value_info *values) {
    const pipeline_stage *stage = plan_stage(p, rank);
    for (int i = 0; stage > p->stages && i < stage[-1].sent_count; i++) {
        value x = stage[-1].sent[i];
        int width = range_size(plan_channels(p, x, rank));
        values[x] =
            (value_info){.owner = x, .width = width, .stride = width, .last_use = stage->ops.first};
    }
    for (value x = stage->ops.first; x < stage->ops.end; x++) {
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
    for (int i = 0; i < stage->sent_count; i++)
        values[values[stage->sent[i]].owner].last_use = stage->ops.end;
}

static int largest_first(const void *left, const void *right) {
    const request *a = left, *b = right;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return a->owner - b->owner;
}

static size_t list_requests(const runtime_spec *spec, const value_info *values, request *requests) {
    const program *p = &spec->plan->program;
    size_t count = 0;
    for (value x = 0; x < p->op_count; x++) {
        int rows = p->ops[x].rows == ROWS_OUTPUTS ? spec->limits.outputs : spec->limits.rows;
        if (values[x].owner == x)
            requests[count++] =
                (request){x, (size_t)rows * (size_t)values[x].stride * sizeof(float)};
    }
    qsort(requests, count, sizeof *requests, largest_first);
    return count;
}

/* The largest values choose first. In the program's order, a small one would hold a large slot
 * while the next large one made another grow. */
bool values_lay_out(const runtime_spec *spec, value_info *values, arena *scratch, size_t *bytes,
                    infer_error *error) {
    size_t ops = (size_t)spec->plan->program.op_count;
    slot *slots = ARENA_NEW(scratch, slot, ops, error);
    request *requests = ARENA_NEW(scratch, request, ops, error);
    if (!slots || !requests)
        return false;
    *bytes = 0;
    size_t count = list_requests(spec, values, requests);
    for (const request *each = requests; each < requests + count; each++) {
        value_info *v = &values[each->owner];
        size_t life = (size_t)(v->last_use - each->owner) + 1;
        slot *chosen = slots;
        while (chosen->busy && memchr(chosen->busy + each->owner, true, life))
            chosen++;
        if (!chosen->busy) {
            *chosen = (slot){*bytes, ARENA_NEW(scratch, bool, ops, error)};
            if (!chosen->busy)
                return false;
            *bytes += ROUND_UP(each->bytes, DEVICE_ALIGNMENT);
        }
        memset(chosen->busy + each->owner, true, life);
        v->slot = (int)(chosen - slots);
        v->offset = chosen->offset;
    }
    return true;
}
