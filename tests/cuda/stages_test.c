/* Stages on simulated GPUs: their links, their graphs and their failures. */
#include "base/numbers.h"
#include "same_bits.h"
#include "sim.h"

enum { REQUESTS = 5, PROMPT = 6, REPLY = 4, HIDDEN = 48 };
static const int32_t TOKENS[REQUESTS + PROMPT] = {5, 250, 17, 99, 3, 8, 13, 21, 34, 55, 89};

static infer_engine_options on_gpus(int count) {
    static const int numbers[] = {0, 1, 2, 3};
    infer_engine_options options = default_options(INFER_DEVICE_CUDA);
    options.max_sequences = 2 * REQUESTS;
    options.max_context = 32;
    options.gpus = numbers;
    options.gpu_count = count;
    return options;
}

/* With two stages, one batch has three rows, which a graph pads to four. */
static void answer_all(const char *model, infer_plan_options plan, int gpus, const char *transport,
                       answer answers[REQUESTS]) {
    infer_engine_options options = on_gpus(gpus);
    plan.deterministic = true;
    test_engine llm = test_engine_open_planned(model, plan, &options);
    if (transport)
        assert_string_equal(infer_engine_describe(llm.engine)->transport, transport);
    infer_request *requests[REQUESTS];
    uint64_t graphs = sim_get_trace().graph_launches;
    infer_engine_begin_trial(llm.engine, REQUESTS, false);
    for (int i = 0; i < REQUESTS; i++) {
        infer_request_options request = plain_request(TOKENS + i, PROMPT, REPLY);
        request.logprobs = 0;
        requests[i] = test_engine_submit(&llm, &request);
    }
    for (int i = 0; i < REQUESTS; i++)
        answers[i] = read_answer(requests[i]);
    assert_true(sim_get_trace().graph_launches - graphs >= (uint64_t)plan.pp * (REPLY - 1));
    test_engine_close(&llm);
    assert_int_equal(sim_get_trace().live, 0);
}

static void check_bits(const char *model, infer_plan_options plan, int gpus,
                       const char *transport) {
    answer wanted[REQUESTS], got[REQUESTS];
    answer_all(model, STAGES(1, 1), 1, NULL, wanted);
    answer_all(model, plan, gpus, transport, got);
    for (int i = 0; i < REQUESTS; i++) {
        assert_same_tokens(&got[i], &wanted[i]);
        assert_memory_equal(got[i].logprobs, wanted[i].logprobs, sizeof got->logprobs);
    }
}

TEST(stages_give_the_bits_of_one_over_each_kind_of_link) {
    check_bits(SPARSE_MLA, STAGES(2, 1), 2, "NCCL");
    check_bits(HYBRID, STAGES(3, 1), 2, "copies");
    check_bits(GEMMA, STAGES(2, 2), 4, "one-shot and NCCL");
}

TEST(each_row_crosses_each_cut_once) {
    infer_engine_options options = on_gpus(3);
    test_engine llm = test_engine_open_planned(DENSE, STAGES(3, 1), &options);
    uint64_t before = sim_get_trace().sent_bytes;
    infer_request_options request = plain_request(TOKENS, PROMPT, REPLY);
    test_engine_run(&llm, &request);
    assert_int_equal(sim_get_trace().sent_bytes - before,
                     sizeof(float) * HIDDEN * (PROMPT + REPLY - 1) * 2);
    test_engine_close(&llm);
}

static void check_failure(const char *function, const char *wanted) {
    infer_engine_options options = on_gpus(3);
    test_engine llm = test_engine_open_planned(DENSE, STAGES(3, 1), &options);
    if (function)
        sim_fail_call(function, 3, false);
    else
        sim_fail_collective(SIM_ERROR, 3);
    infer_request_options request = plain_request(TOKENS, PROMPT, REPLY);
    infer_error error;
    assert_int_equal(infer_generate(llm.engine, &request, NULL, NULL, &error), INFER_ERROR_DEVICE);
    assert_contains(error.message, wanted);
    test_engine_close(&llm);
    sim_clear_faults();
    assert_int_equal(sim_get_trace().live, 0);
}

TEST(a_failed_message_stops_all_stages) {
    check_failure("ncclSend", "rank 1: GPU 1: NCCL");
    check_failure("ncclRecv", "rank 1: GPU 1: NCCL");
    check_failure(NULL, "rank 1: GPU 1: NCCL");
}

static void check_refused(infer_plan_options plan, infer_engine_options options,
                          const char *wanted) {
    infer_engine_options on_cpu = exact_options();
    test_engine llm = test_engine_open_planned(DENSE, plan, &on_cpu);
    infer_engine *engine;
    infer_error error;
    assert_int_not_equal(infer_engine_open(llm.plan, &options, &engine, &error), INFER_OK);
    assert_contains(error.message, wanted);
    sim_clear_faults();
    test_engine_close(&llm);
    assert_int_equal(sim_get_trace().live, 0);
}

TEST(a_link_that_corrupts_is_found_at_the_start) {
    sim_fail_collective(SIM_CORRUPT, 2);
    check_refused(STAGES(3, 1), on_gpus(3), "the start-up message from stage 1 to stage 2 failed");
}

TEST(stages_that_share_a_gpu_do_without_one_shot) {
    infer_engine_options options = on_gpus(2);
    options.allreduce = INFER_ALLREDUCE_ONESHOT;
    check_refused(STAGES(2, 2), options, "a GPU for each rank if there are several stages");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(stages_give_the_bits_of_one_over_each_kind_of_link),
        cmocka_unit_test(each_row_crosses_each_cut_once),
        cmocka_unit_test(a_failed_message_stops_all_stages),
        cmocka_unit_test(a_link_that_corrupts_is_found_at_the_start),
        cmocka_unit_test(stages_that_share_a_gpu_do_without_one_shot),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
