/* Faults in the whole lifecycle of an engine on simulated GPUs: open, a prompt, replayed decode
 * steps, and close. With the argument `all` it fails every call, and otherwise a sample. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backend/cuda/group.h"
#include "base/numbers.h"
#include "sim.h"
#include "test_engine.h"

enum { RANKS = 2, NEW_TOKENS = 4, SAMPLE_STRIDE = 37, ENOUGH_MISSES = 64 };
/* Two rounds at each of two sizes, and then two of an all-gather. */
enum { START_UP_SUMS = 4, START_UP_COLLECTIVES = START_UP_SUMS + 2 };
#define SHORT_SECONDS 0.05

static const char CONFIG[] = /* with a layer for each stage */
    "{\"model_type\": \"llama\", \"num_hidden_layers\": %d, \"vocab_size\": 64, \"hidden_size\": "
    "32,"
    "\"intermediate_size\": 32, \"head_dim\": 64, \"num_attention_heads\": 2,"
    "\"max_position_embeddings\": 32}";
static const int32_t PROMPT[17] = {5, 50, 17, 9, 3}; /* long enough for cuBLAS */
static const int GPUS[RANKS] = {3, 1};

typedef struct {
    int tp, gpus;
    infer_allreduce allreduce;
    bool staged, drafts_itself;
} layout;

static const layout ALONE = {1, 1, .allreduce = INFER_ALLREDUCE_NCCL};
static const layout NCCL = {RANKS, RANKS, .allreduce = INFER_ALLREDUCE_NCCL};
static const layout SHARED = {RANKS, 1, .allreduce = INFER_ALLREDUCE_NCCL};
static const layout AUTO = {RANKS, RANKS, .allreduce = INFER_ALLREDUCE_AUTO};
static const layout ONESHOT = {RANKS, RANKS, .allreduce = INFER_ALLREDUCE_ONESHOT};
static const layout STAGED = {1, RANKS, .staged = true};
static const layout STAGED_ON_ONE = {1, 1, .staged = true};
static const layout DRAFTING = {1, 1, .drafts_itself = true};

typedef struct {
    infer_status status;
    infer_error error;
    bool opened, fault_fired;
    int32_t tokens[NEW_TOKENS];
    int count;
    char report[256];
} outcome;

static uint64_t stride = SAMPLE_STRIDE;
static uint64_t faults_before;
static uint64_t faults_wanted = 1;

/* What a run does once its faults have fired. Doing so earlier could time out on a busy machine. */
static enum { WAIT, HURRY_WAITS, HURRY_EVERYTHING, CANCEL, REST } reaction;

/* Plants a fault whose count must leave out the self-check's calls. */
static void (*after_self_check)(void);

static void lose_gpu_at_third_graph(void) {
    sim_fail_call("cudaGraphLaunch", 3, true);
}

static void block_third_graph(void) {
    sim_block_call("cudaGraphLaunch", 3);
}

static bool faults_have_fired(void) {
    return sim_get_trace().faults >= faults_before + faults_wanted;
}

// NOLINTBEGIN(*-reserved-identifier, cert-dcl*): the linker's names
bool __real_cuda_give_up(device_group *handle, int rank, double elapsed, infer_error *error);
bool __wrap_cuda_give_up(device_group *handle, int rank, double elapsed, infer_error *error);

bool __wrap_cuda_give_up(device_group *handle, int rank, double elapsed, infer_error *error) {
    gpu_group *group = handle;
    if (faults_have_fired() && reaction == HURRY_WAITS) {
        group->watches[rank].deadline_scale = SHORT_SECONDS / group->deadline_seconds;
        elapsed = 0;
    }
    if (faults_have_fired() && reaction == HURRY_EVERYTHING)
        group->deadline_seconds = SHORT_SECONDS;
    return __real_cuda_give_up(handle, rank, elapsed, error);
}

__typeof__(pthread_timedjoin_np) __real_pthread_timedjoin_np, __wrap_pthread_timedjoin_np;

int __wrap_pthread_timedjoin_np(pthread_t thread, void **result, const struct timespec *until) {
    bool hurried = faults_have_fired() && reaction == HURRY_EVERYTHING;
    struct timespec soon;
    timespec_get(&soon, TIME_UTC);
    soon.tv_nsec = MIN(soon.tv_nsec + 1000000, 999999999);
    return __real_pthread_timedjoin_np(thread, result, hurried ? &soon : until);
}
// NOLINTEND(*-reserved-identifier, cert-dcl*)

