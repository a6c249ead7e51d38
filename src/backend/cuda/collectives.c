#include "collectives.h"

#include "communicators.h"

/* ---- NCCL ----
 *
 * NCCL's kernels spin on the GPU until every rank's has started, which in one process invites two
 * deadlocks. A call that waits for a GPU inside the driver, as cuBLAS does when it first loads a
 * kernel, can keep another thread from launching what that GPU waits for. And NCCL connects the
 * ranks inside the first call of each kind and size, where a rank that fails would leave the others
 * waiting. So, between two host barriers, one thread makes this machine's calls as one group,
 * which NCCL ends as a whole. A replayed step neither loads kernels nor connects, so there each
 * thread makes its own calls, with no barriers.
 *
 * The communicators are blocking, because the other kind starts a thread for every call. The
 * watchdog deals with a call that never returns. */

/* A launch into a full queue blocks, and an abort cannot interrupt it. So a thread runs at most
 * twice this many collectives ahead of its GPU. */
enum { COLLECTIVES_PER_EVENT = 8 };

static bool connect_all(gpu_rank *self, infer_error *error) {
    gpu_group *group = self->group;
    ncclComm_t made[INFER_MAX_RANKS];
    if (!make_communicator(self, (rank_series){group->stage * group->world, 1, group->world}, made,
                           error))
        return false;
    for (int rank = group->own.first; rank < group->own.end; rank++)
        group->ranks[rank]->nccl = made[rank];
    return return_to_own_gpu(self, error);
}

static bool nccl_connect(gpu_rank *self, infer_error *error) {
    return host_barrier(self, error) && (!leads_stage(self) || connect_all(self, error)) &&
           host_barrier(self, error);
}

/* Makes the call that `owner` has pending. */
static bool launch_for(gpu_rank *self, const gpu_rank *owner, infer_error *error) {
    const nccl_library *nccl = &self->group->nccl;
    collective_call next = owner->pending;
    ncclDataType_t type = next.type == DTYPE_BF16 ? ncclBfloat16 : ncclFloat32;
    if (next.sums)
        return NCCL_OK(nccl->AllReduce(next.from, next.to, next.count, type, ncclSum, owner->nccl,
                                       owner->stream));
    return NCCL_OK(
        nccl->AllGather(next.from, next.to, next.count, type, owner->nccl, owner->stream));
}

static bool launch_for_all(gpu_rank *self, infer_error *error) {
    const nccl_library *nccl = &self->group->nccl;
    if (!NCCL_OK(nccl->GroupStart()))
        return false;
    bool queued = true;
    for (int rank = self->group->own.first; queued && rank < self->group->own.end; rank++)
        queued = launch_for(self, self->group->ranks[rank], error);
    ncclResult_t ended = RANK_CALL(nccl->GroupEnd());
    return queued && nccl_succeeded(nccl, self->gpu, ended, error) &&
           return_to_own_gpu(self, error);
}

static bool launch_nccl(gpu_rank *self, collective_call next, infer_error *error) {
    if (self->nccl_calls++ % COLLECTIVES_PER_EVENT == 0 &&
        !(wait_for_event(self, self->collective_event, error) &&
          RANK_OK(cudaEventRecord(self->collective_event, self->stream))))
        return false;
    self->pending = next;
    if (self->replaying)
        return still_running(self, error) && launch_for(self, self, error);
    return host_barrier(self, error) && (!leads_stage(self) || launch_for_all(self, error)) &&
           host_barrier(self, error);
}

bool nccl_all_gather(gpu_rank *self, int count, infer_error *error) {
    return launch_nccl(
        self, (collective_call){self->parts, self->whole, (size_t)count, .type = DTYPE_F32}, error);
}

/* ---- Copies, for ranks that share GPUs, which NCCL refuses ----
 *
 * Each rank copies its part to rank 0, which combines the parts, and then copies the result back.
 * Events order the streams, so no kernel ever spins, and copies between GPUs need no peer access.
 *
 * Rank 0's buffers can be reused at once. A rank sends its next part only after it has waited for
 * this result, and rank 0 writes the next result only after it has waited for all those parts. */

/* Addresses are unique across GPUs, so CUDA knows where each end is. */
static bool copy(gpu_rank *self, void *to, const void *from, size_t bytes, infer_error *error) {
    return to == from || RANK_OK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, self->stream));
}

/* On rank 0: makes `whole` from all the parts, of `bytes` each. */
static bool combine(gpu_rank *self, const collective_call *work, size_t bytes, infer_error *error) {
    int world = self->comm.world;
    for (int rank = 1; rank < world; rank++)
        if (!RANK_OK(
                cudaStreamWaitEvent(self->stream, self->group->ranks[rank]->collective_event, 0)))
            return false;
    bool queued = work->sums ? RANK_OK(gpu_sum_parts(self->parts, work->type, world,
                                                     (int)work->count, self->whole, self->stream))
                             : copy(self, self->whole, self->parts, (size_t)world * bytes, error);
    return queued && RANK_OK(cudaEventRecord(self->collective_event, self->stream));
}

/* The host barriers are there because a stream can only wait for an event that has already been
 * recorded. */
static bool combine_on_rank_zero(gpu_rank *self, collective_call work, infer_error *error) {
    gpu_rank *root = self->group->ranks[0];
    size_t bytes = work.count * dtype_size(work.type);
    char *slot = (char *)root->parts + (size_t)self->comm.rank * bytes;
    size_t result_bytes = bytes * (size_t)(work.sums ? 1 : self->comm.world);
    return copy(self, slot, work.from, bytes, error) &&
           (self == root || RANK_OK(cudaEventRecord(self->collective_event, self->stream))) &&
           host_barrier(self, error) && (self != root || combine(self, &work, bytes, error)) &&
           host_barrier(self, error) &&
           RANK_OK(cudaStreamWaitEvent(self->stream, root->collective_event, 0)) &&
           copy(self, work.to, root->whole, result_bytes, error);
}

