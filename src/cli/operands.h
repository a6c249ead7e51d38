/* The words that belong to no flag: the model, and then any that the command has of its own. */
#pragma once

#include "cli/arguments.h"

/* Whether a word is a model's folder, or has the form of a path or a name on the hub. */
bool operand_is_model(const char *word);

/* The command's own operand, such as FILE; or NULL. */
const flag *operand_of(const command *chosen);

/* Sets those of the command line. A model among them takes the place of that of --config. */
bool operands_take(const argument_list *list, const command *chosen, settings *args,
                   infer_error *error);
