#include "speculation/step_costs.h"

#include <math.h>

#include "base/numbers.h"

/* Kernels work in tiles of rows, so each small size has a knot of its own. */
enum { DENSE_KNOTS = 20, KNOT_GROWTH_DIVISOR = 4 };

/* Variances of the logarithm of a time. */
#define TIMING_NOISE (0.07 * 0.07)
#define LEVEL_DRIFT (0.03 * 0.03) /* in each step */
#define LEVEL_UNKNOWN 1e3
/* How far a machine's curve may be from the roofline as the rows grow by a factor of e: in a way
 * that goes on from size to size, in one that does not, and at each knot alone. */
#define SLOPE_SPREAD (0.3 * 0.3)
#define CURVE_SPREAD (0.4 * 0.4)
#define KNOT_SPREAD (0.06 * 0.06)
/* Each step forgets this much of the curve, so a size that once seemed slow is tried again. */
#define FORGOTTEN (1.0 / 1024)
/* In standard deviations. A step further off counts less, as the system may have held it up. */
#define MOST_SURPRISE 2.0
#define OPTIMISM 1.5

static double curve_covariance(const step_costs *self, int i, int j) {
    double a = self->log_rows[i], b = self->log_rows[j];
    return SLOPE_SPREAD * a * b + CURVE_SPREAD * fmin(a, b) + (i == j ? KNOT_SPREAD : 0);
}

void step_costs_init(step_costs *self, double knee) {
    *self = (step_costs){.knee = knee, .rows = {1}};
    for (int i = 1; i < COST_KNOTS; i++) {
        self->rows[i] =
            self->rows[i - 1] + (i < DENSE_KNOTS ? 1 : self->rows[i - 1] / KNOT_GROWTH_DIVISOR);
        self->log_rows[i] = log(self->rows[i]);
    }
    for (int i = 0; i < COST_KNOTS; i++)
        for (int j = 0; j < COST_KNOTS; j++)
            self->covariance[i][j] = LEVEL_UNKNOWN + curve_covariance(self, i, j);
}

/* A size lies between two knots, or else has the last one's correction. */
typedef struct {
    int low;
    double share; /* of the next */
} between;

static between locate(const step_costs *self, int rows) {
    int low = MIN(rows, DENSE_KNOTS) - 1;
    while (low < COST_KNOTS - 2 && self->rows[low + 1] <= rows)
        low++;
    double share = (double)(rows - self->rows[low]) / (self->rows[low + 1] - self->rows[low]);
    return (between){low, fmin(share, 1)};
}

static double value_at(const double *values, between at) {
    return values[at.low] + at.share * (values[at.low + 1] - values[at.low]);
}

double step_costs_seconds(const step_costs *self, int rows) {
    return hypot(1, rows / self->knee) * exp(value_at(self->corrections, locate(self, rows)));
}

static double variance_at(const step_costs *self, between at) {
    double low = value_at(self->covariance[at.low], at);
    return low + at.share * (value_at(self->covariance[at.low + 1], at) - low);
}

double step_costs_hoped_seconds(const step_costs *self, int rows) {
    double doubt = step_costs_are_measured(self) ? sqrt(variance_at(self, locate(self, rows))) : 0;
    return step_costs_seconds(self, rows) * exp(-OPTIMISM * doubt);
}

static void let_time_pass(step_costs *self, between now, double level_drift) {
    double level = value_at(self->corrections, now);
    for (int i = 0; i < COST_KNOTS; i++) {
        self->corrections[i] += FORGOTTEN * (level - self->corrections[i]);
        for (int j = 0; j <= i; j++)
            self->covariance[j][i] = self->covariance[i][j] +=
                level_drift + FORGOTTEN * (curve_covariance(self, i, j) - self->covariance[i][j]);
    }
}

void step_costs_add(step_costs *self, int rows, double context, double seconds) {
    between at = locate(self, rows);
    if (!(seconds > 0))
        return;
    double surprise = log(seconds / step_costs_seconds(self, rows));
    double most = MOST_SURPRISE * sqrt(variance_at(self, at) + TIMING_NOISE);
    /* The level may jump with the context, and has when two steps in a row are far off alike. */
    double change = step_costs_are_measured(self) ? log(context / self->last_context) : 0;
    double outlier = fabs(surprise) > most ? surprise : 0;
    let_time_pass(self, at, LEVEL_DRIFT + change * change + fmax(outlier * self->last_outlier, 0));
    self->last_context = context;
    self->last_outlier = outlier;

    double gains[COST_KNOTS]; /* each knot's covariance with this size */
    for (int i = 0; i < COST_KNOTS; i++)
        gains[i] = value_at(self->covariance[i], at);
    double variance = variance_at(self, at) + TIMING_NOISE;
    variance *= fmax(1, fabs(surprise) / (MOST_SURPRISE * sqrt(variance)));
    for (int i = 0; i < COST_KNOTS; i++) {
        self->corrections[i] += gains[i] / variance * surprise;
        for (int j = 0; j < COST_KNOTS; j++)
            self->covariance[i][j] -= gains[i] * gains[j] / variance;
    }
}
