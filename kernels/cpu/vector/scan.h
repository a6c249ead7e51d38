/* Mamba's convolution and scan. Lanes are channels, so no sum crosses them.
 *
 * A head's state is cut into strips of LANES channels, or fewer at its end, each of them
 * [state size][its channels]. A vector of it stays in a register for all the rows of a call. */
#pragma once

#include "cpu/kernel_set.h"
#include "cpu/vector/rows.h"

static void convolve(float *out, const float *const *inputs, const filter *block) {
    for (int i = 0; i < block->channels; i += LANES) {
        int left = block->channels - i;
        vector sum = load_some(block->bias + i, left);
        for (int tap = 0; tap < block->taps; tap++)
            sum = multiply_add(load_some(inputs[tap] + i, left),
                               load_some(block->weights[tap] + i, left), sum);
        store_some(out + i, vector_silu(sum), left);
    }
}

SPECIALIZED void scan_strip(int count, int lanes, const scan_head *head, const scan_row *given,
                            int channel) {
    const int state_size = head->state_size;
    scan_row rows[SCAN_ROWS]; /* a copy, which no store to the state can change */
    vector inputs[SCAN_ROWS];
    vector sums[SCAN_ROWS];
    UNROLLED
    for (int row = 0; row < count; row++) {
        rows[row] = given[row];
        vector x = load_some(rows[row].x + channel, lanes);
        inputs[row] = x * rows[row].step;
        sums[row] = x * head->skip;
    }
    float *cell = head->state + (size_t)channel * (size_t)state_size;
    for (int i = 0; i < state_size; i++, cell += lanes) {
        vector state = load_some(cell, lanes);
        UNROLLED
        for (int row = 0; row < count; row++) {
            state = multiply_add(state, broadcast(rows[row].decay), inputs[row] * rows[row].b[i]);
            sums[row] = multiply_add(state, broadcast(rows[row].c[i]), sums[row]);
        }
        store_some(cell, state, lanes);
    }
    UNROLLED
    for (int row = 0; row < count; row++)
        store_some(rows[row].out + channel,
                   sums[row] * vector_silu(load_some(rows[row].z + channel, lanes)), lanes);
}

SPECIALIZED void scan_strips(int count, const scan_head *head, const scan_row *rows) {
    int channel = 0;
    for (; channel + LANES <= head->head_size; channel += LANES)
        scan_strip(count, LANES, head, rows, channel);
    if (channel < head->head_size)
        scan_strip(count, head->head_size - channel, head, rows, channel);
}

static void scan(const scan_head *head, const scan_row *rows, int count) {
    if (count == SCAN_ROWS) {
        scan_strips(SCAN_ROWS, head, rows);
        return;
    }
    for (int row = 0; row < count; row++)
        scan_strips(1, head, rows + row);
}
