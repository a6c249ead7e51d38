#include "gpus.h"

#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "libraries.h"
#include "query.h"

/* ---- Finding the GPUs ---- */

static bool refuse_driver(infer_error *error) {
    int version = 0;
    cudaDriverGetVersion(&version);
    if (version == 0)
        return FAIL(error, INFER_ERROR_DEVICE, "the NVIDIA driver is missing or older than CUDA %d",
                    CUDART_VERSION / 1000);
    return FAIL(error, INFER_ERROR_DEVICE,
                "the NVIDIA driver is for CUDA %d.%d, and infer was built with CUDA %d.%d; update "
                "the driver, or build with an older toolkit",
                VERSION_PARTS(version), VERSION_PARTS(CUDART_VERSION));
}

static bool count_gpus(int *count, infer_error *error) {
    cudaError_t status = cudaGetDeviceCount(count);
    if (status == cudaErrorInsufficientDriver)
        return refuse_driver(error);
    if (status == cudaErrorNoDevice || (status == cudaSuccess && *count == 0))
        return FAIL(error, INFER_ERROR_DEVICE, "no NVIDIA GPU is visible");
    if (status != cudaSuccess)
        return FAIL(error, INFER_ERROR_DEVICE, "CUDA did not start: %s",
                    cudaGetErrorString(status));
    *count = MIN(*count, INFER_MAX_RANKS);
    return true;
}

static bool identify(int number, gpu_facts *gpu, infer_error *error) {
    struct cudaDeviceProp about;
    if (!CUDA_OK(number, cudaGetDeviceProperties(&about, number), error))
        return false;
    *gpu = (gpu_facts){.number = number, .major = about.major, .minor = about.minor};
    snprintf(gpu->model, sizeof gpu->model, "%.*s", (int)sizeof gpu->model - 1, about.name);
    snprintf(gpu->bus, sizeof gpu->bus, "%04x:%02x:%02x.0", about.pciDomainID, about.pciBusID,
             about.pciDeviceID);
    return true;
}

static bool identify_all(void *subject, infer_error *error) {
    gpu_list *visible = subject;
    bool succeeded = count_gpus(&visible->count, error);
    for (int number = 0; succeeded && number < visible->count; number++)
        succeeded = identify(number, &visible->gpus[number], error);
    return succeeded;
}

static bool measure(void *subject, infer_error *error) {
    gpu_facts *gpu = subject;
    return CUDA_OK(gpu->number, cudaSetDevice(gpu->number), error) &&
           CUDA_OK(gpu->number, cudaMemGetInfo(&gpu->free_bytes, &gpu->total_bytes), error);
}

static bool list_gpus(gpu_list *visible, infer_error *error) {
    *visible = (gpu_list){0};
    return query_driver("CUDA's search for GPUs", identify_all, visible, sizeof *visible, 1, error);
}

static bool measure_gpus(gpu_facts *gpus, int count, infer_error *error) {
    return query_driver("CUDA's set-up of the GPUs", measure, gpus, sizeof *gpus, count, error);
}

/* ---- Choosing among them ---- */

static bool is_new_enough(const gpu_facts *gpu, infer_error *error) {
    return gpu->major >= OLDEST_MAJOR ||
           FAIL(error, INFER_ERROR_UNSUPPORTED,
                "GPU %d (%s) is sm_%d%d, and infer needs sm_%d0 (Ampere) or later", gpu->number,
                gpu->model, gpu->major, gpu->minor, OLDEST_MAJOR);
}

bool any_gpu_is_usable(infer_error *error) {
    gpu_list visible;
    if (!list_gpus(&visible, error))
        return false;
    for (int number = 0; number < visible.count; number++)
        if (is_new_enough(&visible.gpus[number], error))
            return true;
    return false;
}

static bool take_usable_gpus(gpu_list *taken, int ranks, const gpu_list *visible,
                             const infer_callbacks *callbacks, infer_error *error) {
    for (int number = 0; number < visible->count && taken->count < ranks; number++) {
        if (is_new_enough(&visible->gpus[number], error))
            taken->gpus[taken->count++] = visible->gpus[number];
        else
            log_line(callbacks, INFER_LOG_NOTE, "%s; leaving it out", error->message);
    }
    return taken->count > 0;
}

static bool take_named_gpus(gpu_list *taken, int ranks, const gpu_list *visible,
                            const group_options *options, infer_error *error) {
    for (int i = 0; i < options->gpu_count; i++) {
        int number = options->gpus[i];
        if (number < 0 || number >= visible->count)
            return FAIL(error, INFER_ERROR_ARGUMENT,
                        "there is no GPU %d: CUDA sees %d, numbered from 0", number,
                        visible->count);
        for (int earlier = 0; earlier < i; earlier++)
            if (options->gpus[earlier] == number)
                return FAIL(error, INFER_ERROR_ARGUMENT,
                            "GPU %d is named twice; name it once, and ranks will share it", number);
        if (i < ranks && !is_new_enough(&visible->gpus[number], error))
            return false;
        if (i < ranks)
            taken->gpus[taken->count++] = visible->gpus[number];
    }
    return true;
}

/* Processes on one host take its GPUs in turn, if they see enough. Otherwise the launcher has
 * presumably given each its own, and NCCL refuses any that two have. */
static bool take_own_share(gpu_list *taken, const group_options *options, infer_error *error) {
    const peers *others = options->peers;
    int own = peers_count_ranks(others, options->ranks, (uint64_t)1 << others->machine);
    int before = peers_count_ranks(others, options->ranks, peers_before(others, others->same_host));
    if (taken->count < own)
        return FAIL(error, INFER_ERROR_UNSUPPORTED,
                    "across machines each rank needs a GPU of its own, and this one has %d for its "
                    "%d ranks",
                    taken->count, own);
    if (taken->count == peers_count_ranks(others, options->ranks, others->same_host))
        memmove(taken->gpus, taken->gpus + before, (size_t)own * sizeof *taken->gpus);
    taken->count = own;
    return true;
}

static bool take_gpus(gpu_list *taken, const gpu_list *visible, const group_options *options,
                      infer_error *error) {
    const peers *others = options->peers;
    int ranks =
        others ? peers_count_ranks(others, options->ranks, others->same_host) : options->ranks;
    bool chosen = options->gpu_count > 0
                      ? take_named_gpus(taken, ranks, visible, options, error)
                      : take_usable_gpus(taken, ranks, visible, options->callbacks, error);
    return chosen && (!others || take_own_share(taken, options, error));
}

bool choose_gpus(gpu_list *taken, const group_options *options, infer_error *error) {
    gpu_list visible;
    *taken = (gpu_list){0};
    return list_gpus(&visible, error) && take_gpus(taken, &visible, options, error) &&
           measure_gpus(taken->gpus, taken->count, error);
}
