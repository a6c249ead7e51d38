/* What --allreduce auto does with the faults that are planted in it, that two shots give the same
 * answers as one, and what prompts send. The argument `largest` adds the largest graph. */
#include <cublas_v2.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "backend/backend.h"
#include "base/numbers.h"
#include "cuda/oneshot.h"
#include "sim.h"
#include "test_engine.h"

enum { RANKS = 2, HIDDEN = 64, NEW_TOKENS = 3, LONG_PROMPT = 21, MOST_ROWS = 256, SIM_GPUS = 8 };

/* Fused and plain kernels round to BF16, which keeps 8 bits, at different places. */
#define LOGPROB_ROUNDING (8 * 0x1p-8)

static const int32_t PROMPT[LONG_PROMPT] = {5, 25, 17, 9, 3, 1, 30, 8};

static enum {
    NO_FAULT,
    WRONG_ONE_SHOT,
    WRONG_TWO_SHOT,
    WRONG_RESIDUAL,
    WRONG_NORM,
    WRONG_GATHER,
    LOST_MESSAGES,
    NO_INBOX,
    NO_PEER_ACCESS,
    NINE_GPUS,
    ALWAYS_TWO_SHOT,
} fault;

static size_t free_memory; /* if not the simulator's */
static atomic_int two_shot_sums, bf16_matmuls;
static int notes, warnings;
static char said[1024];
/* A call to fail, counted from the end of the self-check. */
static const char *failing_function;
static uint64_t failing_call;

// NOLINTBEGIN(*-reserved-identifier, cert-dcl*): the linker's names
#define WRAPPED(name) __typeof__(name) __real_##name, __wrap_##name
WRAPPED(gpu_oneshot_all_reduce);
WRAPPED(gpu_oneshot_all_gather);
WRAPPED(gpu_preload_oneshot);
WRAPPED(cudaDeviceCanAccessPeer);
WRAPPED(cudaGetDeviceCount);
WRAPPED(cudaGetDeviceProperties);
WRAPPED(cudaSetDevice);
WRAPPED(cudaMemGetInfo);
WRAPPED(cublasGemmEx);

/* Only rank 1 is at fault, so rank 0 must learn of it. */
cudaError_t __wrap_gpu_oneshot_all_reduce(const oneshot_links *given_links,
                                          const oneshot_sum *given, const gpu_queue *queue) {
    oneshot_links links = *given_links;
    oneshot_sum sum = *given;
    sum.two_shot |= fault == ALWAYS_TWO_SHOT;
    two_shot_sums += sum.two_shot;
    if (fault == LOST_MESSAGES)
        links.timeout_nanoseconds = 1000000;
    if (links.rank == 1 && fault == LOST_MESSAGES)
        links.inboxes[0] = links.inbox;
    if (links.rank == 1 && fault == (sum.two_shot ? WRONG_TWO_SHOT : WRONG_ONE_SHOT))
        sum.values += sum.width ? 0 : sum.count;
    if (links.rank == 1 && fault == WRONG_RESIDUAL)
        sum.residual.stride = 0;
    if (links.rank == 1 && fault == WRONG_NORM)
        sum.norm.epsilon = 1e6F;
    return __real_gpu_oneshot_all_reduce(&links, &sum, queue);
}

cudaError_t __wrap_gpu_oneshot_all_gather(const oneshot_links *links, const oneshot_gather *given,
                                          const gpu_queue *queue) {
    oneshot_gather gather = *given;
    gather.block.width -= links->rank == 1 && fault == WRONG_GATHER;
    return __real_gpu_oneshot_all_gather(links, &gather, queue);
}

cudaError_t __wrap_gpu_preload_oneshot(void) {
    if (fault == NO_INBOX)
        sim_fail_call("cudaMalloc", 1, false);
    return __real_gpu_preload_oneshot();
}

cudaError_t __wrap_cudaDeviceCanAccessPeer(int *can, int gpu, int peer) {
    cudaError_t status = __real_cudaDeviceCanAccessPeer(can, gpu, peer);
    *can = *can && !(fault == NO_PEER_ACCESS && gpu == 1);
    return status;
}

