/* Which matrices keep 8 bits where the rest get 4. docs/quantization.md has the measurements. */
#include "base/numbers.h"
#include "readers/quantizer.h"

/* Models below this many parameters lose the most to rounding, and their bytes cost little. */
#define SMALL_MODEL 500000000

/* Each of these is one part in so many. */
enum {
    NARROW_PROJECTION = 4, /* of the hidden width */
    CHEAP_VOCABULARY = 8,  /* of the parameters */
    LAST_LAYERS = 16,
    LAST_LAYERS_IF_SMALL = 6,
};

typedef struct {
    program *program;
    bool small, cheap_vocabulary;
    int hidden, first_late_layer;
} policy;

static policy policy_for(program *p) {
    const module *embedding = &p->modules[0];
    uint64_t parameters = program_parameters(p);
    int hidden = p->axes[embedding->out].channels, layers = 0;
    for (const module *m = p->modules; m < p->modules + p->module_count; m++)
        layers = MAX(layers, m->layer + 1);
    uint64_t table = (uint64_t)p->axes[embedding->in].channels * (uint64_t)hidden;
    bool small = parameters < SMALL_MODEL;
    return (policy){p, small, table * CHEAP_VOCABULARY <= parameters, hidden,
                    layers - layers / (small ? LAST_LAYERS_IF_SMALL : LAST_LAYERS)};
}

static bool is_sensitive(const policy *rules, const op *user, const weight *w) {
    const program *p = rules->program;
    if (user->kind == OP_EXPERTS)
        return false;
    const axis *rows = &p->axes[w->rows], *columns = &p->axes[w->columns];
    if (rows->kind == AXIS_VOCABULARY)
        return rules->small || rules->cheap_vocabulary;
    if (rows->kind == AXIS_INNER || columns->kind == AXIS_INNER)
        return p->modules[user->module].layer >= rules->first_late_layer;
    return rows->channels <= rules->hidden / NARROW_PROJECTION;
}

static void keep_8_bits_behind(program *p, value x) {
    while (x != NONE && p->ops[x].kind != OP_LINEAR)
        x = p->ops[x].inputs[SOLE];
    weight *w = x == NONE ? NULL : &p->weights[p->ops[x].weights[LINEAR_MATRIX]];
    if (w && w->quantized_at_load)
        w->format = quantizer_format(DTYPE_I8);
}

bool quantizer_choose_formats(program *p, dtype element, arena *memory, infer_error *error) {
    weight *weights = ARENA_NEW(memory, weight, (size_t)p->weight_count, error);
    if (!weights)
        return false;
    p->weights = memcpy(weights, p->weights, (size_t)p->weight_count * sizeof *weights);
    policy rules = policy_for(p);
    for (const op *o = p->ops; o < p->ops + p->op_count; o++) {
        for (int i = 0; i < MAX_WEIGHTS; i++) {
            weight *w = o->weights[i] == NONE ? NULL : &weights[o->weights[i]];
            /* MLA's kernels take only plain matrices. */
            if (!w || w->kind != WEIGHT_MATRIX || weight_is_by_head(p, w))
                continue;
            w->quantized_at_load = true;
            w->format = quantizer_format(is_sensitive(&rules, o, w) ? DTYPE_I8 : element);
        }
        if (o->kind == OP_MLA)
            keep_8_bits_behind(p, o->inputs[MLA_COMPRESSED]);
        if (o->kind == OP_ATTENTION) {
            keep_8_bits_behind(p, o->inputs[ATTENTION_V]);
            keep_8_bits_behind(p, rules.small ? o->inputs[ATTENTION_K] : NONE);
        }
    }
    return true;
}
