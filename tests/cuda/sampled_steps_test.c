/* Whatever its sampling, a decode step is one graph, runs ahead, and reads back only its results.
 */
#include <cuda_runtime_api.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/numbers.h"
#include "engine/engine.h"
#include "given_drafts.h"
#include "sim.h"
#include "test_engine.h"

enum { BATCH = 64, RANKS = 8, PROMPT_LENGTH = 20, REPLY = 12 };

static atomic_size_t bytes_read_back;
static atomic_int steps_in_flight, steps_run_ahead;

// NOLINTBEGIN(*-reserved-identifier, cert-dcl*): the linker's names
__typeof__(cudaMemcpyAsync) __real_cudaMemcpyAsync, __wrap_cudaMemcpyAsync;
__typeof__(runtime_start) __real_runtime_start, __wrap_runtime_start;
__typeof__(runtime_finish) __real_runtime_finish, __wrap_runtime_finish;

cudaError_t __wrap_cudaMemcpyAsync(void *to, const void *from, size_t bytes,
                                   enum cudaMemcpyKind kind, cudaStream_t stream) {
    bytes_read_back += kind == cudaMemcpyHostToDevice ? 0 : bytes;
    return __real_cudaMemcpyAsync(to, from, bytes, kind, stream);
}

bool __wrap_runtime_start(runtime *self, const flat_batch *step, infer_error *error) {
    steps_run_ahead += steps_in_flight++ > 0;
    return __real_runtime_start(self, step, error);
}

bool __wrap_runtime_finish(runtime *self, step_results *results, infer_error *error) {
    steps_in_flight--;
    return __real_runtime_finish(self, results, error);
}
// NOLINTEND(*-reserved-identifier, cert-dcl*)

static test_engine open_speculating(int tp, int sequences, infer_speculate mode,
                                    const infer_plan *draft) {
    static const char model[] =
        "{\"model_type\": \"qwen3\", \"num_hidden_layers\": 1, \"vocab_size\": 300,"
        "\"hidden_size\": 32, \"intermediate_size\": 32, \"head_dim\": 64,"
        "\"num_attention_heads\": 2, \"num_key_value_heads\": 1, \"max_position_embeddings\": 64}";
    infer_engine_options options = exact_options();
    options.device = INFER_DEVICE_CUDA;
    options.float32 = false;
    options.max_sequences = sequences;
    options.speculate = mode;
    options.draft_model = draft;
    options.draft_tokens = draft ? 3 : 0;
    steps_run_ahead = 0;
    return test_engine_open(model, tp, &options);
}

static test_engine open_on_gpus(int tp, int sequences) {
    return open_speculating(tp, sequences, INFER_SPECULATE_OFF, NULL);
}

/* Prompts of one token, so that every step has the shape of a decode step. */
static void run_batch(const test_engine *llm, int steps) {
    infer_request *requests[BATCH];
    infer_engine_begin_trial(llm->engine, BATCH, false);
    for (int32_t i = 0; i < BATCH; i++) {
        infer_request_options request = plain_request(&i, 1, steps);
        request.temperature = 0.8F;
        request.top_p = 0.9F;
        request.repetition_penalty = 1.1F;
        request.frequency_penalty = 0.5F;
        request.seed = i;
        requests[i] = test_engine_submit(llm, &request);
    }
    for (int i = 0; i < BATCH; i++)
        assert_int_equal(read_answer(requests[i]).count, steps);
    infer_engine_end_trial(llm->engine, &(infer_trial){.size = sizeof(infer_trial)});
}

TEST(top_p_and_penalties_on_eight_ranks_are_one_graph_each) {
    test_engine llm = open_on_gpus(RANKS, BATCH);
    run_batch(&llm, 1); /* it captures the graph */
    sim_trace before = sim_get_trace();
    bytes_read_back = 0;
    run_batch(&llm, 1);
    sim_trace after = sim_get_trace();
    assert_int_equal(after.graph_launches - before.graph_launches, RANKS);
    assert_int_equal(after.launches - before.launches, 0);
    assert_int_equal(after.collectives - before.collectives, 0);
    assert_int_equal(bytes_read_back, BATCH * sizeof(int32_t));
    test_engine_close(&llm);
}

static int no_drafts(void *user, history past, int32_t *drafts, int most) {
    (void)user, (void)past, (void)most;
    *drafts = 0;
    return 0;
}

/* The second run takes the slot and the prefix of the first. With a source of drafts it waits for
 * each step, and so the host knows every token. */
