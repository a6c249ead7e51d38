/* Gated DeltaNet, on any back end. */
#pragma once

#include "op_suite.h"

/* Returns the number of failures. */
int delta_suite_run(const op_suite *suite);
