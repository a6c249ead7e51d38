#include "search/cpu_timing.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/resources.h"
#include "base/sort.h"
#include "readers/quantizer.h"
#include "readers/random.h"
#include "runtime/rank_threads.h"

/* The sizes of a small model's layer. */
enum { COLUMNS = 1024, OUTPUTS = 2048, PROMPT_ROWS = 96 };
enum { HEAD_SIZE = 128, GROUP_SIZE = 2, CACHED_TOKENS = 256 };
/* Weights must come from memory, so the matrices that are read in turn outgrow any cache. */
#define BYTES_FOR_EACH_CORE (64 * MEBIBYTE)
#define LEAST_BYTES (256 * MEBIBYTE)
#define MOST_BYTES (1024 * MEBIBYTE)
enum { MEMORY_DIVISOR = 4, MATMUL_KINDS = KERNEL_FP4 + 1 };
/* Every figure is sampled once in each round, so that a disturbance spoils only some of each. */
enum { MOST_ROUNDS = 7, MOST_CALLS = 64 };
#define TIMING_SECONDS 0.5
#define SHORTEST_SECONDS 1e-9

static const step_limits LIMITS = {.rows = PROMPT_ROWS,
                                   .sequences = 1,
                                   .page_stride = (CACHED_TOKENS + PROMPT_ROWS) / PAGE_TOKENS,
                                   .linear_columns = COLUMNS,
                                   .query_width = OUTPUTS,
                                   .head_size = HEAD_SIZE};

/* Disturbances only ever add time, so this is the lower quartile. */
static double usual_seconds(double *samples, int count) {
    sort_reals(samples, (size_t)count);
    return MAX(samples[count / 4], SHORTEST_SECONDS);
}

/* ---- One rank's kernels ---- */

typedef struct {
    const backend *api;
    device_group *group;
    device *device;
} lone_rank;

enum { ALL_CORES, ONE_CORE, CORE_COUNTS };

/* One figure. A linear op runs on each of its copies of a matrix in turn. */
typedef struct {
    call timed;
    int rows, copies;
    size_t stride;
    double work; /* of one call */
    figure *rate;
    call *calls; /* [copies]; they never change, as idle threads may prefetch from them */
    double seconds[CORE_COUNTS][MOST_ROUNDS];
} probe;

typedef struct {
    lone_rank ranks[CORE_COUNTS];
    float *in, *out; /* [PROMPT_ROWS][OUTPUTS] */
    char *weights;   /* a part for each kind of matmul, and one for the other probes */
    size_t part_bytes;
    probe probes[2 * MATMUL_KINDS + 3];
    int count;
    infer_error *error;
} kernel_timer;

static activation rows_of(float *data, int width) {
    return (activation){data, width, width};
}

/* The time of one call, on the rows of one sequence. */
static bool time_probe(const lone_rank *on, const probe *t, double *seconds, infer_error *error) {
    int32_t positions[PROMPT_ROWS], pages[CACHED_TOKENS], zeros[PROMPT_ROWS] = {0};
    for (int i = 0; i < PROMPT_ROWS; i++)
        positions[i] = CACHED_TOKENS + i;
    for (int i = 0; i < CACHED_TOKENS; i++)
        pages[i] = i;
    batch step = {.rows = t->rows,
                  .sequences = 1,
                  .tables = 1,
                  .positions = positions,
                  .row_sequences = zeros,
                  .sequence_starts = (int32_t[]){0, t->rows},
                  .table_starts = zeros,
                  .pages = pages};
    const call *calls = t->calls;
    int count = t->copies;
    /* The first call wakes the threads. */
    int untimed = count > 1;
    if (!on->api->begin(on->device, &step, error) ||
        !on->api->run(on->device, calls, untimed, error))
        return false;
    double start = clock_seconds();
    bool ok = on->api->run(on->device, calls + untimed, count - untimed, error);
    *seconds = (clock_seconds() - start) / (count - untimed);
    return ok;
}

static void copy_matrix(const void *context, int copy, int thread) {
    (void)thread;
    const probe *t = context;
    char *first = t->timed.linear.weight.data;
    memcpy(first + (size_t)(copy + 1) * t->stride, first, t->stride);
}

