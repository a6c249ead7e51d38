/* Queries of the driver, with a deadline. A stuck driver blocks a query for good, so each runs on a
 * thread of its own, which is left behind at the deadline. That also keeps the caller's current
 * device as it is. */
#pragma once

#include "base/error.h"

/* For one wait or one call into the driver, unless its work is unusually large. */
enum { DEADLINE_SECONDS = 120 };

#define STUCK_ADVICE "; the GPU or its driver is stuck: see nvidia-smi and dmesg"

/* Runs a query on all the subjects, of `bytes` each, in parallel. It reports the first error. */
typedef bool query(void *subject, infer_error *error);
bool query_driver(const char *task, query *ask, void *subjects, size_t bytes, int count,
                  infer_error *error);
