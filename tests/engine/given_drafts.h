/* Drafts that a test chooses, in place of those from a request's text. */
#pragma once

#include "engine/sampler.h"

/* Guesses up to `most` tokens that follow `past`, and returns how many. */
typedef int draft_source(void *user, history past, int32_t *drafts, int most);

/* For one idle engine at a time, which then never runs ahead. NULL ends it, as closing does. */
void give_drafts(infer_engine *engine, draft_source *source, void *user);
