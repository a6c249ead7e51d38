/* What the schemes share in reading a module: which of its weights each scale is for. */
#include "base/numbers.h"
#include "readers/module.h"

/* The last block may be short, so a shape alone does not give a block's size. */
static bool take_group(const module_tensors *m, const module_group *group, stored_matrix *to) {
    to->scale_rows = MAX(group->block_rows, 1);
    to->base.format.block = group->format.block;
    return to->scales.rows == DIVIDE_UP(m->rows, to->scale_rows) &&
           to->scales.columns == DIVIDE_UP(m->columns, group->format.block);
}

/* The rows that share each of a column of scales: one, all, or those of a stack's gate or up. */
static int rows_sharing(const module_tensors *m, const grid *scales) {
    bool halves = scales->rows == 2 && m->stacked_experts && m->in_halves;
    bool fits = scales->rows == m->rows || scales->rows == 1 || halves;
    return scales->columns == 1 && fits ? m->rows / scales->rows : 0;
}

static bool find_declared_blocks(const module_tensors *m, stored_matrix *to) {
    const quantization *q = m->finder->quantization;
    if (m->group && take_group(m, m->group, to))
        return true;
    /* A grid that has lost a row or a column must not pass for a scale of a row, or of all. */
    bool whole_rows = to->scales.tensor->dimensions < 2 + (m->stacked_experts > 0) ||
                      (m->group && m->group->block_rows > 1 && to->scales.rows == m->rows);
    for (int i = 0; i < q->group_count; i++) {
        if (take_group(m, &q->groups[i], to))
            return true;
        whole_rows |= q->groups[i].format.block == WHOLE_ROW;
    }
    to->base.format.block = WHOLE_ROW;
    to->scale_rows = rows_sharing(m, &to->scales);
    if (whole_rows && to->scale_rows)
        return true;
    if (!m->group)
        return module_refuse(m, to->scales.tensor, "fits no size of block that the config names");
    return module_check_shape(m, &to->scales, DIVIDE_UP(m->rows, MAX(m->group->block_rows, 1)),
                              DIVIDE_UP(m->columns, m->group->format.block));
}

static bool find_indexed_blocks(const module_tensors *m, stored_matrix *to) {
    const grid *index = &to->index;
    int blocks = to->scales.columns, first_run = 0;
    if (!module_check_shape(m, index, m->columns, 1) ||
        !module_check_shape(m, &to->scales, m->rows, blocks))
        return false;
    while (first_run < m->columns && grid_word(index, first_run, 0) == 0)
        first_run++;
    bool in_order = first_run > 0 && DIVIDE_UP(m->columns, first_run) == blocks;
    for (int column = 0; column < m->columns; column++) {
        uint32_t block = grid_word(index, column, 0);
        if (block >= (uint32_t)blocks)
            return FAIL(m->finder->error, INFER_ERROR_FILE,
                        "%s: tensor %s has the index %d, which is out of range: %s has %d groups",
                        index->tensor->path, index->tensor->name, (int32_t)block,
                        to->scales.tensor->name, blocks);
        in_order = in_order && block == (uint32_t)(column / first_run);
    }
    safetensors_release(index->data, (size_t)m->columns * sizeof(uint32_t));
    weight_format *format = &to->base.format;
    if (!m->group || !take_group(m, m->group, to))
        format->block = blocks == 1 ? WHOLE_ROW : DIVIDE_UP(m->columns, blocks);
    to->scale_rows = 1;
    if (in_order) {
        format->block = blocks == 1 ? format->block : first_run;
        to->index.tensor = NULL;
        return true;
    }
    format->indexed_blocks = blocks;
    return blocks <= UINT16_MAX ||
           module_refuse(m, to->scales.tensor, "has more groups than the limit of 65,535");
}

bool module_find_blocks(const module_tensors *m, stored_matrix *to) {
    const tensor *scales = to->scales.tensor;
    weight_format *format = &to->base.format;
    to->scale_type = scales->is_float ? scales->type : DTYPE_E8M0;
    format->scale = format->element == DTYPE_E4M3 ? DTYPE_F32 : to->scale_type;
    return to->index.tensor ? find_indexed_blocks(m, to) : find_declared_blocks(m, to);
}

bool module_take_bytes(const module_tensors *m, const char *types, const char *scales,
                       stored_matrix *to) {
    if (!module_take(m, "weight", types, &to->elements))
        return false;
    bool integers = grid_has_type(&to->elements, "I8");
    to->base.format.element = integers ? DTYPE_I8 : DTYPE_E4M3;
    return module_check_shape(m, &to->elements, m->rows, m->columns) &&
           module_take(m, scales, integers ? FLOAT_TYPES : FLOAT_TYPES ", F8_E8M0", &to->scales) &&
           module_find_blocks(m, to);
}

bool module_take_fp4(const module_tensors *m, const char *elements, const char *scales,
                     const char *global, stored_matrix *to) {
    const weight_format *format = &to->base.format;
    to->scale_type = format->scale;
    to->scale_rows = 1;
    if (!module_take(m, elements, "U8", &to->elements) ||
        !module_check_shape(m, &to->elements, m->rows, DIVIDE_UP(m->columns, 2)) ||
        !module_take(m, scales, format->scale == DTYPE_E4M3 ? "F8_E4M3" : "U8, F8_E8M0",
                     &to->scales) ||
        !module_check_shape(m, &to->scales, m->rows, DIVIDE_UP(m->columns, format->block)))
        return false;
    if (!global)
        return true;
    if (!module_take(m, global, FLOAT_TYPES, &to->row_scales))
        return false;
    to->row_scale_rows = rows_sharing(m, &to->row_scales);
    return to->row_scale_rows || module_check_shape(m, &to->row_scales, 1, 1);
}