/* A matmul of one row, by a matrix at `data`. Quantized rows repeat, which is quicker to make. */
static bool make_matmul(const kernel_timer *t, weight_format format, int rows, void *data,
                        probe *made) {
    const lone_rank *on = &t->ranks[ALL_CORES];
    matrix held = on->api->choose_format(rows, COLUMNS, format, USE_DENSE);
    held.data = data;
    random_matrix source = random_matrix_of(format, COLUMNS, (random_block){.scale = 1});
    slice_request block = {{0, MAX_READ_ROWS}, {0, COLUMNS}, source.base.format};
    slice_buffer memory = {0};
    weight_view view;
    bool is_plain = format_is_plain(format);
    bool ok = is_plain || reader_slice(&source.base, block, NULL, &memory, &view, t->error);
    for (int row = 0; ok && row < rows; row += MAX_READ_ROWS) {
        infer_range run = {row, row + MAX_READ_ROWS};
        ok = is_plain ? on->api->randomize_rows(on->device, &held, run, source.origin, t->error)
                      : on->api->load_rows(on->device, &held, run, &view, t->error);
    }
    free(memory.data);
    *made = (probe){{OP_LINEAR, .linear = {rows_of(t->in, COLUMNS), rows_of(t->out, rows), held}},
                    .rows = 1,
                    .copies = MOST_CALLS,
                    .work = (double)format_bytes(format, (size_t)rows, COLUMNS)};
    return ok;
}

static weight_format usual_format(kernel_kind kind) {
    static const weight_format formats[] = {
        [KERNEL_BF16] = {DTYPE_BF16},
        [KERNEL_F16] = {DTYPE_F16},
        [KERNEL_F32] = {DTYPE_F32},
        [KERNEL_INT8] = {DTYPE_I8, INT8_BLOCK, DTYPE_BF16},
        [KERNEL_INT4] = {DTYPE_I4, INT4_BLOCK, DTYPE_BF16},
        [KERNEL_FP8] = {DTYPE_E4M3, INT8_BLOCK, DTYPE_F32},
        [KERNEL_FP4] = {DTYPE_E2M1, INT4_BLOCK, DTYPE_E8M0},
    };
    return formats[kind];
}

static bool add_matmuls(kernel_timer *t, device_spec *cpu) {
    const lone_rank *on = &t->ranks[ALL_CORES];
    for (kernel_kind kind = 0; kind <= KERNEL_FP4; kind++) {
        probe *reading = &t->probes[kind], *computing = &t->probes[MATMUL_KINDS + kind];
        if (!make_matmul(t, usual_format(kind), OUTPUTS, t->weights + kind * t->part_bytes,
                         reading))
            return false;
        *computing = *reading;
        computing->rows = PROMPT_ROWS;
        computing->copies = 1;
        computing->work = 2.0 * PROMPT_ROWS * OUTPUTS * COLUMNS;
        computing->rate = &cpu->rates[kind].flops;
        reading->stride =
            ROUND_UP(on->api->matrix_bytes(&reading->timed.linear.weight), DEVICE_ALIGNMENT);
        reading->copies = (int)MIN(t->part_bytes / reading->stride, MOST_CALLS);
        reading->rate = &cpu->rates[kind].bandwidth;
        pool_run(on->api->workers(on->device), copy_matrix, reading, reading->copies - 1);
    }
    t->count = 2 * MATMUL_KINDS;
    return true;
}

/* `tiny` gets the rate of calls that do next to nothing. */
static bool add_other_ops(kernel_timer *t, device_spec *cpu, figure *tiny) {
    size_t lane = (size_t)PAGE_TOKENS * OUTPUTS / GROUP_SIZE * sizeof(uint16_t);
    char *cache = t->weights + MATMUL_KINDS * t->part_bytes,
         *end = cache + 2 * lane * (size_t)LIMITS.page_stride;
    memset(cache, 0, (size_t)(end - cache));
    activation in = rows_of(t->in, OUTPUTS), out = rows_of(t->out, OUTPUTS);
    activation half = rows_of(t->in, OUTPUTS / GROUP_SIZE);
    attention_args attention = {in,
                                half,
                                half,
                                out,
                                HEAD_SIZE,
                                GROUP_SIZE,
                                .cache = {cache, cache + lane, DTYPE_BF16, {0, 2 * lane}}};
    double pairs = PROMPT_ROWS * (CACHED_TOKENS + (PROMPT_ROWS + 1) / 2.0);
    t->probes[t->count++] = (probe){{OP_ATTENTION, .attention = attention},
                                    PROMPT_ROWS,
                                    1,
                                    .work = 4 * pairs * OUTPUTS,
                                    .rate = &cpu->rates[KERNEL_ATTENTION].flops};
    t->probes[t->count++] = (probe){{OP_POINTWISE, .pointwise = {in, in, out, FN_SWIGLU}},
                                    PROMPT_ROWS,
                                    2,
                                    .work = 3.0 * sizeof(float) * PROMPT_ROWS * OUTPUTS,
                                    .rate = &cpu->rates[KERNEL_ELEMENTWISE].bandwidth};
    probe *last = &t->probes[t->count++];
    bool ok = make_matmul(t, usual_format(KERNEL_INT8), MAX_READ_ROWS, end, last);
    last->work = 1;
    last->rate = tiny;
    return ok;
}

