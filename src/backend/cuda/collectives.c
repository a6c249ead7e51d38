#include "collectives.h"

/* ---- NCCL ----
 *
 * NCCL's kernels spin on the GPU until every rank's has started, which in one process invites two
 * deadlocks. A call that waits for a GPU inside the driver, as cuBLAS does when it first loads a
 * kernel, can keep another thread from launching what that GPU waits for. And NCCL connects the
 * ranks inside the first call of each kind and size, where a rank that fails would leave the others
 * waiting. So, between two host barriers, rank 0's thread makes all ranks' calls as one group,
 * which NCCL ends as a whole. A replayed step neither loads kernels nor connects, so there each
 * thread makes its own calls, with no barriers.
 *
 * The communicators are blocking, because the other kind starts a thread for every call. The
 * watchdog deals with a call that never returns. */

/* A launch into a full queue blocks, and an abort cannot interrupt it. So a thread runs at most
 * twice this many collectives ahead of its GPU. */
enum { COLLECTIVES_PER_EVENT = 8 };

#define NCCL_OK(call) nccl_succeeded(&self->group->nccl, self->gpu, RANK_CALL(call), error)

/* After a call for several GPUs, NCCL does not promise which one is current. */
static bool return_to_own_gpu(gpu_rank *self, infer_error *error) {
    return RANK_OK(cudaSetDevice(self->gpu));
}

static bool connect_all(gpu_rank *self, infer_error *error) {
    gpu_group *group = self->group;
    int numbers[INFER_MAX_RANKS];
    for (int rank = 0; rank < group->world; rank++)
        numbers[rank] = gpu_of(group, rank)->number;
    ncclComm_t made[INFER_MAX_RANKS];
    const nccl_library *nccl = &group->nccl;
    if (!NCCL_OK(nccl->CommInitAll(made, group->world, numbers)))
        return false;
    for (int rank = 0; rank < group->world; rank++)
        group->ranks[rank]->nccl = made[rank];
    return return_to_own_gpu(self, error);
}

static bool nccl_connect(gpu_rank *self, infer_error *error) {
    return host_barrier(self, error) && (self->comm.rank > 0 || connect_all(self, error)) &&
           host_barrier(self, error);
}

/* Makes the call that `owner` has pending. */
static bool launch_for(gpu_rank *self, const gpu_rank *owner, infer_error *error) {
    const nccl_library *nccl = &self->group->nccl;
    nccl_call next = owner->pending;
    if (next.sums)
        return NCCL_OK(nccl->AllReduce(next.from, next.to, next.count, ncclFloat32, ncclSum,
                                       owner->nccl, owner->stream));
    return NCCL_OK(
        nccl->AllGather(next.from, next.to, next.count, ncclFloat32, owner->nccl, owner->stream));
}

static bool launch_for_all(gpu_rank *self, infer_error *error) {
    const nccl_library *nccl = &self->group->nccl;
    if (!NCCL_OK(nccl->GroupStart()))
        return false;
    bool queued = true;
    for (int rank = 0; queued && rank < self->comm.world; rank++)
        queued = launch_for(self, self->group->ranks[rank], error);
    ncclResult_t ended = RANK_CALL(nccl->GroupEnd());
    return queued && nccl_succeeded(nccl, self->gpu, ended, error) &&
           return_to_own_gpu(self, error);
}

static bool launch_nccl(gpu_rank *self, nccl_call next, infer_error *error) {
    if (self->nccl_calls++ % COLLECTIVES_PER_EVENT == 0 &&
        !(wait_for_event(self, self->collective_event, error) &&
          RANK_OK(cudaEventRecord(self->collective_event, self->stream))))
        return false;
    self->pending = next;
    if (self->replaying)
        return still_running(self, error) && launch_for(self, self, error);
    return host_barrier(self, error) && (self->comm.rank > 0 || launch_for_all(self, error)) &&
           host_barrier(self, error);
}

static bool nccl_all_reduce(gpu_rank *self, float *values, size_t count, infer_error *error) {
    return launch_nccl(self, (nccl_call){values, values, count, .sums = true}, error);
}

