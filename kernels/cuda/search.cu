/* The rounds of sample_search.h. One block for each row reads the last tallies, and then one for
 * each chunk of its logits adds to the next. A row that needs no more costs a load in each. */
#include "common.cuh"
#include "sample_search.h"

namespace {

constexpr int THREAD_COLUMNS = 16;
constexpr int CHUNK_COLUMNS = THREAD_COLUMNS * BLOCK_THREADS;
static_assert(TALLY_SIZE <= BLOCK_THREADS, "a thread takes each entry of a tally");

__device__ mass *own_tally(const sampling_args &args) {
    return reinterpret_cast<mass *>(own_message(args.tallies, this_row()));
}

/* Also clears this rank's tally. The block has TALLY_SIZE threads. */
__global__ void advance(sampling_args args, const sampling_params *sampling, bool pdl) {
    SHARED(mass, sums, [TALLY_SIZE]);
    SHARED(mass, lower, [TALLY_SIZE]);
    SHARED(mass, coarse, [SEARCH_BINS]);
    await_prior_kernel(pdl);
    const sampling_params *params = &sampling[this_row()];
    search_row &row = args.searches[this_row()];
    int entry = static_cast<int>(threadIdx.x);
    bool goes_on = !fits_list(params) && !args.first_round && row.state.goal != SEEK_TOKEN;
    if (goes_on) {
        sum_tallies(&args, this_row(), entry, sums, lower);
        if (row.state.goal == SEEK_TOP_P && entry < SEARCH_BINS)
            coarse[entry] = row.coarse[entry];
    }
    own_tally(args)[entry] = 0;
    __syncthreads();
    if (entry == 0 && goes_on) {
        search_state state = row.state;
        search_advance(&state, params, sums, lower, coarse);
        row.state = state;
    } else if (entry == 0 && args.first_round && !fits_list(params)) {
        row.state = search_start(&args, this_row(), params);
    }
}

/* A block's tally. Shared memory adds 32 bits in one instruction, so each mass is cut in two, and a
 * chunk's sum of either half fits. All of a block's threads construct it, and flush it. */
struct chunk_tally {
    static constexpr int LOW_BITS = 20;
    static_assert(CHUNK_COLUMNS <= 1 << (32 - LOW_BITS));
    unsigned *low, *high;

    __device__ __forceinline__ chunk_tally() {
        SHARED(unsigned, halves, [2][TALLY_SIZE]);
        low = halves[0];
        high = halves[1];
        if (threadIdx.x < TALLY_SIZE)
            low[threadIdx.x] = high[threadIdx.x] = 0;
        __syncthreads();
    }

    __device__ __forceinline__ void add(int entry, mass amount) const {
        if (auto half = static_cast<unsigned>(amount & ((1U << LOW_BITS) - 1)))
            atomicAdd(&low[entry], half);
        if (auto half = static_cast<unsigned>(amount >> LOW_BITS))
            atomicAdd(&high[entry], half);
    }

