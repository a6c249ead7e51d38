#include "graph.h"

#include <nvtx3/nvToolsExt.h>
#include <stdlib.h>

#include "calls.h"
#include "collectives.h"
#include "fusion.h"

/* ---- Kernel by kernel ---- */

/* `next` is the following task, or NULL. `fused` gets what this launch has done of it. */
static bool all_reduce(gpu_rank *self, const task *work, const task *next, calls_done *fused,
                       infer_error *error) {
    if (!sum_is_oneshot(self, work->count))
        return host_all_reduce(self, work->values, work->count,
                               type_in_step(self, work->may_be_bf16), error);
    oneshot_sum sum = {.values = work->values, .count = (int)work->count};
    if (next && next->kind == TASK_CALLS && next->call_count > 0)
        fused->count = fuse_into_all_reduce(
            self->queue.fast, &sum, next->calls, next->calls + next->call_count,
            rows_of(self, next->calls), self->matmul_inputs[0].values);
    fused->is_rounded = sum.rounded != NULL;
    return oneshot_all_reduce(self, sum, error);
}

bool launch_tasks(gpu_rank *self, const task *first, const task *end, infer_error *error) {
    calls_done fused = {0};
    bool launched = true;
    for (const task *work = first; launched && work < end; work++) {
        switch (work->kind) {
        case TASK_CALLS:
            launched = launch_calls(self, work->calls, work->call_count, fused, error);
            fused = (calls_done){0};
            break;
        case TASK_ALL_REDUCE:
            nvtxRangePushA("all-reduce");
            launched = all_reduce(self, work, work + 1 < end ? work + 1 : NULL, &fused, error);
            nvtxRangePop();
            break;
        case TASK_ALL_GATHER:
            nvtxRangePushA("all-gather");
            launched = launch_all_gather(self, &work->gather, work->rows, error);
            nvtxRangePop();
            break;
        }
    }
    return launched;
}

/* ---- As graphs ---- */

/* Sizes double up to 16 rows, where reading the weights takes all the time. From there they grow by
 * at most a half, and then a quarter. */
static const int BUCKETS[] = {
    1, 2, 4, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, MOST_GRAPH_ROWS};

/* A piece is a run of tasks that can be captured. There is just one, unless some collectives
 * cannot be. */
struct step_graph {
    step_graph *next;
    int rows;
    bool has_drafts;
    sampling_needs needs;
    int task_count;
    bool captured; /* on every rank; if not, this size's kernels are launched one by one */
    cudaGraphExec_t pieces[]; /* each at the index of its first task; NULL at the others */
};

int graph_rows(const gpu_rank *self, const batch *step) {
    if (!is_on(self->queue.fast, FAST_GRAPHS) || !step->routine || step->rows != step->outputs)
        return 0;
    for (int sequence = 0; sequence < step->sequences; sequence++)
        if (!batch_decodes(step, sequence))
            return 0;
    int most = MIN(self->limits.rows, self->limits.outputs);
    if (step->rows == step->sequences)
        most = MIN(most, self->limits.sequences);
    for (size_t i = 0; i < COUNT_OF(BUCKETS); i++)
        if (BUCKETS[i] >= step->rows)
            return MIN(BUCKETS[i], most);
    return 0;
}

/* Of the collectives, only one-shot's go into graphs. All ranks get the same answer. */
static bool task_can_be_captured(const gpu_rank *self, const task *work) {
    switch (work->kind) {
    case TASK_ALL_REDUCE:
        return sum_is_oneshot(self, work->count);
    case TASK_ALL_GATHER:
        return gathers_are_oneshot(self);
    default:
        return true;
    }
}

/* The end of the piece that starts at `first`, which is `first` if none does. */
static int end_of_piece(const gpu_rank *self, const task *tasks, int first, int count) {
    int end = first;
    while (end < count && task_can_be_captured(self, &tasks[end]))
        end++;
    return end;
}

/* Nothing runs during a capture, so one that CUDA has `invalidated` can be tried again. */
static bool try_capture(gpu_rank *self, const task *first, const task *end, cudaGraphExec_t *piece,
                        bool *invalidated, infer_error *error) {
    *invalidated = false;
    /* cuBLAS may allocate for a new shape here, which only the relaxed mode allows. */
    if (!RANK_OK(cudaStreamBeginCapture(self->stream, cudaStreamCaptureModeRelaxed)))
        return false;
    self->capturing = true;
    bool launched = launch_tasks(self, first, end, error);
    self->capturing = false;
    cudaGraph_t graph = NULL;
    cudaError_t ended = RANK_CALL(cudaStreamEndCapture(self->stream, &graph));
    *invalidated = ended == cudaErrorStreamCaptureInvalidated;
    bool made = launched && cuda_succeeded(self->gpu, ended, "cudaStreamEndCapture", error) &&
                RANK_OK(cudaGraphInstantiateWithFlags(piece, graph, 0)) &&
                RANK_OK(cudaGraphUpload(*piece, self->stream));
    if (graph)
        RANK_CALL(cudaGraphDestroy(graph));
    return made;
}