static bool copies_all_reduce(gpu_rank *self, void *values, size_t count, dtype type,
                              infer_error *error) {
    size_t piece = (size_t)self->piece_floats * sizeof(float) / dtype_size(type);
    for (size_t first = 0; self->comm.world > 1 && first < count; first += piece) {
        char *part = (char *)values + first * dtype_size(type);
        collective_call work = {part, part, MIN(piece, count - first), type, .sums = true};
        if (!combine_on_rank_zero(self, work, error))
            return false;
    }
    return true;
}

static bool copies_all_gather(gpu_rank *self, int count, infer_error *error) {
    return combine_on_rank_zero(
        self, (collective_call){self->parts, self->whole, (size_t)count, .type = DTYPE_F32}, error);
}

/* ---- One-shot and two-shot, whose kernels are in kernels/cuda/oneshot.cu ---- */

/* Kernels that start early would take room that the other ranks on a shared GPU need. */
gpu_queue oneshot_queue(const gpu_rank *self) {
    gpu_queue queue = self->queue;
    if (self->group->ranks_per_gpu > 1)
        queue.fast &= ~PATH_BIT(FAST_PDL);
    return queue;
}

/* These kernels spin as NCCL's do, so they too are launched between host barriers. In a graph, the
 * barriers around its launch serve all its kernels. */
static bool barrier_unless_capturing(gpu_rank *self, infer_error *error) {
    return self->capturing || host_barrier(self, error);
}

bool oneshot_all_reduce(gpu_rank *self, oneshot_sum sum, infer_error *error) {
    gpu_queue queue = oneshot_queue(self);
    sum.two_shot = sum.count > self->oneshot_most.one_shot;
    return barrier_unless_capturing(self, error) &&
           RANK_OK(gpu_oneshot_all_reduce(&self->oneshot, &sum, &queue)) &&
           barrier_unless_capturing(self, error);
}

/* An all-gather's block is the channels that a rank supplies. Transports exchange equal counts, so
 * each is padded to the widest. */
typedef struct {
    supplied_channels supplied;
    activation own;
    int widest;
} gather_blocks;

static bool oneshot_all_gather(gpu_rank *self, const gather_blocks *blocks, activation out,
                               int rows, infer_error *error) {
    gpu_queue queue = oneshot_queue(self);
    oneshot_gather piece = {blocks->own, out,
                            .row_vectors = DIVIDE_UP(blocks->widest, ONESHOT_VECTOR)};
    memcpy(piece.supplied, blocks->supplied.of_rank, sizeof piece.supplied);
    int total = rows * piece.row_vectors;
    int most = self->oneshot.half_floats / ONESHOT_VECTOR / (2 * self->comm.world);
    bool launched = barrier_unless_capturing(self, error);
    for (; launched && piece.first < total; piece.first += most) {
        piece.count = MIN(total - piece.first, most);
        launched = RANK_OK(gpu_oneshot_all_gather(&self->oneshot, &piece, &queue)) &&
                   barrier_unless_capturing(self, error);
    }
    return launched;
}

/* ---- Choosing a transport ---- */

bool connect_ranks(gpu_rank *self, infer_error *error) {
    bool has_nccl = self->group->nccl.loaded;
    self->comm.transport = has_nccl ? "NCCL" : "copies";
    /* A stage of one rank has NCCL only to send. Without stages, a test gives it to one rank. */
    bool only_sends = self->comm.world == 1 && self->group->stages > 1;
    return (has_nccl && !only_sends ? nccl_connect : host_barrier)(self, error);
}

bool host_all_reduce(gpu_rank *self, void *values, size_t count, dtype type, infer_error *error) {
    if (self->nccl)
        return launch_nccl(self, (collective_call){values, values, count, type, .sums = true},
                           error);
    return copies_all_reduce(self, values, count, type, error);
}

static gather_blocks find_blocks(const gpu_rank *self, const gather_args *args) {
    gather_blocks blocks = {0};
    for (int rank = 0; rank < self->comm.world; rank++) {
        infer_range supplied = blocks.supplied.of_rank[rank] = gather_supplied(args->held, rank);
        blocks.widest = MAX(blocks.widest, supplied.end - supplied.first);
    }
    infer_range mine = blocks.supplied.of_rank[self->comm.rank];
    blocks.own = (activation){.width = mine.end - mine.first, .stride = args->in.stride};
    if (blocks.own.width > 0)
        blocks.own.data = args->in.data + (mine.first - args->held[self->comm.rank].first);
    return blocks;
}

/* NCCL and copies move the blocks in pieces that fit `parts` and `whole`. */
bool launch_all_gather(gpu_rank *self, const gather_args *args, int rows, infer_error *error) {
    gather_blocks blocks = find_blocks(self, args);
    if (gathers_are_oneshot(self))
        return oneshot_all_gather(self, &blocks, args->out, rows, error);
    size_t total = (size_t)rows * (size_t)blocks.widest;
    for (size_t first = 0; first < total; first += (size_t)self->piece_floats) {
        gather_piece piece = {first, (int)MIN(total - first, (size_t)self->piece_floats), rows};
        if (!RANK_OK(gpu_pack_piece(blocks.own, piece, self->parts, self->stream)) ||
            !(self->nccl ? nccl_all_gather : copies_all_gather)(self, piece.count, error) ||
            !RANK_OK(gpu_unpack_pieces(self->whole, piece, &blocks.supplied, self->comm.world,
                                       args->out, self->stream)))
            return false;
    }
    return true;
}
