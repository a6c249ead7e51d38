/* What an engine says of itself: notes as it opens, its sizes, its counts and its health. */
#include "base/numbers.h"
#include "engine/engine.h"
#include "engine/fit.h"

/* ---- While it opens ---- */

void engine_note_choices(const setup *s, const infer_model *model) {
    const model_spec *m = &model->model;
    const infer_callbacks *callbacks = &s->options.callbacks;
    if (s->budget.max_context < s->request.max_context)
        log_line(callbacks, INFER_LOG_NOTE, "the context is cut from %d to the %d tokens that fit",
                 s->request.max_context, s->budget.max_context);
    if (s->budget.max_context > m->max_context)
        log_line(callbacks, INFER_LOG_WARNING,
                 "the model was made for %d tokens; past them, its answers may be poor",
                 m->max_context);
    if (s->options.gpu_memory_share > 0 && s->devices[0].host_memory)
        log_line(callbacks, INFER_LOG_NOTE, "the share of a GPU's memory has no effect on the CPU");
    int short_context = model->info.short_context;
    if (short_context && s->request.max_context > short_context)
        log_line(callbacks, INFER_LOG_NOTE,
                 "RoPE takes its long factors at every position; --max-context %d or less takes "
                 "the short ones",
                 short_context);
    if (model->request_defaults.stop_count > 0 && !s->options.tokenizer)
        log_line(callbacks, INFER_LOG_WARNING,
                 "the model's stop_strings are ignored, as there is no tokenizer");
    for (weight_id id = 0; id < m->program.weight_count; id++) {
        dtype stored = s->spec.sources[id].format.element;
        dtype held = weights_held_format(&s->spec, id).element;
        if (m->program.weights[id].kind == WEIGHT_MATRIX && held != stored) {
            log_line(callbacks, INFER_LOG_NOTE, "this device holds the %s weights as %s",
                     dtype_name(stored), dtype_name(held));
            break;
        }
    }
}

bool engine_describe_ranks(infer_engine *self, const setup *s, infer_error *error) {
    int ranks = s->spec.plan->ranks;
    infer_device_info *devices = ARENA_NEW(&self->memory, infer_device_info, (size_t)ranks, error);
    self->info = (infer_engine_info){.device = self->backend->name,
                                     .fit = self->info.fit,
                                     .tp = s->spec.plan->tp,
                                     .pp = s->spec.plan->pp,
                                     .max_context = s->budget.max_context,
                                     .max_sequences = s->spec.limits.sequences,
                                     .step_tokens = s->spec.limits.rows,
                                     .kv_pages = s->spec.pages / s->spec.tables.count,
                                     .page_tokens = PAGE_TOKENS,
                                     .ranks = devices,
                                     .transport = runtime_transport(self->runtime),
                                     .saved_states = s->spec.saved_states};
    for (int rank = 0; devices && rank < ranks; rank++) {
        const device_facts *facts = &s->devices[rank];
        const size_t *bytes = s->budget.ranks[rank].bytes;
        self->info.threads += facts->threads;
        devices[rank] = (infer_device_info){
            .name = arena_copy(&self->memory, facts->name, strlen(facts->name), error),
            .memory_id = facts->memory_id,
            .free_bytes = facts->free_bytes,
            .weight_bytes = bytes[REGION_WEIGHTS],
            .kv_bytes = bytes[REGION_CACHE],
            .state_bytes = bytes[REGION_STATE],
            .work_bytes = bytes[REGION_VALUES] + s->budget.workspace_bytes,
        };
        if (!devices[rank].name)
            return false;
    }
    return devices;
}

bool engine_describe_fit(infer_engine *self, const setup *s, infer_error *error) {
    infer_fit *fit = ARENA_NEW(&self->memory, infer_fit, 1, error);
    self->info.fit = fit;
    return fit && fit_describe(s, fit, error);
}

/* ---- The public functions ---- */

const infer_engine_info *infer_engine_describe(const infer_engine *engine) {
    return &engine->info;
}

int infer_engine_capacity(const infer_engine *engine, int length) {
    const sequence_cache *cache = &engine->scheduler.cache;
    if (length < 1 || length > engine->info.max_context)
        return 0;
    int64_t each = page_tables_needed(&cache->tables, length, cache->limits.rows);
    return (int)MIN(cache->pages.count / each, engine->info.max_sequences);
}

void infer_engine_read_stats(infer_engine *engine, infer_engine_stats *stats) {
    pthread_mutex_lock(&engine->lock);
    sized_copy(stats, &engine->stats);
    pthread_mutex_unlock(&engine->lock);
}

infer_status infer_engine_check(infer_engine *engine, infer_error *error) {
    pthread_mutex_lock(&engine->lock);
    bool ok = engine->failure.status == INFER_OK;
    if (!ok)
        *error = engine->failure;
    pthread_mutex_unlock(&engine->lock);
    return status_of(ok && followers_check(engine->followers, error), error);
}
