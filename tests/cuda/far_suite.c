#include "far_suite.h"

#include "attention_case.h"

enum { GARBAGE_BYTE = 0xff };

/* Keys and values overlap in one allocation, as each uses only its last pages. An offset that
 * wrapped round in the same way for writing and for reading would give the right answer, so the
 * start, where it would land, must stay as it was. */
static void attends_to_far_pages(void **state) {
    static const step_schedule schedule = {{{70, 2, 15}, {1, 1, 1}, {1, 1, 1}}};
    attention_case test = {
        .head_size = 128, .heads = {0, 4}, .group_size = 2, .pairs = 64, .cache = DTYPE_BF16};
    rig bench = rig_open(*state, (group_options){0}, test.head_size);
    const backend *cuda = bench.backend;
    size_t pool = POOL_PAGES * attention_page_bytes(&test);
    infer_error error;
    char *memory = cuda->allocate(bench.device, FAR_BYTES + 2 * pool, &error);
    assert_ok(memory, &error);
    char *garbage = memset(rig_host(&bench, 2, pool), GARBAGE_BYTE, 2 * pool);
    assert_ok(cuda->write(bench.device, memory, garbage, 2 * pool, &error) &&
                  cuda->write(bench.device, memory + FAR_BYTES, garbage, 2 * pool, &error),
              &error);

    test.keys = memory;
    test.values = memory + pool;
    test.first_page = (int)(FAR_BYTES / attention_page_bytes(&test));
    attention_check(&bench, &test, &schedule, attention_run(&bench, &test, &schedule), 0x1p-8);

    char *start = rig_host(&bench, 2, pool);
    assert_ok(cuda->read(bench.device, start, memory, 2 * pool, &error), &error);
    assert_int_equal(memcmp(start, garbage, 2 * pool), 0);
    rig_close(&bench);
}

int far_suite_run(const backend *cuda) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(attends_to_far_pages, (void *)cuda),
    };
    return cmocka_run_group_tests_name("far", tests, NULL, NULL);
}
