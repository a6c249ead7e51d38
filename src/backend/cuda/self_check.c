#include "self_check.h"

#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "check_cases.h"
#include "graph.h"

#define REPORT_REQUEST "please report this, with the report of tools/gpu-check"

/* ---- One case ---- */

typedef struct {
    gpu_rank *rank;
    gpu_check *outcome;
    step_limits limits; /* the cases' */
    fast_paths trusted; /* those that the rank would use, less those that have differed */
    check_target on_cpu, on_gpu;
    check_program program;
    fast_paths on;            /* in the run that gave `accepted` */
    float *accepted, *latest; /* two of the blocks */
    float blocks[3][CHECK_FLOATS];
} checker;

/* Prompts never run as graphs. */
static bool run_on_gpu(const check_program *program, const check_step *step, infer_error *error) {
    gpu_rank *self = program->target.device;
    if (!is_on(self->queue.fast, FAST_GRAPHS) || step->rows > SMALL_MATMUL_ROWS)
        return check_run_calls(program, step, error);
    task work = {TASK_CALLS, .calls = program->calls + step->first_call, .call_count = step->calls};
    return try_as_graph(self, &work, error);
}

/* A kernel that went wrong may have left them counting. */
static bool clear_arrivals(gpu_rank *self, infer_error *error) {
    size_t block_bytes = (size_t)self->limits.sequences * sizeof(unsigned);
    size_t split_bytes = MOST_SPLIT_BLOCKS * sizeof(unsigned);
    return RANK_OK(cudaMemsetAsync(self->block_arrivals, 0, block_bytes, self->stream)) &&
           RANK_OK(cudaMemsetAsync(self->split_arrivals, 0, split_bytes, self->stream));
}

/* What an earlier run left there would hide a store that is missing or late. */
static bool blank_workspace(gpu_rank *self, infer_error *error) {
    size_t input_bytes = sizeof(uint16_t) * SMALL_MATMUL_ROWS * (size_t)self->limits.linear_columns;
    for (size_t i = 0; i < COUNT_OF(self->matmul_inputs); i++)
        if (!RANK_OK(cudaMemsetAsync(self->matmul_inputs[i].values, UINT8_MAX, input_bytes,
                                     self->stream)))
            return false;
    return RANK_OK(cudaMemsetAsync(self->scratch, UINT8_MAX, CHECK_BYTES, self->stream));
}

/* Runs the case with these paths on. If its results agree with the accepted ones, they take their
 * place. */
static bool try_paths(checker *c, fast_paths on, bool same_bits, bool *agrees, infer_error *error) {
    c->rank->queue.fast = on;
    if (!blank_workspace(c->rank, error) || !check_run(&c->program, run_on_gpu, c->latest, error))
        return false;
    *agrees = check_agrees(&c->program, c->latest, c->accepted, same_bits);
    if (!*agrees)
        return clear_arrivals(c->rank, error);
    float *older = c->accepted;
    c->accepted = c->latest;
    c->latest = older;
    c->on = on;
    return true;
}

/* Turns on all the paths at once. If the results then differ, it turns them on one by one, so that
 * each runs with no other but those that have just agreed. */
static bool add_paths(checker *c, fast_paths paths, bool same_bits, infer_error *error) {
    paths &= c->trusted;
    c->outcome->tried |= paths;
    bool agrees = true;
    if (paths && !try_paths(c, c->on | paths, same_bits, &agrees, error))
        return false;
    if (agrees)
        return true;
    for (fast_path path = 0; path < FAST_PATH_COUNT; path++)
        if (is_on(paths, path) && !try_paths(c, c->on | PATH_BIT(path), same_bits, &agrees, error))
            return false;
    /* If none differs again, the fault comes and goes, and any of them may have it. */
    fast_paths differing = paths & ~c->on ? paths & ~c->on : paths;
    c->outcome->differing |= differing;
    c->trusted &= ~differing;
    return true;
}

static bool build(checker *c, const check_case *test, check_target target, infer_error *error) {
    c->program = (check_program){target, .error = error};
    test->build(&c->program);
    return !c->program.failed;
}

static bool run_case(checker *c, const check_case *test, bool *plain_agrees, infer_error *error) {
    bool deterministic = c->rank->queue.deterministic;
    return build(c, test, c->on_cpu, error) &&
           check_run(&c->program, check_run_calls, c->accepted, error) &&
           build(c, test, c->on_gpu, error) && try_paths(c, 0, false, plain_agrees, error) &&
           (!*plain_agrees || (add_paths(c, test->paths & ~SAME_BITS_PATHS, deterministic, error) &&
                               add_paths(c, test->paths & SAME_BITS_PATHS, true, error)));
}

/* ---- One GPU ---- */

typedef struct {
    char text[200];
} gpu_and_driver;

static gpu_and_driver name_gpu(const gpu_group *group, int index) {
    const gpu_facts *gpu = &group->gpus[index];
    gpu_and_driver name;
    snprintf(name.text, sizeof name.text, "GPU %d (%s, sm_%d%d, with a driver for CUDA %d.%d)",
             gpu->number, gpu->model, gpu->major, gpu->minor,
             VERSION_PARTS(group->checks[index].driver));
    return name;
}

/* An index may have far more blocks than a case has columns. */
static weight_format format_for_cases(weight_format format) {
    enum { MOST_INDEXED_BLOCKS = 5 };
    format.indexed_blocks = MIN(format.indexed_blocks, MOST_INDEXED_BLOCKS);
    return format;
}

