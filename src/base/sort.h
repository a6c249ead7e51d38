#pragma once

#include <stdlib.h>

static inline int compare_reals(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

/* From the least to the largest. */
static inline void sort_reals(double *numbers, size_t count) {
    qsort(numbers, count, sizeof *numbers, compare_reals);
}
