/* Faults planted in the simulator's kernels: the self-check blames the right fast path, or refuses
 * to start, and the answers stay right. */
#include <math.h>
#include <pthread.h>
#include <stdio.h>

#include "backend/cuda/check_cases.h"
#include "base/numbers.h"
#include "cuda/kernels.h"
#include "engine/engine.h"
#include "sim.h"
#include "test_engine.h"

enum {
    SHORT_PROMPT = SMALL_MATMUL_ROWS + 1,
    LONG_PROMPT = 4 * QUERY_TILE_ROWS - 8,
    NEW_TOKENS = 3,
    FAULTY_GPU = 1
};
enum { LAST_BIT = 1, QUARTER_BIT = 1 << 21 /* changes a float by an eighth to a quarter */ };
#define LOGIT_ROUNDING 0x1p-5F /* of the largest logit: BF16 against the CPU's float32 */

typedef struct {
    pthread_t caller;
    int warnings, checks;
    infer_error warning, check; /* the last of each */
} heard;

static void keep_line(void *user, infer_log_level level, const char *line) {
    heard *log = user;
    assert_true(pthread_equal(log->caller, pthread_self()));
    if (!strstr(line, "self-check"))
        return;
    bool warns = level == INFER_LOG_WARNING;
    ++*(warns ? &log->warnings : &log->checks);
    infer_error *kept = warns ? &log->warning : &log->check;
    snprintf(kept->message, sizeof kept->message, "%s", line);
}

static infer_engine_options on_gpus(heard *log) {
    *log = (heard){.caller = pthread_self()};
    infer_engine_options options = exact_options();
    options.device = INFER_DEVICE_CUDA;
    options.float32 = false;
    options.callbacks = (infer_callbacks){.log = keep_line, .user = log};
    return options;
}

static heard open_and_close(const char *model, int tp, void (*change)(infer_engine_options *)) {
    heard log;
    infer_engine_options options = on_gpus(&log);
    if (change)
        change(&options);
    test_engine llm = test_engine_open(model, tp, &options);
    test_engine_close(&llm);
    return log;
}

/* ---- With no fault ---- */

TEST(every_fast_path_has_a_name_and_a_case) {
    fast_paths covered = 0;
    for (const check_case *test = CHECK_CASES; test->name; test++)
        covered |= test->paths;
    assert_int_equal(covered, ALL_FAST_PATHS);
    for (fast_path path = 0; path < FAST_PATH_COUNT; path++)
        assert_non_null(FAST_PATH_NAMES[path]);
}

TEST(it_checks_what_the_model_has) {
    heard log = open_and_close(HYBRID, 1, NULL);
    assert_contains(log.check.message, "the self-check of GPU 0 took ");
    for (fast_path path = 0; path < FAST_PATH_COUNT; path++)
        assert_true(!strstr(log.check.message, FAST_PATH_NAMES[path]) == (path == FAST_QUANTIZED));
    log = open_and_close(FP8_MOE, 1, NULL);
    assert_contains(log.check.message, "quantized matmuls, quantized experts");
    assert_contains(log.check.message, FAST_PATH_NAMES[FAST_QUANTIZED]);
    log = open_and_close(DENSE, 1, NULL);
    assert_contains(log.check.message, "attention");
    assert_null(strstr(log.check.message, "experts"));
    assert_null(strstr(log.check.message, "scan"));
}

static void share_two_gpus(infer_engine_options *options) {
    static const int gpus[] = {2, 5};
    options->gpus = gpus;
    options->gpu_count = COUNT_OF(gpus);
}

TEST(it_checks_each_gpu_once) {
    heard log = open_and_close(DENSE, 4, share_two_gpus);
    assert_int_equal(log.checks, 2);
    assert_contains(log.check.message, "GPU 5");
}

static int tile_row;

static void take_smallest_steps(infer_engine_options *options) {
    options->gpu_tiles = tile_row;
    options->step_tokens = options->max_sequences = options->max_context = 1;
}

TEST(a_right_gpu_passes_with_any_head_size_tiles_and_limits) {
    static const int heads[] = {64, 96, 128, 256, 512, 20};
    for (tile_row = 0; tile_row < (int)COUNT_OF(TILE_TABLE); tile_row++) {
        char model[512];
        snprintf(model, sizeof model, "%.*s, \"head_dim\": %d}", (int)strlen(HYBRID) - 1, HYBRID,
                 heads[tile_row % (int)COUNT_OF(heads)]);
        *strstr(model, "head_dim\": 64") = '_'; /* the model's own is then an unknown key */
        heard log = open_and_close(model, 1, take_smallest_steps);
        assert_int_equal(log.checks, 1);
        assert_int_equal(log.warnings, 0);
    }
}

/* ---- Faults in fast paths ---- */

#define ARGUMENT(type, index) (*(type const *)launch->arguments[index])