static bool goes_on(void *user, uint64_t done, uint64_t total) {
    (void)user;
    return done <= total && !(faults_have_fired() && reaction == CANCEL);
}

static void keep_report(void *user, infer_log_level level, const char *line) {
    outcome *self = user;
    if (after_self_check && strstr(line, "self-check")) {
        after_self_check();
        after_self_check = NULL;
    }
    if (level == INFER_LOG_DETAIL && strstr(line, "all-reduce"))
        snprintf(self->report, sizeof self->report, "%s", line);
}

static bool keep_token(void *user, const infer_output *output) {
    outcome *self = user;
    if (output->token >= 0)
        self->tokens[self->count++] = output->token;
    return true;
}

static void run_engine(outcome *self, const infer_plan *plan, layout ranks) {
    infer_engine_options options = exact_options();
    options.device = INFER_DEVICE_CUDA;
    options.float32 = false;
    options.max_sequences = 1;
    options.gpus = GPUS;
    options.gpu_count = ranks.gpus;
    options.allreduce = ranks.allreduce;
    if (ranks.drafts_itself) {
        options.speculate = INFER_SPECULATE_AUTO;
        options.draft_model = plan;
        options.draft_tokens = 1;
    }
    options.callbacks = (infer_callbacks){keep_report, goes_on, self};
    infer_engine *engine;
    self->status = infer_engine_open(plan, &options, &engine, &self->error);
    self->opened = self->status == INFER_OK;
    if (!self->opened)
        return;
    infer_request_options request = plain_request(PROMPT, COUNT_OF(PROMPT), NEW_TOKENS);
    self->status = infer_generate(engine, &request, keep_token, self, &self->error);
    if (reaction == REST)
        assert_true(other_threads_fall_asleep());
    infer_error later;
    if (self->status != INFER_OK)
        assert_int_equal(infer_engine_check(engine, &later), self->status);
    infer_engine_close(engine);
}

static outcome run_lifecycle(layout ranks) {
    outcome self = {0};
    infer_model *model;
    infer_plan *plan;
    infer_plan_options sharding;
    infer_plan_options_init(&sharding, sizeof sharding);
    sharding.tp = ranks.tp;
    sharding.pp = ranks.staged ? 2 : 1;
    char config[sizeof CONFIG];
    snprintf(config, sizeof config, CONFIG, (int)sharding.pp);
    scratch_write("config.json", config, strlen(config));
    assert_ok(!infer_model_open(scratch_folder(), NULL, &model, &self.error), &self.error);
    assert_ok(!infer_plan_create(model, &sharding, &plan, &self.error), &self.error);

    faults_before = sim_get_trace().faults;
    run_engine(&self, plan, ranks);
    self.fault_fired = faults_have_fired();
    infer_plan_close(plan);
    infer_model_close(model);
    sim_clear_faults();
    if (reaction != HURRY_EVERYTHING)
        assert_int_equal(sim_get_trace().live, 0);
    reaction = WAIT;
    return self;
}

/* A failure may go unreported only where it changes nothing, as in freeing. */
static void check_outcome(const outcome *got, const outcome *expected) {
    assert_memory_equal(got->tokens, expected->tokens, (size_t)got->count * sizeof *got->tokens);
    if (got->status == INFER_OK) {
        assert_int_equal(got->count, NEW_TOKENS);
        return;
    }
    assert_true(got->fault_fired);
    assert_true(got->status == INFER_ERROR_DEVICE || got->status == INFER_ERROR_MEMORY);
    const char *message = got->error.message;
    if (!strstr(message, "GPU ") && !strstr(message, "CUDA did not") && !strstr(message, "NCCL"))
        fail_msg("it names no cause: %s", message);
}

static void fail_each_call(layout ranks) {
    outcome expected = run_lifecycle(ranks);
    assert_ok(expected.status == INFER_OK, &expected.error);
    int faults = 0;
    int reported = 0;
    /* Polls make the number of calls vary, so one run that ends before its fault is not the end. */
    for (uint64_t nth = 1, misses = 0; misses < ENOUGH_MISSES; nth += stride) {
        sim_fail_call(NULL, nth, false);
        outcome got = run_lifecycle(ranks);
        check_outcome(&got, &expected);
        misses = got.fault_fired ? 0 : misses + stride;
        faults += got.fault_fired;
        reported += got.status != INFER_OK;
    }
    print_message("%d calls failed, and %d of them ended in an error\n", faults, reported);
    assert_true(reported > faults / 2);
}

