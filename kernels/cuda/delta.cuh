/* What Gated DeltaNet's kernels share. A slot's state is [head][value channel][padded key size]. */
#pragma once

#include "mixer.cuh"

ON_ANY_DEVICE inline int value_heads(const delta_args &args) {
    return args.a.width;
}

__device__ __forceinline__ int key_head_of(const delta_args &args, int head) {
    return (head + args.group_offset) / args.group_size;
}

/* Where the cells of one value channel start. */
__device__ __forceinline__ size_t cells_index(const delta_args &args, int slot, int head,
                                              int channel) {
    size_t line =
        (static_cast<size_t>(slot) * value_heads(args) + head) * args.value_size + channel;
    return line * delta_padded(args.key_size);
}

/* What normalizes k, or q, given its sum of squares. */
__device__ __forceinline__ float key_scale(float squares) {
    return rsqrtf(squares + DELTA_NORM_EPSILON);
}

__device__ __forceinline__ float query_scale(const delta_args &args, float squares) {
    return rsqrtf((squares + DELTA_NORM_EPSILON) * static_cast<float>(args.key_size));
}

/* How much of the state a row keeps, and how strongly it writes. */
struct row_gates {
    float decay, beta;
};

struct head_gates {
    float rate, dt_bias;

    __device__ __forceinline__ head_gates(const delta_args &args, int head)
        : rate(expf(args.a_log[head])), dt_bias(args.dt_bias[head]) {}

    __device__ __forceinline__ row_gates of(float a, float b) const {
        return {expf(-rate * softplus(a + dt_bias)), times_sigmoid(1.0F, b)};
    }
};

/* The norm and the gate of one head of one row, by one warp. It starts as zeros. */
struct head_output {
    static constexpr int LANE_CHANNELS = MAX_STATE_SIZE / WARP_SIZE;
    float factors[LANE_CHANNELS] = {};

    __device__ __forceinline__ void load(const delta_args &args, int row, int head) {
        const float *z = row_of(args.z, row) + static_cast<size_t>(head) * args.value_size;
        float gains[LANE_CHANNELS] = {};
#pragma unroll
        for (int i = 0; i < LANE_CHANNELS; i++) {
            int channel = i * WARP_SIZE + this_lane();
            factors[i] = channel < args.value_size ? z[channel] : 0.0F;
            gains[i] = channel < args.value_size ? args.gain[channel] : 0.0F;
        }
#pragma unroll
        for (int i = 0; i < LANE_CHANNELS; i++)
            if (i * WARP_SIZE < args.value_size)
                factors[i] = silu(factors[i]) * gains[i];
    }

    __device__ __forceinline__ void apply_norm(const delta_args &args, const float *results) {
        float squares = 0.0F;
#pragma unroll
        for (int i = 0; i < LANE_CHANNELS; i++) {
            int channel = i * WARP_SIZE + this_lane();
            float result = channel < args.value_size ? results[channel] : 0.0F;
            squares = fmaf(result, result, squares);
            factors[i] *= result;
        }
        float scale =
            rsqrtf(warp_sum(squares) / static_cast<float>(args.value_size) + args.epsilon);
#pragma unroll
        for (float &factor : factors)
            factor *= scale;
    }

    /* The last head also writes the padding of `rounded`. */
    __device__ __forceinline__ void store(const delta_args &args, void *rounded, int row,
                                          int head) const {
#pragma unroll
        for (int i = 0; i < LANE_CHANNELS; i++) {
            int channel = i * WARP_SIZE + this_lane();
            if (channel < args.value_size)
                store_result(args.out, rounded, row, head * args.value_size + channel, factors[i]);
        }
        if (head == value_heads(args) - 1)
            store_result(args.out, rounded, row, args.out.width + this_lane(), 0.0F);
    }
};
