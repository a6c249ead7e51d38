/* The GPU and the CPU sample the same tokens, at the sizes of real vocabularies. */
#pragma once

#include "backend/backend.h"

/* Each case is one row of logits, with its settings. Returns the number of failures. */
int sampling_suite_run(const backend *cuda, int cases);
