/* What an engine takes of the host's memory, on a machine of which the linker fakes the size. */
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/numbers.h"
#include "test_engine.h"

#define FREE_BYTES (128 * MEBIBYTE)

/* 32 KiB a token in float32, and cheap to run. */
static const char WIDE_CACHE[] =
    "{\"model_type\": \"llama\", \"vocab_size\": 300, \"hidden_size\": 16, \"head_dim\": 32,"
    "\"intermediate_size\": 16, \"num_attention_heads\": 8, \"num_hidden_layers\": 16,"
    "\"max_position_embeddings\": 1048576}";

static _Atomic size_t discarded_bytes;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
int __real_madvise(void *data, size_t bytes, int advice);
int __wrap_madvise(void *data, size_t bytes, int advice);
uint64_t __wrap_resources_free_bytes(const char *root);

uint64_t __wrap_resources_free_bytes(const char *root) {
    (void)root;
    return FREE_BYTES;
}

/* Counts only memory that was resident. */
int __wrap_madvise(void *data, size_t bytes, int advice) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    for (size_t at = 0; advice == MADV_DONTNEED && at < bytes; at += page) {
        unsigned char resident = 0;
        mincore((char *)data + at, page, &resident);
        discarded_bytes += (resident & 1U) * page;
    }
    return __real_madvise(data, bytes, advice);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static infer_engine_options small_steps(void) {
    infer_engine_options options = exact_options();
    options.threads = 1;
    options.max_sequences = 8;
    options.step_tokens = 64;
    return options;
}

static uint64_t pool_bytes(const test_engine *llm) {
    const infer_engine_info *info = infer_engine_describe(llm->engine);
    uint64_t bytes = 0;
    for (int rank = 0; rank < info->tp; rank++)
        bytes += info->ranks[rank].kv_bytes;
    return bytes;
}

static uint64_t pool_with(infer_engine_options options) {
    test_engine llm = test_engine_open(WIDE_CACHE, 3, &options);
    uint64_t bytes = pool_bytes(&llm);
    test_engine_close(&llm);
    return bytes;
}

TEST(the_pool_takes_over_half_of_the_memory_only_when_asked) {
    infer_engine_options options = small_steps();
    assert_in_range(pool_with(options), FREE_BYTES / 3, FREE_BYTES / 2);
    options.max_context = 2560;
    assert_int_equal(pool_with(options), 80 * MEBIBYTE);
    options.kv_memory = FREE_BYTES;
    assert_in_range(pool_with(options), 96 * MEBIBYTE, FREE_BYTES);
}

enum { BURST = 6, LENGTH = 256, TOKEN_BYTES = 32 << 10 };

/* Runs a burst of prompts, and then the same again. Returns the tokens that were found cached. */
static size_t cached_after_burst(infer_plan_options plan, uint64_t kv_memory) {
    infer_engine_options options = small_steps();
    options.kv_memory = kv_memory;
    test_engine llm = test_engine_open_planned(WIDE_CACHE, plan, &options);
    int32_t prompts[BURST][LENGTH + 1] = {0};
    answer answers[2][BURST];
    size_t cached = 0;
    discarded_bytes = 0;
    for (int round = 0; round < 2; round++) {
        infer_request *requests[BURST];
        infer_engine_begin_trial(llm.engine, BURST, false);
        for (int i = 0; i < BURST; i++) {
            prompts[i][0] = i;
            infer_request_options request = plain_request(prompts[i], LENGTH + 1, 3);
            requests[i] = test_engine_submit(&llm, &request);
        }
        for (int i = 0; i < BURST; i++) {
            answers[round][i] = read_answer(requests[i]);
            assert_same_tokens(&answers[round][i], &answers[0][i]);
            cached += answers[round][i].cached_tokens;
        }
        assert_true(other_threads_fall_asleep());
        if (round == 0 && !kv_memory)
            assert_true((size_t)BURST * LENGTH * TOKEN_BYTES - discarded_bytes <= FREE_BYTES / 8);
    }
    test_engine_close(&llm);
    return cached;
}

TEST(after_a_burst_the_cache_keeps_an_eighth_of_the_memory) {
    for (int tp = 1; tp <= 3; tp += 2)
        assert_in_range(cached_after_burst(STAGES(1, tp), 0), 1, FREE_BYTES / 8 / TOKEN_BYTES);
    assert_in_range(cached_after_burst(STAGES(2, 1), 0), 1, FREE_BYTES / 8 / TOKEN_BYTES);
    assert_int_equal(cached_after_burst(STAGES(1, 1), FREE_BYTES), BURST * LENGTH);
}

static size_t allocated(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

TEST(a_queued_request_costs_little) {
    enum { REQUESTS = 200, MOST_BYTES = 2048 };
    infer_engine_options options = small_steps();
    test_engine llm = test_engine_open(WIDE_CACHE, 1, &options);
    infer_engine_begin_trial(llm.engine, REQUESTS + 1, false);
    infer_request *requests[REQUESTS];
    infer_request_options request = plain_request((int32_t[]){5}, 1, 1);
    size_t before = allocated();
    for (int i = 0; i < REQUESTS; i++)
        requests[i] = test_engine_submit(&llm, &request);
    assert_in_range(allocated() - before, 0, REQUESTS * MOST_BYTES);
    for (int i = 0; i < REQUESTS; i++)
        infer_request_close(requests[i]);
    test_engine_close(&llm);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_pool_takes_over_half_of_the_memory_only_when_asked),
        cmocka_unit_test(after_a_burst_the_cache_keeps_an_eighth_of_the_memory),
        cmocka_unit_test(a_queued_request_costs_little),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
