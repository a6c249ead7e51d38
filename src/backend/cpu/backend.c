/* The CPU back end's table, and the life of its groups and devices. */
#include <stdio.h>
#include <stdlib.h>

#include "backend/cpu/device.h"
#include "base/resources.h"

enum { DEFAULT_STEP_TOKENS = 512, MIXED_STEP_TOKENS = 32, MOST_PREFETCHING_ROWS = 2 };

void cpu_kernel_names(char names[KERNEL_NAMES_BYTES]) {
    kernel_set kernels;
    names[0] = '\0';
    for (int i = 0; supported_kernel_set(i, &kernels); i++) {
        size_t used = strlen(names);
        snprintf(names + used, KERNEL_NAMES_BYTES - used, "%s%s", i ? ", " : "", kernels.name);
    }
}

static bool choose_kernels(const char *name, kernel_set *kernels, infer_error *error) {
    for (int i = 0; supported_kernel_set(i, kernels); i++)
        if (!name || strcmp(name, kernels->name) == 0)
            return true;
    char names[KERNEL_NAMES_BYTES];
    cpu_kernel_names(names);
    return FAIL(error, INFER_ERROR_ARGUMENT, "this CPU has no kernel set \"%s\"; choose from %s",
                name, names);
}

static device_group *open_group(const group_options *options, infer_error *error) {
    kernel_set kernels;
    if (!choose_kernels(options->kernels, &kernels, error))
        return NULL;
    if (options->float32)
        kernels.integer_matmul = kernels.bf16_matmul = NULL;
    cpu_group *group = aligned_alloc(CACHE_LINE, sizeof *group);
    if (!group) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    peers *others = options->peers;
    infer_range own = peers_own_ranks(others, options->ranks);
    int cores = resources_cores("") / (others ? __builtin_popcountll(others->same_cores) : 1);
    int threads = MAX(options->threads > 0 ? options->threads : cores, own.end - own.first);
    *group = (cpu_group){
        .kernels = kernels,
        .ranks = options->ranks,
        .stage_ranks = ranks_of_stage(options),
        .own = own,
        .peers = others,
        .threads = threads,
        .spin = threads <= cores,
    };
    for (int first = 0; first < group->ranks; first += group->stage_ranks) {
        int here = MIN(first + group->stage_ranks, own.end) - MAX(first, own.first);
        group->stages[first / group->stage_ranks] =
            (cpu_stage){{.threads = here, .spin = group->spin}, group->buffers + first};
    }
    return group;
}

static int own_ranks(const cpu_group *group) {
    return group->own.end - group->own.first;
}

static int threads_of(const cpu_group *group, int rank) {
    int ranks = own_ranks(group);
    return group->threads / ranks + (rank - group->own.first < group->threads % ranks);
}

/* Processes on one host share its memory by their numbers of ranks. */
static uint64_t free_bytes(const cpu_group *group) {
    if (!group->peers)
        return resources_free_bytes("");
    int on_host = peers_count_ranks(group->peers, group->ranks, group->peers->same_host);
    return resources_free_share("", (double)own_ranks(group) / on_host);
}

static void join_node(const cpu_group *group, int rank) {
    if (!group->peers) {
        resources_join_node("", rank, group->ranks);
        return;
    }
    uint64_t alike = group->peers->same_cores;
    int before = peers_count_ranks(group->peers, group->ranks, peers_before(group->peers, alike));
    resources_join_node("", before + rank - group->own.first,
                        peers_count_ranks(group->peers, group->ranks, alike));
}

static void describe(const device_group *handle, int rank, device_facts *facts) {
    const cpu_group *group = handle;
    *facts = (device_facts){
        .free_bytes = free_bytes(group),
        .threads = threads_of(group, rank),
        .host_memory = true,
    };
    char processor[128];
    resources_cpu_name("", processor, sizeof processor);
    snprintf(facts->name, sizeof facts->name, "%s (%s)", processor, group->kernels.name);
}

static void abort_group(device_group *handle) {
    cpu_group *group = handle;
    atomic_store(&group->aborted, true);
    if (group->peers)
        group->peers->cancel(group->peers);
    for (int rank = 0; rank < group->ranks; rank++) {
        barrier_abort(&group->stages[rank / group->stage_ranks].barrier);
        handoff_abort(&group->sent[rank]);
    }
}

/* Returns the workspace's size in bytes. */
static size_t place_workspace(cpu_device *self, const step_limits *limits, int threads,
                              workspace from) {
    size_t rows = (size_t)limits->rows;
    size_t head_bytes = (size_t)MAX(limits->head_size, limits->mla.width) * sizeof(float);
    self->scratch_floats =
        MAX(cpu_attention_scratch_floats(limits->head_size), MATMUL_SCRATCH_FLOATS);
    self->scratch_floats = MAX(self->scratch_floats, cpu_mla_scratch_floats(&limits->mla));
    self->scratch_floats = MAX(self->scratch_floats, cpu_indexer_scratch_floats(&limits->mla));
    /* Drafts run on a copy of a head's state. Any DeltaNet's fits. */
    _Static_assert(MAX_STATE_SIZE * MAX_STATE_SIZE <= MATMUL_SCRATCH_FLOATS, "it fits");
    self->scratch_floats =
        MAX(self->scratch_floats, ROUND_UP((size_t)limits->scan_head_floats, CHUNK_COLUMNS));
    self->matmul_input =
        workspace_take(&from, cpu_linear_input_floats(limits, threads) * sizeof(float));
    self->scratch = workspace_take(&from, (size_t)threads * self->scratch_floats * sizeof(float));
    self->rope.cos_sin = workspace_take(&from, rows * head_bytes);
    self->rope.frequencies = workspace_take(&from, head_bytes / 2);
    self->spans = workspace_take(&from, rows * sizeof(infer_range));
    self->split_floats = cpu_attention_split_floats(limits, threads);
    self->split_partials = workspace_take(&from, self->split_floats * sizeof(float));
    self->mla = cpu_mla_workspace(limits, threads, &from);
    self->indexer = cpu_indexer_workspace(limits, threads, &from);
    self->experts = cpu_experts_workspace(limits, &from);
    size_t convolved_width = MAX((size_t)limits->scan_width, cpu_delta_width(limits->delta));
    size_t convolved_rows = cpu_convolved_rows(limits->rows, limits->sequences);
    self->convolved = workspace_take(&from, convolved_rows * convolved_width * sizeof(float));
    return from.bytes;
}

