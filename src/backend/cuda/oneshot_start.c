#include "oneshot_start.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "collectives.h"

/* ---- The inboxes ---- */

/* Waiting blocks may take half of a GPU's multiprocessors, so the ranks that are behind have room
 * to catch up. */
static bool count_blocks(gpu_rank *self, infer_error *error) {
    int processors = 0;
    if (!RANK_OK(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, self->gpu)))
        return false;
    int sharers = self->group->ranks_per_gpu;
    self->oneshot.blocks = MIN(DIVIDE_UP(processors / 2, sharers), ONESHOT_MOST_BLOCKS);
    return processors >= MAX(sharers, 2) ||
           FAIL(error, INFER_ERROR_UNSUPPORTED,
                "GPU %d is too small for the one-shot all-reduce of %d ranks", self->gpu, sharers);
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

/* Another rank on this GPU, or another engine, may already have enabled the access. */
static bool map_peer(gpu_rank *self, int peer, infer_error *error) {
    cudaError_t status = RANK_CALL(cudaDeviceEnablePeerAccess(peer, 0));
    if (status != cudaErrorPeerAccessAlreadyEnabled)
        return cuda_succeeded(self->gpu, status, "cudaDeviceEnablePeerAccess", error);
    cudaGetLastError();
    return true;
}

static bool make_inbox(gpu_rank *self, infer_error *error) {
    const gpu_group *group = self->group;
    int rank = self->comm.rank, world = group->world;
    for (int i = 0; rank < group->gpu_count && i < group->gpu_count; i++)
        if (i != rank && !map_peer(self, group->gpus[i].number, error))
            return false;
    oneshot_links *links = &self->oneshot;
    *links = (oneshot_links){rank, world, .half_floats = oneshot_half_floats(world, &self->limits)};
    size_t bytes = oneshot_inbox_bytes(world, &self->limits);
    return (rank > 0 || make_abort_flag(self, error)) && count_blocks(self, error) &&
           RANK_OK(gpu_preload_oneshot()) && (links->inbox = cuda_allocate(self, bytes, error)) &&
           (links->next_half = cuda_allocate(self, NEXT_HALF_BYTES, error)) &&
           RANK_OK(cudaMemsetAsync(links->inbox, ONESHOT_EMPTY_BYTE, bytes, self->stream)) &&
           RANK_OK(cudaMemsetAsync(links->next_half, 0, NEXT_HALF_BYTES, self->stream)) &&
           wait_for_stream(self, error);
}

static void set_timeout(gpu_rank *self, double share_of_deadline) {
    double seconds = self->group->deadline_seconds * share_of_deadline;
    self->oneshot.timeout_nanoseconds = (uint64_t)(seconds * 1e9);
}

/* ---- The test ---- */

/* The graph has an odd number of calls, so each of them uses both halves of the inboxes. */
enum { ROUNDS = 3, ROWS = 4, MOST_WIDTH = 8192 };
enum { PERIOD = 251 }; /* a prime, so that a misplaced vector shows; the sums stay exact */
#define EPSILON 1e-5F
/* A norm that is rounded to BF16 keeps 8 bits. */
#define NORM_TOLERANCE 0x1p-7

/* Of the group's deadline. All kernels are launched within moments, so a test that may fall back
 * need not wait long. In steps, the kernel times out before the host, so that the error names it.
 */
#define QUICK_TEST_SHARE (1.0 / 60)
#define TEST_SHARE (1.0 / 8)
#define STEP_SHARE (1.0 / 2)

/* Arrays of [ROWS][width], in the scratch memory. Each of the first four is a pair: for one shot,
 * and for two. The two-shot norm is written as BF16. */
enum { BARE = 0, FUSED = 2, TOTAL = 4, NORMED = 6, RESIDUAL = 8, GAINS, GATHERED, ARRAYS };
_Static_assert(sizeof(float) * ARRAYS * ROWS * MOST_WIDTH <= TRANSFER_BYTES,
               "the scratch is small");

typedef struct {
    gpu_rank *rank;
    int width, round;
    float *host; /* a copy of the arrays */
    cudaGraphExec_t graph;
    double seconds;
    infer_error problem;
} trial;

static float *array(const trial *test, float *all, int which) {
    return all + (size_t)which * ROWS * (size_t)test->width;
}

static activation on_device(const trial *test, int which) {
    return (activation){array(test, test->rank->scratch, which), test->width, test->width};
}

/* Uneven, and not aligned to vectors. */
static infer_range gathered_from(const trial *test, int rank) {
    int share = test->width / test->rank->comm.world;
    int end = rank + 1 < test->rank->comm.world ? (rank + 1) * share - 1 : test->width;
    return (infer_range){MAX(rank * share - 1, 0), end};
}