TEST(any_call_may_fail_over_nccl) {
    fail_each_call(NCCL);
}

TEST(any_call_may_fail_on_a_shared_gpu) {
    fail_each_call(SHARED);
}

TEST(any_call_may_fail_with_oneshot) {
    fail_each_call(ONESHOT);
}

TEST(any_call_may_fail_with_stages) {
    fail_each_call(STAGED);
    fail_each_call(STAGED_ON_ONE);
}

TEST(any_call_may_fail_with_a_draft_model) {
    fail_each_call(DRAFTING);
}

TEST(a_gpu_that_is_lost_in_a_step_stops_the_other) {
    const layout *layouts[] = {&NCCL, &SHARED, &ONESHOT, &AUTO};
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        after_self_check = lose_gpu_at_third_graph;
        outcome got = run_lifecycle(*layouts[i]);
        assert_int_equal(got.status, INFER_ERROR_DEVICE);
        assert_contains(got.error.message, "GPU ");
    }
}

TEST(idle_ranks_neither_spin_nor_poll) {
    reaction = REST;
    assert_int_equal(run_lifecycle(NCCL).status, INFER_OK);
}

TEST(the_log_has_the_transport_and_its_times) {
    outcome got = run_lifecycle(NCCL);
    assert_contains(got.report, "all-reduce on GPUs 3, 1 is right; ");
    assert_contains(got.report, " KiB by NCCL in ");
    got = run_lifecycle(ONESHOT);
    assert_contains(got.report, " KiB by one-shot in ");
}

static void check_advice(const outcome *got, const char *symptom) {
    assert_int_equal(got->status, INFER_ERROR_DEVICE);
    assert_contains(got->error.message, symptom);
    assert_contains(got->error.message, "NCCL_P2P_DISABLE=1");
    assert_contains(got->error.message, "ACS");
    assert_contains(got->error.message, "NCCL_NVLS_ENABLE=0");
}

TEST(a_wrong_result_is_found_before_loading) {
    for (uint64_t nth = 1; nth <= START_UP_COLLECTIVES; nth++) {
        sim_fail_collective(SIM_CORRUPT, nth);
        outcome got = run_lifecycle(NCCL);
        assert_false(got.opened);
        assert_contains(got.error.message, nth <= START_UP_SUMS ? "all-reduce" : "all-gather");
        check_advice(&got, "on GPUs 3, 1, by NCCL, failed: GPU 1 got a ");
    }
}

/* At the start, in the prompt, and in a replayed step. */
static const uint64_t MOMENTS[] = {1, START_UP_COLLECTIVES + 1, START_UP_COLLECTIVES + 10};

TEST(a_stalled_collective_ends_at_the_deadline) {
    for (size_t i = 0; i < COUNT_OF(MOMENTS); i++) {
        reaction = HURRY_WAITS;
        sim_fail_collective(SIM_STALL, MOMENTS[i]);
        outcome got = run_lifecycle(NCCL);
        assert_int_equal(got.opened, i > 0);
        check_advice(&got, "waited 0.05 s");
    }
}

TEST(an_error_inside_nccl_names_the_library) {
    for (size_t i = 0; i < COUNT_OF(MOMENTS); i++) {
        sim_fail_collective(SIM_ERROR, MOMENTS[i]);
        outcome got = run_lifecycle(NCCL);
        assert_int_equal(got.status, INFER_ERROR_DEVICE);
        assert_contains(got.error.message, "libnccl.so.2");
        assert_contains(got.error.message, "/dev/shm");
        assert_contains(got.error.message, "NCCL_NVLS_ENABLE=0");
    }
}

TEST(a_stalled_start_can_be_cancelled) {
    reaction = CANCEL;
    sim_fail_collective(SIM_STALL, 1);
    assert_int_equal(run_lifecycle(NCCL).status, INFER_CANCELLED);
}

/* ---- Calls that do not return ---- */

