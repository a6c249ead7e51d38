/* What a plan can ask for a module, and the words for it. */
#pragma once

#include <stdbool.h>

typedef enum {
    ACTION_REPLICATE,
    ACTION_COLWISE,
    ACTION_ROWWISE,
    ACTION_GATHER,
    ACTION_MAMBA,
    ACTION_DELTA,
    ACTION_EXPERT,
    ACTION_REPLICATE_ROUTER, /* `replicate`, for routers alone */
    ACTION_MLA,              /* for an MLA block's modules: what splits it by heads */
    ACTION_IMPLIED,          /* asks for what the planner does anyway */
} action;

/* These ignore letter case, and spaces around what was typed. */
bool word_is(const char *typed, const char *word);
bool action_parse(const char *word, action *meaning);
const char *action_name(action meaning);
const char *action_nearest(const char *word);
