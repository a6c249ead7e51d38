/* What a decode step asks of the host, and that graphs and one-shot collectives change no answer.
 */
#include <cuda_runtime_api.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/numbers.h"
#include "sim.h"
#include "test_engine.h"

enum { LAYERS = 2, STEPS = 3, REQUESTS = 3, NEW_TOKENS = 6 };
enum { CUBLAS_ROWS = 17 }; /* the fewest that a decode step multiplies on cuBLAS */

/* Fused and plain kernels round to BF16, which keeps 8 bits, at different places. */
#define LOGPROB_ROUNDING (8 * 0x1p-8)

static const int32_t PROMPT[] = {5, 250, 17, 99, 3};
static const int FIRST_GPU[] = {0};

static test_engine open_layers(const char *type, int layers, int tp, infer_engine_options options) {
    char config[512];
    snprintf(config, sizeof config,
             "{\"model_type\": \"%s\", \"num_hidden_layers\": %d, \"vocab_size\": 300,"
             "\"hidden_size\": 64, \"intermediate_size\": 96, \"head_dim\": 64,"
             "\"num_attention_heads\": 4, \"num_key_value_heads\": 2, \"num_local_experts\": 4,"
             "\"num_experts_per_tok\": 2, \"moe_intermediate_size\": 32,"
             "\"max_position_embeddings\": 64}",
             type, layers);
    return test_engine_open(config, tp, &options);
}

static infer_engine_options on_gpus(infer_allreduce allreduce) {
    infer_engine_options options = exact_options();
    options.device = INFER_DEVICE_CUDA;
    options.float32 = false;
    options.max_sequences = REQUESTS + 1;
    options.allreduce = allreduce;
    return options;
}

static sim_trace difference(sim_trace after, sim_trace before) {
    return (sim_trace){.launches = after.launches - before.launches,
                       .graph_launches = after.graph_launches - before.graph_launches,
                       .kernels = after.kernels - before.kernels,
                       .pdl_triggers = after.pdl_triggers - before.pdl_triggers,
                       .gemms = after.gemms - before.gemms,
                       .collectives = after.collectives - before.collectives,
                       .copies = after.copies - before.copies,
                       .allocations = after.allocations - before.allocations,
                       .host_waits = after.host_waits - before.host_waits};
}

static sim_trace trace_request(const test_engine *llm, int new_tokens) {
    sim_trace before = sim_get_trace();
    infer_request_options request = plain_request(PROMPT, COUNT_OF(PROMPT), new_tokens);
    assert_int_equal(test_engine_run(llm, &request).count, new_tokens);
    return difference(sim_get_trace(), before);
}

/* Of STEPS decode steps, once one has been captured. It closes the test_engine. */
static sim_trace trace_steps(test_engine llm) {
    assert_int_equal(trace_request(&llm, 2).allocations, 0);
    sim_trace prefill = trace_request(&llm, 1);
    sim_trace steps = difference(trace_request(&llm, 1 + STEPS), prefill);
    test_engine_close(&llm);
    assert_int_equal(sim_get_trace().live, 0);
    return steps;
}

/* Each rank's batch goes up, its graph runs, and the host waits once, for rank 0's tokens. */
static void check_one_graph(int tp, infer_engine_options options) {
    sim_trace steps = trace_steps(open_layers("qwen3", LAYERS, tp, options));
    assert_int_equal(steps.graph_launches, STEPS * tp);
    assert_int_equal(steps.launches, 0);
    assert_int_equal(steps.collectives, 0);
    assert_int_equal(steps.allocations, 0);
    assert_int_equal(steps.copies, STEPS * (tp + 1));
    assert_int_equal(steps.host_waits, STEPS * tp);
}

TEST(a_decode_step_is_one_graph_launch) {
    check_one_graph(1, on_gpus(INFER_ALLREDUCE_PLAN));
}

TEST(with_oneshot_it_is_one_for_each_rank) {
    infer_engine_options options = on_gpus(INFER_ALLREDUCE_ONESHOT);
    check_one_graph(4, options);
    options.gpus = FIRST_GPU;
    options.gpu_count = 1;
    check_one_graph(4, options);
}

static uint64_t kernels_in_a_layer(const char *type, int tp) {
    infer_engine_options options = on_gpus(INFER_ALLREDUCE_ONESHOT);
    sim_trace added = difference(trace_steps(open_layers(type, 2, tp, options)),
                                 trace_steps(open_layers(type, 1, tp, options)));
    assert_int_equal(added.graph_launches + added.launches, 0);
    return DIVIDE_UP(added.kernels + added.gemms, (uint64_t)(STEPS * tp));
}

/* With several ranks, each of the two sums brings its add and its norm along. */
TEST(a_layer_takes_few_kernels) {
    assert_in_range(kernels_in_a_layer("qwen3", 1), 1, 7);
    assert_in_range(kernels_in_a_layer("qwen3", 2), 1, 7);
}

