/* Fails each allocation of timing this machine's CPU. The kernels and the filling of their weights
 * are left out, as they would take a second for each. */
#include "backend/backend.h"
#include "base/numbers.h"
#include "base/pool.h"
#include "search/cpu_timing.h"
#include "shortage.h"
#include "testing.h"

static bool skip_calls(device *self, const call *calls, int count, infer_error *error) {
    (void)self, (void)calls, (void)count, (void)error;
    return true;
}

static bool skip_loading(device *self, const matrix *to, infer_range rows, const weight_view *from,
                         infer_error *error) {
    (void)self, (void)to, (void)rows, (void)from, (void)error;
    return true;
}

static bool skip_filling(device *self, const matrix *to, infer_range rows, random_block from,
                         infer_error *error) {
    (void)self, (void)to, (void)rows, (void)from, (void)error;
    return true;
}

static backend idle_cpu;

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names
__typeof__(cpu_backend) __real_cpu_backend, __wrap_cpu_backend;
__typeof__(pool_run) __wrap_pool_run;

const backend *__wrap_cpu_backend(void) {
    return &idle_cpu;
}

void __wrap_pool_run(pool *self, pool_task *run, const void *context, int count) {
    (void)self, (void)run, (void)context, (void)count;
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

static infer_status time_here(infer_error *error) {
    device_spec cpu = {.cores = 2, .memory = 1024 * MEBIBYTE};
    return cpu_time(&cpu, (group_options){.ranks = 1}, error) ? INFER_OK : error->status;
}

TEST(timing_the_cpu) {
    idle_cpu = *__real_cpu_backend();
    idle_cpu.run = skip_calls;
    idle_cpu.load_rows = skip_loading;
    idle_cpu.randomize_rows = skip_filling;
    infer_error error = {0};
    assert_ok(time_here(&error) == INFER_OK, &error);
    long granted = 0;
    for (bool was_short = true; was_short; granted++) {
        long held = shortage_held();
        shortage_begin(granted, false);
        infer_status status = time_here(&error);
        was_short = shortage_end();
        if ((status != INFER_OK && (!was_short || status != INFER_ERROR_MEMORY)) ||
            shortage_held() != held)
            fail_msg("allocation %ld: %ld leaked after \"%s\"", granted, shortage_held() - held,
                     error.message);
    }
    assert_true(granted > 1);
    print_message("%ld allocations failed in turn\n", granted - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(timing_the_cpu)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
