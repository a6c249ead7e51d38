#include "readers/module.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/buffer.h"
#include "base/numbers.h"
#include "base/strings.h"
#include "readers/scheme.h"

#define WEIGHT "weight"

/* ---- Names ---- */

tensor_name tensor_name_of(const tensor_ref *where, int expert) {
    tensor_name name;
    const char *star = strchr(where->tensor, '*');
    if (star)
        snprintf(name.text, sizeof name.text, "%.*s%d%s", (int)(star - where->tensor),
                 where->tensor, expert, star + 1);
    else
        snprintf(name.text, sizeof name.text, "%s", where->tensor);
    return name;
}

bool tensor_alias(const prefix_alias *alias, const char *name, tensor_name *other) {
    size_t length = strlen(alias->published);
    return strncmp(name, alias->published, length) == 0 &&
           snprintf(other->text, sizeof other->text, "%s%s", alias->other, name + length) > 0;
}

static tensor_name joined(const char *start, size_t length, const char *joint, const char *end) {
    tensor_name name;
    snprintf(name.text, sizeof name.text, "%.*s%s%s", (int)length, start, joint, end);
    return name;
}

static int find_tensor(const tensor_finder *f, const char *name) {
    int index = checkpoint_find(f->files, name);
    tensor_name other;
    for (int i = 0; index == MAP_ABSENT && i < f->program->alias_count; i++)
        if (tensor_alias(&f->program->aliases[i], name, &other))
            index = checkpoint_find(f->files, other.text);
    return index;
}

static tensor_name part_name(const module_tensors *m, const char *part) {
    const char *plain = m->name.text;
    if (ends_with(plain, "." WEIGHT))
        return joined(plain, strlen(plain) - strlen(WEIGHT), "", part);
    tensor_name in_full = joined(plain, strlen(plain), "_", part);
    if (!starts_with(part, WEIGHT) || find_tensor(m->finder, in_full.text) != MAP_ABSENT)
        return in_full;
    return joined(plain, strlen(plain), "", part + strlen(WEIGHT));
}

static int find_part(const module_tensors *m, const char *part) {
    return find_tensor(m->finder, part_name(m, part).text);
}

const tensor *module_part(const module_tensors *m, const char *part) {
    int index = part ? find_part(m, part) : MAP_ABSENT;
    return index == MAP_ABSENT ? NULL : m->finder->files->tensors[index];
}

static const tensor *take_tensor(const tensor_finder *f, const char *name) {
    int index = find_tensor(f, name);
    if (index == MAP_ABSENT) {
        error_set(f->error, INFER_ERROR_FILE, "%s has no tensor %s, which config.json implies",
                  f->files->path, name);
        return NULL;
    }
    f->uses[index] = TENSOR_USED;
    return f->files->tensors[index];
}

bool tensor_is_activation_scale(const tensor *which) {
    static const char *const ends[] = {"input_scale",      "input_zero_point", "input_global_scale",
                                       "activation_scale", ".output_scale",    "output_zero_point",
                                       ".q_scale",         ".k_scale",         ".v_scale",
                                       ".kv_scale",        ".prob_scale",      ".k_zero_point",
                                       ".v_zero_point",    "k_proj.k_bias",    "v_proj.v_bias"};
    for (size_t i = 0; i < COUNT_OF(ends); i++)
        if (ends_with(which->name, ends[i]))
            return true;
    return false;
}

bool tensor_is_all_zeros(const tensor *which) {
    bool zeros = true;
    if (which->is_float)
        for (size_t i = 0; zeros && i < which->bytes / dtype_size(which->type); i++)
            zeros = dtype_load(which->type, which->data, i) == 0;
    else
        for (size_t i = 0; zeros && i < which->bytes; i++)
            zeros = which->data[i] == 0;
    safetensors_release(which->data, which->bytes);
    return zeros;
}

/* ---- Types and shapes ---- */

bool module_refuse(const module_tensors *m, const tensor *which, const char *cause) {
    return FAIL(m->finder->error, INFER_ERROR_FILE, "%s: tensor %s %s", which->path, which->name,
                cause);
}

static bool refuse_shape(const tensor *found, shape wanted, infer_error *error) {
    buffer shapes = {0};
    for (int i = 0; i < found->dimensions; i++)
        buffer_format(&shapes, "%s%" PRId64, i ? ", " : "", found->sizes[i]);
    buffer_append_text(&shapes, "], but config.json implies [");
    for (int i = 0; i < wanted.count; i++)
        buffer_format(&shapes, "%s%d", i ? ", " : "", wanted.sizes[i]);
    if (buffer_check(&shapes, error))
        error_set(error, INFER_ERROR_FILE, "%s: tensor %s has the shape [%s]", found->path,
                  found->name, shapes.data);
    buffer_free(&shapes);
    return false;
}

