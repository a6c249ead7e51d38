/* --hardware, --search and --tp auto: the settings that follow from the hardware. */
#pragma once

#include "cli/loader.h"

/* Without --max-context, --tp auto wants room for this context, and times a short exchange. */
enum { ROOMY_CONTEXT = 8192, PROMPT_TOKENS = 512, NEW_TOKENS = 64 };
/* Memories that are this close get equal shares. */
enum { ALIKE_PERCENT = 5 };

/* Opens the hardware that the flags name or need, or leaves NULL. A command that only runs a model
 * never times this CPU unless --hardware says so. */
bool hardware_open(const loader *llm, infer_hardware **hardware, infer_error *error);

/* For a loader that has its model. Points its `args` at a copy with the ranks and shares of the
 * hardware, or with the search's winner. If nothing fits, that has the nearest plan. */
bool hardware_settle(loader *llm, infer_error *error);

/* For a machine other than the first, which alone looks at the hardware: takes the plan that it
 * chose. */
void hardware_follow(settings *args, const infer_plan_options *chosen);

infer_workload hardware_workload(const settings *args);

/* "--tp 2 --moe-ep 2 --gpus 1,3": the flags that tell candidates apart. */
void hardware_format_candidate(const infer_candidate *shown, buffer *out);
