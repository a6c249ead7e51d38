/* A budget as users see it: what each rank needs, what there is room for, and what is short. */
#pragma once

#include "runtime/budget.h"

/* For so many sequences at once. The contexts, and the sequences that fit, are those of this one
 * layout of the memory; it finds no remedies. */
void capacity_describe(const budget *self, int sequences, infer_fit *fit);
