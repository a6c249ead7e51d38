/* How long a decode step takes, by its rows. It learns from the steps that run anyway, so there is
 * nothing to time at the start, and it reads no clock itself.
 *
 * A step's time is a roofline curve times a correction. A Kalman filter tracks the corrections'
 * logarithms at some sizes. What they have in common moves fast, with the context's length and the
 * machine's load. Their differences move slowly, and neighbouring sizes learn from each other. */
#pragma once

#include <stdbool.h>

enum { COST_KNOTS = 40 };

typedef struct {
    double knee;          /* the rows at which arithmetic takes as long as reading the weights */
    int rows[COST_KNOTS]; /* the sizes */
    double log_rows[COST_KNOTS];
    double corrections[COST_KNOTS], covariance[COST_KNOTS][COST_KNOTS];
    double last_context; /* 0 until a step has been measured */
    double last_outlier; /* how far off the last step was, if that was far; else 0 */
} step_costs;

void step_costs_init(step_costs *self, double knee);
/* `context` is the summed length of the step's sequences. */
void step_costs_add(step_costs *self, int rows, double context, double seconds);

/* Until this is true, the times are only relative. */
static inline bool step_costs_are_measured(const step_costs *self) {
    return self->last_context > 0;
}

double step_costs_seconds(const step_costs *self, int rows);
/* Less, as far as it is unsure. Choosing by this tries a size until it is known to lose. */
double step_costs_hoped_seconds(const step_costs *self, int rows);
