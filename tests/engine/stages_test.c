/* Steps in flight through several stages: how they are cut, and what must still work. */
#include <stdatomic.h>

#include "base/numbers.h"
#include "engine/engine.h"
#include "same_bits.h"

enum { MOST_STEPS = 1024, LONG_PROMPT = 250, BATCH = 7 };

static struct {
    int rows[MOST_STEPS],
        ahead[MOST_STEPS]; /* of each step; the latter were in flight at its start */
    int count, in_flight;
    int discarding, pages; /* once so many steps have started, all the pages are discarded */
} steps;

static atomic_int messages_until_failure;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
__typeof__(runtime_start) __real_runtime_start, __wrap_runtime_start;
__typeof__(runtime_finish) __real_runtime_finish, __wrap_runtime_finish;
__typeof__(*(comm){0}.receive) __real_cpu_receive, __wrap_cpu_receive;

bool __wrap_runtime_start(runtime *self, const flat_batch *step, infer_error *error) {
    steps.rows[steps.count % MOST_STEPS] = step->header.rows;
    steps.ahead[steps.count++ % MOST_STEPS] = steps.in_flight++;
    bool started = __real_runtime_start(self, step, error);
    if (steps.count == steps.discarding)
        runtime_discard_pages(self, (infer_range){0, steps.pages});
    return started;
}

bool __wrap_runtime_finish(runtime *self, step_results *results, infer_error *error) {
    steps.in_flight--;
    return __real_runtime_finish(self, results, error);
}

bool __wrap_cpu_receive(comm *self, const stage_message *sent, int rows, infer_error *error) {
    if (atomic_fetch_sub(&messages_until_failure, 1) == 1)
        return FAIL(error, INFER_ERROR_DEVICE, "planted");
    return __real_cpu_receive(self, sent, rows, error);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static int32_t prompt[LONG_PROMPT];

static test_engine open_stages(const char *model, infer_plan_options plan) {
    for (int i = 0; i < LONG_PROMPT; i++)
        prompt[i] = 7 * i % TEST_VOCABULARY;
    infer_engine_options options = exact_options();
    options.max_sequences = BATCH;
    steps.count = steps.in_flight = steps.discarding = 0;
    return test_engine_open_planned(model, plan, &options);
}

/* Request i's prompt starts `i * offset` tokens in. */
static void submit_together(const test_engine *llm, int length, int offset, int new_tokens,
                            infer_request *requests[BATCH]) {
    infer_engine_begin_trial(llm->engine, BATCH, false);
    for (int i = 0; i < BATCH; i++) {
        infer_request_options request =
            plain_request(prompt + (size_t)i * offset, (size_t)length, new_tokens);
        requests[i] = test_engine_submit(llm, &request);
    }
}

TEST(decoding_sequences_make_one_even_batch_for_each_stage) {
    enum { REPLY = 12, PP = 3 };
    test_engine llm = open_stages(DENSE, STAGES(PP, 1));
    infer_request *requests[BATCH];
    submit_together(&llm, 5, 1, REPLY, requests);
    for (int i = 0; i < BATCH; i++)
        assert_int_equal(read_answer(requests[i]).count, REPLY);
    assert_true(other_threads_fall_asleep());
    test_engine_close(&llm);
    for (int i = PP; i < PP * (REPLY - 2); i++) {
        assert_int_equal(steps.ahead[i], PP - 1);
        assert_in_range(steps.rows[i], 1, DIVIDE_UP(BATCH, PP));
        assert_int_equal(steps.rows[i] + steps.rows[i + 1] + steps.rows[i + 2], BATCH);
    }
}

static void keep_logits(void *user, size_t position, const float *logits) {
    memcpy((float *)user + position * TEST_VOCABULARY, logits, TEST_VOCABULARY * sizeof *logits);
}

TEST(a_lone_prompt_fills_the_stages_and_has_the_same_logits) {
    static float logits[2][LONG_PROMPT * TEST_VOCABULARY];
    for (int i = 0; i < 2; i++) {
        test_engine llm = open_stages(MOSTLY_WINDOWED, STAGES(1 + i, 2));
        infer_request_options request = plain_request(prompt, LONG_PROMPT, 0);
        request.read_logits = keep_logits;
        request.read_logits_user = logits[i];
        steps.discarding = 4; /* which must wait for the steps in flight */
        steps.pages = llm.engine->scheduler.cache.pages.count;
        test_engine_run(&llm, &request);
        test_engine_close(&llm);
    }
    assert_memory_equal(logits[0], logits[1], sizeof *logits);
    assert_int_equal(steps.count, 4);
    assert_memory_equal(steps.rows, ((int[]){64, 64, 64, 58}), 4 * sizeof(int));
    assert_memory_equal(steps.ahead, ((int[]){0, 1, 2, 2}), 4 * sizeof(int));
}

TEST(prompts_that_arrive_together_read_their_common_start_once) {
    const char *const models[] = {DENSE, HALF_WINDOWED, HYBRID};
    for (size_t model = 0; model < COUNT_OF(models); model++) {
        test_engine llm = open_stages(models[model], STAGES(3, 1));
        infer_request *requests[BATCH];
        submit_together(&llm, LONG_PROMPT, 0, 3, requests);
        answer first = read_answer(requests[0]);
        for (int i = 1; i < BATCH; i++) {
            answer other = read_answer(requests[i]);
            assert_same_tokens(&other, &first);
            assert_int_equal(other.cached_tokens, LONG_PROMPT / PAGE_TOKENS * PAGE_TOKENS);
        }
        test_engine_close(&llm);
    }
}

TEST(each_stage_holds_the_cache_of_its_own_layers) {
    static const char model[] =
        "{\"model_type\": \"gemma3_text\", \"vocab_size\": 16, \"hidden_size\": 16,"
        "\"intermediate_size\": 16, \"head_dim\": 16, \"num_hidden_layers\": 12,"
        "\"sliding_window\": 32, \"max_position_embeddings\": 256}";
    uint64_t page_bytes[2];
    for (int i = 0; i < 2; i++) {
        test_engine llm = open_stages(model, STAGES(1 + i, 1));
        uint64_t pages = (uint64_t)llm.engine->scheduler.cache.pages.count;
        page_bytes[i] = infer_engine_describe(llm.engine)->ranks[i].kv_bytes / pages;
        test_engine_close(&llm);
    }
    assert_int_equal(2 * page_bytes[1], page_bytes[0]);
}

TEST(drafts_change_no_bit) {
    enum { REQUESTS = 3, PROMPT = 7, REPLY = 20 };
    infer_engine_options options = default_options(INFER_DEVICE_CPU);
    options.max_sequences = REQUESTS;
    const char *const models[] = {GEMMA, HYBRID, DELTANET};
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        test_engine llm = test_engine_open_planned(models[i], STAGES(2, 2), &options);
        assert_in_range(check_same_bits(llm, REQUESTS, PROMPT, REPLY), 1, 2 * (REPLY - 3));
    }
}

