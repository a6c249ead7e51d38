#include "poison.h"

#include "runtime/workers.h"

enum { MOST_TAKEN = 1024, POISON_BYTES = 1 << 16 };

typedef struct {
    int32_t ids[MOST_TAKEN];
    int count;
} id_list;

static const infer_engine *watched;
static id_list pages, slots;
static char nans[POISON_BYTES];

void poison_watch(const infer_engine *engine) {
    memset(nans, 0xff, sizeof nans);
    pages.count = slots.count = 0;
    watched = engine;
}

static bool fill(const runtime *ranks, const worker *w, void *array, size_t bytes, int32_t index,
                 infer_error *error) {
    char *to = (char *)array + (size_t)index * bytes;
    for (size_t at = 0; at < bytes; at += POISON_BYTES)
        if (!ranks->api->write(w->device, to + at, nans, MIN(bytes - at, POISON_BYTES), error))
            return false;
    return true;
}

static bool poison_rank(void *context, int rank, infer_error *error) {
    runtime *ranks = context;
    const worker *w = worker_of(ranks, rank);
    const binding *bound = &w->binding;
    bool ok = true;
    for (int i = 0; i < pages.count; i++) {
        for (int j = 0; ok && j < bound->pool.lane_count; j++) {
            lane each = bound->pool.lanes[j];
            char *first = bound->cache + lane_offset(each, ranks->options.spec.pages, 0);
            ok = fill(ranks, w, first, each.end - each.first, pages.ids[i], error);
        }
    }
    for (int i = 0; i < slots.count; i++) {
        for (int j = 0; ok && j < bound->state_array_count; j++) {
            state_array array = bound->state_arrays[j];
            ok = fill(ranks, w, array.data, array.floats * sizeof(float), slots.ids[i], error);
        }
    }
    return ok;
}

/* A step may restore a state from the slot that it then saves another in. */
static void spare_restored(const flat_batch *step) {
    const int32_t *lists = flat_batch_view(step).lists;
    infer_range restores = step->header.restores;
    for (int at = restores.first; at < restores.end; at += STATE_COPY_WORDS)
        for (int i = slots.count - 1; i >= 0; i--)
            if (slots.ids[i] == lists[at])
                slots.ids[i] = slots.ids[--slots.count];
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
__typeof__(cache_pool_take) __real_cache_pool_take, __wrap_cache_pool_take;
__typeof__(runtime_start) __real_runtime_start, __wrap_runtime_start;

int32_t __wrap_cache_pool_take(cache_pool *self) {
    int32_t id = __real_cache_pool_take(self);
    if (watched && self == &watched->scheduler.cache.pages)
        pages.ids[pages.count++] = id;
    if (watched && self == &watched->scheduler.cache.states)
        slots.ids[slots.count++] = watched->scheduler.limits.sequences + id;
    return id;
}

bool __wrap_runtime_start(runtime *self, const flat_batch *step, infer_error *error) {
    if (!watched || self != watched->runtime)
        return __real_runtime_start(self, step, error);
    spare_restored(step);
    int count = pages.count + slots.count;
    bool ok = count == 0 || rank_threads_run(self->threads, poison_rank, error);
    pages.count = slots.count = 0;
    return ok && __real_runtime_start(self, step, error);
}
/* NOLINTEND(bugprone-reserved-identifier) */
