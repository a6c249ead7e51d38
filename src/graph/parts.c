#include "graph/parts.h"

#include <string.h>

/* Returns the new element's index, or NONE. */
static int append(builder *b, void *array_address, int *count, const void *element, size_t size) {
    char *array;
    memcpy(&array, array_address, sizeof array);
    array = builder_ok(b) ? arena_extend(b->memory, array, (size_t)*count, size, b->error) : NULL;
    if (!array)
        return NONE;
    memcpy(array_address, &array, sizeof array);
    memcpy(array + (size_t)*count * size, element, size);
    return (*count)++;
}

#define APPEND(b, array, count, element)                                                           \
    append(b, &(b)->program.array, &(b)->program.count, &(element), sizeof(element))

const char *builder_name(builder *b, const char *name, const char *suffix) {
    const char *full = arena_format(b->memory, b->error, "%s%s%s", b->scope, name, suffix);
    return full ? full : "";
}

int builder_channels(const builder *b, axis_id id) {
    return builder_ok(b) ? b->program.axes[id].channels : 1;
}

axis_id builder_add_axis(builder *b, axis fresh) {
    return APPEND(b, axes, axis_count, fresh);
}

axis_id builder_whole_axis(builder *b, const char *name, int channels) {
    for (axis_id id = 0; id < b->program.axis_count; id++)
        if (b->program.axes[id].channels == channels && strcmp(b->program.axes[id].name, name) == 0)
            return id;
    return builder_add_axis(b, (axis){name, AXIS_WHOLE, channels, 1, channels, 0, NONE});
}

weight builder_tensor(builder *b, weight_kind kind, const char *name, const char *suffix,
                      axis_id rows, axis_id columns) {
    shape whole = {1, {builder_channels(b, rows)}};
    if (columns != NONE)
        whole.sizes[whole.count++] = builder_channels(b, columns);
    weight fresh = {.kind = kind,
                    .published = {builder_name(b, name, suffix), .shape = whole},
                    .rows = rows,
                    .columns = columns,
                    .experts = NONE,
                    .tied_to = NONE};
    fresh.module = weight_is_matrix(&fresh) ? b->program.module_count - 1 : NONE;
    return fresh;
}

weight_id builder_add_weight(builder *b, weight fresh) {
    return APPEND(b, weights, weight_count, fresh);
}

weight_id builder_add_vector(builder *b, weight_kind kind, const char *name, axis_id channels) {
    return builder_add_weight(b, builder_tensor(b, kind, name, "", channels, NONE));
}

weight_id builder_gain(builder *b, const char *name, const char *suffix, axis_id channels) {
    weight_kind kind = b->gains_less_1 ? WEIGHT_GAIN_LESS_1 : WEIGHT_GAIN;
    return builder_add_weight(b, builder_tensor(b, kind, name, suffix, channels, NONE));
}

weight_id builder_add_part(builder *b, weight part, int first_row, int tensor_rows) {
    part.published.first_row = first_row;
    part.published.shape.sizes[0] = tensor_rows;
    return builder_add_weight(b, part);
}

module_id builder_add_module(builder *b, module_kind kind, const char *name, axis_id in,
                             axis_id out) {
    module fresh = {builder_name(b, name, ""), NULL, kind, b->layer, in, out, false};
    return APPEND(b, modules, module_count, fresh);
}

void builder_add_alias(builder *b, prefix_alias fresh) {
    APPEND(b, aliases, alias_count, fresh);
}

void leave_unused(builder *b, const char *prefix) {
    APPEND(b, unused, unused_count, prefix);
}

void leave_module_unused(builder *b, const char *name) {
    leave_unused(b, builder_name(b, name, "."));
}

op builder_op(const builder *b, op_kind kind, value x) {
    op fresh = op_blank(kind);
    fresh.inputs[0] = x;
    if (builder_ok(b)) {
        fresh.axis = b->program.ops[x].axis;
        fresh.rows = b->program.ops[x].rows;
    }
    return fresh;
}

value builder_emit(builder *b, op fresh) {
    fresh.layer = b->layer;
    return APPEND(b, ops, op_count, fresh);
}
