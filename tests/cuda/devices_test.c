/* Which GPUs the ranks get, on eight simulated ones, and what is said when they cannot have any. */
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>

#include "test_device.h"
#include "test_engine.h"

static unsigned old_gpus; /* a bit for each */
static bool nccl_is_missing, nccl_is_old;
static int driver_version; /* if it is too old */
static size_t card_bytes;  /* if not the simulator's */
static int libraries_opened;
static char notes[1024];

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap sets these names. */
__typeof__(cudaGetDeviceProperties) __real_cudaGetDeviceProperties, __wrap_cudaGetDeviceProperties;
__typeof__(cudaGetDeviceCount) __real_cudaGetDeviceCount, __wrap_cudaGetDeviceCount;
__typeof__(cudaDriverGetVersion) __wrap_cudaDriverGetVersion;
__typeof__(cudaMemGetInfo) __real_cudaMemGetInfo, __wrap_cudaMemGetInfo;
__typeof__(dlopen) __real_dlopen, __wrap_dlopen;
__typeof__(dlsym) __real_dlsym, __wrap_dlsym;

cudaError_t __wrap_cudaGetDeviceProperties(struct cudaDeviceProp *about, int gpu) {
    cudaError_t status = __real_cudaGetDeviceProperties(about, gpu);
    if (old_gpus >> gpu & 1) {
        about->major = 7;
        about->minor = 5;
    }
    return status;
}

cudaError_t __wrap_cudaGetDeviceCount(int *count) {
    return driver_version ? cudaErrorInsufficientDriver : __real_cudaGetDeviceCount(count);
}

cudaError_t __wrap_cudaDriverGetVersion(int *version) {
    *version = driver_version;
    return cudaSuccess;
}

cudaError_t __wrap_cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    *free_bytes = *total_bytes = card_bytes;
    return card_bytes ? cudaSuccess : __real_cudaMemGetInfo(free_bytes, total_bytes);
}

void *__wrap_dlopen(const char *name, int flags) {
    libraries_opened++;
    return __real_dlopen(nccl_is_missing ? "/nowhere/libnccl.so.2" : name, flags);
}

static ncclResult_t give_old_version(int *version) {
    *version = NCCL_VERSION(2, 12, 7);
    return ncclSuccess;
}

