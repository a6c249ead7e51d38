/* The constraint on a chat's reply, from the same forms that the parser reads. */
#pragma once

#include "markup/markup.h"

/* Gives the markup its `constraint`, and says if it `keeps_space`. `format` may be NULL. */
bool markup_constrain(markup *self, const infer_constraint *format, infer_error *error);
