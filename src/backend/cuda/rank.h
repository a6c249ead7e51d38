/* One rank's state on its GPU, and what all its work needs: memory, waits and copies. */
#pragma once

#include "base/buffer.h"
#include "cuda/oneshot.h"
#include "group.h"

/* Pinned host memory. The host fills one of these while the GPU drains the other. */
typedef struct {
    void *bytes; /* [TRANSFER_BYTES] */
    cudaEvent_t drained;
} transfer_buffer;

/* A step's pinned memory. There are two: the host prepares one while the GPU runs the other. */
typedef struct {
    int32_t *batch, *results;
    cudaEvent_t done; /* after the results have been written */
    double size;      /* as a multiple of a usual step's */
} step_buffer;

/* An all-reduce, or else an all-gather. */
typedef struct {
    const void *from;
    void *to;
    size_t count;
    dtype type;
    bool sums;
} collective_call;

typedef struct allocation allocation;
typedef struct step_graph step_graph;

struct gpu_rank {
    comm comm; /* first, so that a comm leads back to its rank */
    gpu_group *group;
    rank_watch *watch;
    buffer report, notice; /* the comm's */
    int gpu;
    step_limits limits;
    cudaStream_t stream;
    gpu_queue queue; /* that stream, for the kernels that can be tuned */
    cublasHandle_t cublas;
    allocation *allocations;

    transfer_buffer transfers[2];
    unsigned transfer_count;
    void *scratch; /* for one op or one upload at a time */
    size_t scratch_bytes;
    unsigned *block_arrivals; /* [limits.sequences], for scans and DeltaNet */
    /* A small matmul may read one and write the other. Only the first can hold a whole batch. */
    matmul_input matmul_inputs[2];
    unsigned *split_arrivals; /* for gpu_decode, gpu_router and gpu_quantized_tiles */

    step_buffer step_buffers[2];
    unsigned posts, collections;
    int32_t *device_batch;
    tiled_batch step; /* it points into device_batch */
    buffer tasks;     /* those of the step that are not yet launched */

    step_graph *graphs;
    int unpadded_rows; /* of a step that runs as a graph; else 0 */
    bool capturing;
    bool replaying; /* a graph that has run before, so nothing is loaded or allocated */

    /* The input and the result of one piece of a collective. Each is [world][piece]. */
    float *parts, *whole;
    int piece_floats;
    cudaEvent_t collective_event; /* what a later collective waits for */
    ncclComm_t nccl;
    ncclComm_t stage_nccl;   /* with the ranks in its place of the other stages */
    atomic_bool linking;     /* a message on that may be in its stream */
    collective_call pending; /* rank 0's thread may make this call for the rank */
    unsigned nccl_calls;
    oneshot_links oneshot;
    oneshot_sizes oneshot_most; /* zeros unless it has passed its test */
};

/* Whether the batch that was last uploaded is too large for a graph, as a prompt's is. Bytes then
 * count for more than launches. */
static inline bool is_prompt_step(const gpu_rank *self) {
    return self->step.batch.rows > (self->step.prefill_tiles ? SMALL_MATMUL_ROWS : MOST_GRAPH_ROWS);
}

/* How that step holds a value, which its calls may allow to be BF16. */
static inline dtype type_in_step(const gpu_rank *self, bool may_be_bf16) {
    bool rounds = may_be_bf16 && is_prompt_step(self) && is_on(self->queue.fast, FAST_BF16_PROMPTS);
    return rounds ? DTYPE_BF16 : DTYPE_F32;
}

/* The first of its stage on this machine, whose thread makes some calls for them all. */
static inline bool leads_stage(const gpu_rank *self) {
    return self->comm.rank == self->group->own.first;
}

/* For calls on the rank `self`, in a function that has an `error`. */
#define RANK_CALL(call) WATCHED(&self->watch->calls, call)
#define RANK_OK(call) cuda_succeeded(self->gpu, RANK_CALL(call), #call, error)
#define CUBLAS_OK(call) cublas_succeeded(self->gpu, RANK_CALL(call), #call, error)
#define NCCL_OK(call) nccl_succeeded(&self->group->nccl, self->gpu, RANK_CALL(call), error)

/* After a call for several GPUs, NCCL does not promise which one is current. */
static inline bool return_to_own_gpu(gpu_rank *self, infer_error *error) {
    return RANK_OK(cudaSetDevice(self->gpu));
}

/* ---- Memory, which lasts as long as the rank ---- */

void *cuda_allocate(device *handle, size_t bytes, infer_error *error);
/* Pinned host memory that every GPU can reach. */
void *allocate_pinned(gpu_rank *self, size_t bytes, infer_error *error);
/* Freeing waits for the whole GPU, so the memory is left to the driver unless that is `idle`. */
void free_allocations(gpu_rank *self, bool idle);

/* ---- Waits ----
 *
 * None blocks inside a library: each polls, and fails once the group is aborted or the rank's
 * deadline has passed. A wait for the GPU also checks NCCL's and one-shot's errors. */

#define PEER_ADVICE                                                                                \
    "; peer access between the GPUs may be broken: set NCCL_P2P_DISABLE=1, or turn off ACS and "   \
    "the IOMMU" NVLS_ADVICE

/* Fails with INFER_CANCELLED after an abort. */
bool still_running(const gpu_rank *self, infer_error *error);

bool wait_for_stream(gpu_rank *self, infer_error *error);
bool wait_for_event(gpu_rank *self, cudaEvent_t awaited, infer_error *error);

/* Waits until the threads of all the stage's ranks on this machine are here. It does not wait for
 * their GPUs. */
bool host_barrier(gpu_rank *self, infer_error *error);

/* For clean-up: waits a few seconds at most, aborted or not. False if work is still running. */
bool drain_stream(gpu_rank *self);

/* ---- Copies, through the rank's pinned buffers ---- */

/* Rows in host memory, read as if there were no gaps between them. */
typedef struct {
    const char *data;
    size_t row_bytes, stride;
} byte_rows;

/* These queue the copy, and `from` may be reused once they return. A part starts at `offset` in the
 * rows, and has at most TRANSFER_BYTES. */
bool upload(gpu_rank *self, void *to, byte_rows from, size_t bytes, infer_error *error);
bool upload_part(gpu_rank *self, void *to, byte_rows from, size_t offset, size_t bytes,
                 infer_error *error);
/* Some `rows` of each of several planes, one plane after the other; at most TRANSFER_BYTES. */
bool upload_planes(gpu_rank *self, void *to, const byte_rows *planes, size_t count,
                   infer_range rows, infer_error *error);
/* Waits for the work before it. */
bool download(gpu_rank *self, void *to, const void *from, size_t bytes, infer_error *error);
