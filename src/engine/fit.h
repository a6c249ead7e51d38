/* What fits a setup's devices, and what would if that is too little. Each takes a setup that has
 * its budget, and tries others beside it. */
#pragma once

#include "engine/setup.h"

/* The setup's own figures, with the most sequences that fit. It changes nothing. */
bool fit_describe(const setup *s, infer_fit *fit, infer_error *error);

/* For an engine that does not fit: always fails, saying what is short and what would fit. */
bool fit_refuse(const setup *s, const infer_plan *plan, infer_error *error);