TEST(nccl_stays_outside_the_graphs) {
    sim_trace steps = trace_steps(open_layers("qwen3", LAYERS, 2, on_gpus(INFER_ALLREDUCE_NCCL)));
    assert_true(steps.collectives > (uint64_t)STEPS * LAYERS * 2);
    assert_int_equal(steps.graph_launches, 2 * (steps.collectives + STEPS));
}

TEST(the_plain_switch_turns_graphs_off) {
    infer_engine_options options = on_gpus(INFER_ALLREDUCE_PLAN);
    options.gpu_plain = true;
    assert_int_equal(trace_steps(open_layers("qwen3", LAYERS, 1, options)).graph_launches, 0);
}

TEST(every_kernel_lets_the_next_start_early_unless_plain) {
    const char *configs[] = {DENSE, MOE, HYBRID, DELTANET};
    for (size_t i = 0; i < COUNT_OF(configs); i++) {
        infer_engine_options options = on_gpus(INFER_ALLREDUCE_PLAN);
        sim_trace steps = trace_steps(test_engine_open(configs[i], 1, &options));
        assert_true(steps.kernels > 0);
        assert_int_equal(steps.pdl_triggers, steps.kernels);
        options.gpu_plain = true;
        options.gpu_pdl = true; /* which is ignored */
        assert_int_equal(trace_steps(test_engine_open(configs[i], 1, &options)).pdl_triggers, 0);
    }
}

static uint64_t nccl_calls_under(const char *plan, infer_allreduce allreduce) {
    infer_engine_options options = on_gpus(allreduce);
    test_engine llm = open_layers("qwen3", 1, 1, exact_options());
    infer_engine_close(llm.engine);
    infer_plan_close(llm.plan);
    infer_plan_options sharding;
    infer_plan_options_init(&sharding, sizeof sharding);
    sharding.tp = 2;
    sharding.text = plan;
    infer_error error;
    assert_ok(!infer_plan_create(llm.model, &sharding, &llm.plan, &error), &error);
    assert_ok(!infer_engine_open(llm.plan, &options, &llm.engine, &error), &error);
    return trace_steps(llm).collectives;
}

TEST(a_plan_chooses_oneshot_unless_the_options_say_otherwise) {
    assert_int_equal(nccl_calls_under("allreduce_strategy: ONESHOT", INFER_ALLREDUCE_PLAN), 0);
    assert_true(nccl_calls_under("allreduce_strategy: ONESHOT", INFER_ALLREDUCE_NCCL) > 0);
    assert_int_equal(nccl_calls_under("allreduce_strategy: NCCL", INFER_ALLREDUCE_ONESHOT), 0);
    assert_int_equal(nccl_calls_under("allreduce_strategy: NCCL", INFER_ALLREDUCE_AUTO), 0);
    assert_true(nccl_calls_under("allreduce_strategy: NCCL", INFER_ALLREDUCE_PLAN) > 0);
    assert_int_equal(nccl_calls_under("allreduce_strategy: TWOSHOT", INFER_ALLREDUCE_PLAN), 0);
}

/* The second round has log-probabilities. */
typedef struct {
    answer rounds[2][REQUESTS];
} answers;

/* Three at once are padded to four, and they end one by one, so several graphs take turns. */
static answers answer_together(const char *config, int tp, infer_engine_options options) {
    test_engine llm = test_engine_open(config, tp, &options);
    answers got;
    for (int round = 0; round < 2; round++) {
        infer_engine_begin_trial(llm.engine, REQUESTS, false);
        infer_request *requests[REQUESTS];
        for (int i = 0; i < REQUESTS; i++) {
            infer_request_options request = plain_request(PROMPT + i, 2, NEW_TOKENS - i);
            request.logprobs = round - 1;
            requests[i] = test_engine_submit(&llm, &request);
        }
        for (int i = 0; i < REQUESTS; i++)
            got.rounds[round][i] = read_answer(requests[i]);
        infer_engine_end_trial(llm.engine, &(infer_trial){.size = sizeof(infer_trial)});
    }
    test_engine_close(&llm);
    return got;
}

static void check_answers(const answers *wanted, const char *config, int tp,
                          infer_engine_options options) {
    answers got = answer_together(config, tp, options);
    for (int i = 0; i < REQUESTS; i++) {
        const answer *plain = &wanted->rounds[1][i];
        assert_same_tokens(&got.rounds[0][i], plain);
        assert_same_tokens(&got.rounds[1][i], plain);
        for (int token = 0; token < plain->count; token++)
            assert_float_equal(got.rounds[1][i].logprobs[token], plain->logprobs[token],
                               LOGPROB_ROUNDING);
    }
}

