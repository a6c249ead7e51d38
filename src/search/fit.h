/* The memory budget, for ranks on described hardware. */
#pragma once

#include "search/hardware.h"

/* Of `how`, only `quick` and `advise` count. */
bool hardware_fit(const infer_plan *plan, const rank_place *places, infer_engine_options engine,
                  infer_fit_options how, infer_fit *fit, infer_error *error);
