#include "models/model.h"

#include <string.h>

#include "base/numbers.h"
#include "models/overrides.h"
#include "models/wrapper.h"

// clang-format off
static const family *const FAMILIES[] = {
    &DEEPSEEK_V3,
    &DEEPSEEK_V32,
    &GEMMA3,
    &GEMMA4,
    &GLM4_MOE,
    &GLM4_MOE_LITE,
    &GLM_MOE_DSA,
    &GPT_OSS,
    &KIMI_K2,
    &LLAMA,
    &LLAMA4,
    &MINIMAX_M2,
    &MINISTRAL3,
    &MISTRAL,
    &MIXTRAL,
    &NEMOTRON_H,
    &PHI3,
    &QWEN2,
    &QWEN3,
    &QWEN3_MOE,
    &QWEN3_NEXT,
    &QWEN3_5,
    &QWEN3_5_MOE,
    &QWEN3_VL,
    &QWEN3_VL_MOE,
};
// clang-format on

static const family *find_family(const config *c, const char *type) {
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++)
        if (strcmp(type, FAMILIES[i]->model_type) == 0)
            return FAMILIES[i];
    buffer known = {0};
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++)
        buffer_format(&known, "%s%s", i ? ", " : "", FAMILIES[i]->model_type);
    if (buffer_check(&known, c->error))
        config_refuse(c, INFER_ERROR_UNSUPPORTED, "model_type",
                      "model_type \"%s\" is not supported, only %s", type, known.data);
    buffer_free(&known);
    return NULL;
}

/* The same weights under a classifier's head would generate nonsense. */
static void refuse_other_tasks(const config *c) {
    static const char key[] = "architectures";
    JSON_EACH (architecture, config_node(c, key)) {
        const char *name = json_text(architecture);
        if (name && (strstr(name, "Classification") || strstr(name, "QuestionAnswering")))
            config_refuse(c, INFER_ERROR_UNSUPPORTED, key,
                          "%s is not supported: it does not generate text", name);
    }
}

static void refuse_unless_empty(const config *c, const char *key) {
    const json *node = config_node(c, key);
    if (node && node->count > 0)
        config_refuse(c, INFER_ERROR_UNSUPPORTED, key, "%s is not supported", key);
}

/* Keys with which transformers changes a model of any family, or reads it from other files. */
static void refuse_common_keys(const config *c, const family *of) {
    if (config_node(c, "is_causal") && !config_flag(c, "is_causal"))
        config_refuse(c, INFER_ERROR_UNSUPPORTED, "is_causal",
                      "is_causal is false, and attention to later tokens is not supported");
    if (!of->reads_per_layer_config)
        refuse_unless_empty(c, "per_layer_config");
    config files = config_with(c, "configuration_files");
    refuse_unless_empty(&files, "configuration_files");
}

static const json *stored_type_hint(const json *object) {
    const json *hint = json_get(object, "dtype");
    return json_is_set(hint) ? hint : json_get(object, "torch_dtype");
}

static dtype read_stored_type(const config *c) {
    const json *hint = stored_type_hint(c->root);
    if (!json_is_set(hint))
        hint = stored_type_hint(c->outer);
    if (json_text_is(hint, "float32"))
        return DTYPE_F32;
    return json_text_is(hint, "float16") ? DTYPE_F16 : DTYPE_BF16;
}

bool model_read(model_spec *self, arena *memory, const char *folder, const char *overrides,
                const infer_callbacks *callbacks, infer_error *error) {
    error->status = INFER_OK;
    config c = {.callbacks = callbacks, .error = error};
    self->folder = arena_copy(memory, folder, strlen(folder), error);
    if (!self->folder || !config_open(&c, memory, folder, "config.json"))
        return false;
    const json *file = c.root;
    const json *changes = overrides ? overrides_parse(memory, overrides, error) : NULL;
    if (overrides && !(changes && (c.root = overrides_apply(memory, file, changes, error))))
        return false;
    refuse_other_tasks(&c);
    const wrapper *outer = wrapper_enter(&c);
    self->family =
        find_family(&c, outer ? wrapper_text_type(outer, &c) : config_text(&c, "model_type"));
    if (!self->family || !config_set_defaults(&c, memory, self->family->defaults))
        return false;
    overrides_warn_of_new_keys(&c, file, changes);
    refuse_common_keys(&c, self->family);
    self->stored_type = read_stored_type(&c);
    if (!quantization_read(&self->quantization, memory, &c, folder, self->stored_type))
        return false;

    builder b = {.memory = memory, .error = error, .scope = "", .layer = NONE};
    self->max_context = self->family->build(&b, &c);
    if (outer && builder_ok(&b))
        wrapper_rename(outer, &b, &c);
    self->program = b.program;
    if (builder_ok(&b) && program_parameters(&b.program) > MAX_PARAMETERS)
        config_refuse(&c, INFER_ERROR_UNSUPPORTED, "",
                      "its sizes come to more than the limit of 10^15 parameters");
    self->config = c;
    self->config.callbacks = NULL;
    self->config.error = NULL;
    return builder_ok(&b) &&
           quantization_declare(&self->quantization, &self->program, self->stored_type, error);
}
