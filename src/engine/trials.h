/* Searches for the most that fits. The workspace grows with the context and with the sequences, so
 * each number is tried with a budget of its own, just as an engine would be. 0 means that none
 * fits.
 */
#pragma once

#include "engine/setup.h"

bool trials_longest_context(const setup *s, int most, int *context, infer_error *error);
bool trials_most_sequences(const setup *s, int most, int *sequences, infer_error *error);
