/* The indexer of sparse attention. It scores a band of rows at a time, on tensor cores, and a block
 * then chooses each row's positions by a radix selection. No launch's shape changes a result. */
#include "mla.cuh"
#include "scratch.h"

namespace {

constexpr int SCORING_WARPS = 4;
constexpr int SCORING_BLOCKS = 2048; /* enough to fill the GPU */
constexpr int HEAD_FRAGMENTS = 4;
constexpr int MOST_CHOOSING_WARPS = 32;
constexpr int WARP_KEYS = 1024; /* worth another choosing warp */

struct band {
    indexer_args args;
    batch step;
    bf16 *queries;    /* [rows][heads], padded as the keys are */
    uint32_t *orders; /* [rows of the band][stride]: order_of each score, then zeros */
    size_t stride;
    int first_row;

    __device__ __forceinline__ bf16 *query_at(int row, int head) const {
        return queries + (static_cast<size_t>(row) * args.weights.width + head) *
                             cache_row_elements(args.k.width);
    }

    /* 0 for a row that sees them all. */
    __device__ __forceinline__ int keys_to_rank(int row) const {
        return mla_is_sparse(args.out, step.positions[row]) ? step.positions[row] + 1 : 0;
    }
};

__global__ void __launch_bounds__(PREPARING_WARPS *WARP_SIZE) prepare_indexer(band work, bool pdl) {
    const indexer_args &args = work.args;
    int row = this_row(), head = head_of_warp(), position = work.step.positions[row];
    int size = args.k.width, padded = cache_row_elements(size);
    await_prior_kernel(pdl);
    if (head < args.weights.width && work.keys_to_rank(row) > 0) {
        int channel = head * size;
        const float *q = row_of(args.q, row) + channel;
        rotate_run(work.query_at(row, head), args.rope, position, size, padded,
                   [&](int i) { return q[i]; });
    } else if (head == args.weights.width && position >= 0) {
        const float *k = row_of(args.k, row);
        float mean = warp_mean(size, [&](int i) { return k[i]; });
        float variance = warp_mean(size, [&](int i) { return (k[i] - mean) * (k[i] - mean); });
        float scale = rsqrtf(variance + args.epsilon);
        const int32_t *pages = pages_of_row(work.step, args.cache.layout, row);
        rotate_run(cached_key(args.cache, pages, position), args.rope, position, size, padded,
                   [&](int i) { return (k[i] - mean) * scale * args.gain[i] + args.bias[i]; });
    }
}

/* The warp scores WARP_ROWS keys from `first` on, of the row's `count`. */
__device__ __forceinline__ void score_run(const band &work, int row, int first, int count) {
    const indexer_args &args = work.args;
    const int32_t *pages = pages_of_row(work.step, args.cache.layout, row);
    int heads = args.weights.width;
    first += row_of_lane();
    row_products<HEAD_FRAGMENTS> products;
#pragma unroll
    for (int i = 0; i < LANE_ROWS; i++)
        products.left[i] = cached_key(args.cache, pages, min(first + i * MMA_COLUMNS, count - 1));
    float scores[LANE_ROWS] = {};
    for (int first_head = 0; first_head < heads; first_head += HEAD_FRAGMENTS * MMA_COLUMNS) {
#pragma unroll
        for (int j = 0; j < HEAD_FRAGMENTS; j++)
            products.right[j] =
                work.query_at(row, min(first_head + j * MMA_COLUMNS + row_of_lane(), heads - 1));
        products.multiply(cache_row_elements(args.k.width));
#pragma unroll
        for (int result = 0; result < 2 * HEAD_FRAGMENTS; result++) {
            int head = first_head + products.right_row(result);
            float weight = head < heads ? row_of(args.weights, row)[head] : 0.0F;
#pragma unroll
            for (int i = 0; i < LANE_ROWS; i++)
                scores[i] = fmaf(fmaxf(products.product(i, result), 0.0F), weight, scores[i]);
        }
    }
#pragma unroll
    for (int i = 0; i < LANE_ROWS; i++) {
        float score = warp_sum<ROW_LANES>(scores[i]);
        int key = first + i * MMA_COLUMNS;
        if (this_lane() % ROW_LANES == i)
            work.orders[blockIdx.x * work.stride + key] = key < count ? order_of(score) : 0;
    }
}

/* Rows vary fastest, so a prompt's blocks share their keys through L2. */
__global__ void __launch_bounds__(SCORING_WARPS *WARP_SIZE, 3) score_keys(band work, bool pdl) {
    int row = work.first_row + this_row(), count = work.keys_to_rank(row);
    int first = (static_cast<int>(blockIdx.y) * SCORING_WARPS + this_warp()) * WARP_ROWS;
    await_prior_kernel(pdl);
    for (; first < count; first += static_cast<int>(gridDim.y) * SCORING_WARPS * WARP_ROWS)
        score_run(work, row, first, count);
}

/* ---- Choosing. A thread reads four orders at a time. ---- */

template <class Visit> __device__ __forceinline__ void for_each_of(uint4 orders, Visit visit) {
    visit(0, orders.x);
    visit(1, orders.y);
    visit(2, orders.z);
    visit(3, orders.w);
}

/* The sum over this lane and those before it. */
__device__ __forceinline__ unsigned warp_scan(unsigned value) {
    for (int distance = 1; distance < WARP_SIZE; distance *= 2) {
        unsigned earlier = __shfl_up_sync(FULL_WARP, value, distance);
        value += this_lane() >= distance ? earlier : 0;
    }
    return value;
}

/* All that are greater than `order` are chosen, and the first `ties` of its equals. */
struct threshold {
    uint32_t order;
    unsigned ties;
};

constexpr int DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS, ROUNDS = 32 / DIGIT_BITS;

/* The digit of the `wanted`-th greatest, and above its bits, how many with it are wanted. */
__device__ __forceinline__ unsigned find_digit(const unsigned *counts, unsigned wanted) {
    constexpr int LANE_DIGITS = DIGITS / WARP_SIZE;
    int highest = DIGITS - 1 - this_lane() * LANE_DIGITS;
    unsigned own = 0, found = 0;
    for (int digit = highest; digit > highest - LANE_DIGITS; digit--)
        own += counts[digit];
    unsigned above = warp_scan(own) - own;
    for (int digit = highest; digit > highest - LANE_DIGITS; above += counts[digit--])
        if (above < wanted && wanted <= above + counts[digit])
            found = (wanted - above) << DIGIT_BITS | digit;
    return __reduce_max_sync(FULL_WARP, found);
}

__device__ __forceinline__ threshold find_threshold(const uint4 *orders, int fours, int wanted) {
    SHARED(unsigned, counts, [ROUNDS][DIGITS]);
    int thread = static_cast<int>(threadIdx.x), threads = static_cast<int>(blockDim.x);
    for (int i = thread; i < ROUNDS * DIGITS; i += threads)
        counts[i / DIGITS][i % DIGITS] = 0;
    __syncthreads();
    threshold cut = {0, static_cast<unsigned>(wanted)};
    uint32_t known = 0;
    for (int round = 0; round < ROUNDS; round++) {
        int shift = (ROUNDS - 1 - round) * DIGIT_BITS;
#pragma unroll 4
        for (int i = thread; i < fours; i += threads)
            for_each_of(orders[i], [&](int, uint32_t order) {
                if ((order & known) == cut.order)
                    atomicAdd(&counts[round][(order >> shift) % DIGITS], 1U);
            });
        __syncthreads();
        unsigned found = find_digit(counts[round], cut.ties);
        cut = {cut.order | found % DIGITS << shift, found / DIGITS};
        known |= (DIGITS - 1U) << shift;
    }
    return cut;
}

/* Orders that are greater than the threshold, and that equal it. */
struct tally {
    unsigned greater, equal;