static bool reads_bf16(const sim_launch *launch) {
    return ARGUMENT(small_matmul_args, 0).rounded_in.values;
}

static bool has_epilogue(const sim_launch *launch) {
    return ARGUMENT(small_matmul_args, 0).epilogue != EPILOGUE_NONE;
}

static bool hands_over(const sim_launch *launch) {
    return ARGUMENT(small_matmul_args, 0).rounded_out.values;
}

static bool starts_norm(const sim_launch *launch) {
    return ARGUMENT(small_matmul_args, 0).gain;
}

static bool norm_adds(const sim_launch *launch) {
    return ARGUMENT(activation, 2).data;
}

static bool norm_hands_over(const sim_launch *launch) {
    return ARGUMENT(void *, 3);
}

static bool takes_bf16(const sim_launch *launch) {
    return strstr(launch->kernel, "<__nv_bfloat16>");
}

static bool routes(const sim_launch *launch) {
    return ARGUMENT(router_chain, 0).route.out.data;
}

static bool combine_adds(const sim_launch *launch) {
    return ARGUMENT(combine_chain, 0).add.out.data;
}

static bool splits(const sim_launch *launch) {
    return launch->grid[1] > 1;
}

static bool is_wide(const sim_launch *launch) {
    return strstr(launch->kernel, ", 2, ");
}

static bool is_second_round(const sim_launch *launch) {
    return ARGUMENT(bool, 1);
}

static bool decodes_fast(const sim_launch *launch) {
    return strstr(launch->kernel, "fast_decoder");
}

static bool is_early(const sim_launch *launch) {
    return launch->early;
}

static bool is_captured(const sim_launch *launch) {
    return launch->captured;
}

typedef struct {
    fast_path path;
    const char *model, *kernel;
    bool (*applies)(const sim_launch *launch);
    uint32_t flipped_bits;
} fault;

static const fault FAULTS[] = {
    {FAST_SMALL_MATMUL, DENSE, "small_matmul", NULL, QUARTER_BIT},
    {FAST_SMALL_MATMUL, DENSE, "small_matmul", reads_bf16, QUARTER_BIT},
    {FAST_EPILOGUES, DENSE, "small_matmul", has_epilogue, QUARTER_BIT},
    {FAST_BF16_HANDOVER, DENSE, "small_matmul", hands_over, SIM_SIGN_BIT},
    {FAST_BF16_HANDOVER, DENSE, "rms_norm", norm_hands_over, SIM_SIGN_BIT},
    {FAST_BF16_PROMPTS, DENSE, "pointwise", takes_bf16, SIM_SIGN_BIT},
    {FAST_BF16_PROMPTS, DENSE, "add", takes_bf16, QUARTER_BIT},
    {FAST_FUSED_NORMS, DENSE, "small_matmul", starts_norm, SIM_SIGN_BIT},
    {FAST_FUSED_NORMS, MOE, "rms_norm", norm_adds, SIM_SIGN_BIT},
    {FAST_FUSED_ROUTER, MOE, "multiply_few", routes, SIM_SIGN_BIT},
    {FAST_FUSED_COMBINE, MOE, "combine", combine_adds, QUARTER_BIT},
    {FAST_UNSORTED_EXPERTS, MOE, "project_unsorted", NULL, SIM_SIGN_BIT},
    {FAST_FEW_EXPERTS, MOE, "project_up", NULL, SIM_SIGN_BIT},
    {FAST_FEW_EXPERTS, MOE, "project_down", NULL, QUARTER_BIT},
    {FAST_SPLIT_DECODE, DENSE, "decode", splits, SIM_SIGN_BIT},
    {FAST_SPLIT_DECODE, SPARSE_MLA, "merge_splits", NULL, SIM_SIGN_BIT},
    {FAST_WIDE_ATTENTION, DENSE, "attend", is_wide, SIM_SIGN_BIT},
    {FAST_CHUNKED_SCAN, HYBRID, "scan_chunks", is_second_round, QUARTER_BIT},
    {FAST_CHUNKED_SCAN, DELTANET, "advance_chunks", NULL, SIM_SIGN_BIT},
    {FAST_QUANTIZED, FP8_MOE, "quantized_matmul", decodes_fast, SIM_SIGN_BIT},
    {FAST_QUANTIZED, FP8_MOE, "tiled_quantized_matmul", NULL, QUARTER_BIT},
    {FAST_QUANTIZED, FP8_MOE, "project_quantized_up", decodes_fast, SIM_SIGN_BIT},
    {FAST_QUANTIZED, FP8_MOE, "project_quantized_down", decodes_fast, QUARTER_BIT},
    {FAST_QUANTIZED, FP8_MOE, "project_quantized", decodes_fast, SIM_SIGN_BIT},
    {FAST_PDL, DENSE, NULL, is_early, LAST_BIT},
    {FAST_PDL, DENSE, "score", is_early, LAST_BIT},
    {FAST_GRAPHS, DENSE, NULL, is_captured, LAST_BIT},
};