static bool write_calls(kernel_timer *t) {
    const lone_rank *on = &t->ranks[ALL_CORES];
    for (probe *each = t->probes; each < t->probes + t->count; each++) {
        each->calls = on->api->allocate(on->device, (size_t)each->copies * sizeof(call), t->error);
        if (!each->calls)
            return false;
        for (int i = 0; i < each->copies; i++) {
            each->calls[i] = each->timed;
            if (each->stride)
                each->calls[i].linear.weight.data =
                    (char *)each->timed.linear.weight.data + (size_t)i * each->stride;
        }
    }
    return true;
}

static bool run_probes(kernel_timer *t) {
    int rounds = 0, counts = t->ranks[ONE_CORE].device ? CORE_COUNTS : 1;
    for (double start = clock_seconds();
         rounds < MOST_ROUNDS && clock_seconds() - start < TIMING_SECONDS; rounds++)
        for (int cores = 0; cores < counts; cores++)
            for (probe *each = t->probes; each < t->probes + t->count; each++)
                if (!time_probe(&t->ranks[cores], each, &each->seconds[cores][rounds], t->error))
                    return false;
    for (probe *each = t->probes; each < t->probes + t->count; each++)
        *each->rate = (figure){each->work / usual_seconds(each->seconds[counts - 1], rounds),
                               each->work / usual_seconds(each->seconds[ALL_CORES], rounds)};
    return true;
}

/* The cost model adds up reading, arithmetic and the op's own time. This separates them, from the
 * rates of one row and of many. */
static void separate_rates(const probe *one, const probe *many, double op_seconds,
                           double *bandwidth, double *flops) {
    double short_seconds = one->work / *bandwidth, long_seconds = many->work / *flops;
    double row_seconds = MAX(long_seconds - short_seconds, long_seconds / 2) / (PROMPT_ROWS - 1);
    *flops = many->work / PROMPT_ROWS / row_seconds;
    *bandwidth = one->work / MAX(short_seconds - row_seconds - op_seconds, short_seconds / 4);
}

static void finish_rates(const kernel_timer *t, device_spec *cpu, figure tiny) {
    cpu->op_seconds = 1 / tiny.many;
    for (kernel_kind kind = 0; kind <= KERNEL_FP4; kind++) {
        const probe *one = &t->probes[kind], *many = &t->probes[MATMUL_KINDS + kind];
        separate_rates(one, many, cpu->op_seconds, &one->rate->few, &many->rate->few);
        separate_rates(one, many, cpu->op_seconds, &one->rate->many, &many->rate->many);
    }
    /* A cache streams from memory as plain weights do. */
    cpu->rates[KERNEL_ATTENTION].bandwidth = cpu->rates[KERNEL_F32].bandwidth;
    cpu->rates[KERNEL_ELEMENTWISE].flops = cpu->rates[KERNEL_F32].flops;
}

static bool open_lone_rank(lone_rank *self, group_options options, int threads,
                           infer_error *error) {
    options.ranks = 1;
    options.threads = threads;
    self->api = cpu_backend();
    self->group = self->api->open(&options, error);
    self->device = self->group ? self->api->attach(self->group, 0, &LIMITS, error) : NULL;
    return self->device;
}

static void close_lone_rank(const lone_rank *self) {
    if (self->device)
        self->api->detach(self->device);
    if (self->group)
        self->api->close(self->group);
}

static bool allocate_operands(kernel_timer *t, const device_spec *cpu) {
    const lone_rank *on = &t->ranks[ALL_CORES];
    size_t floats = (size_t)PROMPT_ROWS * OUTPUTS, largest = sizeof(float) * OUTPUTS * COLUMNS;
    size_t wanted = MIN(MAX((size_t)cpu->cores * BYTES_FOR_EACH_CORE, LEAST_BYTES), MOST_BYTES);
    t->part_bytes =
        MAX(MIN(wanted, cpu->memory / MEMORY_DIVISOR) / MATMUL_KINDS / largest, 1) * largest;
    size_t bytes = MATMUL_KINDS * t->part_bytes + largest;
    t->weights = on->api->allocate(on->device, bytes, t->error);
    t->in = t->weights ? on->api->allocate(on->device, 2 * floats * sizeof(float), t->error) : NULL;
    if (!t->in)
        return false;
    madvise(t->weights, bytes, MADV_HUGEPAGE); /* as loaded weights have */
    t->out = t->in + floats;
    for (size_t i = 0; i < floats; i++)
        t->in[i] = random_weight((random_block){.scale = 1}, 0, (int)i);
    return true;
}