bool module_check_shape(const module_tensors *m, const grid *taken, int rows, int columns) {
    if (taken->rows == rows && taken->columns == columns)
        return true;
    bool swapped = taken->down < taken->across;
    shape wanted = {0};
    if (m->stacked_experts)
        wanted.sizes[wanted.count++] = m->stacked_experts;
    wanted.sizes[wanted.count++] = swapped ? columns : rows;
    wanted.sizes[wanted.count++] = swapped ? rows : columns;
    return refuse_shape(taken->tensor, wanted, m->finder->error);
}

static bool is_among(const char *word, const char *list) {
    for (const char *at = list; *at; at += strspn(at, ", ")) {
        size_t length = strcspn(at, ",");
        if (length == strlen(word) && strncmp(at, word, length) == 0)
            return true;
        at += length;
    }
    return false;
}

static int cell_bytes_of(const tensor *which) {
    if (which->is_float)
        return (int)dtype_size(which->type);
    return strcmp(which->type_name, "I64") == 0 ? 8 : strcmp(which->type_name, "I32") == 0 ? 4 : 1;
}

static grid grid_over(const tensor *whole, int block, int rows, int columns, bool transposed) {
    size_t cell = (size_t)cell_bytes_of(whole), row = cell * (size_t)columns;
    grid g = {
        whole, whole->data + (size_t)block * (size_t)rows * row, rows, columns, (int)cell, row,
        cell};
    return transposed ? grid_transposed(g) : g;
}

/* After the experts' dimension, the first is the rows and the others are the columns. One number
 * may serve all the experts. */
bool module_take(const module_tensors *m, const char *part, const char *types, grid *to) {
    const tensor *found = take_tensor(m->finder, part_name(m, part).text);
    if (!found)
        return false;
    if (!is_among(found->type_name, types))
        return FAIL(m->finder->error, INFER_ERROR_UNSUPPORTED,
                    "%s: tensor %s is %s, and %s has only %s there", found->path, found->name,
                    found->type_name, m->finder->quantization->scheme->name, types);
    size_t cell = (size_t)cell_bytes_of(found), bytes = cell;
    bool sound = true;
    for (int i = 0; sound && i < found->dimensions; i++)
        sound = found->sizes[i] > 0 && found->sizes[i] <= CONFIG_MAX_SIZE &&
                !__builtin_mul_overflow(bytes, found->sizes[i], &bytes);
    if (!sound || bytes != found->bytes)
        return module_refuse(m, found, "is empty, or has a shape that disagrees with its bytes");
    int first = m->stacked_experts && bytes > cell;
    if (first && found->sizes[0] != m->stacked_experts)
        return module_refuse(m, found, "has another number of experts than config.json");
    size_t rows = first < found->dimensions ? (size_t)found->sizes[first] : 1;
    size_t columns = bytes / cell / rows / (size_t)(first ? m->stacked_experts : 1);
    if (columns > CONFIG_MAX_SIZE)
        return module_refuse(m, found, "has too many columns");
    *to = grid_over(found, first ? m->expert : 0, (int)rows, (int)columns,
                    m->transposed && found->dimensions > first + 1);
    return true;
}

/* ---- Readers ---- */

static bool describe_plain(const module_tensors *m, const tensor_ref *where, stored_matrix *to) {
    infer_error *error = m->finder->error;
    const tensor *found = take_tensor(m->finder, m->name.text);
    if (!found)
        return false;
    if (!found->is_float)
        return FAIL(error, INFER_ERROR_UNSUPPORTED,
                    "%s: tensor %s is %s, and only BF16, F16 and F32 are supported %s", found->path,
                    found->name, found->type_name,
                    m->finder->quantization->scheme ? "there"
                                                    : "where no config file names a quantization");
    bool same = found->dimensions == where->shape.count;
    for (int i = 0; same && i < where->shape.count; i++)
        same = found->sizes[i] == where->shape.sizes[i];
    if (!same)
        return refuse_shape(found, where->shape, error);
    to->base.format = plain_format(found->type);
    to->elements = m->transposed ? grid_over(found, m->expert, m->columns, m->rows, true)
                                 : grid_over(found, m->expert, m->rows, m->columns, false);
    return true;
}

static bool is_quantized(const module_tensors *m) {
    const scheme *how = m->finder->quantization->scheme;
    if (!how)
        return false;
    const tensor *plain = module_part(m, WEIGHT);
    return module_part(m, how->packed) || (how->reads_weight && plain && !plain->is_float);
}

/* Tensors that change what a matrix computes, and so cannot be left unused. */
static bool check_other_parts(const module_tensors *m, bool quantized) {
    static const char *const scales[] = {"weight_scale", "weight_scale_inv"};
    static const char *const packed[] = {"qweight", "weight_packed", "blocks"};
    const tensor_finder *f = m->finder;
    for (size_t i = 0; !quantized && i < COUNT_OF(packed); i++)
        if (!module_part(m, WEIGHT) && module_part(m, packed[i]))
            return module_refuse(m, module_part(m, packed[i]),
                                 "is quantized, but no config file names its scheme");
    if (!f->quantization->scheme)
        return true;
    for (size_t i = 0; !quantized && i < COUNT_OF(scales); i++)
        if (module_part(m, WEIGHT) && module_part(m, WEIGHT)->is_float && module_part(m, scales[i]))
            return module_refuse(m, module_part(m, scales[i]),
                                 "is the scale of a weight that is not stored quantized");
    const tensor *input_scales = module_part(m, "pre_quant_scale");
    return !input_scales || FAIL(f->error, INFER_ERROR_UNSUPPORTED,
                                 "%s: tensor %s rescales a module's input, which is not supported",
                                 input_scales->path, input_scales->name);
}

