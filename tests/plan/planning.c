#include "planning.h"

enum { MAX_CONTEXT = 64 };

planning last;

static void keep_line(void *user, infer_log_level level, const char *line) {
    if (level != INFER_LOG_DETAIL)
        buffer_format(user, "%s\n", line);
}

bool try_plan(const char *config, infer_plan_options options) {
    infer_plan_close(last.plan);
    infer_model_close(last.model);
    buffer_free(&last.log);
    last = (planning){0};
    assert_ok(buffer_check(&last.log, &last.error), &last.error);

    /* The path may be scratch_write's, which its next call replaces. */
    buffer path = {0};
    if (options.path)
        buffer_append_text(&path, options.path);
    options.path = path.data;
    options.size = sizeof options;
    options.callbacks = (infer_callbacks){.log = keep_line, .user = &last.log};
    const char *config_path = scratch_write("config.json", config, strlen(config));
    if (infer_model_open(scratch_folder(), NULL, &last.model, &last.error) == INFER_OK &&
        infer_plan_create(last.model, &options, &last.plan, &last.error) == INFER_OK)
        last.info = infer_plan_describe(last.plan);
    remove(config_path); /* overwriting a file can wait for the disk */
    buffer_free(&path);
    return last.plan;
}

void make_plan(const char *config, infer_plan_options options) {
    assert_ok(try_plan(config, options), &last.error);
}

void plan_text(const char *config, int tp, const char *text) {
    make_plan(config, OPTIONS(.tp = tp, .text = text));
}

const infer_module_info *module_named(const char *tail) {
    for (size_t i = 0; i < last.info->module_count; i++) {
        const char *name = last.info->modules[i].name;
        if (strlen(name) >= strlen(tail) && strcmp(name + strlen(name) - strlen(tail), tail) == 0)
            return &last.info->modules[i];
    }
    fail_test(tail, __FILE__, __LINE__);
}

const char *action_for(const char *tail) {
    static char shown[sizeof "replicate heuristic"];
    const infer_module_info *module = module_named(tail);
    snprintf(shown, sizeof shown, "%s %s", module->action, module->source);
    return shown;
}

int collective_count(const char *kind) {
    int count = 0;
    for (size_t i = 0; i < last.info->collective_count; i++)
        count += strcmp(last.info->collectives[i].kind, kind) == 0;
    return count;
}

infer_engine *load_plan(int threads, int step_tokens) {
    infer_engine_options options;
    infer_engine_options_init(&options, sizeof options);
    options.device = INFER_DEVICE_CPU;
    options.float32 = true;
    options.random_weights = true;
    options.max_context = MAX_CONTEXT;
    options.threads = threads;
    options.step_tokens = step_tokens;
    infer_engine *engine;
    assert_ok(infer_engine_open(last.plan, &options, &engine, &last.error) == INFER_OK,
              &last.error);
    return engine;
}
