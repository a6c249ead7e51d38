#include "wait.h"

#include <sched.h>

#include "base/clock.h"

/* A wait spins for as long as it takes when all is well, since a sleep overshoots. */
#define GPU_SPIN_SECONDS 20e-3
#define THREAD_SPIN_SECONDS 200e-6
#define NAP_NANOSECONDS 100000
/* A longer gap between polls means that the process was suspended, and does not count. */
#define LONGEST_GAP_SECONDS 1.0

typedef struct {
    double spin_seconds;
    double waited, last_poll;
} waiter;

static waiter start_waiting(double spin_seconds) {
    return (waiter){.spin_seconds = spin_seconds, .last_poll = clock_seconds()};
}

static void pause_briefly(waiter *wait) {
    if (wait->waited < wait->spin_seconds)
        sched_yield();
    else
        nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
    double now = clock_seconds();
    wait->waited += MIN(now - wait->last_poll, LONGEST_GAP_SECONDS);
    wait->last_poll = now;
}

bool still_running(const gpu_rank *self, infer_error *error) {
    return !atomic_load(&self->group->aborted) || FAIL(error, INFER_CANCELLED, "cancelled");
}

/* Not during a meeting: rank 0's thread may be using the communicator then. */
static bool nccl_is_well(const gpu_rank *self, infer_error *error) {
    if (!self->nccl)
        return true;
    const nccl_library *nccl = &self->group->nccl;
    ncclResult_t state = ncclSuccess;
    ncclResult_t result = RANK_CALL(nccl->CommGetAsyncError(self->nccl, &state));
    return nccl_succeeded(nccl, self->gpu, result == ncclSuccess ? state : result, error);
}

/* Pauses, unless it is time to give up on `what`. */
static bool keep_waiting(const gpu_rank *self, waiter *wait, const char *what, infer_error *error) {
    if (!still_running(self, error))
        return false;
    double deadline = deadline_of(self->group, self->comm.rank);
    if (wait->waited > deadline)
        return FAIL(error, INFER_ERROR_DEVICE, "GPU %d: waited %g s for %s%s", self->gpu, deadline,
                    what, self->group->nccl.loaded ? PEER_ADVICE : "");
    pause_briefly(wait);
    return true;
}

/* An abort sounds the alarm too, after it has set its own flag. */
static bool oneshot_is_well(const gpu_rank *self, infer_error *error) {
    const oneshot_links *links = &self->oneshot;
    if (!links->alarm || !__atomic_load_n(links->alarm, __ATOMIC_SEQ_CST))
        return true;
    const char *cause =
        ranks_per_gpu(self->group) > 1
            ? "ranks share a GPU, and CUDA need not run their kernels at once: give "
              "each rank a GPU, or"
            : "peer access may be broken, or the ranks cannot run at once:";
    return still_running(self, error) &&
           FAIL(error, INFER_ERROR_DEVICE,
                "GPU %d: the one-shot all-reduce waited %g s for a rank's message; %s use "
                "--allreduce nccl",
                self->gpu, (double)links->patience_nanoseconds / 1e9, cause);
}

/* With no event, waits for the whole stream. */
static bool wait_for_gpu(gpu_rank *self, cudaEvent_t event, infer_error *error) {
    waiter wait = start_waiting(GPU_SPIN_SECONDS);
    cudaError_t status;
    while ((status = event ? RANK_CALL(cudaEventQuery(event))
                           : RANK_CALL(cudaStreamQuery(self->stream))) == cudaErrorNotReady)
        if (!nccl_is_well(self, error) || !keep_waiting(self, &wait, "its work to finish", error))
            return false;
    /* A collective that fails lets the stream go on, with garbage. */
    return cuda_succeeded(self->gpu, status, "queued work", error) && still_running(self, error) &&
           nccl_is_well(self, error) && oneshot_is_well(self, error);
}

bool wait_for_stream(gpu_rank *self, infer_error *error) {
    return wait_for_gpu(self, NULL, error);
}

bool wait_for_event(gpu_rank *self, cudaEvent_t event, infer_error *error) {
    return wait_for_gpu(self, event, error);
}

bool meet_ranks(gpu_rank *self, infer_error *error) {
    if (!still_running(self, error))
        return false;
    gpu_group *group = self->group;
    unsigned long long world = (unsigned long long)group->world;
    unsigned long long everyone = (atomic_fetch_add(&group->arrivals, 1) / world + 1) * world;
    waiter wait = start_waiting(THREAD_SPIN_SECONDS);
    while (atomic_load(&group->arrivals) < everyone)
        if (!keep_waiting(self, &wait, "the other ranks", error))
            return false;
    return true;
}

bool drain_stream(gpu_rank *self) {
    waiter wait = start_waiting(THREAD_SPIN_SECONDS);
    cudaSetDevice(self->gpu);
    while (cudaStreamQuery(self->stream) == cudaErrorNotReady) {
        if (wait.waited > grace_seconds(self->group) / 2)
            return false;
        pause_briefly(&wait);
    }
    return true;
}
