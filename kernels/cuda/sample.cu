/* Top-k and sampling. Many blocks each find the top-k of a piece of a row of logits; one merges
 * their lists, and samples or gives log-probabilities. */
#include "common.cuh"
#include "sample.h"
#include "scratch.h"

namespace {

constexpr int ENTRIES_PER_THREAD = 16;
constexpr int CHUNK_ENTRIES = BLOCK_THREADS * ENTRIES_PER_THREAD;
constexpr int RESIDENT_BLOCKS = 2; /* aiming for more, the compiler spills registers */

/* A logit and its index in one number, which is larger for the better entry. NaN is the best. */
using sort_key = uint64_t;
constexpr sort_key NO_ENTRY = 0;

__device__ sort_key key_of(float logit, int index) {
    return static_cast<sort_key>(order_of(logit)) << 32 | ~static_cast<uint32_t>(index);
}

__device__ float logit_of(sort_key key) {
    return value_of(static_cast<uint32_t>(key >> 32));
}

__device__ int index_of(sort_key key) {
    return static_cast<int>(~static_cast<uint32_t>(key));
}

/* How many of `keys` are better than `key`, counting no further than `enough`. */
__device__ int rank_among(const sort_key *keys, int size, sort_key key, int enough) {
    int rank = 0;
    for (int i = 0; i < size && rank < enough; i++)
        rank += keys[i] > key;
    return rank;
}

/* The block finds the best `count` of its threads' keys, and thread i returns the ith. They are all
 * at or above the `count`th best of the threads' own bests, which leaves few to be sorted. */
template <int KEYS>
__device__ __forceinline__ sort_key sort_best(const sort_key (&keys)[KEYS], int count) {
    SHARED(sort_key, bests, [BLOCK_THREADS]);
    SHARED(sort_key, finalists, [MAX_TOP_K * KEYS]);
    SHARED(sort_key, threshold, [1]);
    SHARED(int, finalist_count, [1]);
    int thread = static_cast<int>(threadIdx.x);
    sort_key own = NO_ENTRY;
#pragma unroll
    for (sort_key key : keys)
        own = MAX(own, key);
    bests[thread] = own;
    if (thread == 0) {
        threshold[0] = NO_ENTRY + 1;
        finalist_count[0] = 0;
    }
    __syncthreads();
    if (own != NO_ENTRY && rank_among(bests, BLOCK_THREADS, own, count) == count - 1)
        threshold[0] = own;
    __syncthreads();
    bests[thread] = NO_ENTRY;
#pragma unroll
    for (sort_key key : keys)
        if (key >= threshold[0])
            finalists[atomicAdd(finalist_count, 1)] = key;
    __syncthreads();
    for (int i = thread; i < finalist_count[0]; i += BLOCK_THREADS) {
        int rank = rank_among(finalists, finalist_count[0], finalists[i], count);
        if (rank < count)
            bests[rank] = finalists[i];
    }
    __syncthreads();
    return bests[thread];
}

/* The block writes the list of the best `count` of a source's entries. */
template <class Source> __device__ void write_top_k(Source source, int count, float *list) {
    int thread = static_cast<int>(threadIdx.x);
    sort_key best = NO_ENTRY;
    for (int first = 0; first < source.size; first += CHUNK_ENTRIES) {
        sort_key keys[ENTRIES_PER_THREAD + 1] = {best};
#pragma unroll
        for (int i = 0; i < ENTRIES_PER_THREAD; i++) {
            int index = first + i * BLOCK_THREADS + thread;
            keys[i + 1] = index < source.size ? key_of(source.logit(index), index) : NO_ENTRY;
        }
        best = sort_best(keys, count);
    }
    if (thread < count) {
        list[thread] = best == NO_ENTRY ? -INFINITY : logit_of(best);
        list[MAX_TOP_K + thread] = best == NO_ENTRY ? -1.0F : source.token(index_of(best));
    }
}

struct logit_source {
    logit_row row;
    int first, size;

    __device__ float logit(int index) const {
        return logit_at(row, first + index);
    }

    __device__ float token(int index) const {
        return static_cast<float>(row.first_token + first + index);
    }
};

/* Among equal logits, the lower index has the lower token. */
struct list_source {
    const float *first;
    int size, count;

