/* What Mamba's scan and DeltaNet share, which is mostly their convolution. A slot's `past` is a
 * ring, [taps - 1][channel], with position p at p % (taps - 1). */
#pragma once

#include "common.cuh"

__device__ __forceinline__ float softplus(float x) {
    constexpr float LINEAR_FROM = 20.0F; /* it is then its argument, in float32 */
    return x > LINEAR_FROM ? x : log1pf(expf(x));
}

/* For a prompt, which has no drafts. Its kernels then need no registers for them. */
__device__ __forceinline__ sequence_rows rows_of(const batch &step, int sequence) {
    return mixer_rows(&step, sequence, {0, 0});
}

__device__ __forceinline__ sequence_rows rows_with_drafts(const batch &step, int sequence) {
    return mixer_rows(&step, sequence, step.draft_spans[sequence]);
}

/* If so, its slot counts as zeros. */
__device__ __forceinline__ bool is_fresh(sequence_rows rows) {
    return mixer_position(rows, rows.begin) == 0;
}

/* For every `stride`-th channel from `first` to `end`, after the last reading of their log. */
__device__ __forceinline__ void log_drafts(activation in, float *log, sequence_rows rows, int first,
                                           int end, int stride) {
    for (int row = max(rows.first, rows.first_draft); row < rows.end; row++)
        for (int channel = first; channel < end; channel += stride)
            logged_row(in, log, rows, row)[channel] = row_of(in, row)[channel];
}

__device__ __forceinline__ const float *conv_input(const conv_args &conv, sequence_rows rows,
                                                   int row) {
    return mixer_input(conv.in, conv.logged, rows, row);
}

__device__ __forceinline__ float *past_of(const conv_args &conv, int taps, int slot, int place) {
    return conv.past + (static_cast<size_t>(slot) * (taps - 1) + place) * conv.in.width;
}

/* One result of a convolution, which lacks only its own row. */
struct conv_start {
    float sum, weight;

    __device__ __forceinline__ float finish(float value) const {
        return silu(fmaf(value, weight, sum));
    }
};

/* One channel's convolution, as its window slides along a sequence. */
struct conv_window {
    int taps;
    float bias;
    float weights[MAX_TAPS] = {}, values[MAX_TAPS] = {}; /* by how many rows back they are */

    /* Loads the rows before `row`. */
    __device__ __forceinline__ conv_window(const conv_args &conv, int tap_count, sequence_rows rows,
                                           int row, int channel)
        : taps(tap_count), bias(conv.bias ? conv.bias[channel] : 0.0F) {
        int position = mixer_position(rows, row);
        int place = position % (taps - 1);
#pragma unroll
        for (int back = 0; back < MAX_TAPS && back < taps; back++) {
            weights[back] = conv.weight[(channel + 1) * taps - 1 - back];
            if (back == 0 || back > position)
                continue;
            place = place == 0 ? taps - 2 : place - 1;
            values[back] =
                (row - back >= rows.begin ? conv_input(conv, rows, row - back)
                                          : past_of(conv, taps, rows.slot, place))[channel];
        }
    }

    /* The part of the next result that comes from earlier rows. */
    __device__ __forceinline__ conv_start start() const {
        float sum = bias;
#pragma unroll
        for (int back = MAX_TAPS - 1; back > 0; back--)
            sum = back < taps ? fmaf(values[back], weights[back], sum) : sum;
        return {sum, weights[0]};
    }

    __device__ __forceinline__ float take(float value) {
        float result = start().finish(value);
        values[0] = value;
#pragma unroll
        for (int back = MAX_TAPS - 1; back > 0; back--)
            values[back] = values[back - 1];
        return result;
    }
};

/* For row `begin`, it reads only weights and what earlier steps left. */
__device__ __forceinline__ conv_start start_row(const conv_args &conv, int taps, sequence_rows rows,
                                                int row, int channel) {
    return conv_window(conv, taps, rows, row, channel).start();
}

/* Saves the last rows before any drafts as the convolution's state, and logs the drafts, for every
 * `stride`-th channel from `first` to `end`. */
__device__ __forceinline__ void save_conv_state(const conv_args &conv, int taps, sequence_rows rows,
                                                int first, int end, int stride) {
    for (int row = max(rows.begin, rows.first_draft - (taps - 1)); row < rows.first_draft; row++) {
        const float *given = conv_input(conv, rows, row);
        float *past = past_of(conv, taps, rows.slot, mixer_position(rows, row) % (taps - 1));
        for_each_loaded(
            first, end, stride, [&](int channel) { return given[channel]; },
            [&](int channel, float value) { past[channel] = value; });
    }
    log_drafts(conv.in, conv.logged, rows, first, end, stride);
}

/* The same for all of its channels, which the blocks along the grid's x divide among them. */
__device__ __forceinline__ void save_conv_state_together(const conv_args &conv, int taps,
                                                         sequence_rows rows) {
    save_conv_state(conv, taps, rows, static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x),
                    conv.in.width, static_cast<int>(gridDim.x * blockDim.x));
}
