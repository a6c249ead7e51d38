/* The part of op_suite_run that covers MLA and its indexer. */
#pragma once

#include "op_suite.h"

int mla_suite_run(const op_suite *suite);
