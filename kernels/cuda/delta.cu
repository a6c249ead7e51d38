/* Gated DeltaNet row by row, in float32 and in one kernel: all of decode, and the plain way to read
 * a prompt. A row's bits do not depend on its step.
 *
 * A block takes one value head of one sequence. A few adjacent lanes share the cells of each value
 * channel, so a head of up to 128 x 128 stays in registers. A larger one takes several passes,
 * and its drafts keep their state in spare memory. */
#include "delta.cuh"
#include "scratch.h"

namespace {

constexpr int QUAD = sizeof(float4) / sizeof(float);
constexpr int THREAD_QUADS = DELTA_THREAD_CELLS / QUAD;

enum { Q, K, V };

/* A row's convolved inputs, in shared memory. q and k are padded with zeros. */
using head_inputs = float[CONVOLUTIONS][MAX_STATE_SIZE];

/* Calls visit(convolution, its channel, Q or K or V, the place in the head) for this thread's share
 * of a head's inputs. Each part starts at the thread where the last one ended, so they load
 * together. */
template <class Visit>
__device__ __forceinline__ void for_each_input(const delta_args &args, int head, Visit visit) {
    int threads = static_cast<int>(blockDim.x);
    int i = static_cast<int>(threadIdx.x);
    auto take = [&](const conv_args &conv, int part, int first, int size) {
#pragma unroll 1
        for (; i < size; i += threads)
            visit(conv, first + i, part, i);
        i -= size;
    };
    take(args.q, Q, key_head_of(args, head) * args.key_size, args.key_size);
    take(args.k, K, key_head_of(args, head) * args.key_size, args.key_size);
    take(args.v, V, head * args.value_size, args.value_size);
}

/* With the norms of q and k folded in, a row adds k w^T to the decayed state:
 *
 *     w = value v - key S^T k,    out = query S^T q + score w */
struct row_weights {
    float decay, value, key, query, score;

