/* The ways to generate that take many prompts. Each takes a loader whose plan is open. */
#pragma once

#include "cli/loader.h"

/* Chats until Ctrl-D. */
bool generate_on_terminal(loader *llm, infer_error *error);

/* Runs --prompts. A bad line gets an error for its result, and fails the call at the end. */
bool generate_from_file(loader *llm, infer_error *error);