static void mark_bias(const module_tensors *m) {
    int bias = find_part(m, "bias");
    if (bias != MAP_ABSENT && m->finder->uses[bias] == TENSOR_UNUSED)
        m->finder->uses[bias] = TENSOR_BIAS_OF_USED;
}

bool module_is_stored(const tensor_finder *f, const tensor_ref *where) {
    if (!where->tensor)
        return false;
    module_tensors m = {f, .name = tensor_name_of(where, 0)};
    return find_tensor(f, m.name.text) != MAP_ABSENT || is_quantized(&m);
}

static tensor_ref as_stored(const tensor_finder *f, const tensor_ref *where) {
    int index = where->either_way ? find_tensor(f, where->tensor) : MAP_ABSENT;
    const tensor *found = index == MAP_ABSENT ? NULL : f->files->tensors[index];
    const int *sizes = where->shape.sizes;
    if (!found || found->dimensions != MAX_DIMENSIONS || found->sizes[1] != sizes[2] ||
        found->sizes[2] != sizes[1])
        return *where;
    return (tensor_ref){where->tensor,
                        {MAX_DIMENSIONS, {sizes[0], sizes[2], sizes[1]}},
                        .first_row = where->first_row};
}

static module_tensors tensors_of(const tensor_finder *f, const weight *w, const tensor_ref *where,
                                 int expert) {
    const program *p = f->program;
    module_tensors m = {f, tensor_name_of(where, expert), .transposed = where->transposed};
    if (w->experts != NONE && !strchr(where->tensor, '*')) {
        m.expert = expert;
        m.stacked_experts = weight_blocks(p, w);
    }
    int64_t numbers = 1;
    for (int i = 0; i < where->shape.count; i++)
        numbers *= where->shape.sizes[i];
    int across = m.transposed ? where->shape.sizes[where->shape.count - 1] : weight_columns(p, w);
    int down = (int)(numbers / across / MAX(m.stacked_experts, 1));
    m.rows = m.transposed ? across : down;
    m.columns = m.transposed ? down : across;
    m.in_halves = !where->run_rows && m.rows == 2 * p->axes[w->rows].channels;
    return m;
}

/* A tensor of two dimensions is quantized as one matrix, whatever a model makes of it. Returns the
 * row at which its block for this expert or head starts. */
static int take_as_one_matrix(module_tensors *m, const tensor_ref *where) {
    int first = m->expert * (m->transposed ? m->columns : m->rows);
    *m = (module_tensors){m->finder, m->name, .rows = where->shape.sizes[0],
                          .columns = where->shape.sizes[1]};
    return first;
}

/* The lists name a module as the checkpoint does. Only experts may go by either name. */
static const module_group *group_as_stored(const tensor_finder *f, weight w,
                                           const tensor_ref *where, int expert) {
    if (w.experts == NONE) {
        w.published = *where;
        w.other.tensor = NULL;
    }
    return quantization_group(f->quantization, f->search, f->program, &w, expert);
}

const reader *module_open(const tensor_finder *f, const weight *w, const tensor_ref *named,
                          int expert) {
    const tensor_ref where = as_stored(f, named);
    module_tensors m = tensors_of(f, w, &where, expert);
    stored_matrix *stored = ARENA_NEW(f->memory, stored_matrix, 1, f->error);
    bool quantized = weight_is_matrix(w) && is_quantized(&m);
    if (!stored || (weight_is_matrix(w) && !check_other_parts(&m, quantized)))
        return NULL;
    mark_bias(&m);
    bool is_one_matrix = quantized && where.shape.count == 2;
    int first_row = is_one_matrix ? take_as_one_matrix(&m, &where) : 0;
    if (quantized)
        m.group = group_as_stored(f, *w, &where, expert);
    if (f->search->failed || !(quantized ? f->quantization->scheme->describe(&m, stored)
                                         : describe_plain(&m, &where, stored)))
        return NULL;
    bool across_blocks = is_one_matrix && where.transposed;
    int columns = weight_columns(f->program, w);
    row_map rows = {where.first_row, where.run_rows, where.run_step};
    stored->base.columns = across_blocks ? m.columns : columns;
    stored->rows = across_blocks ? (row_map){0} : rows;
    stored->rows.first += first_row;
    stored_matrix_finish(stored);
    if (!across_blocks)
        return &stored->base;
    transposed_matrix *transposed = ARENA_NEW(f->memory, transposed_matrix, 1, f->error);
    if (!transposed)
        return NULL;
    *transposed = transpose_of(&stored->base, rows, columns);
    return &transposed->base;
}
