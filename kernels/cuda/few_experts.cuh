/* What the kernels for the experts of a few rows share, whatever their weights are made of. A block
 * of the down projection makes CHANNELS channels of one row, and one of its warps sums them. */
#pragma once

#include "experts.cuh"

/* What lane i of the warp that sums needs: expert i's weight, and the rest for the block's channel
 * i. All are older than the up projection, so they may load before the wait. */
struct sum_operands {
    float weight, addend, gain;
};

template <int CHANNELS>
__device__ __forceinline__ sum_operands load_operands(const experts_args &args,
                                                      const combine_chain &chain, int channel) {
    int top_k = top_k_of(args.routes);
    bool has_channel = this_lane() < CHANNELS && channel < args.in.width;
    bool has_weight = this_lane() < top_k && !chain.combine.unweighted;
    return {has_weight ? early_route(args, this_row(), top_k + this_lane()) : 1.0F,
            has_channel && chain.add.out.data ? __ldcg(row_of(chain.add.a, this_row()) + channel)
                                              : 0.0F,
            has_channel && chain.norm.out.data ? chain.norm.weight[channel] : 0.0F};
}

/* By that warp. It leaves the norm unfinished. */
template <int CHANNELS>
__device__ __forceinline__ void store_combined(const combine_chain &chain, int channel, float sum,
                                               const sum_operands &own) {
    bool has_lane = this_lane() < CHANNELS;
    bool has_channel = has_lane && channel < chain.combine.out.width;
    float value = has_channel ? sum + own.addend : 0.0F;
    if (has_channel)
        row_of(chain.combine.out, this_row())[channel] = sum;
    if (has_channel && chain.add.out.data)
        row_of(chain.add.out, this_row())[channel] = value;
    if (!chain.norm.out.data)
        return;
    float squares = warp_sum<CHANNELS>(value * value);
    if (this_lane() == 0)
        chain.rounded_out.squares[this_row() * gridDim.y + blockIdx.y] = squares;
    if (has_lane)
        store_result(chain.norm.out, chain.rounded_out.values, this_row(), channel,
                     value * own.gain);
}

/* For a down projection with this many blocks for each row. */
inline void leave_norm_unfinished(combine_chain &chain, int blocks) {
    chain.rounded_out.parts = chain.norm.out.data ? blocks : 0;
    chain.rounded_out.epsilon = chain.norm.epsilon;
}

/* In quantized_experts.cu. `rounded` is the input, as a BF16 matrix. */
cudaError_t launch_quantized_up(const experts_args &args, const void *rounded, int rows,
                                void *inner, const gpu_queue &queue);
cudaError_t launch_quantized_down(const experts_args &args, combine_chain &then, int rows,
                                  const void *inner, const gpu_queue &queue);
