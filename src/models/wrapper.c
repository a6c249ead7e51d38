#include "models/wrapper.h"

#include <string.h>

#include "base/numbers.h"
#include "base/strings.h"
#include "graph/parts.h"

/* What stands for "model." and "lm_head" in the text model's names. */
typedef struct {
    const char *body, *head;
} naming;

/* A wrapper is published with one, and some releases of transformers save it with the other. */
static const naming INSIDE = {"model.language_model.", "lm_head"};
static const naming OUTSIDE = {"language_model.model.", "language_model.lm_head"};

struct wrapper {
    const char *model_type, *text_type;
    const naming *names;
    bool may_omit_head; /* with no word on ties, the files alone tell whether there is a head */
};

static const wrapper WRAPPERS[] = {
    {"gemma3", "gemma3_text", &OUTSIDE, false},
    {"gemma4", "gemma4_text", &INSIDE, false},
    {"kimi_k25", "deepseek_v3", &OUTSIDE, true},
    {"llama4", "llama4_text", &OUTSIDE, false},
    {"mistral3", "mistral", &OUTSIDE, true},
    {"qwen3_5", "qwen3_5_text", &INSIDE, false},
    {"qwen3_5_moe", "qwen3_5_moe_text", &INSIDE, false},
    {"qwen3_vl", "qwen3_vl_text", &INSIDE, false},
    {"qwen3_vl_moe", "qwen3_vl_moe_text", &INSIDE, false},
};

/* The modules that read images and sound, with or without "model." before them. */
static const char *const OTHER_MEDIA[] = {
    "visual.",       "vision_tower.", "vision_model.", "audio_tower.",
    "embed_vision.", "embed_audio.",  "mm_projector.", "multi_modal_projector.",
};

const wrapper *wrapper_enter(config *c) {
    static const char key[] = "text_config";
    for (const wrapper *w = WRAPPERS; w < WRAPPERS + COUNT_OF(WRAPPERS); w++) {
        if (!json_text_is(config_node(c, "model_type"), w->model_type))
            continue;
        const json *text = config_node(c, key);
        if (!json_is(text, JSON_OBJECT)) {
            config_refuse(c, INFER_ERROR_FILE, key, "model_type \"%s\" needs %s, as an object",
                          w->model_type, key);
            return NULL;
        }
        c->outer = c->root;
        c->root = text;
        return w;
    }
    return NULL;
}

const char *wrapper_text_type(const wrapper *self, const config *c) {
    return config_node(c, "model_type") ? config_text(c, "model_type") : self->text_type;
}

static void rename_one(builder *b, const naming *names, const char **name) {
    static const char body[] = "model.", head[] = "lm_head";
    const char *old = *name;
    if (old && starts_with(old, body))
        *name = builder_name(b, names->body, old + strlen(body));
    else if (old && starts_with(old, head))
        *name = builder_name(b, names->head, old + strlen(head));
}

static void let_embedding_stand_in(program *p) {
    for (weight *w = p->weights; w < p->weights + p->weight_count; w++)
        if (w->module != NONE && p->modules[w->module].kind == MODULE_HEAD)
            w->other = p->weights[p->ops[0].weights[SOLE]].published;
}

void wrapper_rename(const wrapper *self, builder *b, const config *c) {
    program *p = &b->program;
    const naming *names = self->names, *other = names == &INSIDE ? &OUTSIDE : &INSIDE;
    for (weight *w = p->weights; w < p->weights + p->weight_count; w++) {
        rename_one(b, names, &w->published.tensor);
        rename_one(b, names, &w->other.tensor);
    }
    for (module *m = p->modules; m < p->modules + p->module_count; m++) {
        rename_one(b, names, &m->name);
        rename_one(b, names, &m->other_name);
    }
    for (op *o = p->ops; o < p->ops + p->op_count; o++)
        if (o->kind == OP_OBSERVE)
            rename_one(b, names, &o->name);
    for (int i = 0; i < p->unused_count; i++)
        rename_one(b, names, &p->unused[i]);

    builder_add_alias(b, (prefix_alias){names->body, other->body});
    builder_add_alias(b, (prefix_alias){names->head, other->head});
    for (size_t i = 0; i < COUNT_OF(OTHER_MEDIA); i++) {
        leave_unused(b, OTHER_MEDIA[i]);
        leave_unused(b, builder_name(b, "model.", OTHER_MEDIA[i]));
    }
    if (builder_ok(b) && self->may_omit_head &&
        !json_is_set(json_get(c->outer, "tie_word_embeddings")))
        let_embedding_stand_in(p);
}

void allow_wrapped_names(builder *b, const config *c) {
    if (!c->outer)
        builder_add_alias(b, (prefix_alias){"model.", INSIDE.body});
}
