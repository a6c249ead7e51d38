/* The engine, as a program that embeds it meets it. */
#include <dirent.h>
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "test_engine.h"

enum { PROMPT = 100, NEW_TOKENS = 12, PATIENCE = 3000, NAP_MICROSECONDS = 10000 };

static int32_t prompt[PROMPT];

static test_engine open_dense(int tp, int sequences) {
    infer_engine_options options = exact_options();
    options.max_sequences = sequences;
    options.threads = 2 * tp;
    return test_engine_open(DENSE, tp, &options);
}

/* ---- Threads ---- */

typedef struct {
    infer_engine *engine;
    infer_request_options options;
    answer answer;
    infer_status status;
} caller;

static bool keep_token(void *user, const infer_output *output) {
    answer *kept = user;
    kept->tokens[kept->count++] = output->token;
    kept->finish = output->finish;
    return true;
}

static void *call(void *argument) {
    caller *self = argument;
    infer_error error;
    self->status = infer_generate(self->engine, &self->options, keep_token, &self->answer, &error);
    return NULL;
}

TEST(two_engines_serve_many_threads) {
    enum { CALLERS = 8 };
    test_engine benches[] = {open_dense(2, 3), open_dense(3, 3)};
    caller callers[CALLERS];
    pthread_t threads[CALLERS];
    for (int i = 0; i < CALLERS; i++) {
        callers[i] = (caller){.engine = benches[i % 2].engine,
                              .options = plain_request(prompt + i, 30, NEW_TOKENS)};
        assert_int_equal(pthread_create(&threads[i], NULL, call, &callers[i]), 0);
    }
    for (int i = 0; i < CALLERS; i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(callers[i].status, INFER_OK);
        answer other = test_engine_run(&benches[(i + 1) % 2], &callers[i].options);
        assert_same_tokens(&callers[i].answer, &other);
    }
    test_engine_close(&benches[0]);
    test_engine_close(&benches[1]);
}

/* Holds the engine inside its first step. */
typedef struct {
    sem_t reached, resume;
} gate;

static void wait_at_gate(void *user, size_t position, const float *logits) {
    (void)logits;
    gate *self = user;
    if (position == 0) {
        sem_post(&self->reached);
        sem_wait(&self->resume);
    }
}

TEST(a_long_prompt_is_cancelled_within_one_step) {
    enum { STEP = 10 };
    infer_engine_options options = exact_options();
    options.step_tokens = STEP;
    test_engine llm = test_engine_open(DENSE, 2, &options);
    gate held;
    sem_init(&held.reached, 0, 0);
    sem_init(&held.resume, 0, 0);
    infer_request_options slow = plain_request(prompt, PROMPT, 1);
    slow.read_logits = wait_at_gate;
    slow.read_logits_user = &held;
    infer_request *request = test_engine_submit(&llm, &slow);
    sem_wait(&held.reached);

    const infer_output *output;
    infer_error error;
    assert_int_equal(infer_request_next(request, 1, &output, &error), INFER_TIMEOUT);
    infer_request_cancel(request);
    assert_int_equal(infer_request_next(request, -1, &output, &error), INFER_CANCELLED);
    sem_post(&held.resume);
    infer_request_close(request);
    assert_int_equal(test_engine_stats(&llm).prefill_tokens, STEP);

    infer_request_options next = plain_request(prompt, 3, NEW_TOKENS);
    assert_int_equal(test_engine_run(&llm, &next).count, NEW_TOKENS);
    test_engine_close(&llm);
}

/* ---- Resources ---- */

