/* The public handles that hold no threads, and what their functions share. */
#pragma once

#include "engine/token_bans.h"
#include "markup/forms.h"
#include "models/model.h"
#include "plan/plan.h"

enum { MAX_END_TOKENS = 64 };

typedef struct {
    int32_t ids[MAX_END_TOKENS + 1 + MAX_FORM_END_TOKENS]; /* the tokenizer and markup add some */
    int count;
} end_tokens;

struct infer_model {
    arena memory;
    model_spec model;
    infer_model_info info;
    end_tokens end_tokens;
    token_bans bans;
    infer_request_options request_defaults;
};

struct infer_plan {
    arena memory;
    const infer_model *model;
    sharding plan;
    bool deterministic;
    const char *text;     /* if it was given as one */
    plan_request request; /* that made it, with no callbacks */
    infer_plan_info info;
};

/* Plans the same model again, with no `info`. It borrows from `from` and from what the request
 * points to. Free its `memory`, even after a failure. */
bool plan_vary(infer_plan *to, const infer_plan *from, const plan_request *request,
               infer_error *error);

static inline infer_status status_of(bool ok, const infer_error *error) {
    return ok ? INFER_OK : error->status;
}

/* Structs that start with their size may be older, and so shorter, than ours. These copy the part
 * that both know, and leave the sizes as they are. */
void sized_copy(void *to, const void *from);
void sized_init(void *to, size_t size, const void *defaults);
/* As sized_copy, for a caller's options. It refuses those whose size was never set, and newer
 * ones that set a field which ours lack. */
bool sized_read(void *to, const void *options, infer_error *error);

/* Reads generation_config.json, if it is there, and the end tokens of both files. */
bool generation_config_read(infer_model *self, const infer_callbacks *callbacks,
                            infer_error *error);

/* What a request has where its model says nothing: greedy, with no limit. */
extern const infer_request_options PLAIN_REQUEST;
