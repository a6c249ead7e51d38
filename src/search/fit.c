#include "search/fit.h"

#include "engine/setup.h"

bool hardware_fit(const infer_plan *plan, const rank_place *places, infer_engine_options engine,
                  infer_fit_options how, infer_fit *fit, infer_error *error) {
    uint64_t bytes[INFER_MAX_RANKS];
    int ids[INFER_MAX_RANKS];
    bool on_cpu = places->device->cores > 0;
    if (engine.float32 && !on_cpu)
        return FAIL(error, INFER_ERROR_UNSUPPORTED,
                    "float32 runs only on a CPU, and the hardware has GPUs");
    for (int rank = 0; rank < plan->plan.ranks; rank++) {
        bytes[rank] = places[rank].device->memory;
        ids[rank] = on_cpu ? places[rank].machine : rank;
    }
    engine.device = on_cpu ? INFER_DEVICE_CPU : INFER_DEVICE_AUTO;
    engine.gpu_count = 0;
    how.size = sizeof how;
    how.rank_bytes = bytes;
    how.memory_ids = ids;
    return infer_plan_capacity(plan, &engine, &how, fit, error) == INFER_OK;
}

infer_status infer_hardware_capacity(const infer_hardware *hardware, const infer_plan *plan,
                                     const infer_engine_options *options,
                                     const infer_fit_options *fit_options, infer_fit *fit,
                                     infer_error *error) {
    infer_engine_options engine;
    infer_fit_options how;
    infer_fit_options_init(&how, sizeof how);
    rank_place places[INFER_MAX_RANKS];
    bool ok = setup_read_options(&engine, options, error) && sized_read(&how, fit_options, error) &&
              hardware_place(&hardware->spec, plan->plan.ranks, &engine, places, error) &&
              hardware_fit(plan, places, engine, how, fit, error);
    return status_of(ok, error);
}
