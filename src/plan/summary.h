/* What a plan comes to, in the public header's terms. */
#pragma once

#include "plan/plan.h"

bool plan_summarize(const sharding *self, arena *memory, infer_plan_info *info, infer_error *error);