/* A device synchronization, on any thread, invalidates every capture on that GPU. An engine that
 * closes makes one for each of its ranks, inside cublasDestroy, so this retries that often. */
static bool capture_piece(gpu_rank *self, const task *first, const task *end,
                          cudaGraphExec_t *piece, infer_error *error) {
    bool invalidated = true;
    for (int retries = 0; invalidated && retries <= INFER_MAX_RANKS; retries++)
        if (try_capture(self, first, end, piece, &invalidated, error))
            return true;
    return false;
}

bool try_as_graph(gpu_rank *self, const task *work, infer_error *error) {
    cudaGraphExec_t piece = NULL;
    bool captured = capture_piece(self, work, work + 1, &piece, error);
    bool ran = (!captured || RANK_OK(cudaGraphLaunch(piece, self->stream))) &&
               wait_for_stream(self, error);
    if (piece)
        RANK_CALL(cudaGraphExecDestroy(piece));
    return ran;
}

static bool synchronize_ranks(gpu_rank *self, infer_error *error) {
    return wait_for_stream(self, error) && host_barrier(self, error);
}

static bool capture_pieces(gpu_rank *self, step_graph *graph, const task *tasks,
                           infer_error *error) {
    for (int first = 0; first < graph->task_count;) {
        int end = end_of_piece(self, tasks, first, graph->task_count);
        if (end > first &&
            !capture_piece(self, tasks + first, tasks + end, &graph->pieces[first], error))
            return false;
        first = end + 1;
    }
    return true;
}

/* The driver may allocate, load kernels and wait for the GPUs here, which would deadlock with a
 * collective. So all ranks finish their queued work first, and start no more until all have
 * captured.
 *
 * A failed capture is not an error: cuBLAS may refuse a new shape only during one, and a real fault
 * shows again when the kernels are launched. All ranks then do without this graph, because ranks
 * that launch differently would wait for each other at different places. */
static bool capture(gpu_rank *self, const task *tasks, int count, infer_error *error) {
    step_graph *graph = calloc(1, sizeof *graph + (size_t)count * sizeof(cudaGraphExec_t));
    if (!graph)
        return FAIL_MEMORY(error);
    *graph = (step_graph){
        self->graphs, self->step.batch.rows, self->step.has_drafts, self->step.batch.needs, count,
        false};
    self->graphs = graph;
    atomic_uint *failures = &self->group->failed_captures;
    unsigned failures_before = atomic_load(failures);
    if (!synchronize_ranks(self, error))
        return false;
    if (!capture_pieces(self, graph, tasks, error))
        atomic_fetch_add(failures, 1);
    if (!synchronize_ranks(self, error))
        return false;
    graph->captured = atomic_load(failures) == failures_before;
    return true;
}

/* Ranks that share a GPU also share its copy queues. A piece that waits for its peers is launched
 * between host barriers, so that no rank's upload or launch gets stuck behind another's later
 * work. */
static bool launch_piece(gpu_rank *self, cudaGraphExec_t piece, const task *first, const task *end,
                         infer_error *error) {
    bool waits = false;
    for (const task *work = first; work < end; work++)
        waits |= work->kind != TASK_CALLS;
    return (!waits || host_barrier(self, error)) && RANK_OK(cudaGraphLaunch(piece, self->stream)) &&
           (!waits || host_barrier(self, error));
}

static bool replay(gpu_rank *self, const step_graph *graph, const task *tasks, infer_error *error) {
    if (!graph->captured)
        return launch_tasks(self, tasks, tasks + graph->task_count, error);
    for (int first = 0; first < graph->task_count;) {
        cudaGraphExec_t piece = graph->pieces[first];
        int end = piece ? end_of_piece(self, tasks, first, graph->task_count) : first + 1;
        if (piece ? !launch_piece(self, piece, tasks + first, tasks + end, error)
                  : !launch_tasks(self, tasks + first, tasks + end, error))
            return false;
        first = end;
    }
    return true;
}

static bool is_graph_of(const step_graph *graph, const tiled_batch *step) {
    return graph->rows == step->batch.rows && graph->has_drafts == step->has_drafts &&
           memcmp(&graph->needs, &step->batch.needs, sizeof graph->needs) == 0;
}

bool replay_tasks(gpu_rank *self, const task *tasks, int count, infer_error *error) {
    const tiled_batch *step = &self->step;
    step_graph *graph = self->graphs;
    while (graph && !is_graph_of(graph, step))
        graph = graph->next;
    if (!graph) {
        nvtxRangePushA("capture");
        bool captured = capture(self, tasks, count, error);
        nvtxRangePop();
        return captured && replay(self, self->graphs, tasks, error);
    }
    self->replaying = graph->captured;
    bool launched = replay(self, graph, tasks, error);
    self->replaying = false;
    return launched;
}

void free_graphs(gpu_rank *self, bool idle) {
    while (self->graphs) {
        step_graph *graph = self->graphs;
        self->graphs = graph->next;
        for (int i = 0; idle && i < graph->task_count; i++)
            if (graph->pieces[i])
                cudaGraphExecDestroy(graph->pieces[i]);
        free(graph);
    }
}