cudaError_t __wrap_cudaGetDeviceCount(int *count) {
    cudaError_t status = __real_cudaGetDeviceCount(count);
    *count += fault == NINE_GPUS;
    return status;
}

cudaError_t __wrap_cudaGetDeviceProperties(struct cudaDeviceProp *about, int gpu) {
    return __real_cudaGetDeviceProperties(about, gpu % SIM_GPUS);
}

cudaError_t __wrap_cudaSetDevice(int gpu) {
    return __real_cudaSetDevice(gpu % SIM_GPUS);
}

cudaError_t __wrap_cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    cudaError_t status = __real_cudaMemGetInfo(free_bytes, total_bytes);
    *free_bytes = free_memory ? free_memory : *free_bytes;
    return status;
}

cublasStatus_t __wrap_cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_op,
                                   cublasOperation_t b_op, int m, int n, int k, const void *alpha,
                                   const void *a, cudaDataType a_type, int lda, const void *b,
                                   cudaDataType b_type, int ldb, const void *beta, void *c,
                                   cudaDataType c_type, int ldc, cublasComputeType_t compute,
                                   cublasGemmAlgo_t algorithm) {
    bf16_matmuls += c_type == CUDA_R_16BF;
    return __real_cublasGemmEx(handle, a_op, b_op, m, n, k, alpha, a, a_type, lda, b, b_type, ldb,
                               beta, c, c_type, ldc, compute, algorithm);
}
// NOLINTEND(*-reserved-identifier, cert-dcl*)

static void keep_line(void *user, infer_log_level level, const char *line) {
    (void)user;
    if (failing_function && strstr(line, "self-check")) {
        sim_fail_call(failing_function, failing_call, false);
        failing_function = NULL;
    }
    if (level == INFER_LOG_DETAIL)
        return;
    notes += level == INFER_LOG_NOTE;
    warnings += level == INFER_LOG_WARNING;
    snprintf(said, sizeof said, "%s", line);
}

static infer_engine_options on_gpus(infer_allreduce allreduce, int sequences) {
    infer_engine_options options = exact_options();
    options.device = INFER_DEVICE_CUDA;
    options.float32 = false;
    options.max_sequences = sequences;
    options.max_context = 2 * LONG_PROMPT;
    options.allreduce = allreduce;
    options.callbacks = (infer_callbacks){.log = keep_line};
    return options;
}

static test_engine open_model(const char *type, int hidden, int tp, infer_engine_options options) {
    char config[512];
    snprintf(config, sizeof config,
             "{\"model_type\": \"%s\", \"num_hidden_layers\": 1, \"vocab_size\": 32,"
             "\"hidden_size\": %d, \"intermediate_size\": 32, \"head_dim\": 64,"
             "\"num_attention_heads\": 2, \"num_key_value_heads\": 1, \"num_local_experts\": 4,"
             "\"num_experts_per_tok\": 2, \"moe_intermediate_size\": 32,"
             "\"max_position_embeddings\": 64, \"torch_dtype\": \"bfloat16\"}",
             type, hidden);
    notes = warnings = 0;
    return test_engine_open(config, tp, &options);
}

static const char *transport_of(const test_engine *llm) {
    return infer_engine_describe(llm->engine)->transport;
}

static answer answer_and_close(test_engine llm, int prompt) {
    infer_request_options request = plain_request(PROMPT, (size_t)prompt, NEW_TOKENS);
    request.logprobs = 0;
    answer got = test_engine_run(&llm, &request);
    assert_int_equal(got.count, NEW_TOKENS);
    test_engine_close(&llm);
    assert_int_equal(sim_get_trace().live, 0);
    return got;
}

/* ---- Falling back ---- */