static int count_entries(const char *path) {
    DIR *folder = opendir(path);
    assert_ok(folder, &(infer_error){.message = "/proc is missing"});
    int count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static int count_mappings(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    int count = 0;
    for (int c; (c = fgetc(maps)) != EOF;)
        count += c == '\n';
    fclose(maps);
    return count;
}

static void open_use_and_close(void) {
    test_engine llm = open_dense(2, 2);
    infer_request_options request = plain_request(prompt, 3, 2);
    test_engine_run(&llm, &request);
    test_engine_close(&llm);
}

TEST(a_hundred_engines_leave_nothing_behind) {
    /* The C library keeps a few stacks and blocks for reuse, so a leak is what grows by round. */
    enum { ROUNDS = 100, WARM_UP = 5, BYTES_A_ROUND = 256 };
    int threads = count_entries("/proc/self/task"), files = count_entries("/proc/self/fd");
    for (int i = 0; i < WARM_UP; i++)
        open_use_and_close();
    size_t heap = mallinfo2().uordblks;
    int mappings = count_mappings();
    for (int i = 0; i < ROUNDS; i++)
        open_use_and_close();
    /* A joined thread can linger in /proc for a moment. */
    for (int i = 0; i < PATIENCE && count_entries("/proc/self/task") > threads; i++)
        usleep(NAP_MICROSECONDS);
    assert_in_range(count_entries("/proc/self/task"), 0, threads);
    assert_int_equal(count_entries("/proc/self/fd"), files);
    assert_in_range(mallinfo2().uordblks, 0, heap + (size_t)ROUNDS * BYTES_A_ROUND);
    assert_in_range(count_mappings(), 0, mappings + ROUNDS - 1);
}

TEST(an_idle_engine_neither_spins_nor_polls) {
    test_engine llm = open_dense(2, 1);
    infer_request_options request = plain_request(prompt, 3, 2);
    test_engine_run(&llm, &request);
    assert_true(other_threads_fall_asleep());
    test_engine_close(&llm);
}

/* ---- Limits ---- */

static void check_refused(const test_engine *llm, infer_request_options options, const char *part) {
    infer_request *request;
    infer_error error;
    assert_int_equal(infer_request_submit(llm->engine, &options, &request, &error),
                     INFER_ERROR_ARGUMENT);
    assert_null(request);
    assert_contains(error.message, part);
}

TEST(a_prompt_is_never_cut_and_a_full_context_is_reported) {
    infer_engine_options options = exact_options();
    options.max_context = 20;
    test_engine llm = test_engine_open(DENSE, 1, &options);
    check_refused(&llm, plain_request(prompt, 21, 0), "21 tokens, and the context holds 20");
    check_refused(&llm, plain_request(prompt, 20, 1), "with the reply");
    check_refused(&llm, plain_request(prompt, 0, 1), "empty");
    check_refused(&llm, plain_request((int32_t[]){-1}, 1, 1), "token -1");
    infer_request_options endless = plain_request(prompt, 17, -1);
    answer cut = test_engine_run(&llm, &endless);
    assert_int_equal(cut.count, 3);
    assert_int_equal(cut.finish, INFER_FINISH_CONTEXT);
    test_engine_close(&llm);
}

TEST(an_older_and_shorter_struct_gets_defaults_for_the_rest) {
    test_engine llm = open_dense(1, 1);
    infer_request_options whole = plain_request(prompt, 5, NEW_TOKENS), older;
    memset(&older, 0xff, sizeof older);
    infer_request_options_init(&older, offsetof(infer_request_options, temperature), NULL);
    assert_int_equal(older.top_k, -1);
    older.tokens = prompt;
    older.token_count = 5;
    older.max_tokens = NEW_TOKENS;
    answer wanted = test_engine_run(&llm, &whole), got = test_engine_run(&llm, &older);
    assert_same_tokens(&got, &wanted);
    test_engine_close(&llm);
}

TEST(a_newer_struct_works_until_it_sets_what_this_library_lacks) {
    test_engine llm = open_dense(1, 1);
    struct {
        infer_engine_options known;
        int later;
    } newer = {.later = 1};
    infer_engine_options_init(&newer.known, sizeof newer);
    newer.known.device = INFER_DEVICE_CPU;
    newer.known.random_weights = true;
    infer_engine *engine;
    infer_error error;
    assert_ok(!infer_engine_open(llm.plan, &newer.known, &engine, &error), &error);
    infer_engine_close(engine);
    newer.later = 1;
    assert_int_equal(infer_engine_open(llm.plan, &newer.known, &engine, &error),
                     INFER_ERROR_UNSUPPORTED);
    test_engine_close(&llm);
}

TEST(a_request_that_a_trial_holds_back_can_be_closed) {
    test_engine llm = open_dense(1, 2);
    infer_engine_begin_trial(llm.engine, 2, false);
    infer_request_options options = plain_request(prompt, 5, NEW_TOKENS);
    infer_request *held = test_engine_submit(&llm, &options);
    const infer_output *output;
    infer_error error;
    assert_int_equal(infer_request_next(held, 50, &output, &error), INFER_TIMEOUT);
    infer_request_close(held);
    assert_int_equal(test_engine_stats(&llm).waiting, 0);
    test_engine_close(&llm);
}

TEST(options_that_skipped_their_init_are_refused) {
    test_engine llm = open_dense(1, 1);
    infer_plan *plan;
    infer_engine *engine;
    infer_request *request;
    infer_error error;
    assert_int_equal(infer_plan_create(llm.model, &(infer_plan_options){.tp = 2}, &plan, &error),
                     INFER_ERROR_ARGUMENT);
    assert_int_equal(
        infer_engine_open(llm.plan, &(infer_engine_options){.threads = 1}, &engine, &error),
        INFER_ERROR_ARGUMENT);
    infer_request_options bare = {.tokens = prompt, .token_count = 5};
    assert_int_equal(infer_request_submit(llm.engine, &bare, &request, &error),
                     INFER_ERROR_ARGUMENT);
    assert_contains(error.message, "init function");
    test_engine_close(&llm);
}

int main(void) {
    for (int i = 0; i < PROMPT; i++)
        prompt[i] = 2 * i + 5;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_engines_serve_many_threads),
        cmocka_unit_test(a_long_prompt_is_cancelled_within_one_step),
        cmocka_unit_test(a_hundred_engines_leave_nothing_behind),
        cmocka_unit_test(an_idle_engine_neither_spins_nor_polls),
        cmocka_unit_test(a_prompt_is_never_cut_and_a_full_context_is_reported),
        cmocka_unit_test(an_older_and_shorter_struct_gets_defaults_for_the_rest),
        cmocka_unit_test(a_newer_struct_works_until_it_sets_what_this_library_lacks),
        cmocka_unit_test(a_request_that_a_trial_holds_back_can_be_closed),
        cmocka_unit_test(options_that_skipped_their_init_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
