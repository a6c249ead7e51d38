#include "readers/quantization.h"

#include "base/file.h"
#include "base/numbers.h"
#include "readers/formats.h"
#include "readers/scheme.h"

static const scheme *const SCHEMES[] = {&AWQ, &COMPRESSED_TENSORS, &FP8, &GPTQ, &MODELOPT, &MXFP4};

/* ---- The files ---- */

static config find_section(const config *c) {
    static const char *const keys[] = {"quantization_config", "compression_config"};
    const config levels[] = {config_within(c, c->outer), *c};
    for (size_t key = 0; key < COUNT_OF(keys); key++) {
        for (size_t level = 0; level < COUNT_OF(levels); level++) {
            config section = declared_object(&levels[level], keys[key]);
            if (section.root && section.root->count > 0)
                return section;
        }
    }
    return config_within(c, NULL);
}

static const scheme *named_scheme(const config *c, arena *memory) {
    const char *names = SCHEMES[0]->name;
    for (size_t i = 1; names && i < COUNT_OF(SCHEMES); i++)
        names = arena_format(memory, c->error, "%s, %s", names, SCHEMES[i]->name);
    int place = names ? declared_choice(c, "quant_method", names) : NONE;
    return place == NONE ? NULL : SCHEMES[place];
}

static const scheme *scheme_of_section(const config *section, arena *memory) {
    if (config_node(section, "quant_method"))
        return named_scheme(section, memory);
    if (json_get(section->root, "quant_algo") || json_get(section->root, "quantization"))
        return &MODELOPT;
    bool bits_and_bytes =
        json_get(section->root, "load_in_4bit") || json_get(section->root, "load_in_8bit");
    config_refuse(section, INFER_ERROR_UNSUPPORTED, "", "%s is not supported",
                  bits_and_bytes ? "quantization by bitsandbytes"
                                 : "a quantization_config with no quant_method");
    return NULL;
}

static bool open_side_file(declaration *d, const char *folder, const char *name) {
    const char *path = arena_format(d->memory, d->section.error, "%s/%s", folder, name);
    return path && file_exists(path) && config_open(&d->side_file, d->memory, folder, name);
}

static const scheme *find_scheme(declaration *d, const char *folder) {
    if (d->section.root) {
        const scheme *named = scheme_of_section(&d->section, d->memory);
        if (named && named->side_file)
            open_side_file(d, folder, named->side_file);
        return named;
    }
    for (size_t i = 0; i < COUNT_OF(SCHEMES) && d->section.error->status == INFER_OK; i++) {
        if (!SCHEMES[i]->side_file || !open_side_file(d, folder, SCHEMES[i]->side_file))
            continue;
        d->section = d->side_file;
        return config_node(&d->section, "quant_method") ? named_scheme(&d->section, d->memory)
                                                        : SCHEMES[i];
    }
    return NULL;
}

bool quantization_has(const quantization *self, dtype element) {
    for (int i = 0; i < self->group_count; i++)
        if (self->groups[i].format.element == element)
            return true;
    return false;
}

static const char *label_of(const quantization *self, arena *memory, infer_error *error) {
    static const char *const names[DTYPES] = {
        [DTYPE_E4M3] = "fp8", [DTYPE_E2M1] = "fp4", [DTYPE_I8] = "int8", [DTYPE_I4] = "int4"};
    const char *label = self->scheme->name;
    for (dtype element = 0; label && (int)element < DTYPES; element++)
        if (names[element] && quantization_has(self, element) && !strstr(label, names[element]))
            label = arena_format(memory, error, "%s %s", label, names[element]);
    return label;
}

bool quantization_read(quantization *self, arena *memory, const config *c, const char *folder,
                       dtype plain_type) {
    *self = (quantization){.linears = NONE, .experts = NONE, .head = NONE, .embedding = NONE};
    declaration d = {self, memory, find_section(c), config_within(c, NULL), plain_type};
    self->in_config = d.section.root != NULL;
    self->scheme = c->error->status == INFER_OK ? find_scheme(&d, folder) : NULL;
    self->path = d.section.path;
    if (self->scheme && c->error->status == INFER_OK)
        self->scheme->declare(&d);
    if (self->scheme && self->group_count > 0 && c->error->status == INFER_OK)
        self->label = label_of(self, memory, c->error);
    module_list_finish(&self->targets);
    module_list_finish(&self->skipped);
    module_list_finish(&self->only);
    return c->error->status == INFER_OK;
}