static void check_fallback(const char *reason, bool warns) {
    test_engine llm = open_model("qwen3", HIDDEN, RANKS, on_gpus(INFER_ALLREDUCE_PLAN, 1));
    assert_string_equal(transport_of(&llm), "NCCL");
    assert_int_equal(notes, !warns);
    assert_int_equal(warnings, warns);
    assert_contains(said, "all collectives go through NCCL: ");
    assert_contains(said, reason);
    assert_int_equal(strstr(said, "please report") != NULL, warns);
    fault = NO_FAULT;
    answer got = answer_and_close(llm, 2);

    static answer wanted;
    if (wanted.count == 0)
        wanted = answer_and_close(
            open_model("qwen3", HIDDEN, RANKS, on_gpus(INFER_ALLREDUCE_NCCL, 1)), 2);
    assert_memory_equal(got.logprobs, wanted.logprobs, NEW_TOKENS * sizeof(float));
}

TEST(the_default_is_oneshot_where_it_works) {
    test_engine llm = open_model("qwen3", HIDDEN, RANKS, on_gpus(INFER_ALLREDUCE_PLAN, 1));
    assert_string_equal(transport_of(&llm), "one-shot and NCCL");
    assert_int_equal(notes + warnings, 0);
    test_engine_close(&llm);
}

TEST(a_wrong_result_gets_nccl_and_a_warning) {
    static const char *const reasons[] = {[WRONG_ONE_SHOT] = "one-shot all-reduce",
                                          [WRONG_TWO_SHOT] = "two-shot all-reduce",
                                          [WRONG_RESIDUAL] = "one-shot all-reduce",
                                          [WRONG_NORM] = "norm",
                                          [WRONG_GATHER] = "all-gather"};
    for (int planted = WRONG_ONE_SHOT; planted <= WRONG_GATHER; planted++) {
        fault = planted;
        check_fallback(reasons[planted], true);
    }
}

TEST(broken_or_missing_links_get_nccl_and_a_note) {
    fault = LOST_MESSAGES;
    check_fallback("waited 2 s for a rank's message", false);
    fault = NO_PEER_ACCESS;
    check_fallback("GPU 1 has none to GPU 0", false);
    static const char *const settings[][2] = {{"NCCL_P2P_DISABLE", "1"}, {"NCCL_P2P_LEVEL", "LOC"}};
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        setenv(settings[i][0], settings[i][1], true);
        check_fallback(settings[i][0], false);
        unsetenv(settings[i][0]);
    }
}

TEST(so_does_a_call_that_fails) {
    sim_fail_call("cudaDeviceCanAccessPeer", 2, false);
    check_fallback("cudaDeviceCanAccessPeer", false);
    static const char *const functions[] = {"cudaDeviceEnablePeerAccess", "cudaStreamBeginCapture",
                                            "cudaStreamEndCapture", "cudaGraphInstantiateWithFlags",
                                            "cudaGraphUpload"};
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        failing_function = functions[i];
        failing_call = 2;
        check_fallback(functions[i], false);
    }
    /* In the last replay. The other rank's kernels are left waiting. */
    failing_function = "cudaGraphLaunch";
    failing_call = 5;
    check_fallback("cudaGraphLaunch", false);
    fault = NO_INBOX;
    check_fallback("cudaMalloc", false);
}

TEST(the_least_memory_that_does_for_nccl_does_for_auto) {
    infer_engine_options options = on_gpus(INFER_ALLREDUCE_NCCL, 1);
    test_engine llm = open_model("qwen3", HIDDEN, RANKS, exact_options());
    size_t too_little = 1, enough = (size_t)1 << 32;
    while (enough - too_little > 64) {
        free_memory = (too_little + enough) / 2;
        infer_fit fit = {.size = sizeof fit};
        infer_error error;
        assert_ok(!infer_plan_fit(llm.plan, &options, 0, &fit, &error), &error);
        *(fit.max_context == options.max_context ? &enough : &too_little) = free_memory;
    }
    test_engine_close(&llm);
    free_memory = enough;
    check_fallback("no memory is left", false);
    free_memory = 0;
}

