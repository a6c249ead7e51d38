/* Opening an engine: what it reads, what it reports, and the memory that it works out first. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "checkpoint/safetensors.h"
#include "test_engine.h"

#define FOLDER SOURCE_ROOT "/tests/fixtures/models/qwen3-moe"

enum { MOST_READS = 256 };

static struct { const char *start, *end; } reads[MOST_READS];
static int read_count;
static int read_before_a_copy_ended; /* how many */

/* The linker sends the loader's calls here. Both are only advice, so they need not be passed on. */
void note_prefetch(const char *data, size_t bytes) __asm__("__wrap_safetensors_prefetch");
void note_release(const void *data, size_t bytes) __asm__("__wrap_safetensors_release");

void note_prefetch(const char *data, size_t bytes) {
    if (read_count == MOST_READS)
        return;
    reads[read_count].start = data;
    reads[read_count++].end = data + bytes;
}

void note_release(const void *data, size_t bytes) {
    (void)data, (void)bytes;
    if (read_before_a_copy_ended == 0)
        read_before_a_copy_ended = read_count;
}

static size_t stored_bytes(int *tensors) {
    arena memory = {0};
    safetensors file = {0};
    infer_error error;
    assert_ok(safetensors_open(&file, &memory, FOLDER "/model.safetensors", &error), &error);
    size_t bytes = 0;
    for (int i = 0; i < file.count; i++)
        bytes += file.tensors[i].bytes;
    *tensors = file.count;
    safetensors_close(&file);
    arena_free(&memory);
    return bytes;
}

TEST(each_tensor_is_asked_for_once_whole_and_ahead_of_time) {
    infer_engine_options options = exact_options();
    options.random_weights = false;
    test_engine llm = test_engine_open_folder(FOLDER, 1, &options);
    test_engine_close(&llm);
    size_t asked = 0;
    for (int i = 0; i < read_count; i++) {
        asked += (size_t)(reads[i].end - reads[i].start);
        for (int j = 0; j < i; j++)
            assert_true(reads[j].end <= reads[i].start || reads[i].end <= reads[j].start);
    }
    int tensors;
    assert_int_equal(asked, stored_bytes(&tensors));
    assert_int_equal(read_count, tensors);
    assert_int_equal(read_before_a_copy_ended, tensors);
}

/* One rank has this head in several chunks, and each of the others has its part in one. */
TEST(a_matrix_of_several_chunks_arrives_whole) {
    static const char wide[] =
        "{\"model_type\": \"llama\", \"vocab_size\": 100000, \"hidden_size\": 32,"
        "\"intermediate_size\": 32, \"num_attention_heads\": 2, \"num_hidden_layers\": 1,"
        "\"max_position_embeddings\": 64}";
    infer_engine_options options = exact_options();
    infer_request_options request = plain_request((int32_t[]){99999, 70000, 3}, 3, 8);
    request.logprobs = 0;
    test_engine whole = test_engine_open(wide, 1, &options),
                split = test_engine_open(wide, 4, &options);
    answer wanted = test_engine_run(&split, &request), got = test_engine_run(&whole, &request);
    assert_same_tokens(&got, &wanted);
    assert_float_equal(got.logprobs[0], wanted.logprobs[0], 1e-4F);
    test_engine_close(&whole);
    test_engine_close(&split);
}

/* ---- Callbacks ---- */

typedef struct {
    pthread_t caller;
    bool cancels;
    bool in_order; /* on the caller's thread, and never going back */
    uint64_t done, total;
    char warning[sizeof(infer_error)];
} listener;

static void hear_line(void *user, infer_log_level level, const char *line) {
    listener *self = user;
    self->in_order &= pthread_equal(pthread_self(), self->caller) != 0;
    if (level == INFER_LOG_WARNING)
        snprintf(self->warning, sizeof self->warning, "%s", line);
}

static bool hear_progress(void *user, uint64_t done, uint64_t total) {
    listener *self = user;
    self->in_order &= pthread_equal(pthread_self(), self->caller) && done >= self->done;
    self->done = done;
    self->total = total;
    return !self->cancels || done == 0;
}

TEST(logs_and_progress_reach_the_caller_who_can_cancel) {
    listener heard = {.caller = pthread_self(), .in_order = true};
    infer_engine_options options = exact_options();
    options.max_context = 300;
    options.callbacks = (infer_callbacks){hear_line, hear_progress, &heard};
    test_engine llm = test_engine_open(MOE, 3, &options);
    assert_true(heard.in_order && heard.total > 0);
    assert_int_equal(heard.done, heard.total);
    assert_contains(heard.warning, "made for 256 tokens");

    heard.cancels = true;
    infer_engine *engine;
    infer_error error;
    assert_int_equal(infer_engine_open(llm.plan, &options, &engine, &error), INFER_CANCELLED);
    assert_null(engine);
    test_engine_close(&llm);
}

/* ---- Memory ---- */

TEST(too_little_memory_is_found_before_loading) {
    infer_engine_options options = exact_options();
    test_engine llm = test_engine_open(DENSE, 1, &options);
    listener heard = {0};
    options.callbacks = (infer_callbacks){.progress = hear_progress, .user = &heard};
    options.kv_memory = infer_engine_describe(llm.engine)->ranks[0].kv_bytes / 4;
    options.max_context = 65;
    infer_engine *engine;
    infer_error error;
    assert_int_equal(infer_engine_open(llm.plan, &options, &engine, &error), INFER_ERROR_MEMORY);
    assert_contains(error.message, "--max-context 64 fits");
    assert_int_equal(heard.total, 0);

    options.max_context = 64;
    assert_ok(!infer_engine_open(llm.plan, &options, &engine, &error), &error);
    assert_int_equal(infer_engine_describe(engine)->ranks[0].kv_bytes, options.kv_memory);
    infer_engine_close(engine);
    test_engine_close(&llm);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_tensor_is_asked_for_once_whole_and_ahead_of_time),
        cmocka_unit_test(a_matrix_of_several_chunks_arrives_whole),
        cmocka_unit_test(logs_and_progress_reach_the_caller_who_can_cancel),
        cmocka_unit_test(too_little_memory_is_found_before_loading),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
