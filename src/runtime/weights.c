#include "runtime/weights.h"

#include "readers/formats.h"
#include "runtime/fusion.h"

/* Slices that are concatenated by rows, and held as one matrix or array. */
typedef struct {
    load parts[MAX_JOINED];
    int count, rows;
} concatenation;

static const weight *weight_of(const runtime_spec *spec, weight_id id) {
    return &spec->plan->program.weights[id];
}

matrix_use weights_use_of(const weight *w) {
    if (w->kind == WEIGHT_EXACT_MATRIX)
        return USE_EXACT;
    return w->experts == NONE ? USE_DENSE : USE_EXPERTS;
}

weight_format weights_held_format(const runtime_spec *spec, weight_id id) {
    return spec->backend
        ->choose_format(0, 0, spec->sources[id].format, weights_use_of(weight_of(spec, id)))
        .format;
}

bool weights_are_held_alike(const runtime_spec *spec, weight_id a, weight_id b) {
    weight_format held = weights_held_format(spec, a);
    return weights_use_of(weight_of(spec, a)) == weights_use_of(weight_of(spec, b)) &&
           formats_equal(held, weights_held_format(spec, b)) &&
           (!held.indexed_blocks || spec->sources[a].index_class == spec->sources[b].index_class);
}

/* An expert's gate and up must be one matrix, even if they are stored differently. */
static weight_format joint_format(const runtime_spec *spec, const concatenation *whole) {
    weight_id a = whole->parts[0].weight, b = whole->parts[whole->count - 1].weight;
    const weight_source *first = &spec->sources[a], *last = &spec->sources[b];
    if (weights_are_held_alike(spec, a, b))
        return first->format;
    if (first->index_class != last->index_class)
        return plain_format(DTYPE_F32);
    return format_covering(first->format, last->format,
                           weight_columns(&spec->plan->program, weight_of(spec, a)));
}

void weights_list_format(const runtime_spec *spec, const load *item, quantized_limits *held) {
    const matrix *m = &item->matrices.first;
    if (format_is_plain(m->format))
        return;
    format_use use = {m->format, weights_use_of(weight_of(spec, item->weight)) == USE_EXPERTS};
    if (!use.in_experts)
        held->most_weights = MAX(held->most_weights, (size_t)m->rows * (size_t)m->columns);
    for (const format_use *old = held->uses; old < held->uses + held->count; old++)
        if (formats_equal(old->format, use.format) && old->in_experts == use.in_experts)
            return;
    if (held->count < MAX_LISTED_FORMATS)
        held->uses[held->count++] = use;
}

static void add_loads(weight_placer *self, const concatenation *whole, load to) {
    for (const load *part = whole->parts; part < whole->parts + whole->count; part++) {
        to.weight = part->weight;
        to.slice = part->slice;
        if (slice_elements(to.slice) > 0) {
            self->placed[to.weight] = &self->loads[self->load_count];
            self->loads[self->load_count++] = to;
        }
        to.first_row += range_size(to.slice.rows);
    }
}

static matrix_stack place_matrices(weight_placer *self, const op *user,
                                   const concatenation *whole) {
    const runtime_spec *spec = self->spec;
    const load *first = &whole->parts[0];
    weight_id table = weight_of(spec, first->weight)->tied_to;
    if (spec->sources[first->weight].tied && self->placed[table] &&
        plan_reuses_embedding(spec->plan, user, first->weight))
        return self->placed[table]->matrices;

    weight_format stored = format_of_slice(joint_format(spec, whole), first->slice.columns);
    matrix held =
        spec->backend->choose_format(whole->rows, range_size(first->slice.columns), stored,
                                     weights_use_of(weight_of(spec, first->weight)));
    matrix_stack stack = {held, ROUND_UP(spec->backend->matrix_bytes(&held), DEVICE_ALIGNMENT)};
    stack.first.data = region_take(self->memory, REGION_WEIGHTS,
                                   stack.stride * (size_t)range_size(first->slice.experts));
    add_loads(self, whole, (load){.matrices = stack});
    return stack;
}

static const float *place_floats(weight_placer *self, const concatenation *whole) {
    const load *first = &whole->parts[0];
    if (whole->rows == 0 || range_size(first->slice.experts) == 0)
        return NULL;
    if (self->placed[first->weight])
        return self->placed[first->weight]->floats;
    size_t count = (size_t)whole->rows * (size_t)range_size(first->slice.columns) *
                   (size_t)range_size(first->slice.experts);
    float *floats = region_take(self->memory, REGION_WEIGHTS, count * sizeof(float));
    add_loads(self, whole, (load){.floats = floats, .array_rows = whole->rows});
    return floats;
}

void weights_place(weight_placer *self, const op_shard *shards, int count, op_memory *at) {
    const op *first = shards->op;
    concatenation whole = {0};
    for (int i = 0; i < MAX_WEIGHTS; i++) {
        if (first->weights[i] == NONE)
            continue;
        for (const op_shard *s = shards; s < shards + count; s++) {
            whole.parts[whole.count++] =
                (load){.weight = s->op->weights[i], .slice = s->weights[i]};
            whole.rows += range_size(s->weights[i].rows);
        }
        if (OP_TABLE[first->kind].weights[i].above_next)
            continue;
        if (weight_is_matrix(weight_of(self->spec, first->weights[i])))
            at->matrices[i] = place_matrices(self, first, &whole);
        else
            at->arrays[i] = place_floats(self, &whole);
        whole.count = whole.rows = 0;
    }
}
