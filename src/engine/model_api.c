#include <stdlib.h>

#include "engine/api.h"

static void describe_mla(const program *p, const op *mla, infer_model_info *info) {
    const axis *queries = &p->axes[p->ops[mla->inputs[MLA_Q]].axis];
    const weight *keys = &p->weights[mla->weights[MLA_KEYS]];
    value choices = mla->inputs[MLA_CHOICES];
    info->q_heads = info->kv_heads = axis_units(queries);
    info->head_size = queries->unit;
    info->latent_size = p->axes[keys->rows].channels;
    info->rope_key_size = queries->unit - weight_columns(p, keys);
    info->index_top_k = choices == NONE ? 0 : p->axes[p->ops[choices].axis].channels;
}

static infer_model_info describe(const model_spec *m) {
    const program *p = &m->program;
    const module *embedding = &p->modules[0], *head = &p->modules[p->module_count - 1];
    const module *in_last_layer = head - 1;
    infer_model_info info = {
        .family = m->family->model_type,
        .dtype = dtype_name(m->stored_type),
        .parameters = program_parameters(p),
        .layers = in_last_layer->layer + 1,
        .hidden_size = p->axes[embedding->out].channels,
        .vocab_size = p->axes[embedding->in].channels,
        .max_context = m->max_context,
        .quantization = m->quantization.label,
        .short_context = program_short_context(p),
    };
    const op *attention = program_find(p, OP_ATTENTION);
    if (attention) {
        info.q_heads = axis_units(&p->axes[attention->axis]);
        info.kv_heads = axis_units(&p->axes[p->ops[attention->inputs[ATTENTION_K]].axis]);
        info.head_size = p->axes[attention->axis].unit;
    }
    const op *mla = program_find(p, OP_MLA);
    if (mla)
        describe_mla(p, mla, &info);
    return info;
}

static const infer_model_options DEFAULT_OPTIONS = {.size = sizeof(infer_model_options)};

void infer_model_options_init(infer_model_options *options, size_t size) {
    sized_init(options, size, &DEFAULT_OPTIONS);
}

infer_status infer_model_open(const char *folder, const infer_callbacks *callbacks,
                              infer_model **model, infer_error *error) {
    infer_model_options options = DEFAULT_OPTIONS;
    if (callbacks)
        options.callbacks = *callbacks;
    return infer_model_open_with(folder, &options, model, error);
}

infer_status infer_model_open_with(const char *folder, const infer_model_options *options,
                                   infer_model **model, infer_error *error) {
    infer_model_options o = DEFAULT_OPTIONS;
    infer_model *self = calloc(1, sizeof *self);
    bool ok = (self || FAIL_MEMORY(error)) && sized_read(&o, options, error) &&
              model_read(&self->model, &self->memory, folder, o.overrides, &o.callbacks, error);
    if (ok)
        self->info = describe(&self->model);
    ok = ok && generation_config_read(self, &o.callbacks, error);
    if (!ok)
        infer_model_close(self);
    *model = ok ? self : NULL;
    return status_of(ok, error);
}

void infer_model_close(infer_model *model) {
    if (model)
        arena_free(&model->memory);
    free(model);
}

const infer_model_info *infer_model_describe(const infer_model *model) {
    return &model->info;
}