/* ---- Modules ---- */

static int find_aliased(const module_list *list, name_search *search, const program *p,
                        const char *name) {
    int result = module_list_find(list, search, name);
    tensor_name other;
    for (int i = 0; result == NO_MATCH && i < p->alias_count; i++)
        if (tensor_alias(&p->aliases[i], name, &other))
            result = module_list_find(list, search, other.text);
    return result;
}

/* A list that is about experts one by one was not written with their stacked tensors in mind: its
 * "gate" does not mean gate_up_proj. So only the module that has those is looked for. */
static int find_module(const module_list *list, name_search *search, const program *p,
                       const weight *w, int expert) {
    const tensor_ref *refs[] = {&w->published, &w->other};
    bool one_by_one = false;
    for (size_t i = 0; i < COUNT_OF(refs); i++)
        one_by_one |= refs[i]->tensor && strchr(refs[i]->tensor, '*');
    int result = NO_MATCH;
    for (size_t i = 0; result == NO_MATCH && i < COUNT_OF(refs); i++) {
        /* A head's other tensor is the embedding, which stands in for it. */
        if (!refs[i]->tensor || module_list_is_empty(list) ||
            (i > 0 && p->modules[w->module].kind == MODULE_HEAD))
            continue;
        tensor_name name = tensor_name_of(refs[i], expert);
        char *last = strrchr(name.text, '.');
        if (last && (strcmp(last, ".weight") == 0 || one_by_one))
            *last = '\0';
        result = find_aliased(list, search, p, name.text);
    }
    return result;
}

const module_group *quantization_group(const quantization *self, name_search *search,
                                       const program *p, const weight *w, int expert) {
    module_kind kind = p->modules[w->module].kind;
    bool is_embedding = kind == MODULE_EMBEDDING;
    int group = is_embedding ? NO_MATCH : find_module(&self->targets, search, p, w, expert);
    if (group == NO_MATCH)
        group = is_embedding            ? self->embedding
                : kind == MODULE_HEAD   ? self->head
                : kind == MODULE_EXPERT ? self->experts
                                        : self->linears;
    return group == NONE ? NULL : &self->groups[group];
}

static weight_format declared_format(const quantization *self, name_search *search,
                                     const program *p, const weight *w, int expert) {
    const module_group *group = quantization_group(self, search, p, w, expert);
    if (!group)
        return w->format;
    if (find_module(&self->skipped, search, p, w, expert) != NO_MATCH ||
        (!module_list_is_empty(&self->only) &&
         find_module(&self->only, search, p, w, expert) == NO_MATCH))
        return w->format;
    if (weight_is_by_head(p, w))
        return plain_format(DTYPE_F32);
    weight_format format = group->format;
    int blocks = DIVIDE_UP(weight_columns(p, w), format.block);
    if (format.indexed_blocks)
        format.indexed_blocks = blocks > 1 && blocks <= UINT16_MAX ? blocks : 0;
    return format;
}

/* Routers are held in float32 whatever their files have, and a tied head is the embedding. */
bool quantization_declare(const quantization *self, program *p, dtype plain_type,
                          infer_error *error) {
    name_search search = {self->path, .error = error};
    bool each_expert = self->targets.tells_experts_apart || self->skipped.tells_experts_apart ||
                       self->only.tells_experts_apart;
    for (weight *w = p->weights; w < p->weights + p->weight_count && !search.failed; w++) {
        w->format = w->tied_to == NONE ? plain_format(plain_type) : p->weights[w->tied_to].format;
        if (!self->scheme || w->kind != WEIGHT_MATRIX || w->tied_to != NONE)
            continue;
        weight_format all = declared_format(self, &search, p, w, 0);
        int experts = each_expert && !weight_is_by_head(p, w) ? weight_blocks(p, w) : 1;
        for (int expert = 1; expert < experts; expert++)
            all = format_covering(all, declared_format(self, &search, p, w, expert),
                                  weight_columns(p, w));
        w->format = all;
    }
    arena_free(&search.memory);
    return !search.failed;
}