typedef struct {
    float logits[TEST_VOCABULARY]; /* after the prompt */
    answer reply;
} result;

static void keep_logits(void *user, size_t position, const float *logits) {
    (void)position;
    memcpy(user, logits, sizeof(float) * TEST_VOCABULARY);
}

/* It closes the test_engine. */
static result run_request(test_engine llm, size_t length) {
    static const int32_t prompt[LONG_PROMPT] = {5, 250, 17, 99, 3};
    result got;
    infer_request_options request = plain_request(prompt, length, NEW_TOKENS);
    request.read_logits = keep_logits;
    request.read_logits_user = got.logits;
    got.reply = test_engine_run(&llm, &request);
    test_engine_close(&llm);
    return got;
}

static void assert_right(const result *got, const char *model, size_t length) {
    infer_engine_options exact = exact_options();
    result wanted = run_request(test_engine_open(model, 1, &exact), length);
    float largest = 0;
    for (int i = 0; i < TEST_VOCABULARY; i++)
        largest = fmaxf(largest, fabsf(wanted.logits[i]));
    for (int i = 0; i < TEST_VOCABULARY; i++)
        assert_true(fabsf(got->logits[i] - wanted.logits[i]) <= LOGIT_ROUNDING * largest);
    assert_same_tokens(&got->reply, &wanted.reply);
}

/* The fault stays planted, and must not strike again once the engine is open. */
static heard check_fault(const fault *planted, int tp) {
    heard log;
    infer_engine_options options = on_gpus(&log);
    sim_corrupt_kernels(planted->kernel, planted->applies, planted->flipped_bits);
    test_engine llm = test_engine_open(planted->model, tp, &options);
    char blame[100];
    snprintf(blame, sizeof blame, "turned off %s,", FAST_PATH_NAMES[planted->path]);
    assert_contains(log.warning.message, blame);
    assert_int_equal(log.warnings, 1);

    sim_trace opened = sim_get_trace();
    size_t length = planted->path == FAST_CHUNKED_SCAN ? LONG_PROMPT : SHORT_PROMPT;
    result got = run_request(llm, length);
    assert_int_equal(sim_get_trace().faults, opened.faults);
    assert_int_equal(sim_get_trace().graph_launches == opened.graph_launches,
                     planted->path == FAST_GRAPHS);
    sim_clear_faults();
    assert_right(&got, planted->model, length);
    return log;
}

TEST(a_fault_in_each_fast_path_turns_off_that_path) {
    fast_paths covered = 0;
    for (size_t i = 0; i < COUNT_OF(FAULTS); i++) {
        check_fault(&FAULTS[i], 1);
        covered |= PATH_BIT(FAULTS[i].path);
    }
    assert_int_equal(covered, ALL_FAST_PATHS);
}

TEST(several_faulty_gpus_give_one_warning) {
    check_fault(&FAULTS[0], 2);
}

/* Fused calls keep their operands apart, so other fusions would need another amount of memory. */
TEST(a_fault_leaves_the_fusions_that_memory_was_sized_for) {
    heard log;
    infer_engine_options options = on_gpus(&log);
    sim_corrupt_kernels("small_matmul", has_epilogue, QUARTER_BIT);
    test_engine llm = test_engine_open(DENSE, 1, &options);
    sim_clear_faults();
    assert_contains(log.warning.message, FAST_PATH_NAMES[FAST_EPILOGUES]);
    assert_true(llm.engine->backend->fuses(llm.engine->group, OP_LINEAR, OP_ADD));
    test_engine_close(&llm);
}

static bool captured_on_one_gpu(const sim_launch *launch) {
    return launch->captured && launch->device == FAULTY_GPU;
}

/* Ranks that disagreed on graphs would wait for each other at different places. */
TEST(a_fault_on_one_gpu_turns_the_path_off_on_all) {
    enum { RANKS = 3 };
    heard log =
        check_fault(&(fault){FAST_GRAPHS, DENSE, NULL, captured_on_one_gpu, LAST_BIT}, RANKS);
    assert_contains(log.warning.message, "on GPU 1 (");
    assert_contains(log.warning.message, "sm_86, with a driver for CUDA 1");
    assert_contains(log.warning.message, "please report this");
}

static bool strikes_once(const sim_launch *launch) {
    static bool struck;
    bool strikes = launch->early && !struck;
    struck |= strikes;
    return strikes;
}

