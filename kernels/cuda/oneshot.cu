/* Each value carries its own ready flag: it has arrived once it is not EMPTY, a NaN that is never
 * sent. So nothing depends on the order in which stores arrive, and no fence is needed. The reader
 * empties the word again.
 *
 * Calls alternate between the two halves of the inboxes, so a fast rank cannot overwrite what a
 * slow one is reading: it writes to a half again only two calls later, and by then it has received
 * every peer's message of the call between, which the peer sent after it had finished with that
 * half. That needs plain stream order, so these kernels never launch early. */
#include "oneshot.h"

#include "common.cuh"

namespace {

constexpr int MOST_THREADS = 512;
constexpr int VECTOR = ONESHOT_VECTOR;
constexpr uint32_t EMPTY = 0x01010101U * ONESHOT_EMPTY_BYTE;
constexpr uint32_t OTHER_NAN = 0x7FFFFFFFU;
constexpr unsigned NAP_NANOSECONDS = 20;
constexpr unsigned POLLS_PER_CHECK = 64; /* the abort flag is in host memory: slow to read */

struct message_vector {
    float at[VECTOR];
};

/* One thread's sends and receives in one call. */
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

    __device__ __forceinline__ int place(int sender, int first) const {
        return (half * links.world + sender) * links.capacity + first;
    }

    /* Sends the vector at `first` of values[count], padded with zeros. */
    __device__ __forceinline__ void send(const float *values, int count, int first) const {
        uint32_t words[VECTOR];
#pragma unroll
        for (int i = 0; i < VECTOR; i++) {
            uint32_t word = first + i < count ? __float_as_uint(values[first + i]) : 0;
            words[i] = word == EMPTY ? OTHER_NAN : word;
        }
#pragma unroll
        for (int rank = 0; rank < ONESHOT_MOST_RANKS; rank++)
            if (rank < links.world)
                store_system16(links.inboxes[rank] + place(links.rank, first),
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

    /* Waits for every rank's vector at `first`. A poll's loads are all in flight together. */
    __device__ __forceinline__ void receive(int first,
                                            message_vector (&parts)[ONESHOT_MOST_RANKS]) {
        uint4 got[ONESHOT_MOST_RANKS] = {};
        uint64_t deadline = 0;
        for (unsigned polls = 1;; polls++) {
#pragma unroll
            for (int rank = 0; rank < ONESHOT_MOST_RANKS; rank++)
                if (rank < links.world)
                    got[rank] = load_system16(links.inbox + place(rank, first));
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
        for (int rank = 0; rank < ONESHOT_MOST_RANKS; rank++) {
            if (rank < links.world)
                store_system16(links.inbox + place(rank, first), {EMPTY, EMPTY, EMPTY, EMPTY});
            parts[rank] = {{__uint_as_float(got[rank].x), __uint_as_float(got[rank].y),
                            __uint_as_float(got[rank].z), __uint_as_float(got[rank].w)}};
        }
    }
};

/* The floats that a block takes at once. */
__device__ __forceinline__ int block_floats() {
    return static_cast<int>(blockDim.x) * VECTOR;
}

__device__ __forceinline__ int first_of_thread() {
    return static_cast<int>(threadIdx.x) * VECTOR;
}

/* Writes one vector's sums and totals, and returns the sum of the totals' squares. */
__device__ __forceinline__ float add_up(inbox_access &inbox, const oneshot_sum &sum, int row,
                                        int column) {
    int first = row * sum.width + column;
    message_vector residual = {};
#pragma unroll
    for (int i = 0; i < VECTOR; i++)
        if (sum.total.data)
            residual.at[i] = row_of(sum.residual, row)[column + i];
    message_vector parts[ONESHOT_MOST_RANKS];
    inbox.receive(first, parts);

    float squares = 0.0F;
#pragma unroll
    for (int i = 0; i < VECTOR; i++) {
        float value = parts[0].at[i];
#pragma unroll
        for (int rank = 1; rank < ONESHOT_MOST_RANKS; rank++)
            value += parts[rank].at[i]; /* the parts past the last rank are zeros */
        if (first + i < sum.count)
            sum.values[first + i] = value;
        value += residual.at[i];
        if (sum.total.data)
            row_of(sum.total, row)[column + i] = value;
        squares += value * value;
    }
    return squares;
}

/* Each thread reads back only what it wrote itself. */
__device__ __forceinline__ void norm_row(const norm_args &norm, int row, float squares) {
    __syncthreads(); /* the last row's sums have been read */
    float mean = block_sum(squares) / static_cast<float>(norm.group);
    float scale = rsqrtf(mean + norm.epsilon);
    for (int column = first_of_thread(); column < norm.group; column += block_floats())
        for (int i = column; i < column + VECTOR; i++)
            row_of(norm.out, row)[i] = row_of(norm.in, row)[i] * scale * norm.weight[i];
}

/* A block sends all of its rows before it waits for any, as a peer may cut the rows differently. */
__global__ void __launch_bounds__(MOST_THREADS, 1)
    all_reduce(oneshot_links links, oneshot_sum sum) {
    inbox_access inbox(links);
    int rows = DIVIDE_UP(sum.count, sum.width);
    for (int row = this_row(); row < rows; row += links.blocks) {
        int end = MIN((row + 1) * sum.width, sum.count);
        for (int first = row * sum.width + first_of_thread(); first < end; first += block_floats())
            inbox.send(sum.values, sum.count, first);
    }
    for (int row = this_row(); row < rows; row += links.blocks) {
        int columns = MIN(sum.width, sum.count - row * sum.width);
        float squares = 0.0F;
        for (int column = first_of_thread(); column < columns; column += block_floats())
            squares += add_up(inbox, sum, row, column);
        if (sum.norm.weight)
            norm_row(sum.norm, row, squares);
    }
}

__global__ void __launch_bounds__(MOST_THREADS, 1)
    all_gather(oneshot_links links, const float *part, int count, float *whole) {
    inbox_access inbox(links);
    int start = this_row() * block_floats() + first_of_thread();
    for (int first = start; first < count; first += links.blocks * block_floats())
        inbox.send(part, count, first);
    for (int first = start; first < count; first += links.blocks * block_floats()) {
        message_vector parts[ONESHOT_MOST_RANKS];
        inbox.receive(first, parts);
#pragma unroll
        for (int rank = 0; rank < ONESHOT_MOST_RANKS; rank++)
#pragma unroll
            for (int i = 0; i < VECTOR; i++)
                if (rank < links.world && first + i < count)
                    whole[rank * count + first + i] = parts[rank].at[i];
    }
}

} // namespace

cudaError_t gpu_preload_oneshot() {
    return preload(all_reduce, all_gather);
}

cudaError_t gpu_oneshot_all_reduce(const oneshot_links *links, const oneshot_sum *sum,
                                   cudaStream_t stream) {
    oneshot_sum in_rows = *sum;
    in_rows.width =
        sum->width ? sum->width : MIN(ROUND_UP(sum->count, VECTOR), MOST_THREADS * VECTOR);
    return launch(all_reduce, links->blocks, threads_for(in_rows.width, MOST_THREADS), 0, stream,
                  *links, in_rows);
}

cudaError_t gpu_oneshot_all_gather(const oneshot_links *links, const float *part, int count,
                                   float *whole, cudaStream_t stream) {
    return launch(all_gather, links->blocks, threads_for(count, MOST_THREADS), 0, stream, *links,
                  part, count, whole);
}