/* In a process of its own, as it leaves threads and memory behind. */
static outcome run_blocked(layout ranks, const char *function, uint64_t nth) {
#ifdef __SANITIZE_THREAD__
    sim_clear_faults();
    skip(); /* TSan allows no thread to start in the child of a process that has had fibers */
#endif
    outcome *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(shared != MAP_FAILED);
    scratch_folder();
    pid_t child = fork();
    if (child == 0) {
        setenv("CMOCKA_TEST_ABORT", "1", true);
        reaction = HURRY_EVERYTHING;
        sim_block_call(function, nth);
        *shared = run_lifecycle(ranks);
        _exit(EXIT_SUCCESS);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    outcome got = *shared;
    munmap(shared, sizeof *shared);
    assert_true(got.fault_fired);
    return got;
}

TEST(a_call_that_blocks_is_given_up) {
    static const char *const functions[] = {"cublasCreate", "cudaMemcpyAsync", "cudaGraphLaunch"};
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        outcome got = run_blocked(ALONE, functions[i], 1);
        assert_int_equal(got.status, INFER_ERROR_DEVICE);
        assert_contains(got.error.message, functions[i]);
        assert_contains(got.error.message, "did not return");
    }
}

TEST(a_driver_that_blocks_at_the_start_is_given_up) {
    static const char *const functions[] = {"cudaGetDeviceCount", "cudaSetDevice"};
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        outcome got = run_blocked(NCCL, functions[i], 1);
        assert_int_equal(got.status, INFER_ERROR_DEVICE);
        assert_contains(got.error.message, "GPUs did not return in 120 s");
    }
}

TEST(a_rank_that_blocks_stops_the_other) {
    assert_int_equal(run_blocked(NCCL, "ncclCommInitAll", 1).status, INFER_ERROR_DEVICE);
    outcome got = run_blocked(NCCL, "ncclGroupEnd", 1);
    assert_int_equal(got.status, INFER_ERROR_DEVICE);
    assert_contains(got.error.message, "NCCL_NVLS_ENABLE=0");
    after_self_check = block_third_graph;
    assert_int_equal(run_blocked(NCCL, NULL, 0).status, INFER_ERROR_DEVICE);
    assert_int_equal(run_blocked(ONESHOT, NULL, 0).status, INFER_ERROR_DEVICE);
    after_self_check = NULL;
}

TEST(closing_does_not_wait_for_an_abort_or_a_free) {
    assert_int_equal(run_blocked(NCCL, "ncclCommAbort", 1).status, INFER_OK);
    assert_int_equal(run_blocked(ALONE, "cudaFree", 1).status, INFER_OK);
}

TEST(the_first_error_outlasts_an_abort_that_blocks) {
    sim_fail_collective(SIM_CORRUPT, 1);
    faults_wanted = 2;
    outcome got = run_blocked(NCCL, "ncclCommAbort", 1);
    faults_wanted = 1;
    sim_clear_faults();
    check_advice(&got, "got a sum of");
}

int main(int argc, char **argv) {
    if (argc > 1 && strcmp(argv[1], "all") == 0)
        stride = 1;
#ifdef __SANITIZE_THREAD__
    cmocka_set_skip_filter("any_call_may_fail_with_*"); /* each would take half a minute */
#endif
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_call_may_fail_over_nccl),
        cmocka_unit_test(any_call_may_fail_on_a_shared_gpu),
        cmocka_unit_test(any_call_may_fail_with_oneshot),
        cmocka_unit_test(any_call_may_fail_with_stages),
        cmocka_unit_test(any_call_may_fail_with_a_draft_model),
        cmocka_unit_test(a_gpu_that_is_lost_in_a_step_stops_the_other),
        cmocka_unit_test(idle_ranks_neither_spin_nor_poll),
        cmocka_unit_test(the_log_has_the_transport_and_its_times),
        cmocka_unit_test(a_wrong_result_is_found_before_loading),
        cmocka_unit_test(a_stalled_collective_ends_at_the_deadline),
        cmocka_unit_test(an_error_inside_nccl_names_the_library),
        cmocka_unit_test(a_stalled_start_can_be_cancelled),
        cmocka_unit_test(a_call_that_blocks_is_given_up),
        cmocka_unit_test(a_driver_that_blocks_at_the_start_is_given_up),
        cmocka_unit_test(a_rank_that_blocks_stops_the_other),
        cmocka_unit_test(closing_does_not_wait_for_an_abort_or_a_free),
        cmocka_unit_test(the_first_error_outlasts_an_abort_that_blocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
