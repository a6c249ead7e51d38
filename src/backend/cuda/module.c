/* The back end's table of functions, and the set-up and clean-up of a rank. */
#include "backend/cuda_loader/module.h"

#include <nvtx3/nvToolsExt.h>
#include <stdlib.h>

#include "calls.h"
#include "collectives.h"
#include "cuda/quantized.h"
#include "graph.h"
#include "link_check.h"
#include "matmul.h"
#include "oneshot_start.h"
#include "self_check.h"
#include "stages.h"
#include "step.h"
#include "survey.h"
#include "weights.h"

/* Otherwise a matmul that is split along its depth may add up its parts in its result's type. */
#define FLOAT32_PARTIAL_SUMS CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION

static size_t cuda_workspace_bytes(const device_group *handle, const step_limits *limits) {
    return gpu_workspace_bytes(setup_of(handle), limits);
}

static bool create_event(gpu_rank *self, cudaEvent_t *made, infer_error *error) {
    return RANK_OK(cudaEventCreateWithFlags(made, cudaEventDisableTiming));
}

static bool allocate_step_buffer(gpu_rank *self, step_buffer *slot, infer_error *error) {
    size_t bytes = batch_bytes(&self->limits);
    slot->batch =
        allocate_pinned(self, bytes + (size_t)self->limits.outputs * sizeof(scored_token), error);
    if (!slot->batch)
        return false;
    slot->results = slot->batch + bytes / sizeof(int32_t);
    return create_event(self, &slot->done, error);
}

static bool allocate_workspace(gpu_rank *self, infer_error *error) {
    for (size_t i = 0; i < COUNT_OF(self->transfers); i++)
        if (!(self->transfers[i].bytes = allocate_pinned(self, TRANSFER_BYTES, error)) ||
            !create_event(self, &self->transfers[i].drained, error))
            return false;
    workspace_sizes sizes = size_workspace(setup_of(self->group), &self->limits);
    self->piece_floats = sizes.piece_floats;
    self->scratch_bytes = sizes.scratch;
    return allocate_step_buffer(self, &self->step_buffers[0], error) &&
           allocate_step_buffer(self, &self->step_buffers[1], error) &&
           create_event(self, &self->collective_event, error) &&
           (self->device_batch = cuda_allocate(self, sizes.batch, error)) &&
           (self->scratch = cuda_allocate(self, sizes.scratch, error)) &&
           (self->block_arrivals = cuda_allocate(self, sizes.arrivals, error)) &&
           RANK_OK(cudaMemsetAsync(self->block_arrivals, 0, sizes.arrivals, self->stream)) &&
           (self->parts = cuda_allocate(self, sizes.collective, error)) &&
           (self->whole = cuda_allocate(self, sizes.collective, error));
}

static bool make_queue(gpu_rank *self, infer_error *error) {
    const gpu_group *group = self->group;
    self->queue = (gpu_queue){self->stream, &TILE_TABLE[group->switches.tiles], group->fast,
                              group->switches.deterministic};
    bool has_pdl = false;
    if (is_on(self->queue.fast, FAST_PDL) && !RANK_OK(gpu_supports_pdl(&has_pdl)))
        return false;
    if (!has_pdl)
        self->queue.fast &= ~PATH_BIT(FAST_PDL);
    return true;
}

static bool prepare_dense_kernels(gpu_rank *self, infer_error *error) {
    char *matmul_inputs = cuda_allocate(self, matmul_input_bytes(&self->limits), error);
    if (!matmul_inputs)
        return false;
    place_matmul_inputs(self, matmul_inputs);
    return (self->split_arrivals = cuda_allocate(self, ARRIVAL_BYTES, error)) &&
           RANK_OK(cudaMemsetAsync(self->split_arrivals, 0, ARRIVAL_BYTES, self->stream));
}

static bool start_cublas(gpu_rank *self, infer_error *error) {
    if (!uses_cublas(setup_of(self->group)))
        return true;
    void *workspace = cuda_allocate(self, CUBLAS_WORKSPACE_BYTES, error);
    /* The stream comes first: setting it resets the workspace. */
    return workspace && CUBLAS_OK(cublasCreate(&self->cublas)) &&
           CUBLAS_OK(cublasSetMathMode(self->cublas, FLOAT32_PARTIAL_SUMS)) &&
           CUBLAS_OK(cublasSetStream(self->cublas, self->stream)) &&
           CUBLAS_OK(cublasSetWorkspace(self->cublas, workspace, CUBLAS_WORKSPACE_BYTES)) &&
           warm_up_cublas(self, error);
}

static bool preload_attention(gpu_rank *self, infer_error *error) {
    return self->limits.query_width == 0 ||
           (RANK_OK(gpu_preload_rope()) && RANK_OK(gpu_preload_attention()) &&
            RANK_OK(gpu_preload_decode()));
}