static bool run_in_format(checker *c, const check_case *test, weight_format format,
                          infer_error *error) {
    c->on_cpu.format = c->on_gpu.format = format_for_cases(format);
    c->outcome->cases |= 1U << (test - CHECK_CASES);
    bool plain_agrees = false;
    if (!run_case(c, test, &plain_agrees, error))
        return FAIL(error, error->status, "%s, in the self-check of %s", error->message,
                    test->name);
    return plain_agrees ||
           FAIL(error, INFER_ERROR_DEVICE,
                "the self-check of %s got wrong results on %s, even with no fast path; use "
                "another GPU or --device cpu, and " REPORT_REQUEST,
                test->name, name_gpu(c->rank->group, c->rank->comm.rank).text);
}

static bool run_cases(checker *c, const step_limits *model, infer_error *error) {
    for (const check_case *test = CHECK_CASES; test->name; test++) {
        bool quantized = is_on(test->paths, FAST_QUANTIZED);
        for (int i = 0; i < (quantized ? model->quantized.count : 1); i++) {
            step_limits one = *model;
            one.quantized.uses[0] = model->quantized.uses[i];
            weight_format format =
                quantized ? one.quantized.uses[0].format : plain_format(DTYPE_BF16);
            if (test->applies(&one) && !run_in_format(c, test, format, error))
                return false;
        }
    }
    return true;
}

/* Lends the rank to the cases, with their limits and tile sizes. */
static bool run_on_rank(checker *c, infer_error *error) {
    gpu_rank *self = c->rank;
    step_limits model = self->limits;
    gpu_queue queue = self->queue;
    tile_sizes sizes = check_tile_sizes(*queue.sizes);
    double deadline_scale = self->watch->deadline_scale;
    self->limits = c->limits;
    self->queue.sizes = &sizes;
    bool ran = run_cases(c, &model, error);
    self->limits = model;
    self->queue = queue;
    self->watch->deadline_scale = deadline_scale;
    self->group->differing |= c->outcome->differing;
    return ran;
}

static bool allocate_target(checker *c, check_target *target, infer_error *error) {
    target->start = c->blocks[2];
    target->limits = &c->limits;
    target->memory = target->api->allocate(target->device, CHECK_BYTES, error);
    return target->memory;
}

static bool run_against_cpu(checker *c, infer_error *error) {
    const backend *cpu = c->rank->group->reference;
    device_group *group =
        cpu->open(&(group_options){.ranks = 1, .threads = 1, .float32 = true}, error);
    c->on_cpu = (check_target){cpu, group,
                               .device = group ? cpu->attach(group, 0, &c->limits, error) : NULL,
                               .is_reference = true};
    bool ran = c->on_cpu.device && allocate_target(c, &c->on_cpu, error) &&
               allocate_target(c, &c->on_gpu, error) && run_on_rank(c, error);
    if (c->on_cpu.device)
        cpu->detach(c->on_cpu.device);
    if (group)
        cpu->close(group);
    return ran;
}

bool run_self_check(gpu_rank *self, const backend *api, infer_error *error) {
    gpu_group *group = self->group;
    if (!group->reference || self->comm.rank >= group->first_used)
        return true;
    checker *c = calloc(1, sizeof *c);
    if (!c)
        return FAIL_MEMORY(error);
    c->rank = self;
    c->outcome = &group->checks[self->comm.rank];
    c->limits = check_limits(&self->limits);
    c->trusted = self->queue.fast;
    c->on_gpu = (check_target){api, group, .device = self};
    c->accepted = c->blocks[0];
    c->latest = c->blocks[1];
    nvtxRangePushA("self-check");
    double start = clock_seconds();
    bool ran = RANK_OK(cudaDriverGetVersion(&c->outcome->driver)) && run_against_cpu(c, error);
    c->outcome->seconds = clock_seconds() - start;
    nvtxRangePop();
    free(c);
    return ran;
}

/* ---- The log ---- */

static void add_to_list(buffer *list, const char *name) {
    buffer_format(list, list->length ? ", %s" : "%s", name);
}

static void log_details(const gpu_group *group, int index, const infer_callbacks *callbacks) {
    const gpu_check *check = &group->checks[index];
    buffer cases = {0}, paths = {0};
    for (int i = 0; CHECK_CASES[i].name; i++)
        if (check->cases >> i & 1)
            add_to_list(&cases, CHECK_CASES[i].name);
    for (fast_path path = 0; path < FAST_PATH_COUNT; path++)
        if (is_on(check->tried & ~check->differing, path))
            add_to_list(&paths, FAST_PATH_NAMES[path]);
    log_line(callbacks, INFER_LOG_DETAIL,
             "the self-check of GPU %d took %.1f ms, for %s; right fast paths: %s",
             group->gpus[index].number, check->seconds * 1e3, cases.length ? cases.data : "nothing",
             paths.length ? paths.data : "none");
    buffer_free(&cases);
    buffer_free(&paths);
}

/* `warned` has the paths that another GPU's check has turned off. */
static void log_check(const gpu_group *group, int index, fast_paths *warned,
                      const infer_callbacks *callbacks) {
    log_details(group, index, callbacks);
    for (fast_path path = 0; path < FAST_PATH_COUNT; path++)
        if (is_on(group->checks[index].differing & ~*warned, path))
            log_line(callbacks, INFER_LOG_WARNING,
                     "the self-check turned off %s, whose results differed on %s; answers stay "
                     "right, but may be slower; " REPORT_REQUEST,
                     FAST_PATH_NAMES[path], name_gpu(group, index).text);
    *warned |= group->checks[index].differing;
}

void cuda_log_checks(const device_group *handle, const infer_callbacks *callbacks) {
    const gpu_group *stages = handle;
    fast_paths warned = 0;
    for (const gpu_group *group = stages; group < stages + stages->stages; group++)
        for (int index = group->own.first;
             group->reference && index < MIN(group->own.end, group->first_used); index++)
            log_check(group, index, &warned, callbacks);
}