bool nccl_all_gather(gpu_rank *self, int count, infer_error *error) {
    return launch_nccl(self, (nccl_call){self->parts, self->whole, (size_t)count, .sums = false},
                       error);
}

/* ---- Copies, for ranks that share GPUs, which NCCL refuses ----
 *
 * Each rank copies its part to rank 0, which combines the parts, and then copies the result back.
 * Events order the streams, so no kernel ever spins, and copies between GPUs need no peer access.
 *
 * Rank 0's buffers can be reused at once. A rank sends its next part only after it has waited for
 * this result, and rank 0 writes the next result only after it has waited for all those parts. */

/* Addresses are unique across GPUs, so CUDA knows where each end is. */
static bool copy(gpu_rank *self, float *to, const float *from, size_t count, infer_error *error) {
    return to == from || RANK_OK(cudaMemcpyAsync(to, from, count * sizeof(float), cudaMemcpyDefault,
                                                 self->stream));
}

/* On rank 0: makes `whole` from all the parts. */
static bool combine(gpu_rank *self, int count, bool sum, infer_error *error) {
    int world = self->comm.world;
    for (int rank = 1; rank < world; rank++)
        if (!RANK_OK(
                cudaStreamWaitEvent(self->stream, self->group->ranks[rank]->collective_event, 0)))
            return false;
    bool queued = sum ? RANK_OK(gpu_sum_parts(self->parts, world, count, self->whole, self->stream))
                      : copy(self, self->whole, self->parts, (size_t)world * (size_t)count, error);
    return queued && RANK_OK(cudaEventRecord(self->collective_event, self->stream));
}

/* Each rank's `result` gets the sum of the parts, or else their concatenation. The host barriers
 * are there because a stream can only wait for an event that has already been recorded. */
static bool combine_on_rank_zero(gpu_rank *self, const float *part, int count, bool sum,
                                 float *result, infer_error *error) {
    gpu_rank *root = self->group->ranks[0];
    float *slot = root->parts + (size_t)self->comm.rank * (size_t)count;
    size_t result_count = (size_t)count * (size_t)(sum ? 1 : self->comm.world);
    return copy(self, slot, part, (size_t)count, error) &&
           (self == root || RANK_OK(cudaEventRecord(self->collective_event, self->stream))) &&
           host_barrier(self, error) && (self != root || combine(self, count, sum, error)) &&
           host_barrier(self, error) &&
           RANK_OK(cudaStreamWaitEvent(self->stream, root->collective_event, 0)) &&
           copy(self, result, root->whole, result_count, error);
}

static bool copies_all_reduce(gpu_rank *self, float *values, size_t count, infer_error *error) {
    size_t piece = (size_t)self->piece_floats;
    for (size_t first = 0; self->comm.world > 1 && first < count; first += piece)
        if (!combine_on_rank_zero(self, values + first, (int)MIN(piece, count - first), true,
                                  values + first, error))
            return false;
    return true;
}

static bool copies_all_gather(gpu_rank *self, int count, infer_error *error) {
    return combine_on_rank_zero(self, self->parts, count, false, self->whole, error);
}

/* ---- One-shot, whose kernels are in kernels/cuda/oneshot.cu ---- */

/* Beyond 512 KiB, sending everything to everyone costs more than it saves in latency. */
enum { MOST_FLOATS = 128 << 10 };

#define NEXT_HALF_BYTES (ONESHOT_MOST_BLOCKS * sizeof(int))

static int capacity_for(const step_limits *limits) {
    return (int)ROUND_UP(MIN(limits->collective_floats + 1, MOST_FLOATS), ONESHOT_VECTOR);
}

static size_t inbox_bytes(const gpu_group *group, const step_limits *limits) {
    return 2 * (size_t)group->world * (size_t)capacity_for(limits) * sizeof(float);
}

size_t oneshot_bytes(const gpu_group *group, const step_limits *limits) {
    return group->switches.oneshot ? inbox_bytes(group, limits) + NEXT_HALF_BYTES : 0;
}

