/* NCCL, loaded only when it is used: it is large, and one GPU does without it. */
#pragma once

#include <nccl.h>

#include "base/error.h"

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
    __typeof__(ncclCommGetAsyncError) *CommGetAsyncError;
    __typeof__(ncclCommAbort) *CommAbort;
    __typeof__(ncclGroupStart) *GroupStart;
    __typeof__(ncclGroupEnd) *GroupEnd;
    __typeof__(ncclAllReduce) *AllReduce;
    __typeof__(ncclAllGather) *AllGather;
} nccl_library;

/* The library stays loaded until the process ends, as threads of its own may outlive its users. */
bool nccl_load(nccl_library *nccl, const infer_callbacks *callbacks, infer_error *error);

/* The error has NCCL's path, its version and what to try. */
bool nccl_succeeded(const nccl_library *nccl, int gpu, ncclResult_t result, infer_error *error);
