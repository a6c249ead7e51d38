#include "link_check.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "collectives.h"
#include "oneshot_start.h"

/* A decode step's message. */
enum { SMALL_FLOATS = 4 << 10 };
/* The first round lets NCCL connect, and the last is timed. */
enum { ROUNDS = 2 };
enum { PERIOD = 251 }; /* a prime, so that a misplaced block shows; the sums stay exact */
#define SHARE_OF_DEADLINE 0.25

/* An all-reduce of `count` floats, or an all-gather through NCCL of that many from each rank. */
typedef struct {
    bool gathers;
    size_t count;
} link_test;

static size_t result_floats(const gpu_rank *self, link_test test) {
    return test.count * (size_t)(test.gathers ? self->comm.world : 1);
}

/* Each rank sends the pattern times its rank plus one. */
static float pattern(size_t index, int round, int factor) {
    return (float)((int)((index + (size_t)round) % PERIOD + 1) * factor);
}

static bool result_is_right(const gpu_rank *self, link_test test, const float *result, int round,
                            infer_error *error) {
    int world = self->comm.world;
    for (int part = 0; part < (test.gathers ? world : 1); part++, result += test.count) {
        int factor = test.gathers ? part + 1 : world * (world + 1) / 2;
        for (size_t i = 0; i < test.count; i++)
            if (result[i] != pattern(i, round, factor))
                return FAIL(error, INFER_ERROR_DEVICE, "GPU %d got a %s of %g, not %g%s", self->gpu,
                            test.gathers ? "value" : "sum", result[i], pattern(i, round, factor),
                            PEER_ADVICE);
    }
    return true;
}

static bool try_round(gpu_rank *self, link_test test, float *values, int round, double *seconds,
                      infer_error *error) {
    for (size_t i = 0; i < test.count; i++)
        values[i] = pattern(i, round, self->comm.rank + 1);
    float *in = test.gathers ? self->parts : self->scratch;
    const float *out = test.gathers ? self->whole : in;
    size_t bytes = test.count * sizeof *values;
    if (!upload(self, in, (byte_rows){(const char *)values, bytes, bytes}, bytes, error) ||
        !wait_for_stream(self, error) || !host_barrier(self, error))
        return false;
    double start = clock_seconds();
    bool launched = test.gathers ? nccl_all_gather(self, (int)test.count, error)
                                 : host_all_reduce(self, in, test.count, DTYPE_F32, error);
    if (!launched || !wait_for_stream(self, error))
        return false;
    *seconds = clock_seconds() - start;
    return download(self, values, out, result_floats(self, test) * sizeof *values, error) &&
           result_is_right(self, test, values, round, error);
}

static bool run_test(gpu_rank *self, link_test test, const char *gpus, infer_error *error) {
    size_t bytes = result_floats(self, test) * sizeof(float);
    float *values = malloc(bytes);
    if (!values)
        return FAIL_MEMORY(error);
    double seconds = 0;
    bool passed = true;
    for (int round = 0; passed && round < ROUNDS; round++)
        passed = try_round(self, test, values, round, &seconds, error);
    free(values);
    size_t kibibytes = DIVIDE_UP(bytes, 1024);
    if (!passed)
        return FAIL(error, error->status, "the start-up %s of %zu KiB on %s, by %s, failed: %s",
                    test.gathers ? "all-gather" : "all-reduce", kibibytes, gpus,
                    self->comm.transport, error->message);
    buffer_format(&self->report, "; %s%zu KiB by %s in %.0f us",
                  test.gathers ? "all-gather of " : "", kibibytes, self->comm.transport,
                  seconds * 1e6);
    return buffer_check(&self->report, error);
}

static bool run_tests(gpu_rank *self, const char *gpus, infer_error *error) {
    static const size_t sizes[] = {SMALL_FLOATS, LARGE_FLOATS, LARGEST_FLOATS};
    size_t largest = MAX(link_check_floats(setup_of(self->group), &self->limits), 1);
    if (self->group->gpu_count == 1)
        largest = MIN(largest, SMALL_FLOATS);
    for (size_t i = 0; i < COUNT_OF(sizes) && (i == 0 || sizes[i - 1] < largest); i++)
        if (!run_test(self, (link_test){.count = MIN(sizes[i], largest)}, gpus, error))
            return false;
    link_test gather = {.gathers = true, .count = (size_t)self->piece_floats};
    return !self->nccl || run_test(self, gather, gpus, error);
}

bool check_links(gpu_rank *self, infer_error *error) {
    const gpu_group *group = self->group;
    bool several = group->gpu_count > 1;
    if (!several && !group->switches.oneshot)
        return true;
    char gpus[INFER_MAX_RANKS * sizeof ", 1000"];
    int length = snprintf(gpus, sizeof gpus, several ? "GPUs" : "GPU");
    for (int i = group->own.first; i < MIN(group->own.end, group->gpu_count); i++)
        length += snprintf(gpus + length, sizeof gpus - (size_t)length,
                           i > group->own.first ? ", %d" : " %d", group->gpus[i].number);
    if (group->own.end - group->own.first < group->world)
        snprintf(gpus + length, sizeof gpus - (size_t)length, " and those of other machines");
    buffer_format(&self->report, "all-reduce on %s is right", gpus);

    self->watch->deadline_scale = SHARE_OF_DEADLINE;
    if (!run_tests(self, gpus, error) || !start_oneshot(self, error))
        return false;
    self->watch->deadline_scale = 1;
    self->comm.report = self->report.data;
    return true;
}