static void count_blocks(void *user, const char *name, const float *values, int rows, int width) {
    *(int *)user += name && values && rows > 0 && width > 0;
}

TEST(answers_are_the_same_with_and_without_graphs) {
    infer_engine_options nccl = on_gpus(INFER_ALLREDUCE_NCCL);
    infer_engine_options oneshot = on_gpus(INFER_ALLREDUCE_ONESHOT);
    infer_engine_options plain = nccl;
    plain.gpu_plain = true;
    answers wanted = answer_together(DENSE, 1, plain);
    check_answers(&wanted, DENSE, 1, nccl);
    check_answers(&wanted, DENSE, 2, nccl);
    check_answers(&wanted, DENSE, 3, oneshot);
    nccl.gpus = oneshot.gpus = FIRST_GPU;
    nccl.gpu_count = oneshot.gpu_count = 1;
    check_answers(&wanted, DENSE, 2, nccl);

    int observed = 0;
    oneshot.observe = count_blocks;
    oneshot.observe_user = &observed;
    check_answers(&wanted, DENSE, 2, oneshot);
    assert_true(observed >= 2 * NEW_TOKENS * LAYERS);
}

TEST(padding_leaves_experts_and_recurrent_state_alone) {
    infer_engine_options oneshot = on_gpus(INFER_ALLREDUCE_ONESHOT);
    infer_engine_options plain = oneshot;
    plain.gpu_plain = true;
    answers wanted = answer_together(HYBRID, 2, plain);
    check_answers(&wanted, HYBRID, 2, oneshot);
    wanted = answer_together(DELTANET, 2, plain);
    check_answers(&wanted, DELTANET, 2, oneshot);
}

TEST(profiled_steps_leave_the_graphs_alone) {
    test_engine llm = open_layers("qwen3", LAYERS, 2, on_gpus(INFER_ALLREDUCE_ONESHOT));
    infer_request_options request = plain_request(PROMPT, COUNT_OF(PROMPT), 1 + STEPS);
    answer got[4];
    for (size_t run = 0; run < COUNT_OF(got); run++) {
        bool profile = run % 2 == 0;
        uint64_t before = sim_get_trace().graph_launches;
        infer_engine_begin_trial(llm.engine, 1, profile);
        got[run] = test_engine_run(&llm, &request);
        infer_trial trial = {.size = sizeof trial};
        infer_engine_end_trial(llm.engine, &trial);
        assert_int_equal(sim_get_trace().graph_launches - before, profile ? 0 : 2 * STEPS);
        assert_same_tokens(&got[run], &got[0]);
    }
    test_engine_close(&llm);
}

/* Below, the second call fails, so another rank or piece has already gone ahead. */

static const infer_allreduce BOTH_WAYS[] = {INFER_ALLREDUCE_ONESHOT, INFER_ALLREDUCE_NCCL};

TEST(a_failed_graph_launch_ends_the_request_and_leaks_nothing) {
    for (size_t i = 0; i < COUNT_OF(BOTH_WAYS); i++) {
        test_engine llm = open_layers("qwen3", 1, 2, on_gpus(BOTH_WAYS[i]));
        sim_fail_call("cudaGraphLaunch", 2, false);
        infer_request_options options = plain_request(PROMPT, 1, NEW_TOKENS);
        infer_request *request = test_engine_submit(&llm, &options);
        const infer_output *output;
        infer_error error;
        assert_int_equal(infer_request_next(request, -1, &output, &error), INFER_ERROR_DEVICE);
        assert_contains(error.message, "cudaGraphLaunch");
        infer_request_close(request);
        test_engine_close(&llm);
        sim_clear_faults();
        assert_int_equal(sim_get_trace().live, 0);
    }
}

/* Runs `count` equal requests in the same steps, and closes the test_engine. */
static answer answer_batch(test_engine llm, int count, bool with_graphs) {
    uint64_t graphs_before = sim_get_trace().graph_launches;
    infer_request_options options = plain_request(PROMPT, 1, NEW_TOKENS);
    infer_request *requests[CUBLAS_ROWS];
    infer_engine_begin_trial(llm.engine, count, false);
    for (int i = 0; i < count; i++)
        requests[i] = test_engine_submit(&llm, &options);
    answer got = read_answer(requests[0]);
    for (int i = 1; i < count; i++) {
        answer other = read_answer(requests[i]);
        assert_same_tokens(&other, &got);
    }
    infer_engine_end_trial(llm.engine, &(infer_trial){.size = sizeof(infer_trial)});
    test_engine_close(&llm);
    sim_clear_faults();
    assert_int_equal(sim_get_trace().graph_launches > graphs_before, with_graphs);
    assert_int_equal(sim_get_trace().live, 0);
    return got;
}

