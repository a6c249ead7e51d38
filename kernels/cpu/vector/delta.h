/* Gated DeltaNet's recurrence, a chunk of rows at a time. Lanes are value channels.
 *
 * Row t adds k_t w_t^T to the state. With S the state before the chunk, every w_t and every result
 * follow from S^T k_t, S^T q_t and the earlier rows' w. So a chunk is three small matmuls, and it
 * decays and stores the state once. Decays are only ever multiplied, so a strong one cannot
 * overflow.
 *
 * A head's state is cut into strips of STRIP channels, or fewer at its end, each of them
 * [key size][its channels]. A strip stays in the L1 cache from its reading to its update. */
#pragma once

#include <math.h>

#include "cpu/kernel_set.h"
#include "cpu/vector/vector.h"

enum { STRIP_VECTORS = 2, STRIP = STRIP_VECTORS * LANES, LINE_FLOATS = 16 };

/* The scalars of a chunk, with the norms of q and k folded in:
 *
 *     w_t   = value_t v_t - key_t S^T k_t - sum over s < t of overlap_ts w_s
 *     out_t = query_t S^T q_t + sum over s <= t of score_ts w_s
 *     S     = decay S + sum over s of to_end_s k_s w_s^T */
typedef struct {
    float value[DELTA_ROWS], key[DELTA_ROWS], query[DELTA_ROWS], to_end[DELTA_ROWS];
    float overlap[DELTA_ROWS][DELTA_ROWS], score[DELTA_ROWS][DELTA_ROWS];
    float decay;
} delta_chunk;

typedef vector strip_row[STRIP_VECTORS];

typedef struct {
    float k, q;
} row_dots;

/* The dot products of a row's k and q with two other vectors, whose sums overlap in time. */
static inline row_dots dots_of(const delta_row *row, const float *for_k, const float *for_q,
                               int count) {
    vector k = broadcast(0), q = broadcast(0);
    int i = 0;
    for (; i + LANES <= count; i += LANES) {
        k = multiply_add(load(row->k + i), load(for_k + i), k);
        q = multiply_add(load(row->q + i), load(for_q + i), q);
    }
    if (i < count) {
        k = multiply_add(load_some(row->k + i, count - i), load_some(for_k + i, count - i), k);
        q = multiply_add(load_some(row->q + i, count - i), load_some(for_q + i, count - i), q);
    }
    return (row_dots){lane_sum(k), lane_sum(q)};
}

/* What has faded past any effect becomes zero, as subnormal numbers would slow the arithmetic. */
static inline float fade(float factor, float decay) {
    const float negligible = 0x1p-64F;
    return factor * decay < negligible ? 0 : factor * decay;
}

static void weigh_chunk(delta_chunk *chunk, const delta_row *rows, int count, int size) {
    chunk->decay = 1;
    for (int t = 0; t < count; t++) {
        const delta_row *row = &rows[t];
        row_dots squares = dots_of(row, row->k, row->q, size);
        float k_scale = 1 / sqrtf(squares.k + DELTA_NORM_EPSILON);
        float q_scale = 1 / sqrtf((squares.q + DELTA_NORM_EPSILON) * (float)size);
        chunk->decay = fade(chunk->decay, row->decay);
        chunk->value[t] = row->beta * k_scale;
        chunk->key[t] = chunk->value[t] * k_scale * chunk->decay;
        chunk->query[t] = q_scale * chunk->decay;
        for (int s = 0; s <= t; s++) {
            row_dots dots = dots_of(row, rows[s].k, rows[s].k, size);
            chunk->to_end[s] = s < t ? fade(chunk->to_end[s], row->decay) : 1;
            chunk->overlap[t][s] = chunk->value[t] * k_scale * chunk->to_end[s] * dots.k;
            chunk->score[t][s] = q_scale * chunk->to_end[s] * dots.q;
        }
    }
}

/* results[p] = S^T probes[p] */
SPECIALIZED void read_strip(int count, int width, const float *cells, int key_size,
                            const float *const *probes, strip_row *results) {
    strip_row sums[DELTA_ROWS];
    UNROLLED
    for (int p = 0; p < count; p++)
        sums[p][0] = sums[p][1] = broadcast(0);
    for (int i = 0; i < key_size; i++, cells += width) {
        vector low = load_some(cells, width), high = load_some(cells + LANES, width - LANES);
        UNROLLED
        for (int p = 0; p < count; p++) {
            vector probe = broadcast(probes[p][i]);
            sums[p][0] = accumulate(sums[p][0], low, probe);
            sums[p][1] = accumulate(sums[p][1], high, probe);
        }
    }
    UNROLLED
    for (int p = 0; p < count; p++) {
        results[p][0] = sums[p][0];
        results[p][1] = sums[p][1];
    }
}

