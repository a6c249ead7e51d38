/* The part of the op suite that samples tokens, and feeds them to the next step. */
#pragma once

#include "op_suite.h"

int sample_suite_run(const op_suite *suite);
