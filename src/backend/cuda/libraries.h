/* How this back end calls NVIDIA's libraries: CUDA, cuBLAS and NCCL. */
#pragma once

#include <cublas_v2.h>
#include <nccl.h>
#include <stdatomic.h>

#include "base/error.h"

/* ---- Statuses become errors that name the GPU and the call ---- */

#define CUDA_OK(gpu, call, error) cuda_succeeded(gpu, call, #call, error)

/* The message quotes `source` up to its first parenthesis. */
bool cuda_succeeded(int gpu, cudaError_t status, const char *source, infer_error *error);
bool cublas_succeeded(int gpu, cublasStatus_t status, const char *source, infer_error *error);

/* ---- The watchdog ----
 *
 * A call into a library can block for good behind a stuck GPU, where no abort reaches it. So each
 * rank counts its calls, and the thread that waits for the ranks checks that the count moves. */

typedef struct {
    atomic_ullong count; /* odd during a call */
    const char *_Atomic source;
    /* The watchdog's own: the count that it last saw, and for how long. */
    unsigned long long seen;
    double seconds;
} call_watch;

/* Makes a call that returns a status, and gives that. These do not nest. */
#define WATCHED(watch, call) (watch_enter(watch, #call), watch_leave(watch, call))

void watch_enter(call_watch *self, const char *source);
/* It never returns if the call was given up, as its callers' memory may be gone. */
int watch_leave(call_watch *self, int status);

/* `elapsed` is the time since the last check. Gives up a call that has outlasted `timeout`. */
bool watch_gives_up(call_watch *self, double elapsed, double timeout);

/* ---- NCCL, which is loaded on demand: it is large, and one GPU does without it ---- */

/* NCCL sets up NVLink SHARP at its first use, and can fail or hang if the NVSwitch refuses. */
#define NVLS_ADVICE "; on a machine with an NVSwitch, try NCCL_NVLS_ENABLE=0"

typedef struct {
    bool loaded;
    int version;
    const char *path;
    __typeof__(ncclGetVersion) *GetVersion;
    __typeof__(ncclGetErrorString) *GetErrorString;
    __typeof__(ncclGetLastError) *GetLastError;
    __typeof__(ncclCommInitAll) *CommInitAll;
    __typeof__(ncclGetUniqueId) *GetUniqueId;
    __typeof__(ncclCommInitRank) *CommInitRank;
    __typeof__(ncclCommGetAsyncError) *CommGetAsyncError;
    __typeof__(ncclCommAbort) *CommAbort;
    __typeof__(ncclGroupStart) *GroupStart;
    __typeof__(ncclGroupEnd) *GroupEnd;
    __typeof__(ncclAllReduce) *AllReduce;
    __typeof__(ncclAllGather) *AllGather;
    __typeof__(ncclSend) *Send;
    __typeof__(ncclRecv) *Recv;
} nccl_library;

/* The library stays loaded until the process ends, as threads of its own may outlive its users. */
bool nccl_load(nccl_library *nccl, const infer_callbacks *callbacks, infer_error *error);

/* The error has NCCL's path, its version and what to try. */
bool nccl_succeeded(const nccl_library *nccl, int gpu, ncclResult_t result, infer_error *error);
