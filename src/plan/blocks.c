/* A block is a set of ops that are joined by values or weights on axes of heads or widths. */
#include "plan/dealer.h"

typedef struct {
    const program *model;
    program *made;
    arena *memory;
    infer_error *error;
    value *parents;   /* [ops]: a forest, with a tree for each block */
    value *users;     /* [weights]: the first op that has it, plus one */
    axis_id *origins; /* [axes] */
    value *blocks;    /* [axes]: the root of the block that has each; NONE for the model's own */
} separator;

static bool is_in_block(const program *p, axis_id id) {
    return id != NONE && (p->axes[id].kind == AXIS_HEADS || p->axes[id].kind == AXIS_INNER);
}

static value root_of(const separator *s, value x) {
    while (s->parents[x] != x)
        x = s->parents[x] = s->parents[s->parents[x]];
    return x;
}

static void join(const separator *s, value a, value b) {
    value root = root_of(s, b);
    s->parents[root_of(s, a)] = root;
}

static void find_blocks(const separator *s) {
    const program *p = s->model;
    for (value x = 0; x < p->op_count; x++) {
        const op *o = &p->ops[x];
        s->parents[x] = x;
        for (int i = 0; i < MAX_INPUTS && o->inputs[i] != NONE; i++)
            if (is_in_block(p, p->ops[o->inputs[i]].axis))
                join(s, x, o->inputs[i]);
        for (int i = 0; i < MAX_WEIGHTS; i++) {
            const weight *w = o->weights[i] == NONE ? NULL : &p->weights[o->weights[i]];
            if (!w || !(is_in_block(p, w->rows) || is_in_block(p, w->columns) ||
                        is_in_block(p, w->experts)))
                continue;
            if (!s->users[o->weights[i]])
                s->users[o->weights[i]] = x + 1;
            join(s, x, s->users[o->weights[i]] - 1);
        }
    }
}

static bool add_axis(separator *s, axis copy, axis_id origin, value block) {
    size_t count = (size_t)s->made->axis_count++;
    axis **axes = &s->made->axes;
    if (!(*axes = arena_extend(s->memory, *axes, count, sizeof copy, s->error)) ||
        !(s->origins = arena_extend(s->memory, s->origins, count, sizeof origin, s->error)) ||
        !(s->blocks = arena_extend(s->memory, s->blocks, count, sizeof block, s->error)))
        return false;
    (*axes)[count] = copy;
    s->origins[count] = origin;
    s->blocks[count] = block;
    return true;
}

/* Turns one of the model's axes into the block's copy. A leader's comes before its followers'. */
static bool take_copy(separator *s, value block, axis_id *id) {
    axis_id origin = *id;
    if (!is_in_block(s->model, origin))
        return true;
    for (*id = s->made->axis_count - 1; *id > origin; --*id)
        if (s->blocks[*id] == block && s->origins[*id] == origin)
            return true;
    axis copy = s->model->axes[origin];
    if (!take_copy(s, block, &copy.leader))
        return false;
    *id = s->made->axis_count;
    return add_axis(s, copy, origin, block);
}

static bool give_copies(separator *s) {
    program *p = s->made;
    bool ok = s->model->axis_count > 0;
    for (axis_id id = 0; ok && id < s->model->axis_count; id++)
        ok = add_axis(s, s->model->axes[id], id, NONE);
    for (value x = 0; ok && x < p->op_count; x++) {
        value block = root_of(s, x);
        p->ops[x] = s->model->ops[x];
        ok = take_copy(s, block, &p->ops[x].axis);
        for (int i = 0; ok && i < MAX_WEIGHTS; i++) {
            weight_id id = p->ops[x].weights[i];
            if (id != NONE && s->users[id] == x + 1)
                ok = take_copy(s, block, &p->weights[id].rows) &&
                     take_copy(s, block, &p->weights[id].columns) &&
                     take_copy(s, block, &p->weights[id].experts);
        }
    }
    return ok;
}

axis_id *separate_blocks(program *p, arena *memory, infer_error *error) {
    const program model = *p;
    size_t ops = (size_t)p->op_count, weights = (size_t)p->weight_count;
    separator s = {&model, p, memory, error, .parents = ARENA_NEW(memory, value, ops, error)};
    s.users = ARENA_NEW(memory, value, weights, error);
    p->ops = ARENA_NEW(memory, op, ops, error);
    p->weights = ARENA_NEW(memory, weight, weights, error);
    p->axis_count = 0;
    if (!s.parents || !s.users || !p->ops || !p->weights)
        return NULL;
    for (size_t id = 0; id < weights; id++)
        p->weights[id] = model.weights[id];
    find_blocks(&s);
    return give_copies(&s) ? s.origins : NULL;
}
