/* What models with windows or recurrent layers take from the cache, and how much a pool holds. */
#include <string.h>

#include "base/numbers.h"
#include "test_engine.h"

enum { PAGE = 16, CONTEXT = 1024, REPLY = 40, MOST_AGAIN = 2 * PAGE - 1 };

static const char *const MODELS[] = {HYBRID,       DELTANET, MOSTLY_WINDOWED,
                                     ALL_WINDOWED, CHUNKED,  GEMMA};

static int32_t talk[CONTEXT];

static void write_text(int first, int end, int seed) {
    for (int i = first; i < end; i++)
        talk[i] = (seed * 37 + i * (i + seed)) % TEST_VOCABULARY;
}

static infer_engine_options options_for(int sequences) {
    infer_engine_options options = exact_options();
    options.threads = 1;
    options.max_context = CONTEXT;
    options.max_sequences = sequences;
    options.step_tokens = 64;
    return options;
}

static infer_request_options request_for(int length, int reply) {
    infer_request_options request = plain_request(talk, (size_t)length, reply);
    request.logprobs = 0;
    return request;
}

/* The answer must be, bit for bit, that of an engine which has seen nothing before. */
static answer ask(const test_engine *llm, const char *model, int length) {
    infer_request_options request = request_for(length, REPLY);
    answer got = test_engine_run(llm, &request);
    infer_engine_options options = options_for(1);
    options.saved_states = 0;
    test_engine fresh = test_engine_open(model, infer_plan_describe(llm->plan)->tp, &options);
    answer wanted = test_engine_run(&fresh, &request);
    test_engine_close(&fresh);
    assert_same_tokens(&got, &wanted);
    assert_memory_equal(got.logprobs, wanted.logprobs, REPLY * sizeof *got.logprobs);
    return got;
}

/* Uses every page and state, so that from now on only what is worth keeping stays. */
static void fill_cache(const test_engine *llm) {
    for (int seed = 100; seed < 100 + 2 * infer_engine_describe(llm->engine)->kv_pages; seed++) {
        write_text(0, PAGE, seed);
        infer_request_options request = request_for(PAGE, 0);
        test_engine_run(llm, &request);
    }
}

TEST(a_turn_goes_on_from_the_last_page_of_the_reply) {
    for (size_t m = 0; m < COUNT_OF(MODELS); m++) {
        infer_engine_options options = options_for(1);
        test_engine llm = test_engine_open(MODELS[m], 3, &options);
        int length = 0;
        for (int turn = 0; turn < 3; turn++) {
            int said = turn == 0 ? 150 : 21, known = MAX(length - 1, 0) / PAGE * PAGE;
            write_text(length, length + said, turn);
            length += said;
            answer got = ask(&llm, MODELS[m], length);
            assert_int_equal(got.cached_tokens, known);
            memcpy(talk + length, got.tokens, REPLY * sizeof *talk);
            length += REPLY;
        }
        test_engine_close(&llm);
    }
}

TEST(a_turn_that_rewrites_the_end_of_the_last_prompt_goes_on_from_before_that) {
    for (size_t m = 0; m < COUNT_OF(MODELS); m++) {
        infer_engine_options options = options_for(1);
        test_engine llm = test_engine_open(MODELS[m], 1, &options);
        fill_cache(&llm);
        int length = 161;
        write_text(0, length, 1);
        ask(&llm, MODELS[m], length);
        for (int rewritten = 1; rewritten <= PAGE; rewritten += 5, length += 75) {
            write_text(length - rewritten, length + 75, 1 + rewritten);
            assert_in_range(ask(&llm, MODELS[m], length + 75).cached_tokens, length - MOST_AGAIN,
                            length - rewritten);
        }
        test_engine_close(&llm);
    }
}

