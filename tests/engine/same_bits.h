/* Checks that drafts change no bit of a reply, on any device. */
#pragma once

#include "test_engine.h"

/* With random weights, and a device's default precision. */
infer_engine_options default_options(infer_device kind);

/* Answers `requests` prompts of `prompt` tokens together: first with no drafts, and then with
 * drafts of changing lengths, some of them wrong. A second turn follows each time, which
 * starts from what the first left in the cache. All log-probabilities must have the same bits. It
 * closes the engine, and returns the steps that the first turn with drafts took to decode. */
int check_same_bits(test_engine llm, int requests, int prompt, int new_tokens);
