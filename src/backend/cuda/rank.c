#include "rank.h"

#include <stdlib.h>

#include "batch.h"
#include "cuda/mixers.h"
#include "graph.h"
#include "linear.h"
#include "link_check.h"
#include "oneshot.h"
#include "wait.h"

#define CUBLAS_WORKSPACE_BYTES (32 * MEBIBYTE) /* what its guide advises for Hopper */
#define ARRIVAL_BYTES (MOST_SPLIT_BLOCKS * sizeof(unsigned))
#define MOST_STAGING_FLOATS (4 * MEBIBYTE)

struct allocation {
    void *memory;
    bool pinned;
    allocation *next;
};

typedef struct {
    size_t scratch, arrivals, batch, staging;
    int piece_floats;
} workspace_sizes;

static workspace_sizes size_workspace(const gpu_group *group, const step_limits *limits) {
    size_t op_bytes =
        MAX(gpu_candidates_scratch_bytes(), gpu_decode_scratch_bytes(limits->head_size));
    op_bytes = MAX(op_bytes, gpu_scan_scratch_bytes(limits->rows, limits->scan_width));
    op_bytes =
        MAX(op_bytes, gpu_experts_scratch_bytes(limits->rows, limits->choices, limits->experts,
                                                limits->expert_columns, limits->expert_width));
    size_t piece = MIN(limits->collective_floats, MOST_STAGING_FLOATS) / (size_t)group->world;
    piece = ROUND_UP(piece + 1, DEVICE_ALIGNMENT / sizeof(float));
    return (workspace_sizes){
        .scratch = MAX(MAX(op_bytes, TRANSFER_BYTES), link_check_bytes(group, limits)),
        .arrivals = (size_t)limits->sequences * sizeof(unsigned),
        .batch = batch_bytes(limits),
        .staging = piece * (size_t)group->world * sizeof(float),
        .piece_floats = (int)piece,
    };
}

size_t cuda_workspace_bytes(const device_group *handle, const step_limits *limits) {
    workspace_sizes sizes = size_workspace(handle, limits);
    return CUBLAS_WORKSPACE_BYTES + operand_bytes(limits) + ARRIVAL_BYTES + sizes.scratch +
           sizes.arrivals + sizes.batch + 2 * sizes.staging + oneshot_bytes(handle, limits);
}

static void *allocate(gpu_rank *self, size_t bytes, bool pinned, infer_error *error) {
    allocation *block = malloc(sizeof *block);
    if (!block) {
        FAIL_MEMORY(error);
        return NULL;
    }
    if (pinned ? !RANK_OK(cudaMallocHost(&block->memory, bytes))
               : !RANK_OK(cudaMalloc(&block->memory, bytes))) {
        error_set(error, error->status, "%s, when asked for %zu MiB", error->message,
                  DIVIDE_UP(bytes, MEBIBYTE));
        free(block);
        return NULL;
    }
    block->pinned = pinned;
    block->next = self->allocations;
    self->allocations = block;
    return block->memory;
}

void *cuda_allocate(device *handle, size_t bytes, infer_error *error) {
    return allocate(handle, bytes, false, error);
}

void *allocate_pinned(gpu_rank *self, size_t bytes, infer_error *error) {
    return allocate(self, bytes, true, error);
}

static bool create_event(gpu_rank *self, cudaEvent_t *event, infer_error *error) {
    return RANK_OK(cudaEventCreateWithFlags(event, cudaEventDisableTiming));
}

static bool allocate_flight(gpu_rank *self, step_flight *flight, infer_error *error) {
    size_t bytes = batch_bytes(&self->limits);
    flight->batch =
        allocate_pinned(self, bytes + (size_t)self->limits.outputs * sizeof(int32_t), error);
    if (!flight->batch)
        return false;
    flight->tokens = flight->batch + bytes / sizeof(int32_t);
    return create_event(self, &flight->landed, error);
}

static bool allocate_workspace(gpu_rank *self, infer_error *error) {
    for (size_t i = 0; i < COUNT_OF(self->transfers); i++)
        if (!(self->transfers[i].bytes = allocate_pinned(self, TRANSFER_BYTES, error)) ||
            !create_event(self, &self->transfers[i].drained, error))
            return false;
    workspace_sizes sizes = size_workspace(self->group, &self->limits);
    self->piece_floats = sizes.piece_floats;
    return allocate_flight(self, &self->flights[0], error) &&
           allocate_flight(self, &self->flights[1], error) &&
           create_event(self, &self->mark, error) &&
           (self->device_batch = cuda_allocate(self, sizes.batch, error)) &&
           (self->scratch = cuda_allocate(self, sizes.scratch, error)) &&
           (self->block_arrivals = cuda_allocate(self, sizes.arrivals, error)) &&
           RANK_OK(cudaMemsetAsync(self->block_arrivals, 0, sizes.arrivals, self->stream)) &&
           (self->parts = cuda_allocate(self, sizes.staging, error)) &&
           (self->whole = cuda_allocate(self, sizes.staging, error));
}

static bool prepare_dense_kernels(gpu_rank *self, infer_error *error) {
    const gpu_switches *switches = &self->group->switches;
    self->queue = (gpu_queue){self->stream, &TILE_TABLE[switches->tiles], false};
    char *operands = cuda_allocate(self, operand_bytes(&self->limits), error);
    if (!operands)
        return false;
    place_operands(self, operands);
    return (self->split_arrivals = cuda_allocate(self, ARRIVAL_BYTES, error)) &&
           RANK_OK(cudaMemsetAsync(self->split_arrivals, 0, ARRIVAL_BYTES, self->stream)) &&
           (!switches->pdl || RANK_OK(gpu_can_overlap(&self->queue.overlap)));
}