TEST(a_fault_that_does_not_come_again_turns_off_all_its_suspects) {
    sim_corrupt_kernels(NULL, strikes_once, LAST_BIT);
    heard log = open_and_close(DENSE, 1, NULL);
    sim_clear_faults();
    assert_int_equal(log.warnings, 2);
    assert_null(strstr(log.check.message, FAST_PATH_NAMES[FAST_PDL]));
    assert_null(strstr(log.check.message, FAST_PATH_NAMES[FAST_GRAPHS]));
}

TEST(a_graph_that_cannot_be_captured_turns_graphs_off) {
    sim_fail_call("cudaGraphInstantiateWithFlags", 1, false);
    assert_contains(open_and_close(DENSE, 1, NULL).warning.message, FAST_PATH_NAMES[FAST_GRAPHS]);
    assert_int_equal(sim_get_trace().live, 0);
}

TEST(a_deterministic_plan_allows_a_fast_path_no_other_bit) {
    sim_corrupt_kernels("attend", is_wide, LAST_BIT);
    assert_int_equal(open_and_close(DENSE, 1, NULL).warnings, 0);
    infer_engine_options options = exact_options();
    test_engine llm = test_engine_open(HYBRID, 1, &options);
    infer_engine_close(llm.engine);
    infer_plan_close(llm.plan);
    infer_plan_options planning;
    infer_plan_options_init(&planning, sizeof planning);
    planning.deterministic = true;
    heard log;
    options = on_gpus(&log);
    infer_error error;
    assert_ok(!infer_plan_create(llm.model, &planning, &llm.plan, &error), &error);
    assert_ok(!infer_engine_open(llm.plan, &options, &llm.engine, &error), &error);
    test_engine_close(&llm);
    sim_clear_faults();
    assert_int_equal(log.warnings, 1);
    assert_contains(log.warning.message, FAST_PATH_NAMES[FAST_WIDE_ATTENTION]);
}

/* ---- Faults with no plainer way ---- */

/* Each fault is a kernel, and the case that must catch it. */
static void check_refusals(const char *model, const char *const (*faults)[2], size_t count) {
    infer_engine_options exact = exact_options();
    test_engine llm = test_engine_open(model, 1, &exact);
    for (size_t i = 0; i < count; i++) {
        heard log;
        infer_engine_options options = on_gpus(&log);
        options.gpu_plain = i % 2;
        sim_corrupt_kernels(faults[i][0], NULL, SIM_SIGN_BIT);
        infer_engine *engine;
        infer_error error;
        if (infer_engine_open(llm.plan, &options, &engine, &error) != INFER_ERROR_DEVICE)
            fail_msg("a fault in %s was missed", faults[i][0]);
        sim_clear_faults();
        char refusal[100];
        snprintf(refusal, sizeof refusal, "self-check of %s got wrong results on GPU 0",
                 faults[i][1]);
        assert_contains(error.message, refusal);
        assert_int_equal(sim_get_trace().live, 0);
    }
    test_engine_close(&llm);
}

TEST(a_fault_in_a_plain_kernel_refuses_to_start) {
    static const char *const faults[][2] = {
        {"round_rows", "matmuls"},
        {"adjust", "sampling"},
        {"top_k_of_pieces", "sampling"},
        {"merge_top_k", "sampling"},
        {"score", "sampling"},
        {"rms_norm", "dense layers"},
        {"attend", "attention"},
        {"rope_and_cache", "attention"},
        {"decode", "attention"},
        {"project", "a batch's experts"},
        {"route", "a batch's experts"},
        {"combine", "a batch's experts"},
        {"scan_chunks", "the scan"},
        {"convolve_tiles", "the scan"},
        {"multiply_many", "a prompt's router"},
    };
    check_refusals(HYBRID, faults, COUNT_OF(faults));
    static const char *const quantized[][2] = {{"unpack", "quantized matmuls"},
                                               {"project_quantized", "quantized experts"}};
    check_refusals(FP8_MOE, quantized, COUNT_OF(quantized));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_fast_path_has_a_name_and_a_case),
        cmocka_unit_test(it_checks_what_the_model_has),
        cmocka_unit_test(it_checks_each_gpu_once),
        cmocka_unit_test(a_right_gpu_passes_with_any_head_size_tiles_and_limits),
        cmocka_unit_test(a_fault_in_each_fast_path_turns_off_that_path),
        cmocka_unit_test(several_faulty_gpus_give_one_warning),
        cmocka_unit_test(a_fault_leaves_the_fusions_that_memory_was_sized_for),
        cmocka_unit_test(a_fault_on_one_gpu_turns_the_path_off_on_all),
        cmocka_unit_test(a_fault_that_does_not_come_again_turns_off_all_its_suspects),
        cmocka_unit_test(a_graph_that_cannot_be_captured_turns_graphs_off),
        cmocka_unit_test(a_deterministic_plan_allows_a_fast_path_no_other_bit),
        cmocka_unit_test(a_fault_in_a_plain_kernel_refuses_to_start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
