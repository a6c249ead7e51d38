/* A seeded mix of requests, on an engine with too few pages for them. */
#pragma once

#include "test_engine.h"

enum { LONGEST_PROMPT = 70, WORKLOAD_CONTEXT = 96, WORKLOAD_RANKS = 3, FEW_PAGES = 12 };

typedef struct {
    int32_t prompt[LONGEST_PROMPT];
    infer_request_options options;
    bool cancelled;
    answer answer;
} job;

/* Mixed lengths, shared prefixes and several kinds of sampling; a tenth are cancelled. Pages and
 * saved states are poisoned as they change hands, and all must come back. The caller frees the
 * result. */
job *workload_run(const char *model, infer_plan_options plan, infer_engine_options options,
                  int pages, int count);