TEST(after_a_failed_capture_every_rank_launches_kernel_by_kernel) {
    static const char *const functions[] = {"cudaStreamBeginCapture", "cudaStreamEndCapture",
                                            "cudaGraphInstantiateWithFlags", "cudaGraphUpload"};
    for (size_t way = 0; way < COUNT_OF(BOTH_WAYS); way++) {
        infer_engine_options options = on_gpus(BOTH_WAYS[way]);
        answer wanted = answer_batch(open_layers("qwen3", 1, 2, options), REQUESTS, true);
        for (size_t i = 0; i < COUNT_OF(functions); i++) {
            test_engine llm = open_layers("qwen3", 1, 2, options);
            sim_fail_call(functions[i], 2, false);
            answer got = answer_batch(llm, REQUESTS, false);
            assert_same_tokens(&got, &wanted);
        }
    }
}

/* What happens just after a capture has begun. */
static infer_engine *_Atomic engine_to_close;
static atomic_bool waits_for_gpu;
static atomic_bool cublas_fails;

// NOLINTBEGIN(*-reserved-identifier, cert-dcl*): the linker's names
__typeof__(cudaStreamBeginCapture) __real_cudaStreamBeginCapture, __wrap_cudaStreamBeginCapture;

cudaError_t __wrap_cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    cudaError_t status = __real_cudaStreamBeginCapture(stream, mode);
    infer_engine_close(atomic_exchange(&engine_to_close, NULL));
    if (waits_for_gpu)
        cudaDeviceSynchronize();
    if (atomic_exchange(&cublas_fails, false))
        sim_fail_call("cublasGemmEx", 1, false);
    return status;
}
// NOLINTEND(*-reserved-identifier, cert-dcl*)

TEST(another_engine_may_close_during_a_capture) {
    for (int tp = 1; tp <= 2; tp++) {
        test_engine other = open_layers("qwen3", 1, tp, on_gpus(INFER_ALLREDUCE_ONESHOT));
        test_engine llm = open_layers("qwen3", 1, tp, on_gpus(INFER_ALLREDUCE_ONESHOT));
        infer_request_options request = plain_request(PROMPT, COUNT_OF(PROMPT), 1 + STEPS);
        answer wanted = test_engine_run(&other, &request);
        engine_to_close = other.engine;
        other.engine = NULL;
        answer got = test_engine_run(&llm, &request);
        assert_null(engine_to_close);
        assert_same_tokens(&got, &wanted);
        test_engine_close(&other);
        test_engine_close(&llm);
        assert_int_equal(sim_get_trace().live, 0);
    }
}

TEST(a_capture_that_is_always_invalidated_is_done_without) {
    infer_engine_options options = on_gpus(INFER_ALLREDUCE_NCCL);
    answer wanted = answer_batch(open_layers("qwen3", 1, 1, options), 1, true);
    test_engine llm = open_layers("qwen3", 1, 1, options);
    waits_for_gpu = true;
    answer got = answer_batch(llm, 1, false);
    waits_for_gpu = false;
    assert_same_tokens(&got, &wanted);
}

TEST(cublas_may_refuse_a_shape_during_a_capture) {
    infer_engine_options options = on_gpus(INFER_ALLREDUCE_NCCL);
    options.max_sequences = CUBLAS_ROWS;
    for (int tp = 1; tp <= 2; tp++) {
        answer wanted = answer_batch(open_layers("qwen3", 1, tp, options), CUBLAS_ROWS, true);
        test_engine llm = open_layers("qwen3", 1, tp, options);
        cublas_fails = true;
        answer got = answer_batch(llm, CUBLAS_ROWS, false);
        assert_same_tokens(&got, &wanted);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_decode_step_is_one_graph_launch),
        cmocka_unit_test(with_oneshot_it_is_one_for_each_rank),
        cmocka_unit_test(a_layer_takes_few_kernels),
        cmocka_unit_test(nccl_stays_outside_the_graphs),
        cmocka_unit_test(the_plain_switch_turns_graphs_off),
        cmocka_unit_test(every_kernel_lets_the_next_start_early_unless_plain),
        cmocka_unit_test(a_plan_chooses_oneshot_unless_the_options_say_otherwise),
        cmocka_unit_test(answers_are_the_same_with_and_without_graphs),
        cmocka_unit_test(padding_leaves_experts_and_recurrent_state_alone),
        cmocka_unit_test(profiled_steps_leave_the_graphs_alone),
        cmocka_unit_test(a_failed_graph_launch_ends_the_request_and_leaks_nothing),
        cmocka_unit_test(after_a_failed_capture_every_rank_launches_kernel_by_kernel),
        cmocka_unit_test(another_engine_may_close_during_a_capture),
        cmocka_unit_test(a_capture_that_is_always_invalidated_is_done_without),
        cmocka_unit_test(cublas_may_refuse_a_shape_during_a_capture),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