static bool launch_sums(const trial *test, int shots, infer_error *error) {
    gpu_rank *self = test->rank;
    gpu_queue queue = oneshot_queue(self);
    int pair = shots - 1;
    oneshot_sum bare = {on_device(test, BARE + pair).data, ROWS * test->width,
                        .two_shot = shots == 2};
    oneshot_sum fused = bare;
    fused.values = on_device(test, FUSED + pair).data;
    fused.width = test->width;
    fused.residual = on_device(test, RESIDUAL);
    fused.total = on_device(test, TOTAL + pair);
    fused.norm = (norm_args){fused.total, on_device(test, NORMED + pair),
                             on_device(test, GAINS).data, test->width, EPSILON};
    fused.rounded = shots == 2 ? fused.norm.out.data : NULL;
    return RANK_OK(gpu_oneshot_all_reduce(&self->oneshot, &bare, &queue)) &&
           RANK_OK(gpu_oneshot_all_reduce(&self->oneshot, &fused, &queue));
}

/* Each rank supplies its channels of the residual. */
static bool launch_gather(const trial *test, infer_error *error) {
    gpu_rank *self = test->rank;
    gpu_queue queue = oneshot_queue(self);
    oneshot_gather gather = {on_device(test, RESIDUAL), .out = on_device(test, GATHERED)};
    for (int rank = 0; rank < self->comm.world; rank++) {
        infer_range channels = gather.supplied[rank] = gathered_from(test, rank);
        gather.row_vectors =
            MAX(gather.row_vectors, DIVIDE_UP(channels.end - channels.first, ONESHOT_VECTOR));
    }
    infer_range own = gather.supplied[self->comm.rank];
    gather.block.data += own.first;
    gather.block.width = own.end - own.first;
    gather.count = ROWS * gather.row_vectors;
    return RANK_OK(gpu_oneshot_all_gather(&self->oneshot, &gather, &queue));
}

static bool launch_all(const trial *test, infer_error *error) {
    return launch_sums(test, 1, error) && launch_sums(test, 2, error) && launch_gather(test, error);
}

/* As steps do, a one-shot that was asked for does without a graph that cannot be captured. */
static bool prepare(trial *test, infer_error *error) {
    gpu_rank *self = test->rank;
    self->oneshot.abort_flag = self->group->abort_flag;
    for (int rank = 0; rank < self->comm.world; rank++)
        self->oneshot.inboxes[rank] = self->group->ranks[rank]->oneshot.inbox;
    bool may_fall_back = self->group->switches.oneshot_may_fall_back;
    set_timeout(self, may_fall_back ? QUICK_TEST_SHARE : TEST_SHARE);
    test->host = calloc((size_t)test->width * ARRAYS * ROWS, sizeof(float));
    if (!test->host)
        return FAIL_MEMORY(error);
    if (!is_on(self->queue.fast, FAST_GRAPHS))
        return true;
    if (!RANK_OK(cudaStreamBeginCapture(self->stream, cudaStreamCaptureModeRelaxed)))
        return !may_fall_back;
    bool launched = launch_all(test, error);
    cudaGraph_t graph = NULL;
    bool captured = RANK_OK(cudaStreamEndCapture(self->stream, &graph)) && launched &&
                    RANK_OK(cudaGraphInstantiateWithFlags(&test->graph, graph, 0)) &&
                    RANK_OK(cudaGraphUpload(test->graph, self->stream));
    if (graph)
        RANK_CALL(cudaGraphDestroy(graph));
    return captured || !may_fall_back;
}

/* What `rank` has in an array. That of several ranks is the sum of their factors. */
static float pattern(const trial *test, int which, int index, int factor) {
    return (float)(((index + ARRAYS * test->round + which) % PERIOD + 1) * factor);
}

static size_t all_bytes(const trial *test) {
    return (size_t)test->width * ARRAYS * ROWS * sizeof(float);
}

static bool upload_round(const trial *test, infer_error *error) {
    gpu_rank *self = test->rank;
    for (int which = 0; which < ARRAYS; which++)
        for (int i = 0; i < ROWS * test->width; i++)
            array(test, test->host, which)[i] = pattern(test, which, i, self->comm.rank + 1);
    size_t bytes = all_bytes(test);
    return upload(self, self->scratch, (byte_rows){(const char *)test->host, bytes, bytes}, bytes,
                  error) &&
           wait_for_stream(self, error);
}

static bool expect(const trial *test, const char *what, float got, double wanted, double tolerance,
                   infer_error *error) {
    return fabs(got - wanted) <= tolerance * wanted ||
           FAIL(error, INFER_ERROR_NUMERIC, "GPU %d got %g, not %g, from the %s", test->rank->gpu,
                got, wanted, what);
}

static bool row_is_right(const trial *test, int shots, int row, infer_error *error) {
    const char *what = shots == 1 ? "one-shot all-reduce" : "two-shot all-reduce";
    int world = test->rank->comm.world, all = world * (world + 1) / 2;
    int own = test->rank->comm.rank + 1, pair = shots - 1;
    int first = row * test->width, end = first + test->width;
    const float *totals = array(test, test->host, TOTAL + pair);
    double squares = 0;
    for (int i = first; i < end; i++) {
        float total = pattern(test, FUSED + pair, i, all) + pattern(test, RESIDUAL, i, own);
        squares += (double)total * total;
        if (!expect(test, what, array(test, test->host, BARE + pair)[i],
                    pattern(test, BARE + pair, i, all), 0, error) ||
            !expect(test, what, totals[i], total, 0, error))
            return false;
    }
    double scale = 1 / sqrt(squares / test->width + EPSILON);
    for (int i = first; i < end; i++) {
        float got = dtype_load(shots == 2 ? DTYPE_BF16 : DTYPE_F32,
                               array(test, test->host, NORMED + pair), (size_t)i);
        double wanted = totals[i] * scale * pattern(test, GAINS, i - first, own);
        if (!expect(test, "all-reduce's norm", got, wanted, NORM_TOLERANCE, error))
            return false;
    }
    return true;
}

