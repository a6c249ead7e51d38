#include "sampling_suite.h"

#include "base/numbers.h"
#include "sample_case.h"

typedef struct {
    const backend *cuda;
    int cases;
} trial;

/* The GPU's vocabulary is cut into parts, and the CPU's is whole. */
static void the_gpu_samples_what_the_cpu_and_a_sort_do(void **state) {
    static const int vocabularies[] = {32000, 151936, 50257, 128256, 32000, 262144, 49152};
    static const int parts[] = {2, 1, 8, 3, 1};
    const trial *asked = *state;
    const op_suite gpu = {.backend = asked->cuda};
    const op_suite cpu = {.backend = cpu_backend(), .options.threads = 1};
    int near_ties[2] = {0}, differences = 0, cases = 0;
    for (uint32_t seed = 100; cases < asked->cases; seed++, cases += CASE_ROWS) {
        int step = cases / CASE_ROWS, vocabulary = vocabularies[step % COUNT_OF(vocabularies)];
        sample_case c = sample_case_new(vocabulary, seed);
        sample_results got[] = {
            sample_case_run(&c, &gpu, random_cuts(vocabulary, parts[step % COUNT_OF(parts)], seed)),
            sample_case_run(&c, &cpu, random_cuts(vocabulary, 1, seed))};
        sample_case_check(&c, got, 2, near_ties);
        for (int row = 0; row < CASE_ROWS; row++)
            differences += got[0].rows[row].token != got[1].rows[row].token;
        sample_case_free(&c);
    }
    print_message(
        "%d cases: the GPU and the CPU differ in %d; from the sort, in %d and %d; all are "
        "near-ties\n",
        cases, differences, near_ties[0], near_ties[1]);
    assert_in_range(near_ties[0] + near_ties[1], 0, 2 + cases / 50);
}

int sampling_suite_run(const backend *cuda, int cases) {
    trial asked = {cuda, cases};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(the_gpu_samples_what_the_cpu_and_a_sort_do, &asked),
    };
    return cmocka_run_group_tests_name("sampling", tests, NULL, NULL);
}
