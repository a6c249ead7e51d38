/* Each value carries its own ready flag: it has arrived once it is not EMPTY, a NaN that is never
 * sent. So nothing depends on the order in which stores arrive, and no fence is needed. The reader
 * empties the word again, so each call may lay out the inbox in its own way.
 *
 * Calls alternate between the two halves of the inboxes, so a fast rank cannot overwrite what a
 * slow one is reading: it writes to a half again only two calls later, and by then it has a result
 * of the call between. Every peer had a part in that, which it sent after it had finished with that
 * half. So these kernels touch no memory before await_prior_kernel. */
#include "common.cuh"
#include "oneshot.h"
#include "scratch.h"

namespace {

constexpr int MOST_THREADS = 512;
constexpr int VECTOR = ONESHOT_VECTOR;
constexpr int HELD = 4; /* vectors of a row that a thread keeps in registers */
constexpr uint32_t EMPTY = 0x01010101U * ONESHOT_EMPTY_BYTE;
constexpr uint32_t OTHER_NAN = 0x7FFFFFFFU;
constexpr unsigned ALL_RANKS = ~0U;
constexpr unsigned NAP_NANOSECONDS = 20;
constexpr unsigned POLLS_PER_CHECK = 64; /* the abort flag is in host memory: slow to read */

struct alignas(sizeof(float4)) message_vector {
    float at[VECTOR];
};

__device__ __forceinline__ bool is_whole_vector(const float *values, size_t first, int count) {
    return count >= VECTOR && reinterpret_cast<uintptr_t>(values + first) % sizeof(float4) == 0;
}

/* These reach the vector at values[first], or only its first `count` floats. The rest are zeros. */
__device__ __forceinline__ message_vector load_vector(const float *values, size_t first,
                                                      int count) {
    if (is_whole_vector(values, first, count)) {
        float4 got = *reinterpret_cast<const float4 *>(values + first);
        return {{got.x, got.y, got.z, got.w}};
    }
    message_vector got;
#pragma unroll
    for (int i = 0; i < VECTOR; i++)
        got.at[i] = i < count ? values[first + i] : 0.0F;
    return got;
}

__device__ __forceinline__ void store_vector(float *values, size_t first, int count,
                                             const message_vector &given) {
    if (is_whole_vector(values, first, count)) {
        *reinterpret_cast<float4 *>(values + first) = {given.at[0], given.at[1], given.at[2],
                                                       given.at[3]};
        return;
    }
#pragma unroll
    for (int i = 0; i < VECTOR; i++)
        if (i < count)
            values[first + i] = given.at[i];
}

__device__ __forceinline__ size_t index_of(activation rows, size_t row, int column) {
    return row * rows.stride + column;
}

/* One thread's sends and receives in one call. A place in an inbox is counted in vectors. */
struct inbox_access {
    const oneshot_links &links;
    int half;
    bool aborted = false;

    /* Every thread of the block constructs one, as this has a barrier. */
    __device__ __forceinline__ explicit inbox_access(const oneshot_links &given)
        : links(given), half(given.next_half[blockIdx.x]) {
        __syncthreads();
        if (threadIdx.x == 0)
            links.next_half[blockIdx.x] = 1 - half;
    }

    __device__ __forceinline__ float *address(float *inbox, int place) const {
        return inbox + (half * links.half_floats + place * VECTOR);
    }

    /* `ranks` has a bit for each that gets it. */
    __device__ __forceinline__ void send(unsigned ranks, int place,
                                         const message_vector &message) const {
        uint32_t words[VECTOR];
#pragma unroll
        for (int i = 0; i < VECTOR; i++) {
            uint32_t word = __float_as_uint(message.at[i]);
            words[i] = word == EMPTY ? OTHER_NAN : word;
        }
#pragma unroll
        for (int rank = 0; rank < ONESHOT_MOST_RANKS; rank++)
            if (rank < links.world && (ranks >> rank & 1))
                store_system16(address(links.inboxes[rank], place),
                               {words[0], words[1], words[2], words[3]});
    }

