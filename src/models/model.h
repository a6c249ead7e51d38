/* A model folder, as far as its config files tell. */
#pragma once

#include "models/family.h"
#include "readers/quantization.h"

typedef struct {
    const char *folder;
    const family *family;
    config config;     /* for look-ups only: its error and callbacks are gone */
    dtype stored_type; /* what the config says; each tensor's header decides */
    quantization quantization;
    int max_context;
    program program;
} model_spec;

/* `overrides` is JSON, or NULL. */
bool model_read(model_spec *self, arena *memory, const char *folder, const char *overrides,
                const infer_callbacks *callbacks, infer_error *error);
