#include <sys/mman.h>
#include <unistd.h>

#include "base/numbers.h"
#include "test_device.h"

enum { HEAD_SIZE = 8 };

TEST(names_the_kernel_sets_that_it_has) {
    infer_error error;
    assert_null(cpu_backend()->open(&(group_options){.ranks = 1, .kernels = "mmx"}, &error));
    assert_int_equal(error.status, INFER_ERROR_ARGUMENT);
    assert_contains(error.message, "\"mmx\"");
    assert_contains(error.message, "reference");
}

static device_facts facts_of(int ranks, int threads, int rank) {
    const backend *cpu = cpu_backend();
    infer_error error;
    group_options options = {.ranks = ranks, .threads = threads, .kernels = "reference"};
    device_group *group = cpu->open(&options, &error);
    assert_ok(group, &error);
    device_facts facts;
    cpu->describe(group, rank, &facts);
    cpu->close(group);
    return facts;
}

TEST(deals_out_threads) {
    assert_int_equal(facts_of(3, 7, 0).threads, 3);
    assert_int_equal(facts_of(3, 7, 1).threads, 2);
    device_facts last = facts_of(64, 2, 63);
    assert_int_equal(last.threads, 1);
    assert_int_equal(last.memory_id, 0);
    assert_true(last.free_bytes > 0);
    assert_contains(last.name, " (reference)");
}

TEST(refuses_what_it_cannot_do) {
    test_device dev = test_device_open(cpu_backend(), (group_options){0}, HEAD_SIZE);
    infer_error error;
    step_limits odd = test_device_limits(7);
    assert_null(dev.backend->attach(dev.group, 0, &odd, &error));
    assert_int_equal(error.status, INFER_ERROR_UNSUPPORTED);
    assert_null(dev.backend->allocate(dev.device, (size_t)1 << 60, &error));
    assert_int_equal(error.status, INFER_ERROR_MEMORY);
    test_device_close(&dev);
}

TEST(keeps_only_touched_memory_resident) {
    enum { PAGES = 4096, TOUCH_EVERY = 256 };
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    test_device dev = test_device_open(cpu_backend(), (group_options){0}, HEAD_SIZE);
    infer_error error;
    char *cache = dev.backend->allocate(dev.device, PAGES * page, &error);
    assert_ok(cache, &error);
    for (size_t i = 0; i < PAGES; i += TOUCH_EVERY)
        cache[i * page] = 1;
    unsigned char resident[PAGES];
    assert_int_equal(mincore(cache, PAGES * page, resident), 0);
    int count = 0;
    for (size_t i = 0; i < PAGES; i++)
        count += resident[i] & 1;
    assert_in_range(count, 0, PAGES / TOUCH_EVERY);
    test_device_close(&dev);
}

static call rotating_layer(test_device *dev, const tensor *out, float frequency, float scale) {
    static const float page[PAGE_TOKENS * HEAD_SIZE];
    attention_args args = {
        .q = tensor_noise(dev, out->rows, HEAD_SIZE, false, 1, 2).on_device,
        .k = tensor_noise(dev, out->rows, HEAD_SIZE, false, 2, 2).on_device,
        .v = tensor_noise(dev, out->rows, HEAD_SIZE, false, 3, 2).on_device,
        .out = out->on_device,
        .head_size = HEAD_SIZE,
        .group_size = 1,
        .rope = {test_device_upload(dev, &frequency, sizeof frequency), 1, .scale = scale},
        .cache = {test_device_upload(dev, page, sizeof page),
                  test_device_upload(dev, page, sizeof page), DTYPE_F32},
    };
    return (call){OP_ATTENTION, .attention = args};
}

/* Layers of one step share their sines, but only where they are the same. */
TEST(lets_layers_differ_in_rope) {
    enum { ROWS = 4 };
    static const float earlier[][2] = {{1, 1}, {0.5F, 2}, {0.5F, 1}};
    test_device dev = test_device_open(cpu_backend(), (group_options){0}, HEAD_SIZE);
    batch step = test_device_prompt(&dev, ROWS);
    tensor alone = tensor_new(&dev, ROWS, HEAD_SIZE, false);
    tensor after = tensor_new(&dev, ROWS, HEAD_SIZE, false);
    test_device_step(&dev, &step, (call[]){rotating_layer(&dev, &alone, 0.5F, 1)}, 1);
    tensor_read(&dev, &alone);
    for (size_t i = 0; i < COUNT_OF(earlier); i++) {
        call layers[] = {rotating_layer(&dev, &after, earlier[i][0], earlier[i][1]),
                         rotating_layer(&dev, &after, 0.5F, 1)};
        test_device_step(&dev, &step, layers, COUNT_OF(layers));
        tensor_read(&dev, &after);
        assert_memory_equal(after.host, alone.host, sizeof(float) * ROWS * HEAD_SIZE);
    }
    test_device_close(&dev);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_the_kernel_sets_that_it_has),
        cmocka_unit_test(deals_out_threads),
        cmocka_unit_test(refuses_what_it_cannot_do),
        cmocka_unit_test(keeps_only_touched_memory_resident),
        cmocka_unit_test(lets_layers_differ_in_rope),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