    __device__ __forceinline__ void flush(mass *tally) const {
        __syncthreads();
        if (threadIdx.x >= TALLY_SIZE)
            return;
        if (mass sum = (static_cast<mass>(high[threadIdx.x]) << LOW_BITS) + low[threadIdx.x])
            atomicAdd(&tally[threadIdx.x], sum);
    }
};

/* Calls use(column, load(column)) for the thread's columns of the block's chunk. */
template <class Load, class Use>
__device__ __forceinline__ void for_chunk(const sampling_args &args, Load load, Use use) {
    int first = static_cast<int>(blockIdx.y) * CHUNK_COLUMNS;
    for_each_loaded(first + static_cast<int>(threadIdx.x),
                    MIN(first + CHUNK_COLUMNS, args.logits.width), BLOCK_THREADS, load, use);
}

/* The first round also turns logits into weights. */
__global__ void tally_keys(sampling_args args, batch step, bool pdl) {
    await_prior_kernel(pdl);
    const sampling_params *params = &step.sampling[this_row()];
    if (fits_list(params) || args.searches[this_row()].state.goal == SEEK_TOKEN)
        return;
    search_state s = args.searches[this_row()].state;
    logit_row logits = logits_of(&args, &step, this_row());
    float *weights = row_of(args.work, this_row());
    float temperature = params->temperature;
    int32_t min_p = min_p_key(params);
    mass top_k_total = 0, min_p_total = 0;
    chunk_tally tally;
    const float *values = args.first_round ? logits.values : weights;
    for_chunk(
        args, [&](int column) { return values[column]; },
        [&](int column, float value) {
            if (args.first_round) {
                bool allowed = mask_allows(logits.mask, logits.first_token + column);
                weights[column] = value = allowed ? weight_of(value, s.best, temperature) : 0;
            }
            int32_t key = key_of_weight(value);
            if (s.goal == SEEK_TOTALS) {
                top_k_total += key >= s.top_k_key ? mass_of(value) : 0;
                min_p_total += key >= min_p ? mass_of(value) : 0;
            }
            if (search_covers(&s, key))
                tally.add(search_bin(&s, key), s.goal == SEEK_TOP_K ? 1 : mass_of(value));
        });
    tally.add(TOP_K_TOTAL, top_k_total);
    tally.add(MIN_P_TOTAL, min_p_total);
    tally.flush(own_tally(args));
}

/* ---- The pick, for which the bins of this rank's tally are runs of chunks ---- */

__device__ int chunks_in_run(const sampling_args &args) {
    return MAX(DIVIDE_UP(args.logits.width, CHUNK_COLUMNS * SEARCH_BINS), 1);
}

__device__ mass covered_mass(const search_state &s, float weight) {
    return search_covers(&s, key_of_weight(weight)) ? mass_of(weight) : 0;
}

__global__ void tally_runs(sampling_args args, const sampling_params *sampling, bool pdl) {
    await_prior_kernel(pdl);
    const sampling_params *params = &sampling[this_row()];
    bool seeks = !fits_list(params) && args.searches[this_row()].state.target > 0;
    bool scores = params->scored && args.sampled[this_row()] >= 0;
    if (!seeks && !scores)
        return;
    chunk_tally tally;
    if (seeks) {
        search_state s = args.searches[this_row()].state;
        const float *weights = row_of(args.work, this_row());
        mass sum = 0;
        for_chunk(
            args, [&](int column) { return weights[column]; },
            [&](int, float weight) { sum += covered_mass(s, weight); });
        tally.add(static_cast<int>(blockIdx.y) / chunks_in_run(args), sum);
    }
    if (scores) {
        const float *raw = row_of(args.logits, this_row());
        float best = best_listed(args.raw_lists, this_row());
        mass sum = 0;
        for_chunk(
            args, [&](int column) { return raw[column]; },
            [&](int, float logit) { sum += mass_of(weight_of(logit, best, 1)); });
        tally.add(RAW_TOTAL, sum);
    }
    tally.flush(own_tally(args));
}

/* Each thread of the block gives a mass. Returns what is left of `target` after the threads before
 * it, if its own mass reaches that; or else 0. */
__device__ mass left_to_reach(mass *masses, mass own, mass target) {
    masses[threadIdx.x] = own;
    __syncthreads();
    mass before = 0;
    for (unsigned i = 0; own > 0 && i < threadIdx.x; i++)
        before += masses[i];
    return before < target && target - before <= own ? target - before : 0;
}

/* Finds the run that reaches the target, then a thread's span of it, and then the column. */
__device__ void find_column(const sampling_args &args, pick *out) {
    SHARED(mass, masses, [BLOCK_THREADS]);
    SHARED(mass, left_in_run, [1]);
    SHARED(int, run, [1]);
    search_state s = args.searches[this_row()].state;
    int thread = static_cast<int>(threadIdx.x);
    mass left = left_to_reach(masses, thread < SEARCH_BINS ? own_tally(args)[thread] : 0, s.target);
    if (left > 0) {
        left_in_run[0] = left;
        run[0] = thread;
    }
    if (!__syncthreads_or(left > 0))
        return;
    const float *weights = row_of(args.work, this_row());
    int span = chunks_in_run(args) * THREAD_COLUMNS;
    int column = (run[0] * BLOCK_THREADS + thread) * span;
    mass own = 0;
    for_each_loaded(
        column, MIN(column + span, args.logits.width), 1, [&](int i) { return weights[i]; },
        [&](int, float weight) { own += covered_mass(s, weight); });
    left = left_to_reach(masses, own, left_in_run[0]);
    if (left == 0)
        return;
    for (; covered_mass(s, weights[column]) < left; column++)
        left -= covered_mass(s, weights[column]);
    pick_column(out, &args, this_row(), column);
}

__global__ void make_pick(sampling_args args, const sampling_params *sampling, bool pdl) {
    await_prior_kernel(pdl);
    auto *out = reinterpret_cast<pick *>(own_message(args.picks, this_row()));
    bool listed = fits_list(&sampling[this_row()]);
    if (threadIdx.x == 0) {
        *out = {own_tally(args)[RAW_TOTAL], 0, 0};
        if (listed)
            pick_column(out, &args, this_row(), args.sampled[this_row()] - args.first_token);
    }
    if (!listed)
        find_column(args, out);
}

dim3 chunk_grid(const sampling_args *args, int rows) {
    return dim3(rows, MAX(DIVIDE_UP(args->logits.width, CHUNK_COLUMNS), 1));
}

} // namespace

cudaError_t gpu_preload_search() {
    return preload(advance, tally_keys, tally_runs, make_pick);
}

cudaError_t gpu_search(const sampling_args *args, const batch *step, int rows,
                       const gpu_queue *queue) {
    if (cudaError_t status =
            launch_early(advance, rows, TALLY_SIZE, 0, *queue, *args, step->sampling))
        return status;
    return launch_early(tally_keys, chunk_grid(args, rows), BLOCK_THREADS, 0, *queue, *args, *step);
}

cudaError_t gpu_pick(const sampling_args *args, const batch *step, int rows,
                     const gpu_queue *queue) {
    if (cudaError_t status =
            launch_early(advance, rows, TALLY_SIZE, 0, *queue, *args, step->sampling))
        return status;
    if (cudaError_t status = launch_early(tally_runs, chunk_grid(args, rows), BLOCK_THREADS, 0,
                                          *queue, *args, step->sampling))
        return status;
    return launch_early(make_pick, rows, BLOCK_THREADS, 0, *queue, *args, step->sampling);
}