static bool check_peer(gpu_rank *self, int gpu, int peer, infer_error *error) {
    int reaches = 0;
    return RANK_OK(cudaDeviceCanAccessPeer(&reaches, gpu, peer)) &&
           (reaches || FAIL(error, INFER_ERROR_UNSUPPORTED,
                            "the one-shot all-reduce needs peer access, and GPU %d has none to GPU "
                            "%d" ONESHOT_REMEDY,
                            gpu, peer));
}

/* Rank 0 checks every pair of GPUs, so that the error always names the same pair. */
static bool check_peers(gpu_rank *self, infer_error *error) {
    const gpu_group *group = self->group;
    for (int i = 0; self->comm.rank == 0 && i < group->gpu_count; i++)
        for (int j = 0; j < group->gpu_count; j++)
            if (i != j && !check_peer(self, group->gpus[i].number, group->gpus[j].number, error))
                return false;
    return true;
}

/* Waiting blocks may take half of a GPU's multiprocessors, so the ranks that are behind have room
 * to catch up. */
static bool count_blocks(gpu_rank *self, infer_error *error) {
    int processors = 0;
    if (!RANK_OK(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, self->gpu)))
        return false;
    int sharers = ranks_per_gpu(self->group);
    self->oneshot.blocks = MIN(DIVIDE_UP(processors / 2, sharers), ONESHOT_MOST_BLOCKS);
    return processors >= MAX(sharers, 2) ||
           FAIL(error, INFER_ERROR_UNSUPPORTED,
                "GPU %d is too small for the one-shot all-reduce of %d ranks" ONESHOT_REMEDY,
                self->gpu, sharers);
}

static bool make_abort_flag(gpu_rank *self, infer_error *error) {
    size_t bytes = ONESHOT_VECTOR * sizeof(uint32_t);
    uint32_t *abort_flag = allocate_pinned(self, bytes, error);
    if (!abort_flag)
        return false;
    memset(abort_flag, 0, bytes);
    set_abort_flag(self->group, abort_flag);
    return true;
}

bool oneshot_attach(gpu_rank *self, infer_error *error) {
    gpu_group *group = self->group;
    if (!group->switches.oneshot)
        return true;
    oneshot_links *links = &self->oneshot;
    *links =
        (oneshot_links){self->comm.rank, group->world, .capacity = capacity_for(&self->limits)};
    size_t bytes = inbox_bytes(group, &self->limits);
    return check_peers(self, error) && count_blocks(self, error) &&
           RANK_OK(gpu_preload_oneshot()) && (links->inbox = cuda_allocate(self, bytes, error)) &&
           (links->next_half = cuda_allocate(self, NEXT_HALF_BYTES, error)) &&
           RANK_OK(cudaMemsetAsync(links->inbox, ONESHOT_EMPTY_BYTE, bytes, self->stream)) &&
           RANK_OK(cudaMemsetAsync(links->next_half, 0, NEXT_HALF_BYTES, self->stream)) &&
           wait_for_stream(self, error);
}

/* Half of the host's deadline, so that the kernel times out first and the error names one-shot. */
void oneshot_set_timeout(gpu_rank *self) {
    double seconds = deadline_of(self->group, self->comm.rank) / 2;
    self->oneshot.timeout_nanoseconds = (uint64_t)(seconds * 1e9);
}

/* Another rank on this GPU, or another engine, may already have enabled the access. */
static bool map_peer(gpu_rank *self, int peer, infer_error *error) {
    cudaError_t status = RANK_CALL(cudaDeviceEnablePeerAccess(peer, 0));
    if (status != cudaErrorPeerAccessAlreadyEnabled)
        return cuda_succeeded(self->gpu, status, "cudaDeviceEnablePeerAccess", error);
    cudaGetLastError();
    return true;
}

static bool oneshot_connect(gpu_rank *self, infer_error *error) {
    gpu_group *group = self->group;
    for (int i = 0; self->comm.rank < group->gpu_count && i < group->gpu_count; i++)
        if (i != self->comm.rank && !map_peer(self, group->gpus[i].number, error))
            return false;
    if ((self->comm.rank == 0 && !make_abort_flag(self, error)) || !host_barrier(self, error))
        return false;
    self->oneshot.abort_flag = group->abort_flag;
    for (int rank = 0; rank < group->world; rank++)
        self->oneshot.inboxes[rank] = group->ranks[rank]->oneshot.inbox;
    return true;
}