    __device__ __forceinline__ void add(uint32_t order, threshold cut) {
        greater += order > cut.order;
        equal += order == cut.order;
    }
};

/* Of all the runs before this warp's. It has a barrier. */
__device__ __forceinline__ tally count_earlier(const uint4 *orders, int first, int end,
                                               threshold cut) {
    SHARED(tally, of_warps, [MOST_CHOOSING_WARPS]);
    tally own = {}, earlier = {};
    for (int i = first + this_lane(); i < end; i += WARP_SIZE)
        for_each_of(orders[i], [&](int, uint32_t order) { own.add(order, cut); });
    own = {warp_scan(own.greater), warp_scan(own.equal)};
    if (this_lane() == WARP_SIZE - 1)
        of_warps[this_warp()] = own;
    __syncthreads();
    for (int warp = 0; warp < this_warp(); warp++)
        earlier = {earlier.greater + of_warps[warp].greater, earlier.equal + of_warps[warp].equal};
    return earlier;
}

/* Each warp lists the chosen among one run of the positions. */
__global__ void __launch_bounds__(MOST_CHOOSING_WARPS *WARP_SIZE, 1)
    choose_positions(band work, bool pdl) {
    constexpr unsigned EQUAL_UNIT = 1 << 16; /* one word carries both counts through a scan */
    int row = work.first_row + this_row(), fours = DIVIDE_UP(work.keys_to_rank(row), 4);
    const auto *orders = reinterpret_cast<const uint4 *>(work.orders + blockIdx.x * work.stride);
    await_prior_kernel(pdl);
    if (fours == 0)
        return;
    threshold cut = find_threshold(orders, fours, work.args.out.width);
    int share = DIVIDE_UP(fours, block_warps());
    int first = this_warp() * share, end = min(first + share, fours);
    tally before = count_earlier(orders, first, end, cut);
    for (; first < end; first += WARP_SIZE) {
        int four = first + this_lane();
        uint4 own = four < end ? orders[four] : uint4{};
        tally at = {};
        for_each_of(own, [&](int, uint32_t order) { at.add(order, cut); });
        unsigned packed = at.greater + at.equal * EQUAL_UNIT, through = warp_scan(packed);
        at = {before.greater + (through - packed) % EQUAL_UNIT,
              before.equal + (through - packed) / EQUAL_UNIT};
        for_each_of(own, [&](int i, uint32_t order) {
            if (order > cut.order || (order == cut.order && at.equal < cut.ties))
                row_of(work.args.out, row)[at.greater + min(at.equal, cut.ties)] =
                    static_cast<float>(4 * four + i);
            at.add(order, cut);
        });
        unsigned all = __reduce_max_sync(FULL_WARP, through);
        before = {before.greater + all % EQUAL_UNIT, before.equal + all / EQUAL_UNIT};
    }
}

cudaError_t launch_band(const band &work, int rows, const gpu_queue &queue) {
    int keys = static_cast<int>(work.stride);
    int splits = MIN(DIVIDE_UP(keys, SCORING_WARPS * WARP_ROWS), DIVIDE_UP(SCORING_BLOCKS, rows));
    int warps = MIN(DIVIDE_UP(keys, WARP_KEYS), MOST_CHOOSING_WARPS);
    cudaError_t status =
        launch_early(score_keys, dim3(rows, splits), SCORING_WARPS * WARP_SIZE, 0, queue, work);
    return status ? status
                  : launch_early(choose_positions, rows, warps * WARP_SIZE, 0, queue, work);
}

} // namespace

cudaError_t gpu_preload_indexer() {
    return preload(prepare_indexer, score_keys, choose_positions);
}

static_assert(WARP_ROWS == INDEXER_WARP_ROWS, "see scratch.h");

cudaError_t gpu_indexer(const indexer_args *args, const batch *step, void *scratch,
                        const gpu_queue *queue) {
    int heads = args->weights.width;
    band work = {*args, *step, static_cast<bf16 *>(scratch), nullptr, 0, 0};
    work.orders = static_cast<uint32_t *>(scratch) +
                  indexer_query_bytes(step->rows, heads, args->k.width) / sizeof(uint32_t);
    work.stride = indexer_orders_stride(step->page_stride);
    cudaError_t status = launch_early(prepare_indexer, preparing_grid(step->rows, heads),
                                      PREPARING_WARPS * WARP_SIZE, 0, *queue, work);
    if (work.stride <= static_cast<size_t>(args->out.width))
        return status;
    int most_rows = static_cast<int>(MAX(INDEXER_BAND_BYTES / sizeof(uint32_t) / work.stride, 1));
    for (; !status && work.first_row < step->rows; work.first_row += most_rows)
        status = launch_band(work, MIN(most_rows, step->rows - work.first_row), *queue);
    return status;
}
