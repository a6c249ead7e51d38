/* Biases, penalties and bans, and the token counts that penalties need. The grids are [rows] by
 * [chunks of the logits], and each block looks through a row's lists for the tokens of its chunk.
 */
#include "common.cuh"
#include "sample.h"

namespace {

constexpr int CHUNK_COLUMNS = 16 * BLOCK_THREADS;

struct chunk {
    int first, size, first_token;

    __device__ explicit chunk(const sampling_args &args)
        : first(static_cast<int>(blockIdx.y) * CHUNK_COLUMNS),
          size(MIN(CHUNK_COLUMNS, args.logits.width - first)),
          first_token(args.first_token + first) {}

    __device__ bool has(int32_t token) const {
        return token >= first_token && token - first_token < size;
    }
};

__global__ void count_tokens(sampling_args args, batch step, bool pdl) {
    await_prior_kernel(pdl);
    const sampling_params &params = step.sampling[this_row()];
    if (!params.penalized)
        return;
    chunk own(args);
    int thread = static_cast<int>(threadIdx.x);
    int32_t *counts = counts_of(&args, &step, this_row()) + own.first;
    if (params.prompt.end > params.prompt.first) {
        for (int i = thread; i < own.size; i += BLOCK_THREADS)
            counts[i] = 0;
        __syncthreads();
        for (int i = params.prompt.first + thread; i < params.prompt.end; i += BLOCK_THREADS)
            if (own.has(step.lists[i]))
                atomicExch(&counts[step.lists[i] - own.first_token], int32_t{IN_PROMPT});
        __syncthreads();
    }
    for (int i = params.reply.first + thread; i < params.reply.end; i += BLOCK_THREADS) {
        int32_t token = batch_token(step.lists[i], args.sampled);
        if (own.has(token))
            atomicAdd(&counts[token - own.first_token], int32_t{IN_REPLY});
    }
}

/* Drafts may be rejected, so they count here, and not in the sequence's counts. */
__device__ void penalize_chunk(const sampling_args &args, const batch &step, chunk own,
                               float *logits) {
    sampling_params params = step.sampling[this_row()];
    const int32_t *counts = counts_of(&args, &step, this_row()) + own.first;
    const int32_t *drafts = step.tokens + step.output_rows[this_row()] + 1 - params.drafts;
    for_each_loaded(
        static_cast<int>(threadIdx.x), own.size, BLOCK_THREADS,
        [&](int i) { return __uint_as_float(static_cast<uint32_t>(counts[i])); },
        [&](int i, float bits) {
            auto count = static_cast<int32_t>(__float_as_uint(bits));
            for (int draft = 0; draft < params.drafts; draft++)
                count += drafts[draft] == own.first_token + i ? IN_REPLY : 0;
            logits[i] = penalize(logits[i], count, &params);
        });
}

__global__ void adjust(sampling_args args, batch step, bool pdl) {
    SHARED(float, logits, [CHUNK_COLUMNS]);
    await_prior_kernel(pdl);
    const sampling_params &params = step.sampling[this_row()];
    if (!is_adjusted(&params))
        return;
    chunk own(args);
    int thread = static_cast<int>(threadIdx.x);
    const float *raw = row_of(args.logits, this_row()) + own.first;
    for_each_loaded(
        thread, own.size, BLOCK_THREADS, [&](int i) { return raw[i]; },
        [&](int i, float logit) { logits[i] = isfinite(logit) ? logit : NAN; });
    __syncthreads();
    for (int i = params.biases.first + 2 * thread; i < params.biases.end; i += 2 * BLOCK_THREADS)
        if (own.has(step.lists[i]))
            logits[step.lists[i] - own.first_token] +=
                __uint_as_float(static_cast<uint32_t>(step.lists[i + 1]));
    __syncthreads();
    if (params.penalized)
        penalize_chunk(args, step, own, logits);
    float *out = row_of(args.work, this_row()) + own.first;
    for (int i = thread; i < own.size; i += BLOCK_THREADS)
        out[i] = logits[i];
    if (params.bans.end == params.bans.first)
        return;
    __syncthreads();
    int32_t last = batch_token(step.tokens[step.output_rows[this_row()]], args.sampled);
    for (int i = params.bans.first + 2 * thread; i < params.bans.end; i += 2 * BLOCK_THREADS) {
        int32_t token = step.lists[i + 1];
        if (step.lists[i] == last && own.has(token) && !isnan(logits[token - own.first_token]))
            atomicExch(&out[token - own.first_token], -INFINITY); /* two pairs may be equal */
    }
}

} // namespace

cudaError_t gpu_preload_adjust() {
    return preload(count_tokens, adjust);
}

cudaError_t gpu_adjust(const sampling_args *args, const batch *step, int rows,
                       const gpu_queue *queue) {
    dim3 grid(rows, DIVIDE_UP(args->logits.width, CHUNK_COLUMNS));
    if (grid.y == 0)
        return cudaSuccess;
    if (cudaError_t status =
            launch_early(count_tokens, grid, BLOCK_THREADS, 0, *queue, *args, *step))
        return status;
    return launch_early(adjust, grid, BLOCK_THREADS, 0, *queue, *args, *step);
}