TEST(a_system_prompt_is_read_at_most_twice_and_only_under_its_own_tokens) {
    enum { SYSTEM = 20 * PAGE, QUESTION = 12 * PAGE };
    for (size_t m = 0; m < COUNT_OF(MODELS); m++) {
        infer_engine_options options = options_for(1);
        test_engine llm = test_engine_open(MODELS[m], 1, &options);
        fill_cache(&llm);
        write_text(0, SYSTEM, 1);
        for (int user = 0; user < 6; user++) {
            write_text(SYSTEM, SYSTEM + QUESTION, 2 + user);
            infer_request_options request = request_for(SYSTEM + QUESTION, REPLY);
            answer got = user == 5 ? ask(&llm, MODELS[m], SYSTEM + QUESTION)
                                   : test_engine_run(&llm, &request);
            /* A chunk starts two pages before its end, which is too near for a checkpoint. */
            int least = MODELS[m] == CHUNKED ? SYSTEM - 2 * PAGE : SYSTEM;
            assert_in_range(got.cached_tokens, user < 2 ? 0 : least, SYSTEM);
        }
        talk[0]++;
        assert_int_equal(ask(&llm, MODELS[m], SYSTEM + QUESTION).cached_tokens, 0);
        test_engine_close(&llm);
    }
}

TEST(prompts_that_arrive_together_read_their_common_start_once) {
    enum { COUNT = 4, COMMON = 10 * PAGE + 3 };
    for (size_t m = 0; m < COUNT_OF(MODELS); m++) {
        infer_engine_options options = options_for(COUNT);
        test_engine llm = test_engine_open(MODELS[m], 2, &options);
        /* First as the choices of one prompt, and then each with a question of its own. */
        for (int own = 0; own <= 90; own += 90) {
            write_text(0, COMMON, own);
            infer_engine_begin_trial(llm.engine, COUNT, false);
            infer_request *requests[COUNT];
            for (int i = 0; i < COUNT; i++) {
                write_text(COMMON, COMMON + own, i);
                infer_request_options request = request_for(COMMON + own, 3);
                requests[i] = test_engine_submit(&llm, &request);
            }
            for (int i = 0; i < COUNT; i++)
                assert_int_equal(read_answer(requests[i]).cached_tokens,
                                 i ? COMMON / PAGE * PAGE : 0);
        }
        test_engine_close(&llm);
    }
}

/* ---- Memory ---- */

static infer_fit fit_of(const test_engine *llm, const infer_engine_options *options,
                        uint64_t bytes) {
    infer_fit fit = {.size = sizeof fit};
    infer_error error;
    assert_ok(!infer_plan_fit(llm->plan, options, bytes, &fit, &error), &error);
    return fit;
}

TEST(windows_on_half_the_layers_nearly_double_the_context_and_cost_short_sequences_nothing) {
    enum { TOKEN_BYTES = sizeof(float) * 2 * 2 * 2 * 64, TOKENS = 544, LONGEST = 976, SHORT = 34 };
    infer_engine_options options = options_for(SHORT);
    options.kv_memory = (uint64_t)TOKENS * TOKEN_BYTES;
    options.max_context = LONGEST;
    test_engine llm = test_engine_open(HALF_WINDOWED, 1, &options);
    const infer_engine_info *info = infer_engine_describe(llm.engine);
    assert_int_equal(info->kv_pages * info->page_tokens, TOKENS);
    assert_int_equal(info->ranks[0].kv_bytes, options.kv_memory);
    assert_int_equal(infer_engine_capacity(llm.engine, LONGEST), 1);
    assert_int_equal(infer_engine_capacity(llm.engine, PAGE), SHORT);
    write_text(0, LONGEST, 1);
    assert_int_equal(ask(&llm, HALF_WINDOWED, LONGEST - REPLY).count, REPLY);

    infer_engine_begin_trial(llm.engine, SHORT, false);
    infer_request *requests[SHORT];
    infer_request_options request = request_for(1, PAGE - 1);
    for (int i = 0; i < SHORT; i++)
        requests[i] = test_engine_submit(&llm, &request);
    for (int i = 0; i < SHORT; i++)
        read_answer(requests[i]);
    infer_trial trial = {.size = sizeof trial};
    infer_engine_end_trial(llm.engine, &trial);
    assert_int_equal(trial.prefill.steps + trial.decode.steps, PAGE - 1);

    options.max_context = CONTEXT;
    assert_int_equal(fit_of(&llm, &options, UINT32_MAX).max_context, LONGEST);
    test_engine_close(&llm);
}

