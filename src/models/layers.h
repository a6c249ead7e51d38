/* The lists in config.json that say which layers are of which kind. */
#pragma once

#include "checkpoint/config.h"
#include "graph/builder.h"

/* Each leaves `marked` as it is if the config lacks the list. */

/* Marks the layers whose entry in `key` is `type`. The others must be `other_type`. */
void layers_read_types(bool *marked, int layers, const config *c, const char *key, const char *type,
                       const char *other_type);

/* Marks the layers whose numbers are in `key`, and no others. */
void layers_read_numbers(bool *marked, int layers, const config *c, const char *key);

/* Checkpoints may have these layers too, such as those for multi-token prediction. */
void layers_leave_unused(builder *b, int first, int count);
