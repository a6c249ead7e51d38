/* From the sampling flags to a request's options. */
#pragma once

#include "cli/prompt.h"
#include "frontend/request_json.h"

/* Compiles what --json-schema, --regex or --choice asks for, if one was given. */
bool sampling_read_constraint(loader *llm, infer_error *error);

/* The model's defaults, overridden by the flags, for requests that may set their own. --verbose
 * shows each value's source. */
infer_request_options sampling_defaults(const loader *llm);

/* The same where nothing will override them, so it warns of flags that can have no effect. */
infer_request_options sampling_options(const loader *llm);