/* A layer whose attention is not split has twice the KV heads of the others on each rank. */
TEST(layers_of_unequal_sizes_share_the_pool) {
    static const char *const plans[] = {"layers.0.self_attn: replicate",
                                        "layers.2.self_attn: replicate"};
    infer_engine_options options = options_for(1);
    test_engine llm = test_engine_open(MOSTLY_WINDOWED, 1, &options);
    write_text(0, 200, 1);
    infer_request_options request = request_for(200, REPLY);
    answer wanted = test_engine_run(&llm, &request);
    for (int i = 0; i < 2 * (int)COUNT_OF(plans); i++) {
        infer_engine_close(llm.engine);
        infer_plan_close(llm.plan);
        infer_plan_options sharding = {sizeof sharding, .tp = 2 + i % 2, .text = plans[i / 2]};
        infer_error error;
        assert_ok(!infer_plan_create(llm.model, &sharding, &llm.plan, &error), &error);
        assert_ok(!infer_engine_open(llm.plan, &options, &llm.engine, &error), &error);
        answer got = test_engine_run(&llm, &request);
        assert_same_tokens(&got, &wanted);
        for (int token = 0; token < REPLY; token++)
            assert_float_equal(got.logprobs[token], wanted.logprobs[token], 1e-4F);
    }
    test_engine_close(&llm);
}

TEST(saved_states_give_way_to_a_context_that_was_asked_for_unless_they_were_too) {
    infer_engine_options options = options_for(1);
    test_engine llm = test_engine_open(HYBRID, 1, &options);
    const infer_engine_info *info = infer_engine_describe(llm.engine);
    const infer_device_info *rank = info->ranks;
    infer_rank_need need = fit_of(&llm, &options, UINT32_MAX).ranks[0];
    uint64_t all = need.needed_bytes - need.reserved_bytes;
    uint64_t each = rank->state_bytes / 5, one_state_short = (all - each / 2) * 16 / 15;
    assert_int_equal(info->saved_states, 4);
    infer_fit fit = fit_of(&llm, &options, one_state_short);
    assert_int_equal(fit.max_context, CONTEXT);
    assert_int_equal(fit.saved_states, 3);
    options.saved_states = 4;
    assert_true(fit_of(&llm, &options, one_state_short).max_context < CONTEXT);
    test_engine_close(&llm);
}

TEST(pages_and_saved_states_are_shared_only_under_equal_salts) {
    const char *const models[] = {DENSE, HYBRID, ALL_WINDOWED};
    enum { LENGTH = 5 * PAGE + 1 };
    write_text(0, LENGTH, 1);
    for (size_t m = 0; m < COUNT_OF(models); m++) {
        infer_engine_options options = options_for(4);
        test_engine llm = test_engine_open(models[m], 1, &options);
        infer_request_options requests[3];
        infer_request *running[COUNT_OF(requests)];
        for (size_t i = 0; i < COUNT_OF(requests); i++) {
            requests[i] = request_for(LENGTH, 1);
            requests[i].cache_salt[INFER_SALT_BYTES - 1] = (uint8_t)i;
            running[i] = test_engine_submit(&llm, &requests[i]);
        }
        for (size_t i = 0; i < COUNT_OF(requests); i++)
            assert_int_equal(read_answer(running[i]).cached_tokens, 0);
        for (size_t i = 0; i < COUNT_OF(requests); i++)
            assert_true(test_engine_run(&llm, &requests[i]).cached_tokens >= LENGTH - MOST_AGAIN);
        requests[0].cache_salt[0] = 1;
        assert_int_equal(test_engine_run(&llm, &requests[0]).cached_tokens, 0);
        test_engine_close(&llm);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_turn_goes_on_from_the_last_page_of_the_reply),
        cmocka_unit_test(a_turn_that_rewrites_the_end_of_the_last_prompt_goes_on_from_before_that),
        cmocka_unit_test(a_system_prompt_is_read_at_most_twice_and_only_under_its_own_tokens),
        cmocka_unit_test(prompts_that_arrive_together_read_their_common_start_once),
        cmocka_unit_test(
            windows_on_half_the_layers_nearly_double_the_context_and_cost_short_sequences_nothing),
        cmocka_unit_test(pages_and_saved_states_are_shared_only_under_equal_salts),
        cmocka_unit_test(layers_of_unequal_sizes_share_the_pool),
        cmocka_unit_test(
            saved_states_give_way_to_a_context_that_was_asked_for_unless_they_were_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
