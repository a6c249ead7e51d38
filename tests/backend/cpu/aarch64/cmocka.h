/* Stands in for the little of cmocka that the kernels' tests use, as a cross compiler comes with no
 * libraries but C's. The first failure ends the program. */
#pragma once

#include <setjmp.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct CMUnitTest {
    const char *name;
    void (*run)(void **state);
    void *state;
};

#define cmocka_unit_test_prestate(test, state) ((struct CMUnitTest){#test, test, state})
#define cmocka_unit_test(test) cmocka_unit_test_prestate(test, NULL)

/* Weak, so that the whole program has one. */
__attribute__((weak)) jmp_buf skipped_test;
#define skip() longjmp(skipped_test, 1)

static inline void run_one_test(struct CMUnitTest test) {
    fprintf(stderr, "%s\n", test.name);
    if (setjmp(skipped_test) == 0)
        test.run(&test.state);
    else
        fputs("Skipped\n", stderr);
}

static inline int run_tests(const struct CMUnitTest *tests, size_t count) {
    for (size_t i = 0; i < count; i++)
        run_one_test(tests[i]);
    return 0;
}

#define cmocka_run_group_tests(tests, setup, teardown)                                             \
    run_tests(tests, sizeof(tests) / sizeof *(tests))
#define cmocka_run_group_tests_name(name, ...) cmocka_run_group_tests(__VA_ARGS__)

#define print_error(...) fprintf(stderr, __VA_ARGS__)
#define _fail(file, line) (print_error("\n%s:%d: failed\n", file, line), exit(1))
#define fail_msg(...) (print_error(__VA_ARGS__), _fail(__FILE__, __LINE__))

static inline bool is_in_range(uintmax_t number, uintmax_t least, uintmax_t most) {
    return number >= least && number <= most;
}

#define assert_true(condition) ((condition) ? (void)0 : fail_msg("%s", #condition))
#define assert_false(condition) assert_true(!(condition))
#define assert_non_null(pointer) assert_true((pointer) != NULL)
#define assert_int_equal(a, b) assert_true((uintmax_t)(a) == (uintmax_t)(b))
#define assert_in_range(number, least, most) assert_true(is_in_range(number, least, most))
#define assert_memory_equal(a, b, bytes) assert_true(memcmp(a, b, bytes) == 0)
