#include "libraries.h"

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

/* ---- Statuses ---- */

static bool call_failed(int gpu, const char *source, const char *cause, bool out_of_memory,
                        infer_error *error) {
    return FAIL(error, out_of_memory ? INFER_ERROR_MEMORY : INFER_ERROR_DEVICE,
                "GPU %d: %.*s failed: %s", gpu, (int)strcspn(source, "("), source, cause);
}

bool cuda_succeeded(int gpu, cudaError_t status, const char *source, infer_error *error) {
    return status == cudaSuccess || call_failed(gpu, source, cudaGetErrorString(status),
                                                status == cudaErrorMemoryAllocation, error);
}

bool cublas_succeeded(int gpu, cublasStatus_t status, const char *source, infer_error *error) {
    return status == CUBLAS_STATUS_SUCCESS ||
           call_failed(gpu, source, cublasGetStatusString(status),
                       status == CUBLAS_STATUS_ALLOC_FAILED, error);
}

/* ---- The watchdog ---- */

#define GIVEN_UP (1ULL << 63)

void watch_enter(call_watch *self, const char *source) {
    atomic_store_explicit(&self->source, source, memory_order_relaxed);
    atomic_fetch_add(&self->count, 1);
}

int watch_leave(call_watch *self, int status) {
    if (atomic_fetch_add(&self->count, 1) & GIVEN_UP)
        for (;;)
            pause();
    return status;
}

bool watch_gives_up(call_watch *self, double elapsed, double timeout) {
    unsigned long long count = atomic_load(&self->count);
    self->seconds = count == self->seen ? self->seconds + elapsed : 0;
    self->seen = count;
    return count % 2 == 1 && self->seconds > timeout &&
           atomic_compare_exchange_strong(&self->count, &count, count | GIVEN_UP);
}

/* ---- NCCL ---- */

#define OLDEST_VERSION NCCL_VERSION(2, 18, 0)

#define VERSION_FORMAT "%d.%d.%d"
#define NCCL_VERSION_PARTS(code) (code) / 10000, (code) / 100 % 100, (code) % 100
#define INSTALL_ADVICE                                                                             \
    "install NCCL 2.18 or later (libnccl2, or the Python package's cuda extra), add its folder "   \
    "to LD_LIBRARY_PATH, or use one GPU"

#define FIND(name) (nccl->name = dlsym(library, "nccl" #name))

static bool find_functions(nccl_library *nccl, void *library) {
    return FIND(GetVersion) && FIND(GetErrorString) && FIND(GetLastError) && FIND(CommInitAll) &&
           FIND(CommGetAsyncError) && FIND(CommAbort) && FIND(GroupStart) && FIND(GroupEnd) &&
           FIND(AllReduce) && FIND(AllGather) && FIND(Send) && FIND(Recv) && FIND(GetUniqueId) &&
           FIND(CommInitRank);
}

bool nccl_load(nccl_library *nccl, const infer_callbacks *callbacks, infer_error *error) {
    void *library = dlopen("libnccl.so.2", RTLD_NOW);
    if (!library || !find_functions(nccl, library))
        return FAIL(error, INFER_ERROR_DEVICE,
                    "several GPUs need NCCL, which did not load (%s); " INSTALL_ADVICE, dlerror());
    Dl_info place;
    nccl->path = dladdr(nccl->GetVersion, &place) ? place.dli_fname : "libnccl.so.2";
    if (nccl->GetVersion(&nccl->version) != ncclSuccess || nccl->version < OLDEST_VERSION)
        return FAIL(error, INFER_ERROR_DEVICE, "%s is NCCL " VERSION_FORMAT "; " INSTALL_ADVICE,
                    nccl->path, NCCL_VERSION_PARTS(nccl->version));
    log_line(callbacks, INFER_LOG_DETAIL, "NCCL " VERSION_FORMAT " from %s",
             NCCL_VERSION_PARTS(nccl->version), nccl->path);
    nccl->loaded = true;
    return true;
}

bool nccl_succeeded(const nccl_library *nccl, int gpu, ncclResult_t result, infer_error *error) {
    if (result == ncclSuccess)
        return true;
    const char *advice = result == ncclSystemError
                             ? "in a container, /dev/shm may be too small (try --shm-size=1g)"
                             : "check that it was built for this CUDA, leave it more GPU memory "
                               "with --kv-memory, or try NCCL_P2P_DISABLE=1";
    const char *detail = nccl->GetLastError(NULL);
    return FAIL(error, INFER_ERROR_DEVICE,
                "GPU %d: NCCL " VERSION_FORMAT " (%s) failed: %s%s%.300s; %s" NVLS_ADVICE, gpu,
                NCCL_VERSION_PARTS(nccl->version), nccl->path, nccl->GetErrorString(result),
                *detail ? ": " : "", detail, advice);
}
