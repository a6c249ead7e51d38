#include "search/here.h"

#include <string.h>

#include "base/resources.h"
#include "engine/setup.h"
#include "search/cpu_timing.h"
#include "search/hardware_file.h"

/* ---- The CPU ---- */

/* For a CPU that is not timed: a core's rates, and how many cores use up a node's bandwidth. */
#define TYPICAL_BANDWIDTH 15e9
#define TYPICAL_FLOPS 80e9
enum { SATURATING_CORES = 6 };

static void assume_rates(device_spec *cpu) {
    int reading = MIN(cpu->cores, SATURATING_CORES * cpu->nodes);
    device_set_rates(cpu, (kernel_rates){{TYPICAL_BANDWIDTH, TYPICAL_BANDWIDTH * reading},
                                         {TYPICAL_FLOPS, TYPICAL_FLOPS * cpu->cores}});
}

static bool find_cpu(device_spec *cpu, arena *memory, const infer_engine_options *options,
                     bool untimed, infer_error *error) {
    const backend *api = cpu_backend();
    group_options kernels = {
        .ranks = 1, .kernels = options->cpu_kernels, .float32 = options->float32};
    device_group *group = api->open(&kernels, error);
    if (!group)
        return false;
    device_facts facts;
    api->describe(group, 0, &facts);
    api->close(group);
    *cpu = (device_spec){
        .name = arena_copy(memory, facts.name, strlen(facts.name), error),
        .memory = MAX(facts.free_bytes / MEBIBYTE, 1) * MEBIBYTE,
        .cores = options->threads > 0 ? MIN(options->threads, facts.threads) : facts.threads,
        .nodes = resources_nodes(""),
        .op_seconds = TYPICAL_OP_SECONDS,
        .wake_seconds = TYPICAL_WAKE_SECONDS,
    };
    assume_rates(cpu);
    return cpu->name && hardware_common_link(&cpu->link, memory, "shared-memory", error) &&
           (untimed || cpu_time(cpu, kernels, error));
}

bool hardware_fill_in_here(hardware_spec *self, arena *memory, const infer_engine_options *options,
                           bool untimed, infer_error *error) {
    device_spec own = {0};
    for (machine_spec *m = self->machines; m < self->machines + self->machine_count; m++) {
        if (!self->devices[m->devices.first].is_here)
            continue;
        if (!own.name && !find_cpu(&own, memory, options, untimed, error))
            return false;
        self->devices[m->devices.first] = own;
        m->link = m->link.name ? m->link : own.link;
    }
    return true;
}

/* ---- GPUs ---- */

static const char *link_name(const gpu_survey *gpus, int count) {
    enum { AMPERE = 8, HOPPER = 9 };
    int oldest = gpus->major;
    bool nvlink = true;
    for (int i = 0; i < count; i++) {
        oldest = MIN(oldest, gpus[i].major);
        nvlink &= gpus[i].has_nvlink;
    }
    if (!nvlink)
        return oldest == AMPERE ? "pcie4" : "pcie5";
    return oldest == AMPERE ? "nvlink3" : oldest == HOPPER ? "nvlink4" : "nvlink5";
}

/* Returns how many there are, or 0 on failure. */
static int find_gpus(device_spec *devices, const backend *api, arena *memory,
                     const infer_engine_options *options, infer_error *error) {
    gpu_survey gpus[INFER_MAX_RANKS];
    int count = api->survey(options->gpus, options->gpu_count, gpus, error);
    link_spec link;
    if (count == 0 || !hardware_common_link(&link, memory, link_name(gpus, count), error))
        return 0;
    for (int i = 0; i < count; i++) {
        const gpu_survey *gpu = &gpus[i];
        devices[i] = (device_spec){.name = arena_copy(memory, gpu->name, strlen(gpu->name), error),
                                   .number = gpu->number,
                                   .memory = gpu->free_bytes,
                                   .link = link};
        device_set_rates(&devices[i], (kernel_rates){{gpu->bandwidth, gpu->bandwidth},
                                                     {gpu->flops, gpu->flops}});
        if (!devices[i].name)
            return 0;
    }
    return count;
}

bool hardware_find_here(hardware_spec *self, arena *memory, int machines,
                        const infer_engine_options *options, bool untimed, infer_error *error) {
    const backend *api = setup_choose_backend(options, false, error);
    device_spec *devices = api ? ARENA_NEW(memory, device_spec, INFER_MAX_RANKS, error) : NULL;
    if (!devices)
        return false;
    int count = api->survey ? find_gpus(devices, api, memory, options, error)
                            : find_cpu(devices, memory, options, untimed, error);
    bool ok = count > 0 && hardware_common_link(&self->network, memory,
                                                hardware_usual_network(&devices->link), error);
    while (ok && self->machine_count < machines)
        ok = hardware_add_machine(self, devices, count, devices->link, error);
    return ok;
}