static void note_block(void *user, const char *name, const float *values, int rows, int width) {
    buffer_format(user, "%s %d %a\n", name, rows, values[rows * width - 1]);
}

TEST(an_observer_sees_the_blocks_in_the_order_of_one_stage) {
    buffer seen[2] = {0};
    for (int i = 0; i < 2; i++) {
        infer_engine_options options = exact_options();
        options.step_tokens = PAGE_TOKENS;
        options.observe = note_block;
        options.observe_user = &seen[i];
        test_engine llm = test_engine_open_planned(HYBRID, STAGES(1 + 2 * i, 2), &options);
        infer_request_options request = plain_request(prompt, 50, 2);
        test_engine_run(&llm, &request);
        test_engine_close(&llm);
    }
    assert_contains(seen[0].data, "layers.2");
    assert_string_equal(seen[0].data, seen[1].data);
    buffer_free(&seen[0]);
    buffer_free(&seen[1]);
}

TEST(a_failure_in_one_stage_stops_all) {
    for (int nth = 1; nth <= 16; nth += 3) {
        test_engine llm = open_stages(DENSE, STAGES(3, 2));
        messages_until_failure = nth;
        infer_request *requests[BATCH];
        submit_together(&llm, 100, 1, 4, requests);
        for (int i = 0; i < BATCH; i++) {
            const infer_output *output;
            infer_error error;
            while (infer_request_next(requests[i], -1, &output, &error) == INFER_OK)
                assert_int_equal(output->finish, INFER_FINISH_NONE);
            assert_contains(error.message, "planted");
            infer_request_close(requests[i]);
        }
        test_engine_close(&llm);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decoding_sequences_make_one_even_batch_for_each_stage),
        cmocka_unit_test(a_lone_prompt_fills_the_stages_and_has_the_same_logits),
        cmocka_unit_test(prompts_that_arrive_together_read_their_common_start_once),
        cmocka_unit_test(each_stage_holds_the_cache_of_its_own_layers),
        cmocka_unit_test(drafts_change_no_bit),
        cmocka_unit_test(an_observer_sees_the_blocks_in_the_order_of_one_stage),
        cmocka_unit_test(a_failure_in_one_stage_stops_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
