#include "runtime/lanes.h"

#include <stdlib.h>

#include "base/numbers.h"

/* An op's bytes of its table's pages. */
typedef struct {
    value op;
    size_t first, end;
} page_part;

static int list_parts(pool_layout *self, const runtime_spec *spec, int rank, page_part *parts) {
    size_t filled[MAX_TABLES] = {0};
    int count = 0;
    infer_range ops = plan_stage(spec->plan, rank)->ops;
    for (value x = ops.first; x < ops.end; x++) {
        op_shard shard = plan_shard(spec->plan, x, rank);
        op_state state = OP_TABLE[shard.op->kind].state(&shard);
        if (!state_is_paged(&state))
            continue;
        int table = self->ops[x].layout.table = page_tables_find(&spec->tables, &state, filled);
        size_t first = filled[table];
        filled[table] += PAGE_TOKENS * state_bytes(&state, spec->cache_type);
        parts[count++] = (page_part){x, first, filled[table]};
    }
    return count;
}

static int lower_first(const void *a, const void *b) {
    size_t x = ((const page_part *)a)->first, y = ((const page_part *)b)->first;
    return (x > y) - (x < y);
}

bool lanes_lay_out(pool_layout *self, const runtime_spec *spec, int rank, arena *memory,
                   infer_error *error) {
    size_t ops = (size_t)spec->plan->program.op_count;
    *self = (pool_layout){.lanes = ARENA_NEW(memory, lane, ops, error),
                          .ops = ARENA_NEW(memory, op_pages, ops, error)};
    page_part *parts = ARENA_NEW(memory, page_part, ops, error);
    if (!self->lanes || !self->ops || !parts)
        return false;
    int count = list_parts(self, spec, rank, parts);
    qsort(parts, (size_t)count, sizeof *parts, lower_first);
    for (int first = 0, end = 0; first < count; first = end) {
        lane made = {parts[first].first, parts[first].end};
        for (end = first + 1; end < count && parts[end].first < made.end; end++)
            made.end = MAX(made.end, parts[end].end);
        for (const page_part *part = parts + first; part < parts + end; part++) {
            op_pages *to = &self->ops[part->op];
            to->offset = lane_offset(made, spec->pages, 0) + (part->first - made.first);
            to->layout.page_bytes = made.end - made.first;
        }
        self->lanes[self->lane_count++] = made;
        self->page_bytes = made.end;
    }
    return true;
}
