/* Vision and audio models, of which we run the text model inside. */
#pragma once

#include "models/family.h"

typedef struct wrapper wrapper;

/* The wrapper that a config describes, or NULL. If there is one, `c` becomes its text model's. */
const wrapper *wrapper_enter(config *c);

/* The `model_type` of the text model, which its own config may leave out. */
const char *wrapper_text_type(const wrapper *self, const config *c);

/* Gives a finished program the names that the wrapper's checkpoints have. */
void wrapper_rename(const wrapper *self, builder *b, const config *c);

/* For a family that transformers may save alone, yet with the names that it has in its wrapper. */
void allow_wrapped_names(builder *b, const config *c);