static size_t workspace_bytes(const device_group *handle, const step_limits *limits) {
    const cpu_group *group = handle;
    int most_threads = threads_of(group, group->own.first);
    return place_workspace(&(cpu_device){0}, limits, most_threads, (workspace){0});
}

static bool allocate_workspace(cpu_device *self, const step_limits *limits, int threads,
                               infer_error *error) {
    workspace whole = {.memory = cpu_allocate(self, workspace_bytes(self->group, limits), error)};
    place_workspace(self, limits, threads, whole);
    return whole.memory != NULL;
}

static void detach(device *handle) {
    cpu_device *self = handle;
    pool_destroy(self->workers);
    cpu_free_all(self);
    free(self);
}

static device *attach(device_group *handle, int rank, const step_limits *limits,
                      infer_error *error) {
    cpu_group *group = handle;
    if (limits->head_size % 2 != 0) {
        error_set(error, INFER_ERROR_UNSUPPORTED, "the head size is %d, and the CPU needs it even",
                  limits->head_size);
        return NULL;
    }
    cpu_device *self = malloc(sizeof *self);
    if (!self) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    join_node(group, rank);
    int threads = threads_of(group, rank);
    *self = (cpu_device){
        .comm = {.rank = rank % group->stage_ranks, .world = group->stage_ranks},
        .group = group,
        .rank = rank,
        .stage = &group->stages[rank / group->stage_ranks],
        .kernels = &group->kernels,
        .host = pthread_self(),
        .threads = threads,
        .workers = pool_create(threads, group->spin, error),
    };
    if (!self->workers || !allocate_workspace(self, limits, threads, error)) {
        detach(self);
        return NULL;
    }
    return self;
}

static bool copy(device *self, void *to, const void *from, size_t bytes, infer_error *error) {
    (void)self;
    (void)error;
    if (bytes > 0)
        memcpy(to, from, bytes);
    return true;
}

static bool begin(device *handle, const batch *step, infer_error *error) {
    cpu_device *self = handle;
    if (!pthread_equal(self->host, pthread_self())) {
        self->host = pthread_self();
        join_node(self->group, self->rank);
    }
    self->step = *step;
    cpu_attention_begin(self);
    return cpu_still_running(self->group, error);
}

/* Decode is bound by each core's bandwidth, so idle threads prefetch the next linear op's weights.
 * Returns that op, or `end`. */
static const call *look_ahead(const cpu_device *self, const call *next, const call *end) {
    while (next < end && (next->kind != OP_LINEAR || next->linear.weight.columns == 0))
        next++;
    bool pays = next < end && self->step.rows <= MOST_PREFETCHING_ROWS;
    pool_idle_task *prefetch = self->kernels->prefetch_matrix;
    if (prefetch)
        pool_set_idle_task(self->workers, prefetch, pays ? &next->linear.weight : NULL);
    return next;
}

static bool run(device *handle, const call *calls, int count, infer_error *error) {
    cpu_device *self = handle;
    const call *next_linear = calls;
    for (const call *op = calls; op < calls + count; op++) {
        if (!cpu_still_running(self->group, error))
            return false;
        if (op == next_linear)
            next_linear = look_ahead(self, op + 1, calls + count);
        cpu_run_call(self, op);
    }
    return true;
}

static bool finish(device *handle, infer_error *error) {
    const cpu_device *self = handle;
    return cpu_still_running(self->group, error);
}

static pool *workers_of(device *handle) {
    return ((cpu_device *)handle)->workers;
}

const backend *cpu_backend(void) {
    static const backend table = {
        .name = "cpu",
        .default_step_tokens = DEFAULT_STEP_TOKENS,
        .mixed_step_tokens = MIXED_STEP_TOKENS,
        .open = open_group,
        .describe = describe,
        .abort = abort_group,
        .close = free,
        .workspace_bytes = workspace_bytes,
        .attach = attach,
        .connect = cpu_connect,
        .detach = detach,
        .allocate = cpu_allocate,
        .discard = cpu_discard,
        .write = copy,
        .read = copy,
        .workers = workers_of,
        .choose_format = cpu_choose_format,
        .matrix_bytes = cpu_matrix_bytes,
        .load_rows = cpu_load_rows,
        .randomize_rows = cpu_randomize_rows,
        .begin = begin,
        .run = run,
        .finish = finish,
        .copy_state = cpu_copy_state,
        .post = cpu_post,
        .collect = cpu_collect,
    };
    return &table;
}