    __device__ list_source(activation lists, int top_k)
        : first(row_of(lists, this_row())), size(lists.width / TOP_K_LIST * top_k), count(top_k) {}

    __device__ float logit(int index) const {
        return first[index / count * TOP_K_LIST + index % count];
    }

    __device__ float token(int index) const {
        return first[index / count * TOP_K_LIST + MAX_TOP_K + index % count];
    }
};

/* The grid is [rows] by [pieces]. */
__global__ void __launch_bounds__(BLOCK_THREADS, RESIDENT_BLOCKS)
    top_k_of_pieces(sampling_args args, batch step, int piece_size, activation out, bool pdl) {
    await_prior_kernel(pdl);
    int count = list_size(&step.sampling[this_row()], args.raw);
    int piece = static_cast<int>(blockIdx.y);
    int first = MIN(piece * piece_size, args.logits.width);
    logit_source source = {logits_of(&args, &step, this_row()), first,
                           MIN(piece_size, args.logits.width - first)};
    if (count > 0)
        write_top_k(source, count,
                    row_of(out, this_row()) + static_cast<size_t>(piece) * TOP_K_LIST);
}

__global__ void __launch_bounds__(BLOCK_THREADS, RESIDENT_BLOCKS)
    merge_top_k(activation lists, const sampling_params *sampling, bool raw, activation out,
                bool pdl) {
    await_prior_kernel(pdl);
    int count = list_size(&sampling[this_row()], raw);
    if (count > 0)
        write_top_k(list_source(lists, count), count, row_of(out, this_row()));
}

__global__ void __launch_bounds__(BLOCK_THREADS, RESIDENT_BLOCKS)
    sample(activation lists, const sampling_params *sampling, int32_t *sampled, bool pdl) {
    SHARED(float, list, [TOP_K_LIST]);
    await_prior_kernel(pdl);
    int count = list_size(&sampling[this_row()], false);
    write_top_k(list_source(lists, count), count, list);
    __syncthreads();
    if (threadIdx.x == 0)
        sampled[this_row()] = sample_from_list(list, sampling[this_row()]);
}

__global__ void __launch_bounds__(BLOCK_THREADS, RESIDENT_BLOCKS)
    score(sampling_args args, const sampling_params *sampling, bool pdl) {
    SHARED(float, list, [TOP_K_LIST]);
    await_prior_kernel(pdl);
    int count = list_size(&sampling[this_row()], true);
    if (count > 0)
        write_top_k(list_source(args.raw_lists.all, count), count, list);
    __syncthreads();
    if (threadIdx.x == 0)
        merge_picks(&args, this_row(), &sampling[this_row()], list);
}

} // namespace

cudaError_t gpu_preload_sample() {
    return preload(top_k_of_pieces, merge_top_k, sample, score);
}

cudaError_t gpu_top_k(const sampling_args *args, const batch *step, int rows, void *scratch,
                      const gpu_queue *queue) {
    int width = args->logits.width;
    int pieces = MIN(DIVIDE_UP(width, CHUNK_ENTRIES), MOST_TOP_K_LISTS / rows);
    activation out = args->raw ? args->raw_lists.own : args->lists.own;
    if (pieces <= 1)
        return launch_early(top_k_of_pieces, rows, BLOCK_THREADS, 0, *queue, *args, *step, width,
                            out);
    activation lists = {static_cast<float *>(scratch), pieces * TOP_K_LIST, pieces * TOP_K_LIST};
    if (cudaError_t status = launch_early(top_k_of_pieces, dim3(rows, pieces), BLOCK_THREADS, 0,
                                          *queue, *args, *step, DIVIDE_UP(width, pieces), lists))
        return status;
    return launch_early(merge_top_k, rows, BLOCK_THREADS, 0, *queue, lists, step->sampling,
                        args->raw, out);
}

cudaError_t gpu_sample(const sampling_args *args, const batch *step, int rows,
                       const gpu_queue *queue) {
    return launch_early(sample, rows, BLOCK_THREADS, 0, *queue, args->lists.all, step->sampling,
                        args->sampled);
}

cudaError_t gpu_score(const sampling_args *args, const batch *step, int rows,
                      const gpu_queue *queue) {
    return launch_early(score, rows, BLOCK_THREADS, 0, *queue, *args, step->sampling);
}
