/* Searches for the most that fits, and gives 0 if none does. The workspace grows with the context
 * and with the sequences, so each number gets a budget of its own, as an engine would. */
#pragma once

#include "engine/setup.h"

bool fit_longest_context(const setup *s, int most, int *context, infer_error *error);
bool fit_most_sequences(const setup *s, int most, int *sequences, infer_error *error);