TEST(too_many_ranks_get_nccl) {
    fault = NINE_GPUS;
    infer_error error;
    const backend *cuda = cuda_backend(&error);
    group_options options = {SIM_GPUS + 1, .callbacks = &(infer_callbacks){.log = keep_line},
                             .switches = {.oneshot = true, .oneshot_may_fall_back = true}};
    device_group *group = cuda->open(&options, &error);
    fault = NO_FAULT;
    assert_ok(group, &error);
    assert_contains(said, "NCCL: the one-shot all-reduce takes at most 8 ranks, not 9");
    cuda->close(group);
}

TEST(ranks_that_share_a_gpu_get_copies) {
    infer_engine_options options = on_gpus(INFER_ALLREDUCE_AUTO, 1);
    options.gpus = (int[]){0};
    options.gpu_count = 1;
    test_engine llm = open_model("qwen3", HIDDEN, RANKS, options);
    assert_string_equal(transport_of(&llm), "copies");
    assert_int_equal(notes + warnings, 1);
    test_engine_close(&llm);
}

TEST(a_oneshot_that_was_asked_for_needs_right_sums_but_no_graph) {
    infer_engine_options options = on_gpus(INFER_ALLREDUCE_ONESHOT, 1);
    failing_function = "cudaStreamEndCapture";
    failing_call = 2;
    test_engine llm = open_model("qwen3", HIDDEN, RANKS, options);
    assert_string_equal(transport_of(&llm), "one-shot and NCCL");
    fault = WRONG_TWO_SHOT;
    infer_engine *engine;
    infer_error error;
    assert_int_equal(infer_engine_open(llm.plan, &options, &engine, &error), INFER_ERROR_DEVICE);
    fault = NO_FAULT;
    assert_contains(error.message, "two-shot all-reduce; use --allreduce nccl");
    test_engine_close(&llm);
}

/* ---- Two shots ---- */

static void assert_close_answers(const answer *got, const answer *wanted) {
    assert_same_tokens(got, wanted);
    for (int i = 0; i < wanted->count; i++)
        assert_float_equal(got->logprobs[i], wanted->logprobs[i], LOGPROB_ROUNDING);
}

/* Rows that are not whole vectors, that are not whole BF16 loads, and that a block cannot hold. */
TEST(two_shots_give_the_bits_of_one) {
    static const int widths[] = {67, 140, 8192 + 136};
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        infer_engine_options options = on_gpus(INFER_ALLREDUCE_ONESHOT, 1);
        int prompt = widths[i] < 1000 ? 7 : 1;
        answer one = answer_and_close(open_model("qwen3", widths[i], 3, options), prompt);
        fault = ALWAYS_TWO_SHOT;
        answer two = answer_and_close(open_model("qwen3", widths[i], 3, options), prompt);
        fault = NO_FAULT;
        assert_memory_equal(two.logprobs, one.logprobs, NEW_TOKENS * sizeof(float));
        options.allreduce = INFER_ALLREDUCE_NCCL;
        answer nccl = answer_and_close(open_model("qwen3", widths[i], 3, options), prompt);
        assert_close_answers(&two, &nccl);
    }
}

/* One step of `rows` requests. It gives what the simulator counted in it. */
static sim_trace decode_once(int hidden, int tp, infer_allreduce allreduce, int rows,
                             int32_t *tokens) {
    test_engine llm = open_model("qwen3", hidden, tp, on_gpus(allreduce, rows));
    two_shot_sums = 0;
    sim_trace before = sim_get_trace();
    infer_request *requests[MOST_ROWS];
    infer_engine_begin_trial(llm.engine, rows, false);
    for (int i = 0; i < rows; i++) {
        int32_t token = i * 7 % 32;
        infer_request_options request = plain_request(&token, 1, 1);
        requests[i] = test_engine_submit(&llm, &request);
    }
    for (int i = 0; i < rows; i++)
        tokens[i] = read_answer(requests[i]).tokens[0];
    infer_engine_end_trial(llm.engine, &(infer_trial){.size = sizeof(infer_trial)});
    sim_trace after = sim_get_trace();
    test_engine_close(&llm);
    return (sim_trace){.graph_launches = after.graph_launches - before.graph_launches,
                       .collectives = after.collectives - before.collectives};
}