static answer check_running_ahead(const infer_request_options *request, int tp) {
    test_engine llm = open_on_gpus(tp, 1);
    bytes_read_back = 0;
    answer ahead = test_engine_run(&llm, request);
    assert_int_equal(steps_run_ahead, REPLY - 1);
    assert_int_equal(bytes_read_back,
                     REPLY * (request->logprobs < 0 ? sizeof(int32_t) : sizeof(scored_token)));
    give_drafts(llm.engine, no_drafts, NULL);
    answer waiting = test_engine_run(&llm, request);
    assert_int_equal(steps_run_ahead, REPLY - 1);
    assert_int_equal(waiting.cached_tokens, PAGE_TOKENS);
    assert_same_tokens(&ahead, &waiting);
    assert_memory_equal(ahead.logprobs + 1, waiting.logprobs + 1, (REPLY - 1) * sizeof(float));
    test_engine_close(&llm);
    return ahead;
}

static const int32_t PROMPT[PROMPT_LENGTH] = {5, 250, 17, 99, 3};

/* Only REPLY tokens have a chance, and none comes twice. */
TEST(penalties_count_a_token_that_the_host_has_not_seen) {
    infer_logit_bias biases[REPLY];
    for (int i = 0; i < REPLY; i++)
        biases[i] = (infer_logit_bias){25 * i + 1, 50};
    infer_request_options request = plain_request(PROMPT, PROMPT_LENGTH, REPLY);
    request.temperature = 1;
    request.seed = 1;
    request.top_k = 100;
    request.top_p = 0.99F;
    request.presence_penalty = 1000;
    request.logprobs = 2;
    request.logit_bias = biases;
    request.logit_bias_count = REPLY;
    answer got = check_running_ahead(&request, 2);
    unsigned seen = 0;
    for (int i = 0; i < REPLY; i++) {
        assert_int_equal(got.tokens[i] % 25, 1);
        seen |= 1U << got.tokens[i] / 25;
    }
    assert_int_equal(seen, (1U << REPLY) - 1);
}

TEST(bad_words_ban_a_token_after_one_that_the_host_has_not_seen) {
    static const char bans[] = "{\"bad_words_ids\": [[7, 7, 7], [8, 8], [7, 8, 7], [9, 8]]}";
    static const int32_t wanted[REPLY] = {7, 7, 8, 9, 7, 7, 8, 9, 7, 7, 8, 9};
    scratch_write("generation_config.json", bans, strlen(bans));
    infer_request_options request = plain_request(PROMPT, PROMPT_LENGTH, REPLY);
    request.logit_bias = (const infer_logit_bias[]){{7, 100}, {8, 70}, {9, 40}};
    request.logit_bias_count = 3;
    answer got = check_running_ahead(&request, 1);
    assert_memory_equal(got.tokens, wanted, sizeof wanted);
}

TEST(steps_run_ahead_until_drafts_are_worth_waiting_for) {
    enum { LONGER = 40 };
    static const int32_t prompt[] = {5};
    infer_request_options request = plain_request(prompt, 1, REPLY);
    request.repetition_penalty = 1000;
    test_engine llm = open_speculating(1, 1, INFER_SPECULATE_DEFAULT, NULL);
    assert_int_equal(test_engine_run(&llm, &request).draft_tokens, 0);
    assert_int_equal(steps_run_ahead, REPLY - 1);
    test_engine_close(&llm);

    request = plain_request(prompt, 1, LONGER);
    request.logit_bias = &(infer_logit_bias){7, 100};
    request.logit_bias_count = 1;
    llm = open_speculating(1, 1, INFER_SPECULATE_NGRAM, NULL);
    answer repeated = test_engine_run(&llm, &request);
    assert_int_equal(repeated.count, LONGER);
    assert_true(repeated.accepted_tokens > LONGER / 2);
    assert_in_range(steps_run_ahead, 1, LONGER / 4);
    test_engine_close(&llm);
}

TEST(a_draft_model_shares_the_gpus) {
    static const int32_t prompt[] = {5, 6, 7};
    infer_request_options request = plain_request(prompt, COUNT_OF(prompt), 1 + REPLY);
    request.temperature = 0.8F;
    request.seed = 1;
    request.frequency_penalty = 0.5F;
    test_engine plain = open_on_gpus(2, 1),
                llm = open_speculating(2, 1, INFER_SPECULATE_AUTO, plain.plan);
    answer wanted = test_engine_run(&plain, &request), got = test_engine_run(&llm, &request);
    assert_same_tokens(&got, &wanted);
    assert_int_equal(got.accepted_tokens, REPLY * 3 / 4);
    test_engine_close(&llm);
    test_engine_close(&plain);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(top_p_and_penalties_on_eight_ranks_are_one_graph_each),
        cmocka_unit_test(penalties_count_a_token_that_the_host_has_not_seen),
        cmocka_unit_test(bad_words_ban_a_token_after_one_that_the_host_has_not_seen),
        cmocka_unit_test(steps_run_ahead_until_drafts_are_worth_waiting_for),
        cmocka_unit_test(a_draft_model_shares_the_gpus),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
