/* `infer --prompts`: a request on each line, run together, and answered in the file's order. */
#pragma once

#include "cli/loader.h"

/* It takes a loader whose plan is open. A bad line gets an error for its result, and fails the call
 * at the end. */
bool batch_run_file(loader *llm, infer_error *error);
