/* What MLA and its indexer do between their matmuls. */
#pragma once

#include <math.h>

#include "cpu/vector/vector.h"

static float softmax_weights(float *scores, int count, float *highest) {
    vector largest = broadcast(-INFINITY);
    for (int i = 0; i < count; i += LANES)
        largest =
            larger(keep_lanes(load_some(scores + i, count - i), 0, count - i, largest), largest);
    float top = *highest = lane_largest(largest);
    vector total = broadcast(0);
    for (int i = 0; i < count; i += LANES) {
        int left = count - i;
        vector kept = keep_lanes(load_some(scores + i, left), 0, left, broadcast(-INFINITY));
        vector weights = exponential(kept - top);
        store_some(scores + i, weights, left);
        total += weights;
    }
    return lane_sum(total);
}

static float rectified_dot(const float *x, const float *weights, int count) {
    vector sum = broadcast(0);
    for (int i = 0; i < count; i += LANES)
        sum = multiply_add(larger(broadcast(0), load_some(x + i, count - i)),
                           load_some(weights + i, count - i), sum);
    return lane_sum(sum);
}