    __device__ __forceinline__ void check_abort(uint64_t &deadline) {
        uint64_t now = clock_nanoseconds();
        deadline = deadline ? deadline : now + links.timeout_nanoseconds;
        if (now >= deadline) {
            store_system16(links.abort_flag, {1, 0, 0, 0});
            __threadfence_system(); /* whoever gets this rank's garbage also sees the flag */
        }
        aborted = load_system16(links.abort_flag).x != 0;
    }

    /* Waits for `count` vectors, `step` apart. Any more of `messages` are zeros. A poll's loads are
     * all in flight together. */
    template <int MOST>
    __device__ __forceinline__ void receive(int place, int step, int count,
                                            message_vector (&messages)[MOST]) {
        uint4 got[MOST] = {};
        uint64_t deadline = 0;
        for (unsigned polls = 1;; polls++) {
#pragma unroll
            for (int i = 0; i < MOST; i++)
                if (i < count)
                    got[i] = load_system16(address(links.inbox, place + i * step));
            bool missing = false;
#pragma unroll
            for (const uint4 &words : got)
                missing |=
                    words.x == EMPTY || words.y == EMPTY || words.z == EMPTY || words.w == EMPTY;
            if (!missing || aborted)
                break;
            if (polls % POLLS_PER_CHECK == 0)
                check_abort(deadline);
            __nanosleep(NAP_NANOSECONDS);
        }
#pragma unroll
        for (int i = 0; i < MOST; i++) {
            if (i < count)
                store_system16(address(links.inbox, place + i * step),
                               {EMPTY, EMPTY, EMPTY, EMPTY});
            messages[i] = {{__uint_as_float(got[i].x), __uint_as_float(got[i].y),
                            __uint_as_float(got[i].z), __uint_as_float(got[i].w)}};
        }
    }
};

/* The blocks take turns at runs of a warp's vectors, so that even one row is spread over many. */
__device__ __forceinline__ int first_in_grid() {
    return (this_warp() * static_cast<int>(gridDim.x) + this_row()) * WARP_SIZE + this_lane();
}

__device__ __forceinline__ int block_threads() {
    return static_cast<int>(blockDim.x);
}

__device__ __forceinline__ int grid_threads() {
    return static_cast<int>(gridDim.x) * block_threads();
}

static_assert(WARP_SIZE == ONESHOT_RUN_VECTORS, "see scratch.h");

__device__ __forceinline__ void send_parts(const inbox_access &inbox, const oneshot_sum &sum,
                                           sum_layout layout) {
    for (int vector = first_in_grid(); vector < layout.vectors; vector += grid_threads()) {
        int run = vector / WARP_SIZE;
        int in_share = run / layout.shares * WARP_SIZE + this_lane();
        int first = vector * VECTOR;
        inbox.send(sum.two_shot ? 1U << run % layout.shares : ALL_RANKS,
                   inbox.links.rank * layout.share_vectors + in_share,
                   load_vector(sum.values, first, sum.count - first));
    }
}

/* In one shot, the sums go only to this rank's own inbox, for the blocks that have their rows. */
__device__ __forceinline__ void sum_share(inbox_access &inbox, const oneshot_sum &sum,
                                          sum_layout layout) {
    int rank = inbox.links.rank;
    for (int in_share = first_in_grid();; in_share += grid_threads()) {
        int run = in_share / WARP_SIZE * layout.shares + (sum.two_shot ? rank : 0);
        int vector = run * WARP_SIZE + this_lane();
        if (vector >= layout.vectors)
            return;
        message_vector parts[ONESHOT_MOST_RANKS];
        inbox.receive(in_share, layout.share_vectors, inbox.links.world, parts);
        if (inbox.aborted)
            return;
#pragma unroll
        for (int sender = 1; sender < ONESHOT_MOST_RANKS; sender++)
#pragma unroll
            for (int i = 0; i < VECTOR; i++)
                parts[0].at[i] += parts[sender].at[i];
        inbox.send(sum.two_shot ? ALL_RANKS : 1U << rank, layout.sums_place + vector, parts[0]);
    }
}

/* A thread's next HELD vectors of a row, which are a block's width apart. */
struct row_piece {
    int row, columns, first_column;
    message_vector totals[HELD], gains[HELD];

