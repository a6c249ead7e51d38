#include "graph.h"

#include <stdlib.h>

#include "timeline.h"
#include "wait.h"

/* Sizes double up to 16 rows, where reading the weights takes all the time. From there they grow
 * by at most a half, and then a quarter. Past the last, the launches hide behind the kernels. */
static const int BUCKETS[] = {1,  2,  4,  8,   16,  24,  32,  40,  48, 56,
                              64, 80, 96, 112, 128, 160, 192, 224, 256};

/* A piece is a run of tasks that can be captured. There is just one, unless some collectives
 * cannot be. */
struct step_graph {
    step_graph *next;
    int rows;
    bool draws;
    int task_count;
    bool captured; /* on every rank; if not, this size's kernels are launched one by one */
    cudaGraphExec_t pieces[]; /* each at the index of its first task; NULL at the others */
};

int graph_rows(const gpu_rank *self, const batch *step) {
    if (self->group->switches.plain || !step->routine || step->rows != step->sequences ||
        step->rows != step->outputs)
        return 0;
    int most = MIN(self->limits.rows, MIN(self->limits.sequences, self->limits.outputs));
    for (size_t i = 0; i < COUNT_OF(BUCKETS); i++)
        if (BUCKETS[i] >= step->rows)
            return MIN(BUCKETS[i], most);
    return 0;
}

/* The end of the piece that starts at `first`, which is `first` if none does. */
static int end_of_piece(const gpu_rank *self, const task *tasks, int first, int count) {
    int end = first;
    while (end < count && task_can_be_captured(self, &tasks[end]))
        end++;
    return end;
}

/* Nothing runs during a capture, so one that was `spoiled` can be made again. */
static bool try_capture(gpu_rank *self, const task *first, const task *end, cudaGraphExec_t *piece,
                        bool *spoiled, infer_error *error) {
    *spoiled = false;
    /* cuBLAS may meet a shape for the first time here. Any other mode forbids it to allocate. */
    if (!RANK_OK(cudaStreamBeginCapture(self->stream, cudaStreamCaptureModeRelaxed)))
        return false;
    self->capturing = true;
    bool launched = launch_tasks(self, first, end, error);
    self->capturing = false;
    cudaGraph_t graph = NULL;
    cudaError_t ended = RANK_CALL(cudaStreamEndCapture(self->stream, &graph));
    *spoiled = ended == cudaErrorStreamCaptureInvalidated;
    bool made = launched && cuda_succeeded(self->gpu, ended, "cudaStreamEndCapture", error) &&
                RANK_OK(cudaGraphInstantiateWithFlags(piece, graph, 0)) &&
                RANK_OK(cudaGraphUpload(*piece, self->stream));
    if (graph)
        RANK_CALL(cudaGraphDestroy(graph));
    return made;
}

/* A wait for the whole GPU, on any thread, spoils every capture on it. An engine that closes makes
 * one for each of its ranks, inside cublasDestroy. */
static bool capture_piece(gpu_rank *self, const task *first, const task *end,
                          cudaGraphExec_t *piece, infer_error *error) {
    bool spoiled = true;
    for (int retries = 0; spoiled && retries <= INFER_MAX_RANKS; retries++)
        if (try_capture(self, first, end, piece, &spoiled, error))
            return true;
    return false;
}

static bool all_gpus_rest(gpu_rank *self, infer_error *error) {
    return wait_for_stream(self, error) && meet_ranks(self, error);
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
 * collective. So none is under way until every rank is done.
 *
 * A failed capture is not an error: cuBLAS may refuse a new shape only during one, and a real fault
 * shows again when the kernels are launched. All ranks then do without this graph, because ranks
 * that launch differently would wait for each other at different places. */
static bool capture(gpu_rank *self, const task *tasks, int count, infer_error *error) {
    step_graph *graph = calloc(1, sizeof *graph + (size_t)count * sizeof(cudaGraphExec_t));
    if (!graph)
        return FAIL_MEMORY(error);
    *graph = (step_graph){self->graphs, self->step.batch.rows, self->step.batch.draws != NULL,
                          count, false};
    self->graphs = graph;
    atomic_uint *failures = &self->group->failed_captures;
    unsigned failures_before = atomic_load(failures);
    if (!all_gpus_rest(self, error))
        return false;
    if (!capture_pieces(self, graph, tasks, error))
        atomic_fetch_add(failures, 1);
    if (!all_gpus_rest(self, error))
        return false;
    graph->captured = atomic_load(failures) == failures_before;
    return true;
}

/* Ranks that share a GPU also share its copy queues. By meeting around a piece that waits for its
 * peers, no rank's upload or launch can get stuck behind another's later work. */
static bool launch_piece(gpu_rank *self, cudaGraphExec_t piece, const task *first, const task *end,
                         infer_error *error) {
    bool waits = false;
    for (const task *work = first; work < end; work++)
        waits |= work->kind != TASK_CALLS;
    return (!waits || meet_ranks(self, error)) && RANK_OK(cudaGraphLaunch(piece, self->stream)) &&
           (!waits || meet_ranks(self, error));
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

bool replay_tasks(gpu_rank *self, const task *tasks, int count, infer_error *error) {
    const batch *step = &self->step.batch;
    step_graph *graph = self->graphs;
    while (graph && (graph->rows != step->rows || graph->draws != (step->draws != NULL)))
        graph = graph->next;
    if (!graph) {
        timeline_enter("capture");
        bool captured = capture(self, tasks, count, error);
        timeline_leave();
        return captured && replay(self, self->graphs, tasks, error);
    }
    self->rehearsed = graph->captured;
    bool launched = replay(self, graph, tasks, error);
    self->rehearsed = false;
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