static bool preload_mla(gpu_rank *self, infer_error *error) {
    const mla_limits *most = &self->limits.mla;
    return (most->heads == 0 || RANK_OK(gpu_preload_mla())) &&
           (most->index_heads == 0 || RANK_OK(gpu_preload_indexer()));
}

static bool preload_quantized(gpu_rank *self, infer_error *error) {
    return self->limits.quantized.count == 0 ||
           (RANK_OK(gpu_preload_packing()) && RANK_OK(gpu_preload_quantized_matmul()) &&
            RANK_OK(gpu_preload_quantized_experts()) && RANK_OK(gpu_preload_quantized_tiles()));
}

static bool preload_kernels(gpu_rank *self, infer_error *error) {
    return RANK_OK(gpu_preload_weights()) && RANK_OK(gpu_preload_pointwise()) &&
           RANK_OK(gpu_preload_norm()) && RANK_OK(gpu_preload_sample()) &&
           RANK_OK(gpu_preload_adjust()) && RANK_OK(gpu_preload_search()) &&
           RANK_OK(gpu_preload_matmul()) && RANK_OK(gpu_preload_tiled_matmul()) &&
           preload_attention(self, error) && preload_mla(self, error) &&
           preload_quantized(self, error) && RANK_OK(gpu_preload_collectives()) &&
           RANK_OK(gpu_preload_route()) && RANK_OK(gpu_preload_experts()) &&
           RANK_OK(gpu_preload_grouped()) && RANK_OK(gpu_preload_scan()) &&
           RANK_OK(gpu_preload_delta()) && RANK_OK(gpu_preload_delta_chunks()) &&
           RANK_OK(gpu_preload_state()) && RANK_OK(gpu_preload_scaling());
}

/* Freeing waits for the whole GPU, so it must be idle. Nobody could act on a failure here. */
static void free_cuda_objects(gpu_rank *self) {
    if (self->cublas)
        cublasDestroy(self->cublas);
    const cudaEvent_t events[] = {self->transfers[0].drained, self->transfers[1].drained,
                                  self->step_buffers[0].done, self->step_buffers[1].done,
                                  self->collective_event};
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
    free_allocations(self, idle);
    buffer_free(&self->report);
    buffer_free(&self->notice);
    buffer_free(&self->tasks);
    free(self);
}

static void free_unattached(gpu_rank *self) {
    free_rank(self, true);
}

/* Aborting NCCL and freeing can block for good. They touch none of the runtime's memory, so all of
 * it is watched as one call. */
static void clean_up(gpu_rank *self, void (*work)(gpu_rank *self)) {
    rank_watch *watch = self->watch;
    atomic_store(&watch->detaching, true);
    watch_enter(&watch->calls, "the clean-up");
    work(self);
    watch_leave(&watch->calls, 0);
}

static bool prepare_rank(gpu_rank *self, infer_error *error) {
    return RANK_OK(cudaSetDevice(self->gpu)) &&
           RANK_OK(cudaStreamCreateWithFlags(&self->stream, cudaStreamNonBlocking)) &&
           preload_kernels(self, error) && allocate_workspace(self, error) &&
           make_queue(self, error) && prepare_dense_kernels(self, error) &&
           start_cublas(self, error);
}

static const backend cuda;

static device *cuda_attach(device_group *handle, int rank, const step_limits *limits,
                           infer_error *error) {
    gpu_group *stages = handle, *group = &stages[rank / stages->world];
    rank %= stages->world;
    /* The grouped experts' kernels count their inputs' 16-byte chunks in 32 bits. */
    int64_t row_chunks = (int64_t)limits->experts_per_token *
                         DIVIDE_UP(MAX(limits->expert_width, limits->expert_columns), ROW_PADDING);
    if (limits->rows * row_chunks > INT32_MAX) {
        error_set(error, INFER_ERROR_UNSUPPORTED,
                  "on a GPU, experts this wide take at most %d tokens a step; lower --step-tokens",
                  (int)(INT32_MAX / row_chunks));
        return NULL;
    }
    gpu_rank *self = calloc(1, sizeof *self);
    if (!self) {
        FAIL_MEMORY(error);
        return NULL;
    }
    self->comm = (comm){.rank = rank, .world = group->world};
    self->group = group;
    self->watch = &group->watches[rank];
    self->gpu = gpu_of(group, rank)->number;
    self->limits = with_room_for_self_check(setup_of(group), limits);
    bool prepared = prepare_rank(self, error);
    self->limits = *limits;
    if (!prepared || !run_self_check(self, &cuda, error)) {
        clean_up(self, free_unattached);
        return NULL;
    }
    group->ranks[rank] = self;
    atomic_fetch_add(&stages->attached, 1);
    return self;
}