    __device__ __forceinline__ int column(int j) const {
        return first_column + j * block_threads() * VECTOR;
    }

    /* If `from` has no data, the totals are zeros. */
    __device__ __forceinline__ void load(activation from, const float *weight) {
#pragma unroll
        for (int j = 0; j < HELD; j++) {
            int left = columns - column(j);
            totals[j] =
                load_vector(from.data, index_of(from, row, column(j)), from.data ? left : 0);
            gains[j] = load_vector(weight, column(j), weight ? left : 0);
        }
    }

    /* Writes the sums and the totals, and returns the sum of the totals' squares. */
    __device__ __forceinline__ float add_sums(inbox_access &inbox, const oneshot_sum &sum,
                                              int sums_place) {
        int start = row * sum.width;
        int count = DIVIDE_UP(columns - first_column, block_threads() * VECTOR);
        message_vector sums[HELD];
        inbox.receive(sums_place + (start + first_column) / VECTOR, block_threads(), count, sums);
        float squares = 0.0F;
#pragma unroll
        for (int j = 0; j < HELD; j++) {
            int left = columns - column(j);
#pragma unroll
            for (int i = 0; i < VECTOR; i++) {
                totals[j].at[i] += sums[j].at[i];
                squares += totals[j].at[i] * totals[j].at[i];
            }
            /* Only a sum that arrived shows that its values have been read. */
            store_vector(sum.values, start + column(j), inbox.aborted ? 0 : left, sums[j]);
            if (sum.total.data)
                store_vector(sum.total.data, index_of(sum.total, row, column(j)), left, totals[j]);
        }
        return squares;
    }