static bool time_kernels(device_spec *cpu, group_options options, infer_error *error) {
    kernel_timer t = {.error = error};
    figure tiny = {0};
    bool ok = open_lone_rank(&t.ranks[ALL_CORES], options, cpu->cores, error) &&
              (cpu->cores == 1 || open_lone_rank(&t.ranks[ONE_CORE], options, 1, error)) &&
              allocate_operands(&t, cpu) && add_matmuls(&t, cpu) && add_other_ops(&t, cpu, &tiny) &&
              write_calls(&t) && run_probes(&t);
    if (ok)
        finish_rates(&t, cpu, tiny);
    close_lone_rank(&t.ranks[ONE_CORE]);
    close_lone_rank(&t.ranks[ALL_CORES]);
    return ok;
}

/* ---- Two ranks' collectives ---- */

enum { SMALL_FLOATS = COLUMNS, LARGE_FLOATS = PROMPT_ROWS * COLUMNS, SUMS = 64, SUMS_AT_ONCE = 4 };

typedef struct {
    const backend *api;
    device_group *group;
    device *devices[2];
    double small_seconds, large_seconds;
} sum_timer;

/* Each rank writes its values first, as a matmul would have. */
static bool time_sums(comm *link, float *values, size_t count, double *seconds,
                      infer_error *error) {
    double samples[SUMS / SUMS_AT_ONCE] = {0};
    for (int i = 0; i < SUMS; i++) {
        memset(values, 0, count * sizeof *values);
        double before = clock_seconds();
        if (!link->all_reduce(link, values, count, false, error))
            return false;
        samples[i / SUMS_AT_ONCE] += (clock_seconds() - before) / SUMS_AT_ONCE;
    }
    if (link->rank == 0)
        *seconds = usual_seconds(samples, COUNT_OF(samples));
    return true;
}

/* New threads often start on one core, and this is over before the system would spread them. */
static void keep_to_own_half(int rank) {
    cpu_set_t own;
    if (sched_getaffinity(0, sizeof own, &own) != 0)
        return;
    for (int cpu = 0, seen = 0, count = CPU_COUNT(&own); cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &own) && count > 1 && (seen++ < count / 2) != (rank == 0))
            CPU_CLR(cpu, &own);
    sched_setaffinity(0, sizeof own, &own);
}

static bool sums_job(void *context, int rank, infer_error *error) {
    sum_timer *t = context;
    keep_to_own_half(rank);
    device *own = t->devices[rank] = t->api->attach(t->group, rank, &LIMITS, error);
    float *values = own ? t->api->allocate(own, LARGE_FLOATS * sizeof(float), error) : NULL;
    comm *link = values ? t->api->connect(own, error) : NULL;
    return link && time_sums(link, values, SMALL_FLOATS, &t->small_seconds, error) &&
           time_sums(link, values, LARGE_FLOATS, &t->large_seconds, error);
}

static void stop_sums(void *context) {
    const sum_timer *t = context;
    t->api->abort(t->group);
}

static bool time_two_ranks(sum_timer *t, group_options options, int threads, infer_error *error) {
    options.ranks = 2;
    options.threads = threads;
    *t = (sum_timer){cpu_backend(), .group = cpu_backend()->open(&options, error)};
    if (!t->group)
        return false;
    rank_threads *ranks = rank_threads_open((infer_range){0, 2}, 2, false,
                                            (rank_hooks){t, .on_failure = stop_sums}, error);
    bool ok = ranks && rank_threads_run(ranks, sums_job, error);
    if (ranks)
        rank_threads_close(ranks);
    for (int rank = 0; rank < 2; rank++)
        if (t->devices[rank])
            t->api->detach(t->devices[rank]);
    t->api->close(t->group);
    return ok;
}

/* With more threads than cores, ranks sleep where they would spin. */
static bool time_collectives(device_spec *cpu, group_options options, infer_error *error) {
    sum_timer spinning, sleeping;
    int crowd = resources_cores("") + 1;
    if (!time_two_ranks(&spinning, options, MAX(cpu->cores, 2), error) ||
        !time_two_ranks(&sleeping, options, crowd, error))
        return false;
    double bandwidth = LARGE_FLOATS * sizeof(float) / spinning.large_seconds;
    cpu->link.latency = (figure){spinning.small_seconds, ROUNDS_FOR_EIGHT * spinning.small_seconds};
    cpu->link.bandwidth = (figure){bandwidth, bandwidth};
    cpu->wake_seconds = sleeping.small_seconds;
    return true;
}

bool cpu_time(device_spec *cpu, group_options options, infer_error *error) {
    return time_kernels(cpu, options, error) && time_collectives(cpu, options, error);
}