/* One-shot kernels spin as NCCL's do, so they too are launched between host barriers. In a graph,
 * the barriers around its launch serve all its kernels. */
static bool barrier_unless_capturing(gpu_rank *self, infer_error *error) {
    return self->capturing || host_barrier(self, error);
}

bool oneshot_all_reduce(gpu_rank *self, const oneshot_sum *sum, infer_error *error) {
    return barrier_unless_capturing(self, error) &&
           RANK_OK(gpu_oneshot_all_reduce(&self->oneshot, sum, self->stream)) &&
           barrier_unless_capturing(self, error);
}

static bool oneshot_all_gather(gpu_rank *self, int count, infer_error *error) {
    return barrier_unless_capturing(self, error) &&
           RANK_OK(gpu_oneshot_all_gather(&self->oneshot, self->parts, count, self->whole,
                                          self->stream)) &&
           barrier_unless_capturing(self, error);
}

/* ---- Choosing a transport ---- */

static const char *name_transport(const gpu_group *group) {
    if (group->switches.oneshot)
        return group->nccl.loaded ? "one-shot and NCCL" : "one-shot and copies";
    return group->nccl.loaded ? "NCCL" : "copies";
}

bool connect_ranks(gpu_rank *self, infer_error *error) {
    self->comm.transport = name_transport(self->group);
    return (!self->group->switches.oneshot || oneshot_connect(self, error)) &&
           (self->group->nccl.loaded ? nccl_connect : host_barrier)(self, error);
}

bool launch_all_reduce(gpu_rank *self, float *values, size_t count, infer_error *error) {
    if (oneshot_fits(self, count))
        return oneshot_all_reduce(self, &(oneshot_sum){.values = values, .count = (int)count},
                                  error);
    return (self->nccl ? nccl_all_reduce : copies_all_reduce)(self, values, count, error);
}

/* Transports exchange equal counts, so each rank's block is padded to the widest. */
static size_t padded_block(const gpu_rank *self, const gather_args *args, int rows) {
    int widest = 0;
    for (int rank = 0; rank < self->comm.world; rank++) {
        infer_range supplied = gather_supplied(args->held, rank);
        widest = MAX(widest, supplied.end - supplied.first);
    }
    return (size_t)rows * (size_t)widest;
}

bool gather_is_oneshot(const gpu_rank *self, const gather_args *args, int rows) {
    return oneshot_fits(self, padded_block(self, args, rows));
}

/* The blocks go in pieces that fit `parts` and `whole`, and are put in their places on arrival. */
bool launch_all_gather(gpu_rank *self, const gather_args *args, int rows, infer_error *error) {
    supplied_channels supplied = {0};
    for (int rank = 0; rank < self->comm.world; rank++)
        supplied.of_rank[rank] = gather_supplied(args->held, rank);
    infer_range mine = supplied.of_rank[self->comm.rank];
    activation block = {.width = mine.end - mine.first, .stride = args->in.stride};
    if (block.width > 0)
        block.data = args->in.data + (mine.first - args->held[self->comm.rank].first);

    size_t total = padded_block(self, args, rows);
    bool (*gather)(gpu_rank *, int, infer_error *) =
        self->nccl ? nccl_all_gather : copies_all_gather;
    if (oneshot_fits(self, total))
        gather = oneshot_all_gather;
    for (size_t first = 0; first < total; first += (size_t)self->piece_floats) {
        gather_piece piece = {first, (int)MIN(total - first, (size_t)self->piece_floats), rows};
        if (!RANK_OK(gpu_pack_piece(block, piece, self->parts, self->stream)) ||
            !gather(self, piece.count, error) ||
            !RANK_OK(gpu_unpack_pieces(self->whole, piece, &supplied, self->comm.world, args->out,
                                       self->stream)))
            return false;
    }
    return true;
}
