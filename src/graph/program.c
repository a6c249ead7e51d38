#include "graph/program.h"

op op_blank(op_kind kind) {
    op blank = {.kind = kind, .module = NONE, .layer = NONE, .axis = NONE};
    for (int i = 0; i < MAX_INPUTS; i++)
        blank.inputs[i] = NONE;
    for (int i = 0; i < MAX_WEIGHTS; i++)
        blank.weights[i] = NONE;
    return blank;
}

int weight_columns(const program *self, const weight *which) {
    return which->columns == NONE ? 1 : self->axes[which->columns].channels;
}

int weight_blocks(const program *self, const weight *which) {
    return which->experts == NONE ? 1 : self->axes[which->experts].channels;
}

const op *program_find(const program *self, op_kind kind) {
    for (const op *o = self->ops; o < self->ops + self->op_count; o++)
        if (o->kind == kind)
            return o;
    return NULL;
}

int program_short_context(const program *self) {
    for (const weight *w = self->weights; w < self->weights + self->weight_count; w++)
        if (w->long_constant)
            return w->short_context;
    return 0;
}

uint64_t program_parameters(const program *self) {
    uint64_t count = 0;
    for (const weight *w = self->weights; w < self->weights + self->weight_count; w++)
        if (w->kind != WEIGHT_CONSTANT && w->tied_to == NONE && count <= MAX_PARAMETERS)
            count += (uint64_t)self->axes[w->rows].channels * (uint64_t)weight_columns(self, w) *
                     (uint64_t)weight_blocks(self, w);
    return count;
}