    __device__ __forceinline__ void store_norm(const oneshot_sum &sum, float scale) const {
#pragma unroll
        for (int j = 0; j < HELD; j++) {
            int left = columns - column(j);
            message_vector out;
#pragma unroll
            for (int i = 0; i < VECTOR; i++)
                out.at[i] = totals[j].at[i] * scale * gains[j].at[i];
            if (!sum.rounded)
                store_vector(sum.norm.out.data, index_of(sum.norm.out, row, column(j)), left, out);
            else if (left > 0)
                static_cast<uint2 *>(sum.rounded)[(row * columns + column(j)) / VECTOR] = {
                    pack_bf16(out.at[0], out.at[1]), pack_bf16(out.at[2], out.at[3])};
        }
    }
};

/* A thread's last piece stays in its registers. It reads back any earlier one, which it wrote. */
__device__ __forceinline__ void finish_row(inbox_access &inbox, const oneshot_sum &sum,
                                           int sums_place, int row) {
    int span = HELD * block_threads() * VECTOR;
    row_piece piece = {row,
                       MIN(sum.width, sum.count - row * sum.width),
                       static_cast<int>(threadIdx.x) * VECTOR,
                       {},
                       {}};
    float squares = 0.0F;
    for (; piece.first_column < piece.columns; piece.first_column += span) {
        piece.load(sum.residual, sum.norm.weight);
        squares += piece.add_sums(inbox, sum, sums_place);
    }
    if (!sum.norm.weight)
        return;
    __syncthreads(); /* the last row's sums of squares have been read */
    float scale = rsqrtf(block_sum(squares) / static_cast<float>(sum.width) + sum.norm.epsilon);
    for (bool held = true; (piece.first_column -= span) >= 0; held = false) {
        if (!held)
            piece.load(sum.norm.in, sum.norm.weight);
        piece.store_norm(sum, scale);
    }
}

/* All blocks share the sending and the summing, which move `world` times the bytes of the rest.
 * Then a block finishes each row, so a norm's bits depend on the width alone. Each part waits only
 * for the one before it. */
__global__ void __launch_bounds__(MOST_THREADS, 1)
    all_reduce(oneshot_links links, oneshot_sum sum, sum_layout layout, bool pdl) {
    await_prior_kernel(pdl);
    inbox_access inbox(links);
    send_parts(inbox, sum, layout);
    sum_share(inbox, sum, layout);
    for (int row = this_row(); row * sum.width < sum.count; row += links.blocks)
        finish_row(inbox, sum, layout.sums_place, row);
}

/* A gather may carry integers, so it keeps every bit. EMPTY travels as OTHER_NAN, which differs in
 * its sign. The rare vector with either word is followed by its sign bits, at another place. */
__device__ __forceinline__ bool needs_signs(const message_vector &message) {
    bool needs = false;
#pragma unroll
    for (float value : message.at)
        needs |= (__float_as_uint(value) | SIGN_BIT) == EMPTY;
    return needs;
}

__device__ __forceinline__ void send_signs(const inbox_access &inbox, int place,
                                           message_vector message) {
#pragma unroll
    for (float &value : message.at)
        value = __uint_as_float(__float_as_uint(value) & SIGN_BIT);
    inbox.send(ALL_RANKS, place, message);
}

__device__ __forceinline__ void restore_signs(inbox_access &inbox, int place,
                                              message_vector &message) {
    message_vector signs[1];
    inbox.receive(place, 0, 1, signs);
#pragma unroll
    for (int i = 0; i < VECTOR; i++)
        message.at[i] =
            __uint_as_float(__float_as_uint(message.at[i]) | __float_as_uint(signs[0].at[i]));
}

__global__ void __launch_bounds__(MOST_THREADS, 1)
    all_gather(oneshot_links links, oneshot_gather gather, bool pdl) {
    await_prior_kernel(pdl);
    inbox_access inbox(links);
    for (int i = first_in_grid(); i < gather.count; i += grid_threads()) {
        int row = (gather.first + i) / gather.row_vectors;
        int column = (gather.first + i) % gather.row_vectors * VECTOR;
        activation block = gather.block;
        message_vector part =
            load_vector(block.data, index_of(block, row, column), block.width - column);
        inbox.send(ALL_RANKS, links.rank * gather.count + i, part);
        if (needs_signs(part))
            send_signs(inbox, (links.world + links.rank) * gather.count + i, part);
    }
    for (int i = first_in_grid(); i < gather.count; i += grid_threads()) {
        int row = (gather.first + i) / gather.row_vectors;
        int column = (gather.first + i) % gather.row_vectors * VECTOR;
        message_vector parts[ONESHOT_MOST_RANKS];
        inbox.receive(i, gather.count, links.world, parts);
#pragma unroll
        for (int rank = 0; rank < ONESHOT_MOST_RANKS; rank++) {
            int channel = gather.supplied[rank].first + column;
            if (needs_signs(parts[rank]))
                restore_signs(inbox, (links.world + rank) * gather.count + i, parts[rank]);
            if (rank < links.world)
                store_vector(gather.out.data, index_of(gather.out, row, channel),
                             gather.supplied[rank].end - channel, parts[rank]);
        }
    }
}

} // namespace

cudaError_t gpu_preload_oneshot() {
    return preload(all_reduce, all_gather);
}

cudaError_t gpu_oneshot_all_reduce(const oneshot_links *links, const oneshot_sum *sum,
                                   const gpu_queue *queue) {
    oneshot_sum in_rows = *sum;
    in_rows.width =
        sum->width ? sum->width : MIN(ROUND_UP(sum->count, VECTOR), MOST_THREADS * VECTOR);
    return launch_early(all_reduce, links->blocks, threads_for(in_rows.width, MOST_THREADS), 0,
                        *queue, *links, in_rows,
                        lay_out_sum(links->world, sum->count, sum->two_shot));
}

cudaError_t gpu_oneshot_all_gather(const oneshot_links *links, const oneshot_gather *gather,
                                   const gpu_queue *queue) {
    int threads = threads_for(DIVIDE_UP(gather->count, links->blocks) * VECTOR, MOST_THREADS);
    return launch_early(all_gather, links->blocks, threads, 0, *queue, *links, *gather);
}