/* A path that is off on one machine must be off on all, as some change what collectives carry. The
 * later stages here wait for the first to connect. */
static bool share_self_checks(gpu_rank *self, infer_error *error) {
    gpu_group *stages = first_stage(self->group);
    peers *others = stages->peers;
    if (!others || !is_first_here(self->group))
        return true;
    if (leads_stage(self)) {
        fast_paths own = 0, all[INFER_MAX_RANKS];
        for (int stage = 0; stage < stages->stages; stage++)
            own |= stages[stage].differing;
        if (!peers_all_gather(others, (infer_range){0, others->machines}, &own, all, sizeof own,
                              error))
            return false;
        for (int machine = 0; machine < others->machines; machine++)
            stages->differing |= all[machine];
    }
    return host_barrier(self, error);
}

static comm *cuda_connect(device *handle, infer_error *error) {
    gpu_rank *self = handle;
    self->comm.all_reduce = cuda_all_reduce;
    self->comm.all_gather = cuda_all_gather;
    self->comm.send = cuda_send;
    self->comm.receive = cuda_receive;
    nvtxRangePushA("connect");
    if (!self->group->peers) /* another machine may still be starting its GPUs */
        self->watch->deadline_scale = 1;
    bool connected = share_self_checks(self, error) && link_to_previous_stage(self, error);
    self->watch->deadline_scale = 1;
    const gpu_group *stages = first_stage(self->group);
    for (int stage = 0; stage < stages->stages; stage++)
        self->queue.fast &= ~stages[stage].differing; /* every GPU has now had its self-check */
    connected = connected && connect_ranks(self, error) && check_links(self, error) &&
                link_to_next_stage(self, error);
    nvtxRangePop();
    return connected ? &self->comm : NULL;
}

/* An abort may wait for the whole GPU, so the communicator that may be stuck goes first. */
static void abort_communicators(const gpu_rank *self) {
    const ncclComm_t both[] = {self->linking ? self->stage_nccl : self->nccl,
                               self->linking ? self->nccl : self->stage_nccl};
    for (size_t i = 0; i < COUNT_OF(both); i++)
        if (both[i])
            self->group->nccl.CommAbort(both[i]);
}

/* Queued work may read another rank's memory, or wait in a collective that only an abort ends. So
 * the last rank to leave frees them all. If a GPU is stuck, its memory is left to the driver. */
static void leave_group(gpu_rank *self) {
    gpu_group *stages = first_stage(self->group), *end = stages + stages->stages;
    abort_oneshot(self->group);
    abort_communicators(self);
    if (atomic_fetch_sub(&stages->attached, 1) > 1)
        return;
    bool idle = true;
    for (gpu_group *group = stages; group < end; group++) {
        set_abort_flag(group, NULL);
        for (int rank = 0; rank < group->world; rank++)
            idle = idle && (!group->ranks[rank] || drain_stream(group->ranks[rank]));
    }
    for (gpu_group *group = stages; group < end; group++) {
        for (int rank = 0; rank < group->world; rank++) {
            if (group->ranks[rank])
                free_rank(group->ranks[rank], idle);
            group->ranks[rank] = NULL;
        }
    }
}

static void cuda_detach(device *handle) {
    clean_up(handle, leave_group);
}

static const backend cuda = {
    .name = "cuda",
    .default_step_tokens = GPU_STEP_TOKENS,
    .mixed_step_tokens = GPU_MIXED_STEP_TOKENS,
    .queues_work = true,
    .survey = cuda_survey,
    .open = cuda_open,
    .describe = cuda_describe,
    .abort = cuda_abort,
    .give_up = cuda_give_up,
    .close = cuda_close,
    .reserve_bytes = cuda_reserve_bytes,
    .workspace_bytes = cuda_workspace_bytes,
    .shrink_workspace = cuda_shrink_workspace,
    .attach = cuda_attach,
    .log_checks = cuda_log_checks,
    .connect = cuda_connect,
    .detach = cuda_detach,
    .allocate = cuda_allocate,
    .write = cuda_write,
    .read = cuda_read,
    .choose_format = gpu_choose_format,
    .matrix_bytes = gpu_matrix_bytes,
    .load_rows = cuda_load_rows,
    .randomize_rows = cuda_randomize_rows,
    .fuses = cuda_fuses,
    .exact_rows = cuda_exact_rows,
    .begin = cuda_begin,
    .run = cuda_run,
    .finish = cuda_finish,
    .copy_state = cuda_copy_state,
    .post = cuda_post,
    .collect = cuda_collect,
};

const backend *infer_cuda_backend(infer_error *error) {
    return any_gpu_is_usable(error) ? &cuda : NULL;
}
