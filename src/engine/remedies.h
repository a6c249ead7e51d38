/* The nearest things that fit. Each is one change, which is tried before it is offered. */
#pragma once

#include "engine/fit_search.h"

/* Adds them to the setup's `fit`, which for a miss has its longest_context already. */
bool remedies_find(const setup *s, const infer_plan *plan, infer_fit *fit, infer_error *error);