void *__wrap_dlsym(void *library, const char *name) {
    bool replaced = nccl_is_old && strcmp(name, "ncclGetVersion") == 0;
    return replaced ? (void *)give_old_version : __real_dlsym(library, name);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void keep_note(void *user, infer_log_level level, const char *line) {
    (void)user;
    if (level == INFER_LOG_NOTE)
        snprintf(notes + strlen(notes), sizeof notes - strlen(notes), "%s\n", line);
}

static int reset(void **state) {
    (void)state;
    old_gpus = 0;
    nccl_is_missing = nccl_is_old = false;
    driver_version = 0;
    card_bytes = 0;
    libraries_opened = 0;
    notes[0] = '\0';
    return 0;
}

static const backend *cuda(void) {
    infer_error error;
    const backend *found = cuda_backend(&error);
    assert_ok(found, &error);
    return found;
}

/* `wanted` has a digit for each rank: its GPU. */
static void check_gpus(const int *gpus, int gpu_count, const char *wanted) {
    const infer_callbacks callbacks = {.log = keep_note};
    group_options options = {(int)strlen(wanted), .gpus = gpus, gpu_count, &callbacks};
    infer_error error;
    device_group *group = cuda()->open(&options, &error);
    assert_ok(group, &error);
    for (int rank = 0; rank < options.ranks; rank++) {
        int gpu = wanted[rank] - '0';
        char name[64];
        snprintf(name, sizeof name, "Simulated GPU (GPU %d, PCI 0000:%02x:00.0)", gpu, gpu + 1);
        device_facts facts;
        cuda()->describe(group, rank, &facts);
        assert_int_equal(facts.memory_id, gpu);
        assert_string_equal(facts.name, name);
        assert_true(facts.free_bytes > 0);
    }
    cuda()->close(group);
}

static void check_refusal(int ranks, const int *gpus, int gpu_count, const char *reason) {
    infer_error error;
    assert_null(cuda()->open(&(group_options){ranks, .gpus = gpus, gpu_count}, &error));
    assert_contains(error.message, reason);
}

TEST(ranks_take_the_gpus_in_order) {
    check_gpus(NULL, 0, "012");
    check_gpus((int[]){5, 2, 7}, 3, "52");
    assert_string_equal(notes, "");
}

TEST(ranks_share_gpus_with_a_note) {
    check_gpus((int[]){4, 1}, 2, "41414");
    assert_contains(notes, "5 ranks share 2 GPUs");
}

TEST(bad_numbers_are_refused) {
    check_refusal(1, (int[]){0, 8}, 2, "there is no GPU 8: CUDA sees 8");
    check_refusal(1, (int[]){-1}, 1, "there is no GPU -1");
    check_refusal(2, (int[]){3, 3}, 2, "GPU 3 is named twice");
}

TEST(old_gpus_are_refused_by_name) {
    old_gpus = 1;
    check_refusal(1, (int[]){0}, 1, "GPU 0 (Simulated GPU) is sm_75");
    check_gpus(NULL, 0, "12");
    assert_contains(notes, "GPU 0 (Simulated GPU) is sm_75");
    old_gpus = ~0U;
    infer_error error;
    assert_null(cuda_backend(&error));
    assert_contains(error.message, "needs sm_80");
}

TEST(an_old_driver_is_refused_with_both_versions) {
    driver_version = 11080;
    infer_error error;
    assert_null(cuda_backend(&error));
    assert_contains(error.message, "driver is for CUDA 11.8, and infer was built with CUDA ");
    assert_contains(error.message, "update the driver");
}

static void check_cpu_note(const char *note) {
    notes[0] = '\0';
    infer_engine_options options = exact_options();
    options.device = INFER_DEVICE_AUTO;
    options.float32 = false;
    options.callbacks.log = keep_note;
    test_engine llm = test_engine_open(DENSE, 1, &options);
    test_engine_close(&llm);
    assert_contains(notes, note);
}

TEST(an_engine_that_falls_back_to_the_cpu_says_why) {
    old_gpus = ~0U;
    check_cpu_note("using the CPU: GPU 7 (Simulated GPU) is sm_75, and infer needs sm_80 (Ampere)");
    driver_version = 11080;
    check_cpu_note("using the CPU: the NVIDIA driver is for CUDA 11.8, and infer was built with");
}

static uint64_t mebibytes_left(size_t card_gibibytes, int ranks) {
    card_bytes = card_gibibytes << 30;
    infer_error error;
    device_group *group = cuda()->open(&(group_options){.ranks = ranks}, &error);
    assert_ok(group, &error);
    device_facts facts;
    cuda()->describe(group, 0, &facts);
    cuda()->close(group);
    return facts.free_bytes >> 20;
}

TEST(nccl_is_left_more_of_a_larger_gpu) {
    assert_int_equal(mebibytes_left(12, 1) - mebibytes_left(12, 2), 768);
    assert_int_equal(mebibytes_left(80, 1) - mebibytes_left(80, 2), 2560);
}

TEST(only_several_gpus_need_nccl) {
    nccl_is_missing = true;
    check_gpus(NULL, 0, "0");
    check_gpus((int[]){0}, 1, "00");
    assert_int_equal(libraries_opened, 0);
    check_refusal(2, NULL, 0, "/nowhere/libnccl.so.2");
    check_refusal(2, NULL, 0, "install NCCL");
}

TEST(an_old_nccl_is_refused_with_its_file_and_version) {
    nccl_is_old = true;
    check_refusal(2, NULL, 0, "cuda_devices_test is NCCL 2.12.7; install NCCL 2.18 or later");
}

static void check_oneshot_refusal(int ranks, int gpu_count, const char *reason) {
    group_options options = {ranks, .gpus = (int[]){0}, gpu_count, .switches.oneshot = true};
    infer_error error;
    assert_null(cuda()->open(&options, &error));
    assert_int_equal(error.status, INFER_ERROR_UNSUPPORTED);
    assert_contains(error.message, reason);
}

TEST(oneshot_refuses_ranks_that_could_wait_for_ever) {
    check_oneshot_refusal(9, 0, "at most 8 ranks");
    check_oneshot_refusal(5, 1, "CUDA_DEVICE_MAX_CONNECTIONS=10");
}

TEST(blocking_launches_are_refused_where_kernels_wait_for_each_other) {
    setenv("CUDA_LAUNCH_BLOCKING", "1", true);
    check_refusal(2, NULL, 0, "CUDA_LAUNCH_BLOCKING");
    check_oneshot_refusal(2, 1, "CUDA_LAUNCH_BLOCKING");
    check_gpus((int[]){0}, 1, "00");
    unsetenv("CUDA_LAUNCH_BLOCKING");
}

TEST(the_callers_device_stays_set) {
    assert_int_equal(cudaSetDevice(6), cudaSuccess);
    check_gpus(NULL, 0, "01");
    int gpu;
    assert_int_equal(cudaGetDevice(&gpu), cudaSuccess);
    assert_int_equal(gpu, 6);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(ranks_take_the_gpus_in_order, reset),
        cmocka_unit_test_setup(ranks_share_gpus_with_a_note, reset),
        cmocka_unit_test_setup(bad_numbers_are_refused, reset),
        cmocka_unit_test_setup(old_gpus_are_refused_by_name, reset),
        cmocka_unit_test_setup(an_old_driver_is_refused_with_both_versions, reset),
        cmocka_unit_test_setup(an_engine_that_falls_back_to_the_cpu_says_why, reset),
        cmocka_unit_test_setup(nccl_is_left_more_of_a_larger_gpu, reset),
        cmocka_unit_test_setup(only_several_gpus_need_nccl, reset),
        cmocka_unit_test_setup(an_old_nccl_is_refused_with_its_file_and_version, reset),
        cmocka_unit_test_setup(oneshot_refuses_ranks_that_could_wait_for_ever, reset),
        cmocka_unit_test_setup(blocking_launches_are_refused_where_kernels_wait_for_each_other,
                               reset),
        cmocka_unit_test_setup(the_callers_device_stays_set, reset),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