static void check_one_graph(int hidden, int rows) {
    int32_t got[MOST_ROWS], wanted[MOST_ROWS];
    sim_trace step = decode_once(hidden, SIM_GPUS, INFER_ALLREDUCE_PLAN, rows, got);
    assert_int_equal(step.graph_launches, SIM_GPUS);
    assert_int_equal(step.collectives, 0);
    assert_int_equal(two_shot_sums, 3 * SIM_GPUS);
    decode_once(hidden, 1, INFER_ALLREDUCE_PLAN, rows, wanted);
    assert_memory_equal(got, wanted, (size_t)rows * sizeof *got);
}

TEST(a_batch_of_64_on_8_gpus_is_one_graph_for_each) {
    check_one_graph(2048, 64);
}

TEST(so_is_the_largest_batch) {
    check_one_graph(8192, MOST_ROWS);
}

/* ---- Prompts ---- */

/* The floats that each row of a prompt with no output puts into all-reduces, over the width. */
static double rows_summed(const char *type, int tp, bool plain) {
    infer_engine_options options = on_gpus(INFER_ALLREDUCE_PLAN, 1);
    options.gpu_plain = plain;
    test_engine llm = open_model(type, HIDDEN, tp, options);
    bf16_matmuls = 0;
    uint64_t before = sim_get_trace().summed_bytes;
    infer_request_options request = plain_request(PROMPT, LONG_PROMPT, 1);
    test_engine_run(&llm, &request);
    test_engine_close(&llm);
    return (double)(sim_get_trace().summed_bytes - before) / sizeof(float) / LONG_PROMPT / HIDDEN;
}

/* The embedding starts the residual stream, and stays float32. At --tp 3 a rank has no heads. */
TEST(a_prompts_layers_sum_bf16) {
    assert_float_equal(rows_summed("qwen3", 3, false), 1 + 0.5 + 0.5, 0);
    assert_float_equal(rows_summed("qwen3_moe", 3, false), 1 + 0.5 + 0.5, 0);
    assert_float_equal(rows_summed("qwen3", 3, true), 3, 0);
    assert_int_equal(bf16_matmuls, 0);
    assert_float_equal(rows_summed("qwen3", 1, false), 0, 0);
    assert_int_equal(bf16_matmuls, 3);
}

TEST(bf16_changes_a_prompts_answer_only_by_rounding) {
    infer_engine_options options = on_gpus(INFER_ALLREDUCE_PLAN, 1);
    options.gpu_plain = true;
    answer wanted = answer_and_close(open_model("qwen3", 67, 1, options), LONG_PROMPT);
    options.gpu_plain = false;
    options.gpus = (int[]){0, 1, 2};
    for (options.gpu_count = 2; options.gpu_count <= 3; options.gpu_count++) {
        answer got = answer_and_close(open_model("qwen3", 67, 3, options), LONG_PROMPT);
        assert_close_answers(&got, &wanted);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest largest[] = {cmocka_unit_test(so_is_the_largest_batch)};
    if (argc > 1 && strcmp(argv[1], "largest") == 0)
        return cmocka_run_group_tests(largest, NULL, NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_is_oneshot_where_it_works),
        cmocka_unit_test(a_wrong_result_gets_nccl_and_a_warning),
        cmocka_unit_test(broken_or_missing_links_get_nccl_and_a_note),
        cmocka_unit_test(so_does_a_call_that_fails),
        cmocka_unit_test(the_least_memory_that_does_for_nccl_does_for_auto),
        cmocka_unit_test(too_many_ranks_get_nccl),
        cmocka_unit_test(ranks_that_share_a_gpu_get_copies),
        cmocka_unit_test(a_oneshot_that_was_asked_for_needs_right_sums_but_no_graph),
        cmocka_unit_test(two_shots_give_the_bits_of_one),
        cmocka_unit_test(a_batch_of_64_on_8_gpus_is_one_graph_for_each),
        cmocka_unit_test(a_prompts_layers_sum_bf16),
        cmocka_unit_test(bf16_changes_a_prompts_answer_only_by_rounding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
