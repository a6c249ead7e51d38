/* On the CPU, under default options, a draft's row gets the bits of a plain decode step. */
#include <glob.h>

#include "base/numbers.h"
#include "cpu/kernel_set.h"
#include "same_bits.h"

enum { PROMPT = 11, REPLY = 40 };

static void check(test_engine llm, int requests, int prompt) {
    assert_in_range(check_same_bits(llm, requests, prompt, REPLY), 1, REPLY * 2 / 3);
}

TEST(in_every_fixture) {
    glob_t folders;
    assert_int_equal(glob(SOURCE_ROOT "/tests/fixtures/models/*", 0, NULL, &folders), 0);
    infer_engine_options options = default_options(INFER_DEVICE_CPU);
    options.random_weights = false;
    options.max_context = 2 * REPLY;
    options.threads = 1;
    for (size_t i = 0; i < folders.gl_pathc; i++)
        check(test_engine_open_folder(folders.gl_pathv[i], 1, &options), 1, PROMPT);
    globfree(&folders);
}

TEST(with_every_kernel_set_and_format) {
    const char *models[] = {HYBRID, DELTANET, SPARSE_MLA, FP8_MOE, INT4_MOE};
    infer_engine_options options = default_options(INFER_DEVICE_CPU);
    options.threads = 1;
    kernel_set kernels;
    for (int set = 0; supported_kernel_set(set, &kernels); set++) {
        options.cpu_kernels = kernels.name;
        for (size_t i = 0; i < COUNT_OF(models); i++)
            check(test_engine_open(models[i], 1, &options), 1, PROMPT);
    }
}

TEST(in_a_batch_on_several_ranks_with_and_without_saved_states) {
    const char *models[] = {HYBRID, DELTANET};
    infer_engine_options options = default_options(INFER_DEVICE_CPU);
    options.max_sequences = 3;
    for (int tp = 2; tp <= 3; tp++) {
        options.saved_states = tp == 2 ? -1 : 0;
        for (size_t i = 0; i < COUNT_OF(models); i++)
            check(test_engine_open(models[i], tp, &options), options.max_sequences, PROMPT);
    }
}

TEST(where_threads_split_the_keys) {
    const char *models[] = {DENSE, HALF_WINDOWED, CHUNKED, DENSE_MLA};
    infer_engine_options options = default_options(INFER_DEVICE_CPU);
    options.max_context = 2 * KEY_BLOCK;
    options.threads = 2;
    for (size_t i = 0; i < COUNT_OF(models); i++)
        check(test_engine_open(models[i], 1, &options), 1, KEY_BLOCK - REPLY / 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(in_every_fixture),
        cmocka_unit_test(with_every_kernel_set_and_format),
        cmocka_unit_test(in_a_batch_on_several_ranks_with_and_without_saved_states),
        cmocka_unit_test(where_threads_split_the_keys),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
