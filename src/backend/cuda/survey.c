#include "survey.h"

#include <string.h>

#include "base/numbers.h"
#include "gpus.h"
#include "libraries.h"
#include "query.h"

typedef struct {
    gpu_list taken;
    gpu_survey found[INFER_MAX_RANKS];
} survey_list;

/* Dense BF16 with float32 sums, for a multiprocessor in a cycle. */
static int tensor_flops(const gpu_facts *gpu) {
    enum { GEFORCE = 512, WORKSTATION = 1024, AMPERE = 2048, HOPPER = 4096, BLACKWELL = 8192 };
    static const int servers[] = {AMPERE, HOPPER, BLACKWELL};
    size_t generation = (size_t)(gpu->major - OLDEST_MAJOR);
    if (generation < COUNT_OF(servers) && (generation > 0 || gpu->minor == 0))
        return servers[generation];
    return strstr(gpu->model, "GeForce") ? GEFORCE : WORKSTATION;
}

static bool survey_rates(const gpu_facts *gpu, gpu_survey *found, infer_error *error) {
    const double hertz = 1e3, bytes_for_each_bit = 2.0 / 8; /* it moves data on both edges */
    int number = gpu->number, processors, clock, memory_clock, bus_bits;
    if (!CUDA_OK(number,
                 cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, number),
                 error) ||
        !CUDA_OK(number, cudaDeviceGetAttribute(&clock, cudaDevAttrClockRate, number), error) ||
        !CUDA_OK(number, cudaDeviceGetAttribute(&memory_clock, cudaDevAttrMemoryClockRate, number),
                 error) ||
        !CUDA_OK(number, cudaDeviceGetAttribute(&bus_bits, cudaDevAttrGlobalMemoryBusWidth, number),
                 error))
        return false;
    *found = (gpu_survey){.number = number,
                          .major = gpu->major,
                          .free_bytes = gpu->free_bytes,
                          .bandwidth = hertz * memory_clock * bus_bits * bytes_for_each_bit,
                          .flops = hertz * clock * processors * tensor_flops(gpu),
                          .has_nvlink = true};
    memcpy(found->name, gpu->model, sizeof found->name);
    return (found->bandwidth > 0 && found->flops > 0) ||
           FAIL(error, INFER_ERROR_UNSUPPORTED,
                "GPU %d (%s) does not give its clocks; describe it in a hardware file", number,
                gpu->model);
}

/* CUDA does not name a link. NVLink carries native atomics, and PCIe does not. */
static bool survey_all(void *subject, infer_error *error) {
    survey_list *list = subject;
    for (int i = 0; i < list->taken.count; i++) {
        int own = list->taken.gpus[i].number;
        if (!survey_rates(&list->taken.gpus[i], &list->found[i], error))
            return false;
        for (int j = 0, atomics = 1; j < list->taken.count; j++) {
            if (j != i &&
                !CUDA_OK(own,
                         cudaDeviceGetP2PAttribute(&atomics, cudaDevP2PAttrNativeAtomicSupported,
                                                   own, list->taken.gpus[j].number),
                         error))
                return false;
            list->found[i].has_nvlink &= atomics != 0;
        }
    }
    return true;
}

int cuda_survey(const int *gpus, int gpu_count, gpu_survey *found, infer_error *error) {
    survey_list list = {0};
    group_options all = {.ranks = INFER_MAX_RANKS, .gpus = gpus, .gpu_count = gpu_count};
    if (!choose_gpus(&list.taken, &all, error) ||
        !query_driver("CUDA's query of the GPUs' rates", survey_all, &list, sizeof list, 1, error))
        return 0;
    memcpy(found, list.found, (size_t)list.taken.count * sizeof *found);
    return list.taken.count;
}