/* Inlined beside the rest of a chunk, its sums would not all stay in registers. */
static __attribute__((noinline)) void
read_whole_strip(const float *cells, int key_size, const float *const *probes, strip_row *results) {
    read_strip(DELTA_ROWS, STRIP, cells, key_size, probes, results);
}

/* It also prefetches the next strip, so that memory stays busy in a decode step. */
SPECIALIZED void update_strip(int count, int width, float *cells, int key_size, float decay,
                              const float *const *keys, strip_row *changes) {
    strip_row held[DELTA_ROWS];
    UNROLLED
    for (int s = 0; s < count; s++) {
        held[s][0] = changes[s][0];
        held[s][1] = changes[s][1];
    }
    size_t strip_floats = (size_t)key_size * (size_t)width;
    for (int i = 0; i < key_size; i++, cells += width) {
        for (int line = 0; count == 1 && line < STRIP; line += LINE_FLOATS)
            __builtin_prefetch(cells + strip_floats + line);
        vector low = load_some(cells, width) * decay;
        vector high = load_some(cells + LANES, width - LANES) * decay;
        UNROLLED
        for (int s = 0; s < count; s++) {
            vector key = broadcast(keys[s][i]);
            low = accumulate(low, held[s][0], key);
            high = accumulate(high, held[s][1], key);
        }
        store_some(cells, low, width);
        store_some(cells + LANES, high, width - LANES);
    }
}

SPECIALIZED void delta_strip(int count, int width, const delta_head *head, const delta_row *rows,
                             const delta_chunk *chunk, int channel) {
    float *cells = head->state + (size_t)channel * (size_t)head->key_size;
    const float *probes[2 * DELTA_ROWS]; /* every k, and then every q */
    strip_row reads[2 * DELTA_ROWS], changes[DELTA_ROWS];
    UNROLLED
    for (int t = 0; t < count; t++) {
        probes[t] = rows[t].k;
        probes[count + t] = rows[t].q;
    }
    int at_once = MIN(2 * count, DELTA_ROWS);
    for (int first = 0; first < 2 * count; first += at_once) {
        if (at_once == DELTA_ROWS && width == STRIP)
            read_whole_strip(cells, head->key_size, probes + first, reads + first);
        else
            read_strip(at_once, width, cells, head->key_size, probes + first, reads + first);
    }

    for (int half = 0; half < STRIP_VECTORS; half++) {
        int first = channel + half * LANES, lanes = width - half * LANES;
        vector w[DELTA_ROWS];
        UNROLLED
        for (int t = 0; t < count; t++) {
            w[t] = load_some(rows[t].v + first, lanes) * chunk->value[t] -
                   reads[t][half] * chunk->key[t];
            vector out = reads[count + t][half] * chunk->query[t];
            UNROLLED
            for (int s = 0; s < t; s++) {
                w[t] = multiply_add(w[s], broadcast(-chunk->overlap[t][s]), w[t]);
                out = multiply_add(w[s], broadcast(chunk->score[t][s]), out);
            }
            store_some(rows[t].out + first, multiply_add(w[t], broadcast(chunk->score[t][t]), out),
                       lanes);
            changes[t][half] = w[t] * chunk->to_end[t];
        }
    }
    update_strip(count, width, cells, head->key_size, chunk->decay, probes, changes);
}

SPECIALIZED void delta_strips(int count, const delta_head *head, const delta_row *rows) {
    delta_chunk chunk;
    weigh_chunk(&chunk, rows, count, head->key_size);
    int channel = 0;
    for (; channel + STRIP <= head->value_size; channel += STRIP)
        delta_strip(count, STRIP, head, rows, &chunk, channel);
    if (channel < head->value_size)
        delta_strip(count, head->value_size - channel, head, rows, &chunk, channel);
}

static void delta(const delta_head *head, const delta_row *rows, int count) {
    if (count == DELTA_ROWS) {
        delta_strips(DELTA_ROWS, head, rows);
        return;
    }
    for (int row = 0; row < count; row++)
        delta_strips(1, head, rows + row);
}