static bool gathered_row_is_right(const trial *test, int row, infer_error *error) {
    for (int rank = 0; rank < test->rank->comm.world; rank++) {
        infer_range channels = gathered_from(test, rank);
        for (int i = row * test->width + channels.first; i < row * test->width + channels.end; i++)
            if (!expect(test, "one-shot all-gather", array(test, test->host, GATHERED)[i],
                        pattern(test, RESIDUAL, i, rank + 1), 0, error))
                return false;
    }
    return true;
}

static bool launch_round(trial *test, infer_error *error) {
    gpu_rank *self = test->rank;
    test->seconds = clock_seconds();
    return test->graph ? RANK_OK(cudaGraphLaunch(test->graph, self->stream))
                       : launch_all(test, error);
}

static bool check_round(trial *test, infer_error *error) {
    gpu_rank *self = test->rank;
    if (!wait_for_stream(self, error))
        return false;
    test->seconds = clock_seconds() - test->seconds;
    bool right = download(self, test->host, self->scratch, all_bytes(test), error);
    for (int row = 0; right && row < ROWS; row++)
        right = row_is_right(test, 1, row, error) && row_is_right(test, 2, row, error) &&
                gathered_row_is_right(test, row, error);
    return right;
}

/* ---- Deciding together ---- */

/* Ends a part of the start, and is true if all ranks have passed. The first problem is the cause:
 * it is kept before the others' kernels are told to stop waiting. */
static bool all_passed(trial *test, bool passed, infer_error *error) {
    gpu_rank *self = test->rank;
    gpu_group *group = self->group;
    if (!passed && !atomic_exchange(&group->oneshot_failed, true)) {
        group->oneshot_problem = test->problem;
        abort_oneshot(group);
    }
    if (!host_barrier(self, error))
        return false;
    bool failed = atomic_load(&group->oneshot_failed);
    return host_barrier(self, error) && !failed;
}

static bool run_trial(trial *test, infer_error *error) {
    infer_error *problem = &test->problem;
    bool passed = all_passed(test, make_inbox(test->rank, problem), error) &&
                  all_passed(test, prepare(test, problem), error);
    for (; passed && test->round < ROUNDS; test->round++)
        passed = all_passed(test, upload_round(test, problem), error) &&
                 all_passed(test, launch_round(test, problem), error) &&
                 all_passed(test, check_round(test, problem), error);
    return passed;
}

/* The abort flag stays set, and the inboxes hold anything, but no kernel will read them again. A
 * GPU that is lost or stuck shows in the wait. */
static bool fall_back(gpu_rank *self, infer_error *error) {
    const infer_error *problem = &self->group->oneshot_problem;
    self->oneshot = (oneshot_links){0};
    cudaGetLastError();
    if (!wait_for_stream(self, error) || !host_barrier(self, error))
        return false;
    if (!self->group->switches.oneshot_may_fall_back)
        return FAIL(error,
                    problem->status == INFER_ERROR_NUMERIC ? INFER_ERROR_DEVICE : problem->status,
                    "the start-up test of one-shot failed: %s" ONESHOT_REMEDY, problem->message);
    self->comm.notice_is_warning = problem->status == INFER_ERROR_NUMERIC;
    buffer_format(&self->notice, FALLBACK_NOTE "%s%s", problem->message,
                  self->comm.notice_is_warning
                      ? " in the start-up test; please report this, with `nvidia-smi topo -m`"
                      : "");
    self->comm.notice = self->notice.data;
    return buffer_check(&self->notice, error);
}

bool start_oneshot(gpu_rank *self, infer_error *error) {
    if (!self->group->switches.oneshot)
        return true;
    trial test = {self, .width = MIN(oneshot_sum_width(&self->limits), MOST_WIDTH)};
    error->status = INFER_OK;
    bool passed = run_trial(&test, error);
    bool started = passed || (error->status == INFER_OK && fall_back(self, error));
    if (test.graph)
        RANK_CALL(cudaGraphExecDestroy(test.graph));
    free(test.host);
    if (!passed)
        return started;
    set_timeout(self, STEP_SHARE);
    self->oneshot_most = oneshot_choose_sizes(self->comm.world, &self->limits);
    self->comm.transport = self->nccl ? "one-shot and NCCL" : "one-shot and copies";
    buffer_format(&self->report, "; a graph of five messages of %zu KiB by one-shot in %.0f us",
                  DIVIDE_UP(all_bytes(&test) / ARRAYS, 1024), test.seconds * 1e6);
    return buffer_check(&self->report, error);
}