static bool start_cublas(gpu_rank *self, infer_error *error) {
    void *workspace = cuda_allocate(self, CUBLAS_WORKSPACE_BYTES, error);
    /* The stream comes first: setting it resets the workspace. */
    return workspace && CUBLAS_OK(cublasCreate(&self->cublas)) &&
           CUBLAS_OK(cublasSetStream(self->cublas, self->stream)) &&
           CUBLAS_OK(cublasSetWorkspace(self->cublas, workspace, CUBLAS_WORKSPACE_BYTES)) &&
           warm_up_cublas(self, error);
}

static bool preload_attention(gpu_rank *self, infer_error *error) {
    int head_size = self->limits.head_size;
    return self->limits.query_width == 0 ||
           (RANK_OK(gpu_preload_rope()) && RANK_OK(gpu_preload_attention(head_size)) &&
            RANK_OK(gpu_preload_decode(head_size)));
}

static bool preload_kernels(gpu_rank *self, infer_error *error) {
    return RANK_OK(gpu_preload_weights()) && RANK_OK(gpu_preload_pointwise()) &&
           RANK_OK(gpu_preload_norm()) && RANK_OK(gpu_preload_choice()) &&
           RANK_OK(gpu_preload_product()) && preload_attention(self, error) &&
           RANK_OK(gpu_preload_collectives()) && RANK_OK(gpu_preload_route()) &&
           RANK_OK(gpu_preload_experts()) && RANK_OK(gpu_preload_grouped()) &&
           RANK_OK(gpu_preload_scan());
}

/* Freeing waits for the whole GPU, so it must be idle. Nobody could act on a failure here. */
static void free_cuda_objects(gpu_rank *self) {
    if (self->cublas)
        cublasDestroy(self->cublas);
    for (allocation *block = self->allocations; block; block = block->next)
        (block->pinned ? cudaFreeHost : cudaFree)(block->memory);
    const cudaEvent_t events[] = {self->transfers[0].drained, self->transfers[1].drained,
                                  self->flights[0].landed, self->flights[1].landed, self->mark};
    for (size_t i = 0; i < COUNT_OF(events); i++)
        if (events[i])
            cudaEventDestroy(events[i]);
    if (self->stream)
        cudaStreamDestroy(self->stream);
}

static void free_rank(gpu_rank *self, bool idle) {
    if (idle)
        cudaSetDevice(self->gpu);
    free_graphs(self, idle);
    if (idle)
        free_cuda_objects(self);
    buffer_free(&self->report);
    buffer_free(&self->tasks);
    while (self->allocations) {
        allocation *block = self->allocations;
        self->allocations = block->next;
        free(block);
    }
    free(self);
}

static void discard(gpu_rank *self) {
    free_rank(self, true);
}

/* Aborting NCCL and freeing can block for good. They touch none of the runtime's memory, so all of
 * it is watched as one call. */
static void clean_up(gpu_rank *self, void (*work)(gpu_rank *self)) {
    rank_duty *duty = self->duty;
    atomic_store(&duty->leaving, true);
    watch_enter(&duty->calls, "the clean-up");
    work(self);
    watch_leave(&duty->calls, 0);
}

device *cuda_attach(device_group *handle, int rank, const step_limits *limits, infer_error *error) {
    gpu_group *group = handle;
    if (limits->query_width > 0 && !gpu_attention_supports(limits->head_size)) {
        error_set(error, INFER_ERROR_UNSUPPORTED,
                  "the head size is %d, and on a GPU it must be 64, 96 or 128; use --device cpu",
                  limits->head_size);
        return NULL;
    }
    gpu_rank *self = calloc(1, sizeof *self);
    if (!self) {
        FAIL_MEMORY(error);
        return NULL;
    }
    self->comm = (comm){.rank = rank, .world = group->world};
    self->group = group;
    self->duty = &group->duties[rank];
    self->gpu = gpu_of(group, rank)->number;
    self->limits = *limits;
    if (!RANK_OK(cudaSetDevice(self->gpu)) ||
        !RANK_OK(cudaStreamCreateWithFlags(&self->stream, cudaStreamNonBlocking)) ||
        !preload_kernels(self, error) || !allocate_workspace(self, error) ||
        !prepare_dense_kernels(self, error) || !start_cublas(self, error) ||
        !oneshot_attach(self, error)) {
        clean_up(self, discard);
        return NULL;
    }
    group->ranks[rank] = self;
    atomic_fetch_add(&group->attached, 1);
    return self;
}

/* Queued work may read another rank's memory, or wait in a collective that only an abort ends. So
 * the last rank to leave frees them all. If a GPU is stuck, its memory is left to the driver. */
static void leave_group(gpu_rank *self) {
    gpu_group *group = self->group;
    sound_alarm(group);
    if (self->nccl)
        group->nccl.CommAbort(self->nccl);
    if (atomic_fetch_sub(&group->attached, 1) > 1)
        return;
    share_alarm(group, NULL);
    bool idle = true;
    for (int rank = 0; rank < group->world; rank++)
        idle = idle && (!group->ranks[rank] || drain_stream(group->ranks[rank]));
    for (int rank = 0; rank < group->world; rank++) {
        if (group->ranks[rank])
            free_rank(group->ranks[rank], idle);
        group->ranks[rank] = NULL;
    }
}

void cuda_detach(device *handle) {
    clean_up(handle, leave_group);
}
