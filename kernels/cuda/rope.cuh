/* The head norms and RoPE, by one warp for each head. */
#pragma once

#include "common.cuh"

/* Angles reach a million radians, where __sincosf is useless and sincosf takes a slow path through
 * the stack. A fused multiply-add reduces the angle modulo 2 pi with no loss. */
__device__ __forceinline__ void sine_and_cosine(float angle, float *sine, float *cosine) {
    constexpr double TURNS_PER_RADIAN = 0.15915494309189535;
    constexpr float HIGH = static_cast<float>(TURNS_PER_RADIAN);
    constexpr float LOW = static_cast<float>(TURNS_PER_RADIAN - HIGH);
    float turns = fmaf(angle, LOW, fmaf(angle, HIGH, -rintf(angle * HIGH)));
    sincospif(2.0F * turns, sine, cosine);
}

enum class head_role { QUERY, KEY, VALUE };

/* The norm's gains and RoPE's angles, which all the heads of a row share. The lanes have enough
 * pairs of channels for a head of up to MOST. Channels that RoPE leaves alone pair with their
 * neighbours. */
template <int MOST> class qk_norm_rope {
  public:
    /* Reads only weights. */
    __device__ __forceinline__ qk_norm_rope(const attention_args &args, int position)
        : query_gain(query_factor(&args, position)) {
#pragma unroll
        for (int j = 0; j < LANE_PAIRS; j++) {
            int index = this_lane() + j * WARP_SIZE;
            bool rotated = index < args.rope.pairs;
            bool halves = rotated && !args.rope.interleaved;
            int first = halves ? index : 2 * index;
            pair &own = pairs[j];
            own = {first, halves ? index + args.rope.pairs : first + 1, 0.0F, 1.0F, {}, {}};
            if (args.q_norm && own.y < args.head_size) {
                own.q_gain = {args.q_norm[own.x], args.q_norm[own.y]};
                own.k_gain = {args.k_norm[own.x], args.k_norm[own.y]};
            }
            if (rotated) {
                float angle = static_cast<float>(position) * args.rope.frequencies[index];
                sine_and_cosine(angle, &own.sine, &own.cosine);
                own.sine *= args.rope.scale;
                own.cosine *= args.rope.scale;
            }
        }
    }

    /* A value head is not rotated. `out` may be `in`. */
    template <class Element>
    __device__ __forceinline__ void apply(const attention_args &args, head_role role,
                                          const float *in, Element *out) const {
        float2 values[LANE_PAIRS] = {};
#pragma unroll
        for (int j = 0; j < LANE_PAIRS; j++)
            if (pairs[j].y < args.head_size)
                values[j] = {in[pairs[j].x], in[pairs[j].y]};
        if (role == head_role::VALUE ? args.v_norm : args.q_norm != nullptr)
            norm(args, role, values);
#pragma unroll
        for (int j = 0; j < LANE_PAIRS; j++) {
            const pair &own = pairs[j];
            float2 at = values[j];
            if (role != head_role::VALUE)
                at = {at.x * own.cosine - at.y * own.sine, at.y * own.cosine + at.x * own.sine};
            if (role == head_role::QUERY)
                at = {at.x * query_gain, at.y * query_gain};
            if (own.y < args.head_size) {
                out[own.x] = static_cast<Element>(at.x);
                out[own.y] = static_cast<Element>(at.y);
            }
        }
    }

  private:
    static constexpr int LANE_PAIRS = DIVIDE_UP(MOST, 2 * WARP_SIZE);

    float query_gain;
    struct pair {
        int x, y; /* channels; past the head if the lane has no such pair */
        float sine, cosine;
        float2 q_gain, k_gain;
    } pairs[LANE_PAIRS];

    __device__ __forceinline__ void norm(const attention_args &args, head_role role,
                                         float2 (&values)[LANE_PAIRS]) const {
        float squares = 0.0F;
#pragma unroll
        for (float2 value : values)
            squares += value.x * value.x + value.y * value.y;
        float scale = rsqrtf(warp_sum(squares) / static_cast<float>(args.head_size) + args.epsilon);
#pragma unroll
        for (int j = 0; j < LANE_PAIRS; j++) {
            float2 query = pairs[j].q_gain;
            float2 other = role == head_role::KEY ? pairs[j].k_gain : float2{1.0F, 1.0F};
            values[j].x *= scale * (role == head_role::QUERY ? query.x : other.x);
            values[j].y *= scale * (role == head_role::QUERY ? query.y : other.y);
        }
    }
};
