/* The part of the picture that has each rank's memory as a bar, and the verdict. */
#pragma once

#include "cli/plan/view.h"

/* The view has a fit. Returns the bottom edge. */
int draw_memory_chart(const plan_view *view, int left, int right, int top, buffer *out);
