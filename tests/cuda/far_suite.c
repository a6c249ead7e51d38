#include "far_suite.h"

#include "attention_case.h"

enum { GARBAGE_BYTE = 0xff };

/* Keys and values overlap in one allocation, as each uses only its last pages. An offset that
 * wrapped round in the same way for writing and for reading would give the right answer, so the
 * start, where it would point, must stay as it was. */
static void attends_to_far_pages(void **state) {
    static const step_schedule schedule = {{{70, 2, 15}, {1, 1, 1}, {1, 1, 1}}};
    attention_case test = {
        .head_size = 128, .heads = {0, 4}, .group_size = 2, .pairs = 64, .cache = DTYPE_BF16};
    test_device dev = test_device_open(*state, (group_options){0}, test.head_size);
    const backend *cuda = dev.backend;
    size_t pool = POOL_PAGES * attention_page_bytes(&test);
    infer_error error;
    char *memory = cuda->allocate(dev.device, FAR_BYTES + 2 * pool, &error);
    assert_ok(memory, &error);
    char *garbage = memset(test_device_host(&dev, 2, pool), GARBAGE_BYTE, 2 * pool);
    assert_ok(cuda->write(dev.device, memory, garbage, 2 * pool, &error) &&
                  cuda->write(dev.device, memory + FAR_BYTES, garbage, 2 * pool, &error),
              &error);

    test.keys = memory;
    test.values = memory + pool;
    test.first_page = (int)(FAR_BYTES / attention_page_bytes(&test));
    attention_check(&dev, &test, &schedule, attention_run(&dev, &test, &schedule), 0x1p-8);

    char *start = test_device_host(&dev, 2, pool);
    assert_ok(cuda->read(dev.device, start, memory, 2 * pool, &error), &error);
    assert_int_equal(memcmp(start, garbage, 2 * pool), 0);
    test_device_close(&dev);
}

int far_suite_run(const backend *cuda) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(attends_to_far_pages, (void *)cuda),
    };
    return cmocka_run_group_tests_name("far", tests, NULL, NULL);
}