    /* Each warp finds them for itself. */
    __device__ __forceinline__ row_weights(const delta_args &args, const head_inputs &in,
                                           row_gates gates) {
        float kk = 0.0F, qq = 0.0F, qk = 0.0F;
        for (int i = this_lane(); i < args.key_size; i += WARP_SIZE) {
            kk = fmaf(in[K][i], in[K][i], kk);
            qq = fmaf(in[Q][i], in[Q][i], qq);
            qk = fmaf(in[Q][i], in[K][i], qk);
        }
        float k_scale = key_scale(warp_sum(kk));
        float q_scale = query_scale(args, warp_sum(qq));
        decay = gates.decay;
        value = gates.beta * k_scale;
        key = value * k_scale * decay;
        query = q_scale * decay;
        score = q_scale * warp_sum(qk);
    }
};

__device__ __forceinline__ float dot(float4 a, float4 b, float sum) {
    return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

/* A thread's cells of one value channel. Past the head's last channel they stay zeros. */
struct state_cells {
    float4 quads[THREAD_QUADS] = {};

    /* Calls visit(quad, its index among the channel's) for those that exist. */
    template <class Visit>
    __device__ __forceinline__ void for_each(const delta_args &args, Visit visit) {
        int lanes = delta_channel_lanes(args.key_size);
#pragma unroll
        for (int i = 0; i < THREAD_QUADS; i++) {
            int index = i * lanes + (this_lane() & (lanes - 1));
            if (index * QUAD < args.key_size)
                visit(quads[i], index);
        }
    }

    /* `states` is args.state, or memory that is laid out like it. */
    __device__ __forceinline__ void load(const delta_args &args, const float *states, int slot,
                                         int channel, bool fresh) {
        auto *kept = reinterpret_cast<const float4 *>(
            states + cells_index(args, slot, static_cast<int>(blockIdx.x), channel));
        for_each(args, [&](float4 &quad, int index) {
            quad = {};
            if (!fresh && channel < args.value_size)
                quad = kept[index];
        });
    }

    __device__ __forceinline__ void store(const delta_args &args, float *states, int slot,
                                          int channel) {
        auto *kept = reinterpret_cast<float4 *>(
            states + cells_index(args, slot, static_cast<int>(blockIdx.x), channel));
        if (channel < args.value_size)
            for_each(args, [&](float4 &quad, int index) { kept[index] = quad; });
    }

    /* Takes one row, and returns the channel's result. */
    __device__ __forceinline__ float advance(const delta_args &args, const head_inputs &in,
                                             const row_weights &by, float v) {
        const auto *q = reinterpret_cast<const float4 *>(in[Q]);
        const auto *k = reinterpret_cast<const float4 *>(in[K]);
        float by_key = 0.0F, by_query = 0.0F;
        for_each(args, [&](float4 &quad, int index) {
            by_key = dot(quad, k[index], by_key);
            by_query = dot(quad, q[index], by_query);
        });
        for (int distance = delta_channel_lanes(args.key_size) / 2; distance > 0; distance /= 2) {
            by_key += __shfl_xor_sync(FULL_WARP, by_key, distance);
            by_query += __shfl_xor_sync(FULL_WARP, by_query, distance);
        }
        float w = fmaf(by.value, v, -by.key * by_key);
        for_each(args, [&](float4 &quad, int index) {
            float4 key = k[index];
            quad = {fmaf(quad.x, by.decay, key.x * w), fmaf(quad.y, by.decay, key.y * w),
                    fmaf(quad.z, by.decay, key.z * w), fmaf(quad.w, by.decay, key.w * w)};
        });
        return fmaf(by.query, by_query, by.score * w);
    }
};

/* A barrier, after the block's last reading of the convolutions' state and of the logs. Several
 * blocks read those of q and k, so only the last one may update them. */
__device__ __forceinline__ void save_inputs(const delta_args &args, sequence_rows rows,
                                            unsigned *arrivals) {
    int thread = static_cast<int>(threadIdx.x), threads = static_cast<int>(blockDim.x);
    if (arrives_last(arrivals + blockIdx.y, gridDim.x)) {
        save_conv_state(args.q, args.taps, rows, thread, args.q.in.width, threads);
        save_conv_state(args.k, args.taps, rows, thread, args.k.in.width, threads);
    }
    int head = static_cast<int>(blockIdx.x), first = head * args.value_size;
    save_conv_state(args.v, args.taps, rows, first + thread, first + args.value_size, threads);
    log_drafts(args.a, args.logged_a, rows, head + thread, head + 1, threads);
    log_drafts(args.b, args.logged_b, rows, head + thread, head + 1, threads);
}

/* The state, the convolutions' state and weights, and the head's constants load before the wait. */
__global__ void __launch_bounds__(DELTA_MOST_THREADS, 1)
    delta_rows(delta_args args, batch step, bool with_prompts, void *rounded, float *spare,
               unsigned *arrivals, bool pdl) {
    SHARED(conv_start, starts, [CONVOLUTIONS][MAX_STATE_SIZE]);
    SHARED(float, inputs, [CONVOLUTIONS][MAX_STATE_SIZE]);
    SHARED(float, results, [MAX_STATE_SIZE]);
    sequence_rows rows = rows_with_drafts(step, static_cast<int>(blockIdx.y));
    int head = static_cast<int>(blockIdx.x), thread = static_cast<int>(threadIdx.x);
    if (with_prompts ? rows.first == rows.end : !batch_decodes(&step, static_cast<int>(blockIdx.y)))
        return;
    if (rows.first_position < 0) {
        await_prior_kernel(pdl);
        if (this_warp() == 0)
            head_output().store(args, rounded, rows.first, head);
        return;
    }
    int pass_channels = static_cast<int>(blockDim.x) / delta_channel_lanes(args.key_size);
    int own_channel = thread / delta_channel_lanes(args.key_size);
    bool in_registers = delta_fits_registers(args.key_size, args.value_size);
    state_cells state;
    if (in_registers)
        state.load(args, args.state, rows.slot, own_channel, is_fresh(rows));
    if (args.key_size + thread < delta_padded(args.key_size))
        inputs[Q][args.key_size + thread] = inputs[K][args.key_size + thread] = 0.0F;
    head_gates constants(args, head);
    auto start_convolutions = [&](int row) {
        for_each_input(args, head, [&](const conv_args &conv, int channel, int part, int i) {
            starts[part][i] = start_row(conv, args.taps, rows, row, channel);
        });
    };
    start_convolutions(rows.begin);
    await_prior_kernel(pdl);

    for (int row = rows.begin; row < rows.end; row++) {
        float a = mixer_input(args.a, args.logged_a, rows, row)[head];
        float b = mixer_input(args.b, args.logged_b, rows, row)[head];
        bool outputs = this_warp() == block_warps() - 1 && row >= rows.first;
        head_output output;
        if (outputs)
            output.load(args, row, head);
        for_each_input(args, head, [&](const conv_args &conv, int channel, int part, int i) {
            inputs[part][i] = starts[part][i].finish(conv_input(conv, rows, row)[channel]);
        });
        row_gates gates = constants.of(a, b);
        if (row == rows.end - 1) {
            save_inputs(args, rows, arrivals);
        } else {
            start_convolutions(row + 1);
            __syncthreads();
        }

        row_weights weights(args, inputs, gates);
        for (int done = 0; done < args.value_size; done += pass_channels) {
            int channel = done + own_channel;
            bool exists = channel < args.value_size;
            if (!in_registers)
                state.load(args, row > rows.first_draft ? spare : args.state, rows.slot, channel,
                           mixer_position(rows, row) == 0);
            float result = state.advance(args, inputs, weights, exists ? inputs[V][channel] : 0.0F);
            if (exists && thread % delta_channel_lanes(args.key_size) == 0)
                results[channel] = result;
            if (row == rows.first_draft - 1 || !in_registers)
                state.store(args, row < rows.first_draft ? args.state : spare, rows.slot, channel);
        }
        __syncthreads();
        if (outputs) {
            output.apply_norm(args, results);
            output.store(args, rounded, row, head);
        }
    }
}

} // namespace

cudaError_t gpu_preload_delta() {
    return preload(delta_rows);
}

cudaError_t gpu_delta_rows(const delta_args *args, const batch *step, bool with_prompts,
                           void *rounded, void *scratch, unsigned *arrivals,
                           const gpu_queue *queue) {
    int threads = MIN(DELTA_MOST_THREADS,
                      ROUND_UP(args->value_size * delta_channel_lanes(args->key_size), WARP_SIZE));
    return launch_early(delta_rows, dim3(value_heads(*args), step->sequences), threads, 0, *queue,
                        *args, *step, with_prompts, rounded, static_cast<float *>(scratch),
                        arrivals);
}
