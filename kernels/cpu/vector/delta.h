/* Gated DeltaNet's recurrence, row by row. Lanes are value channels.
 *
 * A row decays the state S and adds k w^T to it. Both w and the row's result follow from S^T k and
 * S^T q, so one pass over the state takes in a row and reads those for the next.
 *
 * A head's state is cut into strips of STRIP channels, or fewer at its end, each of them
 * [key size][its channels]. A strip stays in the L1 cache through all the rows of a call. */
#pragma once

#include <math.h>

#include "cpu/kernel_set.h"
#include "cpu/vector/vector.h"

enum { STRIP_VECTORS = 2, STRIP = STRIP_VECTORS * LANES, LINE_FLOATS = 16 };

/* A row's scalars, with the norms of q and k folded in:
 *
 *     w   = value v - key S^T k
 *     out = query S^T q + score w
 *     S   = decay S + k w^T */
typedef struct {
    float value, key, query, score, decay;
} delta_scalars;

static delta_scalars scalars_of(const delta_row *row, int size) {
    vector kk = broadcast(0), qq = broadcast(0), qk = broadcast(0);
    for (int i = 0; i < size; i += LANES) {
        vector k = load_some(row->k + i, size - i), q = load_some(row->q + i, size - i);
        kk = multiply_add(k, k, kk);
        qq = multiply_add(q, q, qq);
        qk = multiply_add(q, k, qk);
    }
    float k_scale = 1 / sqrtf(lane_sum(kk) + DELTA_NORM_EPSILON);
    float q_scale = 1 / sqrtf((lane_sum(qq) + DELTA_NORM_EPSILON) * (float)size);
    /* What has faded past any effect becomes zero, as subnormal numbers would slow the sums. */
    float decay = row->decay < 0x1p-64F ? 0 : row->decay, value = row->beta * k_scale;
    return (delta_scalars){value, value * k_scale * decay, q_scale * decay, q_scale * lane_sum(qk),
                           decay};
}

typedef struct {
    float *cells;
    int key_size, width;
    vector w[STRIP_VECTORS];                         /* of the last row */
    vector by_k[STRIP_VECTORS], by_q[STRIP_VECTORS]; /* S^T k and S^T q, of the next */
} delta_strip;

/* Takes in the row `last` if it `updates`, and then `reads` for the row `next`. The last pass
 * prefetches the next strip, so that memory stays busy in a decode step. */
SPECIALIZED void pass_strip(delta_strip *strip, bool updates, const delta_row *last, float decay,
                            bool reads, const delta_row *next) {
    int width = strip->width, next_strip = strip->key_size * width;
    float *cells = strip->cells;
    const float *added = last->k, *k = next->k, *q = next->q;
    vector by_k[STRIP_VECTORS] = {0}, by_q[STRIP_VECTORS] = {0};
    for (int i = 0; i < strip->key_size; i++, cells += width) {
        for (int line = 0; !reads && line < STRIP; line += LINE_FLOATS)
            __builtin_prefetch(cells + next_strip + line);
        vector added_i = broadcast(added[i]), k_i = broadcast(k[i]), q_i = broadcast(q[i]);
        UNROLLED
        for (int half = 0; half < STRIP_VECTORS; half++) {
            int first = half * LANES;
            vector cell = load_some(cells + first, width - first);
            if (updates) {
                cell = accumulate(cell * decay, strip->w[half], added_i);
                store_some(cells + first, cell, width - first);
            }
            if (reads) {
                by_k[half] = accumulate(by_k[half], cell, k_i);
                by_q[half] = accumulate(by_q[half], cell, q_i);
            }
        }
    }
    UNROLLED
    for (int half = 0; half < STRIP_VECTORS; half++) {
        strip->by_k[half] = by_k[half];
        strip->by_q[half] = by_q[half];
    }
}

SPECIALIZED void run_strip(int width, const delta_head *head, int channel, const delta_row *rows,
                           const delta_scalars *scalars, int count) {
    delta_strip strip = {.cells = head->state + (size_t)channel * (size_t)head->key_size,
                         .key_size = head->key_size,
                         .width = width};
    pass_strip(&strip, false, rows, 0, true, rows);
    for (int t = 0; t < count; t++) {
        const delta_row *row = &rows[t];
        delta_scalars by = scalars[t];
        UNROLLED
        for (int half = 0; half < STRIP_VECTORS; half++) {
            int first = channel + half * LANES, lanes = width - half * LANES;
            strip.w[half] = load_some(row->v + first, lanes) * by.value - strip.by_k[half] * by.key;
            vector out = strip.by_q[half] * by.query;
            store_some(row->out + first, multiply_add(strip.w[half], broadcast(by.score), out),
                       lanes);
        }
        if (t + 1 < count)
            pass_strip(&strip, true, row, by.decay, true, row + 1);
        else
            pass_strip(&strip, true, row, by.decay, false, row);
    }
}

static void delta(const delta_head *head, const delta_row *rows, int count) {
    delta_scalars scalars[DELTA_ROWS];
    for (int t = 0; t < count; t++)
        scalars[t] = scalars_of(&rows[t], head->key_size);
    int channel = 0;
    for (; channel + STRIP <= head->value_size; channel += STRIP)
        run_strip(STRIP, head, channel, rows, scalars, count);
    if (channel < head->value_size)
        run_strip(head->value_size - channel, head, channel, rows, scalars, count);
}
