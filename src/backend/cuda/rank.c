#include "rank.h"

#include <sched.h>
#include <stdlib.h>

#include "base/clock.h"

/* ---- Memory ---- */

struct allocation {
    void *memory;
    bool pinned;
    allocation *next;
};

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

void free_allocations(gpu_rank *self, bool idle) {
    while (self->allocations) {
        allocation *block = self->allocations;
        self->allocations = block->next;
        if (idle)
            (block->pinned ? cudaFreeHost : cudaFree)(block->memory);
        free(block);
    }
}

/* ---- Waits ---- */

/* A wait spins for as long as a normal one lasts, because a sleep would add latency; then it
 * sleeps. */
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

/* Not for use inside a host barrier or a send: another thread may be using the communicator then.
 */
static bool nccl_is_healthy(const gpu_rank *self, infer_error *error) {
    ncclComm_t in_use = self->linking ? self->stage_nccl : self->nccl;
    if (!in_use)
        return true;
    const nccl_library *nccl = &self->group->nccl;
    ncclResult_t state = ncclSuccess;
    ncclResult_t result = RANK_CALL(nccl->CommGetAsyncError(in_use, &state));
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

/* An abort of the group sets one-shot's flag too, after its own, and is not reported as a
 * timeout. */
static bool oneshot_is_healthy(const gpu_rank *self, infer_error *error) {
    const oneshot_links *links = &self->oneshot;
    if (!links->abort_flag || !__atomic_load_n(links->abort_flag, __ATOMIC_SEQ_CST))
        return true;
    const char *cause = self->group->ranks_per_gpu > 1
                            ? "ranks share a GPU, and CUDA need not run their kernels at once"
                            : "peer access may be broken, or the ranks cannot run at once";
    bool is_in_use = self->oneshot_most.two_shot > 0;
    return still_running(self, error) &&
           FAIL(error, INFER_ERROR_DEVICE,
                "GPU %d: the one-shot all-reduce waited %g s for a rank's message; %s%s", self->gpu,
                (double)links->timeout_nanoseconds / 1e9, cause, is_in_use ? ONESHOT_REMEDY : "");
}

/* With no event, waits for the whole stream. */
static bool wait_for_gpu(gpu_rank *self, cudaEvent_t awaited, infer_error *error) {
    waiter wait = start_waiting(GPU_SPIN_SECONDS);
    cudaError_t status;
    while ((status = awaited ? RANK_CALL(cudaEventQuery(awaited))
                             : RANK_CALL(cudaStreamQuery(self->stream))) == cudaErrorNotReady)
        if (!nccl_is_healthy(self, error) ||
            !keep_waiting(self, &wait, "its work to finish", error))
            return false;
    /* A collective that fails lets the stream go on, with garbage. */
    return cuda_succeeded(self->gpu, status, "queued work", error) && still_running(self, error) &&
           nccl_is_healthy(self, error) && oneshot_is_healthy(self, error);
}

bool wait_for_stream(gpu_rank *self, infer_error *error) {
    return wait_for_gpu(self, NULL, error);
}

bool wait_for_event(gpu_rank *self, cudaEvent_t awaited, infer_error *error) {
    return wait_for_gpu(self, awaited, error);
}

bool host_barrier(gpu_rank *self, infer_error *error) {
    if (!still_running(self, error))
        return false;
    gpu_group *group = self->group;
    unsigned long long ranks = (unsigned long long)(group->own.end - group->own.first);
    unsigned long long everyone =
        (atomic_fetch_add(&group->barrier_arrivals, 1) / ranks + 1) * ranks;
    waiter wait = start_waiting(THREAD_SPIN_SECONDS);
    while (atomic_load(&group->barrier_arrivals) < everyone)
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

/* ---- Copies ---- */

/* The next pinned buffer, once the GPU has drained it; or NULL. */
static transfer_buffer *take_transfer(gpu_rank *self, infer_error *error) {
    transfer_buffer *pinned = &self->transfers[self->transfer_count++ % COUNT_OF(self->transfers)];
    return wait_for_event(self, pinned->drained, error) ? pinned : NULL;
}

static bool send_transfer(gpu_rank *self, void *to, const transfer_buffer *pinned, size_t bytes,
                          infer_error *error) {
    return RANK_OK(
               cudaMemcpyAsync(to, pinned->bytes, bytes, cudaMemcpyHostToDevice, self->stream)) &&
           RANK_OK(cudaEventRecord(pinned->drained, self->stream));
}

static void gather(char *to, byte_rows from, size_t offset, size_t bytes) {
    if (bytes > 0 && from.stride == from.row_bytes) {
        memcpy(to, from.data + offset, bytes);
        return;
    }
    for (size_t done = 0; done < bytes;) {
        size_t row = (offset + done) / from.row_bytes;
        size_t within = (offset + done) % from.row_bytes;
        size_t run = MIN(from.row_bytes - within, bytes - done);
        memcpy(to + done, from.data + row * from.stride + within, run);
        done += run;
    }
}

bool upload_part(gpu_rank *self, void *to, byte_rows from, size_t offset, size_t bytes,
                 infer_error *error) {
    transfer_buffer *pinned = take_transfer(self, error);
    if (!pinned)
        return false;
    gather(pinned->bytes, from, offset, bytes);
    return send_transfer(self, to, pinned, bytes, error);
}

bool upload_planes(gpu_rank *self, void *to, const byte_rows *planes, size_t count,
                   infer_range rows, infer_error *error) {
    transfer_buffer *pinned = take_transfer(self, error);
    if (!pinned)
        return false;
    size_t filled = 0;
    for (const byte_rows *from = planes; from < planes + count; from++) {
        size_t bytes = (size_t)(rows.end - rows.first) * from->row_bytes;
        gather((char *)pinned->bytes + filled, *from, (size_t)rows.first * from->row_bytes, bytes);
        filled += bytes;
    }
    return send_transfer(self, to, pinned, filled, error);
}

bool upload(gpu_rank *self, void *to, byte_rows from, size_t bytes, infer_error *error) {
    for (size_t done = 0; done < bytes; done += TRANSFER_BYTES)
        if (!upload_part(self, (char *)to + done, from, done, MIN(TRANSFER_BYTES, bytes - done),
                         error))
            return false;
    return true;
}

/* A copy straight to pageable memory would block, and an abort could not interrupt it. */
bool download(gpu_rank *self, void *to, const void *from, size_t bytes, infer_error *error) {
    void *pinned = self->transfers[0].bytes;
    for (size_t done = 0; done < bytes; done += TRANSFER_BYTES) {
        size_t size = MIN(TRANSFER_BYTES, bytes - done);
        if (!RANK_OK(cudaMemcpyAsync(pinned, (const char *)from + done, size,
                                     cudaMemcpyDeviceToHost, self->stream)) ||
            !wait_for_stream(self, error))
            return false;
        memcpy((char *)to + done, pinned, size);
    }
    return true;
}
