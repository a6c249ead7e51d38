/* Finds the ranks whose slices have the same sizes, so that only one of them need be measured. */
#include "base/numbers.h"
#include "plan/plan.h"
#include "readers/formats.h"

static bool same_size(const infer_range *ranges, int a, int b) {
    return !ranges || range_size(ranges[a]) == range_size(ranges[b]);
}

/* A slice's format depends on where in a block it starts, and an expert's bias goes with the first
 * slice of its width. */
static bool starts_alike(const sharding *self, const op *o, weight_id id, int a, int b) {
    const weight *w = &self->program.weights[id];
    if (format_is_plain(w->format) && w->experts == NONE)
        return true;
    const infer_range *cut = plan_cuts(self, o, id).columns;
    return !cut ||
           ((cut[a].first == 0) == (cut[b].first == 0) &&
            formats_equal(format_of_slice(w->format, cut[a]), format_of_slice(w->format, cut[b])));
}

static bool are_alike(const sharding *self, int a, int b) {
    const program *p = &self->program;
    for (axis_id id = 0; id < p->axis_count; id++)
        if (!same_size(plan_ranges(self, id), a, b))
            return false;
    infer_range ops = plan_stage(self, a)->ops;
    for (const op *o = p->ops + ops.first; o < p->ops + ops.end; o++) {
        if (o->kind == OP_EXPERTS && !(same_size(self->experts[o->module].experts, a, b) &&
                                       same_size(self->experts[o->module].widths, a, b)))
            return false;
        for (int i = 0; i < MAX_WEIGHTS; i++)
            if (o->weights[i] != NONE && !starts_alike(self, o, o->weights[i], a, b))
                return false;
    }
    return true;
}

/* A stage's first rank is like no other, as it has the biases of sums. */
void plan_find_alike(sharding *self) {
    for (int rank = 0; rank < self->ranks; rank++) {
        int other = MIN(rank - rank % self->tp + 1, rank);
        while (other < rank && (self->first_alike[other] != other || !are_alike(self, other, rank)))
            other++;
        self->first_alike[rank] = other;
    }
}
